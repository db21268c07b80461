"""Profile intervals: the values of a quantity whose best log-likelihood is within a χ² quantile of the greatest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.inference import contour, uncertainty
from thetahat.inference.quantity import Quantity
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.optimize.newton import measure
from thetahat.optimize.rough import broad_factor
from thetahat.optimize.search import climb_from
from thetahat.progress import task
from thetahat.target.base import Target

# Further than this from the estimate, in log units or in standard errors, a profile that has not fallen never will.
_FAR_LOGS, _FAR_ERRORS = 32.0, 1e9
_FINE_PROBE, _BROAD_PROBE = 2e-3, 0.5
# The rows that gradients may visit in about a third of a second, and the fixed cost of one in the same units.
_QUICK_ROWS, _OVERHEAD_ROWS = 1e7, 20
_CHUNK, _MOST_FOR_CLOUD = 2**21, 12
_APPROACH_STEPS, _NEAR_PEAK = 60, 0.1


@dataclass(frozen=True)
class _Summits:
    """Where each series' walks start, in the target's coordinates. `places` are the target's among the parameters."""

    target: Target
    places: Array
    start: Array
    axes: Array
    peak: Array
    smooth: Array
    kinked: Array


def _target(model: Model, solutions: Sequence[Solution]) -> Target:
    first = solutions[0]
    assert first.estimator.target is not None
    # One estimate spares the search for a start, except at a limit, where a start is wanted.
    start = dict(zip(model.names, first.estimate.point.tolist(), strict=True))
    serves = len(solutions) == 1 and not first.estimate.limits
    return first.estimator.target(model, replace(first.options, thorough=False, start=start if serves else None))


def _short_of_limit(target: Target, point: Array, outward: Array, peak: float) -> tuple[Array, Array]:
    """A start and its axes. At a limit the likelihood is flat to rounding, so walks start on the way there."""
    first = target.starts[:, :1]
    # The usual start may lead to a lesser maximum, so others lie towards the limit.
    for stretch in (0, 10, 100, 1000):
        reach = np.where(target.coordinates.bounded, math.log1p(stretch), stretch * target.spread[0])
        reached, axes = first + (point - first).clip(-reach, reach), None
        for _ in range(_APPROACH_STEPS):
            step = climb_from(target, reached, 2, axes)
            reached, axes = step.point, step.factor[:, 0]
            if step.value.item() > peak - _NEAR_PEAK:
                return reached[0, 0], step.factor[0, 0]
            if step.settled.item():
                break
    trials = point - np.arange(0, 60, 0.5)[:, None] * outward
    falls = ~(target.log_density(trials[None])[0] > peak - _NEAR_PEAK)
    return trials[max(int(falls.argmax()) - 1, 0)], np.diag(np.where(outward, 1, target.spread[0]))


