"""Rows coloured by their likeliest component or Markov state, vectors in pairs, and discrete unknowns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import exp
from thetahat.arrays import Array
from thetahat.families import support
from thetahat.families.base import Law
from thetahat.families.mixtures import Mixture
from thetahat.families.vectors import MvNormal, MvT
from thetahat.inference.discrete import value_probabilities
from thetahat.inference.labels import label_names, label_probabilities, labelled_lines, mixture_of
from thetahat.inference.prediction.predictive import draw_responses
from thetahat.inference.questions.concrete import X
from thetahat.model.dynamic.description import ORDER
from thetahat.model.observation import Observation
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Panel, Sheet
from thetahat.output.plots.covariates import View
from thetahat.output.plots.density import density
from thetahat.output.plots.observed import Observed, centre_of_new
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.times import RowTimes, show_dates

_MOST_PAIRS, _MOST_ROWS, _REPLICATED = 6, 3000, 3000
_INSIDE = 0.95  # The share of a component that its ellipse holds.


def chains_of(subject: Subject) -> list[Observation]:
    return [each for each in labelled_lines(subject.model) if each.declared.name == "hmm"]


def vectors_of(subject: Subject) -> list[Observation]:
    return [x for x in subject.model.spec.observations if not x.place and x.declared.elements > 1]


def _elements(subject: Subject, line: Observation) -> list[Observed]:
    first = (lines := subject.model.spec.observations).index(line)
    return [Observed(subject, each) for each in lines[first : first + line.declared.elements]]


def _colour(number: int) -> str:
    return style.COLOURS[number % len(style.COLOURS)]


def _coloured(ax: Axes, x: Array, y: Array, rows: Array, probabilities: Array, names: Sequence[str]) -> None:
    """Draw these rows, each in the colour of its likeliest label."""
    rows = rows[style.some_rows(x[rows], y[rows])]
    own = [rows[probabilities[:, rows].argmax(0) == k] for k in range(len(names))]
    marks = [style.dots(ax, x[some], y[some], len(rows), color=_colour(k)) for k, some in enumerate(own)]
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.09 * np.ceil(len(names) / 3) * (high - low))
    style.legend(ax, list(zip(marks, names, strict=True)), "upper left", columns=min(len(names), 3))


def _components_panel(view: View, line: Observation, ax: Axes) -> None:
    observed, law = view.observed, mixture_of(line)
    model, solution = observed.subject.model, observed.subject.solution
    for k, part in enumerate(law.laws if view.table and not model.dependence.needs_history else ()):
        own = replace(observed.observation, law=part.marginal(observed.observation.place), joint=None)
        assert view.table is not None
        means = centre_of_new(model, own, view.table, solution.point)
        look = {"linestyle": "none", "marker": "_", "markersize": 14} if view.x and view.x.labels else {}
        style.line(ax, view.grids[0], means + 0 * view.grids[0], style.FITTED | {"color": _colour(k)}, look)
    if view.x is not None and view.x.labels:
        style.name_columns(ax, view.x.labels)
    rows = np.flatnonzero(observed.weights)
    _coloured(ax, view.x_values, observed.values, rows, label_probabilities(solution, line), label_names(line))
    style.label(ax, "row" if view.x is None else view.x.name, observed.name, note=view.note)


def _densities_panel(subject: Subject, ax: Axes) -> None:
    (panel,), (line,) = density(subject).panels, subject.model.spec.observations
    assert panel is not None
    panel(ax)
    if line.response.slope is not None:
        return
    law, limits = mixture_of(line), ax.get_ylim()
    x = np.linspace(*ax.get_xlim(), 400)
    x = np.unique(np.rint(x)) if law.discrete else x
    parts = [share * exp(support.log_density(part, X)) for share, part in zip(law.label.shares, law.laws, strict=True)]
    for k, each in enumerate(evaluate_all(parts, subject.model.at(subject.solution.point) | {X: x[None, None]}), 1):
        style.line(ax, x, np.ravel(each), {"color": _colour(k), "linewidth": 1, "linestyle": "dashed"})
    ax.set_ylim(limits)
    style.label(ax, ax.get_xlabel(), ax.get_ylabel(), note="dashed: the components")


def components(subject: Subject, *, x: str | None = None) -> Sheet:
    """The data against a covariate, with each component's mean; or a sample's histogram, with its density."""
    if subject.is_sample:
        return Sheet([partial(_densities_panel, subject)])
    own = [(each, line) for line in labelled_lines(subject.model) for each in _elements(subject, line)]
    return Sheet([partial(_components_panel, View.of(each, x, None, coloured=False), line) for each, line in own])


def _ellipse(subject: Subject, law: Law, pair: tuple[int, int]) -> Array | None:
    if not isinstance(law, MvNormal) or any(expr.axis for _, expr in law.slots()):
        return None
    entry = law.entries[list(combinations(range(law.elements), 2)).index(pair)]
    exprs = [*(each[i] for each in (law.locs, law.scales) for i in pair), entry, law.slots()[0][1]]
    *values, corr, df = (each.item() for each in subject.model.evaluate(exprs, subject.solution.point))
    reach = df * ((1 - _INSIDE) ** (-2 / df) - 1) if isinstance(law, MvT) and df < 1e6 else -2 * np.log(1 - _INSIDE)
    angles = np.linspace(0, 2 * np.pi, 200) + np.array([[0], [np.arccos(corr)]])
    return np.asarray(np.c_[values[:2]] + np.c_[values[2:]] * np.sqrt(reach) * np.cos(angles))


def _spread(values: Array, observed: Observed, seed: int) -> Array:
    """Move counts a little apart, so that ties show."""
    return values + observed.discrete * np.random.default_rng(seed).uniform(-0.35, 0.35, len(values))


def _pair_panel(subject: Subject, line: Observation, pair: tuple[int, int], replicated: Any, ax: Axes) -> None:
    x, y = (_elements(subject, line)[i] for i in pair)
    laws = mixture_of(line).laws if isinstance(line.declared, Mixture) else (line.declared,)
    # Ellipses are in the units of the left side.
    is_plain = all(each.observation.response.slope is None for each in (x, y))
    ellipses = [_ellipse(subject, law, pair) if is_plain else None for law in laws]
    if has_ellipses := all(each is not None for each in ellipses):
        for k, each in enumerate(ellipses):
            style.line(ax, *np.asarray(each), style.FITTED | {"color": _colour(k), "linewidth": 1.2})
    else:
        keys = (each.observation.response.leaf or each.observation.response.value for each in (x, y))
        cloud = [_spread(replicated()[key].ravel()[:_REPLICATED], x, k) for k, key in enumerate(keys)]
        ax.plot(*cloud, ".", color=style.GREY, alpha=0.2, markersize=6, markeredgewidth=0, rasterized=True)
    rows = np.flatnonzero(x.weights * y.weights)
    across, up = _spread(x.values, x, 0), _spread(y.values, y, 1)
    if laws[1:]:
        _coloured(ax, across, up, rows, label_probabilities(subject.solution, line), label_names(line))
    else:
        rows = rows[style.some_rows(x.values[rows], y.values[rows])]
        style.dots(ax, across[rows], up[rows])
    style.label(
        ax, x.name, y.name, note=f"an ellipse holds {_INSIDE:.0%}" if has_ellipses else "grey: drawn from the fit"
    )


def joint(subject: Subject) -> Sheet:
    """The elements of each vector against each other."""
    solution = subject.solution
    points = solution.some_points(-(-_REPLICATED // solution.model.rows))
    replicated = cache(lambda: draw_responses(solution.model, points, np.random.default_rng(0)))
    pairs = [(line, pair) for line in vectors_of(subject) for pair in combinations(range(line.declared.elements), 2)]
    cut = f"The first {_MOST_PAIRS} of {len(pairs)} pairs." * (len(pairs) > _MOST_PAIRS)
    panels = [partial(_pair_panel, subject, line, pair, replicated) for line, pair in pairs[:_MOST_PAIRS]]
    return Sheet(panels, 3, caption=cut)


def _in_order(subject: Subject) -> Array:
    return np.asarray(subject.model.values[ORDER][0, 0, :_MOST_ROWS])


def _cut(subject: Subject) -> str:
    return f"the first {_MOST_ROWS:,} of {subject.model.rows:,} rows" * (subject.model.rows > _MOST_ROWS)


def _along(subject: Subject, ax: Axes, ahead: int = 0) -> tuple[Array, str]:
    """Return the places of the rows and of any steps ahead, and their name. Several series stand one after another."""
    times, order = RowTimes.of(subject.model), _in_order(subject)
    if times.clock is None or not times.clock.within.all():
        return np.arange(1.0, len(order) + ahead + 1), "row"
    if times.calendar:
        show_dates(ax, times.calendar)
    return np.append(times.values[order], times.after(order[-1], ahead)), times.name


def _rows_panel(observed: Observed, line: Observation, probabilities: Any, ax: Axes) -> None:
    order = _in_order(observed.subject)
    (x, name), y, is_seen = _along(observed.subject, ax), observed.values[order], observed.weights[order] > 0
    ax.plot(x, np.where(is_seen, y, np.nan), color=style.GREY, linewidth=0.5, alpha=0.5)
    _coloured(ax, x, y, np.flatnonzero(is_seen), probabilities()[:, order], label_names(line))
    style.label(ax, name, observed.name, note=_cut(observed.subject))


def _probabilities_panel(subject: Subject, line: Observation, probabilities: Any, ahead: int, ax: Axes) -> None:
    shown, ahead = probabilities()[:, _in_order(subject)], 0 if _cut(subject) else ahead
    x, name = _along(subject, ax, ahead)
    if ahead:
        ax.axvline((x[-ahead - 1] + x[-ahead]) / 2, color=style.INK, linewidth=0.8, linestyle="dashed")
        shown = np.hstack([shown, label_probabilities(subject.solution, line, ahead)[:, -ahead:]])
    colours = list(map(_colour, range(len(shown))))
    ax.stackplot(x, shown, colors=colours, step="mid", linewidth=0, alpha=0.85, rasterized=True)
    ax.set_ylim(0, 1)
    style.label(ax, name, "probability of each state", note=_cut(subject) or "given all the data")


def chains(subject: Subject, ahead: int) -> Sheet:
    """Each response of a hidden Markov model along the rows, and the probabilities of its states."""
    panels: list[Panel] = []
    for line in chains_of(subject):
        probabilities = cache(partial(label_probabilities, subject.solution, line))
        panels += [partial(_rows_panel, each, line, probabilities) for each in _elements(subject, line)]
        panels.append(partial(_probabilities_panel, subject, line, probabilities, ahead))
    return Sheet(panels, 1, (8.4, 2.5))


def _values_panel(name: str, table: Any, ax: Axes) -> None:
    rows = table.drop(columns="state").dropna(axis=1)
    if len(rows.columns) == 2:
        rows = rows[rows.probability > 1e-3 * rows.probability.max()]
        ax.bar(rows.value, rows.probability, 0.8, color=style.BLUE)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        style.label(ax, name, "probability")
        return
    places, levels = rows.iloc[:, 0].factorize()
    ax.scatter(places + 1, rows.value, 40 * rows.probability, style.BLUE, linewidths=0, rasterized=True)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    style.label(
        ax, f"{rows.columns[0]}, in the order of its {len(levels):,} levels", name, note="areas are probabilities"
    )


def values(subject: Subject) -> Sheet:
    """The probability of each value of each discrete unknown."""
    return Sheet([partial(_values_panel, *each) for each in value_probabilities(subject.solution).groupby("state")])
