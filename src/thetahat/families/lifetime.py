"""Distributions of times to failure."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from thetahat.algebra.expr import Expr, exp, log, log1p, where
from thetahat.algebra.functions import expm1, expm1_over, log1p_over
from thetahat.families.base import Argument, Family, Law, Limit
from thetahat.families.extreme import Gumbel, GumbelMin
from thetahat.families.gamma import Exponential
from thetahat.families.sample import Sample
from thetahat.families.stretch import GUMBEL, LOGISTIC
from thetahat.families.symmetric import Logistic
from thetahat.families.transformed import Positive, Transformed


class PowerOf(Positive, Transformed):
    """A family in which shape·log(x/scale) follows `base`, a location-scale family in its standard form."""

    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    base: Family
    unimodal = True

    def forward(self, x: Expr) -> Expr:
        return self.shape * (log(x) - log(self.scale))

    def backward(self, y: Expr) -> Expr:
        return self.scale * exp(y / self.shape)

    def log_slope(self, x: Expr) -> Expr:
        return log(self.shape) - log(x)

    @classmethod
    def start(cls, sample: Sample) -> tuple[Any, ...]:
        loc, scale = cls.base.start(sample.log)
        return 1 / scale, np.exp(loc)


class Weibull(PowerOf):
    """Survival function exp(-(x/scale)^shape); x > 0."""

    name = "weibull"
    base = GumbelMin(0, 1)
    tail_limits = (Limit("shape", 0, "pareto"), Limit("scale", 0, "pareto"))
    in_scipy = "weibull_min(c=shape, scale=scale)"
    in_r = "dweibull(shape, scale)"

    def moments(self) -> tuple[Expr, ...]:
        mean, variance, skewness = GUMBEL.moments(self.scale, -self.scale / self.shape, -1 / self.shape)
        return mean, variance, -skewness

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], -self.moments()[0] * expm1(-math.log(2) / self.shape)


class Frechet(PowerOf):
    """Distribution function exp(-(x/scale)^-shape); x > 0."""

    name = "frechet"
    base = Gumbel(0, 1)
    tail_limits = (Limit("scale", 0, "pareto"),)
    in_scipy = "invweibull(c=shape, scale=scale)"
    in_r = "evd::dfrechet(loc=0, scale, shape)"

    def moments(self) -> tuple[Expr, ...]:
        return GUMBEL.moments(self.scale, self.scale / self.shape, 1 / self.shape)

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], self.moments()[0] * expm1(math.log(2) / self.shape)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        shape = 2 + sample.mean / sample.sd
        return shape, sample.mean / special.gamma(1 - 1 / shape)


class LogLogistic(PowerOf):
    """Distribution function 1 / (1 + (x/scale)^-shape); x > 0."""

    name = "loglogistic"
    base = Logistic(0, 1)
    tail_limits = (Limit("scale", 0, "pareto"),)
    in_scipy = "fisk(c=shape, scale=scale)"
    in_r = "actuar::dllogis(shape, scale=scale)"

    def moments(self) -> tuple[Expr, ...]:
        return LOGISTIC.moments(self.scale, self.scale / self.shape, 1 / self.shape)

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], self.moments()[0] / self.shape

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        shape = np.sqrt(4 + (math.pi * sample.mean / sample.sd) ** 2 / 3)
        return shape, sample.mean * np.sinc(1 / shape)


class Gompertz(Positive, Transformed):
    """Survival function exp(-shape·(exp(x/scale) - 1)); x >= 0. The hazard is (shape/scale)·exp(x/scale)."""

    name = "gompertz"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    includes_ends = (True, False)
    limits = (Limit("shape", math.inf, "exponential", advice="For a hazard that may fall, use gompertz_hazard."),)
    trusted_start = True
    in_scipy = "gompertz(c=shape, scale=scale)"
    in_r = "flexsurv::dgompertz(shape=1/scale, rate=shape/scale)"

    @property
    def base(self) -> Law:
        return Exponential(self.shape)

    def forward(self, x: Expr) -> Expr:
        return expm1(x / self.scale)

    def backward(self, y: Expr) -> Expr:
        return self.scale * log1p(y)

    def log_slope(self, x: Expr) -> Expr:
        return x / self.scale - log(self.scale)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # A tight sample is a Gumbel of minima; the scale grows without bound as the spread nears an exponential's.
        scale = np.maximum(0.78 * sample.sd / np.maximum(1 - sample.sd / sample.mean, 0.05), sample.max / 500)
        return 1 / sample.average(np.expm1(sample.values / scale[:, None])), scale


class GompertzHazard(Positive, Family):
    """Hazard rate·exp(shape·x); x >= 0. If it falls, the share exp(rate/shape) never fails."""

    name = "gompertz_hazard"
    shape = Argument("shape")
    rate = Argument("scale", lower=0, power=-1)
    includes_ends = (True, False)
    in_r = "flexsurv::dgompertz(shape, rate)"

    def log_sf(self, x: Expr) -> Expr:
        return -self.rate * expm1_over(x, self.shape)

    def log_density(self, x: Expr) -> Expr:
        return log(self.rate) + self.shape * x + self.log_sf(x)

    def log_never(self) -> Expr:
        return where(self.shape < 0, self.rate / self.shape, -math.inf)

    def quantile(self, p: Expr) -> Expr:
        steady = -log1p(-p) / self.rate
        return where(self.shape * steady > -1, log1p_over(steady, self.shape), math.inf)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        shape, scale = Gompertz.start(sample)
        return 1 / scale, shape / scale
