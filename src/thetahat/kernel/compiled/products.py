"""The compiled versions of the cross-products in `algebra.products`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from thetahat.algebra.expr import Expr, Op
from thetahat.algebra.products import BY_LEVEL, LEVELS_TO_ROWS, MATRICES_TO_ROWS, OF_MATRICES
from thetahat.kernel.compiled.axis_ops import (
    Producer,
    Reduction,
    Steps,
    add_at_levels,
    at_levels,
    combination,
    sums_of_columns,
    tile_of,
)
from thetahat.kernel.compiled.cells import each, summed
from thetahat.kernel.compiled.code import Value
from thetahat.kernel.compiled.data import LANES
from thetahat.kernel.compiled.frame import Frame, Rows


def _by_column(frame: Frame, expr: Expr, rows: Rows) -> tuple[Value, Callable[[Value], Value], Value]:
    """Return the second map's count of columns, a reader of them, and the cells that belong to each."""
    _, _, second, inner, outer = expr.args
    tile = tile_of(frame, second, outer.axis, rows)
    return frame.length(outer.axis), lambda j: tile.load(j * LANES, LANES), frame.length(inner.axis)


def _of_matrices(frame: Frame, expr: Expr) -> Steps:
    (_, first, _, inner, _), (add, finish) = expr.args, sums_of_columns(frame, expr)

    def step(value: Value, rows: Rows) -> None:
        count, column, size = _by_column(frame, expr, rows)
        for j in each(count):
            add(rows.mask(value, 0) * column(j), tile_of(frame, first, inner.axis, rows), size, j * size)

    return step, finish


def _by_level(frame: Frame, expr: Expr) -> Steps:
    (_, index, _, inner, _), result = expr.args, frame.result(expr)
    for i in each(frame.length(expr.axis)):
        result.store(frame.code.literal(0), i)

    def step(value: Value, rows: Rows) -> None:
        count, column, size = _by_column(frame, expr, rows)
        for j in each(count):
            add_at_levels(frame, result.at(j * size), index, inner.axis, rows, value * column(j))

    return step, lambda: None


def _to_rows(is_matrix: bool, frame: Frame, expr: Expr, rows: Rows) -> Value:
    (cells, first, _, inner, _), (count, column, size) = expr.args, _by_column(frame, expr, rows)
    read = combination if is_matrix else at_levels
    return summed(
        count, lambda j: column(j) * read(frame, frame.array(cells).at(j * size), first, inner.axis, rows), LANES
    )


PRODUCTS: dict[Op, Producer | Reduction] = {
    OF_MATRICES: Reduction(_of_matrices),
    BY_LEVEL: Reduction(_by_level),
    MATRICES_TO_ROWS: Producer(partial(_to_rows, True)),
    LEVELS_TO_ROWS: Producer(partial(_to_rows, False)),
}
