"""Where the walks of a profile start: at each estimate, and at every other optimum that fits nearly as well."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.optimum.others import same_fit
from thetahat.estimators.strategies import FOLLOW
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.cloud import MOST_FOR_CLOUD
from thetahat.inference.intervals.optima import may_have_others, optima_of
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.optimize.descents import optimise_from, remeasure_wide
from thetahat.optimize.hessians import measure
from thetahat.solvers.triangle import axes_of
from thetahat.target.base import Target

# A start this far below a limit has a slope to follow, and is still well inside the 95% cut-off of 1.92.
_APPROACH_STEPS, _NEAR_OPTIMUM = 60, 0.1
# Equivalent optima are as high as each other, but for the error of the search that found them.
_SAME_HEIGHT = 1e-3
# The drop is that at two standard errors. The rounds can mend a first guess of scale that is 1e5 times too large.
_REGION_DROP, _REGION_ROUNDS = 2.0, 25


@dataclass(frozen=True)
class Origins:
    """The starts of walks, with a row for each optimum, the estimates first. `places` are the target's parameters.

    `start` and `axes` are in the target's coordinates, and `parameters` on the natural scale. An `equivalent` optimum
    gives the same distribution as another of its series, as when two rates swap, and no walk starts there.
    """

    target: Target
    places: Array
    series: Array
    parameters: Array
    start: Array
    axes: Array
    height: Array
    smooth: Array
    nonsmooth: Array
    equivalent: Array


def _memo(solutions: Sequence[Solution]) -> dict[str, Origins]:
    """Return the store of a single fit. A batch keeps nothing."""
    return solutions[0].memo if len(solutions) == 1 else {}


def _target(model: Model, solutions: Sequence[Solution]) -> Target:
    first = solutions[0]
    # One estimate spares the search for a start, except at a limit, where a start is wanted.
    start = dict(zip(model.names, first.estimate.point.tolist(), strict=True))
    serves = len(solutions) == 1 and not first.estimate.limits
    return first.estimator.objective(model, replace(first.options, start=start if serves else None), FOLLOW)


def _short_of_limit(target: Target, point: Array, outward: Array, optimum: float) -> tuple[Array, Array]:
    """Return a start and its axes on the way to a limit, since at the limit the likelihood is flat to rounding."""
    first = target.proposer.starts[:, :1]
    # The usual start may lead to a lesser maximum, so others lie towards the limit.
    for stretch in (0, 10, 100, 1000):
        reach = np.where(target.coordinates.bounded, math.log1p(stretch), stretch * target.proposer.spread[0])
        reached, axes = first + (point - first).clip(-reach, reach), None
        for _ in range(_APPROACH_STEPS):
            step = optimise_from(target, reached, 2, axes)
            reached, axes = step.point, step.factor[:, 0]
            if step.value.item() > optimum - _NEAR_OPTIMUM:
                return _backed_off(target, reached[0, 0], outward, optimum), step.factor[0, 0]
            if step.settled.item():
                break
    return _backed_off(target, point, outward, optimum), np.diag(np.where(outward, 1, target.proposer.spread[0]))


def _backed_off(target: Target, point: Array, outward: Array, optimum: float) -> Array:
    """Move the point in from the limit until the likelihood begins to fall, so that a walk can feel a slope."""
    trials = point - np.arange(0, 60, 0.5)[:, None] * outward
    falls = ~(target.log_density(trials[None])[0] > optimum - _NEAR_OPTIMUM)
    return trials[max(int(falls.argmax()) - 1, 0)]


def _axes_of_region(target: Target, point: Array, optimum: float) -> Array:
    """Return axes that span the region that fits, for an optimum on its edge, where no Hessian can be measured."""
    rng, size, axes = np.random.default_rng(0), len(point), np.diag(target.proposer.spread[0])
    if size > MOST_FOR_CLOUD:
        return axes
    for _ in range(_REGION_ROUNDS):
        points = point + 1.5 * rng.standard_normal((32 * (size + 1), size)) @ axes.T
        steps = points[target.log_density(points[None])[0] > optimum - _REGION_DROP] - point
        axes = axes_of((steps.T @ steps)[None] / len(steps))[0].T if len(steps) > 2 * size else axes / 2
    return axes


def at_estimates(model: Model, solutions: Sequence[Solution]) -> Origins:
    if "estimate as origin" in (memo := _memo(solutions)):
        return memo["estimate as origin"]
    target, position = _target(model, solutions), {name: i for i, name in enumerate(model.names)}
    places = np.array([position[name] for name in target.names])
    natural = np.array([each.estimate.point[places] for each in solutions])[:, None]
    lower, upper = target.coordinates.ends(natural)
    start = target.coordinates.unconstrained(natural.clip(np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf)))
    steps = partial(target.coordinates.coordinate_steps, start[:, 0])
    covariances = np.array([uncertainty.covariance(each)[places[:, None], places] for each in solutions])
    rough = axes_of(steps(steps(covariances).mT)).swapaxes(1, 2)
    plain = np.array([each.estimate.status == "ok" for each in solutions])
    # The variance of a scale beyond 1e154 overflows.
    known = plain & np.isfinite(covariances).all((1, 2))
    # The covariance has lost the narrowest directions of a badly conditioned fit, which the optimiser finds again.
    rough = rough + 1e-8 * np.hypot.reduce(rough, axis=2)[:, :, None] * np.eye(len(places))
    spread = np.where(plain[:, None] & target.coordinates.bounded, 1, target.proposer.spread)
    rough[~known] = (spread[:, :, None] * np.eye(len(places)))[~known]
    optima = remeasure_wide(
        target, optimise_from(target, start, 3 if (known == plain).all() else 20, rough).map(lambda x: x[:, 0])
    )
    smooth, start = plain & optima.regular, start[:, 0]
    optimum = np.where(smooth, optima.value, target.log_density(start[:, None])[:, 0])
    axes = np.where(smooth[:, None, None], optima.factor, rough)
    for i in np.flatnonzero(~plain).tolist():
        one, solution = target.select(np.array([i])), solutions[i]
        held = uncertainty.at_limit(solution)[places] & target.coordinates.bounded
        outward = held * np.where(uncertainty.with_limits(solution)[places] >= upper[i, 0], 1, -1)
        if solution.estimate.limits:
            start[i], axes[i] = _short_of_limit(one, start[i], outward, optimum[i])
            # At zero a folded parameter has no slope, even once the walk has made that a saddle.
            least = np.sqrt(2 * _NEAR_OPTIMUM) * np.hypot.reduce(axes[i], axis=1)
            start[i] = np.where(target.coordinates.folded, np.fmax(np.abs(start[i]), least), start[i])
        else:
            axes[i] = _axes_of_region(one, start[i], optimum[i])
    if (plain & ~smooth).any():
        # A ridge that curves sharply looks non-smooth to the optimiser, but not from closer by.
        curvatures = np.linalg.eigvalsh(np.nan_to_num(measure(target.kernel, start, axes, 1e-5)[2], posinf=0, neginf=0))
        smooth |= plain & (curvatures[:, 0] > 0.2) & (curvatures[:, -1] < 5)
    series, points = np.arange(len(solutions)), np.array([each.estimate.point for each in solutions])
    found = Origins(target, places, series, points, start, axes, optimum, smooth, plain & ~smooth, series < 0)
    return memo.setdefault("estimate as origin", found)


def _equivalent(solution: Solution, points: Array, heights: Array) -> Array:
    """Which of a series' optima, the estimate first, repeat one that lies nearer to the estimate."""
    same = np.abs(heights - heights[:, None]) < _SAME_HEIGHT
    if same.sum() > len(same) and not solution.model.structure.effects:
        same &= same_fit(solution.model, points)
    se = np.sqrt(uncertainty.covariance(solution).diagonal())
    rank = np.nansum(np.square((points - points[0]) / se), axis=1).argsort(stable=True).argsort()
    return (same & (rank < rank[:, None])).any(1)


