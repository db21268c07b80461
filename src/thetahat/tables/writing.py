"""Write a data frame as CSV or Parquet."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from thetahat.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_PARQUET = (".parquet", ".pq")


def write_table(frame: "pd.DataFrame", path_or_stream: str | os.PathLike[str] | IO[Any]) -> None:
    """Write Parquet, TSV or CSV by the suffix, and CSV to a stream. A named index becomes the first columns.

    A file appears whole or not at all.
    """
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    if not isinstance(path_or_stream, str | os.PathLike):
        _write_text(frame, path_or_stream, ",")
        return
    path = Path(path_or_stream).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (*_SEPARATORS, *_PARQUET):
        raise DataError(f"cannot write a table as {suffix}; end the name in .csv, .tsv or .parquet")
    with atomic_path(path) as draft, draft.open("wb") as stream:
        if suffix in _PARQUET:
            frame.to_parquet(stream, index=False)
        else:
            _write_text(frame, stream, _SEPARATORS[suffix])


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path with the same suffix to write to. It takes the place of `path` only if the block ends well.

    A file that is replaced keeps its permissions, and a symbolic link keeps pointing to it.
    """
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():  # A pipe or a device must be written to, not replaced.
            yield given
            return
        final = given.resolve()
        draft = final.with_name(f".thetahat-{os.urandom(6).hex()}{given.suffix}")
        replaces = final.exists()
        draft.touch(0o600 if replaces else 0o666, exist_ok=False)
        try:
            yield draft
            if replaces:
                _copy_permissions(final, draft)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"cannot write {given}: {error.strerror or error}") from None


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy the owner, mode and access list. If the group cannot be kept, the new one gets no access."""
    status, written = old.stat(), new.stat()
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):  # Only root can give a file away.
            os.chown(new, owner, status.st_gid)
            break
    with suppress(PermissionError):  # Some file systems have no modes.
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)
            os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))
        else:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)


def _write_text(frame: "pd.DataFrame", stream: IO[Any], separator: str) -> None:
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_inert))
    safe.to_csv(stream, sep=separator, index=False, header=list(map(_inert, frame.columns)), lineterminator="\n")


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run. A signed number, such as the label -1, is safe."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # A bare return is not quoted, and would start a new row.
    is_number = cell[1:].replace(".", "", 1).isdecimal() and cell[0] in "+-"
    return "'" + cell if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) and not is_number else cell
