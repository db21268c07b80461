"""The levels of a hidden state: the times of each series in order, with those that a regular record skips."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import DATA, Expr, data, leaves
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import neighbour, rows_beside
from thetahat.errors import DataError
from thetahat.model.data.inputs import CROSSED, ROWS, Codes, Memory, PerLevel, as_scalar
from thetahat.model.data.times import TimeColumn, readings
from thetahat.model.dynamic.clock import Clock
from thetahat.model.dynamic.description import REFINEMENT
from thetahat.model.dynamic.order import count_from
from thetahat.model.latent.labels import Labels, spelled
from thetahat.tables import Table

_MOST_SKIPPED = 2_000_000  # A longer gap is a typo, and would only waste memory.
# Numbers that are all multiples of their shortest step are a regular record if it has this share of its times.
_SPARSEST = 0.1
_FINEST = 3e-12  # Times keep 14 digits, so a step of this share of their size is known to a percent or two.
_YEAR_AND_PERIOD = 1e4  # 2020.4 and 202052 are at least so many steps from zero.


class _SparseClock(Clock):
    """The clock of a record that has lost most of its times."""

    @cached_property
    def step(self) -> float:
        return float(self.steps[self.within].min())

    @cached_property
    def is_regular(self) -> bool:
        hops = self.steps[self.within] / self.step
        return bool(np.abs(hops - np.rint(hops)).max() < 1e-6 and hops.mean() * _SPARSEST <= 1)


def _regular(clock: Clock) -> Clock | None:
    """Return the clock by which the times are whole steps apart, if there is one."""
    if not clock.within.any():
        return None
    sparse = _SparseClock(clock.reading, True, clock.times, clock.within, clock.within)
    # Some whole multiples of the usual step may still be a row too many, where a shorter step suits them all.
    found = sparse if sparse.is_regular and (not clock.is_regular or sparse.step < 0.6 * clock.step) else clock
    is_code = found.is_regular and np.abs(found.times).max() > _YEAR_AND_PERIOD * found.step and found.skips_by_rule
    return found if found.is_regular and not is_code else None


@dataclass(frozen=True, eq=False)
class Steps:
    """A level's `series`, its time, and its first row; one that is `skipped` has the row of the level before.

    The `clock` is that of the fitted rows. If it is None, the levels are just their distinct times, with each
    span cut into `parts`.
    """

    reading: TimeColumn
    clock: Clock | None
    parts: int
    series: Array
    times: Array
    rows: Array
    skipped: Array

    @cached_property
    def earlier(self) -> Array:
        """How many levels of its series come before each."""
        return count_from(np.append(True, self.series[1:] != self.series[:-1]))

    @cached_property
    def later(self) -> Array:
        return count_from(np.append(True, self.series[:0:-1] != self.series[-2::-1]))[::-1]

    def after(self, levels: Array, steps: Array) -> Array:
        """Return the times so many usual steps after these levels."""
        if self.clock:
            return _rounded(self.clock.after(self.times[levels], steps))
        spans = np.diff(self.times)[self.earlier[1:] > 0] * self.parts
        return np.asarray(self.times[levels] + steps * (np.median(spans) if spans.size else 1))

    def select(self, kept: Array) -> Steps:
        return Steps(
            self.reading, self.clock, self.parts, *(x[kept] for x in (self.series, self.times, self.rows, self.skipped))
        )

    def places(self, series: Array, times: Array) -> Array:
        """Return the level of each pair of a series and a time, or -1."""
        names, own = np.unique(self.series[self.earlier == 0], return_index=True)
        ranks = own[names.searchsorted(series).clip(max=len(names) - 1)]
        # Complex numbers sort by their real part first.
        keys = np.cumsum(self.earlier == 0) - 1 + 1j * self.times
        found = keys.searchsorted(ranks + 1j * times).clip(max=len(keys) - 1)
        return np.where((self.series[found] == series) & (self.times[found] == times), found, -1)


def _moments(times: Array, reading: TimeColumn) -> Array:
    return np.rint(times * 86400e3).astype("datetime64[ms]") if reading.is_date else times


def _spelled(time: float, reading: TimeColumn) -> str:
    return spelled(_moments(np.array([time]), reading))[0]


def as_column(times: Array, reading: TimeColumn) -> Any:
    """Return the times as a column that is read in the same way: dates, whole numbers or others."""
    if reading.in_utc:
        import pandas as pd

        return pd.DatetimeIndex(_moments(times, reading), tz="UTC").tz_convert(reading.zone or "UTC")
    is_whole = not reading.is_date and not (times % 1).any() and np.abs(times).max() < 2**53
    return times.astype(np.int64) if is_whole else _moments(times, reading)


def _distinct(reading: TimeColumn, codes: Array, times: Array) -> tuple[Clock, Array]:
    """Return the distinct times of each series in order, and the first row at each."""
    order = np.lexsort((times, codes))
    rows = order[np.append(True, (np.diff(codes[order]) != 0) | (np.diff(times[order]) != 0))]
    within = np.diff(codes[rows]) == 0
    return Clock(reading, True, times[rows], within, within), rows


def _rounded(times: Array) -> Array:
    """Make 0.1 + 0.2 the same time as 0.3."""
    if not (times % 1).any():
        return times
    scale = 10.0 ** (13 - np.floor(np.log10(np.abs(times).clip(1e-290))).clip(max=13))
    return np.asarray(np.rint(times * scale) / scale)


@dataclass(frozen=True)
class Timeline(Codes):
    """The last of the columns is the time, and any others tell the series.

    If it `fills`, no step of a regular record is left out. If it `divides`, each refinement halves its steps.
    """

    fills: bool
    divides: bool
    is_stackable = False

    @property
    def time(self) -> str:
        return self.columns[-1]

    def _series(self, table: Table) -> tuple[Array, Array]:
        """Return each row's series as a code, and the labels of those."""
        if len(self.columns) == 1:
            return np.zeros(table.n_rows, np.int64), np.array([""])
        codes, labels = Codes(CROSSED.join(self.columns[:-1]), self.slot).levels(table)
        return codes, np.array(labels)

    def where(self, table: Table, steps: Steps) -> tuple[Array, Array]:
        """Return each row's series and time."""
        codes, labels = self._series(table)
        return labels[codes], self._times(table, [steps.reading])[0][1]

    def _times(self, table: Table, ways: list[TimeColumn]) -> list[tuple[TimeColumn, Array]]:
        read = [(each, _rounded(each.of(table))) for each in ways]
        if not (whole := [each for each in read if np.isfinite(each[1]).all()]):
            row = int(max((np.isfinite(times) for _, times in read), key=np.sum).argmin())
            cell = "".join(table.take([row]).levels(self.time)[1])
            raise DataError(
                f"a hidden state follows the order of {self.time!r}, which must hold numbers or dates, but it has "
                f"{cell!r} at {table.locate(row)}"
            )
        return whole

    def laid_out(self, table: Table, parts: int) -> Steps:
        codes, labels = self._series(table)
        ways = [each for each in readings(table, self.time) if len(each.columns) == 1]
        found = [_distinct(reading, codes, times) for reading, times in self._times(table, ways)]
        own, rows = max(found, key=lambda x: x[0].suitability) if found[1:] and found[0][0].within.any() else found[0]
        if own.within.any() and np.median(own.steps[own.within]) < _FINEST * np.abs(own.times).max():
            raise DataError(
                f"the steps of {self.time!r} are too short beside its values; count the time from its start"
            )
        return self._filled(own, labels[codes[rows]], rows, _regular(own) if self.fills else None, parts)

    def _filled(self, own: Clock, series: Array, rows: Array, clock: Clock | None, parts: int) -> Steps:
        """Return the levels of some distinct times, with those that the `clock` has between them, or equal `parts`."""
        hops = np.where(np.append(own.within, False), parts, 1)
        if clock and (skips := np.flatnonzero(clock.skips_in(own.times, own.within))).size:
            if (sizes := np.rint(np.diff(clock.ticks(own.times))[skips])).sum() > _MOST_SKIPPED:
                raise DataError(
                    f"{self.time!r} jumps {sizes.max():,.0f} steps to "
                    f"{_spelled(own.times[skips[sizes.argmax()] + 1], own.reading)}, and a hidden state may skip "
                    f"{_MOST_SKIPPED:,} in all; check that time"
                )
            hops[skips] = sizes
        ahead, times = np.arange(hops.sum()) - (hops.cumsum() - hops).repeat(hops), own.times.repeat(hops)
        if clock and (skipped := ahead > 0).any():
            times[skipped] = clock.after(times[skipped], ahead[skipped])
        elif parts > 1:
            times += ahead * np.append(own.steps / parts, 0).repeat(hops)
        return Steps(own.reading, clock, parts, series.repeat(hops), _rounded(times), rows.repeat(hops), ahead > 0)

    def extended(self, fitted: Steps, table: Table, first_row: int) -> Steps:
        """Return the fitted levels with those of further rows, which are numbered from `first_row`."""
        series, times = self.where(table, fitted)
        new, seen = np.flatnonzero(fitted.places(series, times) < 0), ~fitted.skipped
        series, rows = np.append(fitted.series[seen], series[new]), np.append(fitted.rows[seen], first_row + new)
        codes = np.unique(series, return_inverse=True)[1]
        own, order = _distinct(fitted.reading, codes, np.append(fitted.times[seen], times[new]))
        is_new, clock = order >= seen.sum(), fitted.clock
        faults = {
            "before the first fitted time": is_new
            & np.append(True, ~own.within)
            & np.isin(codes[order], codes[: seen.sum()]),
            "between two steps of the state": np.append(is_new[:-1] & own.within & ~is_new[1:] & self.fills, False),
        }
        if clock:
            hops = np.diff(clock.ticks(own.times))
            between = own.within & is_new[1:] & ~(np.abs(hops - np.rint(hops).clip(1)) <= clock.tolerance)
            step = f"{clock.step:.6g}{' day(s)' * clock.reading.is_date}"
            faults[f"which is none of the times at which the series steps, by {step}"] = np.append(False, between)
        for reason, row in ((key, row) for key, marks in faults.items() for row in rows[order[marks]] - first_row):
            cell = _spelled(times[row], fitted.reading)
            raise DataError(f"in the new data, {self.time!r} is {cell} at {table.locate(row)}, {reason}")
        return self._filled(own, series[order], rows[order], clock, fitted.parts)

    def declare(self, memory: Memory, values: dict[Expr, Array]) -> None:
        """Add the labels, and the leaves along the levels."""
        steps: Steps = memory.state[self]
        series = [steps.series] * (len(self.columns) > 1)
        memory.labels.setdefault(self.axis, Labels((*series, _moments(steps.times, steps.reading))))
        values[length(self.axis)], values[self.times_leaf] = as_scalar(len(steps.times)), steps.times[None, None]
        values |= {rows_beside(side, self.axis): x[None, None] for side, x in ((1, steps.earlier), (-1, steps.later))}

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        if self not in memory.state:
            memory.state[self] = self.laid_out(table, 2 ** memory.state.get(REFINEMENT, 0) if self.divides else 1)
        steps: Steps = memory.state[self]
        if ((codes := steps.places(*self.where(table, steps))) < 0).any():
            raise DataError(f"the fit has no hidden state for the {self.time!r} at {table.locate(int(codes.argmin()))}")
        values[self.leaf] = codes[None, None]
        self.declare(memory, values)

    @property
    def times_leaf(self) -> Expr:
        return data("times", self.axis)

    def at_levels(self, source: Expr, description: str, time: Expr | None) -> PerLevel:
        return OverTime(self.column, self.slot, source, description, self, time)

    def notes(self, memory: Memory) -> list[str]:
        steps: Steps = memory.state[self]
        if self.fills and (skipped := int(steps.skipped.sum())):
            return [f"{self.time!r} skips {skipped:,} of its steps, and the hidden state moves on through them."]
        spans = np.diff(steps.times)[steps.earlier[1:] > 0]
        if self.fills and not steps.clock and spans.size:
            return [
                f"The steps of {self.time!r} are uneven, and a lag counts each as one. To allow for their lengths, use "
                f"{self.time} - lag({self.time}), or a stochastic equation."
            ]
        return []


