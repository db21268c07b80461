"""A sum of logarithms as the logarithm of a product, which leaves one multiplication for each row."""

from __future__ import annotations

import operator
from collections import Counter

import numpy as np

from thetahat.algebra.axes import SUM, AxisOp, sum_over
from thetahat.algebra.expr import SCALAR, Expr, absolute, exp, log1p, maximum, node, ordered, softplus, substitute
from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Reduction, Steps
from thetahat.kernel.compiled.code import REAL, Value, Variable
from thetahat.kernel.compiled.data import LANES
from thetahat.kernel.compiled.frame import Frame, Rows

# Two numbers below this have a finite product.
_LARGE = 1e150

SUM_OF_LOG1P = AxisOp("sum of log1p", lambda x: np.add.reduce(np.log1p(x), -1, keepdims=True))


def _multiply(frame: Frame, expr: Expr) -> Steps:
    """The product is held as its excess over 1, so that tiny terms keep their digits."""
    code = frame.code
    total, excess = (Variable(code.literal(0, REAL, LANES)) for _ in range(2))

    def step(value: Value, rows: Rows) -> None:
        x = rows.mask(value, 0)
        plain = (x >= 0) & (x < _LARGE)
        factor, before = plain.select(x, 0), excess.get()
        excess.set(maths.multiply_add(before, factor, before + factor))
        with code.when((plain ^ 1).any()):
            total.add(plain.select(0, maths.log1p(x)))
        with code.when((excess.get() > _LARGE).any()):
            total.add(maths.log1p(excess.get()))
            excess.set(code.literal(0, REAL, LANES))

    def finish() -> None:
        frame.scalars[expr] = frame.over_rows(total.get() + maths.log1p(excess.get()), operator.add)

    return step, finish


AXIS_OPS[SUM_OF_LOG1P] = Reduction(_multiply)


def with_products(outputs: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """For evaluation only, and only where nothing else needs each row's logarithm."""
    varying = [expr for expr in ordered(outputs, stop=lambda expr: not expr.varying) if expr.varying]
    uses = Counter([*outputs, *(arg for expr in varying for arg in expr.args)])
    changes: dict[Expr, Expr] = {}
    for expr in varying:
        if expr.op is SUM and (term := expr.args[0]).op in (log1p, softplus) and uses[term] == 1:
            (x,) = substitute(term.args, changes)
            changes[expr] = node(SUM_OF_LOG1P, (x if term.op is log1p else exp(-absolute(x)),), SCALAR)
            if term.op is softplus:
                changes[expr] += sum_over(x.axis, maximum(x, 0))
    return substitute(outputs, changes)
