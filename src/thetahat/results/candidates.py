"""Several methods or several models, each fitted to many series."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch import tabulating
from thetahat.batch.asking import Reply
from thetahat.errors import Error, ModelError, printable
from thetahat.inference.assessment.ranking import Standing, standings_by_series
from thetahat.inference.questions.question import Question
from thetahat.inference.solution import Solution
from thetahat.messages import Message, message
from thetahat.progress import task
from thetahat.results.average import Average
from thetahat.results.comparison import Comparison
from thetahat.results.fit import Fit
from thetahat.results.fits import Fits, Grouped, Member
from thetahat.results.ranking import Ranking

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.output.answers import Answers
    from thetahat.output.page import Page
    from thetahat.output.plots.canvas import Sheet
    from thetahat.output.report.document import Document


class _Candidates(Grouped[Member]):
    """A mapping from each series that some candidate fits to its result. `fits` has each candidate's `Fits` by name.

    The queries are those of `Fits`. Every method of a comparison answers them, and each series' best candidate.
    """

    _NOUN: str  # What the tables call a candidate.

    def __init__(self, fits: Mapping[str, Fits], notes: Sequence[str]) -> None:
        self.fits = MappingProxyType(dict(fits))
        self._batches = {name: each.batch for name, each in fits.items()}
        first = next(iter(self._batches.values()))
        self._labels, self._names = first.labels, first.names
        own = (note for each in fits.values() for note in each.notes)
        self.notes = tuple(map(printable, dict.fromkeys([*notes, *own])))

    @property
    @abstractmethod
    def _fitted(self) -> Array: ...

    @abstractmethod
    def _result(self, position: int) -> Member: ...

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame: ...

    @abstractmethod
    def _answering(self) -> list[tuple[int, str]]:
        """The series and the candidate of each answer to a query."""

    def _query(self, asked: Question) -> pd.DataFrame:
        import pandas as pd

        series, names = zip(*self._answering(), strict=True)
        answers = {name: self.fits[name]._query(asked) for name in dict.fromkeys(names)}
        stacked, count, keys = pd.concat(answers.values()), len(self._labels), len(self._labels.names)
        width, firsts = len(stacked) // (count * len(answers)), {name: i * count for i, name in enumerate(answers)}
        blocks = np.array([firsts[name] for name in names]) + series
        table = stacked.take((blocks[:, None] * width + np.arange(width)).ravel())
        index = tabulating.with_level(self._labels, np.repeat(series, width), self._NOUN, np.repeat(names, width))
        levels = [index.get_level_values(i) for i in range(keys + 1)]
        levels += [table.index.get_level_values(i) for i in range(keys, table.index.nlevels)]
        return table.set_axis(pd.MultiIndex.from_arrays(levels))

    def _contents(self) -> dict[str, Any]:
        from thetahat.batch.saving import batch_record

        return {"batches": {name: batch_record(each) for name, each in self._batches.items()}}

    @property
    def _examples(self) -> dict[str, Solution]:
        return {name: batch.example() for name, batch in self._batches.items()}

    def _reason(self, position: int) -> str:
        name, batch = next(iter(self._batches.items()))
        return message("nothing could be fitted; for {}: {}", name, batch.error(position) or "the series is too short")

    @property
    def failures(self) -> dict[Any, str]:
        """The reason for each series that nothing could fit."""
        return {self._labels.label(i): self._reason(i) for i in np.flatnonzero(~self._fitted).tolist()}

    def __getitem__(self, label: Any) -> Member:
        if not self._fitted[position := self._labels.position(label)]:
            raise KeyError(f"in {label!r}, {self._reason(position)}")
        return self._result(position)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels.index[self._fitted])

    def __len__(self) -> int:
        return int(self._fitted.sum())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: the rows of the table."""
        rows = self.table.reset_index().to_dict("records")
        return {"by": list(self._labels.names), "notes": list(self.notes), "rows": rows}


