"""Where the entries of a precision matrix are kept: those of the band, then its border, then the dense corner."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import Value, greater, lesser
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.precision.band import Shape

if TYPE_CHECKING:
    from thetahat.precision.tree import Tree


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
    all, and in any other the rows of one level have the same columns. Beside such a border, the remainder may have an
    `inner` pattern, and is otherwise dense. A `tree` adds its own precision to a band with no depth, and the entries
    then end with its shapes.
    """

    shape: Shape
    count: int
    depth: int
    signs: Array
    border: Array | None = None
    inner: Pattern | None = None
    tree: Tree | None = None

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
        if self.border is None:
            return self.inner is None
        counts = np.bincount(border // self.rest, minlength=self.lead).reshape(-1, self.width)
        if self.depth or np.ptp(counts, axis=1).any():
            return False
        inner = self.inner
        return inner is None or (inner.size == self.rest and inner.is_valid and bool((self.fills >= 0).all()))

    @property
    def dense_size(self) -> int:
        """The size of the last remainder."""
        return self.inner.dense_size if self.inner else self.rest

    @cached_property
    def neighbours(self) -> tuple[Array, Array]:
        """Where each level begins in a list of the columns of a sparse border that it is joined to, and that list."""
        assert self.border is not None
        rows, columns = divmod(self.border, self.rest)
        first = rows % self.width == 0
        return rows[first].searchsorted(np.arange(self.count + 1) * self.width), columns[first]

    @cached_property
    def fills(self) -> Array:
        """The inner slots of each level's neighbours in the inner bands: each with itself and those after it."""
        starts, columns = self.neighbours
        if self.inner is None:
            return columns[:0]
        firsts = np.flatnonzero(columns < self.rest - self.dense_size)
        counts = starts[starts.searchsorted(firsts, "right")] - firsts
        seconds = np.arange(counts.sum()) + (firsts + counts - counts.cumsum()).repeat(counts)
        return self.inner.slots(columns[firsts].repeat(counts), columns[seconds])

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
        return (
            slice(band),
            slice(band, border),
            slice(border, border + (self.inner.length if self.inner else self.rest**2)),
        )

    def split(self, entries: Array) -> tuple[Array, Array, Array]:
        """Return views of some matrices' entries: each level's record, the border, and the remainder."""
        (band, border, corner), count = (entries[:, part] for part in self.parts), len(entries)
        corner = corner if self.inner else corner.reshape(count, self.rest, self.rest)
        return band.reshape(count, self.count, len(self.record)), border, corner

    @property
    def length(self) -> int:
        return int(self.parts[2].stop + (self.tree.parts[-1].stop if self.tree else 0))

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
        if self.inner and (beyond := found >= self.parts[2].start).any():
            inner = self.inner.slots(*divmod(found[beyond] - self.parts[2].start, self.rest))
            found[beyond] = np.where(inner < 0, -1, self.parts[2].start + inner)
        return found

    @property
    def ends(self) -> Array:
        """The row and the column of each slot. Those in use have 0 <= row <= column."""
        (lag, a, b), levels = self.record.T, np.arange(self.count)[:, None]
        band = (levels - lag) * self.width + np.where(lag, b, a), levels * self.width + np.where(lag, a, b)
        row, column = divmod(np.arange(self.lead * self.rest) if self.border is None else self.border, self.rest or 1)
        corner = self.inner.ends if self.inner else np.indices((self.rest,) * 2).reshape(2, -1)
        return np.hstack([np.reshape(band, (2, -1)), [row, column + self.lead], corner + self.lead])

    @cached_property
    def diagonal(self) -> Array:
        """The slots of the diagonal."""
        return self.slots(every := np.arange(self.size), every)
