"""Tables of answers: intervals, tests of fit, and data frames such as predictions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from thetahat.errors import listing
from thetahat.inference.interval import Interval, label
from thetahat.output import numbers
from thetahat.output.grid import Grid
from thetahat.output.tables import estimate_row

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.inference.gof import GoodnessOfFit

_MOST_ANSWERS = 40


def intervals_grid(title: str, intervals: Mapping[str, Interval]) -> Grid:
    """A row for each interval, by its name."""
    rows = [
        [name, *numbers.with_error(each.estimate, each.se, *each), label(each.level, each.kind, noun="")]
        for name, each in intervals.items()
    ]
    notes = dict.fromkeys(note for each in intervals.values() for note in each.notes)
    return Grid(title, ["", "estimate", "se", "lower", "upper", "interval"], rows, list(notes))


def gof_grid(tests: GoodnessOfFit) -> Grid:
    rows = [[test.name, f"{test.statistic:#.4g}", numbers.p_value(test.pvalue)] for test in tests.values()]
    return Grid(f"Goodness of fit of {tests.model}", ["test", "statistic", "p"], rows, tests.notes)


def row_names(frame: pd.DataFrame) -> list[str]:
    return [" / ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in frame.index]


def frame_grid(title: str, frame: pd.DataFrame) -> Grid:
    """The rows of a frame with no named index are numbered from 1."""
    named = any(frame.index.names)
    names = row_names(frame) if named else map(str, range(1, len(frame) + 1))
    rows = [estimate_row(name, row) for name, row in zip(names, frame.to_dict("records"), strict=True)]
    return Grid(title, [" / ".join(map(str, frame.index.names)) if named else "row", *map(str, frame.columns)], rows)


def answers_grid(title: str, frame: pd.DataFrame, level: float) -> Grid:
    """The first of a batch's answers, whose last columns are the kind and the note. Every note goes below."""
    shown, notes = frame.iloc[:_MOST_ANSWERS], frame.iloc[:, -1]
    kinds = [kind and label(level, kind, noun="") for kind in shown.iloc[:, -2]]
    footnotes = [f"And {len(frame) - len(shown):,} more rows; --output writes them all."] * (len(shown) < len(frame))
    for note in notes[notes != ""].unique()[:_MOST_ANSWERS]:
        footnotes.append(f"{listing(row_names(frame[notes == note]), most=4)}: {note}")
    return replace(frame_grid(title, shown.iloc[:, :-2].assign(interval=kinds)), footnotes=footnotes)
