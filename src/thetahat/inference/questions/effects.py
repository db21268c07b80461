"""Average marginal effects: how the mean response over the fitted rows moves with one covariate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.algebra.expr import DATA, MINUS_INFINITY, Expr, leaves
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.prediction.processes import with_new_times
from thetahat.inference.prediction.values import classes_in, indicators
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import At, as_rows, columns_of, on_rows, read_rows, rows_stand_alone
from thetahat.inference.questions.fitted import Fitted, arguments_of, choose_response, direction_of
from thetahat.inference.questions.new_level import AtNewLevel, admitting
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.dates import Days
from thetahat.model.data.inputs import ROWS
from thetahat.model.latent.extension import Levels, levels_in, points_of
from thetahat.model.latent.points import Points, distinct
from thetahat.model.likelihood.pooling import repeated_rows
from thetahat.model.observation import Observation
from thetahat.tables import Table

_STEP = 1e-4  # Of a covariate's sd, or of its own value if all are positive and that is less.
_WIDER = 100  # Over a shorter step, the variance of a Gaussian process's change is lost in rounding.
_MOST_POINTS = 1200  # The covariance of so many new points and the fitted ones takes seconds to factor.
_MOST_INTEGRALS = 30  # A profile of the mean of more takes seconds.
# A smooth curve passes for a jump only if it rises within a thousandth of the covariate's range.
_GRID, _SHEER = 1000, 20


def _processes_in(model: Model, columns: Iterable[str]) -> list[Levels]:
    return [each for each in levels_in(model) if {*model.spec.columns_in([each.leaf])} & {*columns}]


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
    if own := _processes_in(model, [column]):
        # Only a transform, such as a logarithm, needs shorter steps near zero.
        is_bare = all(isinstance(each, Points) and column in each.names for each in own)
        step = _WIDER * (_STEP * x.std() if is_bare else step)
    return [x - step, x + step], 2 * step, None


def _jumps(means_at: Callable[[Array], Array], low: float, high: float) -> list[float]:
    """Return where the mean changes far more over one step of a fine grid than over the steps on both sides."""
    means = means_at(grid := np.linspace(low, high, _GRID))
    changes = np.abs(np.diff(means))
    beside = np.maximum(np.r_[0, changes[:-1]], np.r_[changes[1:], 0])
    return ((grid[1:] + grid[:-1])[changes > _SHEER * beside + 1e-9 * np.abs(means[1:])] / 2).tolist()


def _checked(model: Model, column: str, at: At) -> tuple[Observation, dict[str, object]]:
    """Return the line that an effect is about, and the covariates that are held."""
    line, held = choose_response(model, at)
    columns = columns_of(model, arguments_of(line.population))
    for name in (column, *held):
        if name not in columns:
            raise ModelError(unknown("covariate", name, columns))
    if not all(map(np.isscalar, held.values())):
        raise ModelError(message("for an effect, {at:bare} holds each covariate at one value"))
    axes = {each.axis for each in _processes_in(model, [column])}
    for law in (each.prior for each in model.structure.processes if each.symbol.axis in axes):
        if not isinstance(law, GaussianProcess) or law.kernel == "exponential":
            raise NotApplicableError(f"this process in {column!r} has no slope; compare two values, with predict")
    if line.population.log_never() is not MINUS_INFINITY:
        raise NotApplicableError("some units may never fail, so there is no mean; compare sf at two settings instead")
    return line, held


def _set(rows: Table, cells: Mapping[str, Any]) -> Table:
    return rows.with_columns(as_rows({name: x if np.ndim(x) else [x] * rows.n_rows for name, x in cells.items()}))


def _repeats(exprs: list[Expr], fits: list[Fitted]) -> tuple[Array, Array] | None:
    """Return the first of each set of rows that agree under all the settings, and each row's set; None if few do."""
    values = {
        leaf: np.concatenate([each.covariates[leaf] for each in fits], 1)
        for leaf in leaves(exprs, DATA)
        if leaf.axis == ROWS
    }
    return repeated_rows(exprs, values, None)


