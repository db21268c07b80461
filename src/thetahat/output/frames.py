"""Tables of answers: intervals, tests of fit, and data frames such as predictions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from thetahat.errors import listing
from thetahat.inference.intervals.interval import FIGURES, Interval, label
from thetahat.output import numbers
from thetahat.output.grid import Grid
from thetahat.output.tables import estimate_row

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.inference.assessment.gof import GoodnessOfFit

_MOST_NOTES = 40


def intervals_grid(title: str, intervals: Mapping[str, Interval]) -> Grid:
    """A row for each interval, by its name."""
    rows = [
        [*estimate_row(name, {key: getattr(each, key) for key in FIGURES}), label(each.level, each.kind, noun="")]
        for name, each in intervals.items()
    ]
    notes = dict.fromkeys(note for each in intervals.values() for note in each.notes)
    return Grid(title, ["", *FIGURES, "interval"], rows, list(notes))


def gof_grid(tests: GoodnessOfFit) -> Grid:
    rows = [[test.name, f"{test.statistic:#.4g}", numbers.p_value(test.pvalue)] for test in tests.values()]
    return Grid(f"Goodness of fit of {tests.model}", ["test", "statistic", "p"], rows, tests.notes)


def row_names(frame: pd.DataFrame) -> list[str]:
    return [" / ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in frame.index]


def _more_rows(frame: pd.DataFrame, shown: pd.DataFrame) -> list[str]:
    return [f"And {len(frame) - len(shown):,} more rows; --output writes them all."] * (len(shown) < len(frame))


def terms_grid(frame: pd.DataFrame) -> Grid:
    spelled = {"df": "{:.0f}".format, "p": numbers.p_value}
    cells = ([spelled.get(str(key), numbers.fixed)(x) for key, x in row.items()] for row in frame.to_dict("records"))
    rows = [[name, *own] for name, own in zip(frame.index, cells, strict=True)]
    return Grid(
        "Each term, given those that do not contain it", ["term", *frame.columns], rows, frame.attrs.get("notes", ())
    )


def frame_grid(title: str, frame: pd.DataFrame, most: int | None = None) -> Grid:
    """The first rows of a frame, which are numbered from 1 if its index has no name."""
    named, shown = any(frame.index.names), frame.iloc[:most]
    names = row_names(shown) if named else map(str, range(1, len(shown) + 1))
    rows = [estimate_row(name, row) for name, row in zip(names, shown.to_dict("records"), strict=True)]
    header = [" / ".join(map(str, frame.index.names)) if named else "row", *map(str, frame.columns)]
    return Grid(title, header, rows, [*frame.attrs.get("notes", ()), *_more_rows(frame, shown)])


def answers_grid(title: str, frame: pd.DataFrame, level: float, most: int) -> Grid:
    """The first of a batch's answers, whose last columns are the kind and the note. Every note goes below."""
    shown, notes = frame.iloc[:most], frame.iloc[:, -1]
    kinds = [kind and label(level, kind, noun="") for kind in shown.iloc[:, -2]]
    footnotes = _more_rows(frame, shown)
    for note in notes[notes != ""].unique()[:_MOST_NOTES]:
        about = frame[notes == note]
        footnotes.append(note if len(about) == len(frame) else f"{listing(row_names(about), most=4)}: " + note)
    return replace(frame_grid(title, shown.iloc[:, :-2].assign(interval=kinds)), footnotes=footnotes)
