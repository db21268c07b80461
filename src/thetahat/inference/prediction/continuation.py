"""Join new rows to the history that they need: earlier responses, or the fitted doses and forcing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing
from thetahat.inference.prediction.new_levels import new_codes, with_new_levels
from thetahat.inference.prediction.own_rows import informed, responses_in
from thetahat.inference.prediction.parameter_draws import generator
from thetahat.inference.prediction.steps import (
    MOST_STEPS,
    cells_of,
    further_times,
    on_steps,
    on_times,
    responses_of,
    series_labels,
)
from thetahat.inference.questions.covariates import as_new_rows, check_complete
from thetahat.inference.questions.undefined import UNSOLVED, UndefinedError, describe, faults
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.dynamic.conditions import OF_FIELDS, refined_to, settled
from thetahat.model.dynamic.description import PLACE_IN_SERIES, REFINEMENT
from thetahat.model.dynamic.order import BEFORE, ORDER, numbered, series_codes
from thetahat.model.dynamic.rows import on_other_rows
from thetahat.tables import Table, trusted_table

# The share of the largest prediction that a grid may get wrong: less needs a finer, slower grid.
_GRID_ERROR = 1e-3
# Each search for the time of a blow-up solves at this many times, within the bracket that the one before has left.
_SEARCHES, _TIMES = 10, 33


def _new_rows(model: Model, new_data: Any) -> Table:
    """Return the rows to predict. A number asks for that many further rows of each series, at its usual step."""
    if not isinstance(new_data, Integral):
        return as_new_rows(model, new_data)
    along, table, steps = model.spec.series_columns, model.table, int(new_data)
    if not 1 <= steps <= MOST_STEPS:
        raise ModelError(f"a forecast has from 1 to {MOST_STEPS:,} steps, not {steps:,}")
    order = model.values[ORDER][0, 0]
    codes = series_codes(table, along.series)[order]
    lasts = order[np.append(np.diff(codes) != 0, True)].repeat(steps)
    ahead = np.arange(len(lasts)) % steps + 1
    columns = further_times(model, lasts, ahead) if model.dependence.has_lags else {}
    if along.series:
        columns[along.series] = cells_of(model, table, along.series)[lasts]
    if along.time:
        times = table.numbers(along.time)
        gaps = np.diff(times[order])
        usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1
        columns[along.time] = times[lasts] + usual * ahead
    return trusted_table(columns or {"rows ahead": ahead})


def _joined(model: Model, new: Table, history: Table, absent: Mapping[str, Array]) -> Table:
    """The model's columns, with the new rows after those of the history."""
    columns = {}
    for name in model.spec.columns:
        later = absent[name] if name in absent else cells_of(model, new, name)
        columns[name] = np.concatenate([cells_of(model, history, name), later])
    if PLACE_IN_SERIES in history.names and history.n_rows:
        series = model.spec.series_columns.series
        places, codes = history.numbers(PLACE_IN_SERIES), series_codes(trusted_table(columns), series)
        nexts = np.zeros(codes.max() + 1)
        np.maximum.at(nexts, codes[: len(places)], places + 1)
        further = nexts[codes[len(places) :]] + numbered(new, series).numbers(PLACE_IN_SERIES)
        columns[PLACE_IN_SERIES] = np.append(places, further)
    elif PLACE_IN_SERIES in new.names:
        columns[PLACE_IN_SERIES] = new.numbers(PLACE_IN_SERIES)
    return trusted_table(columns)


def _carried(model: Model, new: Table, name: str) -> Array:
    """For each new row, the value that the equations give a column at its time, from the fitted rows of its series."""
    along, table, order = model.spec.series_columns, model.table, model.values[ORDER][0, 0]
    old, labels = series_labels(model, table), series_labels(model, new)
    times, wanted = (each.numbers(along.time or "") for each in (table, new))
    cells = cells_of(model, table, name)
    found = np.empty(new.n_rows, cells.dtype)
    for label in set(labels):
        own, some = order[old[order] == label], labels == label
        if name in along.interpolated:
            found[some] = np.interp(wanted[some], times[own], cells[own])
        else:
            found[some] = cells[own[np.maximum(np.searchsorted(times[own], wanted[some], "right") - 1, 0)]]
    return found


