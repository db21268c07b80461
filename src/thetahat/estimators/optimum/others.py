"""The other optima that a search found, which an estimate keeps for its profile intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.estimates import Estimate

# An optimum further below the best than this is in no confidence set up to a level of 0.999999.
_DEPTH = 12.0
# Searches that end within this many standard errors of each other in every parameter have found the same optimum.
_SAME_PLACE = 0.1
_SAME_HEIGHT = 1e-4


def other_optima(
    estimate: Estimate, names: Sequence[str], points: Array, shortfalls: Array, regular: Array | bool = True
) -> list[dict[str, float]]:
    """The distinct points at which local optimisations ended, the highest first, without the estimate itself.

    `shortfalls` say how far each is below the estimate. Points that are not `regular` lie scattered over a plateau,
    so of those one is kept for each height.
    """
    assert estimate.covariance is not None
    near, regular = _SAME_PLACE * np.sqrt(estimate.covariance.diagonal()), np.broadcast_to(regular, len(points))
    left = (shortfalls < _DEPTH) & np.isfinite(points).all(1)
    kept: list[dict[str, float]] = []
    point, shortfall = estimate.point, 0.0
    while True:
        same_place = ~(np.abs(points - point) > near).any(1)
        left &= ~((np.abs(shortfalls - shortfall) < _SAME_HEIGHT) & (same_place | ~regular))
        if not left.any():
            return kept
        k = np.where(left, shortfalls, np.inf).argmin()
        point, shortfall = points[k], shortfalls[k]
        kept.append(dict(zip(names, point.tolist(), strict=True)))


def with_optima(
    estimate: Estimate, names: Sequence[str], points: Array, shortfalls: Array, regular: Array | bool = True
) -> Estimate:
    """The estimate with `other_optima` in its diagnostics, which batches and saved files carry."""
    found = other_optima(estimate, names, points, shortfalls, regular)
    return replace(estimate, diagnostics={**estimate.diagnostics, "other_optima": found})
