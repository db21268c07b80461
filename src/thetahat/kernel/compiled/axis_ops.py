"""The compiled version of each operation between axes. A new row input is one more entry in `AXIS_OPS`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, SCATTER, SMALLEST, SUM, VECMAT
from thetahat.algebra.expr import Expr, Op
from thetahat.arrays import Array
from thetahat.kernel.compiled.code import INTEGER, REAL, SHORT, Count, Value, Variable, lesser
from thetahat.kernel.compiled.data import LANES, REGISTER, Data, axis_length, padded, positions, tiles
from thetahat.kernel.compiled.elementwise import minimum
from thetahat.kernel.compiled.frame import Frame, Rows
from thetahat.kernel.compiled.maths import multiply_add

# What a reduction does with each vector of its argument, and what it does after the last.
Steps = tuple[Callable[[Value, Rows], None], Callable[[], None]]
# A level's rows are added this many at a time.
_RUN = 4


@dataclass(frozen=True)
class Pass:
    """Runs between loops. It finds its arguments in `frame.array` or `frame.scalar`, and fills `frame.result`."""

    write: Callable[[Frame, Expr], None]


@dataclass(frozen=True)
class Producer:
    """Yields its elements inside a loop along its own axis, from arguments that are complete."""

    read: Callable[[Frame, Expr, Rows], Value]


@dataclass(frozen=True)
class Reduction:
    """Takes in its first argument inside a loop along that argument's axis."""

    begin: Callable[[Frame, Expr], Steps]


def _fold(combine: Callable[[Value, Value], Value], neutral: float, frame: Frame, expr: Expr) -> Steps:
    total = Variable(frame.code.literal(neutral, REAL, LANES))

    def step(value: Value, rows: Rows) -> None:
        total.set(combine(rows.mask(value, neutral), total.get()))

    def finish() -> None:
        frame.scalars[expr] = frame.over_rows(total.get(), combine)

    return step, finish


def at_levels(frame: Frame, source: Value, index: Expr, axis: str, rows: Rows) -> Value:
    """Read the array at `source`, which lies along this axis, at these rows of an index."""
    levels = frame.pointer(positions, index, axis).at(rows.first, SHORT)
    return frame.code.vector([source.load(levels.load(lane, kind=SHORT)) for lane in range(LANES)])


def add_at_levels(frame: Frame, totals: Value, index: Expr, axis: str, rows: Rows, terms: Value) -> None:
    """The reverse of `at_levels`. A loop over the lanes is nearly as fast as a line for each, and compiles sooner."""
    levels, spilled = (
        frame.pointer(positions, index, axis).at(rows.first, SHORT),
        Variable(frame.code.spread(terms, LANES)),
    )
    for lane in frame.code.each(lesser(rows.left, LANES)):
        total = totals.at(levels.load(lane, kind=SHORT))
        total.store(total.load() + spilled.pointer.load(lane))


def _gather(frame: Frame, expr: Expr, rows: Rows) -> Value:
    source, index = expr.args
    return at_levels(frame, frame.array(source), index, source.axis, rows)


def _members(data: Data, index: Expr, axis: str) -> Array:
    """Where each level's list of rows ends in this array, then those lists, padded with the position of a zero."""
    size, count = axis_length(data, index.axis), axis_length(data, axis)
    levels = data.answer((positions, (index, axis)))[0, :size]
    sizes = np.bincount(levels, minlength=count)
    gaps = -sizes % _RUN
    order = np.argsort(levels, kind="stable")
    rows = np.insert(order, np.repeat(np.cumsum(sizes), gaps), padded(size))
    return np.concatenate([count + np.cumsum(sizes + gaps), rows]).astype(np.int32)


def _scatter(frame: Frame, expr: Expr) -> None:
    """Level by level, in registers: adding each row to its level in memory would wait on the row before it."""
    code, (source, index, _) = frame.code, expr.args
    members, result = frame.pointer(_members, index, expr.axis), frame.result(expr)
    start = Variable(frame.length(expr.axis))
    for level in code.each(frame.length(expr.axis)):
        stop = members.load(level, kind=SHORT).convert("sext", INTEGER)
        total = Variable(code.literal(0))
        for first in code.each(stop, start.get(), _RUN):
            run = members.at(first, SHORT)
            a, b, c, d = (frame.array(source).load(run.load(i, kind=SHORT)) for i in range(_RUN))
            total.set(total.get() + ((a + b) + (c + d)))
        result.store(total.get(), level)
        start.set(stop)


def tile_of(frame: Frame, matrix: Expr, coefficients: str, rows: Rows) -> Value:
    return frame.own(tiles, matrix, coefficients).at(rows.first * frame.length(coefficients))


def combination(frame: Frame, coefficients: Value, matrix: Expr, axis: str, rows: Rows) -> Value:
    """Multiply these rows of a matrix by the array at `coefficients`, which lies along this axis."""
    code, tile = frame.code, tile_of(frame, matrix, axis, rows)
    total = Variable(code.literal(0, REAL, LANES))
    for j in code.each(frame.length(axis)):
        total.set(code.intrinsic("fmuladd", tile.load(j * LANES, LANES), coefficients.load(j), total.get()))
    return total.get()


def _matvec(frame: Frame, expr: Expr, rows: Rows) -> Value:
    coefficients, matrix = expr.args
    return combination(frame, frame.array(coefficients), matrix, coefficients.axis, rows)


def sums_of_columns(
    frame: Frame, expr: Expr
) -> tuple[Callable[[Value, Value, Value, Count], None], Callable[[], None]]:
    """Return a function that adds a tile's weighted columns to elements of `expr`, and one that completes those."""
    code, count = frame.code, frame.length(expr.axis)
    totals = frame.buffer(expr.axis, REGISTER)
    for j in code.each(count):
        totals.store(code.literal(0, REAL, REGISTER), j * REGISTER)

    def add(weights: Value, tile: Value, columns: Value, first: Count) -> None:
        own, parts = totals.at(first * REGISTER), weights.split(REGISTER)
        for j in code.each(columns):
            total = own.load(j * REGISTER, REGISTER)
            for cells, weight in zip(tile.load(j * LANES, LANES).split(REGISTER), parts, strict=True):
                total = multiply_add(cells, weight, total)
            own.store(total, j * REGISTER)

    def finish() -> None:
        result = frame.result(expr)
        for j in code.each(count):
            result.store(code.fold(totals.load(j * REGISTER, REGISTER), operator.add), j)

    return add, finish


def _vecmat(frame: Frame, expr: Expr) -> Steps:
    """In the loop that read the matrix for the predictor, so that a large one leaves memory once."""
    add, finish = sums_of_columns(frame, expr)

    def step(value: Value, rows: Rows) -> None:
        add(rows.mask(value, 0), tile_of(frame, expr.args[1], expr.axis, rows), frame.length(expr.axis), 0)

    return step, finish


AXIS_OPS: dict[Op, Pass | Producer | Reduction] = {
    SUM: Reduction(partial(_fold, operator.add, 0)),
    SMALLEST: Reduction(partial(_fold, minimum, math.inf)),
    GATHER: Producer(_gather),
    SCATTER: Pass(_scatter),
    MATVEC: Producer(_matvec),
    VECMAT: Reduction(_vecmat),
}
