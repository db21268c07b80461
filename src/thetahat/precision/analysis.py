"""Find the pattern of a matrix that begins with independent levels, from the entries that it has.

Eliminating a level joins all its neighbours. Where that leaves the levels of the next grouping independent, as schools
are once their classes are gone, the remainder begins with a band of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.arrays import Array, distinct_of
from thetahat.precision.band import Shape
from thetahat.precision.pattern import Pattern

_SMALL = 4096  # A border of so few entries is not worth keeping sparse.
Ends = tuple[Array, Array]  # The rows and the columns of some entries.
Neighbours = tuple[Array, Array]  # Eliminated levels, and an element that each was joined to, in ascending order.


def _border(shape: Shape, count: int, size: int, ends: Sequence[Ends]) -> Array | None:
    lead, rest, width = count * shape.width, size - count * shape.width, shape.width
    if lead * rest <= _SMALL:
        return None
    keys = [(i // width * rest + j - lead)[(i < lead) & (j >= lead)] for i, j in ends if j.max(initial=0) >= lead]
    cells = distinct_of(np.concatenate([np.empty(0, np.int64), *keys]))
    if lead * rest <= 2 * width * len(cells) + _SMALL:
        return None
    if width == 1:
        return cells
    levels, columns = divmod(cells, rest)
    return np.sort((levels * width + np.arange(width)[:, None]) * rest + columns, None)


def _beyond(lead: int, pairs: Sequence[Ends], shifted: bool) -> list[Ends]:
    """Keep the entries, or the neighbours, that lie beyond a band, and count them from there."""
    kept = (((i if shifted else j) >= lead, i, j) for i, j in pairs)
    return [(i[own] - lead * shifted, j[own] - lead) for own, i, j in kept if own.any()]


def _analysed(
    bands: Sequence[tuple[Shape, int]], signs: Array, ends: Sequence[Ends], eliminated: Sequence[Neighbours]
) -> Pattern | None:
    (shape, count), *others = bands
    # What all the neighbours of a level do to the next band shows in their entries with the first of them.
    joined = [*ends, *((columns[levels.searchsorted(levels)], columns) for levels, columns in eliminated)]
    lead, width = count * shape.width, shape.width
    if eliminated and any(((j < lead) & (i // width != j // width)).any() for i, j in joined):
        return None
    pattern = Pattern(shape, count, 0, signs, _border(shape, count, len(signs), joined))
    if pattern.border is None or not others:
        return pattern
    starts, columns = pattern.neighbours
    eliminated = [*_beyond(lead, eliminated, False), (np.arange(count).repeat(np.diff(starts)), columns)]
    return replace(pattern, inner=_analysed(others, signs[lead:], _beyond(lead, ends, True), eliminated))


def pattern_of(bands: Sequence[tuple[Shape, int]], signs: Array, ends: Sequence[Ends]) -> Pattern:
    """The `bands` are the shapes and counts of the groupings in turn, of which the first is known to be independent."""
    found = _analysed(bands, signs, [(np.minimum(i, j), np.maximum(i, j)) for i, j in ends], ())
    assert found is not None
    return found
