"""A regression with normal errors, whose sd is known up to one factor, as a sum of squares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from thetahat.algebra.axes import split_factor, sum_over
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, leaves, log, sqrt, substitute
from thetahat.model.domains import legal
from thetahat.model.inputs import ROWS
from thetahat.model.jacobian import linear_in
from thetahat.model.observation import Observation


@dataclass(frozen=True)
class Squares:
    """The log-likelihood is `peak - Σ((observed - fitted)/scale)²/2`. Both sides carry the rows' weights."""

    observed: Expr
    fitted: Expr
    coefficients: tuple[Expr, ...]
    is_linear: bool
    scale: Expr
    peak: Expr


@lru_cache(maxsize=256)
def squares_of(observation: Observation, counts: Expr | None) -> Squares | None:
    law, x = observation.law, observation.response.value
    counts = counts if observation.seen is ONE else observation.seen * (counts or ONE)
    y = law.normalised(x)
    if y is None or observation.response.censored:
        return None
    mean, sd = (expr for _, expr in law.slots())
    scale, known = split_factor(sd) if sd.varying else (ONE, sd)
    coefficients = leaves([mean], SYMBOL)
    if known.varying or not coefficients or set(coefficients) & set(leaves([scale], SYMBOL)):
        return None
    weight = (ONE if counts is None else sqrt(counts)) / known
    (height,) = substitute([law.mapped({mean: y, sd: known}.__getitem__).log_density(x)], {y - y: ZERO})
    peak = sum_over(ROWS, height, counts)
    peak += legal(law.mapped({mean: ZERO, sd: scale}.__getitem__)) - sum_over(ROWS, ONE, counts) * log(scale)
    return Squares(
        y * weight, mean * weight, tuple(coefficients), linear_in(mean, coefficients) == coefficients, scale, peak
    )
