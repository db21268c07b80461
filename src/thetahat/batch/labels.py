"""What each series is called, and the key of its random numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

# Odd, so that folding in a further column loses no bits of the earlier ones.
_FOLD = np.uint64(0x9E3779B97F4A7C15)


def _mixed(keys: Array) -> Array:
    """Return the output of SplitMix64 (Steele, Lea and Flood 2014), in which each bit depends on all of the key's."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ keys >> shift) * np.uint64(factor)
    return keys


def hashed(texts: Sequence[str]) -> Array:
    """Return a key for each text, from the sum of a hash of each character with its place. A zero ends each text."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    characters = np.frombuffer("\0".join([*texts, ""]).encode("utf-32-le", "surrogatepass"), "<u4")
    starts = sizes.cumsum() - sizes
    places = np.arange(1, len(characters) + 1) - starts.repeat(sizes)
    return _mixed(np.add.reduceat(_mixed((places << 32 | characters).astype(np.uint64)), starts))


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
