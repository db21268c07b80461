"""Solve every series of a part, and keep the outcome as columns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.algebra.expr import DATA, leaves
from thetahat.arrays import Array
from thetahat.batch.accounts import Account
from thetahat.batch.parts import Job, Part, at_work, changed
from thetahat.batch.stacking import Stacks, isolated
from thetahat.errors import Error
from thetahat.estimators.estimates import Detail, Estimate, Estimates
from thetahat.estimators.single import as_estimated, estimate_one, estimate_stack
from thetahat.inference.record import add_reported, describe
from thetahat.inference.solution import Solution
from thetahat.messages import Message
from thetahat.model.bound import Model
from thetahat.model.reading.arguments import check_constants


@dataclass(kw_only=True)
class Solved(Estimates):
    """A part's estimates. `stack` numbers the batch that each series ran in.

    `fingerprint` is None where the rows came from a saved file, and are no one else's to change.
    """

    stack: Array
    fingerprint: int | None = None

    def check_unchanged(self, part: Part) -> None:
        if self.fingerprint is not None and part.fingerprint() != self.fingerprint:
            raise changed()


def checksums(model: Model) -> dict[str, Array]:
    """Return sums that tell whether two models are of the same responses, series by series."""
    ends = [end for each in model.spec.observations for end in (each.response.lower, each.response.upper)]
    columns = [model.values[leaf] for leaf in leaves(ends, DATA) if leaf.axis]
    columns = [x if (finite := np.isfinite(x)).all() else np.where(finite, x, 0) for x in columns]
    return {
        name: sum((change(each).sum((1, 2)) for each in columns), np.zeros(model.series))
        for name, change in (("checksum", np.asarray), ("magnitude", np.abs))
    }


def solutions_of(stacks: Stacks, series: Array, model: Model, estimates: Iterable[Estimate]) -> list[Solution]:
    job, own = stacks.job, [leaf for leaf, value in model.values.items() if len(value) > 1]
    accounts = stacks.accounts(series)

    def one(i: int) -> Model:
        values = model.values | {leaf: model.values[leaf][i : i + 1] for leaf in own}
        return (
            replace(model, values=values, **(accounts[i]._asdict() if accounts else {})) if own or accounts else model
        )

    return [
        Solution(one(i), job.estimator, replace(job.options, streams=(stream,)), estimate, job.call)
        for i, (stream, estimate) in enumerate(zip(stacks.part.streams[series].tolist(), estimates, strict=True))
    ]


def run(stacks: Stacks, series: Array) -> tuple[Model, Estimates]:
    job, model = stacks.job, stacks.model(series)
    options = replace(job.options, streams=tuple(stacks.part.streams[series].tolist()))
    if len(series) == 1:
        model, estimate = estimate_one(model, job.estimator, options)
        return model, Estimates.from_rows([estimate])
    # The faults of the data were sought when the stack was formed.
    for observation in model.spec.observations:
        check_constants(observation.law, model)
    return model, estimate_stack(model, job.estimator, options)


def solve_part(job: Job, part: Part) -> Solved:
    with at_work(job.families):
        stacks, count = Stacks(part, job), len(part.sizes)
        solved = Solved(**vars(Estimates.blank(count)), stack=np.zeros(count, np.int64), fingerprint=part.fingerprint())
        for series, outcome in (each for stack in stacks.stacks() for each in isolated(partial(run, stacks), stack)):
            solved.stack[series] = series[0]
            if isinstance(outcome, Error):
                failure = Detail("failed", (Message(outcome),), type(outcome).__name__)
                solved.merge(series, Estimates({"n": stacks.usable_rows[series]}, [failure], np.zeros(1, np.int64)))
            else:
                solved.merge(series, _recorded(stacks, series, *outcome))
    solved.compact()
    return solved


def _add_accounts(found: Estimates, model: Model, accounts: list[Account]) -> None:
    """Add each series' notes on its rows, and the years of its record."""
    fitted, alike = ~found.having("failed"), dict[Account, list[int]]()
    for i, account in enumerate(accounts):
        alike.setdefault(account, []).append(i)
    for (notes, peaks, per_year), members in alike.items():
        some = np.array(members)
        if notes:
            found.revise(partial(Detail._replace, remarks=notes), some[fitted[some]])
        if per_year:
            found.put("years", some, (peaks.rows if peaks else model.sizes[some]) / per_year)


def _recorded(stacks: Stacks, series: Array, model: Model, found: Estimates) -> Estimates:
    def solutions(some: Array) -> list[Solution]:
        return solutions_of(stacks, series[some], model.select(some), map(found.__getitem__, some.tolist()))

    describe(found, model, solutions(np.zeros(1, int))[0])
    add_reported(found, model, solutions)
    found.columns |= {"rows": np.full(len(found), model.rows), **checksums(model)}
    _add_accounts(found, model, stacks.accounts(series) or [Account.of(model)])
    if any(each.draws.size + each.warmup.size > stacks.job.draws_to_keep for each in found.runs.values()):
        # What describes the draws goes with them, and comes back when they are drawn again.
        found.runs = {}
        found.revise(
            lambda x: x._replace(priors=(), diagnostics=x.diagnostics and {"sampler": x.diagnostics["sampler"]})
        )
    return found


class Reopened:
    """A solved part with its rows at hand again."""

    def __init__(self, stacks: Stacks, solved: Solved) -> None:
        solved.check_unchanged(stacks.part)
        self.stacks, self.solved = stacks, solved
        self._redrawn: dict[int, Estimate] = {}

    def _estimate(self, series: int) -> Estimate:
        solved = self.solved
        if not self.stacks.job.samples or series in solved.runs:
            return solved[series]
        if series not in self._redrawn:
            # With the same company as at first, the draws come out the same to the last bit.
            stack = np.flatnonzero(solved.stack == solved.stack[series])
            self._redrawn = dict(zip(stack.tolist(), run(self.stacks, stack)[1], strict=True))
        return self._redrawn[series]

    def solutions(self, series: Array, rows: Stacks | None = None) -> tuple[Model, list[Solution]]:
        """Return the model and solutions of fitted series from one stack. `rows` may order their rows otherwise."""
        model = (rows or self.stacks).model(series)
        estimates = list(map(self._estimate, series.tolist()))
        model = as_estimated(model, estimates[0])
        return model, solutions_of(self.stacks, series, model, estimates)
