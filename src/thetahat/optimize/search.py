"""Climb from rival starts, so that the best optimum is found and the others are known."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.annealing import is_affordable, summits
from thetahat.optimize.basins import basin_leaders
from thetahat.optimize.newton import TOLERANCE, Optima, approach, optimise_locally
from thetahat.solvers.lattice import unit_points
from thetahat.target.base import Target

# A climb that has not ended by then is lost on a ridge; only the leader is given longer.
_RIVAL_ITERATIONS = 40
_ROW_BUDGET = 1e6
# A tolerance for a peak that only places a sampler. The climb ends from within a tenth of a standard error.
ROUGHLY = 1e-2
_MANY_LONE_PEAKS, _MOST_ANNEALINGS, _SAME_HEIGHT = 8, 4, 1e-6


def _rough_axes(target: Target) -> Array:
    return np.where(np.eye(target.dimension), target.proposer.spread[:, None], 0)


def optimise_from(
    target: Target, starts: Array, iterations: int = 200, factor: Array | None = None, tolerance: float = TOLERANCE
) -> Optima:
    """Climb from points of shape (series, starts, dimension). The peaks have those two leading axes."""
    series, count, dimension = starts.shape
    if factor is None:
        factor = _rough_axes(target).repeat(count, 0)
    kernel = target.kernel if count == 1 else target.kernel.select(np.arange(series).repeat(count))
    optima = optimise_locally(
        kernel, starts.reshape(-1, dimension), factor, target.coordinates.bounded, iterations, tolerance
    )
    return optima.map(lambda x: x.reshape(series, count, *x.shape[1:]))


def optimise_once(target: Target, iterations: int, tolerance: float = TOLERANCE) -> Optima:
    """From a best guess that is known to be good."""
    start, factor = target.proposer.starts[:, 0], _rough_axes(target)
    # With sufficient statistics the guess is usually the answer. An exact curvature is cheaper than differences.
    if (target.cost > 1 or tolerance > TOLERANCE) and not hasattr(target.kernel, "curvature"):
        start, factor = approach(target.kernel, start, factor, target.coordinates.bounded, tolerance)
    return optimise_from(target, start[:, None], iterations, factor, tolerance)


def restart_points(target: Target, climbs: int) -> Array:
    """The target's own starts, then the points of an even spread that seem to lie in different basins."""
    if target.proposer.explore is None:
        return target.proposer.starts
    count = int(np.clip(_ROW_BUDGET // target.cost, 128, 1024)) if climbs > 4 else 8 * climbs
    points = target.proposer.explore(unit_points(count, target.dimension))
    values = target.log_density(points)
    affordable = max(2, int(min(climbs, 100 * _ROW_BUDGET / (400 * target.cost * target.dimension))))
    chosen = np.array([basin_leaders(*each, affordable) for each in zip(points, values, strict=True)])
    return np.concatenate([target.proposer.starts, np.take_along_axis(points, chosen[:, :, None], 1)], axis=1)


def search(target: Target, climbs: int = 16, *, patient: bool = True, tolerance: float = TOLERANCE) -> Optima:
    """Every peak that the rival starts reach, with leading axes (series, climbs). `patient` gives the leader longer."""
    optima = optimise_from(target, restart_points(target, climbs), _RIVAL_ITERATIONS, tolerance=tolerance)
    for leader in (np.zeros(len(optima.value), int), optima.value.argmax(1)) if patient else ():
        resume(target, optima, np.arange(optima.value.shape[1]) == leader[:, None])
    return optima


def resume(target: Target, optima: Optima, chosen: Array, iterations: int = 200) -> None:
    """Take the unsettled climbs among those `chosen`, of shape (series, climbs), further in place."""
    place = np.nonzero(chosen & ~optima.settled & np.isfinite(optima.value))
    if place[0].size:
        further = optimise_from(target.select(place[0]), optima.point[place][:, None], iterations, optima.factor[place])
        optima.drift[place] = np.where(further.regular, 0, optima.drift[place] + further.drift[:, 0])
        for name in ("point", "value", "factor", "settled", "regular"):
            getattr(optima, name)[place] = getattr(further, name)[:, 0]


def find_optima(target: Target, tolerance: float = TOLERANCE) -> Optima:
    """One climb where it is known to be enough and ends well, and otherwise a search."""
    if target.proposer.suffices:
        optima = optimise_once(target, 200, tolerance)
        if optima.regular.all() or target.series > 1:
            return optima
    return _with_annealing(
        target, search(target, target.proposer.restarts, tolerance=tolerance), max(_SAME_HEIGHT, tolerance / 4)
    )


def _with_annealing(target: Target, optima: Optima, same: float) -> Optima:
    """Further peaks for the series whose climbs show that many were missed. The seeds are fixed, as the starts are."""
    heights = np.where(optima.regular, optima.value, np.nan)
    # The share of climbs that are alone at their height estimates that of the basins not yet seen (Good 1953).
    lone = (np.abs(heights[:, None] - heights[:, :, None]) < same).sum(2) == 1
    multimodal = np.flatnonzero(lone.sum(1) >= _MANY_LONE_PEAKS)
    for seed in range(_MOST_ANNEALINGS if is_affordable(target) else 0):
        if not multimodal.size:
            break
        own, before = target.select(multimodal), optima.value[multimodal].max(1)
        found = optimise_from(own, summits(own, seed))
        optima = optima.beside(_padded(found, multimodal, optima))
        # A series is done once a fresh search has ended at the best peak of those before it.
        multimodal = multimodal[np.abs(found.value.max(1) - before) > same]
    return optima


def _padded(found: Optima, series: Array, whole: Optima) -> Optima:
    """The climbs of some series, with climbs that ended nowhere for the rest of the batch."""
    padded = whole.map(lambda x: np.repeat(x[:, :1], found.value.shape[1], axis=1))
    padded.value[:], padded.settled[:], padded.regular[:] = -np.inf, False, False
    for field, part in zip(vars(padded).values(), vars(found).values(), strict=True):
        field[series] = part
    return padded
