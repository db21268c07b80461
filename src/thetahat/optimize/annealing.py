"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983): a batch of Metropolis chains, cooled together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.target.base import Target

SEARCHES = ("auto", "anneal")
_ROW_BUDGET = 5e8  # The rows that one annealing may visit, which holds it to seconds.
_STEPS, _KEPT, _FEWEST_CHAINS = 1000, 8, 16  # Judgements: more of each finds narrower optima, and takes longer.
# The share of steps that span the whole region, however cold it is, to jump between narrow optima.
_LEAPS = 0.3


def anneal(
    height: Callable[[Array], Array], starts: Array, reach: Array, temperatures: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the highest point that each chain met, and its height. `starts` has shape (series, chains, dimension).

    `reach` is the length of a long step in each coordinate. There is one step for each row of `temperatures`, of
    shape (steps, series, 1). All series use the same random numbers, so none depends on the others in its batch.
    """
    chains, dimension = starts.shape[1:]
    points, heights = starts.copy(), height(starts)
    best, best_heights, scales = points.copy(), heights.copy(), np.full(heights.shape, 0.3)
    with progress.task("Annealing", len(temperatures)) as advance, np.errstate(all="ignore"):
        for temperature in temperatures:
            leaps, chance = rng.random(chains) < _LEAPS, rng.random((chains, dimension))
            # Most steps move few coordinates, so that those already well placed stay so.
            moving = chance <= np.maximum(chance.min(1), rng.random(chains) ** 2)[:, None]
            lengths = np.where(leaps, 30 ** -rng.random(chains), scales)
            trials = points + lengths[:, :, None] * reach * (moving * rng.standard_normal(chance.shape))
            proposed = height(trials)
            taken = proposed + temperature * rng.standard_exponential(chains) > heights
            points[taken], heights[taken] = trials[taken], proposed[taken]
            scales = np.minimum(scales * np.where(leaps, 1, np.where(taken, 1.5, 0.8)), 1)
            record = heights > best_heights
            best[record], best_heights[record] = points[record], heights[record]
            advance(1)
    return best, best_heights


def prepared_for(search: str, target: Target, seed: int) -> Target:
    """Return the target, with the best points of annealing among its starts if the option `search` asks for them."""
    if search not in SEARCHES:
        raise ModelError(unknown("search", search, SEARCHES))
    if search == "auto" or target.proposer.explore is None:
        return target
    starts = np.concatenate([target.proposer.starts, annealed_points(target, seed)], axis=1)
    return target.doubted(starts=starts, coarser=None)


def annealed_points(target: Target, seed: int) -> Array:
    """Return the highest points that annealing finds, of shape (series, points, dimension)."""
    chains = int(np.clip(_ROW_BUDGET / (_STEPS * target.cost), _FEWEST_CHAINS, 256))
    explored = target.proposer.explored(chains)
    starts = np.concatenate([target.proposer.starts, explored], axis=1)
    lower, upper = starts.min(1, keepdims=True), starts.max(1, keepdims=True)
    span = upper - lower

    def height(points: Array) -> Array:
        # A likelihood need not fall off, so hot chains would drift away for good.
        values = target.log_density(points)
        near = ((points >= lower - span) & (points <= upper + span)).all(2)
        return np.where(near & (values < np.inf), values, -np.inf)

    # Start hot enough to cross what separates the better half of the starts, and end within one basin.
    ranked = np.sort(height(starts), axis=1)
    middle = ranked[np.arange(len(ranked)), -1 - np.isfinite(ranked).sum(1) // 2]
    with np.errstate(invalid="ignore"):
        hottest = np.fmax((ranked[:, -1] - middle) / target.dimension, 10)
    temperatures = np.geomspace(hottest, 0.3, _STEPS)[:, :, None]
    best, heights = anneal(height, starts, span / 2, temperatures, np.random.default_rng(seed))
    return np.take_along_axis(best, np.argsort(-heights, axis=1, kind="stable")[:, :_KEPT, None], 1)
