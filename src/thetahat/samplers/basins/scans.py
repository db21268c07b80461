"""Look along each coordinate for other peaks, which may be too narrow for a random start to find."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.basins.cloud import Cloud

# Judgements: the rows that all the scans may visit, in about a tenth of a second, and the values that one may try.
_BUDGET, _FEWEST, _MOST = 5e7, 32, 1024
_MOST_PEAKS = 12  # For each coordinate.
_DEPTH = 40  # A coarse grid may miss the top of a narrow peak by far.
_VALLEY = 2  # In log units. NUTS crosses a shallower one by itself.
_CELLS = 2**21


def _grids(cloud: Cloud, count: int, rng: np.random.Generator) -> Array:
    """Return sorted values for each coordinate: some from its prior, which may have a spike, and more evenly spread."""
    target = cloud.target
    drawn = target.proposer.explored(count // 4)[0]
    if target.hierarchy:
        centre = target.coordinates.natural(cloud.centre[None, None])[0].repeat(len(drawn), 0)
        effects = target.coordinates.unconstrained(target.hierarchy.scattered(target, centre, rng)[None])[0]
        drawn = np.where(target.levels < 0, drawn, effects)
    drawn = np.where(np.isfinite(drawn), drawn, cloud.centre)
    low, high = np.quantile(drawn, [0.03, 0.97], axis=0)
    even = np.linspace(
        np.fmin(low, cloud.centre) - (high - low) / 2,
        np.fmax(high, cloud.centre) + (high - low) / 2,
        count - len(drawn) - 1,
    )
    return np.sort(np.vstack([drawn, even, cloud.centre]), 0).T


def _peaks(grid: Array, heights: Array, here: int) -> list[tuple[float, float, float]]:
    """Return the height above `here`, the place and the grid's step of each peak that a valley parts from it."""
    lowest = np.concatenate([np.minimum.accumulate(heights[here::-1])[:0:-1], np.minimum.accumulate(heights[here:])])
    is_peak = np.append(heights[:-1] >= heights[1:], False) & np.append(False, heights[1:] > heights[:-1])
    found = np.flatnonzero(
        is_peak & (heights > heights[here] - _DEPTH) & (lowest < np.minimum(heights, heights[here]) - _VALLEY / 4)
    )
    found = found[(lowest[found] < np.maximum(heights[found], heights[here]) - _VALLEY)]
    found = found[np.argsort(-heights[found])[:_MOST_PEAKS]]
    return [(heights[k] - heights[here], grid[k], (grid[k + 1] - grid[k - 1]) / 2) for k in found.tolist()]


def peaks(cloud: Cloud, rng: np.random.Generator) -> list[tuple[int, float, float]]:
    """List the coordinate, the place and a rough width of each other peak through the cloud's centre, highest first."""
    target, places = cloud.target, np.arange(cloud.target.dimension)
    if _BUDGET / (len(places) * (target.cost + target.dimension)) < _FEWEST:
        places = np.flatnonzero(target.levels < 0)
    count = int(min(_BUDGET / (max(len(places), 1) * (target.cost + target.dimension)), _MOST))
    if count < _FEWEST or not places.size or not target.proposer.explore:
        return []
    grids, found = _grids(cloud, count, rng), []
    for some in np.array_split(places, -(-len(places) * count * target.dimension // _CELLS)):
        points = np.tile(cloud.centre, (len(some), count, 1))
        points[np.arange(len(some)), :, some] = grids[some]
        values = target.log_density(points.reshape(1, -1, target.dimension)).reshape(len(some), count)
        for j, heights in zip(some.tolist(), values, strict=True):
            here = int(np.searchsorted(grids[j], cloud.centre[j]))
            found += [(height, j, place, step) for height, place, step in _peaks(grids[j], heights, here)]
    return [(j, place, step) for _, j, place, step in sorted(found, reverse=True)]
