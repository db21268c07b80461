"""Choose extremes by their times: the maximum of each block, or the peak of each cluster above a threshold."""

from __future__ import annotations

import re

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.messages import message
from thetahat.model.data.dates import YEAR, days_of, reading_of
from thetahat.options import must_be
from thetahat.tables import Table

_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_STARTS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_SPANS = {"w": 7, "d": 1, "h": 1 / 24, "min": 1 / 1440, "s": 1 / 86400}
# With fewer of the usual rows than this, a block's maximum is too likely to be missing.
_COMPLETE = 0.8
# In days. A break this short, as a weekend or a dry spell, is part of the record; and times this far apart name months.
_BREAK, _COARSE = 14, 27


def days_in(table: Table, column: str) -> Array:
    """Return each row's time in days since 1970. Plain numbers must be calendar years."""
    if (reading := reading_of(table, column)) or table.kind(column) != "number":
        days = days_of(table, column, reading)
    elif np.nanmin(years := table.numbers(column)) > 500 and np.nanmax(years) < 4000:
        starts = (np.nan_to_num(years) // 1 - 1970).astype("datetime64[Y]").astype("datetime64[D]").astype(float)
        days = starts + years % 1 * 365
    else:
        raise DataError(message("{time} must hold dates or calendar years, to tell how long a year is", time=column))
    if (absent := np.isnan(days)).any():
        raise DataError(f"{table.locate(int(absent.argmax()))} has no time in {column!r}")
    return days


def checked_step(days: Array) -> tuple[float, bool]:
    """Return the usual step between the times, and whether most steps are that. Refuse parallel records."""
    distinct, sharing = np.unique(days, return_counts=True)
    if not (steps := np.diff(distinct)).size:
        raise DataError("the rows all have one time, so the record has no length")
    step, usual = float(np.median(steps)), np.median(sharing)
    if usual > 1 and step < _COARSE and (sharing == usual).mean() > 0.5:
        fault = f"most times come {usual:g} times, as if from several stations or from rows that are repeated. "
        raise DataError(fault + message("Fit each record on its own, with {by}, or give the times in full"))
    return step, bool((np.abs(steps / step - 1) < 0.25).mean() > 0.7)


def record_of(days: Array) -> tuple[float | None, float | None]:
    """Return the rows in a year if they come at a steady step, and otherwise the years that these events span."""
    (step, is_steady), steps = checked_step(days), np.diff(np.unique(days))
    if is_steady and len(steps) + 1 == len(days):
        return 365.25 / float(steps[steps <= max(_BREAK, 1.5 * step)].mean()), None
    # Events that are dated by the month or the year fill the last one too.
    return None, float(np.ptp(days) + (steps.mean() if is_steady else np.ptp(days) / (len(days) - 1))) / YEAR


def _greatest(values: Array, codes: Array) -> Array:
    """Return the row of the greatest value for each code."""
    order = np.lexsort((-values, codes))
    return order[np.unique(codes[order], return_index=True)[1]]


def _months(days: Array) -> Array:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def record_around(days: Array, every: Array) -> Array:
    """Return the times of the record that these rows belong to, given those of `every` row of the data.

    That is all the rows of their calendar years if they lie scattered in one record, as the warm days do. A stretch, a
    season, or one of several stations is a record of its own.
    """
    if len(every := np.sort(every)) == len(days) or not np.diff(every).all():
        return days
    places, years = np.searchsorted(every, np.sort(days)), _months(days) // 12
    if (np.diff(places) > 1).sum() <= 2 * (np.ptp(years) + 1):
        return days
    return every[np.isin(_months(every) // 12, years)]


def block_maxima(days: Array, values: Array, block: str, every: Array) -> tuple[Array, float, list[str]]:
    """Return the rows of the maxima, the blocks in a year, and notes. "year-oct" is a year that begins in October.

    `every` has the times of all the data, before any rows were chosen.
    """
    kind, _, start = block.lower().partition("-")
    if kind not in _MONTHS or (start or "jan")[:3] not in _STARTS:
        raise ModelError(unknown("block", block, [*_MONTHS, "year-oct"]))
    first, length = _STARTS.index((start or "jan")[:3]), _MONTHS[kind]
    chosen, days = (_months(days) - first) // length, record_around(days, every)
    blocks, sizes = np.unique((_months(days) - first) // length, return_counts=True)
    (step, is_steady), (middle, usual) = checked_step(days), np.quantile(sizes, [0.5, 0.75])
    if step > 45 * length:
        raise DataError(f"the times lie {step:.0f} days apart, which is too coarse for blocks of a {kind}")
    # Among events, such as storms, a block with few is no less complete.
    is_even = record_of(days)[0] is not None or (is_steady and usual <= 1.01 * middle and middle >= _COARSE)
    is_short = (sizes < _COMPLETE * usual) & is_even
    has_rows = np.isin(blocks, chosen)
    notes = [f"The rows are the maxima of {(has_rows & ~is_short).sum():,} {kind}s."]
    if is_short.any():
        starts = (blocks[is_short] * length + first).astype("datetime64[M]")
        names = np.datetime_as_string(starts, unit="Y" if length == 12 and not first else "M").tolist()
        notes.append(f"Left out, with under {_COMPLETE:.0%} of the usual {kind}'s rows: {listing(names, most=12)}.")
    # A record of summers has only some of the year's blocks, and not every block has a warm day.
    per_year = len(np.unique(blocks % (12 // length))) * float(has_rows[~is_short].mean())
    return _greatest(values, chosen)[~is_short[has_rows]], per_year, notes


def cluster_peaks(days: Array, values: Array, gap: str) -> Array:
    """Return the row of the greatest value in each run, which ends once none has come for longer than the `gap`."""
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(w|d|h|min|s)(?:eeks?|ays?|ours?|utes?|econds?)?", gap.lower())):
        raise ModelError(must_be("decluster", 'a span of time, such as "3d" or "12h"', gap))
    if checked_step(days)[0] >= _COARSE and len(np.unique(days)) < len(days) / 2:
        raise DataError("the times give only the month or the year, which is too coarse to tell clusters apart")
    order = np.argsort(days, stable=True)
    breaks = np.diff(days[order], prepend=-np.inf) > float(match[1]) * _SPANS[match[2]] + 1e-7
    return np.sort(order[_greatest(values[order], breaks.cumsum())])


def about_runs(days: Array, step: float, share: float) -> list[str]:
    """Return a note if far more of the values above a threshold follow another than their `share` of all explains."""
    following = int((np.diff(np.sort(days)) < 1.5 * step).sum())
    expected = share * len(days)
    if following < expected + max(0.1 * len(days), 4 * np.sqrt(expected)):
        return []
    advice = message("The intervals treat them as independent, and so are too short; use {decluster:bare}.")
    return [f"{following:,} of them directly follow another, where chance would give {expected:,.0f}. " + advice]