def with_shifted_points(solution: Solution, column: str, at: At) -> Solution:
    """Return the solution with any Gaussian process at the points to which an effect moves the rows."""
    model = solution.model
    held = _checked(model, column, at)[1]
    if not (own := [each for each in _processes_in(model, [column, *held]) if isinstance(each, Points)]):
        return solution
    values = _settings(model, column)[0]
    rows = model.table.take(np.tile(np.arange(model.rows), len(values)))
    rows = _set(rows, {**held, column: np.concatenate([np.broadcast_to(x, model.rows) for x in values])})
    if max(distinct(points_of(model, each, rows))[0].shape[1] for each in own) > _MOST_POINTS:
        raise NotApplicableError(
            f"this effect needs the Gaussian process at over {_MOST_POINTS:,} new points; compare two settings, as in "
            f'interval("expect(x, {column}=...) - expect(x, {column}=...)")'
        )
    return with_new_times(solution, rows, whole=True)


def effect_of(solution: Solution, column: str, at: At) -> tuple[Quantity, list[str] | None]:
    """Return the effect in one series, and the names of its elements if it has one for each level or class."""
    model = solution.model
    line, held = _checked(model, column, at)
    exprs, classes = arguments_of(line.population), classes_in(model.spec, line)
    settings, divisor, labels = _settings(model, column)
    if not settings[1:]:
        raise NotApplicableError(f"{column!r} has one level, and so no effect")
    lines = indicators(line) if classes[1:] else [line]
    labels = [f"{name} on {each}" for name in labels or [column] for each in classes] if classes[1:] else labels
    weights = (model.column(line.seen) * model.values.get(COUNTS, 1.0)).reshape(-1) + np.zeros(model.rows)

    def fitted(rows: Table, value: Any) -> Fitted:
        reader = admitting(model, rows := _set(rows, {**held, column: value}))
        found = Fitted(reader, line, read_rows(reader, exprs, rows), direction_of(model, line))
        return AtNewLevel.over(found, model, [solution])

    def along_one_row(x: Array) -> Array:
        one = replace(fitted(model.table.take(np.full(len(x), weights.argmax())), x), observation=lines[-1])
        return one.expected(X, solution.point).ravel() + 0 * x

    if np.ndim(settings[0]) and not model.structure.calls and not _processes_in(model, [column]):
        with np.errstate(all="ignore"):
            places = _jumps(along_one_row, settings[0].min(), settings[1].max())
        if places:
            raise NotApplicableError(
                f"the mean jumps near {column} = {places[0]:.3g}, which a slope would leave out; compare two settings, "
                f'as in interval("expect(x, {column}=...) - expect(x, {column}=...)")'
            )
    shares, fits = weights / weights.sum() / divisor, [fitted(model.table, value) for value in settings]
    # Rows with the same covariates have the same mean, which may take a quadrature.
    if rows_stand_alone(exprs) and (repeats := _repeats(exprs, fits)):
        fits = [replace(each, covariates=on_rows(each.covariates, repeats[0])) for each in fits]
        shares = np.bincount(repeats[1], shares)
    fits = [each.settled(lambda own, points: own.expected(X, points), [solution]) for each in fits]

    def contrasts(first: Array, *others: Array) -> Array:
        return np.stack([((each - first) * shares).sum(2, where=shares != 0) for each in others], 2)

    def changes(own: list[Fitted], parameters: Array) -> Array:
        means = [each.expected(X, parameters) for each in own]
        found = contrasts(*means)
        if not (diverges := np.isnan(found) & np.isinf(means[0]).any(2, keepdims=True)).any():
            return found
        # Both means grow without bound, in the order of the medians.
        signs = contrasts(*(each.quantile(parameters, np.full((1, 1, 1), 0.5)) for each in own))
        return np.where(diverges, signs * np.inf, found)

    by_line = [[replace(each, observation=own) for each in fits] for own in lines]

    def function(parameters: Array, _: Array) -> Array:
        return np.stack([changes(own, parameters) for own in by_line], 3).reshape(*parameters.shape[:2], -1)

    first = by_line[0][0]
    is_costly = len(shares) > _MOST_INTEGRALS and bool(first.direction or first.nodes > 1 or not first.law.moments())
    shape, uses = (1, 1, (len(settings) - 1) * len(lines)), np.any([each.uses() for each in fits], axis=0)
    nodes = len(shares) * first.nodes
    return Quantity(function, np.zeros(shape), uses, may_diverge=True, is_costly=is_costly, nodes=nodes), labels
