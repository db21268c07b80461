"""The solver's accuracy, and what the equations need of the data."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.axes import is_solution
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr, ordered
from thetahat.arrays import Array
from thetahat.dynamics.bridge import HOPS
from thetahat.dynamics.system import NODES, TOLERANCE
from thetahat.errors import DataError, ModelError
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Memory, as_scalar
from thetahat.model.dynamic.description import REFINEMENT
from thetahat.model.dynamic.order import ORDER, first_rows
from thetahat.tables import Table

# Data that begin this many times their own span after zero are not counted from zero: years, for one.
_FAR_FROM_ZERO = 10
# A change between the finest levels, as a share of the largest value, that voids a solution: one that a plot
# would show. Less is left for the fit to weigh against its standard errors.
_UNSETTLED = 0.02


@dataclass(frozen=True)
class Accuracy:
    """The settings at each level of refinement. The last serves only to check the one before it."""

    levels: tuple[tuple[tuple[Expr, float], ...], ...]
    subject: str
    advice: str
    is_near_rounding: bool = False
    columns: tuple[str, ...] = ()

    def at(self, level: int) -> dict[Expr, Array]:
        return {leaf: as_scalar(value) for leaf, value in self.levels[min(level, len(self.levels) - 1)]}

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        values.update(self.at(memory.state.get(REFINEMENT, 0)))


def refined_to(model: Model, level: int) -> Model:
    """The model on a finer discretisation, which new rows will be read with too."""
    settings = {
        leaf: x for each in model.spec.inputs if isinstance(each, Accuracy) for leaf, x in each.at(level).items()
    }
    memory = replace(model.memory, state={**model.memory.state, REFINEMENT: level})
    finer = replace(model.with_values(settings), memory=memory)
    if not model.dependence.has_states:
        return finer
    from thetahat.model.latent.extension import laid_out_again

    return laid_out_again(finer)


def settled(model: Model, parameters: Array, tolerance: float = 1e-4) -> Model:
    """The model on a discretisation at which its distributions stop changing, for rows no fit has checked."""
    accuracy = next((each for each in model.spec.inputs if each in (OF_EQUATIONS, OF_FIELDS)), None)
    if not isinstance(accuracy, Accuracy):
        return model
    exprs = [expr for each in model.spec.observations for _, expr in each.law.slots()]
    states = [expr for expr in ordered(exprs) if is_solution(expr)]
    if any(np.isnan(x).any() for x in model.evaluate(states, parameters)):
        raise ModelError(
            "the equations cannot be solved to the last row at these values: the solution blows up, leaves the range "
            "of a function such as sqrt, or swings far faster than the rows could show"
        )
    coarse, change = model.evaluate(exprs, parameters), 0.0
    for level in range(model.memory.state.get(REFINEMENT, 0) + 1, len(accuracy.levels)):
        finer = refined_to(model, level)
        fine = finer.evaluate(exprs, parameters)
        if (change := max(map(_change, coarse, fine), default=0.0)) <= tolerance:
            break
        model, coarse = finer, fine
    if change > _UNSETTLED:
        raise ModelError(f"{accuracy.subject} is {change:.0%} of the largest value here; {accuracy.advice}")
    return model


def _change(coarse: Array, fine: Array) -> float:
    """Return the largest change as a share of the largest value, ignoring infinite ones such as the log of no dose."""
    known = np.isfinite(coarse) & np.isfinite(fine)
    return float(np.abs(fine[known] - coarse[known]).max(initial=0) / np.abs(fine[known]).max(initial=1e-300))


OF_EQUATIONS = Accuracy(
    tuple(((TOLERANCE, 10.0**-digits),) for digits in (6, 8, 10, 11)),
    "the solver's error",
    "the data have almost no noise, or the solution is chaotic or decays to almost nothing",
    is_near_rounding=True,
)
OF_FIELDS = Accuracy(
    tuple(
        ((TOLERANCE, 10.0**-digits), (NODES, nodes))
        for digits, nodes in ((6, 16), (7, 24), (7.5, 40), (8, 56), (8.5, 88), (9, 128))
    ),
    "the finest grid's error",
    "the solution has a jump or a sharp front, so smooth its initial value or narrow its boundaries",
)
OF_DIFFUSIONS = Accuracy(
    tuple(((HOPS, 2**level),) for level in range(6)),
    "the error in the transition density",
    "the rows are too far apart in time for this diffusion, come too near to where its noise vanishes, or cross a "
    "non-smooth point of its drift",
)


@dataclass(frozen=True)
class Conditions:
    """Checks that the data suit the equations: their times, their places, and what must be constant in a series.

    `steady` leaves pick or multiply parameters, and so cannot change within a series; `starts` are initial data.
    `moments` are the known times of doses and resets, and `amounts` the columns of those that come in rows.
    """

    time: str
    origin: Expr
    origin_is_stated: bool
    steady: tuple[tuple[Expr, str], ...]
    starts: tuple[tuple[Expr, str], ...]
    space: tuple[str, float, float] | None
    moments: tuple[Expr, ...]
    amounts: tuple[tuple[str, ...], ...]
    columns: tuple[str, ...] = ()
    # Whatever is solved in the order of time must meet them.
    leaves = (ORDER,)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        first, times = first_rows(values), table.numbers(self.time)
        origins = np.broadcast_to(evaluate(self.origin, values), (1, 1, len(times)))[0, 0, first]
        for row in np.flatnonzero(times < origins)[:1]:
            raise DataError(
                f"{self.time!r} is {times[row]:g} at {table.locate(row)}, before the equations start at "
                f"{origins[row]:g}; give their start as in initial(u, {times.min():g}) = u0"
            )
        if memory.state.setdefault(self, table) is table and not self.origin_is_stated:
            self._check_origin(times)
        checks = [(*each, True) for each in self.steady] + [(*each, times == times[first]) for each in self.starts]
        for leaf, name, rows in checks:
            for row in np.flatnonzero((values[leaf] != values[leaf][..., first]).any((0, 1)) & rows)[:1]:
                raise DataError(
                    f"the equations need one value of {name} for each series, but it changes at {table.locate(row)}. "
                    + message("If the rows hold several series, name their column with {series}; to switch within one")
                    + ', write where(phase == "a", k1, k2); for doses at several times, give each a row, with '
                    "dose(u) = amount"
                )
        self._check_events(table, values, origins)
        if self.space:
            self._check_places(table, *self.space)

    def _check_events(self, table: Table, values: dict[Expr, Array], origins: Array) -> None:
        for moment in self.moments:
            times = np.broadcast_to(evaluate(moment, values), (1, 1, len(origins)))[0, 0]
            for row in np.flatnonzero(times < origins)[:1]:
                raise DataError(
                    f"a dose or reset at {times[row]:g} comes before the equations start at {origins[row]:g}, and "
                    f"would be lost; start them earlier, as in initial(u, {times.min():g}) = 0"
                )
        # In amount*weight, the emptiest column says which rows have an event.
        for columns in self.amounts:
            empty = np.array([np.isnan(table.numbers(name)) for name in columns])
            lead = int(empty.sum(1).argmax())
            for k, row in np.argwhere(empty & ~empty[lead])[:1]:
                raise DataError(f"{columns[k]!r} is missing at {table.locate(row)}, which has {columns[lead]!r}")

    def _check_origin(self, times: Array) -> None:
        if 0 < _FAR_FROM_ZERO * np.ptp(times) < times.min():
            raise DataError(
                f"the equations start at 0, but {self.time!r} runs from {times.min():g} to {times.max():g}; say where "
                f"they start, as in initial(u, {times.min():g}) = u0"
            )

    @staticmethod
    def _check_places(table: Table, column: str, first: float, last: float) -> None:
        places = table.numbers(column)
        if first == last:
            first, last = (first, np.inf) if places.mean() > first else (-np.inf, last)
        for row in np.flatnonzero((places < first) | (places > last))[:1]:
            raise DataError(f"{column!r} is {places[row]:g} at {table.locate(row)}, beyond the boundary")
