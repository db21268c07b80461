"""Which ends of local optimisations are different optima, and which of those are worth keeping."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.loop import PROBE
from thetahat.optimize.newton import Optima, joined
from thetahat.target.base import Target

_MOST_REGULAR, _MOST_IRREGULAR = 24, 16  # More than a note, an interval or a sampler's proposal has use for.
_MOST_IMAGES = 6  # The orders of three like terms. A wave has endless images, which would crowd out all else.


def same_height(tolerance: float) -> float:
    """Return the gap within which two ends are equally high. It is far above the error of the optimiser."""
    return max(1e-4, 5 * tolerance)


def best_regular(optima: Optima) -> Array:
    return np.where(optima.regular, optima.value, -np.inf).max(1)


def distinct(ends: Optima, tolerance: float, depth: float) -> Optima:
    """Return each series' different maxima, the highest first, and then its highest ends of any other kind.

    Those more than `depth` below the highest maximum are dropped. Of equal ones the earlier start comes first, so that
    rounding does not choose between mirror images. Shorter lists are padded with a height of minus infinity.
    """
    series, same = np.arange(len(ends.value))[:, None], same_height(tolerance)
    high = ends.value > best_regular(ends)[:, None] - depth
    left, others = np.where(ends.regular & high, ends.value, -np.inf), high & ~ends.regular
    places, present = list[Array](), list[Array]()
    while len(places) < _MOST_REGULAR and (top := left.max(1, keepdims=True)).max() > -np.inf:
        place = (left >= top - max(1e-7, tolerance)).argmax(1)[:, None]
        places.append(place)
        present.append(top > -np.inf)
        # The ends of one optimum lie within a few times the root of the tolerance, in standard errors.
        reach = 30 * same * np.square(ends.factor[series, place]).sum(3)
        left[(left > top - same) & ~(np.square(ends.point - ends.point[series, place]) > reach).any(2)] = -np.inf
        if len(places) >= _MOST_IMAGES:
            left[(left > top - same) & (ends.value[series, places[-_MOST_IMAGES]] < top + same)] = -np.inf
    if (most := min(others.sum(1).max(), _MOST_IRREGULAR)) or not places:
        # Each climb up one spike stops at a height of its own, so half the places are kept for ends that have settled.
        depths = np.where(others, -ends.value, np.inf)
        is_owed = ends.settled & (np.where(ends.settled, depths, np.inf).argsort(1).argsort(1) < _MOST_IRREGULAR // 2)
        some = np.lexsort((depths, ~(is_owed & others)), 1)[:, : max(most, 1)]
        places.append(some[series, np.lexsort((some, depths[series, some]), 1)])
        present.append(others[series, places[-1]])
    chosen, there = np.concatenate(places, 1), np.concatenate(present, 1)
    if there.all():
        return ends[series, chosen]
    order = np.argsort(~there, 1, stable=True)[:, : max(there.sum(1).max(), 1)]
    return _blanked(ends[series, chosen[series, order]], ~there[series, order])


def mapped(target: Target, optima: Optima, symmetry: Callable[[Array], Array]) -> Optima:
    """Return the images of smooth maxima under a map of the parameters that keeps the height.

    Any whose neighbours the map treats otherwise, as where two keys tie, stay as they are.
    """
    coordinates, (series, _, size) = target.coordinates, optima.point.shape
    steps = np.concatenate([0 * optima.point[:, :, None], optima.factor.mT, -optima.factor.mT], 2) * PROBE
    natural = coordinates.natural((optima.point[:, :, None] + steps).reshape(series, -1, size))
    images = coordinates.unconstrained(moved := symmetry(natural)).reshape(steps.shape)
    ahead, behind = np.split((images[:, :, 1:] - images[:, :, :1]) / PROBE, 2, 2)
    is_smooth = (np.abs(ahead + behind) <= 0.05 * np.linalg.norm(ahead, axis=2, keepdims=True)).all((2, 3))
    has_moved = (moved != natural).reshape(steps.shape)[:, :, 0].any(2) & optima.regular & is_smooth
    found = optima.map(np.copy)
    found.point[has_moved], found.factor[has_moved] = images[has_moved, 0], ((ahead - behind) / 2).mT[has_moved]
    return found


def _blanked(optima: Optima, absent: Array | slice) -> Optima:
    optima.value[absent], optima.settled[absent], optima.regular[absent] = -np.inf, False, False
    return optima


def merged(whole: Optima, series: Array, part: Optima) -> Optima:
    """Return the optima of a batch, with those of some series replaced."""
    if len(series) == len(whole.value):
        return part

    def padded(optima: Optima) -> Optima:
        more = max(whole.value.shape[1], part.value.shape[1]) - optima.value.shape[1]
        return joined([optima, _blanked(optima[:, np.zeros(more, int)], slice(None))])

    found = padded(whole)
    found[series] = padded(part)
    return found
