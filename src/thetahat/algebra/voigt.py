"""The Voigt profile, from the Faddeeva function w(x + iy) in the upper half plane.

NumPy takes SciPy's w. Machine code takes Weideman's (1994) rational series, which has no branch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import special

from thetahat.algebra.expr import ZERO, Expr, Op, absolute, as_expr, sqrt, where

# The real and the imaginary part.
Complex = tuple[Expr, Expr]
_TERMS = 40  # The error is then 1e-15 of the modulus.
_ROOT_PI = math.sqrt(math.pi)
# The exact slope cancels as |z|² grows. Beyond this square, seven terms of the asymptotic series have every digit.
_FAR = 900


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _inverse(z: Complex) -> Complex:
    share = 1 / (z[0] * z[0] + z[1] * z[1])
    return z[0] * share, -z[1] * share


def _polynomial(z: Complex, coefficients: Sequence[float]) -> Complex:
    """The constant term comes first. Real coefficients need only a real recurrence (Knuth 1997, section 4.6.4)."""
    twice, square, a, b = 2 * z[0], z[0] * z[0] + z[1] * z[1], ZERO, ZERO
    for each in reversed(coefficients):
        a, b = b + twice * a, each - square * a
    return z[0] * a + b, z[1] * a


@cache
def _weideman() -> tuple[float, list[float]]:
    radius, angles = math.sqrt(_TERMS / math.sqrt(2)), np.arange(1 - 2 * _TERMS, 2 * _TERMS) * np.pi / (2 * _TERMS)
    squares = np.square(radius * np.tan(angles / 2))
    waves = np.cos(np.arange(1, _TERMS + 1)[:, None] * angles)
    return radius, (waves @ (np.exp(-squares) * (radius**2 + squares)) / (4 * _TERMS)).tolist()


def _series(x: Expr, y: Expr) -> Complex:
    radius, coefficients = _weideman()
    inverse = _inverse((radius + y, -x))
    real, imaginary = _times(_polynomial(_times((radius - y, x), inverse), coefficients), inverse)
    return _times((2 * real + 1 / _ROOT_PI, 2 * imaginary), inverse)


def _slope(x: Expr, y: Expr) -> Complex:
    near = _times((x, y), (_real(x, y), _imaginary(x, y)))
    odd_factorials = np.cumprod(np.arange(1, 15, 2) / 2) * 2 / _ROOT_PI
    far = _polynomial(_inverse(_times((x, y), (x, y))), [0.0, *odd_factorials.tolist()])
    is_near = x * x + y * y < _FAR
    return where(is_near, -2 * near[0], far[1]), where(is_near, 2 / _ROOT_PI - 2 * near[1], -far[0])


_real: Op = Op(
    "faddeeva_real",
    lambda x, y: special.wofz(x + 1j * y).real,
    lambda _, x, y: (_slope(x, y)[0], -_slope(x, y)[1]),
    lambda x, y: _series(x, y)[0],
)
_imaginary: Op = Op(
    "faddeeva_imaginary",
    lambda x, y: special.wofz(x + 1j * y).imag,
    lambda _, x, y: _slope(x, y)[::-1],
    lambda x, y: _series(x, y)[1],
)


def voigt(x: Expr, sigma: Expr, gamma: Expr) -> Expr:
    """The density of a normal with sd `sigma` plus a Cauchy with half width `gamma`. Their signs change nothing."""
    if as_expr(sigma) is ZERO:
        return absolute(gamma) / (math.pi * (x * x + gamma * gamma))
    width = sqrt(2 * (sigma * sigma))
    return _real(x / width, sqrt(gamma * gamma) / width) / (width * _ROOT_PI)
