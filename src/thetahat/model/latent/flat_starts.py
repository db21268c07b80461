"""Scale a state's flat first value, so that the likelihood is that of the later data given the earliest.

A density that is flat in the state itself would divide the likelihood by how much of that value the data see. It would
then have no maximum, wherever a loading or the weight of the past can hide the value or make two of them look alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from thetahat.algebra.axes import GATHER
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import (
    CONSTANT,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    absolute,
    as_expr,
    data,
    equal,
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
from thetahat.model.structure import under_link
from thetahat.tables import Table

_LARGEST = 8  # A determinant in the parameters is written out, in a thousand terms for so many rows.
_ROUNDING = 1e-10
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


def _plain(value: Any) -> Any:
    return value.label if isinstance(value, Expr) and value.op is CONSTANT else value


def _determinant(rows: Sequence[Sequence[Any]]) -> Expr:
    """Return it up to its sign, or 1 if it is too large. Numbers serve as pivots, and the rest goes by minors."""
    rest, found = [list(map(_plain, row)) for row in rows], 1.0
    while True:
        sizes = np.array([[0 if isinstance(x, Expr) else abs(x) for x in row] for row in rest])
        if sizes.max(initial=0) < _ROUNDING:
            break
        i, j = divmod(int(sizes.argmax()), len(rest))
        pivot = (top := rest.pop(i)).pop(j)
        found, shares = found * pivot, [row.pop(j) / pivot for row in rest]
        rest = [
            [_plain(x - share * y) for x, y in zip(row, top, strict=True)]
            for row, share in zip(rest, shares, strict=True)
        ]

    @cache
    def minor(columns: tuple[int, ...]) -> Expr:
        terms = (
            (-1) ** k * rest[-len(columns)][j] * minor(columns[:k] + columns[k + 1 :]) for k, j in enumerate(columns)
        )
        return sum(terms, ZERO) if columns else ONE

    return found * minor(tuple(range(len(rest)))) if len(rest) <= _LARGEST else ONE


def log_volume(chains: Mapping[Expr, Chain], unseen: Unseen) -> Expr:
    """Return the log of how much each step before the data stretches the states, if a parameter sets that."""
    means = [each.step.in_role("location", ZERO) for each in chains.values()]
    lags = {x: lagged(x) for x in ordered(means) if lagged(x)[1]}
    slopes, depth = [], 0
    for state in chains:
        depth = max(depth, own := max((steps for x, steps in lags.values() if x is state), default=0))
        oldest = {x: _PAST for x, link in lags.items() if link == (state, own)}
        slopes.append([derivative(each, _PAST) for each in substitute(means, oldest)])
    size = _determinant(slopes)
    if not size.varying or {_PAST, *chains}.intersection(leaves([size], SYMBOL)):
        return ZERO
    earlier = rows_beside(1, unseen.axis)
    return where((earlier >= depth) & (earlier < depth + unseen.leaf), log(absolute(size)), 0)


def _slopes(expr: Expr, states: Sequence[Expr]) -> Iterator[tuple[Expr, int, Expr, Expr]]:
    """Yield each state that it looks up, with how many levels back, and the two factors of the slope in that."""
    parts = ordered([expr], stop=lambda x: x.op is GATHER)
    look_ups = [x for x in parts if x in states or (x.op is GATHER and {*states} & {*leaves([x], SYMBOL)})]
    stand_ins = {x: symbol(f"look-up {k}", x.axis) for k, x in enumerate(look_ups)}
    (cut,), back = substitute([expr], stand_ins), {y: x for x, y in stand_ins.items()}
    for each, stand_in in stand_ins.items():
        source, steps = lagged(each) if each.axis == states[0].axis else (each.args[0], 0)
        (outer,) = substitute([derivative(cut, stand_in)], back)
        yield from ((x, steps, outer, derivative(source, x)) for x in leaves([source], SYMBOL) if x in states)


@dataclass(frozen=True)
class _System:
    """Linear states. Each of `steps` has weights by state and lag, and each of `views` has those of an argument."""

    depths: dict[Expr, int]
    steps: dict[Expr, list[tuple[Expr, int, Expr]]]
    views: list[list[tuple[Expr, Expr]]]
    firsts: list[tuple[Expr, int]]

    def rows(self, weight: Callable[[Expr, int], Any], kind: type) -> Iterator[Any]:
        """Yield the slopes in the first values of each view, level after level."""
        known: dict[tuple[Expr, int], Array] = {}

        def slopes(state: Expr, level: int) -> Array:
            if (state, level) not in known:
                own: Array = np.array([float(each == (state, level)) for each in self.firsts], kind)
                links = self.steps[state] if level >= self.depths[state] else ()
                known[state, level] = sum(
                    (slopes(x, level - k) * np.array(weight(w, level), kind) for x, k, w in links), own
                )
            return known[state, level]

        for level in range(len(self.firsts) + max(self.depths.values())):
            for view in self.views:
                yield sum(slopes(x, level) * np.array(weight(w, level), kind) for x, w in view)

    def first_to_see(self) -> list[int]:
        """Return the rows that each show one more first value, at parameters that are in no way special."""
        weights = [*(w for x in self.steps.values() for *_, w in x), *(w for x in self.views for _, w in x)]
        parts = ordered(weights, stop=lambda x: not x.varying or x.op is GATHER)
        parts = [x for x in parts if x.op in (SYMBOL, GATHER) or not (x.varying or x.op is CONSTANT)]
        numbers = map(as_expr, np.random.default_rng(0).uniform(0.3, 0.9, len(parts)).tolist())
        values = evaluate_all(substitute(weights, dict(zip(parts, numbers, strict=True))), {})
        usual, basis, found = dict(zip(weights, values, strict=True)), np.empty((0, len(self.firsts))), list[int]()
        for k, row in enumerate(self.rows(lambda w, _: usual[w].item(), float)):
            new = row - row @ basis.T @ basis
            if (size := np.linalg.norm(new := new - new @ basis.T @ basis)) > _ROUNDING * np.linalg.norm(row):
                basis, found = np.vstack([basis, new / size]), [*found, k]
        return found


def _system(chains: Mapping[Expr, Chain], arguments: Sequence[Expr]) -> _System:
    """Leave out the first value of any state whose weight is not the same in every row and at all its values."""
    states, steps, odd = [*chains], dict[Expr, list[tuple[Expr, int, Expr]]](), set[Expr]()
    for state, chain in chains.items():
        links = [*_slopes(chain.step.in_role("location", ZERO), states)]
        is_linear = not any(inner.axis or {*states} & {*leaves([outer], SYMBOL)} for *_, outer, inner in links)
        steps[state] = [(x, k, outer * inner) for x, k, outer, inner in links if is_linear]
        odd |= set() if is_linear else {state}
    seen = [[*_slopes(under_link(each), states)] for each in arguments]
    odd |= {x for links in seen for x, _, outer, inner in links if outer.axis or inner.axis}
    views = [[(x, outer * inner) for x, _, outer, inner in links if x not in odd] for links in seen]
    reached = {x for view in views for x, _ in view}
    for _ in states:
        reached |= {x for each in reached for x, *_ in steps[each]} - odd
    depths = {state: max((k for _, k, _ in links), default=0) or 1 for state, links in steps.items()}
    firsts = [(x, k) for x in states if x in reached and not chains[x].first.proper for k in range(depths[x])]
    return _System(depths, steps, [*filter(None, views)], firsts)


@np.errstate(all="ignore")
def log_seen(
    chains: Mapping[Expr, Chain], arguments: Sequence[Expr], unseen: Unseen, earlier: Callable[[Expr, int], Expr]
) -> Expr:
    """Return the log of how much the first values move the earliest data that show them all."""
    system = _system(chains, arguments)
    if not system.firsts or len(chosen := system.first_to_see()) != len(system.firsts):
        return ZERO
    last = chosen[-1] // len(system.views)
    rows = system.rows(lambda w, level: earlier(w, last - level) if w.axis and level < last else _plain(w), object)
    size = _determinant([row for k, row in enumerate(islice(rows, chosen[-1] + 1)) if k in chosen])
    if (volume := log(absolute(size))) is ZERO or size is ZERO:
        return ZERO
    return where(equal(rows_beside(1, unseen.axis), last + unseen.leaf if size.axis else ZERO), volume, 0)
