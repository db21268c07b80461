"""The extreme-value distributions, and the others that stretch a standard one by (exp(shape·y) - 1)/shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from thetahat.algebra.expr import ONE, ZERO, Expr, exp, log, log1p, where
from thetahat.algebra.functions import expm1_over, log1p_over
from thetahat.algebra.special import lgamma, log1mexp_exp
from thetahat.arrays import Array
from thetahat.families.base import Argument, Family, Law, Limit
from thetahat.families.gamma import Exponential
from thetahat.families.sample import Sample
from thetahat.families.stretch import GUMBEL, LOGISTIC, keep_inside
from thetahat.families.symmetric import Logistic
from thetahat.families.transformed import Transformed, if_finite

# Of this, 91% lies within ±1, where the mean or the likelihood's maximum ceases to exist.
_SHAPE_PRIOR = "student_t(3, 0, 0.4)"


class Gumbel(Family):
    """Distribution function exp(-exp(-z)), with z = (x - loc)/scale: the distribution of maxima."""

    name = "gumbel"
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    unimodal = True
    tail_limits = (Limit("loc", -math.inf, "exponential"),)
    in_scipy = "gumbel_r(loc=loc, scale=scale)"
    in_r = "evd::dgumbel(loc, scale)"

    def _log_rate(self, x: Expr) -> Expr:
        return (self.loc - x) / self.scale

    def log_density(self, x: Expr) -> Expr:
        return self._log_rate(x) - exp(self._log_rate(x)) - log(self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return -exp(self._log_rate(x))

    def log_sf(self, x: Expr) -> Expr:
        return log1mexp_exp(self._log_rate(x))

    def quantile(self, p: Expr) -> Expr:
        return self.loc - self.scale * log(-log(p))

    def moments(self) -> tuple[Expr, ...]:
        return self.loc + np.euler_gamma * self.scale, (math.pi * self.scale) ** 2 / 6

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], math.log(2) * self.scale

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # Newton's method on the logarithm of the profile score equation, which is nearly linear in log(scale).
        above = sample.values - sample.min[:, None]
        mean, scale = sample.mean - sample.min, sample.sd * (math.sqrt(6) / math.pi)
        for _ in range(2):
            weights = np.exp(above / -scale[:, None])
            total, weighted = sample.average(weights), weights * above
            first, second = sample.average(weighted) / total, sample.average(weighted * above) / total
            gap = mean - first
            scale = scale * (gap / scale) ** (1 / (1 + (second - first * first) / (scale * gap)))
        return sample.min - scale * np.log(sample.average(np.exp(above / -scale[:, None]))), scale

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        scale = sample.sd * (math.sqrt(6) / math.pi)
        return sample.mean - np.euler_gamma * scale, scale

    @staticmethod
    def from_lmoments(sample: Sample) -> tuple[Any, ...]:
        scale = sample.lmoments[1] / math.log(2)
        return sample.mean - np.euler_gamma * scale, scale


class GumbelMin(Transformed):
    """Survival function exp(-exp(z)), with z = (x - loc)/scale: the distribution of minima."""

    name = "gumbel_min"
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    decreasing = True
    unimodal = True
    in_scipy = "gumbel_l(loc=loc, scale=scale)"
    in_r = "evd::dgumbel(-x, -loc, scale)"

    @property
    def base(self) -> Law:
        return Gumbel(-self.loc, self.scale)

    def forward(self, x: Expr) -> Expr:
        return -x

    def backward(self, y: Expr) -> Expr:
        return -y

    def log_slope(self, x: Expr) -> Expr:
        return ZERO

    def quantile(self, p: Expr) -> Expr:
        return self.loc + self.scale * log(-log1p(-p))

    def moments(self) -> tuple[Expr, ...]:
        mean, variance = self.base.moments()
        return -mean, variance

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        loc, scale = Gumbel.start(sample.map(np.negative))
        return -loc, scale


class Stretched(Transformed):
    """A family in which log(1 + shape·z)/shape follows `base`, with z = (x - loc)/scale."""

    loc = Argument("location")
    scale = Argument("scale", lower=0)
    shape = Argument("shape", prior=_SHAPE_PRIOR)
    unimodal = True

    def support(self) -> tuple[Expr, Expr]:
        end = self.loc - self.scale / self.shape
        return where(self.shape > 0, end, -math.inf), where(self.shape < 0, end, math.inf)

    def typical(self) -> Expr:
        return self.loc

    def forward(self, x: Expr) -> Expr:
        return log1p_over((x - self.loc) / self.scale, self.shape)

    def backward(self, y: Expr) -> Expr:
        return self.loc + self.scale * expm1_over(y, self.shape)

    def log_slope(self, x: Expr) -> Expr:
        return -(self.shape * self.forward(x)) - log(self.scale)


class GEV(Stretched):
    """Distribution function exp(-(1 + shape·z)^(-1/shape)), with z = (x - loc)/scale. SciPy's c is -shape."""

    name = "gev"
    base = Gumbel(0, 1)
    tail_limits = (Limit("loc", -math.inf, "genpareto"),)
    in_scipy = "genextreme(c=-shape, loc=loc, scale=scale)"
    in_r = "evd::dgev(loc, scale, shape)"

    def has_steep_end(self) -> Expr:
        return self.shape < -0.5

    def log_density(self, x: Expr) -> Expr:
        y = self.forward(x)
        return -((1 + self.shape) * y) - exp(-y) - log(self.scale)

    def moments(self) -> tuple[Expr, ...]:
        return GUMBEL.moments(self.loc, self.scale, self.shape)

    def lmoments(self) -> tuple[Expr, ...]:
        second, third = (expm1_over(math.log(order), self.shape) for order in (2, 3))
        return self.moments()[0], self.scale * exp(lgamma(1 - self.shape)) * second, 2 * third / second - 3

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        shape = np.fmin(np.fmax(_rough_gev_shape(sample), -0.9), 0.9)
        return keep_inside(sample, *_gev_with(shape, sample), lambda y: math.exp(-math.exp(-y)))

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return GUMBEL.from_moments(sample)

    @staticmethod
    def from_lmoments(sample: Sample) -> tuple[Any, ...]:
        _, l2, l3, _ = sample.lmoments
        shape, goal, logs = _rough_gev_shape(sample), np.log((3 + l3 / l2) / 2), np.log([[2], [3]])
        # Newton's method on log((3^shape - 1)/(2^shape - 1)), which is nearly linear. Each step doubles the digits.
        for _ in range(3):
            two, three = np.expm1(logs * shape)
            shape = shape - (np.log(three / two) - goal) / (logs[1] * (1 + 1 / three) - logs[0] * (1 + 1 / two))
        return _gev_with(shape, sample)


