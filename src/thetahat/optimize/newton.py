"""Damped Newton ascent for a batch of series, with modified eigenvalues (Nocedal and Wright 2006, section 3.4).

The Hessian comes from differences of the exact gradient along the axes of the previous Hessian, in steps that are
a fixed share of a standard error. So nothing depends on the units, the origin or the size of an estimate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel

_PROBE = 2e-3  # In standard errors; trades the truncation error of a difference against its rounding error.
# The predicted rise at which to stop. That step is still taken, which leaves an error near 1e-8 standard errors.
TOLERANCE = 1e-8
# On a log or logit scale: the longest step, and the longest axis, so that a plateau cannot swallow the search.
_LONGEST_STEP, _LONGEST_AXIS = 2.0, 10.0
# The step lengths of a line search: three in one call, and a ladder down to 1e-10 only if none of those gains.
_USUAL, _CAUTIOUS = np.array([1, 2.5, 0.35]), 0.2 ** np.arange(1.0, 15.0)
# Where the value nears a limit as exp(-t), every Newton step in t is 1, and a long one saves several.
_LEAPING = np.array([1, 7, 0.35])
_MOST_RETREATS = 8  # Each shortens the axes up to a hundredfold, so eight use up the digits of a double.
_PLAIN_STEPS = 6  # Enough from a good guess, since each squares the error; more would be wasted on a bad one.


@dataclass(frozen=True)
class Optima:
    """Where each local optimisation ended. The columns of `factor` are axes one standard error long.

    `settled` says that the value stopped rising, and `regular` that it did so at a smooth maximum. `drift` is how far
    the point moved once the gains had become small, or in all if they never did: far, where the best fit is a limit.
    """

    point: Array
    value: Array
    factor: Array
    drift: Array
    settled: Array
    regular: Array

    def map(self, change: Callable[[Array], Array]) -> Optima:
        return Optima(*map(change, vars(self).values()))

    def __getitem__(self, index: Any) -> Optima:
        return Optima(*(x[index] for x in vars(self).values()))

    def __setitem__(self, index: Any, other: Optima) -> None:
        for name, x in vars(self).items():
            x[index] = getattr(other, name)


def joined(parts: Iterable[Optima], axis: int = 1) -> Optima:
    """Concatenate optima whose leading axes are (series, starts)."""
    return Optima(*(np.concatenate(each, axis) for each in zip(*(vars(x).values() for x in parts), strict=True)))


@lru_cache(maxsize=64)
def stencil(dimension: int) -> Array:
    """Return the offsets of central differences: none, a unit step along each axis, and one back along each."""
    return np.concatenate([np.zeros((1, dimension)), np.eye(dimension), -np.eye(dimension)])


def measure(kernel: Kernel, point: Array, factor: Array, probe: float = _PROBE) -> tuple[Array, ...]:
    """Return the values at the probes, and along the axes the gradient, minus the Hessian, and its asymmetry."""
    size = factor.shape[2]
    values, gradients = kernel.value_and_gradient(point[:, None] + (probe * stencil(size)) @ factor.swapaxes(1, 2))
    slopes = gradients @ factor
    ahead, behind = slopes[:, 1 : size + 1], slopes[:, size + 1 :]
    fall = behind - ahead
    asymmetry = (ahead + behind - 2 * slopes[:, :1]) / probe
    return values, slopes[:, 0], (fall + fall.swapaxes(1, 2)) * (0.25 / probe), asymmetry


def holding(factor: Array, held: Array) -> Array:
    """Return a column of zeros for each `held` coordinate, then the axes of the others given those."""
    basis = np.linalg.qr(factor[held].T, mode="complete").Q
    return factor @ basis * (np.arange(len(held)) >= held.sum())


def remeasured_axes(kernel: Kernel, optimum: Optima, probe: float = _PROBE) -> Array:
    """Return axes one standard error long at one optimum, however long. They are not finite if it is no maximum."""
    hessian = measure(kernel, optimum.point[None], optimum.factor[None], probe)[2][0]
    curvature, rotation = np.linalg.eigh(np.nan_to_num(hessian))
    return optimum.factor @ rotation / np.sqrt(curvature)


def _measure_closely(kernel: Kernel, point: Array, factor: Array) -> tuple[Array, ...]:
    """Return what `measure` does, from the kernel's exact Hessian if it has one."""
    if not hasattr(kernel, "curvature"):
        return measure(kernel, point, factor)
    value, slope, hessian = kernel.curvature(point, factor)
    if (np.isfinite(value) > np.isfinite(hessian).all((1, 2))).any():
        # Far in a tail a second derivative may overflow where the first does not.
        return measure(kernel, point, factor)
    asymmetry = np.zeros_like(hessian)
    if (np.vecdot(slope, slope) < 1e-4).any():
        # Where the value only levels off, as with separated outcomes, the curvature soars a little way back.
        behind = point - _PROBE * (factor @ np.sign(slope)[:, :, None])[:, :, 0]
        asymmetry = kernel.curvature(behind, factor)[2] - hessian
    return value[:, None], slope, hessian, asymmetry


