"""Hidden states and Gaussian processes at new times and points.

For a point estimate, the new levels join the sparse system with no data of their own, which is exact in a normal model.
A posterior draws them given each of its draws, and so does a forecast of a state in any other model.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.inference.intervals import uncertainty
from thetahat.inference.prediction.kriging import draw_at_new_points, work_of
from thetahat.inference.prediction.parameter_draws import generator, mirrored_draws
from thetahat.inference.questions.concrete import X
from thetahat.inference.solution import Solution
from thetahat.model.latent.extension import Levels, extension, levels_in, places_of
from thetahat.model.latent.paths import draw_in_time
from thetahat.model.latent.points import Points
from thetahat.model.latent.timeline import Timeline
from thetahat.model.latent.trees import large_points
from thetahat.model.structure.coefficients import joining_coefficients, normal_coefficients
from thetahat.starts.guess import Guess
from thetahat.tables import Table

_NEW_POINTS = 500  # At a time, for a dense process, whose cost grows with the cube of all its points.
# The draws are thinned to about this much work, in entries of a kernel, but to no fewer than leave an error of 0.05 sd.
_WORK, _FEWEST_DRAWS = 1e8, 400


@dataclass(frozen=True, eq=False)
class Drawn(Solution):
    """A solution whose uncertainty is in some `vectors`, which include the new levels."""

    vectors: Array | None = None

    @property
    def draws(self) -> Array | None:
        return self.vectors


def _conditioned(solution: Solution, table: Table, own: list[Levels]) -> Solution:
    fitted, estimate = solution.model, solution.estimate
    wide = extension(fitted, table, own, whole=True)
    model, origins = wide.model, wide.origins(fitted)
    # A new level starts as the one before it.
    point = estimate.point[origins[np.maximum.accumulate(np.arange(len(origins)) * (origins >= 0))].clip(0)]
    flat = () if solution.estimator.uses_priors else joining_coefficients(model.structure, exactly=True)
    guess = Guess(point[None, None], np.ones((1, len(point))))
    integrated = Integrated.of(model, guess, flat=flat, profiled=solution.estimator.name != "reml")
    outer = origins[integrated.places]
    block = uncertainty.limiting_covariance(solution)[outer[:, None], outer]
    found = integrated.with_effects(Estimate(estimate.point[outer], block), 0)
    return replace(
        solution, model=model, estimate=replace(estimate, point=found.point, covariance=found.covariance), memo={}
    )


def _drawn(solution: Solution, table: Table, own: list[Levels], whole: bool) -> Solution:
    fitted, rng = solution.model, generator(solution, 6)
    wide = extension(fitted, table, own, whole)
    model, origins = wide.model, wide.origins(fitted)
    laws = ((each.symbol, each.prior) for each in model.structure.processes if each.symbol.axis in wide.sources)
    processes = {symbol: law for symbol, law in laws if isinstance(law, GaussianProcess)}
    points = {each.axis: model.memory.state[each] for each in own}
    if solution.draws is not None and processes:
        work = sum(work_of(law, points[law.axis], wide.sources[law.axis] < 0) for law in processes.values())
        step = int(np.clip(work * solution.draws.shape[1] / _WORK, 1, max(solution.draws.shape[1] / _FEWEST_DRAWS, 1)))
        known = solution.draws[:, ::step, origins[origins >= 0]]
    else:
        known = mirrored_draws(solution, origins[origins >= 0], rng)
    vectors = np.full((1, known.shape[1], len(origins)), np.nan)
    vectors[:, :, origins >= 0] = known
    if solution.draws is None:
        # As in the smoother, variances are taken as known.
        scales = uncertainty.in_role(model, "scale")
        vectors[:, :, scales] = solution.estimate.point[origins[scales]]
    for symbol, law in processes.items():
        draw_at_new_points(law, points[law.axis], vectors[0, :, model.slices[symbol]], model.at(vectors), rng)
    draw_in_time(model, vectors, rng)
    estimate = replace(solution.estimate, point=np.median(vectors[0], axis=0), covariance=None)
    return Drawn(model, solution.estimator, solution.options, estimate, solution.call, {}, vectors)


def _lacking(solution: Solution, table: Table) -> dict[Levels, Array]:
    """Mark the rows that lie at a new level, for each timeline or set of points that has such."""
    marks = {each: places_of(solution.model, each, table) < 0 for each in levels_in(solution.model, table)}
    return {each: rows for each, rows in marks.items() if rows.any()}


def with_new_times(solution: Solution, table: Table, whole: bool = False, *, for_states: bool = False) -> Solution:
    """Return the solution with the table's times and points. Unless `whole`, it may keep only those that these need.

    Normal states are solved for. They are drawn if the response's mean bends in them, unless only they are wanted.
    """
    own = list(_lacking(solution, table))
    if solution.draws is None:
        is_exact = normal_coefficients(solution.model.structure) is not None
        lines = solution.model.spec.observations
        is_exact &= for_states or all(not x.response.slope and x.law.normalised(X) is X for x in lines)
        if solved := [each for each in own if is_exact or not isinstance(each, Timeline)]:
            solution, own = _conditioned(solution, table, solved), [each for each in own if each not in solved]
    return _drawn(solution, table, own, whole) if own else solution


def at_their_times(solution: Solution, table: Table) -> Iterator[tuple[Array, Solution]]:
    """Yield some rows at a time, with a solution that has their times and points."""
    marks = _lacking(solution, table)
    is_new = np.any([np.zeros(table.n_rows, bool), *marks.values()], axis=0)
    if not is_new.all():
        yield np.flatnonzero(~is_new), solution
    laws = [x.prior for x in solution.model.structure.processes if x.symbol.axis in (each.axis for each in marks)]
    is_dense = any(isinstance(each, GaussianProcess) and not each.is_markov for each in laws)
    is_dense &= solution.draws is not None or large_points(solution.model) is None
    rows = np.flatnonzero(is_new)
    step = _NEW_POINTS if is_dense and all(isinstance(each, Points) for each in marks) else table.n_rows
    for first in range(0, len(rows), step):
        yield rows[first : first + step], with_new_times(solution, table.take(rows[first : first + step]))
