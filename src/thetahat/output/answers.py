"""The questions that the command line or a report asks of any result, and their answers as tables or JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from thetahat.errors import ModelError
from thetahat.inference.intervals.interval import FIGURES, percent
from thetahat.messages import message
from thetahat.output.frames import answers_grid, frame_grid, gof_grid, intervals_grid, terms_grid
from thetahat.output.grid import Grid

_QUERIES = ("quantile", "return_level", "cdf", "sf", "hazard", "expect")


class Query(NamedTuple):
    """One query and its argument. `at` has the covariates that differ from one query to the next."""

    name: str
    argument: float | str
    at: tuple[tuple[str, Any], ...] = ()
    element: str = ""

    def __str__(self) -> str:
        at = [f"{key}={_spelled(x)}" for key, x in self.at]
        if self.name == "interval":
            return ", ".join(filter(None, [str(self.argument), self.element, *at]))
        return f"{self.name}({', '.join([_spelled(self.argument), *at])})"


def _spelled(value: Any) -> str:
    return format(value, ".15g") if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Questions:
    """All that a user asked of a result. `level` and `interval`, its kind, are None unless they were chosen."""

    quantile: Sequence[float]
    return_level: Sequence[float]
    cdf: Sequence[float]
    sf: Sequence[float]
    expect: Sequence[str]
    at: Mapping[str, Sequence[Any]]
    level: float | None
    interval: str | None
    gof: bool
    new_data: Any
    predict_kind: str
    truth: Mapping[str, float] | None = None
    anova: bool = False
    states: bool = False
    ahead: int = 0
    of: str | None = None
    hazard: Sequence[float] = ()
    ask: Sequence[str] = ()
    side: str | None = None
    robust: bool | str = False
    cluster: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.new_data is not None and (self.states or self.ahead):
            raise ModelError(message("{predict} gives its own rows, so it cannot go with {states} or {ahead}"))

    @property
    def predicts(self) -> bool:
        """Whether the response is to be predicted, for some rows or some steps."""
        return self.new_data is not None or bool(self.of or (self.ahead and not self.states))

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords `level` and `kind` of every call that gives an interval."""
        return {"level": self.level or 0.95, "kind": self.interval}

    @property
    def held(self) -> dict[str, Any]:
        """The covariates that were given one value."""
        return {name: values[0] for name, values in self.at.items() if len(values) == 1}

    @property
    def combinations(self) -> dict[str, Any]:
        """Every combination of the covariates' values, as the `at` of a plot."""
        varied = {name: values for name, values in self.at.items() if len(values) > 1}
        return self.held | dict(zip(varied, zip(*product(*varied.values()), strict=True), strict=True))

    @property
    def queries(self) -> list[Query]:
        """Every query, at every combination of the covariates' values."""
        varied = [[(name, value) for value in values] for name, values in self.at.items() if len(values) > 1]
        asked = [*((name, x) for name in _QUERIES for x in getattr(self, name)), *(("interval", x) for x in self.ask)]
        return [Query(name, x, at) for name, x in asked for at in product(*varied)]

    def where(self, query: Query) -> dict[str, Any] | None:
        return None if query.name == "interval" and not self.ask else self.held | dict(query.at) or None


def beside_rows(rows: Any, frame: Any) -> Any:
    """Join each prediction to the row that it is for. With several responses, the rows repeat."""
    rows = rows.iloc[frame.index % len(rows)].reset_index(drop=True)
    joined = rows.rename(columns={name: f"{name}_given" for name in frame.columns}).join(frame)
    joined.attrs = frame.attrs
    return joined


def _rows(frame: Any) -> list[dict[str, Any]]:
    return (frame.reset_index() if any(frame.index.names) else frame).to_dict("records")


def _with_period(grid: Grid, has_return_levels: bool) -> Grid:
    """Say what a return period counts. The answers' own notes do that where it is not simply rows."""
    if not has_return_levels or any("Return periods" in note for note in grid.footnotes):
        return grid
    return replace(grid, footnotes=[*grid.footnotes, "Return periods are in rows, so in years for annual maxima."])


