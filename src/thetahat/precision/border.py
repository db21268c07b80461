"""The border B that joins a band A to the dense remainder, as the `coupling` A⁻¹B.

Making one subtracts BᵀA⁻¹B from the upper triangles of the `corners`. Vectors have the shape (matrices, any, size).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import INTEGER, Value, Variable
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


class _Remainder:
    """Finds the entries among a level's neighbours. They are visited in order, each with those that follow it."""

    def __init__(self, entries: Cells, fills: Cells, banded: Value, size: Value) -> None:
        self._entries, self._fills, self._banded, self._size = entries, fills, banded, size
        self._used = Variable(size.code.integer(0))

    def row(self, own: _Level, j: Value) -> tuple[Cells, Cells]:
        """Return the entries, and the place in them of the `j`th neighbour with each."""
        is_listed, size = own.columns[j] < self._banded, self._size
        start = self._entries.shape[0] - size * size + (own.columns[j] - self._banded) * size - self._banded
        places = Cells(is_listed.select((self._fills + (self._used.get() - j)).start, own.columns.start), INTEGER)
        self._used.set(self._used.get() + own.count - j, is_listed)
        return self._entries + is_listed.select(0, start), places


def _eliminate(shape: Shape, starts: Cells, columns: Cells, coupling: Cells, *others: Any) -> None:
    (factor, border), remainder = others[:2], _Remainder(*others[2:])
    for level in each(factor.shape[0]):
        own, inverse = _Level(shape, starts, columns, level), read(factor[level], shape.triangle)
        for j in each(own.count):
            write(*own.column(coupling, j), solved := inverse @ read(*own.column(border, j)))
            row, places = remainder.row(own, j)
            for k in each(own.count, start=j):
                row[places[k]] -= solved @ read(*own.column(border, k))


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


def _select(shape: Shape, starts: Cells, columns: Cells, coupling: Cells, *others: Any) -> None:
    (records, border), remainder = others[:2], _Remainder(*others[2:])
    for level in each(records.shape[0]):
        own = _Level(shape, starts, columns, level)
        for j in each(own.count):
            (row, places), mine = remainder.row(own, j), read(*own.column(coupling, j))
            totals = level.code.variables(*read(*own.column(border, j)) - mine * np.array(row[places[j]]))
            for k in each(own.count, start=j + 1):
                change(*own.column(border, k), mine * (entry := np.array(row[places[k]])))
                for total, term in zip(totals, read(*own.column(coupling, k)) * entry, strict=True):
                    total.set(total.get() - term)
            write(*own.column(border, j), spread := np.array([total.get() for total in totals]))
            change(records[level], shape.triangle, np.outer(mine, spread))


class SparseBorder:
    """Beside a band with no depth, the coupling has the border's own pattern. The methods are `DenseBorder`'s."""

    def __init__(self, pattern: Pattern, band: Band, entries: Array, corners: Array) -> None:
        self._shape, self.coupling = pattern.shape, np.empty(entries.shape)
        self._arrays = *(x[None] for x in pattern.neighbours), self.coupling
        self._layout = pattern.fills[None], pattern.rest - pattern.dense_size, pattern.dense_size
        remainders = corners.reshape(len(corners), -1)
        procedure_for(_eliminate, self._shape)(*self._arrays, band.factor, entries, remainders, *self._layout)

    def to_rest(self, vectors: Array, rest: Array) -> None:
        procedure_for(_to_rest, self._shape)(*self._arrays, vectors, rest)

    def to_band(self, vectors: Array, rest: Array) -> None:
        procedure_for(_to_band, self._shape)(*self._arrays, vectors, rest)

    def select(self, corners: Array, records: Array, entries: Array) -> None:
        remainders = corners.reshape(len(corners), -1)
        procedure_for(_select, self._shape)(*self._arrays, records, entries, remainders, *self._layout)
