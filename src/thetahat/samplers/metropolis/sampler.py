"""Start the chains, warm them up, and draw with a proposal that no longer changes."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat import progress
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.metropolis.proposals import Given, Proposals
from thetahat.samplers.metropolis.tuning import tune
from thetahat.samplers.metropolis.walk import Walk
from thetahat.samplers.starting import approximations, starts_around
from thetahat.samplers.surface import Surface
from thetahat.target.base import Posterior

_WARMUP = 1000  # Sweeps: more would tune the steps better, and cost time.
_MOST_CORRELATED = 60  # With more parameters, warm-up is too short to learn correlations.


def sample(target: Posterior, plan: Plan, jointly: bool = True) -> Chains:
    """Propose all parameters `jointly`, or else each in turn, so that a draw is one sweep through them all."""
    tuned, length = plan.proposal is None, _WARMUP if plan.warmup is None else plan.warmup
    plans = approximations(target, plan) if tuned or not plan.from_start else [plan]
    surface = Surface(target, natural=not tuned)
    starts = surface.positions(starts_around(target, plans))
    proposals: Proposals
    with progress.task("Sampling", plan.chains * (length + plan.draws)) as advance:
        walk = Walk(surface, starts, 1 if jointly else target.dimension, plan.rng(1), advance)
        if tuned:
            spread = target.proposer.spread[0]
            rough = np.diag(spread) if target.dimension <= _MOST_CORRELATED else spread
            proposals, warmup = tune(walk, rough if plans[0].factor is None else plans[0].factor, length)
        else:
            proposals = Given(plan.proposal, target.names, starts, jointly)
            warmup, _ = walk.run(length, proposals)
        draws, rates = walk.run(plan.draws, proposals)
    details: dict[str, Any] = {"proposal": "tuned" if tuned else "given", "warmup": length}
    if not jointly:
        details["acceptance_by_parameter"] = dict(zip(target.names, rates.tolist(), strict=True))
    name = "metropolis" if jointly else "componentwise"
    return Chains(name, surface.points(draws), surface.points(warmup), float(rates.mean()), details=details)
