"""Maximum product of spacings (Cheng and Amin 1983; Ranneby 1984), which is bounded even where the likelihood is not.

Cheng and Amin put the density in place of a spacing between ties, which can make the product unbounded again. Here
each spacing between distinct values is weighted by the difference of their midranks, so that a tied value lends half
of its weight to either side. Without ties every weight is 1.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import length, sum_over
from thetahat.algebra.expr import ZERO, Expr, data, log
from thetahat.arrays import Array
from thetahat.estimators.base import Options, check_support
from thetahat.estimators.estimates import DIAGNOSTIC, Estimates
from thetahat.estimators.methods.distance import best_agreement, law_and_sample, midranks, packed
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.families import support
from thetahat.families.base import Law
from thetahat.model.bound import Model
from thetahat.model.data.inputs import as_scalar

_WIDE, _NARROW = "wide spacings", "narrow spacings"
# A spacing this small beside its distance from the ends is density × width, to 1e-7; a difference would cancel.
_NARROWNESS = 1e-3


def _leaves(axis: str) -> list[Expr]:
    return [data(f"{name} of the {axis}", axis) for name in ("weights", "left ends", "right ends")]


@lru_cache(maxsize=256)
def _log_product(law: Law, axis: str) -> Expr:
    weights, left, right = _leaves(axis)
    if axis == _WIDE:
        return sum_over(axis, support.log_mass(law, left, right), weights)
    return sum_over(axis, support.log_density(law, (left + right) / 2) + log(right - left), weights)


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    law, sample = law_and_sample(model, "spacings")
    values, _, ranks = midranks(sample)
    edges = np.pad(values, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    left, right = edges[:, :-1], edges[:, 1:]
    weights = np.diff(ranks + 0.5, axis=1, prepend=0, append=sample.n[:, None] + 1)
    room = np.minimum(np.minimum(left - values[:, :1], values[:, -1:] - right), sample.spread[:, None])
    narrow = right - left < _NARROWNESS * room
    total = ZERO
    inputs: dict[Expr, Array] = {}
    for axis, own in ((_WIDE, weights * ~narrow), (_NARROW, weights * narrow)):
        if own.any():
            columns = [each[:, None] for each in packed(own, left, right)]
            inputs |= {length(axis): as_scalar(columns[0].shape[2]), **dict(zip(_leaves(axis), columns, strict=True))}
            total += _log_product(law, axis)
    found, best = best_agreement(model, total, inputs, options, strategy, "product of spacings")
    found.columns[f"{DIAGNOSTIC}objective"] = best
    return found


SPACINGS = Estimator("spacings", "maximum product of spacings", estimate, "bootstrap", check=check_support)
