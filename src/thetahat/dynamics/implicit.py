"""The roots of equations as operations, with the slopes of the implicit function theorem.

Each prints its own solver, so it can stand in a compiled kernel or inside a differential equation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import ZERO, Expr, Op, absolute, substitute, symbol, where
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.arrays import Array
from thetahat.dynamics.roots import first_root, root_of_system
from thetahat.dynamics.templates import print_values, slot
from thetahat.kernel.compiled.cells import Cells, vectors
from thetahat.kernel.compiled.code import Value
from thetahat.kernel.compiled.elementwise import PRIMITIVES
from thetahat.kernel.compiled.procedure import Procedure


def _solved(matrix: list[list[Expr]], right: Sequence[Expr]) -> list[Expr]:
    """Gaussian elimination with partial pivoting, as expressions."""
    rows, found = [[*row, x] for row, x in zip(matrix, right, strict=True)], list[Expr]()
    for k in range(len(rows)):
        for i in (i for i in range(k + 1, len(rows)) if rows[i][k] is not ZERO):
            swaps, pairs = absolute(rows[i][k]) > absolute(rows[k][k]), list(zip(rows[k], rows[i], strict=True))
            rows[k], other = [where(swaps, b, a) for a, b in pairs], [where(swaps, a, b) for a, b in pairs]
            rows[i] = [b - a * (other[k] / rows[k][k]) for a, b in zip(rows[k], other, strict=True)]
    for k, row in reversed(list(enumerate(rows))):
        found.insert(0, (row[-1] - sum((a * x for a, x in zip(row[k + 1 :], found, strict=False)), ZERO)) / row[k])
    return found


def _unknowns(count: int, word: str = "unknown") -> list[Expr]:
    return [symbol(f"{word} {place} of a system") for place in range(count)]


@dataclass(frozen=True, eq=False)
class System:
    """Templates of equations in so many inputs. Its operations take those, and then each unknown's two bounds."""

    equations: tuple[Expr, ...]
    inputs: int

    @cached_property
    def _unknowns(self) -> list[Expr]:
        return _unknowns(len(self.equations))

    @cached_property
    def _jacobian(self) -> list[list[Expr]]:
        return [[derivative(each, x) for x in self._unknowns] for each in self.equations]

    def _print(self, place: int, *args: Value) -> Value:
        code = args[0].code
        given, trials = code.alike(*args), _unknowns(len(self.equations), "trial")
        lower, upper, leaves = given[self.inputs :: 2], given[self.inputs + 1 :: 2], [*self._unknowns, *trials]

        def values(exprs: Sequence[Expr], *points: Value) -> list[Value]:
            known = dict(zip(map(slot, range(self.inputs)), given, strict=False)) | dict(
                zip(leaves, points, strict=False)
            )
            return code.alike(given[0], *print_values(code, exprs, known.__getitem__))[1:]

        if len(self.equations) == 1:
            return first_root(partial(values, [*self.equations, *self._jacobian[0]]), *lower, *upper)
        steps = _solved(self._jacobian, substitute(self.equations, dict(zip(self._unknowns, trials, strict=True))))
        return root_of_system(lambda here, trial: values(steps, *here, *trial), lower, upper)[place]

    def _root(self, place: int) -> Root:
        def solve_all(found: Cells, *args: Cells) -> None:
            for lanes in vectors(found.shape[0]):
                found[lanes] = self._print(place, *(lanes.or_else(x[lanes], x[0]) for x in args))

        def on_arrays(*arrays: Array) -> Array:
            given = np.array(np.broadcast_arrays(*arrays), float)
            procedure(found := np.empty((1, given[0].size)), *given.reshape(len(given), 1, -1))
            return found.reshape(given.shape[1:])

        procedure = Procedure(solve_all, "an implicit equation")
        op = Root("solve", on_arrays, partial(self._partials, place), system=self)
        PRIMITIVES[op] = partial(self._print, place)
        return op

    @cached_property
    def roots(self) -> list[Root]:
        return list(map(self._root, range(len(self.equations))))

    @cached_property
    def _slopes(self) -> list[list[Expr]]:
        changes = ([-derivative(each, slot(k)) for each in self.equations] for k in range(self.inputs))
        return [_solved(self._jacobian, each) for each in changes]

    def filled(self, exprs: Sequence[Expr], roots: Sequence[Expr], args: Sequence[Expr]) -> tuple[Expr, ...]:
        """Return templates at these values of the unknowns and of the inputs."""
        return substitute(
            exprs, {slot(k): x for k, x in enumerate(args)} | dict(zip(self._unknowns, roots, strict=True))
        )

    def _partials(self, place: int, _: Expr, *args: Expr) -> tuple[Expr | None, ...]:
        slopes = self.filled([each[place] for each in self._slopes], [op(*args) for op in self.roots], args)
        return *slopes, *[None] * (len(args) - self.inputs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Root(Op):
    system: System


_system = lru_cache(maxsize=None)(System)


def roots_of(equations: Sequence[Expr], unknowns: Sequence[Expr], bounds: Sequence[Expr]) -> list[Expr]:
    """Return the values of the unknown leaves at which every equation is zero. Each has two `bounds` in turn."""
    args = outer_parts(equations, reaching(equations, unknowns.__contains__))
    names = dict(zip([*unknowns, *args], [*_unknowns(len(unknowns)), *map(slot, range(len(args)))], strict=True))
    return [op(*args, *bounds) for op in _system(substitute(equations, names), len(args)).roots]
