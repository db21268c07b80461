"""The distinct modes of a target, each with a normal approximation and its share of the mass."""

from __future__ import annotations

from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.newton import Optima
from thetahat.optimize.rough import broad_factor
from thetahat.optimize.search import search
from thetahat.target.base import Posterior

# A mode this many log units of mass below the best holds too little to matter: under 0.03 of 4,000 draws.
NEGLIGIBLE = 12
# A chain rarely crosses a valley this many log units deep, where the density is below 2% of a mode's.
_VALLEY = 4


@dataclass(frozen=True)
class Modes:
    """The modes of each series, the heaviest first, along axes (series, modes). Zero weights pad a shorter list.

    `optima` counts the distinct optima of any height. `smooth` is False where none is a regular maximum.
    """

    centre: Array
    factor: Array
    weight: Array
    optima: Array
    smooth: Array

    def select(self, series: Array) -> Modes:
        return Modes(*(x[series] for x in (self.centre, self.factor, self.weight, self.optima, self.smooth)))


def find_modes(target: Posterior) -> Modes:
    return distinct_modes(target, search(target).optima)


def _is_mode(target: Posterior, point: Array, value: float, factor: Array) -> bool:
    """Whether an optimisation ended at a support boundary or a non-smooth point, and did not just run out of steps."""
    steps = np.vstack([0.1 * factor.T, np.diag(0.01 * target.proposer.spread[0])])
    around = target.log_density(np.vstack([point + steps, point - steps])[None])
    return bool(around.min() == -np.inf or around.max() < value + 1e-3)


def _non_smooth_modes(target: Posterior, optima: Optima) -> list[int]:
    """Return the optima of one series that are not smooth, if they are the highest or lie beyond a valley."""
    points, values, regular = optima.point, optima.value, optima.regular
    known, shares = np.flatnonzero(regular).tolist(), np.linspace(0, 1, 17)[1:-1, None]
    for i in np.argsort(-values, kind="stable").tolist():
        if regular[i] or not values[i] > values.max() - NEGLIGIBLE:
            continue
        if values[i] <= values[known].max(initial=-np.inf) + 1e-3:
            between = points[i] + shares * (points[known] - points[i])[:, None]
            lowest = target.log_density(between.reshape(1, -1, target.dimension)).reshape(len(known), -1).min(1)
            if (lowest > np.minimum(values[i], values[known]) - _VALLEY).any():
                continue
            if not _is_mode(target, points[i], values[i], optima.factor[i]):
                continue
        known.append(i)
    return known[regular.sum() :]


def distinct_modes(target: Posterior, optima: Optima) -> Modes:
    """Merge optima that lie within one sd of each other, and weigh the rest by Laplace's approximation."""
    series, count = optima.value.shape
    usable, factor = optima.regular.copy(), optima.factor.copy()
    smooth = np.asarray(usable.any(1))
    if count == 1 and smooth.all():
        return Modes(optima.point, factor, np.ones((series, 1)), np.ones(series, int), smooth)
    for i in np.flatnonzero(np.where(usable, -np.inf, optima.value).max(1) > optima.value.max(1) - NEGLIGIBLE):
        alone = target.select(np.array([i]))
        for k in _non_smooth_modes(alone, optima.map(itemgetter(i))):
            axes, measured = broad_factor(alone, optima.point[i, k])
            factor[i, k], usable[i, k] = axes if measured else np.diag(target.proposer.spread[i]), True
    usable[~usable.any(1), 0] = True
    factor[~usable] = np.eye(target.dimension)
    with np.errstate(all="ignore"):
        mass = np.where(usable, np.nan_to_num(optima.value + np.linalg.slogdet(factor)[1], nan=-1e300), -np.inf)
        order = np.argsort(-mass, axis=1, kind="stable")
        pick = np.arange(series)[:, None], order
        centre, factor, mass, usable = optima.point[pick], factor[pick], mass[pick], usable[pick]
        gaps = np.linalg.pinv(factor, rcond=0) @ (centre[:, None] - centre[:, :, None]).swapaxes(2, 3)
        repeats = np.triu(np.square(gaps).sum(2) < 1, 1).any(1)
        distinct = usable & ~repeats
        weight = np.where(distinct & (mass >= mass[:, :1] - NEGLIGIBLE), np.exp(mass - mass[:, :1]), 0)
    kept = np.argsort(weight == 0, axis=1, kind="stable")[:, : (weight > 0).sum(1).max()]
    pick = np.arange(series)[:, None], kept
    return Modes(centre[pick], factor[pick], weight[pick] / weight.sum(1, keepdims=True), distinct.sum(1), smooth)
