"""Place new rows on the steps of their series by their time, and fill in the steps between."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError
from thetahat.model.bound import Model
from thetahat.model.data.classes import are_numbers
from thetahat.model.data.times import clock_columns
from thetahat.model.dynamic.clock import Clock, best_clock, clocks_of
from thetahat.model.dynamic.description import ORDER
from thetahat.model.dynamic.order import with_runs
from thetahat.tables import Table, trusted_table

MOST_STEPS = 10_000  # Each step draws thousands of paths, so this bounds time and memory.


def cells_of(model: Model, table: Table, name: str) -> Array:
    """A column as the model reads it: numbers, or else labels with None for an empty cell."""
    leaf = model.spec.slots.leaf(name)
    has_labels = leaf in model.spec.classes and not are_numbers(model.spec.classes[leaf].labels)
    if name != model.spec.source.series and leaf in model.values and not has_labels:
        return table.numbers(name)
    codes, labels = table.levels(name)
    return np.array([*labels, None], dtype=object)[codes]


def series_labels(model: Model, table: Table) -> Array:
    """Each row's series."""
    series = model.spec.source.series
    return cells_of(model, table, series).astype(str) if series else np.zeros(table.n_rows)


def responses_of(model: Model) -> list[str]:
    return [each.response.column for each in model.spec.observations if each.response.column]


def _rows_by_series(labels: Array) -> dict[object, Array]:
    order = labels.argsort(kind="stable")
    names, firsts = np.unique(labels[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, firsts[1:]), strict=True))


def _is_counter(model: Model, clock: Clock) -> bool:
    """Whether a clock is a column of the model whose later values follow from its step."""
    return clock.counts_steps and not clock.reading.is_date and model.spec.slots.leaf(clock.name) in model.values


def further_times(model: Model, lasts: Array, ahead: Array) -> dict[str, Array]:
    """The columns of the model that count the steps, this many steps after these fitted rows."""
    counters = [each for each in clocks_of(model) if _is_counter(model, each)]
    return {each.name: model.table.numbers(each.name)[lasts] + each.step * ahead for each in counters}


def _where(new: Table, name: str, row: int) -> str:
    return f"{name!r} is {''.join(new.take([row]).levels(name)[1]) or 'missing'} at {new.locate(row)}"


