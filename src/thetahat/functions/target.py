"""A user's own log-density as a target. Whatever their function raises passes through untouched.

The one exception is an OverflowError away from the start: the search goes far out, where `math.exp` raises one. It
counts as zero density, and is kept until the draws show whether it mattered.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from thetahat.algebra.derivative import gradient
from thetahat.algebra.expr import constant
from thetahat.arrays import Array
from thetahat.errors import FitError, ModelError
from thetahat.functions.boundaries import fixed_boundaries, nearest_boundaries
from thetahat.functions.exploration import Exploration
from thetahat.kernel.base import Kernel, Native
from thetahat.model.structure.bijectors import Bijector
from thetahat.optimize.hessians import stencil
from thetahat.optimize.newton import optimise_locally
from thetahat.target.base import MOST_CURVED, Posterior, Proposer
from thetahat.target.coordinates import Coordinates

# Differences span this share of a coordinate's scale, which trades truncation error against rounding error.
_STEP = 2e-3
# A Python call costs about as much as this many compiled rows.
_ROWS_A_CALL = 2000
# A range with two ends is explored as far as this on the logit scale, which is to 3% from each end.
_LOGIT_REACH = 3.5
# Beyond this height, rounding swamps the differences from which scales and slopes are measured.
_STEEP = 1e8
# In nanoseconds: a call from compiled code back into Python, and each call of the user's function.
_CALLBACK, _CALL = 8e3, 2e3
_REMEMBERED = 1000  # The latest overflows are the sampler's own, and so the nearest to the mass.


@dataclass(frozen=True)
class UserFunction:
    """A user's log-density. `gradient` is a function, True if returned with it, or None; `shape` forms a point."""

    log_density: Callable[[Any], Any]
    gradient: Callable[[Any], Any] | bool | None
    vectorized: bool
    shape: Callable[[Array], Any]
    overflows: deque[tuple[Array, OverflowError]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))

    def call(self, function: Callable[[Any], Any], points: Array) -> Any:
        if self.vectorized:
            return function(self.shape(points))
        results, shape = [], self.shape
        for point in points:
            try:
                results.append(function(shape(point)))
            except OverflowError as error:
                self.overflows.append((point.copy(), error))
                slope = np.full_like(point, np.nan)
                beyond = (-math.inf, slope) if self.gradient is True else -math.inf
                results.append(beyond if function is self.log_density else slope)
        return results

    def _part(self, results: Any, index: int) -> Any:
        return results[index] if self.vectorized else [result[index] for result in results]

    def values(self, points: Array) -> Array:
        results = self.call(self.log_density, points)
        return _values(self._part(results, 0) if self.gradient is True else results, points)

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        if self.gradient is True:
            results = self.call(self.log_density, points)
            return _values(self._part(results, 0), points), _numbers(self._part(results, 1), points.shape, "gradient")
        assert callable(self.gradient)
        values, slopes = self.values(points.copy()), np.zeros_like(points)
        if (inside := np.isfinite(values)).any():
            slopes[inside] = _numbers(self.call(self.gradient, points[inside]), points[inside].shape, "gradient")
        return values, slopes


def _numbers(results: Any, shape: tuple[int, ...], what: str) -> Array:
    try:
        if any(result is None for result in (results if isinstance(results, list) else [results])):
            raise TypeError
        return np.asarray(results, dtype=float).reshape(shape)
    except (TypeError, ValueError):
        wanted = "one number" if len(shape) == 1 else f"{shape[1]} numbers"
        example = results[0] if isinstance(results, list) else results
        raise ModelError(f"the {what} must return {wanted} for each point, not {example!r:.80}") from None


def _values(results: Any, points: Array) -> Array:
    values = np.fmax(_numbers(results, points.shape[:1], "log-density"), -np.inf)
    if values.max() == np.inf:
        raise ModelError(f"the log-density is infinite at {points[values.argmax()].tolist()}")
    return values