def _summits(model: Model, solutions: Sequence[Solution]) -> _Summits:
    if len(solutions) == 1 and "summit" in solutions[0].memo:
        return solutions[0].memo["summit"]
    target, position = _target(model, solutions), {name: i for i, name in enumerate(model.names)}
    places = np.array([position[name] for name in target.names])
    natural = np.array([each.estimate.point[places] for each in solutions])[:, None]
    lower, upper = target.coordinates.ends(natural)
    start = target.coordinates.unconstrained(natural.clip(np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf)))
    slopes = target.coordinates.slopes(start)
    covariances = np.array([uncertainty.covariance(each)[places[:, None], places] for each in solutions])
    rough = uncertainty.axes_of(covariances / slopes / slopes.swapaxes(1, 2)).swapaxes(1, 2)
    plain = np.array([each.estimate.status == "ok" for each in solutions]) & np.isfinite(covariances).all((1, 2))
    # The covariance has lost the narrowest directions of a badly conditioned fit, which the climb finds again.
    rough = rough + 1e-8 * np.hypot.reduce(rough, axis=2)[:, :, None] * np.eye(len(places))
    rough[~plain] = (target.spread[:, :, None] * np.eye(len(places)))[~plain]
    peaks = climb_from(target, start, 3, rough).map(lambda x: x[:, 0])
    smooth, start = plain & peaks.regular, start[:, 0]
    peak = np.where(smooth, peaks.value, target.log_density(start[:, None])[:, 0])
    axes = np.where(smooth[:, None, None], peaks.factor, rough)
    for i in np.flatnonzero(~plain).tolist():
        one, solution = target.select(np.array([i])), solutions[i]
        held = uncertainty.at_limit(solution)[places] & target.coordinates.bounded
        outward = held * np.where(uncertainty.with_limits(solution)[places] >= upper[i, 0], 1, -1)
        if solution.estimate.limits:
            start[i], axes[i] = _short_of_limit(one, start[i], outward, peak[i])
        else:
            axes[i] = broad_factor(one, start[i])[0]
    if (plain & ~smooth).any():
        # A ridge that curves sharply looks like a kink to the climb, but not from closer by.
        curvatures = np.linalg.eigvalsh(np.nan_to_num(measure(target.kernel, start, axes, 1e-5)[2], posinf=0, neginf=0))
        smooth |= plain & (curvatures[:, 0] > 0.2) & (curvatures[:, -1] < 5)
    found = _Summits(target, places, start, axes, peak, smooth, plain & ~smooth)
    if len(solutions) == 1:
        solutions[0].memo["summit"] = found
    return found


def is_quick(solution: Solution, count: int) -> bool:
    """Whether so many profile intervals take no longer than a reader would wait. No clock decides it."""
    model = solution.model
    size, ends = len(model.names), 2 * count
    if model.blueprint.has_latent or size > 60 or model.rows * size > _QUICK_ROWS / 5:
        return False
    gradients = 5 * (2 * size + 1) if size <= contour.FEW else 8 * (1 + size / 20)
    return ends * gradients * (_summits(model, [solution]).target.cost + _OVERHEAD_ROWS) < _QUICK_ROWS


def _drops(solutions: Sequence[Solution], summits: _Summits, quantity: Quantity, level: float) -> Array:
    """Half a χ² quantile. Where an end of the support rests on the data, that χ² has two degrees of freedom."""
    resting = np.zeros((len(solutions), len(quantity.uses)), dtype=bool)
    ranges = zip(summits.target.coordinates.ranges, summits.target.coordinates.slices, strict=True)
    for each, part in ranges:
        for i in np.flatnonzero(~summits.smooth).tolist() if each.lower.args or each.upper.args else ():
            for place in summits.places[part]:
                limit = solutions[i].estimate.limits.get(solutions[i].model.names[place], math.inf)
                resting[i, place] = math.isfinite(limit) and limit not in (each.lower.label, each.upper.label)
    regular = uncertainty.touches(quantity, ~resting)
    return np.where(regular, special.ndtri((1 + level) / 2) ** 2 / 2, -math.log1p(-level))


def _solve(problems: contour.Problems, smooth: Array, patient: bool) -> tuple[Array, Array]:
    """Each way in turn, from the cheapest, on the problems that are left. The ends, and which of them are sure."""
    ends, size = np.full(len(smooth), np.nan), problems.start.shape[1]
    affordable = patient or size <= 2 * contour.FEW
    gaits: dict[contour.Gait, Array | bool] = {
        "chord": smooth & (size > contour.FEW),
        "careful": affordable,
        "bold": smooth & affordable,
    }
    for gait, suits in gaits.items():
        if (rows := np.flatnonzero(np.isnan(ends) & suits)).size:
            ends[rows] = contour.follow(problems if len(rows) == len(ends) else problems.take(rows), gait)
    sure = ~np.isnan(ends)
    if (rows := np.flatnonzero(~sure)).size and size <= (_MOST_FOR_CLOUD if patient else 3):
        ends[rows], sure[rows] = contour.enclose(problems.take(rows))
    return ends, sure


