"""Note a maximum beside an end of the support at which the density is too steep for the usual theory (Smith 1985)."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import SYMBOL, ZERO, leaves
from thetahat.estimators.estimates import Estimates
from thetahat.families.base import Family
from thetahat.model.bound import Model

_NOTE = (
    "At this shape the density ends abruptly, at a place that is itself estimated. Standard errors and intervals are "
    "then too short, most of all in that tail; use mcmc, or a family with no such end."
)


def note_steep_ends(model: Model, estimates: Estimates) -> None:
    # The probability of an interval is smooth wherever the end lies.
    for law in (x.law for x in model.spec.observations if isinstance(x.law, Family) and not x.response.gaps):
        if (steep := law.has_steep_end()) is ZERO or not model.slices.keys() >= {*leaves([steep], SYMBOL)}:
            continue
        (found,) = model.evaluate([steep], estimates.columns["point"][:, None])
        if np.count_nonzero(found) and any(end.varying for end in law.support()):
            for i in np.flatnonzero((found > 0).any((1, 2)) & estimates.having("ok")).tolist():
                estimates[i] = estimates[i].noting(_NOTE)
