"""Local optimisations of a target, from one start or from several for each series."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.hessians import measure
from thetahat.optimize.loop import PROBE
from thetahat.optimize.newton import Optima, optimise_locally
from thetahat.optimize.trust_region import TOLERANCE
from thetahat.target.base import ALWAYS, NEVER, SOMETIMES, Target

# On a log scale: an axis that may have met the optimiser's cap of 10, and a standard error that spans all doubles.
_WIDE, _WIDEST = 9, 600
_AGREEMENT = 0.4  # A curvature that is only an error of differencing changes by a factor of three or more.
# From so many parameters, and so many rows for a Hessian, updates are quicker than measuring it at every step.
_MANY, COSTLY = 6, 1000
_identity = lru_cache(maxsize=16)(np.eye)


def optimise_point(target: Target, point: Array, axes: Array, iterations: int = 200) -> Optima:
    """Maximise a target of one series from one point. The result has no leading axes."""
    return optimise_locally(target.kernel, point[None], axes[None], target.coordinates.bounded, iterations)[0]


def optimise_from(
    target: Target,
    starts: Array,
    iterations: int = 200,
    factor: Array | None = None,
    tolerance: float = TOLERANCE,
    is_scaled: bool = False,
    goals: Array | None = None,
) -> Optima:
    """Maximise from points of shape (series, starts, dimension). The result has those two leading axes.

    `factor` has axes for each start, if it is near an optimum. Otherwise the first steps are of the proposer's units.
    If it `is_scaled`, those axes are known to be about a standard error long. `goals` are the heights that
    are worth reaching in each series.
    """
    proposer, (series, count, dimension) = target.proposer, starts.shape
    points, geometric, caution = starts.reshape(-1, dimension), proposer.geometric >= ALWAYS, {}
    if factor is None and proposer.unimodal and not geometric.any():
        factor = (proposer.spread[:, None] * _identity(dimension)).repeat(count, 0)
    elif factor is None:
        # A valley that is straight in a parameter curves in its logarithm, and the reverse, so starts take turns.
        geometric = proposer.geometric >= np.where(np.arange(count) % 2, SOMETIMES, ALWAYS)[:, None]
        geometric, lengths = (
            np.tile(geometric, (series, 1)),
            np.fmin(proposer.spread / proposer.unit, 1).repeat(count, 0),
        )
        unit = np.where((proposer.geometric > 0) & (points != 0), np.abs(points), proposer.unit.repeat(count, 0))
        factor, caution = (unit * lengths)[:, None] * _identity(dimension), {"lengths": lengths}
    factor = factor.reshape(-1, dimension, factor.shape[-1])
    owners, bounded = np.arange(series).repeat(count), target.coordinates.bounded
    optima = optimise_locally(
        target.kernel,
        points,
        factor,
        bounded,
        iterations,
        tolerance,
        series=owners,
        geometric=geometric,
        is_scaled=is_scaled,
        updates=dimension * (dimension >= _MANY and target.cost * dimension >= COSTLY and not proposer.unimodal),
        goal=-np.inf if goals is None else goals.repeat(count),
        **caution,
    )
    return optima.map(lambda x: x.reshape(series, count, *x.shape[1:]))


def resume(target: Target, optima: Optima, chosen: Array, tolerance: float) -> None:
    """Continue, in place, the `chosen` optimisations: for longer, and then with leave for every sign to change."""
    for longer in (True, False):
        place = np.nonzero(chosen & ~(optima.settled if longer else optima.regular))
        if not place[0].size or not (longer or target.proposer.geometric.any()):
            continue
        own = target.select(place[0])
        own = own if longer else own.proposing(geometric=0 * own.proposer.geometric)
        axes = optima.factor[place] if longer else None
        further = optimise_from(own, optima.point[place][:, None], 200, axes, tolerance)[:, 0]
        further.drift[:] = np.where(further.regular[:, None], 0, optima.drift[place] + further.drift)
        gains = longer | further.regular | (further.value > optima.value[place] + 100 * tolerance)
        optima[tuple(each[gains] for each in place)] = further[gains]


def confirm(target: Target, optima: Optima) -> None:
    """Mark as irregular, in place, the maxima whose Hessian changes with longer probes.

    Of hundreds of optimisations that end on a plateau or a level ridge, rounding makes a few look like maxima.
    """
    doubted = (np.isfinite(optima.value) & ~optima.regular).any(1, keepdims=True)
    if hasattr(target.kernel, "gauss_newton") or not (place := np.nonzero(optima.regular & doubted))[0].size:
        return
    kernel, points, agrees = target.kernel.select(place[0]), optima.point[place], np.zeros(len(place[0]), dtype=bool)
    for least in {ALWAYS, *target.proposer.geometric.tolist()} - {NEVER} | {np.inf}:
        geometric = (target.proposer.geometric >= least) & (points != 0)
        hessian = measure(kernel, points, optima.factor[place], 3 * PROBE, geometric)[2]
        agrees |= np.abs(hessian - _identity(target.dimension)).max((1, 2)) < _AGREEMENT
        if agrees.all():
            return
    optima.regular[tuple(each[~agrees] for each in place)] = False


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
