"""The starts of one round of the search: fresh random points, and moves away from the best optima so far."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from thetahat.arrays import Array
from thetahat.optimize.newton import Optima
from thetahat.solvers.lattice import ENTRANTS, unit_points
from thetahat.target.base import Target

_LATER_ENTRANTS = 12  # After the first round, a start is the highest of this many points.
# The sd of a random move, in units. Of moves of 1.5 in the logarithms of a wrong epidemic, a quarter escaped it.
_SHORTEST, _LONGEST, _SIGN_CHANGES = 0.4, 2.5, 0.1
# Judgements: the sds of the log factors that may bring a point inside the support, and the shares of the way back.
_REACHES, _SHARES = np.linspace(0.5, 4, 16)[:, None], np.array([0.8, 0.6, 0.4, 0.2])[:, None]
# A maximum whose longest axis is this share of a unit may have another on its ridge, so many standard errors away.
# With fewer parameters random starts cover the ridge. The figures are from the misses of simulated epidemics.
_WIDE, _ALONG_RIDGE, _FEWEST_AXES = 0.15, np.array([5.0, -5, 12, -12])[:, None], 3
_THIN = 10  # The length of a ridge over its width, which two parameters have at a correlation of 0.98.
# The shares of its size that a divisor is shrunk to. On daily stock returns either reaches a GARCH's other maximum.
_NEAR_POLE = np.array([1e-2, 1e-3])


def _heights(target: Target, entrants: Array) -> Array:
    return target.log_density(entrants.reshape(len(entrants), -1, entrants.shape[3])).reshape(entrants.shape[:3])


def _chosen(entrants: Array, scores: Array) -> Array:
    return entrants[np.arange(len(entrants))[:, None], np.arange(entrants.shape[1]), scores.argmax(2)]


def winners(target: Target, entrants: Array) -> Array:
    """Return the highest of each group of points, from shape (series, groups, entrants, dimension)."""
    return _chosen(entrants, _heights(target, entrants))


def _supported(target: Target, entrants: Array, turn: int) -> Array:
    """Return the winners. One outside the support would be a start lost, so it gives way to a point inside.

    That is the nearest of ever longer moves by factors, or else the first on the way to the highest winner.
    """
    heights = _heights(target, entrants)
    starts, heights = _chosen(entrants, heights), heights.max(2)
    if not (some := np.flatnonzero((heights == -np.inf).any(1))).size:
        return starts
    own, outside, (count, dimension) = target.select(some), starts[some, :, None], starts.shape[1:]
    steps = _REACHES * ndtri(unit_points(count * len(_REACHES), dimension, turn)).reshape(count, -1, dimension)
    moved = np.where(target.coordinates.bounded, outside + steps, outside * np.exp(steps))
    best = starts[some, heights[some].argmax(1)][:, None, None]
    others = np.concatenate([moved, best + _SHARES * (outside - best)], 2)
    inside = _heights(own, others) > -np.inf
    replaced = (heights[some] == -np.inf) & inside.any(2)
    starts[some] = np.where(replaced[:, :, None], _chosen(others, inside), starts[some])
    return starts


def fresh_starts(target: Target, count: int, turn: int = 0) -> Array:
    """Return independent starts, of shape (series, count, dimension)."""
    points = target.proposer.explored(count * ENTRANTS, turn)
    return _supported(target, points.reshape(len(points), count, ENTRANTS, -1), turn)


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
    entrants = np.where(redrawn, drawn, moved)
    return winners(target, entrants) if target.edges else _supported(target, entrants, turn)


def ridge_starts(target: Target, best: Optima) -> tuple[Array, Array]:
    """Return the series whose `best` optimum lies on a long ridge, and for each some starts along its longest axis."""
    some = np.flatnonzero(best.regular & (target.dimension >= _FEWEST_AXES))
    if not some.size:
        return some, best.point[:0, None]
    point, axes = best.point[some], best.factor[some]
    by_factors = (target.proposer.geometric > 0) & (point != 0)
    unit = np.where(by_factors, point, target.proposer.unit[some])
    directions, lengths, _ = np.linalg.svd(axes / unit[:, :, None])
    steps = _ALONG_RIDGE * (directions[:, None, :, 0] * lengths[:, None, :1])
    starts = np.where(by_factors[:, None], point[:, None] * np.exp(steps), point[:, None] + steps * unit[:, None])
    is_ridge = np.linalg.cond(axes / np.linalg.norm(axes, axis=2, keepdims=True)) > _THIN
    return some[wide := is_ridge & (lengths[:, 0] > _WIDE)], starts[wide]


def pole_starts(target: Target, best: Optima) -> tuple[Array, Array]:
    """Return some series, and for each its `best` optimum moved close to every pole, by Newton's method."""
    proposer, some = target.proposer, np.flatnonzero(best.regular)
    if not (proposer.poles and some.size and (poles := proposer.poles(proposer.series[some]))):
        return some[:0], best.point[:0, None]
    variances, starts = np.square(best.factor[some]).sum(2)[:, None], []
    for pole in poles:
        points = best.point[some, None].repeat(len(_NEAR_POLE), 1)
        wanted = _NEAR_POLE * pole.value(points)
        for _ in range(4):
            gap, slope = pole.value_and_gradient(points)
            points = points + variances * slope * ((wanted - gap) / np.vecdot(variances * slope, slope))[:, :, None]
        starts.append(points)
    return some, np.concatenate(starts, 1)
