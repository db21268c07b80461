"""Resample the data and estimate again, as one batch of series."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families.base import expressions_in
from thetahat.inference.prediction.predictive import draw_responses
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import on_rows, rows_stand_alone
from thetahat.inference.questions.lines import shares_a_column
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.progress import task

RESAMPLES = 1000  # Leaves 25 refits beyond each end of a 95% interval; more would steady the ends but cost time.
# A sample of more than twice this many rows is resampled at this size, and at an eighth of it to check the rate.
_REDUCED_ROWS, _SHRINK = 8000, 8
# A chunk of resamples holds about this many values.
_CHUNK = 2**20
_FEW_FAILURES = 0.02  # Nearly a whole tail of a 95% interval.
_USE_PROFILE = message("use {kind}", kind="profile")


@dataclass(frozen=True)
class Replicates:
    """The refits that succeeded, of shape (refits, dimension)."""

    points: Array
    notes: tuple[str, ...]


def _can_simulate(model: Model) -> bool:
    """Whether the model can generate data like its own: not censored ones, measured ones, or a transform that stays."""
    return not shares_a_column(model.spec.observations) and all(
        each.law.has_tails
        and each.law.log_given is ZERO
        and not each.response.censored
        and each.response.to_column(X) is not None
        for each in model.spec.observations
    )


def has_independent_rows(model: Model) -> bool:
    # The lags of a formula or of a left side do not show in the distribution's arguments.
    if model.dependence.has_lags:
        return False
    return rows_stand_alone(expr for each in model.spec.observations for expr in expressions_in(each.law))


def with_rows(model: Model, rows: Array) -> Model:
    """Return the model with one observation for each of these rows, which may repeat."""
    values = on_rows({leaf: value for leaf, value in model.values.items() if leaf is not COUNTS}, rows)
    return replace(model, values=values, table=model.table.take(rows))


def _unfolded(model: Model) -> Model:
    """Expand a short table of frequencies to a row for each observation, so that it can be simulated."""
    if (
        model.counts is None
        or model.sizes[0] > 2 * _REDUCED_ROWS
        or not (_can_simulate(model) and has_independent_rows(model))
    ):
        return model
    counts = model.values[COUNTS].ravel()
    return model if (counts % 1).any() else with_rows(model, np.repeat(np.arange(model.rows), counts.astype(int)))


def _draw(model: Model, point: Array, count: int, rng: np.random.Generator) -> Model:
    if model.structure.effects:
        raise NotApplicableError("a model with random effects has no bootstrap here; " + _USE_PROFILE + ", or mcmc")
    if model.dependence.is_ordered and any(each.response.censored for each in model.spec.observations):
        raise NotApplicableError("censored rows that depend on each other have no bootstrap; " + _USE_PROFILE)
    if model.dependence.is_ordered or (model.counts is None and _can_simulate(model)):
        return model.with_values(draw_responses(model, np.repeat(point[None, None], count, axis=0), rng))
    if model.counts is None:
        cells = rng.integers(model.rows, size=(count, model.rows)) + model.rows * np.arange(count)[:, None]
        counts = np.bincount(cells.ravel(), minlength=cells.size).astype(float)
    else:
        total = model.sizes[0]
        whole = max(round(total), 1)
        counts = rng.multinomial(whole, model.values[COUNTS].ravel() / total, count) * (total / whole)
    return model.with_values({COUNTS: counts.reshape(count, 1, model.rows)})


def _stream(solution: Solution, *key: int) -> np.random.Generator:
    return np.random.default_rng([solution.options.seed, 2, solution.options.streams[0], *key])


def refit(solution: Solution, batch: Model) -> Array:
    """The same method's estimate for each series of the batch, and NaN where it fails."""
    start = dict(zip(solution.model.names, solution.estimate.point.tolist(), strict=True))
    # A search that starts at a limit finds no slope there, and never comes back.
    options = replace(solution.options, start=None if solution.estimate.limits else start)
    options = replace(options, equal_widths=solution.estimate.diagnostics.get("equal_widths"))
    with np.errstate(all="ignore"):
        found = solution.estimator.refit(batch, options)
    points = found.columns["point"]
    return np.where((found.having("failed") | ~np.isfinite(points).all(1))[:, None], np.nan, points)


def _refits(solution: Solution, model: Model, count: int, stage: int) -> Array:
    step, parts = max(_CHUNK // model.rows, 1), []
    with task("Bootstrap", count) as advance:
        for first in range(0, count, step):
            size = min(step, count - first)
            parts.append(refit(solution, _draw(model, solution.estimate.point, size, _stream(solution, stage, first))))
            advance(size)
    return np.concatenate(parts)


def _deviations(solution: Solution, rows: int, stage: int) -> Array:
    """How far refits to `rows` observations fall from the truth of the population that they were drawn from."""
    model = solution.model
    weights = None if model.counts is None else model.values[COUNTS].ravel() / model.sizes[0]
    smaller = with_rows(model, np.sort(_stream(solution, stage).choice(model.rows, rows, p=weights)))
    truth = solution.estimate.point if _can_simulate(model) else refit(solution, smaller)
    return _refits(solution, smaller, RESAMPLES, stage) - truth


def _rescaled(solution: Solution) -> tuple[Array, str]:
    """The m-out-of-n bootstrap, with the rate of convergence measured as in Bertail, Politis and Romano (1999)."""
    large, small = _deviations(solution, _REDUCED_ROWS, 1), _deviations(solution, _REDUCED_ROWS // _SHRINK, 2)
    note = f"The bootstrap used resamples of {_REDUCED_ROWS:,} observations, rescaled to {solution.n:,.0f}"
    rate = np.full(large.shape[1], 0.5)
    if np.isfinite(large).any() and np.isfinite(small).any():
        wide, narrow = (np.diff(np.nanquantile(each, [0.1, 0.9], axis=0), axis=0)[0] for each in (small, large))
        with np.errstate(all="ignore"):
            measured = np.log(wide / narrow) / math.log(_SHRINK)
        # The measured rate has a standard error near 0.02.
        if (irregular := np.abs(measured - 0.5) > 0.08).any():
            rate = np.where(irregular, measured.clip(0, 1), rate)
            note += "; this estimate does not sharpen as the root of n, so its uncertainty is only a rough guide"
    return solution.estimate.point + large * (_REDUCED_ROWS / solution.n) ** rate, f"{note}."


def replicates(solution: Solution) -> Replicates:
    if "bootstrap" not in solution.memo:
        model, notes = _unfolded(solution.model), []
        if model.rows > 2 * _REDUCED_ROWS and has_independent_rows(model):
            points, note = _rescaled(solution)
            notes.append(note)
        else:
            points = _refits(solution, model, RESAMPLES, 0)
        points = points[np.isfinite(points).all(1)]
        failed = RESAMPLES - len(points)
        if failed > RESAMPLES / 2:
            notes.append(f"{failed:,} of {RESAMPLES:,} bootstrap refits failed, too many for it to give an answer.")
            points = np.full((2, points.shape[1]), np.nan)
        elif failed > _FEW_FAILURES * RESAMPLES:
            notes.append(f"{failed:,} of {RESAMPLES:,} bootstrap refits failed, so it understates the uncertainty.")
        solution.memo["bootstrap"] = Replicates(points, tuple(notes))
    return solution.memo["bootstrap"]
