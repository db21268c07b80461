"""Distributions whose upper tail is a power of x."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thetahat.algebra.expr import INFINITY, ZERO, Expr, exp, log, maximum, softplus, where
from thetahat.algebra.functions import guard, log1mexp
from thetahat.algebra.special import lgamma, log1mexp_exp, log_rising_excess
from thetahat.arrays import Array
from thetahat.families.base import Argument, Law, Limit
from thetahat.families.extreme import GeneralisedPareto
from thetahat.families.gamma import Exponential
from thetahat.families.lifetime import LogLogistic
from thetahat.families.sample import Sample
from thetahat.families.transformed import Positive, SpecialCase, Transformed, if_finite, moments_from_logs


class Pareto(Transformed):
    """Survival function (scale/x)^shape; x >= scale."""

    name = "pareto"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    includes_ends = (True, False)
    unimodal = True
    in_scipy = "pareto(b=shape, scale=scale)"
    in_r = "actuar::dpareto1(shape, min=scale)"

    @property
    def base(self) -> Law:
        return Exponential(self.shape)

    def support(self) -> tuple[Expr, Expr]:
        return self.scale, INFINITY

    def forward(self, x: Expr) -> Expr:
        return log(x / self.scale)

    def backward(self, y: Expr) -> Expr:
        return self.scale * exp(y)

    def log_slope(self, x: Expr) -> Expr:
        return guard(x >= self.scale) - log(x)

    def log_density(self, x: Expr) -> Expr:
        return log(self.shape) - self.shape * (log(x) - log(self.scale)) + self.log_slope(x)

    def moments(self) -> tuple[Expr, ...]:
        mean, variance = Lomax(self.shape, self.scale).moments()
        return self.scale + mean, variance

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], Lomax(self.shape, self.scale).lmoments()[1]

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # A little below the smallest value, which is the maximum but lies on the edge of the range.
        excess = sample.log.mean - sample.log.min
        return 1 / excess, sample.min * np.exp(-excess / sample.n)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        shape = 1 + np.hypot(1, sample.mean / sample.sd)
        return shape, sample.mean * (1 - 1 / shape)


class Lomax(SpecialCase):
    """Survival function (1 + x/scale)^-shape; x >= 0."""

    name = "lomax"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    includes_ends = (True, False)
    limits = (Limit("shape", math.inf, "exponential"),)
    trusted_start = True
    tail_limits = (Limit("scale", 0, "pareto"),)
    in_scipy = "lomax(c=shape, scale=scale)"
    in_r = "actuar::dpareto(shape, scale)"

    @property
    def base(self) -> Law:
        return GeneralisedPareto(self.scale / self.shape, 1 / self.shape)

    def support(self) -> tuple[Expr, Expr]:
        return ZERO, INFINITY

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return _lomax_like(*GeneralisedPareto.start(sample))

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return _lomax_like(*GeneralisedPareto.from_moments(sample))


def _lomax_like(scale: Array, tail: Array) -> tuple[Array, Array]:
    """Return the shape and scale of the Lomax nearest to a generalised Pareto, whose tail may be too light for it."""
    shape = 1 / np.maximum(tail, 0.02)
    return shape, shape * scale / (1 - np.minimum(tail, 0))


class Burr(Positive, Transformed):
    """Burr's type XII: survival function (1 + (x/scale)^shape2)^-shape1; x > 0."""

    name = "burr"
    shape1 = Argument("shape", lower=0)
    shape2 = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    limits = (Limit("shape1", math.inf, "weibull"), Limit("shape2", math.inf, "pareto"))
    in_scipy = "burr12(c=shape2, d=shape1, scale=scale)"
    in_r = "actuar::dburr(shape1, shape2, scale=scale)"

    def _log_power(self, x: Expr) -> Expr:
        return self.shape2 * (log(x) - log(self.scale))

    def _log_moment(self, order: int) -> Expr:
        t = order / self.shape2
        return if_finite(t < self.shape1, lgamma(1 + t) + log_rising_excess(self.shape1, -t) - t * log(self.shape1))

    @property
    def base(self) -> Law:
        return Exponential(self.shape1)

    def forward(self, x: Expr) -> Expr:
        return softplus(self._log_power(x))

    def backward(self, y: Expr) -> Expr:
        return self.scale * exp((y + log1mexp(-y)) / self.shape2)

    def log_slope(self, x: Expr) -> Expr:
        return -softplus(-self._log_power(x)) + (log(self.shape2) - log(x))

    def log_cdf(self, x: Expr) -> Expr:
        t = self._log_power(x)
        return log1mexp_exp(log(self.shape1) + where(t < -40, t, log(softplus(maximum(t, -40)))))

    def moments(self) -> tuple[Expr, ...]:
        return moments_from_logs(self.scale, *map(self._log_moment, (1, 2, 3)))

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return 1, *LogLogistic.start(sample)

    @staticmethod
    def rival_starts(sample: Sample) -> list[tuple[Any, ...]]:
        excess = sample.log.mean - sample.log.min
        return [(0.005, 200 / excess, sample.min * np.exp(-excess / 50))]

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return 4, *LogLogistic.from_moments(sample)
