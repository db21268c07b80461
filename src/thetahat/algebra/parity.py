"""Whether an expression stays the same when one unknown changes its sign."""

from collections.abc import Iterable

from thetahat.algebra.axes import GATHER
from thetahat.algebra.expr import Expr, absolute, add, divide, multiply, negative, ordered, subtract, where
from thetahat.algebra.functions import arctan, cos, sin, tan, tanh

_EVEN, _ODD, _NEITHER = 1, -1, 0


def is_even(exprs: Iterable[Expr], unknown: Expr) -> bool:
    """Whether each element of the unknown enters only through its size, as in `sqrt(v + tau^2)`."""
    exprs, parity, look_ups = list(exprs), {unknown: _ODD}, set()
    for expr in ordered(exprs, stop=lambda expr: not expr.varying):
        signs = [parity.get(arg, _EVEN) for arg in expr.args]
        if all(sign == _EVEN for sign in signs):
            continue
        if expr.op is GATHER:
            look_ups.add(expr.args[1])
        if expr.op in (multiply, divide):
            parity[expr] = signs[0] * signs[1]
        elif expr.op in (absolute, cos):
            parity[expr] = abs(signs[0])
        elif expr.op in (negative, sin, tan, tanh, arctan, GATHER):
            parity[expr] = signs[0]
        elif signs == ([_EVEN, _ODD, _ODD] if expr.op is where else [_ODD, _ODD]) and expr.op in (add, subtract, where):
            parity[expr] = _ODD
        else:
            parity[expr] = _NEITHER
    # Two levels that meet in one row can change their signs only together.
    return len(look_ups) <= 1 and all(parity.get(expr, _EVEN) == _EVEN for expr in exprs)
