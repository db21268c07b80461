"""The method of moments: match the mean, then the variance, skewness and kurtosis, one for each parameter.

Where the rows differ in their distributions, `equations` does that.
"""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Options, check_support, plain_sample
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.methods import equations
from thetahat.estimators.methods.matching import Statistics, match
from thetahat.estimators.methods.quadrature import Rule
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model

_NAMES = ("mean", "variance", "skewness", "excess kurtosis")


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    if not model.structure.is_plain:
        return equations.estimate(model, options, strategy, by_squares=False)
    observation = plain_sample(model, "moments")
    law, sample = observation.law, model.sample(observation, options.ddof)
    if not (declared := law.moments()) and (law.discrete or law.atom_at_zero or not law.has_tails):
        raise NotApplicableError(f"the moments of this {law.name} distribution are not known; use mle")

    def by_quadrature(rule: Rule) -> Array:
        mean = rule.average(rule.x)
        second, third, fourth = (rule.average((rule.x - mean) ** power) for power in (2, 3, 4))
        return np.concatenate([mean, second, third / second**1.5, fourth / second**2 - 3], axis=2)

    def wanted(orders: list[int], at_start: Array) -> Array:
        columns = np.full((model.series, len(_NAMES)), np.nan)
        for order in orders:
            columns[:, order] = getattr(sample, _NAMES[order].replace(" ", "_"))
        if 0 not in orders:
            # The mean is known, so the variance is about it, and costs no degree of freedom.
            columns[:, 1] = sample.average((sample.values - at_start[:, :1]) ** 2)
        return columns

    statistics = Statistics(_NAMES, declared, by_quadrature, wanted)
    return match(model, sample, statistics, strategy.guess(model, options, False))


MOMENTS = Estimator("moments", "moments", estimate, "wald", ("ddof",), check=check_support)
