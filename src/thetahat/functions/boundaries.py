"""Where a user's log-density turns to minus infinity, for one who gave no bounds."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel

_LADDER = 1.5 ** np.arange(1, 20)  # In scales, out to about 2,000: a boundary further off holds no mass.
# A judgement: a density that falls this far before it ends has merely overflowed.
_PLUNGE = 1e8
_HALVINGS = 200  # A cap; bisection mostly reaches neighbouring doubles in about 60.
_WITNESSES = 200  # The draws at which a boundary must hold; each costs four calls of the function.


def nearest_boundaries(kernel: Kernel, start: Array, scales: Array) -> Array:
    """Return a point just beyond the support below and above the start, along each axis with a scale; else NaN."""
    boundaries, height = np.full((2, len(start)), np.nan), kernel.value(start[None, None])[0, 0]
    for i in np.flatnonzero(scales):
        for side, sign in enumerate((-1, 1)):
            ladder = np.tile(start, (len(_LADDER), 1))
            ladder[:, i] += sign * _LADDER * scales[i]
            # Nothing depends on this look far afield, where the function need not be defined.
            with suppress(ArithmeticError, ValueError):
                values = np.append(height, kernel.value(ladder[None])[0])
                first = int(np.argmax(values == -np.inf))
                if first and values[first - 1] > height - _PLUNGE:
                    boundaries[side, i] = ladder[first - 1, i]
    return boundaries


def fixed_boundaries(kernel: Kernel, start: Array, rough: Array, points: Array) -> Array:
    """Locate each `rough` boundary that stays put as the other coordinates take the values of `points`."""
    boundaries, points = np.full_like(rough, np.nan), points[:: max(1, len(points) // _WITNESSES)]
    # A chain that stuck has seen little, so look on both sides of the start, and near it too.
    shares = np.geomspace(1e-3, 1, len(points))[:, None] * (-1) ** np.arange(len(points))[:, None]
    points = np.concatenate([points, start + shares * (points - start)])
    for side, i in np.argwhere(np.isfinite(rough)):
        trial, inside, outside = start.copy(), start[i], rough[side, i]
        for _ in range(_HALVINGS):
            trial[i] = (inside + outside) / 2
            if trial[i] in (inside, outside):
                break
            inside, outside = (inside, trial[i]) if kernel.value(trial[None, None]) == -np.inf else (trial[i], outside)
        beyond = np.concatenate([points, points])
        depths = np.abs(beyond[:, i] - outside) * np.repeat([1e-3, 1], len(points))
        beyond[:, i] = outside + (2 * side - 1) * depths
        if (kernel.value(beyond[None]) == -np.inf).all():
            boundaries[side, i] = outside
    return boundaries
