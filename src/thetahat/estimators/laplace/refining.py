"""Follow a maximum of Laplace's approximation to that of the likelihood itself, by finer quadrature."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.estimators.optimum.irregular import estimate_at
from thetahat.estimators.optimum.maximise import maximise
from thetahat.model.bound import Model
from thetahat.optimize.loop import PROBE
from thetahat.solvers.triangle import axes_of
from thetahat.target.base import Target

AT_END = 25  # On a log or logit scale, this is the end of the range to eleven digits.
# In standard errors: the longest move that is followed without a trust region, and the step at which it has ended.
_NEAR, _ENDED, _MOST_STEPS = 2.0, 5e-3, 8
_STILL_RIGHT = 0.03  # An expensive fit keeps the coarser rule's curvature if one step shows it off by less than this.
_EXPENSIVE = 1e6  # The cost of a marginal density of some five thousand rows.
_CLOSE, _RIVALS = 1.0, 2  # So many other optima are followed too, if they come within so many log units.


@np.errstate(all="ignore")
def points_of(target: Target, parameters: Array) -> Array:
    """Map parameters to points, of which one at the end of its range is just short of it."""
    points = target.coordinates.unconstrained(parameters)
    return np.where(target.coordinates.bounded & np.isinf(points), points.clip(-AT_END, AT_END), points)


def axes_of_estimate(found: Estimate, target: Target, point: Array) -> tuple[Array, Array]:
    """Return axes a standard error long in the target's coordinates, and which parameters are held at a limit."""
    assert isinstance(found.covariance, np.ndarray)
    held = np.isnan(found.covariance.diagonal())
    axes = target.coordinates.coordinate_steps(point[None], axes_of(np.nan_to_num(found.covariance)[None]).mT)[0]
    axes = np.where(held[:, None], 0, axes)
    return axes[:, axes.any(0)], held


def _followed(found: Estimate, target: Target, point: Array) -> Estimate | None:
    """Return the nearby maximum by quasi-Newton steps, which need few gradients. Parameters at a limit stay there."""
    assert isinstance(found.covariance, np.ndarray)
    axes, held = axes_of_estimate(found, target, point)

    def measured(offsets: Array) -> tuple[Array, Array]:
        values, gradients = target.kernel.value_and_gradient((point + offsets @ axes.T)[None])
        return values[0], gradients[0] @ axes

    offset, curvature, lengths = np.zeros(axes.shape[1]), np.eye(axes.shape[1]), []
    (value,), (slope,) = measured(offset[None])
    while True:
        lengths.append(np.linalg.norm(step := np.linalg.solve(curvature, slope)))
        if not (axes.size and lengths[-1] < _NEAR and value > -np.inf and len(lengths) <= _MOST_STEPS):
            return None
        if lengths[-1] < _ENDED:
            break
        (value,), (ahead,) = measured((offset := offset + step)[None])
        if not (fall := slope - ahead) @ step > 0:
            return None
        curvature += np.outer(fall, fall) / (fall @ step) - np.outer(slope, slope) / (slope @ step)
        slope = ahead
    factor = axes
    if target.cost < _EXPENSIVE or (len(lengths) > 2 and lengths[1] > _STILL_RIGHT * lengths[0]):
        hessian = (slope - measured(offset + PROBE * np.eye(len(offset)))[1]) / PROBE
        sizes, rotation = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 2)
        if not sizes[0] > 0.1:
            return None
        factor = axes @ rotation / np.sqrt(sizes)
    moved = estimate_at(target, point + axes @ (offset + step), factor, value + slope @ step / 2)
    covariance = moved.covariance + 0 * found.covariance
    return replace(found, point=np.where(held, found.point, moved.point), covariance=covariance, loglik=moved.loglik)


def again(found: Estimate, outer: Model, target: Target, options: Options, objective: Objective) -> Estimate:
    """Return the estimate under a finer rule. Only if it has moved far, or has a close rival, is it sought afresh."""
    starts = target.proposer.starts[0, :1]
    if found.status != "failed":
        others = [list(each.values()) for each in found.diagnostics.get("other_optima", ())][:_RIVALS]
        points = points_of(target, np.array([[found.point, *others]]))[0]
        heights = target.log_density(points[None])[0] if others else np.zeros(1)
        points = points[np.append(True, heights[1:] > heights[0] - _CLOSE)]
        if len(points) == 1 and (followed := _followed(found, target, points[0])):
            return followed
        starts = points if found.status == "ok" else np.vstack([points, starts])
    return maximise(outer, target.proposing(starts=starts[None], explore=None), options, objective)[0]


def refined(
    found: Estimate, marginal: Marginal, outer: Model, target: Target, options: Options, objective: Objective
) -> Estimate:
    """Fit one series again for as long as its estimate asks for a finer rule than it was found with."""
    first = marginal.level
    while not marginal.is_hopeless and not (found.status == "failed" and marginal.level > first):
        # Laplace's approximation may have no maximum where the likelihood has one.
        at = target.proposer.starts if found.status == "failed" else points_of(target, found.point[None, None])
        used = marginal.level
        marginal.refine_at(at[0, 0])
        if marginal.level <= used:
            marginal.level = used
            break
        with progress.notice("Refining the integral over the effects"):
            found = again(found, outer, target, options, objective)
    return found
