"""Solve every series of a part, and keep the outcome as columns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.algebra.expr import DATA, leaves
from thetahat.arrays import Array
from thetahat.batch.parts import Job, Part, at_work, changed
from thetahat.batch.stacking import Stacks, isolated
from thetahat.errors import Error
from thetahat.estimators.base import Estimate, Status, loglik_at
from thetahat.estimators.single import as_estimated, estimate_one
from thetahat.inference import uncertainty
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.checks import check_data

_FIGURES = ("n", "rows", "loglik", "checksum", "magnitude")
POSTERIOR_FIGURES = ("rhat", "ess_bulk", "ess_tail")


class Detail(NamedTuple):
    """What is no column of numbers. Neighbours mostly share one. `error` names the class of a failure.

    `names` are the parameters, of which there are `dimension`, and then the derived quantities. `remarks` are
    the model's notes on its rows.
    """

    status: Status
    notes: tuple[str, ...]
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
class Solved:
    """Each array of `columns` has a row for each series, padded with NaN where the series differ in their parameters.

    `detail` is a series' place in `details`, and `stack` numbers the batch that it ran in. `kept` holds posteriors.
    """

    columns: dict[str, Array]
    details: list[Detail]
    detail: Array
    stack: Array
    kept: dict[int, Estimate]
    # None where the rows came from a saved file, and are no one else's to change.
    fingerprint: int | None = None

    @classmethod
    def empty(cls, part: Part) -> Solved:
        count = len(part.sizes)
        columns = {name: np.full(count, np.nan) for name in _FIGURES}
        return cls(columns, [], np.zeros(count, np.int64), np.zeros(count, np.int64), {}, part.fingerprint())

    def check_unchanged(self, part: Part) -> None:
        if self.fingerprint is not None and part.fingerprint() != self.fingerprint:
            raise changed()

    def put(self, name: str, series: Array, rows: Any) -> None:
        rows = np.asarray(rows, dtype=float)
        if name not in self.columns:
            self.columns[name] = np.full((len(self.detail), *rows.shape[1:]), np.nan)
        if any(more := np.maximum(np.subtract(rows.shape[1:], self.columns[name].shape[1:]), 0).tolist()):
            self.columns[name] = np.pad(self.columns[name], [(0, x) for x in (0, *more)], constant_values=np.nan)
        cells: tuple[Any, ...] = (series, *map(slice, rows.shape[1:]))
        self.columns[name][cells] = rows

    def describe(self, series: Array, details: Iterable[Detail]) -> None:
        places = []
        for detail in details:
            if not self.details or detail != self.details[-1]:
                self.details.append(detail)
            places.append(len(self.details) - 1)
        self.detail[series] = places

    def of(self, series: int) -> Detail:
        return self.details[self.detail[series]]

    def point_estimate(self, series: int) -> Estimate:
        detail = self.of(series)
        size = detail.dimension
        return Estimate(
            self.columns["point"][series, :size],
            self.columns["covariance"][series, :size, :size] if detail.has_covariance else None,
            float(self.columns["loglik"][series]),
            detail.status,
            detail.notes,
            detail.limits or {},
            detail.priors,
            detail.diagnostics or {},
            detail.df,
        )


def checksums(model: Model) -> dict[str, Array]:
    """Sums that tell whether two models are of the same responses, series by series."""
    ends = [end for each in model.blueprint.observations for end in (each.response.lower, each.response.upper)]
    columns = [np.where(np.isfinite(x := model.values[leaf]), x, 0) for leaf in leaves(ends, DATA) if leaf.axis]
    return {
        name: sum((change(each).sum((1, 2)) for each in columns), np.zeros(model.series))
        for name, change in (("checksum", np.asarray), ("magnitude", np.abs))
    }


def solutions_of(stacks: Stacks, series: Array, model: Model, estimates: Iterable[Estimate]) -> list[Solution]:
    job, own = stacks.job, [leaf for leaf, value in model.values.items() if len(value) > 1]
    return [
        Solution(
            model.with_values({leaf: model.values[leaf][i : i + 1] for leaf in own}) if own else model,
            job.estimator,
            replace(job.options, streams=(stream,)),
            estimate,
            job.call,
        )
        for i, (stream, estimate) in enumerate(zip(stacks.part.streams[series].tolist(), estimates, strict=True))
    ]


def run(stacks: Stacks, series: Array) -> tuple[Model, list[Estimate]]:
    job, model = stacks.job, stacks.model(series)
    options = replace(job.options, streams=tuple(stacks.part.streams[series].tolist()))
    if len(series) == 1:
        model, estimate = estimate_one(model, job.estimator, options)
        return model, [estimate]
    check_data(model)
    return model, job.estimator.run(model, options)


def solve_part(job: Job, part: Part) -> Solved:
    with at_work(job.families):
        stacks, solved = Stacks(part, job), Solved.empty(part)
        for series, outcome in (each for stack in stacks.stacks() for each in isolated(partial(run, stacks), stack)):
            solved.stack[series] = series[0]
            if isinstance(outcome, Error):
                solved.columns["n"][series] = stacks.usable_rows[series]
                solved.describe(series, [Detail("failed", (str(outcome),), type(outcome).__name__)])
            else:
                _record(solved, stacks, series, *outcome)
    return solved


def _record(solved: Solved, stacks: Stacks, series: Array, model: Model, estimates: list[Estimate]) -> None:
    for name, value in (("n", model.sizes), ("rows", model.rows), *checksums(model).items()):
        solved.columns[name][series] = value
    if model.per_year:
        solved.put(
            "years", series, [(model.exceedances.rows if model.exceedances else model.sizes[0]) / model.per_year]
        )
    (first,) = solutions_of(stacks, series[:1], model.select(np.zeros(1, int)), estimates[:1])
    shape = first.names, len(model.names), first.free_parameters
    solved.describe(series, (_detail(each, shape, model.notes) for each in estimates))
    good = [i for i, each in enumerate(estimates) if each.status != "failed"]
    if not good:
        return
    if len(good) < len(series):
        series, model, estimates = series[good], model.select(np.array(good)), [estimates[i] for i in good]
    points, logliks = np.array([each.point for each in estimates]), [each.loglik for each in estimates]
    solved.put("point", series, points)
    solved.put("loglik", series, loglik_at(model, points) if None in logliks else logliks)
    solved.put("estimate", series, points)
    # Errors that need the bootstrap are left until they are wanted.
    if curved := all(each.covariance is not None for each in estimates):
        covariances = np.array([each.covariance for each in estimates])
        solved.put("covariance", series, covariances)
        solved.put("se", series, np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)))
    if runs := [each.run for each in estimates if each.run is not None]:
        solved.put("se", series, [each.diagnosis.sd for each in runs])
        for name, worst in zip(POSTERIOR_FIGURES, (np.max, np.min, np.min), strict=True):
            solved.put(name, series, worst([getattr(each.diagnosis, name) for each in runs], axis=1))
        if runs[0].draws.size + runs[0].warmup.size <= stacks.job.draws_to_keep:
            solved.kept.update(zip(series.tolist(), estimates, strict=True))
    special = np.flatnonzero([bool(each.limits or model.blueprint.derived) for each in estimates])
    if special.size:
        solutions = solutions_of(stacks, series[special], model.select(special), [estimates[i] for i in special])
        solved.put("estimate", series[special], list(map(uncertainty.estimates, solutions)))
        if curved or runs:
            solved.put("se", series[special], list(map(uncertainty.standard_errors, solutions)))


def _detail(estimate: Estimate, shape: tuple[tuple[str, ...], int, float], remarks: tuple[str, ...]) -> Detail:
    if estimate.status == "failed":
        return Detail("failed", estimate.notes[:1], "FitError")
    if estimate.run is not None:
        sampler = {"sampler": estimate.run.chains.sampler}
        return Detail(estimate.status, estimate.notes, "", *shape, diagnostics=sampler, remarks=remarks)
    curved, known = (
        estimate.covariance is not None,
        (estimate.limits, estimate.priors, estimate.diagnostics, estimate.df),
    )
    return Detail._make((estimate.status, estimate.notes, "", *shape, curved, *known, remarks))


class Reopened:
    """A solved part with its rows at hand again."""

    def __init__(self, stacks: Stacks, solved: Solved) -> None:
        solved.check_unchanged(stacks.part)
        self.stacks, self.solved = stacks, solved
        self._redrawn: dict[int, Estimate] = {}

    def _estimate(self, series: int) -> Estimate:
        solved = self.solved
        if not self.stacks.job.samples:
            return solved.point_estimate(series)
        if series not in solved.kept and series not in self._redrawn:
            # With the same company as at first, the draws come out the same to the last bit.
            stack = np.flatnonzero(solved.stack == solved.stack[series])
            self._redrawn = dict(zip(stack.tolist(), run(self.stacks, stack)[1], strict=True))
        return solved.kept.get(series) or self._redrawn[series]

    def solutions(self, series: Array, rows: Stacks | None = None) -> tuple[Model, list[Solution]]:
        """Of series that ran in one stack and did not fail. `rows` may hold their rows in another order."""
        model = (rows or self.stacks).model(series)
        estimates = list(map(self._estimate, series.tolist()))
        model = as_estimated(model, estimates[0])
        if len(series) > 1:
            model = replace(model, per_year=self.stacks.job.rows.per_year)
        return model, solutions_of(self.stacks, series, model, estimates)
