"""The linear maps from the vector of effects to the rows, and the entries of the Hessian that each two of them make."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.arrays import Array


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

    def entries(self) -> tuple[Any, Any, Any]:
        return self.matrix, np.arange(self.rows), self.places[:, None]


Map = Gathered | Product


def ends_of(first: Map, second: Map) -> tuple[Array, Array]:
    """Return the rows and the columns of the entries that two look-ups make, in the order of their cross-product."""
    if isinstance(first, Gathered) and isinstance(second, Gathered):
        return first.index, second.index
    a, b = (second, first) if isinstance(second, Gathered) else (first, second)
    return a.places, b.places[:, None]
