"""Tell the data from the notes and totals below them."""

from collections.abc import Iterable, Sequence

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError
from thetahat.tables.columns import CellError, Column
from thetahat.tables.rows import Row, Source

_LEAST_TERMS = 5  # Among fewer small counts, the last is too often the sum of the others by chance.
_COINCIDENCE = 1e-4  # A last row of data may pass for a row of means this often.


def without_footer(rows: Sequence[Row], source: Source) -> Sequence[Row]:
    """Drop the last rows if the user says so, and then any footnotes that are set apart from the data."""
    if source.footer_rows:
        filled = [index for index, row in enumerate(rows) if not row.is_blank]
        rows = rows[: filled[-source.footer_rows]] if source.footer_rows < len(filled) else []
    end = len(rows)
    while end > 2:
        row, above = rows[end - 1], rows[end - 2]
        set_apart = above.is_blank or above.is_note or row.filled < above.filled or ":" in row.cell(0)
        if not (row.is_blank or (row.is_note and set_apart and (row.filled == 1 or source.spaced or above.is_blank))):
            break
        end -= 1
    return rows[:end]


def refuse_labelled_total(body: Sequence[Row], source: Source, below: int) -> None:
    """`below` counts the rows under the body that have been left out."""
    last = body[-1]
    if len(body) > 1 and (label := last.total_label) and not any(label in row.cells for row in body[:-1]):
        raise DataError(
            f"{source.locate(last.line)}, {label!r}, looks like a summary of the rows above it; "
            f"leave it out with skip={-below - 1}, or change its label if it is data"
        )


def summary_in_last_row(column: Column, every_column: Iterable[Column]) -> str | None:
    """The word "sum" or "mean", if the column's last value is that of the others and chance cannot explain it."""
    if (values := _numbers(column)) is None:
        return None
    if _ends_in_its_sum(values):
        return "sum"
    if _chance_of_its_mean(values) is None:
        return None
    chances = [_chance_of_its_mean(each) for each in map(_numbers, every_column) if each is not None]
    return "mean" if None not in chances and np.prod(np.array(chances)) < _COINCIDENCE else None


def _numbers(column: Column) -> Array | None:
    try:
        values = column.numbers() if column.kind == "number" else None
    except CellError:
        return None
    return values if values is not None and len(values) > _LEAST_TERMS and np.isfinite(values[-1]) else None


def _ends_in_its_sum(values: Array) -> bool:
    last, above = values[-1], values[:-1]
    # The nearest rows settle nearly every file, with no pass over a long column.
    if any((np.abs(rows) >= abs(last) / 2).any() for rows in (above[-50:], above)):
        return False
    terms = above[np.abs(above) > 0]
    # A spreadsheet adds the values before it rounds them.
    return len(terms) >= _LEAST_TERMS and abs((terms / last).sum() - 1) < 1e-3


@np.errstate(all="ignore")
def _chance_of_its_mean(values: Array) -> float | None:
    """How likely a datum is to match the mean of the others to all its digits; None if the last value does not."""
    last, above = values[-1], values[:-1]
    if np.isnan(total := above.sum()):
        above = above[~np.isnan(above)]
        total = above.sum()
    decimals = len(np.format_float_positional(last).partition(".")[2])
    slack = 10.0**-decimals / 2 + 1e-9 * abs(last)
    if len(above) < _LEAST_TERMS or not abs(last - total / len(above)) <= slack:
        return None
    if decimals and (above.round(decimals - 1) == above).all():  # It has a digit that no other value has.
        return 0.1 ** len(above)
    return float(np.fmin(max(slack / above.std(), (above == last).mean()), 1))
