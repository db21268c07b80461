"""Tune normal steps during warm-up, from all chains together.

The aims are those of Gelman, Roberts and Gilks (1996) for a normal target: steps of 2.38/√d standard deviations,
accepted 44% of the time in one dimension and 23% in many.
"""

from __future__ import annotations

import math

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.metropolis.proposals import NormalSteps
from thetahat.samplers.metropolis.walk import Walk

# Sweeps of all chains together: in the first window, and its growth from each to the next.
_FIRST, _GROWTH = 40, 1.3


def _reshaped(factor: Array, draws: Array, moves: float) -> Array:
    """Move the axes towards those of the draws, as far as their effective number can be trusted."""
    dimension = len(factor)
    offsets = (draws - draws.mean(1, keepdims=True)).reshape(-1, dimension)
    standard = np.linalg.solve(factor, offsets.T)
    scatter = standard @ standard.T
    effective = moves / dimension
    if not (effective > 2 and 0 < np.trace(scatter) < math.inf):
        return factor
    trust = effective / (effective + 5 * dimension)
    spread, rotation = np.linalg.eigh(scatter)
    stretch = np.maximum(spread / spread[-1], 1e-8) ** (trust / 2)
    # The volume stays, since the acceptance rate alone sets the size.
    return factor @ rotation * (stretch / np.exp(np.log(stretch).mean()))


def tune(walk: Walk, factor: Array, length: int) -> tuple[NormalSteps, Array]:
    """Fit steps in exactly `length` sweeps from a rough `factor`, and return them with the draws of those sweeps."""
    chains, dimension = walk.positions.shape
    width = dimension // walk.blocks
    if width == 1 and factor.ndim == 2:
        # One parameter moves while the others are held, so its step follows its conditional spread.
        factor = 1 / np.hypot.reduce(np.linalg.inv(factor), axis=0)
    factor, aim = factor * 2.38 / math.sqrt(width), 0.234 + 0.206 / width
    kept, size, left = [np.empty((chains, 0, dimension))], max(_FIRST / chains, 5), length
    while left:
        sweeps = left if left < 2 * size else int(size)
        draws, rates = walk.run(sweeps, NormalSteps(factor))
        kept.append(draws)
        left, tried = left - sweeps, chains * sweeps
        # On a normal in one dimension, steps of size s are accepted at the rate (2/π)·arctan(2/s).
        change = np.tan(math.pi / 2 * (rates * tried + 0.5) / (tried + 1)) / math.tan(math.pi / 2 * aim)
        # While the size is far off, short windows find its order of magnitude.
        if (np.abs(np.log(change)) < 1.5).all():
            size *= _GROWTH
        factor = factor * change ** (1 if width == 1 else 0.7)
        if factor.ndim == 2 and left:
            recent = np.concatenate(kept[-2:], axis=1)
            factor = _reshaped(factor, recent, chains * recent.shape[1] * min(rates[0], aim))
    return NormalSteps(factor), np.concatenate(kept, axis=1)
