"""The other optima that a search found: kept for profile intervals, and named if they fit equally well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import listing
from thetahat.estimators.estimates import Estimate

# Half the 0.999999 quantile of chi-square(1): an optimum further below the best is in no usual confidence set.
_DEPTH = 12.0
# Optima within these many standard errors and units of height are one; both are far above the optimiser's error.
_SAME_PLACE, _SAME_HEIGHT = 0.1, 1e-4
# An equivalent optimum has a likelihood within 1% of the best, and lies outside some 95% Wald interval.
_AS_HIGH, _APART = 0.01, 2
_MOST_SHOWN = 6


def other_optima(
    estimate: Estimate, names: Sequence[str], points: Array, shortfalls: Array, regular: Array | bool = True
) -> list[dict[str, float]]:
    """Return the distinct points at which local optimisations ended, the highest first, without the estimate.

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
    """Return the estimate with `other_optima` in its diagnostics, which batches and saved files carry."""
    found = other_optima(estimate, names, points, shortfalls, regular)
    return replace(estimate, diagnostics={**estimate.diagnostics, "other_optima": found})


def noting_equivalent(estimate: Estimate, names: Sequence[str], points: Array, shortfalls: Array) -> Estimate:
    """Add a note if a distant optimum fits equally well, as when the rates of absorption and elimination swap."""
    if "other_optima" not in estimate.diagnostics:
        estimate = with_optima(estimate, names, points, shortfalls)
    assert estimate.covariance is not None
    for point in points[shortfalls < _AS_HIGH]:
        apart = np.abs(point - estimate.point) > _APART * np.sqrt(estimate.covariance.diagonal())
        if apart.any():
            values = listing(f"{names[i]} = {point[i]:.4g}" for i in np.flatnonzero(apart)[:_MOST_SHOWN])
            note = f"The data are fitted equally well with {values}. Choose between the two with a 'require' line."
            return estimate.noting(note)
    return estimate
