"""Censor simulated values as the data were censored, although the model does not say how that was.

A row that is open on one side keeps its limit there. Any other draws one from the Kaplan-Meier estimate of the limits,
given that it lay beyond the row's value: the conditional bootstrap of Davison and Hinkley (1997, section 3.5). Between
its limits a row is exact, or falls into the table's common classes, or else into intervals as wide as its own.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from thetahat.algebra.expr import Expr, data
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.observation import Response
from thetahat.model.spec import ModelSpec

_LOWER, _UPPER = data("lower ends", ROWS), data("upper ends", ROWS)


@lru_cache(maxsize=256)
def _between(spec: ModelSpec) -> ModelSpec:
    (observation,) = spec.observations
    response = Response(observation.response.text, _LOWER, _LOWER, _UPPER)
    return replace(spec, observations=(replace(observation, response=response),))


def as_intervals(model: Model) -> Model:
    """The same model of one response, whose ends are leaves of their own and infinite where they are open."""
    observation = model.spec.observations[0]
    response = observation.response
    lower, upper = np.fmax(model.column(response.lower), -np.inf), np.fmin(model.column(response.upper), np.inf)
    if observation.law.discrete and response.event is not None:  # A survivor at 3 has at least 4.
        lower = lower + (lower < upper)
    ends = {_LOWER: lower[:, None], _UPPER: upper[:, None]}
    return replace(model, spec=_between(model.spec)).with_values(ends)


def _upper_limits(lower: Array, upper: Array, size: tuple[int, ...], rng: np.random.Generator) -> Array:
    censored = np.isposinf(upper)
    limits, events = np.unique(lower[censored], return_counts=True)
    reached = np.sort(np.where(censored, lower, upper))
    at_risk = events + len(reached) - np.searchsorted(reached, limits, "right")
    with np.errstate(divide="ignore"):
        hazard = np.r_[0, np.cumsum(-np.log1p(-events / at_risk))]
    drawn = np.searchsorted(hazard[1:], hazard[np.searchsorted(limits, upper)] + rng.standard_exponential(size))
    return np.where(censored, lower, np.r_[limits, np.inf][drawn])


def _classes(x: Array, lower: Array, upper: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The ends of each value between its limits. An open row is inspected like a closed one taken at random."""
    closed, edges = np.isfinite(upper - lower), np.unique(np.r_[lower[lower < upper], upper[lower < upper]])
    widths = np.where(closed, upper - lower, rng.choice((upper - lower)[closed], x.shape))
    grouped = closed & (lower < upper)
    if (np.searchsorted(edges, upper[grouped]) - np.searchsorted(edges, lower[grouped]) == 1).all():
        edges = np.r_[-np.inf, edges, np.inf]
        cells = np.searchsorted(edges, x).clip(1, len(edges) - 1)
        classes, exact = np.searchsorted(edges, upper[grouped]), upper[lower == upper]
        # If no exact value lies in a class, as in a table of 0, 1, 2, 3-5 and 6-10, the value decides how it is known.
        by_value = exact.size and not np.isin(np.searchsorted(edges, exact), classes).any()
        classed = np.isin(cells, classes) if by_value else widths > 0
        return np.where(classed, edges[cells - 1], x), np.where(classed, edges[cells], x)
    origin = np.where(np.isfinite(lower), lower, upper)
    with np.errstate(all="ignore"):
        top = np.where(widths > 0, origin + widths * np.ceil((x - origin) / widths), x)
    return top - widths, top


def draw_censored(model: Model, parameters: Array, rng: np.random.Generator) -> dict[Expr, Array]:
    """Draw a censored data set for each parameter vector, for a model from `as_intervals`."""
    law, lower, upper = model.spec.observations[0].law, model.values[_LOWER].ravel(), model.values[_UPPER].ravel()
    x = numeric.draw(law, rng, (len(parameters), 1, model.rows), model.at(parameters))
    # An interval of counts includes its lower end, and those below exclude theirs.
    lower = lower - law.discrete * (lower < upper)
    if np.isfinite(upper - lower).any():
        first, last = -_upper_limits(-upper, -lower, x.shape, rng), _upper_limits(lower, upper, x.shape, rng)
        bottom, top = _classes(x, lower, upper, rng)
    else:
        # Each unit was inspected once.
        first = last = bottom = top = np.where(np.isfinite(lower), lower, upper)
    bottom = np.where(x <= first, -np.inf, np.where(x > last, last, np.maximum(bottom, first)))
    top = np.where(x > last, np.inf, np.where(x <= first, first, np.minimum(top, last)))
    return {_LOWER: bottom + law.discrete * (bottom < top), _UPPER: top}
