"""Optimise from several starts, so that the best optimum is found and the others are known."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.annealing import annealed_points, is_affordable
from thetahat.optimize.basins import basin_leaders
from thetahat.optimize.newton import TOLERANCE, Optima, joined, optimise_locally
from thetahat.solvers.lattice import unit_points
from thetahat.target.base import Target

# A restart that has not ended by then is mostly lost on a ridge; to save time only the leader is given longer.
_RESTART_ITERATIONS = 40
_ROW_BUDGET = 1e6  # Rows to spend on screening starts; trades milliseconds against the chance of a missed basin.
# The tolerance for a mode that only places a sampler: the last step is under a tenth of a standard error.
ROUGHLY = 1e-2
# Annealing takes seconds, so it needs half of the usual 16 restarts to end alone, and is repeated only a few times.
_MANY_SINGLETONS, _MOST_ANNEALINGS = 8, 4
_SAME_HEIGHT = 100 * TOLERANCE
# On a log scale: an axis that may have met the optimiser's cap of 10, and a standard error that spans all doubles.
_WIDE, _WIDEST = 9, 600


def _rough_axes(target: Target) -> Array:
    return np.where(np.eye(target.dimension), target.proposer.spread[:, None], 0)


def optimise_point(target: Target, point: Array, axes: Array, iterations: int = 200) -> Optima:
    """Maximise a target of one series from one point. The result has no leading axes."""
    return optimise_locally(target.kernel, point[None], axes[None], target.coordinates.bounded, iterations)[0]


def optimise_from(
    target: Target, starts: Array, iterations: int = 200, factor: Array | None = None, tolerance: float = TOLERANCE
) -> Optima:
    """Maximise from points of shape (series, starts, dimension). The result has those two leading axes."""
    series, count, dimension = starts.shape
    if factor is None:
        factor = _rough_axes(target).repeat(count, 0)
    kernel = target.kernel if count == 1 else target.kernel.select(np.arange(series).repeat(count))
    optima = optimise_locally(
        kernel, starts.reshape(-1, dimension), factor, target.coordinates.bounded, iterations, tolerance
    )
    return optima.map(lambda x: x.reshape(series, count, *x.shape[1:]))


def optimise_once(target: Target, iterations: int, tolerance: float = TOLERANCE) -> Optima:
    return optimise_from(target, target.proposer.starts[:, :1], iterations, None, tolerance)


def restart_points(target: Target, restarts: int) -> Array:
    """Return the target's own starts, then the points of an even spread that seem to lie in different basins."""
    if target.proposer.explore is None:
        return target.proposer.starts
    count = int(np.clip(_ROW_BUDGET // target.cost, 128, 1024)) if restarts > 4 else 8 * restarts
    points = target.proposer.explore(unit_points(count, target.dimension))
    values = target.log_density(points)
    affordable = max(2, int(min(restarts, 100 * _ROW_BUDGET / (400 * target.cost * target.dimension))))
    chosen = np.array([basin_leaders(*each, affordable) for each in zip(points, values, strict=True)])
    return np.concatenate([target.proposer.starts, np.take_along_axis(points, chosen[:, :, None], 1)], axis=1)


def search(target: Target, restarts: int = 16, *, patient: bool = True, tolerance: float = TOLERANCE) -> Optima:
    """Maximise from the target's starts and `restarts` more. `patient` gives the first and the highest longer."""
    optima = optimise_from(target, restart_points(target, restarts), _RESTART_ITERATIONS, tolerance=tolerance)
    for leader in (np.zeros(len(optima.value), int), optima.value.argmax(1)) if patient else ():
        resume(target, optima, np.arange(optima.value.shape[1]) == leader[:, None])
    return optima


def resume(target: Target, optima: Optima, chosen: Array, iterations: int = 200) -> None:
    """Continue, in place, the unsettled optimisations among those `chosen`, of shape (series, starts)."""
    place = np.nonzero(chosen & ~optima.settled & np.isfinite(optima.value))
    if place[0].size:
        further = optimise_from(target.select(place[0]), optima.point[place][:, None], iterations, optima.factor[place])
        further.drift[:, 0] = np.where(further.regular, 0, optima.drift[place] + further.drift[:, 0])
        optima[place] = further[:, 0]


def find_optima(target: Target, tolerance: float = TOLERANCE) -> Optima:
    """Optimise once where that is known to be enough and ends at a smooth maximum, and otherwise search."""
    if target.proposer.suffices:
        optima = optimise_once(target, 200, tolerance)
        if optima.regular.all() or target.series > 1:
            return optima
    optima = search(target, target.proposer.restarts, tolerance=tolerance)
    return _with_annealing(target, optima, max(_SAME_HEIGHT, tolerance / 4))


def _with_annealing(target: Target, optima: Optima, same: float) -> Optima:
    """Add optima from annealing, with fixed seeds, for the series whose restarts show that many were missed."""
    heights = np.where(optima.regular, optima.value, np.nan)
    # The share of restarts that are alone at their height estimates that of the basins not yet seen (Good 1953).
    lone = (np.abs(heights[:, None] - heights[:, :, None]) < same).sum(2) == 1
    multimodal = np.flatnonzero(lone.sum(1) >= _MANY_SINGLETONS)
    for seed in range(_MOST_ANNEALINGS if is_affordable(target) else 0):
        if not multimodal.size:
            break
        own, before = target.select(multimodal), optima.value[multimodal].max(1)
        found = optimise_from(own, annealed_points(own, seed))
        # The rest of the batch is padded with optimisations that ended nowhere.
        padded = optima[:, np.zeros(found.value.shape[1], int)]
        padded.value[:], padded.settled[:], padded.regular[:] = -np.inf, False, False
        padded[multimodal] = found
        optima = joined([optima, padded])
        # A series is done once a fresh search has ended at the best optimum of those before it.
        multimodal = multimodal[np.abs(found.value.max(1) - before) > same]
    return optima


def remeasure_wide(target: Target, optima: Optima) -> Optima:
    """Measure wide optima again, one for each series, without the cap on the length of an axis on a log scale.

    With few failures, the log of a scale has a standard error of tens or hundreds, and still a strict maximum.
    """
    bounded = target.coordinates.bounded
    capped = np.abs(optima.factor) * bounded[:, None] > _WIDE
    if not np.count_nonzero(capped) or not (wide := np.flatnonzero(optima.settled & capped.any((1, 2)))).size:
        return optima
    kernel, uncapped = target.kernel.select(wide), np.zeros_like(bounded)
    again = optimise_locally(kernel, optima.point[wide], optima.factor[wide], uncapped, 6)
    # Beside a level, curved ridge the curvature fades once the crest is reached.
    check = optimise_locally(kernel, again.point, again.factor, uncapped, 1)
    se, checked = (np.hypot.reduce(each.factor, axis=2) for each in (again, check))
    strict = again.regular & check.regular & (np.isclose(se, checked, 0.05, 0) & (se * bounded < _WIDEST)).all(1)
    found = optima.map(np.copy)
    found[wide[strict]] = again[strict]
    return found
