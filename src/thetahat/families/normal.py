"""The normal distribution and its transforms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.algebra.expr import Expr, exp, log
from thetahat.algebra.functions import expm1
from thetahat.algebra.special import HALF_LOG_TAU, log_ndtr, ndtri
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Limit
from thetahat.families.sample import Sample
from thetahat.families.transformed import Exponentiated, Positive


class Normal(Family):
    """Density exp(-z²/2) / (scale·√(2π)), with z = (x - loc)/scale."""

    name = "normal"
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    unimodal = True
    tail_limits = (Limit("scale", math.inf, "exponential"),)
    in_scipy = "norm(loc=loc, scale=scale)"
    in_r = "dnorm(mean=loc, sd=scale)"

    def log_density(self, x: Expr) -> Expr:
        return -0.5 * ((x - self.loc) / self.scale) ** 2 - (log(self.scale) + HALF_LOG_TAU)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        centre = mean(x)
        return self.log_density(centre) - 0.5 * mean((x - centre) ** 2) / self.scale**2

    def normalised(self, x: Expr) -> Expr:
        return x

    def log_cdf(self, x: Expr) -> Expr:
        return log_ndtr((x - self.loc) / self.scale)

    def log_sf(self, x: Expr) -> Expr:
        return log_ndtr((self.loc - x) / self.scale)

    def quantile(self, p: Expr) -> Expr:
        return self.loc + self.scale * ndtri(p)

    def moments(self) -> tuple[Expr, ...]:
        return self.loc, self.scale**2

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return value(self.loc) + value(self.scale) * rng.standard_normal(size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.sd


class Lognormal(Positive, Exponentiated):
    """Density exp(-z²/2) / (x·sdlog·√(2π)), with z = (log x - meanlog)/sdlog; x > 0."""

    name = "lognormal"
    meanlog = Argument("location")
    sdlog = Argument("scale", lower=0)
    link = "log"
    unimodal = True
    tail_limits = (Limit("sdlog", math.inf, "pareto"),)
    in_scipy = "lognorm(s=sdlog, scale=exp(meanlog))"
    in_r = "dlnorm(meanlog, sdlog)"

    @property
    def base(self) -> Normal:
        return Normal(self.meanlog, self.sdlog)

    def typical(self) -> Expr:
        return exp(self.meanlog)

    def normalised(self, x: Expr) -> Expr:
        return log(x)

    def moments(self) -> tuple[Expr, ...]:
        mean = exp(self.meanlog + self.sdlog**2 / 2)
        return mean, mean**2 * expm1(self.sdlog**2)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return np.exp(self.base.random(rng, size, value))

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.log.mean, sample.log.sd

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        log_variance = np.log1p((sample.sd / sample.mean) ** 2)
        return np.log(sample.mean) - log_variance / 2, np.sqrt(log_variance)
