"""Exact derivatives of expressions, as expressions."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import cast

from thetahat.algebra.axes import AxisOp, split_factor, sum_over
from thetahat.algebra.expr import (
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    as_expr,
    constant,
    equal,
    leaves,
    less,
    less_equal,
    negative,
    ordered,
    where,
)
from thetahat.algebra.functions import floor


def _parts(chain: Expr) -> tuple[Expr, Expr]:
    return split_factor(chain) if chain.axis else (ONE, chain)


def _drops(expr: Expr) -> bool:
    return expr.op is where and ZERO in expr.args[1:]


def _kept(chain: Expr) -> Expr:
    """The condition under which no select has dropped `chain`."""
    _, rest = _parts(chain)
    if not _drops(rest):
        return ONE
    condition, yes, no = rest.args
    taken, inner = (condition, _kept(yes)) if no is ZERO else (equal(condition, 0), _kept(no))
    return taken if inner is ONE else taken & inner


def _times(chain: Expr, partial: Expr) -> Expr:
    """Multiply, keeping scalar factors outermost, and keeping rows that a select dropped at exactly zero."""
    factor, rest = _parts(chain)
    if not partial.axis and chain.axis and not (_drops(rest) and not rest.args[0].axis):
        return factor * partial * rest
    if _drops(rest):
        condition, yes, no = rest.args
        return factor * where(condition, _times(yes, partial), _times(no, partial))
    sign, partial = split_factor(partial) if partial.op is negative else (ONE, partial)
    return factor * sign * (rest * partial)


def _through(expr: Expr, position: int, chain: Expr) -> Expr:
    """`chain` times the derivative of an elementwise node in one of its arguments."""
    if expr.op is where:
        condition = expr.args[0]
        factor, rest = split_factor(chain) if condition.axis else (ONE, chain)
        return factor * (ZERO, where(condition, rest, 0), where(condition, 0, rest))[position]
    if expr.op.partials is None:
        raise NotImplementedError(f"{expr.op} has no derivative")
    partial = expr.op.partials(expr, *expr.args)[position]
    return ZERO if partial is None else _times(chain, as_expr(partial))


def _summed(axis: str, term: Expr) -> Expr:
    """The sum along an axis, under any select whose condition is the same for every row."""
    factor, rest = _parts(term)
    if _drops(rest) and not rest.args[0].axis:
        return where(rest.args[0], *(_summed(axis, _times(branch, factor)) for branch in rest.args[1:]))
    return sum_over(axis, term)


def _add_selects(total: Expr, term: Expr) -> Expr:
    """The sum of two chains that selects have dropped rows from, as a select that drops the rows which both lack."""
    (factor, rest), (other_factor, other_rest) = _parts(total), _parts(term)
    if rest.args[0] is not other_rest.args[0] or (rest.args[1] is ZERO) != (other_rest.args[1] is ZERO):
        return where(_kept(total) | _kept(term), total + term, 0)
    common = ONE
    if factor is other_factor:
        common, factor, other_factor = factor, ONE, ONE
    branches = zip(rest.args[1:], other_rest.args[1:], strict=True)
    return common * where(rest.args[0], *(_accumulate(_times(a, factor), _times(b, other_factor)) for a, b in branches))


def _accumulate(total: Expr, term: Expr) -> Expr:
    if total is term:
        return _times(term, ONE + ONE)
    if _drops(_parts(total)[1]) and _drops(_parts(term)[1]):
        return _add_selects(total, term)
    (factor, rest), (other_factor, other_rest) = split_factor(total), split_factor(term)
    if total.axis and term.axis and factor is other_factor:
        return factor * (rest + other_rest)
    return total + term


def _pulled_back(expr: Expr, position: int, adjoint: Expr) -> Expr:
    op = expr.op
    if isinstance(op, AxisOp) and op.pullback is not None:
        return op.pullback(adjoint, *expr.args)
    if isinstance(op, AxisOp) and op.adjoint is not None:
        term = op.adjoint(expr, adjoint, position)
    else:
        term = _through(expr, position, adjoint)
    return term if expr.args[position].axis else _summed(expr.axis, term)


def _pushed_forward(expr: Expr, tangents: tuple[Expr, ...]) -> Expr:
    op = expr.op
    if op.partials is None and (rule := getattr(op, "tangent", None)):
        return cast(Expr, rule(expr, tangents))
    if not isinstance(op, AxisOp) or op.partials is not None:
        return sum((_through(expr, i, tangent) for i, tangent in enumerate(tangents) if tangent is not ZERO), ZERO)
    # NaN is harmless under a comparison, which is where a node with no derivative belongs.
    return constant(math.nan) if op.pullback is None else op.rebuild(expr, (tangents[0], *expr.args[1:]))


@lru_cache(maxsize=256)
def gradient(scalar: Expr, symbols: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The derivatives of a scalar in each symbol, by one reverse sweep. One that is alike along its axis is scalar."""
    adjoints = {scalar: ONE}
    for expr in reversed(ordered([scalar], stop=lambda expr: not expr.varying)):
        adjoint = adjoints.get(expr, ZERO)
        if adjoint is ZERO:
            continue
        for position, arg in enumerate(expr.args):
            if not arg.varying:
                continue
            term = _pulled_back(expr, position, adjoint)
            adjoints[arg] = _accumulate(adjoints.get(arg, ZERO), term)
    return tuple(adjoints.get(unknown, ZERO) for unknown in symbols)


def directional(exprs: Iterable[Expr], directions: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """The derivative of every element of each expression as the unknowns move together, by one forward sweep."""
    exprs, tangents = tuple(exprs), dict(directions)
    for inner in ordered(exprs, stop=lambda inner: not inner.varying):
        moving = tuple(tangents.get(arg, ZERO) for arg in inner.args)
        if any(tangent is not ZERO for tangent in moving):
            tangents[inner] = _pushed_forward(inner, moving)
    return tuple(tangents.get(expr, ZERO) for expr in exprs)


@lru_cache(maxsize=4096)
def derivative(expr: Expr, unknown: Expr, direction: Expr = ONE) -> Expr:
    """The derivative of every element of `expr` as `unknown` moves along `direction`."""
    return directional([expr], {unknown: direction})[0]


def compared_in(exprs: Iterable[Expr]) -> list[Expr]:
    """Return the parameters that enter a comparison, or are rounded, which no slope shows."""
    return leaves([part for part in ordered(exprs) if part.op in (less, less_equal, equal, floor)], SYMBOL)
