"""The posterior mode on the natural scale: no Jacobian enters, whatever coordinates the search uses."""

from dataclasses import replace

from thetahat.arrays import Array
from thetahat.estimators.base import POSTERIOR, Options, loglik_at
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.factors import maximise_levels, target_without_levels
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.objective import led_by_data, posterior, with_priors
from thetahat.estimators.optimum.nonsmooth import maximise_nonsmooth
from thetahat.estimators.setup import objective_target, priors_for
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.starts.guess import Guess, guess
from thetahat.starts.priors import Priors
from thetahat.target.base import Target


def _density(model: Model, found: Guess, priors: Priors, options: Options) -> Target:
    objective = posterior(log_likelihood(model), priors)
    return with_priors(objective_target(model, objective, found, options, priors.laws), model, found)


def _set_up(model: Model, options: Options, strategy: Strategy) -> tuple[Guess, Priors]:
    found = strategy.guess(model, options, True)
    return found, priors_for(model, found, options, for_mode=True)


def _target(model: Model, options: Options, strategy: Strategy) -> Target:
    found, priors = _set_up(model, options, strategy)
    if profiled := target_without_levels(model, found, options, priors):
        return profiled
    if model.structure.effects:
        return Integrated.of(model, found, priors, backend=options.backend).refined_at(found.starts[:, 0]).target
    return _density(model, found, priors, options)


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    found, priors = _set_up(model, options, strategy)
    modes = maximise_levels(
        model, options, lambda x: (found, priors) if model.series == 1 else _set_up(x, options, strategy)
    )
    if model.structure.effects:
        modes = modes or Integrated.of(model, found, priors, backend=options.backend).maximise(options, POSTERIOR)
        logliks = Integrated.of(model, found, backend=options.backend).at(modes.columns["point"])
    else:
        modes = modes or maximise_nonsmooth(
            model, _density(model, found, priors, options), options, POSTERIOR, strategy
        )
        logliks = loglik_at(model, modes.columns["point"])
    return Estimates.from_rows(
        replace(mode, loglik=loglik, priors=described, diagnostics={**mode.diagnostics, "log_posterior": mode.loglik})
        for mode, loglik, described in zip(modes, logliks.tolist(), priors.describe_each(model), strict=True)
    )


def prior_traits(model: Model, options: Options) -> Array:
    return led_by_data(model, guess(model, options.start))


MAP = Estimator(
    "map",
    "maximum a posteriori",
    estimate,
    "profile",
    ("search",),
    uses_priors=True,
    target=_target,
    traits=prior_traits,
)
