"""A piecewise function as a routine of its own, which all kernels share. It runs only the pieces that are needed."""

from __future__ import annotations

from collections.abc import Callable

from thetahat.algebra.expr import CONSTANT, ZERO, Expr, Op, ordered, spell_out
from thetahat.algebra.piecewise import CHANGE, Fraction, Piecewise, placeholders
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Value, Variable
from thetahat.kernel.compiled.data import LANES
from thetahat.kernel.compiled.fractions import Dual, converged

_WIDTH = min(LANES, 16)


def print_routine(op: Piecewise, is_known: Callable[[Op], bool], apply: Callable[..., Value]) -> str:
    """The source of `void run(table, cells, stride, count)`. The result takes the place of the first argument.

    The arguments lie in `cells`, `stride` apart. `apply(op, args, wanted, table)` prints any other operation.
    """
    code = Code("run", "void", POINTER, POINTER, INTEGER, INTEGER)
    table, cells, stride, count = code.parameters
    leaves = placeholders(op.count)

    def value_of(root: Expr, found: dict[Expr, Value], wanted: Value) -> Value:
        (root,) = spell_out(
            [root], lambda expr: isinstance(expr.op, Fraction) or expr.op is CHANGE or is_known(expr.op)
        )
        parts = ordered([root], stop=found.__contains__)
        slopes = {each.args[0]: each for each in parts if each.op is CHANGE}
        for expr in parts:
            if expr.op is CONSTANT:
                found[expr] = code.literal(expr.label, REAL, _WIDTH)
            elif expr not in found:
                args = [found[arg] for arg in expr.args]
                if isinstance(expr.op, Fraction):
                    changes = slopes[expr].args[1:] if expr in slopes else [ZERO] * len(args)
                    moves = (None if each is ZERO else value_of(each, found, wanted) for each in changes)
                    total = converged(expr.op, list(map(Dual, args, moves)), wanted)
                    found |= {expr: total.value} | ({slopes[expr]: total.slope} if expr in slopes else {})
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
