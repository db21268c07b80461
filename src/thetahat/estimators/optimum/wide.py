"""Maxima so wide on a log scale that the optimiser's cap on its axes hides their curvature."""

from __future__ import annotations

import numpy as np

from thetahat.optimize.newton import Optima, optimise_locally
from thetahat.target.base import Target

# An axis this long on a log scale may have met the optimiser's cap, which is 10.
_WIDE = 9
# A standard error beyond this on a log scale spans all of floating point.
_WIDEST = 600


def in_full(target: Target, optima: Optima) -> Optima:
    """Measure wide optima again, a series each, without the optimiser's cap on the length of an axis on a log scale.

    With few failures, the log of a scale has a standard error of tens or hundreds, and still a strict maximum.
    """
    bounded = target.coordinates.bounded
    wide = np.flatnonzero(optima.settled & (np.abs(optima.factor[:, bounded]) > _WIDE).any((1, 2)))
    if not wide.size:
        return optima
    kernel, uncapped = target.kernel.select(wide), np.zeros_like(bounded)
    again = optimise_locally(kernel, optima.point[wide], optima.factor[wide], uncapped, 6)
    # Beside a level ridge that bends, the curvature fades once the crest is reached.
    check = optimise_locally(kernel, again.point, again.factor, uncapped, 1)
    se, checked = (np.hypot.reduce(each.factor, axis=2) for each in (again, check))
    strict = again.regular & check.regular & (np.isclose(se, checked, 0.05, 0) & (se * bounded < _WIDEST)).all(1)
    found = optima.map(np.copy)
    for whole, part in zip(vars(found).values(), vars(again).values(), strict=True):
        whole[wide[strict]] = part[strict]
    return found
