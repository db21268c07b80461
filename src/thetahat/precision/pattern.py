"""Where the entries of a precision matrix are kept: those of the band, then its border, then the dense corner."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from thetahat.arrays import Array, distinct_of
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import Value, greater, lesser
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.precision.band import Shape


def filled(keys: Array, width: int, rest: int) -> Array:
    """Return the smallest border that has these entries."""
    if width == 1:
        return distinct_of(keys)
    levels, columns = divmod(distinct_of(keys // (width * rest) * rest + keys % rest), rest)
    return np.sort((levels * width + np.arange(width)[:, None]) * rest + columns, None)


@Procedure
def _find(first: Cells, second: Cells, offsets: Cells, starts: Cells, keys: Cells, found: Cells, *sizes: Value) -> None:
    """`starts` says where each row of a sparse border begins among its `keys`, and is empty for a dense one."""
    (record, lead, rest, border, corner), width, code = sizes, offsets.shape[1], sizes[0].code
    for k in each(found.shape[0]):
        low, high, found[k] = lesser(first[k], second[k]), greater(first[k], second[k]), -1
        key, is_inside = low * rest + (high - lead), (low >= 0) & (high < lead + rest)
        with code.when(is_inside & (high < lead)):
            level, before = high / width, low / width
            offset = offsets[lesser(level - before, offsets.shape[0] - 1), high - level * width, low - before * width]
            found[k] = (offset < 0).select(-1, level * record + offset)
        with code.when(is_inside & (high >= lead)):
            found[k] = key + (low < lead).select(border, corner - lead * rest)
        with code.when(is_inside & (high >= lead) & (low < lead) & (starts.shape[0] > 0)):
            place, count = code.variables(starts[low], starts[low + 1] - starts[low])
            with code.block(repeat=True) as leave:
                leave(count.get() < 2)
                half = count.get() >> 1
                place.set(place.get() + half, keys[place.get() + half] <= key)
                count.add(0 - half)
            found[k] = -1
            with code.when(count.get() > 0):
                found[k] = keys[place.get()].equals(key).select(border + place.get(), -1)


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
    def _tables(self) -> tuple[Array, ...]:
        offsets, (lag, a, b) = np.full((self.depth + 2, self.width, self.width), -1), self.record.T
        offsets[lag, a, b] = np.arange(len(lag))
        offsets[0], keys = self.shape.triangle, np.empty(0, np.int64) if self.border is None else self.border
        starts = keys if self.border is None else keys.searchsorted(np.arange(self.lead + 1) * self.rest)
        return offsets[None], starts[None], keys[None]

    def slots(self, i: Array, j: Array) -> Array:
        """Return where these entries are kept, or -1 for one that is not."""
        found = np.empty(np.broadcast(i, j).shape, np.int64)
        ends = (np.add(x, 0, out=np.empty_like(found)) if x.shape != found.shape else x for x in (i, j))
        sizes = len(self.record), self.lead, self.rest, *(part.start for part in self.parts[1:])
        _find(
            *(np.ascontiguousarray(x, np.int64).reshape(1, -1) for x in ends),
            *self._tables,
            found.reshape(1, -1),
            *sizes,
        )
        return found

    @cached_property
    def diagonal(self) -> Array:
        """The slots of the diagonal."""
        return self.slots(every := np.arange(self.size), every)
