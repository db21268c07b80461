"""The query flags, and their answers as text, JSON or a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

import thetahat as th
from thetahat.cli.spelling import as_flags

_FIGURES = ("estimate", "se", "lower", "upper")


@dataclass(frozen=True)
class Questions:
    quantile: Sequence[float]
    return_level: Sequence[float]
    cdf: Sequence[float]
    sf: Sequence[float]
    expect: Sequence[str]
    at: dict[str, str] | None
    level: float
    interval: str | None
    gof: bool
    new_data: Any
    predict_kind: str

    @property
    def queries(self) -> list[tuple[str, float | str]]:
        names = ("quantile", "return_level", "cdf", "sf", "expect")
        return [(name, argument) for name in names for argument in getattr(self, name)]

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
        for method, subject in subjects.items():
            for name, argument in self.queries:
                answer = getattr(subject, name)(argument, level=self.level, kind=self.interval, at=self.at)
                (found.intervals if isinstance(subject, th.Fit) else found.frames)[method, name, argument] = answer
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


def _call(name: str, argument: float | str) -> str:
    return f"{name}({argument if isinstance(argument, str) else format(argument, '.15g')})"


def _rows(frame: Any) -> list[dict[str, Any]]:
    return (frame.reset_index() if any(frame.index.names) else frame).to_dict("records")


@dataclass(frozen=True)
class Answers:
    """Each is keyed by its method, which is empty outside a comparison. `frames` holds a batch's answers.

    `best` names the candidate that answers for a ranking.
    """

    questions: Questions
    best: str
    intervals: dict[tuple[str, str, float | str], Any] = field(default_factory=dict)
    frames: dict[tuple[str, str, float | str], Any] = field(default_factory=dict)
    tests: dict[str, Any] = field(default_factory=dict)
    predictions: dict[str, Any] = field(default_factory=dict)

    def blocks(self, width: int, with_predictions: bool) -> Iterator[str]:
        from thetahat.output.frames import frame_grid, intervals_grid
        from thetahat.output.numbers import percent

        if self.intervals:
            at = ", ".join(f"{name} = {value}" for name, value in (self.questions.at or {}).items())
            order = sorted(self.intervals, key=lambda key: self.questions.queries.index(key[1:]))
            labelled = {f"{_call(*key[1:])} {key[0]}".strip(): self.intervals[key] for key in order}
            title = " ".join(filter(None, [self.best and f"From the best fit, {self.best}.", at and f"At {at}:"]))
            yield intervals_grid(title, labelled).reworded(as_flags).text(width)
        for (_, name, argument), frame in self.frames.items():
            yield frame_grid(_call(name, argument), frame, most=20).text(width)
        for method, tests in self.tests.items():
            yield f"{method and f'{method}: '}{tests!r}"
        for method, frame in self.predictions.items() if with_predictions else ():
            what, level = self.questions.predict_kind, percent(self.questions.level)
            title = f"Predicted {what}{method and f' by {method}'}, with {level} intervals"
            yield frame_grid(title, frame).text(width)

    def added_to(self, record: dict[str, Any]) -> dict[str, Any]:
        def of(method: str) -> dict[str, Any]:
            return record[method] if method else record

        for (method, name, argument), answer in (self.intervals | self.frames).items():
            if (method, name, argument) in self.frames:
                figures = {"groups": _rows(answer)}
            else:
                figures = {key: getattr(answer, key) for key in (*_FIGURES, "level", "kind", "notes")}
            asked = {"query": name, "argument": argument, "at": self.questions.at}
            of(method).setdefault("queries", []).append(asked | figures)
        for method, tests in self.tests.items():
            of(method)["gof"] = tests.to_dict()
        for method, frame in self.predictions.items():
            of(method)["predictions"] = _rows(frame)
        return record

    def table(self, result: Any) -> Any:
        """What --output writes: the predictions if there are any, and otherwise the result's table and the answers."""
        import pandas as pd

        from thetahat.output.numbers import percent

        if self.predictions:
            if "" in self.predictions:
                return self.predictions[""]
            return pd.concat(self.predictions, names=["method", "row"]).droplevel("row")
        if not isinstance(result, th.Fit):
            answers = [frame.add_prefix(f"{_call(*key[1:])}_") for key, frame in self.frames.items()]
            table = result.table.join(answers) if answers else result.table
            for (method, name, argument), answer in self.intervals.items():
                for key in _FIGURES:
                    table.loc[method or self.best, f"{_call(name, argument)}_{key}"] = getattr(answer, key)
            return table
        summary = result.summary(level=self.questions.level, kind=self.questions.interval)
        for (_, name, argument), answer in self.intervals.items():
            cells = [*(getattr(answer, key) for key in _FIGURES), f"{percent(answer.level)} {answer.kind}"]
            summary.loc[_call(name, argument), [*_FIGURES, "interval"]] = cells
        return summary
