"""The labels of levels that are times or points. There may be millions, so they are spelled only when asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Array


def spelled(column: Array) -> list[str]:
    if column.dtype.kind == "M":
        return list(np.datetime_as_string(column, unit="auto").tolist())
    return [f"{each:.15g}" for each in (column + 0).tolist()] if column.dtype.kind == "f" else column.tolist()


@dataclass(frozen=True, eq=False)
class Labels(Sequence[str]):
    """Each label joins one element of each of the `columns`: numbers, dates or texts."""

    columns: tuple[Array, ...]

    @cached_property
    def _texts(self) -> tuple[str, ...]:
        return tuple(map(":".join, zip(*map(spelled, self.columns), strict=True)))

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: Any) -> Any:
        return self._texts[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)
