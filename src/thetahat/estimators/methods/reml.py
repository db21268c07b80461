"""Restricted maximum likelihood, whose variances allow for the coefficients having been estimated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.laplace.refining import points_of
from thetahat.estimators.laplace.restricted import Restricted, integrated_coefficients, restricted
from thetahat.estimators.optimum.maximise import maximise
from thetahat.estimators.setup import objective_target
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.target.base import Target

RESTRICTED_LIKELIHOOD = Objective("restricted likelihood")


def _parts(model: Model, options: Options, strategy: Strategy) -> tuple[Integrated | None, Model, Target]:
    integrated_coefficients(model.structure)
    found = strategy.guess(model, options, False)
    if not model.structure.effects:
        return None, *restricted(model, model, objective_target(model, log_likelihood(model), found, options))
    integrated = Integrated.of(model, found)
    return integrated, *restricted(model, integrated.outer, integrated.with_starts())


def _with_coefficients(found: Estimate, target: Target) -> Estimate:
    """Add their generalised least squares. They are independent of the variances' estimates, to first order."""
    kernel = target.kernel
    assert isinstance(kernel, Restricted) and isinstance(found.covariance, np.ndarray)
    _, centre, axes = kernel.solved(points_of(target, found.point[None, None]))
    inner, size = kernel.inner, len(kernel.inner)
    point, covariance = np.empty(size), np.zeros((size, size))
    point[inner], point[~inner] = centre[0, 0], found.point
    covariance[np.ix_(inner, inner)], covariance[np.ix_(~inner, ~inner)] = axes[0, 0] @ axes[0, 0].T, found.covariance
    held = np.isnan(covariance.diagonal())
    return replace(found, point=point, covariance=np.where(held | held[:, None], np.nan, covariance))


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    integrated, rest, target = _parts(model, options, strategy)
    found = maximise(rest, target, options, RESTRICTED_LIKELIHOOD)
    with np.errstate(all="ignore"):
        rows = (_with_coefficients(each, target.one_series(i)) for i, each in enumerate(found))
        return Estimates.from_rows(integrated.with_effects(x, i) if integrated else x for i, x in enumerate(rows))


REML = Estimator(
    "reml", "restricted maximum likelihood", estimate, "profile", target=lambda *arguments: _parts(*arguments)[2]
)
