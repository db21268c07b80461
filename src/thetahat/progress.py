"""Progress on standard error, for work that turns out to be long. Silent under a pipe."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from thetahat.errors import printable

_PATIENCE_SECONDS = 0.5
_bar_shown = ContextVar("bar_shown", default=False)


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def _bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True, force_jupyter=False, force_terminal=True)
    token = _bar_shown.set(True)
    try:
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
            row = display.add_task(printable(description), total=total)
            yield lambda done: display.update(row, completed=done)
    finally:
        _bar_shown.reset(token)


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. A bar appears once the work has lasted half a second."""
    began, done = time.monotonic(), 0.0
    update: Callable[[float], None] | None = None
    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal done, update
            done += amount
            if update:
                update(done)
            elif time.monotonic() - began > _PATIENCE_SECONDS and _watched() and not _bar_shown.get():
                update = stack.enter_context(_bar(description, total))

        yield advance


@contextmanager
def notice(description: str) -> Iterator[None]:
    """Announce at once a slow step that cannot report its own progress, such as compiling."""
    with ExitStack() as stack:
        if _watched() and not _bar_shown.get():
            stack.enter_context(_bar(description, None))
        yield
