"""The candidates of a ranking, as one model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from thetahat.inference.averaging import averaged
from thetahat.inference.intervals.interval import Interval
from thetahat.inference.questions.question import Question
from thetahat.results.base import Queried

if TYPE_CHECKING:
    from thetahat.model.reading.functions import PythonFunction
    from thetahat.output.answers import Answers
    from thetahat.output.grid import Grid
    from thetahat.output.report.document import Document
    from thetahat.results.ranking import Ranking


@dataclass(frozen=True, eq=False, repr=False)
class Average(Queried[Interval]):
    """Answers every query, averaged over the candidates by their weights. It prints and saves as its `ranking`."""

    ranking: Ranking
    _names = ()

    @property
    def weights(self) -> dict[str, float]:
        return self.ranking.weights

    @property
    def notes(self) -> tuple[str, ...]:
        return self.ranking.notes

    def _query(self, asked: Question) -> Any:
        return averaged(list(self.ranking.solutions.values()), self.weights, asked)

    def __reduce__(self) -> tuple[Any, ...]:
        return Average, (self.ranking,)

    def _functions(self) -> Iterable[PythonFunction]:
        return self.ranking._functions()

    def _contents(self) -> dict[str, Any]:
        return self.ranking._contents()

    def _document(self, answers: Answers) -> Document:
        return self.ranking._document(answers)

    def to_dict(self) -> dict[str, Any]:
        return self.ranking.to_dict()

    def page(self) -> Grid:
        return self.ranking.page()
