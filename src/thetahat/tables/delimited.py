"""Split text into rows of cells, whatever the delimiter."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, filterfalse, islice
from mmap import mmap
from typing import NamedTuple

from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.tables.cells import Notation, is_number
from thetahat.tables.rows import SAMPLE_ROWS, Row, RowSource, of_data

Bytes = bytes | mmap

ONE_COLUMN = "\x1f"  # A delimiter that text does not use.
HEAD_BYTES = 1_000_000  # Within which a file shows its layout.
_BLOCK = 2000  # Characters. It decides only the speed.
_SEVERAL_CELLS = re.compile(r",|\d\s+[-\d]")
_DECLARED = re.compile(r'"?sep=([\t;|, ])"?[\r\n]')


def _blocks_of_lines(text: str) -> Iterator[list[str]]:
    """Yield the lines a block at a time, so that a look at the first ones costs no pass over the rest."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK) + 1 or len(text)
        yield ["\n" if line.isspace() else line for line in io.StringIO(text[start:end], newline=None)]
        start = end


def split_rows(text: str, delimiter: str, source: RowSource) -> Iterator[Row]:
    """Yield the rows that the user has not skipped, each with the line on which it starts."""
    lines: Iterator[str] = chain.from_iterable(_blocks_of_lines(text))
    if (declaration := bool(_DECLARED.match(text))) or source.skip:
        lines = (
            line if number > declaration and source.keeps(number) else "\n" for number, line in enumerate(lines, 1)
        )
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    # The blank line at the end comes back as a row of its own, unless an open quote has swallowed it.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    row, line = Row(1, []), 1
    try:
        for found in reader:
            row, line = Row(line, [*map(str.strip, found)]), reader.line_num + 1
            yield row
    except csv.Error:  # A cell of over 128 kB.
        row = Row(line, [""])
    if row.cells:
        raise DataError(f"a quote that opens on {source.locate(row.line)} is not closed, or the cell is far too long")


class Sample(NamedTuple):
    """The first rows of a text under one delimiter."""

    rows: list[Row]
    content: list[Row]  # Those that are neither empty nor comments.


def first_rows(head: str, source: RowSource, delimiter: str) -> Sample:
    """Return the first rows of a text, which may have been cut inside quotes or be split on the wrong delimiter."""
    rest, rows, content = split_rows(head, delimiter, source), list[Row](), list[Row]()
    while True:
        seen = len(rows)
        with suppress(DataError):  # The rows before it stay in the list.
            rows += islice(rest, SAMPLE_ROWS - len(content))
        if len(rows) == seen:
            return Sample(rows, content)
        content += [row for row in of_data(rows[seen:]) if any(row.cells)]


def quotes_its_labels(head: str) -> bool:
    """Whether names and labels are in quotes and nothing else is, as R writes them. A bare NA is then missing."""
    header, _, rows = head[:5000].rpartition("\n")[0].partition("\n")
    if not (header.startswith('"') and header.rstrip().endswith('"') and '"' in rows):
        return False
    return not re.search(r"[^\W\d]", re.sub(r'"[^"]*"|NaN?|NA|TRUE|FALSE|Inf|\de[-+]', "", rows))


def find_delimiter(head: str, split: Callable[[str], Sample], source: RowSource, notation: Notation) -> str:
    """Return the delimiter, given a way to split the first rows that remembers its results.

    csv.Sniffer cannot do this: it takes decimal commas for delimiters and finds one in every single column.
    """
    if declared := _DECLARED.match(head):
        return declared[1]
    votes = {mark: _support(split(mark).content) if mark in head else 0 for mark in "\t;|," + ONE_COLUMN}
    best = max(votes, key=votes.__getitem__)
    has_spaces = " " in head or "\t" in head or not head.isascii()
    by_space = split(" ").content if has_spaces else []
    votes[" "] = _support(by_space)
    stray_tabs = best == "\t" and votes[" "] > 2 * votes[best]
    if votes[best] and best != "," and not stray_tabs:
        return best

    lines = split(ONE_COLUMN).content
    lower = [row.cells[0] for row in lines[len(lines) // 2 :]]
    others = list(filterfalse(is_number, lower))
    if (numbers := len(lower) - len(others)) and numbers > sum(map(bool, map(_SEVERAL_CELLS.search, others))):
        return _delimiter_among_digits(lines, split(",").content, source, notation)
    tokens = [cell for row in by_space[len(lines) // 2 :] for cell in row.cells]
    commas_fit = all(is_number(token) and re.search(r"\d,\d", token) for token in tokens if "," in token)
    if votes[" "] and commas_fit and any(map(is_number, tokens)):
        return " " if votes[" "] + all(map(is_number, tokens)) > votes[","] else ","
    return best if votes[best] else ONE_COLUMN


def _support(rows: list[Row]) -> int:
    """Return how many rows split into the usual number of cells, if most of the lower ones split at all."""
    widths = [len(row.cells) for row in rows[len(rows) // 2 :] if len(row.cells) > 1]
    if 4 * len(widths) < len(rows) or not widths:
        return 0
    usual = Counter(widths).most_common(1)[0][0]
    return [len(row.cells) for row in rows].count(usual)


def _delimiter_among_digits(lines: list[Row], by_comma: list[Row], source: RowSource, notation: Notation) -> str:
    """Return the delimiter when most lines read as one number, though 12 345 and 1,5 could each be two."""
    numeric = [row for row in lines if is_number(row.cells[0])]
    start = lines.index(numeric[0])
    header = lines[start - 1] if start else None
    spaced = all(re.search(r"\d \d", row.cells[0]) for row in numeric)
    if spaced and (not header or len(header.cells[0].split()) == len(numeric[0].cells[0].split())):
        return " "
    split = {row.line: row for row in by_comma}
    has_commas = any(len(split.get(row.line, row).cells) > 1 for row in numeric)
    return (
        "," if has_commas and not _commas_are_in_numbers(header, lines[start:], split, source, notation) else ONE_COLUMN
    )


def _commas_are_in_numbers(
    header: Row | None, lines: list[Row], split: dict[int, Row], source: RowSource, notation: Notation
) -> bool:
    """Whether lines such as 1,5 or 1,234.5 are one number each."""
    if header and len(split.get(header.line, header).cells) == 1:
        return True
    rows = [split[row.line] for row in lines if row.line in split]
    if any(len(row.cells) > 1 and not is_number(",".join(row.cells)) for row in rows):
        return False
    if header and ", " not in header.cells[0]:  # "flow, m3/s" may well be one name.
        return False
    if len({len(row.cells) for row in rows}) > 1:
        return True
    if notation.decimal:
        return notation.decimal == ","
    raise DataError(
        f"{lines[0].cells[0]!r}, {source.locate(lines[0].line)}, could be one number or several; "
        + message("set {decimal} for one column with decimal commas", decimal=",")
        + message(" or {decimal} for several columns", decimal=".")
    )
