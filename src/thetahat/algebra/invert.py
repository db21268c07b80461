"""Undo an expression from the outside in."""

from collections.abc import Callable

from thetahat.algebra.expr import (
    Expr,
    Op,
    add,
    divide,
    exp,
    log,
    log1p,
    logistic,
    multiply,
    negative,
    ordered,
    power,
    sqrt,
    subtract,
)
from thetahat.algebra.functions import expm1, logit
from thetahat.algebra.special import log_ndtr, ndtri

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


def peel(expr: Expr, result: Expr, sought: Callable[[Expr], bool]) -> tuple[Expr, Expr] | None:
    """If one argument of `expr` holds what is sought, that argument and the value at which `expr` equals `result`."""
    if expr.op is multiply and expr.args[0] is expr.args[1]:
        return expr.args[0], sqrt(result)
    if expr.op is multiply and expr.args[0] is expr.args[1] * expr.args[1]:
        return expr.args[1], result ** (1 / 3)
    holding = [i for i, arg in enumerate(expr.args) if any(map(sought, ordered([arg])))]
    if expr.op not in _INVERSES or len(holding) != 1:
        return None
    (i,) = holding
    return expr.args[i], _INVERSES[expr.op][i](result, *expr.args[:i], *expr.args[i + 1 :])


def solve(expr: Expr, leaf: Expr, result: Expr) -> Expr | None:
    """The value of `leaf` at which `expr` equals `result`, if every step can be undone. Roots are the positive ones."""
    while expr is not leaf:
        step = peel(expr, result, lambda inner: inner is leaf)
        if step is None:
            return None
        expr, result = step
    return result
