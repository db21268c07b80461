"""The border B that joins a band A to the dense remainder, as the `coupling` A⁻¹B.

Making one subtracts BᵀA⁻¹B from the upper triangles of the `corners`. Vectors have the shape (matrices, any, size).
"""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import Value
from thetahat.precision.band import Band, Shape, change, procedure_for, read, write
from thetahat.precision.pattern import Pattern


class DenseBorder:
    def __init__(self, pattern: Pattern, band: Band, entries: Array, corners: Array) -> None:
        self._pattern, border = pattern, entries.reshape(len(entries), pattern.lead, pattern.rest)
        self.coupling = band.times(border.mT).mT
        corners -= self.coupling.mT @ border

    def to_rest(self, vectors: Array, rest: Array) -> None:
        """Subtract from `rest` what it inherits from these vectors of the band."""
        rest -= vectors @ self.coupling

    def to_band(self, vectors: Array, rest: Array) -> None:
        """Subtract from these vectors of the band what they inherit from `rest`."""
        vectors -= rest @ self.coupling.mT

    def select(self, corners: Array, records: Array, entries: Array) -> None:
        """Given the inverses' `corners`, complete their `records` in the band and fill in their border's `entries`."""
        pattern, spread = self._pattern, self.coupling @ corners
        entries[:] = -spread.reshape(entries.shape)
        left, right = (x.reshape(len(x), pattern.count, pattern.width, pattern.rest) for x in (self.coupling, spread))
        for k, (lag, a, b) in enumerate(pattern.record.tolist()):
            records[:, lag:, k] += np.einsum("mij,mij->mi", left[:, lag:, a], right[:, : pattern.count - lag, b])


class _Level:
    """One level's part of a sparse border: a row for each of its elements, with `count` `columns` that they share."""

    def __init__(self, shape: Shape, starts: Cells, columns: Cells, level: Value) -> None:
        self.elements, self._first = np.arange(shape.width), starts[level] * shape.width
        self.columns, self.count = columns + starts[level], starts[level + 1] - starts[level]

    def column(self, entries: Cells, j: Value) -> tuple[Cells, Array]:
        return Cells(entries.start.at(self._first + j), strides=(self.count,)), self.elements


def _eliminate(
    shape: Shape, starts: Cells, columns: Cells, coupling: Cells, factor: Cells, border: Cells, corner: Cells
) -> None:
    for level in each(factor.shape[0]):
        own, inverse = _Level(shape, starts, columns, level), read(factor[level], shape.triangle)
        for j in each(own.count):
            write(*own.column(coupling, j), solved := inverse @ read(*own.column(border, j)))
            row = corner[own.columns[j]]
            for k in each(own.count, start=j):
                row[own.columns[k]] -= solved @ read(*own.column(border, k))


def _to_rest(shape: Shape, starts: Cells, columns: Cells, coupling: Cells, vectors: Cells, rest: Cells) -> None:
    for i in each(vectors.shape[0]):
        for level in each(starts.shape[0] - 1):
            own = _Level(shape, starts, columns, level)
            vector = read(vectors[i] + level * shape.width, own.elements)
            for j in each(own.count):
                rest[i, own.columns[j]] -= vector @ read(*own.column(coupling, j))


def _to_band(shape: Shape, starts: Cells, columns: Cells, coupling: Cells, vectors: Cells, rest: Cells) -> None:
    for i in each(vectors.shape[0]):
        for level in each(starts.shape[0] - 1):
            own = _Level(shape, starts, columns, level)
            change(vectors[i] + level * shape.width, own.elements, _combined(own, coupling, rest[i]))


def _combined(own: _Level, coupling: Cells, weights: Cells) -> Array:
    """Return the product of a level's rows of the coupling with a vector of the remainder."""
    totals = own.count.code.variables(*(0.0 for _ in own.elements))
    for k in each(own.count):
        weight = weights[own.columns[k]]
        for total, x in zip(totals, read(*own.column(coupling, k)), strict=True):
            total.add(x * weight)
    return np.array([total.get() for total in totals])


def _select(
    shape: Shape, starts: Cells, columns: Cells, coupling: Cells, corner: Cells, records: Cells, border: Cells
) -> None:
    for level in each(records.shape[0]):
        own = _Level(shape, starts, columns, level)
        for j in each(own.count):
            write(*own.column(border, j), spread := -_combined(own, coupling, corner[own.columns[j]]))
            change(records[level], shape.triangle, np.outer(read(*own.column(coupling, j)), spread))


class SparseBorder:
    """Beside a band with no depth, the coupling has the border's own pattern. The methods are `DenseBorder`'s."""

    def __init__(self, pattern: Pattern, band: Band, entries: Array, corners: Array) -> None:
        self._shape, self.coupling = pattern.shape, np.empty(entries.shape)
        self._arrays = *(x[None] for x in pattern.neighbours), self.coupling
        procedure_for(_eliminate, self._shape)(*self._arrays, band.factor, entries, corners)

    def to_rest(self, vectors: Array, rest: Array) -> None:
        procedure_for(_to_rest, self._shape)(*self._arrays, vectors, rest)

    def to_band(self, vectors: Array, rest: Array) -> None:
        procedure_for(_to_band, self._shape)(*self._arrays, vectors, rest)

    def select(self, corners: Array, records: Array, entries: Array) -> None:
        procedure_for(_select, self._shape)(*self._arrays, corners, records, entries)
