"""Correlation matrices, given by their entries above the diagonal, row by row."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, sqrt
from thetahat.arrays import Array
from thetahat.families.base import Ranges


def order_of(entries: int) -> int:
    """Return the number of rows of a correlation matrix with so many entries."""
    return (1 + math.isqrt(1 + 8 * entries)) // 2


def swept(entries: Sequence[Expr], seen: Sequence[Expr]) -> Iterator[tuple[Array, Array]]:
    """Yield for each element the covariance that the `seen` ones before it explain, and the slopes on it of all."""
    size = order_of(len(entries))
    matrix, explained = np.full((size, size), ONE), np.full((size, size), ZERO)
    for (i, j), entry in zip(combinations(range(size), 2), entries, strict=True):
        matrix[i, j] = matrix[j, i] = entry
    for j in range(size):
        left: Any = matrix[j] - explained[j]
        slopes = np.array([seen[j] * (each / left[j]) for each in left])
        yield explained.copy(), slopes
        for i, k in combinations_with_replacement(range(j + 1, size), 2):
            explained[i, k] = explained[k, i] = explained[i, k] + slopes[i] * left[k]


def room_for(entries: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
    """Return the ends between which each entry keeps the matrix positive definite, given the entries before it."""
    size, found = order_of(len(entries)), []
    for j, (explained, _) in enumerate(swept(entries, [ONE] * size)):
        for i in range(j + 1, size):
            reach = sqrt((1 - explained[i, i]) * (1 - explained[j, j]))
            found.append((explained[i, j] - reach, explained[i, j] + reach))
    return found


def correlation_ranges(entries: Sequence[Expr]) -> Ranges:
    firsts = dict(zip(entries[::-1], room_for(entries)[::-1], strict=True))
    own = (x for x in entries if x.op is SYMBOL and not any(end.axis for end in firsts[x]))
    return {x: firsts[x] for x in own if firsts[x][1] is not ONE}
