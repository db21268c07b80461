"""Turn a part into models: series of one length side by side where that is safe, and any other on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from thetahat.algebra.axes import length
from thetahat.arrays import Array
from thetahat.batch.parts import Job, Locate, Part
from thetahat.errors import Error, FitError
from thetahat.estimators.base import unfit_series
from thetahat.families.base import expressions_in
from thetahat.inference.covariates import rows_stand_alone
from thetahat.model.binding import bind, blueprint_for
from thetahat.model.blueprint import Blueprint
from thetahat.model.bound import COUNTS, Model
from thetahat.model.checks import faults
from thetahat.model.inputs import ROWS, Memory, Numbers, as_scalar
from thetahat.model.selection import Condition
from thetahat.starts.guess import guess
from thetahat.tables.columns import CellError, Column
from thetahat.target.of_model import led_by_data

Found = TypeVar("Found")

# A stack has at most this many series, values and draws, which keeps its working arrays near the processor's cache.
_SERIES, _VALUES, _DRAWS = 1024, 2**17, 2**17
# What one series' data can provoke. The errors of NumPy's linear algebra are ValueErrors.
_OF_ONE_SERIES = (Error, ArithmeticError, ValueError)


def can_stack(blueprint: Blueprint) -> bool:
    """Whether a series is nothing but its numeric columns, and has the same parameters as every other."""
    observations = blueprint.observations
    return (
        all(type(each) is Numbers for each in blueprint.inputs)
        and not blueprint.dynamics.is_ordered
        and blueprint.wording.threshold is None
        and not any(each.response.gaps for each in observations)
        and rows_stand_alone(expr for each in observations for expr in expressions_in(each.law))
    )


def isolated(work: Callable[[Array], Found], series: Array) -> Iterator[tuple[Array, Found | Error]]:
    """Work on the series together; after an error, on each half, until the error belongs to one series."""
    try:
        found = work(series)
    except _OF_ONE_SERIES as error:
        failure = error if isinstance(error, Error) else FitError(f"the arithmetic broke down: {error}")
    else:
        yield series, found
        return
    if len(series) == 1:
        yield series, failure
    else:
        for half in np.array_split(series, 2):
            yield from isolated(work, half)


def _equal_runs(keys: Array) -> list[Array]:
    """The positions of each distinct key, in order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def _numbers(column: Column, rows: int) -> Array:
    """A cell that is no number becomes infinite, which sends its series to the checks of a single fit."""
    try:
        return column.numbers()
    except CellError as error:
        readable, numbers = np.setdiff1d(np.arange(rows), error.rows), np.full(rows, np.inf)
        numbers[readable] = column.take(readable).numbers()
        return numbers


