"""What each series is called, and the key of its random numbers."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

# Odd, so that folding in a further column loses no bits of the earlier ones.
_FOLD = np.uint64(0x9E3779B97F4A7C15)


def hashed(texts: Iterable[str]) -> Array:
    digests, empty = [], blake2b(digest_size=8)
    for text in texts:
        own = empty.copy()  # Which takes half as long as making a new one.
        own.update(text.encode("utf-8", "replace"))
        digests.append(own.digest())
    return np.frombuffer(b"".join(digests), "<u8")


def streams_of(keys: Iterable[Array], codes: Iterable[Array]) -> Array:
    """Return each series' random stream from the keys of its levels, so that its position makes no difference."""
    streams = np.zeros(1, np.uint64)
    for own, places in zip(keys, codes, strict=True):
        streams = streams * _FOLD + own.astype(np.uint64)[places]
    return streams


@dataclass(frozen=True, eq=False)
class Labels:
    """For each column or dimension, its distinct values and each series' code among them.

    On a grid, the series run through `shape` in C order, and `coordinates` are the grid's own, for xarray.
    """

    names: tuple[str, ...]
    levels: tuple[Any, ...]
    codes: tuple[Array, ...]
    streams: Array
    shape: tuple[int, ...] | None = None
    coordinates: Any = None

    def __len__(self) -> int:
        return len(self.streams)

    @cached_property
    def index(self) -> pd.Index:
        import pandas as pd

        if len(self.names) == 1:
            return pd.Index(self.levels[0], name=self.names[0], tupleize_cols=False).take(self.codes[0])
        return pd.MultiIndex(self.levels, self.codes, names=self.names, verify_integrity=False)

    def position(self, label: Any) -> int:
        import pandas as pd

        try:
            found = self.index.get_loc(label)
        except (KeyError, TypeError, pd.errors.InvalidIndexError):
            found = None
        if not isinstance(found, int | np.integer):
            raise KeyError(f"no series is labelled {label!r}; the first label is {self.label(0)!r}")
        return int(found)

    def __contains__(self, label: object) -> bool:
        with suppress(KeyError):
            return self.position(label) >= 0
        return False

    def label(self, position: int) -> Any:
        return self.index[position : position + 1].tolist()[0]

    def text(self, position: int) -> str:
        label = self.label(position)
        return ", ".join(map(str, label)) if len(self.names) > 1 else str(label)
