"""Profile intervals: the values of a quantity whose best log-likelihood is within a χ² quantile of the greatest.

That set has a part around each optimum that is high enough. The interval spans them all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.inference.intervals import cloud, contour, open_ends, uncertainty
from thetahat.inference.intervals.origins import Origins, at_estimates, at_every_optimum
from thetahat.inference.intervals.quantity import Quantity, of_parameters
from thetahat.inference.intervals.rate import Rate, WithRate
from thetahat.inference.intervals.squares import cut_off
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.progress import task

# Further than this from the estimate, in log units or in standard errors, a profile that is level stays level. On a log
# scale it must be both, since any profile looks level within a fraction of a standard error.
_FAR_LOGS, _FAR_LOG_ERRORS, _FAR_ERRORS = 32.0, 5.0, 1e9
# Curvature is measured over this share of a standard error: little if smooth, and enough to span non-smooth points.
_FINE_PROBE, _BROAD_PROBE = 2e-3, 0.5
# The rows that gradients may visit in about a third of a second, and the fixed cost of one in the same units.
_QUICK_ROWS, _OVERHEAD_ROWS = 1e7, 20
_COSTLY_STEP = 5e4  # From so many rows on, measuring the curvature of all the walks may cost more than further steps.
_CHUNK = 2**21  # Values held at once, which bounds memory.
# Nearer than this to an end of its range, relative to that end, a value's distance from it is too rough to follow.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Profile:
    """Profile `ends` of shape (series, elements, 2), with marks of those that may fall short or lie past `poles`.

    `outside` marks the elements that depend on a parameter that the target lacks. `gaps` lists the series, element and
    ends of each stretch within an interval that does not fit. `equivalents` has, for some series, the parameters of
    an equivalent optimum at which the quantity lies outside its interval.
    """

    ends: Array
    doubtful: Array
    poles: Array
    outside: Array
    gaps: list[tuple[int, int, float, float]]
    equivalents: dict[int, Array]


def is_quick(solution: Solution, count: int) -> bool:
    """Whether so many profile intervals are quick enough for printing, judged by their work and never by a clock."""
    model = solution.model
    size, ends = len(model.names), 2 * count
    if model.structure.effects or size > 60 or model.rows * size > _QUICK_ROWS / 5:
        return False
    gradients = 5 * (2 * size + 1) if size <= contour.FEW else 8 * (1 + size / 20)
    return ends * gradients * (at_estimates(model, [solution]).target.cost + _OVERHEAD_ROWS) < _QUICK_ROWS


def _drops(solutions: Sequence[Solution], origins: Origins, quantity: Quantity, level: float) -> Array:
    """Return the cut-offs: half a χ² quantile, on two degrees of freedom where a support's end rests on the data."""
    resting = np.zeros((len(solutions), len(quantity.uses)), dtype=bool)
    ranges = zip(origins.target.coordinates.ranges, origins.target.coordinates.slices, strict=True)
    for each, part in ranges:
        if not (each.lower.args or each.upper.args):
            continue
        for i in np.flatnonzero(~origins.smooth[: len(solutions)]).tolist():
            for place in origins.places[part]:
                limit = solutions[i].estimate.limits.get(solutions[i].model.names[place], math.inf)
                resting[i, place] = math.isfinite(limit) and limit not in (each.lower.label, each.upper.label)
    regular = uncertainty.touches(quantity, ~resting)
    return np.where(regular, [[cut_off(each, level)] for each in solutions], -math.log1p(-level))


def _solve(problems: contour.Problems, smooth: Array, cost: float, quick: bool, last: bool) -> contour.Ends:
    """Try each search in turn, from the cheapest, on the unsolved problems. Only a `last` attempt tries `enclose`."""
    ends, size = contour.Ends.unknown(problems.start), problems.start.shape[1]
    hessian = (cost + _OVERHEAD_ROWS) * (2 * size + 1)
    strategies: dict[contour.StepStrategy, Array | bool] = {
        "chord": smooth & (size > contour.FEW or hessian * len(smooth) > _COSTLY_STEP),
        "careful": True,
        "bold": smooth,
    }
    for strategy, suits in strategies.items():
        rows = np.flatnonzero(~ends.sure & suits)
        is_affordable = not quick or size <= 2 * contour.FEW or 5 * hessian * rows.size < _QUICK_ROWS
        if rows.size and (is_affordable or strategy == "chord"):
            ends.put(rows, contour.follow(problems if len(rows) == len(smooth) else problems.take(rows), strategy))
        if strategy == "chord" and size <= contour.FEW:
            # The curvature of the optimum is no guide to whether an end far from it is open.
            ends.sure[np.isinf(ends.value)] = False
    if last and (rows := np.flatnonzero(~ends.sure)).size and size <= (3 if quick else cloud.MOST_FOR_CLOUD):
        ends.put(rows, cloud.enclose(problems.take(rows)))
    return ends


