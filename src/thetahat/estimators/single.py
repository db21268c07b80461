"""The steps around an estimator that each series gets, whether it is fitted by itself or in a stack."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.calls import Called
from thetahat.errors import DataError, NotApplicableError
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.strategies import Estimator
from thetahat.model.bound import Model
from thetahat.model.formulas.smooths import with_sizes

_NEEDS_EQUATIONS = "sampling weights need mle, or the moments or least squares of a regression, with no group effects"


def _check_calls(model: Model, found: Estimates) -> None:
    """Check any untraced Python functions at the first sound estimate, and at each of the others."""
    if not model.structure.calls or "point" not in found.columns:
        return
    points, is_sound = found.columns["point"], found.having("ok")
    for i in [*np.flatnonzero(is_sound)[:1], *np.flatnonzero(~is_sound & np.isfinite(points).all(1))]:
        for call in model.structure.calls:
            args = model.select(np.array([i])).evaluate(call.args, points[i, None, None])
            assert isinstance(call.op, Called)
            call.op.route.check(args, is_doubtful=not is_sound[i])


def estimate_stack(model: Model, estimator: Estimator, options: Options) -> Estimates:
    """Estimate series that have enough variety, on the model's discretisation as it stands."""
    if model.spec.source.weights and (model.structure.effects or estimator.uses_priors or estimator.name == "reml"):
        raise NotApplicableError(_NEEDS_EQUATIONS)
    found = estimator.run(model, options)
    if model.spec.source.weights and found.having("ok").any() and found[0].covariance is None:
        raise NotApplicableError(_NEEDS_EQUATIONS)
    _check_calls(model, found)
    if model.dependence.is_recursive:
        from thetahat.estimators.refinement import note_first_spreads

        note_first_spreads(model, found)
    return found


def estimate_one(model: Model, estimator: Estimator, options: Options) -> tuple[Model, Estimate]:
    """Estimate one series. Return the model too, since it may have needed a finer discretisation or basis."""
    for reason in estimator.unfit_series(model).values():
        raise DataError(reason)
    (estimate,) = estimate_stack(model, estimator, options)
    if estimate.status == "ok" and not estimate.run and any(each.absent for each in model.spec.classes.values()):
        estimate = replace(estimate, status="boundary")
    if not model.spec.may_approximate:
        return model, estimate
    from thetahat.estimators.refinement import refined

    return refined(model, estimator, options, estimate)


def as_estimated(model: Model, estimate: Estimate) -> Model:
    """Put a model that was bound afresh on the discretisation and the bases that gave this estimate."""
    model = with_sizes(model, estimate.diagnostics.get("knots", {}))
    if not (level := estimate.diagnostics.get("refinement")):
        return model
    from thetahat.model.dynamic.conditions import refined_to

    return refined_to(model, level)
