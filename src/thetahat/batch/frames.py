"""The groups of a Dask data frame. Only their labels and sizes, and a few rows, come to the client.

The rows are shuffled into the very parts that a table in memory would give, so the partitions do not affect a result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.batch import cluster
from thetahat.batch.parts import Part, at_work
from thetahat.batch.sources import Groups, Source, notes_on_rows
from thetahat.errors import DataError
from thetahat.model.binding import RowOptions
from thetahat.tables import Table

Read = Callable[[Any], Table]
_PART, _SERIES, _ROW = "thetahat part", "thetahat series", "thetahat row"
# So many rows, from all over the frame, show what kind each column is.
_SAMPLE = 2000


class _Survey(NamedTuple):
    """Of one partition: a row for each group with its size, and how many rows there are before and after `where`."""

    labels: Any
    sizes: Array
    sample: Any
    rows: int
    chosen: int


def _groups(read: Read, by: tuple[str, ...], options: RowOptions, number: int, frame: Any) -> Groups:
    try:
        with at_work():
            return Groups.of(read(frame), by, options, whole=False)
    except DataError as error:
        raise DataError(f"in partition {number} of the data frame: {error}") from None


def _survey(groups_of: Callable[[Any], Groups], by: tuple[str, ...], sampled: int, frame: Any) -> _Survey:
    if not len(frame):
        return _Survey(frame[list(by)], np.zeros(0, np.int64), frame, 0, 0)
    groups = groups_of(frame)
    sample = frame.iloc[groups.rows[:: max(len(groups.rows) // sampled, 1)]]
    return _Survey(frame[list(by)].iloc[groups.firsts], np.bincount(groups.group), sample, len(frame), groups.chosen)


def _addressed(
    groups_of: Callable[[Any], Groups], columns: list[str], first: int, parts: Array, places: Array, frame: Any
) -> Any:
    groups = groups_of(frame)
    address = {_PART: parts[groups.group], _SERIES: places[groups.group], _ROW: first + groups.rows}
    return frame[columns].iloc[groups.rows].reset_index(drop=True).assign(**address)


def _part(read: Read, columns: tuple[str, ...], streams: Array, frame: Any) -> Part:
    frame = frame.sort_values([_SERIES, _ROW])
    return Part.of(read(frame), columns, np.bincount(frame[_SERIES]), frame[_ROW].to_numpy(), streams)


def from_dask_frame(frame: Any, by: tuple[str, ...], options: RowOptions, read: Read, client: Any) -> Source:
    import dask.dataframe as dd
    import pandas as pd
    from dask import delayed

    partitions = frame.rename(columns=str).to_delayed()
    groupers = [partial(_groups, read, by, options, number) for number in range(len(partitions))]
    sampled = -(-_SAMPLE // len(partitions))
    tasks = [
        delayed(partial(_survey, each, by, sampled))(rows) for each, rows in zip(groupers, partitions, strict=True)
    ]
    surveys = [survey for _, survey in sorted(cluster.compute(client, tasks), key=lambda pair: pair[0])]
    seen, counts = pd.concat([each.labels for each in surveys]), np.concatenate([each.sizes for each in surveys])
    if not len(seen):
        raise DataError("the data frame has no rows that belong to a group")
    sample, groups = read(pd.concat([each.sample for each in surveys])), Groups.of(read(seen), by, RowOptions())
    labels, sizes = groups.labels(by, read(seen), seen), np.bincount(groups.group, counts).astype(np.int64)
    series_in = np.split(groups.group, np.cumsum([len(each.sizes) for each in surveys])[:-1])
    firsts = np.cumsum([0, *(each.rows for each in surveys)])

    def cut(columns: tuple[str, ...], members: list[Array]) -> Callable[[int], Any]:
        parts, places = np.empty((2, len(labels)), np.int64)
        for number, series in enumerate(members):
            parts[series], places[series] = number, np.arange(len(series))
        addressed = [
            delayed(partial(_addressed, each, list(columns), first, parts[series], places[series]))(rows)
            for each, first, series, rows in zip(groupers, firsts, series_in, partitions, strict=False)
            if series.size
        ]
        meta = surveys[0].sample[list(columns)].iloc[:0].assign(**dict.fromkeys((_PART, _SERIES, _ROW), np.int64(0)))
        # Of Dask's shuffles, only this one runs alike on every scheduler and can yield one part without the rest.
        shuffled = dd.from_delayed(addressed, meta.reset_index(drop=True), verify_meta=False).set_index(
            _PART, divisions=list(range(len(members) + 1)), shuffle_method="tasks"
        )
        pairs = zip(members, shuffled.to_delayed(), strict=True)
        return [delayed(partial(_part, read, columns, labels.streams[each]))(rows) for each, rows in pairs].__getitem__

    notes = notes_on_rows(firsts[-1], sum(each.chosen for each in surveys), sizes.sum(), options.where)
    return Source(labels, sizes, sample, cut, lambda: sample, lambda i: f"row {i + 1}", by, notes, True)
