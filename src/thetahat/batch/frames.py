"""The groups of a Dask data frame. Only their labels and sizes, and a few rows, come to the client.

Each computation of a frame may deal its rows to other partitions, in another order. So a row finds its series by its
label, and its place in the series by its index and its values, and a part is the same whenever it is made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

from thetahat.arrays import Array
from thetahat.batch import cluster
from thetahat.batch.parts import Part, at_work, changed
from thetahat.batch.row_order import INDEX, LAGS_NEED_ORDER, ends_of_series, numbered, shown_order, tie_check
from thetahat.batch.sources import Groups, SeriesSource, chosen_rows, notes_on_rows, unlabelled
from thetahat.errors import DataError, unknown
from thetahat.messages import message
from thetahat.model.data.binding import RowOptions
from thetahat.model.spec import ModelSpec
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import names_in
from thetahat.tables import Table
from thetahat.tables.cells import Notation

Read = Callable[[Any], Table]
_PART, _SERIES, _ROW, _ORDER, _HASH, _CHOSEN, _ALL = (
    f"thetahat {name}" for name in ("part", "series", "row", "order", "hash", "chosen", "all")
)
# So many rows, from all over the frame, show what kind each column is. More would only burden the client.
_SAMPLE = 2000


class _Survey(NamedTuple):
    """A summary of one partition. `labels` has each label as written, with its first row and its count."""

    labels: pd.DataFrame
    sample: pd.DataFrame
    # A row for each text that `where` may name.
    texts: pd.DataFrame
    has_unique_index: bool


def _chosen(read: Read, options: RowOptions, number: int, frame: pd.DataFrame) -> Array:
    """Return whether `where` chooses each row."""
    chosen = np.full(len(frame), options.where is None)
    if options.where is not None and len(frame):
        try:
            with at_work():
                chosen[chosen_rows(read(frame), options, whole=False)] = True
        except DataError as error:
            raise DataError(message("in partition {} of the data frame: {}", number, error)) from None
    return chosen


def _tally(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return the first row of each label, with the sums of its counts."""
    numbers = numbered(frame, by)
    counts = {name: np.bincount(numbers, frame[name]).astype(np.int64) for name in (_CHOSEN, _ALL)}
    return frame.iloc[np.unique(numbers, return_index=True)[1]].assign(**counts)


