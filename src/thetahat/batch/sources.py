"""Where the series come from, and the simplest source: the groups of a table in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch.labels import Labels, hashed, streams_of
from thetahat.batch.parts import Locate, Part
from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.model.data.binding import RowOptions
from thetahat.model.data.checks import some_rows
from thetahat.model.data.selection import rows_where
from thetahat.model.spec import ModelSpec
from thetahat.tables import Table


@dataclass(frozen=True, eq=False)
class SeriesSource:
    """Data as many series. `sizes` counts their rows; a bare family is not about the `reserved` columns.

    `cut` takes the columns that are needed, the series of each part and the model, and gives what makes a part from its
    number. If the source is `lazy`, that makes a Dask delayed. `sample` gives some or all of the rows.
    `outline` costs nothing more to read, and shows the columns' kinds and levels, so that the model can be understood.
    A source that has applied `where` has `before_where`, which gives the same series with all their rows.
    """

    labels: Labels
    sizes: Array
    outline: Table
    cut: Callable[[tuple[str, ...], list[Array], ModelSpec], Callable[[int], Any]]
    sample: Callable[[], Table]
    locate: Locate
    reserved: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    lazy: bool = False
    before_where: Callable[[], SeriesSource] | None = None


def chosen_rows(table: Table, options: RowOptions, whole: bool = True) -> Array:
    """Return the rows that `where` chooses. A table that is not `whole` may have none."""
    if options.where is None:
        return np.arange(table.n_rows)
    return rows_where(table, options.where, options.missing, whole)[0]


def unlabelled(fault: str) -> DataError:
    return DataError(message("{}; to leave out the rows that belong to no group, use {missing}", fault, missing="drop"))


@dataclass(frozen=True)
class Groups:
    """The groups that have a chosen row. `of_row` numbers the group of every row of the table, with -1 for none.

    `firsts` has one row of each group, and `blanks` the chosen rows that lack a label, by column.
    """

    of_row: Array
    firsts: Array
    spellings: list[tuple[str, ...]]
    codes: list[Array]
    blanks: dict[str, Array]

    @classmethod
    def of(cls, table: Table, by: Sequence[str], rows: Array) -> Groups:
        """Return the groups in the order of their labels. `rows` are the chosen ones."""
        levels, blanks = [table.levels(name) for name in by], {}
        for name, (codes, _) in zip(by, levels, strict=True):
            if codes.min(initial=0) < 0 and (blank := codes[rows] < 0).any():
                blanks[name], rows = rows[blank], rows[~blank]
        keys = levels[0][0]
        for codes, labels in levels[1:]:
            keys = _renumbered((keys.astype(np.int64) + 1) * (len(labels) + 1) + (codes + 1))
        firsts = np.full(keys.max() + 2, -1)  # The last place is that of a blank, whose code is -1.
        firsts[_at(keys, rows)] = rows
        of_key = np.where(firsts >= 0, (firsts >= 0).cumsum() - 1, -1)
        firsts = firsts[firsts >= 0]
        return cls(
            of_key.take(keys), firsts, [each[1] for each in levels], [each[0][firsts] for each in levels], blanks
        )

    def labels(self, by: Sequence[str], table: Table, data: Any) -> Labels:
        if not self.firsts.size:
            raise DataError(f"no row has a value of {by[0]!r}, so there are no groups")
        levels, codes = [], []
        for name, own in zip(by, self.codes, strict=True):
            _, places, renumbered = np.unique(own, return_index=True, return_inverse=True)
            levels.append(_typed(table, data, name, self.firsts[places]))
            codes.append(renumbered)
        return Labels(tuple(by), tuple(levels), tuple(codes), streams_of(map(hashed, self.spellings), self.codes))


def _at(values: Array, rows: Array) -> Array:
    """Return the values in these rows, which rise, with no copy if they are all."""
    return values if len(rows) == len(values) else values[rows]


def _renumbered(keys: Array) -> Array:
    """Return each key's rank among the distinct ones."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return ((np.bincount(keys) > 0).cumsum() - 1)[keys]


def _typed(table: Table, data: Any, name: str, rows: Array) -> Any:
    """Return the labels as the user's own objects, where the data hold such."""
    own = data.get(name) if isinstance(data, Mapping) or (hasattr(data, "iloc") and hasattr(data, "columns")) else None
    if own is not None and hasattr(own, "iloc"):
        return own.iloc[rows].tolist()
    if isinstance(own, list | tuple):
        return [own[row] for row in rows]
    if isinstance(own, np.ndarray) and own.ndim == 1:
        return np.asarray(own[rows])
    return np.asarray(table.column(name).take(rows).for_frame())


def notes_on_rows(total: int, chosen: int, grouped: int, where: str | None) -> tuple[str, ...]:
    notes = [] if where is None else [f"{chosen:,} of {total:,} rows have {where}."]
    if grouped < chosen:
        notes.append(f"Left out {chosen - grouped:,} of {chosen:,} rows that have no group.")
    return tuple(notes)


def from_table(table: Table, data: Any, by: tuple[str, ...], options: RowOptions) -> SeriesSource:
    chosen = chosen_rows(table, options)
    groups = Groups.of(table, by, chosen)
    for name, blank in groups.blanks.items() if options.missing != "drop" else ():
        raise unlabelled(some_rows(table.take(chosen), np.isin(chosen, blank), f"of {name!r}", "missing"))
    labels, grouped = groups.labels(by, table, data), len(chosen) - sum(map(len, groups.blanks.values()))
    notes = (*table.notes, *notes_on_rows(table.n_rows, len(chosen), grouped, options.where))

    def source(among: Array) -> SeriesSource:
        group, order = _at(groups.of_row, among), among
        if (group[1:] < group[:-1]).any():
            by_group = np.argsort(group, kind="stable")
            group, order = group[by_group], among[by_group]
        edges = np.searchsorted(group, np.arange(len(labels) + 1))
        order, starts, sizes = order[edges[0] :], edges[:-1] - edges[0], np.diff(edges)

        def part(columns: tuple[str, ...], series: Array) -> Part:
            own = sizes[series]
            rows = order[np.repeat(starts[series] - (own.cumsum() - own), own) + np.arange(own.sum())]
            return Part.of(table.take(rows), columns, own, rows, labels.streams[series])

        def cut(columns: tuple[str, ...], members: list[Array], _: ModelSpec) -> Callable[[int], Part]:
            return lambda number: part(columns, members[number])

        return SeriesSource(labels, sizes, table, cut, lambda: table.take(order), table.locate, by, notes)

    return replace(source(chosen), before_where=lambda: source(np.arange(table.n_rows)))