def _with_others(origins: Origins, solutions: Sequence[Solution], optima: Sequence[Array]) -> Origins:
    """Add an origin at each of `optima`, which has the parameters at the other optima of each series."""
    if not (series := np.repeat(origins.series, [len(each) for each in optima])).size:
        return origins
    target, points = origins.target.select(series), np.concatenate(optima)
    start = target.coordinates.unconstrained(points[:, None, origins.places])
    found = optimise_from(target, start, 8, origins.axes[series]).map(lambda x: x[:, 0])
    smooth, heights = found.regular, np.where(found.regular, found.value, target.log_density(start)[:, 0])
    points[np.ix_(smooth, origins.places)] = target.coordinates.natural(found.point[:, None])[smooth, 0]
    equivalent = np.zeros(len(series), dtype=bool)
    for i in np.unique(series).tolist():
        own = series == i
        every = np.vstack([origins.parameters[i], points[own]]), np.append(origins.height[i], heights[own])
        equivalent[own] = _equivalent(solutions[i], *every)[1:]
    added = {
        "series": series,
        "parameters": points,
        "start": np.where(smooth[:, None], found.point, start[:, 0]),
        "axes": np.where(smooth[:, None, None], found.factor, origins.axes[series]),
        "height": heights,
        "smooth": smooth,
        "nonsmooth": origins.nonsmooth[series] & ~smooth,
        "equivalent": equivalent,
    }
    joined = {name: np.concatenate([getattr(origins, name), x]) for name, x in added.items()}
    return Origins(origins.target, origins.places, **joined)


def _mirror_images(origins: Origins) -> list[Array]:
    """Return each estimate with one sign changed, where a valley lies between, which a local search may not cross."""
    free = np.flatnonzero(~origins.target.coordinates.bounded)
    zeroed = origins.start[:, None] * (free[:, None] != np.arange(len(origins.places)))
    mirrored = 2 * zeroed - origins.start[:, None]
    if not free.size:
        return [np.empty((0, origins.parameters.shape[1]))] * len(origins.start)
    between, beyond = np.split(origins.target.log_density(np.concatenate([zeroed, mirrored], axis=1)), 2, axis=1)
    points = np.repeat(origins.parameters[:, None], len(free), axis=1)
    points[:, :, origins.places] = origins.target.coordinates.natural(mirrored)
    # The image must regain most of what the valley loses; a curve that merely levels off there does not.
    promising = origins.height[:, None] - beyond < (origins.height[:, None] - between) / 2
    return [each[chosen] for each, chosen in zip(points, promising & np.isfinite(beyond), strict=True)]


def at_every_optimum(model: Model, solutions: Sequence[Solution]) -> Origins:
    if "origins" in (memo := _memo(solutions)):
        return memo["origins"]
    origins, optima = at_estimates(model, solutions), optima_of(model, solutions)
    if any(map(may_have_others, solutions)):
        optima = [np.concatenate(pair) for pair in zip(optima, _mirror_images(origins), strict=True)]
    return memo.setdefault("origins", _with_others(origins, solutions, optima))
