"""Hidden states along their time, and the data that they lie behind, each with its band and its forecast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from thetahat.algebra.axes import GATHER
from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.errors import Error
from thetahat.inference.intervals.interval import percent
from thetahat.inference.prediction.predict import predict
from thetahat.inference.questions.covariates import columns_of
from thetahat.inference.states import states
from thetahat.model.latent.extension import levels_in, rows_ahead
from thetahat.model.latent.timeline import Steps, Timeline, as_column
from thetahat.model.structure.declaration import Block
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import covariates_of, looks_back
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.tables import Table, trusted_table

_MOST_SERIES, _MOST_TIMES = 4, 2000
_SHARE_AHEAD, _MOST_AHEAD = 1 / 6, 20_000  # Of the longest series; and in steps, of all the series together.
_ENDS = "estimate", "lower", "upper"
_FORECAST: style.Look = {"linestyle": (0, (3, 1.5))}


def timelines_of(subject: Subject) -> list[Timeline]:
    """Return the model's timelines, those with series first."""
    found = [each for each in levels_in(subject.model) if isinstance(each, Timeline)]
    return sorted(found, key=lambda each: -len(each.columns))


@dataclass(frozen=True, eq=False)
class _Axis:
    """The time of some states, and the first few of their series. `asked` is the steps ahead, if they were given."""

    subject: Subject
    timeline: Timeline
    asked: int | None

    @property
    def steps(self) -> Steps:
        found: Steps = self.subject.model.memory.state[self.timeline]
        return found

    @cached_property
    def series(self) -> Array:
        return np.asarray(self.steps.series[self.steps.earlier == 0])

    @property
    def ahead(self) -> int:
        usual = min((self.steps.earlier.max() + 1) * _SHARE_AHEAD, _MOST_AHEAD / len(self.series), _MOST_TIMES)
        return max(int(usual), 1) if self.asked is None else self.asked

    def or_without(self, forecast: Callable[[int], Any]) -> Any:
        """Return what is forecast, or that of no steps if it needs future covariates and was not asked for."""
        try:
            return forecast(self.ahead)
        except Error:
            if self.asked is not None:
                raise
            return forecast(0)

    def moments(self, times: Array) -> Array:
        """Return the places along the axis. Dates are in days, as Matplotlib's are."""
        return times + float(dates.date2num(np.datetime64(0, "s"))) * self.steps.reading.is_date

    def thinned(self, series: Array, times: Array) -> list[Array]:
        """Return for each series that is shown as many of its places as can be seen, in the order of time."""
        own = [np.flatnonzero(series == name) for name in self.series[:_MOST_SERIES]]
        return [each[times[each].argsort(stable=True)][style.evenly(len(each), _MOST_TIMES)] for each in own]

    def bridged(self, observed: Observed, rows: Array) -> tuple[Array, Table | Array]:
        """Return the times and rows of one series, with any that its record skips if the time alone sets the mean."""
        model, steps = self.subject.model, self.steps
        levels = model.values[self.timeline.leaf][0, 0][rows]
        own = np.flatnonzero(steps.series == steps.series[levels[0]])
        is_plain = {*covariates_of(observed)} <= {*self.timeline.columns} and len(timelines_of(self.subject)) == 1
        if not is_plain or looks_back(observed) or not steps.skipped[own].any():
            return steps.times[levels], rows
        own = own[style.evenly(len(own), _MOST_TIMES)]
        times = trusted_table({self.timeline.time: as_column(steps.times[own], steps.reading)})
        return steps.times[own], model.table.take(steps.rows[own]).with_columns(times)

    def finish(self, ax: Axes, name: str, entries: list[tuple[Any, str]], note: str = "") -> None:
        if self.steps.reading.is_date:
            ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        cut = f"{_MOST_SERIES} of {len(self.series):,} series" * (len(self.series) > _MOST_SERIES)
        style.label(ax, self.timeline.time, name, note="; ".join(filter(None, [note, cut])))
        if len(entries) > 1:
            low, high = ax.get_ylim()
            ax.set_ylim(low, high + 0.09 * np.ceil(len(entries) / 2) * (high - low))
            style.legend(ax, entries, "upper left", ":".join(self.timeline.columns[:-1]) * self.has_several, 2)

    @property
    def has_several(self) -> bool:
        return len(self.series) > 1


def _band(ax: Axes, x: Array, figures: Array, colour: str, alpha: float) -> Any:
    look: style.Look = style.BAND | {"color": colour, "alpha": alpha}
    return ax.fill_between(x, figures[1], figures[2], **look, rasterized=len(x) > style.MOST_VECTOR_POINTS)


def _banded(ax: Axes, x: Array, figures: Array, number: int, is_future: bool) -> tuple[Any, Any]:
    """Draw an estimate between its ends, and return the line and the band."""
    width = 1.5 if len(x) < 300 or is_future else 0.9
    look: style.Look = style.FITTED | {"color": style.COLOURS[number], "linewidth": width}
    band = _band(ax, x, figures, look["color"], 0.25)
    return style.line(ax, x, figures[0], look, _FORECAST if is_future else {}), band


def _predicted(observed: Observed, rows: Table | Array, kind: str, level: float) -> Array:
    """Return the estimate and the ends at new rows or at some fitted ones. A count of trials becomes a share."""
    solution, model, trials = observed.subject.solution, observed.subject.model, observed.known("known")
    if isinstance(rows, Table):
        ones = {name: np.ones(rows.n_rows) for name in columns_of(model, [trials] if trials else [])}
        table, chosen, sizes = rows.with_columns(trusted_table(ones)) if ones else rows, slice(None), 1
    else:
        table, chosen = (None, rows) if model.dependence.needs_history else (model.table.take(rows), slice(None))  # type: ignore[assignment]
        sizes = model.column(trials)[0, rows] if trials else 1
    found, count = predict(solution, table, kind=kind, level=level, strict=False), len(model.spec.observations)
    return np.array([found.numbers(key).reshape(count, -1)[observed.place, chosen] for key in _ENDS]) / sizes


