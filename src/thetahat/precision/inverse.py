"""The inverse of a precision matrix, by eliminating its band and factoring the Schur complement."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.precision.band import Band
from thetahat.precision.dense import Dense
from thetahat.precision.pattern import Pattern

_CELLS = 2**20  # The numbers in one temporary array of columns of the inverse.


class Inverse:
    """The inverses of a batch of matrices [[A, B], [Bᵀ, C]], from `entries` of shape (matrices, entries).

    `log_determinant` is that of the size, and NaN unless the matrix is that of a maximum, given the multipliers.
    Each of `couplings` is A⁻¹B, dense or sparse, and each of `corners` has the factors of C - BᵀA⁻¹B.
    """

    def __init__(self, pattern: Pattern, entries: Array) -> None:
        self.pattern, (band, border, corner) = pattern, (entries[:, part] for part in pattern.parts)
        self.band = Band(pattern.shape, pattern.depth, band.reshape(len(entries), pattern.count, len(pattern.record)))
        self.couplings: list[Any] = []
        self.corners: list[Dense] = []
        total, negatives = self.band.log_determinant, self.band.negatives
        if pattern.rest:
            products = self._eliminate_dense(border) if pattern.border is None else self._eliminate_sparse(border)
            for own, product in zip(corner.reshape(-1, pattern.rest, pattern.rest), products, strict=True):
                self.corners.append(Dense(own - product, pattern.runs, bool(pattern.multipliers)))
            total = total + [each.log_determinant for each in self.corners]
            negatives = negatives + [each.negatives for each in self.corners]
        self.log_determinant = np.where((negatives == pattern.multipliers) & np.isfinite(total), total, np.nan)

    def _eliminate_dense(self, entries: Array) -> Array:
        border = entries.reshape(len(entries), self.pattern.lead, self.pattern.rest)
        solved = self.band.times(border.mT)
        self.couplings = list(solved.mT)
        return np.asarray(solved @ border)

    def _eliminate_sparse(self, entries: Array) -> list[Array]:
        from scipy import sparse

        pattern, products = self.pattern, []
        assert pattern.border is not None
        (rows, columns), steps = divmod(pattern.border, pattern.rest), np.arange(pattern.count + 1)
        starts = rows.searchsorted(np.arange(pattern.lead + 1))
        for own, blocks in zip(entries, self.band.blocks, strict=True):
            border = sparse.csr_array((own, columns, starts), (pattern.lead, pattern.rest))
            self.couplings.append(sparse.bsr_array((blocks, steps[:-1], steps), (pattern.lead,) * 2).tocsr() @ border)
            products.append((border.T @ self.couplings[-1]).toarray())
        return products

    def times(self, vectors: Array) -> Array:
        """Multiply `vectors`, of shape (matrices, size) or any number of rows for one matrix, by the inverses."""
        lead, stacked = self.pattern.lead, vectors.reshape(len(self.log_determinant), -1, self.pattern.size)
        result = np.empty(stacked.shape)
        result[:, :, :lead] = self.band.times(stacked[:, :, :lead])
        for own, given, coupling, corner in zip(result, stacked, self.couplings, self.corners, strict=False):
            own[:, lead:] = last = corner.times(given[:, lead:] - given[:, :lead] @ coupling)
            own[:, :lead] -= last @ coupling.T
        return result.reshape(vectors.shape)

    def entries(self, whole: bool = False) -> Array:
        """Return the inverses' entries in the pattern. Unless `whole`, what is maximised over counts as known."""
        pattern, selected = self.pattern, self.band.selected()
        if not pattern.rest:
            return selected.reshape(len(selected), -1)
        found, (band, border, corner) = np.empty((len(selected), pattern.length)), pattern.parts
        for own, records, coupling, factors in zip(found, selected, self.couplings, self.corners, strict=True):
            spread = coupling @ (last := factors.inverse(whole))
            own[border] = -(spread.ravel() if pattern.border is None else spread.take(pattern.border))
            shape = pattern.count, pattern.width, pattern.rest
            left, right = (
                (coupling if pattern.border is None else coupling.toarray()).reshape(shape),
                spread.reshape(shape),
            )
            for k, (lag, a, b) in enumerate(pattern.record.tolist()):
                records[lag:, k] += np.einsum("ij,ij->i", left[lag:, a], right[: pattern.count - lag, b])
            own[band], own[corner] = records.ravel(), last.ravel()
        return found

    @cached_property
    def _whole(self) -> Array:
        return np.asarray(self.entries(True)[0])

    def at(self, rows: Array, columns: Array) -> Array:
        """Return entries of the first inverse. Any outside the pattern cost a solve for each of their columns."""
        pattern, low, high = self.pattern, np.minimum(rows, columns), np.maximum(rows, columns)
        slots, kinds = np.full(low.shape, -1), 1 * (low >= pattern.lead) + (high >= pattern.lead)
        for chosen in (kinds == kind for kind in range(3)):
            if chosen.any():
                slots[chosen] = pattern.slots(low[chosen], high[chosen])
        if pattern.border is not None and (beside := kinds == 1).any():
            kept = pattern.border.take(slots[beside] - pattern.parts[1].start, mode="clip")
            slots[beside] = np.where(
                kept == low[beside] * pattern.rest + high[beside] - pattern.lead, slots[beside], -1
            )
        found = np.where(slots < 0, 0, self._whole[slots])
        if pattern.rest or pattern.depth:
            found[slots < 0] = self._solved_for(low[slots < 0], high[slots < 0])
        return found

    def _solved_for(self, rows: Array, columns: Array) -> Array:
        wanted, places = np.unique(columns, return_inverse=True)
        found, step = np.empty(len(rows)), max(_CELLS // self.pattern.size, 1)
        for first in range(0, len(wanted), step):
            some = np.flatnonzero((places >= first) & (places < first + step))
            units = 1.0 * (wanted[first : first + step, None] == np.arange(self.pattern.size))
            found[some] = self.times(units)[places[some] - first, rows[some]]
        return found
