"""The levels of flat coefficients as small independent blocks, such as each site's intercept and slope."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array, spans

_WIDEST = 16  # The solver's code is unrolled within a block, and grows as the cube of its width.
Use = tuple[Expr, Array]  # A coefficient, and the element of it that each row has.


@dataclass(frozen=True)
class Nesting:
    """`count` blocks of one `width`, in which each coefficient's elements have their `places`. Some stay empty."""

    places: dict[Expr, Array]
    count: int
    width: int

    @property
    def size(self) -> int:
        return sum(map(len, self.places.values()))

    @property
    def padding(self) -> Array:
        return np.delete(np.arange(self.count * self.width), np.concatenate([*self.places.values()]))


def _blocks(sizes: dict[Expr, int], pairs: list[tuple[Use, Use]]) -> Nesting:
    parts = dict(zip(sizes, spans(sizes.values()), strict=True))
    ends = [[parts[x].start + codes for x, codes in pair] for pair in pairs if all(x in parts for x, _ in pair)]
    blocks = np.arange(total := sum(sizes.values()))
    if ends:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        rows, columns = np.hstack(ends)
        joins = sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), (total, total))
        blocks = connected_components(joins, directed=False)[1]
    order, widths, places = blocks.argsort(stable=True), np.bincount(blocks), np.empty(total, np.int64)
    places[order] = np.arange(total) + (np.arange(len(widths)) * widths.max() - widths.cumsum() + widths).repeat(widths)
    return Nesting({each: places[part] for each, part in parts.items()}, len(widths), int(widths.max()))


def nesting_of(sizes: dict[Expr, int], pairs: list[tuple[Use, Use]]) -> Nesting:
    """Return the blocks of as many coefficients as keep them small, the largest first. The `pairs` meet in the rows."""
    found = Nesting({}, 0, 1)
    for each in sorted(sizes, key=lambda each: -sizes[each]):
        # A block that is crossed with another has more of its levels than it can hold.
        if sizes[each] * _WIDEST >= found.count:
            wider = _blocks({x: sizes[x] for x in (*found.places, each)}, pairs)
            found = wider if wider.width <= _WIDEST else found
    return found
