"""What a regression table adds: measures of fit, and standard errors that do not trust the model's variance."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.axes import split_factor
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, leaves, substitute, symbol
from thetahat.algebra.invert import solve
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.methods.equations import SANDWICH
from thetahat.families.base import Family, Law
from thetahat.families.measured import Measured
from thetahat.inference.questions.covariates import on_rows, rows_stand_alone
from thetahat.inference.questions.expressions import coefficients
from thetahat.inference.smooths import smooths_of
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS
from thetahat.model.data.inputs import ROWS
from thetahat.model.jacobian import linear_in, sparse_jacobian, value_and_jacobian
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.precision.covariance import Covariance, dense, times
from thetahat.solvers.dependence import dependent_columns
from thetahat.solvers.triangle import solve_linear

_BLOCK = 2**20
_DRIVER, _MEAN = symbol("argument that sets the mean", ROWS), symbol("mean of the row", ROWS)


def _of_few(solution: Solution, term: Expr, covariance: Covariance) -> Array:
    """Return the sum of squares of the rows' influences, which keeps more digits than that of their scores."""
    model, bread = solution.model, np.nan_to_num(dense(covariance))
    values, meat = model.at(solution.point), np.zeros_like(bread)
    step = max(_BLOCK // len(bread), 1) if rows_stand_alone([term]) else model.rows
    for first in range(0, model.rows, step):
        some = on_rows(values, slice(first, first + step))
        influence = bread @ value_and_jacobian(term, model.structure.symbols, some)[1][0]
        meat += (influence * some[COUNTS][0] if model.counts else influence) @ influence.T
    return meat


def _of_many(solution: Solution, term: Expr, bread: Covariance) -> Array:
    model = solution.model
    scores = sparse_jacobian(term, model.structure.symbols, model.at(solution.point))
    squares = (scores.T @ (scores * model.values[COUNTS][0].T if model.counts else scores)).tocsr()
    meat, every, step = np.empty(squares.shape), np.arange(len(bread)), max(_BLOCK // len(bread), 1)
    for first in range(0, len(bread), step):
        some = every[first : first + step]
        meat[some] = times(np.nan_to_num(bread[some[:, None], every]) @ squares, bread)
    return meat


def sandwich(solution: Solution) -> tuple[Array, str]:
    """Huber and White's covariance, and its usual name: HC1 for least squares, and HC0 for a likelihood."""
    model, bread, df = solution.model, solution.estimate.covariance, solution.estimate.df
    if solution.estimate.diagnostics.get(SANDWICH) and isinstance(bread, np.ndarray):
        return bread, "HC3"
    scored = solution.estimator.target is not None or (solution.estimator.interval == "wald" and bread is not None)
    if bread is None or not scored or model.structure.effects or solution.estimator.name == "reml":
        raise NotApplicableError(
            "robust standard errors need mle, map or the least squares of a regression, with no random effects"
        )
    term = sum((pointwise_log_likelihood(model, each) for each in model.spec.observations), ZERO)
    meat = (_of_many if model.large_factors() and rows_stand_alone([term]) else _of_few)(solution, term, bread)
    held = np.isnan(bread.diagonal())
    meat[held] = meat[:, held] = np.nan
    return (meat, "HC0") if df is None else (meat * solution.n / df, "HC1")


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


def statistics(solution: Solution) -> dict[str, float]:
    """Return those of r_squared, adj_r_squared, chi2_per_df, deviance and df_residual that apply, and each edf."""
    spec, smooths = solution.model.spec, smooths_of(solution)
    count = int(coefficients(solution.model).sum()) + sum(each.curved_edf for each in smooths)
    observation, edfs = spec.observations[0], {f"edf {each.smooth.label}": each.edf for each in smooths}
    if (
        not count
        or len(spec.observations) > 1
        or spec.structure.effects[len(smooths) :]
        or observation.response.censored
        or spec.discrete
        or observation.joint
        or spec.classes
    ):
        return edfs
    if "statistics" not in solution.memo:
        law, y, df = observation.law, observation.response.value, solution.n - count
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
