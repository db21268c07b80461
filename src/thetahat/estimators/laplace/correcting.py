"""Follow a maximum to that of the likelihood itself, by sampling the effects at one point after another."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.checking import FAR, FAR_FROM_MEAN, Check, Checker, axes_at, is_checked_by_sampling
from thetahat.estimators.laplace.integrand import USE_MCMC
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.estimators.laplace.refining import again, axes_of_estimate, points_of
from thetahat.estimators.optimum.irregular import estimate_at
from thetahat.model.bound import Model
from thetahat.target.base import Target

# In standard errors: how far draws are reweighed for an estimate, and for a step towards one.
_REWEIGHED, _STEPS = 1.0, np.array([8, 4, 2, 1, 0.5])
_NOTABLE, _VAGUE = 0.07, 0.25  # The Monte Carlo errors, in standard errors, that earn a note and that void a fit.
# The shares of the draws that must stay effective for an estimate, and for a step.
_EFFECTIVE, _VOUCHED = 0.6, 0.05
_MOST_SAMPLES, _MOST_GROWTH = 16, 1.5  # The second holds the standard errors, which a few draws may overrate.
_NOTABLE_HEIGHT = 0.25  # In log units: half a unit of AIC.
_INSIDE = 0.5 ** np.arange(-2.0, 9)  # The distances from a limit that are tried, as shares of that of the start.
_TOWARDS = (0, 1, 2)  # In spreads: how far a fresh start may lie from the guess, on the way that the search went.
_GAIN = 0.005  # In log units, which is a tenth of a standard error.
_UNSURE = 30  # In tolerances: the two finest rules of quadrature differ by about a log unit.
_NOT_INTEGRATED = "the effects are too far from normal to be integrated out; " + USE_MCMC
_NOISY = (
    "Sampling the effects leaves a Monte Carlo error of {:.2g} standard errors, and of {:.2g} in the log-likelihood."
)


@dataclass(frozen=True)
class _Walk:
    """The estimates of one series, on their way to the true maximum."""

    marginal: Marginal
    outer: Model
    target: Target
    options: Options
    objective: Objective

    def _point(self, found: Estimate) -> Array:
        return np.asarray(points_of(self.target, found.point[None, None])[0, 0])

    def _at(self, point: Array) -> Estimate:
        """Return a stand-in for an estimate, with no parameter at a limit."""
        return estimate_at(
            self.target, point, axes_at(self.marginal, point, np.diag(self.target.proposer.spread[0])), 0
        )

    def _stepped(self, found: Estimate, point: Array, axes: Array) -> Estimate:
        """Take as much of a Newton step as the draws can vouch for."""
        correction = self.marginal.correction
        assert correction is not None
        axes = axes_at(self.marginal, point, axes, _MOST_GROWTH)
        slope = self.marginal.evaluate(point[None], True)[1][0] @ axes
        ends = point + np.unique(np.minimum(_STEPS / np.linalg.norm(slope), 1))[:, None] * (axes @ slope)
        ends = ends[[True, *(correction.effective_share(each) > _VOUCHED for each in ends[1:])]]
        moved = estimate_at(self.target, ends[self.marginal.evaluate(ends, False)[0].argmax()], axes, 0)
        held = axes_of_estimate(found, self.target, point)[1]
        covariance = moved.covariance + 0 * np.asarray(found.covariance)
        return replace(found, point=np.where(held, found.point, moved.point), covariance=covariance)

    def _with_errors(self, found: Estimate, check: Check) -> Estimate:
        error, point = check.error, self._point(found)
        if self.marginal.correction and self.marginal.variational:
            axes = axes_of_estimate(found, self.target, point)[0]
            error = max(error, self.marginal.correction.error_of_errors(point, axes))
        if not error < _VAGUE:
            return found.failing(_NOT_INTEGRATED)
        figures = {"integration_error": error, "loglik_error": check.height_error} if error else {}
        found = replace(found, diagnostics=found.diagnostics | figures)
        is_notable = error > _NOTABLE or check.height_error > _NOTABLE_HEIGHT
        return found.noting(_NOISY.format(error, check.height_error)) if is_notable else found

    def from_(self, found: Estimate, is_maximum: bool = True) -> Estimate:
        """Sample the effects at the estimate, and again wherever that moves it far."""
        marginal = self.marginal
        for _ in range(_MOST_SAMPLES):
            axes = axes_of_estimate(found, self.target, point := self._point(found))[0]
            check = Checker(marginal, point, axes, may_move=True).check()
            if (FAR_FROM_MEAN if marginal.variational else FAR) < check.shift and check.error < 2 * _VAGUE:
                found, is_maximum = self._stepped(found, point, axes), False
                continue
            if check.error > _VAGUE:
                break
            if marginal.correction or not is_maximum:
                found = again(found, self.outer, self.target, self.options, self.objective)
            elif marginal.offset and found.loglik is not None:
                found = replace(found, loglik=found.loglik + marginal.offset)
            if found.status == "failed":
                return found
            moved = np.linalg.norm(np.linalg.pinv(axes) @ ((end := self._point(found)) - point))
            share = marginal.correction.effective_share(end) if marginal.correction else 1
            if is_maximum := not (moved > _REWEIGHED or share < _EFFECTIVE):
                return self._with_errors(found, check)
        return found.failing(_NOT_INTEGRATED)

    def released(self, found: Estimate) -> Estimate | None:
        """Return a start that is higher than an estimate at a limit, where the slope that a check compares is zero."""
        marginal, point = self.marginal, self._point(found)
        start = self.target.coordinates.natural(self.target.proposer.starts)[0, 0]
        for place, limit in ((k, found.limits[x]) for k, x in enumerate(self.outer.names) if x in found.limits):
            line = np.tile(found.point, (len(_INSIDE) + 1, 1))
            line[:-1, place] = (
                limit + (start[place] - limit) * _INSIDE if np.isfinite(limit) else start[place] / _INSIDE
            )
            line = points_of(self.target, line[None])[0]
            line = line[np.isfinite(line).all(1)]
            heights, no_axes = marginal.mode(line).value, np.empty((len(point), 0))
            if Checker(marginal, line[(heights > heights[-1] - 2).argmax()], no_axes).is_normal():
                continue
            if variational := (checker := Checker(marginal, point, no_axes)).variational():
                heights = (correction := checker.roughly(variational)).evaluate(line, False)[0]
                if heights.max() > heights[-1] + _GAIN:
                    marginal.correction = correction
                    return self._at(line[heights.argmax()])
        return None

    def afresh(self, failed: Estimate, unless_concave: bool) -> Estimate | None:
        """Return a start at or near the first guess. Laplace's approximation may have a false maximum, or none."""
        guess, spread, self.marginal.correction = (
            self.target.proposer.starts[0, 0],
            self.target.proposer.spread[0],
            None,
        )
        way = np.nan_to_num(self._point(failed) - guess)
        for start in (guess + way.clip(-reach * spread, reach * spread) for reach in _TOWARDS):
            if variational := (checker := Checker(self.marginal, start, np.diag(spread))).variational():
                if unless_concave and variational.is_concave(start):
                    break
                self.marginal.correction = checker.roughly(variational)
                return self._at(start)
        return None


def corrected(
    found: Estimate, marginal: Marginal, outer: Model, target: Target, options: Options, objective: Objective
) -> Estimate:
    """Return the estimate of one series under the true density, given that under Laplace's method or quadrature."""
    if marginal.is_hopeless or not is_checked_by_sampling(marginal):
        return found.failing(_NOT_INTEGRATED) if marginal.gap > _UNSURE and found.status != "failed" else found
    walk = _Walk(marginal, outer, target, options, objective)
    with progress.notice("Checking the integral over the effects"):
        had_none = found.status == "failed"
        found = found if had_none else walk.from_(found)
        if found.status == "failed" and (start := walk.afresh(found, had_none)):
            found = walk.from_(start, False)
        if found.status == "boundary" and (start := walk.released(found)):
            found = walk.from_(start, False)
    return found
