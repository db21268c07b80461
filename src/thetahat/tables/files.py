"""Open a file or a stream and read it according to what it holds, whatever its name."""

import codecs
import gzip
import mmap
import os
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.options import must_be
from thetahat.tables.cells import Notation
from thetahat.tables.delimited import HEAD_BYTES, Bytes, find_delimiter, first_rows, quotes_its_labels, split_rows
from thetahat.tables.layout import from_rows
from thetahat.tables.memory import from_object
from thetahat.tables.rows import FORMATS, RowSource, collect
from thetahat.tables.table import ENCODING_ADVICE, Table
from thetahat.tables.workbook import from_workbook

_BULK_BYTES = 50_000  # Below this, Arrow's parser saves too little to be worth importing.
_BARE_RETURN = re.compile(rb"\r[^\n]")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb2312", "cp1252"]  # GB2312 is the everyday part of GBK.


def from_file(
    path: Any, notation: Notation, sheet: str | int | None = None, skip: Any = None, encoding: str | None = None
) -> Table:
    """Return the table in a file or a stream. The file is closed afterwards, even after an error."""
    name, data = _contents(path)
    if isinstance(data, str):
        data, encoding = data.encode("utf-8", "replace"), "utf-8"
    with _closing(data):
        return _from_contents(data, path, RowSource(name, _checked_skip(skip)), notation, sheet, encoding)


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _reopened(path: Path, stamp: tuple[int, ...]) -> AbstractContextManager[Bytes | None]:
    """Return the contents again, or None if the file has since been changed or removed."""
    with suppress(OSError):
        if _stamp(path) == stamp:
            return _closing(_read_bytes(path))
    return nullcontext()


@contextmanager
def _closing(data: Bytes) -> Iterator[Bytes]:
    """Release the file at once: an error's traceback would keep it open, and Windows could not then delete it."""
    try:
        yield data
    finally:
        for _ in range(200):
            with suppress(BufferError):
                if isinstance(data, mmap.mmap):
                    data.close()
                break
            time.sleep(0.0002)  # One of Arrow's threads is about to let go of it.


def _from_contents(data: Bytes, path: Any, source: RowSource, notation: Notation, sheet: Any, encoding: Any) -> Table:
    name = source.name
    if isinstance(data, mmap.mmap):
        stamp = _stamp(path := Path(path).expanduser().absolute())
    if data[:2] == b"\x1f\x8b":
        data = _unzipped(data, name)
    if data[:4] == b"PK\x03\x04":
        return from_workbook(data[:], sheet, source, notation)
    if sheet is not None:
        raise DataError(message("the option {sheet:bare} applies only to an xlsx workbook, which {} is not", name))
    if data[:4] == data[-4:] == b"PAR1":
        return _from_parquet(data[:], source, notation)

    data, notes = _as_utf8(data, encoding, name)
    data, source = _with_usual_line_ends(data[:-1] if data[-1:] == b"\x1a" else data), replace(source, notes=notes)
    # The size of a file decides only which parser splits its lines into cells.
    head = data[: data.rfind(b"\n", 0, HEAD_BYTES) + 1 or None] if len(data) > HEAD_BYTES else data[:]
    split = cache(partial(first_rows, text := head.decode(), source))
    delimiter = find_delimiter(text, split, source, notation)
    likely = None if delimiter == ";" else "."  # Semicolons come from lands where 1.234 may be over a thousand.
    source, notation = replace(source, spaced=delimiter == " "), replace(notation, likely=likely)
    if "NA" not in notation.not_na and quotes_its_labels(text) and not _has_quoted_na(data):
        notation = replace(notation, na=notation.na | {"NA"})
    if len(data) > _BULK_BYTES:
        from thetahat.tables.bulk import split_bulk

        reopen = partial(_reopened, path, stamp) if isinstance(data, mmap.mmap) else partial(nullcontext, data)
        if found := split_bulk(data, reopen, text, split(delimiter), delimiter, source, notation):
            layout, body = found
            return layout.table(body)
    text = str(data, "utf-8")
    rows = collect(split_rows(text, delimiter, source), source.name, text.count("\n"))
    return from_rows(rows, source, notation)


