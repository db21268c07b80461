"""The two families that pass through the normal, or the lognormal, as a gamma's shape goes to infinity."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from thetahat.algebra.expr import Expr, absolute, exp, log, log1p, where
from thetahat.algebra.functions import expm1_over, log1mexp, log1p_over
from thetahat.algebra.incomplete import log_beta_lower
from thetahat.algebra.integrals import log_pearson_tail
from thetahat.algebra.special import (
    HALF_LOG_TAU,
    expm1_curvature,
    gammainccinv,
    gammaincinv,
    lgamma,
    log1p_curvature,
    log_rising_excess,
    ndtri,
    stirling_remainder,
)
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Limit
from thetahat.families.sample import Sample
from thetahat.families.transformed import Positive, moments_from_logs

# Below this log of a gamma variable over its mean, the first term of its lower tail is exact.
_DEEP = -200


def _gamma_shape(g: Expr) -> Expr:
    """Return 1/g², kept finite at g = 0."""
    return 1 / (g * g + 1e-100)


def _gamma_quantile(p: Expr, g: Expr) -> tuple[Expr, Expr, Expr]:
    """Return whether g is nearly 0, the standardised quantile z by the Cornish-Fisher series if so, else 1 + g·z."""
    z = ndtri(p)
    series = z + g * ((z * z - 1) / 3 + g * (z * (z * z - 7) / 36 - g * (3 * z**4 + 7 * z * z - 16) / 810))
    small = absolute(g) < 3e-3  # The first term left out is of order g⁴, below 1e-10.
    shape = where(small, 1, _gamma_shape(g))
    return small, series, where(g > 0, gammaincinv(shape, p), gammainccinv(shape, p)) / shape


def _away_from_zero(g: Array) -> Array:
    """Move g far enough from 0 for draws of 1 + g·z to keep eight digits of z."""
    return np.where(abs(g) < 1e-7, 1e-7, g)


class Pearson3(Family):
    """A gamma distribution moved, and mirrored if skew < 0, to have mean `loc`, sd `scale` and skewness `skew`."""

    name = "pearson3"
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    skew = Argument("shape", prior="student_t(3, 0, 0.8)")
    in_scipy = "pearson3(skew=skew, loc=loc, scale=scale)"
    in_r = "lmom::cdfpe3(para=c(loc, scale, skew))"

    def has_steep_end(self) -> Expr:
        return self.skew**2 > 2

    def _standard(self, x: Expr) -> tuple[Expr, Expr]:
        return (x - self.loc) / self.scale, self.skew / 2

    def support(self) -> tuple[Expr, Expr]:
        end = self.loc - 2 * self.scale / self.skew
        return where(self.skew > 0, end, -math.inf), where(self.skew < 0, end, math.inf)

    def typical(self) -> Expr:
        return self.loc

    def log_density(self, x: Expr) -> Expr:
        z, g = self._standard(x)
        constant = stirling_remainder(_gamma_shape(g)) + HALF_LOG_TAU + log(self.scale)
        return z * z * log1p_curvature(g * z) - log1p(g * z) - constant

    def log_cdf(self, x: Expr) -> Expr:
        z, g = self._standard(x)
        return log_pearson_tail(z, g, 1 + g * z, -1)

    def log_sf(self, x: Expr) -> Expr:
        z, g = self._standard(x)
        return log_pearson_tail(z, g, 1 + g * z, 1)

    def quantile(self, p: Expr) -> Expr:
        small, z, ratio = _gamma_quantile(p, self.skew / 2)
        return self.loc + self.scale * where(small, z, 2 * (ratio - 1) / self.skew)

    def moments(self) -> tuple[Expr, ...]:
        return self.loc, self.scale**2, self.skew

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        g = _away_from_zero(value(self.skew) / 2)
        ratio = rng.standard_gamma(g**-2, size) * g**2
        return value(self.loc) + value(self.scale) * (ratio - 1) / g

    def lmoments(self) -> tuple[Expr, ...]:
        shape, small = _gamma_shape(self.skew / 2), absolute(self.skew) < 0.05
        away = where(small, 1, shape)
        exact = where(self.skew > 0, 1, -1) * (6 * exp(log_beta_lower(away, 2 * away, -math.log(2))) - 3)
        series = self.skew * (1 + 11 / 216 / shape) / math.sqrt(12 * math.pi)
        spread = self.scale * exp(log_rising_excess(shape, 0.5)) / math.sqrt(math.pi)
        return self.loc, spread, where(small, series, exact)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        skew = sample.skewness.clip(-1.8, 1.8)
        reach = np.maximum(skew * (sample.mean - sample.min), skew * (sample.mean - sample.max)) / (2 * sample.sd)
        return sample.mean, sample.sd, skew / np.maximum(reach * (1 + 1 / sample.n), 1)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.sd, sample.skewness


class GeneralisedGamma(Positive):
    """exp(q·(log x - mu)/sigma) is gamma with shape 1/q² and mean 1 (Prentice 1974); x > 0.

    It is the lognormal at q = 0, the Weibull at q = 1 and the gamma at q = sigma.
    """

    name = "gengamma"
    mu = Argument("location")
    sigma = Argument("scale", lower=0)
    q = Argument("shape", prior="student_t(3, 0, 1.6)")
    link = "log"
    limits = (Limit("q", -math.inf, "pareto"), Limit("q", math.inf, "power law with an upper end"))
    in_scipy = "gengamma(a=1/q**2, c=q/sigma, scale=exp(mu + sigma*log(q**2)/q))"
    in_r = "flexsurv::dgengamma(mu, sigma, Q=q)"

    def _standard(self, x: Expr) -> Expr:
        return (log(x) - self.mu) / self.sigma

    def _log_moment(self, order: int) -> Expr:
        """Return log E (x / exp(mu))^order."""
        t, shape = order * self.sigma, _gamma_shape(self.q)
        u = t * self.q
        remainders = stirling_remainder(shape * (1 + u)) - stirling_remainder(shape)
        return t * t * (log1p_curvature(u) + log1p_over(1, u)) - 0.5 * log1p(u) + remainders

    def typical(self) -> Expr:
        return exp(self.mu)

    def log_density(self, x: Expr) -> Expr:
        w = self._standard(x)
        constant = stirling_remainder(_gamma_shape(self.q)) + HALF_LOG_TAU + log(self.sigma)
        return -(w * w * expm1_curvature(self.q * w)) - log(x) - constant

    def _log_tail(self, x: Expr, side: int) -> Expr:
        # At a large |q| the gamma variable underflows while its lower tail, a plain power of it, is still large.
        w = self._standard(x)
        deep = self.q * w < _DEEP
        shape, near = _gamma_shape(where(absolute(self.q) > 1e-6, self.q, 1)), where(deep, 0, w)
        power = shape * (log(shape) + where(deep, self.q * w, _DEEP)) - lgamma(shape + 1)
        usual = log_pearson_tail(expm1_over(near, self.q), self.q, exp(self.q * near), side)
        return where(deep, where(side * self.q < 0, power, log1mexp(power)), usual)

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_tail(x, -1)

    def log_sf(self, x: Expr) -> Expr:
        return self._log_tail(x, 1)

    def quantile(self, p: Expr) -> Expr:
        small, z, ratio = _gamma_quantile(p, self.q)
        shape = _gamma_shape(self.q)
        power = (where(self.q > 0, log(p), log1p(-p)) + lgamma(shape + 1)) / shape - log(shape)
        log_ratio = where(power < _DEEP, power, log(ratio))
        return exp(self.mu + self.sigma * where(small, log1p_over(z, self.q), log_ratio / self.q))

    def moments(self) -> tuple[Expr, ...]:
        return moments_from_logs(exp(self.mu), *map(self._log_moment, (1, 2, 3)))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        q = _away_from_zero(value(self.q))
        # A gamma variable is one of the next shape up times a power of a uniform one, which keeps its logarithm finite.
        log_ratio = np.log(rng.standard_gamma(q**-2 + 1, size) * q**2) - q**2 * rng.standard_exponential(size)
        return np.exp(value(self.mu) + value(self.sigma) * log_ratio / q)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # The moments of log x, whose skewness is close to -q up to |q| = 1.5.
        q = -sample.log.skewness.clip(-1.5, 1.5)
        q = np.where(abs(q) < 1e-3, 1e-3, q)
        shape = q**-2
        sigma = sample.log.sd / np.sqrt(shape * special.zeta(2, shape))
        return sample.log.mean - sigma * (special.digamma(shape) - np.log(shape)) / q, sigma, q

    @staticmethod
    def rival_starts(sample: Sample) -> list[tuple[Any, ...]]:
        logs = sample.log
        return [(end, abs(logs.mean - end) / 15, q) for end, q in ((logs.min, -15), (logs.max, 15))]

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        spread = sample.sd / sample.mean
        return np.log(sample.mean), spread, spread
