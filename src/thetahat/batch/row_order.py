"""The order of a Dask data frame's rows, for the models that depend on it. A merge or a shuffle loses it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from thetahat.arrays import Array
from thetahat.errors import DataError, listing
from thetahat.model.spec import ModelSpec

# Stands for the frame's index among the names of its columns.
INDEX = "thetahat index"
LAGS_NEED_ORDER = (
    "lags follow the order of the rows, but a Dask data frame loses that in a merge or a shuffle, and in this one "
    "neither a sorted index nor any column rises from row to row within every series; "
    'sort it by the time, as with frame.sort_values("date"), or fit frame.compute() if its order is right'
)
Ends = tuple[pd.DataFrame, list[str]]


def numbered(frame: pd.DataFrame, names: list[str]) -> Array:
    """Number the distinct rows of these columns as they occur. A missing value counts as one more value."""
    numbers = np.zeros(len(frame), np.int64)
    for name in names:
        codes, distinct = pd.factorize(frame[name])
        numbers = pd.factorize(numbers * (len(distinct) + 1) + codes)[0]
    return numbers


def _rising(frame: pd.DataFrame, series: Array, names: list[str]) -> list[str]:
    """Return the columns that rise from each row of a series to its next."""
    order = np.argsort(series, kind="stable")
    within = np.diff(series[order]) == 0
    earlier, later = (frame.iloc[rows[within]].reset_index(drop=True) for rows in (order[:-1], order[1:]))

    def rises(name: str) -> bool:
        try:
            return bool((later[name] > earlier[name]).fillna(False).all())
        except TypeError:
            return False

    return list(filter(rises, names))


def ends_of_series(keys: list[str], names: list[str], frame: pd.DataFrame) -> Ends:
    """Return each series' first and last rows in a partition, and those of `names` that rise between them."""
    frame = frame.assign(**{INDEX: frame.index}) if INDEX in names else frame
    series = pd.Series(numbered(frame, keys))
    ends = ~(series.duplicated() & series.duplicated(keep="last")).to_numpy()
    return frame[ends], _rising(frame, series.to_numpy(), names)


def shown_order(keys: list[str], partitions: Sequence[Ends]) -> str | None:
    """Return an index or column that rises along every series, and so can restore their order later; or None."""
    frames, risings = zip(*(each for each in partitions if len(each[0])), strict=True)
    ends, names = pd.concat(frames), [name for name in risings[0] if all(name in each for each in risings)]
    return next(iter(_rising(ends, numbered(ends, keys), names)), None)


def tie_check(keys: list[str], spec: ModelSpec) -> Callable[[pd.DataFrame], None]:
    """Return a check that `keys` order any rows of one time whose doses or inputs differ, as an equation needs."""
    if not spec.dependence.is_ordered:
        return partial(_check_ties, keys, [])
    along = spec.series_columns
    keys = [*keys, *filter(None, [along.series, along.time])]
    return partial(_check_ties, keys, sorted({*along.held, *along.blank} - {*keys}))


def _check_ties(keys: list[str], inputs: list[str], frame: pd.DataFrame) -> None:
    if inputs and numbered(frame, [*keys, *inputs]).max() > numbered(frame, keys).max():
        raise DataError(
            f"rows of a series with the same {keys[-1]!r} differ in {listing(map(repr, inputs), 'or')}, and this "
            "Dask data frame does not say which comes first; number its rows in a column, and sort it by that"
        )
