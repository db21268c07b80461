"""Average marginal effects: how the mean response over the fitted rows moves with one covariate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At, as_rows, columns_of, read_rows
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response, direction_of
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.inputs import Codes, Indicator

_STEP = 1e-4  # Of a covariate's sd, or of its own value if all are positive and that is less.
_CELLS = 2**18


def _settings(model: Model, column: str) -> tuple[list[Any], Array | float, list[str] | None]:
    """Return the values to put in the column, what divides each change from the first, and the levels' names."""
    is_coded = any(isinstance(each, Codes | Indicator) and column in each.columns for each in model.spec.inputs)
    if is_coded or model.spec.slots.axis(column) in model.memory.labels or model.table.kind(column) != "number":
        labels = model.table.levels(column)[1]
        return list(labels), 1.0, [f"{column}[{label}]" for label in labels[1:]]
    if np.isin(x := model.table.numbers(column), (0, 1)).all():
        return [0.0, 1.0], 1.0, None
    step = _STEP * (np.minimum(x, x.std() or np.inf) if x.min() > 0 else x.std() or 1.0)
    return [x - step, x + step], 2 * step, None


def _of_one(model: Model, column: str, at: At) -> tuple[Callable[[Array], Array], list[str] | None]:
    line, held = choose_response(model, at)
    exprs = arguments_of(line.population)
    for name in (column, *held):
        if name not in (columns := columns_of(model, exprs)):
            raise ModelError(unknown("covariate", name, columns))
    settings, divisor, labels = _settings(model, column)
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

    def in_blocks(parameters: Array) -> Array:
        step = max(_CELLS // (model.rows * len(parameters)), 1)
        return np.hstack([changes(parameters[:, i : i + step]) for i in range(0, parameters.shape[1], step)])

    return in_blocks, labels


def effect_of(solutions: Sequence[Solution], column: str, at: At) -> tuple[Quantity, list[str] | None]:
    """Return the effect in each series, over its own rows, and for a factor the names of its later levels."""
    model = solutions[0].model
    functions, labels = zip(*(_of_one(each.model, column, at) for each in solutions), strict=True)
    if labels[0] == [] or any(each != labels[0] for each in labels):
        raise NotApplicableError(f"the effect of {column!r} needs two or more levels, and the same in every group")

    def function(parameters: Array, series: Array) -> Array:
        if len(functions) == 1:
            return np.asarray(functions[0](parameters))
        return np.vstack([functions[int(i)](x[None]) for i, x in zip(series[:, 0, 0], parameters, strict=True)])

    series = np.arange(len(solutions))[:, None, None] + np.zeros(len(labels[0] or [column]))
    return Quantity(function, series, used_by(model, arguments_of(choose_response(model, at)[0].population))), labels[0]
