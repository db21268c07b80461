"""A square root of the effects' covariance, which turns standard normals into draws and moves smoothly with the matrix.

The remainder is drawn first, and then each level of the band given those before it, as a simulation smoother does.
Multipliers are not drawn: at a saddle point the other elements' part of the inverse is their covariance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import Value, lesser
from thetahat.precision.band import Shape, change, procedure_for, read, write
from thetahat.precision.border import DenseBorder, SparseBorder
from thetahat.precision.inverse import Inverse
from thetahat.precision.pattern import Pattern

# Shares of the variances to add, in turn, where rounding leaves a singular covariance without a Cholesky factor.
_JITTERS = 1e-15, 1e-13, 1e-11, 1e-9, 1e-7
_FLOOR = 1e-10  # This share is always added, or rounding would make the root a rough function of the matrix.
_GOLDEN = (5**0.5 - 1) / 2


def _large_roots(covariances: Array, sizes: Array, places: Array) -> Array:
    """Return each R whose RᵀR is the covariance at these `places`, which is a difference of terms of these `sizes`.

    Neighbours are eliminated far apart, so that the factor of a smooth process turns little as its length changes.
    """
    order = np.argsort(np.arange(len(places)) * _GOLDEN % 1)
    found, places = covariances[:, places[order, None], places[order]], places[order]
    for own, size in zip(found, sizes[:, places], strict=True) if places.size else ():
        for jitter in _JITTERS:
            root, failed = lapack.dpotrf(own + np.diag(jitter * size + _FLOOR * own.diagonal()))
            if not failed:
                break
        own[:] = np.nan if failed else root
    return found.take(order.argsort(), 2)


def _drawn(shape: Shape) -> Array:
    """The last comes first: over a short gap a process's variance is lost in rounding, but not its derivatives'."""
    return np.setdiff1d(np.arange(shape.width), [multiplier for _, multiplier in shape.pairs])[::-1]


def _small_root(shape: Shape, record: Cells) -> Array:
    """Return the Cholesky factor of a level's covariance. An element that earlier ones fix has a column of zeros."""
    block = read(record, shape.triangle[np.ix_(_drawn(shape), _drawn(shape))])
    found, sizes = np.zeros(block.shape, object), block.diagonal().copy()
    for j, size in enumerate(sizes):
        found[j:, j] = block[j:, j] * (block[j, j] > 1e-14 * abs(size)).select(1 / block[j, j].sqrt(), 0)
        block[j + 1 :, j + 1 :] -= np.outer(found[j + 1 :, j], found[j + 1 :, j])
    return found


def _take_roots(shape: Shape, factor: Cells) -> None:
    own, lower = _drawn(shape), np.tril_indices(len(_drawn(shape)))
    for level in each(factor.shape[0]):
        write(factor[level], shape.triangle[np.ix_(own, own)][lower], _small_root(shape, factor[level])[lower])


def _root_at(shape: Shape, record: Cells) -> Array:
    return np.tril(read(record, shape.triangle[np.ix_(_drawn(shape), _drawn(shape))]))


def _links(shape: Shape, record: Cells, lag: Value) -> Array:
    cells, places = shape.joints(record, lag, shape.width)
    return read(cells, places[_drawn(shape)])


def _forward(shape: Shape, factor: Cells, noise: Cells, draws: Cells, depth: Value) -> None:
    own = _drawn(shape)
    for i in each(noise.shape[0]):
        for level in each(factor.shape[0]):
            fresh = read(noise[i] + level * len(own), np.arange(len(own)))
            write(here := draws[i] + level * shape.width, own, _root_at(shape, factor[level]) @ fresh)
            for lag in each(lesser(depth, level)) if shape.earlier else ():
                before = read(draws[i] + (level - 1 - lag) * shape.width, shape.earlier)
                change(here, own, _links(shape, factor[level], lag) @ before)


def _backward(shape: Shape, factor: Cells, found: Cells, slopes: Cells, depth: Value) -> None:
    """The transpose of `_forward`. The `slopes` are overwritten."""
    own, count = _drawn(shape), factor.shape[0]
    for i in each(found.shape[0]):
        for step in each(count):
            here = read(slopes[i] + (level := count - 1 - step) * shape.width, own)
            write(found[i] + level * len(own), np.arange(len(own)), here @ _root_at(shape, factor[level]))
            for lag in each(lesser(depth, level)) if shape.earlier else ():
                before = slopes[i] + (level - 1 - lag) * shape.width
                change(before, shape.earlier, here @ _links(shape, factor[level], lag))


