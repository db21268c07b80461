"""Logarithms of the regularised incomplete gamma and beta functions, with derivatives in every argument.

SciPy serves the middle. The far tails, where it underflows, are continued fractions, which need few terms there.
Machine code takes the same fractions through the middle too, except at extreme shapes.
"""

import math
from typing import Any

from scipy import special

from thetahat.algebra.expr import (
    INFINITY,
    MINUS_INFINITY,
    ONE,
    Expr,
    Op,
    absolute,
    equal,
    exp,
    log,
    log1p,
    logistic,
    maximum,
    minimum,
    softplus,
    sqrt,
    where,
)
from thetahat.algebra.functions import log1mexp, polynomial
from thetahat.algebra.piecewise import fraction, piecewise, slope_by_differences
from thetahat.algebra.special import log_beta_kernel, log_gamma_kernel, log_ndtr

# At a large shape SciPy's gamma series stops short beyond 4.5 standard deviations. From there a fraction is short.
_FAR = 4.4
# Below this shape a tail's complement loses digits, and above that one a fraction is long.
_TINY, _HUGE = 0.01, 1e5

_gammainc, _gammaincc = Op("gammainc", special.gammainc), Op("gammaincc", special.gammaincc)
_betainc, _betaincc = Op("betainc", special.betainc), Op("betaincc", special.betaincc)


def _lower_terms(m: Any, a: Any, gap: Any, x: Any, scaled: Any) -> tuple[Any, Any]:
    """DiDonato and Morris's (1992) for the beta, with scaled = b·x and gap = a - (a + b)·x. At x = 0, the gamma's."""
    share, before = 1 / (a + (2 * m - 1)), a + (m - 1)
    common = m * (scaled - m * x) * share
    last = (a + m) * (gap + 1 + m * (2 - x)) / (a + (2 * m + 1))
    return common * (before * share) * (scaled + before * x), m + common + last


_lower_fraction = fraction("lower_fraction", lambda a, gap, *_: a * (gap + 1) / (a + 1), _lower_terms)
_upper_fraction = fraction("upper_fraction", lambda a, x: (x - a) + 1, lambda m, a, x: (m * (a - m), x - a + 2 * m + 1))


def _odds(log_chance: Expr) -> Expr:
    return log_chance - log1mexp(log_chance)


def _is_moderate(shape: Expr) -> Expr:
    return (shape > _TINY) & (shape < _HUGE)


def _gamma_fractions(a: Expr, x: Expr) -> tuple[Expr, Expr]:
    kernel = log_gamma_kernel(a, x)
    return _odds(kernel - log(_lower_fraction(a, a - x, 0, x))), -_odds(kernel - log(_upper_fraction(a, x)))


def _gamma_pieces(a: Expr, x: Expr) -> list[tuple[Expr, Expr]]:
    below, above = _gamma_fractions(a, x)
    return [
        (x <= 0, MINUS_INFINITY),
        (x >= math.inf, INFINITY),
        ((x < a - _FAR * sqrt(a)) | ((x < 1e-10) & (a > 1)), below),
        (x > a + _FAR * sqrt(a) + 10, above),
        # Near x = 0 SciPy's upper tail is many times slower than its lower, whose complement keeps 13 digits here.
        ((x < maximum(a, 1)) & (a > _TINY), _odds(log(_gammainc(a, x)))),
        (ONE, -_odds(log(_gammaincc(a, x)))),
    ]


def _quick_gamma_pieces(a: Expr, x: Expr) -> list[tuple[Expr, Expr]]:
    usual, (below, above) = _is_moderate(a) & (x > 0) & (x < 1e100), _gamma_fractions(a, x)
    return [(usual & (x < a + 1), below), (usual, above)]


def _gamma_partials(y: Expr, a: Expr, x: Expr) -> tuple[Expr, Expr]:
    return slope_by_differences(y, 0, minimum(a, sqrt(a))), exp(log_gamma_kernel(a, x) + softplus(y) + softplus(-y)) / x


def log_gamma_lower(a: Expr, x: Expr) -> Expr:
    """log P(a, x)."""
    return -softplus(-gamma_log_odds(a, x))


def log_gamma_upper(a: Expr, x: Expr) -> Expr:
    """log Q(a, x)."""
    return -softplus(gamma_log_odds(a, x))


def _log_student_tails(a: Expr, log_x: Expr) -> Expr:
    """log I_x(a, 1/2) for a large and x near 1, where SciPy is slow, by Hill's (1970) normal deviate of a t."""
    square, b = (0.5 - 2 * a) * log_x, 48 * (2 * a - 0.5) ** 2
    third = polynomial(square, [85.5, 24, 3.3, 0.4]) / (b + 0.8 * square * square + 100)
    return log_ndtr(-sqrt(square) * (1 + (square + 3 - third) / b)) + math.log(2)


def _beta_pieces(a: Expr, b: Expr, log_odds: Expr) -> list[tuple[Expr, Expr]]:
    x, y = logistic(log_odds), logistic(-log_odds)
    kernel, gap = log_beta_kernel(a, b, x, y), a * y - b * x
    # SciPy forms 1 - x itself, which costs a·1e-16. Its complement is ten times slower, so that is the last resort.
    return [
        ((kernel < -500) & (gap > 0), kernel - log(_lower_fraction(a, gap, x, b * x))),
        (equal(b, 0.5) & (a > 200) & (y < 0.05) & (a * y > 1e-4), _log_student_tails(a, -softplus(-log_odds))),
        (log_odds < 0, log(_betainc(a, b, x))),
        ((gap < 0) | (kernel > log1p(absolute(gap)) - 5), log1p(-_betainc(b, a, y))),
        (a < 500, log(_betainc(a, b, x))),
        (ONE, log(_betaincc(b, a, y))),
    ]


def _quick_beta_pieces(a: Expr, b: Expr, log_odds: Expr) -> list[tuple[Expr, Expr]]:
    x, y = logistic(log_odds), logistic(-log_odds)
    gap = a * y - b * x
    # The side of (a + 1)/(a + b + 2), where the two tails' fractions are about equally long.
    below = gap > x - y
    own = where(below, a, b), where(below, gap, -gap), where(below, x, y), where(below, b * x, a * y)
    tail = log_beta_kernel(a, b, x, y) - log(_lower_fraction(*own))
    return [(_is_moderate(a) & _is_moderate(b) & (absolute(log_odds) < 600), where(below, tail, log1mexp(tail)))]


def beta_width(own: Expr, other: Expr) -> Expr:
    """The change in one shape of a beta that moves it visibly."""
    return minimum(own, sqrt(own * (1 + own / other)))


def _beta_partials(y: Expr, a: Expr, b: Expr, log_odds: Expr) -> tuple[Expr, Expr, Expr]:
    density = exp(log_beta_kernel(a, b, logistic(log_odds), logistic(-log_odds)) - y)
    return slope_by_differences(y, 0, beta_width(a, b)), slope_by_differences(y, 1, beta_width(b, a)), density


# log(P(a, x) / Q(a, x)), from which both tails come for the price of one.
gamma_log_odds: Op = piecewise("gamma_log_odds", _gamma_pieces, _quick_gamma_pieces, _gamma_partials, cost=15)
# log I_x(a, b), from (a, b, log(x / (1 - x))). The upper tail is the same function of (b, a, -log_odds).
log_beta_lower: Op = piecewise("log_beta_lower", _beta_pieces, _quick_beta_pieces, _beta_partials, cost=50)
