"""Check a hidden diffusion's linearised steps against steps of half their length, and take those if need be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.dynamics.diffusion import ShortSpan
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.families.processes import Chain
from thetahat.model.bound import Model
from thetahat.model.dynamic.conditions import OF_DIFFUSIONS, refined_to
from thetahat.model.dynamic.description import REFINEMENT
from thetahat.model.latent.extension import levels_in
from thetahat.model.latent.timeline import Timeline
from thetahat.starts.guess import Guess

_VISIBLE, _LAST = 0.1, 5  # A shift in standard errors that calls for shorter steps, and the most halvings.


def has_short_spans(model: Model) -> bool:
    return any(isinstance(x.prior, Chain) and isinstance(x.prior.step, ShortSpan) for x in model.structure.processes)


def interpolated(point: Array, model: Model, finer: Model) -> Array:
    """Return the parameters of the model with halved steps, whose states run straight between the known ones."""
    halved, parts = {x.axis: x for x in levels_in(model) if isinstance(x, Timeline) and x.divides}, []
    for symbol, part in model.slices.items():
        own = point[part]
        if timeline := halved.get(symbol.axis):
            steps = finer.memory.state[timeline]
            own = np.interp(np.arange(len(steps.times)), np.flatnonzero(steps.earlier % 2 == 0), own)
        parts.append(own)
    return np.concatenate(parts)


def _scores(model: Model, point: Array) -> tuple[Array, Array]:
    """Return the marginal likelihood's slopes in the parameters that are no effects, and where those stand."""
    integrated = Integrated.of(model, Guess(point[None, None], np.ones((1, len(point)))))
    target, at = integrated.target, integrated.points_of(point[None])
    value, slopes = target.kernel.value_and_gradient(at)
    return np.where(np.isfinite(value), slopes / target.coordinates.slopes(at), np.nan)[0, 0], integrated.places


def _shift(model: Model, finer: Model, estimate: Estimate) -> float:
    """Return the length, in standard errors, of a Newton step from the estimate on the finer likelihood."""
    coarse, places = _scores(model, estimate.point)
    change = _scores(finer, interpolated(estimate.point, model, finer))[0] - coarse
    if estimate.run is None:
        assert estimate.covariance is not None
        covariance = np.nan_to_num(estimate.covariance[places[:, None], places])
    else:
        covariance = np.atleast_2d(np.cov(estimate.run.draws[:, :, places].reshape(-1, len(places)).T))
    return float(np.fmin(np.sqrt(abs(change @ covariance @ change)), np.inf))


@np.errstate(all="ignore")
def check_substeps(model: Model, estimate: Estimate) -> Model | Estimate:
    level, failed = model.memory.state.get(REFINEMENT, 0), estimate.status == "failed"
    finer = refined_to(model, level + 1)
    if not failed and (shift := _shift(model, finer, estimate)) <= _VISIBLE:
        estimate = replace(estimate, diagnostics=estimate.diagnostics | {REFINEMENT: level})
        return estimate.noting(*[f"The hidden state takes {2**level} steps between rows."] * (level > 0))
    # Steps that are too long can hide a maximum.
    if level < (2 if failed else _LAST):
        return finer
    if failed:
        return estimate
    moved = f"may have moved this estimate by {shift:.2g} standard errors"
    return estimate.failing(f"{OF_DIFFUSIONS.subject} {moved}; {OF_DIFFUSIONS.advice}")
