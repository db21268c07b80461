"""Matplotlib figures of a fit, a comparison and a ranking."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from thetahat.errors import NotApplicableError
from thetahat.inference.solution import Solution
from thetahat.output.plots.canvas import Sheet, draw, save_figure
from thetahat.output.plots.comparison import comparison_sheet, ranking_sheet
from thetahat.output.plots.kinds import KINDS, sheet_of, taken_by
from thetahat.output.plots.subject import Subject

__all__ = ["KINDS", "plot_comparison", "plot_fit", "plot_groups", "plot_ranking", "save_figure", "taken_by"]

Truth = Mapping[str, float] | None


def plot_fit(
    solution: Solution, kind: str | None = None, *, truth: Truth = None, ax: Any = None, **options: Any
) -> Figure:
    """One of `KINDS`; with none, the overview that suits the fit."""
    return draw(sheet_of(Subject.of(solution, truth), kind, options), ax)


def plot_comparison(
    solutions: Mapping[str, Solution],
    kind: str | None = None,
    *,
    truth: Truth,
    ax: Any,
    level: float,
    interval: str | None,
) -> Figure:
    """Every method's density or curve over the data, above each parameter's estimates and intervals."""
    return draw(comparison_sheet(solutions, kind, truth, level, interval), ax)


def plot_ranking(solutions: Mapping[str, Solution], ax: Any = None) -> Figure:
    """The best few candidates over the data, their tails, and the AICc weights."""
    return draw(ranking_sheet(solutions), ax)


def plot_groups(sheet: Sheet, kind: str | None, ax: Any) -> Figure:
    """Many series have one picture, from `groups`."""
    if kind is not None:
        raise NotApplicableError(f"a kind of plot is for one group; take it first, as in result[label].plot({kind!r})")
    return draw(sheet, ax)
