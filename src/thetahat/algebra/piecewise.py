"""The makings of a special function: formulas for separate regions, continued fractions, and differences."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from thetahat.algebra.derivative import directional
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE, ZERO, Expr, Op, as_expr, data, ordered, substitute, symbol
from thetahat.arrays import Array

# Pairs of a condition and a formula. Each element takes the first formula that applies.
Pieces = Callable[..., Sequence[tuple[Expr, Expr]]]

# NumPy's terms of a continued fraction. It is used only in far tails, where a few already give every digit.
_DEPTH = 14
# For fourth-order differences, this share of the natural step balances truncation and rounding near 1e-12.
_STEP = 1e-3
_SHIFTS = 1, -1, 2, -2
_SHIFT = symbol("shift of an argument")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Piecewise(Op):
    """A function of `count` arguments, whose `quick` pieces machine code tries first.

    `cost` is NumPy's work for a row, in rows of a usual density.
    """

    pieces: Pieces
    quick: Pieces
    cost: int
    count: int


def piecewise(name: str, pieces: Pieces, quick: Pieces, partials: Callable[..., Any], cost: int) -> Piecewise:
    count = len(inspect.signature(pieces).parameters)
    return Piecewise(name, partial(_by_pieces, pieces), partials, pieces=pieces, quick=quick, cost=cost, count=count)


def placeholders(count: int) -> list[Expr]:
    return [data(f"argument {i}") for i in range(count)]


@cache
def _spelt(pieces: Pieces, count: int) -> list[tuple[Expr, ...]]:
    return list(zip(*pieces(*placeholders(count)), strict=True))


def _by_pieces(pieces: Pieces, *arguments: Array) -> Array:
    conditions, formulas = _spelt(pieces, len(arguments))
    left = np.ones(np.broadcast(*arguments).shape, bool)
    # Not broadcast, so that what depends on the shapes alone costs nothing for each row.
    given, result = dict(zip(placeholders(len(arguments)), arguments, strict=True)), np.empty(left.shape)
    spread = {leaf: np.broadcast_to(value, left.shape) for leaf, value in given.items()}
    for holds, formula in zip(evaluate_all(conditions, given), formulas, strict=True):
        if np.count_nonzero(holds) and np.count_nonzero(chosen := np.logical_and(left, holds)):
            result[chosen] = evaluate(formula, {leaf: value[chosen] for leaf, value in spread.items()})
            left ^= chosen
    return result


@lru_cache(maxsize=256)
def row_cost(expr: Expr) -> int:
    """NumPy's work for one row of the expression, in rows of a usual density."""
    return 1 + sum(x.op.cost for x in ordered([expr]) if isinstance(x.op, Piecewise) and x.axis and x.varying)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fraction(Op):
    """b₀ + a₁/(b₁ + a₂/(b₂ + ...)), where `terms(m, *args)` gives aₘ and bₘ, and `first(*args)` gives b₀.

    Machine code goes on until it has converged. NumPy stops at a depth that is enough for a far tail only.
    """

    first: Callable[..., Any]
    terms: Callable[..., tuple[Any, Any]]

    def tangent(self, value: Expr, changes: tuple[Expr, ...]) -> Expr:
        return CHANGE(value, *changes)


# The change in a continued fraction, given those in its arguments. Machine code finds it in the fraction's own loop.
CHANGE = Op("change of a fraction")


def fraction(name: str, first: Callable[..., Any], terms: Callable[..., tuple[Any, Any]]) -> Fraction:
    def to_fixed_depth(*args: Expr) -> Expr:
        rest = as_expr(0)
        for m in range(_DEPTH, 0, -1):
            numerator, denominator = terms(m, *args)
            rest = numerator / (denominator + rest)
        return as_expr(first(*args) + rest)

    return Fraction(name, definition=to_fixed_depth, first=first, terms=terms)


def slope_by_differences(value: Expr, position: int, width: Expr) -> Expr:
    """The derivative of a node in one argument. `width` is the change in that which moves the value visibly.

    In machine code, each piece of a piecewise function has its exact slope, unless it calls SciPy.
    """
    return _differences(value.op, position)(_STEP * width, *value.args)


@cache
def _differences(op: Op, position: int) -> Op:
    def moved(args: Sequence[Any], change: Any) -> tuple[Any, ...]:
        return (*args[:position], args[position] + change, *args[position + 1 :])

    def combined(step: Any, values: Any) -> Any:
        return (8 * (values[0] - values[1]) - (values[2] - values[3])) / (12 * step)

    def in_one_call(step: Array, *args: Array) -> Any:
        assert op.numpy is not None
        return combined(step, op.numpy(*moved(args, np.reshape(_SHIFTS, [4] + [1] * np.broadcast(*args).ndim) * step)))

    def partials(_: Expr, step: Expr, *args: Expr) -> tuple[Expr | None, ...]:
        assert op.partials is not None
        around = [op.partials(op(*at), *at) for at in (moved(args, k * step) for k in _SHIFTS)]
        return None, *(None if each[0] is None else combined(step, each) for each in zip(*around, strict=True))

    def definition(step: Expr, *args: Expr) -> Any:
        return combined(step, [op(*moved(args, k * step)) for k in _SHIFTS])

    if not isinstance(op, Piecewise):
        return Op(f"slope of {op.name}", in_one_call, partials, definition)

    def of_piece(pieces: Pieces, place: int, step: Expr, args: Sequence[Expr]) -> Any:
        try:
            (slope,) = directional([pieces(*moved(args, _SHIFT))[place][1]], {_SHIFT: ONE})
        except NotImplementedError:
            return combined(step, [pieces(*moved(args, k * step))[place][1] for k in _SHIFTS])
        return substitute([slope], {_SHIFT: ZERO})[0]

    def slopes(pieces: Pieces, step: Expr, *args: Expr) -> list[tuple[Expr, Expr]]:
        return [(applies, of_piece(pieces, i, step, args)) for i, (applies, _) in enumerate(pieces(*args))]

    every, quick = partial(slopes, op.pieces), partial(slopes, op.quick)
    return Piecewise(
        f"slope of {op.name}", in_one_call, partials, pieces=every, quick=quick, cost=0, count=op.count + 1
    )
