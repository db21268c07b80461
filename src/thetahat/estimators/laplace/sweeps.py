"""The integrand's derivatives as sweeps over the rows, which read the vector of effects and assemble sparse sums."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from thetahat.algebra.axes import gather, length, matvec, split_factor, sum_over, vecmat
from thetahat.algebra.derivative import gradient
from thetahat.algebra.expr import ZERO, Expr, data, substitute, symbol
from thetahat.algebra.products import BY_LEVEL, OF_MATRICES, cross_product
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.integrand import NO_DERIVATIVES, Integrand
from thetahat.estimators.laplace.layout import Layout
from thetahat.estimators.laplace.look_ups import Gathered
from thetahat.kernel.base import hoisted
from thetahat.kernel.sweep import Sweep, addition

EFFECTS, SHIFTS, SLOPES = (symbol(name, "all effects") for name in ("effects", "shifts", "slopes in the effects"))
_ENTRIES = symbol("entries", "all entries")
_ALONE = "one element"  # The axis of whatever has none.


class _Pairs:
    """A dense term λᵀQλ/2, along the upper triangle of Q."""

    def __init__(self, multiplier: Expr, covariance: Expr) -> None:
        self._multiplier, axis = multiplier, f"pairs of {multiplier.label}"
        self._leaves = [data(f"{name} of the {axis}", axis) for name in ("cell", "row", "column", "slot", "share")]
        cells, self.rows, self.columns, self.slots, shares = self._leaves
        (self.covariance,) = substitute([covariance], {x: gather(x, cells) for x in hoisted([covariance])})
        self.halves = self.covariance * shares

    def values(self, layout: Layout) -> dict[Expr, Array]:
        places = layout.places[self._multiplier]
        rows, columns = divmod(cells := np.flatnonzero(~np.tri(len(places), k=-1, dtype=bool)), len(places))
        ends = rows + places[0], columns + places[0]
        arrays = cells, *ends, layout.pattern.slots(*ends), np.where(rows == columns, 0.5, 1)
        return dict(zip(self._leaves, arrays, strict=True))

    def between(self, first: Expr, second: Expr) -> Expr:
        """Return half the quadratic form, if the vectors are one. Otherwise it is one of that form's two halves."""
        return sum_over(self.slots.axis, self.halves * (gather(first, self.rows) * gather(second, self.columns)))

    @property
    def added(self) -> list[Expr]:
        ends = self.rows, self.columns
        return [addition(SLOPES, i, self.halves * gather(EFFECTS, j)) for i, j in (ends, ends[::-1])]


