"""Find codes such as 999 series by series. In a whole column, the large values of one series hide those of another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from thetahat.arrays import Array
from thetahat.tables import Table
from thetahat.tables.columns import CellError, CensoredColumn, Column, Kind, Levels, TextColumn, TypedColumn
from thetahat.tables.sentinels import advice_on, find_sentinels, may_be_codes, spelling_of


@dataclass(frozen=True)
class _Coded:
    """A column that refuses its `codes`, which are NaN in the rows that have none."""

    column: Column
    codes: Array

    @property
    def kind(self) -> Kind:
        return self.column.kind

    def numbers(self) -> Array:
        raise self._refusal(self.column.numbers)

    def bounds(self) -> tuple[Array, Array]:
        raise self._refusal(cast(CensoredColumn, self.column).bounds)

    def levels(self) -> Levels:
        return self.column.levels()

    def take(self, rows: Array) -> Column:
        return _with_codes(self.column.take(rows), self.codes[rows])

    def for_frame(self) -> Any:
        return self.column.for_frame()

    def _refusal(self, read: Any) -> CellError:
        """Return the error for the first bad cell, with the rows of all the codes and other bad cells."""
        rows = np.flatnonzero(~np.isnan(self.codes))
        first = CellError(rows, spelling_of(code := float(self.codes[rows[0]])), advice_on(code))
        try:
            read()
        except CellError as other:
            first, rows = min(first, other, key=lambda each: each.rows[0]), np.union1d(rows, other.rows)
        return CellError(rows, first.text, first.problem)


def _with_codes(column: Column, codes: Array) -> Column:
    return column if np.isnan(codes).all() else _Coded(column, codes)


def checked_by_series(table: Table, name: str, sizes: Array) -> Column:
    """Return the column, refusing each cell that a single fit of its series would. The series lie one after another."""
    column = table.column(name)
    if column.kind not in ("number", "censored") or not isinstance(column, TypedColumn | TextColumn):
        return column
    if isinstance(column, TextColumn):
        values = column.readable_numbers()
    else:
        values = column.values if column.missing is None else np.where(column.missing, np.nan, column.values)
    starts = sizes.cumsum() - sizes
    suspects = np.flatnonzero(may_be_codes(np.stack([x.reduceat(values, starts) for x in (np.fmin, np.fmax)])).any(0))
    if not suspects.size:
        return column
    codes = np.full(len(values), np.nan)
    for rows in (slice(starts[i], starts[i] + sizes[i]) for i in suspects):
        if found := find_sentinels(values[rows], table.notation):
            codes[rows] = np.where(np.isin(values[rows], found), values[rows], np.nan)
    if column.kind == "censored":
        # A limit such as >999 is no code, and is among the cells that are no numbers already.
        try:
            column.numbers()
        except CellError as error:
            codes[error.rows] = np.nan
    return _with_codes(column, codes)
