"""The hazard ratio of each coefficient of a formula, where the fitted hazards are proportional."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.axes import MATVEC
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, leaves, log, ordered, substitute, symbol
from thetahat.arrays import Array
from thetahat.inference.intervals.answer import Answer, answer, quick_kind
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import on_rows, rows_stand_alone
from thetahat.inference.questions.fitted import arguments_of
from thetahat.inference.solution import Solution
from thetahat.model.data.inputs import ROWS
from thetahat.model.formulas.design import is_intercept

_PREDICTOR = symbol("linear predictor", ROWS)
_MOST_ROWS, _MOST_RATIOS = 200, 40


@np.errstate(all="ignore")
def hazard_ratios(solution: Solution, level: float, kind: str | None) -> tuple[list[str], Answer] | None:
    """They are proportional if the log of the cumulative hazard has one slope in the predictor, at all times."""
    model, (line, *others) = solution.model, solution.model.spec.observations
    law, arguments = line.population, arguments_of(line.population)
    if others or line.response.event is None or law.discrete or line.response.slope or not rows_stand_alone(arguments):
        return None
    if len(terms := [x for x in ordered(arguments) if x.op is MATVEC and x.args[0] in model.slices]) != 1:
        return None
    cumulative = substitute([log(-law.log_sf(X))], {terms[0]: _PREDICTOR})[0]
    slope = substitute([derivative(cumulative, _PREDICTOR)], {_PREDICTOR: terms[0]})[0]
    rows = np.linspace(0, model.rows - 1, _MOST_ROWS).astype(int)
    times = np.quantile(model.column(line.response.value), [0.2, 0.5, 0.9])
    seen = evaluate(slope, on_rows(model.at(solution.point), rows) | {X: times[None, :, None]})
    places = [i for i in model.places_of([terms[0].args[0]]).tolist() if not is_intercept(model.names[i])]
    if not 0 < len(places) <= _MOST_RATIOS or not np.ptp(seen) <= 1e-8 * np.abs(seen).max():
        return None
    values = on_rows(model.values, rows[:1]) | {X: times[1:2, None, None]}

    def ratios(parameters: Array, _: Array) -> Array:
        return np.exp(evaluate(slope, values | model.by_symbol(parameters)) * parameters[:, :, places])

    uses = used_by(model, [terms[0].args[0], *leaves([slope], SYMBOL)])
    quantity = Quantity(ratios, np.zeros((1, 1, len(places))), uses, (0, np.inf))
    found = answer(model, [solution], quantity, level, kind or quick_kind(solution, len(solution.names)))
    return [model.names[i].partition("[")[2][:-1] for i in places], found
