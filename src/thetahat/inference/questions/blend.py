"""A mixture of one distribution over many sets of arguments, as the nodes of a quadrature give it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.families import support
from thetahat.families.base import Law
from thetahat.inference.questions.concrete import Concrete

# Nodes where the distribution does not exist are left out, as long as they weigh less than this in all.
NEGLIGIBLE = 1e-4
_NEWTON_STEPS, _HALVINGS = 20, 80  # The halvings narrow the whole range of doubles to its rounding.
_HUGE = 1e300


def weighted_mean(terms: Array, log_weights: Array) -> Array:
    """Return the mean along the first axis, which is NaN only if the terms that are NaN have some weight."""
    weights, is_lost = np.exp(log_weights), np.isnan(terms)
    found = np.where(is_lost | (weights == 0), 0, weights * terms).sum(0)
    return np.where((weights * is_lost).sum(0) > NEGLIGIBLE, np.nan, found) if is_lost.any() else found


def log_total(logs: Array) -> Array:
    """Return the log of the sum along the first axis, to which NaN adds nothing."""
    peak = np.nan_to_num(np.fmax.reduce(logs), nan=np.nan, posinf=0, neginf=0)
    return np.asarray(peak + np.log(np.exp(np.fmax(logs - peak, -np.inf)).sum(0)))


def _between(low: Array, high: Array) -> Array:
    """Return the middle, on a scale that is logarithmic if the ends differ by orders of magnitude."""
    far = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
    far = np.where(low * high > 0, np.sign(low) * np.sqrt(np.abs(low)) * np.sqrt(np.abs(high)), far)
    return np.where((low < far) & (far < high), far, low / 2 + high / 2)


@dataclass(frozen=True)
class Blend(Concrete):
    """The nodes lie along an extra first axis of the `values`, and of their `log_weights`."""

    log_weights: Array

    def at(self, make: Callable[[Law, Expr], Expr], x: Array) -> Array:
        found = super().at(make, x)
        return found if make is support.just_below else log_total(found + self.log_weights)

    def _excess(self, x: Array, p: Array) -> tuple[Array, Array]:
        """Return the log of the nearer tail at x, and how far that has passed the wanted one."""
        is_low = p <= 0.5
        below = self.at(support.log_cdf, x) if is_low.any() else 0
        tail = np.where(is_low, below, 0 if is_low.all() else self.at(support.log_sf, x))
        return tail, np.where(is_low, tail - np.log(p), np.log1p(-p) - tail)

    @np.errstate(all="ignore")
    def quantile(self, p: Array) -> Array:
        """Return quantiles, which lie among those of the nodes, by Newton's method within a shrinking bracket."""
        own = np.where(self.log_weights > -np.inf, super().quantile(p), np.nan)
        least, most = np.fmin.reduce(own), np.fmax.reduce(own)
        is_known = (p == 0) | (p == 1) | ~(least < most)
        low, high = least.clip(-_HUGE), most.clip(max=_HUGE)
        x = np.take_along_axis(own, (self.log_weights + np.zeros(own.shape)).argmax(0)[None], 0)[0].clip(low, high)
        low = low - self.law.discrete
        for step in range(_NEWTON_STEPS + _HALVINGS):
            tail, excess = self._excess(x, p)
            # Rounding must not push a p that lies exactly on a step over to the next count.
            is_past = excess >= -1e-12 * self.law.discrete
            low, high = np.where(is_past, low, x), np.where(is_past, x, high)
            if self.law.discrete:
                x = np.maximum(np.floor(_between(low, high)), low + 1)
                is_done = x >= high
            else:
                newton = x - excess * np.exp(tail - self.at(support.log_density, x))
                is_inside, is_near = (low < newton) & (newton < high), np.abs(excess) < 1e-8
                is_done = is_near | (high - low <= 1e-15 * np.abs(high))
                fallback = np.where(is_near, x, np.where(is_done, high, _between(low, high)))
                x = np.where(is_inside & (is_near | (step < _NEWTON_STEPS)), newton, fallback)
            if (is_done | is_known).all():
                break
        x = np.where(np.abs(x) > _HUGE / 2, x * np.inf, np.minimum(x, high))
        return np.where(is_known, np.where(p == 1, most, least), x)
