"""The unit of work: some series with their rows, and what to do with them. Both are plain data, and can travel."""

from __future__ import annotations

import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch.codes import checked_by_series
from thetahat.errors import DataError, printable
from thetahat.estimators import ESTIMATORS
from thetahat.estimators.base import Options
from thetahat.estimators.strategies import Estimator
from thetahat.families import FAMILIES
from thetahat.families.base import Family
from thetahat.messages import Message
from thetahat.model.data.binding import RowOptions
from thetahat.model.spec import ModelSource
from thetahat.tables import Table
from thetahat.tables.cells import Notation
from thetahat.tables.columns import Column, TypedColumn
from thetahat.threads import serial_blas

Locate = Callable[[int], str]
# A worker cannot say where a row lies in the user's file, so its messages carry the row's number between two marks.
# Unicode reserves this one for a program's own use.
marked: Locate = "\ufdd0{}\ufdd0".format
_MARKED = re.compile("\ufdd0([0-9]+)\ufdd0")
# The expression graph and the compiler belong to the process, and Dask's workers may have several threads.
_ONE_AT_A_TIME = threading.RLock()


def located(text: str, locate: Locate) -> str:
    """Return a worker's message with its rows named, and safe to print."""
    name_rows = partial(_MARKED.sub, lambda match: locate(int(match[1])))
    parts = [name_rows(part) if isinstance(part, str) else part for part in Message(text).parts]
    return printable(Message(*parts) if len(parts) > 1 else str(*parts), keep="\n")


def names_a_row(text: str) -> bool:
    return bool(_MARKED.search(text))


def cells_of(column: Column) -> list[Array]:
    """Return arrays along the rows, which are equal in two rows only if the column's cells are."""
    if isinstance(column, TypedColumn):
        return [column.values] if column.missing is None else [column.values, column.missing]
    return [column.levels()[0]]


def changed() -> DataError:
    return DataError("the data have been changed since they were fitted; fit them again")


@dataclass(frozen=True)
class Part:
    """The series' rows lie one after another. `origins` numbers each row in the user's data.

    If the rows were sorted within their series, `given_order` puts them back as they came. The `origins` are not
    `settled` if another reading of the data might give others.
    """

    columns: dict[str, Column]
    sizes: Array
    origins: Array
    streams: Array
    given_order: Array | None = None
    settled: bool = True

    @classmethod
    def of(cls, table: Table, names: tuple[str, ...], sizes: Array, origins: Array, streams: Array) -> Part:
        return cls({name: checked_by_series(table, name, sizes) for name in names}, sizes, origins, streams)

    def fingerprint(self) -> int:
        """Return a checksum of every cell. The rows are read again for each query, and may have changed meanwhile."""
        found = zlib.crc32(self.sizes.tobytes(), self.settled)
        for column in self.columns.values():
            for cells in cells_of(column):
                found = zlib.crc32(np.ascontiguousarray(cells).view(np.uint8).data, found)
            if not isinstance(column, TypedColumn):
                found = zlib.crc32(ascii(column.levels()[1]).encode(), found)
        return found

    @property
    def places(self) -> Array:
        """Each row's place in the record, which shows the gaps in its series. If that is unknown, there are none."""
        return self.origins if self.settled else np.arange(len(self.origins))

    def as_given(self) -> Part:
        if (rows := self.given_order) is None:
            return self
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, origins=self.origins[rows], given_order=None)

    def table(self, locate: Locate) -> Table:
        makers = {name: partial(self.columns.__getitem__, name) for name in self.columns}
        return Table(makers, len(self.origins), lambda row: locate(self.origins[row]), Notation())


def _registered() -> tuple[type[Family], ...]:
    return tuple(each for each in FAMILIES.values() if not each.__module__.startswith("thetahat."))


@dataclass(frozen=True)
class Job:
    """What to do with each part. `call` holds the user's keywords, and `families` those that the user registered.

    A series' draws are kept if they come to no more numbers than `draws_to_keep`.
    """

    source: ModelSource
    rows: RowOptions
    options: Options
    method: str
    call: dict[str, Any]
    draws_to_keep: float = 0
    families: tuple[type[Family], ...] = field(default_factory=_registered)

    @property
    def estimator(self) -> Estimator:
        return ESTIMATORS[self.method]

    @property
    def samples(self) -> bool:
        return "draws" in self.estimator.options


@contextmanager
def at_work(families: tuple[type[Family], ...] = ()) -> Iterator[None]:
    """Make this process compute as the user's own would."""
    with _ONE_AT_A_TIME, serial_blas():
        for family in families:
            FAMILIES[family.name] = family
        yield
