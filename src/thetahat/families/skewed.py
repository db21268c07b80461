"""Skewed relatives of the normal distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.algebra.expr import Expr, exp, log, log1p, maximum, sqrt, where
from thetahat.algebra.functions import expm1, log1mexp, logaddexp
from thetahat.algebra.integrals import log_skew_normal_cdf
from thetahat.algebra.special import HALF_LOG_TAU, arcsinh, erfcx, log_ndtr, normal_hazard
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Limit
from thetahat.families.normal import Normal
from thetahat.families.sample import Sample
from thetahat.families.transformed import Positive, Transformed


class SkewNormal(Family):
    """Density 2·φ(z)·Φ(shape·z) / scale, with z = (x - loc)/scale."""

    name = "skew_normal"
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    shape = Argument("shape")
    limits = (
        *(Limit("shape", end, "halfnormal", advice="It starts at loc, not at zero.") for end in (math.inf, -math.inf)),
    )
    in_scipy = "skewnorm(a=shape, loc=loc, scale=scale)"
    in_r = "sn::dsn(xi=loc, omega=scale, alpha=shape)"

    def log_density(self, x: Expr) -> Expr:
        return (
            Normal(self.loc, self.scale).log_density(x)
            + log_ndtr(self.shape * ((x - self.loc) / self.scale))
            + math.log(2)
        )

    def log_cdf(self, x: Expr) -> Expr:
        return log_skew_normal_cdf((x - self.loc) / self.scale, self.shape)

    def log_sf(self, x: Expr) -> Expr:
        return log_skew_normal_cdf((self.loc - x) / self.scale, -self.shape)

    def moments(self) -> tuple[Expr, ...]:
        mean = math.sqrt(2 / math.pi) * self.shape / sqrt(1 + self.shape**2)
        variance = 1 - mean**2
        return self.loc + self.scale * mean, self.scale**2 * variance, (2 - math.pi / 2) * mean**3 / variance**1.5

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        shape, (folded, free) = value(self.shape), rng.standard_normal((2, *size))
        return value(self.loc) + value(self.scale) * (shape * abs(folded) + free) / np.hypot(1, shape)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # No skew-normal is more skewed than 0.995.
        shift = np.cbrt(sample.skewness.clip(-0.95, 0.95) / (2 - math.pi / 2))
        shape = shift / np.sqrt(2 / math.pi - (1 - 2 / math.pi) * shift**2)
        return sample.mean - sample.sd * shift, sample.sd * np.hypot(1, shift), shape

    @staticmethod
    def rival_starts(sample: Sample) -> list[tuple[Any, ...]]:
        ends = ((sample.min - sample.sd / 100, 200), (sample.max + sample.sd / 100, -200))
        return [(end, np.hypot(sample.mean - end, sample.sd), shape) for end, shape in ends]


def _best_log_transform(sample: Sample) -> tuple[Array, Sample]:
    """Return the k that makes log(1 + k·(x - median)) most likely to be normal, and those logarithms."""
    centred = sample.map(lambda x: x - sample.median[:, None])
    least, most = -1 / centred.max, -1 / centred.min

    def at(place: Array) -> tuple[Array, Sample]:
        k = least + (most - least) / (1 + np.exp(-place))
        return k, centred.map(lambda x: np.log1p(k[:, None] * x))

    def log_likelihood(place: Array) -> Array:
        k, logs = at(place)
        return np.log(abs(k) / logs.sd) - logs.mean

    place = np.log(-least / most) + sample.skewness.clip(-1, 1) + 0.01
    for _ in range(6):
        behind, here, ahead = (log_likelihood(place + step) for step in (-1e-3, 0, 1e-3))
        place = place + np.clip(5e-4 * (ahead - behind) / abs(2 * here - ahead - behind), -2, 2)
    return at(place)


class JohnsonSU(Transformed):
    """Distribution function Φ(a + b·asinh((x - loc)/scale)), where Φ is the standard normal's."""

    name = "johnson_su"
    a = Argument("shape")
    b = Argument("shape", lower=0)
    loc = Argument("location")
    scale = Argument("scale", lower=0)
    base = Normal(0, 1)
    limits = (
        Limit("b", math.inf, "normal"),
        Limit("a", -math.inf, "lognormal3"),
        Limit("a", math.inf, "lognormal3"),
        Limit("scale", 0, "lognormal3"),
    )
    in_scipy = "johnsonsu(a=a, b=b, loc=loc, scale=scale)"
    in_r = "SuppDists::dJohnson(parms=list(gamma=a, delta=b, xi=loc, lambda=scale, type='SU'))"

    def forward(self, x: Expr) -> Expr:
        return self.a + self.b * arcsinh((x - self.loc) / self.scale)

    def backward(self, y: Expr) -> Expr:
        t = (y - self.a) / self.b
        return self.loc + self.scale * (expm1(t) - expm1(-t)) / 2

    def log_slope(self, x: Expr) -> Expr:
        return log(self.b / self.scale) - 0.5 * log1p(((x - self.loc) / self.scale) ** 2)

    def moments(self) -> tuple[Expr, ...]:
        # Johnson (1949), with his ω = exp(1/b²) and Ω = a/b.
        w, excess, tilt = exp(1 / self.b**2), expm1(1 / self.b**2), exp(self.a / self.b)
        sinh1, sinh3 = ((tilt**k - tilt**-k) / 2 for k in (1, 3))
        cosh2, cosh4 = ((tilt**k + tilt**-k) / 2 for k in (2, 4))
        spread = w * cosh2 + 1
        skewness = -sqrt(w * excess / 2) * (w * (w + 2) * sinh3 + 3 * sinh1) / spread**1.5
        fourth = w**2 * (w**4 + 2 * w**3 + 3 * w**2 - 3) * cosh4 + 4 * w**2 * (w + 2) * cosh2 + 3 * (2 * w + 1)
        return (
            self.loc - self.scale * sqrt(w) * sinh1,
            self.scale**2 * excess * spread / 2,
            skewness,
            fourth / (2 * spread**2) - 3,
        )

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        scale = 2 * sample.spread
        straightened = sample.map(lambda x: np.arcsinh((x - sample.median[:, None]) / scale[:, None]))
        return -straightened.mean / straightened.sd, 1 / straightened.sd, sample.median, scale

    @staticmethod
    def rival_starts(sample: Sample) -> list[tuple[Any, ...]]:
        # The best shifted lognormal, facing either way. The ridge that leads to it is too curved to follow.
        k, logs = _best_log_transform(sample)
        loc, b, side = sample.median - 1 / k, 1 / logs.sd, np.sign(k)
        return [(-side * b * (logs.mean + math.log(2e4)), b, loc, 1e-4 / abs(k))]


