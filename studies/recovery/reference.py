"""The heights that a fit must reach: the log-likelihood at the truth, and the best that SciPy finds from there."""

import numpy as np
from scipy import optimize

from thetahat.api.request import Request
from thetahat.estimators.methods import mle
from thetahat.estimators.strategies import FOLLOW
from thetahat.model.likelihood.summing import Sum

# In log-likelihood. Laplace's method and the solvers compute it less exactly.
EXACT, APPROXIMATE = 0.01, 0.05


def _model_and_target(problem, fit, start):
    """An integral over effects is refined around the `start`, and is less exact far from it."""
    request = Request.of(problem.model, {**problem.options, "start": start})
    model = request.bind(problem.data) if fit is None else fit.solution.model
    model = Sum(model).outer if model.spec.discrete else model
    return model, mle.target(model, request.options, FOLLOW)


def likelihood(problem, fit=None):
    """Return the log-likelihood of points of shape (points, dimension), the truth as a point, and the tolerance.

    With group effects it is the marginal likelihood. A `fit` of the problem lends its discretisation.
    """
    model, target = _model_and_target(problem, fit, problem.truth)
    truth = model.start(problem.truth)[[model.names.index(name) for name in target.names]]
    if np.isnan(truth).any():
        raise ValueError(f"the truth must name all of {target.names}")
    is_solved = model.dependence.is_ordered and "d(" in problem.model
    return (
        lambda points: target.log_density(points[None])[0],
        target.coordinates.unconstrained(truth[None, None])[0, 0],
        APPROXIMATE if is_solved or model.structure.effects else EXACT,
    )


def at_estimate(problem, fit):
    """Return the log-likelihood of the reported parameters, or NaN if they are a limit that cannot be evaluated."""
    is_sampled = "loglik_error" in fit.diagnostics and fit.status == "ok"
    _, target = _model_and_target(
        problem, fit, {x: fit.params[x] for x in problem.truth} if is_sampled else problem.truth
    )
    parameters = np.array([[[fit.params[name] for name in target.names]]])
    with np.errstate(all="ignore"):
        point = target.coordinates.unconstrained(parameters)
        return target.log_density(point).item() if np.isfinite(point).all() else np.nan


def scales(density, point):
    """Return for each coordinate a step that changes the log-likelihood by up to about 1, whatever its units."""
    steps = np.where(point == 0, 1, np.abs(point)) * np.logspace(-7, 0, 8)[:, None]
    moved = point + steps[:, :, None] * np.eye(len(point))
    change = np.abs(density(moved.reshape(-1, len(point))) - density(point[None])).reshape(steps.shape)
    return steps[np.maximum(np.cumprod(change < 1, 0).sum(0) - 1, 0), np.arange(len(point))]


def climb(density, point):
    """Return the highest value that SciPy reaches from a point: by BFGS, then Nelder-Mead, which can follow edges."""
    size, scale, h = len(point), scales(density, point), 1e-3
    axes = np.eye(size)

    def losses(steps):
        return np.nan_to_num(-density(point + scale * steps), nan=1e300, posinf=1e300, neginf=1e300)

    def with_gradient(step):
        values = losses(step + h * np.vstack([np.zeros(size), axes, -axes]))
        return values[0], (values[1 : size + 1] - values[size + 1 :]) / (2 * h) if values.max() < 1e300 else 0 * step

    near = optimize.minimize(with_gradient, np.zeros(size), jac=True, options={"maxiter": 60, "gtol": 1e-3})
    simplex = near.x + np.vstack([np.zeros(size), 0.3 * axes])
    options = {"initial_simplex": simplex, "maxfev": 30 * size, "fatol": 1e-3, "xatol": np.inf}
    best = optimize.minimize(lambda step: losses(step[None])[0], near.x, method="Nelder-Mead", options=options)
    return -float(best.fun)
