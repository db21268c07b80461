"""The container of a saved result: a zip of one JSON manifest and the `.npy` arrays that it refers to."""

from __future__ import annotations

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from thetahat import __version__
from thetahat.arrays import Array
from thetahat.errors import DataError, Error
from thetahat.messages import Message, Option
from thetahat.tables.writing import atomic_path

FORMAT, VERSION = "thetahat", 1
_MANIFEST = "manifest.json"
_MOST_BYTES = 32 * 2**30  # A judgement: room for any real result, yet a bound on what a damaged file can ask for.
# Arrays are stored as they are and a manifest shrinks about tenfold, so a file that unpacks to far more is not ours.
_MOST_GROWTH, _ALWAYS_ALLOWED = 200, 2**26


def _encoded(value: Any, keep: Callable[[Array], str], messages: dict[str, Any]) -> Any:
    """Return the value as JSON, in which an object with one key that starts with `$` stands for any other type.

    A message is plain text there, and its parts go into `messages` if it names an option.
    """
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf":
        return {"$array": keep(value)}
    if isinstance(value, np.ndarray | np.generic):
        return _encoded(value.tolist(), keep, messages)
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$number": str(value)}
    if isinstance(value, Mapping):
        return {_escaped(str(key)): _encoded(each, keep, messages) for key, each in value.items()}
    if isinstance(value, list | tuple | range | Set):
        return [each if type(each) is str else _encoded(each, keep, messages) for each in value]
    if isinstance(value, Message) and any(isinstance(part, Option) for part in value.parts):
        messages[value] = _encoded(value.parts, keep, messages)
    if value is None or isinstance(value, str | int):
        return value
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _escaped(key: str) -> str:
    return "$" + key if key.startswith("$") else key


def write_archive(contents: Mapping[str, Any], path: str | os.PathLike[str]) -> Path:
    """Write the contents to a new archive. A Python object, such as a function, is recorded by its name alone."""
    names: dict[tuple[str, tuple[int, ...], bytes], str] = {}
    with atomic_path(path) as draft, zipfile.ZipFile(draft, "w") as archive:

        def keep(array: Array) -> str:
            """Equal arrays, such as the column that all the candidates of a ranking fit, are written once."""
            key = array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()
            if key not in names:
                names[key] = f"arrays/{len(names)}.npy"
                with archive.open(names[key], "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
            return names[key]

        messages: dict[str, Any] = {}
        manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__, "messages": messages}
        text = json.dumps(manifest | _encoded(contents, keep, messages), allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
    return Path(path).expanduser()


def _decoded(manifest: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    @cache
    def array(name: str) -> Array:
        with archive.open(name) as member:
            found: Array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # Reading to the end also verifies the checksum.
                raise ValueError(f"{name} is longer than its header says")
        return found

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [messages.get(each, each) if type(each) is str else decoded(each) for each in value]
        if not isinstance(value, dict):
            return messages.get(value, value)
        if "$number" in value:
            return float(value["$number"])
        if "$array" in value:
            return array(value["$array"])
        return {key.removeprefix("$"): decoded(each) for key, each in value.items()}

    messages: dict[str, Message] = {}
    for text, parts in manifest.pop("messages", {}).items():
        messages[text] = Message(*(each if isinstance(each, str) else Option(*decoded(each)) for each in parts))
    return decoded(manifest)


def _manifest(archive: zipfile.ZipFile, size: int) -> dict[str, Any]:
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > (most := min(_MOST_BYTES, max(_ALWAYS_ALLOWED, _MOST_GROWTH * size))):
        raise DataError(f"it would unpack to {unpacked:,} bytes, and the limit for a file of its size is {most:,}")
    manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise DataError("it is not a result that thetahat saved")
    if manifest["version"] > VERSION:
        raise DataError(
            f"it has format {manifest['version']}, from thetahat {manifest.get('written_by')}, and this release "
            f"reads formats up to {VERSION}; upgrade thetahat"
        )
    return manifest


@contextmanager
def read_archive(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield the contents. An exception in the block means that they are not what the format promises."""
    path = Path(path).expanduser()
    try:
        stream = path.open("rb")
    except OSError as error:
        raise DataError(f"cannot open {path}: {error.strerror}") from None
    with stream:
        if not zipfile.is_zipfile(stream):
            raise DataError(f"cannot open {path}: it is not a result that thetahat saved, or it was cut short")
        try:
            with zipfile.ZipFile(stream) as archive:
                yield _decoded(_manifest(archive, path.stat().st_size), archive)
        except Error as error:
            raise DataError(f"cannot open {path}: {error}") from None
        except Exception as error:  # The zip, JSON and array readers each have errors of their own.
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise DataError(f"cannot open {path}: it is damaged ({cause}); save the result again") from error
