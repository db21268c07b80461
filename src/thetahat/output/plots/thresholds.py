"""The choice of a threshold: above a good one, the mean excess is a straight line and the shape stays level."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from thetahat.arrays import Array
from thetahat.errors import Error
from thetahat.estimators.base import Options
from thetahat.estimators.methods.mle import MLE
from thetahat.estimators.single import estimate_one
from thetahat.inference.intervals.interval import label
from thetahat.model.data.binding import RowOptions, bind
from thetahat.model.spec import ModelSource
from thetahat.output.plots import style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.subject import Subject
from thetahat.tables import trusted_table

_THRESHOLDS, _FEWEST = 25, 15


def _figures(values: Array, counts: Array, threshold: float) -> list[float]:
    """Return the mean excess and the generalised Pareto's shape, each with its standard error."""
    excess, weights = values[values > threshold] - threshold, counts[values > threshold]
    mean, shape = np.average(excess, weights=weights), [np.nan, np.nan]
    with suppress(Error):
        table = trusted_table({"x": excess, "n": weights})
        model = bind(table, ModelSource("x ~ genpareto"), RowOptions(counts="n"))
        found = estimate_one(model, MLE, Options(seed=0))[1]
        if found.status == "ok" and found.covariance is not None:
            shape = [found.point[1], found.covariance.diagonal()[1] ** 0.5]
    return [mean, np.sqrt(np.average((excess - mean) ** 2, weights=weights) / weights.sum()), *shape]


def _panel(title: str, x: Array, figures: Array, level: float, ax: Axes) -> None:
    estimate, reach = figures[0], ndtri((1 + level) / 2) * figures[1]
    ax.fill_between(x, estimate - reach, estimate + reach, **style.BAND)
    style.line(ax, x, estimate, style.FITTED, {"marker": "o", "markersize": 3})
    ax.axvline(x[0], **style.GUIDE)
    style.label(ax, "threshold", title, note=f"from the fitted threshold up; {label(level, 'wald', ' band')}")


def has_peaks(subject: Subject) -> bool:
    return subject.model.exceedances is not None and len(np.unique(_peaks(subject))) >= 2 * _FEWEST


def _peaks(subject: Subject) -> Array:
    """Return the left side, on whose scale the threshold lies."""
    model = subject.model
    assert model.exceedances is not None
    return np.asarray(model.column(model.spec.observations[0].response.value)[0] + model.exceedances.threshold)


def threshold(subject: Subject, *, level: float = 0.95) -> Sheet:
    observed, peaks = Observed.only(subject), subject.model.exceedances
    assert peaks is not None
    values, counts = _peaks(subject), observed.weights
    x = np.linspace(peaks.threshold, np.unique(values)[-_FEWEST - 1], _THRESHOLDS)
    figures = np.array([_figures(values, counts, each) for each in x]).T
    parts = ("mean excess", figures[:2]), ("shape", figures[2:])
    return Sheet([partial(_panel, title, x, own, level) for title, own in parts])
