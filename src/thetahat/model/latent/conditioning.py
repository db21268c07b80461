"""Put the likelihood of the later data given the earliest in the column's own units, whatever scale the states are on.

Under a flat first value, the earliest row adds nothing if the state is in its units. If the state is its logarithm,
the row would add -log y, and the choice between the two models would depend on the units of y.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import (
    DATA,
    SYMBOL,
    ZERO,
    Expr,
    absolute,
    constant,
    data,
    exp,
    leaves,
    log,
    ordered,
    substitute,
    where,
)
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.families.base import expressions_in
from thetahat.families.processes import Chain
from thetahat.model.data.inputs import COUNTS, ROWS, Memory
from thetahat.model.latent.flat_starts import lagged
from thetahat.model.latent.timeline import Timeline
from thetahat.model.observation import Observation
from thetahat.tables import Table


@dataclass(frozen=True)
class Earliest:
    """1 in one row at each of the first `count` times at which a series has `seen` a response."""

    timeline: Timeline
    count: int
    seen: Expr
    columns: tuple[str, ...] = ()

    @property
    def leaf(self) -> Expr:
        return data(f"first {self.count} along {self.timeline.axis} where {self.seen.label}", ROWS)

    def read(self, table: Table, memory: Memory, values: dict[Expr, Array]) -> None:
        earlier, codes = values[rows_beside(1, self.timeline.axis)][0, 0], values[self.timeline.leaf][0, 0]
        rows = np.flatnonzero(evaluate(self.seen, values) * values.get(COUNTS, 1.0) + np.zeros(table.n_rows))
        levels, firsts = np.unique(codes[rows], return_index=True)
        series = np.cumsum(earlier == 0)[levels]
        chosen = rows[firsts[np.arange(len(levels)) - np.searchsorted(series, series) < self.count]]
        values[self.leaf] = np.isin(np.arange(table.n_rows), chosen)[None, None] * 1.0


def _behind(expr: Expr, chains: Mapping[Expr, Chain]) -> set[Expr]:
    """Return the states that the expression follows, directly or through their steps."""
    found = {*leaves([expr], SYMBOL)} & chains.keys()
    for _ in chains:
        found |= {*leaves([x for each in found for x in expressions_in(chains[each].step)], SYMBOL)} & chains.keys()
    return found


def _is_exponential(typical: Expr, states: set[Expr]) -> bool:
    """Whether the typical value is a multiple of the exponential of something that follows the states."""
    links = [x for x in ordered([typical]) if x.op is exp and states & {*leaves([x], SYMBOL)}]
    if not links:
        return False
    # Any look-up by level stands for a number, as the parameters and the columns do.
    parts = ordered([typical], stop=lambda x: x is links[-1] or isinstance(x.op, AxisOp))
    others = {x: constant(1.7) for x in parts if x.op in (SYMBOL, DATA) or isinstance(x.op, AxisOp)}
    once, twice = (substitute([typical], others | {links[-1]: constant(k)})[0] for k in (1, 2))
    with np.errstate(all="ignore"):
        return bool(np.isclose(evaluate(twice / once, {}), 2).all())


def given_earliest(
    lines: Sequence[Observation], chains: Mapping[Expr, Chain], timeline: Timeline
) -> Iterator[tuple[Observation, Earliest | None]]:
    """Yield each line with what its earliest rows give back, and the input that marks those."""
    flat = {state for state, law in chains.items() if not law.first.proper}
    steps = [lagged(x) for x in ordered([x for law in chains.values() for x in expressions_in(law.step)])]
    for line in lines:
        response, term = line.response, ZERO
        own = set() if line.law.discrete else _behind(typical := line.law.typical(), chains) & flat
        if own:
            term += log(response.value) if _is_exponential(typical, own) else ZERO
            term -= ZERO if response.slope is None else log(absolute(response.slope))
        flat -= own
        if term is ZERO:
            yield line, None
        else:
            count = sum(max((k for x, k in steps if x is state), default=0) or 1 for state in own)
            marks = Earliest(timeline, count, line.seen)
            term = where(marks.leaf * (absolute(term) < math.inf), term, 0)
            yield replace(line, given_back=line.given_back + term), marks
