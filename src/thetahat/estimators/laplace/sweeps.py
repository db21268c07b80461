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
from thetahat.kernel.sweep import Sweep, addition

EFFECTS, SHIFTS, SLOPES = (symbol(name, "all effects") for name in ("effects", "shifts", "slopes in the effects"))
_ENTRIES = symbol("entries", "all entries")
_ALONE = "one element"  # The axis of whatever has none.


class Sweeps:
    """The sweeps of an integrand whose look-ups are `gathered`, or else products with a matrix.

    Each takes the vector of effects first.
    """

    def __init__(self, integrand: Integrand, parameters: tuple[Expr, ...], gathered: tuple[bool, ...]) -> None:
        self._integrand, self._parameters, self._gathered = integrand, parameters, gathered
        look_ups = integrand.look_ups
        self._axes = [each.unknown.axis or _ALONE for each in look_ups]
        self._places = [data(f"places of {each.effect.label}", each.effect.axis or _ALONE) for each in look_ups]
        # Each row's level or its column of the matrix, and each row's place.
        self._maps = [data(f"map of look-up {k}", axis) for k, axis in enumerate(self._axes)]
        self._indices = [data(f"index of look-up {k}", axis) for k, axis in enumerate(self._axes)]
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
        for own, places, leaf, index in zip(layout.maps, self._places, self._maps, self._indices, strict=True):
            arrays[places] = own.places
            arrays |= {leaf: own.positions, index: own.index} if isinstance(own, Gathered) else {leaf: own.matrix}
        pairs = zip(self._integrand.pairs, layout.ends, self._slots, self._factors, strict=True)
        for (a, b), (rows, columns), slots, factors in pairs:
            arrays[slots] = layout.pattern.slots(rows, columns).ravel()
            if self._may_coincide(a, b):
                # Only one triangle is kept, and on the diagonal two look-ups meet from both sides.
                arrays[factors] = ((1 + (rows == columns)) / (1 + (a == b))).ravel()
        return {leaf: x.reshape(1, -1, x.shape[-1]) for leaf, x in arrays.items()}

    def _read(self, k: int, vector: Expr) -> Expr:
        if self._gathered[k]:
            found = gather(vector, self._indices[k])
        else:
            found = matvec(gather(vector, self._places[k]), self._maps[k])
        return sum_over(_ALONE, found) if found.axis == _ALONE else found

    def _added(self, slopes: Iterable[Expr]) -> list[Expr]:
        """Return the additions that make a gradient in the effects from the slopes in the look-ups."""
        return [
            addition(SLOPES, self._indices[k], slope)
            if self._gathered[k]
            else addition(SLOPES, self._places[k], vecmat(slope, self._maps[k], self._places[k].axis))
            for k, slope in enumerate(slopes)
            if slope is not ZERO
        ]

    @cached_property
    def _hessian(self) -> list[Expr]:
        """What each pair adds to the entries at its slots, counting both of its orders."""
        found = []
        for (a, b), second in zip(self._integrand.pairs, self._integrand.seconds, strict=True):
            axis, (a, b) = self._axis_of(a, b), (b, a) if self._gathered[b] else (a, b)
            op, maps = BY_LEVEL if self._gathered[a] else OF_MATRICES, (self._maps[a], self._maps[b])
            maps += (self._places[a], self._places[b])  # type: ignore[assignment]
            found.append(second if self._gathered[b] else cross_product(op, second, maps, axis))
        return found

    def of(self, vectors: tuple[Expr, ...], value: Expr, slopes: Iterable[Expr], additions: list[Expr]) -> Sweep:
        """Return the sweep of expressions in the look-ups. It takes these vectors after the effects."""
        reads = {each.unknown: self._read(k, EFFECTS) for k, each in enumerate(self._integrand.look_ups)}
        slopes = tuple(slopes)
        value, *rest = substitute([value, *slopes, *additions], reads)
        return Sweep(self._parameters, (EFFECTS, *vectors), value, (*rest[: len(slopes)],), (*rest[len(slopes) :],))

    def _with_slopes(self, vectors: tuple[Expr, ...], scalar: Expr, value: Expr, pulls: bool) -> Sweep:
        """Return the sweep of a scalar's gradient in the parameters. If it `pulls`, the last vector gets the rest."""
        unknowns, count = [each.unknown for each in self._integrand.look_ups if pulls], len(self._parameters)
        try:
            slopes = gradient(scalar, (*self._parameters, *unknowns))
        except NotImplementedError:
            raise NotApplicableError(NO_DERIVATIVES) from None
        return self.of((*vectors, *[SLOPES] * pulls), value, slopes[:count], self._added(slopes[count:]))

    @cached_property
    def first_order(self) -> Sweep:
        """The joint log-density. It adds the gradient in the effects to one vector."""
        return self.of((SLOPES,), self._integrand.joint, (), self._added(self._integrand.slopes))

    @cached_property
    def second_order(self) -> Sweep:
        """As `first_order`, and it subtracts the Hessian from the entries in another."""
        pairs = zip(self._integrand.pairs, self._hessian, self._slots, self._factors, strict=True)
        added = [
            addition(_ENTRIES, slots, -sums * factors if self._may_coincide(*pair) else -sums)
            for pair, sums, slots, factors in pairs
        ]
        return self.of((SLOPES, _ENTRIES), self._integrand.joint, (), self._added(self._integrand.slopes) + added)

    @cached_property
    def total(self) -> Sweep:
        """The marginal log-density's slopes while the effects are held, given the entries of the inverse Hessian.

        Unless the integrand is quadratic, it adds those in the effects to a further vector.
        """
        trace = self._integrand.joint
        for (a, b), sums, slots in zip(self._integrand.pairs, self._hessian, self._slots, strict=True):
            factor, rest = split_factor(sums)
            trace += (0.5 if a == b else 1) * factor * sum_over(slots.axis, gather(_ENTRIES, slots) * rest)
        return self._with_slopes((_ENTRIES,), trace, ZERO, not self._integrand.is_quadratic)

    @cached_property
    def drift(self) -> Sweep:
        """What the parameters' slopes gain as the mode moves by a vector of shifts."""
        pairs = enumerate(zip(self._integrand.look_ups, self._integrand.rough_slopes, strict=True))
        moved = sum((sum_over(u.unknown.axis, self._read(k, SHIFTS) * slope) for k, (u, slope) in pairs), ZERO)
        return self._with_slopes((SHIFTS,), moved, ZERO, False)


sweeps_of = lru_cache(maxsize=64)(Sweeps)
