"""The method of L-moments (Hosking 1990): match linear combinations of the order statistics, one for each parameter."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy.special import eval_sh_legendre

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.estimators.base import Options, check_support
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.methods.distance import law_and_sample
from thetahat.estimators.methods.matching import Statistics, match
from thetahat.estimators.methods.quadrature import Rule
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.families.base import Law
from thetahat.families.sample import Sample
from thetahat.model.bound import Model
from thetahat.model.reading.arguments import check_in_range

_NAMES = ("mean", "L-scale", "L-skewness", "L-kurtosis")
_MATCHED = 1e-10  # As close as the iteration of `match` comes.


@lru_cache(maxsize=64)
def _declared(law: Law) -> tuple[Expr, ...]:
    return law.lmoments()


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    law, sample = law_and_sample(model, "lmoments")
    with np.errstate(all="ignore"):
        l1, l2, l3, l4 = sample.lmoments
        wanted = np.stack([l1, l2, l3 / l2, l4 / l2], axis=1)
        points = _by_formula(model, sample, wanted)
    if points is not None:
        check_in_range(model, model.start(options.start))
        return Estimates.of(points)

    def by_quadrature(rule: Rule) -> Array:
        mean, chances = rule.average(rule.x), rule.chances()
        l2, l3, l4 = (rule.average((rule.x - mean) * eval_sh_legendre(order, chances)) for order in (1, 2, 3))
        return np.concatenate([mean, l2, l3 / l2, l4 / l2], axis=2)

    statistics = Statistics(_NAMES, _declared(law), by_quadrature, lambda *_: wanted)
    return match(model, sample, statistics, strategy.guess(model, options, False))


def _by_formula(model: Model, sample: Sample, wanted: Array) -> Array | None:
    """Return the estimates by the family's formula, if it has one and that matches every series' L-moments."""
    family, points = model.structure.family, np.empty((model.series, 1, len(model.names)))
    if family is None or len(family.parts()) != len(model.names) or not model.structure.is_direct:
        return None
    if not (declared := _declared(family)) or not (values := family.from_lmoments(sample)):
        return None
    for (argument, expr), value in zip(family.slots(), values, strict=True):
        points[:, 0, model.slices[expr].start] = np.where(argument.allows(value), value, np.nan)
    units = np.hypot(wanted[:, 1], 1e-4 * wanted[:, 0]), wanted[:, 1], 1, 1
    found = model.evaluate(declared[: len(values)], points)
    gaps = [(x.ravel() - goal) / unit for x, goal, unit in zip(found, wanted.T, units, strict=False)]
    return points[:, 0] if (np.abs(gaps) < _MATCHED).all() else None


LMOMENTS = Estimator("lmoments", "L-moments", estimate, "bootstrap", check=check_support)
