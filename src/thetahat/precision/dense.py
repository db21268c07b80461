"""Factor dense symmetric matrices by LAPACK: one Cholesky factor for each run of effects, or of multipliers."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import greater, lesser
from thetahat.kernel.compiled.procedure import Procedure

_STRIP = 8  # The doubles in a cache line.
_BLOCK, _FEW_VECTORS = 160, 3  # Measured: where LAPACK's own inverse, and its solve, stop being the faster.


@Procedure
def mirror(matrix: Cells) -> None:
    """Copy the upper triangle to the lower."""
    size = matrix.shape[0]
    for first in each(size, _STRIP):
        for i in each(size, start=greater(first, 1)):
            for j in each(lesser(first + _STRIP, i), start=first):
                matrix[i, j] = matrix[j, i]


def _inverted(lower: Array) -> Array:
    """Invert a triangle. By halves most of the work is in products, which OpenBLAS does half as fast again."""
    if len(lower) < _BLOCK:
        return np.asarray(lapack.dtrtri(lower, 1)[0])
    half, found = len(lower) // 2, np.empty(lower.shape, order="F")
    found[:half, :half] = first = _inverted(lower[:half, :half])
    found[half:, half:] = last = _inverted(lower[half:, half:])
    below = blas.dtrmm(-1, first, lower[half:, :half], side=1, lower=1)
    found[half:, :half] = blas.dtrmm(1, last, below, lower=1, overwrite_b=1)
    return found


class Dense:
    """The factors of some `matrices`, of which only the upper triangles are read.

    `runs` has the length and the expected sign of each run. A sign of zero marks a last run that is positive, but is
    maximised over and so left out of `log_determinant`. Where a run has not its sign, a matrix may still be a saddle
    point if it `has_multipliers`, and all are then factored with pivoting.
    """

    def __init__(self, matrices: Array, runs: tuple[tuple[int, int], ...], has_multipliers: bool) -> None:
        (size, self.sign), runs = runs[0], runs[1:]
        self._factors = matrices[:, :size, :size] * (self.sign or 1.0)
        failed = np.array([lapack.dpotrf(each.T, 1, 0, 1)[1] for each in self._factors]) != 0
        logs = np.log(np.where(failed[:, None], np.nan, self._factors.diagonal(0, 1, 2)))
        self.log_determinant, self.negatives = logs.sum(1) * (2 * abs(self.sign)), size * (self.sign < 0)
        self._is_pivoted = bool(has_multipliers and self.sign and failed.any())
        if self._is_pivoted:
            size, runs = size + sum(count for count, sign in runs if sign), tuple(x for x in runs if not x[1])
            self._pivot(matrices[:, :size, :size].copy())
        self.size, self._rest = size, None
        if runs:
            self._coupling = self._solved(border := matrices[:, :size, size:].mT)
            self._rest = Dense(matrices[:, size:, size:] - border @ self._coupling.mT, runs, has_multipliers)
            self.log_determinant += self._rest.log_determinant
            self.negatives += self._rest.negatives

    def _pivot(self, matrices: Array) -> None:
        mirror(matrices)
        values = np.full(matrices.shape[:2], np.nan)
        for i in np.flatnonzero(np.isfinite(matrices).all((1, 2))):
            pivots = linalg.ldl(matrices[i])[1]
            values[i] = linalg.eigvalsh_tridiagonal(pivots.diagonal(), pivots.diagonal(1))
            matrices[i] = lapack.dgetri(*lapack.dgetrf(matrices[i])[:2])[0]
        self.log_determinant, self.negatives = np.log(np.abs(values)).sum(1), (values < 0).sum(1)
        self._own_inverse = matrices

    def _solved(self, vectors: Array) -> Array:
        if self._is_pivoted:
            return np.asarray(vectors @ self._own_inverse)
        found = np.multiply(vectors, self.sign or 1.0, order="C")
        for factor, own in zip(self._factors, found, strict=True):
            if len(own) > _FEW_VECTORS or len(factor) < _BLOCK:
                lapack.dpotrs(factor.T, own.T, 1, 1)
            else:
                own[:] = [blas.dtrsv(factor.T, blas.dtrsv(factor.T, x, lower=1), lower=1, trans=1) for x in own]
        return np.asarray(found)

    def times(self, vectors: Array) -> Array:
        """Multiply `vectors`, of shape (matrices, any, size), by the inverses."""
        first = self._solved(own := vectors[:, :, : self.size])
        if self._rest is None:
            return first
        last = self._rest.times(vectors[:, :, self.size :] - own @ self._coupling.mT)
        return np.concatenate([first - last @ self._coupling, last], 2)

    @cached_property
    def _own_inverse(self) -> Array:
        parts = [lapack.dlauum(_inverted(factor.T), 1, 1)[0].T for factor in self._factors]
        found = np.array(parts) if parts[1:] else parts[0][None]
        mirror(found)
        return np.negative(found, out=found) if self.sign < 0 else found

    def invert(self, found: Array, whole: bool) -> None:
        """Put in `found`, which holds zeros, the `whole` inverses or else those of the part in the determinant."""
        own, rest = slice(self.size), slice(self.size, None)
        if whole or self.sign:
            found[:, own, own] = self._own_inverse
        if self._rest is not None and (whole or self._rest.sign):
            self._rest.invert(found[:, rest, rest], whole)
            found[:, rest, own] = spread = -(found[:, rest, rest] @ self._coupling)
            found[:, own, rest] = spread.mT
            found[:, own, own] -= self._coupling.mT @ spread
