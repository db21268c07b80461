"""Choose each parameter's update, and run the chains."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.gibbs.conjugacy import find_updates
from thetahat.samplers.gibbs.forms import BLOCK, SLICE, Update
from thetahat.samplers.starting import approximations, starts_around
from thetahat.samplers.surface import Surface
from thetahat.target.base import Posterior

_WARMUP = 500  # Sweeps. Only the widths of the slices need tuning, so half of Metropolis's warm-up serves.
_EVALUATIONS_A_SLICE = 6


def sample(target: Posterior, plan: Plan) -> Chains:
    """Run Gibbs chains, a sweep through the updates for each draw. A function is sliced in its own coordinates."""
    plans, of_model = approximations(target, plan), target.expression is not None
    surface = Surface(target, natural=of_model, with_gradient=of_model)
    starts = surface.positions(starts_around(target, plans))
    centre, factor = plans[0].centre, plans[0].factor
    spread = target.proposer.spread[0] if factor is None else np.hypot.reduce(factor, axis=1)
    spread = np.where(target.coordinates.bounded, np.minimum(spread, 1), spread)
    probes = np.sort(surface.positions(centre + np.outer([-2, 2], spread)), axis=0)
    lower, upper = surface.bounds
    widths = np.where(np.isfinite(lower) & np.isinf(upper), 4 * spread, probes[1] - probes[0])
    typical = starts_around(target, [Plan(plan.seed, 1, centre=centre, factor=factor)])
    updates = find_updates(surface, surface.positions(typical)[0], probes, plan.rng(2))

    warmup, found = _WARMUP if plan.warmup is None else plan.warmup, None
    while found is None:
        found = _run(surface, updates, starts, (probes, widths.copy()), plan, warmup)
    draws, missed = found
    labels = {i: update.label for update in updates for i in update.members.tolist()}
    details = {
        "updates": {name: labels[i] for i, name in enumerate(target.names)},
        "warmup": warmup,
        "sliced_instead": float(missed.max() / draws[..., 0].size),
    }
    return Chains("gibbs", surface.points(draws[:, warmup:]), surface.points(draws[:, :warmup]), 1.0, details=details)


def _run(
    surface: Surface, updates: list[Update], starts: Array, scales: tuple[Array, Array], plan: Plan, warmup: int
) -> tuple[Array, Array] | None:
    """Return the draws, warm-up first, and how often each update left the support.

    If an update's conditional proves to have another form, replace it by a slice in `updates` and return None.
    """
    from thetahat.samplers.gibbs.loop import gibbs_sampler

    stops = np.cumsum([len(update.members) for update in updates])
    table = [(each.form, each.power, stop - len(each.members), stop) for each, stop in zip(updates, stops, strict=True)]
    largest = max((len(update.members) for update in updates if update.form == BLOCK), default=0)
    members = np.concatenate([update.members for update in updates])
    scheme = np.array(table, np.int64), members.astype(np.int64), np.empty((largest + 1, largest))
    costs = {SLICE: _EVALUATIONS_A_SLICE, BLOCK: 1}
    step = surface.sweeps_a_call(sum(2 + costs.get(each.form, 0) * len(each.members) for each in updates))
    length = warmup + plan.draws
    draws, missed = np.empty((plan.chains, length, starts.shape[1])), np.zeros(len(updates), np.int64)
    edges = [*range(0, warmup, step), *range(warmup, length, step), length]
    with progress.task("Sampling", plan.chains * length) as advance:
        for chain, start in enumerate(starts):
            state, rng = tuple(np.tile(start, (4, 1))), plan.rng(1, chain)
            for first, stop in pairwise(edges):
                out = draws[chain, first:stop], missed
                if (false := surface.run(gibbs_sampler, state, scales, scheme, rng, first < warmup, *out)) >= 0:
                    updates[false] = Update(SLICE, updates[false].members)
                    return None
                advance(stop - first)
    return draws, missed
