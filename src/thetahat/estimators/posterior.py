"""A model's posterior as a sampler's target, with what the model declares about its levels and its symmetries."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.centring import centred_ranges, data_shares, effect_scales, pooled_blocks, shares_at
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.objective import Workload, may_be_multimodal, posterior, posterior_of, with_parts, with_priors
from thetahat.families import numeric
from thetahat.families.base import expressions_in
from thetahat.families.mixtures import Mixture
from thetahat.kernel.base import of_series
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood, log_likelihood
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.reflections import Reflection
from thetahat.samplers.starting import unsearchable
from thetahat.solvers.lattice import unit_points
from thetahat.starts.guess import Guess
from thetahat.starts.priors import Priors
from thetahat.target.base import Mirror, Posterior


def _reflected(model: Model, reflection: Reflection, parameters: Array) -> tuple[Array, Array]:
    *images, log_jacobian = model.evaluate([*reflection.change.values(), reflection.log_jacobian], parameters[None])
    found = parameters.copy()
    for each, image in zip(reflection.change, images, strict=True):
        found[None, :, model.slices[each]] = image
    return found, np.ravel(log_jacobian)


@dataclass(frozen=True)
class ModelHierarchy:
    """The `Hierarchy` of a model. Its methods take the target of one of its series."""

    model: Model
    guess: Guess
    priors: Priors
    job: Workload
    in_order: bool = True

    @cached_property
    def _likelihood(self) -> Likelihood:
        return log_likelihood(self.model)

    @cached_property
    def _ranges(self) -> tuple[Bijector, ...]:
        return self.model.structure.bijectors(self.priors.laws, True, self.in_order)

    @cached_property
    def levels(self) -> Array:
        found, firsts = np.full(len(self.model.names), -1), dict[str | Expr, int]()
        for block in pooled_blocks(self.model.structure):
            part = self.model.slices[block.symbol]
            found[part] = firsts.setdefault(block.symbol.axis or block.symbol, part.start) + np.arange(len(found[part]))
        return found

    @cached_property
    def scales(self) -> Array:
        return np.isin(np.arange(len(self.model.names)), self.model.places_of(effect_scales(self.model.structure)))

    def target(self, shares: dict[Expr, Array] | None = None) -> Posterior:
        """Return the posterior with each level centred by its share, which by default follows from the guess."""
        model, guess, structure = self.model, self.guess, self.model.structure
        shares = data_shares(model, self._likelihood, self._ranges, guess) if shares is None else shares
        density = posterior(self._likelihood, self.priors)
        density = replace(density, values={**density.values, **shares})
        target = replace(
            posterior_of(model, density, centred_ranges(structure, self._ranges), guess, self.job),
            improper=tuple(model.places_of(x.parameter.symbol for x in self.priors.each if not x.law.proper).tolist()),
            hierarchy=self if shares or not all(each.has_fixed_prior for each in structure.effects) else None,
            mirrors=tuple(
                Mirror(partial(_reflected, model, x), frozenset(model.places_of(x.change).tolist()), x.by_level)
                for x in structure.reflections
            ),
            unordered=self._unordered if self.in_order and structure.ordered else None,
        )
        if unsearchable(target):
            return target.proposing(unimodal=not may_be_multimodal(model, guess))
        return with_priors(with_parts(target, model, guess, self.job), model, guess)

    def _unordered(self, target: Posterior) -> Posterior | None:
        """Return the posterior of one series' mixture with its components in any order, if all orders are alike."""
        own = replace(self.select(target.proposer.series), in_order=False)
        model, laws = own.model, [x.declared for x in own.model.spec.observations if isinstance(x.declared, Mixture)]
        is_nested = any(isinstance(part, Mixture) for law in laws for part in law.laws)
        if not laws or is_nested or target.mirrors or model.structure.ordered != model.structure.interchangeable:
            return None
        found, prior = own.target(), posterior(Likelihood(ZERO, model.values, 0), own.priors)
        points = found.coordinates.natural(3 * unit_points(8, found.dimension)[None] - 1.5)
        before, after = (evaluate(prior.expr, prior.values | model.at(x)) for x in (points, model.in_order(points)))
        return replace(found, relabel=model.in_order) if np.allclose(before, after) else None

    def select(self, series: Array) -> ModelHierarchy:
        if self.model.series == 1:
            return self
        priors = replace(self.priors, values=of_series(self.priors.values, series))
        return replace(self, model=self.model.select(series), guess=self.guess.select(series), priors=priors)

    def centred(self, target: Posterior, by: Array | float) -> Posterior:
        own = self.select(target.proposer.series)
        return own.target(shares_at(own.model, own._likelihood, own._ranges, own.guess, by))

    def marginal_modes(self, target: Posterior) -> Array:
        own = self.select(target.proposer.series)
        if own.model.structure.effects:
            with suppress(NotApplicableError):
                return Integrated.of(own.model, own.guess, own.priors, sampled=True).modes()
        return np.empty((0, target.dimension))

    def scattered(self, target: Posterior, parameters: Array, rng: np.random.Generator) -> Array:
        model, found = self.select(target.proposer.series).model, parameters.copy()
        blocks = [x for x in pooled_blocks(model.structure) if x not in model.structure.processes]
        laws = {x.symbol: x.prior for x in blocks if x.prior and x.prior.proper}
        # An effect is drawn after any that its own distribution holds.
        for each in sorted(laws, key=lambda x: len(laws.keys() & leaves(expressions_in(laws[x]), SYMBOL))):
            part = model.slices[each]
            drawn = numeric.draw(laws[each], rng, found[None, :, part].shape, model.at(found[None]))[0]
            found[:, part] = np.where(np.isfinite(drawn), drawn, found[:, part])
        return found
