"""Read a large text file with Arrow's parser, once its first and last rows have shown how it is laid out."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from thetahat.tables import cells
from thetahat.tables.columns import Column, WrittenNumbers
from thetahat.tables.delimited import find_dialect, first_rows, split_rows
from thetahat.tables.footer import without_footer
from thetahat.tables.layout import Layout, find_layout
from thetahat.tables.memory import arrow_column
from thetahat.tables.rows import Row, Source
from thetahat.tables.table import Table

_HEAD_BYTES, _TAIL_LINES, _FEWEST_ROWS = 200_000, 150, 20
_COMMENT = re.compile(rb'\n *#(?:[ #][^"\n]*)?(?=\r?\n)')


def read_bulk(data: bytes | mmap, source: Source, notation: cells.Notation) -> Table | None:
    """The table in UTF-8 text; or None if it has what only the general reader can judge, such as a ragged row."""
    head = data[: data.rfind(b"\n", 0, _HEAD_BYTES) + 1].decode()
    delimiter, source, notation = find_dialect(head, source, notation)
    rows = first_rows(head, delimiter, source)
    if sum(row.is_content for row in rows) < _FEWEST_ROWS or re.search("\r[^\r\n]", head):
        return None
    layout = find_layout(rows, source, notation)
    sample, start = layout.body(rows), 0
    for _ in range(layout.first_line - 1):
        start = data.find(b"\n", start) + 1
    end, below = _end_of_body(data, start, delimiter, layout, source)
    skips_among_rows = isinstance(source.skip, frozenset) and any(line > layout.first_line for line in source.skip)
    widths = {len(row.cells) for row in sample}
    if end is None or skips_among_rows or max(widths) != layout.width:
        return None

    quoted = data.find(b'"', start, end) >= 0
    is_aligned = source.spaced and bool(re.search(rb"  |\t|\n | \r?\n", data[start : start + _HEAD_BYTES]))
    is_ragged = len(widths) > 1 and not (quoted or source.spaced)
    body = memoryview(data)[start:end]
    if data.find(b"#", start, end) >= 0:
        # Lines are emptied rather than removed, so that each keeps its number.
        body = memoryview(_COMMENT.sub(b"\n", body))
        if re.search(rb"\n *#(?!N/A)", body):
            return None
    if is_aligned:
        body = memoryview(b"\n".join(b" ".join(line.split()) for line in bytes(body).splitlines()))
    elif is_ragged:  # The last cells of some rows were left off.
        mark, gaps = delimiter.encode(), layout.width - 1
        body = memoryview(b"\n".join(x and x + mark * (gaps - x.count(mark)) for x in bytes(body).splitlines()))
    if quoted and (_count(body, '"') % 2 or (f'{delimiter} "' in head and not source.spaced)):
        return None
    found = _parse(body, sample, layout, csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted))
    if found is None or _has_blank_rows(found, body, delimiter):
        return None

    def column(position: int) -> Column:
        values = arrow_column("", found[position], layout.notation)
        return values if found[position].type == pa.string() else WrittenNumbers(values.numbers())

    lines = _lines_of_rows(body, found.num_rows, delimiter, layout)
    return layout.table(column, found.num_rows, lambda row: source.locate(lines(row)), source, below)


def _end_of_body(
    data: bytes | mmap, start: int, delimiter: str, layout: Layout, source: Source
) -> tuple[int | None, int]:
    """Where the last row of data ends, if that is plain to see, and how many rows are left out below it."""
    lines = data[max(start, len(data) - _HEAD_BYTES) :].split(b"\n")[1:][-_TAIL_LINES:]
    rows = first_rows(b"\n".join(lines).decode(), delimiter, Source(source.name))
    body = replace(layout, first_line=1).body(without_footer(rows, source))
    if len(body) < _FEWEST_ROWS or body[-1].total_label or any(line.count(b'"') % 2 for line in lines):
        return None, 0
    last = body[-1].line
    below = sum(row.line > last and not row.is_blank for row in rows)
    return len(data) - sum(len(line) + 1 for line in lines[last:]), below


def _lines_of_rows(body: memoryview, count: int, delimiter: str, layout: Layout) -> Callable[[int], int]:
    """The line on which a row starts. It does not hold on to the file, which may be overwritten."""
    if _count(body, "\n") == count - 1:
        return lambda row: layout.first_line + row
    text = str(body, "utf-8")

    def line(row: int) -> int:
        rows = (each for each in split_rows(text, delimiter, Source("")) if each.is_data(layout.width))
        return layout.first_line - 1 + next(islice(rows, row, None)).line

    return line


def _count(body: memoryview, character: str) -> int:
    codes, step = np.frombuffer(body, np.uint8), 2**18
    return sum(int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(codes), step))


def _type_for(sample: list[str], position: int, layout: Layout) -> Any:
    """A numeric type where Arrow reads the cells as we would, else text. Arrow refuses later cells that differ."""
    if position not in layout.columns.values() and not any(sample):
        return pa.null()
    present = [cell for cell in sample if cell not in layout.notation.missing_spellings]
    if not present or cells.plain_numbers(present, layout.notation) is None or any(map(cells.is_code, present)):
        return pa.string()
    return pa.float64() if layout.notation.mark else pa.int64()


def _parse(body: memoryview, sample: list[Row], layout: Layout, parse: Any) -> Any:
    """An Arrow table. A numeric column that turns out to hold something else is read again as text."""
    types = {str(at): _type_for([row.cell(at) for row in sample], at, layout) for at in range(layout.width)}
    nulls, mark = list(layout.notation.missing_spellings), layout.notation.mark or "."
    while True:
        convert = csv.ConvertOptions(column_types=types, null_values=nulls, decimal_point=mark)
        try:
            return csv.read_csv(pa.BufferReader(body), csv.ReadOptions(column_names=list(types)), parse, convert)
        except pa.ArrowInvalid as error:
            culprit = re.match(r"In CSV column #(\d+)", str(error))
            if not culprit or types[culprit[1]] in (pa.string(), pa.null()):
                return None
            types[culprit[1]] = pa.string()


def _has_blank_rows(found: Any, body: memoryview, delimiter: str) -> bool:
    """Whether some line holds only delimiters or spaces, which Arrow takes for a row of missing values."""
    if any(column.type != pa.string() and not column.null_count for column in found.columns):
        return False
    return re.search(b"\n[ \t" + re.escape(delimiter.encode()) + rb"]+\r?\n", body) is not None
