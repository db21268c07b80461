"""The functions that a model may call, by name. SciPy's and NumPy's names mean here what they do there."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import special

from thetahat.algebra import bessel
from thetahat.algebra import expr as ops
from thetahat.algebra.expr import Expr, Op, absolute, equal, exp, log, log1p, sqrt, where
from thetahat.algebra.functions import arctan, cos, expm1, floor, logit, polynomial, sin, tan, tanh
from thetahat.algebra.special import arcsinh, digamma, erf, erfcx, lgamma, log_ndtr
from thetahat.algebra.voigt import voigt


def _arctan2(y: Expr, x: Expr) -> Expr:
    is_steep = absolute(y) > absolute(x)
    angle, side = arctan(where(is_steep, x / y, where(equal(y, 0), 0, y / x))), where(y < 0, -math.pi, math.pi)
    return where(is_steep, side / 2 - angle, angle + where(x < 0, side, 0))


def _erfc(x: Expr) -> Expr:
    tail = erfcx(absolute(x)) * exp(-x * x)
    return where(x < 0, 2 - tail, tail)


def _sinc_slope(y: Expr, u: Expr) -> tuple[Expr]:
    return (where(absolute(u) < 0.03, u * polynomial(u * u, [-1 / 3, 1 / 30, -1 / 840]), (cos(u) - y) / u),)


def _lambertw(x: Expr) -> Expr:
    """Winitzki's (2003) approximation, or the series at the branch point, and then Halley's steps."""
    p, size = sqrt(2 * (math.e * x + 1)), log1p(x)
    w = where(x < -0.25, polynomial(p, [-1, 1, -1 / 3, 11 / 72, -43 / 540]), size * (1 - log1p(size) / (2 + size)))
    for _ in range(3):
        excess = w - x * exp(-w)
        w = where(p < 1e-3, w, w - excess / (w + 1 - (w + 2) * excess / (2 * w + 2)))
    return w


sinh: Op = Op("sinh", np.sinh, lambda _, x: (cosh(x),), lambda x: (expm1(x) - expm1(-x)) / 2, inverse=arcsinh)
cosh: Op = Op("cosh", np.cosh, lambda _, x: (sinh(x),), lambda x: (exp(x) + exp(-x)) / 2)
arcsin: Op = Op("arcsin", np.arcsin, lambda _, x: (1 / _cosine(x),), lambda x: arctan(x / _cosine(x)))
arccos: Op = Op("arccos", np.arccos, lambda _, x: (-1 / _cosine(x),), lambda x: 2 * arctan(sqrt((1 - x) / (1 + x))))
arccosh: Op = Op("arccosh", np.arccosh, lambda y, _: (1 / sinh(y),), lambda x: 2 * arcsinh(sqrt((x - 1) / 2)))
arctanh: Op = Op("arctanh", np.arctanh, lambda _, x: (1 / ((1 - x) * (1 + x)),), lambda x: (log1p(x) - log1p(-x)) / 2)
arctan2: Op = Op("arctan2", np.arctan2, lambda _, y, x: (x / (x * x + y * y), -y / (x * x + y * y)), _arctan2)
erfc: Op = Op("erfc", special.erfc, lambda _, x: (-2 / math.sqrt(math.pi) * exp(-x * x),), _erfc)
sine_over: Op = Op("sine_over", None, _sinc_slope, lambda u: where(equal(u, 0), 1, sin(u) / u))
gamma: Op = Op("gamma", special.gamma, lambda y, x: (y * digamma(x),))
# W(exp(x)), which a diode's equation needs long after exp(x) has overflowed.
wrightomega: Op = Op("wrightomega", special.wrightomega, lambda w, _: (w / (1 + w),))
lambertw: Op = Op(
    "lambertw",
    None,
    lambda w, _: (exp(-w) / (1 + w),),
    _lambertw,
    shortcut=lambda x: wrightomega(x.args[0]) if x.op is exp else None,
)


def _cosine(sine: Expr) -> Expr:
    return sqrt((1 - sine) * (1 + sine))


# The operations with f(-x) = f(x), and with f(-x) = -f(x).
EVEN = absolute, cos, cosh, sine_over, bessel.j0, bessel.i0
ODD = sin, tan, tanh, arctan, sinh, arcsin, arcsinh, arctanh, erf, bessel.j1, bessel.i1

_OF_ONE = (
    *(exp, expm1, log, log1p, sqrt, sin, cos, tan, arcsin, arccos, arctan, sinh, cosh, tanh, arcsinh, arccosh, arctanh),
    *(floor, ops.logistic, ops.softplus, erf, erfc, erfcx, lgamma, digamma, lambertw),
    *(bessel.j0, bessel.j1, bessel.y0, bessel.y1, bessel.i0, bessel.i1, bessel.k0, bessel.k1),
)
# Each function with its number of arguments; None for two or more.
FUNCTIONS: dict[str, tuple[Callable[..., Expr], int | None]] = {
    **{each.name: (each, 1) for each in _OF_ONE},
    **{each.name: (each, 2) for each in (arctan2, bessel.jv, bessel.yv, bessel.iv, bessel.kv)},
    "log2": (lambda x: log(x) / math.log(2), 1),
    "log10": (lambda x: log(x) / math.log(10), 1),
    "abs": (absolute, 1),
    "sign": (lambda x: (x > 0) - (x < 0), 1),
    "ceil": (lambda x: -floor(-x), 1),
    "mod": (lambda x, period: x - period * floor(x / period), 2),
    "hypot": (lambda x, y: sqrt(x * x + y * y), 2),
    "sinc": (lambda x: sine_over(math.pi * x), 1),
    "logit": (logit, 1),
    "normal_cdf": (lambda x: exp(log_ndtr(x)), 1),
    "voigt": (voigt, 3),
    "min": (lambda *args: reduce(ops.minimum, args), None),
    "max": (lambda *args: reduce(ops.maximum, args), None),
    "where": (where, 3),
}
# Other usual spellings.
_SPELLINGS = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{f"bessel{gap}{kind}": f"{kind}v" for kind in "jyik" for gap in ("", "_")},
    **{f"bessel{gap}{kind}{order}": f"{kind}{order}" for kind in "jyik" for order in "01" for gap in ("", "_")},
    "lambert_w": "lambertw",
    "voigt_profile": "voigt",
    "expit": "logistic",
    "gammaln": "lgamma",
}
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _SPELLINGS.items()}