def _rough_gev_shape(sample: Sample) -> Array:
    """Return Hosking, Wallis and Wood's (1985) approximation to the shape that has the sample's L-skewness."""
    _, l2, l3, _ = sample.lmoments
    c = 2 / (3 + l3 / l2) - math.log(2) / math.log(3)
    return -c * (7.859 + 2.9554 * c)


def _gev_with(shape: Array, sample: Sample) -> tuple[Array, Array, Array]:
    """Return the arguments of the GEV that has this shape, and the sample's mean and L-scale."""
    gamma = special.gamma(1 - shape)
    scale = sample.lmoments[1] / (math.log(2) * special.exprel(shape * math.log(2)) * gamma)
    offset = np.divide(gamma - 1, shape, out=np.full_like(shape, np.euler_gamma), where=shape != 0)
    return sample.mean - scale * offset, scale, shape


class GeneralisedLogistic(Stretched):
    """Distribution function 1 / (1 + (1 + shape·z)^(-1/shape)), with z = (x - loc)/scale. Hosking's k is -shape."""

    name = "genlogistic"
    base = Logistic(0, 1)
    in_r = "lmom::cdfglo(para=c(loc, scale, -shape))"

    def has_steep_end(self) -> Expr:
        return self.shape**2 > 0.25

    def moments(self) -> tuple[Expr, ...]:
        return LOGISTIC.moments(self.loc, self.scale, self.shape)

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], self.scale * exp(LOGISTIC.cumulants(self.shape)), self.shape

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        _, l2, l3, _ = sample.lmoments
        return keep_inside(sample, *_genlogistic_with(np.fmin(np.fmax(l3 / l2, -0.9), 0.9), sample), special.expit)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return LOGISTIC.from_moments(sample)

    @staticmethod
    def from_lmoments(sample: Sample) -> tuple[Any, ...]:
        _, l2, l3, _ = sample.lmoments
        return _genlogistic_with(l3 / l2, sample)


def _genlogistic_with(shape: Array, sample: Sample) -> tuple[Array, Array, Array]:
    """Return the arguments of the generalised logistic that has this shape, and the sample's mean and L-scale."""
    l1, l2, _, _ = sample.lmoments
    loc = l1 - l2 * np.divide(1 - np.sinc(shape), shape, out=np.zeros_like(shape), where=shape != 0)
    return loc, l2 * np.sinc(shape), shape


class GeneralisedPareto(Stretched):
    """Survival function (1 + shape·x/scale)^(-1/shape); x >= 0, and below -scale/shape if shape < 0."""

    name = "genpareto"
    loc: Any = ZERO
    scale = Argument("scale", lower=0)
    shape = Argument("shape", prior=_SHAPE_PRIOR)
    base = Exponential(1)
    includes_ends = (True, False)
    in_scipy = "genpareto(c=shape, scale=scale)"
    in_r = "evd::dgpd(loc=0, scale, shape)"

    def has_steep_end(self) -> Expr:
        return self.shape < -0.5

    def support(self) -> tuple[Expr, Expr]:
        return ZERO, where(self.shape < 0, -self.scale / self.shape, math.inf)

    def typical(self) -> Expr:
        return self.backward(ONE / 2)

    def log_density(self, x: Expr) -> Expr:
        return -((1 + self.shape) * self.forward(x)) - log(self.scale)

    def moments(self) -> tuple[Expr, ...]:
        mean = self.scale / (1 - self.shape)
        return if_finite(self.shape < 1, mean), if_finite(self.shape < 0.5, mean**2 / (1 - 2 * self.shape))

    def lmoments(self) -> tuple[Expr, ...]:
        return self.moments()[0], self.moments()[0] / (2 - self.shape)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # L-moments give the shape. Where they find a heavy tail they understate it, and Pickands' quantiles do better.
        l1, l2, _, _ = sample.lmoments
        shape = np.fmin(np.fmax(2 - l1 / l2, -0.9), 0.9)
        median, quartile = sample.median, sample.quantile(0.75)
        heavy = (shape > 0.6) & (median > 0) & (quartile > 2.5 * median)
        shape[heavy] = np.log2(quartile[heavy] / median[heavy] - 1)
        scale = np.where(heavy, median / (math.log(2) * special.exprel(shape * math.log(2))), l1 * (1 - shape))
        return scale, np.maximum(shape, -(1 - 0.5 / sample.n) * scale / sample.max)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        shape = (1 - sample.mean**2 / sample.variance) / 2
        return sample.mean * (1 - shape), shape

    @staticmethod
    def from_lmoments(sample: Sample) -> tuple[Any, ...]:
        l1, l2, _, _ = sample.lmoments
        return l1 * (l1 / l2 - 1), 2 - l1 / l2
