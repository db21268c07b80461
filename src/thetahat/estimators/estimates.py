"""The estimates of many series, in columns. A single fit is one row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.precision.covariance import Covariance, Factored, without
from thetahat.samplers.verdict import Run

Status = Literal["ok", "boundary", "unconverged", "failed"]
# The prefix of a column that is one of each series' diagnostics.
DIAGNOSTIC = "diagnostic "


@dataclass(frozen=True)
class Estimate:
    """One series' row. `point` is finite even at a limit, where `limits` gives the values to report.

    `covariance` is None where the bootstrap must supply it, or the draws. The first note of a failure is its reason.
    `priors` lists each name, its prior, and whether that is a default. `df` makes Wald intervals Student's.
    """

    point: Array
    covariance: Covariance | None = None
    loglik: float | None = None
    status: Status = "ok"
    notes: tuple[str, ...] = ()
    limits: dict[str, float] = field(default_factory=dict)
    priors: tuple[tuple[str, str, bool], ...] = ()
    diagnostics: dict[str, Any] = field(default_factory=dict)
    df: float | None = None
    run: Run | None = None

    def noting(self, *notes: str) -> Estimate:
        return replace(self, notes=(*self.notes, *notes))

    def on_boundary(self, note: str, held: Array, limits: dict[str, float]) -> Estimate:
        """Return the estimate with the status `boundary`, and no standard errors for the `held` parameters."""
        assert self.covariance is not None
        return replace(self, covariance=without(self.covariance, held), status="boundary", notes=(note,), limits=limits)

    def failing(self, reason: str) -> Estimate:
        return replace(self, status="failed", notes=(reason, *self.notes))


class Detail(NamedTuple):
    """What a row holds besides its numbers. Most series share one. `error` names the class of a failure.

    `names` are the parameters, of which there are `dimension`, and then the derived quantities. `remarks` are
    the model's notes on its rows.
    """

    status: Status = "ok"
    notes: tuple[str, ...] = ()
    error: str = ""
    names: tuple[str, ...] = ()
    dimension: int = 0
    free_parameters: float = math.nan
    has_covariance: bool = False
    limits: dict[str, float] | None = None
    priors: tuple[tuple[str, str, bool], ...] = ()
    diagnostics: dict[str, Any] | None = None
    df: float | None = None
    remarks: tuple[str, ...] = ()


@dataclass
class Estimates:
    """The estimates of a batch: `columns` with a row for each series, padded with NaN where their parameters differ.

    `detail` is each series' place in `details`, and `runs` holds the draws of those that were sampled. A large
    covariance is in `factored`, not in its column.
    """

    columns: dict[str, Array]
    details: list[Detail]
    detail: Array
    runs: dict[int, Run] = field(default_factory=dict)
    factored: dict[int, Factored] = field(default_factory=dict)

    @classmethod
    def blank(cls, count: int) -> Estimates:
        """Return rows that have no estimate yet."""
        return cls({}, [Detail("failed")], np.zeros(count, np.int64))

    @classmethod
    def of(cls, point: Array, covariance: Array | None = None, loglik: Array | None = None, **shared: Any) -> Estimates:
        """Return rows that all have the same detail."""
        columns = {"point": point, "covariance": covariance, "loglik": loglik}
        detail = Detail(dimension=point.shape[1], has_covariance=covariance is not None, **shared)
        return cls({k: x for k, x in columns.items() if x is not None}, [detail], np.zeros(len(point), np.int64))

    @classmethod
    def from_rows(cls, rows: Iterable[Estimate]) -> Estimates:
        rows = list(rows)
        found = cls.blank(len(rows))
        for series, row in enumerate(rows):
            found[series] = row
        return found

    def __len__(self) -> int:
        return len(self.detail)

    def __iter__(self) -> Iterator[Estimate]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, series: int) -> Estimate:
        detail = self.details[self.detail[series]]
        size, cells = detail.dimension, {name: column[series] for name, column in self.columns.items()}
        numbers = {name: float(x) for name, x in cells.items() if not x.ndim and not math.isnan(x)}
        figures = {name.removeprefix(DIAGNOSTIC): x for name, x in numbers.items() if name.startswith(DIAGNOSTIC)}
        figures |= {name: int(figures[name]) for name in ("bins", "starts") if name in figures}
        return Estimate(
            cells["point"][:size],
            (self.factored.get(series) or cells["covariance"][:size, :size]) if detail.has_covariance else None,
            numbers.get("loglik"),
            detail.status,
            detail.notes,
            detail.limits or {},
            detail.priors,
            (detail.diagnostics or {}) | figures,
            numbers.get("df", detail.df),
            self.runs.get(series),
        )

    def __setitem__(self, series: int, row: Estimate) -> None:
        # The row's arrays may be views of the cells that it replaces.
        given = {"point": row.point, "covariance": row.covariance, "loglik": row.loglik}
        self.factored.pop(series, None)
        if isinstance(row.covariance, Factored):
            self.factored[series], given["covariance"] = row.covariance, None
        cells = {name: np.array([x]) for name, x in given.items() if x is not None}
        for column in self.columns.values():
            column[series] = np.nan
        for name, x in cells.items():
            self.put(name, [series], x)
        known = row.limits, row.priors, row.diagnostics, row.df
        self.details.append(
            Detail(row.status, row.notes, "", (), len(row.point), math.nan, row.covariance is not None, *known)
        )
        self.detail[series] = len(self.details) - 1
        if row.run is not None:
            self.runs[series] = row.run

    def put(self, name: str, series: Any, rows: Any) -> None:
        """Set a column for some series, and widen it if need be."""
        rows = np.asarray(rows, dtype=float)
        if name not in self.columns:
            self.columns[name] = np.full((len(self), *rows.shape[1:]), np.nan)
        if any(more := np.maximum(np.subtract(rows.shape[1:], self.columns[name].shape[1:]), 0).tolist()):
            self.columns[name] = np.pad(self.columns[name], [(0, x) for x in (0, *more)], constant_values=np.nan)
        self.columns[name][(series, *map(slice, rows.shape[1:]))] = rows

    def merge(self, series: Array, other: Estimates) -> None:
        """Put the rows of another store in the places of these series."""
        for column in self.columns.values():
            column[series] = np.nan
        for name, rows in other.columns.items():
            self.put(name, series, rows)
        self.detail[series] = len(self.details) + other.detail
        self.details += other.details
        self.runs |= {int(series[i]): run for i, run in other.runs.items()}
        for each in self.factored.keys() & series.tolist() if self.factored else ():
            del self.factored[each]
        self.factored |= {int(series[i]): each for i, each in other.factored.items()}

    def compact(self) -> None:
        """Drop the details that no series has, and join equal neighbours."""
        used, detail = np.unique(self.detail, return_inverse=True)
        kept: list[Detail] = []
        places = []
        for each in map(self.details.__getitem__, used.tolist()):
            kept += [each] * (not kept or each != kept[-1])
            places.append(len(kept) - 1)
        self.details, self.detail = kept, np.array(places)[detail]

    def column(self, name: str) -> Array:
        return self.columns[name] if name in self.columns else np.full(len(self), np.nan)

    def described(self, fact: Callable[[Detail], Any], dtype: type = object) -> Array:
        """Return one fact from the detail of each series."""
        return np.fromiter(map(fact, self.details), dtype)[self.detail]

    def having(self, status: Status) -> Array:
        return self.described(lambda detail: detail.status == status, bool)

    def revise(self, change: Callable[[Detail], Detail], series: Array | None = None) -> None:
        """Change the detail of every series, or of some."""
        if series is None:
            self.details = list(map(change, self.details))
            return
        used, places = np.unique(self.detail[series], return_inverse=True)
        self.detail[series] = len(self.details) + places
        self.details += [change(self.details[i]) for i in used.tolist()]
