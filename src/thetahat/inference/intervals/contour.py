"""The greatest value of a function on the region where a log-likelihood stays above a floor, for many such problems.

That is an end of the function's profile interval. `follow` is Newton's method on the two conditions that hold there
(Venzon and Moolgavkar 1988), with steps held to where the quadratic model is good (Fischer and Lewis 2021). It departs
from both in treating the function only through its level sets, so that no rising transform of it changes the path.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from thetahat.arrays import Array
from thetahat.inference.intervals.trend import Trend
from thetahat.kernel.base import Kernel
from thetahat.optimize.hessians import measure

# The step of differences, in standard errors: wide enough for second differences of a quadrature or a root search.
_STEP = 5e-3
_TOLERANCE = 2e-6  # In log-likelihood, which places a 95% end to about 1e-5 standard errors.
_LADDERS = np.array([1.0]), 0.45 ** np.arange(1.0, 9.0)  # The whole step, then shares of it down to a thousandth.
# The longest step in standard errors; and on a log or logit scale, the longest step and the longest axis. Those two
# grow with the distance walked beyond `_NEAR`, since with few failures a scale's end lies hundreds of log units out.
_RADIUS, _LONGEST_STEP, _LONGEST_AXIS, _NEAR = 4.0, 2.5, 4.0, 8.0
# Further below the ridge than this, the height that is predicted for it is too rough to show a trend.
_NEAR_RIDGE = 0.3
# With more parameters than this, the curvature at the optimum is tried first, which saves all gradients but one.
FEW = 6
StepStrategy = Literal["chord", "careful", "bold"]
# A regular profile takes about five steps. More of them reach further along odd ones, but delay the next strategy.
_STEPS = {"chord": 10, "careful": 60, "bold": 150}
_BOLD_RADIUS = 1e4  # In effect no limit, since the line search shortens a bad step.


@dataclass(frozen=True)
class Problems:
    """Functions to maximise where a log-likelihood stays above a `floor`. Arrays have a row for each problem.

    `function` takes points, of shape (problems, points, dimension), and `labels`.
    `axes` has columns one standard error long, and `probe` is the share of them over which curvature is measured.
    `gradient` is given where the function is linear. Further than `far` from `start`, a level profile is taken
    to stay level.
    """

    kernel: Kernel
    function: Callable[[Array, Array], Array]
    bounded: Array
    labels: Array
    start: Array
    axes: Array
    floor: Array
    probe: Array
    far: Array
    gradient: Array | None

    def take(self, rows: Array) -> Problems:
        arrays = {name: getattr(self, name)[rows] for name in ("labels", "start", "floor", "probe", "far")}
        gradient = None if self.gradient is None else self.gradient[rows]
        return replace(
            self, kernel=self.kernel.select(rows), gradient=gradient, axes=axes_at(self.axes, rows), **arrays
        )

    def distance(self, point: Array) -> Array:
        """How far each point is from its start, as a share of `far`."""
        return (np.abs(point - self.start) / self.far).max(1)


@dataclass(frozen=True)
class Ends:
    """Each problem's greatest value, infinite if there is none, and the last point of the search for it.

    A value that is not `sure` is only the greatest seen. `pole` marks a function that passes through infinity within
    the region, as a ratio may.
    """

    value: Array
    point: Array
    sure: Array
    pole: Array

    def put(self, rows: Array, other: Ends) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[rows] = theirs

    @classmethod
    def unknown(cls, start: Array) -> Ends:
        return cls(np.full(len(start), np.nan), start.copy(), *np.zeros((2, len(start)), dtype=bool))


def axes_at(axes: Array, rows: Array) -> Array:
    """Select the axes of these problems. Those of one series share a matrix, which may be too large to copy."""
    is_shared = len(axes) == 1 or not axes.strides[0]
    return np.broadcast_to(axes[0], (len(rows), *axes.shape[1:])) if is_shared else axes[rows]


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(1)


def apply(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[:, :, None])[:, :, 0] if matrix.strides[0] else vector @ matrix[0].T


@lru_cache(maxsize=64)
def _stencil(size: int, curved: bool) -> tuple[Array, Array, Array]:
    first, second = np.triu_indices(size if curved else 0, 1)
    half = np.concatenate([np.eye(size), np.eye(size)[first] + np.eye(size)[second]])
    return _STEP * np.concatenate([np.zeros((1, size)), half, -half]), first, second


def _level_sets(
    problems: Problems, point: Array, axes: Array, curved: bool
) -> tuple[Array, Array, Array, Array | None]:
    """The function's value, the length and direction of its gradient, and how its level sets curve."""
    size, shape = point.shape[1], None
    if problems.gradient is not None:
        value, slope = _dot(point, problems.gradient), apply(axes.swapaxes(1, 2), problems.gradient)
    else:
        stencil, first, second = _stencil(size, curved)
        values = problems.function(point[:, None] + stencil @ axes.swapaxes(1, 2), problems.labels)
        value, (ahead, behind) = values[:, 0], np.split(values[:, 1:] - values[:, :1], 2, axis=1)
        slope, sums = (ahead - behind)[:, :size] / (2 * _STEP), (ahead + behind) / _STEP**2
        if curved:
            shape = sums[:, :size, None] * np.eye(size)
            shape[:, first, second] = shape[:, second, first] = (sums[:, size:] - sums[:, first] - sums[:, second]) / 2
    length = np.hypot.reduce(slope, axis=1, initial=0)
    normal = slope / length[:, None]
    if shape is not None:
        shape /= length[:, None, None]
        shape -= _dot(normal, apply(shape, normal))[:, None, None] * normal[:, :, None] * normal[:, None]
    return value, length, normal, shape


