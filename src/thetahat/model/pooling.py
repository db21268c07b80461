"""Ways to spare the rows: sufficient statistics, a QR factor, and merging rows that repeat."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp, gather, length, matvec, scatter, sum_over
from thetahat.algebra.expr import DATA, ONE, ZERO, Expr, Values, data, equal, leaves, ordered, where
from thetahat.arrays import Array
from thetahat.families.base import Law
from thetahat.model.bound import Model
from thetahat.model.inputs import ROWS, as_scalar
from thetahat.model.jacobian import value_and_slopes
from thetahat.model.observation import Observation
from thetahat.model.squares import squares_of
from thetahat.solvers.triangle import triangular_factor

_FEWEST_TO_MERGE = 32
_MOST_UNROLLED = 4
_PROBE = 512
# Merging adds a weight to each row, so it must remove a good share of them.
_WORTH_MERGING = 0.6


def pooled_log_density(law: Law, x: Expr, weights: Expr | None) -> Expr | None:
    """The sum over a plain sample, where the family declares sufficient statistics."""
    size = sum_over(ROWS, ONE, weights)
    mean = law.mean_log_density(x, lambda expr: sum_over(ROWS, expr, weights) / size)
    return None if mean is None else size * mean


@lru_cache(maxsize=256)
def cell_log_density(law: Law, x: Expr, cells: Expr, axis: str, weights: Expr | None) -> Expr | None:
    """For each row, the mean log-density of all the rows that share its cell, and so its covariates."""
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
    """The data that a row's value depends on; None if it depends on other rows too."""
    for expr in ordered(exprs):
        if expr.axis == ROWS and isinstance(expr.op, AxisOp) and expr.op not in (GATHER, MATVEC):
            return None
    return [leaf for leaf in leaves(exprs, DATA) if leaf.axis == ROWS]


def repeated_rows(exprs: list[Expr], values: Values, rows: Array | None) -> tuple[Array, Array] | None:
    """Among `rows`, the first of each set on which the expressions agree, and each row's set; None if few repeat."""
    keys = _row_leaves(tuple(exprs))
    if not keys or any(len(values[key]) > 1 for key in keys):
        return None
    columns = [column if rows is None else column[rows] for key in keys for column in values[key][0]]
    size = len(columns[0])
    if size < _FEWEST_TO_MERGE or any(len(np.unique(column[:_PROBE])) > 0.9 * min(size, _PROBE) for column in columns):
        return None
    cells, count = np.zeros(size, dtype=np.int64), 1
    for column in columns:
        codes, width = _codes(column)
        cells, count = (codes, width) if count == 1 else _codes(cells * width + codes)
        if count > _WORTH_MERGING * size:
            return None
    firsts = np.full(count, size)
    np.minimum.at(firsts, cells, np.arange(size))
    return firsts, cells


def _codes(column: Array) -> tuple[Array, int]:
    """Each value's place among the distinct ones, and their number. NumPy's own inverse needs a far slower sort."""
    distinct = np.unique(column)
    return distinct.searchsorted(column), len(distinct)


def reduced_regression(model: Model, observation: Observation, values: dict[Expr, Array]) -> Expr | None:
    """The log-likelihood of a normal linear regression from the QR factor of its design, which has few rows."""
    squares = squares_of(observation, model.counts)
    if squares is None or not squares.is_linear:
        return None
    coefficients = squares.coefficients
    if model.series > 1 and any(each.axis for each in coefficients):
        return None
    at_zero = model.at(np.zeros((model.series, 1, len(model.names))))
    offset, slopes = value_and_slopes(squares.fitted, coefficients, at_zero)
    factor = triangular_factor(slopes, offset - model.column(squares.observed))
    axis = f"factor of {observation.response.text}"
    if len(coefficients) <= _MOST_UNROLLED and not any(each.axis for each in coefficients):
        # So short an axis is slow for NumPy, so the triangle is written out.
        terms, total = [*coefficients, ONE], ZERO
        for i in range(len(terms)):
            entries = {j: data(f"entry {i}, {j} of {axis}") for j in range(i, len(terms))}
            values |= {entry: factor[:, i, j, None, None] for j, entry in entries.items()}
            total += sum((entry * terms[j] for j, entry in entries.items()), ZERO) ** 2
        return squares.peak - 0.5 * total / squares.scale**2
    values[length(axis)] = as_scalar(factor.shape[1])
    short, first = data(f"offset in {axis}", axis), 0
    values[short] = np.ascontiguousarray(factor[:, None, :, -1])
    for each in coefficients:
        columns, width = data(f"{each.label} in {axis}", axis), at_zero[each].shape[2]
        values[columns] = np.ascontiguousarray(factor[:, :, first : first + width].swapaxes(1, 2))
        short, first = short + (matvec(each, columns) if each.axis else each * columns), first + width
    return squares.peak - 0.5 * sum_over(axis, short * short) / squares.scale**2