class BirnbaumSaunders(Positive, Transformed):
    """Distribution function Φ((√(x/scale) - √(scale/x)) / shape), where Φ is the standard normal's; x > 0."""

    name = "birnbaum_saunders"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    base = Normal(0, 1)
    unimodal = True
    tail_limits = (Limit("scale", 0, "gamma(shape=0.5)"),)
    in_scipy = "fatiguelife(c=shape, scale=scale)"
    in_r = "VGAM::dbisa(scale, shape)"

    def forward(self, x: Expr) -> Expr:
        return (x - self.scale) * (1 / sqrt(x)) / (self.shape * sqrt(self.scale))

    def backward(self, y: Expr) -> Expr:
        return self.scale * exp(2 * arcsinh(self.shape * y / 2))

    def log_slope(self, x: Expr) -> Expr:
        return log(x + self.scale) - 1.5 * log(x) - log(2 * self.shape * sqrt(self.scale))

    def moments(self) -> tuple[Expr, ...]:
        return self.scale * (1 + self.shape**2 / 2), (self.scale * self.shape) ** 2 * (1 + 1.25 * self.shape**2)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        scale = np.sqrt(sample.mean / sample.average(1 / sample.values))
        return np.sqrt(sample.average((sample.values - scale[:, None]) ** 2 / sample.values) / scale), scale


class InverseGaussian(Positive):
    """Density √(shape / (2π·x³))·exp(-shape·(x - mean)² / (2·mean²·x)); x > 0."""

    name = "inverse_gaussian"
    mean = Argument("scale", lower=0)
    shape = Argument("scale", lower=0)
    unimodal = True
    limits = (Limit("mean", math.inf, "invgamma(shape=0.5)"),)
    in_scipy = "invgauss(mu=mean/shape, scale=shape)"
    in_r = "statmod::dinvgauss(mean, shape)"

    def _from_statistics(self, deviance: Expr, log_x: Expr) -> Expr:
        return (0.5 * log(self.shape) - HALF_LOG_TAU) - 1.5 * log_x - 0.5 * self.shape * deviance

    def _normal_parts(self, x: Expr) -> tuple[Expr, Expr]:
        """Return z, and the log of the term that the distribution function adds to Φ(z)."""
        root = sqrt(self.shape / x) / self.mean
        z = root * (x - self.mean)
        return z, log(erfcx(root * (x + self.mean) * math.sqrt(0.5)) / 2) - 0.5 * z * z

    def log_density(self, x: Expr) -> Expr:
        return self._from_statistics(((x - self.mean) / self.mean) ** 2 * (1 / x), log(x))

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        harmonic = 1 / mean(1 / x)
        deviance = mean((x - harmonic) ** 2 / x) + (self.mean - harmonic) ** 2 / harmonic
        return self._from_statistics(deviance / self.mean**2, mean(log(x)))

    def log_cdf(self, x: Expr) -> Expr:
        z, extra = self._normal_parts(x)
        return logaddexp(log_ndtr(z), extra)

    def log_sf(self, x: Expr) -> Expr:
        z, extra = self._normal_parts(x)
        # Far out, the ratio of the two terms is a ratio of hazards, in which exp(-z²/2) has cancelled exactly.
        hazards = normal_hazard(maximum(z, 0)) / normal_hazard(sqrt(self.shape / x) * (x / self.mean + 1))
        # Further still, each hazard equals its argument, and their difference is known exactly.
        share = where(z > 1e5, -log1p(2 * self.mean / where(z > 1e5, x - self.mean, self.mean)), log(hazards))
        return log_ndtr(-z) + log1mexp(where(z > 0, share, extra - log_ndtr(-z)))

    def moments(self) -> tuple[Expr, ...]:
        return self.mean, self.mean**3 / self.shape

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.wald(value(self.mean), value(self.shape), size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.mean**2 / sample.average(sample.deviations**2 / sample.values)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sample.mean**3 / sample.variance
