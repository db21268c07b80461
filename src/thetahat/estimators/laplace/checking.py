"""Check a marginal density by sampling the effects, and correct it if the truth would move an estimate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditionals
from thetahat.estimators.laplace.importance import MOST_KEPT, Correction, Sample
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.estimators.laplace.variational import Variational, variational_at
from thetahat.optimize.loop import PROBE

# In standard errors: a shift that is not worth a correction, and the Monte Carlo error that a correction aims at.
_NEGLIGIBLE, _ACCURATE = 0.05, 0.02
FAR, FAR_FROM_MEAN = 1.5, 0.5  # Shifts too long for one sample: about the mode, and where that would mislead.
_LEVEL = 0.1  # The Monte Carlo error that the log-likelihood aims at.
_NORMAL = 0.05  # An excess of this size changes the log-likelihood by less than 0.01, and its slope by no more.
# In rows visited: a first look, the most for the slopes and for the height, and one value of the correction.
_FIRST, _MOST, _MOST_FOR_HEIGHT, _EACH = 2e4, 1e9, 5e7, 1.5e6
_FEWEST_PAIRS, _FEWEST_KEPT, _MOST_PAIRS, _TURNS = 4, 64, 2048, 3
# A judgement, in standard errors: draws whose slopes scatter more show that the mode is a poor centre.
_SCATTERED = 0.25
_STAGES = 12, 36, 108  # The longer paths that check a shorter one, where the density may have several modes.
_UNSURE = 10  # In tolerances: the two finest rules of quadrature differ by about a third of a log unit.


class Check(NamedTuple):
    """By how many standard errors the truth would move the estimate, and the Monte Carlo errors of both."""

    shift: float
    error: float
    height_error: float = 0.0

    @property
    def is_fine(self) -> bool:
        return self.shift + 2 * self.error < 2 * _NEGLIGIBLE and self.shift < _NEGLIGIBLE


_STUCK = Check(math.inf, math.inf)


def is_checked_by_sampling(marginal: Marginal) -> bool:
    """Whether quadrature leaves some effects to Laplace's approximation. Levels that are maximised over cannot move."""
    if marginal.integrand.is_quadratic or marginal.layout.nesting or not marginal.pattern.signs.all():
        return False
    return marginal.levels == 1 or marginal.pattern.rest > 0 or marginal.gap > _UNSURE


def axes_at(marginal: Marginal, point: Array, rough: Array, most: float = 30) -> Array:
    """Return axes about a standard error long, but at `most` so many times as long as the `rough` ones."""
    values, slopes = marginal.evaluate(point + PROBE * np.vstack([0 * point, rough.T]), True)
    if not np.isfinite(falls := (slopes[0] - slopes[1:]) @ rough / PROBE + 0 * values.sum()).all():
        return rough
    sizes, rotation = np.linalg.eigh(falls + falls.T)
    return np.asarray(rough @ rotation / np.sqrt(np.abs(sizes / 2).clip(most**-2)))


def _errors(values: Array) -> float:
    """Return the largest standard error of a mean along the first axis, widened where few values estimate it."""
    return float(values.std(0, ddof=1).max(initial=0) / math.sqrt(len(values) - 2))


def _check_of(sample: Sample, pull: Array | float = 0) -> Check:
    """`pull` is what quadrature has already added to the slopes."""
    noise = sample.slopes.var(0, ddof=1).sum() / len(sample.slopes)
    shift = math.sqrt(max(np.square(sample.slopes.mean(0) - pull).sum() - noise, 0))
    check = Check(shift, _errors(sample.slopes), _errors(sample.heights))
    return _STUCK if sample.is_stuck or not math.isfinite(sum(check)) else check