def _line_search(kernel: Kernel, point: Array, step: Array, value: Array, crawling: Array) -> tuple[Array, Array]:
    """Return the best point of several along the step, and whether it gains. A `crawling` series tries a long one."""

    def best(kernel: Kernel, trials: Array, least: Array) -> tuple[Array, Array]:
        values = kernel.value(trials)
        values[values == np.inf] = -np.inf
        place = np.arange(len(trials)), values.argmax(1)
        return trials[place], values[place] > least

    lengths = np.where(crawling[:, None], _LEAPING, _USUAL)
    moved, rose = best(kernel, point[:, None] + lengths[:, :, None] * step[:, None], value)
    if np.count_nonzero(rose) < len(rose):
        failed = np.flatnonzero(~rose)
        trials = point[failed, None] + _CAUTIOUS[:, None] * step[failed, None]
        moved[failed], rose[failed] = best(kernel.select(failed), trials, value[failed])
    return _chosen(rose, moved, point), rose


def approach(kernel: Kernel, start: Array, factor: Array, bounded: Array, tolerance: float) -> tuple[Array, Array]:
    """Return a better start and axes for `optimise_locally`, by Newton steps on cheaper, one-sided differences.

    Nothing is verified here. A series stays at its last good point once a step fails or the surface is not concave.
    """
    offsets = _PROBE / 10 * stencil(len(bounded))[: len(bounded) + 1]
    point, trial, value, going = start, start, np.array(-np.inf), np.ones(len(start), dtype=bool)
    # The slower half is left to the full optimiser, unless its tolerance would let the batch show in the result.
    stragglers = (len(start) - 1) // 2 if tolerance <= TOLERANCE else 0
    with np.errstate(all="ignore"):
        for _ in range(_PLAIN_STEPS):
            values, gradients = kernel.value_and_gradient(trial[:, None] + offsets @ factor.mT)
            slopes = gradients @ factor
            hessian = (slopes[:, :1] - slopes[:, 1:]) * (10 / _PROBE)
            going = going & (values[:, 0] > value) & np.isfinite(values.sum(1) + hessian.sum((1, 2)))
            point, value = _chosen(going, trial, point), values[:, 0]
            curvature, rotation = np.linalg.eigh(_chosen(going, hessian, -1))
            going &= curvature[:, 0] > 1e-3
            whitening = rotation / np.sqrt(curvature)[:, None]
            factor, along = _chosen(going, factor @ whitening, factor), (slopes[:, :1] @ whitening)[:, 0]
            step = np.vecdot(factor, along[:, None])
            trial = point + step / np.abs(step * bounded).max(1, initial=1, keepdims=True)
            # Each step squares the error, so one this short needs no check, and leaves the optimiser only to verify.
            arrived = going & (np.vecdot(along, along) < 3 * tolerance**0.5)
            point, going = _chosen(arrived, trial, point), going ^ arrived
            if np.count_nonzero(going) <= stragglers:
                break
    return point, factor


def _chosen(series: Array, yes: Array, no: Array | float) -> Array:
    """Return `np.where` along the first axis, with no copy if all the series agree."""
    return yes if np.count_nonzero(series) == len(series) else np.where(series, yes.T, np.transpose(no)).T


