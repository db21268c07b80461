"""Series along their time, with the fitted mean, its forecast, and their bands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.inference.intervals.interval import percent
from thetahat.inference.prediction.predict import predict
from thetahat.inference.prediction.steps import further_times, responses_of, series_labels
from thetahat.inference.questions.covariates import columns_of
from thetahat.model.data.times import TimeColumn
from thetahat.model.dynamic.description import EARLIER, ORDER
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.curves import for_many_rows, has_bands
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.times import RowTimes, show_dates
from thetahat.tables import Table, trusted_table

_MOST_SERIES, MOST_TIMES = 4, 2000
_SHARE_AHEAD, _MOST_AHEAD = 1 / 6, 20_000  # Of the longest series; and in steps, of all the series together.
ENDS = "estimate", "lower", "upper"
_FORECAST: style.Look = {"linestyle": (0, (3, 1.5))}

# For each series that is shown: some places along the axis, and the figures there for each kind of prediction.
Forecasts = list[tuple[Array, list[Array]]]


@dataclass(frozen=True, eq=False)
class TimeAxis(ABC):
    """A time, and the first few of the series along it. `asked` is the steps ahead, if they were given."""

    subject: Subject
    asked: int | None

    @property
    @abstractmethod
    def earlier(self) -> Array:
        """For each step of each series, how many come before it."""

    @property
    @abstractmethod
    def series(self) -> Array:
        """The names of the series."""

    @property
    @abstractmethod
    def of_rows(self) -> tuple[Array, Array]:
        """Each fitted row's series, and its place along the axis."""

    @property
    @abstractmethod
    def labels(self) -> tuple[str, str, TimeColumn | None]:
        """What the time and the series are called, and how any dates were read."""

    @abstractmethod
    def future(self, observed: Observed, kinds: list[str], level: float) -> Forecasts: ...

    def bridged(self, observed: Observed, rows: Array) -> tuple[Array, Table | Array]:
        """Return the places and the rows at which the fit to one series is drawn."""
        return self.of_rows[1][rows], rows

    @property
    def ahead(self) -> int:
        usual = min((self.earlier.max() + 1) * _SHARE_AHEAD, _MOST_AHEAD / len(self.series), MOST_TIMES)
        return max(int(usual), 1) if self.asked is None else self.asked

    def thinned(self, series: Array, times: Array) -> list[Array]:
        """Return for each series that is shown as many of its places as can be seen, in the order of time."""
        own = [np.flatnonzero(series == name) for name in self.series[:_MOST_SERIES]]
        return [each[times[each].argsort(stable=True)][style.evenly(len(each), MOST_TIMES)] for each in own]

    def finish(self, ax: Axes, name: str, entries: list[tuple[Any, str]], note: str = "") -> None:
        time, title, calendar = self.labels
        if calendar:
            show_dates(ax, calendar)
        cut = f"{_MOST_SERIES} of {len(self.series):,} series" * (len(self.series) > _MOST_SERIES)
        style.label(ax, time, name, note="; ".join(filter(None, [note, cut])))
        if len(entries) > 1:
            low, high = ax.get_ylim()
            ax.set_ylim(low, high + 0.09 * np.ceil(len(entries) / 2) * (high - low))
            style.legend(ax, entries, "upper left", title * self.has_several, 2)

    @property
    def has_several(self) -> bool:
        return len(self.series) > 1


class RowAxis(TimeAxis):
    """The time of a model with lags or equations."""

    @cached_property
    def _times(self) -> RowTimes:
        return RowTimes.of(self.subject.model)

    @property
    def earlier(self) -> Array:
        values = self.subject.model.values
        return np.asarray(values[EARLIER][0, 0, values[ORDER][0, 0]])

    @cached_property
    def _lasts(self) -> Array:
        return np.asarray(self.subject.model.values[ORDER][0, 0, np.roll(self.earlier == 0, -1)])

    @property
    def series(self) -> Array:
        return np.asarray(self.of_rows[0][self._lasts])

    @cached_property
    def of_rows(self) -> tuple[Array, Array]:
        return series_labels(self.subject.model, self.subject.model.table), self._times.values

    @property
    def labels(self) -> tuple[str, str, TimeColumn | None]:
        return self._times.name, self.subject.model.spec.source.series or "", self._times.calendar

    def future(self, observed: Observed, kinds: list[str], level: float) -> Forecasts:
        if not self.ahead:
            return []
        found = [np.split(predicted(observed, self.ahead, kind, level), len(self.series), 1) for kind in kinds]
        lasts = enumerate(self._lasts[:_MOST_SERIES])
        return [(self._times.after(row, self.ahead), [each[k] for each in found]) for k, row in lasts]


