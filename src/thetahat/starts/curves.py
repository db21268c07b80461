"""Fit an expression to a working response by least squares: solve for the linear parameters, and search the rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import DATA, SYMBOL, Expr, Values, data, leaves
from thetahat.algebra.invert import peel
from thetahat.arrays import Array
from thetahat.families.base import Law
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.domains import Domain
from thetahat.starts.outliers import despite_outliers
from thetahat.starts.search import Curve, search


@dataclass(frozen=True)
class Found:
    values: dict[Expr, Array]
    curved: bool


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


def fit_expression(
    expr: Expr,
    target: Array,
    unknowns: dict[Expr, Array],
    values: Values,
    counts: Array | None,
    priors: Mapping[Expr, Law],
    domains: Mapping[Expr, Domain],
    twins: bool = False,
    robust: bool = False,
) -> Found:
    """`unknowns` holds a neutral value of each parameter to be fitted; `target` has shape (series, rows or 1).

    With `twins`, the only rival is one that fits as well as the best. `robust` allows for outliers.
    """
    expr, target = peeled(expr, target, unknowns, values)
    if not expr.axis:
        target, counts = target.mean(1, keepdims=True), None
    if expr in unknowns and not expr.axis and np.isfinite(target).all():
        return Found({expr: np.where(target[:, None] == 0, unknowns[expr], target[:, None])}, False)
    linear = linear_in(expr, list(unknowns))
    curve = Curve(expr, target, values, unknowns, linear, None if counts is None else np.sqrt(counts))
    if not curve.searched:
        found = curve.solved(unknowns)[0]
        # A parameter that changes nothing comes out as zero, which may lie outside its range.
        return Found({s: np.where(x == 0, unknowns[s], x) for s, x in found.items()}, False)
    series = max([len(target), *(len(values[leaf]) for leaf in leaves([expr], DATA))])
    # Earlier arguments may have left several candidates for one series; the search goes on from their best.
    plain = partial(search, priors=priors, domains=domains, twins=twins)
    each_series = [
        despite_outliers(one, plain) if robust else plain(one) for one in map(curve.one_series, range(series))
    ]
    best = {s: np.concatenate([found[s][:1] for found in each_series]) for s in unknowns}
    return Found(each_series[0] if series == 1 else best, True)


def is_curved(expr: Expr, unknowns: list[Expr]) -> bool:
    """Whether the expression is anything but a link around a linear function of the unknowns."""
    while linear_in(expr, unknowns) != unknowns:
        step = peel(expr, expr, unknowns.__contains__)
        if step is None:
            return True
        expr = step[0]
    return False
