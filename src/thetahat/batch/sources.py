"""Where the series come from, and the simplest source: the groups of a table in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch.labels import Labels, hashed, streams_of
from thetahat.batch.parts import Locate, Part
from thetahat.errors import DataError
from thetahat.model.binding import RowOptions, rows_where
from thetahat.model.checks import some_rows
from thetahat.tables import Table


@dataclass(frozen=True, eq=False)
class Source:
    """`sizes` counts each series' rows, and `reserved` names the columns that a bare family is not about.

    `cut` takes the columns that are needed and the series of each part, and gives what makes a part from its number.
    If the source is `lazy`, that makes Dask's promise of one. `sample` gives some or all of the rows, as one table.
    `outline` costs nothing more to read, and shows the columns' kinds and levels, so that the model can be understood.
    """

    labels: Labels
    sizes: Array
    outline: Table
    cut: Callable[[tuple[str, ...], list[Array]], Callable[[int], Any]]
    sample: Callable[[], Table]
    locate: Locate
    reserved: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    lazy: bool = False


@dataclass(frozen=True)
class Groups:
    """`rows` are those that belong to a group, and `group` numbers theirs. `firsts` has one row of each group."""

    rows: Array
    group: Array
    firsts: Array
    spellings: list[tuple[str, ...]]
    codes: list[Array]
    chosen: int

    @classmethod
    def of(cls, table: Table, by: Sequence[str], options: RowOptions, whole: bool = True) -> Groups:
        """In the order of their labels. A table that is not `whole` may have no row that `where` chooses."""
        rows = np.arange(table.n_rows) if options.where is None else rows_where(table, options.where, whole)
        levels, chosen = [table.levels(name) for name in by], len(rows)
        for name, (codes, _) in zip(by, levels, strict=True):
            if (blank := codes[rows] < 0).any() and options.missing != "drop":
                fault = some_rows(table.take(rows), blank, f"of {name!r}", "missing")
                spelt = " (as NA, NaN and null are, outside a categorical column)" * (table.kind(name) == "text")
                raise DataError(f'{fault}{spelt}; to leave out the rows that belong to no group, use missing="drop"')
            rows = rows[~blank]
        group = np.zeros(len(rows), np.int64)
        for codes, labels in levels:
            group = _renumbered(group * len(labels) + codes[rows])
        firsts = np.empty(group.max(initial=-1) + 1, np.int64)
        firsts[group] = rows
        return cls(rows, group, firsts, [each[1] for each in levels], [each[0][firsts] for each in levels], chosen)

    def labels(self, by: Sequence[str], table: Table, data: Any) -> Labels:
        if not self.firsts.size:
            raise DataError(f"no row has a value of {by[0]!r}, so there are no groups")
        levels, codes = [], []
        for name, own in zip(by, self.codes, strict=True):
            _, places, renumbered = np.unique(own, return_index=True, return_inverse=True)
            levels.append(_typed(table, data, name, self.firsts[places]))
            codes.append(renumbered)
        return Labels(tuple(by), tuple(levels), tuple(codes), streams_of(map(hashed, self.spellings), self.codes))


def _renumbered(keys: Array) -> Array:
    """Each key's rank among the distinct ones."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return ((np.bincount(keys) > 0).cumsum() - 1)[keys]


def _typed(table: Table, data: Any, name: str, rows: Array) -> Any:
    """The labels as the user's own objects, where the data hold such."""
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


def from_table(table: Table, data: Any, by: tuple[str, ...], options: RowOptions) -> Source:
    groups = Groups.of(table, by, options)
    labels, sizes = groups.labels(by, table, data), np.bincount(groups.group)
    order, starts = groups.rows[np.argsort(groups.group, kind="stable")], sizes.cumsum() - sizes

    def cut(columns: tuple[str, ...], members: list[Array]) -> Callable[[int], Part]:
        def part(number: int) -> Part:
            series = members[number]
            own = sizes[series]
            rows = order[np.repeat(starts[series] - (own.cumsum() - own), own) + np.arange(own.sum())]
            return Part.of(table.take(rows), columns, own, rows, labels.streams[series])

        return part

    notes = notes_on_rows(table.n_rows, groups.chosen, len(groups.rows), options.where)
    return Source(labels, sizes, table, cut, lambda: table.take(order), table.locate, by, notes)
