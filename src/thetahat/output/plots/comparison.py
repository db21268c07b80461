"""Several fits of the same data: by several methods, or of several families."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.errors import ModelError, listing
from thetahat.inference.assessment.ranking import standings
from thetahat.inference.intervals.interval import percent
from thetahat.inference.solution import Solution
from thetahat.inference.summary import Summary, summarise
from thetahat.output.plots import curves, density, quantiles, style
from thetahat.output.plots.canvas import Panel, Sheet
from thetahat.output.plots.coefficients import whiskers
from thetahat.output.plots.density import Candidate
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import RoundTicks

_MOST_PARAMETERS, _BEST, _MOST_WEIGHTS = 6, 4, 12
_LONGEST_KEY = 20  # Letters, which take about half the width of a panel.


def _candidates(solutions: Mapping[str, Solution]) -> list[Candidate]:
    return [Candidate(name, each, each.point, style.series(i)) for i, (name, each) in enumerate(solutions.items())]


def _curve_panels(subject: Subject, candidates: Sequence[Candidate]) -> list[Panel]:
    views = curves.views_of(subject, None, None, None, None) if curves.has_bands(subject) else []
    return [partial(curves.data_panel, view, candidates) for view in views]


def intervals_panel(rows: Mapping[str, Any], name: str, truth: float, note: str, ax: Axes) -> None:
    """Draw each named row, of an estimate and two ends, in its own colour."""
    if np.isfinite(truth):
        ax.axvline(truth, **style.TRUE | {"zorder": 1})
    estimate, lower, upper = np.transpose(list(rows.values()))
    whiskers(ax, np.arange(len(rows)), estimate, lower, upper, [style.series(i)["color"] for i in range(len(rows))])
    style.name_rows(ax, list(rows))
    style.name_rows_once(ax)
    ax.xaxis.set_major_locator(RoundTicks(5))
    style.label(ax, name, note=note + "; true value dashed" * bool(np.isfinite(truth)))


def _estimates(summaries: Mapping[str, Summary], name: str, truth: float, level: float, ax: Axes) -> None:
    keys = "estimate", "lower", "upper"
    rows = {
        method: [each.columns[key][each.names.index(name)] if name in each.names else np.nan for key in keys]
        for method, each in summaries.items()
    }
    intervals_panel(rows, name, truth, f"{percent(level)} intervals", ax)


def comparison_sheet(
    solutions: Mapping[str, Solution],
    kind: str | None,
    truth: Mapping[str, float] | None,
    level: float = 0.95,
    interval: str | None = None,
) -> Sheet:
    """Every method's density or curve over the data, above each parameter's estimates and intervals."""
    subject = Subject.of(next(iter(solutions.values())), truth)
    observed = Observed.only(subject)
    candidates = [*_candidates(solutions), *density.true_candidate(subject)]
    kinds: dict[str, Sequence[Panel]] = {}
    if subject.is_sample:
        kinds["density"] = [partial(density.density_panel, observed, candidates, None)]
        if observed.observation.law.has_tails:
            kinds["cdf"] = [partial(density.cdf_panel, observed, candidates)]
            kinds["probability"] = [partial(quantiles.probability_panel, observed, candidates)]
        if not observed.steps.name:
            bins = solutions.get("least_squares", subject.solution).options.bins
            kinds["frequencies"] = [partial(density.frequencies_panel, observed, candidates, bins)]
    elif with_curves := _curve_panels(subject, candidates):
        kinds["curve"] = with_curves
    if kind in kinds:
        return Sheet(kinds[kind])
    if kind not in (None, "estimates"):
        known = listing([*kinds, "estimates"], "or")
        raise ModelError(f"a comparison of this model has no plot {kind!r}; choose from {known}")
    places, caption = subject.choose(None, _MOST_PARAMETERS)
    summaries = {name: summarise(each, level=level, kind=interval, quick=True) for name, each in solutions.items()}
    panels = [partial(_estimates, summaries, subject.solution.names[i], subject.truth[i], level) for i in places]
    columns = 2 if len(panels) in (1, 2, 4) else 3
    above = [] if kind else kinds.get("cdf" if observed.steps.name else "density") or kinds.get("curve", [])
    cell = (8.6 / columns if len(panels) > 1 else 5.6, 0.9 + 0.24 * max(len(solutions), 3))
    return Sheet(panels, columns, cell, caption, above)


def share_bars(
    names: Sequence[str], sizes: Sequence[float], texts: Sequence[str], colours: Sequence[str], title: str, ax: Axes
) -> None:
    ax.bar_label(ax.barh(range(len(names)), sizes, 0.65, color=colours), texts, padding=3, fontsize=8.5)
    style.name_rows(ax, names, 4)
    ax.set_xlim(0, 1.22 * max(sizes))
    ax.xaxis.set_major_locator(RoundTicks(7, whole=max(sizes) > 1))
    style.label(ax, title)


def ranking_sheet(solutions: Mapping[str, Solution]) -> Sheet:
    """The best few candidates over the data, their tails, and the AICc weights."""
    ranked = [each for each in standings(solutions) if not each.same_as][:_MOST_WEIGHTS]
    names, weights = [each.name for each in ranked], [each.weight for each in ranked]
    # A left side that all share is on the axis already.
    if len({name.partition("~")[0] for name in names}) == 1:
        names = [name.partition("~")[2].strip() or name for name in names]
    keys = names[:_BEST]
    if max(map(len, keys)) > _LONGEST_KEY:
        # Such names would cover the data, so the legends have numbers, which the weights explain.
        keys = [f"model {k}" for k in range(1, len(keys) + 1)]
        names = [f"{k}. {name}" for k, name in enumerate(names, 1)]
    subject = Subject.of(solutions[ranked[0].name])
    best = _candidates({name: solutions[each.name] for name, each in zip(keys, ranked, strict=False)})
    observed = Observed.only(subject)
    colours = [each.style["color"] for each in best] + [style.PALE] * (len(names) - len(best))
    panels: list[Panel] = []
    if all(Subject.of(each.solution).is_sample for each in best):
        with_tails = [each for each in best if each.solution.model.spec.observations[0].law.has_tails]
        if observed.steps.name and len(with_tails) == len(best):
            panels.append(partial(density.cdf_panel, observed, best))
            panels.append(partial(quantiles.probability_panel, observed, best))
        else:
            panels.append(partial(density.density_panel, observed, best, None))
            panels.append(partial(quantiles.tail_panel, observed, with_tails))
    elif not subject.is_sample:
        same = [each for each in best if each.solution.model.spec.columns == subject.model.spec.columns]
        panels = _curve_panels(subject, same)[:1]
    texts = [f"{each:.3f}" if each >= 5e-4 else "<0.001" for each in weights]
    sheet = Sheet([*panels, partial(share_bars, names, weights, texts, colours, "AICc weight")], 3)
    return replace(sheet, cell=(3.7, 3.3)) if len(panels) == 2 else sheet
