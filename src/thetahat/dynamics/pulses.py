"""How long a step may be where the time drives the equations, so that no pulse passes between its stages.

A step's error says nothing of what its stages did not meet. But a formula can only stir briefly where the argument of
one of its functions is near zero, or once in each turn of a wave. So no step may change any such argument by more than
its own size, and the steps close in on each of those places.
"""

from __future__ import annotations

from collections.abc import Iterable

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    INFINITY,
    ONE,
    ZERO,
    Expr,
    absolute,
    add,
    divide,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    ordered,
    power,
    sqrt,
    subtract,
    where,
)
from thetahat.algebra.functions import cos, sin, tan
from thetahat.algebra.templates import reaching

_TESTS, _WAVES = (less, less_equal), (sin, cos, tan)
# An argument that has passed zero may grow by this factor in a step, and one on its way there may lose this share.
_GROWTH, _LOSS = 8, 0.99


def _watched(part: Expr, time: Expr) -> list[tuple[Expr, Expr]]:
    """The arguments of one function, each with how much it may change in a step."""

    def to_zero(x: Expr) -> tuple[Expr, Expr]:
        return x, absolute(x) * where(x * derivative(x, time) > 0, _GROWTH, _LOSS)

    if part.op in (*_TESTS, maximum, minimum):
        gap = part.args[0] - part.args[1]
        # The solver stops at a plain switch anyway.
        return [] if part.op in _TESTS and time not in ordered([derivative(gap, time)]) else [to_zero(gap)]
    if part.op in (absolute, sqrt, log, divide):
        return [to_zero(part.args[-1])]
    if part.op is power:
        return [to_zero(part.args[0]), (part.args[1], absolute(part.args[1]) / 2 + 1)]
    if part.op in (add, subtract, multiply, negative) or len(part.args) > 1:
        return []
    return [(x, ONE if part.op in _WAVES else absolute(x) / 2 + 1) for x in part.args]


def longest_step(formulas: Iterable[Expr], time: Expr, others: set[Expr], states: set[Expr]) -> Expr | None:
    """None if the time enters only by switches and straight lines. Arguments that hold `others` cannot be followed."""
    formulas, longest = list(formulas), INFINITY
    timed = reaching(formulas, lambda part: part is time)
    followed = timed - reaching(formulas, others.__contains__)
    for part in (each for each in ordered(formulas) if each in timed and not followed.isdisjoint(each.args)):
        for x, change in _watched(part, time):
            if others.isdisjoint(ordered([x])) and (slope := derivative(x, time)) is not ZERO:
                # An argument that has nearly stopped may be about to turn back.
                second = derivative(slope, time)
                for step in change / absolute(slope), where(x * second < 0, sqrt(absolute(x / second)), INFINITY):
                    longest = where(step < longest, step, longest)
    driving = timed - reaching(formulas, states.__contains__)
    return longest if longest is not INFINITY or any(time in ordered([derivative(x, time)]) for x in driving) else None
