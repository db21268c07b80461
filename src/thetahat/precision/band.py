"""Factor, solve and invert a symmetric matrix whose small blocks are joined to those of a few earlier levels.

Levels are eliminated from the last to the first, so a state's flat first value needs no special start. The entries of
the inverse within the band follow by the recursion of Takahashi, Fagan and Chen (1973).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.code import Value, lesser
from thetahat.kernel.compiled.procedure import Procedure

_LARGE = 1e30  # Determinants are multiplied until they pass this, which spares most of the logarithms.


@cache
def _triangle(width: int) -> Array:
    places, upper = np.zeros((width, width), np.int64), np.triu_indices(width)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    return places


@dataclass(frozen=True)
class Shape:
    """One level's block. Each of `pairs` is a state and its multiplier, which are eliminated together.

    Its `later` elements are joined to the `earlier` elements of the levels before it. A level's record holds the
    upper triangle of its block, and then those joints for each lag.
    """

    width: int
    pairs: tuple[tuple[int, int], ...] = ()
    later: tuple[int, ...] = ()
    earlier: tuple[int, ...] = ()

    @property
    def triangle(self) -> Array:
        """The place of each entry of the block in a record."""
        return _triangle(self.width)

    @property
    def own(self) -> int:
        return self.width * (self.width + 1) // 2

    @property
    def pivots(self) -> list[list[int]]:
        paired = {k for pair in self.pairs for k in pair}
        return [*map(list, self.pairs), *([k] for k in range(self.width) if k not in paired)]

    def joints(self, record: Cells, lag: Value, rows: int) -> tuple[Cells, Array]:
        """Return where the joints of a lag, counted from zero, begin in a record, and the place of each."""
        size = rows * len(self.earlier)
        return record + (lag * size + self.own), np.arange(size).reshape(rows, -1)


def read(cells: Cells, places: Any) -> Array:
    return np.asarray(np.frompyfunc(lambda k: cells[int(k)], 1, 1)(places))


def write(cells: Cells, places: Any, values: Array) -> None:
    """Of a symmetric matrix, whose places repeat, only the upper triangle is stored."""
    for place, first in zip(*np.unique(places, return_index=True), strict=True):
        cells[int(place)] = values.flat[first]


def change(cells: Cells, places: Any, by: Array) -> None:
    write(cells, places, read(cells, places) - by)


def _lags(shape: Shape, depth: Value, level: Value) -> Any:
    return each(lesser(depth, level)) if shape.earlier else ()


def _inverted(block: Array, shape: Shape) -> tuple[Array, Value, Value]:
    """Return the inverse by sweeps, the determinant, and the number of negative eigenvalues."""
    determinants, negatives, lower = [], [], np.tril_indices(shape.width)
    for own in shape.pivots:
        first, last, between = block[own[0], own[0]], block[own[-1], own[-1]], block[own[0], own[-1]]
        determinants.append(size := first * last - between * between if own[1:] else first)
        negatives.append((size < 0).select(1.0, (first < 0).select(2.0, 0.0)))
        scale = 1 / size
        inverse = np.array(
            [[last * scale, -between * scale], [-between * scale, first * scale]] if own[1:] else [[scale]]
        )
        solved = block[:, own] @ inverse
        block = block - solved @ block[own]
        block[:, own], block[own] = solved, solved.T
        block[np.ix_(own, own)] = -inverse
        block[lower] = block.T[lower]
    return -block, np.prod(determinants), np.sum(negatives)


def _factorise(shape: Shape, given: Cells, work: Cells, factor: Cells, totals: Cells, depth: Value) -> None:
    """Leave in `factor` each pivot block's inverse, and its product with the joints.

    The `totals` are the log of the determinant's size, and the number of negative eigenvalues.
    The records that a level changes are copied to `work`, a ring whose length is a power of two above the depth.
    """
    count, later, earlier = given.shape[0], list(shape.later), list(shape.earlier)
    among = shape.triangle[np.ix_(earlier, earlier)]
    logs, lost, negatives, product = depth.code.variables(0.0, 0.0, 0.0, 1.0)

    def record(level: Value) -> Any:
        return work[level & (work.shape[0] - 1)] if earlier else given[level]

    def fetch(level: Value) -> None:
        with depth.code.when(level >= 0):
            source, target = given[level], record(level)
            write(target, np.arange(shape.own), read(source, np.arange(shape.own)))
            for lag in each(depth):
                write(*shape.joints(target, lag, len(later)), read(*shape.joints(source, lag, len(later))))

    for step in each(depth) if earlier else ():
        fetch(count - 1 - step)
    for step in each(count):
        level = count - 1 - step
        if earlier:
            fetch(level - depth)
        inverse, size, negative = _inverted(read(record(level), shape.triangle), shape)
        write(factor[level], shape.triangle, inverse)
        negatives.add(negative)
        product.set(running := product.get() * abs(size))
        with depth.code.when(level.equals(0) | (((running > 1 / _LARGE) & (running < _LARGE)) ^ 1)):
            # Kahan's sum, since the rounding errors of like terms would all add up.
            term, before = depth.code.intrinsic("log", running) + lost.get(), logs.get()
            logs.add(term)
            lost.set(term - (logs.get() - before))
            product.set(1)
        for lag in _lags(shape, depth, level):
            joints = read(*shape.joints(record(level), lag, len(later)))
            write(*shape.joints(factor[level], lag, shape.width), solved := inverse[:, later] @ joints)
            change(record(level - 1 - lag), among, joints.T @ solved[later])
            for nearer in each(lag) if {*earlier} <= {*later} else ():
                cells, places = shape.joints(record(level - 1 - nearer), lag - 1 - nearer, len(later))
                fill = read(*shape.joints(record(level), nearer, len(later))).T @ solved[later]
                change(cells, places[list(map(later.index, earlier))], fill)
    totals[0], totals[1] = logs.get(), negatives.get()


def _backward(shape: Shape, factor: Cells, vectors: Cells, depth: Value) -> None:
    count, elements = factor.shape[0], np.arange(shape.width)
    for i in each(vectors.shape[0]):
        for step in each(count):
            level = count - 1 - step
            own = read(vectors[i, level], elements)
            for lag in _lags(shape, depth, level):
                solved = read(*shape.joints(factor[level], lag, shape.width))
                change(vectors[i, level - 1 - lag], shape.earlier, own @ solved)
            write(vectors[i, level], elements, read(factor[level], shape.triangle) @ own)


def _forward(shape: Shape, factor: Cells, vectors: Cells, depth: Value) -> None:
    for i in each(vectors.shape[0]):
        for level in each(factor.shape[0]):
            for lag in _lags(shape, depth, level):
                solved = read(*shape.joints(factor[level], lag, shape.width))
                before = read(vectors[i, level - 1 - lag], shape.earlier)
                change(vectors[i, level], np.arange(shape.width), solved @ before)


def _select(shape: Shape, factor: Cells, found: Cells, depth: Value) -> None:
    later, earlier = list(shape.later), list(shape.earlier)
    among = shape.triangle[np.ix_(earlier, earlier)]
    for level in each(factor.shape[0]):
        write(found[level], shape.triangle, read(factor[level], shape.triangle))
        for lag in _lags(shape, depth, level):
            solved = read(*shape.joints(factor[level], lag, shape.width))
            joints = solved @ read(found[level - 1 - lag], among)
            if {*earlier} <= {*later}:
                joints = _from_other_lags(shape, factor[level], found, level, lag, lesser(depth, level), joints)
            write(*shape.joints(found[level], lag, len(later)), -joints[later])
            change(found[level], shape.triangle, -joints @ solved.T)


def _from_other_lags(
    shape: Shape, record: Cells, found: Cells, level: Value, lag: Value, lags: Value, joints: Array
) -> Array:
    totals, rows = level.code.variables(*joints.flat), list(map(shape.later.index, shape.earlier))
    for is_nearer, others in ((True, each(lag)), (False, each(lags, start=lag + 1))):
        for other in others:
            near, far = (other, lag) if is_nearer else (lag, other)
            cells, places = shape.joints(found[level - 1 - near], far - 1 - near, len(shape.later))
            between = read(cells, places[rows] if is_nearer else places[rows].T)
            terms = read(*shape.joints(record, other, shape.width)) @ between
            for total, term in zip(totals, terms.flat, strict=True):
                total.add(term)
    return np.array([total.get() for total in totals]).reshape(joints.shape)


@cache
def procedure_for(function: Any, shape: Shape) -> Procedure:
    return Procedure(partial(function, shape), "the solver for the effects")


class Band:
    """The factors of some matrices, from their `entries` of shape (matrices, levels, record).

    A band deeper than one level fills in, so its shape's `later` elements must include the `earlier` ones.
    """

    def __init__(self, shape: Shape, depth: int, entries: Array) -> None:
        self.shape, self.depth, self._records = shape, depth, entries.shape
        self.factor = np.empty((*entries.shape[:2], shape.own + depth * shape.width * len(shape.earlier)))
        totals = np.empty((len(entries), 2))
        work = np.empty((1, 1 << int(depth).bit_length(), entries.shape[2]))
        procedure_for(_factorise, shape)(entries, work, self.factor, totals, depth)
        self.log_determinant, self.negatives = totals.T

    @property
    def blocks(self) -> Array:
        """Each level's covariance given the earlier ones, of shape (matrices, levels, width, width)."""
        return self.factor[:, :, self.shape.triangle]

    def times(self, vectors: Array) -> Array:
        """Multiply `vectors`, of shape (matrices, any, size), by the inverses."""
        found = np.array(vectors, order="C").reshape(*vectors.shape[:2], self._records[1], self.shape.width)
        procedure_for(_backward, self.shape)(self.factor, found, self.depth)
        return self.carried_forward(found).reshape(vectors.shape)

    def carried_forward(self, vectors: Array) -> Array:
        """Add to each level, in place, what it inherits from earlier ones. Shape: (matrices, any, levels, width)."""
        if self.depth:
            procedure_for(_forward, self.shape)(self.factor, vectors, self.depth)
        return vectors

    def select(self, found: Array) -> None:
        """Put in `found`, which holds zeros, the inverses' entries within the band, laid out as the matrices' are."""
        if self.depth:
            procedure_for(_select, self.shape)(self.factor, found, self.depth)
        else:
            found[:] = self.factor
