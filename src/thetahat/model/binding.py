"""Choose the rows, read the columns that a model uses, and refuse data that cannot come from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Values
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.model.blueprint import Blueprint, Wording
from thetahat.model.bound import COUNTS, Exceedances, Model
from thetahat.model.checks import check_data, some_rows
from thetahat.model.formulas.facts import facts_of
from thetahat.model.inputs import Memory, read_inputs
from thetahat.model.missing import Gaps
from thetahat.model.reader import interpret
from thetahat.model.record import record_years
from thetahat.model.selection import column_kinds, naming_encoding, rows_where
from thetahat.tables import Table


@dataclass(frozen=True)
class RowOptions:
    counts: str | None = None
    missing: str = "error"
    where: str | None = None
    per_year: float | None = None
    years: float | None = None

    def __post_init__(self) -> None:
        if self.missing not in ("error", "drop"):
            raise ModelError(unknown("way to treat missing values:", self.missing, ["error", "drop"]))
        if self.per_year and self.years:
            raise ModelError("per_year= and years= both set the length of the record; give one of them")


def blueprint_for(table: Table, wording: Wording) -> Blueprint:
    columns = column_kinds(table)
    if not set(table.index) <= set(wording.reserved):
        wording = replace(wording, reserved=(*wording.reserved, *table.index))
    with naming_encoding(table):
        return interpret(wording, columns, facts_of(table, wording, columns))


def bind(table: Table, wording: Wording, options: RowOptions, places: Array | None = None) -> Model:
    """`places` numbers the rows in the user's data, if they are one group of those."""
    blueprint = blueprint_for(table, wording)
    table.keep([*blueprint.columns, *filter(None, [options.counts])])
    whole, notes, blank = table, list(table.notes), set[str]()
    if blueprint.dynamics.is_ordered:
        from thetahat.model.dynamic.rows import before_choosing

        table, blank = before_choosing(table, blueprint, options.counts, options.where, options.missing)
    if options.where is not None:
        chosen, undecided = rows_where(table, options.where, options.missing, whole=places is None)
        if not chosen.size:
            raise DataError(f"none of the {table.n_rows:,} rows has {options.where}")
        notes.append(f"{len(chosen):,} of {table.n_rows:,} rows have {options.where}.")
        notes += [f"In {undecided:,} of the others, a value that would tell is missing."] * bool(undecided)
        table = table.take(chosen)
    per_year, years = None, options.years
    if options.per_year:
        years = record_years(whole, blueprint, options.where, options.per_year, options.counts, places)
    if years:
        per_year = float(np.nansum(table.numbers(options.counts)) if options.counts else table.n_rows) / years
        notes.append(f"Return levels take the record to span {years:,.4g} years.")
    gaps = Gaps(table, blueprint, options.missing, options.counts, blank)
    table, notes = gaps.table, notes + gaps.notes
    exceedances = None
    if wording.threshold is not None:
        table, exceedances = _above(table, blueprint, options.counts, wording.threshold, per_year)
        notes.append(f"{table.n_rows:,} rows lie above the threshold {wording.threshold:g}.")
    blueprint, memory = blueprint if table is whole else blueprint_for(table, wording), Memory()
    if gaps.seen:
        blueprint = blueprint.partly_seen
    with naming_encoding(table):
        values = read_inputs(blueprint.inputs, gaps.filled(table), memory)
    values |= {each.seen: seen[None, None] for each, seen in zip(blueprint.observations, gaps.seen, strict=False)}
    if options.counts:
        values[COUNTS] = table.numbers(options.counts)[None, None]
    notes += _about_limits(blueprint, values)
    model = Model(blueprint.suited_to(values), table, memory, values, tuple(notes), exceedances, per_year)
    if blueprint.dynamics.is_ordered:
        from thetahat.model.dynamic.rows import with_notes

        model = with_notes(model, whole)
    check_data(model)
    return model


def _about_limits(blueprint: Blueprint, values: Values) -> Iterator[str]:
    for response in (each.response for each in blueprint.observations):
        if response.side is not None and (sides := values[response.side]).any():
            counts = {"below": (sides < 0).sum(), "above": (sides > 0).sum()}
            which = listing(f"{count:,} {word} a limit" for word, count in counts.items() if count)
            yield f"Cells of {response.column!r} with < or > were fitted as censored: {which}."


def _above(
    table: Table, blueprint: Blueprint, counts: str | None, threshold: float, per_year: float | None
) -> tuple[Table, Exceedances]:
    response, *others = (each.response for each in blueprint.observations)
    if others:
        raise ModelError(f"a threshold applies to one response, not to {listing(x.text for x in (response, *others))}")
    ends = evaluate_all(
        (response.value, response.lower, response.upper), read_inputs(blueprint.inputs, table, Memory())
    )
    excess, least, most = (end[0, 0] for end in ends)
    if not (above := excess > 0).any():
        raise DataError(f"no value lies above the threshold {threshold:g}; the largest is {excess.max() + threshold:g}")
    if (unsure := (most > 0) & ~(least > 0)).any():
        fault = some_rows(table, unsure, f"of {response.column!r}", "censored across the threshold")
        raise DataError(f"{fault}, so they may or may not be peaks; move the threshold past their limits")
    weights: Array = table.numbers(counts) if counts else np.ones(table.n_rows)
    return table.take(above), Exceedances(threshold, weights[above].sum() / weights.sum(), weights.sum(), per_year)
