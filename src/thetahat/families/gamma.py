"""The gamma distribution, its special cases and its transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import special

from thetahat.algebra.expr import Expr, exp, log, log1p, sqrt
from thetahat.algebra.functions import expm1
from thetahat.algebra.incomplete import log_gamma_lower, log_gamma_upper
from thetahat.algebra.special import gammainccinv, gammaincinv, log_below_tangent, log_gamma_peak, log_rising_excess
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Law, Limit
from thetahat.families.sample import Sample
from thetahat.families.transformed import Positive, SpecialCase, Transformed, if_finite


def gamma_shape(sample: Sample) -> Array:
    """Return the maximum-likelihood shape, by Minka's (2002) first guess and his Newton steps in 1/shape."""
    gap = np.log(sample.mean) - sample.average(np.log(sample.values))
    if (gap < 1e-5).any():
        # The difference has cancelled, so take it row by row.
        ratio = sample.values / sample.mean[:, None]
        gap = np.where(gap < 1e-5, sample.average((ratio - 1) - np.log(ratio)), gap)
    first = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    shape = first
    for _ in range(2):
        miss = np.log(shape) - special.digamma(shape) - gap
        shape = 1 / (1 / shape + miss / (shape * (1 - shape * special.zeta(2, shape))))
    # At a large shape the first guess is already exact, and the steps would only add cancellation.
    return np.where(first < 1e4, shape, first)


def mean_below_tangent(x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
    """Return mean(log x) - log(mean x). Rounding costs each term only a share 1e-16/|ratio - 1| of itself."""
    ratio = x / mean(x)
    return mean(log(ratio) - (ratio - 1))


class Gamma(Positive):
    """Density x^(shape-1)·exp(-x/scale) / (Γ(shape)·scale^shape); x > 0."""

    name = "gamma"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    alternatives: ClassVar = {"rate": ("scale", lambda rate: 1 / rate)}
    unimodal = True
    by_mean = "gamma_mean"
    in_scipy = "gamma(a=shape, scale=scale)"
    in_r = "dgamma(shape, scale=scale)"

    def _log_kernel(self, x: Expr) -> Expr:
        return self.shape * log_below_tangent(x / (self.shape * self.scale)) + log_gamma_peak(self.shape)

    def log_density(self, x: Expr) -> Expr:
        return self._log_kernel(x) - log(x)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        return self._log_kernel(mean(x)) + (self.shape - 1) * mean_below_tangent(x, mean) - log(mean(x))

    def log_cdf(self, x: Expr) -> Expr:
        return log_gamma_lower(self.shape, x / self.scale)

    def log_sf(self, x: Expr) -> Expr:
        return log_gamma_upper(self.shape, x / self.scale)

    def quantile(self, p: Expr) -> Expr:
        return self.scale * gammaincinv(self.shape, p)

    def moments(self) -> tuple[Expr, ...]:
        return self.shape * self.scale, self.shape * self.scale**2

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return value(self.scale) * rng.standard_gamma(value(self.shape), size)

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], self.scale * sqrt(self.shape / math.pi) * exp(log_rising_excess(self.shape, 0.5))

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        shape = gamma_shape(sample)
        return shape, sample.mean / shape

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return sample.mean**2 / sample.variance, sample.variance / sample.mean


class InverseGamma(Positive, Transformed):
    """Density scale^shape·x^(-shape-1)·exp(-scale/x) / Γ(shape), so that 1/x is gamma with rate `scale`; x > 0."""

    name = "invgamma"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    decreasing = True
    unimodal = True
    tail_limits = (Limit("scale", 0, "pareto"),)
    in_scipy = "invgamma(a=shape, scale=scale)"
    in_r = "actuar::dinvgamma(shape, scale=scale)"

    @property
    def base(self) -> Law:
        return Gamma(self.shape, 1 / self.scale)

    def forward(self, x: Expr) -> Expr:
        return 1 / x

    def backward(self, y: Expr) -> Expr:
        return 1 / y

    def log_slope(self, x: Expr) -> Expr:
        return -2 * log(x)

    def quantile(self, p: Expr) -> Expr:
        return self.scale / gammainccinv(self.shape, p)

    def moments(self) -> tuple[Expr, ...]:
        mean = self.scale / (self.shape - 1)
        return if_finite(self.shape > 1, mean), if_finite(self.shape > 2, mean**2 / (self.shape - 2))

    def lmoments(self) -> tuple[Expr, ...]:
        mean, lighter = self.moments()[0], Gamma(self.shape - 1, 1)
        return mean, mean * lighter.lmoments()[1] / (self.shape - 1)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        shape, scale = Gamma.start(sample.map(np.reciprocal))
        return shape, 1 / scale

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        shape = 2 + sample.mean**2 / sample.variance
        return shape, sample.mean * (shape - 1)


