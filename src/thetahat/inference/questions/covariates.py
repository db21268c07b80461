"""Read the covariates of new rows as the fit read its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp, length
from thetahat.algebra.expr import DATA, Expr, leaves, ordered
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, NotApplicableError, listing, unknown
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.checks import some_rows
from thetahat.model.data.covariance import MATRIX_ROW
from thetahat.model.data.inputs import ROWS, Codes, OfColumn, as_scalar, inputs_behind, read_inputs
from thetahat.model.formulas.design import Design
from thetahat.tables import Table, as_table, trusted_table

At = Mapping[str, Any] | None
_NO_VARIANCE = message("{covariance:bare} says nothing of the error of a new row; predict gives its mean")
NEEDS_PREDICT = (
    "in this model a row depends on those before it; ask predict for the rows you want. The band of a new "
    "observation at the level 0.98 runs from its 1% to its 99% quantile"
)


def columns_of(model: Model, exprs: Iterable[Expr]) -> list[str]:
    return [name for name in model.spec.columns_in(exprs) if name != _mere_label(model)]


def _mere_label(model: Model) -> str | None:
    """Return the column of series if it only keeps their rows apart, as in an equation with no effects or doses."""
    spec = model.spec
    if spec.dependence.needs_history or spec.dependence.has_states or (series := spec.series_columns.series) is None:
        return None
    return None if any(series in each.columns for each in spec.inputs if isinstance(each, OfColumn)) else series


def _with_series(model: Model, table: Table, columns: list[str]) -> Table:
    """Where new rows name no series, those that agree in all but the time are one."""
    if (series := _mere_label(model)) is None or series in table.names:
        return table
    codes = [table.levels(name)[0] for name in columns if name != model.spec.series_columns.time]
    labels = np.unique([np.zeros(table.n_rows), *codes], axis=1, return_inverse=True)[1]
    return table.with_columns(trusted_table({series: labels.ravel()}))


def looks_back_in(model: Model, exprs: list[Expr]) -> bool:
    """Whether a row's value of these expressions depends on the rows before it."""
    if not model.dependence.needs_history:
        return False
    # A formula's lags are inside its design.
    designs = [each for each in model.spec.inputs if isinstance(each, Design) and each.leaf in leaves(exprs, DATA)]
    terms = [factor.value for each in designs for product in each.products for factor in product]
    return not rows_stand_alone([*exprs, *(each for each in terms if isinstance(each, Expr))])


def _refuse_history(model: Model, exprs: list[Expr]) -> None:
    if looks_back_in(model, exprs):
        raise NotApplicableError(NEEDS_PREDICT)


def _about_groups(model: Model, absent: list[str]) -> str:
    grouped = {each.symbol.axis for each in model.spec.parameters if each.latent}
    hint = ". For a group that the fit has not seen, give any new label"
    return hint * any(model.spec.slots.axis(column) in grouped for column in absent)


def left_out(model: Model, table: Table, columns: Iterable[str]) -> set[str]:
    """Return those of the columns that the table lacks, but for any that it only misspells, which should be errors."""
    idle = [name.casefold() for name in table.names if name not in model.spec.columns]
    return {x for x in columns if x not in table.names and not get_close_matches(x.casefold(), idle, cutoff=0.8)}


def check_complete(table: Table, column: str, numeric: bool) -> None:
    """Refuse new data with a missing value in this column, or an infinite one if it is read as numbers."""
    if (unusable := ~np.isfinite(table.numbers(column)) if numeric else table.levels(column)[0] < 0).any():
        raise DataError("in the new data, " + some_rows(table, unusable, f"of {column!r}", "missing or infinite"))


