"""How each row's log-likelihood responds to a change in one term of the model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.algebra.axes import sum_over
from thetahat.algebra.derivative import derivative, gradient
from thetahat.algebra.expr import DATA, ONE, ZERO, Expr, leaves, substitute, symbol
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.likelihood.assembly import pointwise_log_likelihood

_CHANGE = symbol("change of a term", ROWS)


class Scores(NamedTuple):
    """The slope and the downward curvature in one observation of each row. That `is_expected` if no response enters."""

    slope: Array
    curvature: Array
    is_expected: bool


@lru_cache(maxsize=256)
def _derivatives(by_row: Expr, term: Expr) -> tuple[Expr, ...]:
    (slope,) = gradient(sum_over(ROWS, substitute([by_row], {term: term + _CHANGE})[0]), (_CHANGE,))
    try:
        curvature = -derivative(slope, _CHANGE, ONE)
    except NotImplementedError:
        curvature = slope * slope
    return substitute([slope, curvature], {_CHANGE: ZERO})


@np.errstate(all="ignore")
def scores_of(model: Model, terms: Sequence[Expr], point: Array) -> list[Scores]:
    """Return the scores of one series at a point, for each of some terms along the rows."""
    by_row = sum((pointwise_log_likelihood(model, each) for each in model.spec.observations), ZERO)
    responses = {*leaves([each.response.lower for each in model.spec.observations], DATA)}
    exprs = [expr for term in terms for expr in _derivatives(by_row, term)]
    values = (np.ravel(x) for x in model.evaluate(exprs, point[None, None]))
    found = [
        np.broadcast_to(x if np.isfinite(x).all() else np.nan_to_num(x, True, 0, 0, 0), model.rows) for x in values
    ]
    expected = [responses.isdisjoint(leaves([each], DATA)) for each in exprs[1::2]]
    return list(map(Scores, found[::2], found[1::2], expected))
