"""How accurate is a truth? Compare it with one from more points, other points, more starts and finer inner grids."""

import time

import numpy as np

from calibration.kinds import sample
from calibration.outer import FINENESS

TOLERANCE = 0.02  # In sds: a fifth of the least error that the study counts


def distances(found, exact):
    """Return the errors of the mean and the two quantiles, in sds."""
    errors = {"mean": abs(found.mean - exact.mean) / exact.sd}
    for p in (0.025, 0.975):
        value = found.quantile(p)
        # Where the density is below a normal's, as in a gap, the mass that is misplaced counts: 0.0584 of it is 1 sd.
        errors[f"{p:.1%}"] = min(abs(value - exact.quantile(p)) / exact.sd, abs(exact.cdf(value) - p) / 0.0584)
    return errors


def truth_error(name, seed):
    """Return the largest error of this sample's truth, the statistic that has it, and the truth's CPU seconds."""
    began = time.process_time()
    usual = sample(name, seed).truth
    seconds, token = time.process_time() - began, FINENESS.set(2)
    try:
        finer = sample(name, seed).truth
    finally:
        FINENESS.reset(token)
    errors = {f"{key} {label}": e for key in usual for label, e in distances(usual[key], finer[key]).items()}
    where = list(errors)[np.argmax(list(errors.values()))]
    return errors[where], where, seconds
