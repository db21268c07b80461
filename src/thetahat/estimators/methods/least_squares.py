"""Least squares: on the histogram of a plain sample, and on the residuals of a regression."""

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.base import Options, check_support
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.methods import equations, histogram, mle
from thetahat.estimators.methods.residuals import Regression, direct_estimates
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.model.bound import Model


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    if model.structure.is_plain:
        return histogram.estimate(model, options, strategy)
    form = model.structure.residual_form(model.counts)
    if form is None:
        return equations.estimate(model, options, strategy, by_squares=True)
    if (solved := mle.by_levels(model, options, strategy, unbiased=True)) is not None:
        return solved
    direct = direct_estimates(model, options, strategy.least_squares, unbiased=True)
    searched = direct.having("failed")
    found = mle.completed(model, options, strategy, direct)
    # A maximum of the likelihood is a least square too, but its sd and standard errors differ.
    for i in np.flatnonzero(searched & found.having("ok")).tolist():
        regression = Regression(model.select(np.array([i])), form)
        with np.errstate(all="ignore"):
            (squared,) = regression.estimates(regression.linearised_at(found[i].point[None]), unbiased=True)
        if squared.status != "failed":
            found[i] = replace(squared, notes=found[i].notes)
    return found


def _check(model: Model, found: Estimates) -> None:
    if model.structure.is_plain or not model.structure.residual_form(model.counts):
        check_support(model, found)


def _traits(model: Model, options: Options) -> Array | int:
    """Return the range of each series of counts, since its histogram has a bin for each value in it."""
    line = model.structure.observations[0]
    return np.ptp(model.column(line.response.value), axis=1) if line.law.discrete and model.structure.is_plain else 0


LEAST_SQUARES = Estimator("least_squares", "least squares", estimate, "wald", ("bins",), check=_check, traits=_traits)
