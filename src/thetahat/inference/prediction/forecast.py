"""Predictions that need draws: forecasts, and steps of a distribution that has no distribution function."""

from __future__ import annotations

from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.families.base import Law
from thetahat.inference.intervals import uncertainty
from thetahat.inference.prediction.parameter_draws import around_estimate, generator
from thetahat.inference.prediction.paths import draw_paths
from thetahat.inference.prediction.values import Exactly
from thetahat.inference.questions.concrete import detach
from thetahat.inference.questions.undefined import EXPLODES, UndefinedError, faults
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.dynamic.order import BEFORE
from thetahat.model.observation import Observation
from thetahat.precision.covariance import dense
from thetahat.solvers.triangle import axes_of

# A band rests on this many parameter vectors, each with as many paths as fit in about this many cells.
_VECTORS, _DRAWN_VECTORS, _CELLS = 500, 2000, 4_000_000
_FEWEST_PATHS, _ALL_PATHS = 4, 20_000
_FEW_LOST = 0.02  # Less than a tail of a 95% band, so the central mean may stand in for so few.


def _vectors(solution: Solution, draws: Array | None, rng: np.random.Generator) -> Array:
    """Return parameters of shape (vectors, 1, dimension): some draws, or legal normal ones around the estimate."""
    model, draws = solution.model, uncertainty.variation(solution) if draws is None else draws
    if draws is not None:
        # The two halves of those for a new level mirror each other.
        half = draws.shape[1] // 2
        some = np.linspace(0, half - 1, _DRAWN_VECTORS // 2).astype(int)
        points = draws[0, np.append(some, some + half), None]
        is_own = points.shape[2] == model.dimension
        return points[legal] if is_own and (legal := _can_step(solution, points, rng)).any() else points
    shocks = rng.standard_normal((4 * _VECTORS, len(model.names)))
    axes = axes_of(dense(uncertainty.limiting_covariance(solution))[None])[0]
    points = solution.point + (steps := (shocks @ axes)[:, None])
    # The others stay linear, which keeps the ridges of their likelihood, as that of a GARCH's coefficients.
    own = np.flatnonzero(uncertainty.in_role(model, "scale") | uncertainty.in_role(model, "shape"))
    points[..., own] = around_estimate(solution, own, steps[..., own])
    legal = np.ones(len(points), dtype=bool)
    for each, span in model.structure.domains(False).items():
        legal &= ((points >= span.lower) & (points <= span.upper))[..., model.slices[each]].all((1, 2))
    for holds in model.evaluate([each.holds for each in model.spec.requirements], points):
        legal &= holds.all((1, 2))
    legal &= _can_step(solution, points, rng)
    return points[legal][:_VECTORS] if legal.any() else solution.point


@np.errstate(all="ignore")
def _can_step(solution: Solution, points: Array, rng: np.random.Generator) -> Array:
    """Mark the points at which a step can be drawn. A process can have a density where it has no paths.

    So has a square-root process whose drift at zero points outwards.
    """
    model, found = solution.model, np.ones(len(points), bool)
    for plain, parts in (detach(x.law) for x in model.spec.observations if not x.law.has_tails and x.law.moments()):
        at = (
            model.evaluate([x], solution.point)[0][..., -1:] if x.axis else model.evaluate([x], points)[0]
            for x in parts
        )
        found &= ~np.isnan(
            numeric.draw(plain, rng, (len(points), 1, 1), dict(zip(parts.values(), at, strict=True)))
        ).ravel()
    return found


def one_step(solution: Solution, draws: Array | None, whole: Model, law: Law, kind: str, level: float) -> Array:
    """The columns of `forecast` for rows whose past is known, under a distribution with moments but no tails."""
    rng = generator(solution, 4)
    vectors = _vectors(solution, draws, rng)
    values, centre = whole.at(vectors), solution.point if draws is None else np.median(vectors, axis=0, keepdims=True)
    means, (central,) = evaluate(law.moments()[0], values), whole.evaluate(law.moments()[:1], centre)
    lost = np.maximum(np.isnan(means).mean(0), np.isnan(central[0])) * (whole.values[BEFORE][0] > 0)
    means, central = np.where(np.isnan(means), central, means), central.copy()
    if (far := np.flatnonzero(lost >= _FEW_LOST)).size:
        # These rows follow too late for the formula of the mean. Shared shocks leave only the parameters to differ.
        def drawn_means(points: Array, paths: int) -> Array:
            plain, leaves = detach(law)
            pairs = zip(leaves.items(), whole.evaluate(leaves, points), strict=True)
            given = {leaf: x[..., far] if expr.axis else x for (expr, leaf), x in pairs}
            return numeric.draw(plain, rng, (1, paths, len(far)), given).mean(1, keepdims=True)

        rough, central[..., far] = drawn_means(vectors, _FEWEST_PATHS), drawn_means(centre, _DRAWN_VECTORS)
        means[..., far] = rough + central[..., far] - rough.mean(0)
    paths = (len(vectors), -(-_DRAWN_VECTORS // len(vectors)), whole.rows)
    spread = means if kind == "mean" else numeric.draw(law, rng, paths, values)
    estimate = central if draws is None else means.mean(0)
    return _columns(estimate.ravel(), spread.reshape(-1, whole.rows), level, False)


def _columns(estimate: Array, values: Array, level: float, discrete: bool) -> Array:
    tails = [(1 - level) / 2, (1 + level) / 2]
    with np.errstate(all="ignore"):
        ends = np.quantile(values, tails, axis=0, method="inverted_cdf" if discrete else "linear")
        return np.array([estimate, values.std(0), *ends])


def forecast(
    solution: Solution,
    draws: Array | None,
    whole: Model,
    lines: list[Observation],
    blank: Array,
    known: Array,
    kind: str,
    level: float,
) -> dict[Any, Array]:
    """For each line's response: the estimate, se, lower and upper of the blank rows, from simulated paths.

    The `known` rows are those that have their response and enough of a past.
    """
    rng = generator(solution, 4)
    vectors = _vectors(solution, draws, rng)
    try:
        return _from_paths(solution, draws is not None, vectors, whole, lines, blank, kind, level, rng)
    except UndefinedError:
        # A normal approximation may stray to parameters under which the fitted rows themselves are impossible.
        legal, values = np.ones(len(vectors), bool), whole.at(vectors)
        for marks in (x for each in whole.spec.observations for x in faults(each.law, values).values()):
            legal &= ~(marks & known).any((1, 2))
        if legal.all() or not legal.any():
            raise
    return _from_paths(solution, draws is not None, vectors[legal], whole, lines, blank, kind, level, rng)


@np.errstate(all="ignore")
def _from_paths(
    solution: Solution,
    are_draws: bool,
    vectors: Array,
    whole: Model,
    lines: list[Observation],
    blank: Array,
    kind: str,
    level: float,
    rng: np.random.Generator,
) -> dict[Any, Array]:
    count = max(len(vectors), _VECTORS)
    also = [each.law.value for each in lines if isinstance(each.law, Exactly)]
    paths = 2 * int(np.clip(_CELLS / blank.sum(), _FEWEST_PATHS * count, _ALL_PATHS) / count // 2)

    def simulated(vectors: Array, common: bool) -> dict[Any, Array]:
        """Draw paths at each vector. Shocks in `common` leave only the parameters to make the means differ."""
        step = max(_CELLS // whole.rows, 1)
        parts = []
        for i in range(0, len(vectors), step):
            own = generator(solution, 5, i * (not common))
            parts.append(draw_paths(whole, vectors[i : i + step], blank, own, paths, common, strict=True, also=also))
        return {leaf: np.concatenate([part[leaf] for part in parts]) for leaf in parts[0]}

    centre = np.median(vectors, axis=0, keepdims=True) if are_draws else solution.point
    exact, rough = (
        draw_paths(whole, centre, blank, rng, paths * count, True, strict=True, also=also),
        simulated(centre, True),
    )
    alike = simulated(vectors, True) if kind == "mean" or are_draws else rough
    apart, found = simulated(vectors, False) if kind != "mean" else {}, {}
    for observation in lines:
        value = observation.response.leaf or observation.response.value
        own = itemgetter(value) if value in also else partial(evaluate, value)
        central = own(exact).mean((0, 1))
        means = own(alike).mean(1) - own(rough).mean((0, 1)) + central
        values = means if kind == "mean" else own(apart).reshape(-1, len(central))
        if not np.isfinite(values).all():
            shares = np.zeros(whole.rows)
            shares[blank] = 1 - np.isfinite(values).mean(0)
            raise UndefinedError(EXPLODES, shares)
        estimate = means.mean(0) if are_draws else central
        found[observation.response] = _columns(estimate, values, level, observation.law.discrete and kind != "mean")
    return found
