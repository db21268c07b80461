"""The first rows of a simulated series, which the model conditions on and so cannot draw."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.inference.prediction.paths import draw_paths
from thetahat.model.bound import Model
from thetahat.model.dynamic.order import BEFORE, EARLIER
from thetahat.model.dynamic.rows import on_other_rows
from thetahat.tables import Table, as_table

# With no start given, a series runs this long beforehand, at its first row's covariates, to forget an arbitrary one.
_WARM_UP = 500
_ARBITRARY = 0.5


def draw_series(model: Model, parameters: Array, given: Table | None, rng: np.random.Generator) -> dict[str, Array]:
    """Each response by name. It starts as in the `given` data, or at its `initial`, or after a warm-up."""
    dynamics, table, starts = model.spec.dynamics, model.table, {}
    columns = [each.response.column or "" for each in model.spec.observations]
    for column in columns:
        if column in dynamics.firsts:
            starts[column] = np.full(table.n_rows, dynamics.firsts[column])
        elif given is not None and column in given.names:
            starts[column] = given.numbers(column)
        elif dynamics.time and not dynamics.has_lags:
            raise ModelError(f"to simulate {column!r}, say where it starts, as in initial({column}) = 1")
    rows = np.arange(table.n_rows)
    if dynamics.depth and len(starts) < len(columns):
        rows = np.concatenate([np.flatnonzero(model.values[EARLIER] == 0).repeat(_WARM_UP), rows])
        starts = dict.fromkeys(columns, np.full(table.n_rows, _ARBITRARY))
    table = (table.with_columns(as_table(starts)) if starts else table).take(rows)
    whole = on_other_rows(model, table)
    blank, found = whole.values[BEFORE][0, 0] >= dynamics.depth, {}
    drawn = draw_paths(whole, parameters, blank, rng)
    for column, each in zip(columns, model.spec.observations, strict=True):
        values = np.array(table.numbers(column))
        values[blank] = drawn[each.response.leaf or each.response.value].ravel()
        if not np.isfinite(values).all():
            raise ModelError(
                f"{column!r} does not stay finite at these values: the series explodes, or lacks its start"
            )
        whole_numbers = each.law.discrete and each.response.leaf is each.response.value and values.max() < 2**62
        found[column] = values[len(rows) - model.rows :].astype(np.int64 if whole_numbers else float)
    return found
