"""How many threads to use, and what they share."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def made_once(function: Callable[..., T]) -> Callable[..., T]:
    """Cache a function that loads machine code. Under a plain cache, a second thread could free the first one's."""
    lock, cached = threading.RLock(), cache(function)

    def locked(*args: Any) -> T:
        with lock:
            return cached(*args)

    return locked


@cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Keep linear algebra on one thread. Its rounding depends on their number, and idle ones spin against ours."""
    return _pools().limit(limits=1, user_api="blas")
