"""Special functions, on SciPy's implementations, and the stable forms that densities are made of."""

import math

import numpy as np
from scipy import special

from thetahat.algebra.expr import Expr, Op, Operand, absolute, exp, log, log1p, sqrt, where
from thetahat.algebra.functions import expm1, log1mexp, log1p_over, polynomial
from thetahat.arrays import Array

HALF_LOG_TAU = 0.5 * math.log(math.tau)
# From here on, five terms of Stirling's series are exact to double precision.
_STIRLING_FROM = 16
# The slope of a curvature loses 1e-16/u² to cancellation; inside this radius its series loses less.
_CURVATURE_RADIUS = 1e-2


def _quick_trigamma(x: Array) -> Array:
    """Ten times as quick as SciPy's on a long array: eight steps of the recurrence, then the asymptotic series."""
    if np.size(x) < 300 or not (x > 0).all():
        return np.asarray(special.zeta(2, x))
    inverse = 1 / (x + 8)
    series = np.polyval([-3617 / 510, 7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6, 1], inverse**2)
    return np.asarray(sum((1 / np.square(x + k) for k in range(8)), inverse * (series + inverse / 2)))


def _quick_log_factorial(x: Array) -> Array:
    """A long column of small counts is looked up, which is five times as quick."""
    if np.size(x) > 1000 and 0 <= x.min() <= (most := x.max()) < x.size / 4 and ((whole := x.astype(int)) == x).all():
        return np.asarray(special.gammaln(np.arange(most + 1) + 1.0).take(whole))
    return np.asarray(special.gammaln(x + 1))


lgamma: Op = Op("lgamma", special.gammaln, lambda _, x: (digamma(x),))
log_factorial = Op("log_factorial", _quick_log_factorial, lambda _, x: (digamma(x + 1),), lambda x: lgamma(x + 1))
digamma: Op = Op("digamma", special.digamma, lambda _, x: (_trigamma(x),))
_trigamma: Op = Op("trigamma", _quick_trigamma, lambda _, x: (-2 * _zeta(3, x),), lambda x: _zeta(2, x))
_zeta: Op = Op("zeta", special.zeta, lambda _, s, x: (None, -s * _zeta(s + 1, x)))
erfcx: Op = Op("erfcx", special.erfcx, lambda y, x: (2 * x * y - 2 / math.sqrt(math.pi),))
log_ndtr: Op = Op("log_ndtr", special.log_ndtr, lambda _, x: (normal_hazard(-x),), complement=lambda x: log_ndtr(-x))
ndtri: Op = Op("ndtri", special.ndtri)
gammaincinv: Op = Op("gammaincinv", special.gammaincinv)
gammainccinv: Op = Op("gammainccinv", special.gammainccinv)
betaincinv: Op = Op("betaincinv", special.betaincinv)
stdtrit: Op = Op("stdtrit", special.stdtrit)
erf: Op = Op("erf", special.erf, lambda _, x: (2 / math.sqrt(math.pi) * exp(-x * x),))
erfinv: Op = Op("erfinv", special.erfinv)
# φ(z) / (1 - Φ(z)). Its own slope stays finite below z = -37, where erfcx overflows.
normal_hazard: Op = Op(
    "normal_hazard", None, lambda y, z: (y * (y - z),), lambda z: math.sqrt(2 / math.pi) / erfcx(z * math.sqrt(0.5))
)


def _stirling_remainder(x: Expr) -> Expr:
    series = polynomial(1 / (x * x), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188]) / x
    return where(x < _STIRLING_FROM, lgamma(x) - (x - 0.5) * log(x) + x - HALF_LOG_TAU, series)


def _stirling_slope(x: Expr) -> Expr:
    series = polynomial(1 / (x * x), [0, -1 / 12, 1 / 120, -1 / 252, 1 / 240, -1 / 132])
    return where(x < _STIRLING_FROM, digamma(x) - log(x) + 0.5 / x, series)


# What is left of log Γ(x) after (x - ½)·log x - x + ½·log 2π.
stirling_remainder: Op = Op("stirling_remainder", None, lambda _, x: (_stirling_slope(x),), _stirling_remainder)


def _log_below_tangent(ratio: Expr) -> Expr:
    u = ratio - 1
    return where(absolute(u) < 1e-3, polynomial(u, [-1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6]) * (u * u), log(ratio) - u)


