"""Operations that move values between axes: sums, look-ups by level, and products with a design matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra.expr import (
    ONE,
    SCALAR,
    ZERO,
    Expr,
    Op,
    add,
    data,
    equal,
    multiply,
    negative,
    node,
    ordered,
    substitute,
    subtract,
    where,
)
from thetahat.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class AxisOp(Op):
    """A function of whole arrays, as every kind of row input is. It gives its derivatives in one of three ways:

    - `pullback(adjoint, *args)`, if it is linear in its first argument and the others are data;
    - `partials`, like an elementwise function, if all the elements of an argument that reach a row move together;
    - `tangent(node, tangents)` with `adjoint(node, adjoint, position)`, which gives a term for each of its own rows.

    A `compiled` one is machine code on any back end, and `in_lanes` if that takes several points at a time. One that
    `includes` another can be read in its place. One that works `within_series` joins only the rows of one series, and
    one that `is_solved` is the solution of equations.
    """

    pullback: Callable[..., Expr] | None = None
    tangent: Callable[[Expr, tuple[Expr, ...]], Expr] | None = None
    adjoint: Callable[[Expr, Expr, int], Expr] | None = None
    compiled: bool = False
    in_lanes: bool = False
    within_series: bool = False
    is_solved: bool = False
    includes: Op | None = None

    def rebuild(self, old: Expr, args: tuple[Expr, ...]) -> Expr:
        if self is SUM:
            return sum_over(old.args[0].axis, args[0])
        if not args[0].axis and self in (GATHER, SMALLEST):
            return args[0]
        if not args[0].axis and args[0] is not ONE and self in (SCATTER, MATVEC, VECMAT):
            return args[0] * self.rebuild(old, (ONE, *args[1:]))
        return node(self, args, args[1].axis if self in (GATHER, MATVEC) else old.axis, old.label)


def without_repeats(exprs: Iterable[Expr]) -> tuple[Expr, ...]:
    """For evaluation only: where one node includes another, as sensitivities do their solution, it serves for both."""
    exprs = tuple(exprs)
    fuller = [(part.op.includes, part) for part in ordered(exprs) if isinstance(part.op, AxisOp)]
    changes = {node(op, part.args, part.axis): part for op, part in fuller if op is not None}
    return substitute(exprs, changes) if changes else exprs


@lru_cache(maxsize=256)
def is_compiled(expr: Expr) -> bool:
    return any(isinstance(part.op, AxisOp) and part.op.compiled and part.varying for part in ordered([expr]))


@lru_cache(maxsize=256)
def is_in_lanes(expr: Expr) -> bool:
    return any(isinstance(part.op, AxisOp) and part.op.in_lanes and part.varying for part in ordered([expr]))


def is_solution(expr: Expr) -> bool:
    return isinstance(expr.op, AxisOp) and expr.op.is_solved


def length(axis: str) -> Expr:
    """The leaf that holds an axis's length."""
    return data(f"length of {axis}")


def split_factor(expr: Expr) -> tuple[Expr, Expr]:
    """Write `expr` as a scalar times the rest."""
    if not expr.axis:
        return expr, ONE
    if expr.op is negative:
        factor, rest = split_factor(expr.args[0])
        return -factor, rest
    if expr.op is multiply:
        for scalar, other in (expr.args, expr.args[::-1]):
            if not scalar.axis:
                factor, rest = split_factor(other)
                return scalar * factor, rest
    return ONE, expr


def sum_over(axis: str, expr: Expr, weights: Expr | None = None) -> Expr:
    """The sum along an axis, with any scalar factor taken outside. A zero weight drops its row, even a NaN one."""
    if not axis:
        return expr
    factor, rest = split_factor(expr)
    if weights is not None:
        rest = weights if rest is ONE else where(equal(weights, 0), 0, weights * rest)
    return factor * (length(axis) if rest is ONE else node(SUM, (rest,), SCALAR))


def sum_terms(axis: str, expr: Expr, weights: Expr | None = None) -> Expr:
    """Like `sum_over`, term by term, so that terms in the data alone or the parameters alone leave the row loop."""
    if expr.axis and expr.op in (add, subtract, negative):
        return expr.op(*(sum_terms(axis, term, weights) for term in expr.args))
    return sum_over(axis, expr, weights)


def smallest(expr: Expr) -> Expr:
    return node(SMALLEST, (expr,), SCALAR) if expr.axis else expr


def largest(expr: Expr) -> Expr:
    return -smallest(-expr)


def gather(source: Expr, index: Expr) -> Expr:
    """`source[index]`, along the axis of `index`: an integer leaf that all series share."""
    return node(GATHER, (source, index), index.axis) if source.axis else source


def scatter(expr: Expr, index: Expr, axis: str) -> Expr:
    """The sums of `expr` for each value of `index`, along `axis`."""
    factor, rest = split_factor(expr)
    return ZERO if factor is ZERO else factor * node(SCATTER, (rest, index, length(axis)), axis)


def matvec(coefficients: Expr, matrix: Expr) -> Expr:
    """A linear predictor. `matrix` is a leaf along the rows whose value has shape (series, coefficients, rows)."""
    factor, rest = (ONE, coefficients) if coefficients.axis else (coefficients, ONE)
    return factor * node(MATVEC, (rest, matrix), matrix.axis)


def vecmat(expr: Expr, matrix: Expr, axis: str) -> Expr:
    """The sums of `expr` times each column of a design matrix, along the `axis` of its coefficients."""
    factor, rest = split_factor(expr)
    return factor * node(VECMAT, (rest, matrix), axis)


def sums_by_level(values: Array, index: Array, levels: int) -> Array:
    """From shape (series, points, rows) to (series, points, levels)."""
    batch = values.shape[:2]
    cells = np.arange(batch[0] * batch[1]).reshape(*batch, 1) * levels + index
    return np.bincount(cells.ravel(), values.ravel(), batch[0] * batch[1] * levels).reshape(*batch, levels)


def _scatter(values: Array, index: Array, size: Array) -> Array:
    return sums_by_level(np.broadcast_arrays(values, index)[0], index, int(size.item()))


def _matvec(coefficients: Array, matrix: Array) -> Array:
    return coefficients @ matrix if np.ndim(coefficients) else coefficients * matrix.sum(1, keepdims=True)


def _vecmat(values: Array, matrix: Array) -> Array:
    return np.broadcast_to(values, np.broadcast_shapes(np.shape(values), (1, 1, matrix.shape[2]))) @ matrix.mT


SUM = AxisOp("sum", lambda x: np.add.reduce(x, -1, keepdims=True), pullback=lambda adjoint, _: adjoint)
GATHER = AxisOp(
    "gather",
    lambda source, index: source.take(index[0, 0], -1) if source.flags.c_contiguous else source[..., index[0, 0]],
    pullback=lambda adjoint, source, index: scatter(adjoint, index, source.axis),
)
SCATTER = AxisOp("scatter", _scatter, pullback=lambda adjoint, _, index, __: gather(adjoint, index))
MATVEC = AxisOp("matvec", _matvec, pullback=lambda adjoint, source, matrix: vecmat(adjoint, matrix, source.axis))
VECMAT = AxisOp("vecmat", _vecmat, pullback=lambda adjoint, _, matrix: matvec(adjoint, matrix))
SMALLEST = AxisOp("smallest", lambda x: np.minimum.reduce(x, -1, keepdims=True))


def source_of(expr: Expr) -> Expr:
    """Return what a look-up reads from, or any other expression as it is."""
    return expr.args[0] if expr.op is GATHER else expr