def _data_panel(axis: _Axis, observed: Observed, level: float, ax: Axes) -> None:
    model, timeline, trials = observed.subject.model, axis.timeline, observed.known("known")
    levels = model.values[timeline.leaf][0, 0]
    series, times = axis.steps.series[levels], axis.steps.times[levels]
    # A new observation would need its own error bar or number of trials, and that of a yes or no says nothing.
    unsized = not (trials or observed.known("scale") or (observed.discrete and observed.range[1] <= 1))
    kinds = ["mean", *["observation"] * (unsized and not axis.has_several)]

    def future(count: int) -> list[tuple[Array, list[Array]]]:
        if not count:
            return []
        table = rows_ahead(model, count)
        names, later = timeline.where(table, axis.steps)
        own = axis.thinned(names, later)
        return [(later[x], [_predicted(observed, table.take(x), kind, level) for kind in kinds]) for x in own]

    forecasts, entries = axis.or_without(future), dict[str, Any]()
    heights, label = observed.per_trial(observed.values, np.arange(model.rows))
    for number, (name, rows) in enumerate(zip(axis.series, axis.thinned(series, times), strict=False)):
        seen = np.flatnonzero((series == name) & (observed.weights > 0))
        seen, colour = seen[style.some_rows(heights[seen])], style.COLOURS[number] if axis.has_several else style.INK
        mark = style.dots(ax, axis.moments(times[seen]), heights[seen], color=colour, zorder=1.4)
        entries[str(name) if axis.has_several else "data"] = mark
        along, asked = axis.bridged(observed, rows)
        parts = [(along, past := np.array([_predicted(observed, asked, kind, level) for kind in kinds]))]
        for x, later in forecasts[number : number + 1]:
            parts.append((np.append(along[-1], x), np.concatenate([past[..., -1:], later], 2)))
        for is_future, (x, (mean, *others)) in enumerate(parts):
            line, band = _banded(ax, axis.moments(x), mean, number, bool(is_future))
            if not axis.has_several:
                entries |= {"forecast" if is_future else "fitted mean": line, f"{percent(level)} for the mean": band}
            for each in others:
                entries[f"{percent(level)} for a new observation"] = _band(ax, axis.moments(x), each, style.BLUE, 0.11)
    note = f"{percent(level)} bands for the mean" + "; dashed, its forecast" * bool(forecasts)
    axis.finish(ax, label, [(artist, text) for text, artist in entries.items()], note * axis.has_several)


def forecast(subject: Subject, *, ahead: int | None = None, response: str | None = None, level: float = 0.95) -> Sheet:
    """Each response along the time, with its fitted mean and so many steps `ahead`."""
    axis = _Axis(subject, timelines_of(subject)[0], ahead)
    return Sheet([partial(_data_panel, axis, each, level) for each in Observed.each(subject, response)], 2, (5.6, 3.6))


def _state_panel(axis: _Axis, block: Block, table: Callable[[], Any], level: float, ax: Axes) -> None:
    subject, steps = axis.subject, axis.steps
    name = subject.model.spec.name_of(block.symbol)
    figures = table().query("state == @name")[list(_ENDS)].to_numpy().T
    count, truth = len(steps.times), subject.true_point[0, 0, subject.model.slices[block.symbol]]
    ahead, lasts = (figures.shape[1] - count) // len(axis.series), np.flatnonzero(steps.later == 0)
    entries = []
    for number, own in enumerate(axis.thinned(steps.series, steps.times)):
        line, _ = _banded(ax, axis.moments(steps.times[own]), figures[:, own], number, False)
        entries.append((line, str(axis.series[number])))
        if np.isfinite(truth[own]).all():
            style.line(ax, axis.moments(steps.times[own]), truth[own], style.TRUE, {"linewidth": 0.9})
        if ahead:
            times = np.append(steps.times[own[-1]], steps.after(lasts[[number] * ahead], np.arange(1, ahead + 1)))
            places = np.append(own[-1], count + number * ahead + np.arange(ahead))
            _banded(ax, axis.moments(times), figures[:, places], number, True)
    axis.finish(ax, name, entries, f"smoothed, with a {percent(level)} band" + "; dashed, its forecast" * bool(ahead))


def hidden(subject: Subject, *, ahead: int | None = None, level: float = 0.95) -> Sheet:
    """A panel for each hidden state."""
    axes = {each.axis: _Axis(subject, each, ahead) for each in timelines_of(subject)}
    table = cache(
        lambda: next(iter(axes.values())).or_without(
            lambda count: states(subject.solution, count, level, substeps=True)
        )
    )
    own = [(axes[x.symbol.axis], x) for x in subject.model.structure.processes if x.symbol.axis in axes]
    return Sheet([partial(_state_panel, axis, block, table, level) for axis, block in own], 2, (5.6, 3.6))


def is_the_mean(subject: Subject) -> bool:
    """Whether the one state is just the location of the data, so that their plot shows it already."""
    location = subject.model.spec.observations[0].law.in_role("location", ZERO)
    return location.op is GATHER and [location.args[0]] == [each.symbol for each in subject.model.structure.processes]
