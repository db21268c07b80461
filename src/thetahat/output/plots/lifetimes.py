"""Survival, hazard and probability paper: each group's own estimate, under the fit averaged over that group's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.inference.intervals.interval import label
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.cohorts import Group, groups_of, modes_of
from thetahat.output.plots.density import staircase, true_candidate
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.quantiles import PAPERS, Paper, laid_out_paper, thinned
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import logarithmic, x_range

_POINTS = 80


def _finish(ax: Axes, groups: Sequence[Group], lines: list[object], by: str, y: str, note: str) -> None:
    observed = groups[0].observed
    style.label(ax, observed.name, y, note=note)
    style.legend(ax, list(zip(lines, [*(each.name for each in groups), "true"], strict=False)), title=by, backed=True)


def _curve(ax: Axes, x: Array, band: Array, number: int) -> object:
    look = style.series(number) | {"linestyle": "-"}
    shade: style.Look = style.BAND | {"color": look["color"], "alpha": 0.15}
    ax.fill_between(x, band[1], band[2], **shade)
    return style.line(ax, x, band[0], look)


def _bands_note(observed: Observed, level: float) -> str:
    return label(level, "wald" if observed.subject.solution.draws is None else "equal_tailed", " band")


def _times(ax: Axes, observed: Observed, start: float) -> Array:
    """Lay out the axis from this start, and return the times at which to draw curves."""
    least, most = observed.range
    if observed.spans_decades:
        return x_range(ax, max(start, least / 1.5) * (1 + 1e-9), most, True, _POINTS)
    ax.set_xlim(start, most)
    return np.asarray(start + (most - start) * np.linspace(0.02, 1, _POINTS) ** 1.5)


def _conditioned(groups: Sequence[Group]) -> list[Group]:
    """Condition all on one time: the latest at which a group's rows begin to tell, short of any group's middle."""
    starts = np.array([each.stretch[0] for each in groups])
    middle = min(np.median(each.observed.values[each.rows]) for each in groups)
    given = starts.max(where=starts < middle, initial=starts.min())
    # An entry at zero stands just above it.
    return [replace(each, given=given) if given > each.origin + 1e-300 else each for each in groups]


def _supplied(groups: Sequence[Group]) -> str:
    return "the fit supplies the share that truncation hides" * any(each.hidden.sum() > 1e-9 for each in groups)


def _survival(groups: Sequence[Group], by: str, level: float, ax: Axes) -> None:
    groups, observed, lines = _conditioned(groups), groups[0].observed, list[object]()
    given = max(each.given for each in groups)
    x = _times(ax, observed, max(given, min(each.origin for each in groups)))
    for number, group in enumerate(groups):
        colour = style.series(number)["color"] if by else style.INK
        span = max(ax.get_xlim()[0], group.stretch[0]), observed.values[group.rows].max()
        staircase(ax, group.steps, span, falling=True, color=colour, linewidth=0.9)
        lines.append(_curve(ax, x, 1 - group.cdf_band(x, level), number))
    for each in true_candidate(observed.subject) if observed.subject.is_sample else ():
        reached = 1 - each.cdf(np.array([given])) if given > -np.inf else 1
        lines.append(style.line(ax, x, (1 - each.cdf(x)) / reached, each.style))
    ax.set_ylim(0, 1.02)
    steps = f"steps: {max(each.steps.name for each in groups) or 'data'}"
    condition = f"steps and fit are of those who reach {given:.4g}" * bool(given > -np.inf)
    note = style.notes(steps, _bands_note(observed, level), condition, _supplied(groups))
    _finish(ax, groups, lines, by, "share surviving", note)


def _hazard(groups: Sequence[Group], by: str, level: float, ax: Axes) -> None:
    observed, lines, heights = groups[0].observed, list[object](), list[float]()
    bars = [each.rates() for each in groups]
    x = _times(ax, observed, min(edges[0] for edges, _ in bars))
    for number, (group, (edges, rates)) in enumerate(zip(groups, bars, strict=True)):
        # Beyond a group's last row its hazard may dwarf all the others.
        own = x[: np.searchsorted(x, observed.values[group.rows].max()) + 1]
        lines.append(_curve(ax, own, band := group.band(group.hazard, own, level), number))
        colour = style.series(number)["color"] if by else style.INK
        ax.hlines(rates, edges[:-1].clip(ax.get_xlim()[0]), edges[1:], colour, linewidth=1)
        heights += [*rates[: max(len(rates) - 1, 1)], np.median(band[2]), *np.quantile(band[0], [0.1, 0.9])]
    shown = [each for each in heights if 0 < each < np.inf] or [1]
    if observed.spans_decades:
        logarithmic(ax, "y", min(shown) / 2, 2 * max(shown))
    else:
        ax.set_ylim(0, 1.3 * max(shown))
    _finish(ax, groups, lines, by, "hazard", f"bars: the data's rates; {_bands_note(observed, level)}")


def _paper(groups: Sequence[Group], by: str, paper: Paper | None, level: float, ax: Axes) -> None:
    observed, points, lines = groups[0].observed, [each.steps.positions() for each in groups], list[object]()
    subject, (values, shares) = observed.subject, np.hstack(points)
    if not values.size:
        raise NotApplicableError("the data are too heavily censored to give any plotting position")
    straight = groups[1] if groups[1:] and not by else groups[0]
    paper, x = laid_out_paper(ax, observed, values, shares, partial(straight.quantile, subject.solution.point), paper)
    for number, (group, (own, p)) in enumerate(zip(groups, points, strict=True)):
        colour = style.series(number)["color"] if groups[1:] and (by or number) else style.INK
        if by or number or all(not len(x) for x, _ in points[1:]):
            style.dots(ax, own[thinned(p)], paper.height(p[thinned(p)]), color=colour)
        with np.errstate(all="ignore"):
            lines.append(_curve(ax, x, paper.height(group.cdf_band(x, level).clip(1e-300, 1 - 1e-16)), number))
    for each in true_candidate(subject) if subject.is_sample else ():
        lines.append(style.line(ax, x, paper.height(each.cdf(x).clip(1e-300, 1 - 1e-16)), each.style))
    note = style.notes(f"{paper.title} paper", _bands_note(observed, level), _supplied(groups))
    _finish(ax, groups, lines, by, "cumulative probability", note)


def survival(subject: Subject, *, by: str | None = None, level: float = 0.95) -> Sheet:
    return Sheet([partial(_survival, *groups_of(Observed.only(subject), by), level)])


def hazard(subject: Subject, *, by: str | None = None, level: float = 0.95) -> Sheet:
    return Sheet([partial(_hazard, *groups_of(Observed.only(subject), by), level)])


def probability(subject: Subject, *, paper: str | None = None, by: str | None = None, level: float = 0.95) -> Sheet:
    if paper is not None and paper not in PAPERS:
        raise ModelError(unknown("paper", paper, PAPERS))
    groups, name = groups_of(observed := Observed.only(subject), by)
    if not name and (modes := modes_of(observed)):
        groups = [replace(groups[0], name="any mode"), *modes]
    return Sheet([partial(_paper, groups, name, PAPERS.get(paper or ""), level)])