def _with_rate(problems: contour.Problems, rate: Rate) -> contour.Problems:
    """Return the problems with a last coordinate for the rate of the peaks."""
    axes, se = np.pad(problems.axes, [(0, 0), (0, 1), (0, 1)]), rate.se
    axes[:, -1, -1] = se
    return replace(
        problems,
        kernel=WithRate(problems.kernel, rate),
        bounded=np.append(problems.bounded, True),
        start=np.c_[problems.start, 0 * se],
        axes=axes,
        far=np.c_[problems.far, _FAR_LOGS + 0 * se],
    )


def _unbounded(values: Array, lower: Array, upper: Array) -> Array:
    """The values on the log or logit scale of their range, where a walk can tell 1e-3 from 1e-30."""
    if np.isinf(lower).all() and np.isinf(upper).all():
        return values
    if not lower.any() and np.isinf(upper).all():
        return np.log(values)
    below, above = (
        np.where(np.isinf(end), 0, np.log(np.where(gap < _ROUNDING * np.abs(end), 0, gap)))
        for end, gap in ((lower, values - lower), (upper, upper - values))
    )
    return np.where(np.isinf(lower) & np.isinf(upper), values, below - above)


def _bounded(levels: Array, lower: Array, upper: Array) -> Array:
    """Undo `_unbounded`."""
    return np.select(
        [np.isinf(lower) & np.isinf(upper), np.isinf(upper), np.isinf(lower)],
        [levels, lower + np.exp(levels), upper - np.exp(-levels)],
        lower + (upper - lower) * special.expit(levels),
    )


