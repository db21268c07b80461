"""Hessians for a kernel whose gradient is expensive: updated along the way, and measured only at the start and the end.

The update is BFGS (Nocedal and Wright 2006, section 6.1). Only a measured Hessian can end an optimisation.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel
from thetahat.optimize.loop import PROBE

# A Hessian serves this far from where it was measured, in standard errors and on a log or logit scale, if the
# gradient's change bears it out to this share. Standard errors are then right to three or four digits.
_NEAR, _NEAR_IN_LOGS, _BORNE_OUT = 0.02, 3e-4, 2e-3
_NEAR_IF_CHEAP = 1e-3  # One more gradient then buys six digits.
_CLOSE = 1e-6  # A predicted rise so small is near the end even on a plateau, where steps stay long.
_NOISE = 1e-6  # Of a gradient, along axes one standard error long.
_FEWEST_UPDATES = 5  # A judgement: if so many, or one for each axis, have not led to the end, measuring is quicker.


@dataclass(frozen=True)
class _Model:
    """Minus the Hessian along some axes. One that may end the optimisation has a finite asymmetry."""

    point: Array
    gradient: Array
    axes: Array
    hessian: Array
    updates: int = 0
    asymmetry: float = np.inf
    value: float = np.nan  # Given only where the probes have shown the function to be smooth.


def _along(axes: Array, moves: Array) -> Array:
    """Return the columns of `moves` as combinations of the axes, whatever the coordinates' units."""
    units = np.hypot.reduce(axes, axis=1, keepdims=True) + 1e-300
    with suppress(np.linalg.LinAlgError):  # Fewer axes than coordinates, or dependent ones, take ten times as long.
        return np.asarray(np.linalg.solve(axes / units, moves / units))
    return np.asarray(np.linalg.lstsq(axes / units, moves / units)[0])


def _is_definite(hessian: Array) -> bool:
    return bool(np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 0)


