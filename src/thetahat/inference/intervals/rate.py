"""The rate of peaks over a threshold, which is estimated from their number and is independent of their sizes.

A quantity that rests on it may be given one more column after the parameters: the log of the rate over its estimate.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array
from thetahat.inference.solution import Solution
from thetahat.kernel.base import Kernel
from thetahat.model.bound import COUNTS

_POISSON = 1e-12  # At such odds the binomial is the Poisson.


def _count(solution: Solution) -> float:
    """Return the number of peaks, or under sampling weights Kish's effective number."""
    model = solution.model
    return solution.n**2 / np.square(model.values[COUNTS]).sum() if model.spec.source.weights else solution.n


def log_ratio(parameters: Array, dimension: int) -> Array:
    """Return the column that follows the model's parameters, or else zero."""
    return parameters[:, :, dimension:].sum(2, keepdims=True)


@dataclass(frozen=True)
class Rate:
    """Each series' `count` of peaks, which is binomial with these `odds`."""

    count: Array
    odds: Array

    @classmethod
    def of(cls, solutions: Sequence[Solution], in_time: bool) -> Rate | None:
        """Return the rate among the rows, or `in_time`; None if it is certain.

        The rows of a year are fixed only by `per_year`. In a record of so many years the count is Poisson.
        """
        if not all(every := [each.model.exceedances for each in solutions]):
            return None
        count, shares = np.array(list(map(_count, solutions))), np.array([each.share for each in every if each])
        if in_time and solutions[0].per_year and not solutions[0].call.get("per_year"):
            return cls(count, np.full(len(count), _POISSON))
        # Half a row below the threshold keeps the odds finite.
        return cls(count, shares / np.maximum(1 - shares, 0.5 / count)) if (shares < 1).any() else None

    @property
    def se(self) -> Array:
        return 1 / np.sqrt(self.count * (1 + self.odds))

    def select(self, series: Array) -> Rate:
        return Rate(self.count[series], self.odds[series])

    def beside(self, points: Array, solution: Solution, series: int) -> Array:
        """Return the draws or the refits of one series, each with a draw of the rate under Jeffreys' prior."""
        count, odds = self.count[series], self.odds[series]
        rng = np.random.default_rng([solution.options.seed, 9, solution.options.streams[0]])
        shares = rng.beta(count + 0.5, count / odds + 0.5, (*points.shape[:2], 1))
        return np.concatenate([points, np.log(shares * (1 + 1 / odds))], 2)

    def log_likelihood(self, logs: Array) -> tuple[Array, Array]:
        """Return its fall from the maximum, and its slope, at log ratios of shape (series, points)."""
        count, odds = self.count[:, None], self.odds[:, None]
        lost = odds * np.expm1(logs)
        value = np.where(lost < 1, count * (logs + np.log1p(-lost) / odds), -np.inf)
        return value, count * (1 - np.exp(logs) / (1 - lost))


@dataclass(frozen=True)
class WithRate:
    """A kernel with the rate's log ratio as its last coordinate."""

    kernel: Kernel
    rate: Rate

    def value(self, points: Array) -> Array:
        return self.kernel.value(points[:, :, :-1].copy()) + self.rate.log_likelihood(points[:, :, -1])[0]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        value, gradient = self.kernel.value_and_gradient(points[:, :, :-1].copy())
        fall, slope = self.rate.log_likelihood(points[:, :, -1])
        return value + fall, np.concatenate([gradient, slope[:, :, None]], 2)

    def select(self, series: Array) -> WithRate:
        return WithRate(self.kernel.select(series), self.rate.select(series))
