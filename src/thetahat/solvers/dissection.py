"""Divide scattered points into a tree of regions, so that a smooth field is nearly Markov along it.

Each region keeps some knots along its cut, given which its two halves count as independent. As in Katzfuss's (2017)
multi-resolution approximation, but a region depends only on the nearest of its ancestors' knots, so that its work does
not grow with its depth. "Nearest" is relative to how coarse a point is, as in Schäfer, Katzfuss and Owhadi (2021).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array

# These gave the least divergence from the exact distribution, over four kernels in one to three dimensions: the power
# of a point's coarseness, a distance that counts as none (in diameters), and the inherited knots for each own one.
_POWER, _NEAR, _INHERITED = 0.8, 0.003, 2


class Region(NamedTuple):
    """Its `front` lists the points that it is given and then its own. Those stand at `links` in its parent's front."""

    parent: int
    links: Array
    front: Array

    @property
    def own(self) -> Array:
        return self.front[len(self.links) :]


def _coarseness(points: Array) -> Array:
    """Halve the cells of a grid again and again. Return the diameter of the largest cell that each point stands for."""
    sides, count = np.ptp(points, axis=1), points.shape[1]
    inside = (points - points.min(1, keepdims=True)) / sides[:, None]
    found, cells, left = np.zeros(count), np.zeros(count, int), np.arange(count)
    while left.size and sides.max() > np.finfo(float).eps * found.max():
        order = np.lexsort((np.where(found[left] > 0, -1, sides**2 @ (inside - 0.5) ** 2), cells))
        chosen = left[order[np.diff(cells[order], prepend=-1) > 0]]
        found[chosen] = np.maximum(found[chosen], np.hypot.reduce(sides))
        shared, k = np.bincount(cells)[cells] > 1, sides.argmax()
        left, inside, sides[k] = left[shared], inside[:, shared], sides[k] / 2
        upper = inside[k] >= 0.5
        inside[k], cells = 2 * inside[k] - upper, np.unique(2 * cells[shared] + upper, return_inverse=True)[1]
    return np.maximum(found, sides.max())


def dissect(points: Array, seen: Array, knots: int) -> list[Region]:
    """Return the regions of `points`, of shape (inputs, points), each before its descendants.

    Points that are not `seen` hang below the smallest regions, and so change nothing for the others.
    """
    regions, weights = list[Region](), np.zeros(len(seen))
    weights[seen] = _coarseness(points[:, seen]) ** -_POWER

    def add(parent: int, links: Array, own: Array) -> int:
        regions.append(Region(parent, links, np.append(regions[parent].front[links], own) if regions else own))
        return len(regions) - 1

    def divide(parent: int, inside: Array, new: Array) -> None:
        own, above = points[:, inside], regions[parent].front if regions else inside[:0]
        low, high = own.min(1, keepdims=True), own.max(1, keepdims=True)
        near, outside = _NEAR * np.linalg.norm(high - low), points[:, above] - points[:, above].clip(low, high)
        links = np.sort(
            ((np.linalg.norm(outside, axis=0) + near) * weights[above]).argsort(stable=True)[: _INHERITED * knots]
        )
        if len(inside) <= 2 * knots:
            leaf = add(parent, links, inside)
            for first in range(0, len(new), 2 * knots):
                add(leaf, np.arange(len(regions[leaf].front)), new[first : first + 2 * knots])
            return
        x = own[axis := (high - low).argmax()]
        cut = (np.median(x) + x.mean()) / 2
        order = ((np.abs(x - cut) + near) * weights[inside]).argsort(stable=True)
        region, rest = add(parent, links, inside[np.sort(order[:knots])]), np.sort(order[knots:])
        is_lower, halves = x[rest] < cut, points[axis, new] < cut
        if is_lower.all() or not is_lower.any():
            divide(region, inside[rest], new)
            return
        divide(region, inside[rest[is_lower]], new[halves])
        divide(region, inside[rest[~is_lower]], new[~halves])

    divide(-1, np.flatnonzero(seen), np.flatnonzero(~seen))
    return regions