def _whole_covariance(inverse: Inverse, corners: Array) -> tuple[Array, Array]:
    """Return the inverses in full, and the size of the terms whose difference is on each diagonal."""
    lead, count = inverse.pattern.lead, len(corners)
    band, border = inverse.band.times(np.tile(np.eye(lead), (count, 1, 1))), np.zeros((count, corners.shape[1], lead))
    sizes = np.hstack([band.diagonal(0, 1, 2), corners.diagonal(0, 1, 2)])
    inverse.border.to_band(border, corners)
    inverse.border.to_band(band, np.ascontiguousarray(border.mT))
    return np.block([[band, border.mT], [border, corners]]), sizes


@dataclass(frozen=True)
class Root:
    """The roots of a batch of matrices. Noise has the shape (matrices, any, elements that are not multipliers).

    `factor` is the band's, with a root for each level's covariance. The last of the noise, times `corner`, gives the
    elements at `places`, and the band follows those through the `border`.
    """

    pattern: Pattern
    factor: Array
    corner: Array
    places: Array
    border: DenseBorder | SparseBorder | None = None
    inner: Root | None = None  # In place of the corner, where the remainder has a band.

    @classmethod
    def of(cls, inverse: Inverse, is_whole: bool) -> Root:
        """It must be whole, and dense, if the band is joined to a multiplier beyond it, which takes its variance."""
        pattern, factor, border = inverse.pattern, inverse.band.factor.copy(), None
        if pattern.rest and isinstance(inverse.corner, Inverse):
            procedure_for(_take_roots, pattern.shape)(factor)
            return cls(pattern, factor, factor[:, :0], np.arange(0), inverse.border, cls.of(inverse.corner, False))
        covariances = np.zeros((len(factor), pattern.rest, pattern.rest))
        if pattern.rest:
            inverse.corner.invert(covariances, True)
            border = inverse.border
        own = np.flatnonzero(pattern.signs[pattern.lead :] >= 0)
        sizes, places = covariances.diagonal(0, 1, 2), pattern.lead + own
        if is_whole:
            covariances, sizes = _whole_covariance(inverse, covariances)
            factor, border, places = factor[:, :0], None, (own := np.flatnonzero(pattern.signs >= 0))
        if not pattern.tree:
            procedure_for(_take_roots, pattern.shape)(factor)
        return cls(pattern, factor, _large_roots(covariances, np.abs(sizes), own), places, border)

    @property
    def arrays(self) -> list[Array]:
        """All that differs between the matrices, along the first axis."""
        beyond = [*([self.border.coupling] if self.border else []), *(self.inner.arrays if self.inner else [])]
        return [self.factor, self.corner, *beyond]

    def times(self, noise: Array) -> Array:
        """Return draws about zero, laid out as the matrices are, with zeros for the multipliers."""
        pattern, found = self.pattern, np.zeros((*noise.shape[:2], self.pattern.size))
        if pattern.tree:
            found[:, :, : pattern.lead] = noise[:, :, : pattern.lead]
            for factor, own in zip(self.factor, found, strict=True):
                pattern.tree.forward(factor, own)
        else:
            procedure_for(_forward, pattern.shape)(self.factor, noise, found, pattern.depth)
        if self.places.size:
            found[:, :, self.places] = noise[:, :, -len(self.places) :] @ self.corner
        if self.inner:
            found[:, :, pattern.lead :] = self.inner.times(noise[:, :, pattern.lead :])
        if self.border:
            self.border.to_band(found[:, :, : pattern.lead], found[:, :, pattern.lead :])
            found[:, :, pattern.signs < 0] = 0
        return found

    def pulled_back(self, slopes: Array) -> Array:
        """Return the gradient in the noise, from that in the draws, which is overwritten."""
        pattern, found = self.pattern, np.empty((*slopes.shape[:2], self.pattern.size - self.pattern.multipliers))
        if self.border:
            slopes[:, :, pattern.signs < 0] = 0
            self.border.to_rest(slopes[:, :, : pattern.lead], slopes[:, :, pattern.lead :])
        if self.places.size:
            found[:, :, -len(self.places) :] = slopes[:, :, self.places] @ self.corner.mT
        if self.inner:
            found[:, :, pattern.lead :] = self.inner.pulled_back(slopes[:, :, pattern.lead :])
        if pattern.tree:
            found[:, :, : pattern.lead] = slopes[:, :, : pattern.lead]
            for factor, own in zip(self.factor, found, strict=True):
                pattern.tree.backward(factor, own)
        else:
            procedure_for(_backward, pattern.shape)(self.factor, found, slopes, pattern.depth)
        return found
