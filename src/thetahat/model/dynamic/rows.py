"""Choose a dynamic model's rows so that no loss passes unseen: a gap in a lag, or a dose that went with its row."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.errors import DataError, ModelError, listing
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.inputs import Memory, read_inputs
from thetahat.model.dynamic.clock import Clock, clocks_of
from thetahat.model.dynamic.description import PLACE_IN_SERIES, SeriesColumns, seen_leaf
from thetahat.model.dynamic.order import (
    BEFORE,
    EARLIER,
    ORDER,
    ROW_AS_GIVEN,
    numbered,
    series_codes,
    with_runs,
)
from thetahat.model.spec import ModelSpec
from thetahat.tables import Table, trusted_table

# A column with one of these names should never go back or repeat. One such as `month` may well go round.
_CLOCKS = "t", "time", "timestamp", "year"
_PARTS_OF_A_YEAR = {"quarter", "season", "month", "week", "day", "date"}


def on_other_rows(model: Model, table: Table) -> Model:
    return Model(model.spec, table, model.memory, read_inputs(model.spec.inputs, table, model.memory))


def before_choosing(
    table: Table, spec: ModelSpec, counts: str | None, where: str | None, missing: str
) -> tuple[Table, set[str]]:
    """The table, numbered if rows may be lost from it, and the columns whose empty cells leave their rows in place."""
    along = spec.series_columns
    if counts:
        raise ModelError(message("{counts} says that rows repeat, which those of a dynamic model cannot do"))
    may_lose_rows = where is not None or missing == "drop" or spec.source.threshold is not None
    if may_lose_rows and (spec.dependence.has_lags or along.held):
        table = numbered(table, along.series)
    return table, {*along.blank, *(along.unobserved if missing == "drop" else ())}


def with_notes(model: Model, whole: Table) -> Model:
    """The model with lags that follow its clock, and notes on the `whole` table's rows. It raises if none counts."""
    along, notes = model.spec.series_columns, list[str]()
    runs, series = (int((model.values[leaf] == 0).sum()) for leaf in (BEFORE, EARLIER))
    lost_inputs = along.held and _skips_rows(model.table, whole, along.series)
    # Saved rows come with their runs, or from before clocks were read, and must keep the likelihood that they had.
    source = model.spec.source
    if model.dependence.has_lags and source.edition > 1 and PLACE_IN_SERIES not in source.reserved:
        model, notes = _by_the_clock(model, whole, is_free=not along.time)
    values = model.values
    if COUNTS in values and not values[COUNTS].any():
        advice = message("; if the rows interleave several series, name their column with {series}")
        fault = f"no row can be fitted: each lacks its response, or the {model.dependence.depth} before it"
        raise DataError(fault + advice if runs > series else fault)
    if runs > series:
        notes.append(f"Lags start afresh after each of the {runs - series:,} gaps where rows were left out.")
    if conditioned := int((values[BEFORE] < model.dependence.depth).sum()):
        notes.append(f"Conditioned on {conditioned:,} of {model.rows:,} rows, which have too few before them.")
    for column in dict.fromkeys(each.response.column for each in model.spec.observations):
        if column and (seen := values.get(seen_leaf(model.spec.slots.leaf(column)))) is not None and not seen.all():
            if not seen.any():
                raise DataError(f"every value of {column!r} is missing")
            notes.append(f"{column!r} is missing in {int((seen == 0).sum()):,} rows, which still drive the equations.")
    notes += _about_doses(model, along)
    if lost_inputs:
        notes.append(f"The rows left out took their {listing(map(repr, along.held))} out of the equations too.")
    return replace(model, notes=(*model.notes, *notes))


def _about_doses(model: Model, along: SeriesColumns) -> list[str]:
    """Return notes on two usual mistakes: one dose copied to all a subject's rows, and subjects not told apart."""
    table, order, notes = model.table, model.values[ORDER][0, 0], list[str]()
    within = model.values[EARLIER][0, 0, order[1:]] > 0
    for columns in along.dosed:
        amounts = np.prod([table.numbers(name)[order] for name in columns], axis=0)
        if within.any() and amounts.any() and not np.diff(amounts)[within].any():
            notes.append(
                f"The same {listing(map(repr, columns))} is given as a dose in every row of a series. For one dose at "
                "the start, write dose(u, 0) = amount."
            )
        times = table.numbers(along.time or "")[order]
        if not along.series and (np.diff(times[np.abs(amounts) > 0]) == 0).any():
            notes.append(message("Doses at the same time were added up. For several subjects, give {series}."))
    return list(dict.fromkeys(notes))


