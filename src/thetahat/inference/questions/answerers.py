"""Choose what answers a question: the fit itself, or draws that include new times and levels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat.arrays import Array
from thetahat.inference.discrete import with_values_drawn
from thetahat.inference.intervals.answer import POSTERIOR_KINDS, Answer, answer, over_population
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.prediction.new_levels import levels_at_estimate, new_codes, with_new_levels
from thetahat.inference.prediction.parameter_draws import generator, mirrored_draws, steady_spread
from thetahat.inference.prediction.processes import Drawn, with_new_times
from thetahat.inference.questions.composition import queries_in
from thetahat.inference.questions.covariates import as_rows, one_after_another
from thetahat.inference.questions.effects import with_shifted_points
from thetahat.inference.questions.question import ARGUMENTS, Question
from thetahat.inference.questions.whole_columns import check_new_rows
from thetahat.inference.solution import Solution

_Respond = Callable[[Quantity, float, str | None], Answer]


def answerer(solution: Solution, asked: Question) -> tuple[Solution, Array | None, _Respond]:
    """Return the solution with any new times and levels of the question, any draws for those, and what answers."""
    model, text = solution.model, "" if asked.name in ARGUMENTS else asked.argument
    if text not in solution.names and (drawn := with_values_drawn(solution)) is not solution:
        assert drawn.draws is not None
        return drawn, drawn.draws, partial(over_population, drawn, drawn.draws, notes=())
    questions = list(queries_in(model, asked)[1].values()) or [asked]
    settings = [{name: x for name, x in (each.at or {}).items() if name in model.spec.columns} for each in questions]
    for each in filter(None, settings if model.structure.calls else ()):
        check_new_rows(solution, as_rows(each))
    for effect in (each for each in questions if each.name == "effect" and model.structure.processes):
        model = (solution := with_shifted_points(solution, effect.argument, effect.at)).model
    if model.structure.effects and (given := one_after_another(list(filter(None, settings)))):
        model = (solution := with_new_times(solution, table := as_rows(given))).model
        is_new = any(each.max() >= 0 for each in new_codes(model, table).values())
        # A query integrates a new level's effects out, but an expression in them is about the effects themselves.
        if is_new and questions[0].name == "interval":
            wider, draws, _ = with_new_levels(solution, table, text)
            respond, centre = partial(over_population, solution, draws), levels_at_estimate(solution, table, text)
            return replace(solution, model=wider), draws, partial(_centred, respond, draws, centre)
        if is_new and solution.draws is None and (asked.kind or "").replace("-", "_") in POSTERIOR_KINDS:
            return solution, None, partial(_by_normal_draws, solution)
    if isinstance(solution, Drawn) and solution.draws is not None:
        return solution, solution.draws, partial(over_population, solution, solution.draws, notes=())
    return solution, None, partial(answer, model, [solution])


def _by_normal_draws(solution: Solution, quantity: Quantity, level: float, kind: str | None) -> Answer:
    """Give a point estimate the kinds of interval of a posterior, from draws of its Wald approximation."""
    places = np.flatnonzero(quantity.uses)
    some = mirrored_draws(solution, places, generator(solution, 4))
    draws = solution.point.repeat(some.shape[1], 1)
    draws[:, :, places] = some
    return _centred(partial(over_population, solution, draws, notes=()), draws, solution.point, quantity, level, kind)


def _centred(
    respond: _Respond, draws: Array, centre: Array | None, quantity: Quantity, level: float, kind: str | None
) -> Answer:
    """Answer from the draws, but for a point estimate take the mean and its error about the `centre`."""
    found = respond(quantity, level, kind)
    if centre is None:
        return found
    values, central = (quantity.finish(quantity(each))[0] for each in (draws, centre))
    return replace(found, estimate=central.mean(0)[None], se=steady_spread(values, central)[None])
