"""From a target to verified estimates: a regular maximum, a limit with its name, or a reason why there is none."""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter

import numpy as np

from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Estimate, Options
from thetahat.estimators.climbs import Plan
from thetahat.estimators.irregular import TIE, Judge, on_natural_scale, without_mirages
from thetahat.estimators.optima import with_optima
from thetahat.estimators.twins import noting_twin
from thetahat.estimators.wide import in_full
from thetahat.model.bound import Model
from thetahat.model.degeneracy import has_jumps
from thetahat.optimize.annealing import prepared_for
from thetahat.optimize.newton import Peaks
from thetahat.target.base import Target


def maximise(
    model: Model, target: Target, options: Options, objective: str = "likelihood", *, rugged: bool = False
) -> list[Estimate]:
    """Each estimate's `loglik` is the target's value, and its covariance the inverse curvature.

    A `rugged` objective may have rival optima where the likelihood would not, and always gets the full search.
    """
    if any(has_jumps(each.law) for each in model.blueprint.observations):
        raise NotApplicableError(
            "an end of a mixture component's support is a parameter, so there is a maximum at nearly every value and "
            'the best cannot be verified; fix that end, or use method="mcmc"'
        )
    target = prepared_for(options.search, target, options.seed) if options.thorough else target
    plan = Plan(model, target, rugged)
    peaks = without_mirages(model, target, plan.first()) if options.thorough else plan.single()
    series, alone = np.arange(len(peaks.value)), peaks.value.shape[1] == 1
    # Of mirror images, rounding should not choose: the earlier start does.
    heights = np.where(peaks.regular, peaks.value, -np.inf)
    leaders = (slice(None), 0) if alone else (series, (heights >= heights.max(1, keepdims=True) - 1e-7).argmax(1))
    best = peaks.map(itemgetter(leaders))
    clear = best.regular & (best.value >= peaks.value.max(1) - TIE) if options.thorough else best.settled
    measured = in_full(target, replace(best, settled=best.regular))
    natural, covariance = on_natural_scale(target, measured.point, measured.factor)
    diagnostics = {"starts": peaks.value.shape[1]}
    estimates = [
        Estimate(*row, diagnostics=diagnostics) for row in zip(natural, covariance, best.value.tolist(), strict=True)
    ]
    for i in () if alone else np.flatnonzero(clear):
        estimates[i] = _with_optima(estimates[i], target.one_series(int(i)), peaks.map(itemgetter(i)))
    for i in np.flatnonzero(~clear):
        if not options.thorough:
            estimates[i] = estimates[i].failing("no maximum was reached")
            continue
        own = Plan(model.select(series[i : i + 1]), target.select(series[i : i + 1]), rugged)
        estimates[i] = _judged(own, peaks.map(itemgetter([i])), objective)
    for i in series if model.blueprint.dynamics.time and not alone else ():
        if estimates[i].status != "failed":
            ended = peaks.regular[i] if clear[i] else peaks.settled[i]
            rivals = target.select(series[i : i + 1]).coordinates.natural(peaks.point[i, ended][None])[0]
            estimates[i] = noting_twin(estimates[i], target.names, rivals, peaks.value[i].max() - peaks.value[i, ended])
    return estimates


@np.errstate(all="ignore")
def _judged(plan: Plan, first: Peaks, objective: str) -> Estimate:
    judge = Judge(plan.model, plan.target, objective, plan.rugged)
    for found in plan.widening(first):
        if (estimate := judge.best(found.map(itemgetter(0)))).status != "failed":
            return _with_optima(estimate, plan.target, found.map(itemgetter(0)))
    return estimate


@np.errstate(all="ignore")
def _with_optima(estimate: Estimate, target: Target, peaks: Peaks) -> Estimate:
    """For one series. An optimisation that ended above the estimate, at no smooth optimum, is on a degenerate spike."""
    assert estimate.loglik is not None
    shortfalls = estimate.loglik - peaks.value
    shortfalls[~(peaks.regular | (peaks.settled & (shortfalls > 0)))] = np.inf
    points = target.coordinates.natural(peaks.point[None])[0]
    return with_optima(estimate, target.names, points, shortfalls, peaks.regular)
