"""Choose the rows, read the columns that a model uses, and refuse data that cannot come from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Values
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.messages import message
from thetahat.model.bound import Exceedances, Model
from thetahat.model.data import extremes
from thetahat.model.data.checks import check_data, some_rows
from thetahat.model.data.classes import Seen, seen_in
from thetahat.model.data.dates import YEAR
from thetahat.model.data.inputs import COUNTS, Memory, inputs_behind, read_inputs
from thetahat.model.data.missing import Gaps
from thetahat.model.data.record import record_years
from thetahat.model.data.selection import Condition, column_kinds, empty_cells, naming_encoding, rows_where
from thetahat.model.formulas.facts import facts_of
from thetahat.model.formulas.lowering import class_columns
from thetahat.model.reading.reader import interpret
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.tables import Table


@dataclass(frozen=True)
class RowOptions:
    counts: str | None = None
    missing: str = "error"
    where: str | None = None
    per_year: float | None = None
    years: float | None = None
    time: str | None = None
    block: str | None = None
    decluster: str | None = None

    def __post_init__(self) -> None:
        if self.missing not in ("error", "drop"):
            raise ModelError(unknown("way to treat missing values:", self.missing, ["error", "drop"]))
        if self.per_year and self.years:
            raise ModelError(message("{per_year} and {years} both set the length of the record; give one of them"))
        if (self.block or self.decluster) and (self.counts or not self.time):
            raise ModelError(message("{block:bare} and {decluster:bare} need {time}, and single rows", time="date"))


def classes_in(table: Table, source: ModelSource, columns: Iterable[str | None]) -> tuple[tuple[str, Seen], ...]:
    """A bare family is about the column that the user has chosen, or the only one."""
    only = [source.column] if source.column else [x for x in table.names if x not in source.reserved]
    names = dict.fromkeys(each or (only[0] if len(only) == 1 else "") for each in columns)
    return tuple((each, seen_in(table, each)) for each in names if each in table.names)


def spec_for(table: Table, source: ModelSource) -> ModelSpec:
    columns = column_kinds(table)
    if not set(table.index) <= set(source.reserved):
        source = replace(source, reserved=(*source.reserved, *table.index))
    if not source.classes and (classed := class_columns(source, columns)):
        source = replace(source, classes=classes_in(table, source, classed))
    return naming_encoding(table, lambda: interpret(source, columns, facts_of(table, source, columns)))


def bind(table: Table, source: ModelSource, options: RowOptions, places: Array | None = None) -> Model:
    """Return the model on its rows. If these are one group, `places` numbers them in the user's data."""
    spec = spec_for(table, source)
    table.keep([*spec.columns, *filter(None, [options.counts, options.time])])
    whole, notes, blank = table, list(table.notes), set[str]()
    if spec.dependence.is_ordered:
        from thetahat.model.dynamic.rows import before_choosing

        table, blank = before_choosing(table, spec, options.counts, options.where, options.missing)
    blank.update(spec.series_columns.unobserved if spec.dependence.has_states else ())
    if options.where is not None:
        chosen, undecided = rows_where(table, options.where, options.missing, whole=places is None)
        if not chosen.size:
            raise DataError(f"none of the {table.n_rows:,} rows has {options.where}")
        notes.append(f"{len(chosen):,} of {table.n_rows:,} rows have {options.where}.")
        notes += [f"In {undecided:,} of the others, a value that would tell is missing."] * bool(undecided)
        table = table.take(chosen)
    _check_extremes(options, spec)
    if options.time and options.time not in table.names:
        raise DataError(unknown("column", options.time, table.names))
    per_year, years, in_a_year = None, options.years, options.per_year
    if options.time and source.threshold is not None and not (years or in_a_year):
        days = extremes.days_in(_at_all_values(whole, spec, options), options.time)
        record = days if options.where is None else extremes.record_around(days, _all_times(whole, spec, options.time))
        in_a_year, years = extremes.record_of(record)
        if in_a_year and record is not days:
            years = len(record) / in_a_year
            in_a_year = None
    if in_a_year:
        years = record_years(whole, spec, options.where, in_a_year, options.counts, places)
    gaps = Gaps(table, spec, options.missing, options.counts, blank)
    if years:
        per_year = float(_weights(table, options.counts).sum()) / years
        years = _weights(gaps.table, options.counts).sum() / per_year
        notes.append(f"Return levels take the record to span {years:,.4g} years{' with values' * bool(gaps.notes)}.")
    table, notes = gaps.table, notes + gaps.notes
    exceedances = None
    if source.threshold is not None:
        table, exceedances = _above(table, spec, options.counts, source.threshold, per_year)
        notes.append(f"{table.n_rows:,} rows lie above the threshold {source.threshold:g}.")
        if options.time and options.decluster:
            extremes.checked_step(extremes.days_in(gaps.table, options.time))
            peaks = extremes.cluster_peaks(*_timed_values(table, spec, options.time), options.decluster)
            exceedances = replace(exceedances, share=exceedances.share * len(peaks) / table.n_rows)
            notes.append(f"The fit is to the peaks of their {len(peaks):,} clusters, parted by {options.decluster}.")
            table = table.take(peaks)
        elif options.time and in_a_year:
            notes += extremes.about_runs(extremes.days_in(table, options.time), YEAR / in_a_year, exceedances.share)
    elif options.time and options.block:
        every = _all_times(whole, spec, options.time)
        maxima, per_year, about = extremes.block_maxima(*_timed_values(table, spec, options.time), options.block, every)
        table, notes = table.take(maxima), notes + about
    spec, memory = spec if table is whole else spec_for(table, source), Memory()
    if gaps.seen:
        spec = spec.partly_seen
    values = naming_encoding(table, lambda: read_inputs(spec.inputs, gaps.filled(table), memory, options.counts))
    values |= {each.seen: seen[None, None] for each, seen in zip(spec.observations, gaps.seen, strict=False)}
    if source.weights:
        values[COUNTS] = values[COUNTS] / values[COUNTS].mean()
        notes.append(f"The rows have the sampling weights {source.weights!r}, so the standard errors are sandwiches.")
    notes += _about_limits(spec, values)
    for each in (each for each in spec.classes.values() if each.absent):
        absent = listing(map(repr, each.absent), "or")
        notes.append(f"No row of {each.column!r} is {absent}, so the fit gives that no probability.")
    model = Model(spec.suited_to(values), table, memory, values, tuple(notes), exceedances, per_year)
    if spec.dependence.is_ordered:
        from thetahat.model.dynamic.rows import with_notes

        model = with_notes(model, whole)
    if model.structure.processes:
        from thetahat.model.latent.notes import with_notes_on_states

        model = with_notes_on_states(model)
    check_data(model)
    return model


