"""Check that each smooth has enough knots, by fitting its partial residuals on finer bases.

The residuals are pooled in bins first, so the check costs a few passes over the rows and no fit of the model.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.estimators.estimates import Estimate
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.inputs import COUNTS
from thetahat.model.formulas.smooths import Basis, Smooth, smooths_in, with_sizes
from thetahat.model.formulas.splines import Spline, quantile_knots
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.model.likelihood.scores import Scores, scores_of

# No default basis is larger, since a fit costs rows times the square of this. It follows about 50 cycles.
_MOST_KNOTS = 160
_BINS = 1280  # Four between neighbouring knots of the finest basis that is tried.
# A basis is checked against those with so many times its knots. A given size shows what detail the user expects.
_FINER, _FINER_IF_GIVEN = (2, 8), (2, 4)
# A bias of half a standard error takes the coverage of a 95% band to 92%. It must exceed what chance gives by three
# standard deviations too.
_VISIBLE, _BEYOND_CHANCE = 0.5, 3
_NOTHING_LEFT = 0.1  # Pearson's statistic, which is about the rows less the degrees of freedom that are used.
_ROUNDING = 1e-14
_STEADY = 30  # The mean curvature of so many rows is within about a quarter of its expectation.
_SIGNALS = np.exp(np.arange(-6, 60, 0.25))[:, None]  # The variances of a smooth that are tried, over that of its mean.


class _Trial(NamedTuple):
    """A fit to partial residuals: the sum of squares that it leaves, and how many of those chance would remove."""

    squares: float
    df: float


@dataclass(frozen=True)
class _Partials:
    """A smooth's partial residuals `z` at ascending `x`, with the reciprocals of their variances."""

    x: Array
    z: Array
    weights: Array

    @classmethod
    def of(cls, model: Model, smooth: Smooth, scores: Scores, point: Array) -> _Partials:
        basis: Basis = model.memory.state[smooth]
        count = min(len(basis.distinct), _BINS)
        bins, by = basis.ranks * count // len(basis.distinct), model.column(smooth.by)[0]
        counted = by * model.values[COUNTS][0, 0] if model.counts else by
        pulls, sizes = (np.bincount(bins, each, count) for each in (counted * scores.slope, counted * by))
        weights, squares = (np.bincount(bins, counted * by * x, count) for x in (scores.curvature, scores.slope**2))
        if not scores.is_expected:
            rows = np.bincount(bins, counted / np.where(by, by, 1), count).cumsum()
            stretch = np.ceil(rows / rows[-1] * max(min(rows[-1] // _STEADY, count), 1)).astype(int)
            steady = np.maximum(np.bincount(stretch, weights), np.bincount(stretch, squares) / 4)
            weights = sizes * (steady / np.bincount(stretch, sizes).clip(1e-300))[stretch]
        edges = -(-np.arange(count + 1) * len(basis.distinct) // count)
        kept = weights > 1e-12 * weights.max()
        x = (np.add.reduceat(basis.distinct, edges[:-1]) / np.diff(edges))[kept]
        fitted = point[model.slices[smooth.effect]] @ basis.spline.at(x)
        # Scatter beyond the family's, as of overdispersed counts, is no sign of a curve.
        dispersion = max(squares.sum() / weights.sum(), 1)
        return cls(x, fitted + pulls[kept] / weights[kept], weights[kept] / dispersion)

    def fit(self, knots: Array) -> _Trial:
        """Fit a spline, as smooth as gives the highest restricted likelihood."""
        w, spline = self.weights, Spline.of(knots, self.x, self.weights)
        x, rest = (each - np.average(each, weights=w) for each in (self.x, self.z))
        rest = rest - x * (w * x @ rest) / (w * x @ x)
        seen = spline.strengths > 1e-20
        strengths, unit = spline.strengths[seen], spline.at(self.x)[seen] / np.sqrt(spline.strengths[seen, None])
        along = unit @ (w * rest)
        left = 1 / (1 + _SIGNALS * strengths)
        left = left[(np.log(left).sum(1) - left @ along**2).argmax()]
        return _Trial(w @ (rest - ((1 - left) * along) @ unit) ** 2, 1 + (1 - left**2).sum())


def _bias(coarse: _Trial, fine: _Trial) -> float:
    """Return the root mean square bias of the coarse fit in standard errors, or zero if chance explains it."""
    more = fine.df - coarse.df
    excess = coarse.squares - fine.squares - more
    return float(np.sqrt(excess / coarse.df)) if excess > _BEYOND_CHANCE * np.sqrt(2 * max(more, 1)) else 0.0


class Shortfall(NamedTuple):
    """A smooth whose `bias` is visible, and the number of knots that it wants."""

    smooth: Smooth
    bias: float
    wanted: int


def _shortfall(model: Model, smooth: Smooth, partials: _Partials) -> Shortfall | None:
    basis, size = model.memory.state[smooth], model.width(smooth.effect) + 2
    most = min(basis.most, 2 * _MOST_KNOTS)
    trial = cache(lambda count: partials.fit(quantile_knots(basis.distinct, count)))

    def bias_at(count: int) -> float:
        finer = (min(count * factor, most) for factor in (_FINER_IF_GIVEN if smooth.size else _FINER) if count < most)
        return next((bias for each in finer if (bias := _bias(trial(count), trial(each))) > _VISIBLE), 0)

    if len(partials.x) < 3 or not (bias := bias_at(size)):
        return None
    wanted = min(2 * size, most)
    while smooth.size is None and wanted < _MOST_KNOTS and bias_at(wanted):
        wanted = min(2 * wanted, most)
    return Shortfall(smooth, bias, wanted)


def _saturated(model: Model, scores: list[Scores], estimate: Estimate) -> str | None:
    """Say why there is no estimate, if the smooths leave nothing to chance."""
    (line, *others), at = model.spec.observations, estimate.point[None, None]
    is_spent = all((x.slope**2 / x.curvature)[x.curvature > 0].sum() < _NOTHING_LEFT for x in scores)
    if not others and not line.law.discrete and (scale := line.law.in_role("scale", ZERO)).varying:
        noise, location = (np.abs(x).max() for x in model.evaluate([scale, line.law.in_role("location", ZERO)], at))
        if is_spent or noise < _ROUNDING * location:
            return "the fit passes through every row, so nothing measures the noise; lower k, or use fewer smooths"
    if others or not line.law.discrete:
        return None
    (terms,) = model.evaluate([pointwise_log_likelihood(model, line)], at)
    # A search that has failed may have stopped early, once each row was on its own side.
    if (is_spent and terms.sum() > -_NOTHING_LEFT) or (estimate.status == "failed" and terms.min() > np.log(0.5)):
        return message("a smooth separates the outcomes, and predicts every row exactly; use {method}", method="mcmc")
    return None


@np.errstate(all="ignore")
def check_knots(model: Model, estimate: Estimate) -> Model | Estimate:
    """Return the model with more knots where they are wanted and were not given, or else the estimate with notes."""
    smooths, point = smooths_in(model.spec.inputs), estimate.point
    if not np.isfinite(point).all():
        return estimate
    scores = scores_of(model, [each.curved_part for each in smooths], point)
    if not estimate.priors and (reason := _saturated(model, scores, estimate)):
        return replace(estimate, notes=()).failing("no estimate exists: " + reason)
    if estimate.status == "failed":
        return estimate
    partials = {x: _Partials.of(model, x, own, point) for x, own in zip(smooths, scores, strict=True)}
    found = [each for x, own in partials.items() if (each := _shortfall(model, x, own))]
    if free := [each for each in found if each.smooth.size is None and each.wanted <= _MOST_KNOTS]:
        # What one smooth misses shows in the others too, as a missed mean does in a scale.
        worst = max(each.bias for each in free)
        return with_sizes(model, {each.smooth.label: each.wanted for each in free if each.bias > worst / 2})
    sizes, notes = model.memory.sizes, list(map(_too_few, found))
    grown = {each.label: sizes[each.label] for each in smooths if each.label in sizes}
    notes += [f"{label} needed more knots than the default, and has k={size}." for label, size in grown.items()]
    figures = {"knots": dict(sizes)} if sizes else {}
    return replace(estimate, diagnostics=estimate.diagnostics | figures).noting(*notes)


def _too_few(found: Shortfall) -> str:
    smooth = found.smooth
    advice = "raise k, or leave it out" if smooth.size else "give a larger k, or model any jump or cycle by itself"
    return (
        f"{smooth.label} has too few knots for these data: with k={smooth.size or _MOST_KNOTS} it is off by about "
        f"{found.bias:.2g} standard errors, which its band does not show; {advice}."
    )
