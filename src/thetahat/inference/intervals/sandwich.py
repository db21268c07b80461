"""Standard errors that trust neither the model's variance, nor that the rows are independent or equally sampled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from thetahat.algebra.expr import ZERO, Expr
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, NotApplicableError, listing, unknown
from thetahat.estimators.methods.equations import SANDWICH, SATURATED, Equations, saturated_note
from thetahat.estimators.methods.row_moments import moments_of
from thetahat.inference.intervals.secants import is_smooth, smoothed_bread
from thetahat.inference.questions.covariates import on_rows, rows_stand_alone
from thetahat.inference.questions.expressions import coefficients
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.checks import some_rows
from thetahat.model.jacobian import sparse_jacobian, value_and_jacobian
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.precision.covariance import Covariance, dense, times

# The power of 1 less a row's leverage that divides its residual (MacKinnon and White 1985).
_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
_BLOCK = 2**20
_ONLY_USED = ". A saved fit, like one group of many, keeps only the columns that its model uses"
_REPAIRED = (
    "The two-way covariance was not positive definite, as happens with few clusters or with a coefficient for each. "
    "Its negative eigenvalues were set to zero, so the errors are rough; compare those clustered in one way."
)


class Sandwich(NamedTuple):
    """A covariance matrix, what to call it, and the degrees of freedom of its t intervals and of the fit's own."""

    covariance: Array
    name: str
    df: float | None
    residual_df: float | None
    notes: tuple[str, ...]


def _clusters(model: Model, columns: Sequence[str]) -> list[tuple[int, Array]]:
    """Return the codes of each set of columns, and its sign in the sum (Cameron, Gelbach and Miller 2011)."""
    if len(columns) > 2:
        raise ModelError(f"errors can be clustered in one or two ways, not by {listing(columns)}")
    for name in columns:
        if name not in model.table.names:
            raise DataError(unknown("column", name, model.table.names) + _ONLY_USED)
        if (absent := (codes := model.table.levels(name)[0]) < 0).any():
            raise DataError(some_rows(model.table, absent, f"of {name!r}", "missing") + ", so it has no cluster")
        if not np.ptp(codes):
            raise DataError(f"clustered errors need several clusters, but {name!r} has one")
    sets = ([model.table.levels(x)[0] for x in own] for k in (1, 2) for own in combinations(columns, k))
    return [
        (1, own[0]) if len(own) == 1 else (-1, np.unique(own[0] * (own[1].max() + 1) + own[1], return_inverse=True)[1])
        for own in sets
    ]