def optimise_locally(
    kernel: Kernel, start: Array, factor: Array, bounded: Array, iterations: int = 200, tolerance: float = TOLERANCE
) -> Optima:
    """Maximise from `start`, of shape (series, dimension), given rough axes in the columns of `factor`.

    `bounded` marks the log and logit coordinates. With fewer axes than coordinates, it keeps to their span. The
    eigenvalues are relative to the last axes, so all near 1 is a settled Hessian; the cut-offs on them are judgements.
    """
    ended: list[tuple[Array, Optima]] = []
    active, point, anchor = np.arange(len(start)), start, start
    quiet, retreats = np.zeros((2, len(start)), dtype=int)
    with np.errstate(all="ignore"):
        for remaining in reversed(range(iterations)):
            values, slope, hessian, asymmetry = _measure_closely(kernel, point, factor)
            value = values[:, 0]
            # A probe outside the support: draw the axes in, and measure again.
            seen = np.isfinite(values.sum(1) + hessian.sum((1, 2)) + slope.sum(1))
            if np.count_nonzero(seen) < len(seen):
                hessian[~seen], slope[~seen] = 1e4 * np.eye(factor.shape[2]), 0
                retreats += ~seen
            curvature, rotation = np.linalg.eigh(hessian)
            along, size, axes = (slope[:, None] @ rotation)[:, 0], np.abs(curvature), factor @ rotation
            if np.count_nonzero(saddle := curvature < -1e-3):
                along = np.where(saddle, np.copysign(np.maximum(np.abs(along), 0.1 * np.sqrt(size)), along), along)
            lengths = along / np.maximum(size, 1e-12)
            predicted, step = np.vecdot(lengths, along), np.vecdot(axes, lengths[:, None])
            factor = axes / np.sqrt(np.maximum(size, 1e-4))[:, None]
            factor /= np.abs(factor * (bounded[:, None] / _LONGEST_AXIS)).max(1, initial=1, keepdims=True)

            in_scale = (curvature[:, 0] > 1e-3) & (curvature[:, -1] < 1e3)
            # Beside a curved ridge with a level crest, the curvature is spurious: it fades as the crest is neared.
            firm = in_scale & (curvature[:, 0] > 0.1)
            small = (predicted < np.where(firm, tolerance, min(tolerance, TOLERANCE))) & seen
            quiet = (quiet + 1) * small
            done, moved = small & (firm | (quiet > 2)), point
            if np.count_nonzero(done) < len(done):
                stride = np.abs(step[:, bounded]).max(1, initial=0)
                step /= np.maximum(stride / _LONGEST_STEP, 1)[:, None]
                moved, rose = _line_search(kernel, point, step, value, (abs(stride - 1) < 0.01) & (predicted < 1))
                # With no gain along a well-measured step, rounding or a non-smooth point has ended the ascent.
                stuck = seen & ~(rose | small)
                retreats += stuck
                small |= stuck & in_scale & (predicted < 1e-4)
                done |= (stuck & in_scale) | (retreats > _MOST_RETREATS) | ~np.isfinite(value) | (not remaining)
            if finished := np.count_nonzero(done):
                regular = small & firm & (np.abs(asymmetry).max((1, 2)) < 0.25 * curvature[:, -1])
                last, height = _chosen(regular, point + step, point), _chosen(regular, value + predicted / 2, value)
                optima = Optima(last, height, factor, point - _chosen(small, anchor, start), small, regular)
                if finished == len(done):
                    ended.append((active, optima))
                    break
                ended.append((active[done], optima[done]))
                going = np.flatnonzero(~done)
                kernel = kernel.select(going)
                active, start, point, moved, anchor, factor, predicted, quiet, retreats = (
                    each[going] for each in (active, start, point, moved, anchor, factor, predicted, quiet, retreats)
                )
            point, anchor = moved, _chosen(predicted > 1e-2, point, anchor)
    places, groups = zip(*ended, strict=True)
    return joined(groups, 0)[np.concatenate(places).argsort()] if len(groups) > 1 else groups[0]
