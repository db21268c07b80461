"""A job over all the series of a source: cut into parts, run, and gathered into columns in the order of the labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch import cluster, workers
from thetahat.batch.asking import Question, Reply, ask_part, standard_errors
from thetahat.batch.labels import Labels
from thetahat.batch.parts import Job, Locate, Part, at_work, located
from thetahat.batch.solving import Reopened, Solved, solve_part
from thetahat.batch.sources import SeriesSource
from thetahat.batch.stacking import Stacks, can_stack
from thetahat.errors import DataError, Error, listing, named_error, unknown
from thetahat.estimators.estimates import Detail, Estimates
from thetahat.families.base import Family
from thetahat.inference.solution import Solution
from thetahat.kernel.cuda.device import room_for_processes
from thetahat.messages import Message, message
from thetahat.model.data.binding import spec_for
from thetahat.model.spec import ModelSpec
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import names_in
from thetahat.progress import task
from thetahat.threads import cores

# A job is cut into about this many parts, enough to keep many cores busy. Each has at most this many rows (4 MB a
# column), unless one series has more.
_PARTS, _ROWS = 64, 2**19
# When this many series in a row meet the same error of the model, so will the rest. Fewer could be chance.
_ENOUGH_REFUSALS = 16


def _task_size(series: int, fewest: int, most: int) -> int:
    return min(max(-(-series // _PARTS), fewest), most)


def _members(sizes: Array, job: Job, spec: ModelSpec) -> list[Array]:
    """Return the series of each part, by length. The number of cores has no say, so results do not depend on it."""
    # A part costs about a millisecond by itself, as much as a hundred series of a family; a mixture may be slow.
    quick = all(isinstance(each.law, Family) for each in spec.observations) and not spec.dependence.solved
    if not can_stack(spec, job):
        fewest, most = 1, 256
    elif job.samples:
        fewest, most = 32 if quick and spec.structure.is_plain else 8, 256
    else:
        fewest, most = 2048 if quick else 64, 2048
    most = _task_size(len(sizes), fewest, most)
    order = np.argsort(sizes, kind="stable")
    ends, members, first = sizes[order].cumsum(), [], 0
    while first < len(order):
        room = np.searchsorted(ends, ends[first] - sizes[order[first]] + _ROWS, "right") - first
        members.append(order[first : (first := first + min(max(room, 1), most))])
    return members


def _columns(source: SeriesSource, job: Job, spec: ModelSpec) -> tuple[str, ...]:
    chosen = () if job.rows.where is None else names_in(parse(job.rows.where))
    used, known = {*spec.columns, *chosen}, source.outline.names
    if spec.dependence.has_lags or job.rows.per_year or job.rows.time:
        from thetahat.model.data.times import clock_columns

        used.update(clock_columns(source.outline))
    for name in filter(None, (job.rows.counts, job.source.series, job.source.time)):
        if name not in known:
            raise DataError(unknown("column", name, known))
        used.add(name)
    return tuple(name for name in known if name in used)


def _about_records(years: Array) -> str:
    span = " to ".join(dict.fromkeys(f"{end(years):,.4g}" for end in (np.nanmin, np.nanmax)))
    return message(
        "By {per_year:bare}, each series has {} years of data. If the series split one longer record, as seasons or "
        "kinds of storm do, give its length with {years} in place of {per_year:bare}.",
        span,
    )


def _stop_if_hopeless(outcomes: Counter[tuple[str, tuple[str, ...]]], solved: Solved) -> None:
    """Raise an error of the model that every series so far has met. Faults of a series' own data do not count."""
    for detail, count in zip(solved.details, np.bincount(solved.detail).tolist(), strict=True):
        if detail.error != "DataError" and len(outcomes) < 2:
            outcomes[detail.error, detail.notes] += count
    if len(outcomes) == 1 and outcomes.total() >= _ENOUGH_REFUSALS:
        ((name, notes),) = outcomes
        if name in ("ModelError", "NotApplicableError"):
            raise named_error(name, notes[0])


