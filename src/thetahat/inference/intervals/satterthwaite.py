"""Degrees of freedom for a restricted fit's coefficients, from the doubt in their variance (Satterthwaite 1946)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.marginal import MarginalKernel
from thetahat.estimators.laplace.refining import points_of
from thetahat.estimators.laplace.restricted import Restricted
from thetahat.estimators.methods.reml import REML, integrated_coefficients
from thetahat.estimators.strategies import FOLLOW
from thetahat.inference.intervals.delta import STEP, delta_slopes
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.intervals.uncertainty import covariance
from thetahat.inference.solution import Solution
from thetahat.model.structure.coefficients import normal_coefficients
from thetahat.solvers.triangle import axes_of


@dataclass(frozen=True)
class Satterthwaite:
    """The coefficients at `places` have these `axes`, in whose units their covariance has the `slopes`.

    Those are its changes for one standard error along each axis of the other parameters.
    """

    places: Array
    axes: Array
    slopes: Array

    @classmethod
    def of(cls, solution: Solution) -> Satterthwaite | None:
        if solution.estimator is not REML or solution.estimate.status == "failed":
            return None
        if not normal_coefficients(solution.model.structure):
            return None
        if cls not in solution.memo:
            solution.memo[cls] = _measured(solution)
        found: Satterthwaite = solution.memo[cls]
        return found

    @np.errstate(all="ignore")
    def along(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each row, which is a contrast in the units of the axes."""
        changes = np.einsum("ci,kij,cj->ck", contrasts, self.slopes, contrasts, optimize=True)
        return np.asarray(np.fmin(2 * np.vecdot(contrasts, contrasts) ** 2 / np.vecdot(changes, changes), np.inf))

    def of_quantity(self, solution: Solution, quantity: Quantity) -> Array:
        """Return each element's degrees of freedom, which are infinite unless it rests on the coefficients alone."""
        if quantity.places is not None:
            each = np.full(len(solution.model.names), np.inf)
            each[self.places] = self.along(self.axes)
            return each[quantity.places]
        if np.delete(quantity.uses, self.places).any():
            return np.full(quantity.size, np.inf)
        points = solution.point.repeat(2 * len(self.places), 1)
        points[0, :, self.places] += STEP * np.hstack([self.axes, -self.axes])
        return self.along(delta_slopes(quantity(points))[0].T)


@np.errstate(all="ignore")
def _measured(solution: Solution) -> Satterthwaite:
    model, estimate = solution.model, solution.estimate
    assert REML.target is not None and estimate.covariance is not None
    start = None if estimate.limits else dict(zip(model.names, estimate.point.tolist(), strict=True))
    target = REML.target(model, replace(solution.options, start=start), FOLLOW)
    assert isinstance(target.kernel, Restricted | MarginalKernel)
    position = {name: i for i, name in enumerate(model.names)}
    rest = np.array([position[name] for name in target.names], int)
    # A variance at its limit counts as known.
    steps = STEP * axes_of(np.nan_to_num(covariance(solution)[rest[:, None], rest][None]))[0]
    near = estimate.point[rest] + np.vstack([0 * steps[:1], steps, -steps])
    axes = target.kernel.coefficient_axes(points_of(target, near[None])[0])
    ahead, behind = np.split(np.linalg.solve(axes[0], axes[1:]), 2)
    slopes = np.nan_to_num((ahead @ ahead.mT - behind @ behind.mT) / (2 * STEP))
    return Satterthwaite(np.sort(model.places_of(integrated_coefficients(model.structure))), axes[0], slopes)
