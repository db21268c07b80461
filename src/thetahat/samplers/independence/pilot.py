"""Fit the proposal to pilot draws, or find that the normal approximation will do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.base import Plan
from thetahat.samplers.importance import log_densities, log_mean_exp
from thetahat.samplers.t_mixture import Tails, TMixture
from thetahat.target.base import Posterior

# These and the `Recipe` are judgements, which trade time against fit. The guard on p/q checks the outcome.
_PILOT_DRAWS = 1000
_PILOT_WIDE_SHARE = 0.3
# Where one evaluation visits more rows than this, one pilot is enough if this share of its draws is effective.
EXPENSIVE, _FITTING = 2000, 0.6
# The normal approximation serves as it is if the pilot shows p/q below the first everywhere and the second on average.
_CLOSE_MOST, _CLOSE_MEAN = 2, 1.12


@dataclass(frozen=True)
class Recipe:
    tails: Tails
    wide_share: float
    tempering: float  # The proposal is fitted to this power of the target.
    em_steps: int
    pseudo_draws: float
    ratio_a_batch: float  # The largest p/q that one batch, and so one step of thinning, pays for.
    most_batches: int


def recipe_for(dimension: int) -> Recipe:
    if dimension <= 8:
        return Recipe(Tails(5, 3, 3), 0.15, 0.7, 2, dimension + 2, 1.25, 20)
    # Heavy tails and tempering waste ever more of the draws as the dimension grows.
    tails = Tails(2 * dimension, 2 * dimension, 1.5)
    return Recipe(tails, 0.05, 1, 1, dimension**2, *((4, 8) if dimension < 30 else (2, 16)))


class Pilot(NamedTuple):
    """Points with many in the tails, and their log-densities under the target and under what they were drawn from."""

    points: Array
    log_p: Array
    log_q: Array

    @classmethod
    def of(cls, target: Posterior, proposal: TMixture, plans: Sequence[Plan], number: int) -> Pilot:
        points = proposal.draw([plan.key(0, number) for plan in plans], _PILOT_DRAWS, _PILOT_WIDE_SHARE)
        return cls(points, log_densities(target, points), proposal.log_density(points, _PILOT_WIDE_SHARE))

    def log_ratios(self, proposal: TMixture, recipe: Recipe) -> Array:
        return self.log_p - proposal.log_density(self.points, recipe.wide_share)


def near_normal(recipe: Recipe, dimension: int) -> Recipe:
    """Return a recipe with the same wide copy and guard, about a core that is all but the normal approximation."""
    return replace(recipe, tails=replace(recipe.tails, df=max(40, 8 * dimension)), wide_share=0.05)


def fits_closely(pilot: Pilot, log_ratios: Array) -> Array:
    """Whether p/q is nowhere large in the pilot, and is near 1 on average over the target."""
    log_weights = pilot.log_p - pilot.log_q
    log_mass = log_mean_exp(log_weights)
    log_mean_ratio = log_mean_exp(log_weights + log_ratios) - 2 * log_mass
    return (log_ratios.max(1) - log_mass < math.log(_CLOSE_MOST)) & (log_mean_ratio < math.log(_CLOSE_MEAN))


def adapt(
    target: Posterior, proposal: TMixture, pilot: Pilot, recipe: Recipe, plans: Sequence[Plan]
) -> tuple[TMixture, Pilot]:
    """Refit the proposal to this pilot and usually to a second, and return it with all their points."""
    for number in range(2):
        if number:
            pilot = Pilot(*map(end_to_end, zip(pilot, Pilot.of(target, proposal, plans, number), strict=True)))
        weights, effective = truncated_weights(recipe.tempering * pilot.log_p - pilot.log_q)
        for _ in range(recipe.em_steps):
            proposal = proposal.refitted(pilot.points, weights, recipe.pseudo_draws)
        if target.cost > EXPENSIVE and (effective > _FITTING * weights.shape[1]).all():
            break
    return proposal, pilot


def end_to_end(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def truncated_weights(log_weights: Array) -> tuple[Array, Array]:
    """Return importance weights that sum to 1, the largest truncated (Ionides 2008), and their effective number."""
    weights = np.minimum(np.maximum(log_weights, -1e300), 1e300)
    weights = np.exp(weights - weights.max(1, keepdims=True))
    weights = np.minimum(weights, weights.sum(1, keepdims=True) * weights.shape[1] ** -0.5)
    weights /= weights.sum(1, keepdims=True)
    return weights, 1 / np.vecdot(weights, weights)
