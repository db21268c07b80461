"""Check the series for a hidden diffusion's transitions against their exact density, and halve the steps if need be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.axes import sum_over
from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ZERO, where
from thetahat.dynamics.bridge import HOPS
from thetahat.dynamics.diffusion import Diffusion, ShortSpan
from thetahat.estimators.estimates import Estimate
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.data.inputs import as_scalar
from thetahat.model.dynamic.conditions import OF_DIFFUSIONS, refined_to
from thetahat.model.dynamic.description import REFINEMENT

_HOPS = 4  # The series errs by the fourth power of the span, so this leaves a sixty-fourth of its error.
_VISIBLE, _LAST = 0.05, 4  # A shift in standard errors that calls for shorter steps, and the most halvings.


def has_short_spans(model: Model) -> bool:
    return any(isinstance(x.prior, Chain) and isinstance(x.prior.step, ShortSpan) for x in model.structure.processes)


def _shift(model: Model, estimate: Estimate) -> float:
    """Return how many standard errors the exact density would move the estimate, given the states."""
    error, outer = ZERO, tuple(x.symbol for x in model.structure.blocks if not x.latent)
    for each in model.structure.processes:
        if isinstance(chain := each.prior, Chain) and isinstance(step := chain.step, ShortSpan):
            exact = Diffusion(step.drift, step.diffusion, *step.given).log_density(each.symbol)
            error += sum_over(each.symbol.axis, where(chain.begun, exact - step.log_density(each.symbol), 0))
    values, places = model.at(estimate.point[None, None]) | {HOPS: as_scalar(_HOPS)}, model.places_of(outer)
    slopes = zip(outer, evaluate_all(gradient(error, outer), values), strict=True)
    scores = np.concatenate([np.ravel(slope) + np.zeros(model.width(each)) for each, slope in slopes])
    if estimate.run is None:
        assert estimate.covariance is not None
        covariance = np.nan_to_num(estimate.covariance[places[:, None], places])
    else:
        covariance = np.atleast_2d(np.cov(estimate.run.draws[:, :, places].reshape(-1, len(places)).T))
    return float(np.sqrt(abs(scores @ covariance @ scores)))


@np.errstate(all="ignore")
def check_substeps(model: Model, estimate: Estimate) -> Model | Estimate:
    level, failed = model.memory.state.get(REFINEMENT, 0), estimate.status == "failed"
    if not failed and (shift := _shift(model, estimate)) <= _VISIBLE:
        estimate = replace(estimate, diagnostics=estimate.diagnostics | {REFINEMENT: level})
        return estimate.noting(*[f"The hidden state takes {2**level} steps between rows."] * (level > 0))
    # A series that does not hold can hide a maximum, which shorter steps then show.
    if level < (2 if failed else _LAST):
        return refined_to(model, level + 1)
    if failed:
        return estimate
    moved = f"may have moved this estimate by {shift:.2g} standard errors"
    return estimate.failing(f"{OF_DIFFUSIONS.subject} {moved}; {OF_DIFFUSIONS.advice}")