def _along_ridge(
    slope: Array, curvature: Array | None, normal: Array, longest: float
) -> tuple[Array, Array, Array, Array]:
    """Return the step to the ridge within the level set, its direction and curvature, and whether it is a maximum."""
    across = slope - _dot(slope, normal)[:, None] * normal
    if curvature is None:
        return across, normal, np.ones(len(slope)), np.ones(len(slope), dtype=bool)
    outer = normal[:, :, None] * normal[:, None]
    within = np.eye(slope.shape[1]) - outer
    sizes, rotation = np.linalg.eigh(within @ curvature @ within + outer)
    pull = apply(curvature, normal)
    along, coupling = (np.stack([across, apply(within, pull)], axis=1) @ rotation).swapaxes(0, 1)
    saddle, size = sizes < -1e-2, np.maximum(np.abs(sizes), 1e-7)
    along = np.where(saddle, np.copysign(np.maximum(np.abs(along), 0.1 * np.sqrt(size)), along), along)
    # Where the likelihood is all but flat, a step to the vertex would drown the other directions.
    ridge = normal - apply(rotation, coupling / np.maximum(size, np.abs(coupling) / 30))
    step = apply(rotation, along / np.maximum(size, np.abs(along) / longest))
    return step, ridge, _dot(ridge, apply(curvature, ridge)), np.asarray(~saddle.any(1))


def _to_floor(height: Array, slope: Array, curvature: Array) -> Array:
    """Return how far a parabola that starts `height` above the floor runs to reach it, up to the longest step."""
    divisor = np.sqrt((slope**2 + 2 * curvature * height).clip(0)) - slope
    return np.where(divisor > 0, 2 * height / divisor, np.copysign(_RADIUS, height)).clip(-_RADIUS, _RADIUS)


