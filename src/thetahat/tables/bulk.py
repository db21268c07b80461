"""Split a large text file into cells with Arrow's parser, once its first and last rows have shown its layout."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from thetahat.arrays import Array
from thetahat.tables.arrow import from_strings
from thetahat.tables.cells import Notation
from thetahat.tables.columns import Column
from thetahat.tables.delimited import HEAD_BYTES, first_rows, split_rows
from thetahat.tables.layout import Body, Layout, find_layout
from thetahat.tables.rows import Source, without_footer

_TAIL_LINES, _FEWEST_ROWS = 150, 20
_COMMENT = re.compile(rb'\n *#(?:[ #][^"\n]*)?(?=\r?\n)')


def split_bulk(
    data: bytes | mmap, head: str, delimiter: str, source: Source, notation: Notation
) -> tuple[Layout, Body] | None:
    """Split UTF-8 text, or return None if only Python's parser can judge it. The result does not hold on to `data`."""
    rows = first_rows(head, delimiter, source)
    if sum(row.is_content for row in rows) < _FEWEST_ROWS or re.search("\r[^\r\n]", head):
        return None
    layout = find_layout(rows, source, notation)
    sample, start = layout.rows_of_body(rows), 0
    for _ in range(layout.first_line - 1):
        start = data.find(b"\n", start) + 1
    end, below = _end_of_body(data, start, delimiter, layout, source)
    skips_among_rows = isinstance(source.skip, frozenset) and any(line > layout.first_line for line in source.skip)
    widths = {len(row.cells) for row in sample}
    if end is None or skips_among_rows or max(widths) != layout.width:
        return None

    quoted = data.find(b'"', start, end) >= 0
    is_aligned = source.spaced and bool(re.search(rb"  |\t|\n | \r?\n", data[start : start + HEAD_BYTES]))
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
    found = _parse(body, layout.width, csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted))
    if found is None or _has_blank_rows(found, body, delimiter):
        return None

    def column(position: int, mask: Array | None) -> Column:
        strings = found[position]
        if mask is not None:
            bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
            strings = strings.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))
        return from_strings(strings, layout.notation)

    return layout, Body(found.num_rows, column, _lines_of_rows(body, found.num_rows, delimiter, layout), below)


def _end_of_body(
    data: bytes | mmap, start: int, delimiter: str, layout: Layout, source: Source
) -> tuple[int | None, int]:
    """Where the last row of data ends, if that is plain to see, and how many rows are left out below it."""
    lines = data[max(start, len(data) - HEAD_BYTES) :].split(b"\n")[1:][-_TAIL_LINES:]
    rows = first_rows(b"\n".join(lines).decode(), delimiter, Source(source.name))
    body = replace(layout, first_line=1).rows_of_body(without_footer(rows, source))
    if len(body) < _FEWEST_ROWS or any(line.count(b'"') % 2 for line in lines):
        return None, 0
    last = body[-1].line
    below = sum(row.line > last and not row.is_blank for row in rows)
    return len(data) - sum(len(line) + 1 for line in lines[last:]), below


def _lines_of_rows(body: memoryview, count: int, delimiter: str, layout: Layout) -> Callable[[int], int]:
    """The line on which a row starts."""
    if _count(body, "\n") == count - 1:
        return lambda row: layout.first_line + row
    text = bytes(body)

    @cache
    def lines() -> list[int]:
        return [row.line for row in split_rows(text.decode(), delimiter, Source("")) if row.is_data(layout.width)]

    return lambda row: layout.first_line - 1 + lines()[row]


def _count(body: memoryview, character: str) -> int:
    codes, step = np.frombuffer(body, np.uint8), 2**18
    return sum(int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(codes), step))


def _parse(body: memoryview, width: int, parse: Any) -> Any:
    """An Arrow table of the cells as text, which the rules for every file then interpret."""
    types = dict.fromkeys(map(str, range(width)), pa.string())
    convert = csv.ConvertOptions(column_types=types, check_utf8=False)
    try:
        return csv.read_csv(pa.BufferReader(body), csv.ReadOptions(column_names=list(types)), parse, convert)
    except pa.ArrowInvalid:
        return None


def _has_blank_rows(found: Any, body: memoryview, delimiter: str) -> bool:
    """Whether some line holds only delimiters or spaces, which Arrow takes for a row of missing values."""
    if any(all(map(_is_filled, column.chunks)) for column in found.columns):
        return False
    return re.search(b"\n[ \t" + re.escape(delimiter.encode()) + rb"]+\r?\n", body) is not None


def _is_filled(strings: Any) -> bool:
    """Whether every cell starts with a visible character."""
    _, ends, letters = strings.buffers()
    offsets = np.frombuffer(ends, np.int32)[strings.offset :][: len(strings) + 1]
    return bool((offsets[1:] > offsets[:-1]).all() and (np.frombuffer(letters, np.uint8).take(offsets[:-1]) > 32).all())
