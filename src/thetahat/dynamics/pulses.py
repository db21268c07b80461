"""How long a step may be where the time or a state drives the equations, so that no pulse passes between its stages.

A step's error says nothing of what its stages did not meet. But a formula can only stir briefly where the argument of
one of its functions is near zero, or once in each turn of a wave. So no step may change any such argument by more than
its own size, and the steps close in on each of those places.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping

from thetahat.algebra.derivative import derivative, directional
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


def _watched(part: Expr, time: Expr, flow: Mapping[Expr, Expr]) -> list[tuple[Expr, Expr]]:
    """The arguments of one function, each with how much it may change in a step, as the `flow` moves it."""

    def to_zero(x: Expr) -> tuple[Expr, Expr]:
        return x, absolute(x) * where(x * directional([x], flow)[0] > 0, _GROWTH, _LOSS)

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


def _vanishes(x: Expr, states: Container[Expr]) -> bool:
    """Whether the expression is zero where the states are."""
    if x.op in (add, subtract, multiply):
        return (any if x.op is multiply else all)(_vanishes(each, states) for each in x.args)
    return x in states or (x.op in (negative, divide, power, absolute, sqrt) and _vanishes(x.args[0], states))


def _steps_by_states(formulas: list[Expr], time: Expr, rates: Mapping[Expr, Expr]) -> Iterator[Expr]:
    """Yield the limits that the states set, as they pass a threshold.

    An argument that vanishes with the states may decay for ever, and is not followed to zero. Nor is a denominator.
    """
    flow, moving = {time: ONE, **rates}, reaching(formulas, rates.__contains__)
    for part in (x for x in ordered(formulas) if x in moving and x.op not in (sqrt, log, divide)):
        is_square = part.op is multiply and part.args[0] is part.args[1]
        has_zero = is_square or part.op in (power, absolute, maximum, minimum)
        for x, change in _watched(absolute(part.args[0]) if is_square else part, time, flow):
            if x in moving and not (has_zero and _vanishes(x, rates)):
                yield change / absolute(directional([x], flow)[0])


def longest_step(
    formulas: Iterable[Expr], time: Expr, others: set[Expr], states: set[Expr], rates: Mapping[Expr, Expr]
) -> Expr | None:
    """None if nothing can pulse. Arguments that hold `others` cannot be followed, but for states with `rates`."""
    formulas, longest = list(formulas), INFINITY
    for step in _steps_by_states(formulas, time, rates):
        longest = where(step < longest, step, longest)
    timed = reaching(formulas, lambda part: part is time)
    followed = timed - reaching(formulas, others.__contains__)
    for part in (each for each in ordered(formulas) if each in timed and not followed.isdisjoint(each.args)):
        for x, change in _watched(part, time, {time: ONE}):
            if others.isdisjoint(ordered([x])) and (slope := derivative(x, time)) is not ZERO:
                # An argument that has nearly stopped may be about to turn back.
                second = derivative(slope, time)
                for step in change / absolute(slope), where(x * second < 0, sqrt(absolute(x / second)), INFINITY):
                    longest = where(step < longest, step, longest)
    driving = timed - reaching(formulas, states.__contains__)
    return longest if longest is not INFINITY or any(time in ordered([derivative(x, time)]) for x in driving) else None
