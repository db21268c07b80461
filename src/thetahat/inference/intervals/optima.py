"""The optima of a fit besides its estimate, and which of them are only another way to write the same fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import SYMBOL
from thetahat.arrays import Array
from thetahat.estimators.optimum.others import other_optima, same_fit
from thetahat.estimators.strategies import SEARCH
from thetahat.families.base import Law
from thetahat.families.wrappers import Mixture, Truncated, ZeroInflated, components
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.optimize.search import search


def optima_of(model: Model, solutions: Sequence[Solution]) -> list[Array]:
    """For each series, the parameters at each of its other optima, of shape (optima, dimension)."""
    lists = [each.estimate.diagnostics.get("other_optima") for each in solutions]
    if missing := [i for i, each in enumerate(solutions) if lists[i] is None and may_have_others(each)]:
        own = model if len(missing) == len(solutions) else model.select(np.array(missing))
        for i, found in zip(missing, _search(own, [solutions[i] for i in missing]), strict=True):
            lists[i] = found
    none = np.empty((0, len(model.names)))
    return [_as_points(each, found) if found else none for each, found in zip(solutions, lists, strict=True)]


def may_have_others(solution: Solution) -> bool:
    """Whether there may be other optima: the fit needed restarts, or is a curve's least squares, which list none."""
    diagnostics, model = solution.estimate.diagnostics, solution.model
    if "sum_of_squares" not in diagnostics or model.spec.dynamics.is_ordered:
        return diagnostics.get("starts", 1) > 1
    form = model.structure.residual_form(model.counts)
    return form is not None and not form.is_linear


def _search(model: Model, solutions: Sequence[Solution]) -> list[list[dict[str, float]]]:
    first = solutions[0]
    assert first.estimator.target is not None
    target = first.estimator.target(model, first.options, SEARCH)
    optima, places = search(target).optima, np.array([model.names.index(name) for name in target.names])
    best = np.array([each.estimate.point[places] for each in solutions])[:, None]
    shortfalls = target.log_density(target.coordinates.unconstrained(best)) - optima.value
    shortfalls, found = np.where(optima.settled, shortfalls, np.inf), []
    points = target.coordinates.natural(optima.point)
    for i, estimate in enumerate(each.estimate for each in solutions):
        assert estimate.covariance is not None
        own = replace(estimate, point=best[i, 0], covariance=estimate.covariance[places[:, None], places])
        found.append(other_optima(own, target.names, points[i], shortfalls[i], optima.regular[i]))
    return found


def _as_points(solution: Solution, optima: list[dict[str, float]]) -> Array:
    estimate = dict(zip(solution.model.names, solution.estimate.point.tolist(), strict=True))
    points = np.array([[*(estimate | each).values()] for each in optima])
    for observation in solution.model.spec.observations:
        law = observation.law
        while isinstance(law, Truncated | ZeroInflated):
            law = law.law
        if isinstance(law, Mixture):
            points = _relabelled(solution, law, points)
    return points


def _relabelled(solution: Solution, mixture: Mixture, points: Array) -> Array:
    """The same optima, with the components of each in the order that is nearest to the estimate's."""
    from scipy.optimize import linear_sum_assignment

    model, (parts, shares) = solution.model, zip(*components(mixture), strict=True)
    slots = [[expr for _, expr in part.slots() if expr.varying] for part in parts]
    alike = len({(type(part), len(own)) for part, own in zip(parts, slots, strict=True)}) == 1
    if not alike or any(expr.op is not SYMBOL or expr.axis for own in slots for expr in own):
        return points
    places = np.array([[model.slices[expr].start for expr in own] for own in slots], dtype=int)
    wanted, moved = solution.estimate.point[places], points.copy()
    assert solution.estimate.covariance is not None
    unit = np.nan_to_num(np.sqrt(solution.estimate.covariance.diagonal()[places]), nan=np.inf).min(0)

    def set_weights(law: Law, own: list[float], point: Array) -> None:
        if isinstance(law, Mixture):
            count = len(components(law.first))
            if law.weight.op is SYMBOL:
                point[model.slices[law.weight]] = sum(own[:count]) / sum(own)
            set_weights(law.first, own[:count], point)
            set_weights(law.second, own[count:], point)

    for point, new in zip(points, moved, strict=True):
        distances = np.square((wanted[:, None] - point[places]) / unit).sum(2)
        order = linear_sum_assignment(np.nan_to_num(distances))[1]
        sizes = [float(x.mean()) for x in model.evaluate(shares, point[None, None])]
        new[places] = point[places][order]
        set_weights(mixture, [sizes[k] for k in order], new)
    # Components that look alike may differ in a fixed argument or a fixed weight, and then cannot swap.
    swaps = [same_fit(model, np.array(pair))[0, 1] for pair in zip(points, moved, strict=True)]
    return np.where(np.array(swaps)[:, None], moved, points)
