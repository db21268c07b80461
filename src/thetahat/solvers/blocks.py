"""Symmetric matrices that begin with many small diagonal blocks, as the curvature of group effects does.

The blocks are inverted all at once. What is left, their Schur complement, is dense.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Array


@dataclass(frozen=True)
class Pattern:
    """Where a matrix has entries on and above its diagonal, row by row. It begins with `count` blocks of `width`."""

    rows: Array
    columns: Array
    size: int
    count: int
    width: int

    @property
    def lead(self) -> int:
        return self.count * self.width

    @cached_property
    def in_blocks(self) -> tuple[Array, Array, Array, Array]:
        """The entries that lie in the blocks, and the row, column and block of each."""
        entries = np.flatnonzero(self.columns < self.lead)
        rows, columns = self.rows[entries], self.columns[entries]
        return entries, rows % self.width, columns % self.width, rows // self.width

    @cached_property
    def beside(self) -> tuple[Array, Array, Array]:
        entries = np.flatnonzero((self.rows < self.lead) & (self.columns >= self.lead))
        return entries, self.rows[entries], self.columns[entries] - self.lead

    @cached_property
    def in_rest(self) -> tuple[Array, Array, Array]:
        entries = np.flatnonzero(self.rows >= self.lead)
        return entries, self.rows[entries] - self.lead, self.columns[entries] - self.lead


class Inverse:
    """The inverses of a batch of matrices, from `entries` of shape (matrices, entries).

    `log_determinant` is NaN for one that is not positive definite.
    """

    def __init__(self, pattern: Pattern, entries: Array) -> None:
        self.pattern = pattern
        chosen, row, column, block = pattern.in_blocks
        self.blocks = np.zeros((len(entries), pattern.width, pattern.width, pattern.count))
        self.blocks[:, row, column, block] = self.blocks[:, column, row, block] = entries[:, chosen]
        self.log_determinant = _invert_in_place(self.blocks)
        self.couplings = [self._eliminate(i, x) for i, x in enumerate(entries)] if pattern.size > pattern.lead else []

    def _eliminate(self, i: int, entries: Array) -> tuple[Any, Array]:
        """Return A⁻¹B and the inverse of C - BᵀA⁻¹B, for the matrix [[A, B], [Bᵀ, C]]."""
        from scipy import linalg, sparse

        pattern, rest = self.pattern, self.pattern.size - self.pattern.lead
        chosen, row, column = pattern.beside
        starts = np.searchsorted(row, np.arange(pattern.lead + 1))
        beside = sparse.csr_array((entries[chosen], column, starts), (pattern.lead, rest))
        steps = np.arange(pattern.count + 1)
        blocks = sparse.bsr_array((self.blocks[i].transpose(2, 0, 1), steps[:-1], steps), (pattern.lead,) * 2)
        coupling = blocks.tocsr() @ beside
        complement = -(beside.T @ coupling).toarray()
        chosen, row, column = pattern.in_rest
        complement[row, column] += entries[chosen]
        factor, failed = linalg.lapack.dpotrf(complement)
        self.log_determinant[i] += np.nan if failed else 2 * np.log(factor.diagonal()).sum()
        upper = linalg.lapack.dpotri(factor)[0]
        return coupling, upper + np.triu(upper, 1).T

    def times(self, vectors: Array) -> Array:
        """Multiply `vectors`, of shape (matrices, size) or any number of rows for one matrix, by the inverses."""
        pattern = self.pattern
        first = vectors[:, : pattern.lead]
        stacked = first.reshape(len(vectors), pattern.count, pattern.width).swapaxes(1, 2)
        result = np.empty_like(vectors)
        by_block = (self.blocks * stacked[:, None]).sum(2)
        result[:, : pattern.lead] = by_block.swapaxes(1, 2).reshape(first.shape)
        for i, (coupling, rest) in enumerate(self.couplings):
            own = slice(i, i + 1) if len(self.couplings) > 1 else slice(None)
            last = (vectors[own, pattern.lead :] - (coupling.T @ first[own].T).T) @ rest
            result[own, : pattern.lead] -= (coupling @ last.T).T
            result[own, pattern.lead :] = last
        return result

    def entries(self) -> Array:
        """Return the inverse's own entries, where the pattern has any."""
        pattern = self.pattern
        found = np.empty((len(self.blocks), len(pattern.rows)))
        within, row, column, block = pattern.in_blocks
        found[:, within] = self.blocks[:, row, column, block]
        for own, (coupling, rest) in zip(found, self.couplings, strict=False):
            spread = coupling @ rest
            for entries, rows, columns, source in ((*pattern.beside, -spread), (*pattern.in_rest, rest)):
                own[entries] = source[rows, columns]
            rows = np.repeat(np.arange(pattern.lead), np.diff(coupling.indptr))
            for k in range(pattern.width):
                products = coupling.data * spread[rows - rows % pattern.width + k, coupling.indices]
                sums = np.bincount(rows, products, pattern.lead)
                own[within[column == k]] += sums[pattern.rows[within[column == k]]]
        return found


def _invert_in_place(blocks: Array) -> Array:
    """Invert blocks of shape (matrices, width, width, blocks) by Gauss-Jordan, and return the log-determinants."""
    total = np.zeros(len(blocks))
    for k in range(blocks.shape[1]):
        pivot, column = blocks[:, k, k].copy(), blocks[:, :, k].copy()
        total += np.log(pivot).sum(1)
        column[:, k] = blocks[:, :, k] = 0
        blocks[:, k, k] = 1
        blocks[:, k] /= pivot[:, None]
        blocks -= column[:, :, None] * blocks[:, k : k + 1]
    return total
