"""Find the columns that may tell the time, and read them as numbers. A date becomes days since 1970."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError
from thetahat.tables import Table
from thetahat.tables.cells import is_date
from thetahat.tables.columns import TextColumn, TypedColumn

_UNITS = "second", "minute", "hour", "day", "week", "month", "quarter", "year", "step", "period", "wave"
_TIME_WORDS = {"t", "time", "timestamp", "date", "datetime", "yr", *_UNITS, *(f"{each}s" for each in _UNITS)}
# Text that starts as a date does, or names a month or a quarter: 2020-01, 2020Q1, Jan 2020.
_PERIOD = re.compile(r"\d{4}([-/]\d\d|-?Q[1-4])\b.*|[A-Z][a-z]{2,8}[ -]\d{4}")
_AS_ISO = {"[年月]": "-", "日": ""} | {f"-?Q{k + 1}": f"-{3 * k + 1:02}" for k in range(4)}
_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)(?=\0|$)")
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class TimeColumn:
    """One way to read the time from these columns: as plain numbers, or as dates with the day or the month first.

    Dates count on the local calendar, or as instants `in_utc`. Those of any table are first put in the `zone`, if it
    is known.
    """

    columns: tuple[str, ...]
    is_date: bool
    day_first: bool = False
    in_utc: bool = False
    zone: tzinfo | None = None

    def of(self, table: Table) -> Array:
        """Each row's time, or NaN where there is none."""
        name = self.columns[0]
        try:
            if not self.is_date:
                return table.numbers(name)
            if len(self.columns) > 1:
                year, part, *day = map(table.numbers, self.columns)
                return _days(year, 3 * part - 2 if self.columns[1].casefold() == "quarter" else part, *day)
            if table.kind(name) == "number":
                return _packed_days(table.numbers(name))
        except DataError:
            return np.full(table.n_rows, np.nan)
        column = table.column(name)
        if isinstance(column, TypedColumn) and column.values.dtype.kind == "m":
            return column.values / _DAY
        if isinstance(column, TypedColumn) and column.kind == "date":
            return self._in_days(column.for_frame())
        # Sorting the labels of a column would cost more than parsing them.
        codes, texts = (column.codes, column.texts) if isinstance(column, TextColumn) else table.levels(name)
        joined = "\0".join("" if each in table.notation.na else each for each in texts)
        # Text has offsets but no zone, so its local times are those that are written.
        if (self.in_utc or self.zone is not None) and _OFFSET.search(joined):
            dates = _parsed(joined, self.day_first)
        else:
            dates = _parsed(_OFFSET.sub(r"\1", joined), self.day_first).tz_localize(None)
        return np.append(self._in_days(dates), np.nan)[codes]

    def _in_days(self, dates: Any) -> Array:
        if self.in_utc and getattr(dates, "tz", None) is None:
            import pandas as pd

            if self.zone is None:
                raise DataError(
                    f"the fitted times in {self.columns[0]!r} have an offset from UTC, so give these one too, as in "
                    "2021-06-01 12:00+02:00"
                )
            dates = pd.DatetimeIndex(dates).tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
        if getattr(dates, "tz", None) is not None:
            dates = dates.tz_convert(UTC if self.in_utc else self.zone or dates.tz).tz_localize(None)
        return (np.asarray(dates, "datetime64[us]") - np.datetime64(0, "D")) / _DAY


def _days(year: Array, month: Array, day: Array | int = 1) -> Array:
    valid = (year % 1 == 0) & (np.abs(year) < 1e4) & np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    return np.where(valid, months.astype("datetime64[D]").astype(np.int64) + day - 1, np.nan)


def _packed_days(numbers: Array) -> Array:
    """Dates written as 20200131, or months as 202001."""
    full = np.where(np.isfinite(numbers), np.where(numbers < 1e6, 100 * numbers + 1, numbers), 0)
    return np.where(full > 1e7, _days(full // 10_000, full // 100 % 100, full % 100), np.nan)


def _parsed(joined: str, day_first: bool) -> Any:
    """Return a pandas index in UTC of the dates between zero bytes. A date with no offset is taken to be in UTC."""
    import pandas as pd

    how: dict[str, object] = {"dayfirst": day_first}
    if re.match(r"(?:\D*\0)?\d{4}", joined):
        how = {"format": "mixed"}
        for pattern, iso in _AS_ISO.items():
            joined = re.sub(pattern, iso, joined)
    # pandas takes the format from the first text, so words for a missing date are emptied.
    texts = re.sub(r"(?<![^\0])[^\d\0]+(?![^\0])", "", joined).split("\0")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # They say how pandas guessed the format.
        return pd.DatetimeIndex(pd.to_datetime(texts, utc=True, errors="coerce", **how))


def _holds_dates(table: Table, name: str) -> bool:
    if table.kind(name) != "text" or not table.n_rows:
        return table.kind(name) == "date"
    return any(is_date(first) or _PERIOD.fullmatch(first) for first in table.take([0]).levels(name)[1])


def clock_columns(table: Table) -> list[str]:
    """The columns that hold dates, or numbers under a name such as `t`, `Year` or `time_s`."""
    return [
        name
        for name in table.names
        if _holds_dates(table, name)
        or (table.kind(name) == "number" and not _TIME_WORDS.isdisjoint(re.findall("[a-z]+", name.casefold())))
    ]


def readings(table: Table, name: str) -> list[TimeColumn]:
    """The ways in which a column may give the time, alone or with the parts of a date beside it. Likelier ones lead."""
    if table.kind(name) != "number":
        first, zone = "".join(table.take([0]).levels(name)[1]), getattr(table.column(name), "zone", None)
        offset = _OFFSET.search(first)
        if offset and not zone and all(each.endswith(("Z", "UTC", "+00:00")) for each in table.levels(name)[1]):
            zone = UTC
        orders = (False, True) if re.match(r"\d\d?[-/.]\d", first) else (False,)
        scales = (False, True) if zone or offset else (False,)
        return [TimeColumn((name,), True, day_first, in_utc, zone) for day_first in orders for in_utc in scales]
    found, named = [TimeColumn((name,), False)], {each.casefold(): each for each in table.names}
    if name.casefold() == "year":
        parts = [each for each in (("month", "day"), ("month",), ("quarter",)) if named.keys() >= {*each}]
        joined = [TimeColumn((name, *(named[part] for part in each)), True) for each in parts[:1]]
        return [each for each in joined if np.isfinite(each.of(table)).all()] + found
    packed = TimeColumn((name,), True)
    return [packed, *found] if np.isfinite(packed.of(table.take([0]))).all() else found