def _advance(
    kernel: Kernel, point: Array, path: tuple[Array, Array], model: tuple[Array, Array, Array], with_slopes: bool
) -> tuple[Array, Array]:
    """Return the furthest point along a parabolic path where the likelihood is about as high as predicted, or NaN.

    `with_slopes`, the likelihood and its gradient there follow, side by side. Otherwise only the likelihood does.
    """
    moved, waiting = np.full_like(point, np.nan), np.arange(len(point))
    measured = np.full((len(point), 1 + with_slopes * point.shape[1]), np.nan)
    for ladder in _LADDERS:
        (step, correction), (value, rise, fall) = ([x[waiting, None] for x in each] for each in (path, model))
        trials = point[waiting, None] + ladder[:, None] * step + ladder[:, None] ** 2 * correction
        rise, fall = rise * ladder, fall * ladder**2 / 2
        own = kernel if len(waiting) == len(point) else kernel.select(waiting)
        every = np.dstack(own.value_and_gradient(trials)) if with_slopes else own.value(trials)[:, :, None]
        found = every[:, :, 0]
        good = (found > value + rise - fall - 0.3 * (np.abs(rise) + np.abs(fall)) - 0.01) & (found < np.inf)
        took = good.any(1)
        moved[waiting[took]], measured[waiting[took]] = (x[took, good[took].argmax(1)] for x in (trials, every))
        if not (waiting := waiting[~took]).size:
            break
    return moved, measured


def _at_starts(problems: Problems) -> Array:
    """Return the likelihood and its gradient side by side. The walks from one optimum share an evaluation."""
    keys = np.c_[problems.start, problems.floor]
    is_new = np.append(True, (keys[1:] != keys[:-1]).any(1))
    found = problems.kernel.select(np.flatnonzero(is_new)).value_and_gradient(problems.start[is_new, None])
    return np.dstack(found)[is_new.cumsum() - 1, 0]


def _rescaled(axes: Array, curvature: Array, per_unit: Array) -> Array:
    sizes, rotation = np.linalg.eigh(curvature)
    axes = axes @ rotation / np.sqrt(np.abs(sizes).clip(0.02))[:, None]
    return axes / np.maximum(np.abs(axes * per_unit[:, :, None]).max(1, keepdims=True) / _LONGEST_AXIS, 1)


def _has_pole(problems: Problems, point: Array) -> Array:
    """Whether the function falls through infinity on the way to `point`: its steepest fall grows when seen closer."""
    first, last, rows, falls = problems.start, point, np.arange(len(point)), []
    for _ in range(4):
        points = first[:, None] + np.linspace(0, 1, 17)[:, None] * (last - first)[:, None]
        values = problems.function(points, problems.labels)
        changes = np.fmin(np.diff(values), 0)
        steepest = changes.argmin(1)
        first, last = points[rows, steepest], points[rows, steepest + 1]
        falls.append(-changes[rows, steepest])
    # A level function falls by its rounding errors, which are far smaller than itself.
    return np.asarray((falls[-1] > 2 * falls[0]) & (falls[-1] >= np.abs(values[rows, steepest]) / 2))


