"""Elementary functions beyond arithmetic, and the forms that stay accurate where the plain formula does not."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from thetahat.algebra.expr import (
    ONE,
    ZERO,
    Expr,
    Op,
    Operand,
    absolute,
    as_expr,
    equal,
    exp,
    log,
    log1p,
    logistic,
    maximum,
    softplus,
    where,
)

# Stands in for a shape of exactly zero: small enough to give the limit, large enough that its square is a number.
_NEARLY_ZERO = 1e-100
# A formula that cancels near u = 0 loses about 1e-16/|u|; inside this radius a short Taylor series loses less.
_SERIES_RADIUS = 1e-3

expm1: Op = Op("expm1", np.expm1, lambda _, x: (exp(x),), inverse=log1p)
sin: Op = Op("sin", np.sin, lambda _, x: (cos(x),))
cos: Op = Op("cos", np.cos, lambda _, x: (-sin(x),))
tan: Op = Op("tan", np.tan, lambda y, _: (1 + y * y,))
arctan: Op = Op("arctan", np.arctan, lambda _, x: (1 / (1 + x * x),))
tanh: Op = Op("tanh", np.tanh, lambda y, _: (1 - y * y,))
floor: Op = Op("floor", np.floor, lambda *_: (None,))
# The same value, which derivatives do not pass through.
frozen: Op = Op("frozen", None, lambda *_: (None,), lambda x: x)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule; the constant term comes first."""
    total = as_expr(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def guard(condition: Expr) -> Expr:
    """The term that a log-density adds to confine itself: 0 where the condition holds, else minus infinity."""
    return where(condition, 0, -math.inf)


def xlogy(x: Operand, y: Operand) -> Expr:
    """x·log(y), and 0 where x is 0."""
    return where(equal(x, 0), 0, x * log(y))


def logit(p: Expr) -> Expr:
    return p.args[0] if p.op is logistic else log(p) - log1p(-p)


def _logaddexp(a: Expr, b: Expr) -> Expr:
    larger = maximum(a, b)
    return where(equal(larger, -math.inf), -math.inf, larger + softplus(-absolute(a - b)))


def relative_exps(logs: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """Return the largest of some logarithms, as a constant, and the exponential of each less that."""
    top = frozen(reduce(maximum, logs, as_expr(-1e300)))
    return top, [exp(each - top) for each in logs]


def log_sum_exp(logs: Sequence[Expr], weights: Sequence[Expr] = ()) -> Expr:
    top, terms = relative_exps(logs)
    return top + log(sum((w * x for w, x in zip(weights or [ONE] * len(logs), terms, strict=True)), ZERO))


def _nonzero(shape: Expr) -> Expr:
    return shape + _NEARLY_ZERO


def _log1p_over_partials(y: Expr, z: Expr, shape: Expr) -> tuple[Expr, Expr]:
    u = _nonzero(shape) * z
    slope = 1 / (1 + u)
    near_zero = polynomial(u, [-1 / 2, 2 / 3, -3 / 4, 4 / 5]) * (z * z)
    return slope, where(absolute(u) < _SERIES_RADIUS, near_zero, (z * slope - y) / _nonzero(shape))


def _expm1_over_partials(y: Expr, z: Expr, shape: Expr) -> tuple[Expr, Expr]:
    u = _nonzero(shape) * z
    near_zero = polynomial(u, [1 / 2, 1 / 3, 1 / 8, 1 / 30]) * (z * z)
    return exp(u), where(absolute(u) < _SERIES_RADIUS, near_zero, (z * exp(u) - y) / _nonzero(shape))


# log1p(shape·z)/shape and its inverse expm1(shape·z)/shape, both smooth through shape = 0, where they equal z.
log1p_over: Op = Op("log1p_over", None, _log1p_over_partials, lambda z, s: log1p(_nonzero(s) * z) / _nonzero(s))
expm1_over: Op = Op("expm1_over", None, _expm1_over_partials, lambda z, s: expm1(_nonzero(s) * z) / _nonzero(s))
logaddexp: Op = Op("logaddexp", None, lambda y, a, b: (exp(a - y), exp(b - y)), _logaddexp)
# log(1 - exp(x)) for x <= 0 (Mächler 2012).
log1mexp: Op = Op(
    "log1mexp",
    None,
    lambda y, x: (-exp(x - y),),  # In this form no higher derivative overflows as x falls.
    lambda x: where(x > -math.log(2), log(-expm1(x)), log1p(-exp(x))),
)
