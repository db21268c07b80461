"""A residual for each row. Quantile residuals (Dunn and Smyth 1996) are standard normal under any family that fits."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri_exp

from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, absolute, where
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, unknown
from thetahat.families import support
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.fitted import Fitted, direction_of, require_numbers
from thetahat.inference.questions.lines import choose_line
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.observation import Observation

KINDS = ("quantile", "response", "pearson")


def quantile_residuals(solution: Solution, line: Observation, rows: Array) -> Array:
    """A count or a censored value gets a random place within its jump, which follows from the fit's seed."""
    law, side = line.law, line.response
    lower, upper = side.lower, side.upper
    if side.censored:
        lower = where(absolute(lower) < INFINITY, lower, MINUS_INFINITY)
        upper = where(absolute(upper) < INFINITY, upper, INFINITY)
    before = support.just_below(law, lower)
    if side.event is not None:
        before = where(lower < upper, lower, before)
    tails = [tail(law, end) for tail in (support.log_cdf, support.log_sf) for end in (before, upper)]
    found = solution.model.evaluate(tails, solution.point)
    below, through, beyond_lower, beyond = (each[0, 0, rows] for each in found)
    if law.discrete or law.atom_at_zero or side.censored:
        share = np.random.default_rng([solution.options.seed, 7]).uniform(1e-12, 1, len(rows))
        through = np.logaddexp(np.log1p(-share) + below, np.log(share) + through)
        beyond = np.logaddexp(np.log1p(-share) + beyond_lower, np.log(share) + beyond)
    return np.where(through < beyond, 1, -1) * ndtri_exp(np.minimum(through, beyond))


def counted(model: Model, line: Observation) -> Array:
    """Mark the rows that count for a line. The first of a series may only be conditioned on."""
    return np.asarray(model.column(line.seen * (model.counts or 1))[0] > 0)


def _from_mean(solution: Solution, line: Observation, is_scaled: bool) -> Array:
    require_numbers(model := solution.model, line, "a distance from the mean")
    fitted = Fitted(model, line, model.values, direction_of(model, line))
    lower, upper = (model.column(end) for end in (line.response.lower, line.response.upper))
    mean = fitted.mean(X, line.law, fitted.values(solution.point))
    found = np.where(lower == upper, fitted.in_column(lower), np.nan) - np.where(np.isinf(mean), np.nan, mean)
    if is_scaled:
        found = found / np.sqrt(fitted.variance(Concrete.of(line.law, fitted.values(solution.point)), mean))
    return np.asarray(found).ravel()


@np.errstate(all="ignore")
def residuals(solution: Solution, kind: str, response: str | None) -> Array:
    """Return them in the model's order of rows, with NaN where a row has none."""
    if kind not in KINDS:
        raise ModelError(unknown("kind of residual:", kind, KINDS))
    model = solution.model
    line = choose_line(model.spec.observations, response)
    if kind == "quantile" and not line.law.has_tails:
        raise NotApplicableError(f"{line.law.name}(...) has no distribution function, which quantile residuals need")
    if kind == "quantile":
        found = quantile_residuals(solution, line, np.arange(model.rows)) * (direction_of(model, line) or 1)
    else:
        found = _from_mean(solution, line, kind == "pearson")
    return np.where(counted(model, line) if model.dependence.depth else model.column(line.seen)[0] > 0, found, np.nan)