def _in_blocks(solution: Solution, term: Expr) -> Iterator[tuple[slice, Array]]:
    """Yield some rows, and the slopes of a term in them."""
    model = solution.model
    step = max(_BLOCK // model.dimension, 1) if rows_stand_alone([term]) else model.rows
    for rows in (slice(first, first + step) for first in range(0, model.rows, step)):
        yield rows, value_and_jacobian(term, model.structure.symbols, on_rows(model.at(solution.point), rows))[1][0]


def _solved(solution: Solution) -> tuple[Equations, Any]:
    equations = Equations(solution.model, solution.estimator.name == "least_squares", solution.options.ddof)
    return equations, equations.solved(solution.estimate.point[None])[1]


def _leverages(solution: Solution, bread: Array) -> tuple[Array, Array]:
    """Return each row's leverage, and the covariance that the model ascribes to the rows where that is 1."""
    model, found, unseen = solution.model, np.zeros(solution.model.rows), np.zeros_like(bread)
    if solution.estimate.diagnostics.get(SANDWICH):
        # Estimating equations correct their own residuals.
        equations, here = _solved(solution)
        return found, equations.by_model(here, SATURATED)[0]
    weights = model.values[COUNTS].ravel() if model.spec.source.weights else np.ones(model.rows)
    for line in moments_of(model.spec.observations, "a correction for leverage"):
        (variance,) = model.evaluate([line.cumulants[1] / line.seen], solution.point)
        precisions = weights / variance.ravel()
        for rows, slopes in _in_blocks(solution, line.cumulants[0]):
            moves = np.broadcast_to(bread @ slopes, (len(bread), len(found[rows])))
            own = (slopes * moves).sum(0) * precisions[rows]
            found[rows] += own
            full = own > SATURATED
            unseen += moves[:, full] * (weights * precisions)[rows][full] @ moves[:, full].T
    return found, unseen


def _of_many(scores: Any, bread: Covariance) -> Array:
    squares = (scores.T @ scores).tocsr()
    meat, every, step = np.empty(squares.shape), np.arange(len(bread)), max(_BLOCK // len(bread), 1)
    for first in range(0, len(bread), step):
        some = every[first : first + step]
        meat[some] = times(np.nan_to_num(bread[some[:, None], every]) @ squares, bread)
    return meat


def _squares(solution: Solution, bread: Covariance, power: float, codes: Array | None, leverages: Array) -> Array:
    """Return the sum of squares of the influences of the rows or clusters, which keeps more digits than the scores'."""
    from scipy import sparse

    model, estimate = solution.model, solution.estimate
    sizes = model.values.get(COUNTS, np.ones(model.rows)).ravel()
    # A frequency stands for so many independent rows, and a sampling weight for so many copies of one.
    sizes = sizes if model.spec.source.weights or codes is not None else np.sqrt(sizes)
    term = sum((pointwise_log_likelihood(model, each) for each in model.spec.observations), ZERO)
    sums = sparse.csc_array((sizes, (np.arange(model.rows) if codes is None else codes, np.arange(model.rows))))
    if estimate.diagnostics.get(SANDWICH):
        equations, here = _solved(solution)
        blocks = iter([(slice(None), equations.influences(here, power)[0])])
    elif model.large_factors() and rows_stand_alone([term]):
        return _of_many(sums @ sparse_jacobian(term, model.structure.symbols, model.at(solution.point)), bread)
    else:
        matrix, shrunk = np.nan_to_num(dense(bread)), coefficients(model)[:, None]
        # Leverage shrinks a residual, and so the scores of the coefficients. That of a scale does not vanish with it.
        factors, shrunk = np.where(leverages > SATURATED, 1, 1 - leverages) ** -power, shrunk | ~shrunk.any()
        blocks = ((rows, matrix @ (x * np.where(shrunk, factors[rows], 1))) for rows, x in _in_blocks(solution, term))
    if codes is None:
        return np.asarray(sum(x @ x.T for x in (each * sizes[rows] for rows, each in blocks)))
    totals = np.asarray(sum(sums[:, rows] @ each.T for rows, each in blocks))
    return np.asarray(totals.T @ totals * len(totals) / (len(totals) - 1))


def sandwich(solution: Solution, kind: str | None = None, clusters: Sequence[str] = ()) -> Sandwich:
    """Huber and White's covariance. By default it is HC0 for a likelihood, HC1 for least squares, HC3 for moments."""
    model, bread, earlier = solution.model, solution.estimate.covariance, solution.memo.get("sandwich")
    df = earlier.residual_df if earlier else solution.estimate.df
    scored = solution.estimator.target is not None or solution.estimator.interval == "wald"
    is_solved = bool(solution.estimate.diagnostics.get(SANDWICH))
    if bread is None or not (scored or is_solved) or model.structure.effects or solution.estimator.name == "reml":
        raise NotApplicableError(
            "robust standard errors need mle, map, or a regression's moments or least squares, with no random effects"
        )
    kind = kind or ("HC3" if is_solved and not clusters else "HC0" if df is None else "HC1")
    if kind not in _POWERS:
        raise ModelError(unknown("kind of robust errors:", kind, _POWERS))
    if clusters and _POWERS[kind]:
        raise ModelError(f"clustered errors are HC0 or HC1, not {kind}")
    ways: Sequence[tuple[int, Array | None]] = _clusters(model, clusters) or [(1, None)]
    power, leverages, unseen = _POWERS[kind], np.zeros(model.rows), np.zeros((1, 1))
    # Without a power the leverages serve only for a note, so they are left out where they are slow or undefined.
    if power or (not model.large_factors() and all(each.law.moments() for each in model.spec.observations)):
        with suppress(*[NotApplicableError] * (not power)), np.errstate(all="ignore"):
            leverages, unseen = _leverages(solution, np.nan_to_num(dense(bread)))
    notes = saturated_note(model, unseen.diagonal() > 1e-6 * bread.diagonal(), bool(power))
    bread = bread if is_smooth(solution, bread) else smoothed_bread(solution, bread)
    found = sum(
        (sign * _squares(solution, bread, power, codes, leverages) for sign, codes in ways), unseen * bool(power)
    )
    if kind == "HC1":
        found *= (solution.n - bool(clusters)) / (df or solution.n - max(coefficients(model).sum(), 1))
    if clusters[1:]:
        # A difference of matrices may have negative variances.
        scales = np.sqrt(np.abs(found.diagonal())) + (found.diagonal() == 0)
        values, axes = np.linalg.eigh(found / scales / scales[:, None])
        found = axes * values.clip(0) @ axes.T * scales * scales[:, None]
        notes += (_REPAIRED,) * bool(values[0] < -1e-8)
    held = np.isnan(bread.diagonal())
    found[held] = found[:, held] = np.nan
    if not clusters:
        return Sandwich(found, f"robust ({kind})", df, df, notes)
    counts = [len(model.table.levels(name)[1]) for name in clusters]
    named = listing(f"{name} ({count:,} clusters)" for name, count in zip(clusters, counts, strict=True))
    return Sandwich(found, f"clustered by {named}", min(counts) - 1, df, notes)


def with_sandwich(solution: Solution, robust: bool | str, clusters: Sequence[str]) -> Solution:
    """Return the solution with these errors behind every answer."""
    own = sandwich(solution, robust if isinstance(robust, str) else None, clusters)
    return replace(solution, estimate=replace(solution.estimate, df=own.df), memo={"sandwich": own})
