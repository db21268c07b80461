"""The length of a record in years, from which return levels take the rate of its values.

Choosing rows may shorten a record, as `year >= 1950` or one station of many does. Wet days or summers do not.
"""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.model.data.selection import Condition
from thetahat.model.spec import ModelSpec
from thetahat.tables import Table

_AMBIGUOUS = message(
    "it is not clear how many years these rows span, since they lie scattered among others. If they are part of one "
    "record, such as the storms of one kind, give its length with {years}, in place of any {per_year:bare}; if "
    "they are a record of their own, sort the rows so that they stand together"
)
# Blocks of this many rows even out the order of stations within a day.
_BLOCK = 16
# The relative change in length between blocks, times the root of their rows, if an eighth is lost at random.
_EVEN = 0.4
# In the comparisons below, a step of 1.5 rows is halfway between the next row and a skipped one.
# Two weeks, in years: more than holidays and a few absent days shift a season, and less than a month left out.
_SLACK = 14 / 365


def record_years(
    table: Table, spec: ModelSpec, where: str | None, per_year: float, counts: str | None, places: Array | None
) -> float:
    """Return the years that the chosen rows cover, less the share in which `where=` met an empty cell.

    Rows that fail only a condition on the response still belong to the record.
    """
    rows, decided = np.arange(table.n_rows), np.ones(table.n_rows)
    if where is not None:
        condition = Condition(table, where, whole=False)
        responses = spec.columns_in(each.response.value for each in spec.observations)
        rows = np.flatnonzero(condition.truth(ignored=responses))
        decided = condition.truth()[rows] != 0.5
    weights = np.nan_to_num(table.numbers(counts)[rows]) if counts else np.ones(len(rows))
    years = float(weights.sum()) / per_year
    if len(rows) > 1 and years > 0:
        places = rows if places is None else places[rows]
        years = _years_spanned(places, _dates(table.take(rows), per_year), years, per_year)
    return years * float(weights @ decided) / (float(weights.sum()) or 1)


def _dates(table: Table, per_year: float) -> Array | None:
    """Return each row's time in years, from the finest column of dates, unless that is too coarse to place the rows."""
    from thetahat.model.dynamic.clock import best_clock, clock_columns

    within = np.ones(table.n_rows - 1, bool)
    clocks = (best_clock(table, name, np.arange(table.n_rows), within, within) for name in clock_columns(table))
    found = [each.times / 365.25 for each in clocks if each and each.reading.is_date and np.isfinite(each.times).all()]
    times = max(found, key=lambda each: len(np.unique(each)), default=np.zeros(1))
    steps = np.diff(np.unique(times))
    # Dates that most rows share, and that lie further apart than rows do, give only the month or the year.
    return times if steps.size and (2 * len(steps) >= len(times) or np.median(steps) < 1.5 / per_year) else None


def _years_spanned(places: Array, dates: Array | None, years: float, per_year: float) -> float:
    """Return the length of the record, given the rows' places in the data and the `years` that they would fill."""
    gaps = np.diff(places)
    if dates is None and per_year > 1 and (gaps == per_year).all():  # July, or one of twelve stations?
        raise DataError(_AMBIGUOUS)
    if dates is None:
        # Parallel records, such as stations listed day by day, share the table in a regular stride.
        row = years / len(places)
        times, multiplicity = places * row / np.median(gaps), 1.0
    else:
        row, times = 1 / per_year, dates
        multiplicity = years * per_year / len(np.unique(dates))
    distinct, hole = np.unique(times), max(_SLACK, 1.5 * row)
    share, seasons = _season(distinct, row, hole)
    steps = np.diff(distinct)
    if seasons:
        gaps, steps = gaps[np.abs(np.diff(times)) <= hole], steps[steps <= hole]
    is_whole = not seasons and years > 0.5 and abs(years - round(years)) * per_year <= 1
    is_dense = dates is not None and steps.size and np.median(steps) < 1.5 * row and _is_steady(steps, years / share)
    if not (is_whole or is_dense or _is_steady(gaps, years / share)):
        raise DataError(_AMBIGUOUS)
    if abs(years - (whole := seasons * multiplicity) * share) < whole / 1461:  # They differ only by leap days.
        return whole
    # `per_year` may count only the season's rows. The right reading is the one nearer to the number of seasons.
    return years / share if years * years / share < whole**2 else years


def _season(times: Array, row: float, hole: float) -> tuple[float, int]:
    """Return the share of a year that the times cover each year, and in how many years; (1, 0) if they are no season.

    Runs of times, which a `hole` ends, are a season if most come again whole years later and cover as much.
    """
    breaks = np.flatnonzero(np.diff(times) > hole)
    starts, ends = times[np.append(0, breaks + 1)], times[np.append(breaks, -1)] + row
    nexts = np.searchsorted(starts, starts + 1 - _SLACK)
    firsts = np.flatnonzero(nexts < len(starts))
    distances, totals = starts[nexts[firsts]] - starts[firsts], np.append(0, np.cumsum(ends - starts))
    recurring = firsts[np.abs(distances - np.rint(distances)) <= _SLACK]
    covered = totals[nexts[recurring]] - totals[recurring]
    full = covered[covered >= max((ends - starts).max(), covered.max(initial=0)) - _SLACK]
    if not full.size or 2 * len(full) < len(firsts) or full.mean() >= 1:
        return 1.0, 0
    return float(full.mean()), len(np.unique(np.floor(starts - starts[recurring[0]] + 2 * _SLACK)))


def _is_steady(gaps: Array, years: float) -> bool:
    """Whether rows with these gaps between them keep an even pace, or break it no more than once a year."""
    if len(gaps) < 2 or np.count_nonzero(gaps > 1.25 * np.median(gaps)) <= years + 1:
        return True
    block = int(np.clip(len(gaps) // 8, 1, _BLOCK))
    lengths = np.diff(np.cumsum(gaps)[::block])
    return bool(np.abs(np.diff(lengths)).sum() * np.sqrt(block) < _EVEN * lengths.sum())
