"""Turn a part into models: series of one length side by side where that is safe, and any other on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from thetahat.algebra.axes import MATVEC, AxisOp
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.external import is_from_function
from thetahat.arrays import Array
from thetahat.batch.accounts import Account, Accounts, needs_accounts
from thetahat.batch.parts import Job, Locate, Part, marked
from thetahat.errors import Error, FitError
from thetahat.model.bound import Model
from thetahat.model.data.binding import bind, spec_for
from thetahat.model.data.checks import faults
from thetahat.model.data.inputs import ROWS, Memory, inputs_behind, read_inputs
from thetahat.model.data.selection import Condition
from thetahat.model.spec import ModelSpec
from thetahat.tables.columns import CellError, Column

Found = TypeVar("Found")

# A stack has at most this many series, values and draws, which keeps its working arrays near the processor's cache.
_SERIES, _VALUES, _DRAWS = 2048, 2**17, 2**17
# What one series' data can provoke. The errors of NumPy's linear algebra are ValueErrors.
_OF_ONE_SERIES = (Error, ArithmeticError, ValueError)


def can_stack(spec: ModelSpec, job: Job) -> bool:
    """Return whether a series is nothing but its own rows of each input, and has the same parameters as every other."""
    # A kernel's look-ups are the same for all series, and on a GPU so are its matrices.
    operations, responses = spec.structure.operations_on_rows, [each.response for each in spec.observations]
    return (
        all(getattr(each, "is_stackable", False) for each in spec.inputs)
        and all(op is MATVEC or (isinstance(op, AxisOp) and op.within_series) for op in operations)
        and not (spec.discrete or spec.source.weights or spec.source.time)
        and not (operations and job.options.backend == "gpu")
        and not (spec.source.threshold is not None and spec.dependence.is_ordered)
        and not any(each.gaps or (each.censored and needs_accounts(spec, job)) for each in responses)
    )


def isolated(work: Callable[[Array], Found], series: Array) -> Iterator[tuple[Array, Found | Error]]:
    """Work on the series together; after an error, on each half, until the error belongs to one series."""
    try:
        found = work(series)
    except _OF_ONE_SERIES as error:
        if is_from_function(error):
            raise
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
    """Return the positions of each distinct key, in order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def _numbers(column: Column, rows: int) -> Array:
    """Return a column as numbers to screen: 0 for a label, and infinity for a bad cell, whose series goes alone."""
    if column.kind in ("text", "date", "censored"):
        return np.where(column.levels()[0] < 0, np.nan, 0)
    try:
        return column.numbers()
    except CellError as error:
        readable, numbers = np.setdiff1d(np.arange(rows), error.rows), np.full(rows, np.inf)
        numbers[readable] = column.take(readable).numbers()
        return numbers


