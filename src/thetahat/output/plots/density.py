"""The data's histogram and distribution function, beside those of one or more fitted distributions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.estimators.methods import histogram as least_squares
from thetahat.inference.questions import fitted
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.output import numbers
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.empirical import Steps
from thetahat.output.plots.lettering import shorten
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import RoundTicks, logarithmic, x_range

At = Mapping[str, Any] | None
_MOST_COUNT_BARS, _MOST_CURVES = 80, 16


@dataclass(frozen=True)
class Candidate:
    """A model at one parameter vector, with its name in the legend and the style of its line."""

    name: str
    solution: Solution
    point: Array
    style: dict[str, Any]
    at: At = None

    def density(self, x: Array) -> Array:
        return fitted.density(self.solution, self.point, x, self.at)[0]

    def cdf(self, x: Array) -> Array:
        return fitted.cdf(self.solution, self.point, x, self.at)[0]

    def cdf_beside(self, observed: Observed, x: Array) -> Array:
        """The distribution function, rescaled so that truncation hides the same share of it as of the data."""
        shown, own = observed.subject.solution, observed.reach(self.solution, self.point)
        wanted = observed.reach(shown, shown.point)
        return self.cdf(x) if (own == wanted).all() else np.interp(self.cdf(x), own, wanted, np.nan, np.nan)

    def quantile(self, p: Array) -> Array:
        return fitted.quantile(self.solution, self.point, p, self.at)[0]


def true_candidate(subject: Subject, at: At = None) -> list[Candidate]:
    return [Candidate("true", subject.solution, subject.true_point, style.TRUE, at)] if subject.has_truth else []


def settings_of(at: At) -> tuple[dict[str, Any], list[tuple[str, dict[str, Any]]]]:
    """The covariates that have one value, and for each curve its name and the values of all the covariates.

    As in a query, lists pair up element by element. A single curve is named "fitted".
    """
    lists = {name: list(x) if np.ndim(x) else [x] for name, x in (at or {}).items()}
    count = max(map(len, lists.values()), default=1)
    if not {len(x) for x in lists.values()} <= {1, count} or not 0 < count <= _MOST_CURVES:
        raise ModelError(message("{at} takes single values, or lists of one length, up to {}", _MOST_CURVES))
    held = {name: x[0] for name, x in lists.items() if len(x) == 1}
    varied = [{name: x[i] for name, x in lists.items() if name not in held} for i in range(count)]
    return held, [(", ".join(_pairs(each)) or "fitted", held | each) for each in varied]


def candidates_of(subject: Subject, at: At = None) -> list[Candidate]:
    """A fitted curve for each setting of the covariates, and then the true ones."""
    settings, solution = settings_of(at)[1], subject.solution
    curves = [Candidate(name, solution, solution.point, style.series(i), own) for i, (name, own) in enumerate(settings)]
    return [*curves, *(each for _, own in settings for each in true_candidate(subject, own))]


def checked_bins(bins: int | None) -> int | None:
    if bins is not None and not 1 <= bins <= 100_000:
        raise ModelError(message("{bins:bare} must be a whole number from 1 to 100,000, not {}", bins))
    return bins


def _bin_count(observed: Observed, log: bool) -> int:
    """The cube-root rule for the values that have two ends, with up to twice as many bins for skewed data."""
    size = observed.weights[np.isfinite(observed.bounds).all(0)].sum()
    first, third = observed.quantiles(0.25, 0.75)
    stretch = 1.0 if log or third == first else np.clip(np.ptp(observed.usual_range) / (third - first) / 4, 1, 2)
    return int(np.clip(2.4 * size ** (1 / 3) * stretch, 5, 70))


def _edges(observed: Observed, bins: int | None, log: bool) -> Array:
    """The edges of equal bins. On rounded data each holds as many possible values, or the bars would rise and fall."""
    low, high = observed.range if log else observed.usual_range
    count = bins or _bin_count(observed, log)
    if log:
        return np.geomspace(low * (1 - 1e-12), high, count + 1)
    values = observed.ranked[0]
    grain = 1.0 if observed.discrete else np.diff(values).min(initial=high - low or 1.0)
    if not observed.discrete and (observed.steps.name or bins or grain < (high - low) / (10 * count)):
        return np.linspace(low - 1e-9 * (high - low), high, count + 1) if high > low else low + np.array([-0.5, 0.5])
    levels = round((high - low) / grain) + 1
    if observed.discrete and not bins and levels <= _MOST_COUNT_BARS:
        count = levels
    width = math.ceil(levels / count)
    return low + grain * (width * np.arange(math.ceil(levels / width) + 1) - 0.5)


def _left_out(observed: Observed, edges: Array) -> list[str]:
    weights = observed.weights
    if observed.steps.name:
        censored = weights[~observed.exact].sum()
        notes = f"{censored:,.0f} of {weights.sum():,.0f} values are censored" * bool(censored), observed.supplied
        return list(filter(None, notes))
    beyond = weights[(observed.values < edges[0]) | (observed.values > edges[-1])].sum()
    least, most = observed.range
    extreme = most if most > edges[-1] else least
    return [f"{beyond:,.0f} of {weights.sum():,.0f} values lie out of view, as far as {extreme:.4g}"] if beyond else []


def density_panel(observed: Observed, candidates: Sequence[Candidate], bins: int | None, ax: Axes) -> None:
    log, steps = observed.spans_decades, observed.steps
    edges = _edges(observed, bins, log)
    masses, notes = np.diff(steps.cdf(edges)), _left_out(observed, edges)
    if observed.observation.law.atom_at_zero:
        zeros = steps.mass[(steps.right == 0) & (steps.left == 0)].sum()
        masses[np.clip(np.searchsorted(edges, 0) - 1, 0, len(masses) - 1)] -= zeros
        notes.append(f"zeros ({zeros:.0%}) not shown")
    heights = masses / np.diff(edges)
    entries = [(style.bars(ax, edges, heights), observed.label)]
    low, high = style.padded(edges[0], edges[-1], 0.01 if observed.discrete else 0.05, log)
    x = x_range(ax, low, high, log and heights.max() > 0)
    if observed.discrete:
        x = np.unique(np.clip(x, edges[0] + 0.5, edges[-1] - 0.5).round())
        ax.xaxis.set_major_locator(RoundTicks(8, whole=True))
    marks = {"marker": "o", "markersize": min(4, 150 / len(x)), "linewidth": 0.9} if len(x) <= _MOST_COUNT_BARS else {}
    tallest = [heights.max()]
    for each in candidates:
        y = each.density(x)
        entries.append((style.line(ax, x, np.where(y > 0, y, np.nan), each.style, marks), each.name))
        tallest.append(np.nanmax(y, initial=0))
    # A density may have a pole, so the data have the last word on the height.
    top = min(max(tallest), 2 * tallest[0] or np.inf) or 1
    if log and tallest[0]:
        logarithmic(ax, "y", heights[heights > 0].min() / 4, 3 * top)
    else:
        ax.set_ylim(0, 1.08 * top)
    style.label(ax, observed.name, "probability" if observed.discrete else "density", note="; ".join(notes))
    if candidates or steps.name:
        style.legend(ax, entries)


def _conditional_panel(observed: Observed, candidates: Sequence[Candidate], note: str, ax: Axes) -> None:
    """Draw the density at given covariates. The rows had others, so they are not drawn."""
    tails = observed.observation.law.has_tails
    ends = [each.quantile(np.array([0.001, 0.995])) for each in candidates] if tails else [observed.usual_range]
    x = np.unique([np.linspace(low, high, 400) for low, high in [*ends, (np.min(ends), np.max(ends))]])
    x = np.unique(x.round()) if observed.discrete else x
    marks = {"marker": "o", "markersize": 3.5} if len(x) <= _MOST_COUNT_BARS else {}
    style.legend(ax, [(style.line(ax, x, each.density(x), each.style, marks), each.name) for each in candidates])
    ax.set_ylim(0)
    style.label(ax, observed.name, "probability" if observed.discrete else "density", note=note)


def _pairs(at: At) -> list[str]:
    return [f"{shorten(name, 20)} = {shorten(style.spelled(value), 20)}" for name, value in (at or {}).items()]


def held_at(at: At) -> str:
    pairs = _pairs(at)
    if len(pairs) > 3 or sum(map(len, pairs)) > 48:
        return f"at fixed values of {len(pairs)} covariates"
    return f"at {', '.join(pairs)}" if pairs else ""


def density(subject: Subject, *, bins: int | None = None, at: At = None) -> Sheet:
    observed, candidates = Observed.only(subject), candidates_of(subject, at)
    if not subject.is_sample and at:
        if bins is not None:
            raise ModelError(message("{bins} does not go with {at}, since rows with other covariates are not drawn"))
        return Sheet([partial(_conditional_panel, observed, candidates, held_at(settings_of(at)[0]))])
    return Sheet([partial(density_panel, observed, candidates, checked_bins(bins))])


def histogram(subject: Subject, *, bins: int | None = None, response: str | None = None) -> Sheet:
    return Sheet([partial(density_panel, each, [], checked_bins(bins)) for each in Observed.each(subject, response)])


def _unequal_frequencies(
    observed: Observed, candidates: Sequence[Candidate], histogram: least_squares.Histogram, ax: Axes
) -> None:
    """Draw bins of about equal frequency equally wide, since the outer ones have no end, and mark their edges."""
    shares = histogram.shares[0, histogram.shares[0] > 0]
    cuts = observed.in_units(histogram.edges[0, 1 : len(shares)])
    if len(cuts) > 1 and cuts[0] > cuts[-1]:
        cuts, shares = cuts[::-1], shares[::-1]
    x = np.arange(len(shares)) + 0.5
    entries = [(style.bars(ax, np.arange(len(shares) + 1.0), shares), "bin frequency")]
    for each in candidates:
        probabilities = np.diff(each.cdf(cuts), prepend=0, append=1)
        entries.append((style.line(ax, x, probabilities, each.style, {"marker": "o", "markersize": 3}), each.name))
    marked = style.evenly(len(cuts), 5)
    ax.set_xticks(marked + 1, numbers.rounded(cuts[marked], cuts[marked], np.diff(cuts[marked])))
    ax.set_ylim(0, 1.3 * ax.get_ylim()[1])
    note = f"{len(shares)} bins of about equal frequency, drawn equally wide"
    style.label(ax, observed.name, "relative frequency, probability", note=note)
    style.legend(ax, entries)


def frequencies_panel(observed: Observed, candidates: Sequence[Candidate], bins: int | None, ax: Axes) -> None:
    """Draw the bin frequencies and probabilities that `least_squares` matches."""
    model, observation = observed.subject.model, observed.observation
    sample, options = model.sample(observation), replace(observed.subject.solution.options, bins=bins)
    if not least_squares.has_equal_widths(model, options)[0]:
        _unequal_frequencies(observed, candidates, least_squares.equal_frequencies(sample, len(model.names)), ax)
        return
    (cuts,), (shares,) = least_squares.equal_widths(sample, bins, observed.discrete)
    x, edges = observed.in_units((cuts[:-1] + cuts[1:]) / 2), observed.in_units(cuts)
    widths = 1 if observed.discrete else abs(np.diff(edges))
    entries = [(style.dots(ax, x, shares, crowd=len(x) // 2), "bin frequency")]
    entries += [(ax.plot(x, each.density(x) * widths, **each.style)[0], each.name) for each in candidates]
    low, high = observed.usual_range
    shown = (x >= low) & (x <= high)
    note = f"{len(x):,} bins"
    if 10 <= shown.sum() < len(x) - 2:
        ax.set_xlim(style.padded(low, high))
        note += f", of which {shown.sum():,} are in view"
    style.label(ax, observed.name, "relative frequency, probability", note=note)
    style.legend(ax, entries)


def frequencies(subject: Subject, *, bins: int | None = None) -> Sheet:
    count, observed = checked_bins(bins) or subject.solution.options.bins, Observed.only(subject)
    if not observed.discrete and not np.ptp(observed.range):
        raise NotApplicableError("the data are constant, so they cannot be cut into bins")
    return Sheet([partial(frequencies_panel, observed, candidates_of(subject), count)])


def staircase(ax: Axes, steps: Steps, span: tuple[float, float], falling: bool = False, **look: Any) -> Any:
    """Draw the data's distribution function. Across a Turnbull interval it is unknown, and a box stands for it."""
    least, most = span
    # Of what outlasts the rows, only the share is known.
    most = steps.left[np.isposinf(steps.right)].min(initial=most)
    known = np.flatnonzero(np.isfinite(steps.right))
    known = known[style.evenly(len(known), 1500)]
    left, right, after = np.maximum(steps.left[known], least), steps.right[known], steps.reached[known]
    before = after - steps.mass[known] * np.isfinite(steps.left[known])
    x, y = np.column_stack([left, right]).ravel(), np.column_stack([before, after]).ravel()
    if (wide := left < right).any():
        bottoms = 1 - after if falling else before
        shade: style.Look = {"align": "edge", "color": look.get("color", style.INK), "alpha": 0.15}
        ax.bar(left[wide], (after - before)[wide], (right - left)[wide], bottoms[wide], **shade)
    x, y = np.r_[least, x, most], np.r_[y[:1], y, y[-1:]] if len(y) else np.zeros(2)
    return style.line(ax, x, 1 - y if falling else y, {"color": style.INK, "linewidth": 1.1, "zorder": 2}, look)


def cdf_panel(observed: Observed, candidates: Sequence[Candidate], ax: Axes) -> None:
    log = observed.spans_decades
    low, high = style.padded(*(observed.range if log or observed.steps.name else observed.usual_range), log=log)
    least = max(low if log else observed.range[0], observed.stretch()[0])
    entries = [(staircase(ax, observed.steps, (least, observed.range[1])), observed.label)]
    x = x_range(ax, low, high, log)
    entries += [(ax.plot(x, each.cdf_beside(observed, x), **each.style)[0], each.name) for each in candidates]
    note = "; ".join(_left_out(observed, np.array([low, high])))
    style.label(ax, observed.name, "cumulative probability", note=note)
    style.legend(ax, entries)


def cdf(subject: Subject) -> Sheet:
    return Sheet([partial(cdf_panel, Observed.only(subject), candidates_of(subject))])