class _FunctionKernel:
    """A user's function as a kernel. Central differences stand in for a gradient, with which NUTS stays exact."""

    def __init__(self, function: UserFunction, coordinates: Coordinates) -> None:
        self.function, self.coordinates = function, coordinates
        self.confined = bool(coordinates.bounded.any())
        self.steps = np.ones(len(coordinates.ranges))
        # Each range is mapped by itself, at a cost that the open ones are spared.
        self.closed = Coordinates(tuple(compress(coordinates.ranges, coordinates.bounded)), {})
        self.ends = coordinates.ends(self.steps[None, None])

    def value(self, points: Array) -> Array:
        flat = points.reshape(1, -1, points.shape[2])
        with np.errstate(all="ignore"):
            if not self.confined:
                return self.function.values(np.array(flat[0], order="C")).reshape(points.shape[:2])
            natural, values = flat.copy(), np.full(flat.shape[1], -np.inf)
            closed = flat[..., self.coordinates.bounded]
            natural[..., self.coordinates.bounded] = self.closed.natural(closed)
            # Rounding can put a far point on its bound, where the user's function need not be defined.
            inside = ((natural > self.ends[0]) & (natural < self.ends[1]))[0].all(1)
            if inside.any():
                values[inside] = self.function.values(natural[0, inside]) + self.closed.log_jacobian(closed)[0, inside]
        return values.reshape(points.shape[:2])

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self._exact(points) if self.function.gradient else self.by_differences(points)

    def _exact(self, points: Array) -> tuple[Array, Array]:
        flat, coordinates = points.reshape(1, -1, points.shape[2]), self.coordinates
        with np.errstate(all="ignore"):
            natural = coordinates.natural(flat) if self.confined else flat.copy()
            values, slopes = self.function.values_and_gradients(natural[0])
            if self.confined:
                maps = coordinates.maps
                extra = gradient(maps.log_jacobian, maps.unknowns)
                values = values + coordinates.log_jacobian(flat)[0]
                slopes = slopes * coordinates.slopes(flat)[0]
                slopes += coordinates.pack(extra, coordinates.assign(maps.unknowns, flat), flat)[0]
        return values.reshape(points.shape[:2]), slopes.reshape(points.shape)

    def by_differences(self, points: Array) -> tuple[Array, Array]:
        around = points[:, :, None] + stencil(len(self.steps)) * self.steps
        return self.differenced(self.value(around.reshape(1, -1, len(self.steps))).reshape(around.shape[:3]))

    def differenced(self, values: Array) -> tuple[Array, Array]:
        size = len(self.steps)
        here, ahead, behind = values[..., :1], values[..., 1 : size + 1], values[..., size + 1 :]
        with np.errstate(invalid="ignore"):
            one_sided = np.where(ahead > -np.inf, ahead - here, here - behind)
            return here[..., 0], np.where(np.isfinite(ahead + behind), (ahead - behind) / 2, one_sided) / self.steps

    def select(self, series: Array) -> Kernel:
        return self


class _PointKernel:
    """The kernel for one point at a time, with few array operations, which would cost more than most functions."""

    def __init__(self, kernel: _FunctionKernel) -> None:
        self.kernel, self.function, self.value = kernel, kernel.function, kernel.value
        self.shifts = stencil(len(kernel.steps)) * kernel.steps
        self.weights = stencil(len(kernel.steps)) * (0.5 / kernel.steps)  # Central differences as one product.

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        function = self.function
        with np.errstate(all="ignore"):
            results = function.call(function.log_density, points[0] + self.shifts)
            values = np.array(results, dtype=float).reshape(1, -1)
            slopes = values @ self.weights
            if math.isfinite(slopes[0, 0]):
                return values[:, :1], slopes[None]
            return self.kernel.differenced(_values(results, self.shifts)[None, None])

    def select(self, series: Array) -> Kernel:
        return self


def _scales(kernel: Kernel, start: Array, height: float, names: tuple[str, ...], unit: float = 1) -> Array:
    """Return, for each coordinate, about the step over which the log-density's second difference is one `unit`."""
    size, steps = len(start), np.where(start == 0, 0.1, np.minimum(0.1 * np.abs(start), 0.1) + 1e-9 * np.abs(start))
    for _ in range(40):
        values = kernel.value((start + np.concatenate([np.diag(steps), -np.diag(steps)]))[None])[0].reshape(2, size)
        # Next to a boundary only the slope on the open side can be measured.
        second = np.abs(np.where(np.isfinite(values).all(0), 2 * height - values.sum(0), height - values.max(0)))
        change = np.clip(np.maximum(second, np.abs(values.max(0) - height) / 1e3) / unit + 1e-300, 1 / 16, 16) ** -0.5
        if (np.abs(np.log(change)) < 0.7).all():
            break
        steps = steps * change
    for i in np.flatnonzero((change == 4) & (steps > 1e15 * (1 + np.abs(start)))):
        raise FitError(f"the density is improper: it does not fall off as {names[i]} goes to infinity")
    return steps


