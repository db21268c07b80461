"""Log tail probabilities that have no standard special function: by quadrature, or by an expansion."""

import math
from functools import cache, partial

import numpy as np
from scipy import special

from thetahat.algebra.expr import Expr, Op, absolute, exp, log1p, maximum, softplus, sqrt, where
from thetahat.algebra.functions import cos, polynomial
from thetahat.algebra.incomplete import gamma_log_odds
from thetahat.algebra.piecewise import slope_by_differences
from thetahat.algebra.special import HALF_LOG_TAU, log1p_curvature, log_ndtr, normal_hazard
from thetahat.arrays import Array

_legendre, _laguerre = cache(partial(special.roots_legendre, 32)), cache(partial(special.roots_laguerre, 32))
# Temme's (1979) coefficients c0, c1 and c2 of the incomplete gamma function, as series in η (DLMF 8.12).
_TEMME = (
    [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515],
    [-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860],
    [25 / 6048, -139 / 51840],
)


def log_pearson_tail(z: Expr, g: Expr, ratio: Expr, side: int) -> Expr:
    """log P(side·Z > side·z) for a standardised gamma variable of skewness 2g, smooth through 0. `ratio` is 1 + g·z."""
    nearly_normal = (absolute(g) < 0.03) & (absolute(g * z) < 0.1)
    near, small = where(nearly_normal, z, 0), where(nearly_normal, g, 0)
    root = near * sqrt(-2 * log1p_curvature(small * near))
    c0, c1, c2 = (polynomial(small * root, series) for series in _TEMME)
    correction = small * (c0 + small**2 * (c1 + small**2 * c2))
    expansion = log_ndtr(-side * root) + log1p(side * normal_hazard(side * root) * correction)
    shape = 1 / where(nearly_normal, 1, g) ** 2
    x = shape * where(nearly_normal, 1, ratio)
    return where(nearly_normal, expansion, -softplus(where(g > 0, side, -side) * gamma_log_odds(shape, x)))


def _log_skew_normal_cdf(z: Array, shape: Array) -> Array:
    z, shape = np.broadcast_arrays(z, shape)
    result = np.array(np.log(special.ndtr(z) - 2 * special.owens_t(z, shape)))
    # Owen's formula cancels in the lower tail. There the density is nearly an exponential: Gauss-Laguerre's case.
    far = z * np.hypot(1, np.maximum(shape, 0)) < -3
    z, shape, (nodes, weights) = z[far][:, None], shape[far][:, None], _laguerre()
    rate = shape * math.sqrt(2 / math.pi) / special.erfcx(-shape * z * math.sqrt(0.5)) - z
    t = z - nodes / rate
    terms = special.log_ndtr(shape * t) - 0.5 * t * t + nodes + np.log(2 * weights / rate)
    result[far] = np.logaddexp.reduce(terms, axis=1) - HALF_LOG_TAU
    return result


def _skew_normal_partials(y: Expr, z: Expr, shape: Expr) -> tuple[Expr, Expr]:
    stretch = 1 + shape * shape
    density = 2 * exp(log_ndtr(shape * z) - 0.5 * z * z - HALF_LOG_TAU - y)
    return density, -exp(-0.5 * z * z * stretch - y) / (math.pi * stretch)


def _log_arc(*arguments: Array) -> Array:
    start, end, kappa = np.broadcast_arrays(*arguments)
    total, (nodes, weights) = np.full(start.shape, -np.inf), _legendre()
    for turn in range(-2, 2):
        # The integrand is monotone over each half turn. Fold it to [0, π], and stop once it has fallen by exp(-40).
        low, high = (np.clip(angle - turn * math.pi, 0, math.pi) for angle in (start, end))
        if not (met := ~(high <= low)).any():
            continue
        low, high = (math.pi - high[met], math.pi - low[met]) if turn % 2 else (low[met], high[met])
        nearest, sharpness = np.sin(low / 2) ** 2, 2 * kappa[met]
        high = np.minimum(high, 2 * np.arcsin(np.sqrt(np.minimum(nearest + 40 / abs(sharpness), 1))))
        half = np.maximum(high - low, 0) / 2
        # NumPy's tangent is vector code, and its sine is not.
        squares = np.tan(low[:, None] / 2 + half[:, None] * ((1 + nodes) / 2)) ** 2
        sums = np.exp(sharpness[:, None] * (nearest[:, None] - squares / (1 + squares))) @ weights
        total[met] = np.logaddexp(total[met], np.log(half * sums) - sharpness * nearest)
    return total


def _arc_partials(y: Expr, start: Expr, end: Expr, kappa: Expr) -> tuple[Expr, Expr, Expr]:
    # The integral is smooth through kappa = 0, so the step need not shrink with it.
    by_kappa = slope_by_differences(y, 2, maximum(kappa, 1))
    return -exp(kappa * (cos(start) - 1) - y), exp(kappa * (cos(end) - 1) - y), by_kappa


# log P(Z <= z) for a standard skew-normal variable, from (z, shape).
log_skew_normal_cdf: Op = Op("log_skew_normal_cdf", _log_skew_normal_cdf, _skew_normal_partials)
# log ∫ exp(kappa·(cos t - 1)) dt from `start` to `end`, both within [-2π, 2π].
log_von_mises_arc: Op = Op("log_von_mises_arc", _log_arc, _arc_partials)