@dataclass(frozen=True)
class _Timeline:
    """The new rows' times on each clock that they have, and the past that they follow: their own, or the fitted."""

    model: Model
    new: Table
    past: Table
    clocks: list[Clock]
    # For each clock, the steps at which the rows stand.
    new_ticks: Array
    past_ticks: Array

    def refuse(self, row: int, reason: str, clock: int = 0) -> DataError:
        return DataError(f"in the new data, {_where(self.new, self.clocks[clock].name, row)}, {reason}")

    def steps_after(self, start: Array, rows: Array) -> Array:
        """How many steps each of these new rows lies after the ticks `start`."""
        exact = self.new_ticks[:, rows] - start[:, None]
        steps, tolerances = np.rint(exact), np.array([[each.tolerance] for each in self.clocks])
        for clock, k in np.argwhere(~(np.abs(exact - steps) <= tolerances))[:1]:
            step = f"{self.clocks[clock].step:.6g}{' day(s)' * self.clocks[clock].reading.is_date}"
            raise self.refuse(rows[k], f"which is none of the times at which the series steps, by {step}", clock)
        for clock, k in np.argwhere((steps != steps[0]) & (steps[0] > 0))[:1]:
            other = f"{steps[0, k]:.0f} by {self.clocks[0].name!r}"
            raise self.refuse(rows[k], f"which is {steps[clock, k]:.0f} steps ahead, but the row is {other}", clock)
        return steps[0].astype(np.int64)

    def fitted_rows(self, own: Array, rows: Array) -> Array:
        """The fitted rows, among the series' `own`, that these new rows ask for again."""
        ticks, wanted = self.past_ticks[0, own], self.new_ticks[0, rows] - self.clocks[0].tolerance
        found = own[np.searchsorted(ticks, wanted).clip(max=len(own) - 1)]
        same = np.abs(self.past_ticks[0, found] - self.new_ticks[0, rows]) <= self.clocks[0].tolerance
        advice = "For a series of its own, give its first responses too"
        for k in np.flatnonzero(~same)[:1]:
            raise self.refuse(rows[k], f"which is no fitted row, and not after the last of them. {advice}")
        if name := self.differing(self.new.take(rows), self.past.take(found)):
            raise self.refuse(rows[0], f"among the fitted rows, which have other values of {name!r}. {advice}")
        return found

    @property
    def covariates(self) -> list[str]:
        """The model's columns in the new data that are neither a response nor tell the step."""
        given = {*responses_of(self.model), *(each.name for each in self.clocks if _is_counter(self.model, each))}
        return [name for name in self.model.spec.columns if name in self.new.names and name not in given]

    def differing(self, first: Table, second: Table) -> str | None:
        """A covariate in which the rows of two tables differ."""
        for name in self.covariates:
            a, b = (cells_of(self.model, each, name) for each in (first, second))
            if not (np.array_equal(a, b) if a.dtype == object else np.allclose(a, b, 1e-9, 0, equal_nan=True)):
                return name
        return None

    def sources(self, own: Array, rows: Array, steps: Array) -> Array:
        """For each step up to the furthest, the new row that gives its covariates."""
        if steps.max() > max(MOST_STEPS, len(steps)):
            raise self.refuse(
                rows[steps.argmax()], f"{steps.max():,} steps ahead; a forecast has at most {MOST_STEPS:,}"
            )
        found = np.full(steps.max(), -1)
        found[steps - 1] = rows
        if name := self.differing(self.new.take(rows), self.new.take(found[steps - 1])):
            repeated = found[np.bincount(steps - 1).argmax()]
            raise self.refuse(repeated, f"as in another row with other values of {name!r}; predict each case apart")
        if (skipped := found < 0).any():
            # Only a column that never changes in the series is known between its rows.
            some = rows[:1].repeat(len(rows)), rows[:1].repeat(len(own))
            name = self.differing(self.new.take(some[0]), self.new.take(rows))
            if name := name or self.differing(self.new.take(some[1]), self.past.take(own)):
                raise self.refuse(
                    rows[np.where(steps > skipped.argmax(), steps, steps.max() + 1).argmin()],
                    f"but a forecast passes through the steps before it, where {name!r} is unknown; give a row for "
                    "each step",
                )
        return np.where(skipped, rows[0], found)


def _check_next_rows(model: Model, new: Table, clock: Clock, brings_past: bool) -> None:
    """Refuse new times that cannot be those of the next rows, where the fitted times keep no regular step."""
    if (fitted := clock.steps[clock.within]).size == 0 or not fitted.min() >= 0:
        return
    times, old = clock.reading.of(new), series_labels(model, model.table)[model.values[ORDER][0, 0]]
    lasts = {} if brings_past else dict(zip(old.tolist(), clock.times, strict=True))
    for label, rows in _rows_by_series(series_labels(model, new)).items():
        steps = np.diff(times[rows], prepend=lasts.get(label, np.nan))
        for k in np.flatnonzero((steps < 0) | (steps > fitted.max()) | ((steps == 0) & (fitted.min() > 0)))[:1]:
            raise DataError(
                f"in the new data, {_where(new, clock.name, rows[k])}, which cannot be the next row of its series. "
                f"Lags count rows, and {clock.name!r} keeps no regular step in the fitted data, so give every row up "
                "to the one that you want, in order"
            )


def _check_unknown_times(model: Model, new: Table, brings_past: bool) -> None:
    """Refuse a time that the fitted data lack, if it is all that the new data give, or shows that they skip."""
    order = np.concatenate(list(_rows_by_series(labels := series_labels(model, new)).values()))
    within = labels[order][1:] == labels[order][:-1]
    is_all = {*model.spec.columns} & {*new.names} <= {model.spec.source.series}
    for name in (name for name in clock_columns(new) if name not in model.table.names):
        clock = best_clock(new, name, order, within, within)
        if is_all or (clock and not brings_past and clock.is_regular and clock.skips.any() and not clock.skips_by_rule):
            raise DataError(
                f"the fitted data have no {name!r}, so it cannot tell how far ahead the new rows lie; fit data that "
                "have this column, or leave it out and ask for the next rows, as in predict(10)"
            )


