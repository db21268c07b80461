"""Ways to divide a sample among the components of a mixture, from which their starting values are taken.

A partition gives each row's share in each part, with shape (parts, series, rows).
"""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.families.sample import Sample
from thetahat.solvers.lattice import unit_points

# Each part gives this weight to the others' rows, so that ties among its own cannot collapse it.
_LEAK = 1e-3
# Judgements: clusters are sought in so many rows, taken in runs so that a chain's steps can be counted too.
_MOST_ROWS, _RUN = 1000, 25
_LLOYD_STEPS, _SEEDED = 4, 6


def thinned(sample: Sample) -> Sample:
    """Return evenly spaced runs of the rows, if there are many."""
    if (rows := sample.values.shape[1]) <= _MOST_ROWS:
        return sample
    firsts = np.linspace(0, rows - _RUN, _MOST_ROWS // _RUN).astype(int)
    return sample.take((firsts[:, None] + np.arange(_RUN)).ravel())


def _counts(sample: Sample) -> Array:
    return np.ones(sample.values.shape) if sample.counts is None else sample.counts


def _cut(keys: Array, counts: Array, ends: Array) -> Array:
    """Divide the rows in the order of their keys, at these shares of shape (parts - 1, series)."""
    keys, counts = np.broadcast_arrays(keys, counts)
    order, through = keys.argsort(1, stable=True), np.empty(keys.shape)
    np.put_along_axis(through, order, np.take_along_axis(counts, order, 1).cumsum(1), 1)
    below = np.clip((ends[:, :, None] * counts.sum(1)[:, None] - through) / np.maximum(counts, 1e-300) + 1, 0, 1)
    return np.diff(below, axis=0, prepend=0, append=1).clip(_LEAK, 1 - _LEAK)


def in_two(sample: Sample, share: float | None = None) -> Array:
    """Cut at a share, or where the sides differ most (Otsu 1979), but not for the sake of a few outliers."""
    ordered = sample.sorted
    shares = _counts(ordered).cumsum(1) / sample.n[:, None]
    between = (ordered.deviations * _counts(ordered)).cumsum(1) ** 2 / np.maximum(shares * (1 - shares), 0.09)
    best = np.take_along_axis(shares, between.argmax(1)[:, None], 1)[:, 0].clip(0.1, 0.9)
    return _cut(sample.values, _counts(sample), (best if share is None else np.full(len(best), share))[None])


def _points(sample: Sample) -> Array:
    """Return the standardised rows, with shape (series, rows, elements). An empty cell is at the mean."""
    columns = [x.deviations * (_counts(x) > 0) / np.where(x.sd > 0, x.sd, 1)[:, None] for x in sample.elements]
    return np.stack(np.broadcast_arrays(*columns), 2)


def _equally(keys: Array, sample: Sample, parts: int) -> Array:
    return _cut(keys, _counts(sample), np.arange(1, parts)[:, None] / parts)


def _centres(points: Array, weights: Array) -> Array:
    return np.asarray(weights.swapaxes(-3, -2) @ points / weights.sum(-1).swapaxes(-2, -1)[..., None])


def _clustered(points: Array, counts: Array, centres: Array) -> Array:
    """Take some steps of k-means from centres of shape (..., series, parts, elements)."""
    labels = np.arange(centres.shape[-2])[:, None, None]
    for _ in range(_LLOYD_STEPS):
        nearest = (2 * points @ centres.mT - np.square(centres).sum(-1)[..., None, :]).argmax(-1)
        partition = np.where(nearest[..., None, :, :] == labels, 1 - _LEAK, _LEAK)
        centres = _centres(points, partition * counts)
    return partition


def _along_main_axis(points: Array, sample: Sample, parts: int) -> Array:
    axis = np.linalg.eigh(points.mT @ points)[1][:, :, -1:]
    return _equally((points @ (axis * np.where(axis[:, :1] < 0, -1, 1)))[..., 0], sample, parts)


def in_clusters(sample: Sample, parts: int) -> Array:
    """Return the clusters that equal parts along the main axis lead to."""
    points, counts = _points(sample), _counts(sample)
    return _clustered(points, counts, _centres(points, _along_main_axis(points, sample, parts) * counts))


def others(sample: Sample, parts: int) -> Array:
    """Return more partitions along a first axis: equal parts, rings about the centre, and clusters from random rows.

    Those rows are chosen in proportion to their squared distance from the ones before (Arthur and Vassilvitskii 2007).
    """
    points, counts = _points(sample), _counts(sample)
    series, gaps, centres = np.arange(len(points)), np.ones((_SEEDED, *points.shape[:2])), list[Array]()
    for chance in unit_points(_SEEDED, parts).T:
        reach = (gaps * counts).cumsum(2)
        centres.append(points[series, (reach >= chance[:, None, None] * reach[..., -1:]).argmax(2)])
        new = np.square(points - centres[-1][:, :, None]).sum(3)
        gaps = np.minimum(gaps, new) if centres[1:] else new
    rings = _equally(np.square(points - np.median(points, 1, keepdims=True)).sum(2), sample, parts)
    seeded = _clustered(points, counts, np.stack(centres, 2))
    return np.concatenate([[_along_main_axis(points, sample, parts), rings], seeded])
