"""Moments and starting values of loc + scale·(exp(shape·y) - 1)/shape, for a standard Gumbel or logistic y."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Expr, Operand, absolute, data, exp, where
from thetahat.algebra.functions import expm1_over, polynomial
from thetahat.algebra.special import lgamma
from thetahat.arrays import Array
from thetahat.families.sample import Sample
from thetahat.families.transformed import if_finite

# Inside this radius the differences of the cumulant function cancel, and its series has converged.
_RADIUS, _ORDERS = 0.03, np.arange(2, 18)
_SHAPE = data("trial shape")


@dataclass(frozen=True)
class Standard:
    """A distribution by its cumulant function log E exp(t·y), finite for `least` < t < 1, and its series from t² on."""

    cumulants: Callable[[Expr], Expr]
    least: float
    mean: float
    series: Array

    def moments(self, loc: Operand, scale: Operand, shape: Expr) -> tuple[Expr, Expr, Expr]:
        """Return the mean, variance and skewness, in forms that are smooth through shape = 0."""
        small = absolute(shape) < _RADIUS
        away = where(small, _RADIUS, shape)
        k1, k2, k3 = (self.cumulants(order * away) for order in (1, 2, 3))
        first = where(small, polynomial(shape, [self.mean, *self.series]), k1 / away)
        second = where(small, polynomial(shape, list(self.series * (2.0**_ORDERS - 2))), (k2 - 2 * k1) / away**2)
        thirds = self.series * (3.0**_ORDERS - 3 * 2.0**_ORDERS + 3)
        third = where(small, polynomial(shape, list(thirds[1:])), (k3 - 3 * k2 + 3 * k1) / away**3)
        spread, ratio = expm1_over(second, shape**2), exp(second * shape**2)
        skewness = (ratio**3 * expm1_over(third, shape**3) + shape * spread**2 * (ratio + 2)) / spread**1.5
        moments = loc + scale * expm1_over(first, shape), (scale * exp(first * shape)) ** 2 * spread, skewness
        mean, variance, skewness = (
            if_finite((order * shape < 1) & (order * shape > self.least), moment)
            for order, moment in enumerate(moments, 1)
        )
        return mean, variance, skewness

    @cached_property
    def _table(self) -> tuple[tuple[Expr, ...], Array, Array]:
        """The moments of the standard form, and its skewness at some shapes."""
        moments, shapes = self.moments(0, 1, _SHAPE), np.linspace(max(self.least / 3, -3), 1 / 3, 202)[1:-1]
        return moments, evaluate_all(moments, {_SHAPE: shapes})[2], shapes

    def from_moments(self, sample: Sample) -> tuple[Array, Array, Array]:
        """Return the loc, scale and shape that nearly match three moments, from a table of the skewness."""
        moments, skews, shapes = self._table
        shape = np.interp(sample.skewness, skews, shapes)
        mean, variance = evaluate_all(moments[:2], {_SHAPE: shape})
        scale = sample.sd / np.sqrt(variance)
        return sample.mean - scale * mean, scale, shape


_ZETA = special.zeta(_ORDERS) / _ORDERS
GUMBEL = Standard(lambda t: lgamma(1 - t), -math.inf, np.euler_gamma, _ZETA)
LOGISTIC = Standard(lambda t: lgamma(1 - t) + lgamma(1 + t), -1, 0, _ZETA * (1 + (-1.0) ** _ORDERS))


def keep_inside(
    sample: Sample, loc: Array, scale: Array, shape: Array, cdf: Callable[[float], float]
) -> tuple[Array, Array, Array]:
    """Mend an L-moment estimate: use quantiles where the tail is too heavy for it, and cover the whole sample."""
    if (abs(shape) > 0.6).any():
        low, middle, high = (sample.quantile(cdf(y)) for y in (-1, 0, 1))
        heavy = (abs(shape) > 0.6) & (low < middle) & (middle < high)
        shape = np.where(heavy, np.log(np.where(heavy, high - middle, 1) / np.where(heavy, middle - low, 1)), shape)
        loc, scale = np.where(heavy, middle, loc), np.where(heavy, (high - middle) / special.exprel(shape), scale)
    reach = np.maximum(shape * (loc - sample.min), shape * (loc - sample.max)) / scale
    return loc, scale, shape * np.where(reach < 1, 1, 0.95 / np.maximum(reach, 1))
