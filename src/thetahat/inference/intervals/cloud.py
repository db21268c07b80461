"""An end of a profile interval without derivatives, for non-smooth points and support boundaries."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.inference.intervals.contour import Ends, Problems, apply

# This search needs evaluations as the square of the parameters, so it stops at this many.
MOST_FOR_CLOUD = 12
_ROUNDS = 100
# In multiples of `far`: on a log scale, nearly the end of floating point.
_CLOUD_FAR = 20


def enclose(problems: Problems) -> Ends:
    """Search without derivatives. A cloud can collapse, so a value is sure only if two agree on it."""
    origin = problems.function(problems.start[:, None], problems.labels)[:, 0]
    ends, other = _cloud_search(problems, origin, 0), _cloud_search(problems, origin, 1)
    first, second = ends.value, other.value
    agree = (first == second) | (np.abs(first - second) < 0.01 * _progress(np.minimum(first, second), origin))
    point = np.where((second > first)[:, None], other.point, ends.point)
    return Ends(np.fmax(first, second), point, agree & ends.sure & other.sure, ends.pole)


def _progress(level: Array, origin: Array) -> Array:
    """How far the function has come, as a scale for its tolerances that keeps them above its rounding errors."""
    size = np.abs(np.nan_to_num(level, posinf=0, neginf=0))
    return np.where(np.isfinite(level - origin), np.abs(level - origin) + 1e-8 * size, size)


def _cloud_search(problems: Problems, origin: Array, seed: int) -> Ends:
    """A cloud of points moves to its best members and takes their shape, as in the CMA evolution strategy."""
    count, size = problems.start.shape
    ends, active, rng = Ends.unknown(problems.start), np.arange(count), np.random.default_rng(seed)
    centre, axes, population = problems.start, problems.axes, 32 * (size + 1)
    best = origin
    for iteration in range(_ROUNDS * (size + 1)):
        noise = rng.standard_normal((population, size))
        points = centre[:, None] + noise @ axes.swapaxes(1, 2)
        value = problems.kernel.value(points)
        level = np.fmax(problems.function(points, problems.labels), -np.inf)
        inside = value >= problems.floor[:, None]
        level = np.where(inside, level, -np.inf)
        # Among equals, the nearer to the floor is the better, so that the cloud crosses a plateau.
        order = np.lexsort((np.abs(value - problems.floor[:, None]), -level, ~inside))[:, : population // 8]
        elite, levels = noise[order], np.take_along_axis(level, order, 1)
        best, last_best = np.fmax(best, levels[:, 0]), best
        centre = centre + apply(axes, elite.mean(1))
        axes = axes @ np.linalg.cholesky(0.7 * elite.swapaxes(1, 2) @ elite / elite.shape[1] + 0.3 * np.eye(size))
        scale = _progress(best, origin)
        settled = (levels[:, -1] >= best - 1e-5 * scale) & (iteration > 8)
        # A cloud cannot tell whether the profile is level. Far out, it may also have been stopped by overflow.
        distance = problems.distance(centre)
        unbounded = (best == np.inf) | ((distance > _CLOUD_FAR) & (best - last_best > 0.01 * scale))
        sure, leader = unbounded | (settled & (distance < 1)), points[np.arange(len(points)), order[:, 0]]
        ends.put(active, Ends(np.where(unbounded, np.inf, best), leader, sure, ends.pole[active]))
        if not (rows := np.flatnonzero(~settled & ~unbounded)).size:
            break
        if len(rows) < len(active):
            problems = problems.take(rows)
            active, centre, axes, origin, best = (each[rows] for each in (active, centre, axes, origin, best))
    return ends
