"""The time along which rows in order are drawn: that of the equations, a column of dates or years, or the row."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.data.times import TimeColumn
from thetahat.model.dynamic.clock import Clock, clocks_of
from thetahat.model.dynamic.description import EARLIER, ORDER


def on_calendar(days: Array) -> Array:
    """Return days since 1970 as Matplotlib's dates."""
    return days + float(dates.date2num(np.datetime64(0, "s")))


def show_dates(ax: Axes, reading: TimeColumn) -> None:
    zone = reading.zone if reading.in_utc else None
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(zone, minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))


@dataclass(frozen=True, eq=False)
class RowTimes:
    """Where each row stands along the axis. With no `clock` and no equation, that is its place in its series."""

    model: Model
    clock: Clock | None

    @classmethod
    def of(cls, model: Model) -> RowTimes:
        clocks = clocks_of(model) if model.dependence.has_lags and not model.spec.series_columns.time else []
        usable = (x for x in clocks if x.named and x.rises and x.step > 0 and np.isfinite(x.times).all())
        return cls(model, next(usable, None))

    @property
    def name(self) -> str:
        if self.clock is None:
            return self.model.spec.series_columns.time or "row"
        return "date" if self.clock.reading.columns[1:] else self.clock.name

    @cached_property
    def calendar(self) -> TimeColumn | None:
        """How the times were read, if they are dates. A duration is read as one too, but is shown in days."""
        if self.clock is None or not self.clock.reading.is_date:
            return None
        is_duration = np.asarray(self.model.table.take([0]).column(self.clock.name).for_frame()).dtype.kind == "m"
        return None if is_duration else self.clock.reading

    @cached_property
    def values(self) -> Array:
        if self.clock is not None:
            return self._shown(self.clock.reading.of(self.model.table))
        time = self.model.spec.series_columns.time
        return self.model.table.numbers(time) if time else self.model.values[EARLIER][0, 0] + 1.0

    def after(self, row: int, count: int) -> Array:
        """Return the places of so many steps after a row, as `predict` takes them."""
        steps = np.arange(1, count + 1)
        if self.clock is not None:
            return self._shown(self.clock.after(self.clock.reading.of(self.model.table)[[row] * count], steps))
        gaps = np.diff(self.values[self.model.values[ORDER][0, 0]])
        return np.asarray(self.values[row] + steps * (np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1))

    def _shown(self, times: Array) -> Array:
        return on_calendar(times) if self.calendar else times
