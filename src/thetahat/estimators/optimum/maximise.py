"""From a target to verified estimates: a regular maximum, a limit with its name, or a reason why there is none."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from thetahat.algebra.expr import SYMBOL
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError, listing
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import DIAGNOSTIC, Estimate, Estimates
from thetahat.estimators.objective import with_declared_starts
from thetahat.estimators.optimum.irregular import TIE, ConvergenceCheck, on_natural_scale, without_spurious
from thetahat.estimators.optimum.margins import with_edges
from thetahat.estimators.optimum.others import in_order, note_unfinished, with_optima, within_a_turn
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import has_jumps
from thetahat.optimize.annealing import prepared_for
from thetahat.optimize.descents import remeasure_wide
from thetahat.optimize.newton import Optima
from thetahat.optimize.search import Search, descend, descend_by_parts, past_ends, search
from thetahat.starts.candidates import is_explosive, without_explosive
from thetahat.target.base import Target

# The root of the optimiser's tolerance, in standard errors: a folded parameter that close to zero is at zero.
_ZERO = 1e-4
_EXPLOSIVE = (
    "no maximum could be verified: the {} rises on into values at which the recursion magnifies its own errors, as "
    "with a moving-average weight beyond -1 or 1. Keep such a weight inside with a 'require' line"
)


def _estimates(target: Target, best: Optima, starts: Array | int) -> Estimates:
    measured = remeasure_wide(target, replace(best, settled=best.regular))
    natural, covariance = on_natural_scale(target, measured.point, measured.factor)
    found = Estimates.of(natural, covariance, best.value.copy(), diagnostics={"other_optima": []})
    found.columns[f"{DIAGNOSTIC}starts"] = starts + np.zeros(len(natural))
    if any(each.folded for each in target.coordinates.ranges):
        at_zero = target.coordinates.folded & (np.square(natural) < _ZERO**2 * covariance.diagonal(0, 1, 2))
        for i in np.flatnonzero(at_zero.any(1)).tolist():
            limits = dict.fromkeys(compress(target.names, at_zero[i]), 0.0)
            note = f"The best fit is a limit, with {listing(f'{name} at 0' for name in limits)}, the end of the range."
            found[i] = found[i].on_boundary(note, at_zero[i], limits)
    return found


def local_maxima(model: Model, target: Target, options: Options, objective: Objective) -> Estimates:
    """Return the maximum that each series' best guess leads to."""
    from_best = target.proposing(starts=target.proposer.starts[:, :1], unimodal=True)
    best = descend(with_edges(from_best, model)).optima[:, 0]
    estimates = _estimates(target, best, 1)
    for i in np.flatnonzero(~best.settled).tolist():
        estimates[i] = estimates[i].failing("no maximum was reached")
    return estimates


def _has_one_maximum(model: Model, target: Target) -> bool:
    """Whether even an irregular maximum is the only one. An end that a shape moves has a spike of its own."""
    family = model.structure.family
    if family is None or not (target.proposer.unimodal and family.unimodal) or family.follows_clusters:
        return False
    return all(end.op is SYMBOL or not end.varying for end in family.support())


def _searched(model: Model, target: Target) -> Search:
    if target.proposer.unimodal:
        found = descend_by_parts(target)
    else:
        found = past_ends(target, search(with_declared_starts(target, model)))
    optima = without_spurious(model, target, in_order(model, target, within_a_turn(model, target, found.optima)))
    if model.dependence.feeds_back:
        optima = without_explosive(model, optima, model.at(target.coordinates.natural(optima.point)))
    return replace(found, optima=optima)


def maximise(model: Model, target: Target, options: Options, objective: Objective) -> Estimates:
    """Return each series' verified maximum, with the target's value as `loglik` and the inverse Hessian."""
    if any(has_jumps(each.law) for each in model.spec.observations):
        raise NotApplicableError(
            "an end of a mixture component's support is a parameter, so there is a maximum at nearly every value and "
            + message("the best cannot be verified; fix that end, or use {method}", method="mcmc")
        )
    target = prepared_for(options.search, with_edges(target, model), options.seed)
    found = _searched(model, target)
    optima, series = found.optima, np.arange(target.series)
    best = optima[:, 0] if optima.value.shape[1] == 1 else optima[series, optima.regular.argmax(1)]
    clear = best.regular & (best.value >= optima.value.max(1) - TIE)
    estimates = _estimates(target, best, found.starts)
    for i in np.flatnonzero(clear & (np.isfinite(optima.value).sum(1) > 1)).tolist():
        estimates[i] = _with_optima(estimates[i], model.select(series[i : i + 1]), target.one_series(i), optima[i])
    if (unclear := np.flatnonzero(~clear)).size:
        estimates.merge(unclear, _irregular(model.select(unclear), target.select(unclear), optima[unclear], objective))
    note_unfinished(estimates, found.unfinished)
    return estimates


@np.errstate(all="ignore")
def _irregular(model: Model, target: Target, optima: Optima, objective: Objective) -> Estimates:
    """Classify the series whose highest point is no smooth maximum, after a search if they have had none."""

    def classified(i: int, own: Optima) -> Estimate:
        one, alone = model.select(np.array([i])), target.one_series(i)
        estimate = ConvergenceCheck(one, alone, objective).best(own)
        if estimate.status != "failed":
            return _with_optima(estimate, one, alone, own)
        if model.dependence.feeds_back and is_explosive(one, one.at(estimate.point[None, None])).any():
            return replace(estimate, notes=(_EXPLOSIVE.format(objective), *estimate.notes[1:]))
        return estimate

    if not target.proposer.unimodal:
        return Estimates.from_rows(classified(i, optima[i]) for i in range(target.series))
    found = Estimates.blank(target.series)
    for i in np.flatnonzero(optima.settled.all(1) & _has_one_maximum(model, target)).tolist():
        found[i] = classified(i, optima[i])
    if (rest := np.flatnonzero(found.having("failed"))).size:
        wider = _searched(model.select(rest), target.select(rest).doubted()).optima
        for k, i in enumerate(rest.tolist()):
            found[i] = classified(i, wider[k])
    return found


@np.errstate(all="ignore")
def _with_optima(estimate: Estimate, model: Model, target: Target, optima: Optima) -> Estimate:
    """Add one series' other optima. A point above the estimate that is no smooth optimum is a degenerate spike."""
    assert estimate.loglik is not None
    shortfalls = estimate.loglik - optima.value
    shortfalls[~(optima.regular | (optima.settled & (shortfalls > -TIE)))] = np.inf
    points = target.coordinates.natural(optima.point[None])[0]
    return with_optima(estimate, model, points, shortfalls, optima.regular)
