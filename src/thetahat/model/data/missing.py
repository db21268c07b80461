"""Empty cells: refuse them, or keep each row for the lines of the model whose columns it has."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError
from thetahat.model.data.checks import some_rows
from thetahat.model.data.inputs import Numbers
from thetahat.model.data.selection import DROP_ADVICE, empty_cells
from thetahat.model.spec import ModelSpec
from thetahat.tables import Table
from thetahat.tables.cells import Notation


class Gaps:
    """The rows of a `table` that count, once those with empty cells or a count of zero are left out.

    If some count for only some lines of the model, `seen` marks the rows of each line.
    An empty cell in a `blank` column means something to the model, and leaves its row in place.
    """

    def __init__(
        self,
        table: Table,
        spec: ModelSpec,
        missing: str = "error",
        counts: str | None = None,
        blank: Collection[str] = (),
    ) -> None:
        self.table, self.notes, self.seen = table, list[str](), list[Array]()
        self._empty: dict[str, Array] = {}
        open_ends = {column for each in spec.observations for column in each.response.gaps}
        numeric = {each.column for each in spec.inputs if isinstance(each, Numbers) and each.is_numeric} | {counts}
        for column in (name for name in (*spec.columns, counts) if name and name not in open_ends):
            if (empty := _empty(table, column, column in numeric)) is not None and column not in blank:
                if missing == "error":
                    raise DataError(some_rows(table, empty, f"of {column!r}", "missing") + "; " + DROP_ADVICE)
                self._empty[column] = empty
        if self._empty:
            self._drop(spec)
        if counts:
            self._drop_zero_counts(counts)

    def _keep(self, rows: Array) -> None:
        if not rows.all():
            self.table, self.seen = self.table.take(rows), [each[rows] for each in self.seen]
            self._empty = {column: empty[rows] for column, empty in self._empty.items()}

    def _drop(self, spec: ModelSpec) -> None:
        # A dynamic model marks its own blank responses, and needs every other column in every row.
        together = spec.dependence.is_ordered or spec.source.edition == 1
        own = [() if together else spec.columns_of(each) for each in spec.observations]
        shared, total = self._empty.keys() - {column for columns in own for column in columns}, self.table.n_rows
        lacking = [[self._empty[column] for column in self._empty.keys() & {*shared, *columns}] for columns in own]
        seen = np.array([~np.any([np.zeros(total, dtype=bool), *each], axis=0) for each in lacking])
        if not (kept := np.asarray(seen.any(0))).any():
            raise DataError("every row has a missing value, so no data are left")
        if not kept.all():
            self.notes.append(f"Left out {total - kept.sum():,} of {total:,} rows for missing values.")
        for observation, rows in zip(spec.observations, seen, strict=True):
            if not rows.any():
                raise DataError(f"every row lacks a value that the line for {observation.response.text!r} needs")
            if (rows != kept).any():
                self.notes.append(
                    f"The line for {observation.response.text!r} has {rows.sum():,} of the {kept.sum():,} rows; the "
                    "others lack a value that it needs."
                )
                self.seen = list(seen.astype(float))
        self._keep(kept)

    def _drop_zero_counts(self, column: str) -> None:
        counts = self.table.numbers(column)
        if (negative := counts < 0).any():
            fault = some_rows(self.table, negative, f"of {column!r}", "negative")
            raise DataError(f"counts are frequencies, and weights are like them, but {fault}")
        if not counts.any():
            raise DataError(f"every count in {column!r} is zero, so there are no data")
        self._keep(counts > 0)

    def filled(self, table: Table) -> Table:
        """The rows with a stand-in for each empty cell, which has no weight but must keep every formula finite."""
        if not self.seen:
            return table
        rows = np.arange(table.n_rows)
        columns = {
            name: partial(table.column(name).take, np.where(empty, empty.argmin(), rows))
            for name, empty in self._empty.items()
        }
        return table.with_columns(Table(columns, table.n_rows, table.locate, Notation()))


def _empty(table: Table, column: str, as_numbers: bool) -> Array | None:
    if as_numbers and table.kind(column) != "censored":
        if np.count_nonzero(np.isfinite(numbers := table.numbers(column))) == len(numbers):
            return None
        if (infinite := np.isinf(numbers)).any():
            raise DataError(some_rows(table, infinite, f"of {column!r}", "infinite"))
    empty = empty_cells(table, column, as_numbers)
    return empty if empty.any() else None
