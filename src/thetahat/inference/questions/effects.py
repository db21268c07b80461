"""Average marginal effects: how the mean response over the fitted rows moves with one covariate."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.algebra.expr import MINUS_INFINITY
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At, as_rows, columns_of, read_rows
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response, direction_of
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.dates import Days
from thetahat.model.data.inputs import Codes, Indicator

_STEP = 1e-4  # Of a covariate's sd, or of its own value if all are positive and that is less.
_CELLS = 2**18


def _settings(model: Model, column: str) -> tuple[list[Any], Array | float, list[str] | None]:
    """Return the values to put in the column, what divides each change from the first, and the levels' names."""
    if any(isinstance(each, Days) and each.column == column for each in model.spec.inputs):
        raise NotApplicableError(f"{column!r} holds dates, which have no unit of their own; compare two, with predict")
    is_coded = any(isinstance(each, Codes | Indicator) and column in each.columns for each in model.spec.inputs)
    if is_coded or model.spec.slots.axis(column) in model.memory.labels or model.table.kind(column) != "number":
        labels = model.table.levels(column)[1]
        return list(labels), 1.0, [f"{column}[{label}]" for label in labels[1:]]
    if np.isin(x := model.table.numbers(column), (0, 1)).all():
        return [0.0, 1.0], 1.0, None
    step = _STEP * (np.minimum(x, x.std() or np.inf) if x.min() > 0 else x.std() or 1.0)
    return [x - step, x + step], 2 * step, None


def effect_of(model: Model, column: str, at: At) -> tuple[Quantity, list[str] | None]:
    """Return the effect in one series, and for a factor the names of its later levels. `at` holds other covariates."""
    line, held = choose_response(model, at)
    exprs = arguments_of(line.population)
    for name in (column, *held):
        if name not in (columns := columns_of(model, exprs)):
            raise ModelError(unknown("covariate", name, columns))
    if not all(map(np.isscalar, held.values())):
        raise ModelError(message("for an effect, {at:bare} holds each covariate at one value"))
    if line.population.log_never() is not MINUS_INFINITY:
        raise NotApplicableError("some units may never fail, so there is no mean; compare sf at two settings instead")
    settings, divisor, labels = _settings(model, column)
    if not settings[1:]:
        raise NotApplicableError(f"{column!r} has one level, and so no effect")
    weights = (model.column(line.seen) * model.values.get(COUNTS, 1.0)).reshape(-1) + np.zeros(model.rows)
    shares, fits = weights / weights.sum() / divisor, []
    for value in settings:
        cells: dict[str, Any] = {name: [x] * model.rows for name, x in held.items()}
        cells[column] = value if np.ndim(value) else [value] * model.rows
        covariates = read_rows(model, exprs, model.table.with_columns(as_rows(cells)))
        fits.append(Fitted(model, line, covariates, direction_of(model, line)))

    def changes(parameters: Array) -> Array:
        first, *others = (each.expected(X, parameters) for each in fits)
        return np.stack([((each - first) * shares).sum(2, where=weights > 0) for each in others], 2)

    def in_blocks(parameters: Array, _: Array) -> Array:
        step = max(_CELLS // (model.rows * len(parameters)), 1)
        return np.hstack([changes(parameters[:, i : i + step]) for i in range(0, parameters.shape[1], step)])

    return Quantity(in_blocks, np.zeros((1, 1, len(settings) - 1)), used_by(model, exprs)), labels