class Secants:
    """Answers the optimiser for one problem, which ends at this `tolerance`. `bounded` marks the logs and logits.

    If the first axes `are_scaled` to about a standard error, the identity serves as the first Hessian.
    """

    def __init__(self, kernel: Kernel, bounded: Array, tolerance: float, are_scaled: bool) -> None:
        self._kernel, self._bounded, self._tolerance, self._are_scaled = kernel, bounded, tolerance, are_scaled
        self._near = _NEAR if getattr(kernel, "is_expensive", False) else _NEAR_IF_CHEAP
        self._model: _Model | None = None

    def answer(self, point: Array, axes: Array, threshold: float) -> tuple[Any, ...]:
        """Return the value, the slopes, minus the Hessian and its asymmetry. A value below `threshold` is rejected."""
        if foreseen := self._foreseen(point, axes):
            return foreseen
        value, gradient = (x[0, 0] for x in self._kernel.value_and_gradient(point[None, None]))
        if not value > threshold or not np.isfinite(gradient @ axes).all():
            return value, np.nan, np.nan, np.inf
        found = self._carried(point, gradient, axes) if self._model else self._rough(point, gradient, axes)
        found = found or self._measured(point, value, gradient, axes)
        self._model = found if np.isfinite(found.hessian).all() else None
        return value, gradient @ axes, found.hessian, found.asymmetry

    def _foreseen(self, point: Array, axes: Array) -> tuple[Any, ...] | None:
        """Return the answer that a measured model gives for one short step, which spares the last gradient."""
        if (last := self._model) is None or np.isnan(last.value) or not np.isfinite(axes).all():
            return None
        step, turn = _along(last.axes, (point - last.point)[:, None])[:, 0], _along(last.axes, axes)
        if not self._is_short(step, last.axes, last.hessian):
            return None
        self._model, before = replace(last, value=np.nan), last.gradient @ last.axes
        slope = before - last.hessian @ step
        return last.value + (before + slope) @ step / 2, slope @ turn, turn.T @ last.hessian @ turn, last.asymmetry

    def _is_short(self, step: Array, axes: Array, hessian: Array) -> bool:
        return bool(
            step @ hessian @ step < self._near**2 and (np.abs(axes @ step)[self._bounded] < _NEAR_IN_LOGS).all()
        )

    def _is_near(self, slope: Array, axes: Array, hessian: Array) -> bool:
        """Whether Newton's step is the last, or the last but one. Negative curvature counts by its size."""
        curvatures, rotation = np.linalg.eigh(hessian)
        step = rotation @ (slope @ rotation / np.abs(curvatures))
        return bool(step @ slope < max(self._tolerance, _CLOSE)) or self._is_short(1.1 * step, axes, hessian)

    def _rough(self, point: Array, gradient: Array, axes: Array) -> _Model | None:
        """Return the kernel's own rough Hessian, if it has one and the end is still far."""
        rough, are_scaled, self._are_scaled = getattr(self._kernel, "rough_hessian", None), self._are_scaled, False
        hessian = np.eye(axes.shape[1]) if are_scaled else rough and rough(point, axes)
        if hessian is None or not _is_definite(hessian) or self._is_near(gradient @ axes, axes, hessian):
            return None
        return _Model(point, gradient, axes, hessian)

    def _carried(self, point: Array, gradient: Array, axes: Array) -> _Model | None:
        """Return the last model at a new point, unless it is time to measure."""
        if (last := self._model) is None or not np.isfinite(axes).all():
            return None
        turn = _along(last.axes, axes)
        step = _along(axes, (point - last.point)[:, None])[:, 0]
        hessian, fall = turn.T @ last.hessian @ turn, (last.gradient - gradient) @ axes
        if not _is_definite(hessian):
            return None
        expected, norm = hessian @ step, np.linalg.norm
        is_borne_out = norm(fall - expected) < _BORNE_OUT * norm(step) + _NOISE
        if last.asymmetry < np.inf and not last.updates and is_borne_out and self._is_short(step, axes, hessian):
            return _Model(point, gradient, axes, hessian, 1, last.asymmetry)
        if not fall @ step > 0 or last.updates >= max(_FEWEST_UPDATES, len(step)):
            return None
        hessian += np.outer(fall, fall) / (fall @ step) - np.outer(expected, expected) / (expected @ step)
        if not np.isfinite(hessian).all() or self._is_near(gradient @ axes, axes, hessian):
            return None
        return _Model(point, gradient, axes, hessian, last.updates + 1)

    def _falls(self, point: Array, gradient: Array, axes: Array, probe: float) -> Array:
        values, gradients = self._kernel.value_and_gradient((point + probe * axes.T)[None])
        return np.asarray((gradient - gradients[0]) @ axes / probe + 0 * values[0, :, None])

    def _measured(self, point: Array, value: float, gradient: Array, axes: Array) -> _Model:
        """One side is enough if it shows the curvature that the axes expect, which a plateau or a corner does not."""
        if hasattr(self._kernel, "curvature"):
            ahead = self._kernel.curvature(point[None], axes[None])[2][0]
        else:
            ahead = self._falls(point, gradient, axes, PROBE)
        hessian, asymmetry = (ahead + ahead.T) / 2, np.abs(ahead - ahead.T).max()
        if not np.isfinite(hessian).all() or not self._is_near(gradient @ axes, axes, hessian):
            return _Model(point, gradient, axes, hessian)
        curvatures = np.linalg.eigvalsh(hessian)
        if 0.5 < curvatures[0] <= curvatures[-1] < 2:
            # One axis has no asymmetry to show.
            is_smooth = len(hessian) > 1 and asymmetry < _BORNE_OUT
            return _Model(point, gradient, axes, hessian, 0, asymmetry, value if is_smooth else np.nan)
        if self._tolerance < _NEAR**2:
            behind = self._falls(point, gradient, axes, -PROBE)
            hessian, asymmetry = (hessian + (behind + behind.T) / 2) / 2, np.abs(ahead - behind).max()
        return _Model(point, gradient, axes, hessian, 0, asymmetry)
