"""Average marginal effects: how the mean response over the fitted rows moves with one covariate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.algebra.expr import MINUS_INFINITY
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.inference.intervals.quantity import Quantity, used_by
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At, as_rows, columns_of, on_rows, read_rows, rows_stand_alone
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response, direction_of
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.dates import Days
from thetahat.model.latent.points import Points
from thetahat.model.latent.timeline import Timeline
from thetahat.tables import Table

_STEP = 1e-4  # Of a covariate's sd, or of its own value if all are positive and that is less.
_CELLS = 2**18
_MOST_INTEGRALS = 30  # A profile of the mean of more takes seconds.
# A smooth curve passes for a jump only if it rises within a thousandth of the covariate's range.
_GRID, _SHEER = 1000, 20


def _settings(model: Model, column: str) -> tuple[list[Any], Array | float, list[str] | None]:
    """Return the values to put in the column, what divides each change from the first, and the levels' names."""
    if any(isinstance(each, Days) and each.column == column for each in model.spec.inputs):
        raise NotApplicableError(f"{column!r} holds dates, which have no unit of their own; compare two, with predict")
    if (
        model.spec.is_coded(column)
        or model.spec.slots.axis(column) in model.memory.labels
        or model.table.kind(column) != "number"
    ):
        labels = model.table.levels(column)[1]
        return list(labels), 1.0, [f"{column}[{label}]" for label in labels[1:]]
    if np.isin(x := model.table.numbers(column), (0, 1)).all():
        return [0.0, 1.0], 1.0, None
    step = _STEP * (np.minimum(x, x.std() or np.inf) if x.min() > 0 else x.std() or 1.0)
    return [x - step, x + step], 2 * step, None


def _jumps(means_at: Callable[[Array], Array], low: float, high: float) -> list[float]:
    """Return where the mean changes far more over one step of a fine grid than over the steps on both sides."""
    means = means_at(grid := np.linspace(low, high, _GRID))
    changes = np.abs(np.diff(means))
    beside = np.maximum(np.r_[0, changes[:-1]], np.r_[changes[1:], 0])
    return ((grid[1:] + grid[:-1])[changes > _SHEER * beside + 1e-9 * np.abs(means[1:])] / 2).tolist()


def effect_of(solution: Solution, column: str, at: At) -> tuple[Quantity, list[str] | None]:
    """Return the effect in one series, and for a factor the names of its later levels. `at` holds other covariates."""
    model = solution.model
    line, held = choose_response(model, at)
    exprs = arguments_of(line.population)
    columns = columns_of(model, exprs)
    for name in (column, *held):
        if name not in columns:
            raise ModelError(unknown("covariate", name, columns))
    if not all(map(np.isscalar, held.values())):
        raise ModelError(message("for an effect, {at:bare} holds each covariate at one value"))
    if column in model.spec.columns_in(x.leaf for x in model.spec.inputs if isinstance(x, Points | Timeline)):
        raise NotApplicableError(f"a process in {column!r} need have no slope; compare two of its values, with predict")
    if line.population.log_never() is not MINUS_INFINITY:
        raise NotApplicableError("some units may never fail, so there is no mean; compare sf at two settings instead")
    settings, divisor, labels = _settings(model, column)
    if not settings[1:]:
        raise NotApplicableError(f"{column!r} has one level, and so no effect")
    weights = (model.column(line.seen) * model.values.get(COUNTS, 1.0)).reshape(-1) + np.zeros(model.rows)

    def fitted(rows: Table, value: Any) -> Fitted:
        cells: dict[str, Any] = {name: [x] * rows.n_rows for name, x in held.items()}
        cells[column] = value if np.ndim(value) else [value] * rows.n_rows
        return Fitted(
            model, line, read_rows(model, exprs, rows.with_columns(as_rows(cells))), direction_of(model, line)
        )

    def along_one_row(x: Array) -> Array:
        return (
            fitted(model.table.take(np.full(len(x), weights.argmax())), x).expected(X, solution.point).ravel() + 0 * x
        )

    shares, fits = weights / weights.sum() / divisor, [fitted(model.table, value) for value in settings]
    # Rows with the same covariates have the same mean, which may take a quadrature.
    codes = [
        model.table.levels(name)[0] for name in columns if name not in held and (name != column or np.ndim(settings[0]))
    ]
    _, firsts, cells = np.unique([weights > 0, *codes], axis=1, return_index=True, return_inverse=True)
    if rows_stand_alone(exprs) and len(firsts) < model.rows:
        fits = [replace(each, covariates=on_rows(each.covariates, firsts)) for each in fits]
        shares = np.bincount(cells.ravel(), shares)
    if np.ndim(settings[0]) and not model.structure.calls:
        with np.errstate(all="ignore"):
            places = _jumps(along_one_row, settings[0].min(), settings[1].max())
        if places:
            raise NotApplicableError(
                f"the mean jumps near {column} = {places[0]:.3g}, which a slope would leave out; compare two settings, "
                f'as in interval("expect(x, {column}=...) - expect(x, {column}=...)")'
            )

    def contrasts(first: Array, *others: Array) -> Array:
        return np.stack([((each - first) * shares).sum(2, where=shares != 0) for each in others], 2)

    def changes(parameters: Array) -> Array:
        means = [each.expected(X, parameters) for each in fits]
        found = contrasts(*means)
        if not (diverges := np.isnan(found) & np.isinf(means[0]).any(2, keepdims=True)).any():
            return found
        # Both means grow without bound, in the order of the medians.
        signs = contrasts(*(each.quantile(parameters, np.full((1, 1, 1), 0.5)) for each in fits))
        return np.where(diverges, signs * np.inf, found)

    def in_blocks(parameters: Array, _: Array) -> Array:
        step = max(_CELLS // (len(shares) * len(parameters)), 1)
        return np.hstack([changes(parameters[:, i : i + step]) for i in range(0, parameters.shape[1], step)])

    is_costly = len(shares) > _MOST_INTEGRALS and bool(fits[0].direction or not fits[0].law.moments())
    shape, uses = (1, 1, len(settings) - 1), used_by(model, exprs)
    return Quantity(in_blocks, np.zeros(shape), uses, may_diverge=True, is_costly=is_costly), labels
