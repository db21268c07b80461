"""Several methods or several models, each fitted to many series."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from thetahat.arrays import Array
from thetahat.batch import tabulating
from thetahat.errors import Error
from thetahat.inference.assessment.ranking import Standing, standings_by_series
from thetahat.inference.solution import Solution
from thetahat.results.comparison import Comparison
from thetahat.results.fit import At, Fit
from thetahat.results.fits import Fits
from thetahat.results.ranking import Ranking
from thetahat.results.reportable import Reportable

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from thetahat.output.page import Page
    from thetahat.output.plots.canvas import Sheet
    from thetahat.output.report import Asked

Result = TypeVar("Result")


class _Rivals(Reportable, Mapping[Any, Result]):
    """A mapping from each series that some rival could fit to its result. `fits` has each rival's `Fits` by name.

    The queries are those of `Fits`. Every method of a comparison answers them, and each series' best candidate.
    """

    _RIVAL: str  # What the tables call one.

    def __init__(self, fits: Mapping[str, Fits], notes: Sequence[str]) -> None:
        self.fits = MappingProxyType(dict(fits))
        self._batches = {name: each.batch for name, each in fits.items()}
        self._labels = next(iter(self._batches.values())).labels
        self.notes = tuple(dict.fromkeys([*notes, *(note for each in fits.values() for note in each.notes)]))

    @property
    @abstractmethod
    def _fitted(self) -> Array: ...

    @abstractmethod
    def _result(self, position: int) -> Result: ...

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame: ...

    @abstractmethod
    def page(self) -> Page: ...

    @abstractmethod
    def _answering(self) -> list[tuple[int, str]]:
        """The series and the rival of each answer to a query."""

    def _ask(self, question: str, *arguments: Any, **keywords: Any) -> pd.DataFrame:
        import pandas as pd

        series, rivals = zip(*self._answering(), strict=True)
        answers = {name: getattr(self.fits[name], question)(*arguments, **keywords) for name in dict.fromkeys(rivals)}
        stacked, count, keys = pd.concat(answers.values()), len(self._labels), len(self._labels.names)
        width, firsts = len(stacked) // (count * len(answers)), {name: i * count for i, name in enumerate(answers)}
        blocks = np.array([firsts[name] for name in rivals]) + series
        table = stacked.take((blocks[:, None] * width + np.arange(width)).ravel())
        index = tabulating.with_level(self._labels, np.repeat(series, width), self._RIVAL, np.repeat(rivals, width))
        levels = [index.get_level_values(i) for i in range(keys + 1)]
        levels += [table.index.get_level_values(i) for i in range(keys, table.index.nlevels)]
        return table.set_axis(pd.MultiIndex.from_arrays(levels))

    def quantile(self, p: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None) -> pd.DataFrame:
        return self._ask("quantile", p, level=level, kind=kind, at=at)

    def return_level(
        self, period: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None
    ) -> pd.DataFrame:
        return self._ask("return_level", period, level=level, kind=kind, at=at)

    def cdf(self, x: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None) -> pd.DataFrame:
        return self._ask("cdf", x, level=level, kind=kind, at=at)

    def sf(self, x: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None) -> pd.DataFrame:
        return self._ask("sf", x, level=level, kind=kind, at=at)

    def expect(
        self, expression: str = "x", *, level: float = 0.95, kind: str | None = None, at: At = None
    ) -> pd.DataFrame:
        return self._ask("expect", expression, level=level, kind=kind, at=at)

    def _saved(self, kind: str, path: str | PathLike[str], **more: Any) -> Path:
        from thetahat.batch.saving import batch_record
        from thetahat.output.archive import write_archive

        batches = {name: batch_record(each) for name, each in self._batches.items()}
        return write_archive({"kind": kind, "batches": batches, **more}, path)

    @property
    def _examples(self) -> dict[str, Solution]:
        return {name: batch.example() for name, batch in self._batches.items()}

    def _reason(self, position: int) -> str:
        name, batch = next(iter(self._batches.items()))
        return f"nothing could be fitted; for {name}: {batch.error(position) or 'the series is too short'}"

    @property
    def failures(self) -> dict[Any, str]:
        """The reason for each series that nothing could fit."""
        return {self._labels.label(i): self._reason(i) for i in np.flatnonzero(~self._fitted).tolist()}

    def __getitem__(self, label: Any) -> Result:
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

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()


class Comparisons(_Rivals[Comparison]):
    """A `Comparison` for each series. `refusals` holds the error of each method that does not apply to the model."""

    _RIVAL = "method"

    def __init__(self, outcomes: Mapping[str, Fits | Error], truth: Mapping[str, float]) -> None:
        self.methods, self.truth = tuple(outcomes), MappingProxyType(dict(truth))
        self.refusals = MappingProxyType({name: each for name, each in outcomes.items() if isinstance(each, Error)})
        notes = [f"({name}) {error}" for name, error in self.refusals.items()]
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
        index = tabulating.with_level(self._labels, series, self._RIVAL, np.array(list(self.fits))[methods])
        return table.take(series + methods * len(self._labels)).set_axis(index)

    def page(self) -> Page:
        from thetahat.batch.display import methods_page

        return methods_page(self._batches, self.truth, self.notes)

    def _answering(self) -> list[tuple[int, str]]:
        return [(position, name) for position in range(len(self._labels)) for name in self.fits]

    def interval(
        self, name: str | None = None, *, level: float = 0.95, kind: str | None = None, at: At = None
    ) -> pd.DataFrame:
        """Each method's interval of every parameter, or of one parameter or expression in them."""
        return self._ask("interval", name, level=level, kind=kind, at=at)

    def _sheet(self, truth: Mapping[str, float] | None = None) -> Sheet:
        from thetahat.output.plots.groups import methods_sheet

        return methods_sheet({name: each.params for name, each in self.fits.items()}, truth or self.truth)

    def plot(self, kind: None = None, *, truth: Mapping[str, float] | None = None, ax: Any = None) -> Figure:
        """How each method's estimates spread over the series."""
        from thetahat.output.plots import plot_groups

        return plot_groups(self._sheet(truth), kind, ax)

    def _write_report(self, path: str | PathLike[str], asked: Asked) -> Path:
        from thetahat.output.report import report_comparisons

        return report_comparisons(self.page(), self.table, self._sheet(asked.truth), self._examples, path, asked)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write every fit and the rows that they used to one file, which `thetahat.load` reads."""
        refusals = {name: {"error": type(each).__name__, "reason": str(each)} for name, each in self.refusals.items()}
        return self._saved("comparisons", path, methods=self.methods, refusals=refusals, truth=self.truth)


class Rankings(_Rivals[Ranking]):
    """A `Ranking` for each series. With `chosen_by_user`, the table also lists the candidates that gave no fit."""

    _RIVAL = "family"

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
            name: str(batch.error(position) or "there are too few observations for AICc")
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

    def _none(self, position: int) -> dict[str, Any]:
        return {"family": "", "status": "failed", "note": self._reason(position)}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each series and candidate, best first, with the columns of `Ranking.table`."""
        series, rows = [], []
        for i, own in enumerate(self._standings):
            failed = [{"family": name, "status": "failed", "note": why} for name, why in self._failures_in(i).items()]
            found = [*map(Standing.row, own), *failed] or [self._none(i)]
            series += [i] * len(found)
            rows += found
        names = [row.pop("family") for row in rows]
        return self._frame(rows, tabulating.with_level(self._labels, np.array(series), "family", names))

    @property
    def best(self) -> pd.DataFrame:
        """A row for each series: its best `family`, and that one's figures."""
        rows = [own[0].row() if own else self._none(i) for i, own in enumerate(self._standings)]
        return self._frame(rows, self._labels.index)

    def page(self) -> Page:
        from thetahat.batch.display import standings_page

        return standings_page(self._labels, self._standings, self._reason, self.notes)

    def _answering(self) -> list[tuple[int, str]]:
        return [(position, own[0].name) for position, own in enumerate(self._standings) if own]

    def _sheet(self) -> Sheet:
        from thetahat.output.plots.groups import winners_sheet

        return winners_sheet([name for _, name in self._answering()])

    def plot(self, kind: None = None, *, ax: Any = None) -> Figure:
        """How often each candidate is the best."""
        from thetahat.output.plots import plot_groups

        return plot_groups(self._sheet(), kind, ax)

    def _write_report(self, path: str | PathLike[str], asked: Asked) -> Path:
        from thetahat.output.report import report_rankings

        return report_rankings(self.page(), self.best, self._sheet(), self._examples, path, asked)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write every fit and the rows that they used to one file, which `thetahat.load` reads."""
        return self._saved("rankings", path, notes=self.notes, chosen_by_user=self._lists_failures)
