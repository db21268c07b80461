"""Draw and evaluate proposals for all the series together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.importance import log_densities
from thetahat.samplers.independence.chain import WARMUP, WeightedProposals
from thetahat.samplers.independence.pilot import EXPENSIVE, Pilot, Recipe, adapt, fits_closely, near_normal, recipe_for
from thetahat.samplers.modes import Modes, find_modes
from thetahat.samplers.t_mixture import TMixture
from thetahat.target.base import Posterior

# Where one evaluation visits fewer rows than these, a second and a third batch cost less than they gain.
_CHEAP = (200, 5)


def _complete(target: Posterior, proposal: TMixture, runs: list[WeightedProposals], batches: int) -> list[Chains]:
    """Begin with so many batches, and add one at a time for the series that need more."""
    plan, wide_share = runs[0].plan, runs[0].recipe.wide_share
    batch = plan.chains * (plan.draws + max(plan.warmup or 0, WARMUP))
    found: dict[WeightedProposals, Chains] = {}
    waiting = runs
    while waiting:
        points = proposal.draw([run.plan.key(1, run.batches) for run in waiting], batches * batch, wide_share)
        log_p = log_densities(target, points)
        for run, *arrays in zip(waiting, points, log_p, log_p - proposal.log_density(points, wide_share), strict=True):
            if (chains := run.extend(batches, *arrays)) is not None:
                found[run] = chains
        going = [i for i, run in enumerate(waiting) if run not in found]
        if 0 < len(going) < len(waiting):
            target, proposal = target.select(np.array(going)), proposal.select(np.array(going))
        waiting, batches = [waiting[i] for i in going], 1
    return [found[run] for run in runs]


def _runs(recipe: Recipe, plans: Sequence[Plan], pilot: Pilot, log_ratios: Array) -> list[WeightedProposals]:
    return [WeightedProposals(recipe, *own) for own in zip(plans, pilot.points, log_ratios, strict=True)]


def _from_pilot(target: Posterior, first: TMixture, pilot: Pilot, plans: Sequence[Plan]) -> list[Chains]:
    recipe = recipe_for(target.dimension)
    # Where a hidden mode is thinkable and looking is cheap, the broad proposal is worth its rejections.
    if target.proposer.unimodal or target.cost > EXPENSIVE:
        normal = near_normal(recipe, target.dimension)
        proposal = replace(first, tails=normal.tails)
        log_ratios = pilot.log_ratios(proposal, normal)
        if (close := fits_closely(pilot, log_ratios)).all():
            return _complete(target, proposal, _runs(normal, plans, pilot, log_ratios), 1)
        if close.any():
            found: dict[int, Chains] = {}
            for kind in map(np.flatnonzero, (close, ~close)):
                own = target.select(kind), first.select(kind), Pilot(*(x[kind] for x in pilot))
                found |= zip(kind.tolist(), _from_pilot(*own, [plans[i] for i in kind.tolist()]), strict=True)
            return [found[i] for i in range(len(plans))]
    proposal, pilot = adapt(target, first, pilot, recipe, plans)
    runs = _runs(recipe, plans, pilot, pilot.log_ratios(proposal, recipe))
    return _complete(target, proposal, runs, 1 + sum(target.cost < rows for rows in _CHEAP))


@np.errstate(all="ignore")
def sample_batch(target: Posterior, modes: Modes, plans: Sequence[Plan]) -> list[Chains]:
    """Sample each series. The plans differ in their random streams alone."""
    first = TMixture.along(modes.centre, modes.factor, modes.weight, recipe_for(target.dimension).tails)
    return _from_pilot(target, first, Pilot.of(target, first, plans, 0), plans)


def sample(target: Posterior, plan: Plan) -> Chains:
    return sample_batch(target, find_modes(target), [plan])[0]
