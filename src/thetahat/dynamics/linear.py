"""The law of coupled linear stochastic equations after a span of time, which is normal."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.algebra.events import event
from thetahat.algebra.expr import ZERO, Expr, absolute, as_expr, sqrt
from thetahat.algebra.functions import guard
from thetahat.arrays import Array
from thetahat.families.normal import Normal

# A Taylor series over a short part of the span is doubled back up to it. It has six digits while rates times the span
# stay below 2,000, and is stable up to the last of these.
_ORDER, _DOUBLINGS, _LONGEST = 5, 14, 10_000
_ROUNDING = 1e-12  # The share of a variance that is left, however well the earlier states tell this one.


def _symmetric(matrix: Array) -> Array:
    """Return it with one expression for each pair of entries, which halves the work."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T)


def _moments(rates: Array, inflow: Array, noise: Array, span: Expr) -> tuple[Array, Array, Array]:
    """Return exp(rates·span) less the identity, which keeps its digits, and the mean and covariance from zero."""
    short = span / 2**_DOUBLINGS
    change, shift, variance = rates, inflow, noise
    for k in range(_ORDER, 1, -1):
        step = rates * event([short / k])
        moved = step @ variance
        change, shift, variance = rates + step @ change, inflow + step @ shift, _symmetric(noise + moved + moved.T)
    change, shift, variance = (each * event([short]) for each in (change, shift, variance))
    for _ in range(_DOUBLINGS):
        kept = change + np.eye(len(rates), dtype=int).astype(object)
        variance = _symmetric(variance + kept @ variance @ kept.T)
        change, shift = change + kept @ change, shift + kept @ shift
    return change, shift, variance


def linear_steps(
    rates: Array, inflow: Array, loadings: Array, starts: Sequence[Expr], ends: Sequence[Expr], span: Expr
) -> list[Normal]:
    """For dx = (rates·x + inflow)dt + loadings·dW, return the law of each of the `ends` given those before it."""
    change, shift, variance = _moments(rates, inflow, _symmetric(loadings @ loadings.T), span)
    # This measure of the fastest rate is the same in any units of the states.
    stable = guard(sum(map(absolute, (rates * rates.T).flat), ZERO) * span * span < _LONGEST**2)
    means, floors, laws = event(starts) + change @ event(starts) + shift, variance.diagonal() * _ROUNDING, []
    for k, end in enumerate(ends):
        own = as_expr(variance[k, k] + floors[k])
        laws.append(Normal(means[k] + stable, sqrt(own)))
        if own is not ZERO:
            slopes = variance[k] / event([own])
            means, variance = means + slopes * event([end - means[k]]), variance - np.outer(slopes, variance[k])
    return laws
