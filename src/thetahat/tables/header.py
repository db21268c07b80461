"""Tell the header from the titles above it and the data below it. Nothing below the header is ever a title."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from thetahat.errors import DataError
from thetahat.tables import cells
from thetahat.tables.cells import Notation
from thetahat.tables.rows import SAMPLE_ROWS, Row, Source

_UNIT = (
    r"(?:[kMcdmµμun]?(?:[mgsLlVAWJNKM]|Pa|Hz|Wh|mol|bar)|%|°[CF]?|℃|[$€£]|deg ?[CF]?|USD|EUR|cfs|ft|in|lbs?|ha|ppm|ppb"
    r"|psi|sec|min|h|hr|yr|(?:hour|day|year|unit|count)s?)(?:\^?-?[1-3²³])?"
)
_UNITS = re.compile(rf"\(\D.*\)|\[.*\]|-*|{_UNIT}(?:[/·* ]{_UNIT})*")


class _Shape:
    """What a row of data looks like, judging by rows far enough down to be data."""

    def __init__(self, rows: Sequence[Row], notation: Notation) -> None:
        self.na = notation.na
        self.counts = Counter(cell for row in rows for cell in row.cells)
        self.width = max(len(row.cells) for row in rows)
        self.filled = max(row.filled for row in rows)
        self.typed = [at for at in range(self.width) if self._is_typed([row.cell(at) for row in rows])]

    def is_value(self, cell: str) -> bool:
        if cell.casefold() in cells.TRUTH:
            return len(cell) > 1 or self.counts[cell] > 1  # t and y are likelier to be names.
        return cells.is_number(cell) or cells.is_date(cell) or cells.is_spoiled_number(cell)

    def words(self, row: Row) -> int:
        """How many cells are out of place in the columns of numbers, dates and truth values."""
        return sum(not (self.is_value(cell) or self._is_missing(cell)) for cell in map(row.cell, self.typed))

    def fits(self, row: Row) -> bool:
        return any(map(row.cell, self.typed)) and not self.words(row)

    def fits_but_for_a_word(self, row: Row) -> bool:
        has_decimals = any("." in cell and cells.is_number(cell) for cell in row.cells)
        return len(self.typed) > 1 and self.words(row) == 1 and (has_decimals or self.is_value(row.cells[0]))

    def is_units(self, row: Row) -> bool:
        if self.words(row):
            return all(_UNITS.fullmatch(row.cell(at)) for at in self.typed)
        return self.width > 1 and not "".join(row.cells).strip("-")

    def _is_missing(self, cell: str) -> bool:
        return cell.casefold() in cells.MISSING_NUMBER or cell in self.na

    def _is_typed(self, column: list[str]) -> bool:
        present = [cell for cell in column if not self._is_missing(cell)]
        return bool(present) and 2 * sum(map(self.is_value, present)) >= len(present)


def find_header(rows: Sequence[Row], source: Source, notation: Notation) -> tuple[list[str], list[Row]]:
    """The header's cells, or none, and the first rows of data."""
    head = list(islice((row for row in rows if row.is_data(len(row.cells))), SAMPLE_ROWS))
    if not any(row.filled for row in head):
        raise DataError(f"{source.name} holds no data")
    shape = _Shape(head[len(head) // 2 :][-50:], notation)
    start = next((index for index, row in enumerate(head) if shape.fits(row)), len(head))
    above, data = head[:start], head[start:]
    if len(data) > 1 and all(row.filled < data[0].filled for row in above) and _is_numbered_header(data, source):
        return data[0].cells, data[1:]
    if not any(row.filled for row in above):
        return _commented_header(rows, head[0]), head

    gaps = [row.line for row in rows[: rows.index(above[-1])] if not row.filled] if data else []

    def merit(index: int) -> tuple[int, ...]:
        """The header is the fullest row; of equals, the first that is not set apart or worded as a title."""
        row = head[index]
        filled = min(row.filled + (row.filled and not row.cells[0]), shape.width)
        is_prose = len(shape.typed) == shape.width and (len(row.cells[0].split()) > 2 or row.cells[0].endswith(":"))
        block = sum(line < row.line for line in gaps)
        return filled, shape.words(row), block, row.filled <= shape.width and not is_prose, -index

    best = max(range(start), key=merit)
    header, below = head[best], head[best + 1 :]
    if source.spaced and below and len(below[0].cells) == len(header.cells) + 1 and is_counter(below):
        return ["", *header.cells], below  # R gives its row names no heading.
    if header.filled == 1 < shape.filled and header.cells[0] and data:  # Only a title.
        return _commented_header(rows, data[0]), data
    if shape.fits_but_for_a_word(header):
        return [], head[best:]
    return header.cells, below[1:] if len(below) > 1 and shape.is_units(below[0]) else below


def is_counter(rows: Sequence[Row]) -> bool:
    """Whether the first column only numbers the rows."""
    return any(all(row.cells[0] == str(count) for count, row in enumerate(rows, origin)) for origin in (0, 1))


def _is_numbered_header(rows: Sequence[Row], source: Source) -> bool:
    """Whether numbers name the columns: a run of years, or the 0, 1, 2 that pandas gives to unnamed ones."""
    row, below = rows[0], rows[1:]
    labelled = not row.cells[0].isdecimal()
    names = row.cells[labelled:]
    first = int(names[0]) if names and len(names[0]) <= 4 and names[0].isdecimal() else None
    if first is None or names != [str(first + step) for step in range(len(names))]:
        return False
    whole = [cell for other in below for cell in other.cells[labelled:] if cell.isdecimal()]
    if 1800 < first < 2200:
        return len(names) > 1 and not any(len(cell) == 4 and 1800 < int(cell) < 2200 for cell in whole)
    if first == 0 and not row.cells[0]:
        return is_counter(below)
    if first == 0 and not (labelled or whole) and len(below) >= 5 and source.skip is None:
        raise DataError(
            f"{source.locate(row.line)}, {', '.join(names)!r}, could be data or the header that pandas writes; "
            f"set skip={row.line} if it is a header, or skip={row.line - 1} if it is data"
        )
    return False


def _commented_header(rows: Sequence[Row], first: Row) -> list[str]:
    """The names in a comment just above the data, as numpy.savetxt writes them; or none."""
    above = rows[: rows.index(first)][-1:]
    if not above or not above[0].cell(0).startswith("#"):
        return []
    names = [name for cell in above[0].cells if (name := cell.lstrip("# "))]
    fits = len(set(names)) == len(names) == len(first.cells) and not any(map(cells.is_number, names))
    return names if fits and (len(names) > 1 or " " not in names[0]) else []
