"""Dates as numbers, in the unit that the model states: `years(date)`, `days(date, since="2020-03-01")`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.expr import Expr, data
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError
from thetahat.model.data.inputs import ROWS, Memory, OfColumn
from thetahat.model.data.times import TimeColumn, readings
from thetahat.tables import Table, trusted_table

YEAR = 365.2425
# The days in each unit.
UNITS = {"years": YEAR, "months": YEAR / 12, "weeks": 7, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440}


def reading_of(table: Table, column: str) -> TimeColumn | None:
    """Return the one way to read a column as dates. Of day first and month first, one may fail, or disorder them."""
    ways = [each for each in readings(table, column) if each.is_date and not each.in_utc]
    if len(ways) < 2:
        return ways[0] if ways and np.isfinite(ways[0].of(table)).any() else None
    first, second = days = [each.of(table) for each in ways]
    merits = [(np.isfinite(x).sum(), bool((np.diff(x[np.isfinite(x)]) >= 0).all())) for x in days]
    if merits[0] == merits[1] and not np.array_equal(first, second, equal_nan=True):
        raise DataError(f"in {column!r}, the day or the month could come first; write the dates as 2020-01-31")
    return ways[int(merits[1] > merits[0])]


def days_of(table: Table, column: str, reading: TimeColumn | None) -> Array:
    """Return the days since 1970, with NaN for an empty cell."""
    days = reading.of(table) if reading else np.full(table.n_rows, np.nan)
    if (unread := np.isnan(days)).any() and (unread := unread & ((cells := table.levels(column))[0] >= 0)).any():
        row = int(unread.argmax())
        raise DataError(f"{cells[1][cells[0][row]]!r} in column {column!r}, {table.locate(row)}, is not a date")
    return days


def day_of(text: str) -> float:
    if not text[:4].isdigit() or np.isnan(day := TimeColumn(("",), True).of(trusted_table({"": [text]}))[0]):
        raise ModelError(f'{text!r} is not a date such as "2020-01-31"')
    return float(day)


def spelled_day(day: float) -> str:
    return str(np.datetime_as_string(np.datetime64(round(day * 86400), "s"), unit="auto"))


@dataclass(frozen=True)
class Days(OfColumn):
    """A column of dates, in days since 1970."""

    @property
    def leaf(self) -> Expr:
        return data(f"days of column {self.slot}", ROWS)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        # Where the day or the month could come first, new rows are read as any such fitted ones were.
        is_open = any(each.day_first for each in readings(table, self.column))
        own = (memory.state.get(self.leaf) if is_open else None) or reading_of(table, self.column)
        memory.state.setdefault(self.leaf, own if is_open else None)
        values[self.leaf] = days_of(table, self.column, own)[None, None]
