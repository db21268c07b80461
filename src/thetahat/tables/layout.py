"""Make a table from the rows of a text file or a sheet. Every rule here holds for files of any size."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress, dropwhile, takewhile
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, listing
from thetahat.messages import message
from thetahat.tables.cells import Notation, decimal_marks
from thetahat.tables.columns import Column, TextColumn, TypedColumn, from_cells
from thetahat.tables.header import find_header
from thetahat.tables.memory import check_distinct
from thetahat.tables.rows import SAMPLE_ROWS, Row, RowSource, of_data, without_footer
from thetahat.tables.summaries import find_summaries, summary_in_last_row
from thetahat.tables.table import Table


class Body(NamedTuple):
    """The rows under the header, split into cells by Python or by Arrow."""

    n_rows: int
    column: Callable[[int, Array | None], Column]  # At a position, in the rows of a mask or in all.
    may_hold_summaries: Callable[[int], bool]  # Of a position: a quick test, which spares a large file's columns.
    line: Callable[[int], int]  # On which a row starts.
    below: int  # How many rows under these were left out.

    def without(self, dropped: Iterable[int]) -> "Body":
        mask = np.ones(self.n_rows, bool)
        mask[list(dropped)] = False
        rows = np.flatnonzero(mask)
        below = self.below + self.n_rows - 1 - int(rows[-1])
        return self._replace(
            n_rows=len(rows),
            column=lambda at, _: self.column(at, mask),
            line=lambda x: self.line(rows.item(x)),
            below=below,
        )


@dataclass(frozen=True)
class Layout:
    header: list[str]  # Empty if there is none.
    width: int
    first_line: int  # Of the data.
    notation: Notation
    source: RowSource

    def rows_of_body(self, rows: Iterable[Row]) -> list[Row]:
        return list(of_data(dropwhile(lambda row: row.line < self.first_line, rows), self.width))

    def table(self, body: Body) -> Table:
        source, notes = self.source, self.source.notes
        read = cache(lambda at: body.column(at, None))
        if source.skip != 0 and (summaries := self._summary_rows(read, body)):
            named = [f"{summaries[row]!r} ({source.unit} {body.line(row)})" for row in sorted(summaries)]
            notes += (f"Left out of {source.name} as summaries of other rows: {listing(named, most=6)}.",)
            # The cells are read anew, since a summary must have no say in a column's kind or decimal mark.
            body = body.without(summaries)
            read.cache_clear()
        kept = self._named(read)

        def column(name: str) -> Column:
            if source.skip != 0 and (summary := summary_in_last_row(read(kept[name]), map(read, kept.values()))):
                raise DataError(
                    f"the last value of column {name!r}, {source.locate(body.line(body.n_rows - 1))}, is the {summary} "
                    + message("of those above it; set {skip} if the row is a summary", skip=-body.below - 1)
                    + message(", or {skip} if it is data", skip=0)
                )
            return read(kept[name])

        makers = {name: partial(column, name) for name in kept}
        return Table(makers, body.n_rows, lambda row: source.locate(body.line(row)), self.notation, notes=notes)

    def _summary_rows(self, read: Callable[[int], Column], body: Body) -> dict[int, str]:
        """Return the rows that are surely summaries, with their labels. One that is in doubt is an error."""
        worded = map(read, filter(body.may_hold_summaries, range(self.width)))
        certain, doubtful = find_summaries(worded, map(read, range(self.width)), body.n_rows)
        if not doubtful:
            return certain
        first, rows, skip = min(doubtful), sorted(certain | doubtful), self.source.skip
        given = range(1, skip + 1) if isinstance(skip, int) else skip or ()
        if not given and rows[0] == body.n_rows - len(rows):
            advice = message("{skip}", skip=-body.below - len(rows))
        else:
            lines = sorted([*given, *map(body.line, rows[:100])])
            advice = message("{skip}", skip=lines) + " and so on" * (len(rows) > 100 or bool(self.source.footer_rows))
        raise DataError(
            f"{self.source.locate(body.line(first))}, {doubtful[first]!r}, looks like a summary of other rows; "
            + message("leave such rows out with {}, or set {skip} or change the label if it is data", advice, skip=0)
        )

    def _named(self, read: Callable[[int], Column]) -> dict[str, int]:
        """Return the position of each name, leaving out unnamed columns that are empty or only count the rows."""
        labels = [normalize("NFC", " ".join(label.split())) for label in self.header] or [""] * self.width
        kept = [at for at, x in enumerate(labels) if x or not isinstance(y := read(at), TextColumn) or any(y.texts)]
        if self.header and not labels[0] and _counts_rows(read(0)):
            kept.remove(0)
        if not kept:
            raise DataError(f"{self.source.name} holds no data")
        names = [labels[at] or (f"x{count}" if len(kept) > 1 else "x") for count, at in enumerate(kept, 1)]
        check_distinct(names)
        return dict(zip(names, kept, strict=True))


def _counts_rows(column: Column) -> bool:
    if not isinstance(column, TypedColumn):
        return False
    head = column.values[:SAMPLE_ROWS]
    return head[0] in (0, 1) and bool((head == head[0] + np.arange(len(head))).all())


def from_rows(all_rows: Sequence[Row], source: RowSource, notation: Notation) -> Table:
    rows = without_footer(all_rows, source)
    layout = find_layout(rows, source, notation)
    body = layout.rows_of_body(rows)
    if not body:
        raise DataError(f"{source.name} holds no data")
    for row in body:
        if len(row.cells) != layout.width:
            _even_out(row, layout.width, source)
    below = sum(not row.is_blank for row in takewhile(lambda row: row is not body[-1], reversed(all_rows)))

    def column(position: int, mask: Array | None) -> Column:
        chosen = body if mask is None else compress(body, mask)
        return from_cells([row.cells[position] for row in chosen], layout.notation)

    return layout.table(Body(len(body), column, lambda _: True, lambda row: body[row].line, below))


def find_layout(rows: Sequence[Row], source: RowSource, notation: Notation) -> Layout:
    header, units, sample = find_header(rows, source, notation)
    if not sample:
        raise DataError(f"{source.name} has a header and no rows")
    notes = tuple(
        f"Left out {source.locate(row.line)} as units or formats: {listing(filter(None, row.cells), most=4)}."
        for row in units
        if "".join(row.cells).strip("-:")
    )
    marks = decimal_marks([cell for row in sample[:100] for cell in row.cells])
    if len(marks) == 1:
        notation = replace(notation, likely=min(marks), commas_group="." in marks)
    width = len(header) or max(len(row.cells) for row in sample)
    return Layout(header, width, sample[0].line, notation, replace(source, notes=source.notes + notes))


def _even_out(row: Row, width: int, source: RowSource) -> None:
    """Pad a row whose last cells were left off, and trim trailing delimiters. Anything else would shift values."""
    if source.spaced or any(row.cells[width:]):
        advice = "write NA for a missing value and quote" if source.spaced else "quote"
        raise DataError(
            f"{source.locate(row.line)} has {len(row.cells)} cells where the table has {width}; {advice} any cell "
            + message("that holds the delimiter, or leave out what is not data with the option {skip:bare}")
        )
    row.cells[:] = (row.cells + [""] * width)[:width]
