"""The rows of a text file or a sheet, before anything is known about which of them are data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from thetahat.progress import task
from thetahat.tables import cells

SAMPLE_ROWS = 200  # The first rows, which show a file's layout and what its columns hold.
FORMATS = "CSV, TSV, whitespace-separated text, xlsx or Parquet"

_FENCE = re.compile(r"```+\w*")
_NOTE = re.compile(r"(?i)(?:sources?|notes?|generated|exported|end of|注|来源)\W.*|[©*].* .*|\(\d+ rows?\b.*")


@dataclass(slots=True)
class Row:
    line: int
    cells: list[str]  # Stripped. Empty for a blank line.

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_blank(self) -> bool:
        return self.cells != [""] and not any(self.cells)  # A lone "" is how pandas writes a missing value.

    @property
    def is_note(self) -> bool:
        """Whether it reads like a footnote, such as "Source: ..."."""
        is_label = self.cell(0).isalpha() and cells.is_number(self.cell(1))
        return bool(_NOTE.fullmatch(" ".join(self.cells).strip())) and not is_label

    def is_comment(self, width: int) -> bool:
        """Whether it starts with #, unless that begins a cell of a full row, as #12 or #N/A does.

        The fence that Markdown puts around a block counts as a comment too.
        """
        first = self.cell(0)
        if _FENCE.fullmatch(first) and self.filled == 1:
            return True
        if not first.startswith("#") or cells.is_spoiled_number(first):
            return False
        return len(self.cells) != width or width == 1 or first[1:2] in ("", " ", "#")


@dataclass(frozen=True)
class RowSource:
    """Where rows come from, and which of them the user has ruled out."""

    name: str
    skip: int | frozenset[int] | None = None
    unit: str = "line"
    spaced: bool = False  # Spaces separate the cells, so none can be empty.
    notes: tuple[str, ...] = ()

    def locate(self, line: int) -> str:
        return f"{self.unit} {line} of {self.name}"

    def keeps(self, line: int) -> bool:
        return line > self.skip if isinstance(self.skip, int) else line not in (self.skip or ())

    @property
    def footer_rows(self) -> int:
        return max(-self.skip, 0) if isinstance(self.skip, int) else 0


def of_data(rows: Iterable[Row], width: int | None = None) -> Iterator[Row]:
    """Yield the rows that are neither blank nor comments in a table of this width, or else of their own."""
    for row in rows:
        is_plain = row.cells and row.cells[0][:1] not in "#`"  # The first letter settles nearly every row.
        if is_plain or not (row.is_blank or row.is_comment(width or len(row.cells))):
            yield row


def collect(rows: Iterator[Row], name: str, total: int | None = None) -> list[Row]:
    collected: list[Row] = []
    with task(f"Reading {name}", total) as advance:
        while batch := list(islice(rows, 5000)):
            collected += batch
            advance(len(batch))
    return collected


def without_footer(rows: Sequence[Row], source: RowSource) -> Sequence[Row]:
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
