"""The linear maps from the vector of effects to the rows, and the part of the Hessian that each two of them make."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.algebra.axes import sums_by_level
from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.precision.pattern import Pattern


@Procedure
def _add_at(totals: Cells, slots: Cells, terms: Cells) -> None:
    """One term serves all the slots."""
    stride = terms.shape[0].equals(1).select(0, terms.shape[0].code.integer(1))
    for i in each(slots.shape[0]):
        totals[slots[i]] += terms[i * stride]


def add_at(totals: Array, slots: Array, terms: Array) -> None:
    """Add terms of shape (points, slots), either of which may be 1, to each point's totals."""
    _add_at(totals, slots[None], np.ascontiguousarray(terms))


@dataclass(frozen=True, eq=False)
class Gathered:
    """Each row has one element of an effect, at its place in `index`. `places` are those of all its elements."""

    places: Array
    positions: Array
    index: Array

    @property
    def rows(self) -> int:
        return len(self.index)

    def read(self, effects: Array) -> Array:
        return effects.take(self.index, 1)

    def add(self, totals: Array, terms: Array) -> None:
        """Add the product of the terms with the map, as for a gradient."""
        add_at(totals, self.index, terms)

    def entries(self) -> tuple[Any, Any, Any]:
        """Return the map's values, with their rows and columns."""
        return 1.0, np.arange(self.rows), self.index


@dataclass(frozen=True, eq=False)
class Product:
    """Each row combines all the elements at `places`, by its column of the `matrix`."""

    places: Array
    matrix: Array

    @property
    def rows(self) -> int:
        return int(self.matrix.shape[1])

    def read(self, effects: Array) -> Array:
        return np.asarray(effects.take(self.places, 1) @ self.matrix)

    def add(self, totals: Array, terms: Array) -> None:
        totals[:, self.places] += terms @ self.matrix.T if terms.shape[1] == self.rows else terms * self.matrix.sum(1)

    def entries(self) -> tuple[Any, Any, Any]:
        return self.matrix, np.arange(self.rows), self.places[:, None]


Map = Gathered | Product


class Pair:
    """Two look-ups along one axis. `ends` are the rows and the columns of the entries that they touch."""

    def __init__(self, first: Map, second: Map) -> None:
        a, b = (second, first) if isinstance(second, Gathered) else (first, second)
        self.first: Map = a
        self.second: Map = b
        self.ends = (
            (a.index, b.index) if isinstance(a, Gathered) and isinstance(b, Gathered) else (a.places, b.places[:, None])
        )
        self._share, self._slots = 0.5 if first is second else 1.0, np.empty(0, np.int64)
        # Only one triangle is kept, and on the diagonal two look-ups meet from both sides.
        self._factor = self._share * (1 + (self.ends[0] == self.ends[1]) if a.places is b.places else np.ones(1))
        self._factor = self._factor.ravel()[: 1 if not np.ptp(self._factor) else None]

    def settle(self, pattern: Pattern) -> None:
        self._slots = pattern.slots(*self.ends)

    def subtract(self, entries: Array, seconds: Array) -> None:
        """Subtract the Hessian, given each row's second derivative in the two look-ups."""
        a, b = self.first, self.second
        if isinstance(b, Product):
            weighted = seconds[:, None] * b.matrix
            sums = (
                weighted @ a.matrix.T if isinstance(a, Product) else sums_by_level(weighted, a.positions, len(a.places))
            )
            seconds = sums.reshape(len(sums), -1)
        add_at(entries, self._slots.ravel(), seconds * -self._factor)

    def weights(self, inverse: Array) -> Array:
        """Return the slope of minus half the log-determinant in each row's second derivative, given the inverse."""
        a, b, own = self.first, self.second, inverse.take(self._slots, 1)
        if isinstance(b, Product):
            own = np.einsum(
                "pkr,kr->pr", own @ a.matrix if isinstance(a, Product) else own.take(a.positions, 2), b.matrix
            )
        return own if self._share == 1 else self._share * own
