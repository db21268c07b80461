"""One model, fitted by several methods."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from thetahat.errors import Error, NotApplicableError
from thetahat.inference.questions.question import Question
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.results.base import Queried
from thetahat.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.output.answers import Answers
    from thetahat.output.page import Page
    from thetahat.output.report.document import Document


def _status(error: Error) -> str:
    return "not_applicable" if isinstance(error, NotApplicableError) else "failed"


class Comparison(Queried["pd.DataFrame"], Mapping[str, Fit]):
    """A mapping from method to `Fit`. `failures` holds the error of each method that failed or does not apply.

    Every method answers a query, in a data frame with the columns that `Fits` gives.
    """

    def __init__(self, outcomes: Mapping[str, Fit | Error], truth: Mapping[str, float]) -> None:
        self.methods = tuple(outcomes)
        self._fits = {name: each for name, each in outcomes.items() if isinstance(each, Fit)}
        self.failures = MappingProxyType({name: each for name, each in outcomes.items() if isinstance(each, Error)})
        self.truth = MappingProxyType(dict(truth))

    def __getitem__(self, method: str) -> Fit:
        if method in self.failures:
            raise KeyError(f"{method} gave no fit: {self.failures[method]}")
        return self._fits[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def _outcomes(self) -> dict[str, Solution | str]:
        reasons = {name: message("{}: {}", _status(x).replace("_", " "), x) for name, x in self.failures.items()}
        return {name: reasons.get(name) or self[name].solution for name in self.methods}

    def summary(self) -> pd.DataFrame:
        """A row for each method and for the truth: the estimates, their `_se`, `loglik`, `status` and `note`."""
        import pandas as pd

        rows: dict[str, dict[str, Any]] = {}
        for name in self.methods:
            if name in self.failures:
                rows[name] = {"status": _status(self.failures[name]), "note": str(self.failures[name])}
            else:
                fit = self[name]
                errors = {f"{key}_se": value for key, value in fit.se.items()}
                rows[name] = {"loglik": fit.loglik, "status": fit.status, "note": " ".join(fit.notes)}
                rows[name] |= errors | fit.params
        if self.truth:
            rows["truth"] = dict(self.truth)
        names = [key for fit in self.values() for key in fit.params]
        columns = dict.fromkeys([*names, *(f"{key}_se" for key in names), "loglik", "status", "note"])
        return pd.DataFrame(list(rows.values()), pd.Index(rows, name="method"), list(columns))

    table = property(summary)

    def _query(self, asked: Question) -> pd.DataFrame:
        import pandas as pd

        frames = {}
        for name, fit in self.items():
            answer = fit._query(asked)
            parts = list(answer.values()) if isinstance(answer, Mapping) else [answer]
            kinds = [each.kind for each in parts] if parts[1:] else parts[0].kind
            notes = [" ".join(each.notes) for each in parts] if parts[1:] else " ".join(parts[0].notes)
            frames[name] = answer.to_frame().assign(kind=kinds, note=notes)
        table = pd.concat(frames, names=["method"])
        is_single = len(table) == len(frames) and table.index.names[-1] is None
        return table.droplevel(-1) if is_single else table

    def plot(
        self,
        kind: str | None = None,
        *,
        truth: Mapping[str, float] | None = None,
        ax: Any = None,
        level: float = 0.95,
        interval: str | None = None,
    ) -> Figure:
        """A Matplotlib figure with every method in it; with no kind, the overview that suits the model."""
        from thetahat.output.plots import comparison_sheet, draw

        solutions = {name: fit.solution for name, fit in self.items()}
        return draw(comparison_sheet(solutions, kind, self.truth if truth is None else truth, level, interval), ax)

    def _respondents(self) -> tuple[dict[str, Any], str]:
        return dict(self), ""

    def _document(self, answers: Answers) -> Document:
        from thetahat.output.report import report_comparison

        return report_comparison(self._outcomes(), dict(answers.questions.truth or self.truth), answers)

    def _contents(self) -> dict[str, Any]:
        from thetahat.output.store import outcomes_record

        outcomes = {name: self.failures.get(name) or self[name].solution for name in self.methods}
        return {"kind": "comparison", "truth": self.truth, **outcomes_record(outcomes)}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """What `--json` prints: the record of each method, by its name."""
        return {name: self._record(name) | ({"truth": dict(self.truth)} if self.truth else {}) for name in self.methods}

    def _record(self, method: str) -> dict[str, Any]:
        if method not in self.failures:
            return self[method].to_dict()
        error, size = self.failures[method], next(iter(self.values())).n
        empty = {"params": {}, "se": {}, "loglik": math.nan}
        return {"method": method, "status": _status(error), "n": size, **empty, "reason": str(error)}

    def page(self) -> Page:
        from thetahat.output.text import comparison_page

        return comparison_page(self._outcomes(), self.truth)
