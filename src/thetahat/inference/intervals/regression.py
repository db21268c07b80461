"""The measures of fit under a regression table."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.axes import split_factor
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE, SYMBOL, Expr, leaves, substitute, symbol
from thetahat.algebra.invert import solve
from thetahat.families.base import Family, Law
from thetahat.families.measured import Measured
from thetahat.inference.intervals.quantity import used_by
from thetahat.inference.questions.covariates import on_rows, rows_stand_alone
from thetahat.inference.questions.expressions import coefficients
from thetahat.inference.questions.fitted import arguments_of
from thetahat.inference.smooths import smooths_of
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS
from thetahat.model.data.inputs import ROWS
from thetahat.model.jacobian import linear_in, sparse_jacobian, value_and_jacobian
from thetahat.solvers.dependence import dependent_columns
from thetahat.solvers.triangle import solve_linear

_DRIVER, _MEAN = symbol("argument that sets the mean", ROWS), symbol("mean of the row", ROWS)


def _passes_through_origin(solution: Solution, mean: Expr) -> bool:
    """Whether the mean is linear and has no intercept, however that is spelled. Then R² is measured from zero."""
    model, unknowns = solution.model, leaves([mean], SYMBOL)
    if not unknowns or len(linear_in(mean, unknowns)) < len(unknowns) or not rows_stand_alone([mean]):
        return False
    if model.large_factors():
        from scipy import sparse

        design = sparse_jacobian(mean, unknowns, model.at(solution.point))
        return not dependent_columns(sparse.hstack([design, sparse.csc_array(np.ones((model.rows, 1)))], "csc"))[-1]
    rows = np.linspace(0, model.rows - 1, min(model.rows, 1000 + 2 * len(model.names))).astype(int)
    jacobian = value_and_jacobian(mean, unknowns, on_rows(model.at(solution.point), rows))[1]
    return bool(solve_linear(jacobian, np.ones((1, jacobian.shape[2])))[1][0] > 1e-12 * len(rows))


def _of_squares(solution: Solution, y: Expr, df: float) -> dict[str, float]:
    """Return R² and the other measures of fit for normal errors, with rows weighted by any known variance."""
    model = solution.model
    mean, sd = (expr for _, expr in model.spec.observations[0].law.slots())
    known = sd if not sd.varying else split_factor(sd)[1]
    observed, fitted, error = np.broadcast_arrays(*model.evaluate([y, mean, known], solution.point))
    weights = model.values.get(COUNTS, 1.0) / error**2
    # A row that only carries a dose has no weight, and may have no finite mean.
    fitted = np.where(weights > 0, fitted, 0)
    squares, through_origin = float((weights * (observed - fitted) ** 2).sum()), _passes_through_origin(solution, mean)
    total = float((weights * (observed - (0 if through_origin else np.average(observed, weights=weights))) ** 2).sum())
    found = {}
    if total > 0:
        found["r_squared"] = 1 - squares / total
    if total > 0 and df > 0:
        found["adj_r_squared"] = 1 - squares / total * (solution.n - (not through_origin)) / df
    if not sd.varying and df > 0:
        found["chi2_per_df"] = squares / df
    return found | ({} if known.varying else {"deviance": squares})


def _of_distances(solution: Solution, y: Expr, law: Law | None, df: float) -> dict[str, float]:
    """Return χ² per degree of freedom, for known errors that are correlated, or are in the covariates too."""
    model = solution.model
    if law is None or df <= 0 or model.spec.observations[0].population.slots()[1][1].varying:
        return {}
    (distances,) = model.evaluate([(y - law.slots()[0][1]) / law.slots()[1][1]], solution.point)
    return {"chi2_per_df": float((distances**2 * model.values.get(COUNTS, 1.0)).sum()) / df}


def _deviance(solution: Solution, law: Family, y: Expr) -> dict[str, float]:
    """Twice the log-likelihood lost against a model whose mean is each row's own value, at a dispersion of one."""
    driving = [i for i, (_, expr) in enumerate(law.slots()) if expr.varying and expr.axis]
    if len(driving) != 1 or not law.moments():
        return {}

    def log_density(mean: Expr, unit_dispersion: bool) -> Expr | None:
        others = [ONE if unit_dispersion and a.role != "known" else expr for a, expr in law.slots()]
        free = type(law)(*others[: driving[0]], _DRIVER, *others[driving[0] + 1 :])
        driver = solve(free.moments()[0], _DRIVER, mean)
        return None if driver is None else substitute([free.log_density(y)], {_DRIVER: driver})[0]

    mean, model = law.moments()[0], solution.model
    best, fitted = (log_density(each, not law.discrete) for each in (y, mean))
    general = log_density(_MEAN, False)
    if best is None or fitted is None or general is None:
        return {}
    values = model.at(solution.point)
    if not law.discrete:
        # Only an exponential family has a deviance, and its score is linear in the response.
        score = substitute([derivative(general, _MEAN)], {_MEAN: mean})[0]
        whole, half = evaluate_all([score, substitute([score], {y: (y + mean) / 2})[0]], values)
        if not np.abs(whole - 2 * half).max() < 1e-6 * np.abs(whole).max():
            return {}
    total = 2 * float((evaluate(best - fitted, values) * values.get(COUNTS, 1.0)).sum())
    return {"deviance": total} if np.isfinite(total) else {}


