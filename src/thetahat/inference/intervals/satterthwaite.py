"""Degrees of freedom for a restricted fit's coefficients, from the doubt in their variance (Satterthwaite 1946)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.marginal import Marginal, MarginalKernel
from thetahat.estimators.laplace.refining import points_of
from thetahat.estimators.laplace.restricted import Restricted
from thetahat.estimators.methods.reml import REML, integrated_coefficients
from thetahat.estimators.strategies import FOLLOW
from thetahat.inference.intervals.delta import STEP, delta_slopes
from thetahat.inference.intervals.quantity import Quantity
from thetahat.inference.intervals.uncertainty import covariance, wald_errors
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.structure.coefficients import normal_coefficients
from thetahat.precision.covariance import Factored
from thetahat.solvers.triangle import axes_of


def _degrees(variances: Array, changes: Array) -> Array:
    """`changes` has those of each variance for one standard error along each axis of the other parameters."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(2 / np.square(changes / variances).sum(0), np.inf))


@dataclass(frozen=True)
class Satterthwaite(ABC):
    """The degrees of freedom of any function of the coefficients, which stand at `places`."""

    places: Array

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

    @abstractmethod
    def of_contrasts(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each row, which has a weight for every parameter."""

    @abstractmethod
    def _of_coefficients(self) -> Array: ...

    @abstractmethod
    def _of_function(self, point: Array, quantity: Quantity) -> Array: ...

    def of_quantity(self, solution: Solution, quantity: Quantity) -> Array:
        """Return each element's degrees of freedom, which are those of its part in the coefficients."""
        if quantity.places is not None:
            each = np.full(solution.model.dimension, np.inf)
            each[self.places] = self._of_coefficients()
            return each[quantity.places]
        if quantity.uses[solution.model.places_of(x.symbol for x in solution.model.structure.effects)].any():
            return np.full(quantity.size, np.inf)
        return self._of_function(solution.point, quantity)


@dataclass(frozen=True)
class _OfFew(Satterthwaite):
    """The coefficients have these `axes`, in whose units their covariance has the `slopes`. That loses no digits."""

    axes: Array
    slopes: Array

    def _along(self, contrasts: Array) -> Array:
        changes = np.einsum("ci,kij,cj->kc", contrasts, self.slopes, contrasts, optimize=True)
        return _degrees(np.vecdot(contrasts, contrasts), changes)

    def of_contrasts(self, contrasts: Array) -> Array:
        return self._along(contrasts[:, self.places] @ self.axes)

    def _of_coefficients(self) -> Array:
        return self._along(self.axes)

    def _of_function(self, point: Array, quantity: Quantity) -> Array:
        points = point.repeat(2 * len(self.places), 1)
        points[0, :, self.places] += STEP * np.hstack([self.axes, -self.axes])
        return self._along(delta_slopes(quantity(points))[0].T)


@dataclass(frozen=True)
class _OfMany(Satterthwaite):
    """The `covariances` are at the estimate, then a step ahead along each axis of the variances, then behind."""

    covariances: list[Factored]

    def _of(self, variance: Callable[[Factored], Array]) -> Array:
        found = np.array(list(map(variance, self.covariances)))
        return _degrees(found[0], np.nan_to_num(delta_slopes(found[None, 1:])[0]))

    def of_contrasts(self, contrasts: Array) -> Array:
        return self._of(lambda each: np.vecdot(each.times(contrasts), contrasts))

    def _of_coefficients(self) -> Array:
        return self._of(lambda each: each[self.places, self.places])

    def _of_function(self, point: Array, quantity: Quantity) -> Array:
        return self._of(lambda each: wald_errors(quantity, point, [each])[0] ** 2)


def _given_variances(marginal: Marginal, model: Model, point: Array) -> Factored:
    mode, size = marginal.mode(point), model.dimension
    stretch, nothing = marginal.stretch(point, mode.effects, model.slices), (np.arange(0), np.empty((0, 0)))
    return Factored(marginal.pattern, mode.entries[0], stretch, np.empty((0, size)), *nothing, np.zeros(size, bool))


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
    near = estimate.point[rest] + np.vstack([np.zeros(len(rest)), steps, -steps])
    points, places = (
        points_of(target, near[None])[0],
        np.sort(model.places_of(integrated_coefficients(model.structure))),
    )
    if isinstance(target.kernel, MarginalKernel) and model.large_factors():
        return _OfMany(places, [_given_variances(target.kernel.each[0], model, each) for each in points[:, None]])
    axes = target.kernel.coefficient_axes(points)
    ahead, behind = np.split(np.linalg.solve(axes[0], axes[1:]), 2)
    return _OfFew(places, axes[0], np.nan_to_num((ahead @ ahead.mT - behind @ behind.mT) / (2 * STEP)))
