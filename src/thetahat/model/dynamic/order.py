"""The order of the rows: series, the runs within them that no gap breaks, and the rows that count."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.expr import Expr, data
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import neighbour, rows_beside
from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.inputs import ROWS, Memory, as_scalar
from thetahat.model.dynamic.description import EARLIER, ORDER, PLACE_IN_SERIES, seen_leaf
from thetahat.tables import Table, trusted_table

# How many rows of its run come before each row, and after it.
BEFORE, AFTER = rows_beside(1, ROWS), rows_beside(-1, ROWS)
# A column that is added when rows are put in the order of their dates: where each stood before.
ROW_AS_GIVEN = "row as it was given"


def series_codes(table: Table, series: str | None) -> Array:
    return table.levels(series)[0] if series else np.zeros(table.n_rows, dtype=np.int64)


def count_from(firsts: Array) -> Array:
    """Each element's distance from the last marked one."""
    places = np.arange(len(firsts))
    return places - np.maximum.accumulate(places * firsts)


def _in_rows(order: Array, ordered: Array) -> Array:
    found = np.empty_like(ordered)
    found[order] = ordered
    return found[None, None]


def of_some_rows(model: Model, kept: Array) -> Model:
    """Return the model on the `kept` rows, for a rough evaluation. Lags stay right only if those are the first."""
    order = model.values[ORDER][0, 0]
    series = np.cumsum(model.values[EARLIER][0, 0, order] == 0)[kept[order]]
    order = (np.cumsum(kept) - 1)[order[kept[order]]]
    values = {leaf: x[..., kept] for leaf, x in model.values.items() if leaf.axis == ROWS}
    values |= {ORDER: order[None, None], EARLIER: _in_rows(order, count_from(np.diff(series, prepend=0) != 0))}
    for leaf in values.keys() & [neighbour(-1, ROWS)]:
        # A recursion that runs backwards must not start beyond the rows that are kept.
        ends = values[leaf] >= len(order)
        values |= {leaf: np.where(ends, np.arange(len(order)), values[leaf]), AFTER: np.where(ends, 0, values[AFTER])}
    return model.with_values(values | {length(ROWS): as_scalar(len(order))})


def in_given_order(model: Model) -> Array | slice:
    """The index that puts the model's rows back in the user's order."""
    return model.table.numbers(ROW_AS_GIVEN).argsort() if ROW_AS_GIVEN in model.table.names else slice(None)


def is_one_run(model: Model) -> bool:
    """Return whether each row follows the one before it in the user's order, with no gap."""
    return ROW_AS_GIVEN not in model.table.names and model.values[BEFORE][0, 0, -1] == model.rows - 1


def with_runs(table: Table, order: Array, breaks: Array) -> Table:
    """Return the table with places by which lags start afresh after each marked step between rows in `order`."""
    places = np.cumsum(np.append(0, 1 + breaks))
    return table.with_columns(trusted_table({PLACE_IN_SERIES: _in_rows(order, places).ravel()}))


def numbered(table: Table, series: str | None) -> Table:
    """Return the table with each row's place in its series, which shows the gaps once rows are left out."""
    if PLACE_IN_SERIES in table.names:
        return table
    codes = series_codes(table, series)
    order = codes.argsort(kind="stable")
    places = _in_rows(order, count_from(np.diff(codes[order], prepend=-2) != 0))
    return table.with_columns(trusted_table({PLACE_IN_SERIES: places.ravel()}))


@dataclass(frozen=True)
class Order:
    """The order of the rows: the table's for lags, which start afresh after a gap, and the `time`'s for equations."""

    series: str | None
    time: str | None
    has_lags: bool
    needs_distinct_times: bool
    leaves = ORDER, EARLIER, BEFORE, AFTER
    is_shared = True

    @property
    def is_stackable(self) -> bool:
        return not self.columns

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.series, self.time)))

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        codes = series_codes(table, self.series)
        if memory.series_starts is not None:
            codes = np.bincount(memory.series_starts, minlength=table.n_rows).cumsum()
        by_time = self.time and not self.has_lags
        order = np.lexsort((table.numbers(self.time), codes)) if self.time and by_time else codes.argsort(kind="stable")
        firsts = np.diff(codes[order], prepend=-2) != 0
        values[ORDER], values[EARLIER] = order[None, None], _in_rows(order, count_from(firsts))
        if self.time:
            self._check_times(table, order, np.diff(table.numbers(self.time)[order]), ~firsts[1:])
        if self.has_lags and PLACE_IN_SERIES in table.names:
            firsts[1:] |= np.diff(table.numbers(PLACE_IN_SERIES)[order]) != 1
        values[BEFORE] = _in_rows(order, count_from(firsts))
        values[AFTER] = _in_rows(order, count_from(np.append(firsts[1:], True)[::-1])[::-1])

    def _check_times(self, table: Table, order: Array, steps: Array, within: Array) -> None:
        advice = "" if self.series else message("; if the rows hold several series, name their column with {series}")
        for i in np.flatnonzero(within & (steps < 0))[:1]:
            raise DataError(
                f"lags follow the order of the rows, but {self.time!r} goes back at {table.locate(order[i + 1])}; "
                "sort the rows by it" + advice
            )
        for i in np.flatnonzero(within & (steps == 0))[:1] if self.needs_distinct_times else ():
            raise DataError(
                f"{table.locate(order[i])} and {table.locate(order[i + 1])} have the same {self.time!r}, but a "
                "stochastic equation has one value at each time" + advice
            )


def first_rows(values: dict[Expr, Array]) -> Array:
    """For each row, the first of its series."""
    order = values[ORDER][0, 0]
    return _in_rows(order, order[np.arange(len(order)) - values[EARLIER][0, 0, order]])[0, 0]


@dataclass(frozen=True)
class FirstTime:
    """The time at which each row's series begins."""

    time: str
    columns: tuple[str, ...] = ()
    needs: tuple[Expr, ...] = Order.leaves
    leaf = data("first time of the series", ROWS)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        values[self.leaf] = table.numbers(self.time)[first_rows(values)][None, None]


@dataclass(frozen=True)
class Neighbours:
    """The row `steps` before each, and the one as many after."""

    steps: int
    columns: tuple[str, ...] = ()
    needs: tuple[Expr, ...] = Order.leaves
    is_stackable = is_shared = True

    @property
    def leaves(self) -> tuple[Expr, Expr]:
        return neighbour(self.steps, ROWS), neighbour(-self.steps, ROWS)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        order = values[ORDER][0, 0]
        for leaf, room, steps in zip(self.leaves, (BEFORE, AFTER), (-self.steps, self.steps), strict=True):
            others = np.arange(len(order)) + steps * (values[room][0, 0, order] >= self.steps)
            values[leaf] = _in_rows(order, order[others])


@dataclass(frozen=True)
class Counted:
    """The weight of each row: none if it is conditioned on or has only blank `responses`, though it serves others.

    A blank takes an observed value, so that every formula is finite there.
    """

    depth: int
    responses: tuple[Expr, ...]
    columns: tuple[str, ...] = ()
    is_stackable = True

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        observed = np.zeros((1, 1, table.n_rows), dtype=bool) | (not self.responses)
        for column in self.responses:
            cells = values[column]
            seen = ~np.isnan(cells)
            values[seen_leaf(column)], observed = seen.astype(float), observed | seen
            if seen.any() and not seen.all():
                values[column] = np.where(seen, cells, np.sort(cells[seen])[seen.sum() // 2])
        counted = observed & (values[BEFORE] >= self.depth) if self.depth else observed
        if not counted.all():
            values[COUNTS] = counted * values.get(COUNTS, 1.0)
