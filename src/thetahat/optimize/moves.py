"""The starts of one round of the search: fresh random points, and moves away from the best optima so far."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from thetahat.arrays import Array
from thetahat.solvers.lattice import ENTRANTS, unit_points
from thetahat.target.base import Target

_LATER_ENTRANTS = 12  # After the first round, a start is the highest of this many points.
# The sd of a random move, in units. Of moves of 1.5 in the logarithms of a wrong epidemic, a quarter escaped it.
_SHORTEST, _LONGEST, _SIGN_CHANGES = 0.4, 2.5, 0.1


def winners(target: Target, entrants: Array) -> Array:
    """Return the highest of each group of points, from shape (series, groups, entrants, dimension)."""
    series, groups, size, dimension = entrants.shape
    points = entrants.reshape(series, groups * size, dimension)
    best = target.log_density(points).reshape(series, groups, size).argmax(2) + np.arange(0, groups * size, size)
    return points[np.arange(series)[:, None], best]


def fresh_starts(target: Target, count: int, turn: int = 0) -> Array:
    """Return independent starts, of shape (series, count, dimension)."""
    points = target.proposer.explored(count * ENTRANTS, turn)
    return winners(target, points.reshape(len(points), count, ENTRANTS, -1))


@lru_cache(maxsize=256)
def _plan(count: int, dimension: int, turn: int) -> tuple[Array, Array, Array]:
    """Return which coordinates each start draws afresh, and the steps and the signs that its others take."""
    rng, kind = np.random.default_rng(turn), np.arange(count)[:, None, None] % 3
    # A few coordinates that are drawn again leave the rest of a good fit in place.
    few = rng.random((count, 1, dimension)).argsort(2) < rng.integers(1, max(dimension // 2, 1) + 2, (count, 1, 1))
    sds = _SHORTEST * (_LONGEST / _SHORTEST) ** rng.random((count, 1, 1))
    steps = sds * ndtri(unit_points(count * _LATER_ENTRANTS, dimension, turn)).reshape(count, _LATER_ENTRANTS, -1)
    flipped = rng.random((count, 1, dimension)) < _SIGN_CHANGES
    return (kind == 0) | ((kind == 1) & few), steps * (kind == 2), np.where(flipped & (kind == 2), -1.0, 1.0)


def mixed_starts(target: Target, leaders: Array, count: int, turn: int) -> Array:
    """Return starts of three kinds in turn: fresh, a leader partly drawn again, and a leader moved at random."""
    proposer = target.proposer
    redrawn, steps, signs = _plan(count, target.dimension, turn)
    drawn = proposer.explored(count * _LATER_ENTRANTS, turn).reshape(target.series, count, _LATER_ENTRANTS, -1)
    # Some fresh starts are not screened, since a basin may be low on every side, or lie beyond an edge.
    drawn[:, ::6] = drawn[:, ::6, :1]
    base = leaders[:, np.arange(count) // 3 % leaders.shape[1], None]
    moved = np.where(
        proposer.geometric > 0, base * (signs * np.exp(steps)), base + steps * proposer.unit[:, None, None]
    )
    return winners(target, np.where(redrawn, drawn, moved))
