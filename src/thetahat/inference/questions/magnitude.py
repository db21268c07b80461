"""An expression as its sign and the logarithm of its size, which stay finite where the expression overflows."""

from __future__ import annotations

from functools import lru_cache

from thetahat.algebra import expr as ops
from thetahat.algebra.expr import MINUS_INFINITY, ONE, Expr, absolute, exp, log, maximum, where
from thetahat.algebra.functions import expm1

Signed = tuple[Expr, Expr]


def _plain(expr: Expr) -> Signed:
    return where(expr < 0, -ONE, ONE), log(absolute(expr))


def _chosen(condition: Expr, yes: Signed, no: Signed) -> Signed:
    return where(condition, yes[0], no[0]), where(condition, yes[1], no[1])


def _sum(first: Signed, second: Signed) -> Signed:
    top = maximum(first[1], second[1])
    sign, size = _plain(first[0] * exp(first[1] - top) + second[0] * exp(second[1] - top))
    return sign, where(top > MINUS_INFINITY, top + size, top)


@lru_cache(maxsize=256)
def outgrows_powers(expr: Expr, x: Expr) -> bool:
    """Whether the leaf `x` stands in an exponent."""
    exponents = [each.args[-1] for each in ops.ordered([expr]) if each.op in (ops.exp, expm1, ops.power)]
    return x in ops.leaves(exponents, ops.DATA)


@lru_cache(maxsize=1024)
def sign_and_log(expr: Expr) -> Signed:
    """Return the sign and the log of the absolute value. A function with no rule here may still overflow."""
    op, args = expr.op, expr.args
    if op is ops.exp:
        return ONE, args[0]
    if op is expm1:
        return sign_and_log(exp(args[0]) - 1)
    if op is ops.where:
        return _chosen(args[0], sign_and_log(args[1]), sign_and_log(args[2]))
    if op in (ops.negative, ops.absolute, ops.sqrt, ops.power):
        sign, size = sign_and_log(args[0])
        if op is ops.power:
            return sign ** args[1], size * args[1]
        return -sign if op is ops.negative else ONE, size / 2 if op is ops.sqrt else size
    if op not in (ops.add, ops.subtract, ops.multiply, ops.divide, ops.maximum, ops.minimum):
        return _plain(expr)
    first, second = map(sign_and_log, args)
    if op in (ops.multiply, ops.divide):
        return first[0] * second[0], first[1] + second[1] if op is ops.multiply else first[1] - second[1]
    if op is ops.add:
        return _sum(first, second)
    difference = _sum(first, (-second[0], second[1]))
    if op is ops.subtract:
        return difference
    return _chosen(difference[0] > 0, *((first, second) if op is ops.maximum else (second, first)))