def _spent(solution: Solution) -> float:
    """Count the coefficients and the smooths of the mean. Those of the spread alone take no degree of freedom."""
    model, line = solution.model, solution.model.spec.observations[0]
    law = line.population
    means = [law.slots()[0][1]] if law.normalised(line.response.value) is not None else law.moments()[:1]
    if means and not means[0].axis:
        return int(means[0].varying)
    symbols = leaves(means or arguments_of(law), SYMBOL)
    if means and sum(bool(expr.axis and expr.varying) for _, expr in law.slots()) > 1:
        # A shape may cancel from the formula of the mean, as a gamma's does if its scale is the mean over the shape.
        values = model.at(solution.point)
        mean, *moved = (evaluate(means[0], values | x) for x in ({}, *({s: 1.01 * values[s] + 1e-6} for s in symbols)))
        symbols = [s for s, x in zip(symbols, moved, strict=True) if not np.allclose(x, mean, 1e-13, 0)]
    uses = used_by(model, symbols)
    curves = (each.curved_edf for each in smooths_of(solution) if uses[each.places].any())
    return int((coefficients(model) & uses).sum()) + sum(curves)


def statistics(solution: Solution) -> dict[str, float]:
    """Return those of r_squared, adj_r_squared, chi2_per_df, deviance and df_residual that apply, and each edf."""
    spec, smooths = solution.model.spec, smooths_of(solution)
    observation, edfs = spec.observations[0], {f"edf {each.smooth.label}": each.edf for each in smooths}
    if (
        not (smooths or coefficients(solution.model).any())
        or len(spec.observations) > 1
        or spec.structure.effects[len(smooths) :]
        or observation.response.censored
        or spec.discrete
        or observation.joint
        or spec.classes
    ):
        return edfs
    if "statistics" not in solution.memo:
        law, y, df = observation.law, observation.response.value, solution.n - _spent(solution)
        if isinstance(law, Measured):
            residual, errors = law.linearised(y) or (y, None)
            found = _of_distances(solution, residual, errors, df)
        elif observation.marginal:
            found = _of_distances(solution, y, law, df)
        elif (normal := law.normalised(y)) is not None:
            found = _of_squares(solution, normal, df)
        else:
            found = _deviance(solution, law, y) if isinstance(law, Family) else {}
        solution.memo["statistics"] = found | {"df_residual": df}
    return {**solution.memo["statistics"], **edfs}
