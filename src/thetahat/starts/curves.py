"""Fit an expression to a working response by least squares: solve for the linear parameters, and search the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import DATA, SYMBOL, Expr, Values, data, leaves
from thetahat.algebra.invert import peel
from thetahat.arrays import Array
from thetahat.model.jacobian import linear_in
from thetahat.starts.search import Curve


def peeled(expr: Expr, target: Array, unknowns: Mapping[Expr, Array], values: Values) -> tuple[Expr, Array]:
    """Undo the outer functions, such as a link, for as long as the target stays finite and that helps."""
    wanted = data("working response", expr.axis)
    best, target = (expr, target[:, None]), target[:, None]
    while expr.op is not SYMBOL and len(linear_in(expr, list(unknowns))) < len(unknowns):
        step = peel(expr, wanted, unknowns.__contains__)
        inner = None if step is None else evaluate(step[1], {**values, wanted: target})
        if step is None or inner is None or not np.isfinite(inner).all():
            break
        expr, target = step[0], inner
        if len(linear_in(expr, list(unknowns))) > len(linear_in(best[0], list(unknowns))):
            best = expr, target
    return best[0], best[1][:, 0]


def fit_expression(curve: Curve, search: Callable[[Curve], dict[Expr, Array]]) -> tuple[dict[Expr, Array], bool]:
    """Return values of the curve's unknowns that bring it near its target, and whether they needed the `search`."""
    unknowns = curve.neutral
    expr, target = peeled(curve.expr, curve.target, unknowns, curve.values)
    target, weights = (target, curve.weights) if expr.axis else (target.mean(1, keepdims=True), None)
    if expr in unknowns and not expr.axis and np.isfinite(target).all():
        return {expr: np.where(target[:, None] == 0, unknowns[expr], target[:, None])}, False
    curve = Curve(expr, target, curve.values, unknowns, weights)
    if not curve.searched:
        # A parameter that changes nothing comes out as zero, which may lie outside its range.
        return {s: np.where(x == 0, unknowns[s], x) for s, x in curve.solved(unknowns)[0].items()}, False
    series = max([len(target), *(len(curve.values[leaf]) for leaf in leaves([expr], DATA))])
    # Earlier arguments may have left several candidates for one series; the search goes on from their best.
    each = [search(curve.one_series(i)) for i in range(series)]
    return each[0] if series == 1 else {s: np.concatenate([found[s][:1] for found in each]) for s in unknowns}, True


def is_curved(expr: Expr, unknowns: list[Expr]) -> bool:
    """Whether the expression is anything but a link around a linear function of the unknowns."""
    while linear_in(expr, unknowns) != unknowns:
        step = peel(expr, expr, unknowns.__contains__)
        if step is None:
            return True
        expr = step[0]
    return False
