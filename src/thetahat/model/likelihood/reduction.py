"""The log-likelihood of a normal linear regression from the QR factor of its design, which has few rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp, length, matvec, sum_over
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.events import event
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, Operand, data, leaves, ordered, substitute, symbol
from thetahat.arrays import Array, spans
from thetahat.kernel.base import widths
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS, as_scalar
from thetahat.model.jacobian import linear_in, value_and_slopes
from thetahat.model.likelihood.pooling import index_of, repeated_rows, restrict
from thetahat.model.observation import Observation
from thetahat.model.structure.residuals import Squares, squares_of
from thetahat.solvers.triangle import triangular_factor

_MOST_UNROLLED = 4  # The written-out triangle grows as the square of this, and its gain over a loop does not.
_ENTRIES_A_ROW = 8  # So many entries of a dense factor are read in the time of one row with its look-ups.

Leaves = dict[Expr, Array]


def reduced_regression(
    model: Model, observation: Observation, name: str, values: Leaves, sparse: bool
) -> tuple[Expr, int] | None:
    """Return the log-likelihood and the rows that it visits, or None for another model. New leaves go in `values`."""
    if (squares := squares_of(observation, model.counts)) is None:
        return None
    has_groups = len(model.structure.effects) > len(model.structure.bases)
    has_groups |= bool(model.large_factors()) and (sparse or model.dimension**2 > _ENTRIES_A_ROW * model.rows)
    found = (_with_groups if has_groups else _plain)(model, squares, name, values)
    return found and (squares.height_at_zero - 0.5 * found[0] / squares.scale**2, found[1])


def _at_zero(model: Model) -> Leaves:
    return model.at(np.zeros((model.series, 1, len(model.names))))


def _plain(model: Model, squares: Squares, name: str, values: Leaves) -> tuple[Expr, int] | None:
    if not squares.is_linear:
        return None
    offset, slopes = value_and_slopes(squares.fitted, squares.coefficients, _at_zero(model))
    factor = triangular_factor(slopes, offset - model.column(squares.observed))
    return _squares_of_factor(factor, squares.coefficients, f"factor of {name}", values), 0


def _squares_of_factor(factor: Array, coefficients: Sequence[Expr], axis: str, values: Leaves) -> Expr:
    if len(coefficients) > _MOST_UNROLLED or any(each.axis for each in coefficients):
        values[length(axis)] = as_scalar(factor.shape[1])
        return sum_over(axis, _combination(factor.swapaxes(1, 2), coefficients, axis, axis, values) ** 2)
    # So short an axis is slow for NumPy, so the triangle is written out.
    triangle = np.zeros((len(coefficients) + 1,) * 2, dtype=object)
    for i, j in zip(*np.triu_indices(len(triangle)), strict=True):
        triangle[i, j] = data(f"entry {i}, {j} of {axis}")
        values[triangle[i, j]] = factor[:, i, j, None, None]
    return _sum_of_squares(tuple(map(tuple, triangle)), tuple(coefficients))


@lru_cache(maxsize=256)
def _sum_of_squares(triangle: tuple[tuple[Operand, ...], ...], coefficients: tuple[Expr, ...]) -> Expr:
    residuals = event(triangle) @ event([*coefficients, 1])
    return residuals @ residuals


def _combination(columns: Array, coefficients: Sequence[Expr], name: str, axis: str, values: Leaves) -> Expr:
    """Return the last of the `columns` (series, columns, length) plus the others times the coefficients."""
    total = data(f"offset in {name}", axis)
    values[total] = np.ascontiguousarray(columns[:, -1:])
    for each, part in zip(coefficients, spans(widths(coefficients, values)), strict=True):
        own = data(f"{each.label} in {name}", axis)
        values[own] = np.ascontiguousarray(columns[:, part])
        total += matvec(each, own) if each.axis else each * own
    return total


@lru_cache(maxsize=256)
def _split_off_levels(fitted: Expr) -> tuple[Expr, dict[Expr, Expr], list[Expr]] | None:
    """Return the mean with stand-ins for the parts that only levels decide, those parts, and the other unknowns."""
    level: set[Expr] = set()
    for expr in ordered([fitted]):
        combined = expr.args and not isinstance(expr.op, AxisOp) and all(x in level or not x.axis for x in expr.args)
        if expr.axis == ROWS and expr.varying and (expr.op is GATHER or combined):
            level.add(expr)
    largest = [expr for expr in ordered([fitted], stop=level.__contains__) if expr in level]
    parts = {symbol(f"part {i} of a level", ROWS): part for i, part in enumerate(largest)}
    (mean,) = substitute([fitted], {part: stand_in for stand_in, part in parts.items()})
    unknowns = leaves([mean], SYMBOL)
    mixes_rows = any(x.op is MATVEC and x.args[0].axis == ROWS for x in ordered([mean]))
    if not parts or mixes_rows or linear_in(mean, unknowns) != unknowns:
        return None
    return mean, parts, [each for each in unknowns if each not in parts]


def _with_groups(model: Model, squares: Squares, name: str, values: Leaves) -> tuple[Expr, int] | None:
    """Return the sum of squares from a row for each part in each cell of levels, and one QR factor of the rest."""
    if model.series > 1 or (split := _split_off_levels(squares.fitted)) is None:
        return None
    mean, parts, shared = split
    repeats = repeated_rows(list(parts.values()), values, None)
    if repeats is None or 2 * len(repeats[0]) * len(parts) > model.rows:
        return None
    firsts, cells = repeats
    at_zero = _at_zero(model) | dict.fromkeys(parts, np.zeros((1, 1, model.rows)))
    offset, slopes = value_and_slopes(mean, shared, at_zero)
    own = [np.broadcast_to(evaluate(derivative(mean, each, ONE), at_zero), (1, 1, model.rows)) for each in parts]
    columns = np.concatenate([*own, *slopes, (offset - model.column(squares.observed))[:, None]], axis=1)[0]
    terms = _by_cell(list(parts.values()), firsts, f"cells of {name}", values)
    axis, total = terms[0].axis, ZERO
    for i in range(len(parts)):
        along = _project_out(columns[i:], cells, len(firsts))
        row = _combination(along[None, len(parts) - i :], shared, f"row {i} of {name}", axis, values)
        for j, term in enumerate(terms[i:]):
            values[entry := data(f"entry {i}, {i + j} in the cells of {name}", axis)] = along[None, None, j]
            row += entry * term
        total += sum_over(axis, row**2)
    within = triangular_factor(columns[None, len(parts) :])
    return total + _squares_of_factor(within, shared, f"factor of {name}", values), len(firsts) * len(parts)


def _by_cell(parts: list[Expr], firsts: Array, axis: str, values: Leaves) -> Sequence[Expr]:
    """Return the parts along the cells. Where those are just the levels of one factor, nothing is looked up."""
    look_ups = [expr for expr in ordered(parts) if expr.op is GATHER and expr.axis == ROWS]
    source, index = look_ups[0].args
    levels = np.arange(values[length(source.axis)].item())
    if all(x.args[1] is index for x in look_ups) and np.array_equal(evaluate(index, values)[0, 0, firsts], levels):
        return substitute(parts, {each: each.args[0] for each in look_ups})
    chosen = index_of(axis, firsts, values)
    return [restrict(part, chosen) for part in parts]


def _project_out(columns: Array, cells: Array, count: int) -> Array:
    """Remove from the columns their projections on the first in each cell, as Gram-Schmidt does; return these."""
    first = columns[0] / max(np.abs(columns[0]).max(), 1e-300)
    unit = first / np.maximum(np.sqrt(np.bincount(cells, first * first, count)), 1e-150)[cells]
    along = np.array([np.bincount(cells, unit * column, count) for column in columns])
    for column, lengths in zip(columns, along, strict=True):
        column -= unit * lengths[cells]
    return along
