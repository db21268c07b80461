"""The modes of a target with group effects or many parameters, where optimisation is no guide to the mass.

Short chains set out from all over the prior. Those that end apart are run longer, to see whether they stay apart.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.modes import NEGLIGIBLE, Modes
from thetahat.samplers.nuts.sampler import gradient_budget, run_pilot, sample
from thetahat.target.base import Posterior

_FEWEST, _MOST = 3, 12  # Pilot chains, as many as the gradient budget allows: more find more modes, and cost time.
_GRADIENTS_A_PILOT = 10_000
_SURVEY_DRAWS = 400  # Long enough for chains to cross between basins that only looked separate.


@np.errstate(all="ignore")
def basins(points: Array, log_p: Array) -> list[int]:
    """Pick one chain from each region with some mass, the heaviest first. `points` is (chains, draws, dimension)."""
    half, dimension = points.shape[1] // 2, points.shape[2]
    means, spreads = points.mean(1), points.std(1)
    # A chain that is still travelling has not shown where it belongs.
    reach = 2 * spreads + 3 * np.abs(points[:, :half].mean(1) - points[:, half:].mean(1))
    mass = log_p.mean(1) + np.log(spreads + 1e-300).sum(1)
    # The noise in that mass grows with the dimension, and falls with the draws.
    least = mass.max() - NEGLIGIBLE - 10 * math.sqrt(dimension / points.shape[1])
    found: list[int] = []
    for i in np.argsort(-mass).tolist():
        if not found or (mass[i] > least and (np.abs(means[found] - means[i]) > reach[found] + reach[i]).any(1).all()):
            found.append(i)
    return found


def _far_apart(points: Array, count: int) -> list[int]:
    """Choose the first point, and then each time the one farthest from those chosen, by rank in each coordinate."""
    ranks, chosen = points.argsort(0).argsort(0), [0]
    while len(chosen) < count:
        chosen.append(int(np.square(ranks[:, None] - ranks[chosen]).sum(2).min(1).argmax()))
    return chosen


def _starts(target: Posterior) -> Array:
    """Return the target's own starts, and points that spread over the priors of all but the group effects."""
    start, coordinates = target.proposer.starts[0, 0], target.coordinates
    count = int(np.clip(gradient_budget(target) / _GRADIENTS_A_PILOT, _FEWEST, _MOST))
    points = target.proposer.explored(256)[0]
    single = np.array([part.start for part in coordinates.slices if part.stop - part.start == 1], dtype=int)
    points = np.where(np.isin(np.arange(target.dimension), single), points, start)
    points = np.vstack([start, points[np.isfinite(target.log_density(points[None])[0])]])
    starts = points[_far_apart(points[:, single], count + 1)]
    # The other sign of a loading fits only with its effects reversed.
    for part in coordinates.slices:
        starts[1::2, part] = 2 * starts[1::2, part].mean(1, keepdims=True) - starts[1::2, part]
    starts = np.vstack([starts, target.proposer.starts[0, 1:]])
    return starts[np.isfinite(target.log_density(starts[None])[0])]


def survey(target: Posterior, plan: Plan) -> tuple[Plan, Chains | None]:
    """Run pilot chains. Return the plan with a start in each basin, and a chain in each if they stay apart."""
    starts, found = _starts(target), []
    with progress.task("Looking for other modes", len(starts)) as advance:
        for i, start in enumerate(starts):
            found.append(run_pilot(target, plan.branch(100 + i), start))
            advance(1)
    if not found:
        return plan, None
    points, log_p = map(np.array, zip(*found, strict=True))
    kept = basins(points, log_p)
    plan = replace(plan, starts=target.coordinates.natural(points[None, kept, -1])[0])
    if len(kept) == 1:
        # Where the first start leads there too, the usual dispersed starts are the sterner test.
        with_first = basins(points[[0, *kept]], np.zeros((2, 1)))
        usual = len(with_first) == 1 and log_p[0].mean() > log_p[kept].mean() - NEGLIGIBLE
        return replace(plan, starts=None if usual else target.coordinates.natural(points[kept, ::-10])[0]), None
    chains = sample(target, replace(plan, chains=len(kept), draws=_SURVEY_DRAWS, warmup=None).branch(99))
    kept = basins(chains.points, chains.statistics["lp"])
    if len(kept) == 1:
        log_p = chains.statistics["lp"].mean(1)
        high = log_p > log_p[kept[0]] - NEGLIGIBLE
        return replace(plan, starts=target.coordinates.natural(chains.points[None, high, -1])[0]), None
    statistics = {name: values[kept] for name, values in chains.statistics.items()}
    return plan, replace(chains, points=chains.points[kept], warmup=chains.warmup[kept], statistics=statistics)


def modes_of(chains: Chains) -> Modes:
    """Return a normal approximation to each chain, all of equal weight."""
    count, _, dimension = chains.points.shape
    covariances = np.array([np.cov(chain.T) for chain in chains.points]) * (1 + 0.01 * np.eye(dimension))
    centre, factor = chains.points.mean(1)[None], np.linalg.cholesky(covariances)[None]
    return Modes(centre, factor, np.full((1, count), 1 / count), np.array([count]), np.array([True]))
