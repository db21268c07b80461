"""The candidates of a ranking, as one model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from thetahat.errors import NotApplicableError
from thetahat.inference.intervals.interval import FIGURES
from thetahat.inference.questions.question import Question
from thetahat.results.base import Queried

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.model.reading.functions import PythonFunction
    from thetahat.output.answers import Answers, Questions
    from thetahat.output.grid import Grid
    from thetahat.output.page import Page
    from thetahat.output.report.document import Document
    from thetahat.results.candidates import Rankings
    from thetahat.results.ranking import Ranking


@dataclass(frozen=True, eq=False, repr=False)
class Average(Queried[Any]):
    """Answers every query, averaged over the candidates by their weights. It prints and saves as its `ranking`."""

    ranking: Ranking | Rankings
    _names = ()

    @property
    def table(self) -> pd.DataFrame:
        """The ranking's table, with each candidate's weight."""
        return self.ranking.table

    @property
    def notes(self) -> tuple[str, ...]:
        """The ranking's notes."""
        return self.ranking.notes

    @property
    def _is_grouped(self) -> bool:
        return self.ranking._is_grouped

    def _query(self, asked: Question) -> Any:
        return self.ranking._averaged(asked)

    def predict(self, new_data: Any, *, level: float = 0.95) -> pd.DataFrame:
        """The averaged mean for each row of covariates, with its interval."""
        from thetahat.inference.questions.covariates import as_rows

        rows, used = as_rows(new_data).to_frame(), self.ranking._columns
        found = self.expect(level=level, kind="wald", at={name: rows[name].tolist() for name in rows if name in used})
        return found if self._is_grouped else found.to_frame()[list(FIGURES)].reset_index(drop=True)

    def _answer(self, asked: Questions) -> Answers:
        if asked.gof or asked.anova or asked.predicts or asked.states:
            raise NotApplicableError(
                "here an average answers only queries; tests and tables of rows are for one candidate"
            )
        return replace(super()._answer(asked), is_averaged=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Average, (self.ranking,)

    def _functions(self) -> Iterable[PythonFunction]:
        return self.ranking._functions()

    def _contents(self) -> dict[str, Any]:
        return self.ranking._contents()

    def _document(self, answers: Answers) -> Document:
        return self.ranking._document(answers)

    def plot(self, ax: Any = None) -> Figure:
        return self.ranking.plot(ax=ax)

    def to_dict(self) -> dict[str, Any]:
        return self.ranking.to_dict()

    def page(self) -> Grid | Page:
        return self.ranking.page()