def profile_ends(
    model: Model, solutions: Sequence[Solution], quantity: Quantity, estimate: Array, level: float, patient: bool
) -> tuple[Array, Array, Array, Array]:
    """The ends, of shape (series, elements, 2); those that may fall short, or are poles; elements not in the target."""
    with np.errstate(all="ignore"):
        summits = _summits(model, solutions)
    target, places, size = summits.target, summits.places, len(summits.places)
    points = np.array([each.estimate.point for each in solutions])
    uncovered = np.ones(points.shape, dtype=bool)
    uncovered[:, places] = False
    outside = uncertainty.touches(quantity, uncovered)
    span = np.stack([np.broadcast_to(end, (len(points), 1, quantity.size))[:, 0] for end in quantity.range], axis=2)
    coordinate = None if quantity.places is None else (quantity.places[:, None] == places).argmax(1)
    if coordinate is not None:
        span = np.stack([end[:, 0, coordinate] for end in target.coordinates.ends(summits.start[:, None])], axis=2)
    # An estimate at an end of its range is that end of its interval.
    ends = np.where(estimate[:, :, None] == span, span, np.nan)
    series, elements, sides = np.nonzero(np.isnan(ends) & ~(outside | np.isnan(estimate))[:, :, None])
    doubtful, poles = np.zeros((2, *ends.shape), dtype=bool)
    signs, floors = 2.0 * sides - 1, summits.peak[:, None] - _drops(solutions, summits, quantity, level)

    def natural(at: Array, labels: Array) -> Array:
        return target.coordinates.select(series[labels]).natural(at)

    def function(at: Array, labels: Array) -> Array:
        if coordinate is not None:
            return signs[labels, None] * at[np.arange(len(at)), :, coordinate[elements[labels]]]
        parameters = np.repeat(points[series[labels], None], at.shape[1], axis=1)
        parameters[:, :, places] = natural(at, labels)
        return signs[labels, None] * quantity.own(parameters, series[labels], elements[labels])

    bounded = target.coordinates.bounded
    far = np.where(bounded, _FAR_LOGS, _FAR_ERRORS * uncertainty.length_along(summits.axes, 2))
    step = max(min(_CHUNK // (size * size + 32 * size), int(10 * _QUICK_ROWS / (target.cost * size))), 2)
    with task("Profile intervals", len(series)) as advance, np.errstate(all="ignore"):
        for first in range(0, len(series), step):
            labels = np.arange(first, min(first + step, len(series)))
            own, element = series[labels], elements[labels]
            problems = contour.Problems(
                target.kernel.select(own),
                function,
                bounded,
                labels,
                summits.start[own],
                contour.axes_at(summits.axes, own),
                floors[own, element],
                np.where(summits.kinked[own], _BROAD_PROBE, _FINE_PROBE),
                far[own],
                None if coordinate is None else signs[labels, None] * (coordinate[element, None] == np.arange(size)),
            )
            found, sure = _solve(problems, summits.smooth[own], patient)
            pole = poles[own, element, sides[labels]] = sure & (found == contour.PAST_POLE)
            found, doubtful[own, element, sides[labels]] = signs[labels] * np.where(pole, np.inf, found), ~sure
            if coordinate is not None:
                at, place = problems.start[:, None].copy(), (np.arange(len(own)), 0, coordinate[element])
                at[place] = found
                found = np.where(np.isinf(found), found, natural(at, labels)[place])
            ends[own, element, sides[labels]] = found
            advance(len(labels))
    ends = ends.clip(span[:, :, :1], span[:, :, 1:])
    ends[:, :, 0], ends[:, :, 1] = np.minimum(ends[:, :, 0], estimate), np.maximum(ends[:, :, 1], estimate)
    return ends, doubtful, poles, outside
