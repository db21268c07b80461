"""What a regression by least squares takes from its normal likelihood: a profile, and an exact interval for its sd."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.estimators.methods.least_squares import LEAST_SQUARES
from thetahat.estimators.methods.mle import MLE
from thetahat.inference.solution import Solution
from thetahat.model.structure.residuals import RESIDUAL_SD, ResidualForm


def form_of(solution: Solution) -> ResidualForm | None:
    """Return the sum of squares of normal errors that the fit minimised, if it did so."""
    model = solution.model
    if solution.estimator is not LEAST_SQUARES or model.structure.is_plain:
        return None
    return model.structure.residual_form(model.counts)


def is_residual_sd(solution: Solution, places: Array | None) -> Array | bool:
    """Mark the parameter that is the sd of least squares, or a multiple of it."""
    model, form = solution.model, form_of(solution)
    if places is None or not form or not form.spread or solution.has_sandwich:
        return False
    if derivative(form.scale, form.spread).varying or evaluate(form.scale, model.at(0 * solution.point)).any():
        return False
    return np.asarray(places == model.slices[form.spread].start)


def as_maximum(solution: Solution) -> Solution:
    """Return least squares as the maximum of the likelihood, whose sd has the divisor n. Other fits stay the same."""
    if (form := form_of(solution)) is None:
        return solution
    if "as maximum" not in solution.memo:
        model, estimate, point = solution.model, solution.estimate, solution.estimate.point.copy()
        if estimate.df and form.spread and form.from_sd:
            sd = model.evaluate([form.scale], solution.point)[0] * np.sqrt(estimate.df / _size(solution))
            point[model.slices[form.spread]] = evaluate(form.from_sd, model.values | {RESIDUAL_SD: sd}).item()
        solution.memo["as maximum"] = replace(solution, estimator=MLE, estimate=replace(estimate, point=point), memo={})
    found: Solution = solution.memo["as maximum"]
    return found


def _size(solution: Solution) -> float:
    return (solution.estimate.df or 0) + solution.model.dimension - 1


def cut_off(solution: Solution, level: float) -> float:
    """Return how far the log-likelihood falls at an end of a profile interval.

    With an estimated sd, that is where the sum of squares has risen by t² times its square (Bates and Watts 1988).
    """
    if not (df := solution.estimate.df):
        return float(special.ndtri((1 + level) / 2) ** 2 / 2)
    return float(_size(solution) / 2 * np.log1p(special.stdtrit(df, (1 + level) / 2) ** 2 / df))
