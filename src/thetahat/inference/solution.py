"""One series, solved by one method: everything that inference and output work from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Options, loglik_at
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.strategies import Estimator
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import heavy_ties, other_roots, thin_components


@dataclass(frozen=True, eq=False)
class Solution:
    """A model of one series, with the method and options that fitted it and their estimate.

    `call` holds the keywords that reproduce it. `memo` keeps expensive results, such as the bootstrap, for reuse.
    """

    model: Model
    estimator: Estimator
    options: Options
    estimate: Estimate
    call: dict[str, Any] = field(default_factory=dict)
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def point(self) -> Array:
        """The estimate, with shape (1, 1, dimension)."""
        return self.estimate.point[None, None]

    @property
    def draws(self) -> Array | None:
        """The posterior draws of all chains, with shape (1, draws, dimension)."""
        run = self.estimate.run
        return None if run is None else run.draws.reshape(1, -1, len(self.model.names))

    @cached_property
    def loglik(self) -> float:
        known = self.estimate.loglik
        return float(loglik_at(self.model, self.estimate.point[None])[0]) if known is None else known

    @property
    def n(self) -> float:
        size = round(float(self.model.sizes[0]), 9)
        return int(size) if size.is_integer() else size

    @property
    def per_year(self) -> float | None:
        peaks = self.model.exceedances
        return peaks.per_year if peaks else self.model.per_year

    @property
    def rate_of_values(self) -> float:
        """How many values of the distribution there are in a year, or else in a row."""
        return (self.per_year or 1.0) * (self.model.exceedances.share if self.model.exceedances else 1)

    @property
    def is_of_extremes(self) -> bool:
        """Whether the rows were chosen as the left side's greatest, so that return levels lie that way too."""
        return self.model.exceedances is not None or "block" in self.call

    @property
    def has_sandwich(self) -> bool:
        return bool(self.model.spec.source.weights) or "sandwich" in self.memo

    def refuse_weights(self, wanted: str) -> None:
        if self.model.spec.source.weights:
            raise NotApplicableError(
                f"{wanted} needs a likelihood, and sampling weights leave none; use Wald intervals, or anova"
            )

    def some_points(self, count: int) -> Array:
        """Return evenly spaced draws, or else copies of the estimate, with shape (count, 1, dimension)."""
        points = self.point if self.draws is None else self.draws
        return points[0, np.linspace(0, points.shape[1] - 1, count).astype(int), None]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return (
            *self.estimate.notes,
            *self.model.notes,
            *heavy_ties(self.model),
            *other_roots(self.model, self.point),
            *thin_components(self.model, self.point),
        )

    @property
    def text(self) -> str:
        """The model as it was read, with named arguments and any priors that the method used."""
        priors = [f"{name} ~ {text}{'  # default' * default}" for name, text, default in self.estimate.priors]
        return "\n".join([*self.model.spec.lines, *priors])

    @property
    def free_parameters(self) -> float:
        """How many parameters the information criteria count; NaN if `loglik` is weighted, or given the effects."""
        if (self.model.structure.effects and self.estimate.run is not None) or self.model.spec.source.weights:
            return math.nan
        parts = [self.model.slices[p.symbol] for p in self.model.spec.parameters if not (p.latent or p.is_discrete)]
        return sum(part.stop - part.start for part in parts)

    @property
    def aic(self) -> float:
        return 2 * self.free_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n or math.nan) * self.free_parameters - 2 * self.loglik

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters, then the derived quantities."""
        derived = self.model.spec.derived.items()
        return (
            *self.model.names,
            *(each for name, expr in derived for each in self.model.element_names(name, expr.axis)),
        )

    def reported(self, parameters: Array) -> Array:
        """Return the values of everything in `names` at these parameters, along the last axis."""
        if not self.model.spec.derived:
            return parameters
        derived, labels = self.model.spec.derived.values(), self.model.memory.labels
        shapes = [(*parameters.shape[:2], len(labels[expr.axis]) if expr.axis else 1) for expr in derived]
        return np.concatenate([parameters, *map(np.broadcast_to, self.model.evaluate(derived, parameters), shapes)], 2)
