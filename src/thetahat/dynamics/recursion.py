"""Lags, and recursions along the rows.

A recursion's tangent is another recursion, and its adjoint is one that runs backwards. So one printed loop gives the
value and derivatives of every order, each at the cost of one sweep.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from thetahat.algebra.axes import GATHER, AxisOp
from thetahat.algebra.derivative import directional, gradient
from thetahat.algebra.expr import ZERO, Expr, Op, data, node, ordered, substitute, symbol, where
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.dynamics.neighbours import neighbour, rows_beside
from thetahat.dynamics.routine import Routine, column_op, joint_op
from thetahat.dynamics.templates import print_values, slot
from thetahat.kernel.compiled.axis_ops import AXIS_OPS
from thetahat.kernel.compiled.code import INTEGER, Value, Variable


class _Lag(AxisOp):
    """A look-up like any other, under a name of its own: a row that has one depends on other rows."""

    def rebuild(self, old: Expr, args: tuple[Expr, ...]) -> Expr:
        return super().rebuild(old, args) if args[0].axis else args[0]


LAG = _Lag("lag", GATHER.numpy, pullback=GATHER.pullback, within_series=True)
AXIS_OPS[LAG] = AXIS_OPS[GATHER]


def steps_of(lagged: Expr) -> int:
    return int(lagged.args[1].label.split()[1])


def has_neighbour(steps: int, axis: str) -> Expr:
    return rows_beside(steps, axis) >= abs(steps)


def lag(expr: Expr, steps: int, axis: str, op: AxisOp = LAG) -> Expr:
    """The look-up moves inwards to the data where it can, and so is done once and not at every point."""

    def whole(inner: Expr) -> bool:
        return not (inner.axis and inner.varying and inner.args) or isinstance(inner.op, AxisOp)

    parts = [part for part in ordered([expr], stop=whole) if whole(part) and part.axis]
    return substitute([expr], {part: node(op, (part, neighbour(steps, axis)), axis) for part in parts})[0]


def past(state: int, steps: int) -> Expr:
    """The placeholder of a state in another row. A formula must select it away where there is no such row."""
    return symbol(f"state {state}, {steps} before")


@dataclass(frozen=True)
class Recursion:
    """`formulas` are in `slot`s and in `past` states, of which `links` lists each one's state and steps.

    Its arguments are the index of each link, and then the inputs.
    """

    formulas: tuple[Expr, ...]
    links: tuple[tuple[int, int], ...]

    @cached_property
    def joint(self) -> AxisOp:
        return joint_op("recursion", len(self.formulas), self._write)

    @cached_property
    def columns(self) -> list[AxisOp]:
        found = [column_op("state", i, tangent=_tangent, adjoint=_adjoint) for i in range(len(self.formulas))]
        _OWNERS.update({op: (self, i) for i, op in enumerate(found)})
        return found

    def states(self, args: tuple[Expr, ...]) -> list[Expr]:
        axis = args[0].axis
        return [node(op, (node(self.joint, args, axis), *args), axis) for op in self.columns]

    def meanings(self, args: tuple[Expr, ...]) -> dict[Expr, Expr]:
        """What each placeholder stands for, along the rows."""
        states, axis = self.states(args), args[0].axis
        inputs = {slot(k): arg for k, arg in enumerate(args[len(self.links) :])}
        return inputs | {past(state, steps): lag(states[state], steps, axis) for state, steps in self.links}

    def _write(self, code: Routine) -> None:
        for point in code.points():
            self._sweep(code, point)

    def _sweep(self, code: Routine, point: Value) -> None:
        links = {past(*link): (k, link[0]) for k, link in enumerate(self.links)}
        used = set(ordered(self.formulas)) - links.keys()
        inputs = {slot(k): code.argument(len(links) + k, point) for k in range(len(used)) if slot(k) in used}
        neighbours, columns = [code.argument(k, point) for k in range(len(links))], code.columns(point)

        def read(placeholder: Expr) -> Value:
            if placeholder in inputs:
                return inputs[placeholder](row)
            k, state = links[placeholder]
            other, value = neighbours[k](row).convert("fptosi", INTEGER), Variable(latest[state].get())
            # Most often it is the row just done, and a trip through memory would double the wait for it.
            with code.when(other.differs(row - direction)):
                value.set(columns[code.stride * state + other])
            return value.get()

        direction = 1 if self.links[0][1] > 0 else -1
        latest = [Variable(code.literal(0)) for _ in self.formulas]
        for turn in code.each(code.rows):
            row = turn if direction > 0 else code.rows - 1 - turn
            for state, value in enumerate(print_values(code, self.formulas, read)):
                columns[code.stride * state + row] = value
                latest[state].set(value)


_OWNERS: dict[Op, tuple[Recursion, int]] = {}
_recursion = lru_cache(maxsize=None)(Recursion)


def recur(formulas: Sequence[Expr], links: Sequence[tuple[int, int]], axis: str) -> list[Expr]:
    """The states that satisfy these formulas in `past` placeholders. The steps are all positive, or all negative."""
    inner = reaching(formulas, {past(*link) for link in links}.__contains__)
    used = tuple(link for link in links if past(*link) in inner)
    if not used:
        return list(formulas)
    inputs = outer_parts(formulas, inner)
    templates = substitute(formulas, {part: slot(k) for k, part in enumerate(inputs)})
    return _recursion(templates, used).states((*(neighbour(steps, axis) for _, steps in used), *inputs))


def is_recursion(expr: Expr) -> bool:
    return expr.op in _OWNERS


def unfolded(expr: Expr) -> Expr:
    """A state's formula, with lags of the states in it."""
    recursion, state = _OWNERS[expr.op]
    return substitute([recursion.formulas[state]], recursion.meanings(expr.args[1:]))[0]


