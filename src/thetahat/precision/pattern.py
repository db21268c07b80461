"""Where the entries of a precision matrix are kept: those of the band, then its border, then the dense corner."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from thetahat.arrays import Array
from thetahat.precision.band import Shape


def _distinct(keys: Array) -> Array:
    keys = np.sort(keys)
    return np.asarray(keys[np.diff(keys, prepend=-1) > 0])


def filled(keys: Array, width: int, rest: int) -> Array:
    """Return the smallest border that has these entries."""
    if width == 1:
        return _distinct(keys)
    levels, columns = divmod(_distinct(keys // (width * rest) * rest + keys % rest), rest)
    return np.sort((levels * width + np.arange(width)[:, None]) * rest + columns, None)


@dataclass(frozen=True, eq=False)
class Pattern:
    """A matrix that begins with a band of `count` levels, `depth` lags deep.

    `signs` are -1 for a multiplier, 0 for an element that is maximised over, and otherwise 1. `border` lists the
    entries that join the band to the rest, as row × rest + column, or is None if all are kept. A band with depth keeps
    all, and in any other the rows of one level have the same columns.
    """

    shape: Shape
    count: int
    depth: int
    signs: Array
    border: Array | None = None

    @property
    def size(self) -> int:
        return len(self.signs)

    @property
    def width(self) -> int:
        return self.shape.width

    @property
    def lead(self) -> int:
        return self.count * self.width

    @property
    def rest(self) -> int:
        return self.size - self.lead

    @property
    def is_valid(self) -> bool:
        """Whether the parts fit together, which compiled code does not check."""
        shape, border = self.shape, np.empty(0, int) if self.border is None else self.border
        elements = {*shape.later, *shape.earlier, *(k for pair in shape.pairs for k in pair)}
        fills = self.depth < 2 or {*shape.earlier} <= {*shape.later}
        inside = (np.diff(border, prepend=-1, append=self.lead * self.rest) > 0).all()
        sizes = 0 < self.width <= self.size and self.rest >= 0 and 0 <= self.depth <= self.count
        if not (sizes and inside and fills and elements <= {*range(self.width)}):
            return False
        return self.border is None or (not self.depth and np.array_equal(filled(border, self.width, self.rest), border))

    @cached_property
    def neighbours(self) -> tuple[Array, Array]:
        """Where each level begins in a list of the columns of a sparse border that it is joined to, and that list."""
        assert self.border is not None
        rows, columns = divmod(self.border, self.rest)
        first = rows % self.width == 0
        return rows[first].searchsorted(np.arange(self.count + 1) * self.width), columns[first]

    @cached_property
    def multipliers(self) -> int:
        return int((self.signs < 0).sum())

    @cached_property
    def runs(self) -> tuple[tuple[int, int], ...]:
        return tuple((len([*run]), sign) for sign, run in groupby(self.signs[self.lead :].tolist()))

    @cached_property
    def record(self) -> Array:
        """The lag, the element and the earlier level's element of each entry in a level's record."""
        own = ((0, a, b) for a in range(self.width) for b in range(a, self.width))
        joints = ((k + 1, a, b) for k in range(self.depth) for a in self.shape.later for b in self.shape.earlier)
        return np.array([*own, *joints])

    @cached_property
    def parts(self) -> tuple[slice, slice, slice]:
        band = self.count * len(self.record)
        border = band + (self.lead * self.rest if self.border is None else len(self.border))
        return slice(band), slice(band, border), slice(border, border + self.rest**2)

    def split(self, entries: Array) -> tuple[Array, Array, Array]:
        """Return views of some matrices' entries: each level's record, the border, and the corner."""
        (band, border, corner), count = (entries[:, part] for part in self.parts), len(entries)
        return band.reshape(count, self.count, len(self.record)), border, corner.reshape(count, self.rest, self.rest)

    @property
    def length(self) -> int:
        return int(self.parts[2].stop)

    @cached_property
    def _offsets(self) -> Array:
        found, (lag, a, b) = np.full((self.depth + 2, self.width, self.width), -1), self.record.T
        found[lag, a, b] = np.arange(len(lag))
        found[0] = self.shape.triangle
        return found

    def in_band(self, later: Array, earlier: Array) -> Array:
        """Return the slots of entries whose ends both lie in the band, or -1 for one that it does not hold."""
        (level, a), (before, b) = divmod(later, self.width), divmod(earlier, self.width)
        offsets = self._offsets[np.minimum(level - before, self.depth + 1), a, b]
        return np.where(offsets < 0, -1, level * len(self.record) + offsets)

    def slots(self, i: Array, j: Array) -> Array:
        """Return where these entries are kept. Either all the elements of an argument lie in the band, or none does."""
        low, high = np.minimum(i, j), np.maximum(i, j)
        if high.flat[0] < self.lead:
            return self.in_band(high, low)
        keys = low * self.rest + (high - self.lead)
        if low.flat[0] >= self.lead:
            return np.asarray(keys + (self.parts[2].start - self.lead * self.rest))
        return np.asarray(self.parts[1].start + (keys if self.border is None else self.border.searchsorted(keys)))

    @cached_property
    def diagonal(self) -> Array:
        """The slots of the diagonal."""
        return np.concatenate([self.slots(x, x) for x in np.split(np.arange(self.size), [self.lead]) if x.size])
