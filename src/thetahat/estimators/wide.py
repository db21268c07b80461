"""Maxima so wide on a log scale that the optimiser's cap on its axes hides their curvature."""

from __future__ import annotations

import numpy as np

from thetahat.optimize.newton import Peaks, climb
from thetahat.target.base import Target

# An axis this long on a log scale may have met the optimiser's cap, which is 10.
_WIDE = 9
# A standard error beyond this on a log scale spans all of floating point.
_WIDEST = 600


def in_full(target: Target, peaks: Peaks) -> Peaks:
    """Measure wide optima again, a series each, without the optimiser's cap on the length of an axis on a log scale.

    With few failures, the log of a scale has a standard error of tens or hundreds, and still a strict maximum.
    """
    bounded = target.coordinates.bounded
    wide = np.flatnonzero(peaks.settled & (np.abs(peaks.factor[:, bounded]) > _WIDE).any((1, 2)))
    if not wide.size:
        return peaks
    kernel, uncapped = target.kernel.select(wide), np.zeros_like(bounded)
    again = climb(kernel, peaks.point[wide], peaks.factor[wide], uncapped, 6)
    # Beside a level ridge that bends, the curvature fades once the crest is reached.
    check = climb(kernel, again.point, again.factor, uncapped, 1)
    se, checked = (np.hypot.reduce(each.factor, axis=2) for each in (again, check))
    strict = again.regular & check.regular & (np.isclose(se, checked, 0.05, 0) & (se * bounded < _WIDEST)).all(1)
    found = peaks.map(np.copy)
    for whole, part in zip(vars(found).values(), vars(again).values(), strict=True):
        whole[wide[strict]] = part[strict]
    return found
