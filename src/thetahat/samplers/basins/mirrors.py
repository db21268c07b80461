"""The images of draws under the symmetries of the likelihood, of which a chain visits only one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from scipy.special import logsumexp

from thetahat.arrays import Array
from thetahat.samplers.base import Chains
from thetahat.samplers.basins.cloud import Cloud
from thetahat.target.base import Mirror, Posterior

Word = tuple[Mirror, ...]  # Mirrors that act one after another.
_MOST_IMAGES = 128  # Five like terms have 120 orders.
_MOST_PARTS = 16  # With more, almost every pilot chain from new effects shows that they turn separately.
_UNLINKED = 1e-4  # A partial correlation of about 0.001. Parts that are split too readily are still weighed together.


def _image(target: Posterior, word: Word, parameters: Array) -> tuple[Array, Array]:
    """Return the image of parameters of shape (draws, dimension), and the density there in the units of the first."""
    log_jacobian = np.zeros(len(parameters))
    for mirror in word:
        parameters, change = mirror.image(parameters)
        log_jacobian += change
    points = target.coordinates.unconstrained(parameters[None])
    log_density = target.log_density(points) - target.coordinates.log_jacobian(points)
    return parameters, np.fmax(log_density[0] + log_jacobian, -np.inf)


def _orbit(mirrors: Sequence[Mirror], point: Array) -> list[Word]:
    words, images = [Word()], [point[None]]
    for word, image in zip(words, images, strict=True):
        for mirror in mirrors:
            new = mirror.image(image)[0]
            if len(words) < _MOST_IMAGES and not np.isclose(images, new, 1e-8, 0).all(2).any():
                words.append((*word, mirror))
                images.append(new)
    return words


def _unlinked(cloud: Cloud, places: frozenset[int]) -> Iterator[Array]:
    """Yield a mask for each set of these places that shares no term of the density with the rest of them."""
    point, left = cloud.points[-1], np.isin(np.arange(cloud.target.dimension), [*places])
    step = (cloud.points[0] - point + cloud.sd) / 10  # Uneven, so that no two changes cancel.
    while left.any():
        part, reached = np.zeros_like(left), np.arange(len(left)) == left.argmax()
        while reached.any():
            part, left = part | reached, left & ~reached
            here, there = cloud.target.kernel.value_and_gradient(np.array([[point, point + step * reached]]))[1][0]
            reached = left & ~(np.abs(there - here) * cloud.sd < _UNLINKED)
        yield part


def _only(mirror: Mirror, part: Array, parameters: Array) -> tuple[Array, Array]:
    image, log_jacobian = mirror.image(parameters)
    return np.where(part, image, parameters), log_jacobian


@np.errstate(all="ignore")
def _split(mirror: Mirror, cloud: Cloud) -> list[Mirror]:
    """Split a mirror where the data let its parts act alone, as for two factors that have no item in common."""
    point = cloud.parameters[-1:]
    if (cloud.target.levels[[*mirror.places]] < 0).all() or np.any(mirror.image(point)[1]):
        return [mirror]
    masks = list(islice(_unlinked(cloud, mirror.places), _MOST_PARTS + 1))
    parts = [Mirror(partial(_only, mirror, x), frozenset(np.flatnonzero(x).tolist()), False) for x in masks]
    undo_themselves = (np.allclose(x.image(x.image(point)[0])[0], point, 1e-8, 0) for x in parts)
    if not (1 < len(parts) <= _MOST_PARTS and all(undo_themselves)):
        return [mirror]
    here, whole, *alone = (_image(cloud.target, x, point)[1][0] for x in ((), (mirror,), *zip(parts)))
    if abs(whole - here - np.subtract(alone, here).sum()) < 0.01:
        return parts
    # A prior or a requirement ties the parts, so all their products are weighed together.
    return [replace(x, places=mirror.places) for x in parts] if 2 ** len(parts) <= _MOST_IMAGES else [mirror]


def orbits(basin: Cloud) -> list[list[Word]]:
    """List the different products of the mirrors, for each set of them that shares no parameter with another."""
    sets: list[list[Mirror]] = []
    # Levels that can each turn by themselves are left to jumps.
    single = {i for each in basin.target.mirrors if each.by_level for i in each.places}
    for mirror in (x for each in basin.target.mirrors if not each.places <= single for x in _split(each, basin)):
        meeting = [each for each in sets if any(mirror.places & other.places for other in each)]
        sets = [*(each for each in sets if each not in meeting), [*(x for each in meeting for x in each), mirror]]
    return [_orbit(each, basin.parameters[-1]) for each in sets]


def images(cloud: Cloud, words: Sequence[Word]) -> tuple[list[Cloud], Array]:
    """Return the images of a cloud, and the log of each one's mass by importance sampling, but for a constant."""
    parameters = cloud.parameters
    found, heights = zip(*(_image(cloud.target, word, parameters) for word in ((), *words)), strict=True)
    return [Cloud.of(cloud.target, each) for each in found[1:]], logsumexp(np.array(heights[1:]) - heights[0], 1)


@np.errstate(all="ignore")
def unfolded(target: Posterior, chains: Chains, sets: list[list[Word]], rng: np.random.Generator) -> Chains:
    """Move each draw to one of its images, in proportion to the density, and resample by their total.

    That is exact whichever images the chains have visited. Draws repeat where the total varies, and ESS shows it.
    """
    shape, parameters = (
        chains.points.shape,
        target.coordinates.natural(chains.points.reshape(1, -1, target.dimension))[0],
    )
    log_weights: Array = np.zeros(len(parameters))
    for words in sets:
        heights = np.array([_image(target, word, parameters)[1] for word in words])
        log_weights += logsumexp(heights, 0) - heights[0]
        chosen = (heights + rng.gumbel(size=heights.shape)).argmax(0)
        for k in np.unique(chosen[chosen > 0]).tolist():
            parameters[chosen == k] = _image(target, words[k], parameters[chosen == k])[0]
    log_weights = np.nan_to_num(log_weights, nan=0).reshape(shape[:2])
    totals = np.exp(log_weights - log_weights.max(1, keepdims=True)).cumsum(1)
    marks = (np.arange(shape[1]) + rng.random((shape[0], 1))) / shape[1] * totals[:, -1:]
    kept = np.arange(shape[0])[:, None], np.array([*map(np.searchsorted, totals, marks)]).clip(max=shape[1] - 1)
    points = target.coordinates.unconstrained(parameters[None]).reshape(shape)[kept]
    statistics = {name: x[kept] for name, x in chains.statistics.items()}
    statistics["lp"] = target.log_density(points.reshape(1, -1, shape[2])).reshape(shape[:2])
    return replace(chains, points=points, statistics=statistics)