def _nearer(kernel: _FunctionKernel, point: Array, height: float, names: tuple[str, ...]) -> tuple[Array, float]:
    """Raise a start that lies absurdly low, by optimising the log-density rescaled so that it can be differenced."""
    for _ in range(20):
        if height > -_STEEP:
            break
        unit = -height / _STEEP * 1e4
        scales = _scales(kernel, point, height, names, unit)
        kernel.steps = _STEP * scales
        rescaled, bounded = _Rescaled(kernel, unit), kernel.coordinates.bounded
        optimum = optimise_locally(rescaled, point[None], np.diag(scales)[None], bounded, 20).point
        reached = kernel.value(optimum[None])[0, 0]
        if not reached > height + unit:
            break
        point, height = optimum[0], reached
    return point, height


@dataclass(frozen=True)
class _Rescaled:
    kernel: Kernel
    unit: float

    def value(self, points: Array) -> Array:
        return self.kernel.value(points) / self.unit

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        values, slopes = self.kernel.value_and_gradient(points)
        return values / self.unit, slopes / self.unit

    def select(self, series: Array) -> Kernel:
        return self


def _check_gradient(kernel: _FunctionKernel, point: Array, scales: Array, names: tuple[str, ...]) -> None:
    value, given = kernel.value_and_gradient(point[None, None])
    measured = kernel.by_differences(point[None, None])[1]
    gap = (np.abs(given - measured) * scales / (1 + np.abs(measured) * scales))[0, 0]
    if np.isfinite(value).all() and gap.max() > 0.02:
        i = gap.argmax()
        raise ModelError(
            f"the gradient does not match the log-density: near the start it gives {given[0, 0, i]:.4g} along "
            f"{names[i]}, where differences give {measured[0, 0, i]:.4g}"
        )


def _confined(
    kernel: _FunctionKernel, start: Array, rough: Array, names: tuple[str, ...], draws: Array
) -> Posterior | None:
    """Return the same target with bounds at its fixed support boundaries, or None if it has none."""
    coordinates = kernel.coordinates
    boundaries = fixed_boundaries(kernel, start, rough, coordinates.unconstrained(draws.reshape(1, -1, len(names)))[0])
    if np.isnan(boundaries).all():
        return None
    lower, upper = np.where(np.isnan(boundaries), np.concatenate(kernel.ends)[:, 0], boundaries).tolist()
    ends = zip(coordinates.ranges, lower, upper, strict=True)
    ranges = tuple(Bijector(each.symbol, constant(low), constant(high)) for each, low, high in ends)
    # The user's start may lie on a boundary.
    inside = draws.reshape(-1, len(names))[-1]
    return replace(function_target(kernel.function, Coordinates(ranges, {}), names, inside), confined=None)


def _native(kernel: _FunctionKernel, dimension: int, series: Array | None = None) -> Native:
    from thetahat.kernel.compiled.callback import callback_native

    return callback_native(kernel if kernel.confined or kernel.function.gradient else _PointKernel(kernel), dimension)


def function_target(
    function: UserFunction, coordinates: Coordinates, names: tuple[str, ...], start: Array
) -> Posterior:
    kernel, size = _FunctionKernel(function, coordinates), len(names)
    point = coordinates.unconstrained(start[None, None])[0, 0]
    for i in np.flatnonzero(~np.isfinite(point)):
        raise ModelError(f"the start of {names[i]}, {start[i]:g}, must lie strictly inside its bounds")
    height = kernel.value(point[None, None])[0, 0]
    if not np.isfinite(height):
        # An overflow here is the user's to see.
        function.log_density(function.shape(start[None].copy() if function.vectorized else start.copy()))
        raise ModelError(f"the log-density is not finite at the start {start.tolist()}; start inside the support")
    point, height = _nearer(kernel, point, height, names)
    scales = _scales(kernel, point, height, names)
    scales = np.where(coordinates.bounded, np.minimum(scales, 2), scales)
    kernel.steps = _STEP * scales
    if function.gradient:
        _check_gradient(kernel, point + 0.137 * scales, scales, names)
    boundaries = nearest_boundaries(kernel, point, scales * ~coordinates.bounded)
    box = boundaries.copy()
    lower, upper = kernel.ends
    box[:, np.isfinite(upper - lower)[0, 0]] = [[-_LOGIT_REACH], [_LOGIT_REACH]]
    explore = Exploration(kernel, point, scales, coordinates.bounded, box)
    return Posterior(
        kernel,
        coordinates,
        names,
        Proposer.around(point[None, None], scales[None], explore=explore, unimodal=size > MOST_CURVED),
        _ROWS_A_CALL / (20 if function.vectorized else 1),
        native=partial(_native, kernel, size),
        callback=_CALLBACK + _CALL * (2 if function.gradient or function.vectorized else 2 * size + 1),
        improper=tuple(range(size)),
        confined=partial(_confined, kernel, point, boundaries, names),
    )
