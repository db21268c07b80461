"""The distribution of the row that follows the fitted ones, which is what a query asks of a model with lags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.algebra.axes import gather
from thetahat.algebra.expr import Expr, constant, data, substitute
from thetahat.errors import ModelError, NotApplicableError, listing, unknown
from thetahat.inference.prediction.continuation import extended
from thetahat.inference.prediction.steps import further_times
from thetahat.inference.questions.covariates import NEEDS_PREDICT, as_rows, looks_back_in
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response, direction_of
from thetahat.inference.questions.question import Question
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.inputs import as_scalar

_ROW = data("the next row")


class NextStep(Fitted):
    """Its `covariates` hold the whole series, and its distribution is that of the one row at the end."""

    @property
    def rows(self) -> int:
        return 1

    @property
    def notes(self) -> tuple[str, ...]:
        return (*super().notes, "This is about the next row, given the fitted ones.")


def next_step(model: Model, asked: Question, also: Sequence[Expr]) -> NextStep | None:
    """Return the next row's distribution, at the covariates of the question; None if lags do not affect the answer."""
    line, at = choose_response(model, asked.at)
    response, spec = line.response, model.spec
    if not looks_back_in(model, [*arguments_of(line.population), *response.past]):
        return None
    # The next row would depend on other responses or on effects, which are as unknown as it is.
    is_alone = len(spec.observations) == 1 == model.series and not (model.structure.effects or spec.series_columns.time)
    if not is_alone or response.column in (None, *at) or asked.name == "return_level" or spec.columns_in(also):
        raise NotApplicableError(NEEDS_PREDICT)
    counters = further_times(model, np.array([-1]), np.ones(1))
    needed = [name for name in spec.columns if name not in (response.column, *counters)]
    for name in at.keys() - {*needed}:
        raise ModelError(message("in {at}: ") + unknown("covariate", name, needed) + "; none is needed" * (not needed))
    if absent := [name for name in needed if name not in at]:
        advice = message("give it with {at}", at=dict.fromkeys(needed, "..."))
        raise ModelError(
            f"the answer is about the next row, and depends on its {listing(map(repr, absent))}; " + advice
        )
    if (counters and spec.source.series) or any(np.asarray(x).size > 1 for x in at.values()):
        raise NotApplicableError(NEEDS_PREDICT)
    whole, (row,), *_ = extended(model, as_rows(at | counters) if at else 1)
    past = {each: constant(whole.column(each)[0, row]) for each in response.past}
    (value,) = substitute([response.value], past)
    own = replace(
        line,
        response=replace(response, value=value, lower=value, upper=value, past=()),
        law=line.population.mapped(lambda expr: gather(expr, _ROW)),
        joint=None,
    )
    values = whole.values | {_ROW: as_scalar(row).astype(int)}
    return NextStep(model, own, values, direction_of(model, line), given=asked.given)
