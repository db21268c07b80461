"""One model, fitted to many series."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from thetahat.batch import tabulating
from thetahat.batch.asking import BatchQuery
from thetahat.batch.batch import Batch
from thetahat.errors import Error, FitError, NotApplicableError
from thetahat.inference.questions.question import Question
from thetahat.inference.solution import Solution
from thetahat.model.reading.functions import PythonFunction
from thetahat.progress import task
from thetahat.results.base import Queried
from thetahat.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.output.answers import Answers
    from thetahat.output.page import Page
    from thetahat.output.plots.canvas import Sheet
    from thetahat.output.report.document import Document

Member = TypeVar("Member")


class FailedFit(Fit):
    """A series that has no estimate. Its `params` are NaN, and any question to it raises the reason."""

    # Plain attributes take the place of the properties, which would ask the solution.
    status, method, n, notes = "failed", "", 0.0, tuple[str, ...]()
    loglik = aic = bic = math.nan
    reason: str
    _parameters: tuple[str, ...]

    def __init__(self, error: Error, method: str, names: tuple[str, ...], n: float) -> None:
        vars(self).update(reason=str(error), notes=(str(error),), method=method, n=n, _parameters=names)

    @property
    def solution(self) -> Solution:
        raise FitError(f"this series has no fit: {self.reason}")

    @property
    def params(self) -> dict[str, float]:
        return dict.fromkeys(self._parameters, math.nan)

    se = params

    def __repr__(self) -> str:
        return f"No fit by {self.method}, status: failed; {self.reason!r}"

    def _repr_html_(self) -> str:
        from thetahat.output.grid import escaped

        return f"<p>{escaped(repr(self))}</p>"


class Grouped(Queried["pd.DataFrame"], Mapping[Any, Member]):
    """A mapping from the label of each series to its result."""

    _is_grouped = True

    @abstractmethod
    def _sheet(self, truth: Mapping[str, float] | None) -> Sheet: ...

    def plot(self, kind: None = None, *, truth: Mapping[str, float] | None = None, ax: Any = None) -> Figure:
        """Plot the results across the series. For the other kinds, plot one series: `result[label].plot(kind)`."""
        from thetahat.output.plots import draw

        if kind is not None:
            raise NotApplicableError(f"a kind of plot is for one group; take it first: result[label].plot({kind!r})")
        return draw(self._sheet(truth), ax)


class Fits(Grouped[Fit]):
    """A mapping from each series' label to its `Fit`, which is built when it is asked for.

    The queries are those of a `Fit`. Each gives a data frame of `estimate`, `se`, `lower`, `upper`, `kind` and `note`,
    with a row for each series, and for each value if the argument is an array. A series that failed has NaN there.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self._names = batch, batch.names

    def __getitem__(self, label: Any) -> Fit:
        batch, position = self.batch, self.batch.labels.position(label)
        if error := batch.error(position):
            return FailedFit(error, self.method, batch.names, batch.size(position))
        return Fit(batch.solution(position))

    def __contains__(self, label: object) -> bool:
        return label in self.batch.labels

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batch.labels.index)

    def __len__(self) -> int:
        return len(self.batch.labels)

    @property
    def method(self) -> str:
        """The name of the method, such as "mle"."""
        return self.batch.job.method

    @property
    def model(self) -> str:
        """The model as it was read, with the user's priors if the method used them."""
        return "\n".join(self.batch.lines)

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self.batch.job.options.seed

    @property
    def notes(self) -> tuple[str, ...]:
        """What holds for the whole batch. The table has each series' own."""
        return self.batch.notes

    @property
    def table(self) -> pd.DataFrame:
        """A row for each series: the estimates, their `_se`, `n`, `loglik`, `status`, `reason` and `note`.

        A posterior adds its worst `rhat`, `ess_bulk` and `ess_tail`, and its `sampler`. For a method whose errors come
        from the bootstrap, the first use runs it; `params` does not.
        """
        batch = self.batch
        ours = tabulating.errors(batch) | tabulating.figures(batch)
        return tabulating.frame(batch.labels.index, ours, tabulating.estimates(batch))

    def summary(self, *, robust: bool | str = False, cluster: str | Iterable[str] | None = None) -> pd.DataFrame:
        """The same as `table`; or, with `robust` or `cluster`, every series' `Fit.summary` under its label."""
        if not (robust or cluster):
            return self.table
        return self._of_each("Summarising", lambda fit: fit.summary(robust=robust, cluster=cluster))

    @property
    def params(self) -> pd.DataFrame:
        """The estimates alone."""
        return tabulating.frame(self.batch.labels.index, {}, tabulating.estimates(self.batch))

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, or posterior standard deviations, under the parameters' names."""
        errors = dict(zip(self.batch.names, self.batch.errors.T, strict=True))
        return tabulating.frame(self.batch.labels.index, {}, errors)

    @property
    def failures(self) -> dict[Any, str]:
        """The reason for each series that has no estimate."""
        batch, failed = self.batch, np.flatnonzero(self.batch.failed).tolist()
        return {label: batch.detail(i).notes[0] for label, i in zip(batch.labels.index[failed], failed, strict=True)}

    def _query(self, asked: Question) -> pd.DataFrame:
        return tabulating.answers_frame(self.batch.labels, self.batch.ask("Querying", BatchQuery(asked)), asked)

    def _of_each(self, doing: str, respond: Callable[[Fit], Any]) -> Any:
        """Join the tables of all the series that have a fit, under their labels."""
        import pandas as pd

        fitted = [label for label, failed in zip(self, self.batch.failed, strict=True) if not failed]
        if not fitted:
            raise NotApplicableError("no series has a fit; see failures")
        frames = {}
        with task(doing, len(fitted)) as advance:
            for label in fitted:
                frames[label] = respond(self[label])
                advance(1)
        joined = pd.concat(frames, names=list(self.batch.labels.names))
        return joined if joined.index.names[-1] else joined.droplevel(-1)

    def states(self, ahead: int = 0, *, level: float = 0.95) -> pd.DataFrame:
        """The `Fit.states` of every series that has a fit, under its label."""
        return self._of_each("Smoothing", lambda fit: fit.states(ahead, level=level))

    def predict(
        self, new_data: Any = None, kind: str = "mean", *, level: float = 0.95, of: str | None = None
    ) -> pd.DataFrame:
        """The `Fit.predict` of every series, under its label: for its own rows, or for all those of `new_data`."""
        return self._of_each("Predicting", lambda fit: fit.predict(new_data, kind, level=level, of=of))

    def residuals(self, kind: str = "quantile", *, response: str | None = None) -> pd.Series:
        """The `Fit.residuals` of every series, under its label."""
        import pandas as pd

        return self._of_each("Residuals", lambda fit: pd.Series(fit.residuals(kind, response=response), name=kind))

    def anova(self) -> pd.DataFrame:
        """The `Fit.anova` of every series, under its label."""
        return self._of_each("Testing", Fit.anova)

    def to_xarray(self, table: pd.DataFrame | None = None) -> Any:
        """`table`, or the answer to a query, as an xarray Dataset on the grid that was fitted."""
        return tabulating.as_grid(self.batch.labels, self.table if table is None else table)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Each of its `groups` has the `label`, `params`, `se` and the table's other figures."""
        batch, figures = self.batch, tabulating.figures(self.batch)
        others = zip(*(each.tolist() for each in figures.values()), strict=True)
        rows = zip(self, batch.by_name("estimate").tolist(), batch.errors.tolist(), others, batch.failed, strict=True)
        groups = [
            {
                "label": dict(zip(batch.labels.names, label if isinstance(label, tuple) else [label], strict=True)),
                "params": {} if failed else dict(zip(batch.names, found, strict=True)),
                "se": {} if failed else dict(zip(batch.names, errors, strict=True)),
                **dict(zip(figures, rest, strict=True)),
            }
            for label, found, errors, rest, failed in rows
        ]
        about = {"method": self.method, "model": self.model, "by": list(batch.labels.names), "seed": self.seed}
        return about | {"notes": list(self.notes), "groups": groups}

    def _functions(self) -> tuple[PythonFunction, ...]:
        return self.batch.job.source.functions

    def _contents(self) -> dict[str, Any]:
        from thetahat.batch.saving import batch_record

        return {"kind": "batch", **batch_record(self.batch)}

    def _document(self, answers: Answers) -> Document:
        from thetahat.output.report import report_batch

        sheet = self._sheet(answers.questions.truth)
        return report_batch(self.page(), self.table, sheet, self.batch.example(), self.notes, answers)

    def _sheet(self, truth: Mapping[str, float] | None) -> Sheet:
        from thetahat.output.plots.groups import estimates_sheet

        return estimates_sheet(self.table, self._names, truth)

    def page(self) -> Page:
        from thetahat.batch.display import batch_page

        return batch_page(self.batch)
