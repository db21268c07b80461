"""Predictive checks: the data among data sets drawn from the model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from thetahat.arrays import Array
from thetahat.inference.prediction.predictive import replicate, response_names
from thetahat.inference.questions.covariates import on_rows
from thetahat.model.bound import COUNTS
from thetahat.output.plots import empirical, style
from thetahat.output.plots.canvas import Panel, Sheet
from thetahat.output.plots.density import staircase
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import RoundTicks, x_range

_SETS, _LINES, _MOST_ROWS, _MOST_BARS = 200, 50, 10_000, 40


def _one_row_each(subject: Subject) -> Subject:
    """The data with a row for every counted value, or a random sample of them if they are many and independent."""
    model, ends = subject.model, np.cumsum(subject.weights)
    if model.dependence.is_ordered or (not model.counts and model.rows <= _MOST_ROWS):
        return subject
    total = max(round(ends[-1]), 1)
    picks = np.sort(np.random.default_rng(0).choice(total, min(total, _MOST_ROWS), replace=False))
    rows = np.searchsorted(ends, (picks + 0.5) * ends[-1] / total)
    values = on_rows({leaf: x for leaf, x in model.values.items() if leaf is not COUNTS}, rows)
    smaller = replace(model, table=model.table.take(rows), values=values)
    return replace(subject, solution=replace(subject.solution, model=smaller, memo={}))


def _distributions(observed: Observed, sets: Array, kind: str, ax: Axes) -> None:
    ordered = np.sort(sets[style.evenly(len(sets), _LINES)], axis=1)
    ranks = style.evenly(ordered.shape[1], 300)
    heights = np.column_stack([ranks, ranks + 1]).ravel() / ordered.shape[1]
    lines = [np.column_stack([np.repeat(each[ranks], 2), heights]) for each in ordered]
    ax.add_collection(LineCollection(lines, color=style.BLUE, alpha=0.2, linewidth=0.7, rasterized=True))
    # The sets were truncated as the data were, so nothing is corrected for that.
    steps = empirical.estimate(*observed.bounds, observed.weights)
    entries = [
        (staircase(ax, steps, observed.range, linewidth=1.7), observed.label),
        (ax.plot([], [], color=style.BLUE, alpha=0.5, linewidth=0.9)[0], f"{len(lines)} sets from the {kind}"),
    ]
    ends = list(observed.range if observed.spans_decades else observed.usual_range)
    if kind == "prior" and (finite := sets[np.isfinite(sets)]).size:
        ends += np.quantile(finite, [0.1, 0.9]).tolist()
    log = min(ends) > 0 and (observed.spans_decades or max(ends) > 10 * observed.range[1])
    limits = style.padded(min(ends), max(ends), 0.12, log)
    x_range(ax, *limits, log)
    ax.set_ylim(-0.02, 1.02)
    if not log and steps.name and kind != "prior":
        ax.set_ylim(style.padded(0, min(1, 3 * steps.cdf(np.array([limits[1]]))[0] or 1), 0.02))
    note = "the sets are not censored, so they vary less" if steps.name else ""
    style.label(ax, observed.name, "cumulative share", note=note)
    style.legend(ax, entries)


def _frequencies(observed: Observed, sets: Array, kind: str, ax: Axes) -> None:
    least, most = observed.range
    edges = np.arange(least - 0.5, most + 1)
    centres, counts = edges[1:] - 0.5, np.array([np.histogram(each, edges)[0] for each in sets])
    low, middle, high = np.quantile(counts, [0.025, 0.5, 0.975], axis=0)
    bars = style.bars(ax, edges, np.histogram(observed.values, edges, weights=observed.weights)[0])
    spread = ax.errorbar(centres, middle, [middle - low, high - middle], fmt="o", color=style.BLUE, ms=3.5, lw=1.1)
    ax.xaxis.set_major_locator(RoundTicks(8, whole=True))
    ax.margins(y=0.2)
    style.label(ax, observed.name, "frequency")
    style.legend(ax, [(bars, "data"), (spread, f"95% of sets from the {kind}")])


def _summaries(observed: Observed, sets: Array, kind: str, ax: Axes) -> None:
    values = observed.values[observed.weights > 0]
    cloud = style.dots(ax, sets.mean(1), sets.std(1), color=style.BLUE, alpha=0.45)
    mark = style.dots(ax, np.array([values.mean()]), np.array([values.std()]), markersize=8, alpha=1)
    mark.set(marker="D", markeredgecolor="white", markeredgewidth=1)
    ax.margins(0.08, 0.15)
    style.label(ax, f"mean of {observed.name}", "standard deviation")
    style.legend(ax, [(mark, "data"), (cloud, f"{len(sets)} sets from the {kind}")])


def check(source: str, subject: Subject, *, response: str | None = None) -> Sheet:
    """The data among sets drawn with parameters from the `source`, which is "posterior" or "prior"."""
    sample = _one_row_each(subject)
    count = int(np.clip(_SETS * _MOST_ROWS // sample.model.rows, 20, _SETS))
    drawn, names = replicate(sample.solution, source, count), response_names(sample.model)
    kind = "fit" if source == "posterior" and subject.solution.draws is None else source
    lines, panels = Observed.each(sample, response), list[Panel]()
    for observed in lines:
        side = observed.observation.response
        sets = drawn.get(names[side.leaf or side.value], drawn.get(side.text))
        assert sets is not None
        # A wide prior can make a recursion explode, and squares of its values must not overflow.
        sets, exact = np.clip(sets[:, observed.weights > 0], -1e150, 1e150), observed.exact.all()
        few = observed.discrete and exact and np.ptp(observed.range) < _MOST_BARS
        panels.append(partial(_frequencies if few else _distributions, observed, sets, kind))
        if exact and source == "posterior" and len(lines) == 1:
            panels.append(partial(_summaries, observed, sets, kind))
    is_part = (total := subject.solution.n) > _MOST_ROWS and sample is not subject
    return Sheet(panels, caption=f"{_MOST_ROWS:,} of {total:,.0f} values." * is_part)
