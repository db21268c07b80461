"""Arrow columns as NumPy arrays, through their buffers: Arrow's own conversions import pandas."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from thetahat.arrays import Array
from thetahat.tables.cells import Notation, plain_numbers
from thetahat.tables.columns import Column, TextColumn, WrittenNumbers
from thetahat.tables.reading import has_identifiers

_HEAD_CELLS = 200


def to_array(column: Any, dtype: type, fill: float) -> tuple[Array, Array | None]:
    """The values, with `fill` in place of nulls, and the mask of the nulls if there are any."""
    whole, kind = _joined(column), pa.from_numpy_dtype(dtype)
    whole = whole if whole.type == kind else whole.cast(kind, safe=False)
    validity, buffer = whole.buffers()
    span = slice(whole.offset, whole.offset + len(whole))
    values: Array = np.frombuffer(buffer, dtype, span.stop)[span]
    if not whole.null_count:
        return values, None
    missing = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[span] == 0
    return np.where(missing, fill, values), missing


def to_codes(column: Any) -> tuple[Array, list[Any]]:
    """The codes, -1 for null, and the distinct values."""
    whole = _joined(column if pa.types.is_dictionary(column.type) else column.dictionary_encode())
    return to_array(whole.indices, np.int32, -1)[0], whole.dictionary.to_pylist()


def to_text(strings: Any, notation: Notation) -> TextColumn:
    codes, distinct = to_codes(strings)
    texts = list(map(str.strip, distinct))
    if texts != distinct:  # Padding may have been all that told two of them apart.
        merged = TextColumn.of(texts, notation)
        codes, texts = np.append(merged.codes, -1)[codes], list(merged.texts)
    return TextColumn(codes, texts, notation)


def from_strings(strings: Any, notation: Notation) -> Column:
    """Return what `from_cells` would, converting plain numbers in Arrow."""
    head = [text.strip() for text in strings[:_HEAD_CELLS].to_pylist() if text is not None]
    head = [text for text in head if text not in notation.missing_spellings]
    if (head and plain_numbers(head, notation) is None) or has_identifiers(head):
        return to_text(strings, notation)
    chunks, values = getattr(strings, "chunks", [strings]), np.empty(len(strings))
    targets = np.split(values, np.cumsum([len(chunk) for chunk in chunks[:-1]], dtype=int))
    try:
        if len(chunks) == 1:
            _convert(notation, chunks[0], values)
        else:
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                list(pool.map(partial(_convert, notation), chunks, targets))
    except pa.ArrowInvalid:
        return to_text(strings, notation)
    if not head and np.isnan(values).all():
        return to_text(strings, notation)
    return WrittenNumbers.of(values, notation, partial(to_text, strings, notation))


def _convert(notation: Notation, strings: Any, out: Array) -> None:
    """Fill `out` with the values of plain numbers and missing cells. Anything else raises ArrowInvalid."""
    from pyarrow import compute

    def parsed(texts: Any) -> Array:
        if notation.mark == "," and len(texts):  # Arrow knows only the point, so the two marks change places.
            validity, offsets, letters = texts.buffers()
            codes = np.frombuffer(letters, np.uint8)
            is_mark = ((codes | 2) == ord(".")).view(np.uint8)  # The two differ in one bit.
            swapped = pa.py_buffer(codes ^ (is_mark + is_mark))
            texts = pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, swapped], offset=texts.offset)
        elif notation.mark is None:
            texts = texts.cast(pa.int64())
        return to_array(texts, np.float64, np.nan)[0] if len(texts) else np.empty(0)

    try:
        out[:] = parsed(strings)
    except pa.ArrowInvalid:
        strings = compute.ascii_trim_whitespace(strings)
        given = compute.invert(compute.is_in(strings, _string_array(sorted(notation.missing_spellings))))
        out[:] = np.nan
        out[to_array(given, np.int8, 0)[0] == 1] = parsed(strings.filter(given))


def _string_array(texts: list[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _joined(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
