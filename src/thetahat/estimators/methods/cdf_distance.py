"""Least squares on the distribution function: the minimum of the Cramér-von Mises distance."""

from __future__ import annotations

from thetahat.algebra.axes import length, sum_over
from thetahat.algebra.expr import data, exp
from thetahat.estimators.base import Options, check_support
from thetahat.estimators.estimates import DIAGNOSTIC, Estimates
from thetahat.estimators.methods.distance import best_agreement, law_and_sample, midranks
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.families import support
from thetahat.model.bound import Model
from thetahat.model.data.inputs import as_scalar

_AXIS = "distinct values"
_X, _COUNTS, _SHARES = (data(name, _AXIS) for name in ("sorted values", "sorted counts", "shares of the sample below"))
# At the truth the sum of squares is near 1/6, so this makes a rise of a half about one standard error.
_PRECISION = 10


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    law, sample = law_and_sample(model, "cdf_distance", continuous=False)
    values, counts, ranks = midranks(sample)
    # Where the distribution function has a step, its middle is what a midrank estimates.
    before = support.just_below(law, _X)
    share = exp(support.log_cdf(law, _X))
    share = share if before is _X else (share + exp(support.log_cdf(law, before))) / 2
    squares = sum_over(_AXIS, _COUNTS * (share - _SHARES) ** 2)
    inputs = {_X: values[:, None], _COUNTS: counts[:, None], _SHARES: (ranks / sample.n[:, None])[:, None]}
    inputs[length(_AXIS)] = as_scalar(values.shape[1])
    name = "fit to the distribution function"
    found, best = best_agreement(model, -0.5 * _PRECISION * squares, inputs, options, strategy, name, covers=False)
    found.columns[f"{DIAGNOSTIC}sum_of_squares"] = -2 * best / _PRECISION
    return found


CDF_DISTANCE = Estimator(
    "cdf_distance", "minimum Cramér-von Mises distance", estimate, "bootstrap", check=check_support
)
