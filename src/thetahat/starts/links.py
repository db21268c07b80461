"""Undo the functions around an expression, such as a link, so that more of its parameters are linear."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, Expr, Values, data, log
from thetahat.algebra.invert import peel
from thetahat.arrays import Array
from thetahat.model.jacobian import linear_in


def peeled(expr: Expr, target: Array, unknowns: Collection[Expr], values: Values) -> tuple[Expr, Array, Array]:
    """Undo the outer functions for as long as the target stays finite and that helps.

    The third result weighs the new residuals: an error in a logarithm is a share of the value.
    """
    wanted, weights = data("working response", expr.axis), np.ones((1, 1, 1))
    best, target = (expr, target[:, None], weights), target[:, None]
    while expr.op is not SYMBOL and len(linear_in(expr, list(unknowns))) < len(unknowns):
        step = peel(expr, wanted, unknowns.__contains__)
        inner = None if step is None else evaluate(step[1], {**values, wanted: target})
        if step is None or inner is None or not np.isfinite(inner).all():
            break
        expr, target, weights = step[0], inner, 1 / inner if expr.op is log else np.ones((1, 1, 1))
        if len(linear_in(expr, list(unknowns))) > len(linear_in(best[0], list(unknowns))):
            best = expr, target, weights
    return best[0], best[1][:, 0], best[2][:, 0]


def is_curved(expr: Expr, unknowns: list[Expr]) -> bool:
    """Whether the expression is anything but a link around a linear function of the unknowns."""
    while linear_in(expr, unknowns) != unknowns:
        step = peel(expr, expr, unknowns.__contains__)
        if step is None:
            return True
        expr = step[0]
    return False
