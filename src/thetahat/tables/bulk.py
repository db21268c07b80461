"""Split a large text file into cells with Arrow's parser, once its first and last rows have shown its layout."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from thetahat.arrays import Array
from thetahat.tables.arrow import to_array, to_text
from thetahat.tables.cells import Notation, plain_numbers
from thetahat.tables.columns import Column, TextColumn, WrittenNumbers
from thetahat.tables.delimited import HEAD_BYTES, Bytes, Sample, first_rows, split_rows
from thetahat.tables.layout import Body, Layout, find_layout
from thetahat.tables.reading import are_identifiers
from thetahat.tables.rows import RowSource, of_data, without_footer
from thetahat.tables.summaries import LOOSE_LABEL

Reopen = Callable[[], AbstractContextManager[Bytes | None]]

_LABELS = pa.dictionary(pa.int32(), pa.string())
_LONGEST_NUMBER_LABEL = 8  # Longer numbers that repeat, as among many zeros, are likelier to be measurements.
_FEW_TEXTS = 20_000  # Python reads so many in less time than it takes to import Arrow's functions.
_TAIL_LINES, _FEWEST_ROWS = 150, 20  # With fewer rows of data at either end, Python's parser judges the whole file.
_COMMENT = re.compile(rb'\n *#(?:[ #][^"\n]*)?(?=\r?\n)')


def split_bulk(
    data: Bytes, reopen: Reopen, head: str, first: Sample, delimiter: str, source: RowSource, notation: Notation
) -> tuple[Layout, Body] | None:
    """Split UTF-8 text, or return None if only Python's parser can judge it.

    Measurements are parsed straight to numbers. If they are then used as labels, `reopen` gives the text again.
    """
    if len(first.content) < _FEWEST_ROWS:
        return None
    layout = find_layout(first.rows, source, notation)
    sample, start = layout.rows_of_body(first.rows), 0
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
    options = csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted)

    def tidied(text: Bytes) -> memoryview | None:
        body = memoryview(text)[start:end]
        if any(text.find(mark, start, end) >= 0 for mark in (b"#", b"`")):
            body = memoryview(_COMMENT.sub(b"\n", body))  # Emptied, not removed, so that lines keep their numbers.
            if re.search(rb"(?m)\n *(?:```|#(?!N/A(?:%b|\r?$)))" % re.escape(delimiter.encode()), body):
                return None
        if is_aligned:
            return memoryview(b"\n".join(b" ".join(line.split()) for line in bytes(body).splitlines()))
        if is_ragged:  # The last cells of some rows were left off.
            mark, gaps = delimiter.encode(), layout.width - 1
            return memoryview(b"\n".join(x and x + mark * (gaps - x.count(mark)) for x in bytes(body).splitlines()))
        return body

    body = tidied(data)
    if body is None or (quoted and (_count(body, '"') % 2 or (f'{delimiter} "' in head and not source.spaced))):
        return None
    types = {str(at): _type_for([row.cell(at) for row in sample], layout.notation) for at in range(layout.width)}
    if (found := _parse(body, layout, types, options)) is None or _has_blank_rows(found, body, delimiter):
        return None

    def as_text(position: int, mask: Array | None) -> TextColumn | None:
        with reopen() as text:
            again = text and _parse(tidied(text), layout, {str(position): pa.string()}, options)
        return to_text(_rows_of(again[0], mask), layout.notation) if again else None

    def column(position: int, mask: Array | None) -> Column:
        cells, text = _rows_of(found[position], mask), partial(as_text, position, mask)
        if pa.types.is_primitive(cells.type):
            return WrittenNumbers(to_array(cells, np.float64, np.nan)[0], layout.notation, text)
        return to_text(cells, layout.notation).simplified(text)

    lines = _lines_of_rows(body, found.num_rows, delimiter, layout)
    return layout, Body(found.num_rows, column, lambda at: _may_hold_summaries(found[at]), lines, below)


def _rows_of(cells: Any, mask: Array | None) -> Any:
    """Return the cells in a mask. A dictionary is decoded, so that it forgets the texts of the other rows."""
    if mask is None:
        return cells
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    cells = cells.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))
    return cells.cast(pa.string()) if cells.type == _LABELS else cells


def _may_hold_summaries(cells: Any) -> bool:
    """Whether some cell may be a word such as Total, or the last is empty. Unique texts are searched in Arrow."""
    if pa.types.is_primitive(cells.type):
        return False
    texts = [x for x in _texts(cells) if np.frombuffer(x.buffers()[2], np.uint8).max(initial=0) >= ord("A")]
    if not cells[-1].as_py().strip() or sum(map(len, texts)) < _FEW_TEXTS:
        return bool(texts)
    from pyarrow import compute

    return any(compute.match_substring_regex(x, LOOSE_LABEL, ignore_case=True).true_count for x in texts)


def _end_of_body(data: Bytes, start: int, delimiter: str, layout: Layout, source: RowSource) -> tuple[int | None, int]:
    """Return where the last row of data ends, if that is plain to see, and how many rows are left out below it."""
    lines = data[max(start, len(data) - HEAD_BYTES) :].rsplit(b"\n", _TAIL_LINES)[1:]
    rows = first_rows(tail := b"\n".join(lines).decode(), RowSource(source.name), delimiter).rows
    body = replace(layout, first_line=1).rows_of_body(without_footer(rows, source))
    if len(body) < _FEWEST_ROWS or ('"' in tail and any(line.count(b'"') % 2 for line in lines)):
        return None, 0
    last = body[-1].line
    below = sum(not row.is_blank for row in rows if row.line > last)
    return len(data) - sum(len(line) + 1 for line in lines[last:]), below


def _lines_of_rows(body: memoryview, count: int, delimiter: str, layout: Layout) -> Callable[[int], int]:
    """Return a function that gives the line on which a row starts."""
    if _count(body, "\n") == count - 1:
        return lambda row: layout.first_line + row
    text = bytes(body)

    @cache
    def lines() -> list[int]:
        # Under a blank line, a first row such as sep=; declares nothing.
        return [row.line for row in of_data(split_rows("\n" + text.decode(), delimiter, RowSource("")), layout.width)]

    return lambda row: layout.first_line - 2 + lines()[row]


def _count(body: memoryview, character: str) -> int:
    codes, step = np.frombuffer(body, np.uint8), 2**18
    return sum(int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(codes), step))


def _type_for(sample: list[str], notation: Notation) -> Any:
    """Return the type in which Arrow should hold a column. It refuses later cells that a numeric type cannot take."""
    present = [cell for cell in sample if cell not in notation.missing_spellings]
    is_plain = plain_numbers(present, notation) is not None
    if 2 * len(set(present)) <= len(present) and not (is_plain and max(map(len, present)) > _LONGEST_NUMBER_LABEL):
        return _LABELS
    if not is_plain or are_identifiers(present):
        return pa.string()
    return _number_type(notation)


def _parse(body: memoryview | None, layout: Layout, types: dict[str, Any], options: Any) -> Any:
    """Return an Arrow table of these columns. A numeric one that proves to hold something else is read as text."""
    names = csv.ReadOptions(column_names=list(map(str, range(layout.width))))
    nulls, mark = list(layout.notation.missing_spellings), layout.notation.mark or "."
    while True:
        convert = csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=nulls, decimal_point=mark, check_utf8=False
        )
        try:
            found = csv.read_csv(pa.BufferReader(body), names, options, convert)
        except pa.ArrowInvalid as error:
            culprit = re.match(r"In CSV column #(\d+)", str(error))
            if not (culprit and pa.types.is_primitive(types[culprit[1]])):
                return None
            types[culprit[1]] = pa.string()
            continue
        # If only the first rows of a column repeat, it may hold measurements after all.
        most = max(found.num_rows / 4, _FEW_TEXTS)
        if not (varied := [x for x in types if types[x] == _LABELS and sum(map(len, _texts(found[x]))) > most]):
            return found
        types |= dict.fromkeys(varied, _number_type(layout.notation))


def _number_type(notation: Notation) -> Any:
    return pa.float64() if notation.mark else pa.int64()


def _texts(cells: Any) -> list[Any]:
    """Return arrays of strings that hold every text of a column."""
    return [x.dictionary if cells.type == _LABELS else x for x in cells.chunks]


def _has_blank_rows(found: Any, body: memoryview, delimiter: str) -> bool:
    """Whether some line holds only delimiters or spaces, which Arrow takes for a row of missing values."""
    if any(all(map(_is_filled, column.chunks)) for column in found.columns):
        return False
    return re.search(b"\n[ \t" + re.escape(delimiter.encode()) + rb"]+\r?\n", body) is not None


def _is_filled(cells: Any) -> bool:
    """Whether every cell is a number or starts with a visible character."""
    if pa.types.is_primitive(cells.type):
        return not cells.null_count
    strings = cells.dictionary if cells.type == _LABELS else cells
    _, ends, letters = strings.buffers()
    offsets = np.frombuffer(ends, np.int32)[strings.offset :][: len(strings) + 1]
    return bool((offsets[1:] > offsets[:-1]).all() and (np.frombuffer(letters, np.uint8).take(offsets[:-1]) > 32).all())
