"""Factor a dense symmetric matrix by LAPACK: one Cholesky factor for each run of effects, or of multipliers."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from thetahat.arrays import Array


def _mirrored(upper: Array) -> Array:
    return np.asarray(np.triu(upper) + np.triu(upper, 1).T)


class Dense:
    """The factors of one matrix, of which only the upper triangle is read.

    `runs` has the length and the expected sign of each run. A sign of zero marks a last run that is positive, but is
    maximised over and so left out of `log_determinant`. Where a run has not its sign, the matrix may still be a saddle
    point if it `has_multipliers`, and it is then factored with pivoting.
    """

    def __init__(self, matrix: Array, runs: tuple[tuple[int, int], ...], has_multipliers: bool) -> None:
        (size, self.sign), runs = runs[0], runs[1:]
        self._factor, failed = lapack.dpotrf((self.sign or 1) * matrix[:size, :size].T, 1, 0, 1)
        self.log_determinant = np.nan if failed else 2 * np.log(self._factor.diagonal()).sum() * abs(self.sign)
        self.negatives, self._pivoted = size * (self.sign < 0), None
        if failed and has_multipliers and self.sign and np.isfinite(matrix).all():
            size, runs = size + sum(count for count, sign in runs if sign), tuple(x for x in runs if not x[1])
            pivots = linalg.ldl(whole := _mirrored(matrix[:size, :size]))[1]
            values = linalg.eigvalsh_tridiagonal(pivots.diagonal(), pivots.diagonal(1))
            self.log_determinant, self.negatives = np.log(np.abs(values)).sum(), (values < 0).sum()
            self._pivoted = lapack.dgetri(*lapack.dgetrf(whole)[:2])[0]
        self.size, self._rest = size, None
        if runs:
            self._coupling = self._solved(border := matrix[:size, size:].T)
            self._rest = Dense(matrix[size:, size:] - border @ self._coupling.T, runs, has_multipliers)
            self.log_determinant += self._rest.log_determinant
            self.negatives += self._rest.negatives

    def _solved(self, vectors: Array) -> Array:
        if self._pivoted is not None:
            return np.asarray(vectors @ self._pivoted)
        return np.asarray((self.sign or 1) * lapack.dpotrs(self._factor, vectors.T, 1)[0].T)

    def times(self, vectors: Array) -> Array:
        """Multiply each row by the inverse."""
        first = self._solved(vectors[:, : self.size])
        if self._rest is None:
            return first
        last = self._rest.times(vectors[:, self.size :] - vectors[:, : self.size] @ self._coupling.T)
        return np.hstack([first - last @ self._coupling, last])

    @cached_property
    def _own_inverse(self) -> Array:
        if self._pivoted is not None:
            return np.asarray(self._pivoted)
        return (self.sign or 1) * _mirrored(lapack.dpotri(self._factor, 1)[0].T)

    def inverse(self, whole: bool) -> Array:
        """Return the `whole` inverse, or else that of the part in the determinant, with zeros for the rest."""
        first = self._own_inverse if whole or self.sign else np.zeros((self.size,) * 2)
        if self._rest is None:
            return first
        if not whole and not self._rest.sign:
            return np.pad(first, (0, self._rest.size))
        spread = (last := self._rest.inverse(whole)) @ self._coupling
        return np.block([[first + self._coupling.T @ spread, -spread.T], [-spread, last]])
