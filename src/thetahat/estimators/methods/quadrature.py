"""Averages over a continuous distribution, as tanh-sinh sums (Takahasi and Mori 1974) over its quantile function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import data, exp
from thetahat.arrays import Array
from thetahat.families import numeric, support
from thetahat.families.base import Law
from thetahat.model.bound import Model

# The outermost nodes lie 2e-16 from 0 and 1, which is as near to 1 as a double can tell.
_STEP = 0.125
_TIMES = _STEP * np.arange(-25, 26)
_CHANCES = expit(np.pi * np.sinh(_TIMES))[None, None]
_WEIGHTS = _STEP * np.pi * np.cosh(_TIMES) * _CHANCES * _CHANCES[..., ::-1]
_X = data("node of the quadrature")
# The mass that borrowed nodes may lose: the tolerance of matching, and for the first point little above rounding.
_LOST_MASS, _ROUNDING = 1e-7, 1e-11


@dataclass(frozen=True)
class Rule:
    """Nodes and weights along the last axis, for each series and point. `chances` gives their distribution function."""

    x: Array
    weights: Array
    chances: Callable[[], Array]

    def average(self, terms: Array) -> Array:
        """Return the mean of the terms, or NaN where a tail is too heavy for the sum to converge."""
        weighted = terms * self.weights
        cut_off = np.abs(weighted[..., [0, -1]]).sum(-1, keepdims=True) / np.abs(weighted).sum(-1, keepdims=True)
        return np.where(cut_off > 1e-5, np.nan, weighted.sum(-1, keepdims=True))


class Quadrature:
    """Makes rules for one distribution. Quantiles are expensive, so one point's nodes serve others, reweighted."""

    def __init__(self, law: Law, model: Model) -> None:
        self.law, self.model = law, model
        self._lent: tuple[Array, Array] | None = None

    def rule(self, parameters: Array) -> Rule:
        law, values = self.law, self.model.at(parameters)
        if law.quantile(_X) is not None or any(end.varying for end in law.support()):
            return Rule(numeric.quantile(law, _CHANCES, values), _WEIGHTS, lambda: _CHANCES)
        first = parameters[:1, :1]
        if self._lent is None or not _lost_mass(self._borrowed(self._lent, first)[1]) < _ROUNDING:
            self._lent = self._nodes(first)
        x, weights = self._borrowed(self._lent, parameters)
        if (far := ~(_lost_mass(weights) < _LOST_MASS)).any():
            x[far], weights[far] = self._borrowed(self._nodes(parameters[far, :1]), parameters[far])
        chances = partial(evaluate, exp(support.log_cdf(law, _X)), {**values, _X: x})
        return Rule(x, weights / weights.sum(2, keepdims=True), chances)

    def _log_density(self, x: Array, parameters: Array) -> Array:
        return evaluate(support.log_density(self.law, _X), {**self.model.at(parameters), _X: x})

    def _nodes(self, parameters: Array) -> tuple[Array, Array]:
        x = numeric.quantile(self.law, _CHANCES, self.model.at(parameters))
        return x, self._log_density(x, parameters)

    def _borrowed(self, nodes: tuple[Array, Array], parameters: Array) -> tuple[Array, Array]:
        x, heights = nodes
        weights = _WEIGHTS * np.where(np.isfinite(heights), np.exp(self._log_density(x, parameters) - heights), 1)
        return x + np.zeros_like(weights), weights


def _lost_mass(weights: Array) -> Array:
    return np.asarray(np.abs(weights.sum(2) - 1).max(1))