class Sweeps:
    """The sweeps of an integrand whose look-ups are `gathered`, or else products with a matrix.

    Each takes the vector of effects first.
    """

    def __init__(self, integrand: Integrand, parameters: tuple[Expr, ...], gathered: tuple[bool, ...]) -> None:
        self.integrand, self.parameters, self._gathered = integrand, parameters, gathered
        look_ups = integrand.look_ups
        self._axes = [each.unknown.axis or _ALONE for each in look_ups]
        self._places = [data(f"places of {each.effect.label}", each.effect.axis or _ALONE) for each in look_ups]
        # Each row's level or its column of the matrix, and each row's place.
        self.maps = [data(f"map of look-up {k}", axis) for k, axis in enumerate(self._axes)]
        self._indices = [data(f"index of look-up {k}", axis) for k, axis in enumerate(self._axes)]
        self._dense = [_Pairs(*each) for each in integrand.dense.items()]
        self._slots, self._factors = (
            [data(f"{name} of {a} and {b}", self._axis_of(a, b)) for a, b in integrand.pairs]
            for name in ("slots", "factors")
        )

    def _axis_of(self, a: int, b: int) -> str:
        return self._axes[a] if self._gathered[a] and self._gathered[b] else f"cells of {a} and {b}"

    def _may_coincide(self, a: int, b: int) -> bool:
        """Whether only some of a pair's entries lie on the diagonal."""
        return self._places[a] is self._places[b] and not (a == b and self._gathered[a])

    def values(self, layout: Layout) -> dict[Expr, Array]:
        """Return the leaves that say where everything is kept."""
        found = {length(EFFECTS.axis): layout.pattern.size, length(_ENTRIES.axis): layout.pattern.length}
        arrays = {leaf: np.array([x]) for leaf, x in found.items()}
        for own, places, leaf, index in zip(layout.maps, self._places, self.maps, self._indices, strict=True):
            arrays[places] = own.places
            arrays |= {leaf: own.positions, index: own.index} if isinstance(own, Gathered) else {leaf: own.matrix}
        pairs = zip(self.integrand.pairs, layout.ends, self._slots, self._factors, strict=True)
        for (a, b), (rows, columns), slots, factors in pairs:
            arrays[slots] = layout.pattern.slots(rows, columns).ravel()
            if self._may_coincide(a, b):
                # Only one triangle is kept, and on the diagonal two look-ups meet from both sides.
                arrays[factors] = ((1 + (rows == columns)) / (1 + (a == b))).ravel()
        for each in self._dense:
            arrays |= each.values(layout)
        return {leaf: x.reshape(1, -1, x.shape[-1]) for leaf, x in arrays.items()}

    def _read(self, k: int, vector: Expr) -> Expr:
        if self._gathered[k]:
            found = gather(vector, self._indices[k])
        else:
            found = matvec(gather(vector, self._places[k]), self.maps[k])
        return sum_over(_ALONE, found) if found.axis == _ALONE else found

    def added(self, slopes: Iterable[Expr]) -> list[Expr]:
        """Return the additions that make a gradient in the effects from the slopes in the look-ups."""
        return [
            addition(SLOPES, self._indices[k], slope)
            if self._gathered[k]
            else addition(SLOPES, self._places[k], vecmat(slope, self.maps[k], self._places[k].axis))
            for k, slope in enumerate(slopes)
            if slope is not ZERO
        ]

    @cached_property
    def _hessian(self) -> list[Expr]:
        """What each pair adds to the entries at its slots, counting both of its orders."""
        found = []
        for (a, b), second in zip(self.integrand.pairs, self.integrand.seconds, strict=True):
            axis, (a, b) = self._axis_of(a, b), (b, a) if self._gathered[b] else (a, b)
            op, maps = BY_LEVEL if self._gathered[a] else OF_MATRICES, (self.maps[a], self.maps[b])
            maps += (self._places[a], self._places[b])  # type: ignore[assignment]
            found.append(second if self._gathered[b] else cross_product(op, second, maps, axis))
        return found

    def of(self, vectors: tuple[Expr, ...], value: Expr, slopes: Iterable[Expr], additions: list[Expr]) -> Sweep:
        """Return the sweep of expressions in the look-ups. It takes these vectors after the effects."""
        reads = {each.unknown: self._read(k, EFFECTS) for k, each in enumerate(self.integrand.look_ups)}
        slopes = tuple(slopes)
        value, *rest = substitute([value, *slopes, *additions], reads)
        return Sweep(self.parameters, (EFFECTS, *vectors), value, (*rest[: len(slopes)],), (*rest[len(slopes) :],))

    def _with_slopes(self, vectors: tuple[Expr, ...], scalar: Expr, pulls: bool) -> Sweep:
        """Return the sweep of a scalar's gradient in the parameters. If it `pulls`, the last vector gets the rest."""
        unknowns, count = [each.unknown for each in self.integrand.look_ups if pulls], len(self.parameters)
        try:
            slopes = gradient(scalar, (*self.parameters, *unknowns))
        except NotImplementedError:
            raise NotApplicableError(NO_DERIVATIVES) from None
        added = self.added(slopes[count:]) + [x for each in self._dense for x in each.added if pulls]
        return self.of((*vectors, *[SLOPES] * pulls), ZERO, slopes[:count], added)

    @cached_property
    def _joint(self) -> tuple[Expr, list[Expr]]:
        """The joint log-density with any dense terms, and the additions that make its gradient."""
        value = sum((each.between(EFFECTS, EFFECTS) for each in self._dense), self.integrand.joint)
        return value, [*self.added(self.integrand.slopes), *(x for each in self._dense for x in each.added)]

    @cached_property
    def first_order(self) -> Sweep:
        """The joint log-density while any dense term's multipliers are zero. It adds the gradient to one vector."""
        return self.of((SLOPES,), self.integrand.joint, (), self.added(self.integrand.slopes))

    @cached_property
    def whole_first_order(self) -> Sweep:
        return self.of((SLOPES,), self._joint[0], (), self._joint[1]) if self._dense else self.first_order

    @cached_property
    def second_order(self) -> Sweep:
        """As `whole_first_order`, and it subtracts the Hessian from the entries in another."""
        pairs = zip(self.integrand.pairs, self._hessian, self._slots, self._factors, strict=True)
        added = [
            addition(_ENTRIES, slots, -sums * factors if self._may_coincide(*pair) else -sums)
            for pair, sums, slots, factors in pairs
        ]
        added += [addition(_ENTRIES, each.slots, -each.covariance) for each in self._dense]
        return self.of((SLOPES, _ENTRIES), self._joint[0], (), self._joint[1] + added)

    @cached_property
    def total(self) -> Sweep:
        """The marginal log-density's slopes while the effects are held, given the entries of the inverse Hessian.

        Unless the integrand is quadratic, it adds those in the effects to a further vector.
        """
        trace = self._joint[0]
        for each in self._dense:
            trace += sum_over(each.slots.axis, each.halves * gather(_ENTRIES, each.slots))
        for (a, b), sums, slots in zip(self.integrand.pairs, self._hessian, self._slots, strict=True):
            factor, rest = split_factor(sums)
            trace += (0.5 if a == b else 1) * factor * sum_over(slots.axis, gather(_ENTRIES, slots) * rest)
        return self._with_slopes((_ENTRIES,), trace, not self.integrand.is_quadratic)

    @cached_property
    def drift(self) -> Sweep:
        """What the parameters' slopes gain as the mode moves by a vector of shifts."""
        pairs = enumerate(zip(self.integrand.look_ups, self.integrand.rough_slopes, strict=True))
        moved = sum((sum_over(u.unknown.axis, self._read(k, SHIFTS) * slope) for k, (u, slope) in pairs), ZERO)
        moved = sum((each.between(SHIFTS, EFFECTS) + each.between(EFFECTS, SHIFTS) for each in self._dense), moved)
        return self._with_slopes((SHIFTS,), moved, False)


sweeps_of = lru_cache(maxsize=64)(Sweeps)
