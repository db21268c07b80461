"""Estimates with their intervals, one above another."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.inference.intervals.interval import label
from thetahat.inference.summary import Summary, summarise
from thetahat.model.data.inputs import Codes
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.subject import Names, Subject

_MOST_NAMED, _MOST_RANKED, _MOST_PANELS = 40, 1000, 6
# Terms share an axis unless some reach ten times as far as others, and a clear gap parts them.
_SPAN, _GAP, _MOST_SCALES = 10, 3, 3


def whiskers(ax: Axes, rows: Array, estimate: Array, lower: Array, upper: Array, colour: Any) -> None:
    """Draw estimates with their intervals. One with no end runs to the edge of the plot."""
    ax.scatter(estimate, rows, s=24, color=colour, linewidths=0, zorder=3)
    ends = np.r_[lower, upper, estimate]
    ends = ends[np.isfinite(ends)]
    if not ends.size:
        return
    ax.update_datalim([(ends.min(), 0), (ends.max(), 0)])
    ax.autoscale_view()
    limits = ax.get_xlim()
    ax.hlines(rows, np.clip(lower, *limits), np.clip(upper, *limits), color=colour, linewidth=1.5, zorder=2.5)
    ax.set_xlim(limits)


def _panel(subject: Subject, summary: Summary, places: list[int], title: str, room: int, ax: Axes) -> None:
    estimate, lower, upper = (summary.columns[key][places] for key in ("estimate", "lower", "upper"))
    names, truth = [subject.solution.names[place] for place in places], subject.truth[places]
    note = f"{label(summary.level, summary.kind)}s"
    order = np.argsort(-estimate, kind="stable") if title in subject.effects else np.arange(len(names))
    if title not in subject.effects and len(order) > _MOST_NAMED:
        # Group effects are read together, but a coefficient needs its name.
        with np.errstate(all="ignore"):
            order = np.sort(np.argsort(-abs(estimate / summary.columns["se"][places]))[:_MOST_NAMED])
        note += f"; the {_MOST_NAMED} of {len(names):,} that differ most clearly from zero"
    rows = style.evenly(len(order), _MOST_RANKED)
    shown = order[rows]
    if title:
        # The levels' own values may all lie far from zero, which then says nothing.
        if not _is_one_term(subject, title) or (lower < 0).any() == (upper > 0).any():
            ax.axvline(0, **style.GUIDE)
        names = [name[len(title) + 1 : -1] for name in names]
    if np.isfinite(truth).any():
        size = 8 if len(rows) <= _MOST_NAMED else 3
        mark = style.dots(ax, truth[shown], rows, marker="|", markersize=size, markeredgewidth=1.6, alpha=1, zorder=4)
        mark.set_color(style.VERMILION)
        style.legend(ax, [(mark, "true")])
    if len(order) <= _MOST_NAMED:
        whiskers(ax, rows, estimate[shown], lower[shown], upper[shown], style.BLUE)
        style.name_rows(ax, [names[place] for place in shown], room)
        style.label(ax, title or "estimate", note=note)
    else:
        ax.hlines(rows + 1, lower[shown], upper[shown], color=style.BLUE, alpha=0.35, linewidth=0.8, rasterized=True)
        style.dots(ax, estimate[shown], rows + 1, color=style.BLUE, alpha=1, markersize=2.2)
        ax.invert_yaxis()
        style.label(ax, title or "estimate", f"rank among {len(names):,}", note=note)


def _is_one_term(subject: Subject, title: str) -> bool:
    """Whether the name has a value for each level of a column, so that all are in the same units."""
    spec = subject.model.spec
    levels = {each.axis for each in spec.inputs if isinstance(each, Codes)}
    return title in subject.effects or any(x.name == title and x.symbol.axis in levels for x in spec.parameters)


def _by_scale(summary: Summary, names: Sequence[str], places: list[int]) -> list[list[int]]:
    """Part the places so that large terms, as an intercept often is, do not flatten the rest. Levels stay together."""
    ends = np.abs([summary.columns[key][places] for key in ("estimate", "lower", "upper")])
    # Of `coef[site[b]:x]`, the term is `site:x`.
    terms = np.array([re.sub(r"\[.*?\]", "", names[place].partition("[")[2]) or names[place] for place in places])
    own = ends.max(0, where=np.isfinite(ends), initial=0)
    reach = np.array([own[terms == term].max() for term in terms])
    parts = [np.unique(reach[reach > 0])]
    for _ in range(_MOST_SCALES - 1):
        gaps = [np.r_[0, x[1:] / x[:-1]] * (x[-1:] > _SPAN * x[:1]).any() for x in parts]
        if gaps[k := int(np.argmax([each.max() for each in gaps]))].max() > _GAP:
            parts[k : k + 1] = np.split(parts[k], [gaps[k].argmax()])
    scales = np.searchsorted([each[0] for each in parts[1:]], reach, "right")
    return [np.array(places)[scales == k].tolist() for k in dict.fromkeys(scales)]


def coefficients(
    subject: Subject, *, parameters: Names = None, level: float = 0.95, interval: str | None = None
) -> Sheet:
    """A panel for each indexed name, and one for the rest. The default leaves the rest out if there are such names."""
    names = subject.solution.names
    places = range(len(names)) if parameters is None else subject.choose(parameters, len(names))[0]
    groups: dict[str, list[int]] = {}
    for place in places:
        groups.setdefault(names[place].partition("[")[0] if names[place].endswith("]") else "", []).append(place)
    for each in (*subject.model.structure.bases, *subject.model.structure.processes) if parameters is None else ():
        del groups[subject.model.spec.name_of(each.symbol)]
    if parameters is None and len(groups) > 1:
        groups.pop("", None)
    summary = summarise(subject.solution, level=level, kind=interval, quick=True)
    shown = [
        (title, part)
        for title, members in list(groups.items())[:_MOST_PANELS]
        for part in ([members] if _is_one_term(subject, title) else _by_scale(summary, names, members))
    ]
    sizes = [
        14 if title in subject.effects and len(x) > _MOST_NAMED else min(len(x), _MOST_NAMED) for title, x in shown
    ]
    columns = 1 if len(groups) == 1 or sum(sizes) <= _MOST_NAMED / 2 else 2
    tallest = [max(sizes[k : k + columns]) for k in range(0, len(sizes), columns)]
    panels = [
        partial(_panel, subject, summary, x, title, tallest[k // columns] // 2) for k, (title, x) in enumerate(shown)
    ]
    caption = f"The first {_MOST_PANELS} of {len(groups)} sets of parameters." * (len(groups) > _MOST_PANELS)
    heights = [0.85 + 0.22 * each for each in tallest]
    return Sheet(panels, columns, (5.6 if columns == 1 else 4.3, 0), caption, heights=heights)