def read_rows(model: Model, exprs: list[Expr], table: Table) -> dict[Expr, Array]:
    """The model's values, with the table's rows in place of its own, as far as these expressions need them."""
    _refuse_history(model, exprs)
    if MATRIX_ROW in (columns := columns_of(model, exprs)) and MATRIX_ROW not in table.names:
        raise NotApplicableError(_NO_VARIANCE)
    if absent := [column for column in columns if column not in table.names]:
        raise DataError(
            f"the new data lack {listing(map(repr, absent))}; they have {listing(map(repr, table.names))}"
            + _about_groups(model, absent)
            + ". To forecast, give rows with the future times and covariates" * model.dependence.has_states
        )
    for column in columns:
        is_label = model.spec.slots.axis(column) in model.memory.labels or model.spec.is_coded(column)
        check_complete(table, column, not is_label and model.table.kind(column) == "number" == table.kind(column))
    table = _with_series(model, table, columns)
    kept = {leaf: value for leaf, value in model.values.items() if leaf.axis != ROWS}
    # A factor's slopes are indicators, which would take a level that the fit never saw for the first.
    factors = [each for each in model.spec.inputs if isinstance(each, Codes) and each.column in columns]
    read_inputs(tuple(factors), table, model.memory)
    return kept | read_inputs(inputs_behind(exprs, model.spec.inputs), table, model.memory)


def read_at(model: Model, exprs: Iterable[Expr], at: At) -> dict[Expr, Array]:
    """Return the model's values at covariates given as a dict, with one value or a sequence for each."""
    exprs, given = list(exprs), at or {}
    _refuse_history(model, exprs)
    if MATRIX_ROW in (columns := columns_of(model, exprs)):
        raise NotApplicableError(_NO_VARIANCE)
    for name in given:
        if name not in model.spec.columns:
            raise ModelError(
                message("in {at}: ") + unknown("covariate", name, columns) + "; none is needed" * (not columns)
            )
    for name in {x.response.column or "" for x in model.spec.observations if x.joint} & given.keys() - {*columns}:
        raise ModelError(
            message("in {at}: ")
            + f"{name!r} is a response, and answers are about one response whatever the others are. To condition on "
            "it, fit a regression on it"
        )
    if absent := [column for column in columns if column not in given]:
        advice = message("say where, with {at}", at=dict.fromkeys(columns, "...")) + _about_groups(model, absent)
        raise ModelError(f"the answer depends on {listing(map(repr, absent))}; " + advice)
    return read_rows(model, exprs, as_rows({name: given[name] for name in columns} or [0.0]))


def as_rows(covariates: Any) -> Table:
    """Return any form of data as a table. In a dict, a single value stands for every row."""
    if not isinstance(covariates, Mapping):
        return as_table(covariates)
    cells = {name: x if np.ndim(x) else [x] for name, x in covariates.items()}
    rows = max(map(len, cells.values()), default=1)
    return trusted_table({name: list(x) * rows if len(x) == 1 else x for name, x in cells.items()})


def one_after_another(settings: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return the rows of several settings of the covariates, in the columns that all have."""
    if len(settings) < 2:
        return settings[0] if settings else {}
    rows = [max(map(np.size, each.values())) for each in settings]
    return {
        name: [
            x
            for each, count in zip(settings, rows, strict=True)
            for x in np.resize(np.array(each[name], object), count)
        ]
        for name in settings[0]
        if all(name in each for each in settings)
    }


def as_new_rows(model: Model, new_data: Any) -> Table:
    """Return the data as a table whose labels stay as written in the columns that the fit read as labels."""
    table = as_rows(new_data)
    return table.as_written([name for name in table.names if model.spec.slots.axis(name) in model.memory.labels])


def rows_stand_alone(exprs: Iterable[Expr]) -> bool:
    """Whether each row's value can be computed without any other row, unlike that of a recursion."""
    return not any(isinstance(expr.op, AxisOp) and _mixes_rows(expr) for expr in ordered(exprs))


def _mixes_rows(expr: Expr) -> bool:
    return any(arg.axis == ROWS for arg in (expr.args[:1] if expr.op in (GATHER, MATVEC) else expr.args))


def on_rows(values: Mapping[Expr, Array], rows: Array | slice) -> dict[Expr, Array]:
    chosen = {leaf: value[..., rows] if leaf.axis == ROWS else value for leaf, value in values.items()}
    count = next((value.shape[2] for leaf, value in chosen.items() if leaf.axis == ROWS), 1)
    return chosen | {length(ROWS): as_scalar(count)}
