"""Group effects that act through lags, recursions or differential equations.

Such an effect must be the same in all the rows of a series. Its look-ups then move together, and the derivatives of
those rows add up to its own. Lags and recursions have exact derivatives of every order. A solver has only the first,
so central differences of its solution give the second. The slopes of those differences are exact again, and so is the
gradient of the marginal density that they make.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from thetahat.algebra.axes import is_solution
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ONE, ZERO, Expr, data, ordered, substitute, symbol
from thetahat.arrays import Array

# A step in an effect's sds, and its relative error in a slope. Shorter steps would magnify the solver's error.
_LONGEST, _ERROR = 0.03, 3e-4
_LADDER = _LONGEST * 10 ** np.arange(8, -8, -0.5)


def _tightened(solution: Expr) -> Expr:
    """Tighten the solver's tolerance, since second differences magnify the jumps where its steps change."""
    from thetahat.dynamics.system import TOLERANCE

    return substitute([solution], {TOLERANCE: TOLERANCE / 100})[0]


@dataclass(frozen=True)
class Step:
    """The leaf with the step of one unknown, and for each solution that it enters the exact and the rough slope."""

    leaf: Expr
    unknown: Expr
    slopes: tuple[Expr, ...]

    def chosen(self, values: Mapping[Expr, Array], is_standard: bool) -> Array:
        """Return the longest step that is accurate enough. It stays a small part of an estimated sd, which may grow."""
        ladder = _LADDER[(_LADDER < 1.01 * _LONGEST) | (not is_standard)]
        found = np.array(np.broadcast_arrays(*evaluate_all(self.slopes, {**values, self.leaf: ladder[None, :, None]})))
        exact, rough = found[0::2, 0], found[1::2, 0]
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(rough / exact - 1), nan=np.inf).swapaxes(0, 1)[:, exact[:, 0] != 0]
        if not errors.size:
            return np.full((1, 1, 1), _LONGEST)
        return np.full((1, 1, 1), ladder[np.maximum(np.median(errors, axis=1), _ERROR).argmin()])


class Solutions:
    """Stand-ins for the solutions in an expression, and for their derivatives in the `unknowns`.

    `meanings` has what each stands for, by differences where it is a derivative.
    """

    def __init__(self, joint: Expr, unknowns: Sequence[Expr]) -> None:
        self.unknowns = unknowns
        self.of = {x: symbol(f"solution {i}", x.axis) for i, x in enumerate(ordered([joint])) if self._entering(x)}
        self.meanings = {stand_in: _tightened(solution) for solution, stand_in in self.of.items()}
        self._steps = {each: data(f"step of {each.label}") for each in unknowns}
        self._derivatives: dict[tuple[Expr, ...], Expr] = {}
        for stand_in, solution in list(self.meanings.items()):
            entering = self._entering(solution)
            for some in (*((each,) for each in entering), *combinations_with_replacement(entering, 2)):
                name = symbol(f"{stand_in} in {some}", solution.axis)
                self._derivatives[stand_in, *some] = self._derivatives[stand_in, *some[::-1]] = name
                self.meanings[name] = self._difference(solution, *some)

    def _entering(self, expr: Expr) -> list[Expr]:
        inside = set(ordered([expr])) if is_solution(expr) else ()
        return [each for each in self.unknowns if each in inside]

    def _difference(self, solution: Expr, first: Expr, second: Expr | None = None) -> Expr:
        def both_ways(*moved: Expr) -> list[Expr]:
            return [substitute([solution], {x: x + sign * self._steps[x] for x in moved})[0] for sign in (1, -1)]

        def second_difference(*moved: Expr) -> Expr:
            ahead, behind = both_ways(*moved)
            return (ahead - solution) + (behind - solution)

        if second is None:
            ahead, behind = both_ways(first)
            return (ahead - behind) * (0.5 / self._steps[first])
        change = second_difference(first)
        if first is not second:
            change = (second_difference(first, second) - change - second_difference(second)) * 0.5
        return change * (1 / (self._steps[first] * self._steps[second]))

    def tightened(self, expr: Expr) -> Expr:
        return substitute([expr], {solution: self.meanings[stand_in] for solution, stand_in in self.of.items()})[0]

    def slope(self, stand_in: Expr, unknown: Expr) -> Expr:
        return self._derivatives.get((stand_in, unknown), ZERO)

    def moves(self, unknown: Expr) -> dict[Expr, Expr]:
        """Return the derivative of each stand-in in this unknown."""
        found = {unknown: ONE} | {each: self.slope(each, unknown) for each in self.of.values()}
        for (stand_in, *some), name in self._derivatives.items():
            if len(some) == 1:
                found[name] = self._derivatives.get((stand_in, some[0], unknown), ZERO)
        return found

    def steps(self) -> tuple[Step, ...]:
        found = []
        for unknown, leaf in self._steps.items():
            pairs = [(self.meanings[each], self.slope(each, unknown)) for each in self.of.values()]
            slopes = [(derivative(x, unknown), self.meanings[rough]) for x, rough in pairs if rough is not ZERO]
            found += [Step(leaf, unknown, tuple(each for pair in slopes for each in pair))] if slopes else []
        return tuple(found)
