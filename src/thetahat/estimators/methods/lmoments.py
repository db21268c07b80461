"""The method of L-moments (Hosking 1990): match linear combinations of the order statistics, one for each parameter."""

from __future__ import annotations

import numpy as np
from scipy.special import eval_sh_legendre

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Options, check_support
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.methods.distance import law_and_sample
from thetahat.estimators.methods.matching import Statistics, match, side_by_side
from thetahat.estimators.methods.quadrature import Quadrature
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model

_NAMES = ("mean", "L-scale", "L-skewness", "L-kurtosis")


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    law, sample = law_and_sample(model, "lmoments")
    if law.discrete or law.atom_at_zero:
        raise NotApplicableError(f"lmoments need a continuous law, and {law.name} has point masses; use moments or mle")
    declared, quadrature = law.lmoments(), Quadrature(law, model)

    def of_law(parameters: Array) -> Array:
        if declared:
            return side_by_side(model, declared, parameters)
        rule = quadrature.rule(parameters)
        mean, chances = rule.average(rule.x), rule.chances()
        l2, l3, l4 = (rule.average((rule.x - mean) * eval_sh_legendre(order, chances)) for order in (1, 2, 3))
        return np.concatenate([mean, l2, l3 / l2, l4 / l2], axis=2)

    def wanted(orders: list[int], at_start: Array) -> Array:
        l1, l2, l3, l4 = sample.lmoments
        return np.stack([l1, l2, l3 / l2, l4 / l2], axis=1)

    return match(model, sample, Statistics(_NAMES, of_law, wanted), strategy.guess(model, options, False))


LMOMENTS = Estimator("lmoments", "L-moments", estimate, "bootstrap", check=check_support)
