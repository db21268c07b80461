"""Put one question to every series of a part."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from thetahat.arrays import Array
from thetahat.batch.parts import Job, Part, at_work
from thetahat.batch.solving import Reopened, Solved
from thetahat.batch.stacking import Stacks, isolated
from thetahat.errors import Error
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.answer import Answer, answer
from thetahat.inference.intervals.interval import FIGURES, Interval, Intervals, figures_of
from thetahat.inference.questions import queries
from thetahat.inference.questions.question import Question as Asked
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model


@dataclass(frozen=True)
class Reply:
    """The answers of some series: `values` of shape (series, elements, columns), their `kinds`, and a note each."""

    elements: Sequence[Hashable]
    values: Array
    kinds: Array
    notes: Array

    @classmethod
    def of(cls, answers: Mapping[int, Interval | Intervals], count: int) -> Reply:
        """Gather the answers of some of so many series, by their positions."""
        first = next(iter(answers.values()))
        elements = list(first) if isinstance(first, Intervals) else range(np.size(first.estimate))
        values, kinds = (
            np.full((count, len(elements), len(FIGURES)), np.nan),
            np.full((count, len(elements)), "", object),
        )
        notes = np.full(count, "no fit", object)
        for i, each in answers.items():
            values[i], kinds[i], notes[i] = figures_of(each).T, each.kind, " ".join(each.notes)
        return cls(elements, values, kinds, notes)


Question = Callable[[Model, list[Solution]], Reply]


def _notes(solutions: list[Solution], answers: list[Answer], unusual: Array) -> list[list[str]]:
    """Return each series' notes. A pooled note that does not say which series it is about goes to the `unusual`."""
    own = [list(each.memo["bootstrap"].notes) if "bootstrap" in each.memo else [] for each in solutions]
    for note, series in (pair for each in answers for pair in each.about.items()):
        for i in series:
            own[i].append(note)
    placed = {note for each in own for note in each}
    rest = [note for each in answers for note in each.notes if note not in placed]
    return [list(dict.fromkeys(each + rest * bool(flag))) for each, flag in zip(own, unusual, strict=True)]


@dataclass(frozen=True)
class BatchQuery:
    """A question for a stack of series."""

    asked: Asked

    @property
    def reads_rows(self) -> bool:
        """An effect is a mean over a series' own table of rows, which a stack does not have."""
        return "effect" in self.asked.queries

    def __call__(self, model: Model, solutions: list[Solution]) -> Reply:
        posed = queries.posed(model, solutions, self.asked)
        answers = [self.asked.answered(partial(answer, model, solutions, each)) for each in posed.quantities]
        values = np.concatenate([np.stack([getattr(x, name) for name in FIGURES], axis=2) for x in answers], axis=1)
        by_wald = [np.zeros(x.se.shape, bool) if x.by_wald is None else x.by_wald for x in answers]
        kinds = np.concatenate([np.where(flags, "wald", x.kind) for flags, x in zip(by_wald, answers, strict=True)], 1)
        unusual = ~np.isfinite(values).all((1, 2)) | np.concatenate(by_wald, axis=1).any(1) | (len(solutions) == 1)
        pairs = zip(_notes(solutions, answers, unusual), map(posed.meanings, solutions), strict=True)
        texts = [" ".join((*own, *meaning)) for own, meaning in pairs]
        return Reply(posed.labels or range(posed.quantities[0].size), values, kinds, np.array(texts, object))


def standard_errors(model: Model, solutions: list[Solution]) -> Reply:
    errors = np.array([uncertainty.standard_errors(each) for each in solutions])
    blank = np.full(len(errors), "", object)
    return Reply(solutions[0].names, errors[:, :, None], np.full(errors.shape, "bootstrap"), blank)


def ask_part(
    job: Job, solved: Solved, question: Question, asked: Array, part: Part
) -> list[tuple[Array, Reply | Error]]:
    """Return the replies of the `asked` series that have a fit."""
    with at_work(job.families):
        reopened = Reopened(Stacks(part, job), solved)
        fitted = asked[~solved.having("failed")[asked]]

        def reply(series: Array) -> Reply:
            return question(*reopened.solutions(series))

        apart = any(getattr(each, "learns_from_rows", False) for each in reopened.stacks.spec.inputs)
        apart |= isinstance(question, BatchQuery) and question.reads_rows
        numbers = fitted if apart else solved.stack[fitted]
        stacks = (fitted[numbers == number] for number in np.unique(numbers))
        return [each for stack in stacks for each in isolated(reply, stack)]
