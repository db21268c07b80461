"""Which covariate runs along a plot's axis, which one colours it, and where the others are held."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr, add, exp, multiply, ordered
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, listing, unknown
from thetahat.inference.prediction.continuation import responses_of
from thetahat.inference.prediction.new_levels import groupings
from thetahat.inference.prediction.population import with_absent_groups
from thetahat.inference.questions.covariates import columns_of, read_rows
from thetahat.inference.questions.fitted import arguments_of
from thetahat.inference.questions.whole_columns import mixing_calls
from thetahat.messages import message
from thetahat.model.data.dates import YEAR, Days, spelled_day
from thetahat.model.data.inputs import Codes
from thetahat.model.data.times import TimeColumn, clock_columns
from thetahat.model.formulas.design import Design
from thetahat.model.latent.timeline import Timeline
from thetahat.output.plots.density import held_at
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.style import COLOURS, evenly, notes
from thetahat.output.plots.times import RowTimes
from thetahat.tables import Table, as_table, trusted_table

_MOST_COLOURS, _POINTS = len(COLOURS), 160
_ENOUGH, _MOST_ROWS = 6, 500
_POINTS_IF_FREE = 420  # A smooth or a process may turn dozens of times.


def covariates_of(observed: Observed) -> list[str]:
    """The columns that the distribution depends on, without error bars and numbers of trials."""
    model, law = observed.subject.model, observed.observation.population
    known = columns_of(model, filter(None, [observed.known("scale"), observed.known("known")]))
    moving = columns_of(model, [expr for expr in arguments_of(law) if expr.varying])
    return [column for column in columns_of(model, arguments_of(law)) if column in moving or column not in known]


def _time_of_states(observed: Observed) -> str | None:
    return next((each.time for each in observed.subject.model.spec.inputs if isinstance(each, Timeline)), None)


def looks_back(observed: Observed) -> bool:
    """Whether a row depends on those before it, so that only the fitted rows have a curve."""
    return observed.subject.model.dependence.needs_history


@dataclass(frozen=True)
class Covariate:
    """A column along an axis or in the colours. A factor has `labels`, and its `values` are positions among them.

    A date is in years, but the time of lags has a `calendar`, and is in Matplotlib's days.
    """

    name: str
    values: Array
    labels: tuple[str, ...] = ()
    is_date: bool = False
    calendar: TimeColumn | None = None

    @classmethod
    def of(cls, observed: Observed, name: str, as_factor: bool = False) -> Covariate:
        model = observed.subject.model
        coded = model.spec.is_coded(name) and name != _time_of_states(observed)
        coded |= name == model.spec.source.series
        for each in (x for x in model.spec.inputs if isinstance(x, Days) and x.column == name and not as_factor):
            return cls(name, 1970 + model.values[each.leaf][0, 0] / YEAR, is_date=True)
        if as_factor or coded or model.table.kind(name) != "number":
            return cls(name, *model.table.levels(name))
        return cls(name, model.table.numbers(name))

    @cached_property
    def few(self) -> Array | None:
        """Its distinct values, if there are few enough for a colour each."""
        if len(np.unique(self.values[:2000])) > _MOST_COLOURS:
            return None
        distinct = np.unique(self.values)
        return distinct if len(distinct) <= _MOST_COLOURS else None

    @property
    def makes_groups(self) -> bool:
        """Whether each of its values deserves a curve. Those of a number must all be common, as a design's are."""
        if self.few is None or not 1 < len(self.few) <= len(self.values) / 3:
            return False
        return bool(self.labels) or np.unique(self.values, return_counts=True)[1].min() >= 3

    @cached_property
    def least_of_decades(self) -> float | None:
        """Its least positive value, if the values crowd towards zero as a series of dilutions does."""
        positive = self.values[self.values > 0]
        if self.labels or self.values.min() < 0 or len(positive) < len(self.values) / 2:
            return None
        low, middle, high = np.quantile(positive[:: 1 + len(positive) // 10_000], [0.05, 0.5, 0.95])
        return float(positive.min()) if high > 100 * low and high > 8 * middle else None

    def cell(self, value: float) -> Any:
        if self.is_date:
            return spelled_day((value - 1970) * YEAR)
        return self.labels[int(value)] if self.labels else float(value)


@dataclass(frozen=True, eq=False)
class View:
    """One response against `x`, coloured by `by`, with the other covariates `held`.

    It is the population's in the groupings that are `averaged`. Where `held` is None the curve is that of the
    fitted rows. With no `x` they are drawn in their order. A view of some `subjects` has a label and a mask of rows
    for each, which keeps its own value of whatever is not held.
    """

    observed: Observed
    x: Covariate | None
    by: Covariate | None = None
    held: dict[str, Any] | None = None
    subjects: tuple[tuple[str, Array], ...] = ()
    averaged: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        observed: Observed,
        x: str | None,
        by: str | None,
        at: Mapping[str, Any] | None = None,
        coloured: bool = True,
    ) -> View:
        """Choose what was not given. If `coloured`, a covariate with few values may stand in for `by`."""
        names, given, model = covariates_of(observed), dict(at or {}), observed.subject.model
        time = model.spec.series_columns.time
        x = time if x is None and time in names and time not in (by, *given) else x
        if (time := _time_of_states(observed)) and x in (None, time) and by is None and not given:
            return cls._along_rows(observed, time if model.table.kind(time) == "number" else None)
        if is_tied := bool(mixing_calls(observed.subject.solution)):
            x = x or next((name for name in names if model.table.kind(name) == "number"), None)
        if looks_back(observed) or is_tied or not names:
            if by is not None or given:
                raise ModelError(message("this model is drawn along its own rows, so it takes neither `by` nor {at}"))
            return cls._along_rows(observed, x)
        for name in (x, by, *given):
            if name is not None and name not in names:
                raise ModelError(unknown("covariate", name, names))
        if x is not None and x == by:
            raise ModelError(f"{x!r} cannot be both the plot's `x` and its `by`")
        for name in given.keys() & {x, by}:
            raise ModelError(message("{} cannot be held by {at} while it is the plot's `x` or `by`", repr(name)))
        columns = {name: Covariate.of(observed, name, name == by) for name in names}
        codes = [each.columns for each in model.spec.inputs if isinstance(each, Codes)]
        grouped = with_a_population(observed)
        nested = {name for each in codes if len(each) > 1 and {*each}.isdisjoint(grouped) for name in each}
        left = [name for name in names if name not in (x, by, *given)]
        free = [columns[name] for name in left if name not in (*nested, *grouped)]
        if x is None and not free:
            free = [columns[name] for name in left if name in grouped and (name,) in codes][:1]
        if x is None and not free:
            if by is not None or given:
                raise ModelError(message("no covariate is left for the horizontal axis; name fewer in {at} and `by`"))
            return cls(observed, None)
        x = x or _best_axis(observed, free).name
        if not columns[x].labels and np.isin(columns[x].values, (0, 1)).all():
            columns[x] = Covariate.of(observed, x, as_factor=True)
        if by is None and coloured:
            grouping = [each for each in free if each.name != x and each.makes_groups]
            by = _strongest(observed, grouping).name if grouping else None
        elif by is not None and columns[by].few is None:
            raise ModelError(f"`by` gives a colour to each of up to {_MOST_COLOURS} values, but {by!r} has more")
        averaged = tuple(name for name in grouped if name not in (x, by, *given))
        # Nested groups occur only in certain combinations, so any that are held are as in the first row.
        held = {
            name: given.get(name, each.cell(each.values[0]) if name in nested else usual(observed, each))
            for name, each in columns.items()
            if name not in (x, by, *averaged)
        }
        return cls(observed, columns[x], None if by is None else columns[by], held, averaged=averaged)

    @classmethod
    def _along_rows(cls, observed: Observed, x: str | None) -> View:
        series, along = _series(observed), clock_of(observed)
        along = along if x is None or (along and along.name == x) else Covariate.of(observed, x)
        by = series if along is not None and series is not None and series.few is not None else None
        return cls(observed, along, by)

    @cached_property
    def own_rows(self) -> list[Array]:
        """Each group's fitted rows in the order of drawing: series by series, along the axis."""
        series = _series(self.observed)
        order = np.lexsort([self.x_values] if series is None or self.x is None else [self.x_values, series.values])
        return [order[(members & (self.observed.weights > 0))[order]] for _, members in self.groups]

    @property
    def note(self) -> str:
        return notes(f"averaged over {listing(self.averaged)}" if self.averaged else "", held_at(self.held))

    @property
    def x_values(self) -> Array:
        return np.arange(1.0, self.observed.subject.model.rows + 1) if self.x is None else self.x.values

    @cached_property
    def groups(self) -> list[tuple[Any, Array]]:
        """Each value of `by`, with a mask of its rows."""
        if self.subjects:
            return list(self.subjects)
        if self.by is None or self.by.few is None:
            return [(None, np.ones(len(self.x_values), bool))]
        return [(self.by.cell(value), self.by.values == value) for value in self.by.few]

    @cached_property
    def grids(self) -> list[Array]:
        """Where each group's curve is evaluated: evenly, and also more densely where the data are."""
        if self.held is None:
            return [self.x_values[rows] for rows in self.own_rows]
        found, structure = [], self.observed.subject.model.structure
        count = _POINTS_IF_FREE if structure.bases or structure.processes else _POINTS
        for _, rows in self.groups:
            x = self.x_values[rows]
            if self.x is not None and self.x.labels:
                found.append(np.unique(x))
            else:
                dense = np.quantile(x[:: 1 + len(x) // 10_000], np.linspace(0, 1, _POINTS // 2))
                even = np.linspace(x.min(), x.max(), count)
                if self.x is not None and (least := self.x.least_of_decades) and x.max() > least:
                    even = np.geomspace(least / 100, x.max(), _POINTS).clip(x.min())
                found.append(np.unique(np.r_[even, dense]))
        return found

    @cached_property
    def table(self) -> Table | None:
        """The rows of all the grids, one after another; None for the fitted rows themselves."""
        if self.x is None or self.held is None:
            return None
        sizes = [len(grid) for grid in self.grids]
        columns = {name: [value] * sum(sizes) for name, value in self.held.items()}
        columns[self.x.name] = [self.x.cell(value) for value in np.concatenate(self.grids)]
        if self.by is not None:
            columns[self.by.name] = np.repeat([value for value, _ in self.groups], sizes).tolist()
        model = self.observed.subject.model
        # Any other column may have any value, but a share needs some trials.
        trials = self.observed.known("known")
        some = True if trials is None else model.column(trials)[0] > 0
        firsts = np.repeat([(rows & some).argmax() for _, rows in self.groups], sizes)
        rows = model.table.take(firsts).with_columns(as_table(columns))
        # Responses would tell of a new level, and new rows with none and no doses go on from the fitted ones.
        kept = {*columns_of(model, [x for line in model.spec.observations for x in arguments_of(line.law)])}
        if looks_back(self.observed):
            kept = {*model.spec.columns} - {*model.spec.series_columns.held, *responses_of(model)}
        return trusted_table({name: rows.column(name).for_frame() for name in sorted(kept - {*self.averaged})})

    @cached_property
    def trials(self) -> Array | float:
        """The number of trials in each row of the `table`, by which a mean becomes a share."""
        if self.table is None or (trials := self.observed.known("known")) is None:
            return 1.0
        return evaluate(trials, read_rows(self.observed.subject.model, [trials], self.table)).ravel()


def clock_of(observed: Observed) -> Covariate | None:
    """Return the column that tells the time of lags, if there is one."""
    times = RowTimes.of(observed.subject.model)
    return Covariate(times.name, times.values, calendar=times.calendar) if times.clock else None


def _is_offset(observed: Observed, name: str) -> bool:
    """Whether the column enters the mean with no parameter of its own, as an exposure does."""
    spec, law = observed.subject.model.spec, observed.observation.population
    if any(isinstance(each, Design) and name in spec.columns_in([each.leaf]) for each in spec.inputs):
        return False

    def terms(expr: Expr) -> list[Expr]:
        is_product = expr.op is multiply and all(x.op is exp or not x.varying for x in expr.args)
        if expr.varying and (expr.op in (add, exp) or is_product):
            return [x for each in expr.args for x in terms(each)]
        return [expr] if spec.slots.leaf(name) in ordered([expr]) else []

    return bool(found := [x for each in arguments_of(law) for x in terms(each)]) and not any(
        each.varying for each in found
    )


def _influence(fitted: Array, rows: Array, covariate: Covariate) -> float:
    """Return the sum of squares of the fitted means of some rows that a few ranges of the covariate explain."""
    x = covariate.values[rows]
    edges = np.quantile(x, np.linspace(0, 1, _ENOUGH + 1)[1:-1]) if covariate.few is None else covariate.few
    bins = np.searchsorted(edges, x)
    return float((np.bincount(bins, fitted - fitted.mean()) ** 2 / np.bincount(bins).clip(1)).sum())


def _strongest(observed: Observed, covariates: list[Covariate]) -> Covariate:
    """Return the covariate that the fitted means follow most closely."""
    if len(covariates) == 1 or observed.subject.model.structure.processes:
        return covariates[0]
    rows = evenly(observed.subject.model.rows, _MOST_ROWS)
    return max(covariates, key=partial(_influence, np.nan_to_num(observed.centres(rows), posinf=0, neginf=0), rows))


def _best_axis(observed: Observed, free: list[Covariate]) -> Covariate:
    """Prefer a number with many values to a dose or a factor; of those a time, or else the one that matters most."""
    free = [each for each in free if not _is_offset(observed, each.name)] or free
    counts = {each.name: len(np.unique(each.values[:2000])) for each in free}
    # Two values come last, since two colours show them as well as an axis does.
    counts |= {each.name: int(counts[each.name] > 2) for each in free if each.labels or counts[each.name] <= 2}
    enough = [each for each in free if counts[each.name] >= min(max(counts.values()), _ENOUGH)]
    times = [each for each in enough if each.name in clock_columns(observed.subject.model.table)]
    return times[0] if times else _strongest(observed, enough)


def _series(observed: Observed) -> Covariate | None:
    name = observed.subject.model.spec.source.series
    return None if name is None else Covariate.of(observed, name)


def with_a_population(observed: Observed) -> list[str]:
    """Return the grouping columns that `predict` can do without, if the population has a mean."""
    model, names = observed.subject.model, covariates_of(observed)
    columns = {name for each in groupings(model) for name in each.columns}
    others = trusted_table({"": [0], **{name: [0] for name in model.spec.columns if name not in columns}})
    filled, over = with_absent_groups(model, others)
    try:
        observed.centres(evenly(model.rows, _ENOUGH), over) if over else None
    except NotApplicableError:
        return []
    return [name for name in names if name in columns and name in filled.names]


def usual(observed: Observed, covariate: Covariate) -> Any:
    """A number's median, the level whose group effects are nearest zero, or else the commonest level."""
    model, point = observed.subject.model, observed.subject.solution.estimate.point
    if covariate.name == _time_of_states(observed):
        return covariate.cell(covariate.values[-1])
    if not covariate.labels:
        median, spread = float(np.quantile(covariate.values, 0.5, method="lower")), np.ptp(covariate.values)
        rounder = round(median, 2 - int(np.floor(np.log10(spread or 1))))
        return covariate.cell(rounder if covariate.values.min() <= rounder <= covariate.values.max() else median)
    axis = model.spec.slots.axis(covariate.name)
    effects = [point[model.slices[p.symbol]] for p in model.spec.parameters if p.latent and p.symbol.axis == axis]
    if not effects:
        return covariate.cell(int(np.bincount(covariate.values).argmax()))
    distance = sum(np.square((each - each.mean()) / (each.std() or 1)) for each in effects)
    return model.memory.labels[axis][int(np.argmin(distance))]
