"""The posterior mode on the natural scale: no Jacobian enters, whatever coordinates the search uses."""

from dataclasses import replace

import numpy as np

from thetahat.estimators.base import Estimate, Estimator, Options, loglik_at
from thetahat.estimators.kinks import maximise_past_corners
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.setup import guess_and_priors, mode_target
from thetahat.model.bound import Model
from thetahat.target.base import Target


def _target(model: Model, options: Options) -> Target:
    if model.structure.effects:
        return Integrated.of(model, *guess_and_priors(model, options, for_mode=True)).target
    return mode_target(model, options)[0]


def estimate(model: Model, options: Options) -> list[Estimate]:
    if model.structure.effects:
        found, priors = guess_and_priors(model, options, for_mode=True)
        modes = Integrated.of(model, found, priors).maximise(options, "posterior density")
        logliks = Integrated.of(model, found).at(np.array([mode.point for mode in modes]))
    else:
        target, priors = mode_target(model, options)
        modes = maximise_past_corners(model, target, options, "posterior density")
        logliks = loglik_at(model, np.array([mode.point for mode in modes]))
    return [
        replace(mode, loglik=loglik, priors=described, diagnostics={**mode.diagnostics, "log_posterior": mode.loglik})
        for mode, loglik, described in zip(modes, logliks.tolist(), priors.describe_each(model), strict=True)
    ]


MAP = Estimator("map", "maximum a posteriori", estimate, "profile", ("search",), uses_priors=True, target=_target)
