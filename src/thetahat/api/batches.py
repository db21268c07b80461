"""The keywords that make a call about many series."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from thetahat.api.request import Request
from thetahat.batch.batch import Batch
from thetahat.batch.cluster import check_client
from thetahat.batch.grids import from_grid, is_lazy
from thetahat.batch.parts import Job
from thetahat.batch.sources import SeriesSource, from_table
from thetahat.batch.stacking import isolated
from thetahat.errors import Error, ModelError, NotApplicableError
from thetahat.estimators.methods.mle import MLE
from thetahat.estimators.strategies import Estimator
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.binding import bind, spec_for
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.model.syntax.parser import possible_columns
from thetahat.options import must_be
from thetahat.results.fits import Fits

# Unless the user says otherwise, posterior draws are kept if all the series' come to no more numbers than this.
_KEPT_NUMBERS = 2e7
_STRETCHES = 200


def _group_columns(by: list[str]) -> tuple[str, ...]:
    if not 0 < len({*by}) == len(by) <= 16:
        raise ModelError(must_be("by", "a column, or up to 16 different ones", by))
    return tuple(by)


def _mentioned(request: Request) -> set[str]:
    """Every word that could name a column."""
    source, rows = request.source(), request.rows
    texts = filter(None, [request.text, rows.where, source.family, *(prior for _, prior in source.priors)])
    return {*chain(*map(possible_columns, texts)), *source.reserved, *filter(None, [source.column])}


@dataclass(frozen=True)
class Series:
    """The user's data as many series, and where they are to be fitted."""

    source: SeriesSource
    gridded: bool
    client: Any
    keep_draws: bool | None
    call: dict[str, Any]

    @classmethod
    def of(cls, data: Any, request: Request, by: Any, axis: Any, client: Any, keep_draws: Any) -> Series:
        if (by is None) == (axis is None):
            raise ModelError(
                message("give either {by}, for the groups of a table, or axis=, for the series of an array")
            )
        if client is not None:
            check_client(client)
        read = request.table
        if by is None:
            return cls(
                from_grid(data, axis, _mentioned(request), read, client), True, client, keep_draws, {"axis": axis}
            )
        columns = _group_columns(by)
        if is_lazy(data) and hasattr(data, "columns"):
            from thetahat.batch.frames import from_dask_frame

            source = from_dask_frame(data, columns, request.rows, read, client)
        else:
            source = from_table(read(data), data, columns, request.rows)
        return cls(source, False, client, keep_draws, {"by": list(columns)})

    def model_source(self, request: Request) -> ModelSource:
        return request.source(reserved=self.source.reserved)

    def spec(self, request: Request) -> ModelSpec:
        return spec_for(self.source.outline, self.model_source(request))

    def _counts_rows_left_out(self, request: Request) -> bool:
        """Whether each series must apply `where` itself: to see the gaps in its lags, or the length of its record."""
        needs_all = self.spec(request).dynamics.is_ordered or request.keywords.keys() & {"threshold", "per_year"}
        return bool(needs_all) and request.rows.where is not None

    def job(self, request: Request, estimator: Estimator) -> Job:
        """A table's source has applied `where` already. An array cannot help having gaps, so they are dropped."""
        request.check_device(self.spec(request))
        rows, options = request.rows, request.options
        if self.gridded:
            rows = replace(rows, missing=request.keywords.get("missing", "drop"))
        elif not self._counts_rows_left_out(request):
            rows = replace(rows, where=None)
        # Left to the size of a part, the choice of back end would show in the last digits.
        options = replace(options, backend="numba") if options.backend == "auto" else options
        keep = {None: _KEPT_NUMBERS / len(self.source.labels), True: math.inf, False: 0}[self.keep_draws]
        return Job(self.model_source(request), rows, options, estimator.name, request.keywords | self.call, keep)

    def pooled(self, request: Request) -> Model:
        """The model on the rows of many series together, which shows what kind of data they are."""
        table, rows = self.source.sample(), replace(self.job(request, MLE).rows, missing="drop")
        rows = rows if self.gridded else replace(rows, where=None)
        # One bad cell must not stop the others, so the longest stretch without one will do.
        tried = isolated(lambda some: bind(table.take(some), self.model_source(request), rows), np.arange(table.n_rows))
        _, found = max(islice(tried, _STRETCHES), key=lambda each: isinstance(each[1], Model) * len(each[0]))
        if isinstance(found, Error):
            raise found
        return found

    def fit(self, request: Request, estimator: Estimator) -> Fits | Error:
        """If no series at all has an estimate, the first one's error; or rather one that is not about its data."""
        source = self.source
        if source.before_where and self._counts_rows_left_out(request):
            source = source.before_where()
        try:
            batch = Batch.solve(source, self.job(request, estimator), self.client)
        except NotApplicableError as refusal:
            return refusal
        if not batch.failed.all():
            return Fits(batch)
        first = int(batch.estimates.described(lambda detail: detail.error != "DataError", bool).argmax())
        error = batch.error(first)
        assert error is not None
        return type(error)(message("no series could be fitted; for {}: {}", batch.labels.text(first), error))
