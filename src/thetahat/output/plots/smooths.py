"""Each smooth on the scale of its predictor, with its band, and the partial residuals or a rug of the rows."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.inference.intervals.interval import percent
from thetahat.inference.smooths import FittedSmooth, smooths_of
from thetahat.model.likelihood.scores import scores_of
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.subject import Subject

_MOST_PANELS, _MOST_TICKS = 12, 400


def _residuals(subject: Subject, term: Expr, rows: Array) -> Array | None:
    """Return how far each row lies from the curve, where that is the response's own error: in a normal mean."""
    model = subject.model
    if any(x.law.discrete for x in model.spec.observations) or model.dependence.is_ordered:
        return None
    (scores,) = scores_of(model, [term], subject.solution.estimate.point)
    if not scores.is_expected or not (scores.curvature[rows] > 0).all():
        return None
    return np.asarray(scores.slope[rows] / scores.curvature[rows])


def term_panel(
    ax: Axes, subject: Subject, value: Expr, term: Expr | None, rows: Array, x: Array, fitted: tuple[Array, ...]
) -> str:
    """Draw a grid, a curve and its ends, with any true `value` and the residuals about a `term`. Return a note."""
    grid, curve, lower, upper = fitted
    ax.fill_between(grid, lower, upper, **style.BAND, rasterized=len(grid) > style.MOST_VECTOR_POINTS)
    style.line(ax, grid, curve, style.FITTED, {"linewidth": 0.9} if len(grid) > style.MOST_VECTOR_POINTS else {})
    if np.isfinite(truth := subject.model.evaluate([value], subject.true_point)[0][0, 0, rows]).all():
        shown = np.argsort(x)[style.evenly(len(x), 1000)]
        style.line(ax, x[shown], truth[shown], style.TRUE)
    ax.axhline(0, **style.GUIDE)
    if term is None or (residuals := _residuals(subject, term, rows)) is None:
        ticks = np.sort(x)[style.evenly(len(x), _MOST_TICKS)]
        ax.vlines(ticks, 0, 0.03, transform=ax.get_xaxis_transform(), color=style.INK, linewidth=0.5, alpha=0.5)
        return ""
    shown = style.some_rows(residuals)
    style.dots(
        ax, x[shown], subject.model.evaluate([value], subject.solution.point)[0][0, 0, rows[shown]] + residuals[shown]
    )
    return "; partial residuals"


def _panel(subject: Subject, fitted: FittedSmooth, level: float, ax: Axes) -> None:
    model, smooth = subject.model, fitted.smooth
    by = model.column(smooth.by)[0]
    rows = np.flatnonzero(by)
    x, term = model.column(smooth.x)[0, rows], smooth.curved_part if np.isin(by, (0, 1)).all() else None
    # Where the knots crowd, so do the turns.
    grid = np.union1d(np.linspace(x.min(), x.max(), 200), np.quantile(x, np.linspace(0, 1, 4 * len(fitted.places))))
    note = term_panel(ax, subject, smooth.value / smooth.by, term, rows, x, (grid, *fitted.along(grid, level)))
    style.label(ax, smooth.x_label, smooth.label, note=f"edf {fitted.edf:.1f}; {percent(level)} pointwise band{note}")


def smooths(subject: Subject, *, level: float = 0.95) -> Sheet:
    """A panel for each smooth."""
    panels = [partial(_panel, subject, each, level) for each in smooths_of(subject.solution)]
    cut = f"The first {_MOST_PANELS} of {len(panels)} smooths." * (len(panels) > _MOST_PANELS)
    return Sheet(panels[:_MOST_PANELS], 3, (3.7, 3.3), cut) if len(panels) > 2 else Sheet(panels)
