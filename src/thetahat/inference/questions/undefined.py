"""Refuse an answer at rows where the model has no distribution, and say why and from where."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from thetahat.algebra.axes import is_solution
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Expr, Values, maximum, minimum, ordered
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families.base import Law, expressions_in
from thetahat.tables import Table

EXPLODES = "the series explodes"
UNSOLVED = "the solution blows up, leaves the range of a function such as sqrt, or swings too fast to follow"
# A solver may pass the end of a rate or a probability by about 1e-9 of the state's largest value.
_SOLVER_ERROR = 1e-3


class UndefinedError(ModelError):
    """The model has no distribution at some rows. `shares` has each row's share of such parameter vectors or paths."""

    def __init__(self, reason: str, shares: Array) -> None:
        super().__init__(reason)
        self.reason, self.shares = reason, shares

    def at(self, row: int, place: str, more: str = "") -> ModelError:
        """Return the error that a user sees about one row, which `place` describes."""
        share = self.shares[row]
        draws = f" in {100 * share:.3g}% of the draws, and the rest would give a false interval" if share < 1 else ""
        return ModelError(f"the model gives no answer {place}{draws}: {self.reason}{more}")


def solved_states(law: Law) -> list[Expr]:
    """The solutions of differential equations that a distribution's arguments use."""
    return [expr for expr in ordered(expressions_in(law)) if is_solution(expr)]


def within_range(law: Law) -> Law:
    """Clip to its range any rate or probability that comes from a solver, whose error may carry it outside."""
    if not solved_states(law) or not law.has_tails:
        return law
    held = {x: minimum(maximum(x, each.lower), each.upper) for each, x in law.slots() if each.closed and x.varying}
    return law.mapped(lambda x: held.get(x, x))


def faults(law: Law, values: Values) -> dict[str, Array]:
    """Mark where a state is unsolved, or an argument is NaN or out of range, keyed by the words for each fault."""
    states, slots = solved_states(law), law.slots()
    with np.errstate(all="ignore"):
        computed = evaluate_all([*states, *(expr for _, expr in slots)], values)
    found = [(UNSOLVED, np.isnan(x)) for x in computed[: len(states)]]
    for (argument, _), x in zip(slots, computed[len(states) :], strict=True):
        found.append((f"the {argument.name} of {law.name} is not a number there", np.isnan(x)))
        slack = _SOLVER_ERROR if states and argument.closed else 0
        outside = (x < argument.lower - slack) | (x > argument.upper + slack)
        found.append((f"the {argument.name} of {law.name} lies outside {argument.range} there", outside))
    merged: dict[str, Array] = {}
    for reason, marks in (each for each in found if each[1].any()):
        merged[reason] = merged.get(reason, False) | marks
    return merged


def check_defined(law: Law, values: Values, rows: Array, asked: Array) -> None:
    """Raise `UndefinedError` for a fault in a row that is `asked` for. The `values` are those of these `rows`."""
    for reason, marks in faults(law, values).items():
        shares = np.zeros(len(asked))
        shares[rows] = marks.reshape(-1, marks.shape[-1] if marks.ndim else 1).mean(0)
        if shares[asked].any():
            raise UndefinedError(reason, shares * asked)


def describe(table: Table, row: int, columns: Iterable[str]) -> str:
    """A row's values in these columns, as in "t = 6, site = north"."""
    one = table.take([row])
    cells = {name: "".join(one.levels(name)[1]) for name in columns if name in table.names}
    return ", ".join(f"{name} = {cell}" for name, cell in cells.items() if cell)
