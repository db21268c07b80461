"""Keep the limit of a curve, and of its derivatives, in the rows where a column is zero, as a control's dose is.

Infinite arithmetic mostly gives the value by itself, as 1/(1 + (a/0)^b) = 0. The derivative is then 0 times infinity,
although no small change of a parameter moves such a part. So it is held still in those rows.
"""

from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    ONE,
    Expr,
    Op,
    absolute,
    add,
    divide,
    equal,
    exp,
    log,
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

# No comparison of the user's, which would mark a step in the curve.
_is_infinite = Op("is_infinite", np.isinf, lambda *_: (None,), lambda x: equal(absolute(x), INFINITY))
_held = Op("held", None, lambda *_: (None,), lambda x: x)
_LINEAR = (add, subtract, multiply, negative)


@lru_cache(maxsize=4096)
def _degree(expr: Expr, x: Expr) -> float:
    """The power of x that is a factor of the expression; 0 if there is none, or a parameter sets it."""
    if expr.op in (multiply, divide):
        return _degree(expr.args[0], x) + (1 if expr.op is multiply else -1) * _degree(expr.args[1], x)
    if expr.op is power and expr.args[1].op is CONSTANT:
        return _degree(expr.args[0], x) * float(expr.args[1].label)
    return _degree(expr.args[0], x) / (1 + (expr.op is sqrt)) if expr.op in (negative, sqrt) else float(expr is x)


def _may_be_infinite(expr: Expr, x: Expr) -> bool:
    degree = _degree(expr, x)
    return degree < 0 or (not degree and expr.op in (log, power) and _degree(expr.args[0], x) != 0)


def _is_logarithmic(expr: Expr, x: Expr) -> bool:
    """Whether it grows as some power of log(x), and so more slowly than x vanishes."""
    parts = ordered(
        [expr], stop=lambda part: part.op not in _LINEAR and (part.op is not divide or bool(part.args[1].axis))
    )
    return any(part.op is log and _degree(part.args[0], x) for part in parts) and all(_degree(p, x) >= 0 for p in parts)


def _held_if_infinite(expr: Expr) -> Expr:
    return where(_is_infinite(expr), _held(expr), expr)


def _ratio_of_slopes(top: Expr, bottom: Expr, unbounded: set[Expr]) -> tuple[Expr, Expr, Expr] | None:
    """For a quotient such as u/(1 + u): the part u, and the slopes in it whose ratio is the limit if u is infinite."""
    above = set(ordered([top]))
    for shared in (part for part in reversed(ordered([bottom])) if part in above and part in unbounded):
        stand_in = symbol("an infinite part")
        slopes = [derivative(each, stand_in, ONE) for each in substitute([top, bottom], {shared: stand_in})]
        if not any(part is stand_in or part in unbounded for part in ordered(slopes)):
            return shared, slopes[0], slopes[1]
    return None


def at_zero(root: Expr, x: Expr) -> Expr:
    """The same expression, fit for rows where the column x is zero. It is `root` itself if that already was."""
    new: dict[Expr, Expr] = {}
    unbounded: set[Expr] = set()

    def steadied(arg: Expr, steep: bool) -> Expr:
        if arg.varying and arg in unbounded:
            return _held_if_infinite(new[arg])
        return where(equal(x, 0), 0, new[arg]) if arg.varying and steep and _degree(arg, x) > 0 else new[arg]

    for expr in ordered([root]):
        op, old = expr.op, expr.args
        args = tuple(new[arg] for arg in old)
        if op not in (*_LINEAR, where) and not isinstance(op, AxisOp):
            kept = int(op is divide)
            args = (*args[:kept], *(steadied(arg, op in (log, sqrt, divide)) for arg in old[kept:]))
        new[expr] = expr if args == old else op.rebuild(expr, args)
        if op is power and _degree(old[0], x) < 0:
            # The derivative in the exponent has a logarithm of its own, which must be held too.
            new[expr] = exp(_held_if_infinite(args[1] * log(args[0])))
        if op is divide and unbounded.issuperset(old) and (found := _ratio_of_slopes(old[0], old[1], unbounded)):
            new[expr] = where(_is_infinite(new[found[0]]), found[1] / found[2], new[expr])
        if op is multiply and any(_degree(a, x) > 0 and _is_logarithmic(b, x) for a, b in (old, old[::-1])):
            new[expr] = where(equal(x, 0), 0, new[expr])
        elif _may_be_infinite(expr, x) or not unbounded.isdisjoint(old):
            unbounded.add(expr)
    return new[root]