def _observed(line: _Timeline, rows: Array) -> tuple[Array, Array]:
    """A series' own past in the order of time, and which steps between its rows are gaps."""
    clock, ticks = line.clocks[0], line.new_ticks[0]
    rows = rows[ticks[rows].argsort(kind="stable")]
    for k in np.flatnonzero(~(np.diff(ticks[rows]) > 0.5))[:1]:
        raise line.refuse(rows[k + 1], "which is not a further step of its series")
    steps = np.ones(max(len(rows) - 1, 0), bool)
    return rows, clock.skips_in(clock.reading.of(line.new.take(rows)), steps) if len(rows) else steps


def on_steps(model: Model, new: Table, brings_past: bool) -> tuple[Table, Array]:
    """A row for each step that the new rows need, and the position of each new row among those.

    A negative position counts back from the end of the fitted rows. With no time to go by, the rows stay as they are.
    """
    given = [each for each in clocks_of(model) if {*each.reading.columns} <= {*new.names}]
    clocks = sorted(
        (each for each in given if each.counts_steps), key=lambda each: (not each.reading.is_date, not each.named)
    )
    if not clocks:
        for clock in given:
            _check_next_rows(model, new, clock, brings_past)
        if not given:
            _check_unknown_times(model, new, brings_past)
        return new, np.arange(new.n_rows)
    past, responses = new if brings_past else model.table, responses_of(model)
    ticks = [np.array([each.ticks(each.reading.of(table)) for each in clocks]) for table in (new, past)]
    line, is_seen = _Timeline(model, new, past, clocks, *ticks), np.zeros(new.n_rows, bool)
    for name in (name for name in responses if brings_past and name in new.names):
        is_seen |= ~np.isnan(new.numbers(name))
    fitted = _rows_by_series(series_labels(model, model.table))
    positions, total = np.zeros(new.n_rows, np.int64), 0
    sources, shifts, gaps = [np.zeros(0, np.int64)], [np.zeros(0)], [np.zeros(0, bool)]
    for label, rows in _rows_by_series(series_labels(model, new)).items():
        seen, breaks = _observed(line, rows[is_seen[rows]])
        own, rows = seen if brings_past else fitted.get(label, seen), rows[~is_seen[rows]]
        start = line.past_ticks[:, own[-1]] if len(own) else line.new_ticks[:, rows].min(1) - 1
        steps = line.steps_after(start, rows)
        if (earlier := rows[steps <= 0]).size and brings_past:
            raise line.refuse(earlier[0], "where the response is to be forecast, but it is given at a later time")
        if earlier.size:
            positions[earlier] = line.fitted_rows(own, earlier) - model.rows
        rows, steps = rows[steps > 0], steps[steps > 0]
        ahead = line.sources(own, rows, steps) if len(rows) else rows
        positions[seen], positions[rows] = total + np.arange(len(seen)), total + len(seen) + steps - 1
        total += len(seen) + len(ahead)
        sources += [seen, ahead]
        shifts += [np.zeros(len(seen)), np.arange(len(ahead), dtype=float) - (positions[ahead] - total + len(ahead))]
        gaps += [np.zeros(min(len(seen), 1), bool), breaks, np.zeros(len(ahead), bool)]
    table, shift = new.take(np.concatenate(sources)), np.concatenate(shifts)
    if not total:
        return table, positions
    moved = {each.name: table.numbers(each.name) + each.step * shift for each in clocks if _is_counter(model, each)}
    table = table.with_columns(trusted_table(moved)) if moved else table
    return with_runs(table, np.arange(total), np.concatenate(gaps)[1:]) if brings_past else table, positions


def on_times(model: Model, new: Table, time: str) -> tuple[Table, Array]:
    """Drop fitted and repeated rows for a stochastic equation, which can step to any time. Returns as `on_steps`."""

    def keys(table: Table) -> list[tuple[object, ...]]:
        return list(zip(*(cells_of(model, table, name).tolist() for name in columns), strict=True))

    columns = [name for name in model.spec.columns if name in new.names]
    is_fitted = np.isin(model.table.numbers(time), new.numbers(time))
    known = dict(zip(keys(model.table.take(is_fitted)), (np.flatnonzero(is_fitted) - model.rows).tolist(), strict=True))
    further = {key: row for row, key in enumerate(keys(new)) if key not in known}
    known |= {key: position for position, key in enumerate(further)}
    return new.take(list(further.values())), np.array([known[key] for key in keys(new)])