class Stacks:
    """Series are known by their positions in the part."""

    def __init__(self, part: Part, job: Job, locate: Locate | None = None) -> None:
        self.part, self.job = part, job
        self.table = part.table() if locate is None else part.table(locate)
        self.blueprint = blueprint_for(self.table, job.wording)
        self._starts = part.sizes.cumsum() - part.sizes

    def model(self, series: Array) -> Model:
        """One series is bound just as a single fit is. Several must come from one stack."""
        if len(series) > 1:
            return self._stacked(series)
        rows = self._starts[series[0]] + np.arange(self.part.sizes[series[0]])
        return bind(self.table.take(rows), self.job.wording, self.job.rows, self.part.places[rows])

    @cached_property
    def _columns(self) -> dict[str, Array]:
        names = (
            *(x.column for x in self.blueprint.inputs if type(x) is Numbers),
            *filter(None, [self.job.rows.counts]),
        )
        return {name: _numbers(self.part.columns[name], self.table.n_rows) for name in names}

    @cached_property
    def _sifted(self) -> tuple[Array, Array]:
        """Which rows count, and which would stop a single fit."""
        options, truth = self.job.rows, np.ones(self.table.n_rows)
        if options.where is not None:
            truth = Condition(self.table, options.where, whole=False).truth()
        faulty, lost = np.zeros((2, len(truth)), dtype=bool)
        gaps = {column for each in self.blueprint.observations for column in each.response.gaps}
        for numbers in (each for name, each in self._columns.items() if name not in gaps):
            faulty |= np.isinf(numbers)
            lost |= np.isnan(numbers)
        # A row that lacks one of several responses still counts for the others.
        if options.missing != "drop" or len(self.blueprint.observations) > 1:
            faulty |= lost | (truth == 0.5)
        if options.counts:
            faulty |= self._columns[options.counts] < 0
            lost |= self._columns[options.counts] == 0
        return (truth == 1) & ~lost, (truth > 0) & faulty

    @cached_property
    def usable_rows(self) -> Array:
        return np.add.reduceat(self._sifted[0], self._starts, dtype=np.int64)

    @cached_property
    def _kept(self) -> tuple[Array, Array, Array]:
        """The rows that count; and for each series the first of them and their number, which is 0 if one is faulty."""
        (kept, faulty), sizes = self._sifted, self.usable_rows
        return np.flatnonzero(kept), sizes.cumsum() - sizes, sizes * ~np.logical_or.reduceat(faulty, self._starts)

    def _stacked(self, series: Array) -> Model:
        kept, firsts, sizes = self._kept
        rows = kept[firsts[series, None] + np.arange(sizes[series[0]])]
        values = {length(ROWS): as_scalar(rows.shape[1])}
        values |= {
            self.blueprint.slots.leaf(name): self._columns[name][rows[:, None]] for name in self.blueprint.columns
        }
        if self.job.rows.counts:
            values[COUNTS] = self._columns[self.job.rows.counts][rows[:, None]]
        return Model(self.blueprint.suited_to(values), self.table.take(rows[0]), Memory(), values)

    def stacks(self) -> Iterator[Array]:
        """Every series once, in sets that can be solved as one batch."""
        alone = np.ones(len(self.part.sizes), dtype=bool)
        if can_stack(self.blueprint) and not (self.job.rows.per_year or self.job.rows.years):
            for series, kinds in (each for run in self._by_length() for each in isolated(self._kinds, run)):
                if not isinstance(kinds, Error):
                    series, kinds = series[kinds >= 0], kinds[kinds >= 0]
                    alone[series] = False
                    yield from (series[same] for same in _equal_runs(kinds))
        yield from np.flatnonzero(alone)[:, None]

    def _by_length(self) -> Iterator[Array]:
        sizes, options = self._kept[2], self.job.options
        most = _DRAWS // (options.chains * options.draws) if self.job.samples else _SERIES
        for same in _equal_runs(sizes):
            if size := sizes[same[0]]:
                yield from np.array_split(same, -(-len(same) // max(min(most, _VALUES // size), 1)))

    def _kinds(self, series: Array) -> Array:
        """Series of one kind take the same route through the estimator. Those of kind -1 need a fit of their own."""
        kinds = np.full(len(series), -1)
        if len(series) == 1:
            return kinds
        model, sound = self._stacked(series), np.ones(len(series), dtype=bool)
        with np.errstate(all="ignore"):
            for cells, *_ in faults(model):
                sound &= ~cells.any(-1)
            sound[list(unfit_series(model, self.job.estimator))] = False
            if sound.any():
                kinds[sound] = self._routes(model if sound.all() else model.select(np.flatnonzero(sound)))
        return kinds

    def _routes(self, model: Model) -> Array:
        """Whatever an estimator decides for a whole batch must hold for each series in it."""
        start, estimator = self.job.options.start, self.job.estimator
        # A curve's rival starts are found for one series at a time.
        if guess(model.select(np.zeros(1, int)), start).curved:
            return np.full(model.series, -1)
        traits: list[Any] = [np.zeros(model.series)]
        if estimator.uses_priors:
            traits.append(led_by_data(model, guess(model, start)))
        for each in self.blueprint.observations:
            if each.response.slope is not None:
                slopes = model.column(each.response.slope)
                traits.append(np.isfinite(slopes).all(1) * (1 * (slopes > 0).all(1) - (slopes < 0).all(1)))
            if each.law.discrete and "bins" in estimator.options:
                traits.append(np.ptp(model.column(each.response.value), axis=1))
        if len(traits) == 1:
            return np.zeros(model.series, int)
        return np.unique(np.stack(np.broadcast_arrays(*traits)), axis=1, return_inverse=True)[1].ravel()
