"""Least squares: on the histogram of a plain sample, and on the residuals of a regression."""

from dataclasses import replace

import numpy as np

from thetahat.errors import NotApplicableError
from thetahat.estimators import histogram, mle
from thetahat.estimators.base import Estimate, Estimator, Options
from thetahat.estimators.residuals import Regression, direct_estimates
from thetahat.model.bound import Model


def estimate(model: Model, options: Options) -> list[Estimate]:
    if model.structure.is_plain:
        return histogram.estimate(model, options)
    form = model.structure.residual_form(model.counts)
    if form is None:
        raise NotApplicableError(
            "least_squares needs normal errors whose sd is known up to one factor, with no censoring and no group "
            "effects; mle can fit this model"
        )

    def restated(found: Estimate, series: int) -> Estimate:
        """A maximum of the likelihood is a least square too, but its sd and standard errors differ."""
        if found.status != "ok":
            return found
        regression = Regression(model.select(np.array([series])), form)
        with np.errstate(all="ignore"):
            (squared,) = regression.estimates(regression.linearised_at(found.point[None]), unbiased=True)
        return replace(squared, notes=found.notes) if squared else found

    direct = direct_estimates(model, options, unbiased=True)
    return [each if direct[i] else restated(each, i) for i, each in enumerate(mle.completed(model, options, direct))]


LEAST_SQUARES = Estimator("least_squares", "least squares", estimate, "wald", ("bins",))
