"""Where each effect of one series stands in the vector of all, and in the precision matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr, Values
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.integrand import USE_MCMC, Integrand, LookUp
from thetahat.estimators.laplace.look_ups import Gathered, Map, Product, ends_of
from thetahat.estimators.laplace.nesting import Nesting, nesting_of
from thetahat.precision.analysis import pattern_of
from thetahat.precision.band import Shape
from thetahat.precision.pattern import Pattern
from thetahat.precision.tree import Tree

_MOST_DENSE = 12_000  # One such matrix takes 1.2 GB, and half a minute to invert.
_MOST_BESIDE = 40_000_000  # The entries of a tree's dense border, which is copied several times.
_FEW = 100  # So many levels cost little in the dense remainder.
_LONG, _WELL_CONDITIONED = 2**18, 1e3


def _size(axis: str, values: Values) -> int:
    return int(values[length(axis)].item()) if axis else 1


def _whitening(matrices: list[Array]) -> Array | None:
    """Return the change of coefficients that makes a design's columns orthonormal, so that squaring loses no digits.

    None if some rows of a long design show that they nearly are, which spares it a copy.
    """
    if matrices[0].size > _LONG:
        some = np.hstack([each[:, :: max(each.size // _LONG, 1) * 17] for each in matrices])
        if np.linalg.cond(np.nan_to_num(some @ some.T)) < _WELL_CONDITIONED:
            return None
    gram = sum(each @ each.T for each in matrices) + np.zeros(1)
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    strength, rotation = np.linalg.eigh(np.nan_to_num(gram / norms / norms[:, None]))
    return np.asarray(rotation / np.sqrt(strength.clip(1e-15)) / norms[:, None])


class Layout:
    """The largest grouping or process makes the band, unless distant levels of it meet in a row. A `tree`'s always do.

    Any groupings that it is nested in follow as bands of their own.

    `places` says where the elements of each effect stand. `maps` has one for each look-up, and `ends` the entries of
    each second derivative. A flat vector of coefficients is `turns` times its elements. Those that are `profiled` are
    maximised over, and the others integrated out. Flat factors with a `nesting` make the band in place of a smaller
    grouping, and otherwise follow the groupings. `padding` has the slots on the diagonal of their empty places.
    """

    pattern: Pattern

    def __init__(self, integrand: Integrand, values: Values, profiled: bool, tree: Tree | None) -> None:
        self._integrand, self._values, self._profiled, self._tree = integrand, values, profiled, tree
        self._indices = [evaluate(each.index, values)[0] if each.index else None for each in integrand.look_ups]
        uses = list(zip(integrand.look_ups, self._indices, strict=True))
        designs = {u.effect: [x for v, x in uses if v.product and v.effect is u.effect] for u, _ in uses if u.product}
        gathered = {u.effect for u in integrand.look_ups if u.index and not u.product}
        turns = {x: _whitening(designs[x]) for x in integrand.flat.intersection(designs) - gathered}  # type: ignore[arg-type]
        self.turns = {x: turn for x, turn in turns.items() if turn is not None}
        apart = {*designs, *integrand.flat, *integrand.dense}
        free, by_axis = [each for each in integrand.effects if each not in apart], Counter[str]()
        for each in free:
            by_axis[each.axis] += _size(each.axis, values)
        self._flat = flat = None if tree else self._nesting(designs.keys())
        self.nesting = flat if flat and flat.size > max(by_axis.values(), default=0) else None
        groupings = [[each for each in free if each.axis == axis] for axis, _ in by_axis.most_common()]
        if tree:
            self._arrange_beside_tree(tree)
        elif self.nesting or not groupings or not self._arrange(groupings[0], groupings[1:]):
            self._arrange([], [])
        if self.pattern.dense_size > _MOST_DENSE:
            raise NotApplicableError(
                f"{self.pattern.dense_size:,} effects are crossed with the largest grouping, and at most "
                f"{_MOST_DENSE:,} such can be integrated out; " + USE_MCMC
            )
        self.padding = self.pattern.diagonal[self._empty] if self._empty.size else self._empty

    def _arrange_beside_tree(self, tree: Tree) -> None:
        integrand = self._integrand
        if len(integrand.large) < tree.width:
            raise NotApplicableError("a large Gaussian process cannot have a range, or a length that is an effect")
        others = sum(_size(each.axis, self._values) for each in integrand.effects if each not in integrand.large)
        if others * len(tree.seen) * tree.width > _MOST_BESIDE:
            raise NotApplicableError(
                f"a Gaussian process at {len(tree.seen):,} points has room beside it for "
                f"{_MOST_BESIDE // len(tree.seen) // tree.width:,} other effects, and this model has {others:,}"
            )
        self._arrange(list(integrand.large), [])
        if self.pattern.depth:
            raise NotApplicableError("a row can use a large Gaussian process at only one point")
        self.pattern = replace(self.pattern, tree=tree)

    def _nesting(self, designs: Collection[Expr]) -> Nesting | None:
        """Return the blocks of the flat factors, if they have enough levels to make a band."""
        integrand = self._integrand
        levels = [x for x in integrand.effects if x in integrand.flat and x.axis and x not in designs]
        sizes = {each: _size(each.axis, self._values) for each in levels}
        if integrand.multipliers or sum(sizes.values()) <= _FEW:
            return None
        uses = {
            k: (use.effect, np.arange(sizes[use.effect]) if index is None else index[0])
            for k, (use, index) in enumerate(zip(integrand.look_ups, self._indices, strict=True))
            if use.effect in sizes
        }
        found = nesting_of(sizes, [(uses[a], uses[b]) for a, b in integrand.pairs if a != b and {a, b} <= uses.keys()])
        return found if found.size > _FEW else None

    def _turn_in_rest(self, effect: Expr, leading: list[Expr]) -> int:
        """Order the remainder so that each run of it is definite, given those before."""
        states = [state for state, multiplier in self._integrand.multipliers.items() if multiplier is effect]
        return (0 if states[0] in leading else 2) if states else 3 if effect in self._integrand.flat else 1

    def _arrange(self, leading: list[Expr], others: list[list[Expr]]) -> bool:
        integrand, width = self._integrand, len(leading) or 1
        count = _size(leading[0].axis, self._values) if leading else 0
        self.places, end = {each: np.arange(k, count * width, width) for k, each in enumerate(leading)}, count * width
        bands, self._empty = [], np.arange(0)
        for effects in [] if integrand.multipliers else others:
            if (size := len(effects) * (levels := _size(effects[0].axis, self._values))) > _FEW:
                self.places |= {each: np.arange(end + k, end + size, len(effects)) for k, each in enumerate(effects)}
                bands.append((Shape(len(effects)), levels))
                end += size
        # What is maximised over comes first or last, which is all that the determinant allows for.
        if (flat := self._flat) and (self.nesting or {*integrand.effects} <= {*self.places, *integrand.flat}):
            self.places |= {each: end + own for each, own in flat.places.items()}
            self._empty, end = end + flat.padding, end + flat.count * flat.width
            bands += [] if self.nesting else [(Shape(flat.width), flat.count)]
            count, width = (flat.count, flat.width) if self.nesting else (count, width)
        for each in sorted(integrand.effects, key=lambda each: self._turn_in_rest(each, leading)):
            if each not in self.places:
                self.places[each] = np.arange(end, end := end + _size(each.axis, self._values))
        self.maps = list(map(self._map, integrand.look_ups, self._indices))
        self.ends = [ends_of(self.maps[a], self.maps[b]) for a, b in integrand.pairs]
        signs = np.ones(end, np.int64)
        signs[self._empty] = not self._profiled
        for each in (*integrand.multipliers.values(), *(integrand.flat if self._profiled else ())):
            signs[self.places[each]] = 0 if each in integrand.flat else -1
        pairs = [(x, y) for x, y in integrand.multipliers.items() if x in leading and y in leading]
        shape, depth = self._band(Shape(width, tuple((leading.index(x), leading.index(y)) for x, y in pairs)), count)
        self.pattern = (
            Pattern(shape, count, depth, signs)
            if depth or self._tree
            else pattern_of([(shape, count), *bands], signs, self.ends)
        )
        # Beyond this the band is no cheaper than a dense matrix.
        return depth <= max(count // 4, 1)

    def _map(self, look_up: LookUp, index: Array | None) -> Map:
        places, turn = self.places[look_up.effect], self.turns.get(look_up.effect)
        if not look_up.effect.axis:
            return Product(places, np.ones((1, _size(look_up.unknown.axis, self._values))))
        if turn is not None:
            return Product(places, turn.T if index is None else turn.T @ index)
        if index is None:
            return Gathered(places, np.arange(len(places)), places)
        return Product(places, index) if look_up.product else Gathered(places, index[0], places[index[0]])

    def _band(self, shape: Shape, count: int) -> tuple[Shape, int]:
        """Return the shape with the elements that join different levels, and how many levels apart those lie."""
        depth, later, earlier = 0, set[int](), set[int]()
        for a, b in ((self.maps[i], self.maps[j]) for i, j in self._integrand.pairs if i != j):
            if (
                isinstance(a, Gathered)
                and isinstance(b, Gathered)
                and max(a.places[0], b.places[0]) < count * shape.width
            ):
                lags = a.index // shape.width - b.index // shape.width
                for longest, one, other in ((lags.max(), a, b), (-lags.min(), b, a)):
                    if longest > 0:
                        depth = max(depth, int(longest))
                        later.add(int(one.places[0]))
                        earlier.add(int(other.places[0]))
        later |= earlier if depth > 1 else set()
        return replace(shape, later=tuple(sorted(later)), earlier=tuple(sorted(earlier))), depth

    @cached_property
    def log_volume(self) -> float:
        """The constant of the normal integral, in the coefficients' own units."""
        turns = 0 if self._profiled else sum(np.linalg.slogdet(each)[1] for each in self.turns.values())
        return float(np.count_nonzero(self.pattern.signs) * np.log(2 * np.pi) / 2 + turns)
