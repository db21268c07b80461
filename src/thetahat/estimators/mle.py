"""Maximum likelihood."""

from collections.abc import Sequence

import numpy as np

from thetahat.estimators.base import Estimate, Estimator, Options
from thetahat.estimators.chance import with_chance_gains
from thetahat.estimators.kinks import maximise_past_corners
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.residuals import direct_estimates
from thetahat.estimators.separation import refusing_separation
from thetahat.estimators.setup import checked_guess, objective_target
from thetahat.model.bound import Model
from thetahat.model.likelihood import log_likelihood
from thetahat.target.base import Target


def target(model: Model, options: Options) -> Target:
    if model.structure.effects:
        return Integrated.of(model, checked_guess(model, options)).target
    return objective_target(model, log_likelihood(model), options)


def estimate(model: Model, options: Options) -> list[Estimate]:
    if model.structure.effects:
        return refusing_separation(
            model, Integrated.of(model, checked_guess(model, options)).maximise(options, "likelihood")
        )
    direct = [None] * model.series if model.structure.is_plain else direct_estimates(model, options, unbiased=False)
    found = refusing_separation(model, completed(model, options, direct))
    return with_chance_gains(model, found) if options.thorough else found


def completed(model: Model, options: Options, direct: Sequence[Estimate | None]) -> list[Estimate]:
    """Fill the gaps by the general search, which also finds the reason where there is no estimate."""
    gaps = np.flatnonzero([each is None for each in direct])
    rest = model.select(gaps) if 0 < len(gaps) < model.series else model
    found = iter(maximise_past_corners(rest, target(rest, options), options, "likelihood") if len(gaps) else ())
    return [each or next(found) for each in direct]


MLE = Estimator("mle", "maximum likelihood", estimate, "profile", ("search",), target=target)
