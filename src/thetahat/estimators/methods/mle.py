"""Maximum likelihood."""

import numpy as np

from thetahat.estimators.base import LIKELIHOOD, Options
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.methods.residuals import direct_estimates
from thetahat.estimators.optimum.chance import add_chance_gains
from thetahat.estimators.optimum.nonsmooth import maximise_nonsmooth
from thetahat.estimators.optimum.separation import refuse_separation
from thetahat.estimators.setup import objective_target
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.structure.coefficients import normal_coefficients
from thetahat.target.base import Target


def target(model: Model, options: Options, strategy: Strategy) -> Target:
    found = strategy.guess(model, options, False)
    if model.structure.effects:
        return Integrated.of(model, found, backend=options.backend).refined_at(found.starts[:, 0]).target
    return objective_target(model, log_likelihood(model), found, options)


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    if model.structure.effects:
        flat = () if model.spec.dynamics.is_ordered else normal_coefficients(model.structure) or ()
        integrated = Integrated.of(
            model, strategy.guess(model, options, False), flat=flat, profiled=True, backend=options.backend
        )
        found = integrated.maximise(options, LIKELIHOOD)
    else:
        found = direct_estimates(model, options, strategy.least_squares, unbiased=False)
        found = completed(model, options, strategy, found)
    refuse_separation(model, found)
    return found


def completed(model: Model, options: Options, strategy: Strategy, direct: Estimates) -> Estimates:
    """Fit the series that failed in `direct` by the general search, which also explains any that has no estimate."""
    if not (gaps := np.flatnonzero(direct.having("failed"))).size:
        return direct
    rest = model if len(gaps) == model.series else model.select(gaps)
    found = maximise_nonsmooth(rest, target(rest, options, strategy), options, LIKELIHOOD, strategy)
    if rest is model:
        return found
    direct.merge(gaps, found)
    return direct


MLE = Estimator("mle", "maximum likelihood", estimate, "profile", ("search",), check=add_chance_gains, target=target)
