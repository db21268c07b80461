"""Each subject of a mixed model with its own curve: a line for each, or a panel for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.inference.intervals.interval import percent
from thetahat.inference.prediction.new_levels import effects_at
from thetahat.model.data.inputs import CROSSED, Codes
from thetahat.output.plots import curves, style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import Covariate, View, covariates_of, looks_back, usual, with_a_population
from thetahat.output.plots.lettering import shorten
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import RoundTicks

_MOST_LINES, _MOST_PANELS = 60, 24
_FEW, _MANY = {"linewidth": 1.1, "alpha": 0.8}, {"linewidth": 0.7, "alpha": 0.55}
_TYPICAL: style.Look = {"color": style.GREY, "linewidth": 1.1, "linestyle": (0, (4, 2)), "zorder": 2.5}


@dataclass(frozen=True, eq=False)
class _Grouping:
    """The levels that have effects on one response. `varying` has the covariates that differ within some level,
    and `widely` those that do so in many.
    """

    observed: Observed
    codes: Codes
    varying: dict[str, Covariate]
    widely: set[str]

    @classmethod
    def each(cls, observed: Observed) -> Iterator[_Grouping]:
        model, names = observed.subject.model, covariates_of(observed)
        axes = {x.symbol.axis for x in model.structure.effects if x not in model.structure.processes}
        for each in model.spec.inputs:
            if isinstance(each, Codes) and each.axis in axes and {*each.columns} <= {*names}:
                levels, columns = model.values[each.leaf][0, 0], [Covariate.of(observed, name) for name in names]
                rows = np.zeros(levels.max() + 1, int)
                rows[levels] = np.arange(len(levels))
                shares = [len(np.unique(levels[x.values != x.values[rows[levels]]])) / len(rows) for x in columns]
                varying = {x.name: x for x, share in zip(columns, shares, strict=True) if share}
                yield cls(
                    observed, each, varying, {x.name for x, share in zip(columns, shares, strict=True) if share > 1 / 3}
                )

    @property
    def name(self) -> str:
        return self.codes.column.replace(CROSSED, ":")

    @property
    def labels(self) -> Sequence[str]:
        return self.observed.subject.model.memory.labels[self.codes.axis]

    @property
    def axes(self) -> list[str]:
        """The covariates that may run along the axis: the time first, and flags last."""
        time = self.observed.subject.model.spec.series_columns.time
        own = self.widely - {self.observed.observation.response.column}
        numeric = [x for x in self.varying.values() if not x.labels and x.name in own]
        return [x.name for x in sorted(numeric, key=lambda x: (x.name != time, x.few is not None and len(x.few) <= 2))]

    @property
    def holds_others(self) -> bool:
        """Whether a grouping is nested in it, whose levels no two subjects share."""
        inputs = self.observed.subject.model.spec.inputs
        return any(isinstance(x, Codes) and x.columns[1:] and self.varying.keys() & x.columns for x in inputs)

    def chosen(self, wanted: Sequence[Any] | None, most: int) -> list[int]:
        """Return the levels that are asked for, or else some that span the range of the first effect."""
        model, labels = self.observed.subject.model, list(self.labels)
        if wanted is not None:
            names = [style.spelled(each) for each in np.atleast_1d(np.array(wanted, object))]
            for name in (name for name in names or [""] if name not in labels):
                raise ModelError(unknown(f"level of {self.name}", name, labels))
            return list(map(labels.index, names[:most]))
        effect = next(x.symbol for x in model.structure.effects if x.symbol.axis == self.codes.axis)
        order = np.argsort(self.observed.subject.solution.estimate.point[model.slices[effect]], kind="stable")
        return sorted(order[style.evenly(len(order), most)].tolist())

    def view(self, x: str | None, levels: list[int]) -> View:
        observed, codes = self.observed, self.observed.subject.model.values[self.codes.leaf][0, 0]
        model = observed.subject.model
        along = model.spec.series_columns
        if (x := x or self.axes[0]) not in self.axes:
            raise ModelError(unknown(f"numeric covariate that varies within {self.name}:", x, self.axes))
        subjects, others = tuple((self.labels[k], codes == k) for k in levels), self.varying.keys() - {x}
        held: dict[str, Any] | None = None
        averaged = tuple[str, ...]()
        if not looks_back(observed) and not self.holds_others:
            averaged = tuple(name for name in with_a_population(observed) if name in others)
            held = {name: usual(observed, self.varying[name]) for name in sorted(others - {*averaged})}
        elif x == along.time and not (
            model.dependence.has_lags or model.dependence.feeds_back or others - {*along.held}
        ):
            # An equation is solved between the rows too, with each subject's own doses.
            held = {}
        return View(observed, self.varying[x], None, held, subjects, averaged)

    def share(self, view: View) -> str:
        count, total = len(view.subjects), len(self.labels)
        return f"{count} of the {total:,} levels of {self.name}" if count < total else f"each level of {self.name}"


def _groupings(subject: Subject, by: str | None, response: str | None) -> list[_Grouping]:
    """Return one for each response that has any: that named, or else the first with nothing nested in it."""
    every = [[x for x in _Grouping.each(line) if x.axes] for line in Observed.each(subject, response)]
    named = [[x for x in own if by in (None, x.name, x.codes.columns[-1])] for own in every]
    if not any(every):
        raise NotApplicableError(f"{response} has no group effects along a numeric covariate")
    if not any(named):
        raise ModelError(unknown("grouping", str(by), [x.name for own in every for x in own]))
    return [min(own, key=lambda x: x.holds_others) for own in named if own]


def has_subjects(subject: Subject) -> bool:
    return any(x.axes for line in Observed.each(subject, None) for x in _Grouping.each(line))


def _lines_panel(grouping: _Grouping, view: View, ax: Axes) -> None:
    entries = curves.scatter(view, ax, adjust=True, noted=False)
    for mark, _ in entries:
        mark.set_alpha(mark.get_alpha() * 0.6)
    look = style.FITTED | (_FEW if len(view.subjects) <= _MOST_PANELS else _MANY)
    for number, mean in enumerate(curves.means_of(view, view.observed.subject.solution)):
        curves.line_of(view, ax, number, mean, look)
    note = style.notes(f"a line for {grouping.share(view)}", view.note)
    style.label(ax, ax.get_xlabel(), ax.get_ylabel(), note=note)
    curves.finish(view, ax, entries)


def lines(subject: Subject, *, x: str | None = None, by: str | None = None, response: str | None = None) -> Sheet:
    """The data, with the fitted mean of each level of a grouping."""
    found = _groupings(subject, by, response)
    return Sheet([partial(_lines_panel, each, each.view(x, each.chosen(None, _MOST_LINES))) for each in found])


def _typical_point(subject: Subject, grouping: _Grouping) -> Array:
    """Return the estimate with each of the grouping's effects at the median of its distribution."""
    model, point = subject.model, subject.solution.point.copy()
    own = [x.symbol for x in model.structure.effects if x.symbol.axis == grouping.codes.axis]
    values = effects_at(model, {each: np.zeros((1, 1, model.width(each))) for each in own}, model.at(point))
    for each in own:
        point[:, :, model.slices[each]] = values[each]
    return point


