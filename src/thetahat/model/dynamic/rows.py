"""Choose a dynamic model's rows so that no loss passes unseen: a gap in a lag, or a dose that went with its row."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.errors import DataError, ModelError, listing
from thetahat.model.blueprint import Blueprint
from thetahat.model.bound import COUNTS, Model
from thetahat.model.dynamic.description import PLACE_IN_SERIES, Dynamics
from thetahat.model.dynamic.order import BEFORE, EARLIER, ORDER, numbered, seen_leaf, series_codes
from thetahat.model.inputs import read_inputs
from thetahat.tables import Table

_CLOCKS = "t", "time", "timestamp", "year"
_PARTS_OF_A_YEAR = {"quarter", "season", "month", "week", "day", "date"}
# Where more of the steps than this are long, the rows are irregular by design.
_FEW = 0.1


def on_other_rows(model: Model, table: Table) -> Model:
    return Model(model.blueprint, table, model.memory, read_inputs(model.blueprint.inputs, table, model.memory))


def before_choosing(
    table: Table, blueprint: Blueprint, counts: str | None, where: str | None, missing: str
) -> tuple[Table, set[str]]:
    """The table, numbered if rows may be lost from it, and the columns whose empty cells leave their rows in place."""
    dynamics = blueprint.dynamics
    assert dynamics is not None
    if counts:
        raise ModelError("counts= says that rows repeat, which those of a dynamic model cannot do")
    may_lose_rows = where is not None or missing == "drop" or blueprint.wording.threshold is not None
    if may_lose_rows and (dynamics.has_lags or dynamics.held):
        table = numbered(table, dynamics.series)
    return table, {*dynamics.blank, *(dynamics.unobserved if missing == "drop" else ())}


def with_notes(model: Model, whole: Table) -> Model:
    """Say what became of the rows of the `whole` table. It raises if none is left to count."""
    dynamics, values, notes = model.blueprint.dynamics, model.values, []
    assert dynamics is not None
    runs, series = (int((values[leaf] == 0).sum()) for leaf in (BEFORE, EARLIER))
    if COUNTS in values and not values[COUNTS].any():
        advice = "; if the rows interleave several series, name their column with series=" if runs > series else ""
        raise DataError(f"no row can be fitted: each lacks its response, or the {dynamics.depth} before it{advice}")
    if runs > series:
        notes.append(f"Lags start afresh after each of the {runs - series:,} gaps where rows were left out.")
    if conditioned := int((values[BEFORE] < dynamics.depth).sum()):
        notes.append(f"Conditioned on {conditioned:,} of {model.rows:,} rows, which have too few before them.")
    for column in dict.fromkeys(each.response.column for each in model.blueprint.observations):
        if column and (seen := values.get(seen_leaf(column))) is not None and not seen.all():
            if not seen.any():
                raise DataError(f"every value of {column!r} is missing")
            notes.append(f"{column!r} is missing in {int((seen == 0).sum()):,} rows, which still drive the equations.")
    if dynamics.has_lags:
        notes += _about_clocks(model)[:1]
    notes += _about_doses(model, dynamics)
    if dynamics.held and _skips_rows(model.table, whole, dynamics.series):
        notes.append(f"The rows left out took their {listing(map(repr, dynamics.held))} out of the equations too.")
    return replace(model, notes=(*model.notes, *notes))


def _about_doses(model: Model, dynamics: Dynamics) -> list[str]:
    """Two usual mistakes: a subject's one dose copied to all its rows, and subjects that are not told apart."""
    table, order, notes = model.table, model.values[ORDER][0, 0], []
    within = model.values[EARLIER][0, 0, order[1:]] > 0
    for columns in dynamics.dosed:
        amounts = np.prod([table.numbers(name)[order] for name in columns], axis=0)
        if within.any() and amounts.any() and not np.diff(amounts)[within].any():
            notes.append(
                f"The same {listing(map(repr, columns))} is given as a dose in every row of a series. For one dose at "
                "the start, write dose(u, 0) = amount."
            )
        times = table.numbers(dynamics.time or "")[order]
        if not dynamics.series and (np.diff(times[np.abs(amounts) > 0]) == 0).any():
            notes.append("Doses at the same time were added up. If the rows hold several subjects, give series=.")
    return list(dict.fromkeys(notes))


def _about_clocks(model: Model) -> list[str]:
    """A column that seems to be the time should rise evenly within a series. Prices often come newest first."""
    table, order, notes = model.table, model.values[ORDER][0, 0], []
    for name in table.names:
        if table.kind(name) == "date":
            codes, labels = table.levels(name)
            times = np.append(np.argsort(np.argsort(labels)), np.nan)[codes]
        elif name.casefold() in _CLOCKS and table.kind(name) == "number":
            try:
                times = table.numbers(name)
            except DataError:
                continue
        else:
            continue
        steps = np.diff(times[order])
        within, in_run = (model.values[leaf][0, 0, order[1:]] > 0 for leaf in (EARLIER, BEFORE))
        # A year stays the same over its months.
        repeats = name.casefold() != "year" or _PARTS_OF_A_YEAR.isdisjoint(map(str.casefold, table.names))
        if (within & ((steps < 0) | ((steps == 0) & repeats))).any():
            notes.append(
                f"Lags follow the order of the rows, but {name!r} does not rise along it; sort the rows, or give "
                "series=."
            )
        elif in_run.any() and (usual := np.median(steps[in_run])) > 0:
            skips = np.flatnonzero(in_run & (steps > 1.5 * usual))
            if 0 < len(skips) <= _FEW * in_run.sum():
                notes.append(
                    f"Lags count rows, but {name!r} skips ahead at {table.locate(order[skips[0] + 1])}. To start them "
                    'afresh after a gap, add an empty row there, with missing="drop".'
                )
    return notes


def _skips_rows(table: Table, whole: Table, series: str | None) -> bool:
    """Whether a series has lost rows other than its last ones."""
    if table.n_rows == whole.n_rows:
        return False
    codes = series_codes(table, series)
    return bool((table.numbers(PLACE_IN_SERIES) >= np.bincount(codes)[codes]).any())
