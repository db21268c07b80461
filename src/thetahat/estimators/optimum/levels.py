"""A search among each level's own optima. Given all else the levels are independent, so all are tried at once."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.axes import GATHER, sums_by_level
from thetahat.algebra.expr import ONE, ZERO, Expr, ordered
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import pointwise_log_likelihood

# The moves, in a level's own standard errors. Two modes lie further apart than the first.
_MOVES = np.outer([-1, 1], [2, 3, 4, 5.5, 7.5, 10]).ravel()
_SHARES = (np.arange(12) + 0.5) / 12  # A level that an outlier has caught is tried where the others lie.
_GAIN = 1e-6


def may_have_other_optima(model: Model) -> bool:
    laws = (getattr(each.law, "law", each.law) for each in model.structure.observations)
    return not model.structure.is_linear or any(getattr(law, "follows_clusters", False) for law in laws)


def with_better_levels(model: Model, point: Array, errors: dict[Expr, Array]) -> Array | None:
    """Return the point with some levels moved to where they fit better, or None if none was seen to.

    `errors` has the standard errors of each factor's levels when all else is held.
    """
    term = sum((pointwise_log_likelihood(model, each) for each in model.spec.observations), ZERO)
    term, found = term * (model.counts or ONE), point.copy()
    for factor, se in errors.items():
        codes = {x.args[1] for x in ordered([term]) if x.op is GATHER and x.args[0] is factor}
        if len(codes) != 1 or (index := codes.pop()).axis != term.axis:
            continue
        own, heights = found[part := model.slices[factor]].copy(), list[Array]()
        trials = np.vstack([own, own + _MOVES[:, None] * se, np.quantile(own, _SHARES)[:, None] + 0 * own])
        for found[part] in trials:
            terms, levels = model.evaluate([term, index], found[None, None])
            heights.append(sums_by_level(terms, levels, len(own))[0, 0] + _GAIN * (not heights))
        found[part] = trials[np.fmax(heights, -np.inf).argmax(0), np.arange(len(own))]
    return None if np.array_equal(found, point) else found
