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
    _, sample = law_and_sample(model, "lmoments")
    points = _by_formula(model, sample)
    found, unsolved = Estimates.of(points), np.flatnonzero(np.isnan(points).any(1))
    if len(unsolved) == model.series:
        return _by_iteration(model, sample, options, strategy)
    check_in_range(model, model.start(options.start))
    if unsolved.size:
        rest = model.select(unsolved)
        found.merge(unsolved, _by_iteration(rest, law_and_sample(rest, "lmoments")[1], options, strategy))
    return found


def _wanted(sample: Sample) -> Array:
    l1, l2, l3, l4 = sample.lmoments
    return np.stack([l1, l2, l3 / l2, l4 / l2], axis=1)


def _by_formula(model: Model, sample: Sample) -> Array:
    """Return the estimates by the family's formula, and NaN for each series whose L-moments that does not match."""
    family, points = model.structure.family, np.full((model.series, len(model.names)), np.nan)
    if family is None or len(family.parts()) != len(model.names) or not model.structure.is_direct:
        return points
    with np.errstate(all="ignore"):
        if not (declared := _declared(family)) or not (values := family.from_lmoments(sample)):
            return points
        for (argument, expr), value in zip(family.slots(), values, strict=True):
            points[:, model.slices[expr].start] = np.where(argument.allows(value), value, np.nan)
        wanted, found = _wanted(sample).T, model.evaluate(declared[: len(values)], points[:, None])
        # Far from the origin, the mean's own rounding is more than `_MATCHED` of the L-scale.
        units = np.hypot(wanted[1], 1e-4 * wanted[0]), wanted[1], 1, 1
        for x, goal, unit in zip(found, wanted, units, strict=False):
            points[~(np.abs(x.ravel() - goal) < _MATCHED * unit)] = np.nan
    return points


def _by_iteration(model: Model, sample: Sample, options: Options, strategy: Strategy) -> Estimates:
    def by_quadrature(rule: Rule) -> Array:
        mean, chances = rule.average(rule.x), rule.chances()
        l2, l3, l4 = (rule.average((rule.x - mean) * eval_sh_legendre(order, chances)) for order in (1, 2, 3))
        return np.concatenate([mean, l2, l3 / l2, l4 / l2], axis=2)

    declared = _declared(model.spec.observations[0].law)
    statistics = Statistics(_NAMES, declared, by_quadrature, lambda *_: _wanted(sample))
    return match(model, sample, statistics, strategy.guess(model, options, False))


LMOMENTS = Estimator("lmoments", "L-moments", estimate, "bootstrap", check=check_support)
