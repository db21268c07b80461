"""The method of L-moments (Hosking 1990): match linear combinations of the order statistics, one for each parameter."""

from __future__ import annotations

import numpy as np
from scipy.special import eval_sh_legendre

from thetahat.arrays import Array
from thetahat.estimators.base import Options, check_support
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.methods.distance import law_and_sample
from thetahat.estimators.methods.matching import Statistics, match
from thetahat.estimators.methods.quadrature import Rule
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model

_NAMES = ("mean", "L-scale", "L-skewness", "L-kurtosis")


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    law, sample = law_and_sample(model, "lmoments")

    def by_quadrature(rule: Rule) -> Array:
        mean, chances = rule.average(rule.x), rule.chances()
        l2, l3, l4 = (rule.average((rule.x - mean) * eval_sh_legendre(order, chances)) for order in (1, 2, 3))
        return np.concatenate([mean, l2, l3 / l2, l4 / l2], axis=2)

    def wanted(orders: list[int], at_start: Array) -> Array:
        l1, l2, l3, l4 = sample.lmoments
        return np.stack([l1, l2, l3 / l2, l4 / l2], axis=1)

    statistics = Statistics(_NAMES, law.lmoments(), by_quadrature, wanted)
    return match(model, sample, statistics, strategy.guess(model, options, False))


LMOMENTS = Estimator("lmoments", "L-moments", estimate, "bootstrap", check=check_support)