def _check_extremes(options: RowOptions, spec: ModelSpec) -> None:
    has_threshold = spec.source.threshold is not None
    if options.time and not (options.block or has_threshold or spec.dependence.has_lags):
        raise ModelError(message("{time:bare} is for {block:bare}, {threshold:bare} or lags; this fit has none"))
    if options.decluster and not has_threshold:
        raise ModelError(message("{decluster:bare} thins the values above a {threshold:bare}, so give one"))
    if options.block and (has_threshold or options.per_year or options.years):
        raise ModelError(message("{block:bare} takes no {threshold:bare}, {per_year:bare} or {years:bare}"))
    if (options.block or options.decluster) and (spec.observations[1:] or spec.dependence.is_ordered):
        raise ModelError(message("{block:bare} and {decluster:bare} are for one response, with no lags or equations"))


def _at_all_values(table: Table, spec: ModelSpec, options: RowOptions) -> Table:
    """Return the rows that `where=` chooses, but for any condition on the response."""
    if options.where is None:
        return table
    responses = spec.columns_in(each.response.value for each in spec.observations)
    return table.take(Condition(table, options.where, whole=False).truth(ignored=responses) > 0)


def _all_times(table: Table, spec: ModelSpec, time: str) -> Array:
    """Return the times of the rows that have one, and a response."""
    columns = [time, *spec.columns_in(each.response.value for each in spec.observations)]
    return extremes.days_in(table.take(~np.any([empty_cells(table, name, name != time) for name in columns], 0)), time)


def _timed_values(table: Table, spec: ModelSpec, time: str) -> tuple[Array, Array]:
    """Return the times, and the left side, whose maxima are the minima of a column if it has a minus sign."""
    left = spec.observations[0].response.value
    values = read_inputs(inputs_behind([left], spec.inputs), table, Memory())
    return extremes.days_in(table, time), evaluate_all([left], values)[0][0, 0]


def _weights(table: Table, counts: str | None) -> Array:
    return np.nan_to_num(table.numbers(counts)) if counts else np.ones(table.n_rows)


def _about_limits(spec: ModelSpec, values: Values) -> Iterator[str]:
    for response in (each.response for each in spec.observations):
        if response.side is not None and (sides := values[response.side]).any():
            counts = {"below": (sides < 0).sum(), "above": (sides > 0).sum()}
            which = listing(f"{count:,} {word} a limit" for word, count in counts.items() if count)
            yield f"Cells of {response.column!r} with < or > were fitted as censored: {which}."


def _above(
    table: Table, spec: ModelSpec, counts: str | None, threshold: float, per_year: float | None
) -> tuple[Table, Exceedances]:
    response, *others = (each.response for each in spec.observations)
    if others:
        raise ModelError(f"a threshold applies to one response, not to {listing(x.text for x in (response, *others))}")
    ends = evaluate_all((response.value, response.lower, response.upper), read_inputs(spec.inputs, table, Memory()))
    excess, least, most = (end[0, 0] for end in ends)
    if not (above := excess > 0).any():
        raise DataError(f"no value lies above the threshold {threshold:g}; the largest is {excess.max() + threshold:g}")
    if (unsure := (most > 0) & ~(least > 0)).any():
        fault = some_rows(table, unsure, f"of {response.column!r}", "censored across the threshold")
        raise DataError(f"{fault}, so they may or may not be peaks; move the threshold past their limits")
    weights = _weights(table, counts)
    return table.take(above), Exceedances(threshold, weights[above].sum() / weights.sum(), weights.sum(), per_year)
