"""Split the data of a call with `by` or `axis` into series, and fit them all."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from thetahat.api.request import Request
from thetahat.batch.batch import Batch
from thetahat.batch.cluster import check_client
from thetahat.batch.grids import from_grid, is_lazy
from thetahat.batch.parts import Job
from thetahat.batch.sources import from_table
from thetahat.batch.stacking import isolated
from thetahat.errors import Error, ModelError, named_error
from thetahat.estimators.methods.mle import MLE
from thetahat.estimators.strategies import Estimator
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.binding import bind, spec_for
from thetahat.model.spec import ModelSpec
from thetahat.model.syntax.parser import possible_columns
from thetahat.options import must_be
from thetahat.results.fits import Fits

# Unless the user says otherwise, posterior draws are kept if all the series' come to no more numbers than this.
_KEPT_NUMBERS = 2e7  # 160 MB
_STRETCHES = 200  # Bounds the time that `pooled` spends halving a table with many bad cells.


def _mentioned(request: Request) -> set[str]:
    """Return every word of the request that could name a column."""
    source, rows = request.source(), request.rows
    texts = filter(None, [request.text, rows.where, source.family, *(prior for _, prior in source.priors)])
    return {*chain(*map(possible_columns, texts)), *source.reserved, *filter(None, [source.column])}


class Series:
    """The user's data as many series, and where they are to be fitted."""

    def __init__(
        self, data: Any, request: Request, by: Any = None, axis: Any = None, client: Any = None, keep_draws: Any = None
    ) -> None:
        if (by is None) == (axis is None):
            raise ModelError(message("give either {by}, for the groups of a table, or axis=, for those of an array"))
        if client is not None:
            check_client(client)
        self.client, self.keep_draws, self.gridded = client, keep_draws, by is None
        self.call = {"axis": axis} if self.gridded else {"by": by}
        if self.gridded:
            self.source = from_grid(data, axis, _mentioned(request), request.table, client)
        elif not 0 < len({*by}) == len(by) <= 16:
            raise ModelError(must_be("by", "a column, or up to 16 different ones", by))
        elif is_lazy(data) and hasattr(data, "columns"):
            from thetahat.batch.frames import from_dask_frame

            self.source = from_dask_frame(data, tuple(by), request.rows, request.table, client)
        else:
            self.source = from_table(request.table(data), data, tuple(by), request.rows)

    def spec(self, request: Request) -> ModelSpec:
        return spec_for(self.source.outline, request.source(self.source.reserved))

    def _counts_rows_left_out(self, request: Request) -> bool:
        """Return whether each series must apply `where` itself, to see the gaps in its lags or its record's length."""
        needs_all = self.spec(request).dependence.is_ordered or request.keywords.keys() & {
            "threshold",
            "per_year",
            "time",
        }
        return bool(needs_all) and request.rows.where is not None

    def job(self, request: Request, estimator: Estimator) -> Job:
        """Return what to do with each part. A table's source has applied `where`; an array's gaps are dropped."""
        request.check_device(self.spec(request))
        rows, options = request.rows, request.options
        if self.gridded:
            rows = replace(rows, missing=request.keywords.get("missing", "drop"))
        elif not self._counts_rows_left_out(request):
            rows = replace(rows, where=None)
        # Left to the size of a part, the choice of back end would show in the last digits.
        options = replace(options, backend="numba") if options.backend == "auto" else options
        keep = {None: _KEPT_NUMBERS / len(self.source.labels), True: math.inf, False: 0}[self.keep_draws]
        call = request.keywords | self.call
        return Job(request.source(self.source.reserved), rows, options, estimator.name, call, keep)

    def pooled(self, request: Request) -> Model:
        """Return the model on the rows of many series together, which shows what kind of data they are."""
        table, job = self.source.sample(), self.job(request, MLE)
        rows = replace(job.rows, missing="drop", where=job.rows.where if self.gridded else None)
        # One bad cell must not stop the others, so the longest stretch without one will do.
        tried = isolated(lambda some: bind(table.take(some), job.source, rows), np.arange(table.n_rows))
        _, found = max(islice(tried, _STRETCHES), key=lambda each: isinstance(each[1], Model) * len(each[0]))
        if isinstance(found, Error):
            raise found
        return found

    def fit(self, request: Request, estimator: Estimator) -> Fits:
        """Fit every series. If all fail, raise the first error that is not about the data, or else the very first."""
        source = self.source
        if source.before_where and self._counts_rows_left_out(request):
            source = source.before_where()
        batch = Batch.solve(source, self.job(request, estimator), self.client)
        if not batch.failed.all():
            return Fits(batch)
        first = int(batch.estimates.described(lambda detail: detail.error != "DataError", bool).argmax())
        detail, label = batch.detail(first), batch.labels.text(first)
        raise named_error(detail.error, f"no series could be fitted; for {label}: " + detail.notes[0])
