"""Quantiles and random draws of any distribution, at given values of the leaves in its arguments."""

from functools import lru_cache

import numpy as np

from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, SYMBOL, Expr, Values, data, log, log1p, ordered, where
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families import support
from thetahat.families.base import Evaluator, Law, expressions_in

_P, _X = data("probability to invert"), data("trial quantile")
# Rounding in a discrete tail must not push a p that lies exactly on a step over to the next count.
_STEP_SLACK = 1e-12
_MAGNITUDE = np.int64(2**63 - 1)


def _flip(bits: Array) -> Array:
    """Map the bits of doubles to integers in the same order. The map is its own inverse."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@lru_cache(maxsize=256)
def _excess(law: Law) -> Expr:
    """Return an expression that is positive or zero where P(X <= x) has reached p."""
    excess = where(_P <= 0.5, support.log_cdf(law, _X) - log(_P), log1p(-_P) - support.log_sf(law, _X))
    return excess + _STEP_SLACK if law.discrete else excess


def _bisect(law: Law, values: Values) -> Array:
    """Find quantiles by halving the count of doubles in the bracket: exact in 64 steps, whatever the units."""
    if not law.has_tails:
        raise NotApplicableError(f"{law.name} has no distribution function, so it has no quantiles or random draws")
    lower, upper, usual = evaluate_all((*law.support(), law.typical()), values)
    valid = ~np.isnan(evaluate(_excess(law), {**values, _X: usual}))
    ends = np.broadcast_arrays(lower - 1.0 if law.discrete else np.nextafter(lower, -np.inf), upper, valid, values[_P])
    low, high = (_flip(np.array(end, float).view(np.int64)) for end in ends[:2])
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        trial = _flip(middle).view(float)
        excess = evaluate(_excess(law), {**values, _X: trial})
        # The first trials can be so far out that a formula overflows.
        reached = np.where(np.isnan(excess), trial > usual, excess >= 0)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        if law.discrete and (np.floor(_flip(high).view(float)) <= np.floor(_flip(low).view(float)) + 1).all():
            break
    found = _flip(high).view(float) + 0.0
    return np.where(valid, np.floor(found) if law.discrete else found, np.nan)


def quantile(law: Law, p: Array, values: Values) -> Array:
    """Return the smallest x with P(X <= x) >= p; at p = 0 and 1, the ends of the support."""
    p = np.asarray(p, float)
    values, closed = {**values, _P: p}, law.quantile(_P)
    found = _bisect(law, values) if closed is None else evaluate(closed, values)
    lower, upper = evaluate_all(law.support(), values)
    if ((p > 0) & (p < 1)).all() and np.shape(found) == np.broadcast(found, p, lower, upper).shape:
        return found
    return np.select([p == 0, p == 1, (p > 0) & (p < 1)], [lower, upper, found], np.nan)


def draw(law: Law, rng: np.random.Generator, shape: tuple[int, ...], values: Values) -> Array:
    """Return independent draws, as floats. The values of the arguments must broadcast to `shape`."""
    direct = law.random(rng, shape, lambda expr: evaluate(expr, values))
    if direct is None:
        return quantile(law, rng.uniform(np.finfo(float).tiny, 1, shape), values)
    return np.asarray(direct, float)


def values_of(law: Law, value: Evaluator) -> dict[Expr, Array]:
    """Return the values of a distribution's leaves, for a `random` method that draws from those that it wraps."""
    return {leaf: value(leaf) for leaf in ordered(expressions_in(law)) if leaf.op in (DATA, SYMBOL)}