class Checker:
    """Samples the effects of a `marginal` at one `point`, whose `axes` are a standard error long.

    If it `may_move`, a far shift is not measured closely, since the draws will be needed elsewhere.
    """

    def __init__(self, marginal: Marginal, point: Array, axes: Array, may_move: bool = False) -> None:
        self._marginal, self._point, self._axes, self._may_move = marginal, point, axes, may_move
        self._conditionals = Conditionals(marginal)
        self._rows = max(marginal.pattern.length // 4, *(each.rows for each in marginal.layout.maps))
        self._pairs = int(np.clip(_FIRST / self._rows, _FEWEST_PAIRS, 32))
        self._kept = int(np.clip(_EACH / self._rows, _FEWEST_KEPT, MOST_KEPT)) // 2

    def _sample(self, variational: Variational | None = None, stages: int = 4) -> Sample:
        return Sample(self._conditionals, self._point, self._axes, variational, stages)

    def _grow(self, sample: Sample, check: Check, far: float) -> bool:
        """Add draws if they are needed and affordable."""
        count, work = len(sample.heights), self._rows * sample.evaluations
        growth = max(
            min((check.error / _ACCURATE) ** 2, _MOST / work),
            min((check.height_error / _LEVEL) ** 2, _MOST_FOR_HEIGHT / work),
        )
        is_far = self._may_move and check.shift - 2 * check.error > far
        wanted = (
            min(self._kept, _FEWEST_KEPT) if is_far else max(min(count * growth, _MOST_PAIRS), min(self._kept, 256))
        )
        if is_needed := check is not _STUCK and count < 0.9 * wanted:
            sample.add(int(min(wanted + 1, 4 * count)) - count, _TURNS)
        return is_needed

    def is_normal(self) -> bool:
        """Whether Laplace's approximation is all but exact."""
        return self._sample().spread(self._pairs) < _NORMAL

    def variational(self) -> Variational | None:
        marginal = self._marginal
        if marginal.variational:
            return variational_at(self._conditionals, self._point, marginal.variational.centre)
        mode = marginal.mode(self._point[None])
        # A search for a mode that has failed may have stopped anywhere.
        start = np.where(np.isfinite(mode.value), mode.effects[0], 0)
        return variational_at(self._conditionals, self._point, start)

    def roughly(self, variational: Variational) -> Correction:
        """Return a correction from a few draws."""
        (sample := self._sample(variational)).add(min(self._kept, _FEWEST_KEPT), 1)
        return sample.correction(2 * self._kept)

    def about_mean(self, variational: Variational) -> Check:
        """Correct a variational approximation. Paths to the truth are lengthened until two of them agree."""
        sample, doubts = self._sample(variational), np.zeros(2)
        sample.add(self._pairs, _TURNS)
        for stages in (*_STAGES, 0):
            while self._grow(sample, check := _check_of(sample), FAR_FROM_MEAN):
                pass
            work = self._rows * sample.evaluations
            if not stages or check is _STUCK or work > _MOST or (self._may_move and check.shift > FAR_FROM_MEAN):
                break
            (longer := self._sample(variational, stages)).add(len(sample.heights) // 2, _TURNS)
            pairs = (sample.slopes, longer.slopes), (sample.heights, longer.heights)
            gaps = [np.abs(a.mean(0) - b.mean(0)).max(initial=0) for a, b in pairs]
            noise = np.hypot(check[1:], _check_of(longer)[1:])
            if not (doubts := gaps * (gaps > np.maximum(2.5 * noise, [_NEGLIGIBLE, _LEVEL]))).any():
                break
            sample = longer
        self._marginal.level, self._marginal.correction = 0, sample.correction(2 * self._kept)
        return check if check is _STUCK else Check(check.shift, *np.hypot(check[1:], doubts).tolist())

    def _about_mode(self, may_stay: bool, scattered: float) -> Check | None:
        """Return the check of Laplace's approximation, or None if the mode is a poor centre."""
        marginal, point = self._marginal, self._point[None]
        (value,), (slope,) = marginal.evaluate(point, marginal.level > 0)
        if (mode := marginal.mode(point)).value[0] == -np.inf:
            return None
        if self.is_normal():
            return Check(0.0, 0.0)
        pull = (slope - marginal.gradient(point, mode)[0]) @ self._axes if marginal.level else 0
        (sample := self._sample()).add(self._pairs, 1)
        while not ((check := _check_of(sample, pull)).is_fine and may_stay):
            if check.error * math.sqrt(len(sample.heights) - 2) > scattered:
                return None
            if not self._grow(sample, check, FAR):
                marginal.level, marginal.correction = 0, sample.correction(2 * self._kept)
                return check
        if abs(offset := sample.heights.mean() - value + mode.value[0]) > max(3 * check.height_error, _NEGLIGIBLE):
            marginal.offset = offset
        return check

    @np.errstate(all="ignore")
    def check(self) -> Check:
        """Compare the marginal density with the truth, and leave it corrected if they differ."""
        marginal, may_stay = self._marginal, not self._marginal.correction
        variational = self.variational() if marginal.variational else None
        marginal.correction, marginal.offset = None, 0.0
        if not variational and (check := self._about_mode(may_stay, _SCATTERED)):
            return check
        if variational := variational or self.variational():
            return self.about_mean(variational)
        return self._about_mode(may_stay, 4 * _SCATTERED) or _STUCK


@np.errstate(all="ignore")
def correct_at(marginal: Marginal, point: Array, spread: Array) -> None:
    """Correct the density around a point, of whose standard errors there is only a rough `spread`."""
    Checker(marginal, point, axes := axes_at(marginal, point, np.diag(spread))).check()
    if marginal.variational:
        Checker(marginal, point, axes_at(marginal, point, axes)).check()
