"""Data drawn from a model: for simulation, for the bootstrap, and for predictive checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ONE, Expr, data, equal, ordered
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.families import numeric, support
from thetahat.families.base import expressions_in
from thetahat.families.mixtures import Mixture
from thetahat.families.shares import Inferred
from thetahat.inference.questions.lines import check_one_line_each
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.covariance import drawn as correlated
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.order import in_given_order
from thetahat.model.latent.paths import draw_in_time, effects_in_time
from thetahat.model.likelihood.summing import Sum
from thetahat.model.observation import Joint, Observation, chained
from thetahat.starts.guess import guess
from thetahat.starts.priors import Prior, priors_of

_DRAWN = data("drawn response", ROWS)
_Line = TypeVar("_Line", Observation, Prior)
_MOST_REDRAWS = 200  # Enough for 1,000 draws if one in twenty meets the requirements: 0.95^200 is 4e-5.
_MOST_VALUES = 5e8  # 4 GB of doubles.


def draw_responses(model: Model, parameters: Array, rng: np.random.Generator) -> dict[Expr, Array]:
    """A new data set for each parameter vector, of shape (sets, 1, dimension), ready for `Model.with_values`.

    Each response comes back in its column's units and uncensored; one that cannot be put back into a column is
    keyed by its own expression. A response that is another line's covariate is drawn first.
    """
    if model.dependence.feeds_back:
        from thetahat.inference.prediction.paths import redraw

        return redraw(model, parameters, rng)
    values, drawn = model.at(parameters), {}
    check_one_line_each(model.spec.observations)
    lines = _in_drawn_states(model.spec.observations, rng, size := (len(parameters), 1, model.rows), values)
    for line in parents_first(lines, lambda each: each.response.leaf, "responses"):
        law, response = line.law, line.response
        if line.marginal:
            sample = evaluate(correlated(line, _DRAWN), {**values, _DRAWN: rng.standard_normal(size)})
        else:
            sample = numeric.draw(law, rng, size, values)
        in_column = response.to_column(_DRAWN)
        if in_column is None or response.leaf is None:
            drawn[response.value] = sample
        else:
            drawn[response.leaf] = values[response.leaf] = evaluate(in_column, {**values, _DRAWN: sample})
    return drawn


def _in_drawn_states(
    lines: Sequence[Observation], rng: np.random.Generator, size: tuple[int, ...], values: dict[Expr, Array]
) -> Sequence[Observation]:
    """Draw any hidden Markov chains into `values`, and return the lines given those."""
    found = list(lines)
    for first, law in ((i, x.declared) for i, x in enumerate(lines) if not x.place and x.declared.name == "hmm"):
        from thetahat.dynamics.markov import HiddenMarkov

        assert isinstance(law, HiddenMarkov)
        states, own = law.random_labels(rng, size, partial(evaluate, values=values)), slice(first, first + law.elements)
        shares = {data(f"line {first} is in state {i}", ROWS): 1.0 * (states == i) for i in range(len(law.laws))}
        values |= shares
        joint = Joint(Mixture(Inferred(*shares), *law.laws), ())
        found[own] = chained([replace(each, joint=joint) for each in lines[own]], [ONE] * law.elements)
    return found


def draw_priors(
    model: Model,
    priors: tuple[Prior, ...],
    parameters: Array,
    rng: np.random.Generator,
    extra: dict[Expr, Array],
    rest_if_flat: bool = False,
    conditions: Sequence[Expr] = (),
) -> Array:
    """Fill the NaN elements of `parameters` from their priors, within their ranges, `require` and `conditions`."""
    missing, filled = np.isnan(parameters), parameters.copy()
    ranges, redraw = model.structure.domains(True), np.ones(len(parameters), dtype=bool)
    wanted = [each for each in priors if missing[..., model.slices[each.parameter.symbol]].any()]
    wanted = [each for each in wanted if each.parameter not in effects_in_time(model)]
    for _ in range(_MOST_REDRAWS):
        trial = np.where(missing, np.nan, filled)[redraw]
        legal = np.ones(len(trial), dtype=bool)
        for prior in parents_first(wanted, lambda each: each.parameter.symbol, "priors"):
            if not prior.law.proper:
                raise NotApplicableError(
                    f"the prior of {prior.parameter.name!r} is improper, so it cannot be drawn from"
                )
            part, span = trial[..., model.slices[prior.parameter.symbol]], ranges[prior.parameter.symbol]
            np.copyto(
                part, numeric.draw(prior.law, rng, part.shape, {**model.at(trial), **extra}), where=np.isnan(part)
            )
            legal &= ((part >= span.lower) & (part <= span.upper)).all((1, 2))
        draw_in_time(model, trial, rng, rest_if_flat)
        inside = [
            (low < x) & (x < high)
            for x, (low, high) in model.structure.ranges.items()
            if missing[..., model.slices[x]].any()
        ]
        for holds in model.evaluate([*inside, *conditions, *(each.holds for each in model.spec.requirements)], trial):
            legal &= holds.all((1, 2))
        filled[redraw] = trial
        redraw[redraw] = ~legal
        if not redraw.any():
            return filled
    raise ModelError("the parameters almost never meet the model's ranges and 'require' lines")


def parents_first(lines: Sequence[_Line], leaf: Callable[[_Line], Expr | None], noun: str) -> list[_Line]:
    """Order the lines so that each is drawn after those whose `leaf` its distribution uses."""
    found: list[_Line] = []
    while lines:
        pending = set(map(leaf, lines))
        ready = [each for each in lines if (pending - {leaf(each)}).isdisjoint(ordered(expressions_in(each.law)))]
        if not ready:
            raise NotApplicableError(f"the {noun} depend on each other in a circle, so none can be drawn first")
        found, lines = found + ready, [each for each in lines if each not in ready]
    return found


def response_names(model: Model) -> dict[Expr, str]:
    """The name of each response that `draw_responses` may return."""
    responses = [each.response for each in model.spec.observations]
    return {each.value: each.text for each in responses} | {r.leaf: r.column for r in responses if r.leaf and r.column}


def with_labels(model: Model, drawn: dict[Expr, Array]) -> dict[Expr, Array]:
    """Return drawn responses with their classes as the columns spell them."""
    return {key: own.as_labels(x) if (own := model.spec.classes.get(key)) else x for key, x in drawn.items()}


def replicate(
    solution: Solution, kind: str, count: int, seed: int | None = None, *, as_given: bool = False
) -> dict[str, Array]:
    """Data sets of shape (count, rows) by response. A point estimate stands in for a posterior that it lacks.

    The rows are in the model's order, or `as_given` by the user.
    """
    model = solution.model
    if count < 1 or count * model.rows > _MOST_VALUES:
        raise ModelError(message("{draws:bare} must be from 1 to ") + f"{_MOST_VALUES // model.rows:,.0f}, not {count}")
    rng = np.random.default_rng([solution.options.seed if seed is None else seed, 1])
    if kind == "prior":
        outer = Sum(model).outer if model.spec.discrete else model
        priors = priors_of(outer, guess(outer))
        exist = [x for line in model.structure.lines if (x := equal(support.legal(line.declared), 0)).varying]
        each = (*priors.each, *(Prior(x, x.prior, x.prior_text, False) for x in model.spec.discrete if x.prior))
        parameters = draw_priors(
            model, each, np.full((count, 1, len(model.names)), np.nan), rng, priors.values, False, exist
        )
    elif kind != "posterior":
        raise ModelError(unknown("kind of predictive draw:", kind, ["posterior", "prior"]))
    else:
        parameters = solution.some_points(count)
    names, rows = response_names(model), in_given_order(model) if as_given else slice(None)
    drawn = {key: x[:, 0, rows] for key, x in draw_responses(model, parameters, rng).items() if key in names}
    return {names[key]: x for key, x in (with_labels(model, drawn) if as_given else drawn).items()}
