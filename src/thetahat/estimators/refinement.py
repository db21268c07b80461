"""Check a model's discretisation and bases at the estimate, and fit again on finer ones while that would move it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat import progress
from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.estimators.base import Options, loglik_at
from thetahat.estimators.discrete import check_limits
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.knots import check_knots
from thetahat.estimators.regions import check_regions
from thetahat.estimators.strategies import Estimator
from thetahat.estimators.substeps import check_substeps, has_short_spans, interpolated
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.dynamic.conditions import Accuracy, refined_to
from thetahat.model.dynamic.description import REFINEMENT
from thetahat.model.formulas.smooths import smooths_in
from thetahat.model.latent.trees import large_points
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.precision.covariance import times
from thetahat.starts.dynamic import misses_the_pattern

# Shifts in standard errors: one not worth a finer fit, one worth a note, and one that voids it. They add 0.04%, 1% and
# 100% to the mean squared error.
_NEGLIGIBLE, _NOTABLE, _RUINOUS = 0.02, 0.1, 1.0
_DRAWS = 4
# A judgement: a first spread this many times above or below the median is more often a mistake of units than real.
_FAR = 5
_MISSED = message(
    "The solution misses much of a pattern in the data. Either the equations do not suit them, or a better fit lies "
    "beyond the search; look at the plot, and try {start}."
)
_BETWEEN = (
    "The posterior has separate modes or a curved ridge, so its mean fits the data far worse than its draws do; rely "
    "on the draws and the intervals. If two modes mirror each other, keep one with a 'require' line."
)
# Far beyond the scatter within one mode: a mean this far below all draws tried lies between modes.
_VALLEY = 20


def _some_draws(estimate: Estimate) -> Array:
    assert estimate.run is not None
    draws = estimate.run.draws.reshape(-1, len(estimate.point))
    return draws[:: max(len(draws) // _DRAWS, 1)]


def _about_fit(model: Model, estimate: Estimate) -> tuple[str, ...]:
    if estimate.run is not None:
        points = np.vstack([estimate.point, _some_draws(estimate)])
        mean, *others = loglik_at(model, points)
        if not mean > min(others) - _VALLEY:
            return (_BETWEEN,)
    return (_MISSED,) * misses_the_pattern(model, estimate.point[None, None])


def _scores(model: Model, points: Array) -> Array:
    likelihood, symbols = log_likelihood(model), model.structure.symbols
    slopes = evaluate_all(gradient(likelihood.expr, symbols), {**likelihood.values, **model.at(points[None])})
    scores = np.empty(points.shape)
    for each, slope in zip(symbols, slopes, strict=True):
        scores[None, :, model.slices[each]] = slope
    return scores


def _shift(coarse: Model, fine: Model, estimate: Estimate) -> float:
    """Return the length, in standard errors, of a Newton step from the estimate on the finer likelihood."""
    points, covariance = estimate.point[None], estimate.covariance
    if estimate.run is not None:
        draws = estimate.run.draws.reshape(-1, points.shape[1])
        points, covariance = _some_draws(estimate), np.cov(draws.T).reshape(points.shape[1], -1)
    with np.errstate(all="ignore"):
        change = _scores(fine, points) - _scores(coarse, points)
        squared = np.vecdot(times(change, covariance if covariance is not None else np.eye(0)), change).mean()
    return float(np.sqrt(abs(squared))) if np.isfinite(squared) else np.inf


@np.errstate(all="ignore")
def note_first_spreads(model: Model, found: Estimates) -> None:
    """Warn of a recursive variance that starts in the wrong units, which biases its weights towards forgetting."""
    if not (fitted := np.flatnonzero(~found.having("failed"))).size:
        return
    scales = [each.law.in_role("scale", ZERO) for each in model.spec.observations]
    far: dict[int, float] = {}
    for scale in model.select(fitted).evaluate([x for x in scales if x.axis], found.columns["point"][fitted, None]):
        ratios = np.broadcast_to(scale[:, 0, 0] / np.median(scale[:, 0], axis=1), fitted.shape)
        far = {i: x for i, x in zip(fitted.tolist(), ratios, strict=True) if not 1 / _FAR < x < _FAR} | far
    for i, ratio in far.items():
        found[i] = found[i].noting(
            f"The spread in the first row is {ratio:.2g} times its usual size, which can bias the estimates; "
            "check that each initial(...) is in the units of the data."
        )


def _again(finer: Model, model: Model, estimator: Estimator, options: Options, coarse: Estimate) -> Estimate:
    """Fit the finer model. A verified maximum in the same parameters is only followed, which is far cheaper."""
    if finer.names != model.names:
        if has_short_spans(model) and coarse.status != "failed":
            point = interpolated(coarse.point, model, finer)
            options = replace(options, start=dict(zip(finer.names, point.tolist(), strict=True)))
        return estimator.run(finer, options)[0]
    if coarse.status != "failed" and coarse.run is None:
        options = replace(options, start=dict(zip(finer.names, coarse.point.tolist(), strict=True)))
    if coarse.status != "ok" or coarse.run is not None or finer.structure.effects or finer.spec.discrete:
        return estimator.run(finer, options)[0]
    (followed,) = estimator.refit(finer, options)
    diagnostics = coarse.diagnostics | followed.diagnostics
    return replace(followed, notes=followed.notes or coarse.notes, diagnostics=diagnostics)


def _check_discretisation(accuracy: Accuracy, model: Model, estimate: Estimate) -> Model | Estimate:
    level, last = model.memory.state.get(REFINEMENT, 0), len(accuracy.levels) - 2

    def shift_at(level: int) -> float:
        return _shift(refined_to(model, level), refined_to(model, level + 1), estimate)

    failed = estimate.status == "failed"
    # A coarse solution can hide a maximum, which one finer level then shows.
    if failed and (level or estimate.run is not None):
        doubt = "" if accuracy.is_near_rounding else f". It may be that {accuracy.advice}"
        return replace(estimate, notes=(estimate.notes[0] + doubt, *estimate.notes[1:]))
    if failed or ((shift := shift_at(level)) > _NEGLIGIBLE and level < last):
        enough = (each for each in range(level + 1, last) if failed or shift_at(each) <= _NEGLIGIBLE)
        return refined_to(model, next(enough, last))
    figures = {"refinement": level, "discretisation_shift": shift}
    estimate = replace(estimate, diagnostics=estimate.diagnostics | figures)
    text = f"{accuracy.subject} may have moved this estimate by {shift:.2g} standard errors; {accuracy.advice}"
    # An exact fit has no standard errors worth the name to measure by.
    if shift > _RUINOUS and not accuracy.is_near_rounding:
        return estimate.failing(text)
    if shift > _RUINOUS:
        text = f"{accuracy.subject} exceeds the noise, so the standard errors are too small; {accuracy.advice}"
    notes = (f"{text[0].upper()}{text[1:]}.",) * (shift > _NOTABLE)
    return estimate.noting(*notes, *_about_fit(model, estimate))


def _checks(model: Model) -> Iterator[Callable[[Model, Estimate], Model | Estimate]]:
    """Yield a check for each approximation. It returns a finer model, or else the estimate with what it found."""
    if accuracy := next((each for each in model.spec.inputs if isinstance(each, Accuracy)), None):
        yield partial(_check_discretisation, accuracy)
    if smooths_in(model.spec.inputs):
        yield check_knots
    if large_points(model):
        yield check_regions
    if model.spec.discrete:
        yield check_limits
    if has_short_spans(model):
        yield check_substeps


def refined(model: Model, estimator: Estimator, options: Options, estimate: Estimate) -> tuple[Model, Estimate]:
    """Return the first model whose approximations are all fine enough, and its estimate."""
    for check in _checks(model):
        if isinstance(checked := check(model, estimate), Model):
            with progress.notice("Refining an approximation"):
                return refined(checked, estimator, options, _again(checked, model, estimator, options, estimate))
        estimate = checked
    return model, estimate
