"""Make a table from the rows of a text file or a sheet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from unicodedata import normalize

from thetahat.errors import DataError
from thetahat.tables.cells import Notation, decimal_marks
from thetahat.tables.columns import Column, from_cells
from thetahat.tables.footer import refuse_labelled_total, summary_in_last_row, without_footer
from thetahat.tables.header import find_header, is_counter
from thetahat.tables.memory import check_distinct
from thetahat.tables.rows import Row, Source
from thetahat.tables.table import Table


@dataclass(frozen=True)
class Layout:
    columns: dict[str, int]  # Name to position.
    width: int
    first_line: int  # Of the data.
    notation: Notation

    def body(self, rows: Iterable[Row]) -> list[Row]:
        below = (row for row in rows if row.line >= self.first_line)
        # The first letter settles nearly every row.
        return [row for row in below if (row.cells and row.cells[0][:1] not in "#") or row.is_data(self.width)]

    def table(
        self, read: Callable[[int], Column], n_rows: int, locate: Callable[[int], str], source: Source, below: int
    ) -> Table:
        """`read` gives the column at a position. `below` counts the rows under the data that were left out."""
        read = cache(read)

        def column(name: str) -> Column:
            found = read(self.columns[name])
            if source.skip != 0 and (summary := summary_in_last_row(found, map(read, self.columns.values()))):
                raise DataError(
                    f"the last value of column {name!r}, {locate(n_rows - 1)}, is the {summary} of those above it; "
                    f"set skip={-below - 1} if the row is a summary, or skip=0 if it is data"
                )
            return found

        return Table({name: partial(column, name) for name in self.columns}, n_rows, locate, self.notation)


def from_rows(all_rows: Sequence[Row], source: Source, notation: Notation) -> Table:
    rows = without_footer(all_rows, source)
    layout = find_layout(rows, source, notation)
    body = layout.body(rows)
    if not body:
        raise DataError(f"{source.name} holds no data")
    for row in body:
        if len(row.cells) != layout.width:
            _even_out(row, layout.width, source)
    below = sum(not row.is_blank for row in takewhile(lambda row: row is not body[-1], reversed(all_rows)))
    refuse_labelled_total(body, source, below)

    def column(position: int) -> Column:
        return from_cells([row.cells[position] for row in body], layout.notation)

    return layout.table(column, len(body), lambda row: source.locate(body[row].line), source, below)


def find_layout(rows: Sequence[Row], source: Source, notation: Notation) -> Layout:
    header, sample = find_header(rows, source, notation)
    if not sample:
        raise DataError(f"{source.name} has a header and no rows")
    width = len(header) or max(len(row.cells) for row in sample)
    labels = [normalize("NFC", " ".join(label.split())) for label in header] or [""] * width
    data = rows[rows.index(sample[0]) :]
    kept = [at for at in range(width) if labels[at] or any(row.cell(at) for row in data)]
    if header and not header[0] and is_counter(sample):
        kept.remove(0)
    if not kept:
        raise DataError(f"{source.name} holds no data")
    names = [labels[at] or (f"x{count}" if len(kept) > 1 else "x") for count, at in enumerate(kept, 1)]
    check_distinct(names)
    marks = decimal_marks(cell for row in sample[:100] for cell in row.cells)
    if len(marks) == 1:
        notation = replace(notation, likely=min(marks), commas_group="." in marks)
    return Layout(dict(zip(names, kept, strict=True)), width, sample[0].line, notation)


def _even_out(row: Row, width: int, source: Source) -> None:
    """Pad a row whose last cells were left off, and trim trailing delimiters. Anything else would shift values."""
    if source.spaced or any(row.cells[width:]):
        advice = "write NA for a missing value and quote" if source.spaced else "quote"
        raise DataError(
            f"{source.locate(row.line)} has {len(row.cells)} cells where the table has {width}; {advice} any cell "
            "that holds the delimiter, or leave out what is not data with the option skip"
        )
    row.cells[:] = (row.cells + [""] * width)[:width]