class ChiSquared(SpecialCase):
    """Density x^(df/2-1)·exp(-x/2) / (Γ(df/2)·2^(df/2)), which is gamma(df/2, 2); x > 0."""

    name = "chi2"
    df = Argument("shape", lower=0)
    unimodal = True
    in_scipy = "chi2(df=df)"
    in_r = "dchisq(df)"

    @property
    def base(self) -> Law:
        return Gamma(self.df / 2, 2)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # Invert the digamma function by Newton's method, from Minka's (2000) guess.
        goal = sample.log.mean - math.log(2)
        shape = np.where(goal > -2.22, np.exp(goal) + 0.5, -1 / (np.minimum(goal, -2.22) + np.euler_gamma))
        for _ in range(3):
            shape = shape - (special.digamma(shape) - goal) / special.zeta(2, shape)
        return (2 * shape,)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return (sample.mean,)


class Exponential(Positive):
    """Density rate·exp(-rate·x); x >= 0."""

    name = "exponential"
    rate = Argument("scale", lower=0, power=-1)
    alternatives: ClassVar = {"scale": ("rate", lambda scale: 1 / scale)}
    includes_ends = (True, False)
    unimodal = True
    in_scipy = "expon(scale=1/rate)"
    in_r = "dexp(rate)"

    def log_density(self, x: Expr) -> Expr:
        return log(self.rate) - self.rate * x

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        return self.log_density(mean(x))

    def log_sf(self, x: Expr) -> Expr:
        return -(self.rate * x)

    def quantile(self, p: Expr) -> Expr:
        return -log1p(-p) / self.rate

    def moments(self) -> tuple[Expr, ...]:
        return 1 / self.rate, 1 / self.rate**2

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.standard_exponential(size) / value(self.rate)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (1 / sample.mean,)


class SquareRootOf(Positive, Transformed):
    """A family whose square follows `base`."""

    def forward(self, x: Expr) -> Expr:
        return x * x

    def backward(self, y: Expr) -> Expr:
        return sqrt(y)

    def log_slope(self, x: Expr) -> Expr:
        return log(2 * x)


class Nakagami(SquareRootOf):
    """Density proportional to x^(2·shape-1)·exp(-shape·(x/scale)²); x > 0. The spread Ω is scale²."""

    name = "nakagami"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    unimodal = True
    in_scipy = "nakagami(nu=shape, scale=scale)"
    in_r = "VGAM::dnaka(scale=scale^2, shape)"

    @property
    def base(self) -> Law:
        return Gamma(self.shape, self.scale**2 / self.shape)

    def moments(self) -> tuple[Expr, ...]:
        log_mean = log_rising_excess(self.shape, 0.5)
        return self.scale * exp(log_mean), -(self.scale**2) * expm1(2 * log_mean)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        squares = sample.map(np.square)
        return gamma_shape(squares), np.sqrt(squares.mean)


class Rayleigh(SquareRootOf):
    """Survival function exp(-x² / (2·scale²)); x > 0."""

    name = "rayleigh"
    scale = Argument("scale", lower=0)
    unimodal = True
    in_scipy = "rayleigh(scale=scale)"
    in_r = "VGAM::drayleigh(scale)"

    @property
    def base(self) -> Law:
        return Exponential(0.5 / self.scale**2)

    def moments(self) -> tuple[Expr, ...]:
        return math.sqrt(math.pi / 2) * self.scale, (2 - math.pi / 2) * self.scale**2

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (np.sqrt(sample.average(sample.values**2) / 2),)
