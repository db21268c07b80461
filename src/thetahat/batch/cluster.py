"""Run tasks on Dask."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from thetahat.batch.workers import Task
from thetahat.errors import ModelError, to_install
from thetahat.messages import message
from thetahat.options import must_be

_CONNECT_SECONDS = 10


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise ModelError(message("{client} needs Dask; {}", to_install("dask"))) from None
    return distributed


def check_client(client: Any) -> None:
    if not isinstance(client, str | _distributed().Client):
        raise ModelError(must_be("client", "a dask.distributed.Client or its scheduler's address", client))
    if not is_open(client):
        raise ModelError("this Dask client is closed")


def is_open(client: Any) -> bool:
    return isinstance(client, str) or (client is not None and client.status == "running")


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    if not isinstance(client, str):
        yield client
        return
    try:
        own = _distributed().Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot reach a Dask scheduler at {client}: {error}") from None
    with own:
        yield own


def _as_they_end(client: Any, futures: Iterator[Any], most: int) -> Generator[tuple[int, Any]]:
    """Yield numbers and results as they end, with at most `most` futures out. Closing this cancels the rest."""
    numbered = ((future, number) for number, future in enumerate(futures))
    out = dict(islice(numbered, most))
    ending = _distributed().as_completed(out, loop=client.loop)
    try:
        for future in ending:
            yield out.pop(future), future.result()
            for following, number in islice(numbered, 1):
                out[following] = number
                ending.add(following)
    finally:
        if out:
            client.cancel(list(out))


def submit(client: Any, task: Callable[[int], Task], count: int) -> Generator[tuple[int, Any]]:
    """Run tasks on a cluster. Each carries its own data, so it can be handed out again if its worker dies."""
    with _connected(client) as connected:
        futures = (connected.submit(task(number), pure=False) for number in range(count))
        yield from _as_they_end(connected, futures, 4 * max(sum(connected.nthreads().values()), 4))


def compute(client: Any, delayed: Sequence[Any]) -> Generator[tuple[int, Any]]:
    """Yield the number and result of each delayed object; with no client, from Dask's default scheduler."""
    if client is None:
        import dask

        yield from enumerate(dask.compute(*delayed))
        return
    with _connected(client) as connected:
        yield from _as_they_end(connected, iter(connected.compute(list(delayed))), len(delayed))


def gather(client: Any, delayed: Sequence[Any]) -> list[Any]:
    """Return the results of `compute` in their order."""
    return [found for _, found in sorted(compute(client, delayed), key=lambda pair: pair[0])]
