"""Metropolis-Hastings from a fitted t mixture, with every proposal drawn and evaluated in batches.

If the target p is nowhere more than M times the proposal q, the chain forgets its start at the rate 1 - 1/M
(Mengersen and Tweedie 1996). So the sampler watches the largest p/q at every point that it evaluates, wide pilots
included, and thins in proportion to M. If that takes too many, it says so: R-hat and ESS
alone pass chains that never saw a tail.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.code import INTEGER, Value, Variable
from thetahat.kernel.compiled.procedure import Cells, each, procedure, vectors
from thetahat.kernel.compiled.random import Random
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.importance import log_densities, log_mean_exp
from thetahat.samplers.modes import Modes, find_modes
from thetahat.samplers.t_mixture import Tails, TMixture
from thetahat.target.base import Target

_PILOT_DRAWS = 1000
_PILOT_WIDE_SHARE = 0.3
# In kept draws. With the ratio bounded, the start's influence has fallen below 1e-5 by then.
_WARMUP = 50
# A proposal this near the target needs no thinning. Beyond, the ratio seen often understates the true one.
_CLOSE = 3
# Thin further while more of the kept draws than this repeat the one before.
_MOST_REPEATS = 0.4
# Where one evaluation visits fewer rows than these, a second and a third batch cost less than they gain.
_CHEAP = (200, 5)
# Where it visits more than this, one pilot is enough if this share of its draws is effective.
_DEAR, _FITTING = 2000, 0.6


@dataclass(frozen=True)
class _Recipe:
    tails: Tails
    wide_share: float
    tempering: float
    em_steps: int
    pseudo_draws: float
    ratio_a_batch: float
    most_batches: int


def _recipe(dimension: int) -> _Recipe:
    if dimension <= 8:
        return _Recipe(Tails(5, 3, 3), 0.15, 0.7, 2, dimension + 2, 1.25, 20)
    # Heavy tails and tempering waste ever more of the draws as the dimension grows.
    tails = Tails(2 * dimension, 2 * dimension, 1.5)
    return _Recipe(tails, 0.05, 1, 1, dimension**2, *((4, 8) if dimension < 30 else (2, 16)))


def _adapt(target: Target, proposal: TMixture, recipe: _Recipe, plans: Sequence[Plan]) -> tuple[TMixture, Array, Array]:
    """The fitted proposal, the largest log(p/q) under it at any pilot point, and that point."""
    pilots = []
    for pilot in range(2):
        drawn = proposal.draw([plan.key(0, pilot) for plan in plans], _PILOT_DRAWS, _PILOT_WIDE_SHARE)
        pilots.append((drawn, log_densities(target, drawn), proposal.log_density(drawn, _PILOT_WIDE_SHARE)))
        points, log_p, log_q = (_end_to_end(parts) for parts in zip(*pilots, strict=True))
        weights, effective = _weights(recipe.tempering * log_p - log_q)
        for _ in range(recipe.em_steps):
            proposal = proposal.refitted(points, weights, recipe.pseudo_draws)
        if target.cost > _DEAR and (effective > _FITTING * weights.shape[1]).all():
            break
    ratios = log_p - proposal.log_density(points, recipe.wide_share)
    return proposal, ratios.max(1), points[np.arange(len(plans)), :, ratios.argmax(1)]


def _end_to_end(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _weights(log_weights: Array) -> tuple[Array, Array]:
    """Importance weights that sum to 1, with the largest cut down (Ionides 2008); and their effective number."""
    weights = np.minimum(np.maximum(log_weights, -1e300), 1e300)
    weights = np.exp(weights - weights.max(1, keepdims=True))
    weights = np.minimum(weights, weights.sum(1, keepdims=True) * weights.shape[1] ** -0.5)
    weights /= weights.sum(1, keepdims=True)
    return weights, 1 / np.vecdot(weights, weights)


@procedure
def _walk(key: Value, log_weights: Cells, offers: Cells, kept: Cells, moves: Cells) -> None:
    """Each chain takes its share of the proposals in turn, and `kept` gets the one that it holds at equal intervals."""
    code, (count,), (chains, draws) = key.code, log_weights.shape, kept.shape
    for lanes in vectors(count):
        offers[lanes] = log_weights[lanes] + Random(key, lanes, count).exponential()
    thinning, moved = count / (chains * draws), Variable(code.literal(0, INTEGER))
    for chain in each(chains):
        held = Variable(chain * draws * thinning)
        for draw in each(draws):
            first = (chain * draws + draw) * thinning
            for step in each(first + thinning, start=first):
                # By arithmetic, since the processor could not predict a branch.
                taken = ((offers[step] > log_weights[held.get()]) & (step > held.get())).convert("zext", INTEGER)
                held.add((step - held.get()) & (0 - taken))
                moved.add(taken)
            kept[chain, draw] = held.get()
    moves[0] = moved.get()


def walk(log_weights: Array, key: int, chains: int, thinning: int) -> tuple[Array, float]:
    """Which proposals the chains hold, of shape (chains, draws), and the share of offers that they accepted."""
    kept, moves = np.empty((1, chains, len(log_weights) // (chains * thinning)), np.int64), np.empty((1, 1), np.int64)
    _walk(key, log_weights[None], np.empty((1, len(log_weights))), kept, moves)
    return kept[0], moves.item() / max(len(log_weights) - chains, 1)


class _Run:
    """One series' batches of proposals, and the chains through them."""

    def __init__(self, recipe: _Recipe, plan: Plan, pilot_peak: float, worst: Array) -> None:
        self.plan, self.recipe, self.pilot_peak, self.worst = plan, recipe, pilot_peak, worst
        self.parts: list[tuple[Array, ...]] = []
        self.batches = 0

    def needed(self, log_ratio: float) -> int:
        ratio = math.exp(min(log_ratio, 50)) if log_ratio < math.inf else 1e30
        return 1 if ratio <= _CLOSE else math.ceil(ratio / self.recipe.ratio_a_batch)

    def extend(self, batches: int, *arrays: Array) -> Chains | None:
        """Add points, their log p and their log(p/q). The chains come back once no further batch would help."""
        self.parts.append(arrays)
        self.batches += batches
        log_weights = _end_to_end([part[2] for part in self.parts])
        highest = log_weights.argmax()
        log_ratio = float(max(self.pilot_peak, log_weights[highest]) - log_mean_exp(log_weights))
        needed, most = self.needed(log_ratio), self.recipe.most_batches
        if self.batches < needed <= most or (self.batches < 2 and needed > most):
            return None
        kept, acceptance = walk(log_weights, self.plan.key(2, self.batches), self.plan.chains, self.batches)
        repeats = np.count_nonzero(kept[:, 1:] == kept[:, :-1])
        if self.batches < most and needed <= most and repeats > _MOST_REPEATS * kept[:, 1:].size:
            return None
        points, log_p = (_end_to_end([part[i] for part in self.parts]) for i in (0, 1))
        ratio, draws = math.exp(min(log_ratio, 700)), points.take(kept, axis=1).transpose(1, 2, 0)
        trouble = f"the posterior reaches {ratio:.3g} times the fitted proposal, so its tails would be missed"
        return Chains(
            "independence",
            draws[:, -self.plan.draws :],
            draws[:, : -self.plan.draws],
            acceptance,
            {"lp": log_p.take(kept[:, -self.plan.draws :])},
            {"thinning": self.batches, "largest_ratio": ratio},
            trouble if needed > self.batches else None,
            np.array([self.worst, points[:, highest]]),
        )


