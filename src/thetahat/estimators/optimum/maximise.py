"""From a target to verified estimates: a regular maximum, a limit with its name, or a reason why there is none."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from thetahat.errors import NotApplicableError, listing
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.optimum.irregular import TIE, ConvergenceCheck, on_natural_scale, without_spurious
from thetahat.estimators.optimum.others import noting_equivalent, with_optima
from thetahat.estimators.optimum.restarts import RestartPolicy
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import has_jumps
from thetahat.optimize.annealing import prepared_for
from thetahat.optimize.newton import Optima
from thetahat.optimize.search import remeasure_wide
from thetahat.target.base import Target

# The root of the optimiser's tolerance, in standard errors: a folded parameter that close to zero is at zero.
_ZERO = 1e-4


def _estimates(target: Target, best: Optima, starts: int) -> Estimates:
    measured = remeasure_wide(target, replace(best, settled=best.regular))
    natural, covariance = on_natural_scale(target, measured.point, measured.factor)
    found = Estimates.of(natural, covariance, best.value.copy(), diagnostics={"starts": starts})
    if any(each.folded for each in target.coordinates.ranges):
        at_zero = target.coordinates.folded & (np.square(natural) < _ZERO**2 * covariance.diagonal(0, 1, 2))
        for i in np.flatnonzero(at_zero.any(1)).tolist():
            limits = dict.fromkeys(compress(target.names, at_zero[i]), 0.0)
            note = f"The best fit is a limit, with {listing(f'{name} at 0' for name in limits)}, the end of the range."
            found[i] = found[i].on_boundary(note, at_zero[i], limits)
    return found


def local_maxima(model: Model, target: Target, options: Options, objective: str) -> Estimates:
    """Return the maximum that each series' best guess leads to."""
    best = RestartPolicy(model, target).single()[:, 0]
    estimates = _estimates(target, best, 1)
    for i in np.flatnonzero(~best.settled).tolist():
        estimates[i] = estimates[i].failing("no maximum was reached")
    return estimates


def maximise(model: Model, target: Target, options: Options, objective: str) -> Estimates:
    """Return each series' verified maximum, with the target's value as `loglik` and the inverse Hessian."""
    if any(has_jumps(each.law) for each in model.spec.observations):
        raise NotApplicableError(
            "an end of a mixture component's support is a parameter, so there is a maximum at nearly every value and "
            + message("the best cannot be verified; fix that end, or use {method}", method="mcmc")
        )
    target = prepared_for(options.search, target, options.seed)
    optima = without_spurious(model, target, RestartPolicy(model, target).first())
    series, alone = np.arange(len(optima.value)), optima.value.shape[1] == 1
    # Of mirror images, rounding should not choose: the earlier start does.
    heights = np.where(optima.regular, optima.value, -np.inf)
    leaders = (slice(None), 0) if alone else (series, (heights >= heights.max(1, keepdims=True) - 1e-7).argmax(1))
    best = optima[leaders]
    clear = best.regular & (best.value >= optima.value.max(1) - TIE)
    estimates = _estimates(target, best, optima.value.shape[1])
    for i in () if alone else np.flatnonzero(clear).tolist():
        estimates[i] = _with_optima(estimates[i], target.one_series(i), optima[i])
    for i in np.flatnonzero(~clear).tolist():
        own = RestartPolicy(model.select(series[i : i + 1]), target.select(series[i : i + 1]))
        estimates[i] = _irregular(own, optima[[i]], objective)
    for i in series.tolist() if model.spec.dynamics.time and not alone else ():
        if estimates[i].status != "failed":
            ended = optima.regular[i] if clear[i] else optima.settled[i]
            points = target.one_series(i).coordinates.natural(optima.point[i, ended][None])[0]
            shortfalls = optima.value[i].max() - optima.value[i, ended]
            estimates[i] = noting_equivalent(estimates[i], target.names, points, shortfalls)
    return estimates


@np.errstate(all="ignore")
def _irregular(policy: RestartPolicy, first: Optima, objective: str) -> Estimate:
    check = ConvergenceCheck(policy.model, policy.target, objective)
    for found in policy.widening(first):
        if (estimate := check.best(found[0])).status != "failed":
            return _with_optima(estimate, policy.target, found[0])
    return estimate


@np.errstate(all="ignore")
def _with_optima(estimate: Estimate, target: Target, optima: Optima) -> Estimate:
    """Add one series' other optima. A point above the estimate that is no smooth optimum is a degenerate spike."""
    assert estimate.loglik is not None
    shortfalls = estimate.loglik - optima.value
    shortfalls[~(optima.regular | (optima.settled & (shortfalls > 0)))] = np.inf
    points = target.coordinates.natural(optima.point[None])[0]
    return with_optima(estimate, target.names, points, shortfalls, optima.regular)
