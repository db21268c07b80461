"""Hidden states along their time, each with its band and its forecast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.algebra.axes import GATHER
from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.errors import Error
from thetahat.inference.intervals.interval import percent
from thetahat.inference.states import states
from thetahat.model.data.times import TimeColumn
from thetahat.model.latent.extension import levels_in, rows_ahead
from thetahat.model.latent.timeline import Steps, Timeline, as_column
from thetahat.model.structure.declaration import Block
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import covariates_of, looks_back
from thetahat.output.plots.forecasts import ENDS, MOST_TIMES, Forecasts, TimeAxis, banded, predicted
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.times import on_calendar
from thetahat.tables import Table, trusted_table


def timelines_of(subject: Subject) -> list[Timeline]:
    """Return the model's timelines, those with series first."""
    found = [each for each in levels_in(subject.model) if isinstance(each, Timeline)]
    return sorted(found, key=lambda each: -len(each.columns))


@dataclass(frozen=True, eq=False)
class StateAxis(TimeAxis):
    """The time of some hidden states."""

    timeline: Timeline

    @property
    def steps(self) -> Steps:
        found: Steps = self.subject.model.memory.state[self.timeline]
        return found

    @cached_property
    def series(self) -> Array:
        return np.asarray(self.steps.series[self.steps.earlier == 0])

    @property
    def earlier(self) -> Array:
        return self.steps.earlier

    @cached_property
    def of_rows(self) -> tuple[Array, Array]:
        levels = self.subject.model.values[self.timeline.leaf][0, 0]
        return self.steps.series[levels], self.moments(self.steps.times[levels])

    @property
    def labels(self) -> tuple[str, str, TimeColumn | None]:
        reading = self.steps.reading
        return self.timeline.time, ":".join(self.timeline.columns[:-1]), reading if reading.is_date else None

    def or_without(self, forecast: Callable[[int], Any]) -> Any:
        """Return what is forecast, or that of no steps if it needs future covariates and was not asked for."""
        try:
            return forecast(self.ahead)
        except Error:
            if self.asked is not None:
                raise
            return forecast(0)

    def moments(self, times: Array) -> Array:
        """Return the places along the axis."""
        return on_calendar(times) if self.steps.reading.is_date else times

    def bridged(self, observed: Observed, rows: Array) -> tuple[Array, Table | Array]:
        """Return the times and rows of one series, with any that its record skips if the time alone sets the mean."""
        model, steps = self.subject.model, self.steps
        levels = model.values[self.timeline.leaf][0, 0][rows]
        own = np.flatnonzero(steps.series == steps.series[levels[0]])
        is_plain = {*covariates_of(observed)} <= {*self.timeline.columns} and len(timelines_of(self.subject)) == 1
        if not is_plain or looks_back(observed) or not steps.skipped[own].any():
            return super().bridged(observed, rows)
        own = own[style.evenly(len(own), MOST_TIMES)]
        times = trusted_table({self.timeline.time: as_column(steps.times[own], steps.reading)})
        return self.moments(steps.times[own]), model.table.take(steps.rows[own]).with_columns(times)

    def future(self, observed: Observed, kinds: list[str], level: float) -> Forecasts:
        def after(count: int) -> Forecasts:
            if not count:
                return []
            table = rows_ahead(self.subject.model, count)
            names, later = self.timeline.where(table, self.steps)
            own, later = self.thinned(names, later), self.moments(later)
            return [(later[x], [predicted(observed, table.take(x), kind, level) for kind in kinds]) for x in own]

        found: Forecasts = self.or_without(after)
        return found


def _state_panel(axis: StateAxis, block: Block, table: Callable[[], Any], level: float, ax: Axes) -> None:
    subject, steps = axis.subject, axis.steps
    name = subject.model.spec.name_of(block.symbol)
    figures = table().query("state == @name")[list(ENDS)].to_numpy().T
    count, truth = len(steps.times), subject.true_point[0, 0, subject.model.slices[block.symbol]]
    ahead, lasts = (figures.shape[1] - count) // len(axis.series), np.flatnonzero(steps.later == 0)
    entries = []
    for number, own in enumerate(axis.thinned(steps.series, steps.times)):
        line, _ = banded(ax, axis.moments(steps.times[own]), figures[:, own], number, False)
        entries.append((line, str(axis.series[number])))
        if np.isfinite(truth[own]).all():
            style.line(ax, axis.moments(steps.times[own]), truth[own], style.TRUE, {"linewidth": 0.9})
        if ahead:
            times = np.append(steps.times[own[-1]], steps.after(lasts[[number] * ahead], np.arange(1, ahead + 1)))
            places = np.append(own[-1], count + number * ahead + np.arange(ahead))
            banded(ax, axis.moments(times), figures[:, places], number, True)
    axis.finish(ax, name, entries, f"smoothed, with a {percent(level)} band" + "; dashed, its forecast" * bool(ahead))


def hidden(subject: Subject, *, ahead: int | None = None, level: float = 0.95) -> Sheet:
    """A panel for each hidden state."""
    axes = {each.axis: StateAxis(subject, ahead, each) for each in timelines_of(subject)}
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
