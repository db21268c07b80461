"""Check that the regions of a large Gaussian process have enough knots, against a tree with twice as many."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.families.gaussian_process import JITTER
from thetahat.model.bound import Model
from thetahat.model.formulas.smooths import with_sizes
from thetahat.model.latent.trees import knots_of, large_points
from thetahat.precision.covariance import times
from thetahat.starts.guess import Guess

# In standard errors. A shift of this size adds 4% to the mean squared error, and takes a 95% interval's cover to 94.5%.
_VISIBLE = 0.2
# No tree has more knots a region, or more knots times values, which take about 70 bytes each.
_MOST_KNOTS, _MOST_CELLS = 1024, 3e7


class _Look(NamedTuple):
    """The marginal log-density's `slopes` in the parameters, and the processes' conditional `modes` and `variances`."""

    slopes: Array
    modes: Array
    variances: Array


def _look(model: Model, point: Array) -> _Look:
    integrated = Integrated.of(model, Guess(point[None, None], np.ones((1, len(point)))))
    (marginal,), at, slopes = integrated.marginals, integrated.points_of(point[None]), np.zeros(len(point))
    mode, own = marginal.mode(at[0]), np.arange(marginal.pattern.lead)
    slopes[integrated.places] = marginal.gradient(at[0], mode)[0] / integrated.target.coordinates.slopes(at)[0, 0]
    return _Look(slopes, mode.effects[0, own], mode.inverse.at(own, own))


def _shift(coarse: _Look, fine: _Look, estimate: Estimate) -> float:
    """Return the longest move of a parameter, or if longer the typical one of the processes, in standard errors."""
    change = fine.slopes - coarse.slopes
    if estimate.run is None:
        assert estimate.covariance is not None
        own = np.flatnonzero(change)
        change[own] *= np.isfinite(variances := estimate.covariance[own, own])
        steps = times(np.nan_to_num(change)[None], estimate.covariance)[0, own]
    else:
        draws = estimate.run.draws[:, :, own := np.flatnonzero(change)]
        covariance = np.cov(draws.reshape(len(draws) * draws.shape[1], -1).T).reshape(len(own), len(own))
        steps, variances = covariance @ change[own], covariance.diagonal()
    errors = np.sqrt(fine.variances)
    moves = (np.square(fine.modes - coarse.modes) + np.square(errors - np.sqrt(coarse.variances))) / fine.variances
    return float(
        np.nan_to_num(np.maximum(np.fmax.reduce(steps**2 / variances, initial=0), moves.mean()), nan=np.inf) ** 0.5
    )


@np.errstate(all="ignore")
def check_regions(model: Model, estimate: Estimate) -> Model | Estimate:
    """Return the model with as many knots as it needs, or else the estimate, which fails if those are too many."""
    if estimate.status == "failed" or (points := large_points(model)) is None:
        return estimate
    knots = first = knots_of(model, points)
    with progress.notice("Checking the approximation of a Gaussian process"):
        coarse = _look(model, estimate.point)
        if (JITTER / coarse.variances).mean() > _VISIBLE:
            return estimate.failing(
                f"the gp of {points.text} has too many points for data with so little noise; use fewer rows"
            )
        while True:
            fine = _look(with_sizes(model, {points.column: 2 * knots}), estimate.point)
            if (shift := _shift(coarse, fine, estimate)) <= _VISIBLE:
                break
            coarse, knots = fine, 2 * knots
            if 2 * knots > min(_MOST_KNOTS, _MOST_CELLS / len(fine.modes)):
                return estimate.failing(
                    f"the gp of {points.text} has too many points: its finest approximation may be off by {shift:.2g} "
                    "standard errors. Round its inputs so that rows share points, or fit each part of the region alone"
                )
    if knots > first:
        return with_sizes(model, {points.column: knots})
    figures = {"knots": {**model.memory.sizes, points.column: knots}, "approximation_shift": shift}
    return replace(estimate, diagnostics=estimate.diagnostics | figures).noting(
        f"The gp of {points.text} is approximated over regions of {knots} knots. Twice as many would move the "
        f"estimates by {shift:.1g} standard errors."
    )
