"""The one owner of compiled code on disk.

Numba's own cache serves stale code after a helper changes, and raises on a damaged file or an unwritable folder. Here
an entry is named by a hash of all that it depends on, carries a checksum and is written atomically, so the worst that
a cache can do is to be missed.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs
import scipy
from llvmlite import binding

from thetahat import progress

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _source_hash(folder: Path) -> str:
    return _hash(*(path.read_bytes() for path in sorted(folder.glob("*.py"))))


@cache
def processor() -> tuple[str, str]:
    """LLVM's name for this processor, and its list of features."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _path(key: tuple[object, ...]) -> Path:
    root = os.environ.get("THETAHAT_CACHE_DIR") or platformdirs.user_cache_dir("thetahat", appauthor=False)
    versions = sys.version, llvmlite.__version__, np.__version__, scipy.__version__
    return Path(root, _hash(_source_hash(Path(__file__).parent), versions, processor()), _hash(*key))


def load(*key: object) -> bytes | None:
    """What was stored under `key`, if it is still there and intact."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == hashlib.sha256(content).digest() else None


def store(content: bytes, *key: object) -> None:
    """Keep `content` under `key`, if the cache can be written."""
    path = _path(key)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _dispatcher(function: Callable[..., Any], signature: Any) -> Any:
    import numba
    from numba.core import compiler, compiler_lock, serialize

    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    source = _source_hash(Path(inspect.getfile(function)).parent)
    context = dispatcher.targetctx
    settings = numba.__version__, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK
    key = function.__module__, function.__qualname__, str(signature), source, settings
    if (stored := load(*key)) is not None:
        with compiler_lock.global_compiler_lock:
            context.refresh()
            result = compiler.CompileResult._rebuild(context, *pickle.loads(stored))
            context.insert_user_function(result.entry_point, result.fndesc, [result.library])
            dispatcher.add_overload(result)
    else:
        with progress.notice(f"Compiling {function.__name__.strip('_').replace('_', ' ')} (first use only)"):
            dispatcher.compile(signature)
        (result,) = dispatcher.overloads.values()
        # Code that holds an address of this process would crash the next one.
        if not result.library.has_dynamic_globals:
            store(serialize.dumps(result._reduce()), *key)
    dispatcher.disable_compile()
    return dispatcher


class Cached:
    def __init__(self, function: Callable[..., Any], signature: Any) -> None:
        update_wrapper(self, function)
        self._recipe, self._lock = (function, signature), threading.Lock()
        self._dispatcher: Any = None

    def _compiled(self) -> Any:
        with self._lock:
            if self._dispatcher is None:
                self._dispatcher = _dispatcher(*self._recipe)
        return self._dispatcher

    def __call__(self, *args: Any) -> Any:
        return (self._dispatcher or self._compiled())(*args)


def cached(signature: Any) -> Callable[[Callable[..., Any]], Cached]:
    """Compile a function with Numba at its first call, for one signature, or load it from an earlier run.

    It runs without the GIL, and divides as NumPy does. Call it from Python only. Its helpers are plain `numba.njit`
    functions, from its own folder or this one: a change anywhere else goes unnoticed.
    """
    return lambda function: Cached(function, signature)
