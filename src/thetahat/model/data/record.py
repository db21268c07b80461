"""The length of a record in years, from which return levels take the rate of its values.

Choosing rows may shorten a record, as `year >= 1950` or one station of many does. Wet days or summers do not.
"""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError
from thetahat.model.data.selection import Condition
from thetahat.model.spec import ModelSpec
from thetahat.tables import Table

_AMBIGUOUS = (
    "per_year cannot tell how many years these rows span, since they lie scattered among others. If they are part of "
    "one record, such as the storms of one kind, give its length with years= in place of per_year; if they are a "
    "record of their own, sort the rows so that they stand together"
)
# Stretches of this many rows even out the order of stations within a day.
_STRETCH = 16
# The relative change in length between stretches, times the root of their rows, if an eighth is lost at random.
_EVEN = 0.4
# A season is absent a year later at most this share as often as rows that were chosen at random would be.
_RECURRING = 0.25


def record_years(
    table: Table, spec: ModelSpec, where: str | None, per_year: float, counts: str | None, places: Array | None
) -> float:
    """The years that the chosen rows cover, less the share in which `where=` met an empty cell.

    Rows that fail only a condition on the response still belong to the record.
    """
    rows, decided = np.arange(table.n_rows), np.ones(table.n_rows)
    if where is not None:
        condition = Condition(table, where, whole=False)
        responses = spec.columns_in(each.response.value for each in spec.observations)
        rows = np.flatnonzero(condition.truth(ignored=responses))
        decided = condition.truth()[rows] != 0.5
    if counts:
        return float(np.nan_to_num(table.numbers(counts)[rows]) @ decided) / per_year
    return _years_spanned(rows if places is None else places[rows], per_year) * float(decided.mean())


def _years_spanned(rows: Array, per_year: float) -> float:
    gaps, years = np.diff(rows), len(rows) / per_year
    if len(gaps) < 2 or gaps.min() == gaps.max():
        return years
    # Parallel records, such as stations listed day by day, share the table in a regular stride.
    stride = np.median(gaps)
    times = np.rint((rows - rows[0]) / stride)
    if _is_season(times, per_year):
        return float(len(np.unique(times // per_year)))
    lengths = np.diff(rows[:: (step := int(np.clip(len(rows) // 8, 1, _STRETCH)))])
    even = np.abs(np.diff(lengths)).sum() * np.sqrt(step) < _EVEN * lengths.sum()
    yearlong_stretches = np.count_nonzero(gaps > stride) <= years + 1
    whole_years = years > 0.5 and abs(years - round(years)) * per_year <= 1
    if not (even or yearlong_stretches or whole_years):
        raise DataError(_AMBIGUOUS)
    return years


def _is_season(times: Array, per_year: float) -> bool:
    """Whether the same part of each year is missing."""
    year = round(per_year)
    early = times[times + year <= times[-1]]
    if times[-1] < 1.5 * year or not early.size:
        return False
    lacking = 1 - np.median(np.searchsorted(times, early + year) - np.searchsorted(times, early)) / year
    return bool(lacking > 2 / year and 1 - np.isin(early + year, times).mean() < _RECURRING * lacking)
