"""The probability of each class of an ordinal or categorical response, with the shares that the data show."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from thetahat.algebra.expr import constant, exp
from thetahat.arrays import Array
from thetahat.families.classes import classes_of
from thetahat.families.mixtures import Mixture, flattened
from thetahat.inference.intervals.interval import percent
from thetahat.inference.prediction.predict import predict
from thetahat.inference.questions.lines import line_names
from thetahat.model.data.classes import values_of
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import View, covariates_of, looks_back
from thetahat.output.plots.density import At
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.tables import Table

_MOST_PANELS, _MOST_BINS, _ROWS_A_BIN, _MOST_BANDED = 9, 10, 30, 5


def lines_with_classes(subject: Subject, response: str | None = None) -> list[Observed]:
    each = Observed.each(subject, response) if subject.model.spec.classes else []
    return [x for x in each if classes_of(x.observation.law)]


def _labels(observed: Observed) -> tuple[str, ...]:
    return observed.subject.model.spec.classes[observed.observation.response.leaf].labels


def _predicted(observed: Observed, table: Table | None, level: float) -> Array:
    """Return the estimate and the two ends, with shape (3, classes, rows)."""
    solution = observed.subject.solution
    found = predict(solution, table, level=level, strict=False, by_class=True).to_frame()
    if "response" in found:
        found = found[found["response"] == line_names(solution.model.spec.observations)[observed.place]]
    return np.asarray(found[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, len(_labels(observed)), -1))


def _indicators(observed: Observed) -> Array:
    return np.array([observed.values == each for each in values_of(_labels(observed))], float)


def _shares_panel(observed: Observed, level: float, ax: Axes) -> None:
    places, model = np.arange(len(_labels(observed))), observed.subject.model
    table = None if model.dependence.needs_history else model.table.take(np.arange(1))
    estimate, lower, upper = np.nanmean(_predicted(observed, table, level), 2)
    shares = np.average(_indicators(observed), 1, observed.weights)
    seen = ax.bar(places, shares, 0.7, color=style.GREY, alpha=0.35)
    ax.vlines(places, lower, upper, color=style.BLUE)
    fitted = style.line(ax, places, estimate, style.FITTED, {"linestyle": "none", "marker": "o"})
    style.name_columns(ax, _labels(observed))
    entries, line, top = [(seen, "data"), (fitted, f"fitted, {percent(level)}")], observed.observation, upper.max()
    laws = flattened(line.declared).laws if isinstance(line.declared, Mixture) else ()
    for k, law in enumerate(laws[: len(style.COLOURS) - 1], 1):
        own = (exp(law.marginal(line.place).log_density(constant(x))) for x in values_of(_labels(observed)))
        heights = np.array([x.mean() for x in model.evaluate(own, observed.subject.solution.point)])
        mark = style.line(ax, places, heights, {"color": style.COLOURS[k], "marker": "s", "linewidth": 0.8})
        entries, top = (
            [*entries, (mark, f"{'state' if line.declared.name == 'hmm' else 'component'}{k}")],
            max(top, *heights),
        )
    ax.set_ylim(0, (1.1 + 0.06 * len(entries)) * max(top, shares.max()))
    style.label(ax, observed.name, "probability")
    style.legend(ax, entries, "upper left", columns=2)


def _binned(view: View, curves: Array) -> tuple[Array, Array]:
    """Return the middle of each bin of the covariate, and the shares there as they would be at the held values."""
    observed, x = view.observed, view.x_values.astype(float)
    model, law, weights = observed.subject.model, observed.observation.population, observed.weights
    if view.x is not None and (view.x.labels or view.x.few is not None):
        bins = np.unique(x, return_inverse=True)[1]
    else:
        count = int(np.clip(len(x) // _ROWS_A_BIN, 2, _MOST_BINS))
        bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    shares = _indicators(observed)
    if view.held:
        fitted = [exp(law.log_density(constant(each))) for each in values_of(_labels(observed))]
        for own, p, curve in zip(shares, model.evaluate(fitted, observed.subject.solution.point), curves, strict=True):
            own += np.interp(x, view.grids[0], curve) - np.ravel(p)
    totals = np.bincount(bins, weights)
    means = np.array([np.bincount(bins, weights * each) for each in (x, *shares)])[:, totals > 0] / totals[totals > 0]
    return means[0], means[1:].clip(0, 1)


def _curves_panel(view: View, level: float, ax: Axes) -> None:
    observed, x, entries = view.observed, view.grids[0], []
    figures, labels = _predicted(observed, view.table, level), _labels(observed)
    middles, shares = _binned(view, figures[0])
    is_ranked = getattr(classes_of(observed.observation.law), "name", "") == "ordinal" or len(labels) > len(
        style.COLOURS
    )
    colours = colormaps["viridis"](np.linspace(0, 0.88, len(labels))) if is_ranked else style.COLOURS
    for k, (label, colour, (estimate, lower, upper)) in enumerate(
        zip(labels, colours, figures.swapaxes(0, 1), strict=False)
    ):
        shift = 0.7 * ((k + 0.5) / len(labels) - 0.5) if view.x is not None and view.x.labels else None
        if shift is not None:
            ax.vlines(x + shift, lower, upper, color=colour, linewidth=1.2)
            mark = style.line(ax, x + shift, estimate, {"color": colour, "linestyle": "none", "marker": "_", "mew": 2})
        else:
            mark = style.line(ax, x, estimate, style.FITTED | {"color": colour})
            if len(labels) <= _MOST_BANDED:
                ax.fill_between(x, lower, upper, color=colour, alpha=0.13, linewidth=0)
        ax.plot(middles + (shift or 0), shares[k], "o", color=colour, markersize=4, markerfacecolor="white")
        entries.append((mark, label))
    if view.x is not None and view.x.labels:
        style.name_columns(ax, view.x.labels)
    top = min(max(np.nanmax(figures), shares.max()), 1)
    ax.set_ylim(-0.02, top * (1.14 + 0.09 * np.ceil(len(labels) / 5)))
    ax.set_yticks([each for each in ax.get_yticks() if 0 <= each <= min(top * 1.05, 1.001)])
    note = style.notes(view.note, "circles are observed" + ", adjusted to match" * bool(view.held))
    style.label(ax, "row" if view.x is None else view.x.name, "probability", note=note)
    style.legend(ax, entries, "upper left", observed.name, min(len(labels), 5))


def classes(
    subject: Subject, *, x: str | None = None, at: At = None, response: str | None = None, level: float = 0.95
) -> Sheet:
    """A panel for each response: along a covariate, if it has one."""
    panels = [
        partial(_curves_panel, View.of(each, x, None, at, coloured=False), level)
        if covariates_of(each) and not looks_back(each)
        else partial(_shares_panel, each, level)
        for each in lines_with_classes(subject, response)[:_MOST_PANELS]
    ]
    return Sheet(panels, 3 if len(panels) > 2 else 2)