class _Walks:
    """The walks for one quantity. `span` is its range, of shape (series, elements, 2), and `floors` the cut-offs."""

    def __init__(self, model: Model, origins: Origins, quantity: Quantity, floors: Array, quick: bool) -> None:
        self.model, self.origins, self.quantity, self.floors, self.quick = model, origins, quantity, floors, quick
        self.coordinate = None if quantity.places is None else (quantity.places[:, None] == origins.places).argmax(1)
        ends = [np.broadcast_to(end, (len(floors), 1, quantity.size)) for end in quantity.range]
        if self.coordinate is not None:
            every = origins.target.coordinates.ends(origins.start[: len(floors), None])
            ends = [end[..., self.coordinate] for end in every]
            # A parameter whose range moves is a function of several coordinates.
            coordinates = origins.target.coordinates
            if any(coordinates.slices[i].start in self.coordinate for i, _ in coordinates.maps.crossed):
                self.coordinate = None
        self.span = np.stack(ends, axis=3)[:, 0]

    def parameters(self, points: Array, series: Array) -> Array:
        """All the model's parameters, at points of shape (problems, points, dimension) in the target's coordinates."""
        found = np.repeat(self.origins.parameters[series, None], points.shape[1], axis=1)
        own, rate = np.split(points, [len(self.origins.places)], axis=2)
        found[:, :, self.origins.places] = self.origins.target.coordinates.select(series).natural(own)
        return np.concatenate([found, rate], 2) if rate.size else found

    def run(
        self, rows: Array, elements: Array, sides: Array, starts: Array | None = None, last: bool = True
    ) -> contour.Ends:
        """Walk from these origins, or from `starts` with their axes, to the lower (0) or upper (1) end of elements."""
        origins, coordinate, target = self.origins, self.coordinate, self.origins.target
        series, signs, size = origins.series[rows], 2.0 * sides - 1, len(origins.places)
        lower, upper = self.span[series, elements].T
        starts = origins.start[rows] if starts is None else starts

        def function(at: Array, labels: Array) -> Array:
            if coordinate is not None:
                return signs[labels, None] * at[np.arange(len(at)), :, coordinate[elements[labels]]]
            values = self.quantity.own(self.parameters(at, series[labels]), series[labels], elements[labels])
            return signs[labels, None] * _unbounded(values, lower[labels, None], upper[labels, None])

        bounded = target.coordinates.bounded
        se = uncertainty.length_along(origins.axes, 2)
        far = np.where(bounded, np.maximum(_FAR_LOGS, _FAR_LOG_ERRORS * se * origins.smooth[:, None]), _FAR_ERRORS * se)
        step = max(min(_CHUNK // (size * size + 32 * size), int(10 * _QUICK_ROWS / (target.cost * size))), 2)
        ends = contour.Ends.unknown(starts)
        with task("Profile intervals", len(rows)) as advance:
            for first in range(0, len(rows), step):
                labels = np.arange(first, min(first + step, len(rows)))
                own, element = rows[labels], elements[labels]
                problems = contour.Problems(
                    target.kernel.select(series[labels]),
                    function,
                    bounded,
                    labels,
                    starts[labels],
                    contour.axes_at(origins.axes, own),
                    self.floors[series[labels], element],
                    np.where(origins.nonsmooth[own], _BROAD_PROBE, _FINE_PROBE),
                    far[own],
                    None
                    if coordinate is None
                    else signs[labels, None] * (coordinate[element, None] == np.arange(size)),
                )
                if rate := self.quantity.rate:
                    problems = _with_rate(problems, rate.select(series[labels]))
                found = _solve(problems, origins.smooth[own], target.cost, self.quick, last)
                # A walk may have started far out, so distances are taken from its optimum.
                problems = replace(problems, start=np.c_[origins.start[own], problems.start[:, size:]])
                found = open_ends.checked(problems, found, series[labels], target, self.model, self.parameters)
                ends.put(labels, replace(found, point=found.point[:, :size]))
                advance(len(labels))
        levels = signs * ends.value
        if coordinate is None:
            return replace(ends, value=_bounded(levels, lower, upper))
        at, place = starts[:, None].copy(), (np.arange(len(rows)), 0, coordinate[elements])
        levels = at[place] = np.where(target.coordinates.folded[place[2]], np.maximum(levels, 0), levels)
        natural = np.where(np.isinf(levels), levels, target.coordinates.select(series).natural(at)[place])
        return replace(ends, value=natural.clip(lower, upper))


def _outermost(model: Model, solutions: Sequence[Solution], walks: _Walks) -> tuple[Array, Array, Array]:
    """Find for each walk the best start among the points where a parameter is at an end of its own interval.

    Returns how far out the quantity is there, of shape (origins, elements, 2), the points, and which origins have
    a parameter whose own end is doubtful.
    """
    origins, quantity, series = walks.origins, walks.quantity, walks.origins.series
    places = origins.places[quantity.uses[origins.places]]
    floors = walks.floors.max(1, keepdims=True).repeat(len(places), 1)
    own = _Walks(model, origins, of_parameters(model, solutions[0].estimator.uses_priors, places), floors, walks.quick)
    rows, elements, sides = place = np.nonzero((origins.height[:, None] >= floors[series])[:, :, None].repeat(2, 2))
    ends, points = own.run(rows, elements, sides), np.tile(origins.start[:, None, None], (1, len(places), 2, 1))
    points[place] = np.where(np.isnan(ends.value)[:, None], points[place], ends.point)
    points, span = points.reshape(len(series), 2 * len(places), -1), walks.span[series, None]
    levels = _unbounded(quantity(walks.parameters(points, series), series), span[..., 0], span[..., 1])
    levels = np.fmax(levels[..., None] * np.array([-1, 1]), -np.inf)
    best = points[np.arange(len(series))[:, None, None], levels.argmax(1)]
    return levels.max(1), best, np.isin(np.arange(len(series)), rows[~ends.sure])


def _parts(
    model: Model, solutions: Sequence[Solution], walks: _Walks, values: Array, walked: Array
) -> tuple[Array, Array, Array]:
    """The ends around each origin, of shape (origins, elements, 2), and the marks of doubtful ones and of poles.

    An infinite mean, or a probability that rounds to 0 or 1, has no slope to follow, and a walk may lose its way. Such
    walks start again from the edge of the region, which also shows whether a mean diverges anywhere in it.
    """
    origins, quantity = walks.origins, walks.quantity
    span, is_function = walks.span[origins.series], walks.coordinate is None
    # A value at an end of its range is that end of its part.
    parts = np.where(values[:, :, None] == span, span, np.nan)
    wanted, (doubtful, poles) = np.isnan(parts) & walked[:, :, None], np.zeros((2, *parts.shape), dtype=bool)
    flat = np.isinf(_unbounded(values, span[..., 0], span[..., 1]))[:, :, None] & is_function

    def walk(chosen: Array, starts: Array | None = None, last: bool = True) -> None:
        rows, elements, sides = np.nonzero(chosen)
        if rows.size:
            found = walks.run(rows, elements, sides, None if starts is None else starts[chosen], last)
            parts[chosen], doubtful[chosen], poles[chosen] = found.value, ~found.sure, found.pole

    may_restart = is_function & ~origins.nonsmooth[:, None, None]
    outermost = cache(partial(_outermost, model, solutions, walks))
    diverges = quantity.may_diverge and uncertainty.diverges_nearby(solutions, quantity)
    # A walk towards an infinite mean would take long, and show nothing more.
    ordinary = wanted & ~flat & (outermost()[0] < np.inf if diverges else True)
    walk(ordinary & ~may_restart)
    walk(ordinary & may_restart, last=False)
    again = (wanted & flat) | (doubtful & may_restart)
    if again.any() or diverges:
        levels, points, is_lost = outermost()
        is_open, stays = wanted & (levels == np.inf), flat & (levels == -np.inf)
        walk(again & ~is_open, np.where(stays[..., None], origins.start[:, None, None], points))
        stays &= np.isnan(parts)
        parts, doubtful = np.select([is_open, stays], [span, values[:, :, None]], parts), doubtful & ~is_open & ~stays
        # Where floating point has stopped a parameter, a value that seems to end its range may only have underflowed.
        doubtful |= is_open & ~flat & is_lost[:, None, None] & (not quantity.may_diverge)
    return parts, doubtful, poles


def _gaps(parts: Array) -> list[tuple[float, float]]:
    """The stretches that lie between intervals, of shape (intervals, 2)."""
    lower, upper = parts[parts[:, 0].argsort()].T
    reached = np.maximum.accumulate(upper)[:-1]
    return [(a, b) for a, b in zip(reached.tolist(), lower[1:].tolist(), strict=True) if b > a + 1e-6 * abs(a)]


@np.errstate(all="ignore")
def profile(
    model: Model, solutions: Sequence[Solution], quantity: Quantity, estimate: Array, level: float, quick: bool
) -> Profile:
    """Return the profile intervals of a quantity whose `estimate` has shape (series, elements)."""
    origins, count = at_every_optimum(model, solutions), len(solutions)
    series, uncovered = origins.series, np.ones((count, len(model.names)), dtype=bool)
    uncovered[:, origins.places] = False
    outside = uncertainty.touches(quantity, uncovered)
    walks = _Walks(
        model, origins, quantity, origins.height[:count, None] - _drops(solutions, origins, quantity, level), quick
    )
    values = estimate
    if len(series) > count:
        values = np.concatenate([estimate, quantity(origins.parameters[count:, None], series[count:])[:, 0]])
    fitting = (origins.height[:, None] >= walks.floors[series]) & ~(outside | np.isnan(estimate))[series]
    fitting &= ~np.isnan(values)
    walked = fitting & ~origins.equivalent[:, None]

    parts, doubtful, poles = _parts(model, solutions, walks, values, walked)
    parts[:, :, 0], parts[:, :, 1] = np.minimum(parts[:, :, 0], values), np.maximum(parts[:, :, 1], values)

    ends, gaps, equivalents = parts[:count].copy(), [], {}
    for i in np.unique(series[count:]).tolist():
        rows = np.flatnonzero(series == i)
        for k in np.flatnonzero(walked[rows].sum(0) > 1).tolist():
            own = rows[walked[rows, k]]
            known = np.where(np.isnan(parts[own, k]), values[own, k, None], parts[own, k])
            outermost = np.array([known[:, 0].argmin(), known[:, 1].argmax()]), np.arange(2)
            ends[i, k], poles[i, k] = known[outermost], poles[own, k].any(0)
            doubtful[i, k] |= doubtful[own, k][outermost]
            gaps += [(i, k, *each) for each in _gaps(known)]
        beyond = (fitting & ~walked)[rows] & ((values[rows] < ends[i, :, 0]) | (values[rows] > ends[i, :, 1]))
        if beyond.any():
            equivalents[i] = origins.parameters[rows[beyond.any(1).argmax()]]
    # An interval with two infinite ends leaves nothing out.
    poles = poles[:count] & ~np.isinf(ends).all(2, keepdims=True)
    return Profile(ends, doubtful[:count], poles, outside, gaps, equivalents)
