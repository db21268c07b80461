"""Detect separation (Albert and Anderson 1984): coefficients that rest only on rows predicted with certainty.

They have no finite best value. An optimiser may not notice, since rounding makes the level likelihood look like a top.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from thetahat.algebra.expr import SYMBOL, Expr, exp, leaves, logistic, ordered
from thetahat.arrays import Array
from thetahat.errors import listing
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.optimum.margins import margins_of
from thetahat.families.classes import Classes
from thetahat.model.bound import Model
from thetahat.model.jacobian import value_and_slopes
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.model.structure import Structure, under_link
from thetahat.solvers.triangle import triangular_factor
from thetahat.starts.information import idle_among_many, idle_places
from thetahat.starts.links import is_curved

# A row whose log-probability is this near zero is predicted with certainty: a hundred times the optimiser's tolerance.
_CERTAIN = 1e-6
_VAGUE = 3  # In logits. Separation leaves errors of hundreds.


def _unbounded(structure: Structure, by_row: list[Expr], elsewhere: list[Expr]) -> list[Expr]:
    held, found = (
        {*leaves([*elsewhere, *structure.effect_arguments], SYMBOL), *structure.roles},
        structure.domains(False),
    )
    return [s for s in leaves(by_row, SYMBOL) if s not in held and found[s].upper == np.inf == -found[s].lower]


@lru_cache(maxsize=256)
def _at_risk(structure: Structure) -> tuple[list[Expr], list[Expr]] | None:
    """Return the linked arguments that vary by row, and the unbounded parameters that enter nothing else."""
    (observation, *others), exprs = structure.observations, [expr for expr in structure.arguments if expr.varying]
    law, by_row = observation.law, [expr for expr in exprs if expr.axis]
    if others or structure.requirements or not by_row:
        return None
    if isinstance(law, Classes):
        contrasts = [expr for expr, _ in law.contrasts(observation.response.value)]
        return (contrasts, unknowns) if (unknowns := _unbounded(structure, contrasts, [])) else None
    if len(by_row) != 1 or not (law.discrete or observation.response.censored):
        return None
    if law.discrete and not any(part.op in (exp, logistic) for part in ordered(by_row)):
        return None
    unknowns = _unbounded(structure, by_row, [expr for expr in exprs if not expr.axis])
    return (by_row, unknowns) if unknowns else None


def _certain(model: Model, argument: Expr, points: Array) -> Array:
    """Mark where each argument leaves no doubt, with shape (series, arguments, rows)."""
    line = model.spec.observations[0]
    if isinstance(line.law, Classes):
        doubts = model.evaluate([doubt for _, doubt in line.law.contrasts(line.response.value)], points)
        return np.concatenate(np.broadcast_arrays(*doubts), 1) < np.log(_CERTAIN)
    certain = np.abs(model.evaluate([pointwise_log_likelihood(model, line)], points)[0]) < _CERTAIN
    # Under a log link a probability reaches 1 at finite coefficients, on an edge.
    if argument.op is exp and margins_of(model.spec) and line.law.discrete:
        certain &= model.evaluate([argument], points)[0] < 0.5
    return np.asarray(certain)


def _idle(model: Model, exprs: list[Expr], unknowns: list[Expr], point: Array, rows: Array) -> Array:
    """Return the parameters that these rows of each expression do not determine, in one series."""
    if model.large_factors():
        return idle_among_many(model, list(map(under_link, exprs)), unknowns, point, rows.ravel())
    slopes = [value_and_slopes(expr, unknowns, model.at(point))[1] for expr in exprs]
    parts = ([x[:, :, own] for x, own in zip(each, rows, strict=True)] for each in zip(*slopes, strict=True))
    factor = triangular_factor([np.concatenate(each, 2) if each[1:] else each[0] for each in parts])[0]
    return idle_places(model, factor, unknowns) if np.isfinite(factor).all() else np.arange(0)


def _may_be_separated(model: Model, estimate: Estimate, exprs: list[Expr], unknowns: list[Expr]) -> bool:
    """Whether a step of one standard error along every axis moves some row far. That is quicker than the full test."""
    if estimate.status != "ok" or not isinstance(estimate.covariance, np.ndarray):
        return True
    places, steps = model.places_of(unknowns), np.zeros((1, 1, model.dimension))
    variances, directions = np.linalg.eigh(estimate.covariance[places[:, None], places])
    steps[..., places] = directions @ np.sqrt(variances.clip(0))
    ends = model.evaluate(map(under_link, exprs), estimate.point + steps * np.array([[[0], [1]]]))
    return not all((np.ptp(each, axis=1) < _VAGUE).all() for each in ends)


def refuse_separation(model: Model, estimates: Estimates) -> None:
    if (risk := _at_risk(model.structure)) is None:
        return
    points, (exprs, unknowns) = estimates.columns["point"][:, None], risk
    has_classes = isinstance(model.spec.observations[0].law, Classes)
    if has_classes and model.series == 1 and not _may_be_separated(model, estimates[0], exprs, unknowns):
        return
    certain = _certain(model, exprs[0], points)
    for i in np.flatnonzero(certain.any((1, 2))).tolist():
        idle = _idle(model.select(np.array([i])), exprs, unknowns, points[[i]], ~certain[i])
        if names := [model.names[k] for k in idle]:
            course = f"{listing(names)} {'grow' if names[1:] else 'grows'} without limit"
            cause = f"what {listing(names)} {'multiply' if names[1:] else 'multiplies'}"
            if is_curved(exprs[0], unknowns):
                course, cause = f"the curve in {listing(names)} becomes a step", "that curve"
            outcome = f"predicts {certain[i].sum():,} of {model.rows:,} rows exactly"
            unknown = None if model.large_factors() else np.full((points.shape[2],) * 2, np.nan)
            estimates[i] = replace(estimates[i], notes=(), covariance=unknown).failing(
                f"no estimate exists: the likelihood keeps rising as {course}. The outcomes are separated by {cause}, "
                f"which {'rules out a class in some rows' if has_classes else outcome}; remove such a term, merge its "
                "level with another, or give it a prior"
            )
