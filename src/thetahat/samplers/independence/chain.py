"""Take chains through one series' proposals, and say when there are enough."""

from __future__ import annotations

import math

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each, vectors
from thetahat.kernel.compiled.code import INTEGER, Value, Variable
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.kernel.compiled.random import Random
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.importance import log_mean_exp
from thetahat.samplers.independence.pilot import Recipe, end_to_end

# The least, in kept draws. With the ratio bounded, the start's influence has fallen below 1e-5 by then.
WARMUP = 50
# A proposal this near the target needs no thinning. Beyond, the ratio seen often understates the true one.
_CLOSE = 3
# Thin further while more of the kept draws than this repeat the one before.
_MOST_REPEATS = 0.4


@Procedure
def _walk(key: Value, log_weights: Cells, thresholds: Cells, kept: Cells, moves: Cells) -> None:
    """Take each chain through its share of the proposals, and note in `kept` the one that it holds at each draw."""
    code, (count,), (chains, draws) = key.code, log_weights.shape, kept.shape
    for lanes in vectors(count):
        thresholds[lanes] = log_weights[lanes] + Random(key, lanes, count).exponential()
    thinning, moved = count / (chains * draws), Variable(code.literal(0, INTEGER))
    for chain in each(chains):
        held = Variable(chain * draws * thinning)
        for draw in each(draws):
            first = (chain * draws + draw) * thinning
            for step in each(first + thinning, start=first):
                # By arithmetic, since the processor could not predict a branch.
                taken = ((thresholds[step] > log_weights[held.get()]) & (step > held.get())).convert("zext", INTEGER)
                held.add((step - held.get()) & (0 - taken))
                moved.add(taken)
            kept[chain, draw] = held.get()
    moves[0] = moved.get()


def walk(log_weights: Array, key: int, chains: int, thinning: int) -> tuple[Array, float]:
    """Return which proposals the chains hold, of shape (chains, draws), and the acceptance rate."""
    kept, moves = np.empty((1, chains, len(log_weights) // (chains * thinning)), np.int64), np.empty((1, 1), np.int64)
    _walk(key, log_weights[None], np.empty((1, len(log_weights))), kept, moves)
    return kept[0], moves.item() / max(len(log_weights) - chains, 1)


class WeightedProposals:
    """One series' batches of proposals, and the chains through them."""

    def __init__(self, recipe: Recipe, plan: Plan, pilot: Array, log_ratios: Array) -> None:
        self.plan, self.recipe = plan, recipe
        self.pilot_highest, self.worst = log_ratios.max(), pilot[:, log_ratios.argmax()]
        self.parts: list[tuple[Array, ...]] = []
        self.batches = 0

    def extend(self, batches: int, *arrays: Array) -> Chains | None:
        """Add points, their log p and their log(p/q). The chains come back once no further batch would help."""
        self.parts.append(arrays)
        self.batches += batches
        log_weights = end_to_end([part[2] for part in self.parts])
        highest = log_weights.argmax()
        log_ratio = float(max(self.pilot_highest, log_weights[highest]) - log_mean_exp(log_weights))
        ratio, most = math.exp(min(log_ratio, 700)), self.recipe.most_batches
        # The ratio is NaN if no proposal fell inside the support.
        needed = 1 if ratio <= _CLOSE else math.inf if math.isnan(ratio) else ratio / self.recipe.ratio_a_batch
        if self.batches < needed <= most or (self.batches < 2 and needed > most):
            return None
        kept, acceptance = walk(log_weights, self.plan.key(2, self.batches), self.plan.chains, self.batches)
        repeats = np.count_nonzero(kept[:, 1:] == kept[:, :-1])
        if self.batches < most and needed <= most and repeats > _MOST_REPEATS * kept[:, 1:].size:
            return None
        points, log_p = (end_to_end([part[i] for part in self.parts]) for i in (0, 1))
        draws = points.take(kept, axis=1).transpose(1, 2, 0)
        warmup = WARMUP if self.plan.warmup is None else self.plan.warmup
        trouble = f"the posterior reaches {ratio:.3g} times the fitted proposal, so its tails would be missed"
        return Chains(
            "independence",
            draws[:, -self.plan.draws :],
            draws[:, -self.plan.draws - warmup : -self.plan.draws],
            acceptance,
            {"lp": log_p.take(kept[:, -self.plan.draws :])},
            {"thinning": self.batches, "largest_ratio": ratio},
            trouble if needed > self.batches else None,
            np.array([self.worst, points[:, highest]]),
        )
