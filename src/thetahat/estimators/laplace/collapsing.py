"""A model's posterior with its effects integrated out, for the marginal sampler."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditional, Conditionals
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.kernel.compiled.callback import callback_native
from thetahat.model.bound import Model
from thetahat.samplers.marginal.collapsed import Collapsed
from thetahat.starts.guess import Guess
from thetahat.starts.priors import Priors
from thetahat.target.base import Posterior


def collapsed_of(model: Model, guess: Guess, priors: Priors, backend: str) -> Collapsed:
    """Return that of one series, or raise NotApplicableError."""
    integrated = Integrated.of(model, guess, priors, sampled=True, backend=backend)
    (marginal,), outer, target = integrated.marginals, integrated.outer, integrated.with_all_starts()
    improper = outer.places_of(x.parameter.symbol for x in priors.each if not (x.law.proper or x.parameter.latent))
    conditionals = Conditionals(marginal)

    def completed(conditional: Conditional, noise: Array) -> Array:
        found = np.empty((noise.shape[0] * noise.shape[1], len(model.names)))
        found[:, integrated.places] = target.coordinates.natural(conditional.points[None])[0].repeat(noise.shape[1], 0)
        for block, draws in conditional.effects(noise).items():
            found[:, model.slices[block]] = draws[0]
        return found

    posterior = Posterior(
        **vars(target),
        native=lambda *_: callback_native(target.kernel, target.dimension),
        improper=tuple(improper.tolist()),
    )
    is_exact = marginal.integrand.is_quadratic
    return Collapsed(posterior, model.names, conditionals.size, is_exact, marginal.step, conditionals.at, completed)
