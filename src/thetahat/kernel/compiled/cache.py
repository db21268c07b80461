"""The one owner of compiled code on disk.

An entry is named by a hash of all that it depends on, carries a checksum and is written atomically, so the worst that
the cache can do is to be missed. That also lets any process delete any entry at any time.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs
import scipy
from llvmlite import binding

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Room for thousands of models, whose kernels take 5 to 50 kB.
MOST_BYTES = 100_000_000
# An entry, or the draft of one.
_OURS = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{32})?")
# What this process may still write to each folder before it adds up the files there.
_allowance: dict[Path, int] = {}


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def source_hash(folder: Path) -> str:
    return _hash(*(path.read_bytes() for path in sorted(folder.glob("*.py"))))


@cache
def processor() -> tuple[str, str]:
    """LLVM's name for this processor, and its list of features."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _path(key: tuple[object, ...]) -> Path:
    root = os.environ.get("THETAHAT_CACHE_DIR") or platformdirs.user_cache_dir("thetahat", appauthor=False)
    versions = sys.version, llvmlite.__version__, np.__version__, scipy.__version__
    return Path(root, "thetahat-compiled", _hash(source_hash(Path(__file__).parent), versions, processor(), *key))


def load(*key: object) -> bytes | None:
    """What was stored under `key`, if it is still there and intact."""
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # Many file systems keep no time of access.
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == hashlib.sha256(content).digest() else None


def store(content: bytes, *key: object) -> None:
    """Keep `content` under `key`, if the cache can be written."""
    path = _path(key)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            size = draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        left = _allowance.get(path.parent, 0) - size
        _allowance[path.parent] = left if left >= 0 else _trim(path.parent)


def _trim(folder: Path) -> int:
    """Delete the least recently used entries, and return the bytes that may be added before the next look.

    Listing a full cache takes as long as compiling a kernel, so a tenth is kept free, in shares for ten processes.
    """
    entries = []
    with os.scandir(folder) as listing:
        for entry in listing:
            with suppress(OSError):
                if _OURS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > 0.9 * MOST_BYTES:
            with suppress(OSError):  # Another process came first or, on Windows, is reading it.
                os.unlink(path)
    return MOST_BYTES // 100
