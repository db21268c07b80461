"""What the samplers that weigh many independent points have in common."""

from __future__ import annotations

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.target.base import Posterior

# Evaluate this many rows between reports of progress.
_ROWS_A_REPORT = 5e7


def log_mean_exp(values: Array) -> Array:
    top = values.max(-1)
    return top + np.log(np.exp(values - top[..., None]).sum(-1) / values.shape[-1])


def log_densities(target: Posterior, points: Array) -> Array:
    """Evaluate the target at points of shape (series, dimension, points), showing progress if that takes long."""
    count, step = points.shape[2], max(64, int(_ROWS_A_REPORT // target.cost))
    if count <= step:
        return target.log_density(points.swapaxes(1, 2))
    parts = []
    with progress.task("Sampling", count) as advance:
        for some in np.array_split(points, -(-count // step), axis=2):
            parts.append(target.log_density(some.swapaxes(1, 2)))
            advance(some.shape[2])
    return np.concatenate(parts, axis=1)
