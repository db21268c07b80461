"""The bread of a sandwich for a non-smooth likelihood, as in median regression.

Its expected curvature is a density of the residuals at zero, which the model's own variance says nothing about. Secants
of the score across a bandwidth estimate it, as Powell's kernel does for quantile regression.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import loglik_at
from thetahat.estimators.optimum.nonsmooth import nonsmooth_terms
from thetahat.estimators.strategies import FOLLOW
from thetahat.inference.solution import Solution
from thetahat.kernel.base import Kernel
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.precision.covariance import Covariance, dense, times
from thetahat.solvers.triangle import axes_of

_PROBE = 1e-3  # In standard errors.
# Hall and Sheather's bandwidth for a median's 95% interval is this many standard errors, times the sixth root of n.
_BANDWIDTH = 1.94
# A curvature that grows by more than this as its step doubles comes from a curved model, and not from the residuals.
_GROWTH = 1.2


def is_smooth(solution: Solution, covariance: Covariance) -> bool:
    """Whether the likelihood has, from close by, the curvature that the covariance stands for."""
    model, estimator = solution.model, solution.estimator
    if estimator.target is None or solution.estimate.status != "ok" or model.structure.residual_form(model.counts):
        return True
    if nonsmooth_terms(log_likelihood(model).expr):
        return False
    pull = 1 / np.sqrt(covariance.diagonal())
    step = times(pull[None], covariance)[0]
    points = solution.estimate.point + np.array([[-1], [0], [1]]) * step * _PROBE / np.sqrt(step @ pull)
    before, here, after = (loglik_at(model, each[None])[0] for each in points)
    curvature = (2 * here - before - after) / _PROBE**2
    # A prior has its own share of the curvature.
    return not (curvature > 1.2 or (curvature < 0.8 and not estimator.uses_priors))


def _curvature(kernel: Kernel, point: Array, axes: Array, widest: float) -> Array:
    """Return the secant Hessian along the rows of `axes`, each by the widest step over which the model is straight."""
    size, widths = len(axes), widest * 0.5 ** np.arange(4)
    steps = widths[:, None, None] * axes
    values = kernel.value((point + np.stack([steps, -steps])).reshape(1, -1, size)).reshape(2, -1, size)
    falls = (2 * kernel.value(point[None, None]).item() - values.sum(0)) / widths[:, None] ** 2
    is_straight = np.vstack([falls[:-1] < _GROWTH * falls[1:], np.ones(size, bool)])
    width = widths[is_straight.argmax(0), None]
    ahead, behind = np.split(
        kernel.value_and_gradient((point + np.vstack([width * axes, -width * axes]))[None])[1][0], 2
    )
    secants = (behind - ahead) @ axes.T / (2 * width)
    return np.asarray(secants + secants.T) / 2


@np.errstate(all="ignore")
def smoothed_bread(solution: Solution, covariance: Covariance) -> Array:
    """Return the inverse of the objective's curvature across the bandwidth."""
    model = solution.model
    start = dict(zip(model.names, solution.estimate.point.tolist(), strict=True))
    target = solution.estimator.objective(model, replace(solution.options, start=start), FOLLOW)
    places = np.array([model.names.index(name) for name in target.names])
    point, bread = target.coordinates.unconstrained(solution.point[:, :, places])[0], dense(covariance).copy()
    axes = target.coordinates.coordinate_steps(point, axes_of(bread[None, places[:, None], places]).mT)[0].T
    widest = _BANDWIDTH * solution.n ** (1 / 6)
    # A direction that few rows decide may need a wider step to cross any of them.
    for stretch in (1, 2, 4):
        hessian = _curvature(target.kernel, point[0], axes, stretch * widest)
        sizes, rotation = np.linalg.eigh(np.nan_to_num(hessian, posinf=0, neginf=0))
        if sizes[0] > 0.1 * np.median(sizes) > 0:
            factor = target.coordinates.natural_steps(point, (axes.T @ rotation / np.sqrt(sizes))[None])[0]
            bread[places[:, None], places] = factor @ factor.T
            return bread
    raise NotApplicableError(
        "too few rows lie near the fit to give this non-smooth likelihood robust standard errors; use fewer parameters"
    )