def runs_on(subject: Subject) -> bool:
    """Whether lags or equations give further rows with no covariates to be supplied."""
    model, along = subject.model, subject.model.spec.series_columns
    if not (model.dependence.is_ordered and has_bands(subject)) or model.structure.processes:
        return False
    counters = further_times(model, np.array([-1]), np.ones(1)) if model.dependence.has_lags else {}
    return {*model.spec.columns} <= {*responses_of(model), *counters, *along.held, along.time, along.series}


def _band(ax: Axes, x: Array, figures: Array, colour: str, alpha: float) -> Any:
    look: style.Look = style.BAND | {"color": colour, "alpha": alpha}
    return ax.fill_between(x, figures[1], figures[2], **look, rasterized=len(x) > style.MOST_VECTOR_POINTS)


def banded(ax: Axes, x: Array, figures: Array, number: int, is_future: bool) -> tuple[Any, Any]:
    """Draw an estimate between its ends, and return the line and the band."""
    width = 1.5 if len(x) < 300 or is_future else 0.9
    look: style.Look = style.FITTED | {"color": style.COLOURS[number], "linewidth": width}
    band = _band(ax, x, figures, look["color"], 0.25)
    return style.line(ax, x, figures[0], look, _FORECAST if is_future else {}), band


def predicted(observed: Observed, rows: Table | Array | int, kind: str, level: float) -> Array:
    """Return the estimate and the ends at new rows, some fitted ones, or steps ahead. Counts of trials are shares."""
    solution, model, trials = observed.subject.solution, observed.subject.model, observed.known("known")
    table: Table | int | None
    chosen: Array | slice
    if isinstance(rows, int):
        table, chosen, sizes = rows, slice(None), 1
    elif isinstance(rows, Table):
        ones = {name: np.ones(rows.n_rows) for name in columns_of(model, [trials] if trials else [])}
        table, chosen, sizes = rows.with_columns(trusted_table(ones)) if ones else rows, slice(None), 1
    else:
        solution = for_many_rows(solution) if model.dependence.is_ordered and not model.structure.effects else solution
        table, chosen = (None, rows) if model.dependence.is_ordered else (model.table.take(rows), slice(None))
        sizes = model.column(trials)[0, rows] if trials else 1
    found, count = predict(solution, table, kind=kind, level=level, strict=False), len(model.spec.observations)
    return np.array([found.numbers(key).reshape(count, -1)[observed.place, chosen] for key in ENDS]) / sizes


def _data_panel(axis: TimeAxis, observed: Observed, level: float, ax: Axes) -> None:
    model, trials, (series, times) = observed.subject.model, observed.known("known"), axis.of_rows
    # A new observation would need its own error bar or number of trials, and that of a yes or no says nothing.
    unsized = not (trials or observed.known("scale") or (observed.discrete and observed.range[1] <= 1))
    kinds = ["mean", *["observation"] * (unsized and not axis.has_several)]
    forecasts, entries = axis.future(observed, kinds, level), dict[str, Any]()
    heights, label = observed.per_trial(observed.values, np.arange(model.rows))
    for number, (name, rows) in enumerate(zip(axis.series, axis.thinned(series, times), strict=False)):
        seen = np.flatnonzero((series == name) & (observed.weights > 0))
        seen, colour = seen[style.some_rows(heights[seen])], style.COLOURS[number] if axis.has_several else style.INK
        mark = style.dots(ax, times[seen], heights[seen], color=colour, zorder=1.4)
        entries[str(name) if axis.has_several else "data"] = mark
        along, asked = axis.bridged(observed, rows)
        parts = [(along, past := np.array([predicted(observed, asked, kind, level) for kind in kinds]))]
        for x, later in forecasts[number : number + 1]:
            parts.append((np.append(along[-1], x), np.concatenate([past[..., -1:], later], 2)))
        for is_future, (x, (mean, *others)) in enumerate(parts):
            line, band = banded(ax, x, mean, number, bool(is_future))
            if not axis.has_several:
                entries |= {"forecast" if is_future else "fitted mean": line, f"{percent(level)} for the mean": band}
            for each in others:
                entries[f"{percent(level)} for a new observation"] = _band(ax, x, each, style.BLUE, 0.11)
    note = f"{percent(level)} bands for the mean" + "; dashed, its forecast" * bool(forecasts)
    axis.finish(ax, label, [(artist, text) for text, artist in entries.items()], note * axis.has_several)


def forecast(axis: TimeAxis, response: str | None, level: float) -> Sheet:
    """Each response along the time, with its fitted mean and its forecast."""
    lines = Observed.each(axis.subject, response)
    return Sheet([partial(_data_panel, axis, each, level) for each in lines], 2, (5.6, 3.6))
