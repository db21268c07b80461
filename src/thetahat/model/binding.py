"""Choose the rows, read the columns that a model uses, and refuse data that cannot come from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.model.blueprint import Blueprint, Wording
from thetahat.model.bound import COUNTS, Exceedances, Model
from thetahat.model.checks import check_data, some_rows
from thetahat.model.formula_slopes import slope_facts
from thetahat.model.inputs import Memory, Numbers, read_inputs
from thetahat.model.reader import interpret
from thetahat.model.scope import Scope
from thetahat.model.syntax import parse
from thetahat.tables import Table


@dataclass(frozen=True)
class RowOptions:
    counts: str | None = None
    missing: str = "error"
    where: str | None = None
    per_year: float | None = None

    def __post_init__(self) -> None:
        if self.missing not in ("error", "drop"):
            raise ModelError(unknown("way to treat missing values:", self.missing, ["error", "drop"]))


def column_kinds(table: Table) -> tuple[tuple[str, str], ...]:
    return tuple((name, table.kind(name)) for name in table.names)


def blueprint_for(table: Table, wording: Wording) -> Blueprint:
    named = [*(name for name, _ in (*wording.priors, *wording.fixed)), *wording.started]
    return interpret(wording, column_kinds(table), slope_facts(table, wording.text, named))


def bind(table: Table, wording: Wording, options: RowOptions) -> Model:
    blueprint = blueprint_for(table, wording)
    table.keep([*blueprint.columns, *filter(None, [options.counts])])
    whole = table
    table, notes = usable_rows(table, blueprint, options)
    exceedances = None
    if wording.threshold is not None:
        table, exceedances = _above(table, blueprint, options, wording.threshold)
        notes.append(f"{table.n_rows:,} rows lie above the threshold {wording.threshold:g}.")
    blueprint = blueprint if table is whole else blueprint_for(table, wording)
    memory = Memory()
    values = read_inputs(blueprint.inputs, table, memory)
    if options.counts:
        values[COUNTS] = table.numbers(options.counts)[None, None]
    model = Model(blueprint.suited_to(values), table, memory, values, tuple(notes), exceedances)
    if blueprint.dynamics:
        from thetahat.model.dynamic.rows import with_notes

        model = with_notes(model, whole)
    check_data(model)
    return model


def usable_rows(table: Table, blueprint: Blueprint, options: RowOptions) -> tuple[Table, list[str]]:
    """The rows that `where`, `missing` and `counts` leave, and a note on each loss."""
    notes = []
    blank: set[str] = set()
    if blueprint.dynamics:
        from thetahat.model.dynamic.rows import before_choosing

        table, blank = before_choosing(table, blueprint, options.counts, options.where, options.missing)
    if options.where is not None:
        chosen = rows_where(table, options.where)
        notes.append(f"{len(chosen):,} of {table.n_rows:,} rows have {options.where}.")
        table = table.take(chosen)
    gaps = {column for each in blueprint.observations for column in each.response.gaps}
    numeric = {each.column for each in blueprint.inputs if isinstance(each, Numbers)} | {options.counts}
    lost: Array | None = None
    for column in (*blueprint.columns, *filter(None, [options.counts])):
        empty = None if column in gaps else _empty_cells(table, column, column in numeric)
        empty = None if column in blank else empty
        if empty is not None and options.missing == "error":
            raise DataError(
                f'{some_rows(table, empty, f"of {column!r}", "missing")}; to leave such rows out, use missing="drop"'
            )
        if empty is not None:
            lost = empty if lost is None else lost | empty
    if lost is not None:
        if lost.all():
            raise DataError("every row has a missing value, so no data are left")
        notes.append(f"Left out {lost.sum():,} of {table.n_rows:,} rows for missing values.")
        table = table.take(~lost)
    if options.counts:
        counts = table.numbers(options.counts)
        if (negative := counts < 0).any():
            raise DataError(
                f"counts are frequencies, but {some_rows(table, negative, f'of {options.counts!r}', 'negative')}"
            )
        if not counts.any():
            raise DataError(f"every count in {options.counts!r} is zero, so there are no data")
        table = table if counts.all() else table.take(counts > 0)
    return table, notes


def _empty_cells(table: Table, column: str, numeric: bool) -> Array | None:
    if not numeric and table.kind(column) != "number":
        empty = table.levels(column)[0] < 0
    elif np.isfinite(numbers := _numbers_if_any(table, column, numeric)).all():
        return None
    elif (infinite := np.isinf(numbers)).any():
        raise DataError(some_rows(table, infinite, f"of {column!r}", "infinite"))
    else:
        empty = np.isnan(numbers)
    return empty if empty.any() else None


def _numbers_if_any(table: Table, column: str, required: bool) -> Array:
    """A column that only labels groups may mix numbers with words."""
    try:
        return table.numbers(column)
    except DataError:
        if required:
            raise
        return np.where(table.levels(column)[0] < 0, np.nan, 0.0)


def rows_where(table: Table, condition: str, whole: bool = True) -> Array:
    """A table that is not the `whole` of the data may lack a label that the condition names, or any row at all."""
    scope = Scope(dict(column_kinds(table)))
    test = scope.expression(parse(condition))
    for name in scope.symbols:
        raise ModelError(
            f'in where=: {unknown("column", name, table.names)} Text goes in quotes, as in site == "north".'
        )
    memory = Memory(state={} if whole else dict.fromkeys(scope.inputs, True))
    holds = np.broadcast_to(evaluate(test, read_inputs(tuple(scope.inputs), table, memory)), (1, 1, table.n_rows))
    chosen = np.flatnonzero(np.nan_to_num(holds))
    if whole and not chosen.size:
        raise DataError(f"none of the {table.n_rows:,} rows has {condition}")
    return chosen


def _above(table: Table, blueprint: Blueprint, options: RowOptions, threshold: float) -> tuple[Table, Exceedances]:
    responses = [each.response for each in blueprint.observations]
    if len(responses) > 1:
        raise ModelError(f"a threshold applies to one response, not to {listing(each.text for each in responses)}")
    excess = evaluate(responses[0].value, read_inputs(blueprint.inputs, table, Memory()))[0, 0]
    if not (above := excess > 0).any():
        raise DataError(f"no value lies above the threshold {threshold:g}; the largest is {excess.max() + threshold:g}")
    counts = table.numbers(options.counts) if options.counts else np.ones(table.n_rows)
    return table.take(above), Exceedances(threshold, counts[above].sum() / counts.sum(), counts.sum(), options.per_year)
