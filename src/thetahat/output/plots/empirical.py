"""What the data alone say of their distribution, however they were censored or truncated.

Exact values give the empirical distribution; right-censoring and delayed entry give that of Kaplan and Meier (1958);
anything else gives that of Turnbull (1976).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from thetahat.arrays import Array

# Turnbull's iteration only feeds plots: it stops far below a pixel, or after so many cell updates.
_TOLERANCE, _MOST_WORK = 1e-8, 30_000_000
# An event among fewer rows at risk takes more than a tenth off the whole of the later curve.
_FEWEST_AT_RISK = 10


@dataclass(frozen=True)
class Steps:
    """An estimated distribution. Each `mass` lies between its `left` and `right`, which may be equal or infinite.

    `name` is that of the estimator, or empty for the plain empirical distribution.
    """

    left: Array
    right: Array
    mass: Array
    name: str = ""

    @cached_property
    def reached(self) -> Array:
        """The distribution function at each `right`."""
        return np.cumsum(self.mass)

    def positions(self) -> tuple[Array, Array]:
        """Values and their plotting positions: half way up the jump at a point, the top at the end of an interval."""
        p = np.where(self.left == self.right, self.reached - self.mass / 2, self.reached)
        known = np.isfinite(self.right) & (p < 1 - 1e-12)
        return self.right[known], p[known]

    def cdf(self, x: Array) -> Array:
        """The distribution function, with each interval's mass spread evenly, or at its infinite end if it has one."""
        right = np.where(np.isfinite(self.left), self.right, -np.inf)
        passed = np.searchsorted(right, x, side="right")
        within = np.minimum(passed, len(right) - 1)
        with np.errstate(all="ignore"):
            share = np.nan_to_num(np.clip((x - self.left[within]) / (right - self.left)[within], 0, 1))
        return np.r_[0, self.reached][passed] + np.where(passed < len(right), share * self.mass[within], 0)

    def within(self, below: float, kept: float) -> Steps:
        """The steps as part of a whole that has the probability `below` before them, and `kept` among them."""
        if below <= 0:
            return Steps(self.left, self.right, kept * self.mass, self.name)
        return Steps(np.r_[-np.inf, self.left], np.r_[np.nan, self.right], np.r_[below, kept * self.mass], self.name)


def estimate(
    lower: Array, upper: Array, weights: Array, first: Array | None = None, last: Array | None = None
) -> Steps:
    """Estimate the distribution of rows that are exact or in (lower, upper], and seen only in [first, last]."""
    if not (counted := weights > 0).all():
        first, last = (None if end is None else end[counted] for end in (first, last))
        lower, upper, weights = lower[counted], upper[counted], weights[counted]
    exact = lower == upper
    if first is None and last is None and exact.all():
        if (weights == 1).all():
            values, totals = np.unique(lower, return_counts=True)
        else:
            values, codes = np.unique(lower, return_inverse=True)
            totals = np.bincount(codes, weights)
        return Steps(values, values, totals / totals.sum())
    if last is None and (exact | np.isposinf(upper)).all():
        return _product_limit(lower, exact, weights, first)
    endless = np.full(len(lower), np.inf)
    return _turnbull(lower, upper, weights, -endless if first is None else first, endless if last is None else last)


def _weight_below(values: Array, weights: Array, limits: Array, inclusive: bool) -> Array:
    order = np.argsort(values)
    return np.r_[0, np.cumsum(weights[order])][np.searchsorted(values[order], limits, "right" if inclusive else "left")]


