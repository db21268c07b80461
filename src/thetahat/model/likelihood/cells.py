"""What the data say of discrete unknowns, given the other parameters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import logs_of_cells
from thetahat.model.likelihood.summing import shape_of

_TERMS = 2**17  # At a time, which keeps the temporary arrays in the cache.


def cell_probabilities(outer: Model, points: Array) -> Iterator[Array]:
    """Yield them for some of the `points` after another, with shape (points, levels, cells)."""
    (levels, count), found = shape_of(outer), logs_of_cells(outer)
    model, step = outer.with_values(found.values), max(_TERMS // found.cost, 1)
    for first in range(0, len(points), step):
        with np.errstate(all="ignore"):
            logs = evaluate(found.expr, model.at(some := points[None, first : first + step]))
        logs = np.broadcast_to(logs, (*some.shape[:2], levels * count)).reshape(-1, levels, count)
        weights = np.exp(logs - logs.max(2, keepdims=True))
        yield weights / weights.sum(2, keepdims=True)


def drawn_cells(probabilities: Array, rng: np.random.Generator) -> Array:
    passed = probabilities.cumsum(-1)[..., :-1] <= rng.random((*probabilities.shape[:-1], 1))
    return np.asarray(passed.sum(-1))
