"""Return periods, and what a threshold changes in the meaning of a question."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.intervals.rate import Rate, log_ratio
from thetahat.inference.questions.fitted import Fitted
from thetahat.inference.questions.question import Question
from thetahat.inference.solution import Solution

_BELOW = "The answer may well lie below the threshold, where the fit says nothing, so its interval stops there."


def non_exceedance(solution: Solution, fitted: Fitted, period: Array) -> Array:
    """Return the probability, under the left side's distribution, at which a return period's level lies."""
    peaks = solution.model.exceedances
    rate = solution.rate_of_values
    if (period * rate <= 1).any():
        reason = ", the mean time between values above the threshold" if peaks else ""
        raise ModelError(f"a return period must be longer than {1 / rate:.4g}{reason}, not {period.min():g}")
    p = 1 - 1 / (period * rate)
    return p if solution.is_of_extremes else fitted.law_probability(p)


def among_peaks(solution: Solution, p: float) -> float:
    """Return the probability, among the values above any threshold, of the quantile that is at p among all."""
    share = solution.model.exceedances.share if solution.model.exceedances else 1
    if 1 - p > share:
        raise ModelError(f"the fit describes only the top {100 * share:.3g}% of the values, so not all above {p:g}")
    return 1 - (1 - p) / share


def with_rate(quantity: Quantity, solutions: Sequence[Solution], in_time: bool) -> Quantity:
    """Let a quantity whose argument is a probability among the peaks move with their rate."""
    if (rate := Rate.of(solutions, in_time)) is None:
        return quantity
    dimension, at_estimate = len(quantity.uses), quantity.function

    def function(parameters: Array, p: Array) -> Array:
        return at_estimate(parameters, np.maximum(p - (1 - p) * np.expm1(-log_ratio(parameters, dimension)), 0))

    return replace(quantity, function=function, rate=rate)


def _may_lie_below(solution: Solution, asked: Question) -> bool:
    in_time = asked.name == "return_level"
    if (rate := Rate.of([solution], in_time)) is None:
        return False
    if in_time:
        beyond = 1 / (np.min(asked.argument) * solution.rate_of_values)
    else:
        beyond = 1 - among_peaks(solution, asked.above or 0)
    return bool(np.log(beyond) > special.ndtri((1 - asked.level) / (1 if asked.side else 2)) * rate.se[0])


def meaning(solution: Solution, asked: Question) -> tuple[str, ...]:
    """Return notes on the period or the population that an answer is about, where an option has changed it."""
    question, peaks, per_year = asked.name, solution.model.exceedances, solution.per_year
    years = f"Return periods are in years, of {per_year:g} row{'s' * (per_year != 1)} each" if per_year else ""
    if peaks is None:
        return (f"{years}.",) if years and question == "return_level" else ()
    above = f"above the threshold {peaks.threshold:g}"
    if asked.above is not None:
        note = f"The quantile {asked.above:g} is that of all values, and not only of those {above}."
    elif question != "return_level":
        return (f"{question} is about only the values {above}, which are {100 * peaks.share:.3g}% of all values.",)
    elif years:
        note = f"{years}, with {solution.rate_of_values:.3g} values a year {above}."
    else:
        note = f"Return periods are in rows, counting all and not only those {above}; the option per_year gives years."
    return note, *[_BELOW] * _may_lie_below(solution, asked)
