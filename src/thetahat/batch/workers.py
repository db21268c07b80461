"""Share tasks between this process and others on the same machine.

The estimators' Python holds the interpreter's lock, so more cores take more processes. These are slow to start, so
this one sets to work at once, and starts them only when the job proves long.
"""

from __future__ import annotations

import atexit
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from queue import SimpleQueue
from typing import Any

Task = Callable[[], Any]

# Workers start when the work left promises to last this many seconds: twice what a new one needs to start,
# or a tenth of that if the last job's are still running.
_WORTH_STARTING, _WORTH_SHARING = 1.0, 0.1
_POLL_SECONDS, _IDLE_SECONDS = 0.02, 60
_last_shared = -float("inf")


def _prepare() -> None:
    # Ctrl-C reaches every process of the terminal. The parent answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in ("batch.asking", "kernel.compiled.kernel"):
        import_module(f"thetahat.{name}")


@lru_cache(maxsize=1)
def _pool(workers: int) -> Any:
    """Return a pool that is kept for the next job. Loky's workers need no `__main__` guard in the user's script."""
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, initializer=_prepare)


# If a pool is collected after Python has torn down its modules, loky prints a traceback.
atexit.register(_pool.cache_clear)


class _Dispatcher:
    """Threads that hand waiting tasks to worker processes. A task that a worker fails to finish comes back as None."""

    def __init__(self, task: Callable[[int], Task], count: int, workers: int) -> None:
        self.task, self.count, self.workers = task, count, workers
        self.waiting = deque(range(count))
        self.finished: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self.over = threading.Event()
        self.pool: Any = None

    def take(self, leaving: int = 0) -> int | None:
        with suppress(IndexError):
            return self.waiting.popleft() if len(self.waiting) > leaving else None
        return None

    def start_when_worthwhile(self) -> None:
        began = time.monotonic()
        enough = _WORTH_SHARING if began - _last_shared < _IDLE_SECONDS else _WORTH_STARTING
        while not self.over.wait(_POLL_SECONDS):
            spent, left = time.monotonic() - began, len(self.waiting)
            if spent > enough / 5 and spent * left / max(self.count - left, 1) > enough:
                self.pool = _pool(self.workers)
                # A second thread keeps a task ready for each worker, until that would leave other cores idle.
                for leaving in (0, 2 * self.workers + 2) * self.workers:
                    threading.Thread(target=self._serve, args=(leaving,), daemon=True).start()
                return

    def _serve(self, leaving: int) -> None:
        global _last_shared
        number = None
        try:
            self.pool.submit(int).result()
            while (number := self.take(leaving)) is not None:
                self.finished.put((number, self.pool.submit(self.task(number)).result()))
                _last_shared = time.monotonic()
        except Exception:  # Whatever went wrong, the parent does the task itself, and meets any real error there.
            _pool.cache_clear()
            if number is not None:
                self.finished.put((number, None))


def share(task: Callable[[int], Task], count: int, cores: int) -> Generator[tuple[int, Any]]:
    """Yield each task's number and result as it ends. Closing this early stops the workers."""
    dispatcher = _Dispatcher(task, count, min(cores, count) - 1)
    if dispatcher.workers > 0:
        threading.Thread(target=dispatcher.start_when_worthwhile, daemon=True).start()
    left = count
    try:
        while left:
            number, found = dispatcher.take() if dispatcher.finished.empty() else None, None
            if number is None:
                number, found = dispatcher.finished.get()
            yield number, task(number)() if found is None else found
            left -= 1
    finally:
        dispatcher.over.set()
        dispatcher.waiting.clear()
        if left and dispatcher.pool is not None:
            _pool.cache_clear()
            dispatcher.pool.shutdown(wait=False, kill_workers=True)
