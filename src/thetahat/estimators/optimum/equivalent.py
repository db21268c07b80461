"""Equations often fit equally well at two sets of values, as when absorption and elimination swap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import listing
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.optimum.others import with_optima

# A twin is at most this much lower in log-likelihood, and differs in some parameter by this many standard errors.
_AS_HIGH, _APART = 0.01, 2
_MOST_SHOWN = 6


def noting_equivalent(estimate: Estimate, names: tuple[str, ...], points: Array, shortfalls: Array) -> Estimate:
    """`points` are the peaks that the search reached, and `shortfalls` say how far each is below the estimate's."""
    if "other_optima" not in estimate.diagnostics:
        estimate = with_optima(estimate, names, points, shortfalls)
    assert estimate.covariance is not None
    for point in points[shortfalls < _AS_HIGH]:
        apart = np.abs(point - estimate.point) > _APART * np.sqrt(estimate.covariance.diagonal())
        if apart.any():
            values = listing(f"{names[i]} = {point[i]:.4g}" for i in np.flatnonzero(apart)[:_MOST_SHOWN])
            note = f"The data are fitted equally well with {values}. Choose between the two with a 'require' line."
            return replace(estimate, notes=(*estimate.notes, note))
    return estimate
