"""The mean or a new value of one fitted distribution in each row, with its error and its interval."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.answer import critical_value, sample_ends
from thetahat.inference.intervals.delta import Delta, LookUps, delta_slopes
from thetahat.inference.intervals.interval import FIGURES
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.prediction.new_value import observation_ends
from thetahat.inference.prediction.parameter_draws import generator, steady_spread
from thetahat.inference.prediction.plug_in import PlugIn
from thetahat.inference.prediction.population import Population
from thetahat.inference.prediction.resting_ends import RestingEnds
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.covariates import on_rows, rows_stand_alone
from thetahat.inference.questions.fitted import Fitted
from thetahat.inference.questions.queries import expectation_of
from thetahat.inference.questions.undefined import (
    UNSOLVED,
    check_defined,
    faults,
    solved_states,
    within_range,
)
from thetahat.inference.solution import Solution
from thetahat.model.data.inputs import ROWS
from thetahat.progress import task

# A block of rows is evaluated at all its parameter vectors together, and holds about this many values.
_BLOCK = 2**19


def _mean_of(fitted: Fitted) -> Quantity:
    """Return each row's mean, which uses only what the family's own formula for it does, and no averaged effect."""
    mean, averaged = expectation_of(fitted, X), fitted.effects if isinstance(fitted, Population) else ()
    if fitted.direction or not (moments := fitted.law.moments()):
        return mean
    return replace(mean, uses=used_by(fitted.model, [x for x in leaves(moments[:1], SYMBOL) if x not in averaged]))


def _classical(solution: Solution, fitted: Fitted, delta: Delta, rows: slice, kind: str, level: float) -> list[Array]:
    def mean_of(concrete: Concrete) -> Array:
        return fitted.mean(X, concrete.law, concrete.values)

    reach = critical_value(solution, level)
    if isinstance(fitted, Population):
        mean, moved = map(expectation_of(fitted, X), (solution.point, delta.points))
        se = uncertainty.length_along(delta.along_axes(delta_slopes(moved), rows), 1)[:, None]
    else:
        plug_in = PlugIn(fitted, solution.point, delta, rows)
        mean, se = mean_of(plug_in.concrete), plug_in.error(mean_of)
    if kind == "mean":
        ends = uncertainty.wald_ends(mean, critical_value(solution, level, _mean_of(fitted)) * se, fitted.range)
        return [mean, np.where(np.isinf(mean), np.inf, se), *_with_infinite_ends(solution, fitted, mean, ends, reach)]
    spread = np.where(np.isinf(mean), np.inf, np.sqrt(se**2 + fitted.variance(plug_in.concrete, mean)))
    lower, upper = observation_ends(solution, plug_in, fitted, level)
    return [mean, spread, *_with_infinite_ends(solution, fitted, mean, (lower, upper), reach, of_mean=False)]


def _with_infinite_ends(
    solution: Solution, fitted: Fitted, mean: Array, ends: tuple[Array, Array], reach: float, of_mean: bool = True
) -> tuple[Array, Array]:
    """Make an end infinite where, within the parameters' own intervals, the mean diverges or the solution blows up."""
    law = fitted.law
    # Tails turn heavy only by a shape, or by a scale when a transform is undone.
    roles = ("shape", "scale")[: of_mean * (1 + abs(fitted.direction))]
    exprs = [*solved_states(law), *(x for each, x in law.slots() if each.role in roles or fitted.poles)]
    uses = LookUps.of(solution.model, exprs, fitted.covariates)
    if not (uses.shared.size or uses.parts):
        return ends
    points = uncertainty.wald_extremes(solution, uses, reach)
    if np.isfinite(mean).all() and not any(expr.axis for expr in exprs) and rows_stand_alone(fitted.arguments):
        # All rows have the same tails, so one shows whether any diverges.
        one = replace(fitted, covariates=on_rows(fitted.covariates, slice(1)))
        if np.isfinite(expectation_of(one, X)(points)).all():
            return ends
    extremes = expectation_of(fitted, X)(points)
    if solved_states(law) and (unsolved := faults(law, fitted.values(points)).get(UNSOLVED)) is not None:
        # The solution runs away from where the opposite extreme puts it.
        away = np.sign(mean - np.roll(extremes, extremes.shape[1] // 2, axis=1))
        extremes = np.where(unsolved, away * np.inf, extremes if of_mean else mean)
    elif not of_mean:
        return ends
    centre, lower, upper = (np.broadcast_to(x, (1, 1, fitted.rows))[:, 0] for x in (mean, *ends))
    lower, upper = uncertainty.with_divergence(centre, lower, upper, extremes)
    return np.maximum(lower, fitted.range[0]), np.minimum(upper, fitted.range[1])


def _delta(solution: Solution, fitted: Fitted, kind: str) -> Delta:
    covariance = uncertainty.limiting_covariance(solution)
    delta = Delta(solution.point, [covariance], LookUps.of(solution.model, fitted.arguments, fitted.covariates))
    # Ends that rest on the data have no standard errors, though a new observation allows for their uncertainty.
    only_ends = uncertainty.at_limit(solution).all() and RestingEnds.of(solution, fitted.observation)
    if kind == "mean" if only_ends else np.isnan(covariance.diagonal()).all():
        delta.steps *= np.nan
    return delta


def _from_draws(
    draws: Array, centre: Array | None, fitted: Fitted, kind: str, level: float, rng: np.random.Generator
) -> list[Array]:
    def drawn(points: Array) -> tuple[Array, Array]:
        means = expectation_of(fitted, X)(points)[0]
        if kind == "mean":
            return means, means
        return means, fitted.in_column(numeric.draw(fitted.law, rng, (1, *means.shape), fitted.values(points)))[0]

    means, values = drawn(draws)
    lower, upper = sample_ends(values, level)
    if kind == "observation" and fitted.law.discrete:
        lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
    if centre is None:
        return [means.mean(0), uncertainty.spread_of(values), lower, upper]
    means, central = drawn(centre)
    return [means.mean(0), steady_spread(values, central), lower, upper]


def bands(
    solution: Solution,
    whole: Fitted,
    draws: Array | None,
    kind: str,
    level: float,
    checked: Array | None = None,
    centre: Array | None = None,
) -> Array:
    """Return each row's `FIGURES`. Raises `UndefinedError` if the model has no distribution at a `checked` row.

    The estimate is the mean over the `draws`, or over those of the `centre` if there are such.
    """
    rng = generator(solution, 3)
    exprs, rows = whole.arguments, whole.rows
    if not any(expr.axis == ROWS for expr in exprs):
        whole = replace(whole, covariates={**whole.covariates, length(ROWS): np.ones((1, 1, 1))})
    method = _delta(solution, whole, kind) if draws is None else draws
    points = method.steps if isinstance(method, Delta) else method
    step = max(_BLOCK // max(points.shape[1], 1), 1) if rows_stand_alone(exprs) else whole.rows
    found = np.empty((len(FIGURES), whole.rows))
    line = replace(whole.observation, law=within_range(whole.observation.law))
    with task("Predicting", whole.rows) as advance, np.errstate(all="ignore"):
        for first in range(0, whole.rows, step):
            some = slice(first, first + step)
            fitted = whole if step >= whole.rows else replace(whole, covariates=on_rows(whole.covariates, some))
            if checked is not None:
                places = first + np.arange(fitted.rows if whole.rows == rows else rows)
                check_defined(fitted.law, fitted.values(solution.point if draws is None else draws), places, checked)
            fitted = replace(fitted, observation=line)
            if isinstance(method, Delta):
                columns = _classical(solution, fitted, method, some, kind, level)
            else:
                columns = _from_draws(method, centre, fitted, kind, level, rng)
            found[:, some] = [np.broadcast_to(np.ravel(each), fitted.rows) for each in columns]
            advance(fitted.rows)
    return np.broadcast_to(found, (len(FIGURES), rows))
