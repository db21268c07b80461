"""Families declared as a monotone function of another distribution, or as a special case of one."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import INFINITY, ZERO, Expr, data, exp, log, where
from thetahat.algebra.functions import expm1
from thetahat.arrays import Array
from thetahat.families.base import Evaluator, Family, Law
from thetahat.families.numeric import draw, values_of

_DRAW = data("draw of the base distribution")


class Positive(Family):
    """A family whose support starts at zero and has no upper end."""

    def support(self) -> tuple[Expr, Expr]:
        return ZERO, INFINITY


class Transformed(Family):
    """A family in which `forward(x)` follows the distribution `base`."""

    decreasing: ClassVar[bool] = False

    @property
    def base(self) -> Law:
        raise NotImplementedError

    def forward(self, x: Expr) -> Expr:
        raise NotImplementedError

    def backward(self, y: Expr) -> Expr:
        """Invert `forward`."""
        raise NotImplementedError

    def log_slope(self, x: Expr) -> Expr:
        """Return log |d forward / dx|."""
        raise NotImplementedError

    def log_density(self, x: Expr) -> Expr:
        return self.base.log_density(self.forward(x)) + self.log_slope(x)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr | None:
        y, slope = self.forward(x), self.log_slope(x)
        of_base = None if y.varying or slope.varying else self.base.mean_log_density(y, mean)
        return of_base if of_base is None or slope is ZERO else of_base + mean(slope)

    def log_cdf(self, x: Expr) -> Expr:
        return (self.base.log_sf if self.decreasing else self.base.log_cdf)(self.forward(x))

    def log_sf(self, x: Expr) -> Expr:
        return (self.base.log_cdf if self.decreasing else self.base.log_sf)(self.forward(x))

    def quantile(self, p: Expr) -> Expr | None:
        y = self.base.quantile(1 - p if self.decreasing else p)
        return None if y is None else self.backward(y)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array | None:
        values = values_of(self, value)
        return evaluate(self.backward(_DRAW), {**values, _DRAW: draw(self.base, rng, size, values)})


class SpecialCase(Transformed):
    """A family that is the distribution `base` itself, under other parameters."""

    def forward(self, x: Expr) -> Expr:
        return x

    def backward(self, y: Expr) -> Expr:
        return y

    def log_slope(self, x: Expr) -> Expr:
        return ZERO

    def support(self) -> tuple[Expr, Expr]:
        return self.base.support()

    def moments(self) -> tuple[Expr, ...]:
        return self.base.moments()

    def lmoments(self) -> tuple[Expr, ...]:
        return self.base.lmoments()


class Exponentiated(Transformed):
    """A family whose logarithm follows `base`."""

    def forward(self, x: Expr) -> Expr:
        return log(x)

    def backward(self, y: Expr) -> Expr:
        return exp(y)

    def log_slope(self, x: Expr) -> Expr:
        return -log(x)


class Folded(Positive):
    """The absolute value of a distribution `base` that is symmetric about zero."""

    includes_ends = (True, False)

    @property
    def base(self) -> Law:
        raise NotImplementedError

    def log_density(self, x: Expr) -> Expr:
        return self.base.log_density(x) + math.log(2)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr | None:
        of_base = self.base.mean_log_density(x, mean)
        return None if of_base is None else of_base + math.log(2)

    def log_sf(self, x: Expr) -> Expr:
        return self.base.log_sf(x) + math.log(2)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array | None:
        y = self.base.random(rng, size, value)
        return None if y is None else np.abs(y)


def if_finite(condition: Expr, moment: Expr) -> Expr:
    """Return the moment where the condition for its existence holds, and NaN elsewhere."""
    return where(condition, moment, math.nan)


def moments_from_logs(scale: Expr, first: Expr, second: Expr, third: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the mean, variance and skewness, given log E (x/scale)^k for k = 1, 2, 3."""
    mean, spread = scale * exp(first), expm1(second - 2 * first)
    return mean, mean**2 * spread, (expm1(third - 3 * first) - 3 * spread) / spread**1.5
