"""A kernel's slopes and Hessian along some axes: its own if it has them, or else by differences of the gradient."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel
from thetahat.optimize.loop import PROBE

_BACK = 0.02  # In standard errors: far enough for the fall to stand clear of rounding.
# The values and gradients at some points, as a kernel gives them; and what the optimiser's loop asks for at a trial.
Centre = tuple[Array, Array]
Answer = tuple[Any, ...]


@lru_cache(maxsize=64)
def stencil(dimension: int) -> Array:
    """Return the offsets of central differences: none, a unit step along each axis, and one back along each."""
    return np.concatenate([np.zeros((1, dimension)), np.eye(dimension), -np.eye(dimension)])


def _differences(
    kernel: Kernel,
    point: Array,
    factor: Array,
    probe: float,
    both: bool = True,
    geometric: Array | None = None,
    centre: Centre | None = None,
) -> tuple[Array, ...]:
    """Return the values at the probes, and along the axes the gradient and minus the Hessian from each side.

    Coordinates that are marked `geometric` are differenced in their logarithms.
    """
    size = factor.shape[2]
    steps, here = (probe * stencil(size)[bool(centre) : 1 + (1 + both) * size]) @ factor.mT, point[:, None]
    if geometric is None:
        values, gradients = kernel.value_and_gradient(here + steps)
    else:
        ratios = np.exp(np.where(geometric[:, None], steps / here, 0))
        values, gradients = kernel.value_and_gradient(np.where(geometric[:, None], here * ratios, here + steps))
        gradients = gradients * ratios
    if centre:
        values, gradients = np.concatenate([centre[0], values], 1), np.concatenate([centre[1], gradients], 1)
    slopes = gradients @ factor
    falls = (slopes[:, :1] - slopes[:, 1:]) / probe
    return values, slopes[:, 0], falls[:, :size], -falls[:, size:]


def measure(
    kernel: Kernel, point: Array, factor: Array, probe: float = PROBE, geometric: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the values at the probes, and along the axes the gradient and minus the Hessian."""
    values, slope, ahead, behind = _differences(kernel, point, factor, probe, True, geometric)
    return values, slope, (ahead + behind + (ahead + behind).mT) / 4


def answer(
    kernel: Kernel, point: Array, axes: Array, close: Array, geometric: Array | None, centre: Centre | None = None
) -> Answer:
    """Return the value, the slopes, minus the Hessian (the kernel's own if it has one), and its asymmetry."""
    if hasattr(kernel, "gauss_newton"):
        return *kernel.gauss_newton(point, axes), 0
    if hasattr(kernel, "curvature"):
        value, slope, hessian = kernel.curvature(point, axes)
        # Far in a tail a second derivative may overflow where the first does not.
        if not (np.isfinite(value) > np.isfinite(hessian).all((1, 2))).any():
            if not (np.vecdot(slope, slope) < 1e-4).any():
                return value, slope, hessian, 0
            # Where the value only levels off, as with separated outcomes, it plunges a little way back.
            back = np.copysign(_BACK / np.sqrt(slope.shape[1]), -slope)
            rise = kernel.value((point + np.vecdot(axes, back[:, None]))[:, None])[:, 0] - value
            excess = np.vecdot(slope - np.vecdot(hessian, back[:, None]) / 2, back) - rise
            return value, slope, hessian, np.abs(excess) / _BACK**2
    both = bool(np.count_nonzero(close))
    values, slope, ahead, behind = _differences(kernel, point, axes, PROBE, both, geometric, centre)
    outside = 0 * values[:, 1:, None]
    ahead, asymmetry = ahead + outside[:, : axes.shape[2]], np.array(np.inf)
    if both:
        asymmetry = np.where(close, np.abs(ahead - behind).max((1, 2)), np.inf)
        ahead = np.where(close[:, None, None], (ahead + behind) / 2 + outside[:, axes.shape[2] :], ahead)
    return values[:, 0], slope, ahead, asymmetry


def sparing_answers(
    kernel: Kernel, point: Array, axes: Array, close: Array, geometric: Array | None, threshold: Array
) -> Iterator[tuple[Array | slice, Answer]]:
    """Yield all the points' values and slopes, and then the whole answers of those that lie above their `threshold`."""
    value, gradient = kernel.value_and_gradient(point[:, None])
    yield slice(None), (value[:, 0], (gradient @ axes)[:, 0], 0, np.inf)
    if (own := np.flatnonzero(value[:, 0] > threshold)).size:
        in_logs, centre = None if geometric is None else geometric[own], (value[own], gradient[own])
        yield own, answer(kernel.select(own), point[own], axes[own], close[own], in_logs, centre)
