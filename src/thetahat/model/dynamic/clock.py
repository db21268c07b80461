"""How a column counts the steps of a series: its usual step, its calendar, and where it skips."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.algebra.expr import subtract
from thetahat.arrays import Array
from thetahat.dynamics.recursion import lag
from thetahat.model.bound import Model
from thetahat.model.data.dates import UNITS
from thetahat.model.data.times import TimeColumn, clock_columns, readings
from thetahat.model.dynamic.description import EARLIER, ORDER, PLACE_IN_SERIES
from thetahat.model.dynamic.order import BEFORE, ROW_AS_GIVEN
from thetahat.tables import Table

# Steps within this share of the usual one equal it: months of 28 to 31 days, a day of 23 hours, rounded decimals.
_JITTER = 0.25
# Where a greater share of the steps is no multiple of the usual one, the rows are irregular by design.
_FEW = 0.1
_MONTH = UNITS["months"]
# Christmas closes some exchanges for three working days. None has holidays in a tenth of its days, as `_FEW` allows.
_LONGEST_HOLIDAY = 3
# A weekday or a time of day is closed if the data pass it this many times with no row. For a weekend, once is enough.
_PASSES = 3
# A column with no name for a time must rise by equal steps this many times to be taken for one; fewer may be chance.
_FEWEST_STEPS = 4


@dataclass(frozen=True, eq=False)
class Clock:
    """The `times` of the rows, series by series. A `named` column holds dates, or is called as a time is.

    Of the steps from each row to the next, those `within` stay in one series, and those `in_run` are spanned by a lag.
    """

    reading: TimeColumn
    named: bool
    times: Array
    within: Array
    in_run: Array

    @property
    def name(self) -> str:
        return self.reading.columns[0]

    @cached_property
    def steps(self) -> Array:
        return np.diff(self.times)

    @cached_property
    def rises(self) -> bool:
        return not (self.steps[self.within] <= 0).any()

    @cached_property
    def step(self) -> float:
        """The usual step. That of dates is a whole number of months, days or seconds if it is near one."""
        steps = self.steps[self.in_run & (self.steps > 0)]
        if not steps.size:
            return np.nan
        middle = np.quantile(steps, 0.5, method="lower")
        step = float(steps[np.abs(steps / middle - 1) <= _JITTER].mean())
        for unit in (_MONTH, 1, 1 / 1440, 1 / 86400) if self.reading.is_date else ():
            if (count := round(step / unit)) and abs(step / unit - count) < _JITTER / 5:
                return count * unit
        return step

    @cached_property
    def _phase(self) -> float:
        """When the slots of a week begin. A little before midnight, as summer time may make it, is the next day."""
        first = self.times[np.isfinite(self.times)][0]
        return float((first + _JITTER * self.step) % self.step - _JITTER * self.step)

    @cached_property
    def _open(self) -> Array | None:
        """Which steps of a week, by day, have rows, where some never do: trading days, or working hours."""
        per_day = 1 / self.step
        if not (self.reading.is_date and 1 <= per_day <= 86400 and abs(per_day - round(per_day)) < 1e-6):
            return None
        slots = np.rint((self.times[np.isfinite(self.times)] - self._phase) / self.step).astype(np.int64)
        days, parts = np.divmod(slots, round(per_day))
        # The first day of 1970 was a Thursday.
        passes = np.where(np.isin(range(7), (2, 3)), 1, _PASSES)
        passed = (days.max() - np.arange(7)) // 7 - (days.min() - np.arange(7)) // 7
        by_day = (np.bincount(days % 7, minlength=7) > 0) | (passed < passes)
        by_part = (np.bincount(parts, minlength=round(per_day)) > 0) | (np.ptp(days) < _PASSES)
        return None if by_day.all() and by_part.all() else np.outer(by_day, by_part)

    @property
    def ignores_calendar(self) -> bool:
        """Whether its steps go round the clock, so that they are spans of time and not days or opening hours."""
        return self.step < 1 - _JITTER and self._open is None

    def ticks(self, times: Array) -> Array:
        """Times in steps, counting none while the calendar is closed. A time at which it is closed gets NaN."""
        if self._open is None:
            return times / self.step
        exact, is_open = (times - self._phase) / self.step, self._open.ravel()
        slots = np.rint(np.nan_to_num(exact)).astype(np.int64)
        weeks, slot = np.divmod(slots, len(is_open))
        return np.where(is_open[slot], weeks * is_open.sum() + is_open.cumsum()[slot] + exact - slots, np.nan)

    def after(self, times: Array, steps: Array) -> Array:
        """Return the times that lie so many steps after these, at which the calendar is open."""
        if self._open is not None:
            opened = np.flatnonzero(self._open)
            exact = self.ticks(times) + steps
            weeks, rank = np.divmod(np.rint(exact).astype(np.int64) - 1, len(opened))
            return np.asarray(
                (weeks * self._open.size + opened[rank] + exact - np.rint(exact)) * self.step + self._phase
            )
        if not self.reading.is_date or abs(self.step / _MONTH - round(self.step / _MONTH)) > 1e-9 or self.step < 1:
            return times + steps * self.step
        months = np.floor(times).astype("datetime64[D]").astype("datetime64[M]")
        own, next_own, first, last = (
            (months + k).astype("datetime64[D]").astype(float)
            for ahead in (0, steps * round(self.step / _MONTH))
            for k in (ahead, ahead + 1)
        )
        # The last day of a month stays the last.
        return np.where(next_own - times <= 1, last - next_own + times, np.minimum(first + times - own, last - 1))

    @property
    def suitability(self) -> tuple[float, bool]:
        """Ranks the ways to read one column."""
        return self.evenness, self.reading.in_utc == self.ignores_calendar

    @cached_property
    def _hops(self) -> Array:
        return np.diff(self.ticks(self.times))

    @cached_property
    def evenness(self) -> float:
        """The share of the steps that are the usual one."""
        return float((np.abs(self._hops[self.in_run] - 1) <= _JITTER).mean()) if self.step > 0 else 0.0

    @cached_property
    def is_regular(self) -> bool:
        """Whether most steps are the usual one, and nearly all the rest are multiples of it."""
        if self.evenness <= 0.5:
            return False
        hops = self._hops[self.in_run]
        return bool((~(np.abs(hops - np.rint(hops)) <= _JITTER) | (hops < 0.5)).mean() <= _FEW)

    @cached_property
    def tolerance(self) -> float:
        """How far from a whole number of steps a new time may lie: twice as far as the fitted ones, within bounds."""
        errors = np.abs(self._hops[self.in_run] - 1)
        return _JITTER if self.reading.is_date else float(np.clip(2 * errors[errors <= _JITTER].max(), 0.05, _JITTER))

    def _breaks_in(self, times: Array, spanned: Array) -> Array:
        if self._open is None:
            return np.zeros(len(spanned), bool)
        hops, per_day = np.diff(self.ticks(times)), self._open.sum(1).max()
        lost = np.rint(hops) - 1
        short = spanned & (lost < (_LONGEST_HOLIDAY + 1) * per_day)
        if self._open.shape[1] > 1:
            return short & (np.diff(times) / self.step > hops + 0.5)
        holidays = short & (lost > 0)
        return holidays & (lost[holidays].sum() <= max(_FEW * spanned.sum(), _LONGEST_HOLIDAY))

    def skips_in(self, times: Array, spanned: Array) -> Array:
        """Which of the `spanned` steps between these times pass over at least one time."""
        return spanned & (np.diff(self.ticks(times)) > 1.5) & ~self._breaks_in(times, spanned)

    @cached_property
    def breaks(self) -> Array:
        """The steps that pass a night or a holiday, in a calendar that has such closures."""
        return self._breaks_in(self.times, self.in_run)

    @cached_property
    def skips(self) -> Array:
        return self.skips_in(self.times, self.in_run)

    @cached_property
    def skips_by_rule(self) -> bool:
        """Whether plain numbers mostly skip at equal distances, as 2020.4, 2021.1 or the numbers of trading days do."""
        if self.reading.is_date or len(ends := np.unique(self.times[:-1][self.skips])) < _PASSES:
            return False
        distances = np.rint(np.diff(ends) / self.step)
        return bool((distances == np.median(distances)).mean() > 0.5)

    @property
    def counts_steps(self) -> bool:
        """Whether a later time tells how many steps ahead it lies."""
        return self.is_regular and self.rises and not self.skips_by_rule


def _knows_the_steps(model: Model, clock: Clock) -> bool:
    """Whether the model allows for the time between rows, by `t - lag(t)` or by a column that holds it."""
    time = model.spec.slots.leaf(clock.name)
    if (time, lag(time, 1, time.axis)) in model.structure.operands_of(subtract):
        return True
    steps, rows = clock.steps[clock.in_run], model.values[ORDER][0, 0, 1:][clock.in_run]
    if not clock.rises or not steps.size or not np.ptp(steps) > _JITTER * steps.min():
        return False
    columns = [model.values.get(model.spec.slots.leaf(each)) for each in model.spec.columns]
    ratios = [x[0, 0, rows] / steps for x in columns if x is not None]
    return any(each[0] > 0 and np.allclose(each, each[0], 0.01, 0) for each in ratios)


def best_clock(table: Table, name: str, order: Array, within: Array, in_run: Array) -> Clock | None:
    """A column that is named as a time, read in the way that makes its steps most even."""
    ways = [Clock(each, True, each.of(table)[order], within, in_run) for each in readings(table, name)]
    return max(
        (each for each in ways if np.isfinite(each.times).mean() > 1 - _FEW),
        key=lambda each: each.suitability,
        default=None,
    )


def clocks_of(model: Model) -> list[Clock]:
    """The columns that may be the time by which lags count: those named so, and any other that rises regularly."""
    table, order, spec = model.table, model.values[ORDER][0, 0], model.spec
    within, in_run = (model.values[leaf][0, 0, order[1:]] > 0 for leaf in (EARLIER, BEFORE))
    others = {PLACE_IN_SERIES, ROW_AS_GIVEN, spec.source.series}
    others |= {each.response.column for each in spec.observations}
    named, found, head = clock_columns(table), list[Clock](), table.take(order[:100])
    if spec.source.time in table.names:
        named, others = [spec.source.time], {x for x in table.names if x != spec.source.time}
    for name in (name for name in table.names if name not in others):
        if name in named:
            found += filter(None, [best_clock(table, name, order, within, in_run)])
        elif table.kind(name) == "number" and in_run.sum() >= _FEWEST_STEPS:
            reading = TimeColumn((name,), False)
            # The first rows rule out nearly every column.
            if (np.diff(reading.of(head)) > 0)[within[:99]].all():
                clock = Clock(reading, False, reading.of(table)[order], within, in_run)
                found += [clock] * (clock.rises and clock.is_regular)
    # The month of a date in several columns is no clock of its own.
    parts = {name for each in found for name in each.reading.columns[1:]}
    found = [each for each in found if each.name not in parts]
    return [] if any(_knows_the_steps(model, each) for each in found) else found


def timing_columns(model: Model) -> set[str]:
    """The columns, besides the model's own, that a saved fit needs for its lags and its forecasts."""
    has_lags = model.dependence.has_lags
    return {
        PLACE_IN_SERIES,
        ROW_AS_GIVEN,
        *(x for each in (clocks_of(model) if has_lags else ()) for x in each.reading.columns),
    }
