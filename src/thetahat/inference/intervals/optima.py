"""The optima of a fit besides its estimate, and which of them are only another way to write the same fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.optimum.others import other_optima
from thetahat.estimators.strategies import SEARCH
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
    if "sum_of_squares" not in diagnostics or model.dependence.is_ordered:
        return diagnostics.get("starts", 1) > 1
    form = model.structure.residual_form(model.counts)
    return form is not None and not form.is_linear


def _search(model: Model, solutions: Sequence[Solution]) -> list[list[dict[str, float]]]:
    first = solutions[0]
    target = first.estimator.objective(model, first.options, SEARCH)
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
    return _relabelled(solution, points) if solution.model.structure.mixtures else points


def _relabelled(solution: Solution, points: Array) -> Array:
    """The same optima, with like components exchanged for as long as that brings each nearer to the estimate."""
    model, covariance = solution.model, solution.estimate.covariance
    assert covariance is not None
    unit, exchanges = np.nan_to_num(np.sqrt(covariance.diagonal()), nan=np.inf), model.structure.exchanges
    for a, b in (pair for each in exchanges for pair in each.pairs):
        unit[model.slices[a]] = unit[model.slices[b]] = np.minimum(unit[model.slices[a]], unit[model.slices[b]])
    own = model.places_of({x for each in exchanges for pair in each.pairs for x in pair})

    def distances(points: Array) -> Array:
        return np.asarray(np.nansum(np.square((points - solution.estimate.point) / unit)[:, own], 1))

    for each in exchanges * len(exchanges).bit_length():
        moved = points.copy()
        for unknown, image in zip(each.change, model.evaluate(each.change.values(), points[None]), strict=True):
            moved[None, :, model.slices[unknown]] = image
        points = np.where((distances(moved) < distances(points))[:, None], moved, points)
    return points
