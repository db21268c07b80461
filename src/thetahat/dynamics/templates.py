"""Formulas in placeholders, printed as straight-line code."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from thetahat.algebra.expr import CONSTANT, Expr, ordered, spell_out, symbol
from thetahat.errors import ModelError
from thetahat.kernel.compiled.code import INTEGER, POINTER, Code, Value
from thetahat.kernel.compiled.elementwise import PRIMITIVES, call_scipy, scipy_address


def slot(number: int) -> Expr:
    """The placeholder of a template's input."""
    return symbol(f"input {number}")


def print_values(code: Code, exprs: Iterable[Expr], read: Callable[[Expr], Value]) -> list[Value]:
    """Write the instructions for some templates; `read` loads a placeholder."""
    outputs = spell_out(exprs, supported=lambda expr: expr.op in PRIMITIVES)
    values: dict[Expr, Value] = {}
    for expr in ordered(outputs):
        args = [values[arg] for arg in expr.args]
        if not args:
            values[expr] = code.literal(expr.label) if expr.op is CONSTANT else read(expr)
        elif expr.op in PRIMITIVES:
            values[expr] = PRIMITIVES[expr.op](*args)
        elif address := scipy_address(expr.op):
            function = code.literal(address, INTEGER).convert("inttoptr", POINTER)
            values[expr] = call_scipy(function, args)
        else:
            raise ModelError(f"{expr.op} cannot be applied to a value that evolves, inside its own equation")
    return [values[expr] for expr in outputs]
