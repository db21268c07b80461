"""The steps around an estimator that one series gets, whether it is fitted by itself or taken out of a batch."""

from __future__ import annotations

from thetahat.errors import DataError
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.strategies import Estimator
from thetahat.model.bound import Model


def estimate_one(model: Model, estimator: Estimator, options: Options) -> tuple[Model, Estimate]:
    """Estimate one series. Return the model too, since a dynamic one may have needed a finer discretisation."""
    for reason in estimator.unfit_series(model).values():
        raise DataError(reason)
    (estimate,) = estimator.run(model, options)
    if not model.spec.dynamics.is_ordered:
        return model, estimate
    from thetahat.estimators.refinement import refined

    return refined(model, estimator, options, estimate)


def as_estimated(model: Model, estimate: Estimate) -> Model:
    """Put a model that was bound afresh on the discretisation that gave this estimate."""
    if not (level := estimate.diagnostics.get("refinement")):
        return model
    from thetahat.model.dynamic.conditions import refined_to

    return refined_to(model, level)