def echo(expr: Expr, rows: int) -> Expr:
    """What is left in a state of a unit change in all the states of the first rows."""
    recursion, state = _OWNERS[expr.op]
    moves = {past(*link): symbol(f"move of {past(*link)}") for link in recursion.links}
    meanings = recursion.meanings(expr.args[1:]) | {move: old for old, move in moves.items()}
    formulas = substitute(directional(recursion.formulas, moves), meanings)
    return recur([where(has_neighbour(rows, expr.axis), each, 1) for each in formulas], recursion.links, expr.axis)[
        state
    ]


def _tangent(expr: Expr, tangents: tuple[Expr, ...]) -> Expr:
    recursion, state = _OWNERS[expr.op]
    moves = {past(*link): symbol(f"move of {past(*link)}") for link in recursion.links}
    pushes = dict(enumerate(tangents[1 + len(moves) :]))
    stand_ins = {slot(k): symbol(f"move of {slot(k)}") for k, push in pushes.items() if push is not ZERO}
    meanings = recursion.meanings(expr.args[1:]) | {move: old for old, move in moves.items()}
    meanings |= {symbol(f"move of {slot(k)}"): push for k, push in pushes.items()}
    formulas = substitute(directional(recursion.formulas, moves | stand_ins), meanings)
    return recur(formulas, recursion.links, expr.axis)[state]


@lru_cache(maxsize=256)
def _weighted_slopes(recursion: Recursion, weights: tuple[Expr, ...], args: tuple[Expr, ...]) -> dict[Expr, Expr]:
    """For each placeholder, the sum over the states of a weight times the slope of the state's formula in it."""
    meanings = recursion.meanings(args)
    stand_ins = {data(f"weight of state {i}"): weight for i, weight in enumerate(weights)}
    pairs = zip(stand_ins.items(), recursion.formulas, strict=True)
    total = sum((own * formula for (own, weight), formula in pairs if weight is not ZERO), ZERO)
    return dict(zip(meanings, substitute(gradient(total, tuple(meanings)), meanings | stand_ins), strict=True))


@lru_cache(maxsize=256)
def _multipliers(expr: Expr, adjoint: Expr) -> tuple[Expr, ...]:
    """The total adjoint of each state. Each link has a state of its own, for what a row hands back along it."""
    recursion, asked = _OWNERS[expr.op]
    count = len(recursion.formulas)
    back = [(count + k, -steps) for k, (_, steps) in enumerate(recursion.links)]
    totals = [adjoint if state == asked else ZERO for state in range(count)]
    for (state, _), link in zip(recursion.links, back, strict=True):
        totals[state] += where(has_neighbour(link[1], expr.axis), past(*link), 0)
    slopes = _weighted_slopes(recursion, tuple(totals), expr.args[1:])
    return tuple(recur([*totals, *(slopes[past(*link)] for link in recursion.links)], back, expr.axis)[:count])


def _adjoint(expr: Expr, adjoint: Expr, position: int) -> Expr:
    recursion, _ = _OWNERS[expr.op]
    number = position - 1 - len(recursion.links)
    return ZERO if number < 0 else _weighted_slopes(recursion, _multipliers(expr, adjoint), expr.args[1:])[slot(number)]
