"""Restricted likelihood (Patterson and Thompson 1971), whose variances allow for the coefficients' estimation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import ZERO, Expr
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.laplace.refining import points_of
from thetahat.estimators.laplace.restricted import Restricted, restricted
from thetahat.estimators.optimum.maximise import maximise
from thetahat.estimators.optimum.separation import refuse_separation
from thetahat.estimators.setup import objective_target
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.structure import Structure
from thetahat.model.structure.coefficients import normal_coefficients, predictor_coefficients
from thetahat.target.base import Target

RESTRICTED_LIKELIHOOD = Objective("restricted likelihood")


_NOT_NORMAL = (
    "reml needs normal errors with no censoring, normal group effects, and a mean that is linear in the effects and in "
    "some coefficients. Other families may have smooths and processes, but no group effects; mle can fit this model"
)


_UNBOUNDED = (
    "reml has no maximum here: as the weight of a state's past nears 1, its flat first value takes the place of a "
    "coefficient. Use mle, or give that value a law, as in initial(x) ~ normal(mu, tau/sqrt(1 - phi^2))"
)


def _has_free_weights(chain: Chain, state: Expr) -> bool:
    return not chain.first.proper and derivative(chain.in_role("location", ZERO), state).varying


def integrated_coefficients(structure: Structure) -> tuple[Expr, ...]:
    found = normal_coefficients(structure)
    # With group effects, coefficients at the joint mode are biased where those of mle are not.
    if found is None and structure.effects and {*structure.effects} <= {*structure.bases, *structure.processes}:
        found = predictor_coefficients(structure)
    if found is None or not (found or structure.effects):
        raise NotApplicableError(_NOT_NORMAL)
    if found and any(isinstance(x.prior, Chain) and _has_free_weights(x.prior, x.symbol) for x in structure.processes):
        raise NotApplicableError(_UNBOUNDED)
    return found


def _parts(model: Model, options: Options, strategy: Strategy) -> tuple[Integrated | None, Model, Target]:
    inner, found = integrated_coefficients(model.structure), strategy.guess(model, options, False)
    if not model.structure.effects and (model.dependence.is_ordered or not model.large_factors()):
        return None, *restricted(model, objective_target(model, log_likelihood(model), found, options), inner)
    if model.dependence.is_ordered and inner:
        integrated = Integrated.of(model, found, backend=options.backend)
        return integrated, *restricted(integrated.outer, integrated.with_starts(), inner)
    integrated = Integrated.of(model, found, flat=inner, backend=options.backend)
    return integrated, integrated.outer, integrated.with_starts()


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
    if integrated and rest is integrated.outer:
        found = integrated.maximise(options, RESTRICTED_LIKELIHOOD, target)
        refuse_separation(model, found)
        return found
    found = maximise(rest, target, options, RESTRICTED_LIKELIHOOD)
    with np.errstate(all="ignore"):
        rows = (_with_coefficients(each, target.one_series(i)) for i, each in enumerate(found))
        return Estimates.from_rows(integrated.with_effects(x, i) if integrated else x for i, x in enumerate(rows))


REML = Estimator(
    "reml", "restricted maximum likelihood", estimate, "profile", target=lambda *arguments: _parts(*arguments)[2]
)
