"""Estimates and standard errors of the parameters, and of any function of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.inference.intervals.bootstrap import replicates
from thetahat.inference.intervals.delta import STEP, Delta, LookUps, delta_slopes
from thetahat.inference.intervals.quantity import Quantity, derived, of_parameters
from thetahat.inference.intervals.sandwich import sandwich
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.precision.covariance import Covariance, without

# Three times as far as a 95% Wald interval reaches, which leaves room for a skewed profile.
_NEARBY = 6.0
# A parameter's normal approximation is trusted on its log or logit scale this far, which is a factor of 1.65.
_TRUSTED = 0.5


def variation(solution: Solution) -> Array | None:
    """The draws or the bootstrap refits that stand in for a covariance matrix, of shape (1, points, dimension)."""
    if solution.estimate.covariance is not None or solution.draws is not None:
        return solution.draws
    if solution.estimate.status == "failed":
        return np.full((1, 2, len(solution.model.names)), np.nan)
    return replicates(solution).points[None]


def at_limit(solution: Solution) -> Array:
    limits = solution.estimate.limits
    return (
        np.array([name in limits for name in solution.model.names])
        if limits
        else np.zeros(solution.model.dimension, bool)
    )


def covariance(solution: Solution) -> Covariance:
    """The covariance of the parameters, with NaN for those at a limit."""
    matrix = limiting_covariance(solution)
    return without(matrix, at_limit(solution)) if solution.estimate.limits else matrix


def limiting_covariance(solution: Solution) -> Covariance:
    """The covariance about `solution.point`, for the delta method on what the limiting model predicts.

    Where several parameters reach a limit together, their ratio or sum is a parameter of that model, and has variance.
    """
    if solution.model.spec.source.weights and "sandwich" not in solution.memo:
        solution.memo["sandwich"] = sandwich(solution)
    if "sandwich" in solution.memo:
        return np.asarray(solution.memo["sandwich"].covariance)
    points = variation(solution)
    if points is None:
        assert solution.estimate.covariance is not None
        return solution.estimate.covariance
    return without(np.cov(points[0].T), at_limit(solution))


def length_along(vectors: Array, axis: int) -> Array:
    """The Euclidean norm. `hypot` is ten times slower, and is kept for squares that overflow or underflow."""
    last = np.moveaxis(vectors, axis, -1)
    with np.errstate(all="ignore"):
        found = np.sqrt(np.einsum("...i,...i", last, last))
    if (extreme := (found < 1e-150) | (found > 1e150)).any():
        found[extreme] = np.hypot.reduce(last[extreme], axis=1, initial=0)
    return found


def touches(quantity: Quantity, marked: Array) -> Array:
    """Which elements depend on a marked parameter, for marks of shape (series, dimension)."""
    if quantity.places is not None:
        return marked[:, quantity.places]
    return np.repeat((marked & quantity.uses).any(1, keepdims=True), quantity.size, axis=1)


def wald_errors(quantity: Quantity, points: Array, covariances: Sequence[Covariance]) -> Array:
    """Return delta-method errors of shape (series, elements), with NaN where a parameter in use has no variance."""
    variances = np.array([each.diagonal() for each in covariances])
    if quantity.places is not None:
        return np.sqrt(variances[:, quantity.places])
    delta = Delta(points, covariances, quantity.look_ups)
    slopes = delta.along_axes(delta_slopes(quantity(delta.points)))
    if quantity.rate:
        steps = STEP * quantity.rate.se[:, None, None] * np.array([[1], [-1]])
        slopes = np.hstack([slopes, delta_slopes(quantity(np.concatenate([points.repeat(2, 1), steps], 2)))])
    return np.where(touches(quantity, np.isnan(variances)), np.nan, length_along(slopes, 1))


def along_range(centre: Array, step: Array, span: tuple[Array | float, Array | float]) -> Array:
    """Move `centre` by `step`, on the log or logit scale that keeps it inside the span."""
    lower, upper = span
    with np.errstate(all="ignore"):
        if np.isinf(lower).all() and np.isinf(upper).all():
            return centre + step
        below, above = centre - lower, upper - centre
        both = lower + (below + above) * special.expit(np.log(below / above) + step / below + step / above)
        moved = np.select(
            [np.isinf(below) & np.isinf(above), np.isinf(above), np.isinf(below)],
            [centre + step, lower + below * np.exp(step / below), upper - above * np.exp(-step / above)],
            both,
        )
        return np.where((below > 0) & (above > 0), moved, np.clip(centre + step, lower, upper))


def wald_ends(centre: Array, reach: Array, span: tuple[Array | float, Array | float]) -> tuple[Array, Array]:
    return along_range(centre, -reach, span), along_range(centre, reach, span)


def in_role(model: Model, role: str) -> Array:
    """Mark the parameters that are an argument with this role, such as "scale"."""
    marks = np.zeros(model.dimension, bool)
    marks[model.places_of(x for x, domain in model.structure.domains(True).items() if domain.role == role)] = True
    return marks


def stepped(solution: Solution, places: Array, steps: Array) -> Array:
    """Return these parameters after `steps` from their normal approximation, which lie along the last axis.

    An error as large as the parameter shows that a limit is near, where the likelihood is regular in a variance, a
    share or the reciprocal of a shape, and not in a logarithm. So a long step goes on in that power of the parameter.
    """
    centre, power = solution.estimate.point[places], 1 + in_role(solution.model, "scale")[places]
    lower, upper = of_parameters(solution.model, solution.estimator.uses_priors, places).range
    with np.errstate(all="ignore"):
        pace = 1 / (centre - lower) + 1 / (upper - centre)
        own, steps = np.flatnonzero(np.isfinite(pace) & (pace > 0)), steps.copy()
        length, power = np.abs(steps[..., own]) * pace[own], power[own]
        length = np.minimum(length, _TRUSTED) + np.log1p(power * (length - _TRUSTED).clip(0)) / power
        steps[..., own] = np.copysign(length / pace[own], steps[..., own])
    return along_range(centre, steps, (lower, upper))


def wald_extremes(solution: Solution, uses: LookUps, reach: float) -> Array:
    """The parameters when each one in use is `reach` standard errors out, and the others follow it as they covary.

    Of shape (1, points, dimension): first every lower end, then every upper one. Levels that are looked up go out
    together.
    """
    matrix = covariance(solution)
    se, every = np.sqrt(np.nan_to_num(matrix.diagonal())), np.arange(len(matrix))
    rows = np.nan_to_num(matrix[uses.shared[:, None], every]) / np.where(se > 0, se, 1)[uses.shared, None]
    steps = reach * np.vstack([rows, *(se * (every >= part.start) * (every < part.stop) for part in uses.parts)])
    return stepped(solution, every, np.concatenate([-steps, steps])[None])


def diverges_nearby(solutions: Sequence[Solution], quantity: Quantity) -> bool:
    """Whether the quantity is infinite within `_NEARBY` standard errors of an estimate, as is assumed at a limit."""
    if any(each.estimate.limits for each in solutions):
        return True
    points = [np.concatenate([each.point, wald_extremes(each, quantity.look_ups, _NEARBY)], 1) for each in solutions]
    return bool(np.isinf(quantity(np.concatenate(points))).any())


def with_divergence(estimate: Array, lower: Array, upper: Array, extremes: Array) -> tuple[Array, Array]:
    """Wald ends for a mean, given its values at the `wald_extremes` along the second axis.

    An end is infinite if one of those is. An infinite estimate has no slope, and takes the least and greatest of them.
    """
    least, most = (each.reduce(np.concatenate([estimate[:, None], extremes], 1), 1) for each in (np.fmin, np.fmax))
    diverged = np.isinf(estimate)
    return np.where(diverged | (least == -np.inf), least, lower), np.where(diverged | (most == np.inf), most, upper)


def spread_of(values: Array) -> Array:
    """The standard deviation down the rows."""
    with np.errstate(all="ignore"):
        return np.where(np.isinf(values).any(0), np.inf, values.std(0, ddof=1))


def with_limits(solution: Solution) -> Array:
    """The estimate, with the parameters that are at a limit put there exactly."""
    point, names = solution.estimate.point.copy(), solution.model.names
    for name, limit in solution.estimate.limits.items():
        point[names.index(name)] = limit
    return point


def estimates(solution: Solution) -> Array:
    if not solution.model.spec.derived:
        return with_limits(solution)
    if solution.draws is not None:
        return solution.reported(solution.draws)[0].mean(0)
    finite, exact = solution.reported(np.array([[solution.estimate.point, with_limits(solution)]]))[0]
    return np.where(np.isnan(exact), finite, exact)


def estimates_by_name(solution: Solution) -> dict[str, float]:
    return dict(zip(solution.names, estimates(solution).tolist(), strict=True)) | solution.estimate.limits


def errors_by_name(solution: Solution) -> dict[str, float]:
    return dict(zip(solution.names, standard_errors(solution).tolist(), strict=True))


def standard_errors(solution: Solution) -> Array:
    quantities, points = derived(solution.model, solution.estimator.uses_priors), variation(solution)
    if points is None:
        matrix = covariance(solution)
        errors = [wald_errors(each, solution.point, [matrix])[0] for each in quantities]
        return np.concatenate([np.sqrt(matrix.diagonal()), *errors])
    held = at_limit(solution)
    undefined = np.concatenate([held, *(touches(each, held[None])[0] for each in quantities)])
    return np.where(undefined, np.nan, spread_of(solution.reported(points)[0]))
