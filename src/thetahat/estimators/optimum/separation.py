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
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.optimum.margins import margins_of
from thetahat.model.bound import Model
from thetahat.model.jacobian import value_and_slopes
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.model.structure import Structure, under_link
from thetahat.solvers.triangle import triangular_factor
from thetahat.starts.information import idle_among_many, idle_places
from thetahat.starts.links import is_curved

# A row whose log-probability is this near zero is predicted with certainty: a hundred times the optimiser's tolerance.
_CERTAIN = 1e-6


@lru_cache(maxsize=256)
def _at_risk(structure: Structure) -> tuple[Expr, list[Expr]] | None:
    """Return the one linked argument that varies by row, and the unbounded parameters that enter nothing else."""
    (observation, *others), found = structure.observations, structure.domains(False)
    exprs = [expr for expr in structure.arguments if expr.varying]
    by_row = [expr for expr in exprs if expr.axis]
    if others or len(by_row) != 1 or not (observation.law.discrete or observation.response.censored):
        return None
    if observation.law.discrete and not any(part.op in (exp, logistic) for part in ordered(by_row)):
        return None
    elsewhere = [*(expr for expr in exprs if not expr.axis), *structure.effect_arguments]
    held = {*leaves(elsewhere, SYMBOL), *structure.roles}
    unknowns = [s for s in leaves(by_row, SYMBOL) if s not in held and found[s].upper == np.inf == -found[s].lower]
    return (by_row[0], unknowns) if unknowns and not structure.requirements else None


def _idle(model: Model, expr: Expr, unknowns: list[Expr], point: Array, rows: Array) -> Array:
    """Return the parameters that these rows of one series do not determine."""
    if model.large_factors():
        return idle_among_many(model, [under_link(expr)], unknowns, point, rows)
    factor = triangular_factor([part[:, :, rows] for part in value_and_slopes(expr, unknowns, model.at(point))[1]])[0]
    return idle_places(model, factor, unknowns) if np.isfinite(factor).all() else np.arange(0)


def refuse_separation(model: Model, estimates: Estimates) -> None:
    risk = _at_risk(model.structure)
    if risk is None:
        return
    points = estimates.columns["point"][:, None]
    (terms,) = model.evaluate([pointwise_log_likelihood(model, model.spec.observations[0])], points)
    certain = np.abs(terms) < _CERTAIN
    # Under a log link a probability reaches 1 at finite coefficients, on an edge.
    if risk[0].op is exp and margins_of(model.spec) and model.spec.observations[0].law.discrete:
        certain &= model.evaluate([risk[0]], points)[0] < 0.5
    for i in np.flatnonzero(certain.any((1, 2))).tolist():
        idle = _idle(model.select(np.array([i])), *risk, points[[i]], ~certain[i, 0])
        if names := [model.names[k] for k in idle]:
            course = f"{listing(names)} {'grow' if names[1:] else 'grows'} without limit"
            cause = f"what {listing(names)} {'multiply' if names[1:] else 'multiplies'}"
            if is_curved(*risk):
                course, cause = f"the curve in {listing(names)} becomes a step", "that curve"
            unknown = None if model.large_factors() else np.full((points.shape[2],) * 2, np.nan)
            estimates[i] = replace(estimates[i], notes=(), covariance=unknown).failing(
                f"no estimate exists: the likelihood keeps rising as {course}. The outcomes are separated by {cause}, "
                f"which predicts {certain[i].sum():,} of {model.rows:,} rows exactly; remove such a term, merge its "
                "level with another, or give it a prior"
            )
