"""Plots that show the tails: quantile against quantile, probability paper and return levels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter
from scipy.special import betaincinv, expit, logit, ndtri

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.inference.intervals.answer import quick_kind
from thetahat.inference.intervals.interval import label
from thetahat.inference.questions import queries
from thetahat.inference.questions.fitted import direction_of
from thetahat.inference.questions.question import Question
from thetahat.output.plots import empirical, style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.density import At, Candidate, candidates_of, held_at, settings_of
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import logarithmic, x_range

_MOST_POSITIONS = 400


@dataclass(frozen=True)
class Paper:
    """Axes on which a family is a straight line: `height` of the probability, against x or its logarithm."""

    title: str
    height: Callable[[Array], Array]
    log: bool


PAPERS = {
    name.replace("-", "").replace("é", "e").replace(" ", "_").lower(): Paper(name, height, log)
    for names, height in {
        ("Normal", "Lognormal"): ndtri,
        ("Gumbel min", "Weibull"): lambda p: np.log(-np.log1p(-p)),
        ("Gumbel", "Fréchet"): lambda p: -np.log(-np.log(p)),
        ("Logistic", "Log-logistic"): logit,
        ("Exponential", "Pareto"): lambda p: -np.log1p(-p),
    }.items()
    for name, log in zip(names, (False, True), strict=True)
}


def thinned(p: Array, most: int = _MOST_POSITIONS) -> Array:
    """Which of these rising probabilities to plot: all in the tails, and enough between to look unbroken."""
    if len(p) <= most:
        return np.arange(len(p))
    odds = logit(p)
    wanted = np.searchsorted(odds, np.linspace(odds[0], odds[-1], most))
    return np.unique(np.minimum(wanted, len(p) - 1))


def positions(observed: Observed) -> tuple[Array, Array]:
    x, p = observed.steps.positions()
    if not len(x):
        raise NotApplicableError("the data are too heavily censored to give any plotting position")
    shown = thinned(p)
    return x[shown], p[shown]


def order_band(p: Array, n: float) -> tuple[Array, Array]:
    """Where the order statistic at each position falls 95% of the time, in a uniform sample of n."""
    rank = p * n + 0.5
    return betaincinv(rank, n + 1 - rank, 0.025), betaincinv(rank, n + 1 - rank, 0.975)


def qq_panel(observed: Observed, candidate: Candidate, ax: Axes) -> None:
    x, p = positions(observed)
    expected = candidate.quantile(p)
    entries = [(style.dots(ax, expected, x), observed.label)]
    both = np.r_[x, expected[np.isfinite(expected)]]
    log = both.min() > 0 and (observed.spans_decades or both.max() > 30 * observed.quantiles(0.5)[0])
    limits = style.padded(both.min(), both.max(), log=log)
    ax.plot(limits, limits, **style.DIAGONAL)
    if not observed.steps.name:
        some = thinned(p, 80)
        low, high = map(candidate.quantile, order_band(p[some], observed.subject.solution.n))
        entries.append((ax.fill_between(expected[some], low, high, **style.BAND), "95% pointwise"))
    ax.set(xlim=limits, ylim=limits)
    for which in "xy" * bool(log):
        logarithmic(ax, which, *limits)
    style.label(ax, "fitted quantile", observed.name, note=observed.supplied)
    style.legend(ax, entries, "upper left")


def _straightest_paper(quantile: Callable[[Array], Array], positive: bool) -> Paper:
    """The paper on which the distribution is nearest to a straight line, which is its own if it has one."""
    p = expit(np.linspace(-5, 5, 25))
    x = quantile(p)

    def curvature(paper: Paper) -> float:
        with np.errstate(all="ignore"):
            slopes = np.log(np.diff(np.log(x) if paper.log else x) / np.diff(paper.height(p)))
        known = slopes[np.isfinite(slopes)]
        return round(float(known.std()), 8) if known.size else np.inf

    return min((paper for paper in PAPERS.values() if positive or not paper.log), key=curvature)


def _probability_axis(ax: Axes, paper: Paper, least: float, most: float) -> None:
    """Span these plotting positions, and tick round probabilities, the roundest first, wherever there is room."""
    low, high = style.padded(*paper.height(np.array([least / 1.5, 1 - (1 - most) / 1.5 if most > 0.5 else 1.5 * most])))
    small = [10.0**-power for power in range(1, 13)]
    wanted = [0.5, *(p for each in small for p in (each, 1 - each))]
    wanted += [p for factor in (5, 2) for each in small for p in (factor * each, 1 - factor * each)] + [0.3, 0.7]
    ticks: dict[float, float] = {}
    for p, height in zip(wanted, paper.height(np.array(wanted)).tolist(), strict=True):
        if low <= height <= high and all(abs(height - other) > 0.065 * (high - low) for other in ticks):
            ticks[height] = p
    ax.yaxis.set_major_locator(FixedLocator(sorted(ticks)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda height, _: f"{ticks[height]:.12g}" if height in ticks else ""))
    ax.set_ylim(low, high)
    ax.grid(color=style.PALE, linewidth=0.5)
    ax.set_axisbelow(True)


def laid_out_paper(
    ax: Axes, observed: Observed, x: Array, p: Array, quantile: Callable[[Array], Array], paper: Paper | None = None
) -> tuple[Paper, Array]:
    """Set both axes for these plotting positions. Return the paper, and the values at which to draw curves on it."""
    if paper and paper.log and x.min() <= 0:
        raise ModelError(
            f"{paper.title.lower()} paper has a log scale, but {observed.name!r} has values of zero or less"
        )
    paper = paper or _straightest_paper(quantile, x.min() > 0)
    _probability_axis(ax, paper, p.min(), p.max())
    return paper, x_range(ax, *style.padded(x.min(), max(x.max(), observed.range[1]), 0.06, paper.log), paper.log, 200)


def probability_panel(observed: Observed, candidates: Sequence[Candidate], ax: Axes) -> None:
    x, p = positions(observed)
    paper, line = laid_out_paper(ax, observed, x, p, candidates[0].quantile)
    entries = [(style.dots(ax, x, paper.height(p)), observed.label)]
    for each in candidates:
        with np.errstate(all="ignore"):
            entries.append((ax.plot(line, paper.height(each.cdf_beside(observed, line)), **each.style)[0], each.name))
    style.label(
        ax, observed.name, "cumulative probability", note=style.notes(f"{paper.title} paper", observed.supplied)
    )
    style.legend(ax, entries, "upper left")


def tail_panel(observed: Observed, candidates: Sequence[Candidate], ax: Axes) -> None:
    """The probability of exceeding each value, on a log scale, where candidate families differ most."""
    (x, p), log = positions(observed), observed.spans_decades
    entries = [(style.dots(ax, x, 1 - p), observed.label)]
    line = x_range(ax, *style.padded(x[0], observed.range[1], 0.06, log), log, 300)
    line = np.unique(line.round()) if observed.discrete else line
    for each in candidates:
        # As the plotting positions do, a count takes the middle of its jump.
        beyond = 1 - each.cdf_beside(observed, line) + (each.density(line) / 2 if observed.discrete else 0)
        entries.append((ax.plot(line, np.maximum(beyond, 1e-300), **each.style)[0], each.name))
    logarithmic(ax, "y", *style.padded((1 - p[-1]) ** 1.15, 1, log=True))
    style.label(ax, observed.name, "probability of a larger value")
    style.legend(ax, entries, "lower left")


def _levels_panel(subject: Subject, level: float, interval: str | None, at: At, reach: float, ax: Axes) -> None:
    solution, observed, (held, settings) = subject.solution, Observed.only(subject), settings_of(at)
    rate = solution.rate_of_values
    longest = 10 ** np.ceil(np.log10(max(3 * solution.n / rate, 100, min(reach, 1e12))))
    periods, entries = np.geomspace(1.1 / rate, longest, 24), []
    is_low = solution.is_of_extremes and direction_of(subject.model, observed.observation) < 0
    if subject.is_sample:
        x, p = positions(observed)
        p = 1 - p if is_low else p
        shown = 1 / (1 - p) >= 1.1
        entries.append((style.dots(ax, 1 / (rate * (1 - p[shown])), x[shown]), observed.label))
        lower, upper = np.unique(
            np.array(observed.bounds)[:, ~observed.exact & np.isfinite(observed.bounds).all(0)], axis=1
        )
        if 0 < len(lower) <= _MOST_POSITIONS:
            ranked = empirical.estimate(observed.values, observed.values, observed.weights)
            shares = np.interp(lower / 2 + upper / 2, *ranked.positions())
            bars = ax.vlines(
                1 / (rate * (shares if is_low else 1 - shares)), lower, upper, style.GREY, linewidth=1.2, zorder=1.8
            )
            entries.append((bars, "known only within a range"))
    smooth = np.geomspace(periods[0], longest, 200)
    for each in candidates_of(subject, at):
        entries.append(
            (ax.plot(smooth, each.quantile(np.abs(1 - is_low - 1 / (rate * smooth))), **each.style)[0], each.name)
        )
    low, high = ax.get_ylim()
    # A picture is worth a longer wait than a table.
    kind = interval or quick_kind(solution, len(settings) * len(periods) // 4)
    for number, (_, own) in enumerate(settings):
        band = queries.ask(solution, Question("return_level", periods, level, kind, own))
        area = ax.fill_between(periods, band.lower, band.upper, **style.BAND | {"color": style.series(number)["color"]})
        entries += [(area, label(level, band.kind))] * (number == 0)
    if observed.spans_decades and not is_low and low + 0.046 * (high - low) > 0:
        logarithmic(ax, "y", *style.padded(observed.range[0], max(high, np.nanmax(band.estimate) * 3), log=True))
    else:
        # The far end of the band can be too high for the data to stay in sight.
        ax.set_ylim(max(ax.get_ylim()[0], low - 0.2 * (high - low)), min(ax.get_ylim()[1], 2 * high - low))
    logarithmic(ax, "x", periods[0] / 1.1, longest)
    unit = "years" if solution.per_year else "rows, counting all" if subject.model.exceedances else "rows"
    style.label(ax, f"return period ({unit})", observed.name, note=held_at(held))
    style.legend(ax, entries, "lower left" if is_low else "upper left")


def return_level(
    reach: float, subject: Subject, *, level: float = 0.95, interval: str | None = None, at: At = None
) -> Sheet:
    """The return levels, up to a period of at least `reach`."""
    return Sheet([partial(_levels_panel, subject, level, interval, at, reach)])
