"""Signs that a posterior has no finite mass."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import end_text
from thetahat.optimize.newton import optimise_locally
from thetahat.target.base import Posterior

# Two distances far beyond any posterior: in log units for a bounded parameter, and in its own spread for another.
_LOG_DISTANCES = np.array([25.0, 50.0])
_DISTANCES = np.array([1e5, 1e9])
_MOST_PROBED = 500  # Parameters probed, which bounds the time and memory.
# A ridge is followed for so many strides, each of which triples the distance, and the last few are compared.
_STRIDES, _COMPARED = 12, 4
_MOST_RIDGES, _LARGEST_RIDGE = 8, 100  # Ridges followed and parameters in all, since each stride needs Hessians.


def _reason(target: Posterior, place: int, upward: bool) -> str:
    end = target.coordinates.ends(target.proposer.starts[:, :1])[upward][0, 0, place]
    name, where = target.names[place], end_text(end)
    return f"the posterior is improper: it does not fall off as {name} goes to {where}. Give {name} a proper prior"


def improper_tail(target: Posterior) -> str | None:
    """Probe far out along each coordinate with no proper prior, and say why if the density is not integrable."""
    places = np.array(target.improper[:_MOST_PROBED], dtype=int)
    bounded, count = target.coordinates.bounded[places], len(places)
    reach = np.where(bounded[:, None], _LOG_DISTANCES, _DISTANCES * target.proposer.spread[0, places, None])
    points = np.tile(target.proposer.starts[0, 0], (count, 2, 2, 1))
    points[np.arange(count), :, :, places] += np.array([-1, 1])[:, None] * reach[:, None]
    near, far = np.moveaxis(target.log_density(points.reshape(1, -1, target.dimension)).reshape(count, 2, 2), 2, 0)
    # Along a straight coordinate the density must fall faster than 1/x.
    needed = np.where(bounded, 0.1, math.log(_DISTANCES[1] / _DISTANCES[0]) + 0.1)[:, None]
    for i, side in np.argwhere(np.isfinite(far) & (far > near - needed)):
        return _reason(target, places[i], bool(side))
    return None


def improper_ridge(target: Posterior, draws: Array) -> str | None:
    """Follow ridges outwards from the farthest `draws`, on the natural scale, and say why if one is not integrable."""
    if target.dimension > _LARGEST_RIDGE:
        return None
    # A user's function need not be defined so far out, and then there is no verdict.
    with np.errstate(all="ignore"), suppress(*([] if target.expression else [ArithmeticError, ValueError])):
        points = target.coordinates.unconstrained(draws.reshape(1, -1, target.dimension))[0]
        points = points[np.isfinite(points).all(1)]
        for place in target.improper[:_MOST_RIDGES] if len(points) else ():
            for side in (1, -1):
                if _stays_level(target, points, place, side):
                    return _reason(target, place, side > 0)
    return None


def _stays_level(target: Posterior, points: Array, place: int, side: int) -> bool:
    """Whether each stride outwards holds as much mass as the last, by Laplace's approximation over the rest."""
    bounded, middle = target.coordinates.bounded, np.median(points[:, place])
    point = before = points[(side * points[:, place]).argmax()]
    distance = abs(point[place] - middle) + target.proposer.spread[0, place]
    others = np.arange(target.dimension) != place
    factor, masses = np.diag(np.minimum(points.std(0), target.proposer.spread[0]) + 1e-300)[None, :, others], []
    for _ in range(_STRIDES):
        distance = distance + math.log(3) if bounded[place] else 3 * distance
        # The others may stay, or go on as they were going: on a log scale, in proportion, or in inverse proportion.
        guesses = point + np.array([0, 1, 3, 1 / 3])[:, None] * (point - before)
        guesses = np.vstack(
            [guesses, np.where(bounded, guesses[1], guesses[2]), np.where(bounded, guesses[1], guesses[3])]
        )
        guesses[:, place] = middle + side * distance
        log_p = target.log_density(guesses[None])[0]
        before, point, value, regular = point, guesses[log_p.argmax()], log_p.max(), True
        if others.any():
            optimum = optimise_locally(target.kernel, point[None], factor, bounded, 25)
            point, value, factor, regular = optimum.point[0], optimum.value[0], optimum.factor, optimum.regular[0]
        width = 0 if bounded[place] else math.log(distance)
        masses.append(value + np.linalg.slogdet(factor[0, others])[1] + width)
        unsure = len(masses) > _STRIDES - _COMPARED and not regular
        # A stride with under exp(-6) of the first one's mass shows that the density falls off.
        if unsure or not masses[-1] > masses[0] - 6:
            return False
    return masses[-1] > masses[-_COMPARED] - 0.03  # Level to within 1% a stride.


def runaway(target: Posterior, points: Array) -> str | None:
    """Say why the posterior is improper, if chains have wandered absurdly far where no proper prior holds them."""
    places = np.array(target.improper, dtype=int)
    draws = points[..., places].reshape(points[..., 0].size, -1)
    reach = np.abs(draws - np.median(draws, axis=0)).max(0)
    distance = np.where(
        target.coordinates.bounded[places], reach, np.log1p(reach / target.proposer.spread[0, places]) - 1
    )
    if distance.max() < 12:  # In log units, so over 100,000 times the usual spread.
        return None
    worst = distance.argmax()
    return _reason(target, places[worst], bool(draws[:, worst].mean() > target.proposer.starts[0, 0, places[worst]]))
