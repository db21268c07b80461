"""Make a state flat at the first time that has data, and not at any earlier one.

Otherwise each earlier step would divide the likelihood by the weight of the past, and leave it no maximum.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from thetahat.algebra.axes import GATHER
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    absolute,
    data,
    leaves,
    log,
    ordered,
    substitute,
    symbol,
    where,
)
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.dynamics.recursion import steps_of
from thetahat.families.processes import Chain
from thetahat.model.data.inputs import COUNTS, Memory
from thetahat.model.latent.timeline import Timeline
from thetahat.tables import Table

_MOST_STATES = 5  # A determinant is written out in full, in 120 terms for so many.
_PAST = symbol("the past of a state")


@dataclass(frozen=True)
class Unseen:
    """For each level, how many come before the first with data in its series."""

    timeline: Timeline
    columns: tuple[str, ...] = ()

    @property
    def axis(self) -> str:
        return self.timeline.axis

    @property
    def leaf(self) -> Expr:
        return data("levels before any data", self.axis)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        earlier, codes = values[rows_beside(1, self.axis)][0, 0], values[self.timeline.leaf][0, 0]
        seen = codes[values[COUNTS][0, 0] > 0] if COUNTS in values else codes
        series, counts = np.cumsum(earlier == 0) - 1, np.full((earlier == 0).sum(), len(earlier))
        np.minimum.at(counts, series[seen], earlier[seen])
        values[self.leaf] = counts[series][None, None]


def lagged(expr: Expr) -> tuple[Expr, int]:
    """Return what an expression looks back at along its own axis, and how many levels."""
    steps = 0
    while expr.op is GATHER and expr.axis == expr.args[0].axis:
        expr, steps = expr.args[0], steps + steps_of(expr)
    return expr, steps


def log_volume(chains: Mapping[Expr, Chain], unseen: Unseen) -> Expr:
    """Return the log of how much each step before the data stretches the states, if a parameter sets that."""
    means = [each.step.in_role("location", ZERO) for each in chains.values()]
    lags = {x: lagged(x) for x in ordered(means) if lagged(x)[1]}
    slopes, depth = [], 0
    for state in chains:
        depth = max(depth, own := max((steps for x, steps in lags.values() if x is state), default=0))
        oldest = {x: _PAST for x, link in lags.items() if link == (state, own)}
        slopes.append([derivative(each, _PAST) for each in substitute(means, oldest)])
    size = ZERO
    for order in permutations(range(len(chains))) if len(chains) <= _MOST_STATES else ():
        sign = (-1) ** sum(a > b for a, b in combinations(order, 2))
        size += sign * math.prod((row[k] for row, k in zip(slopes, order, strict=True)), start=ONE)
    if not size.varying or {_PAST, *chains}.intersection(leaves([size], SYMBOL)):
        return ZERO
    earlier = rows_beside(1, unseen.axis)
    return where((earlier >= depth) & (earlier < depth + unseen.leaf), log(absolute(size)), 0)
