"""Plots of quantile residuals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.inference.assessment.residuals import quantile_residuals
from thetahat.inference.assessment.serial import autocorrelations, usual_lags
from thetahat.output.plots import empirical, style
from thetahat.output.plots.canvas import Sheet
from thetahat.output.plots.covariates import Covariate, clock_of, looks_back
from thetahat.output.plots.observed import Observed
from thetahat.output.plots.quantiles import order_band, thinned
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import RoundTicks, logarithmic
from thetahat.output.plots.times import show_dates


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residuals of one response. A count or a censored value gets a random place within its jump.

    `rows` repeats such a row as often as it was counted, as far as there is room, and `weights` make up for the rest.
    """

    observed: Observed

    @cached_property
    def randomised(self) -> bool:
        law = self.observed.observation.law
        return law.discrete or law.atom_at_zero or not self.observed.exact.all()

    @cached_property
    def _copies(self) -> Array:
        counts = self.observed.weights
        copies = counts * min(1, style.MOST_POINTS / counts.sum()) if self.randomised else np.sign(counts)
        return np.ceil(copies).astype(int)

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(len(self._copies)), self._copies)

    @property
    def weights(self) -> Array:
        return self.observed.weights[self.rows] / self._copies[self.rows]

    @cached_property
    def values(self) -> Array:
        return quantile_residuals(self.observed.subject.solution, self.observed.observation, self.rows)

    @cached_property
    def by_row(self) -> tuple[Array, Array]:
        """One residual for each of the model's rows, with shape (1, rows), and a mask of those that have one."""
        found = np.full(len(self._copies), np.nan)
        found[self.rows] = self.values
        return found[None], np.isfinite(found)

    @property
    def name(self) -> str:
        several = len(self.observed.subject.model.spec.observations) > 1
        return f"residual of {self.observed.name}" if several else "quantile residual"

    @property
    def note(self) -> str:
        lost = int((~np.isfinite(self.values)).sum())
        how = "randomised" + " within jumps and censoring intervals" * (not self.observed.exact.all())
        return "; ".join(filter(None, [how * self.randomised, f"{lost:,} outside the support" * bool(lost)]))


def _trend(x: Array, z: Array, weights: Array) -> tuple[Array, Array]:
    """A Gaussian kernel's running mean, by rank, so that it is equally steady where the points are sparse."""
    order = np.argsort(x, kind="stable")
    ranks = (np.searchsorted(x[order], x[order]) + np.searchsorted(x[order], x[order], "right")) / (2 * len(x))
    places = style.evenly(len(x), 60)
    kernel = weights[order] * np.exp(-0.5 * ((ranks[places, None] - ranks) / (0.4 * len(x) ** -0.2)) ** 2)
    return x[order][places], kernel @ z[order] / kernel.sum(1)


def _against(residuals: Residuals, x: str | None, ax: Axes) -> None:
    observed, z = residuals.observed, residuals.values
    shown = np.flatnonzero(np.isfinite(z))
    shown = shown[style.some_rows(z[shown])]
    rows, labels = residuals.rows[shown], tuple[str, ...]()
    if x is not None:
        covariate = Covariate.of(observed, x)
        along, name, labels = covariate.values[rows], x, covariate.labels
    else:
        along, name = observed.per_trial(observed.centres(rows), rows)
        name = f"fitted {name}"
        if looks_back(observed) or not np.ptp(along) > 0:
            clock = clock_of(observed)
            along, name = (clock.values[rows], clock.name) if clock else (rows + 1.0, "row")
            if clock and clock.calendar:
                show_dates(ax, clock.calendar)
    ax.axhline(0, **style.GUIDE)
    for height in (-1.96, 1.96):
        ax.axhline(height, **style.GUIDE, linestyle=(0, (1, 2)))
    if labels:
        along = along + np.random.default_rng(0).uniform(-0.18, 0.18, len(along))
        style.name_columns(ax, labels)
    elif len(shown) >= 50:
        ax.plot(*_trend(along, z[shown], residuals.weights[shown]), **style.FITTED)
    style.dots(ax, along, z[shown])
    if name.startswith("fitted ") and along.min() > 0 and along.max() > 8 * np.median(along):
        logarithmic(ax, "x", *style.padded(along.min(), along.max(), log=True))
    style.label(ax, name, residuals.name, note=residuals.note)


def normal_qq(residuals: Residuals, ax: Axes) -> None:
    z, p = empirical.estimate(residuals.values, residuals.values, residuals.weights).positions()
    shown = thinned(p)
    z, p = z[shown], p[shown]
    style.dots(ax, ndtri(p), z)
    some = p[thinned(p, 80)]
    band = ax.fill_between(ndtri(some), *map(ndtri, order_band(some, residuals.weights.sum())), **style.BAND)
    ax.plot(ndtri(some), ndtri(some), **style.DIAGONAL)
    style.label(ax, "normal quantile", residuals.name, note=residuals.note)
    style.legend(ax, [(band, "95% pointwise")], "upper left")


def _autocorrelation(residuals: Residuals, lags: int, ax: Axes) -> None:
    z, seen = residuals.by_row
    (found,), pairs = autocorrelations(residuals.observed.subject.model, z, seen, lags)
    steps, noise = np.arange(1, lags + 1), 1.96 * np.sqrt(pairs / (seen.sum() * (seen.sum() + 2)))
    ax.fill_between(np.c_[steps - 0.5, steps + 0.5].ravel(), -noise.repeat(2), noise.repeat(2), **style.BAND)
    ax.vlines(steps, 0, found, color=style.INK, linewidth=1.5 if lags <= 80 else 0.6)
    ax.axhline(0, **style.GUIDE)
    ax.xaxis.set_major_locator(RoundTicks(7, whole=True))
    note = style.notes("the band holds 95% for independent rows", residuals.note)
    style.label(ax, "lag, in rows", f"autocorrelation of the {residuals.name}", note=note)


def residual_acf(subject: Subject, *, lags: int | None = None, response: str | None = None) -> Sheet:
    """The autocorrelation of the residuals along the rows, within each series."""
    lags = max(usual_lags(subject.model), 1) if lags is None else lags
    if not 1 <= lags < max(subject.model.rows, 2):
        raise ModelError(f"lags must be from 1 to {subject.model.rows - 1:,}, not {lags!r}")
    return Sheet([partial(_autocorrelation, Residuals(each), lags) for each in Observed.each(subject, response)])


def residuals(subject: Subject, *, x: str | None = None, response: str | None = None) -> Sheet:
    """The residuals against the fitted value, or against any column `x`."""
    return Sheet([partial(_against, Residuals(each), x) for each in Observed.each(subject, response)])
