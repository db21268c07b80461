"""A piecewise function as a routine of its own, which all kernels share. It runs only the pieces that are needed."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from thetahat.algebra.expr import CONSTANT, Expr, Op, ordered, spell_out
from thetahat.algebra.piecewise import Fraction, Piecewise, placeholders
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Value, Variable
from thetahat.kernel.compiled.data import LANES

_WIDTH = min(LANES, 16)
# A continued fraction stops when a term changes it by a few roundings of a double, or else after so many terms.
_MOST_TERMS, _CONVERGED = 5000, 1e-15


def _converged(op: Fraction, args: list[Value], wanted: Value) -> Value:
    """Steed's method, which adds up the differences between convergents."""
    code, m = wanted.code, Variable(wanted.code.literal(1))
    numerator, denominator = op.terms(1, *args)
    ratio, change = Variable(1 / denominator), Variable(numerator / denominator)
    total = Variable(op.first(*args) + change.get())

    def unfinished() -> Value:
        return (wanted & (abs(change.get()) > _CONVERGED * abs(total.get()))).any() & (m.get() < _MOST_TERMS)

    with code.while_any(unfinished):
        m.add(1)
        numerator, denominator = op.terms(m.get(), *args)
        carried = numerator * ratio.get()
        ratio.set(1 / (denominator + carried))
        change.set(-carried * ratio.get() * change.get())
        total.add(change.get())
    return total.get()


def print_routine(op: Piecewise, is_known: Callable[[Op], bool], apply: Callable[..., Value]) -> str:
    """The source of `void run(table, cells, stride, count)`. The result takes the place of the first argument.

    The arguments lie in `cells`, `stride` apart. `apply(op, args, wanted, table)` prints any other operation.
    """
    code = Code("run", "void", POINTER, POINTER, INTEGER, INTEGER)
    table, cells, stride, count = code.parameters
    leaves = placeholders(len(inspect.signature(op.pieces).parameters))

    def value_of(root: Expr, found: dict[Expr, Value], wanted: Value) -> Value:
        (root,) = spell_out([root], lambda expr: isinstance(expr.op, Fraction) or is_known(expr.op))
        for expr in ordered([root], stop=found.__contains__):
            if expr.op is CONSTANT:
                found[expr] = code.literal(expr.label, REAL, _WIDTH)
            elif expr not in found:
                args = [found[arg] for arg in expr.args]
                if isinstance(expr.op, Fraction):
                    found[expr] = _converged(expr.op, args, wanted)
                else:
                    found[expr] = apply(expr.op, args, wanted, table)
        return found[root]

    for first in code.each(count, 0, _WIDTH):
        given = {leaf: cells.load(first + stride * i, _WIDTH) for i, leaf in enumerate(leaves)}
        left = Variable((code.lane_numbers(_WIDTH) < count - first).select(1, 0))
        for pieces in (op.quick, op.pieces):
            with code.when(left.get().differs(0).any()):
                found = dict(given)
                for condition, formula in pieces(*leaves):
                    waiting = left.get().differs(0)
                    chosen = waiting & value_of(condition, found, waiting).differs(0)
                    with code.when(chosen.any()):
                        value = value_of(formula, dict(found), chosen)
                        cells.store(chosen.select(value, cells.load(first, _WIDTH)), first)
                        left.set(chosen.select(0, left.get()))
    return code.module()


def call_routine(table: Value, args: list[Value], count: Value) -> Value:
    """`table` begins with the routine's address. Only the first `count` lanes of the result mean anything."""
    code, lanes = table.code, max(arg.lanes for arg in args)
    stride = max(lanes, _WIDTH)
    cells = code.stack(f"[{stride * len(args)} x {REAL}]")
    for i, arg in enumerate(args):
        cells.store(code.spread(arg, stride), i * stride)
    code.write(f"call void {table.load(kind=POINTER).name}({table}, {cells}, {code.literal(stride, INTEGER)}, {count})")
    return cells.load(0, lanes)
