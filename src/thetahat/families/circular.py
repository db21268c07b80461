"""Distributions of angles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.algebra.expr import ONE, Expr
from thetahat.algebra.functions import cos, floor, sin
from thetahat.algebra.integrals import log_von_mises_arc
from thetahat.algebra.special import HALF_LOG_TAU, log_i0e
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Limit
from thetahat.families.sample import Sample


def _versine(angle: Expr) -> Expr:
    """Return 1 - cos(angle), without cancellation."""
    return 2 * sin(angle / 2) ** 2


class VonMises(Family):
    """Density exp(kappa·cos(x - loc)) / (2π·I₀(kappa)), for angles in radians; -π <= x <= π.

    `loc` has no ends, so that its interval may pass ±π.
    """

    name = "von_mises"
    follows_clusters = True
    loc = Argument("shape", is_angle=True)
    kappa = Argument("shape", lower=0, closed=True)
    includes_ends = (True, True)
    unimodal = True
    limits = (Limit("kappa", 0, "uniform"),)
    in_scipy = "vonmises(kappa=kappa, loc=loc)"
    in_r = "circular::dvonmises(mu=loc, kappa)"

    def _log_normaliser(self) -> Expr:
        return log_i0e(self.kappa) + 2 * HALF_LOG_TAU

    def _direction(self) -> Expr:
        return self.loc - math.tau * floor(self.loc / math.tau + 0.5)

    def support(self) -> tuple[Expr, Expr]:
        return -math.pi * ONE, math.pi * ONE

    def log_density(self, x: Expr) -> Expr:
        return -(self.kappa * _versine(x - self.loc)) - self._log_normaliser()

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        offset, apart = mean(x) - self.loc, x - mean(x)
        average = _versine(offset) + mean(_versine(apart)) * cos(offset) + mean(sin(apart)) * sin(offset)
        return -(self.kappa * average) - self._log_normaliser()

    def log_cdf(self, x: Expr) -> Expr:
        return (
            log_von_mises_arc(-math.pi - self._direction(), x - self._direction(), self.kappa) - self._log_normaliser()
        )

    def log_sf(self, x: Expr) -> Expr:
        return (
            log_von_mises_arc(x - self._direction(), math.pi - self._direction(), self.kappa) - self._log_normaliser()
        )

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.vonmises(value(self.loc), value(self.kappa), size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        loc = np.arctan2(sample.average(np.sin(sample.values)), sample.average(np.cos(sample.values)))
        gap = np.minimum(2 * sample.average(np.sin((sample.values - loc[:, None]) / 2) ** 2), 1 - 1e-9)
        # Banerjee and others' (2005) approximation in the mean resultant length 1 - gap, good to 7%.
        return loc, (1 - gap) * (1 + 1 / (gap * (2 - gap)))
