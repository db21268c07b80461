"""A model's posterior with its effects integrated out, for the marginal sampler."""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.estimators.laplace.anchored import Anchored
from thetahat.estimators.laplace.conditional import Conditional, Conditionals
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.kernel.compiled.callback import callback_native
from thetahat.model.bound import Model
from thetahat.model.structure.coefficients import joining_coefficients
from thetahat.samplers.marginal.collapsed import Collapsed
from thetahat.starts.guess import Guess
from thetahat.starts.priors import Priors
from thetahat.target.base import Posterior


def _inner(model: Model, priors: Priors) -> tuple[Expr, ...]:
    """Return the coefficients that can join the effects, with which they would make a funnel if they stayed outside."""
    # Any other prior might add a mode or a kink, and an improper one is probed outside.
    is_mild = {x.parameter.symbol: x.law.normalised(x.parameter.symbol) is x.parameter.symbol for x in priors.each}
    is_mild |= {x.parameter.symbol: True for x in priors.each if x.is_default and x.law.name == "student_t"}
    return tuple(each for each in joining_coefficients(model.structure) if is_mild[each])


def collapsed_of(model: Model, guess: Guess, priors: Priors, backend: str, with_coefficients: bool) -> Collapsed:
    """Return that of one series, or raise NotApplicableError."""
    inner = _inner(model, priors) if with_coefficients else ()
    integrated = Integrated.of(model, guess, priors, sampled=True, flat=inner, backend=backend)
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
    sizes, anchored = (conditionals.size, marginal.step), partial(Anchored, conditionals)
    return Collapsed(
        posterior, model.names, marginal.integrand.is_quadratic, *sizes, conditionals.at, anchored, completed
    )