def _panel(view: View, number: int, columns: int, fitted: Callable[[], list[list[Array]]], ax: Axes) -> None:
    (mean, lower, upper, typical, points), own = fitted(), replace(view, subjects=view.subjects[number : number + 1])
    curves.scatter(own, ax, adjust=True, noted=False)
    curves.band_of(view, ax, number, lower[number], upper[number], 0.22)
    curves.line_of(view, ax, number, typical[number], _TYPICAL)
    curves.line_of(view, ax, number, mean[number], style.FITTED | {"linewidth": 1.4})
    # All the panels have the same axes.
    rows = np.any([rows for _, rows in view.subjects], 0) & (view.observed.weights > 0)
    heights = np.concatenate([*mean, *typical, *points])
    if (heights := np.append(heights[np.isfinite(heights)], ax.lines[0].get_ydata())).size:
        ax.set_ylim(style.padded(np.nanmin(heights), np.nanmax(heights), 0.08))
    along = np.concatenate([view.x_values[rows], *view.grids])
    ax.set_xlim(style.padded(along.min(), along.max()))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(RoundTicks(4))
    curves.finish(view, ax, [])
    is_last, is_first = number + columns >= len(view.subjects), number % columns == 0
    style.label(ax, ax.get_xlabel() * is_last, shorten(ax.get_ylabel(), 22) * is_first, view.subjects[number][0])


def panels(
    subject: Subject,
    *,
    x: str | None = None,
    by: str | None = None,
    subjects: Sequence[Any] | None = None,
    response: str | None = None,
    level: float = 0.95,
) -> Sheet:
    """A panel for each level of a grouping, or for the named `subjects`. It shows the first response."""
    grouping = _groupings(subject, by, response)[0]
    view = grouping.view(x, grouping.chosen(subjects, _MOST_PANELS))

    @cache
    def fitted() -> list[list[Array]]:
        typical = curves.means_of(view, subject.solution, _typical_point(subject, grouping))
        mean, lower, upper = curves.predicted(view, "mean", level)
        mean = mean if np.isfinite(mean[0]).any() else curves.means_of(view, subject.solution)
        rows = np.flatnonzero(np.any([own for _, own in view.subjects], 0) * view.observed.weights)
        return [mean, lower, upper, typical, [curves.heights_of(view, rows)[0]]]

    count = len(view.subjects)
    columns = count if count <= 4 else min(int(np.ceil(np.sqrt(1.3 * count))), 6)
    columns = next((k for k in (columns, columns + 1, columns - 1) if 3 < k <= 6 and count % k == 0), columns)
    caption = f"A panel for {grouping.share(view)}{', ' * bool(view.note)}{view.note}.\n"
    caption += f"Its mean with a {percent(level)} band; dashed, with no effects of its own."
    cell = (1.9, 1.7) if count > 4 else (2.8, 2.6)
    return Sheet([partial(_panel, view, i, columns, fitted) for i in range(count)], columns, cell, caption)