def _continued(model: Model, new: Table, brings_past: bool) -> Array:
    """The fitted rows of the series that the new rows continue.

    Doses or forcing that begin where a series ended are its future, and not the whole past of another.
    """
    along = model.spec.series_columns
    labels, codes = np.unique(
        np.append(series_labels(model, model.table), series_labels(model, new)), return_inverse=True
    )
    old, later = codes[: model.table.n_rows], codes[model.table.n_rows :]
    is_fitted = np.isin(later, old)
    for row in np.flatnonzero(~is_fitted & bool(along.held and not brings_past))[:1]:
        raise DataError(
            f"the fit never saw {str(labels[later[row]])!r} in {along.series!r}, so the new data need "
            f"{listing(map(repr, along.held))}"
        )
    goes_on = np.isin(np.arange(len(labels)), later) & model.dependence.needs_history
    if model.dependence.feeds_back or not along.time:
        return np.flatnonzero(goes_on[old] & (not brings_past))
    times, wanted = model.table.numbers(along.time), new.numbers(along.time)
    first, last = np.full(len(labels), np.inf), np.full(len(labels), -np.inf)
    np.minimum.at(first, old, times)
    np.maximum.at(last, old, times)
    if brings_past:
        goes_on[later[wanted < last[later]]] = False
    for row in np.flatnonzero(is_fitted & goes_on[later] & (wanted < first[later]) & along.starts_at_first_row)[:1]:
        raise DataError(
            f"in the new data, {along.time!r} is {wanted[row]:g} at {new.locate(row)}, before the first fitted row "
            f"at {first[later[row]]:g}, where the equations start"
        )
    return np.flatnonzero(goes_on[old])


def _is_empty(cells: Array) -> Array:
    return np.asarray(cells == np.array(None) if cells.dtype == object else np.isnan(cells))


def _stand_in(model: Model, response: str) -> Any:
    """Return a value that the response may have, to hold the place of one that is not known."""
    first = model.values[leaf := model.spec.slots.leaf(response)].ravel()[:1]
    return (model.spec.classes[leaf].as_labels(first) if leaf in model.spec.classes else first)[0]


def extended(model: Model, new_data: Any) -> tuple[Model, Array, Array, Array]:
    """Return the model on the new rows and their history, the positions of the rows asked for, and two masks.

    The masks mark the rows that must be drawn, and those that have enough of a past. New data that bring their own
    past, as the response or as doses and forcing from the start, stand alone.
    """
    along = model.spec.series_columns
    if new_data is None:
        has_past = model.values[BEFORE][0, 0] >= model.dependence.depth
        return model, np.arange(model.rows), np.zeros(model.rows, bool), has_past
    new = _new_rows(model, new_data)
    responses = responses_of(model)
    own_past = responses if model.dependence.feeds_back else along.held
    brings_past = not set(own_past).isdisjoint(new.names)
    optional = [*responses, *(() if brings_past else along.held)]
    if lacking := [name for name in model.spec.columns if name not in (*new.names, *optional)]:
        sides = model.spec.columns_in(x.response.value for x in model.spec.observations if x.response.leaf is None)
        advice = "give a table with a row for each prediction"
        if set(lacking) & set(sides):
            advice = "to forecast a column, put no other on the left, as in diff(y) ~ normal(drift, sd)"
        raise DataError(f"the new data lack {listing(map(repr, lacking))}; {advice}")
    fitted = _continued(model, new, brings_past)
    left_out = [name for name in optional if name not in new.names]
    for name in (name for name in model.spec.columns if name not in (*left_out, *responses, *along.blank)):
        check_complete(new, name, model.spec.slots.leaf(name) in model.values)
    positions = np.arange(new.n_rows)
    if model.dependence.has_lags and (model.dependence.feeds_back or not along.time):
        new, positions = on_steps(model, new, brings_past)
    elif model.dependence.feeds_back and along.time and not brings_past:
        new, positions = on_times(model, new, along.time)
    absent = {name: np.full(new.n_rows, np.nan) for name in left_out}
    absent |= {name: _carried(model, new, name) for name in absent if name not in (*responses, *along.blank)}
    history = model.table.take(fitted)
    table = _joined(model, new, history, absent)
    is_new = np.arange(table.n_rows) >= history.n_rows
    # A hidden chain runs on through gaps, so a later row is one more of them, unless it must be drawn.
    gapped, is_drawn = along.unobserved * model.dependence.has_lags, is_new & model.dependence.feeds_back
    cells = {name: cells_of(model, table, name) for name in responses}
    empty = {name: _is_empty(own) & (is_drawn | (name not in gapped)) for name, own in cells.items()}
    filled = {name: np.where(gaps, _stand_in(model, name), cells[name]) for name, gaps in empty.items()}
    table = table.with_columns(trusted_table(filled)) if filled else table
    whole = on_other_rows(model, table)
    asked = np.where(positions < 0, np.searchsorted(fitted, positions + model.rows), history.n_rows + positions)
    blank = np.any(list(empty.values()), axis=0) & is_drawn
    before, time = whole.values[BEFORE][0, 0], along.time
    if (blank & (before < model.dependence.depth)).any():
        raise DataError(
            f"a forecast needs the {model.dependence.depth} rows before it, in the same series, with no gap"
        )
    if blank.any() and time and (before[~is_new] != model.values[BEFORE][0, 0, fitted]).any():
        raise DataError(f"a forecast must come after the last {time!r} of its series")
    order = whole.values[ORDER][0, 0]
    for row in order[1:][blank[order[:-1]] & ~blank[order[1:]] & (before[order[1:]] > 0)][:1]:
        place = new.locate(row - history.n_rows)
        raise DataError(f"in the new data, the response is given at {place}, after a row where it is to be forecast")
    return whole, asked, blank, before >= model.dependence.depth


