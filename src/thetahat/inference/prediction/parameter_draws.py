"""Draws of the parameters that carry a point estimate's uncertainty into a prediction."""

from __future__ import annotations

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.answer import answer, choose_kind
from thetahat.inference.intervals.quantity import of_parameters
from thetahat.inference.solution import Solution
from thetahat.solvers.triangle import axes_of

_DRAWS = 4000  # As many as a default posterior has.
# The relative error of an sd on two degrees of freedom. A greater one shows that zero is near, and not that df are few.
_LEAST_SURE = 0.5
_LEVEL = 0.95
_FAR_TAIL = 0.005  # Well beyond the end of a 95% interval.


def generator(solution: Solution, *stream: int) -> np.random.Generator:
    """Return random numbers for a prediction. Like a point estimate itself, its predictions ignore the seed."""
    return np.random.default_rng([1 if solution.estimate.run is None else solution.options.seed, *stream])


def shrinks_scales(solution: Solution) -> bool:
    """Whether the method makes no allowance in its scales for the coefficients that it fitted."""
    return solution.estimate.df is None and solution.estimator.name in ("mle", "map")


def around_estimate(solution: Solution, places: Array, steps: Array) -> Array:
    """Return these parameters after `steps` from their normal approximation, which lie along the last axis.

    A scale takes the skew of √(n/χ²), to second order, which turns the normal tails of a prediction into Student's.
    """
    centre, is_scale = solution.estimate.point[places], uncertainty.in_role(solution.model, "scale")[places]
    se = np.sqrt(np.nan_to_num(uncertainty.limiting_covariance(solution).diagonal()[places]).clip(0))
    with np.errstate(all="ignore"):
        second_order = np.minimum(se / centre, _LEAST_SURE) ** 2 * (
            (steps / se) ** 2 + 2 + 3 * shrinks_scales(solution)
        )
    skew = np.where(is_scale & (se > 0) & (centre > 0), centre * second_order / 3, 0)
    return uncertainty.stepped(solution, places, steps + skew)


def mirrored_draws(solution: Solution, places: Array, rng: np.random.Generator) -> Array:
    """Posterior draws twice over, or draws from the Wald approximation and their mirror images."""
    if solution.draws is not None:
        return np.concatenate([solution.draws[:, :, places]] * 2, axis=1)
    axes = axes_of(uncertainty.limiting_covariance(solution)[places[:, None], places][None])
    steps = rng.standard_normal((_DRAWS, len(places))) @ axes
    return around_estimate(solution, places, np.concatenate([steps, -steps], axis=1))


def lift_zero_scales(solution: Solution, places: Array, draws: Array, rng: np.random.Generator) -> None:
    """Draw in place any scale that is estimated at zero, where it has no standard error but may well be positive.

    Its square is normal about zero, cut off there, and reaches the end of the profile interval.
    """
    model = solution.model
    is_zero = (uncertainty.with_limits(solution) == 0) & uncertainty.at_limit(solution)
    own = np.flatnonzero((is_zero & uncertainty.in_role(model, "scale"))[places])
    if not own.size or choose_kind(solution, None) != "profile":
        return
    if (key := ("ends of zero scales", *places[own].tolist())) not in solution.memo:
        scales = of_parameters(model, solution.estimator.uses_priors, places[own])
        solution.memo[key] = answer(model, [solution], scales, _LEVEL, "profile", quick=True).upper[0]
    scores = rng.standard_normal((draws.shape[1] // 2, len(own))).clip(0) / special.ndtri((1 + _LEVEL) / 2)
    draws[0][:, own] += np.nan_to_num(solution.memo[key], posinf=0) * np.tile(np.sqrt(scores), (2, 1))


@np.errstate(all="ignore")
def steady_spread(values: Array, central: Array) -> Array:
    """Return the sd down the rows of `values`, whose far tails count as those of the values at the estimate do.

    Under a log link, the few draws with the greatest group sd would otherwise make up all of it.
    """
    ends = [_FAR_TAIL, 1 - _FAR_TAIL]
    inner, own = (x.clip(*np.quantile(x, ends, axis=0, method="nearest")).var(0) for x in (values, central))
    found = np.sqrt(inner + np.maximum(central.var(0) - own, 0))
    return np.where(np.isinf(values).any(0) | np.isinf(central).any(0), np.inf, found)