@dataclass(frozen=True)
class OverTime(PerLevel):
    """A covariate of a state's law. A skipped level has its own `time`, and any value that both its sides share."""

    timeline: Timeline
    time: Expr | None

    def along(self, steps: Steps, values: dict[Expr, Array]) -> Array:
        seen = np.flatnonzero(~steps.skipped)
        following = seen[seen.searchsorted(np.arange(len(steps.rows))).clip(max=len(seen) - 1)]
        used = [leaf for leaf in leaves([self.source], DATA) if leaf.axis == ROWS]
        clock = {x: np.where(steps.skipped, steps.times, values[x][..., steps.rows]) for x in used if x is self.time}
        before, after = (
            evaluate(self.source, values | {leaf: values[leaf][..., rows] for leaf in used} | clock)
            for rows in (steps.rows, steps.rows[following])
        )
        for level in np.flatnonzero((before != after).any((0, 1)) & steps.skipped & self.timeline.fills)[:1]:
            raise DataError(
                f"{self.description} needs its covariates at every step, but no row has {self.timeline.time!r} at "
                f"{_spelled(steps.times[level], steps.reading)}; add the skipped rows, with the response left empty"
            )
        return before

    def _of_levels(self, memory: Memory, values: dict[Expr, Array]) -> Array:
        return self.along(memory.state[self.timeline], values)


@dataclass(frozen=True)
class Earlier:
    """The level `steps` before each along a timeline, and the one as many after; its own, where there is none."""

    axis: str
    steps: int
    columns: tuple[str, ...] = ()

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        for steps in (self.steps, -self.steps):
            room = values[rows_beside(steps, self.axis)]
            values[neighbour(steps, self.axis)] = np.arange(room.size) - steps * (room >= self.steps)