def _on_own_rows(model: Model, table: Table) -> Model:
    """The model with this table in place of its own, and nothing remembered of that."""
    memory = Memory()
    return replace(model, table=table, memory=memory, values=read_inputs(model.spec.inputs, table, memory))


def _in_order_of(model: Model, clock: Clock) -> Model | None:
    """The model with its rows sorted by their dates, if these fall throughout, or prove regular once sorted."""
    is_calendar = clock.reading.is_date or clock.name.casefold() == "year"
    if not is_calendar or np.isnan(clock.times).any():
        return None
    order, falls = model.values[ORDER][0, 0], (clock.steps[clock.within] < 0).all()
    by_time = np.lexsort((clock.times, np.cumsum(np.append(True, ~clock.within))))
    tidy = replace(clock, times=clock.times[by_time], in_run=clock.within)
    if not tidy.rises or not (falls or tidy.is_regular):
        return None
    rows, breaks = order[by_time], falls & ~clock.in_run[np.minimum(by_time[1:], len(order) - 2)]
    table = model.table.take(rows).with_columns(trusted_table({ROW_AS_GIVEN: rows}))
    return _on_own_rows(model, with_runs(table, np.arange(len(rows)), breaks))


def _by_the_clock(model: Model, whole: Table, is_free: bool) -> tuple[Model, list[str]]:
    """Return the model with lags that follow a clear time column and start afresh after its gaps, and any notes.

    The lags of a model with equations are not `is_free`: they may well span a longer step, as new cases do.
    """
    clocks, notes = clocks_of(model), []
    whole.keep(name for each in clocks for name in each.reading.columns)
    for clock in clocks if is_free and not any(each.named and each.rises for each in clocks) else ():
        if tidy := _in_order_of(model, clock):
            model, clocks = tidy, clocks_of(tidy)
            notes.append(f"{clock.name!r} does not rise along the rows, so lags follow it, and not their order.")
            break
    order, gaps = model.values[ORDER][0, 0], np.zeros(model.rows - 1, bool)
    # Beside dates, a number such as the day of the year adds nothing, and knows no calendar.
    if any(each.reading.is_date and each.is_regular for each in clocks):
        clocks = [each for each in clocks if each.reading.is_date]
    regular = [each for each in clocks if is_free and each.named and each.is_regular]
    clear = [each for each in regular if each.reading.is_date or each.counts_steps]
    for clock in clear:
        own = (clock.skips | (clock.in_run & (clock.steps < 0) & clock.reading.is_date)) & ~gaps
        if own.any():
            where = model.table.locate(order[own.argmax() + 1])
            which = f"each of its {own.sum():,} gaps" if own.sum() > 1 else "that gap"
            notes.append(f"{clock.name!r} skips ahead at {where}, so lags start afresh after {which}.")
        gaps |= own
    doubts = [_doubt(model, each, each in clear) for each in clocks if each.named or not clear]
    if gaps.any():
        model = _on_own_rows(model, with_runs(model.table, order, gaps | ~clocks[0].in_run))
    return model, notes + [*filter(None, doubts)][:1]


def _doubt(model: Model, clock: Clock, is_followed: bool) -> str | None:
    """A note on a column that seems to be the time, if lags may be at odds with it."""
    table, name, steps = model.table, clock.name, clock.steps[clock.within]
    if not clock.rises:
        # A year stays the same over its months.
        has_parts = name.casefold() == "year" and not _PARTS_OF_A_YEAR.isdisjoint(map(str.casefold, table.names))
        must_rise = clock.reading.is_date or name.casefold() in _CLOCKS
        if must_rise and ((steps < 0).any() or clock.reading.is_date or not has_parts):
            return (
                f"Lags follow the order of the rows, but {name!r} does not rise along it; sort the rows, or "
                + message("give {series}.")
            )
        return None
    if not clock.is_regular:
        return f"Lags count rows, but the steps of {name!r} are uneven, with gaps." if clock.in_run.sum() > 1 else None
    if clock.skips.any() and not is_followed:
        return (
            f"Lags count rows, but {name!r} skips ahead at "
            f"{table.locate(model.values[ORDER][0, 0, clock.skips.argmax() + 1])}. To start them afresh after a gap, "
            + message("add an empty row there, with {missing}.", missing="drop")
        )
    if clock.breaks.any():
        closures = "holidays" if clock.step >= 1 else "nights"
        return f"Lags count working time in {name!r}, so they reach across {closures} ({clock.breaks.sum():,} here)."
    return None


def _skips_rows(table: Table, whole: Table, series: str | None) -> bool:
    """Whether a series has lost rows other than its last ones."""
    if table.n_rows == whole.n_rows:
        return False
    codes = series_codes(table, series)
    return bool((table.numbers(PLACE_IN_SERIES) >= np.bincount(codes)[codes]).any())
