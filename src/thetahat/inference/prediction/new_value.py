"""The interval for a new observation from a point estimate, which allows for the error in that estimate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.arrays import Array
from thetahat.families.base import Family
from thetahat.inference.intervals import uncertainty
from thetahat.inference.prediction.parameter_draws import shrinks_scales
from thetahat.inference.prediction.plug_in import PlugIn
from thetahat.inference.prediction.resting_ends import RestingEnds
from thetahat.inference.questions.concrete import Concrete
from thetahat.inference.questions.fitted import Fitted
from thetahat.inference.solution import Solution

Span = tuple[Array, Array]
# Fewer come only from a weakly determined shape, for which Student's tails are too heavy.
_FEWEST_DF = 4


def observation_ends(solution: Solution, plug_in: PlugIn, fitted: Fitted, level: float) -> list[Array]:
    """Return the distribution's quantiles, moved outwards for their errors. That is exact in a normal linear model."""
    (least, most), law, ends = fitted.law_range, fitted.law, []
    resting, reach = RestingEnds.of(solution, fitted.observation), special.ndtri((1 + level) / 2)
    middle = partial(Concrete.smooth_quantile, p=np.array(0.5))
    median, span = middle(plug_in.concrete), (least - law.discrete, most)
    for z in (-reach, reach):
        quantile = (
            resting.quantile(special.ndtr(z)) if resting else partial(Concrete.smooth_quantile, p=special.ndtr(z))
        )
        end, error = quantile(plug_in.concrete), plug_in.error(quantile)
        distance = _distance(median, end, span)
        # The distance from the median is no scale where it ends on a point mass or on an observation.
        if resting or law.discrete or law.atom_at_zero:
            wider = np.hypot(distance, z * error)
        else:
            doubt = _doubt(plug_in, middle, quantile, span)
            wider = distance * _students_factor(solution, fitted, reach, error / distance, doubt)
        extra = np.where(distance > 0, wider - distance, np.abs(z * error) * (distance == 0))
        end = np.where(np.isinf(end), end, uncertainty.along_range(end, np.copysign(extra + 0 * error, z), span))
        ends.append(fitted.in_column(np.maximum(np.ceil(end), least) + 0.0 if law.discrete else end))
    return ends[:: fitted.direction or 1]


def _apart(median: Array, end: Array, span: Span) -> Array:
    """Return how far `end` lies from the median, on the log or logit scale of the span."""
    if np.isinf(span[0]).all() and np.isinf(span[1]).all():
        return np.abs(end - median)
    logs = np.where(np.isinf(span[0]), 0, np.log((end - span[0]) / (median - span[0])))
    logs = logs - np.where(np.isinf(span[1]), 0, np.log((span[1] - end) / (span[1] - median)))
    return np.abs(np.where(np.isinf(span[0]) & np.isinf(span[1]), end - median, logs))


def _distance(median: Array, end: Array, span: Span) -> Array:
    """Return `_apart` in the units of a small step at `end`."""
    pace = 1 / (end - span[0]) + 1 / (span[1] - end)
    distance = _apart(median, end, span) / np.where(pace == 0, 1, pace)
    # A median on a point mass at an end of the span is infinitely far on that scale.
    return np.where(np.isinf(distance), np.abs(end - median), distance)


def _doubt(
    plug_in: PlugIn, middle: Callable[[Concrete], Array], quantile: Callable[[Concrete], Array], span: Span
) -> Array:
    """Return the relative error of a quantile's distance from the median."""
    law, slots = plug_in.concrete.law, plug_in.concrete.law.slots()
    is_shift = isinstance(law, Family) and np.isinf(span[0]).all() and np.isinf(span[1]).all()
    # A shift leaves the distance alone. Without it nothing cancels, and rows with the same scale share one result.
    shifts = {x for each, x in slots if each.role == "location"} - {x for each, x in slots if each.role != "location"}
    zeros = dict.fromkeys(shifts & plug_in.concrete.values.keys() if is_shift else (), np.zeros((1, 1, 1)))

    def log_distance(concrete: Concrete) -> Array:
        concrete = Concrete(law, concrete.values | zeros)
        return np.log(_apart(middle(concrete), quantile(concrete), span))

    return np.nan_to_num(plug_in.error(log_distance), posinf=0)


def _coefficients(fitted: Fitted) -> int:
    """Count the parameters that place the distribution: those of its location, or else all but one for its spread."""
    model, locations = fitted.model, [x for argument, x in fitted.law.slots() if argument.role == "location"]
    latent = {each.symbol for each in model.spec.parameters if each.latent}
    count = sum(model.width(x) for x in leaves(locations or fitted.arguments, SYMBOL) if x not in latent)
    return max(count - (not locations), 0)


def _students_factor(solution: Solution, fitted: Fitted, z: float, error: Array, doubt: Array) -> Array:
    """Return how much wider than the fitted distribution's the interval is, on one side.

    The quantile has the `error`, and its distance from the median the `doubt`, both as shares of that distance. The
    distance is treated as a normal sd, which has this doubt after 1/(2 doubt²) observations.
    """
    widening = 1 + z**2 * np.maximum(error**2 - doubt**2, 0)
    if (df := solution.estimate.df) is not None:
        return np.asarray(-special.stdtrit(df, special.ndtr(-z)) / z * np.sqrt(widening))
    if solution.model.structure.effects:
        # The error of an effect rests on other variances too, so the doubt is in only a part of the whole.
        doubt = doubt / widening
    n, spent = max(solution.n, 1), _coefficients(fitted) * shrinks_scales(solution)
    size = 1 / (2 * np.maximum(doubt, 1e-8) ** 2)
    kept = np.maximum(1 - spent / np.maximum(size, n), 1 / n)
    df = np.maximum(size * kept, np.clip(n - _coefficients(fitted), 1, _FEWEST_DF))
    return np.asarray(-special.stdtrit(df, special.ndtr(-z)) / z * np.sqrt(widening / kept))