def follow(problems: Problems, strategy: StepStrategy) -> Ends:
    """Walk to each problem's greatest value, which is NaN where the walk broke down.

    A `chord` walk keeps the curvature of the optimum, and a `careful` one measures it at every step. Neither gets far
    on a thin ridge that curves, so a `bold` one strides off the ridge along its tangent, and then returns to it.
    """
    ends, chord, bold = Ends.unknown(problems.start), strategy == "chord", strategy == "bold"
    active: Array = np.arange(len(problems.start))
    point, axes, size = problems.start, problems.axes, problems.start.shape[1]
    origin = first_length = previous = ends.value.copy()
    # A function may yet be nearing a finite limit, so it must be seen further out than a coordinate.
    trend, least_distance = Trend(len(point)), 0.2 if problems.gradient is None else 0.1
    radius = _BOLD_RADIUS if bold else _RADIUS
    measured = _at_starts(problems) if chord else point
    for iteration in range(_STEPS[strategy]):
        if chord:
            values, slope, hessian = measured[:, :1], apply(axes.swapaxes(1, 2), measured[:, 1:]), None
        else:
            probe = problems.probe[:, None, None] / (20 if bold else 1)
            values, slope, hessian = measure(problems.kernel, point, axes * probe, 1.0)
            slope, hessian = slope / probe[:, 0], hessian / probe**2
        level, length, normal, shape = _level_sets(problems, point, axes, not chord and size <= 2 * FEW)
        value, (origin, first_length) = values[:, 0], (origin, first_length) if iteration else (level, length)
        curvature = hessian if shape is None else hessian + _dot(slope, normal)[:, None, None] * shape
        broken = ~np.isfinite(values.sum(1) + _dot(slope, normal) + (0 if curvature is None else curvature.sum((1, 2))))
        if broken.any():
            slope[broken], normal[broken] = 0, np.eye(size)[0]
            for matrix in (hessian, curvature):
                if matrix is not None:
                    matrix[broken] = np.eye(size)
        to_ridge, ridge, ridge_curvature, is_maximum = _along_ridge(slope, curvature, normal, radius / 2)
        gain = _dot(slope, to_ridge) / 2
        height = value + gain - problems.floor
        advance = _to_floor(height, _dot(slope, ridge), ridge_curvature)

        inside, tolerance = value >= problems.floor, _TOLERANCE + 1e-14 * np.abs(value)
        arrived = (np.abs(height) < 10 * tolerance) & (gain < tolerance) & is_maximum & ~broken
        clear, growth, distance = inside & (height > 0.01), level - previous, problems.distance(point)
        trend.observe(active, clear & (gain < _NEAR_RIDGE), distance, height, level - origin)
        # The function has stopped growing although the likelihood would let the walk go on.
        saturated = (not bold) & clear & (np.abs(growth) < 1e-8 * np.abs(level - origin))
        unbounded = (inside & (level == np.inf)) | ((trend.runs[active] > 1) & (distance > 1))
        # A walk that only ever aims uphill is below its start if it has stepped across a pole, or merely stumbled.
        below = level < origin - 1e-3 * first_length
        if (crossed := below & (inside | arrived)).any():
            crossed[crossed] = _has_pole(problems.take(np.flatnonzero(crossed)), point[crossed])
        outcomes = [np.inf, np.nan, level + length * advance, level, np.inf]
        found = np.select([crossed, below, arrived, saturated, unbounded], outcomes, np.nan)
        # Rounding ends a long walk along a level ridge before `far` does. Unless more is learnt, the end is open.
        is_open = (trend.runs[active] > 0) & (trend.distance[active] > least_distance)
        value_so_far = np.where(np.isnan(found) & is_open, np.inf, found)
        ends.put(active, Ends(value_so_far, point, ~np.isnan(value_so_far), crossed))
        if not (going := np.isnan(found) & ~broken).any():
            break

        striding = bold & (gain < 1e-2)
        step = to_ridge + (advance * striding if bold else advance)[:, None] * ridge
        per_unit = problems.bounded / np.maximum(np.abs(point - problems.start) / _NEAR, 1)
        reach = np.abs(apply(axes, step) * per_unit).max(1) / _LONGEST_STEP
        step /= np.maximum(np.maximum(reach, np.sqrt(_dot(step, step)) / radius), 1)[:, None]
        correction = 0 * step if shape is None else -0.5 * _dot(step, apply(shape, step))[:, None] * normal
        if shape is not None and not bold:
            # A parabola follows a level set only while it turns by less than about half a right angle.
            share = 1 / np.maximum(2 * np.sqrt(_dot(correction, correction) / _dot(step, step)), 1)[:, None]
            step, correction = step * np.fmin(share, 1), correction * np.fmin(share, 1) ** 2
        least = np.where(striding, value - radius**2, value)
        model = least, _dot(slope, step), _dot(step, step if curvature is None else apply(curvature, step))
        path = apply(axes, step), apply(axes, correction)
        point, measured = _advance(problems.kernel, point, path, model, chord)
        axes, previous = axes if hessian is None else _rescaled(axes, hessian, per_unit), level
        going &= np.isfinite(point).all(1) & ((problems.probe < 0.1) | (iteration < _STEPS["chord"]))
        if not going.any():
            break
        if not going.all():
            rows = np.flatnonzero(going)
            problems, axes = problems.take(rows), axes_at(axes, rows)
            active, point, measured, origin, first_length, previous = (
                each[rows] for each in (active, point, measured, origin, first_length, previous)
            )
    return ends