# log(r) - (r - 1), accurate near r = 1 and near r = 0.
log_below_tangent: Op = Op("log_below_tangent", None, lambda _, r: ((1 - r) / r,), _log_below_tangent)
# log(1 - exp(-exp(t))), which is t to double precision long before exp(t) underflows.
log1mexp_exp: Op = Op(
    "log1mexp_exp", None, lambda y, t: (exp(t - y - exp(t)),), lambda t: where(t < -40, t, log1mexp(-exp(t)))
)


def log_rising_excess(x: Expr, n: Operand) -> Expr:
    """log Γ(x + n) - log Γ(x) - n·log x, which goes smoothly to 0 with 1/x."""
    inverse = 1 / x
    remainders = stirling_remainder(x + n) - stirling_remainder(x)
    return (log1p_over(n, inverse) - n) + (n - 0.5) * log1p(n * inverse) + remainders


def log_gamma_peak(a: Expr) -> Expr:
    """The largest value of `log_gamma_kernel`, at x = a."""
    return 0.5 * log(a) - HALF_LOG_TAU - stirling_remainder(a)


def log_gamma_kernel(a: Expr, x: Expr) -> Expr:
    """log(x^a·exp(-x) / Γ(a)), about its mode so that nothing cancels at a huge a (Loader 2000)."""
    return a * log_below_tangent(x / a) + log_gamma_peak(a)


def log_beta_kernel(a: Expr, b: Expr, x: Expr, y: Expr) -> Expr:
    """log(x^a·y^b / B(a, b)), for x + y = 1."""
    total = a + b
    peak = log_gamma_peak(a) + log_gamma_peak(b) - log_gamma_peak(total)
    return a * log_below_tangent(x * (total / a)) + b * log_below_tangent(y * (total / b)) + peak


def _log1p_curvature(u: Expr) -> Expr:
    series = polynomial(u, [(-1) ** (k + 1) / k for k in range(2, 10)])
    return where(absolute(u) < _CURVATURE_RADIUS, series, (log1p(u) - u) / (u * u))


def _log1p_curvature_slope(y: Expr, u: Expr) -> tuple[Expr]:
    series = polynomial(u, [(-1) ** (k + 1) * (k - 2) / k for k in range(3, 10)])
    return (where(absolute(u) < _CURVATURE_RADIUS, series, -(1 / (1 + u) + 2 * y) / u),)


def _expm1_curvature(u: Expr) -> Expr:
    series = polynomial(u, [1 / math.factorial(k) for k in range(2, 8)])
    return where(absolute(u) < _CURVATURE_RADIUS, series, (expm1(u) - u) / (u * u))


def _expm1_curvature_slope(y: Expr, u: Expr) -> tuple[Expr]:
    series = polynomial(u, [(k - 2) / math.factorial(k) for k in range(3, 8)])
    return (where(absolute(u) < _CURVATURE_RADIUS, series, y + (1 - 2 * y) / u),)


def _arcsinh(x: Expr) -> Expr:
    size = absolute(x)
    magnitude = where(size < 1e8, log1p(size + x * x / (1 + sqrt(1 + x * x))), log(size) + math.log(2))
    return where(x < 0, -magnitude, magnitude)


def _log_i0e_slope(_: Expr, x: Expr) -> tuple[Expr]:
    return (where(x < 1e4, _i1e(x) / _i0e(x) - 1, polynomial(1 / x, [0, -1 / 2, -1 / 8, -1 / 8])),)


# (log(1 + u) - u)/u² and (exp(u) - 1 - u)/u², both smooth through u = 0.
log1p_curvature: Op = Op("log1p_curvature", None, _log1p_curvature_slope, _log1p_curvature)
expm1_curvature: Op = Op("expm1_curvature", None, _expm1_curvature_slope, _expm1_curvature)
arcsinh: Op = Op("arcsinh", np.arcsinh, lambda _, x: (1 / sqrt(1 + x * x),), _arcsinh)
_i0e, _i1e = Op("i0e", special.i0e), Op("i1e", special.i1e)
# log I₀(x) - x, for the modified Bessel function.
log_i0e: Op = Op("log_i0e", None, _log_i0e_slope, lambda x: log(_i0e(x)))
