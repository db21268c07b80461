"""Tell the header from the titles above it and the data below it. Nothing below the header is ever a title."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, islice, zip_longest
from typing import NamedTuple

from thetahat.errors import DataError
from thetahat.messages import Option, message
from thetahat.tables import cells
from thetahat.tables.cells import Notation
from thetahat.tables.rows import SAMPLE_ROWS, Row, RowSource, of_data

_UNIT = (
    r"(?:[kMcdmµμun]?(?:[mgsLlVAWJNKM]|Pa|Hz|Wh|mol|bar)|hPa|%|°[CF]?|℃|[$€£]|[Dd]eg(?:rees?)?[ _]?[CF]?|USD|EUR|cfs|ft"
    r"|in|lbs?|ha|ppm|ppb|psi|sec|min|h|hr|d|yr|UTC|[NF][TN]U|pH|dB|Bq|au|wt\.? ?%"
    r"|(?i:psu|ppt|cfu|mpn|cumecs?|rpm|mph|knots?|kts?|rad|atm|mmHg|k?cal|mi|nmi|acres?|tonnes?)|(?i:hour|day|year|unit|count|second|minute|met(?:er|re)|volt)s?)"
    r"(?:\^?-?[1-3²³])?"
)
_UNITS = re.compile(rf"\(\D.*\)|\[.*\]|[-:]*|{_UNIT}(?:[/·* ]{_UNIT})*|[^\W\d]{{1,8}}\^?\d?/{_UNIT}|1/{_UNIT}")
_FORMAT = re.compile(
    r"\d+[a-zA-Z]|%[-\d.]*[a-z]|[AIFE]\d+\.\d+"
    r"|<?(?i:str(?:ing)?|text|cha?r|character|date|int(?:eger)?|float|double|dbl|real|number|numeric)\d*>?"
)
_MOST_UNIT_ROWS = 4  # Twice what a logger writes.


class Heading(NamedTuple):
    names: list[str]  # Empty if there is no header.
    units: list[Row]
    data: list[Row]  # The first rows.


class _Shape:
    """What a row of data looks like, judging by rows far enough down to be data."""

    def __init__(self, rows: Sequence[Row], notation: Notation) -> None:
        self.na = notation.na
        self.columns = list(zip_longest(*[row.cells for row in rows], fillvalue=""))
        self.width = len(self.columns)
        self.filled = max(row.filled for row in rows)
        self.typed = list(filter(self._is_typed, range(self.width)))
        self.dated = [at for at in self.typed if cells.is_date(rows[-1].cell(at))]

    def is_value(self, cell: str, at: int) -> bool:
        if cell.casefold() in cells.TRUTH:
            return len(cell) > 1 or self.columns[at].count(cell) > 1  # t and y are likelier to be names.
        return cells.is_number(cell) or cells.is_date(cell) or cells.is_spoiled_number(cell)

    def words(self, row: Row) -> int:
        """Return how many cells are out of place in the columns of numbers, dates and truth values."""
        return sum(not (self.is_value(row.cell(at), at) or self._is_missing(row.cell(at))) for at in self.typed)

    def fits(self, row: Row) -> bool:
        return any(map(row.cell, self.typed)) and not self.words(row)

    def fits_but_for_a_word(self, row: Row) -> bool:
        has_decimals = any("." in cell and cells.is_number(cell) for cell in row.cells)
        # A lone letter may be the name of a column that holds it too, as y may hold y and n.
        leads = self.is_value(first := row.cells[0], 0) and not (len(first) == 1 and first.isalpha())
        return len(self.typed) > 1 and self.words(row) == 1 and (has_decimals or leads)

    def is_units(self, row: Row, below: Sequence[Row], follows_units: bool) -> bool:
        """Whether a row describes the columns: no cell is like those below it, and bad cells would not explain it."""
        present = {at: cell for at in self.typed if not self._is_missing(cell := row.cell(at))}
        typed = list(present.values())
        words = {
            cell for at, cell in present.items() if not self.is_value(cell, at) or len(cell) == 1 == cell.isalpha()
        }
        if not words:
            return self.width > 1 and not "".join(row.cells).strip("-:")
        units = {word for word in words if _UNITS.fullmatch(word)}
        values = set(typed) - words - ({"1"} if len(units) > 1 else set())  # A pure number has the unit 1.
        if values or any(map(cells.is_nondetect, words)):
            return False
        data = [other for other in below if any(self.is_value(other.cell(at), at) for at in self.typed)]
        for at, cell in enumerate(row.cells):
            form = cells.without_numbers(cell)
            if cell and at not in self.typed and form in (cells.without_numbers(x.cell(at)) for x in data):
                return False
            if cell in words and any(other.cell(at) == cell for other in data):
                return False
        if len(row.cells) > 1 and (row.cells[0].startswith("#") or all(map(_FORMAT.fullmatch, row.cells))):
            return True
        if len(typed) == 1 and row.filled > 1 and re.fullmatch("[A-Z]", typed[0]):  # M may mean missing.
            return False
        is_unlabelled = re.fullmatch(r"(?i)-*|units?", row.cells[0]) and all(other.cell(0) for other in data)
        # A row of data may have lost its values, but hardly in three ways at once, or with its date or label as well.
        if any(row.cell(at) in words for at in self.dated) or (is_unlabelled and (0 not in self.typed or self.dated)):
            return True
        return (
            bool(units) + len(words) + bool(is_unlabelled) >= 3
            or units == words
            or (follows_units and not row.cells[0])
        )

    def _is_missing(self, cell: str) -> bool:
        return cell.casefold() in cells.MISSING_NUMBER or cell in self.na

    def _is_typed(self, at: int) -> bool:
        forms = Counter(cells.forms_of(present := list(filterfalse(self._is_missing, self.columns[at]))))
        return bool(present) and 2 * sum(n for form, n in forms.items() if self.is_value(form, at)) >= len(present)


def find_header(rows: Sequence[Row], source: RowSource, notation: Notation) -> Heading:
    head = list(islice(of_data(rows), SAMPLE_ROWS))
    if not any(row.filled for row in head):
        raise DataError(f"{source.name} holds no data")
    shape = _Shape(head[len(head) // 2 :][-50:], notation)
    start = next((index for index, row in enumerate(head) if shape.fits(row)), len(head))
    above, data = head[:start], head[start:]
    if len(data) > 1 and all(row.filled < data[0].filled for row in above) and _is_numbered_header(data, source):
        return Heading(data[0].cells, [], data[1:])
    if not any(row.filled for row in above):
        return Heading(_commented_header(rows, head, shape), [], head)

    gaps = [row.line for row in rows[: rows.index(above[-1])] if not row.filled] if data else []

    def merit(index: int) -> tuple[int, ...]:
        """Rank the rows: the fullest is the header; of equals, the first that is not set apart or worded as a title."""
        row = head[index]
        filled = min(row.filled + (row.filled and not row.cells[0]), shape.width)
        is_prose = len(shape.typed) == shape.width and (len(row.cells[0].split()) > 2 or row.cells[0].endswith(":"))
        block = sum(line < row.line for line in gaps)
        return filled, shape.words(row), block, row.filled <= shape.width and not is_prose, -index

    best = max(range(start), key=merit)
    header, below = head[best], head[best + 1 :]
    if source.spaced and below and len(below[0].cells) == len(header.cells) + 1 and _is_counter(below):
        return Heading(["", *header.cells], [], below)  # R gives its row names no heading.
    if header.filled == 1 < shape.filled and header.cells[0] and data:  # Only a title.
        return Heading(_commented_header(rows, data, shape), [], data)
    if shape.fits_but_for_a_word(header):
        return Heading([], [], head[best:])
    count = 0
    while count < min(_MOST_UNIT_ROWS, len(below) - 1) and shape.is_units(below[count], below[count + 1 :], count > 0):
        count += 1
    # A survey's export has its questions between the names and a row of their keys, in braces.
    if not count and len(below) > 2 and below[1].cell(0)[:1] == "{" and shape.words(below[0]) == len(shape.typed) > 0:
        count = 2
    first, *names = header.cells
    if count and below[0].cell(0).startswith("#"):  # The mark begins each line of the heading, not the first name.
        first = first.removeprefix("#")
    return Heading([first, *names], below[:count], below[count:])


def _is_counter(rows: Sequence[Row]) -> bool:
    """Whether the first column only numbers the rows."""
    return any(all(row.cells[0] == str(count) for count, row in enumerate(rows, origin)) for origin in (0, 1))


def _is_numbered_header(rows: Sequence[Row], source: RowSource) -> bool:
    """Whether numbers name the columns: a run of years, or the 0, 1, 2 that pandas gives to unnamed ones."""
    row, below = rows[0], rows[1:]
    labelled = not row.cells[0].isdecimal()
    names = row.cells[labelled:]
    first = int(names[0]) if names and len(names[0]) <= 4 and names[0].isdecimal() else None
    if first is None or names != [str(first + step) for step in range(len(names))]:
        return False
    whole = [cell for other in below for cell in other.cells[labelled:] if cell.isdecimal()]
    if 1800 < first < 2200:  # The years of records and of projections.
        return len(names) > 1 and not any(len(cell) == 4 and 1800 < int(cell) < 2200 for cell in whole)
    if first == 0 and not row.cells[0]:
        return _is_counter(below)
    if first == 0 and not (labelled or whole) and len(below) >= 5 and source.skip is None:
        raise DataError(
            f"{source.locate(row.line)}, {', '.join(names)!r}, could be data or the header that pandas writes; "
            + message("set {skip} if it is a header, or {} if it is data", Option("skip", row.line - 1), skip=row.line)
        )
    return False


def _commented_header(rows: Sequence[Row], data: Sequence[Row], shape: _Shape) -> list[str]:
    """Return any names in a comment just above the data, as numpy.savetxt writes them, or above their units."""
    comments: list[Row] = []
    for row in rows[: rows.index(data[0])][:-3:-1]:
        names = [name for cell in row.cells if (name := cell.lstrip("# "))]
        if not row.cell(0).startswith("#") or len(names) != len(data[0].cells):
            break
        comments.append(Row(row.line, names))
    units = [sum(bool(_UNITS.fullmatch(cell)) for cell in row.cells) for row in comments]
    # A letter such as m or h is as likely a name, so the lower line must be mostly units.
    if len(comments) == 2 and units[1] < units[0] > shape.width / 2:
        comments.pop(0)
    names = comments[0].cells if comments else []
    fits = names and len(set(names)) == len(names) and not any(map(cells.is_number, names))
    return names if fits and (len(names) > 1 or " " not in names[0]) else []