def _survey(choose: Callable[[Any], Array], by: list[str], tested: list[str], sampled: int, frame: Any) -> _Survey:
    chosen = choose(frame)
    rows = np.flatnonzero(chosen)
    labels = _tally(frame[by].assign(**{_ROW: np.arange(len(frame)), _CHOSEN: chosen, _ALL: 1}), by)
    firsts = np.zeros(len(frame), bool)
    for name in tested:
        firsts |= frame[name].dtype.kind not in "iuf" and ~frame[name].duplicated().to_numpy()
    return _Survey(labels, frame.iloc[rows[:: max(len(rows) // sampled, 1)]], frame[firsts], frame.index.is_unique)


def _common_categories(frames: list[pd.DataFrame]) -> dict[str, Any]:
    """Return one type for each categorical column. Categories that differ between the frames are pooled and sorted."""
    types = {}
    for name in frames[0].select_dtypes("category"):
        first, *others = (each[name].astype("category").dtype for each in frames)
        pooled = first.categories.append([each.categories for each in others]).astype("category").dtype
        types[name] = first if all(first.categories.equals(each.categories) for each in others) else pooled
    return types


def _recoded(frame: pd.DataFrame, types: dict[str, Any]) -> pd.DataFrame:
    """Return the frame with these categorical types. Unlike `astype`, this also puts the categories in order."""
    return frame.assign(
        **{
            name: frame[name].astype("category").cat.set_categories(each.categories, each.ordered)
            for name, each in types.items()
            if name in frame
        }
    )


def _addressed(
    choose: Callable[[Any], Array] | None,
    columns: list[str],
    order: str | None,
    first: int,
    types: dict[str, Any],
    addresses: pd.DataFrame,
    frame: pd.DataFrame,
) -> pd.DataFrame:
    """Return the rows that are fitted, each with its part and series. `addresses` has those of every label."""
    by = list(addresses.columns.drop([_PART, _SERIES]))
    numbers = numbered(pd.concat([addresses[by], _recoded(frame[by], types)]) if len(frame) else addresses, by)
    if (numbers := numbers[len(addresses) :]).max(initial=0) >= len(addresses):
        raise changed()
    found = {name: addresses[name].to_numpy()[numbers] for name in (_PART, _SERIES)}
    found[_ROW] = first + np.arange(len(frame))
    found[_ORDER] = 0 if order is None else frame.index.array if order == INDEX else frame[order].array
    wanted = (found[_PART] >= 0) & (True if choose is None else choose(frame))
    return _recoded(frame[columns], types).reset_index(drop=True).assign(**found)[wanted]


def _part(
    read: Read,
    check: Callable[[Any], None],
    has_history: bool,
    settled: bool,
    may_settle: bool,
    sizes: Array,
    streams: Array,
    sample: pd.DataFrame,
    frame: pd.DataFrame,
) -> Part:
    """Return a part from its shuffled rows. The `sample` is read with them, so text means the same in every part.

    With `may_settle`, rows that come in their order are taken to come in the frame's own.
    """
    if not np.array_equal(np.bincount(frame[_SERIES], minlength=len(sizes)), sizes):
        raise changed()
    check(frame)
    cells = pd.concat([frame[sample.columns], sample], ignore_index=True)
    keys = frame[[_SERIES, _ORDER, _ROW]].reset_index(drop=True)
    if not settled:
        keys[_HASH] = pd.util.hash_pandas_object(cells.iloc[: len(frame)], index=False)
    keys = keys.sort_values([_SERIES, _ROW] if settled else [_SERIES, _ORDER, _HASH])
    origins = keys[_ROW].to_numpy()
    part = Part.of(read(cells).take(keys.index), tuple(sample.columns), sizes, origins, streams)
    given = np.lexsort((origins, keys[_SERIES].to_numpy()))
    in_order = bool((np.diff(given) > 0).all())
    part = replace(part, settled=settled or (may_settle and in_order))
    return part if has_history or in_order else replace(part, given_order=given)


class _Frame:
    """A Dask data frame, surveyed for its labels. `seen` has a row for each label as written.

    The order of the rows is `settled` if the index is sorted and has no ties. Otherwise the length of a record
    `needs_places` for them, which some column must vouch for.
    """

    def __init__(self, frame: Any, by: list[str], options: RowOptions, read: Read, client: Any) -> None:
        self.by, self.read, self.client = by, read, client
        self.partitions, self.has_sorted_index = frame.to_delayed(), frame.known_divisions
        self.choosers = [partial(_chosen, read, options, i) for i in range(len(self.partitions))]
        tested = [name for name in names_in(parse(options.where)) if name in frame.columns] if options.where else []
        sampled, pairs = -(-_SAMPLE // frame.npartitions), zip(self.choosers, self.partitions, strict=True)
        found = cluster.gather(client, [delayed(partial(_survey, x, by, tested, sampled))(rows) for x, rows in pairs])
        self.firsts = firsts = np.cumsum([0, *(each.labels[_ALL].sum() for each in found)])
        if not (surveys := {i: each for i, each in enumerate(found) if len(each.labels)}):
            raise DataError("the data have no rows")
        self.types = _common_categories([each.sample for each in surveys.values()])
        self.settled = self.has_sorted_index and all(each.has_unique_index for each in surveys.values())
        self.needs_places = bool(options.per_year) and not self.settled
        labels = self._joined(x.labels.assign(**{_ROW: x.labels[_ROW] + firsts[i]}) for i, x in surveys.items())
        self.seen, self.sample = _tally(labels, by), self._joined(each.sample for each in surveys.values())
        if not (counts := self.seen[_CHOSEN].to_numpy()).any():
            raise DataError(f"none of the {firsts[-1]:,} rows has {options.where}")
        # No one partition can tell whether `where` names a label that does not exist.
        chosen_rows(read(self._joined([self.sample, *(each.texts for each in surveys.values())])), options)
        written, rows = read(self.seen[by]), self.seen[_ROW].to_numpy()
        columns = {name: partial(written.column, name) for name in written.names}
        table = Table(columns, written.n_rows, lambda row: self.locate(rows[row]), Notation())
        groups = Groups.of(table, by, np.flatnonzero(counts))
        for name, blank in groups.blanks.items() if options.missing != "drop" else ():
            fault = f"{counts[blank].sum():,} of {counts.sum():,} values of {name!r} are missing"
            raise unlabelled(f"{fault} (the first in {table.locate(blank[0])})")
        self.labels, self.series = groups.labels(by, table, self.seen), groups.of_row

    def _joined(self, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat([_recoded(each, self.types) for each in frames])

    def locate(self, row: int) -> str:
        return f"row {row + 1}" + ("" if self.settled else " in the order that Dask gave")

    def sizes(self, whole_series: bool) -> Array:
        return np.bincount(self.series + 1, self.seen[_ALL if whole_series else _CHOSEN])[1:].astype(np.int64)

    def _shown_order(self, series: str | None) -> str | None:
        keys = [*self.by, *filter(None, [series])]
        ends_of = delayed(partial(ends_of_series, keys, [INDEX] * self.has_sorted_index + list(self.sample)))
        return shown_order(keys, cluster.gather(self.client, list(map(ends_of, self.partitions))))

    def cut(
        self, whole_series: bool, columns: tuple[str, ...], members: list[Array], spec: ModelSpec
    ) -> Callable[[int], Any]:
        has_history = spec.dependence.needs_history
        shown = self._shown_order(spec.source.series) if has_history or self.needs_places else None
        if shown is None and spec.dependence.has_lags:
            raise DataError(LAGS_NEED_ORDER)
        order = shown or (INDEX if self.has_sorted_index else None)
        # The last place is that of the labels that have no series.
        parts, places = np.full((2, len(self.labels) + 1), -1)
        for number, series in enumerate(members):
            parts[series], places[series] = number, np.arange(len(series))
        addresses = self.seen[self.by].assign(**{_PART: parts[self.series], _SERIES: places[self.series]})
        shared = delayed(addresses, traverse=False)
        addressers = [
            partial(_addressed, None if whole_series else choose, list(columns), order, first, self.types)
            for choose, first in zip(self.choosers, self.firsts, strict=False)
        ]
        addressed = [delayed(each)(shared, rows) for each, rows in zip(addressers, self.partitions, strict=True)]
        meta = addressers[0](addresses, self.sample.iloc[:0])
        # Of Dask's shuffles, only this one runs alike on every scheduler and can yield one part without the rest.
        shuffled = dd.from_delayed(addressed, meta, verify_meta=False).set_index(
            _PART, divisions=list(range(len(members) + 1)), shuffle_method="tasks"
        )
        sizes, sample = self.sizes(whole_series), delayed(self.sample[list(columns)], traverse=False)
        check, may_settle = tie_check([_SERIES, _ORDER], spec), self.needs_places and shown is not None
        make = partial(_part, self.read, check, has_history, self.settled, may_settle)
        return [
            delayed(partial(make, sizes[each], self.labels.streams[each]))(sample, rows)
            for each, rows in zip(members, shuffled.to_delayed(), strict=True)
        ].__getitem__


def _with_index(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(**{name: frame.index})


def from_dask_frame(frame: Any, by: tuple[str, ...], options: RowOptions, read: Read, client: Any) -> SeriesSource:
    frame = frame.rename(columns=str)
    # A named index is a column too, but not one that a bare family is about.
    index = tuple({str(frame.index.name)} - {*frame.columns}) if frame.index.name is not None else ()
    for name in index:
        frame = frame.map_partitions(partial(_with_index, name))
    for name in {*by} - {*frame.columns}:
        raise DataError(unknown("column", name, frame.columns))
    own = _Frame(frame, list(by), options, read, client)
    counts, outline = (own.firsts[-1], own.seen[_CHOSEN].sum(), own.sizes(False).sum()), read(own.sample)
    notes = (*outline.notes, *notes_on_rows(*counts, options.where))

    def source(whole_series: bool) -> SeriesSource:
        sizes, cut = own.sizes(whole_series), partial(own.cut, whole_series)
        return SeriesSource(own.labels, sizes, outline, cut, lambda: outline, own.locate, (*by, *index), notes, True)

    return replace(source(False), before_where=partial(source, True))