def sample_batch(target: Target, modes: Modes, plans: Sequence[Plan]) -> list[Chains]:
    """Chains for each series. The plans differ in their random streams alone."""
    plan, recipe, found = plans[0], _recipe(target.dimension), {}
    batch = plan.chains * (plan.draws + (_WARMUP if plan.warmup is None else plan.warmup))
    with np.errstate(all="ignore"):
        first = TMixture.along(modes.centre, modes.factor, modes.weight, recipe.tails)
        proposal, *pilots = _adapt(target, first, recipe, plans)
        runs = dict(enumerate(_Run(recipe, *own) for own in zip(plans, *pilots, strict=True)))
        batches = 1 + sum(target.cost < rows for rows in _CHEAP)
        while runs:
            keys = [run.plan.key(1, run.batches) for run in runs.values()]
            points = proposal.draw(keys, batches * batch, recipe.wide_share)
            log_p = log_densities(target, points)
            log_weights = log_p - proposal.log_density(points, recipe.wide_share)
            for (i, run), *arrays in zip(runs.items(), points, log_p, log_weights, strict=True):
                if (chains := run.extend(batches, *arrays)) is not None:
                    found[i] = chains
            going = np.flatnonzero([i not in found for i in runs])
            if 0 < len(going) < len(runs):
                target, proposal = target.select(going), proposal.select(going)
            runs, batches = {i: run for i, run in runs.items() if i not in found}, 1
    return [found[i] for i in range(len(plans))]


def sample(target: Target, plan: Plan) -> Chains:
    return sample_batch(target, find_modes(target), [plan])[0]
