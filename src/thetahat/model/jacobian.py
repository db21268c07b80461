"""Derivatives of an expression along the rows, in each element of some parameters."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp, length
from thetahat.algebra.derivative import compared_in, derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import (
    DATA,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    Values,
    data,
    leaves,
    ordered,
    substitute,
    symbol,
)
from thetahat.arrays import Array
from thetahat.solvers.triangle import Indicators

# Up to this many levels, dense columns are as quick as codes.
_MOST_DENSE = 16


def direction_of(unknown: Expr) -> Expr:
    """Return a leaf for the changes of an unknown, one at each point."""
    return data(f"direction of {unknown.label}", unknown.axis) if unknown.axis else ONE


@lru_cache(maxsize=512)
def _codes_of(expr: Expr, unknown: Expr) -> Expr | None:
    """Return the codes that pick the one element of the unknown that each row depends on, if there are such."""
    moves = [x for x in ordered([expr]) if isinstance(x.op, AxisOp) and unknown in leaves([x], SYMBOL)]
    is_look_up = len(moves) == 1 and moves[0].op is GATHER and moves[0].axis == expr.axis
    return moves[0].args[1] if is_look_up and moves[0].args[0] is unknown else None


@lru_cache(maxsize=512)
def _slopes(expr: Expr, unknowns: tuple[Expr, ...], coded: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Return the derivatives, and the unknowns whose directions they need. A linear predictor's is its matrix."""
    directions = {direction_of(each): each for each in unknowns if each.axis}
    slopes = tuple(derivative(expr, each, ONE if each in coded else direction_of(each)) for each in unknowns)
    products = {part: part.args[1] for part in ordered(slopes) if part.op is MATVEC and part.args[0] in directions}
    slopes = substitute(slopes, products)
    return slopes, [directions[part] for part in ordered(slopes) if part in directions]


def value_and_slopes(expr: Expr, unknowns: Sequence[Expr], values: Values) -> tuple[Array, list[Any]]:
    """Return the value (series, length) and each unknown's slopes (series, elements, length), at a point a series.

    The slopes are views, which may share memory with the data. Those of a large factor in one series are `Indicators`.
    """
    large = [each for each in unknowns if each.axis and values[each].shape[2] > _MOST_DENSE]
    is_single = large and all(len(values[leaf]) == 1 for kind in (DATA, SYMBOL) for leaf in leaves([expr], kind))
    coded = {each: values[codes][0, 0] for each in large if is_single and (codes := _codes_of(expr, each))}
    slopes, indexed = _slopes(expr, tuple(unknowns), tuple(coded))
    if indexed:
        values = {**values, **{direction_of(each): np.eye(values[each].shape[2])[None] for each in indexed}}
    value, *parts = evaluate_all((expr, *slopes), values)
    series = max([len(value) if value.ndim else 1, *(len(values[each]) for each in unknowns)])
    rows = value.shape[2] if value.ndim else 1

    def spanning(part: Array, width: int) -> Array:
        return part if part.shape == (series, width, rows) else np.broadcast_to(part, (series, width, rows))

    def columns(unknown: Expr, part: Array) -> Array | Indicators:
        width = values[unknown].shape[2]
        return Indicators(coded[unknown], spanning(part, 1)[0, 0], width) if unknown in coded else spanning(part, width)

    return spanning(value, 1)[:, 0], list(map(columns, unknowns, parts))


def stacked_slopes(exprs: Sequence[Expr], unknowns: Sequence[Expr], values: Values) -> tuple[Array, list[Any]]:
    """Return what `value_and_slopes` does, for several expressions end to end."""
    if len(exprs) == 1:
        return value_and_slopes(exprs[0], unknowns, values)
    found, slopes = zip(*(value_and_slopes(each, unknowns, values) for each in exprs), strict=True)
    return np.concatenate(found, 1), [np.concatenate(parts, 2) for parts in zip(*slopes, strict=True)]


def value_and_jacobian(expr: Expr, unknowns: Sequence[Expr], values: Values) -> tuple[Array, Array]:
    """Return what `value_and_slopes` does, with the slopes joined in one new array."""
    value, parts = value_and_slopes(expr, unknowns, values)
    return value, np.concatenate([np.empty((len(value), 0, value.shape[1])), *parts], axis=1)


@lru_cache(maxsize=256)
def _look_ups(expr: Expr, unknown: Expr) -> dict[Expr, Expr] | None:
    """Return the codes of each look-up of the unknown, with the rows' slopes in it. None if it has other uses."""
    moves = [x for x in ordered([expr]) if isinstance(x.op, AxisOp) and unknown in leaves([x], SYMBOL)]
    if not moves or not all(x.op is GATHER and x.axis == expr.axis and x.args[0] is unknown for x in moves):
        return None
    stand_ins = {x: symbol(f"look-up {i}", x.axis) for i, x in enumerate(moves)}
    slopes = (derivative(substitute([expr], stand_ins)[0], each) for each in stand_ins.values())
    return dict(zip((x.args[1] for x in moves), substitute(slopes, {y: x for x, y in stand_ins.items()}), strict=True))


def sparse_jacobian(expr: Expr, unknowns: Sequence[Expr], values: Values) -> Any:
    """Return the slopes of one series as a sparse matrix, with a column for each element of the unknowns."""
    from scipy import sparse

    inside, rows = leaves([expr], SYMBOL), int(values[length(expr.axis)].item()) if expr.axis else 1
    coded = {x: found for x in unknowns if x in inside and (found := _look_ups(expr, x))}
    others = [x for x in unknowns if x in inside and x not in coded]
    blocks = {x: sparse.csc_array((rows, values[x].shape[2])) for x in unknowns}
    for each, part in zip(others, value_and_slopes(expr, others, values)[1] if others else (), strict=True):
        starts, places = np.arange(part.shape[1] + 1) * rows, np.tile(np.arange(rows), part.shape[1])
        blocks[each] = sparse.csc_array((np.asarray(part).flatten(), places, starts), blocks[each].shape)
    for each, uses in coded.items():
        for codes, slope in zip(evaluate_all(uses, values), evaluate_all(uses.values(), values), strict=True):
            cells = np.broadcast_to(slope, (1, 1, rows))[0, 0], (np.arange(rows), codes[0, 0])
            blocks[each] += sparse.csc_array(cells, blocks[each].shape)
    found = sparse.hstack(list(blocks.values()), "csc")
    found.data[~np.isfinite(found.data)] = 0
    return found


def linear_in(expr: Expr, unknowns: Sequence[Expr]) -> list[Expr]:
    """Return as many of the unknowns as `expr` is jointly linear in, taken in order."""
    return list(_linear_in(expr, tuple(unknowns)))


@lru_cache(maxsize=1024)
def _linear_in(expr: Expr, unknowns: tuple[Expr, ...]) -> tuple[Expr, ...]:
    # A parameter in a condition has no slope there, and yet is not linear.
    switching = compared_in([expr])
    chosen: dict[Expr, list[Expr]] = {}
    for each in unknowns:
        slope = derivative(expr, each, direction_of(each))
        inside = leaves([slope], SYMBOL)
        tangled = any(other in inside or each in others for other, others in chosen.items())
        if slope is not ZERO and each not in (*inside, *switching) and not tangled:
            chosen[each] = inside
    return tuple(chosen)
