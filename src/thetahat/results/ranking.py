"""Several models, fitted to the same data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from thetahat.errors import Error, printable, unknown
from thetahat.inference.assessment.ranking import Standing, notes_of, standings
from thetahat.inference.averaging import averaged
from thetahat.inference.intervals.interval import Interval, Intervals
from thetahat.inference.questions.question import Question
from thetahat.inference.solution import Solution
from thetahat.messages import Message
from thetahat.results.average import Average
from thetahat.results.base import Result
from thetahat.results.fit import Fit

if TYPE_CHECKING:
    from collections.abc import Iterable

    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.model.reading.functions import PythonFunction
    from thetahat.output.answers import Answers
    from thetahat.output.grid import Grid
    from thetahat.output.report.document import Document


class Ranking(Result, Sequence[Fit]):
    """The fits, best first by AICc, by place or by name. `failures` holds the reason for each that gave none."""

    def __init__(
        self, solutions: Mapping[str, Solution], failures: Mapping[str, Error | str], notes: Sequence[str] = ()
    ) -> None:
        self._standings = standings(solutions)
        self.solutions = MappingProxyType({each.name: solutions[each.name] for each in self._standings})
        self.names = tuple(self.solutions)
        self.failures = MappingProxyType({name: printable(str(reason)) for name, reason in failures.items()})
        self._general_notes = tuple(notes)
        self._outcomes: dict[str, Solution | str] = {**self.solutions, **{k: Message(x) for k, x in failures.items()}}
        self._fits = tuple(map(Fit, self.solutions.values()))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._fits[key]
        if key in self.failures:
            raise KeyError(f"{key} gave no fit: {self.failures[key]}")
        if key not in self.solutions:
            raise KeyError(unknown("candidate", key, self.names))
        return self._fits[self.names.index(key)]

    def __len__(self) -> int:
        return len(self._fits)

    def __contains__(self, item: object) -> bool:
        return item in self.names or item in self._fits

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What holds for the whole ranking, and then the candidates' own notes, each after the names that have it."""
        return notes_of(self.solutions, self._general_notes)

    @property
    def best(self) -> Fit:
        """The fit with the least AICc, after any penalty."""
        return self._fits[0]

    @property
    def weights(self) -> dict[str, float]:
        """Akaike's weights by name. They sum to 1; a fit that reduces to a simpler candidate has none."""
        return {each.name: each.weight for each in self._standings}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each fit, best first."""
        import pandas as pd

        return pd.DataFrame(map(Standing.row, self._standings)).set_index("family")

    def average(self) -> Average:
        """Return the candidates as one model, which answers every query by their weights."""
        return Average(self)

    @property
    def _columns(self) -> set[str]:
        return {name for each in self.solutions.values() for name in each.model.spec.columns}

    def _averaged(self, asked: Question) -> Interval | Intervals:
        return averaged(list(self.solutions.values()), self.weights, asked)

    def plot(self, ax: Any = None) -> Figure:
        """The data against the leading fits."""
        from thetahat.output.plots import draw, ranking_sheet

        distinct = {each.name: self.solutions[each.name] for each in self._standings if not each.same_as}
        return draw(ranking_sheet(distinct), ax)

    def _functions(self) -> Iterable[PythonFunction]:
        return (x for each in self for x in each._functions())

    def _respondents(self) -> tuple[dict[str, Any], str]:
        return {"": self.best}, self.names[0]

    def _document(self, answers: Answers) -> Document:
        from thetahat.output.report import report_ranking

        return report_ranking(self._outcomes, self.notes, answers)

    def _contents(self) -> dict[str, Any]:
        from thetahat.output.store import outcomes_record

        return {"kind": "ranking", "notes": self._general_notes, **outcomes_record(self._outcomes)}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        rows = [
            {**each.row(), "params": fit.params, "notes": list(fit.notes)}
            for each, fit in zip(self._standings, self, strict=True)
        ]
        return {
            "best": self.names[0],
            "n": self.best.n,
            "ranking": rows,
            "failures": dict(self.failures),
            "notes": list(self.notes),
        }

    def page(self) -> Grid:
        from thetahat.output.tables import ranking_grid

        return ranking_grid(self._outcomes, self.notes)
