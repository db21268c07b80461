"""A new value from a fit whose support ends at an observation, as a uniform's does by maximum likelihood.

The fitted distribution gives no chance to a value beyond such an end. But of n + 1 exchangeable values, any is as
likely as another to be the one that an end rests on, so each row that holds an end leaves 1/(n + 1) beyond it. That
share is spread as it is for a uniform, where the result is exact.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array
from thetahat.inference.intervals.quantity import used_by
from thetahat.inference.questions.concrete import Concrete
from thetahat.inference.solution import Solution
from thetahat.model.observation import Observation

_TOUCHING = 1e-6  # As a share of the response's range. A search stops nearer than this to an end that it rests on.


@dataclass(frozen=True)
class RestingEnds:
    """Of `n` observations, so many hold the `lower` end of the support, and so many the `upper`."""

    n: float
    lower: int
    upper: int

    @classmethod
    def of(cls, solution: Solution, line: Observation) -> RestingEnds | None:
        model, law = solution.model, line.population
        if solution.estimate.status != "boundary" or law.discrete or not any(end.varying for end in law.support()):
            return None
        y, counts = model.column(line.response.value)[0], []
        is_seen = model.column(line.seen)[0] > 0
        for end, x in zip(law.support(), model.evaluate(law.support(), solution.point), strict=True):
            touching = (np.abs(y - np.ravel(x)) < _TOUCHING * np.ptp(y[is_seen])) & is_seen
            # Rounded values may tie, but no more rows hold an end than it has parameters.
            counts.append(int(min(touching.sum(), used_by(model, [end]).sum())))
        return cls(model.size_of(line)[0], *counts) if any(counts) else None

    def quantile(self, p: Array) -> Callable[[Concrete], Array]:
        """Return the function that gives a new value's quantile, from the fitted distribution."""
        inner, places = max(self.n + 1 - self.lower - self.upper, 1), (self.n + 1) * p
        share = (places - self.lower) / inner

        def beyond(concrete: Concrete) -> Array:
            side, left = (-1, places / self.lower) if share < 0 else (1, (self.n + 1 - places) / self.upper)
            # The density at the end itself may be zero or infinite, so it is taken over the last observation's share.
            end, near = (concrete.quantile(np.array(0.5 + side * x)) for x in (0.5, 0.5 - 1 / (self.n + 1)))
            return np.asarray(end + (end - near) * (self.n + 1) * (left ** (-1 / inner) - 1))

        return (lambda concrete: concrete.quantile(share)) if 0 <= share <= 1 else beyond
