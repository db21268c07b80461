"""Second looks at the walks of a profile that have gone very far."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.arrays import Array
from thetahat.inference.intervals.contour import Ends, Problems
from thetahat.inference.intervals.uncertainty import length_along
from thetahat.model.bound import Model
from thetahat.optimize.descents import optimise_from
from thetahat.target.base import Target

# In standard errors: a coordinate that has gone this far has run away, and the other side is tried at these distances.
_RUNAWAY, _OTHER_SIDE = 1e4, np.array([1e2, 1e3])
_STEPS = 20
_OUTSIDE = 0.5  # In log-likelihood: further below the cut-off than a step along a level ridge strays.
# Only a coordinate that has moved this far can have taken an exponential to the end of floating point.
_SUSPECT, _VAST = 100.0, 1e300


def _comes_back(problems: Problems, point: Array, runaway: Array, distance: Array, target: Target) -> Array:
    """Whether the region returns from the other side of infinity, as for the mean of a series near a unit root.

    The coordinates that ran away are sent the opposite way. It has returned if an optimisation from there fits, with
    the function still far below its start.
    """
    back = problems.start[:, None] - (point - problems.start)[:, None] * (_OTHER_SIDE / distance[:, None])[:, :, None]
    starts = np.where(runaway[:, None], back, point[:, None])
    found = optimise_from(target, starts, _STEPS, problems.axes.repeat(len(_OTHER_SIDE), 0))
    origin, last = (problems.function(x, problems.labels) for x in (problems.start[:, None], found.point))
    stays = np.where(runaway[:, None], (found.point - problems.start[:, None]) / (starts - problems.start[:, None]), 1)
    return np.asarray(((found.value >= problems.floor[:, None]) & (stays > 0.5).all(2) & (last < origin)).any(1))


def _has_run_away(problems: Problems, value: Array) -> Array:
    """Whether the function itself has gone so far, and has not merely neared a limit as its parameters did."""
    near = problems.function(
        problems.start[:, None] + np.pad(problems.axes.mT, [(0, 0), (1, 0), (0, 0)]), problems.labels
    )
    return np.asarray(value - near[:, 0] > _RUNAWAY * length_along(near[:, 1:] - near[:, :1], 1))


def _overflows(model: Model, parameters: Array) -> Array:
    """Whether an argument of a distribution is at the end of floating point, with a series for each row."""
    exprs = [x for line in model.spec.observations for _, x in line.law.slots() if x.varying]
    sizes = [np.abs(x) for x in model.evaluate(exprs, parameters)]
    return np.any([((x > _VAST) & (x < np.inf)).any((1, 2)) for x in sizes], 0)


def checked(
    problems: Problems, ends: Ends, series: Array, target: Target, model: Model, parameters: Callable[..., Array]
) -> Ends:
    """Return the ends, with those that overflow made doubtful, and with what lies beyond infinity marked."""
    moved = (steps := np.abs(ends.point - problems.start)) / length_along(problems.axes, 2)
    # A regular end lies about two standard errors out.
    if not (is_far := (((moved > 3) & (steps > _SUSPECT)) | (moved > _RUNAWAY)).any(1)).any():
        return ends
    value, sure, pole = ends.value.copy(), ends.sure.copy(), ends.pole.copy()
    moved = np.where(problems.bounded, 0, moved)
    has_left = (runaway := moved > _RUNAWAY).any(1)
    if (rows := np.flatnonzero(is_far & sure & np.isfinite(value))).size:
        at = parameters(ends.point[rows, None], series[rows])[:, :, : model.dimension]
        sure[rows] = ~_overflows(model.select(series[rows]), at)
    if (rows := np.flatnonzero(is_far & (value == np.inf) & ~has_left & ~pole)).size:
        # A walk that has left the region has not shown it to be open.
        sure[rows] &= problems.kernel.select(rows).value(ends.point[rows, None])[:, 0] > problems.floor[rows] - _OUTSIDE
    if (rows := np.flatnonzero(has_left & ~ends.sure & np.isfinite(value))).size:
        # Rounding has stopped these walks, and not the likelihood.
        rows = rows[_has_run_away(problems.take(rows), value[rows])]
        value[rows], sure[rows] = np.inf, True
    if (rows := np.flatnonzero(has_left & (value == np.inf) & ~pole)).size and len(target.names) == moved.shape[1]:
        own = ends.point[rows], runaway[rows], moved[rows].max(1)
        pole[rows] = _comes_back(problems.take(rows), *own, target.select(series[rows]))
    return Ends(value, ends.point, sure, pole)
