"""The levels of a Gaussian process: the distinct values of its inputs, in ascending order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import DataError, listing
from thetahat.families.gaussian_process import MOST_EXACT, coordinates, distances, previous, spacing
from thetahat.model.data.inputs import Codes, Memory, as_scalar
from thetahat.model.latent.labels import Labels
from thetahat.tables import Table


def distinct(rows: Array) -> tuple[Array, Array]:
    """Return the distinct columns of an array of shape (inputs, rows), and each row's place among them."""
    order = np.lexsort(rows[::-1])
    firsts = np.append(True, np.diff(rows[:, order]).any(0))
    codes = np.empty(len(order), np.int64)
    codes[order] = firsts.cumsum() - 1
    return rows[:, order[firsts]], codes


def apart(first: Array, second: Array, lengths: int) -> Array:
    """Return the distances between two sets of points, of shape (lengths, first, second)."""
    steps = first[:, :, None] - second[:, None]
    return np.abs(steps) if lengths == len(first) else np.sqrt(np.einsum("kij,kij->ij", steps, steps))[None]


@dataclass(frozen=True)
class Points(Codes):
    """The `inputs` are expressions in the columns. Its memory is an array of shape (inputs, points)."""

    inputs: tuple[Expr, ...]
    names: tuple[str, ...]
    is_stackable = False

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    @property
    def text(self) -> str:
        return listing(self.names)

    def where(self, table: Table, values: dict[Expr, Array]) -> Array:
        rows = np.array([np.ravel(each) for each in evaluate_all(self.inputs, values)])
        if not (finite := np.isfinite(rows).all(0)).all():
            raise DataError(
                f"the gp of {self.text} has an input that is not a finite number in {(~finite).sum():,} of "
                f"{table.n_rows:,} rows, first at {table.locate(int(finite.argmin()))}"
            )
        return rows

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        rows, known = self.where(table, values), memory.state.get(self)
        points, codes = distinct(rows if known is None else np.hstack([known, rows]))
        if known is None and not (sides := np.ptp(points, axis=1)).all():
            fault = "one of its inputs has" if sides.any() else "it has"
            raise DataError(f"the gp of {self.text} needs rows at different points, but {fault} only one value")
        if known is not None and points.shape != known.shape:
            raise DataError(f"the fit has no value of the gp at every {self.text} of these rows")
        memory.state[self] = points
        memory.labels.setdefault(self.axis, Labels(tuple(points)))
        values[self.leaf], values[length(self.axis)] = codes[None, None, -table.n_rows :], as_scalar(points.shape[1])


@dataclass(frozen=True)
class Distances:
    """What the kernel of one process needs of its points. A question may call it by any of its `spellings`.

    Its memory is whether the points are too many for a dense matrix.
    """

    points: Points
    lengths: tuple[Expr, ...]
    is_markov: bool
    effect: Expr
    spellings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        axis, points = self.points.axis, memory.state[self.points]
        if self.is_markov:
            values[spacing(axis)] = np.diff(points[None], prepend=-np.inf)
            values[previous(axis)] = np.maximum(np.arange(points.size) - 1, 0)[None, None]
            return
        # New points to predict at come on top of the limit.
        if memory.state.setdefault(self, points.shape[1] > MOST_EXACT):
            values[coordinates(axis)] = points.reshape(1, 1, -1)
            return
        for k, each in enumerate(apart(points, points, len(self.lengths))):
            values[distances(axis, k, len(self.lengths))] = each.reshape(1, 1, -1)
        values[length(distances(axis, 0, 1).axis)] = as_scalar(points.shape[1] ** 2)
