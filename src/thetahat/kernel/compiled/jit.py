"""Compile a function with Numba, by way of our cache.

Numba's own cache serves stale code after a helper changes, and raises on a damaged file or an unwritable folder. So it
only ever sees a temporary folder, whose files are one entry of ours.
"""

from __future__ import annotations

import inspect
import io
import threading
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import update_wrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba

from thetahat import progress
from thetahat.kernel.compiled import cache

_OPTIONS = {"nogil": True, "error_model": "numpy"}
# For helpers that allocate nothing, where counting references to array views would cost more than the arithmetic.
scalar = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
_setting = threading.Lock()


def _caching_in(folder: str, function: Callable[..., Any]) -> Any:
    """A dispatcher whose cache is `folder`. Numba reads the setting once, as it makes the dispatcher."""
    with _setting:
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
        try:
            dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
        finally:
            numba.config.CACHE_DIR = usual
    if not Path(dispatcher.stats.cache_path).is_relative_to(folder):
        raise RuntimeError("the user has told Numba to look elsewhere")
    return dispatcher


def _packed(folder: str) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in Path(folder).rglob("*"):
            archive.write(path, path.relative_to(folder))
    return content.getvalue()


def _dispatcher(function: Callable[..., Any], signature: Any) -> Any:
    source = Path(inspect.getfile(function))
    settings = numba.__version__, numba.config.BOUNDSCHECK
    key = str(source), function.__qualname__, str(signature), cache.source_hash(source.parent), settings
    stored = cache.load(*key)
    notice = f"Compiling {function.__name__.strip('_').replace('_', ' ')} (first use only)"
    with ExitStack() as stack, suppress(OSError, RuntimeError):
        folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        if stored:
            zipfile.ZipFile(io.BytesIO(stored)).extractall(folder)
        dispatcher = _caching_in(folder, function)
        with nullcontext() if stored else progress.notice(notice):
            dispatcher.compile(signature)
        if not dispatcher.stats.cache_hits:
            cache.store(_packed(folder), *key)
        dispatcher.disable_compile()
        return dispatcher
    # With no temporary folder to use, it is compiled for this process alone.
    with progress.notice(notice):
        return numba.njit([signature], **_OPTIONS)(function)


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
