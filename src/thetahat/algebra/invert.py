"""Undo an expression from the outside in."""

import math
from collections.abc import Callable

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    ZERO,
    Expr,
    Op,
    absolute,
    add,
    divide,
    exp,
    log,
    log1p,
    logistic,
    maximum,
    minimum,
    multiply,
    negative,
    ordered,
    power,
    sqrt,
    substitute,
    subtract,
    symbol,
    where,
)
from thetahat.algebra.functions import arctan, cos, expm1, logit, sin, tan, tanh
from thetahat.algebra.library import arccos, arccosh, arcsin, arctanh, cosh, sinh
from thetahat.algebra.special import arcsinh, log_ndtr, ndtri

# For each argument in turn: its value, given the result y and the other argument.
_INVERSES: dict[Op, tuple[Callable[..., Expr], ...]] = {
    add: (lambda y, b: y - b, lambda y, a: y - a),
    subtract: (lambda y, b: y + b, lambda y, a: a - y),
    multiply: (lambda y, b: y / b, lambda y, a: y / a),
    divide: (lambda y, b: y * b, lambda y, a: a / y),
    power: (lambda y, b: y ** (1 / b), lambda y, a: log(y) / log(a)),
    negative: (lambda y: -y,),
    sqrt: (lambda y: y * y,),
    exp: (log,),
    log: (exp,),
    log1p: (expm1,),
    expm1: (log1p,),
    logistic: (logit,),
    log_ndtr: (lambda y: ndtri(exp(y)),),
}
_MOST_LOG = 300  # Odds beyond this are as good as infinite, and leave room for a product.


def _within(y: Expr, lower: float, upper: float) -> Expr:
    return minimum(maximum(y, lower), upper)


# A result beyond a function's range stands for the nearest end.
_OF_DATA: dict[Op, Callable[[Expr], Expr]] = {
    arcsinh: sinh,
    sinh: arcsinh,
    arctanh: tanh,
    tanh: lambda y: arctanh(_within(y, -1, 1)),
    arcsin: lambda y: sin(_within(y, -math.pi / 2, math.pi / 2)),
    arccos: lambda y: cos(_within(y, 0, math.pi)),
    arccosh: lambda y: cosh(maximum(y, 0)),
    arctan: lambda y: tan(_within(y, -math.pi / 2, math.pi / 2)),
}


def peel(expr: Expr, result: Expr, sought: Callable[[Expr], bool]) -> tuple[Expr, Expr] | None:
    """If one argument of `expr` holds what is sought, that argument and the value at which `expr` equals `result`."""
    if expr.op is multiply and expr.args[0] is expr.args[1]:
        return expr.args[0], sqrt(result)
    if expr.op is multiply and expr.args[0] is expr.args[1] * expr.args[1]:
        return expr.args[1], where(result < 0, -1, 1) * absolute(result) ** (1 / 3)
    holding = [i for i, arg in enumerate(expr.args) if any(map(sought, ordered([arg])))]
    if expr.op not in _INVERSES or len(holding) != 1:
        return None
    (i,) = holding
    return expr.args[i], _INVERSES[expr.op][i](result, *expr.args[:i], *expr.args[i + 1 :])


def _line(expr: Expr, leaf: Expr) -> tuple[Expr, Expr] | None:
    """Return the intercept and the slope, if the expression is a straight line in the leaf."""
    (moved,) = substitute([expr], {leaf: (unknown := symbol("the value sought", leaf.axis))})
    slope = derivative(moved, unknown)
    return None if unknown in ordered([slope]) else (substitute([expr], {leaf: ZERO})[0], slope)


def _undone(expr: Expr, leaf: Expr, y: Expr) -> tuple[Expr, Expr] | None:
    """Do as `peel` does for the further transforms that data are given, such as the odds, which hold the leaf twice."""
    if expr.op in _OF_DATA:
        return expr.args[0], _OF_DATA[expr.op](y)
    if expr.op is subtract and all(each.op in (log, log1p) for each in expr.args):
        above, below = (each.args[0] + (1 if each.op is log1p else 0) for each in expr.args)
        return above / below, exp(minimum(y, _MOST_LOG))
    if expr.op is divide and (top := _line(expr.args[0], leaf)) and (bottom := _line(expr.args[1], leaf)):
        y = minimum(y, math.exp(_MOST_LOG))
        return leaf, (y * bottom[0] - top[0]) / (top[1] - y * bottom[1])
    return None


def solve(expr: Expr, leaf: Expr, result: Expr) -> Expr | None:
    """The value of `leaf` at which `expr` equals `result`, if every step can be undone. Roots are the positive ones."""
    while expr is not leaf:
        step = peel(expr, result, lambda inner: inner is leaf) or _undone(expr, leaf, result)
        if step is None:
            return None
        expr, result = step
    return result