class Comparisons(_Candidates[Comparison]):
    """A `Comparison` for each series. `refusals` holds the error of each method that does not apply to the model."""

    _NOUN = "method"

    def __init__(self, outcomes: Mapping[str, Fits | Error], truth: Mapping[str, float]) -> None:
        self.methods, self.truth = tuple(outcomes), MappingProxyType(dict(truth))
        self.refusals = MappingProxyType({name: each for name, each in outcomes.items() if isinstance(each, Error)})
        notes = [message("({}) {}", name, error) for name, error in self.refusals.items()]
        super().__init__({name: each for name, each in outcomes.items() if isinstance(each, Fits)}, notes)

    @cached_property
    def _fitted(self) -> Array:
        return ~np.logical_and.reduce([each.failed for each in self._batches.values()])

    def _result(self, position: int) -> Comparison:
        own = {name: each.error(position) or Fit(each.solution(position)) for name, each in self._batches.items()}
        return Comparison({name: own.get(name) or self.refusals[name] for name in self.methods}, self.truth)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each series and method, with the columns of `Fits.table`."""
        import pandas as pd

        tables = [each.table for each in self.fits.values()]
        series, methods = np.divmod(np.arange(len(self._labels) * len(tables)), len(tables))
        table = pd.concat(tables, ignore_index=True)[list(max(tables, key=lambda each: each.shape[1]))]
        index = tabulating.with_level(self._labels, series, self._NOUN, np.array(list(self.fits))[methods])
        return table.take(series + methods * len(self._labels)).set_axis(index)

    def page(self) -> Page:
        from thetahat.batch.display import methods_page

        return methods_page(self._batches, self.truth, self.notes)

    def _answering(self) -> list[tuple[int, str]]:
        return [(position, name) for position in range(len(self._labels)) for name in self.fits]

    def _sheet(self, truth: Mapping[str, float] | None) -> Sheet:
        from thetahat.output.plots.groups import methods_sheet

        return methods_sheet({name: each.params for name, each in self.fits.items()}, truth or self.truth)

    def _document(self, answers: Answers) -> Document:
        from thetahat.output.report import report_comparisons

        sheet = self._sheet(answers.questions.truth)
        return report_comparisons(self.page(), self.table, sheet, self._examples, answers)

    def _contents(self) -> dict[str, Any]:
        from thetahat.output.store import failure_record

        refusals = {name: failure_record(each) for name, each in self.refusals.items()}
        own = {"kind": "comparisons", "methods": self.methods, "refusals": refusals, "truth": self.truth}
        return own | super()._contents()


class Rankings(_Candidates[Ranking]):
    """A `Ranking` for each series. With `chosen_by_user`, the table also lists the candidates that gave no fit."""

    _NOUN = "family"

    def __init__(self, fits: Mapping[str, Fits], notes: Sequence[str], chosen_by_user: bool) -> None:
        super().__init__(fits, notes)
        self._lists_failures = chosen_by_user

    @cached_property
    def _standings(self) -> list[list[Standing]]:
        return standings_by_series({name: each.estimates for name, each in self._batches.items()})

    @cached_property
    def _fitted(self) -> Array:
        return np.array(list(map(bool, self._standings)))

    def _failures_in(self, position: int) -> dict[str, str]:
        ranked = {each.name for each in self._standings[position]}
        return {
            name: Message(batch.error(position) or "there are too few observations for AICc")
            for name, batch in self._batches.items()
            if name not in ranked and self._lists_failures
        }

    def _result(self, position: int) -> Ranking:
        solutions = {each.name: self._batches[each.name].solution(position) for each in self._standings[position]}
        return Ranking(solutions, self._failures_in(position), next(iter(solutions.values())).model.notes)

    def _frame(self, rows: list[dict[str, Any]], index: pd.Index) -> pd.DataFrame:
        import pandas as pd

        columns = list(next(each for own in self._standings for each in own).row())
        table = pd.DataFrame(rows, columns=[name for name in columns if any(name in row for row in rows)])
        return tabulating.frame(index, {name: column.to_numpy() for name, column in table.items()})

    def _failed_row(self, position: int) -> dict[str, Any]:
        return {"family": "", "status": "failed", "note": self._reason(position)}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each series and candidate, best first, with the columns of `Ranking.table`."""
        series, rows = [], []
        for i, own in enumerate(self._standings):
            failed = [{"family": name, "status": "failed", "note": why} for name, why in self._failures_in(i).items()]
            found = [*map(Standing.row, own), *failed] or [self._failed_row(i)]
            series += [i] * len(found)
            rows += found
        names = [row.pop("family") for row in rows]
        return self._frame(rows, tabulating.with_level(self._labels, np.array(series), "family", names))

    @property
    def best(self) -> pd.DataFrame:
        """A row for each series: its best `family`, and that one's figures."""
        rows = [own[0].row() if own else self._failed_row(i) for i, own in enumerate(self._standings)]
        return self._frame(rows, self._labels.index)

    def page(self) -> Page:
        from thetahat.batch.display import standings_page

        return standings_page(self._labels, self._standings, self._reason, self.notes)

    def _answering(self) -> list[tuple[int, str]]:
        return [(position, own[0].name) for position, own in enumerate(self._standings) if own]

    def _query(self, asked: Question) -> pd.DataFrame:
        if asked.name == "interval" and not asked.queries:
            raise ModelError(message("the best candidates share no parameters, so {level} and {kind} need a query"))
        return super()._query(asked)

    def average(self) -> Average:
        """Return each series' candidates as one model, which answers every query by their weights."""
        return Average(self)

    @property
    def _columns(self) -> set[str]:
        return self[next(iter(self))]._columns

    def _averaged(self, asked: Question) -> pd.DataFrame:
        answers = {}
        with task("Averaging", len(self)) as advance:
            for position in np.flatnonzero(self._fitted).tolist():
                answers[position] = self._result(position)._averaged(asked)
                advance(1)
        return tabulating.answers_frame(self._labels, Reply.of(answers, len(self._labels)), asked)

    def _sheet(self, truth: Mapping[str, float] | None) -> Sheet:
        from thetahat.output.plots.groups import winners_sheet

        if truth:
            raise ModelError(message("{truth} has no place in a plot or report of rankings, which show no parameters"))
        return winners_sheet([name for _, name in self._answering()])

    def _document(self, answers: Answers) -> Document:
        from thetahat.output.report import report_rankings

        return report_rankings(self.page(), self.best, self._sheet(answers.questions.truth), self._examples, answers)

    def _contents(self) -> dict[str, Any]:
        return {"kind": "rankings", "notes": self.notes, "chosen_by_user": self._lists_failures} | super()._contents()