@dataclass(frozen=True, eq=False)
class Parts:
    """A batch's parts. `members` has each one's series; `make` gives one by number, as a Dask delayed if `lazy`."""

    members: list[Array]
    make: Callable[[int], Any]
    locate: Locate
    lazy: bool = False
    client: Any = None
    threads: int | None = None

    @property
    def _open_client(self) -> Any:
        """The client, or None once it is closed: a result outlives the client that made it."""
        return self.client if cluster.is_open(self.client) else None

    def each(
        self, doing: str, work: Callable[[int, Array], Callable[[Part], Any]], most: int | None = None
    ) -> Generator[tuple[int, Any]]:
        """Apply `work(number, series)` to each part, and yield the numbers and results in any order.

        A task is for all the series of its part, or for at `most` so many of them.
        """
        tasks = [
            (number, series)
            for number, size in enumerate(map(len, self.members))
            for series in np.array_split(np.arange(size), -(-size // (most or size)))
        ]
        client, count, total = self._open_client, len(tasks), sum(map(len, self.members))

        def bound(i: int) -> workers.Task:
            return partial(work(*tasks[i]), self.make(tasks[i][0]))

        if self.lazy:
            from dask import delayed

            results = cluster.compute(client, [delayed(work(*each))(self.make(each[0])) for each in tasks])
        elif client is not None:
            results = cluster.submit(client, bound, count)
        else:
            results = workers.share(bound, count, min(self.threads or cores(), cores()))
        with task(f"{doing} {total:,} series", total) as advance, closing(results):
            for i, found in results:
                number, series = tasks[i]
                advance(len(series))
                yield number, found

    def fetch(self, numbers: range) -> Iterable[Part]:
        """Bring these parts' rows into this process."""
        parts = map(self.make, numbers)
        return cluster.gather(self._open_client, list(parts)) if self.lazy else parts


@dataclass(frozen=True, eq=False)
class Batch:
    """The results of a job on all its series. `lines` are the model as read; `memo` keeps the part opened last."""

    job: Job
    labels: Labels
    parts: Parts
    solved: list[Solved]
    lines: tuple[str, ...]
    notes: tuple[str, ...]
    memo: dict[int, tuple[Reopened, Stacks]] = field(default_factory=dict)

    @classmethod
    def solve(cls, source: SeriesSource, job: Job, client: Any) -> Batch:
        spec = spec_for(source.outline, job.source)
        members, threads = _members(source.sizes, job, spec), job.options.threads
        make = source.cut(_columns(source, job, spec), members, spec)
        processes = min(threads or cores(), room_for_processes()) if job.options.backend == "gpu" else threads
        parts = Parts(members, make, source.locate, source.lazy, client, processes)
        job = replace(job, options=replace(job.options, threads=1 if len(members) > 1 else threads))
        solved: dict[int, Solved] = {}
        outcomes: Counter[tuple[str, tuple[str, ...]]] = Counter()
        with closing(parts.each("Fitting", lambda *_: partial(solve_part, job))) as results:
            for number, each in results:
                each.revise(partial(_located, locate=source.locate))
                solved[number] = each
                _stop_if_hopeless(outcomes, each)
        # The blocks of a formula's coefficients share one name.
        priors = dict.fromkeys(f"{p.name} ~ {p.prior_text}" for p in spec.parameters if p.prior_text and not p.latent)
        lines = (*spec.lines, *(priors if job.estimator.uses_priors else ()))
        batch = cls(job, source.labels, parts, [solved[i] for i in range(len(members))], lines, source.notes)
        notes = (*source.notes, *batch._remarks(source.sizes, spec))
        return replace(batch, notes=tuple(located(note, source.locate) for note in notes))

    def _remarks(self, sizes: Array, spec: ModelSpec) -> Iterator[str]:
        rows, years = (np.concatenate([each.column(name) for each in self.solved]) for name in ("rows", "years"))
        if lost := int(np.nansum(sizes[np.concatenate(self.parts.members)] - rows)):
            yield f"Left out {lost:,} of {sizes.sum():,} rows; n shows what each series kept."
        if len({detail.names for each in self.solved for detail in each.details if detail.names}) > 1:
            yield "The series differ in their levels, so some lack a parameter, or measure it from another baseline."
        if self.job.rows.per_year and np.isfinite(years).any():
            yield _about_records(years)
        defaults = dict.fromkeys(p.name for p in spec.parameters if p.prior is None)
        if defaults and self.job.estimator.uses_priors:
            yield f"Each series has its own default priors for {listing(defaults)}, which its fit prints."

    @cached_property
    def estimates(self) -> Estimates:
        """The rows of all the parts, in the order of the labels, without the columns that only a part can use."""
        found = Estimates.blank(len(self.labels))
        for series, each in zip(self.parts.members, self.solved, strict=True):
            columns = {name: x for name, x in each.columns.items() if name not in ("point", "covariance")}
            found.merge(series, Estimates(columns, each.details, each.detail))
        return found

    @cached_property
    def _homes(self) -> Array:
        """Each series' part, and its position there."""
        homes = np.empty((len(self.labels), 2), np.int64)
        for number, series in enumerate(self.parts.members):
            homes[series, 0], homes[series, 1] = number, np.arange(len(series))
        return homes

    def detail(self, position: int) -> Detail:
        return self.estimates.details[self.estimates.detail[position]]

    def size(self, position: int) -> float:
        n = float(self.estimates.columns["n"][position])
        return int(n) if n.is_integer() else n

    def error(self, position: int) -> Error | None:
        detail = self.detail(position)
        return named_error(detail.error, detail.notes[0]) if detail.error else None

    @cached_property
    def failed(self) -> Array:
        return self.estimates.having("failed")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every parameter and derived quantity that some series has."""
        layouts = dict.fromkeys(detail.names for each in self.solved for detail in each.details)
        return tuple(dict.fromkeys(name for names in sorted(layouts, key=len, reverse=True) for name in names))

    def by_name(self, column: str) -> Array:
        """Return a column with shape (series, names), and NaN where a series lacks a parameter."""
        found, places = np.full((len(self.labels), len(self.names)), np.nan), {x: i for i, x in enumerate(self.names)}
        layouts = [detail.names for detail in self.estimates.details]
        for names in set(filter(None, layouts)) if column in self.estimates.columns else ():
            own = np.array([each == names for each in layouts])[self.estimates.detail]
            found[np.ix_(own, np.array([places[x] for x in names]))] = self.estimates.columns[column][own, : len(names)]
        return found

    @cached_property
    def needs_bootstrap(self) -> bool:
        return any("estimate" in each.columns and "se" not in each.columns for each in self.solved)

    @cached_property
    def errors(self) -> Array:
        """The standard errors, of shape (series, names)."""
        if not (self.needs_bootstrap or self.job.source.weights):
            return self.by_name("se")
        answers = self.ask("Bootstrapping" if self.needs_bootstrap else "Querying", standard_errors)
        return answers.values[:, [answers.elements.index(name) for name in self.names], 0]

    def solution(self, position: int) -> Solution:
        number, series = self._homes[position].tolist()
        if (opened := self.memo.get(number)) is None:
            (part,) = self.parts.fetch(range(number, number + 1))
            self.memo.clear()
            fitted, given = (Stacks(each, self.job, self.parts.locate) for each in (part, part.as_given()))
            opened = self.memo[number] = Reopened(fitted, self.solved[number]), given
        with at_work():
            return opened[0].solutions(np.array([series]), opened[1])[1][0]

    def example(self) -> Solution:
        return self.solution(int(self.failed.argmin()))

    def ask(self, doing: str, question: Question) -> Reply:
        """Put a question to every series. One with no fit or answer gets NaN and a note; if all do, raise an error."""
        notes = np.where(self.failed, "no fit", "").astype(object)
        replies: list[tuple[Array, Reply]] = []
        refusals: list[Error] = []
        # A bootstrap costs a thousand fits for each series, so its tasks are smaller than a part.
        most = _task_size(len(notes), 32, 512) if self.job.estimator.interval == "bootstrap" else None
        results = self.parts.each(
            doing, lambda i, series: partial(ask_part, self.job, self.solved[i], question, series), most
        )
        with closing(results):
            for number, found in results:
                for series, reply in found:
                    positions = self.parts.members[number][series]
                    if isinstance(reply, Error):
                        refusals.append(type(reply)(located(Message(reply), self.parts.locate)))
                        notes[positions] = str(refusals[-1])
                    else:
                        replies.append((positions, reply))
                if not replies and len(refusals) >= _ENOUGH_REFUSALS and len(set(map(str, refusals))) == 1:
                    break
        if not replies:
            raise refusals[0]
        replies.sort(key=lambda pair: (-len(pair[1].elements), pair[0][0]))
        places = {x: i for i, x in enumerate(dict.fromkeys(x for _, reply in replies for x in reply.elements))}
        values = np.full((len(notes), len(places), replies[0][1].values.shape[2]), np.nan)
        kinds = np.full(values.shape[:2], "", dtype=object)
        reword = cache(partial(located, locate=self.parts.locate))
        for positions, reply in replies:
            cells = np.ix_(positions, np.array([places[each] for each in reply.elements]))
            values[cells], kinds[cells], notes[positions] = reply.values, reply.kinds, list(map(reword, reply.notes))
        return Reply(list(places), values, kinds, notes)


def _located(detail: Detail, locate: Locate) -> Detail:
    if not (detail.notes or detail.remarks):
        return detail
    notes, remarks = (tuple(located(note, locate) for note in each) for each in (detail.notes, detail.remarks))
    return detail._replace(notes=notes, remarks=remarks)