def _last_solved(model: Model, points: Array, row: Table, time: str) -> float | None:
    """The time, to about four digits, up to which the equations of one new row can be solved at all these points."""
    low, high = model.table.numbers(time).min(), row.numbers(time)[0]
    for _ in range(_SEARCHES if low < high else 0):
        grid = np.linspace(low, high, _TIMES)
        whole, asked, *_ = extended(model, row.take([0] * _TIMES).with_columns(trusted_table({time: grid})))
        marks = [faults(each.law, whole.at(points)).get(UNSOLVED) for each in whole.spec.observations]
        failed = np.any([np.zeros(_TIMES), *(x[..., asked].any((0, 1)) for x in marks if x is not None)], axis=0)
        if not failed.argmax():
            return None
        low, high = grid[failed.argmax() - 1 :][:2]
        if high - low < 1e-4 * (high - model.table.numbers(time).min()):
            return float(low)
    return None


def located(error: UndefinedError, model: Model, points: Array, table: Table, new_data: Any) -> ModelError:
    """The error for the earliest row of the table that has no answer."""
    along, rows = model.spec.series_columns, np.flatnonzero(error.shares)
    if not model.dependence.is_ordered:
        row = rows[0]
        return error.at(row, f"at {table.locate(row)} of the new data ({describe(table, row, model.spec.columns)})")
    row = rows[table.numbers(along.time)[rows].argmin()] if along.time else rows[0]
    place, more = f"at {describe(table, row, filter(None, (along.time, along.series)))}", ""
    if not along.time:
        own = series_labels(model, table) == series_labels(model, table.take([row]))
        place = f"from row {own[: row + 1].sum():,} of the series, counting its past"
    elif (
        error.reason == UNSOLVED
        and not model.dependence.has_lags
        and {*_new_rows(model, new_data).names}.isdisjoint(along.held)
    ):
        # With no doses or forcing of its own, the row can be solved alone.
        one = table.take([row])
        one = trusted_table(
            {x: cells_of(model, one, x) for x in model.spec.columns if x in one.names and x not in along.held}
        )
        if (last := _last_solved(model, points, one, along.time)) is not None:
            digits = 4 + int(np.log10(max(abs(last) / 10, 1)))
            more = f". It can be solved only up to {along.time} = {last:.{digits}g}"
    return error.at(row, place, more)


def with_any_new_levels(
    solution: Solution, new_data: Any, averaged: Collection[str] = ()
) -> tuple[Model, Array | None]:
    """The model with the levels that the new data add, and the draws of its parameters, where it has any.

    The levels along the `averaged` axes are no reason for draws.
    """
    model = solution.model
    if new_data is None or not model.structure.effects:
        return model, solution.draws
    table = _new_rows(model, new_data)
    new = [codes >= 0 for axis, codes in new_codes(model, table).items() if axis not in averaged]
    if not np.any(new):
        return model, solution.draws
    model, draws, labels = with_new_levels(solution, table)
    if not np.any(np.any(new, axis=0) & (given := responses_in(model, table))):
        return model, draws
    whole, asked, blank, possible = extended(model, new_data)
    seen = [np.isin(np.arange(whole.rows), asked[rows]) & possible & ~blank for rows in given]
    if not np.any(np.logical_and(seen, np.isin(np.arange(whole.rows), asked[np.any(new, axis=0)]))):
        return model, draws
    return model, informed(whole, draws, labels, seen, generator(solution, 6))


def on_a_settled_grid(solution: Solution, new_data: Any) -> Solution:
    """Refine a partial differential equation's grid for the new rows, since the fit checked it only at its data."""
    if new_data is None or OF_FIELDS not in solution.model.spec.inputs:
        return solution
    model, draws = with_any_new_levels(solution, new_data)
    point = solution.point if draws is None else np.median(draws, axis=1, keepdims=True)
    whole = extended(model, new_data)[0]
    if any(UNSOLVED in faults(each.law, whole.at(point)) for each in model.spec.observations):
        return solution
    fine = settled(whole, point, _GRID_ERROR)
    return replace(solution, model=refined_to(solution.model, fine.memory.state.get(REFINEMENT, 0)))
