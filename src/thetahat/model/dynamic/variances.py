"""The weights of a GARCH variance, which is positive after every possible past only if they are."""

from __future__ import annotations

from thetahat.algebra.expr import SYMBOL, Expr, Op, add, multiply, sqrt, where
from thetahat.dynamics.recursion import LAG, is_recursion, unfolded
from thetahat.families.base import Law


def operands(expr: Expr, op: Op) -> list[Expr]:
    """The terms of a sum or the factors of a product. A square stays whole."""
    if expr.op is not op or expr.args[0] is expr.args[1]:
        return [expr]
    return [each for arg in expr.args for each in operands(arg, op)]


def positive_weights(law: Law) -> list[Expr]:
    """Return the weights of a variance w + a·(square) + b·lag(h), or of w and any number of squares.

    In other variances a weight may be negative (Nelson and Cao 1992).
    """
    found = []
    for argument, expr in law.slots():
        variance = expr.args[0] if expr.op is sqrt and argument.lower == 0 else expr
        formula = unfolded(variance) if is_recursion(variance) else variance
        weights, kinds = [], []
        for term in operands(formula.args[1] if formula.op is where else formula, add) if variance is not expr else ():
            weight, *rest = sorted(operands(term, multiply), key=lambda factor: factor.op is not SYMBOL)
            weights.append(weight)
            kinds.append(_kind(rest, variance) if weight.op is SYMBOL else None)
        is_arch = kinds.count("constant") == 1 and set(kinds) == {"constant", "square"}
        if is_arch or sorted(map(str, kinds)) == ["constant", "past", "square"]:
            found += weights
    return found


def _kind(factors: list[Expr], variance: Expr) -> str | None:
    match factors:
        case []:
            return "constant"
        case [one] if one.op is LAG and one.args[0] is variance:
            return "past"
        case [one] if one.op is multiply or (one.op is LAG and (one := one.args[0]).op is multiply):
            return "square" if one.args[0] is one.args[1] else None
    return None