def followed(entries: Array, exits: Array, weights: Array) -> tuple[float, float]:
    """Return the unbroken stretch, around the largest risk set, over which late entries give a steady estimate.

    It starts once enough rows are at risk, and ends where nobody is left although others enter later.
    """
    times = np.unique(entries[weights > 0])
    entered, gone = _weight_below(entries, weights, times, True), _weight_below(exits, weights, times, False)
    after, before = entered - gone, np.r_[0, entered[:-1]] - gone
    peak, empty = int(after.argmax()), before <= 1e-9 * weights.sum()
    thin = empty | (before < min(_FEWEST_AT_RISK, after[peak] / 3))
    gaps = times[peak + 1 :][empty[peak + 1 :]]
    return times[: peak + 1][thin[: peak + 1]][-1], exits[exits < gaps[0]].max() if gaps.size else np.inf


def rates(entries: Array, exits: Array, failed: Array, weights: Array, edges: Array) -> Array:
    """Return the events between each two edges, over the time at risk there."""
    exposure = [weights @ (exits.clip(low, high) - entries.clip(low, high)) for low, high in pairwise(edges)]
    events = np.diff(_weight_below(exits[failed], weights[failed], edges[1:], inclusive=True), prepend=0)
    return np.asarray(events / np.where(np.greater(exposure, 0), exposure, np.nan))


def _product_limit(times: Array, failed: Array, weights: Array, entries: Array | None) -> Steps:
    values, codes = np.unique(times[failed], return_inverse=True)
    entered = weights.sum() if entries is None else _weight_below(entries, weights, values, inclusive=True)
    at_risk = entered - _weight_below(times, weights, values, inclusive=False)
    surviving = np.r_[1, np.cumprod(np.clip(1 - np.bincount(codes, weights[failed]) / at_risk, 0, 1))]
    left, right, mass = np.r_[values, times.max()], np.r_[values, np.inf], -np.diff(np.r_[surviving, 0])
    some = mass > 1e-12 * (left < right)
    return Steps(left[some], right[some], mass[some], "Kaplan–Meier")


@np.errstate(over="ignore", under="ignore")
def _turnbull(lower: Array, upper: Array, weights: Array, first: Array, last: Array) -> Steps:
    """Self-consistency on the innermost intervals. Every row covers a run of them, so a pass is two running sums."""
    opens = np.where(lower == upper, lower, np.nextafter(lower, np.inf))
    # Mass gains by lying where fewer rows could have seen it, so the ends of the windows bound intervals too.
    starts = np.unique(np.r_[opens, np.nextafter(last[np.isfinite(last)], np.inf)])
    ends = np.unique(np.r_[upper, np.nextafter(first[np.isfinite(first)], -np.inf)])
    latest = np.searchsorted(starts, ends, "right") - 1
    innermost = np.diff(latest, prepend=-1) > 0
    left, right = starts[latest[innermost]], ends[innermost]
    size = len(left)

    def runs(low: Array, high: Array) -> tuple[Array, Array, Array]:
        pairs = np.searchsorted(left, low) * (size + 1) + np.searchsorted(right, high, "right")
        distinct, codes = np.unique(pairs, return_inverse=True)
        return distinct // (size + 1), distinct % (size + 1), np.bincount(codes, weights)

    def pull(begin: Array, end: Array, counts: Array, reached: Array) -> Array:
        shares = counts / np.maximum(reached[end] - reached[begin], 1e-15)
        return np.cumsum(np.bincount(begin, shares, size + 1) - np.bincount(end, shares, size + 1))[:size]

    seen, windows, mass = runs(opens, upper), runs(first, last), np.full(size, 1 / size)
    for _ in range(int(np.clip(_MOST_WORK // (len(seen[0]) + len(windows[0])), 30, 5000))):
        reached = np.r_[0, np.cumsum(mass)]
        new = mass * np.maximum(pull(*seen, reached), 0) / np.maximum(pull(*windows, reached), 1e-15)
        mass, before = new / new.sum(), mass
        if abs(mass - before).max() * size < _TOLERANCE:
            break
    # An interval that belongs empty only fades towards zero.
    some = mass > 0.01 * weights.min() / weights.sum()
    left = np.where(left == right, left, np.nextafter(left, -np.inf))
    return Steps(left[some], right[some], mass[some] / mass[some].sum(), "Turnbull")