@dataclass(frozen=True)
class Answers:
    """The answers to `questions`, by method, which is empty outside a comparison.

    `frames` holds a batch's answers, and `best` names the candidate that answers for a ranking.
    """

    questions: Questions
    best: str
    intervals: dict[tuple[str, Query], Any] = field(default_factory=dict)
    frames: dict[tuple[str, Query], Any] = field(default_factory=dict)
    tests: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)
    predictions: dict[str, Any] = field(default_factory=dict)
    is_averaged: bool = False

    def grids(self, most_groups: int, most_predictions: int | None) -> Iterator[Grid]:
        """The answers as tables, with at most so many rows for each query by group and for the predictions."""
        asked, level = self.questions, self.questions.settings["level"]
        at = ", ".join(f"{name} = {_spelled(value)}" for name, value in asked.held.items() if asked.queries)
        if self.intervals:
            labelled = {f"{query} {method}".strip(): answer for (method, query), answer in self.intervals.items()}
            source = (
                "Averaged over the candidates."
                if self.is_averaged
                else self.best and f"From the best fit, {self.best}."
            )
            title = " ".join(filter(None, [source, at and f"At {at}:"]))
            title += f" One-sided {asked.side} bounds." * bool(asked.side)
            yield _with_period(intervals_grid(title.strip(), labelled), bool(asked.return_level))
        for (_, query), frame in self.frames.items():
            grid = answers_grid(f"{query}{at and f' at {at}'}", frame, level, most_groups)
            yield _with_period(grid, query.name == "return_level")
        for method, tests in self.tests.items():
            grid = gof_grid(tests)
            yield replace(grid, title=f"{method and f'{method}: '}{grid.title}")
        for method, frame in self.terms.items():
            yield replace(grid := terms_grid(frame), title=f"{method and f'{method}: '}{grid.title}")
        for method, frame in self.predictions.items() if most_predictions != 0 else ():
            what = "Hidden states" if asked.states else f"Predicted {asked.of or asked.predict_kind}"
            title = f"{what}{method and f' by {method}'}, with {percent(level)} intervals"
            yield frame_grid(title, frame, most_predictions)

    def added_to(self, record: dict[str, Any]) -> dict[str, Any]:
        """Add the answers to a result's JSON record, and return it."""

        def of(method: str) -> dict[str, Any]:
            return record[method] if method else record

        for (method, query), answer in (self.intervals | self.frames).items():
            if self.frames:
                figures = {"groups": _rows(answer)}
            else:
                figures = {key: getattr(answer, key) for key in (*FIGURES, "level", "kind", "notes")}
            asked = {"query": query.name, "argument": query.argument, "at": self.questions.where(query)}
            asked |= {key: x for key, x in {"element": query.element, "side": self.questions.side}.items() if x}
            of(method).setdefault("queries", []).append(asked | figures)
        for method, tests in self.tests.items():
            of(method)["gof"] = tests.to_dict()
        for method, frame in self.terms.items():
            of(method)["anova"] = _rows(frame)
        for method, frame in self.predictions.items():
            of(method)["states" if self.questions.states else "predictions"] = _rows(frame)
        return record

    def table(self, result: Any) -> Any:
        """What --output writes: the predictions if there are any, and otherwise the result's table and the answers."""
        import pandas as pd

        if self.predictions:
            if "" in self.predictions:
                return self.predictions[""]
            return pd.concat(self.predictions, names=["method", "row"]).droplevel("row")
        if (table := getattr(result, "table", None)) is not None:
            answers = [frame.add_prefix(f"{query}_") for (_, query), frame in self.frames.items()]
            table = table.join(answers) if answers else table
            for (method, query), answer in self.intervals.items():
                for key in FIGURES:
                    table.loc[method or self.best or "average", f"{query}_{key}"] = getattr(answer, key)
            return table
        summary = result.summary(**self.questions.settings)
        for (_, query), answer in self.intervals.items():
            cells = [*(getattr(answer, key) for key in FIGURES), f"{percent(answer.level)} {answer.kind}"]
            summary.loc[str(query), [*FIGURES, "interval"]] = cells
        return summary
