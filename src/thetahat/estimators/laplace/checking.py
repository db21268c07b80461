"""Check a marginal density by sampling the effects, and correct it if the truth would move an estimate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditionals
from thetahat.estimators.laplace.importance import MOST_KEPT, Sample
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.optimize.loop import PROBE

# In standard errors: a shift that is not worth a correction, and the Monte Carlo error that a correction aims at.
_NEGLIGIBLE, _ACCURATE = 0.05, 0.02
_LEVEL = 0.1  # The Monte Carlo error that the log-likelihood aims at.
_NORMAL = 0.05  # An excess of this size changes the log-likelihood by less than 0.01, and its slope by no more.
# In rows visited: a first look, the most for the slopes and for the height, and one value of the correction.
_FIRST, _MOST, _MOST_FOR_HEIGHT, _EACH = 2e4, 1e9, 5e7, 1.5e6
_FEWEST_PAIRS, _FEWEST_KEPT, _MOST_PAIRS, _TURNS = 4, 64, 2048, 3


class Check(NamedTuple):
    """By how many standard errors the truth would move the estimate, and the Monte Carlo errors of both."""

    shift: float
    error: float
    height_error: float = 0.0


def is_checked_by_sampling(marginal: Marginal) -> bool:
    """Whether quadrature leaves some effects to Laplace's approximation. Levels that are maximised over cannot move."""
    if marginal.integrand.is_quadratic or marginal.layout.nesting or not marginal.pattern.signs.all():
        return False
    return marginal.levels == 1 or marginal.pattern.rest > 0


def axes_at(marginal: Marginal, point: Array, spread: Array) -> Array:
    """Return axes about a standard error long, but no longer than ten times the rough `spread` allows."""
    slopes = marginal.evaluate(point + PROBE * np.eye(len(point) + 1, len(point), -1) * spread, True)[1] * spread
    falls = np.nan_to_num(slopes[0] - slopes[1:]) / PROBE
    sizes, rotation = np.linalg.eigh(falls + falls.T)
    return np.asarray(spread[:, None] * rotation / np.sqrt(np.abs(sizes / 2).clip(1e-3)))


def _errors(values: Array) -> float:
    """Return the largest standard error of a mean along the first axis, widened where few values estimate it."""
    return float(values.std(0, ddof=1).max(initial=0) / math.sqrt(len(values) - 2))


@np.errstate(all="ignore")
def check_at(marginal: Marginal, point: Array, axes: Array) -> Check:
    """Compare the marginal density with the truth at a point, and leave it corrected if they differ."""
    was_corrected, marginal.correction, marginal.offset = marginal.correction is not None, None, 0.0
    (value,), (slope,) = marginal.evaluate(point[None], marginal.level > 0)
    if (mode := marginal.mode(point[None])).value[0] == -np.inf:
        return Check(0.0, 0.0)
    # What quadrature has already added to Laplace's approximation.
    gain, pull = (
        value - mode.value[0],
        (slope - marginal.gradient(point[None], mode)[0]) @ axes if marginal.level else 0,
    )
    sample = Sample(Conditionals(marginal), point, axes)
    rows = max(marginal.pattern.length // 4, *(each.rows for each in marginal.layout.maps))
    pairs = int(np.clip(_FIRST / rows, _FEWEST_PAIRS, 32))
    if sample.spread(pairs) < _NORMAL:
        return Check(0.0, 0.0)
    sample.add(pairs, 1)
    kept = int(np.clip(_EACH / rows, _FEWEST_KEPT, MOST_KEPT)) // 2
    while True:
        count, error, height_error = len(sample.heights), _errors(sample.slopes), _errors(sample.heights)
        noise = sample.slopes.var(0, ddof=1).sum() / count
        shift = math.sqrt(max(np.square(sample.slopes.mean(0) - pull).sum() - noise, 0))
        is_fine = shift + 2 * error < 2 * _NEGLIGIBLE and shift < _NEGLIGIBLE and not was_corrected
        work = rows * sample.evaluations
        growth = max(
            min((error / _ACCURATE) ** 2, _MOST / work), min((height_error / _LEVEL) ** 2, _MOST_FOR_HEIGHT / work)
        )
        wanted = max(min(count * growth, _MOST_PAIRS), kept)
        if is_fine or sample.is_stuck or not count < 0.9 * wanted:
            break
        sample.add(int(min(wanted + 1, 4 * count)) - count, _TURNS)
    if sample.is_stuck or not math.isfinite(shift + error + height_error):
        return Check(math.inf, math.inf)
    if not is_fine:
        marginal.level, marginal.correction = 0, sample.correction(2 * kept)
    elif abs(offset := sample.heights.mean() - gain) > max(3 * height_error, _NEGLIGIBLE):
        marginal.offset = offset
    return Check(shift, error, height_error)
