"""Random values for the parameters of a dynamic model, around the sizes that its units suggest."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra.expr import Expr, Values, divide, log, sqrt
from thetahat.algebra.invert import peel
from thetahat.arrays import Array
from thetahat.model.structure import Structure
from thetahat.solvers.lattice import unit_points
from thetahat.starts.lines import Line
from thetahat.starts.magnitudes import Magnitudes, magnitudes


@lru_cache(maxsize=256)
def _anchor(line: Line) -> tuple[Expr, Expr]:
    """Pair an expression with its target, with any logarithm or root undone on both sides."""
    expr, target = line.expr, line.target
    while expr.op in (log, sqrt, divide) and (step := peel(expr, target, lambda part: part.varying)):
        expr, target = step
    return expr, target


def magnitudes_of(structure: Structure, lines: tuple[Line, ...], unknowns: tuple[Expr, ...]) -> Magnitudes:
    return magnitudes(structure, unknowns, tuple(map(_anchor, lines)))


def _spans(times: Array) -> list[float]:
    """Return the logarithms of the shortest and the longest time in which the data could show a change."""
    times = np.unique(times)
    if len(times) < 2:
        return [np.log(abs(times[0]) or 1.0)] * 2
    span = times[-1] - times[0]
    return list(np.log([min(max(np.diff(times)[: len(times) // 4 + 1].mean(), span / 1e6), span / 4), span]))


def dynamic_draws(
    structure: Structure,
    values: Values,
    lines: tuple[Line, ...],
    sought: tuple[Expr, ...],
    solved: tuple[Expr, ...],
    count: int,
    turn: int,
) -> Array:
    """Return shape (series, count, parameters). The widths of the draws are judgements, of reach against density."""
    found, size, unit = (
        magnitudes_of(structure, lines, (*sought, *solved)),
        len(sought),
        unit_points(count, 2 + len(sought), turn),
    )
    logs, logarithmic = found.at_unit_time(values)[:, None, :size], found.logarithmic[:size]
    own, pace, choice = unit[:, 2:], unit[:, :1] - 0.5, unit[:, 1:2]
    if not (clock := structure.dependence.times):
        # A weight on an earlier row is under one, and most often positive.
        return np.where(logarithmic, logs + 4 * (own - 0.75), np.exp(logs) * np.where(choice < 0.75, own, 2 * own - 1))
    shortest, longest = np.array([_spans(x) for x in values[clock]]).T[..., None, None]
    times = (shortest + longest) / 2 + pace * (longest - shortest)
    trials = logs + found.by_time[:size] * times + (own - 0.5) * (2 + 5 * choice)
    return np.where(logarithmic, trials, np.exp(trials))
