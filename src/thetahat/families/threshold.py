"""Positive families moved to start at an unknown threshold."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thetahat.algebra.expr import INFINITY, ZERO, Expr, exp, log, log1p, sqrt, where
from thetahat.algebra.functions import expm1
from thetahat.arrays import Array
from thetahat.families.base import Argument, Family, Law, Limit
from thetahat.families.extreme import GEV, GumbelMin
from thetahat.families.lifetime import Weibull
from thetahat.families.normal import Lognormal, Normal
from thetahat.families.sample import Sample
from thetahat.families.stretch import GUMBEL
from thetahat.families.transformed import Transformed


class Shifted(Transformed):
    """A family in which x - loc follows `base`."""

    loc = Argument("location")

    def support(self) -> tuple[Expr, Expr]:
        return self.loc, INFINITY

    def typical(self) -> Expr:
        return self.backward(self.base.typical())

    def forward(self, x: Expr) -> Expr:
        return x - self.loc

    def backward(self, y: Expr) -> Expr:
        return y + self.loc

    def log_slope(self, x: Expr) -> Expr:
        return ZERO

    def _through_logs(self, x: Expr, scale: Expr, law: Law) -> Expr:
        """Return the log-density, given that log((x - loc)/scale) follows `law`.

        As loc recedes, log(x - loc) and log(scale) share ever more digits, whose rounding would hide the limit.
        """
        excess = (x - (self.loc + scale)) / scale
        y = where(excess > -0.5, log1p(excess), log(x - self.loc) - log(scale))
        return law.log_density(y) - y - log(scale)

    def moments(self) -> tuple[Expr, ...]:
        mean, *rest = self.base.moments()
        return self.backward(mean), *rest


def _start_above(family: type[Family], sample: Sample, threshold: Array) -> tuple[Any, ...]:
    threshold = np.fmin(threshold, sample.min - sample.spread / sample.n)
    return *family.start(sample.map(lambda x: x - threshold[:, None])), threshold


class Weibull3(Shifted):
    """Survival function exp(-((x - loc)/scale)^shape); x > loc."""

    name = "weibull3"
    shape = Argument("shape", lower=0)
    scale = Argument("scale", lower=0)
    loc = Argument("location")
    limits = (Limit("shape", math.inf, "gumbel_min"),)
    tail_limits = (Limit("shape", 0, "lomax"),)
    in_scipy = "weibull_min(c=shape, loc=loc, scale=scale)"
    in_r = "FAdist::dweibull3(shape, scale, thres=loc)"

    def has_steep_end(self) -> Expr:
        return self.shape < 2

    @property
    def base(self) -> Law:
        return Weibull(self.shape, self.scale)

    def log_density(self, x: Expr) -> Expr:
        return self._through_logs(x, self.scale, GumbelMin(0, 1 / self.shape))

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # -x follows a GEV of shape -1/shape.
        loc, scale, tail = GEV.start(sample.map(np.negative))
        return _start_above(Weibull, sample, scale / np.minimum(tail, -0.05) - loc)

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        loc, scale, tail = GUMBEL.from_moments(sample.map(np.negative))
        shape = -1 / np.minimum(tail, -0.02)
        return shape, scale * shape, -loc - scale * shape


class Lognormal3(Shifted):
    """Distribution function Φ((log(x - loc) - meanlog)/sdlog), where Φ is the standard normal's; x > loc."""

    name = "lognormal3"
    # These two act on log(x - loc), whose spread does not follow that of the data.
    meanlog = Argument("shape")
    sdlog = Argument("shape", lower=0)
    loc = Argument("location")
    limits = (Limit("sdlog", 0, "normal"),)
    tail_limits = (Limit("sdlog", math.inf, "lomax"),)
    in_scipy = "lognorm(s=sdlog, loc=loc, scale=exp(meanlog))"
    in_r = "EnvStats::dlnorm3(meanlog, sdlog, threshold=loc)"

    @property
    def base(self) -> Law:
        return Lognormal(self.meanlog, self.sdlog)

    def log_density(self, x: Expr) -> Expr:
        return self._through_logs(x, exp(self.meanlog), Normal(0, self.sdlog))

    def moments(self) -> tuple[Expr, ...]:
        spread = expm1(self.sdlog**2)
        return *super().moments(), (spread + 3) * sqrt(spread)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        # Stedinger's (1980) threshold puts the median halfway between the extremes on the log scale.
        below, above = sample.median - sample.min, sample.max - sample.median
        halfway = sample.median - below * above / np.maximum(above - below, 0.1 * above)
        # Near the normal the skewness is far the better guide, and the ridge is too curved to follow for long.
        by_moments = sample.mean - 3 * sample.sd / np.maximum(sample.skewness, 0.003)
        return _start_above(Lognormal, sample, np.where(sample.skewness < 0.3, by_moments, halfway))

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...]:
        variation = 2 * np.sinh(np.arcsinh(np.maximum(sample.skewness, 0.01) / 2) / 3)
        mean, log_variance = sample.sd / variation, np.log1p(variation**2)
        return np.log(mean) - log_variance / 2, np.sqrt(log_variance), sample.mean - mean
