"""What a single fit says of a series' rows: its notes, its rate of peaks, and the length of its record.

A stack has no place for these. They come from binding one series alone, which serves all whose rows are laid out alike.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.batch.parts import Job, Part, cells_of, names_a_row
from thetahat.errors import Error
from thetahat.model.bound import Exceedances, Model
from thetahat.model.spec import ModelSpec


class Account(NamedTuple):
    """The fields of a `Model` that belong to one series."""

    notes: tuple[str, ...] = ()
    exceedances: Exceedances | None = None
    per_year: float | None = None

    @classmethod
    def of(cls, model: Model) -> Account:
        return cls(model.notes, model.exceedances, model.per_year)


def needs_accounts(spec: ModelSpec, job: Job) -> bool:
    """Return whether a series' result depends on the order of its rows, or on those that are left out."""
    return bool(spec.dependence.is_ordered or spec.source.threshold is not None or job.rows.per_year or job.rows.years)


class Accounts:
    """The accounts of a part's series. `bind` gives one series' model, and `counted` says what each row came to.

    Two series are laid out alike if they differ only in the values of their responses, and have the same `totals`.
    """

    def __init__(
        self, part: Part, job: Job, spec: ModelSpec, bind: Callable[[int], Model], counted: Array, totals: Array
    ) -> None:
        responses = {each.response.column for each in spec.observations}
        self._cells = [
            counted,
            *(x for name in part.columns if name not in responses for x in cells_of(part.columns[name])),
        ]
        self._places = part.places if job.rows.per_year else None
        self._edges, self._bind, self._totals = np.append(0, part.sizes.cumsum()).tolist(), bind, totals
        self._by_layout: dict[tuple[bytes, ...], Account | None] = {}
        self._by_series: dict[int, Account | None] = {}

    def __getitem__(self, series: int) -> Account | None:
        """Return a series' account, or None if it must be fitted alone."""
        if series not in self._by_series:
            if (layout := self._layout(series)) not in self._by_layout:
                try:
                    self._by_layout[layout] = self._read(series)
                except Error:  # The fault may lie in this series' responses, so the next is tried afresh.
                    return None
            self._by_series[series] = self._by_layout[layout]
        return self._by_series[series]

    def _layout(self, series: int) -> tuple[bytes, ...]:
        rows = slice(*self._edges[series : series + 2])
        steps = [] if self._places is None else [np.diff(self._places[rows])]
        return tuple(x.tobytes() for x in (self._totals[series], *steps, *(each[rows] for each in self._cells)))

    def _read(self, series: int) -> Account | None:
        model = self._bind(series)
        if model.dependence.is_ordered:
            from thetahat.model.dynamic.order import is_one_run

            if not is_one_run(model):
                return None
        is_as_stacked = model.rows == self._totals[series, 0] and not any(map(names_a_row, model.notes))
        return Account.of(model) if is_as_stacked else None
