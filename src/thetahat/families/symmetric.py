"""Symmetric distributions with tails heavier than the normal's, and the halves of symmetric ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from thetahat.algebra.expr import ZERO, Expr, absolute, exp, log, log1p, maximum, minimum, softplus, sqrt, where
from thetahat.algebra.functions import arctan, log1p_over, logit, tan
from thetahat.algebra.incomplete import log_beta_lower
from thetahat.algebra.special import HALF_LOG_TAU, betaincinv, erf, erfinv, log_rising_excess, stdtrit
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Law, Limit
from thetahat.families.normal import Normal
from thetahat.families.sample import Sample
from thetahat.families.transformed import Folded, if_finite
from thetahat.messages import message

# How far the 95% point of a t lies beyond its quartile, from which a start for df is read.
_TRIAL_DF = np.geomspace(30, 0.25, 24)
_TAIL_RATIO = special.stdtrit(_TRIAL_DF, 0.95) / special.stdtrit(_TRIAL_DF, 0.75)


def _df_and_scale(quartile: Array, far: Array) -> tuple[Array, Array]:
    df = 1 / np.interp(far / quartile, _TAIL_RATIO, 1 / _TRIAL_DF)
    return df, quartile / special.stdtrit(df, 0.75)


# From 0.8 to 180 at 95%. A wider one would let a few draws decide the mean wherever the data look normal.
_DF_PRIOR = "lognormal(2.5, 1.4)"


class Symmetric(Family):
    """A family that is symmetric about `loc`. The two tails share whatever depends on |z| alone."""

    loc = Argument("location")
    scale = Argument("scale", lower=0)

    def _log_upper_tail(self, z: Expr) -> Expr:
        """Return log P(Z > z), for Z = (X - loc)/scale."""
        raise NotImplementedError

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_upper_tail(-((x - self.loc) / self.scale))

    def log_sf(self, x: Expr) -> Expr:
        return self._log_upper_tail((x - self.loc) / self.scale)


class StudentT(Symmetric):
    """Density proportional to (1 + z²/df)^(-(df+1)/2), with z = (x - loc)/scale."""

    name = "student_t"
    follows_clusters = True
    df = Argument("shape", lower=0, prior=_DF_PRIOR)
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    limits = (Limit("df", math.inf, "normal"),)
    trusted_start = True
    in_scipy = "t(df=df, loc=loc, scale=scale)"
    in_r = "extraDistr::dlst(df, mu=loc, sigma=scale)"

    def log_density(self, x: Expr) -> Expr:
        z, inverse = (x - self.loc) / self.scale, 1 / self.df
        constant = log_rising_excess(self.df / 2, 0.5) - HALF_LOG_TAU - log(self.scale)
        return constant - 0.5 * (1 + inverse) * log1p_over(z * z, inverse)

    def _log_upper_tail(self, z: Expr) -> Expr:
        # The formula is not smooth at the centre, where the tail is a straight line to double precision.
        central = absolute(z) < 1e-6
        away = where(central, 1, absolute(z))
        outer = log_beta_lower(self.df / 2, 0.5, log(self.df) - 2 * log(away)) - math.log(2)
        central_density = exp(log_rising_excess(self.df / 2, 0.5) - HALF_LOG_TAU)
        return where(
            central, log(0.5 - central_density * where(central, z, 0)), where(z > 0, outer, log1p(-exp(outer)))
        )

    def quantile(self, p: Expr) -> Expr:
        return self.loc + self.scale * stdtrit(self.df, p)

    def moments(self) -> tuple[Expr, ...]:
        return (
            if_finite(self.df > 1, self.loc),
            if_finite(self.df > 2, self.scale**2 / (1 - 2 / self.df)),
            if_finite(self.df > 3, ZERO),
            if_finite(self.df > 4, 6 / (self.df - 4)),
        )

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return value(self.loc) + value(self.scale) * rng.standard_t(value(self.df), size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        df, scale = _df_and_scale(sample.spread, (sample.quantile(0.95) - sample.quantile(0.05)) / 2)
        return df, sample.median, scale

    @staticmethod
    def rival_starts(sample: Sample) -> list[tuple[Any, ...]]:
        # With two clusters, a heavy tail around the larger may beat a normal across both.
        return [(1, sample.median, sample.map(lambda x: abs(x - sample.median[:, None])).median)]

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        df = 4 + 6 / np.maximum(sample.excess_kurtosis, 1e-3)
        return df, sample.mean, sample.sd * np.sqrt(1 - 2 / df)


class Cauchy(Symmetric):
    """Density 1 / (π·scale·(1 + z²)), with z = (x - loc)/scale."""

    name = "cauchy"
    has_mean = False
    follows_clusters = True
    unimodal = True
    in_scipy = "cauchy(loc=loc, scale=scale)"
    in_r = "dcauchy(location=loc, scale)"

    def log_density(self, x: Expr) -> Expr:
        return -log1p(((x - self.loc) / self.scale) ** 2) - log(math.pi * self.scale)

    def _log_upper_tail(self, z: Expr) -> Expr:
        return log(where(z > 1, arctan(1 / maximum(z, 1)), math.pi / 2 - arctan(z)) / math.pi)

    def quantile(self, p: Expr) -> Expr:
        return self.loc + self.scale * where(p < 0.5, -1, 1) / tan(math.pi * minimum(p, 1 - p))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return value(self.loc) + value(self.scale) * rng.standard_cauchy(size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.median, sample.spread


class Logistic(Symmetric):
    """Distribution function 1 / (1 + exp(-z)), with z = (x - loc)/scale."""

    name = "logistic"
    for_yes_or_no = message(
        "for logistic regression use {family}, or write y ~ bernoulli(logistic(a + b*x))", family="bernoulli"
    )
    unimodal = True
    tail_limits = (Limit("loc", -math.inf, "exponential"), Limit("loc", math.inf, "exponential"))
    in_scipy = "logistic(loc=loc, scale=scale)"
    in_r = "dlogis(location=loc, scale)"

    def log_density(self, x: Expr) -> Expr:
        distance = absolute((x - self.loc) / self.scale)
        return -distance - 2 * log1p(exp(-distance)) - log(self.scale)

    def _log_upper_tail(self, z: Expr) -> Expr:
        return -softplus(z)

    def quantile(self, p: Expr) -> Expr:
        return self.loc + self.scale * logit(p)

    def moments(self) -> tuple[Expr, ...]:
        return self.loc, (math.pi * self.scale) ** 2 / 3

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.average(abs(sample.deviations)) / math.log(4)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.sd * math.sqrt(3) / math.pi


class Laplace(Symmetric):
    """Density exp(-|x - loc|/scale) / (2·scale)."""

    name = "laplace"
    unimodal = True
    in_scipy = "laplace(loc=loc, scale=scale)"
    in_r = "extraDistr::dlaplace(mu=loc, sigma=scale)"

    def log_density(self, x: Expr) -> Expr:
        return -absolute(x - self.loc) / self.scale - log(2 * self.scale)

    def _log_upper_tail(self, z: Expr) -> Expr:
        return where(z > 0, -z - math.log(2), log1p(-0.5 * exp(minimum(z, 0))))

    def quantile(self, p: Expr) -> Expr:
        return self.loc + self.scale * where(p < 0.5, log(2 * p), -log(2 * (1 - p)))

    def moments(self) -> tuple[Expr, ...]:
        return self.loc, 2 * self.scale**2

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # Any point between the two middle values is a maximum; the conventional one is halfway.
        middle = (sample.median + sample.quantile(0.5 + 1e-12)) / 2
        return middle, sample.average(abs(sample.values - middle[:, None]))

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.sd / math.sqrt(2)


class HalfNormal(Folded):
    """Density 2·exp(-(x/scale)²/2) / (scale·√(2π)), that of the absolute value of a normal(0, scale); x >= 0."""

    name = "halfnormal"
    scale = Argument("scale", lower=0)
    unimodal = True
    in_scipy = "halfnorm(scale=scale)"
    in_r = "extraDistr::dhnorm(sigma=scale)"

    @property
    def base(self) -> Law:
        return Normal(0, self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return log(erf(x / (math.sqrt(2) * self.scale)))

    def quantile(self, p: Expr) -> Expr:
        return math.sqrt(2) * self.scale * erfinv(p)

    def moments(self) -> tuple[Expr, ...]:
        return math.sqrt(2 / math.pi) * self.scale, (1 - 2 / math.pi) * self.scale**2

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (np.sqrt(sample.average(sample.values**2)),)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return (sample.mean * math.sqrt(math.pi / 2),)


class HalfCauchy(Folded):
    """Density 2 / (π·scale·(1 + (x/scale)²)), that of the absolute value of a cauchy(0, scale); x >= 0."""

    name = "halfcauchy"
    has_mean = False
    scale = Argument("scale", lower=0)
    unimodal = True
    in_scipy = "halfcauchy(scale=scale)"
    in_r = "extraDistr::dhcauchy(sigma=scale)"

    @property
    def base(self) -> Law:
        return Cauchy(0, self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return log(arctan(x / self.scale) * (2 / math.pi))

    def quantile(self, p: Expr) -> Expr:
        return self.scale * tan(math.pi / 2 * p)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (np.where(sample.median > 0, sample.median, sample.mean),)


class HalfStudentT(Folded):
    """Density proportional to (1 + (x/scale)²/df)^(-(df+1)/2), that of the absolute value of a t; x >= 0."""

    name = "half_student_t"
    df = Argument("shape", lower=0, prior=_DF_PRIOR)
    scale = Argument("scale", lower=0)
    limits = (Limit("df", math.inf, "halfnormal"),)
    trusted_start = True
    in_r = "extraDistr::dht(nu=df, sigma=scale)"

    @property
    def base(self) -> Law:
        return StudentT(self.df, 0, self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return log_beta_lower(0.5, self.df / 2, 2 * log(x / self.scale) - log(self.df))

    def quantile(self, p: Expr) -> Expr:
        near = betaincinv(0.5, self.df / 2, p)
        return self.scale * where(p < 0.5, sqrt(self.df * near / (1 - near)), -stdtrit(self.df, (1 - p) / 2))

    def moments(self) -> tuple[Expr, ...]:
        mean = 2 * self.scale * exp(log_rising_excess(self.df / 2, 0.5) - HALF_LOG_TAU) / (1 - 1 / self.df)
        return if_finite(self.df > 1, mean), if_finite(self.df > 2, self.scale**2 / (1 - 2 / self.df) - mean**2)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return _df_and_scale(HalfCauchy.start(sample)[0], sample.quantile(0.9))

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return 5, sample.mean
