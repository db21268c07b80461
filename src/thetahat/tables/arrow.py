"""Arrow columns as NumPy arrays, through their buffers: Arrow's own conversions import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa

from thetahat.arrays import Array
from thetahat.tables.cells import Notation
from thetahat.tables.columns import TextColumn


def to_array(column: Any, dtype: type, fill: float) -> tuple[Array, Array | None]:
    """Return the values, with `fill` in place of nulls, and the mask of the nulls if there are any."""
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
    """Return the codes, -1 for null, and the distinct values."""
    whole = _joined(column if pa.types.is_dictionary(column.type) else column.dictionary_encode())
    return to_array(whole.indices, np.int32, -1)[0], whole.dictionary.to_pylist()


def to_text(strings: Any, notation: Notation) -> TextColumn:
    """Return a column of strings, each without the spaces around it."""
    codes, distinct = to_codes(strings)
    texts = list(map(str.strip, distinct))
    if texts != distinct:  # Padding may have been all that told two of them apart.
        merged = TextColumn.of(texts, notation)
        codes, texts = np.append(merged.codes, -1)[codes], list(merged.texts)
    return TextColumn(codes, texts, notation)


def _joined(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
