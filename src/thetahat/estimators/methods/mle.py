"""Maximum likelihood."""

import numpy as np

from thetahat.estimators.base import LIKELIHOOD, Options
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.factors import MOST_DENSE_LEVELS, MOST_SEARCHED, maximise_levels, target_without_levels
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.methods.residuals import Regression, direct_estimates
from thetahat.estimators.optimum.chance import add_chance_gains
from thetahat.estimators.optimum.nonsmooth import maximise_nonsmooth
from thetahat.estimators.optimum.separation import refuse_separation
from thetahat.estimators.optimum.steep_ends import note_steep_ends
from thetahat.estimators.setup import objective_target
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import singular_covariance
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.structure.coefficients import joining_coefficients
from thetahat.starts.guess import Guess
from thetahat.target.base import Target

_ALL_BUT_ONE = 1e-9


def _target(model: Model, found: Guess, options: Options) -> Target:
    if model.structure.effects:
        return Integrated.of(model, found, backend=options.backend).refined_at(found.starts[:, 0]).target
    return objective_target(model, log_likelihood(model), found, options)


def target(model: Model, options: Options, strategy: Strategy) -> Target:
    found = strategy.guess(model, options, False)
    return target_without_levels(model, found, options) or _target(model, found, options)


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    if (solved := by_levels(model, options, strategy)) is not None:
        return solved
    if model.structure.effects:
        flat = joining_coefficients(model.structure, exactly=True)
        integrated = Integrated.of(
            model, strategy.guess(model, options, False), flat=flat, profiled=True, backend=options.backend
        )
        found = integrated.maximise(options, LIKELIHOOD)
    else:
        found = direct_estimates(model, options, strategy.least_squares, unbiased=False)
        found = completed(model, options, strategy, found)
    refuse_separation(model, found)
    return found


def by_levels(model: Model, options: Options, strategy: Strategy, *, unbiased: bool = False) -> Estimates | None:
    """Return the maxima of a model with large factors, unless some series needs the general search."""
    if not model.large_factors():
        return None
    form = model.structure.residual_form(model.counts)
    # A curve's own search solves for the levels at each trial, and is the surer while it can afford to.
    if form and not form.is_linear and not model.large_factors(MOST_DENSE_LEVELS):
        return None
    found = maximise_levels(model, options, lambda own: (strategy.guess(own, options, False), None))
    if found is None or form is None:
        return found
    # An exact fit needs the residuals' own digits.
    if found.having("boundary").any() and model.dimension <= MOST_SEARCHED:
        return None
    for i in np.flatnonzero(found.having("ok")).tolist():
        found[i] = Regression(model.select(np.array([i])), form).from_maximum(found[i], unbiased=unbiased)
    return found


def completed(model: Model, options: Options, strategy: Strategy, direct: Estimates) -> Estimates:
    """Fit the series that failed in `direct` by the general search, which also explains any that has no estimate."""
    if not (gaps := np.flatnonzero(direct.having("failed"))).size:
        return direct
    rest = model if len(gaps) == model.series else model.select(gaps)
    found = maximise_nonsmooth(
        rest, _target(rest, strategy.guess(rest, options, False), options), options, LIKELIHOOD, strategy
    )
    if rest is model:
        return found
    direct.merge(gaps, found)
    return direct


def _check(model: Model, found: Estimates) -> None:
    add_chance_gains(model, found)
    note_steep_ends(model, found)
    if any(each.joint for each in model.spec.observations) and "point" in found.columns:
        # Rounding can make a correlation of all but one look like a maximum.
        is_extreme = (np.abs(np.abs(found.columns["point"]) - 1) < _ALL_BUT_ONE).any(1)
        for i in np.flatnonzero(is_extreme & ~found.having("failed")).tolist():
            if reason := singular_covariance(model.select(np.array([i]))):
                found[i] = found[i].failing(reason)


MLE = Estimator("mle", "maximum likelihood", estimate, "profile", ("search",), check=_check, target=target)
