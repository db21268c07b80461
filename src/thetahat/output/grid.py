"""A table of formatted cells, laid out as plain text or as HTML. Every table that users see goes through it."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape

from rich.cells import cell_len

from thetahat.errors import printable

WIDTH = 100
_GAP = "  "
_NUMBER = re.compile(r"([-+<>(]*(?:\d[\d,]*|inf)|-|)((?:\.\d+)?(?:e[-+]\d+)?[%)*]?)")


def escaped(text: str) -> str:
    """Escape text for HTML. A dollar sign gets its own element, or a notebook would start a formula there."""
    return escape(printable(text)).replace("$", "<span>$</span>")


def wrapped(text: str, width: int = WIDTH, first: str = "", later: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _padded(text: str, width: int, right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if right else text + padding


def _on_the_point(cells: Sequence[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points line up."""
    tails = [len(match[2]) if (match := _NUMBER.fullmatch(cell)) else 0 for cell in cells]
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]


@dataclass(frozen=True)
class Grid:
    """A table of text, whose first column names the rows. Numbers are aligned on the right.

    In a row shorter than the header, the last cell is prose that spans the rest.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footnotes: Sequence[str] = ()

    def _spans(self, row: Sequence[str]) -> bool:
        return len(row) < len(self.header)

    def _cells(self, column: int) -> list[str]:
        return [printable(row[column]) if column < len(row) - self._spans(row) else "" for row in self.rows]

    def _is_numeric(self, column: int) -> bool:
        return column > 0 and all(map(_NUMBER.fullmatch, self._cells(column)))

    def _column_text(self, column: int) -> list[str]:
        right, cells = self._is_numeric(column), self._cells(column)
        cells = [printable(self.header[column]), *(_on_the_point(cells) if right else cells)]
        width = max(map(cell_len, cells))
        return [_padded(cell, width, right) for cell in cells]

    def _panel(self, columns: list[list[str]], width: int, is_first: bool) -> Iterator[str]:
        header, *lines = zip(*columns, strict=True)
        yield _GAP.join(header)
        yield "-" * min(cell_len(_GAP.join(header)), max(width, cell_len(_GAP.join(header).rstrip())))
        for row, cells in zip(self.rows, lines, strict=True):
            if not self._spans(row):
                yield _GAP.join(cells)
            elif is_first:
                start = "".join(cell + _GAP for cell in cells[: len(row) - 1])
                prose = wrapped(row[-1], max(width - cell_len(start), 40)) or [""]
                yield start + prose[0]
                yield from (" " * cell_len(start) + line for line in prose[1:])

    def reworded(self, change: Callable[[str], str]) -> "Grid":
        """The same table, with `change` applied to its prose but to no name or number."""
        rows = [[*row[:-1], change(row[-1])] if self._spans(row) else row for row in self.rows]
        return replace(self, rows=rows, footnotes=list(map(change, self.footnotes)))

    def text(self, width: int = WIDTH) -> str:
        """Lay the table out as plain text. Columns that do not fit in the width continue in a panel below."""
        labels, *columns = map(self._column_text, range(len(self.header)))
        panels = [[labels]]
        # A last column of words, such as remarks, would mean little apart from the rest of its row.
        remarks = None if self._is_numeric(len(columns)) else columns[-1:]
        for column in columns:
            used = sum(cell_len(each[0]) + len(_GAP) for each in panels[-1])
            if [column] != remarks and len(panels[-1]) > 2 and used + cell_len(column[0]) > width:
                panels.append([labels])
            panels[-1].append(column)
        blocks = [
            wrapped(self.title, width),
            *(self._panel(panel, width, panel is panels[0]) for panel in panels),
            [line for note in self.footnotes for line in wrapped(note, width, later=_GAP)],
        ]
        return "\n\n".join(filter(None, ("\n".join(line.rstrip() for line in block) for block in blocks)))

    def html(self) -> str:
        """A `<div class="grid">` with the table and a `<p class="footnote">` for each footnote."""
        aligns = [f' style="text-align:{"right" if self._is_numeric(i) else "left"}"' for i in range(len(self.header))]

        def line(row: Sequence[str], tags: Sequence[str]) -> str:
            attributes = aligns[: len(row)]
            if self._spans(row):
                attributes[-1] = f' colspan="{len(self.header) - len(row) + 1}" class="prose" style="text-align:left"'
            cells = zip(row, tags, attributes, strict=False)
            return "<tr>" + "".join(f"<{tag}{more}>{escaped(cell)}</{tag}>" for cell, tag, more in cells) + "</tr>"

        caption = f'<caption style="text-align:left">{escaped(self.title)}</caption>' if self.title else ""
        head = line(self.header, ["th"] * len(self.header))
        body = "\n".join(line(row, ["th", *["td"] * len(row)]) for row in self.rows)
        notes = "".join(f'<p class="footnote">{escaped(note)}</p>' for note in self.footnotes)
        table = f"<table>{caption}<thead>{head}</thead><tbody>\n{body}\n</tbody></table>"
        return f'<div class="grid"><div style="overflow-x:auto">{table}</div>{notes}</div>'
