"""Continuous distributions on an interval."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.algebra.expr import ONE, ZERO, Expr, log, log1p
from thetahat.algebra.functions import guard, logit
from thetahat.algebra.incomplete import log_beta_lower
from thetahat.algebra.special import betaincinv, log_beta_kernel
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Law
from thetahat.families.gamma import mean_below_tangent
from thetahat.families.sample import Sample
from thetahat.families.transformed import Exponentiated


class Uniform(Family):
    """Density 1/(upper - lower); lower <= x <= upper."""

    name = "uniform"
    lower = Argument("location")
    upper = Argument("location")
    includes_ends = (True, True)
    unimodal = True
    in_scipy = "uniform(loc=lower, scale=upper - lower)"
    in_r = "dunif(min=lower, max=upper)"

    def support(self) -> tuple[Expr, Expr]:
        return self.lower, self.upper

    def constraint(self) -> Expr:
        return self.lower < self.upper

    def log_density(self, x: Expr) -> Expr:
        return guard((self.lower <= x) & (x <= self.upper)) - log(self.upper - self.lower)

    def log_cdf(self, x: Expr) -> Expr:
        return log((x - self.lower) / (self.upper - self.lower))

    def log_sf(self, x: Expr) -> Expr:
        return log((self.upper - x) / (self.upper - self.lower))

    def quantile(self, p: Expr) -> Expr:
        return self.lower + p * (self.upper - self.lower)

    def moments(self) -> tuple[Expr, ...]:
        return (self.lower + self.upper) / 2, (self.upper - self.lower) ** 2 / 12

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # The unbiased ends. The sample's own would start a search on the edge of its range.
        margin = (sample.max - sample.min) / np.maximum(sample.n - 1, 1)
        return sample.min - margin, sample.max + margin

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return sample.mean - math.sqrt(3) * sample.sd, sample.mean + math.sqrt(3) * sample.sd


class Beta(Family):
    """Density x^(a-1)·(1 - x)^(b-1) / B(a, b); 0 < x < 1."""

    name = "beta"
    a = Argument("shape", lower=0)
    b = Argument("shape", lower=0)
    unimodal = True
    by_mean = "beta_mean"
    in_scipy = "beta(a=a, b=b)"
    in_r = "dbeta(shape1=a, shape2=b)"

    def support(self) -> tuple[Expr, Expr]:
        return ZERO, ONE

    def log_density(self, x: Expr) -> Expr:
        return log_beta_kernel(self.a, self.b, x, 1 - x) - (log(x) + log1p(-x))

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        spread = self.a * mean_below_tangent(x, mean) + self.b * mean_below_tangent(1 - x, mean)
        return log_beta_kernel(self.a, self.b, mean(x), mean(1 - x)) + spread - mean(log(x) + log1p(-x))

    def log_cdf(self, x: Expr) -> Expr:
        return log_beta_lower(self.a, self.b, logit(x))

    def log_sf(self, x: Expr) -> Expr:
        return log_beta_lower(self.b, self.a, -logit(x))

    def quantile(self, p: Expr) -> Expr:
        return betaincinv(self.a, self.b, p)

    def moments(self) -> tuple[Expr, ...]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.beta(value(self.a), value(self.b), size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        total = sample.average(sample.values * (1 - sample.values)) / sample.average(sample.deviations**2)
        return sample.mean * total, (1 - sample.mean) * total


class LogUniform(Exponentiated):
    """Density 1 / (x·log(upper/lower)), so that log x is uniform; lower <= x <= upper."""

    name = "loguniform"
    lower = Argument("scale", lower=0)
    upper = Argument("scale", lower=0)
    includes_ends = (True, True)
    unimodal = True
    in_scipy = "loguniform(a=lower, b=upper)"
    in_r = "KScorrect::dlunif(min=lower, max=upper)"

    @property
    def base(self) -> Law:
        return Uniform(log(self.lower), log(self.upper))

    def support(self) -> tuple[Expr, Expr]:
        return self.lower, self.upper

    def constraint(self) -> Expr:
        return self.lower < self.upper

    def log_density(self, x: Expr) -> Expr:
        return guard(self.contains(x)) - log(log(self.upper / self.lower)) + self.log_slope(x)

    def moments(self) -> tuple[Expr, ...]:
        mean = (self.upper - self.lower) / log(self.upper / self.lower)
        return mean, mean * ((self.lower + self.upper) / 2 - mean)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return tuple(np.exp(Uniform.start(sample.log)))
