"""What all results share: printing, saving, pickling, reports and queries."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from itertools import product
from os import PathLike
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

import thetahat
from thetahat.errors import ModelError
from thetahat.inference.questions.question import Question
from thetahat.messages import message
from thetahat.options import checks_options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.model.reading.functions import PythonFunction
    from thetahat.output.answers import Answers, Questions
    from thetahat.output.grid import Grid
    from thetahat.output.page import Page
    from thetahat.output.report.document import Document

At = Mapping[str, Any] | None
Answer = TypeVar("Answer")
_MOST_PARAMETERS = 40


def _numbers(given: ArrayLike | None) -> list[float]:
    return [] if given is None else [float(each) for each in np.ravel(np.array(given, dtype=object))]


def _restored(content: bytes, functions: dict[str, Any] | None = None) -> Any:
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        (path := Path(folder, "result")).write_bytes(content)
        return thetahat.load(path, functions=functions)


class Result:
    """An immutable result. Every public method of a subclass checks the types of its options."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, member in list(vars(cls).items()):
            if isinstance(member, FunctionType) and not name.startswith("_"):
                setattr(cls, name, checks_options(member))

    @abstractmethod
    def page(self) -> Page | Grid:
        """Return what the result prints; `page().text(width)` lays it out for another width."""

    @abstractmethod
    def _contents(self) -> dict[str, Any]:
        """Return what its saved file holds."""

    @abstractmethod
    def _document(self, answers: Answers) -> Document:
        """Return what its report holds."""

    def _respondents(self) -> tuple[dict[str, Any], str]:
        """Return the results that answer its queries, by method, and the candidate's name if one was chosen."""
        return {"": self}, ""

    @property
    def _is_grouped(self) -> bool:
        return False

    def _functions(self) -> Iterable[PythonFunction]:
        """Return the Python functions that its models call."""
        return (x for each in self._respondents()[0].values() for x in each._functions())

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()

    @checks_options
    def save(self, path: str | PathLike[str]) -> Path:
        """Write the result and the rows that it used to one file, which `thetahat.load` reads."""
        from thetahat.output.archive import write_archive

        return write_archive(self._contents(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the saved form, since a model's graph and kernels belong to one process."""
        from tempfile import TemporaryDirectory

        functions = {x.name: (x.function, x.derivative) if x.derivative else x.function for x in self._functions()}
        with TemporaryDirectory() as folder:
            return _restored, (self.save(Path(folder, "result")).read_bytes(), functions)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def _with_errors(self, asked: Questions) -> Result:
        """Return the result with any robust or clustered errors that were asked for."""
        if asked.robust or asked.cluster:
            raise ModelError(message("{robust:bare} and {cluster:bare} are for a single fit"))
        return self

    def _answer(self, asked: Questions) -> Answers:
        """Answer all the questions of a command or a report."""
        from thetahat.output.answers import Answers, Query, beside_rows

        (subjects, best), queries = self._respondents(), asked.queries
        found, first = Answers(asked, best), next(iter(subjects.values()))
        by_group = first._is_grouped
        if by_group and (asked.gof or asked.anova or asked.predicts or asked.states or (asked.at and not queries)):
            raise ModelError(
                message(
                    "{gof}, {anova}, {predict}, {ahead}, {states} and {at} without a query are for one group; take that"
                )
            )
        # Only a single fit's table has intervals, so for any other result a chosen level or kind asks for them.
        if not queries and (asked.side or ((asked.level or asked.interval) and (by_group or first is not self))):
            queries = [Query("interval", name) for name in first._names[:_MOST_PARAMETERS]]
        for query, (method, subject) in product(queries, subjects.items()):
            answer = getattr(subject, query.name)(
                query.argument, **asked.settings, at=asked.where(query), side=asked.side
            )
            if by_group:
                found.frames[method, query] = answer
            elif isinstance(answer, Mapping):
                found.intervals.update({(method, query._replace(element=name)): x for name, x in answer.items()})
            else:
                found.intervals[method, query] = answer
        for method, subject in subjects.items():
            if asked.gof:
                found.tests[method] = subject.gof()
            if asked.anova:
                found.terms[method] = subject.anova()
            if asked.states:
                found.predictions[method] = subject.states(asked.ahead, level=asked.settings["level"])
            elif asked.predicts:
                predicted = subject.predict(
                    asked.ahead or asked.new_data, asked.predict_kind, level=asked.settings["level"], of=asked.of
                )
                rows = subject._rows_ahead(asked.ahead) if asked.ahead else asked.new_data
                found.predictions[method] = predicted if rows is None else beside_rows(rows, predicted)
        return found

    @checks_options
    def report(
        self,
        path: str | PathLike[str],
        *,
        level: float | None = None,
        kind: str | None = None,
        quantile: ArrayLike | None = None,
        return_level: ArrayLike | None = None,
        cdf: ArrayLike | None = None,
        sf: ArrayLike | None = None,
        hazard: ArrayLike | None = None,
        expect: str | Iterable[str] | None = None,
        ask: str | Iterable[str] | None = None,
        side: str | None = None,
        robust: bool | str = False,
        cluster: str | Iterable[str] | None = None,
        at: Mapping[str, Any] | None = None,
        gof: bool = False,
        anova: bool = False,
        predict: Any = None,
        predict_kind: str = "mean",
        of: str | None = None,
        ahead: int = 0,
        states: bool = False,
        truth: Mapping[str, float] | None = None,
    ) -> Path:
        """Write one self-contained HTML page about the result, with the answers to any queries.

        Args:
            path: The file to write.
            level: Of all the intervals; 0.95 by default.
            kind: Of the intervals, as for `Fit.interval`.
            quantile: Probabilities to ask about. `return_level`, `cdf`, `sf`, `hazard` and `expect` are alike.
            ask: Expressions in parameters and queries, as for `Fit.interval`.
            side: "lower" or "upper", for one-sided bounds on the answers.
            robust: For sandwich errors throughout, as in `Fit.summary`.
            cluster: One or two columns to cluster them by.
            at: One or several values of each covariate. The queries are answered at every combination.
            gof: Whether to run the tests of fit, however long they take.
            anova: Whether to test each term of a formula.
            predict: New rows to predict for, in any form that `fit` takes.
            predict_kind: "mean" or "observation".
            of: A state or a definition to predict, in place of the response.
            ahead: Steps of a time series to forecast.
            states: Whether to list the hidden states, with those steps.
            truth: Known values, to mark in the plots.
        """
        from thetahat.inference.questions.covariates import as_rows
        from thetahat.output.answers import Questions

        values = {name: list(x) if np.ndim(x) else [x] for name, x in (at or {}).items()}
        if not all(values.values()) or (predict is None and not ahead and predict_kind != "mean"):
            raise ModelError(message("{at} needs a value for each covariate in it, and {predict_kind} needs {predict}"))
        rows = None if predict is None else as_rows(predict).to_frame()
        queries = _numbers(quantile), _numbers(return_level), _numbers(cdf), _numbers(sf), list(expect or ())
        questions = Questions(
            *queries,
            values,
            level,
            kind,
            gof,
            rows,
            predict_kind,
            truth,
            anova,
            states,
            ahead,
            of,
            _numbers(hazard),
            list(ask or ()),
            side,
            robust,
            list(cluster or ()),
        )
        subject = self._with_errors(questions)
        return subject._document(subject._answer(questions)).write(path)


class Queried(Result, Generic[Answer]):
    """A result that answers queries: one fit with an `Interval`, and many series with a data frame.

    `side`, "lower" or "upper", asks for a one-sided bound. With `given`, the answer is for values beyond that one.
    """

    @abstractmethod
    def _query(self, asked: Question) -> Answer: ...

    def interval(
        self,
        name: str | None = None,
        *,
        level: float = 0.95,
        kind: str | None = None,
        at: At = None,
        side: str | None = None,
    ) -> Any:
        """Return the interval of every parameter, by name, or of one parameter or expression.

        Every query takes the same options.

        Args:
            name: A parameter, or an expression. It may hold queries, with covariates as keywords, as in
                "sf(93, year=2020)/sf(93, year=1900)".
            level: The probability that the interval holds.
            kind: "profile", "wald" or "bootstrap"; for a posterior, "equal_tailed" or "hdi".
            at: The value of each covariate, or a sequence of values for an answer at each.
            side: "lower" or "upper", for a one-sided bound.
        """
        return self._query(Question("interval", name, level, kind, at, side))

    def quantile(
        self,
        p: ArrayLike,
        *,
        level: float = 0.95,
        kind: str | None = None,
        at: At = None,
        side: str | None = None,
        given: float | None = None,
    ) -> Answer:
        """Return the value that the fitted distribution stays at or below with probability `p`."""
        return self._query(Question("quantile", p, level, kind, at, side, given))

    def return_level(
        self, period: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None, side: str | None = None
    ) -> Answer:
        """Return the value exceeded once in `period` rows on average, or years if the fit had `per_year`."""
        return self._query(Question("return_level", period, level, kind, at, side))

    def cdf(
        self,
        x: ArrayLike,
        *,
        level: float = 0.95,
        kind: str | None = None,
        at: At = None,
        side: str | None = None,
        given: float | None = None,
    ) -> Answer:
        """Return the probability of a value at or below `x`."""
        return self._query(Question("cdf", x, level, kind, at, side, given))

    def sf(
        self,
        x: ArrayLike,
        *,
        level: float = 0.95,
        kind: str | None = None,
        at: At = None,
        side: str | None = None,
        given: float | None = None,
    ) -> Answer:
        """Return the probability of a value above `x`."""
        return self._query(Question("sf", x, level, kind, at, side, given))

    def pdf(
        self, x: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None, side: str | None = None
    ) -> Answer:
        """Return the density at `x`, or the probability of a count."""
        return self._query(Question("pdf", x, level, kind, at, side))

    def hazard(
        self, x: ArrayLike, *, level: float = 0.95, kind: str | None = None, at: At = None, side: str | None = None
    ) -> Answer:
        """Return the rate of events at `x` among the units that have reached it."""
        return self._query(Question("hazard", x, level, kind, at, side))

    def expect(
        self,
        expression: str = "x",
        *,
        level: float = 0.95,
        kind: str | None = None,
        at: At = None,
        side: str | None = None,
        given: float | None = None,
        above: float | None = None,
    ) -> Answer:
        """Return the mean of an expression in `x`, such as "min(x, 1e6)". `above=0.99` keeps to the top 1%."""
        return self._query(Question("expect", expression, level, kind, at, side, given, above))

    def effect(
        self, column: str, *, level: float = 0.95, kind: str | None = None, at: At = None, side: str | None = None
    ) -> Any:
        """Return the average marginal effect: a slope for a number, and a difference for 0/1 or for each level."""
        return self._query(Question("effect", column, level, kind, at, side))
