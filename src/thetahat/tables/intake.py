"""The ways in: `as_table` for the library and `read` for its users."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from thetahat.errors import DataError
from thetahat.messages import Option, message
from thetahat.options import checks_options, must_be
from thetahat.tables.cells import Notation
from thetahat.tables.memory import from_object
from thetahat.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

READ_OPTIONS = ("sheet", "skip", "decimal", "encoding", "na", "not_na")
_USUAL = Notation()


def as_table(data: Any, *, decimal: Any = None, na: Any = None, not_na: Any = None, **for_files: Any) -> Table:
    """Return a table from a sequence, array, dict, list of dicts, frame, path, open file, or "-" (standard input)."""
    if isinstance(data, Table):
        return data
    options = {name: value for name, value in for_files.items() if value is not None}
    notation = _USUAL if decimal is na is not_na is None else _notation(decimal, na, not_na)
    if isinstance(data, str | os.PathLike) or callable(getattr(data, "read", None)):
        from thetahat.tables.files import from_file

        return from_file(data, notation, **options)
    if options:
        option = Option(next(iter(options)), bare=True)
        raise DataError(message("the option {} applies only to a file, and these data are in memory", option))
    return from_object(data, notation)


def trusted_table(columns: Mapping[Any, Any]) -> Table:
    """Return a table of computed, checked or typed-in values, none of which is taken for a code."""
    return from_object(columns, Notation(trusted=True, not_na=frozenset({"nan", "NaN", "NaT"})))


@checks_options
def read(
    path: Any,
    *,
    sheet: str | int | None = None,
    skip: int | Iterable[int] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na: str | float | Iterable[str | float] | None = None,
    not_na: str | float | Iterable[str | float] | None = None,
) -> "pd.DataFrame":
    """Read CSV, TSV, whitespace-separated text, xlsx or Parquet from a path, an open file or "-" (standard input).

    The options are needed only where a file is ambiguous, and the error then names the one to set.
    A cell that cannot be read as the number it should be stays as text, and is an error when its column is used.

    Args:
        path: The file.
        sheet: The name of a worksheet, or its position from 1.
        skip: A number of lines to leave out at the top; if negative, of rows at the end; or a list of line numbers.
        decimal: "." or ",".
        encoding: The text encoding, such as "cp1252" or "gbk".
        na: Further spellings of a missing value, such as -999 or ["n.d.", "lost"].
        not_na: Labels such as "NA", and numbers such as -999, that look like missing values and are data.
    """
    return as_table(path, sheet=sheet, skip=skip, decimal=decimal, encoding=encoding, na=na, not_na=not_na).to_frame()


def _spellings(given: Any) -> frozenset[str]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return frozenset(str(item).strip() for item in items if item is not None)


def _notation(decimal: str | None, na: Any, not_na: Any) -> Notation:
    if decimal not in (None, ".", ","):
        raise DataError(must_be("decimal", "'.' or ','", decimal))
    missing, kept = _spellings(na), _spellings(not_na)
    if both := missing & kept:
        raise DataError(message("{} is in both {na:bare} and {not_na:bare}; leave it out of one", repr(min(both))))
    return Notation(decimal=decimal, na=missing, not_na=kept)
