"""The inverse of a precision matrix, by eliminating its band and factoring the Schur complement."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.arrays import Array
from thetahat.precision.band import Band
from thetahat.precision.border import DenseBorder, SparseBorder
from thetahat.precision.dense import Dense
from thetahat.precision.pattern import Pattern

_CELLS = 2**20  # The numbers in one temporary array of columns of the inverse.


class Inverse:
    """The inverses of a batch of matrices [[A, B], [Bᵀ, C]], from `entries` of shape (matrices, entries).

    `log_determinant` is that of the size, and NaN unless the matrix is that of a maximum, given the multipliers.
    Where there is a remainder, `border` has A⁻¹B and `corner` the factors of C - BᵀA⁻¹B. A band that is
    maximised over counts as known in the determinant, which is then that of the integrated part of C alone.
    """

    def __init__(self, pattern: Pattern, entries: Array) -> None:
        self.pattern, (records, border, corners) = pattern, pattern.split(entries)
        self.band = (
            pattern.tree.factors(entries[:, pattern.parts[2].stop :], records[:, :, pattern.shape.triangle])
            if pattern.tree
            else Band(pattern.shape, pattern.depth, records)
        )
        total, negatives = self.band.log_determinant, self.band.negatives
        self._is_profiled, self._integrated = bool(pattern.lead and not pattern.signs[0]), None
        if self._is_profiled and (size := int(pattern.signs.sum())):
            self._integrated = Dense(corners[:, :size, :size], ((size, 1),), False)
        if pattern.rest:
            kind, corners = DenseBorder if pattern.border is None else SparseBorder, corners.copy()
            self.border = kind(pattern, self.band, border, corners)
            inner, has_multipliers = pattern.inner, bool(pattern.multipliers)
            self.corner = Inverse(inner, corners) if inner else Dense(corners, pattern.runs, has_multipliers)
            total, negatives = total + self.corner.log_determinant, negatives + self.corner.negatives
        if self._is_profiled:
            total = 0 * total + (self._integrated.log_determinant if self._integrated else 0)
        self.negatives: Array = negatives
        self.log_determinant: Array = np.where((negatives == pattern.multipliers) & np.isfinite(total), total, np.nan)

    def times(self, vectors: Array) -> Array:
        """Multiply `vectors`, of shape (matrices, size) or any number of rows for one matrix, by the inverses."""
        lead = self.pattern.lead
        stacked = np.ascontiguousarray(vectors).reshape(len(self.log_determinant), -1, self.pattern.size)
        found = self.band.times(stacked[:, :, :lead])
        if self.pattern.rest:
            self.border.to_rest(stacked[:, :, :lead], rest := stacked[:, :, lead:].copy())
            self.border.to_band(found, rest := self.corner.times(rest))
            found = np.concatenate([found, rest], 2)
        return found.reshape(vectors.shape)

    def entries(self, whole: bool = False) -> Array:
        """Return the inverses' entries in the pattern. Unless `whole`, what is maximised over counts as known."""
        self.invert(found := np.zeros((len(self.log_determinant), self.pattern.length)), whole)
        return found

    def invert(self, found: Array, whole: bool) -> None:
        """Put the `entries` in `found`, which holds zeros."""
        records, border, corners = self.pattern.split(found)
        if self._is_profiled and not whole:
            if self._integrated:
                self._integrated.invert(corners, whole)
            return
        self.band.select(records)
        if self.pattern.rest and (whole or self.pattern.signs[self.pattern.lead]):
            self.corner.invert(corners, whole)
            self.border.select(corners, records, border)

    @cached_property
    def _whole(self) -> Array:
        return np.asarray(self.entries(True)[0])

    def at(self, rows: Array, columns: Array) -> Array:
        """Return entries of the first inverse. Any outside the pattern cost a solve for each of their columns."""
        pattern, low, high = self.pattern, np.minimum(rows, columns), np.maximum(rows, columns)
        slots = pattern.slots(low, high)
        found = np.where(slots < 0, 0, self._whole[slots])
        if pattern.rest or pattern.depth or pattern.tree:
            found[slots < 0] = self.solved_for(low[slots < 0], high[slots < 0])
        return found

    def solved_for(self, rows: Array, columns: Array) -> Array:
        """As `at`, but every entry comes from a solve."""
        rows, columns = np.broadcast_arrays(rows, columns)
        wanted, places = np.unique(columns, return_inverse=True)
        found, step = np.empty(rows.shape), max(_CELLS // self.pattern.size, 1)
        for first in range(0, len(wanted), step):
            some = (places >= first) & (places < first + step)
            units = 1.0 * (wanted[first : first + step, None] == np.arange(self.pattern.size))
            found[some] = self.times(units)[places[some] - first, rows[some]]
        return found
