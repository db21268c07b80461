"""The query flags, and their answers as text, JSON or a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import click

import thetahat as th
from thetahat.cli.spelling import as_flags

_QUERIES = ("quantile", "return_level", "cdf", "sf", "expect")
_FIGURES = ("estimate", "se", "lower", "upper")


class Query(NamedTuple):
    """`at` has the covariates that differ from one query to the next."""

    name: str
    argument: float | str
    at: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        argument = self.argument if isinstance(self.argument, str) else format(self.argument, ".15g")
        return f"{self.name}({', '.join([argument, *map('='.join, self.at)])})"


@dataclass(frozen=True)
class Questions:
    quantile: Sequence[float]
    return_level: Sequence[float]
    cdf: Sequence[float]
    sf: Sequence[float]
    expect: Sequence[str]
    at: dict[str, list[str]]
    level: float
    interval: str | None
    gof: bool
    new_data: Any
    predict_kind: str

    @property
    def held(self) -> dict[str, str]:
        return {name: values[0] for name, values in self.at.items() if len(values) == 1}

    @property
    def queries(self) -> list[Query]:
        """Each is asked at every combination of the covariates' values."""
        varied = [[(name, value) for value in values] for name, values in self.at.items() if len(values) > 1]
        return [Query(name, x, at) for name in _QUERIES for x in getattr(self, name) for at in product(*varied)]

    def where(self, query: Query) -> dict[str, str] | None:
        return self.held | dict(query.at) or None

    def check(self) -> None:
        if self.at and not self.queries:
            raise click.UsageError("--at needs a query, such as --quantile 0.5")

    def answers(self, result: Any) -> Answers:
        """Every method of a comparison answers, and the best of a ranking."""
        if isinstance(result, th.Comparison):
            subjects = dict(result)
        else:
            subjects = {"": result.best if isinstance(result, th.Ranking) else result}
        found = Answers(self, best=result.names[0] if isinstance(result, th.Ranking) else "")
        for query, (method, subject) in product(self.queries, subjects.items()):
            ask = getattr(subject, query.name)
            answer = ask(query.argument, level=self.level, kind=self.interval, at=self.where(query))
            (found.intervals if isinstance(subject, th.Fit) else found.frames)[method, query] = answer
        for method, subject in subjects.items():
            if self.gof:
                found.tests[method] = subject.gof()
            if self.new_data is not None:
                found.predictions[method] = self._predictions(subject)
        return found

    def _predictions(self, fit: th.Fit) -> Any:
        """Each beside the row that it is for. With several responses, the rows repeat."""
        frame = fit.predict(self.new_data, self.predict_kind, level=self.level)
        rows = self.new_data.iloc[frame.index % len(self.new_data)].reset_index(drop=True)
        return rows.rename(columns={name: f"{name}_given" for name in frame.columns}).join(frame)


def _rows(frame: Any) -> list[dict[str, Any]]:
    return (frame.reset_index() if any(frame.index.names) else frame).to_dict("records")


@dataclass(frozen=True)
class Answers:
    """Each is keyed by its method, which is empty outside a comparison. `frames` holds a batch's answers.

    `best` names the candidate that answers for a ranking.
    """

    questions: Questions
    best: str
    intervals: dict[tuple[str, Query], Any] = field(default_factory=dict)
    frames: dict[tuple[str, Query], Any] = field(default_factory=dict)
    tests: dict[str, Any] = field(default_factory=dict)
    predictions: dict[str, Any] = field(default_factory=dict)

    def blocks(self, width: int, with_predictions: bool) -> Iterator[str]:
        from thetahat.inference.interval import percent
        from thetahat.output.frames import answers_grid, frame_grid, intervals_grid

        asked, at = self.questions, ", ".join(map(" = ".join, self.questions.held.items()))
        if self.intervals:
            labelled = {f"{query} {method}".strip(): answer for (method, query), answer in self.intervals.items()}
            title = " ".join(filter(None, [self.best and f"From the best fit, {self.best}.", at and f"At {at}:"]))
            yield intervals_grid(title, labelled).reworded(as_flags).text(width)
        for (_, query), frame in self.frames.items():
            yield answers_grid(f"{query}{at and f' at {at}'}", frame, asked.level).reworded(as_flags).text(width)
        for method, tests in self.tests.items():
            yield f"{method and f'{method}: '}{tests!r}"
        for method, frame in self.predictions.items() if with_predictions else ():
            title = f"Predicted {asked.predict_kind}{method and f' by {method}'}, with {percent(asked.level)} intervals"
            yield frame_grid(title, frame).text(width)

    def added_to(self, record: dict[str, Any]) -> dict[str, Any]:
        def of(method: str) -> dict[str, Any]:
            return record[method] if method else record

        for (method, query), answer in (self.intervals | self.frames).items():
            if self.frames:
                figures = {"groups": _rows(answer)}
            else:
                figures = {key: getattr(answer, key) for key in (*_FIGURES, "level", "kind", "notes")}
            asked = {"query": query.name, "argument": query.argument, "at": self.questions.where(query)}
            of(method).setdefault("queries", []).append(asked | figures)
        for method, tests in self.tests.items():
            of(method)["gof"] = tests.to_dict()
        for method, frame in self.predictions.items():
            of(method)["predictions"] = _rows(frame)
        return record

    def table(self, result: Any) -> Any:
        """What --output writes: the predictions if there are any, and otherwise the result's table and the answers."""
        import pandas as pd

        from thetahat.inference.interval import percent

        if self.predictions:
            if "" in self.predictions:
                return self.predictions[""]
            return pd.concat(self.predictions, names=["method", "row"]).droplevel("row")
        if not isinstance(result, th.Fit):
            answers = [frame.add_prefix(f"{query}_") for (_, query), frame in self.frames.items()]
            table = result.table.join(answers) if answers else result.table
            for (method, query), answer in self.intervals.items():
                for key in _FIGURES:
                    table.loc[method or self.best, f"{query}_{key}"] = getattr(answer, key)
            return table
        summary = result.summary(level=self.questions.level, kind=self.questions.interval)
        for (_, query), answer in self.intervals.items():
            cells = [*(getattr(answer, key) for key in _FIGURES), f"{percent(answer.level)} {answer.kind}"]
            summary.loc[str(query), [*_FIGURES, "interval"]] = cells
        return summary