class Stacks:
    """Binds the series of a part to the model, in stacks or alone. They are known by their positions in the part."""

    def __init__(self, part: Part, job: Job, locate: Locate = marked) -> None:
        self.part, self.job = part, job
        self.table = part.table(locate)
        self.spec = spec_for(self.table, job.source)
        self._starts = part.sizes.cumsum() - part.sizes

    def model(self, series: Array) -> Model:
        """Return the model on these series, which must come from one stack. One alone is bound as a single fit is."""
        return self._stacked(series) if len(series) > 1 else self._alone(series[0])

    def accounts(self, series: Array) -> list[Account] | None:
        """Return what a single fit says of the rows of each series, or None if their `model` says it."""
        if len(series) == 1 or not needs_accounts(self.spec, self.job):
            return None
        return [self._accounts[i] or Account.of(self._alone(i)) for i in series.tolist()]

    def _alone(self, series: int) -> Model:
        rows = self._starts[series] + np.arange(self.part.sizes[series])
        return bind(self.table.take(rows), self.job.source, self.job.rows, self.part.places[rows])

    @cached_property
    def _accounts(self) -> Accounts:
        weights = (
            self._kept * np.nan_to_num(self._columns[self.job.rows.counts]) if self.job.rows.counts else self._kept
        )
        totals = np.stack([self._sizes, np.add.reduceat(weights, self._starts, dtype=float)], axis=1)
        counted = (2 * self._truth).astype(np.int8) + self._sifted[0]
        return Accounts(self.part, self.job, self.spec, self._alone, counted, totals)

    @cached_property
    def _columns(self) -> dict[str, Array]:
        names = (*self.spec.columns, *filter(None, [self.job.rows.counts]))
        return {name: _numbers(self.part.columns[name], self.table.n_rows) for name in names}

    @cached_property
    def _truth(self) -> Array:
        where = self.job.rows.where
        return np.ones(self.table.n_rows) if where is None else Condition(self.table, where, whole=False).truth()

    @cached_property
    def _sifted(self) -> tuple[Array, Array]:
        """Which rows count, and which would stop a single fit."""
        options, truth = self.job.rows, self._truth
        faulty, lost = np.zeros((2, len(truth)), dtype=bool)
        for numbers in self._columns.values():
            faulty |= np.isinf(numbers)
            lost |= np.isnan(numbers)
        # A row that lacks one of several responses still counts for the others.
        if options.missing != "drop" or len(self.spec.observations) > 1:
            faulty |= lost | (truth == 0.5)
        if options.counts:
            faulty |= self._columns[options.counts] < 0
            lost |= self._columns[options.counts] == 0
        return (truth == 1) & ~lost, (truth > 0) & faulty

    @cached_property
    def usable_rows(self) -> Array:
        return self._count(self._sifted[0])

    def _count(self, rows: Array) -> Array:
        return self.part.sizes if rows.all() else np.add.reduceat(rows, self._starts, dtype=np.int64)

    @cached_property
    def _kept(self) -> Array:
        """Which rows are fitted: those that count, and lie above any threshold."""
        if self.spec.source.threshold is None:
            return self._sifted[0]
        kept, excess = self._sifted[0] & ~self._sifted[1], self.spec.observations[0].response.value
        table = self.table if kept.all() else self.table.take(kept)
        values = read_inputs(inputs_behind([excess], self.spec.inputs), table, Memory())
        kept[np.flatnonzero(kept)] = evaluate(excess, values)[0, 0] > 0
        return kept

    @cached_property
    def _sizes(self) -> Array:
        """The number of rows that are fitted in each series, which is 0 if one is faulty."""
        sizes = self._count(self._kept).copy()
        sizes[np.searchsorted(self._starts, np.flatnonzero(self._sifted[1]), "right") - 1] = 0
        return sizes

    @cached_property
    def _together(self) -> Model:
        """The model on the rows of all the sound series, one after another."""
        kept, sizes = self._kept & (self._sizes > 0).repeat(self.part.sizes), self._sizes[self._sizes > 0]
        memory = Memory(series_starts=sizes.cumsum() - sizes)
        table = self.table if kept.all() else self.table.take(kept)
        values = read_inputs(self.spec.inputs, table, memory, self.job.rows.counts)
        # New rows, as in a query, are not cut into series.
        return Model(self.spec, table, replace(memory, series_starts=None), values)

    def _stacked(self, series: Array) -> Model:
        whole, sizes = self._together, self._sizes
        starts, size = (sizes.cumsum() - sizes)[series], int(sizes[series[0]])
        values = {
            leaf: np.ascontiguousarray(sliding_window_view(x[0], size, axis=1).swapaxes(0, 1)[starts])
            if leaf.axis == ROWS
            else x
            for leaf, x in whole.values.items()
        }
        first = whole.table.take(starts[0] + np.arange(size))
        values |= read_inputs(tuple(x for x in self.spec.inputs if getattr(x, "is_shared", False)), first, Memory())
        return Model(self.spec.suited_to(values), first, whole.memory, values)

    @cached_property
    def _is_stackable(self) -> bool:
        try:
            return can_stack(self.spec, self.job) and bool(self._sizes.any()) and self._together.rows > 0
        except Error:
            return False

    def stacks(self) -> Iterator[Array]:
        """Yield every series once, in sets that can be solved as one batch."""
        alone = np.ones(len(self.part.sizes), dtype=bool)
        if self._is_stackable:
            for series, kinds in (each for run in self._by_length() for each in isolated(self._kinds, run)):
                if not isinstance(kinds, Error):
                    series, kinds = series[kinds >= 0], kinds[kinds >= 0]
                    alone[series] = False
                    yield from (series[same] for same in _equal_runs(kinds))
        yield from np.flatnonzero(alone)[:, None]

    def _by_length(self) -> Iterator[Array]:
        sizes, options = self._sizes, self.job.options
        most = _DRAWS // (options.chains * options.draws) if self.job.samples else _SERIES
        for same in _equal_runs(sizes):
            if size := sizes[same[0]]:
                yield from np.array_split(same, -(-len(same) // max(min(most, _VALUES // size), 1)))

    def _kinds(self, series: Array) -> Array:
        """Return a number for each series: equal for those that can be solved together, and -1 for any other."""
        kinds = np.full(len(series), -1)
        if len(series) == 1:
            return kinds
        model, sound = self._stacked(series), np.ones(len(series), dtype=bool)
        with np.errstate(all="ignore"):
            for cells, *_ in faults(model):
                sound &= ~cells.any(-1)
            sound[list(self.job.estimator.unfit_series(model))] = False
            for each in self.spec.inputs:
                sound &= each.is_complete(model.values, model.memory) if hasattr(each, "is_complete") else True
            if needs_accounts(self.spec, self.job):
                sound[sound] = [self._accounts[i] is not None for i in series[sound].tolist()]
            if sound.any():
                kinds[sound] = self.job.estimator.stacks(
                    model if sound.all() else model.select(np.flatnonzero(sound)), self.job.options
                )
        return kinds
