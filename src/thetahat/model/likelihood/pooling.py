"""Ways to spare the rows: sufficient statistics, and merging rows that repeat."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp, gather, length, scatter
from thetahat.algebra.expr import DATA, ONE, Expr, Values, data, equal, leaves, ordered, substitute, where
from thetahat.arrays import Array, distinct_of
from thetahat.families.base import Law
from thetahat.model.data.inputs import ROWS, as_scalar

# These trade the cost of a sort against the rows that it saves; the likelihood is the same either way.
_FEWEST_TO_MERGE, _PROBE = 32, 512
# Merging adds a weight to each row, so it must remove a good share of them.
_WORTH_MERGING = 0.6


@lru_cache(maxsize=256)
def cell_log_density(law: Law, x: Expr, cells: Expr, axis: str, weights: Expr | None) -> Expr | None:
    """Return, for each row, the mean log-density of the rows that share its cell, and so its covariates."""
    if any(end.varying for end in law.support()):
        return None
    weight = ONE if weights is None else weights

    def mean(expr: Expr) -> Expr:
        return gather(
            scatter(where(equal(weight, 0), 0, weight * expr), cells, axis) / scatter(weight, cells, axis), cells
        )

    return law.mean_log_density(x, mean)


@lru_cache(maxsize=256)
def _row_leaves(exprs: tuple[Expr, ...]) -> list[Expr] | None:
    """Return the data that a row's value depends on; None if it depends on other rows too."""
    for expr in ordered(exprs):
        if expr.axis == ROWS and isinstance(expr.op, AxisOp) and expr.op not in (GATHER, MATVEC):
            return None
    return [leaf for leaf in leaves(exprs, DATA) if leaf.axis == ROWS]


def repeated_rows(exprs: list[Expr], values: Values, rows: Array | None) -> tuple[Array, Array] | None:
    """Return the first of each set of `rows` on which the expressions agree, and each row's set; None if few do."""
    keys = _row_leaves(tuple(exprs))
    if not keys or any(len(values[key]) > 1 for key in keys):
        return None
    columns = [column if rows is None else column[rows] for key in keys for column in values[key][0]]
    size = len(columns[0])
    # A probe tells nothing of an index, whose levels may be many and yet far fewer than the rows.
    measured = (column[:_PROBE] for column in columns if column.dtype.kind == "f")
    if size < _FEWEST_TO_MERGE or any(len(np.unique(probe)) > 0.9 * len(probe) for probe in measured):
        return None
    cells, count = np.zeros(size, dtype=np.int64), 1
    for column in columns:
        own = _codes(column)
        if own is None or (both := own if count == 1 else _codes(cells * own[1] + own[0])) is None:
            return None
        cells, count = both
    firsts = np.full(count, size)
    np.minimum.at(firsts, cells, np.arange(size))
    return firsts, cells


@lru_cache(maxsize=256)
def restrict(expr: Expr, index: Expr) -> Expr:
    """Return an expression along the rows, at the rows in `index` alone. The picking moves to the data where it can."""

    def whole(inner: Expr) -> bool:
        return not inner.varying or (isinstance(inner.op, AxisOp) and inner.op not in (GATHER, MATVEC))

    parts = ordered([expr], stop=lambda inner: inner.axis != ROWS or whole(inner))
    return substitute([expr], {part: gather(part, index) for part in parts if part.axis == ROWS and whole(part)})[0]


def index_of(axis: str, rows: Array, values: dict[Expr, Array]) -> Expr:
    """Return a leaf that picks these rows, as a new axis."""
    index = data(f"index of {axis}", axis)
    values[index], values[length(axis)] = rows[None, None], as_scalar(len(rows))
    return index


def _codes(column: Array) -> tuple[Array, int] | None:
    """Return each value's place among the distinct ones, and their number; None if merging would gain too little."""
    if column.dtype.kind == "i" and 0 <= column.min() <= column.max() < len(column):
        places = np.cumsum(np.bincount(column) > 0) - 1
        return None if places[-1] + 1 > _WORTH_MERGING * len(column) else (places[column], int(places[-1]) + 1)
    # NumPy's own inverse is far slower, and so is its search for distinct integers.
    distinct = distinct_of(column) if column.dtype.kind == "i" else np.unique(column)
    return None if len(distinct) > _WORTH_MERGING * len(column) else (distinct.searchsorted(column), len(distinct))