def _with_usual_line_ends(data: Bytes) -> Bytes:
    """Mend the bare returns of old Macs, and the doubled ones that Python's csv module can write on Windows."""
    if data.find(b"\r", 0, HEAD_BYTES) < 0 or not _BARE_RETURN.search(data, 0, HEAD_BYTES):
        return data
    return data[:].replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _has_quoted_na(data: Bytes) -> bool:
    # One byte is found many times faster than several, so only the blocks with both letters are searched in full.
    step, parts = 2**16, (b"N", b"A", b'"NA"')
    return any(all(data.find(x, at, at + step + 3) >= 0 for x in parts) for at in range(0, len(data), step))


def _contents(path: Any) -> tuple[str, Bytes | str]:
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("nothing is piped to standard input; pipe a table in, or give the path of a file")
        return "standard input", getattr(sys.stdin, "buffer", sys.stdin).read()
    is_path = isinstance(path, str | os.PathLike)
    label = path if is_path else getattr(path, "name", None)
    name = os.path.basename(label) if isinstance(label, str | os.PathLike) else "the input"
    try:
        return name, _read_bytes(Path(path).expanduser()) if is_path else path.read()
    except FileNotFoundError:
        raise DataError(f"there is no file {os.fspath(path)!r}") from None
    except IsADirectoryError:
        raise DataError(f"{os.fspath(path)!r} is a folder; give the path of a file in it") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _read_bytes(path: Path) -> Bytes:
    with path.open("rb") as stream:
        is_large = path.stat().st_size > _BULK_BYTES
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if is_large else stream.read()


def _unzipped(data: Bytes, name: str) -> bytes:
    try:
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file: {error}") from None


def _checked_skip(skip: Any) -> int | frozenset[int] | None:
    if skip is None:
        return None
    if isinstance(skip, Integral):
        return int(skip)
    lines = list(skip) if isinstance(skip, Iterable) else [skip]
    if not all(isinstance(line, Integral) and int(line) > 0 for line in lines):
        raise DataError(must_be("skip", "a whole number or a list of line numbers from 1", skip))
    return frozenset(map(int, lines))


def _as_utf8(data: Bytes, encoding: str | None, name: str) -> tuple[Bytes, tuple[str, ...]]:
    """Return the text in UTF-8, with a note if its encoding is a guess."""
    used = "utf_8"
    if encoding or np.frombuffer(data, np.uint8).max(initial=0) > 127:  # ASCII is UTF-8 already.
        text, used = _decoded(data[:], encoding, name)
        if codecs.lookup(used).name != "utf-8" or data[:3] == codecs.BOM_UTF8:
            data = text.lstrip("\ufeff").encode(errors="replace")
    if data.find(b"\0", 0, 2**20) >= 0:
        advice = message("If it is UTF-16, set {encoding}", encoding="utf-16-le")
        raise DataError(f"{name} is not {FORMATS}: it holds zero bytes. " + advice)
    is_known = encoding or used.startswith("utf")
    return data, () if is_known else (f"{name} is not Unicode, and was read as {used}; {ENCODING_ADVICE}.",)


def _decoded(data: bytes, encoding: str | None, name: str) -> tuple[str, str]:
    from charset_normalizer import from_bytes

    try:
        if encoding:
            return data.decode(encoding), encoding
        # One character is too few for the library to judge by looks, which would garble a UTF-8 name such as ΔT.
        found = from_bytes(data, 1, 1, cp_isolation=_ENCODINGS)[0]
        return str(found), found.encoding
    except IndexError:
        raise DataError(message("{} is not {}; if it is text, set the option {encoding:bare}", name, FORMATS)) from None
    except (LookupError, TypeError):
        raise DataError(f"unknown encoding {encoding!r}; try utf-8, utf-16, cp1252 or gbk") from None
    except ValueError as error:
        raise DataError(
            message("{} is not {} text ({}); change the option {encoding:bare}", name, encoding, error)
        ) from None


def _from_parquet(data: bytes, source: RowSource, notation: Notation) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    if source.skip:
        raise DataError(message("the option {skip:bare} does not apply to {}, a Parquet file", source.name))
    try:
        # The file holds its strings as codes already, which spares spelling out each cell and hashing it.
        schema = parquet.read_schema(pa.BufferReader(data))
        strings = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        found = parquet.ParquetFile(pa.BufferReader(data), read_dictionary=strings).read()
        found.validate(full=True)
        found = found.select(
            [at for at, name in enumerate(found.column_names) if not name.startswith("__index_level_")]
        )
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{source.name} is a damaged Parquet file: {error}") from None
    return from_object(found, notation, f" of {source.name}", strings)
