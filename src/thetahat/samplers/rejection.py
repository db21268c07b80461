"""Rejection sampling: a draw from an envelope g is kept with probability f/(c·g), so the draws are independent.

They are exact if f/g never exceeds c. That bound is found by search, and then checked at every point evaluated.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat import progress
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.arrays import Array
from thetahat.errors import FitError, ModelError, listing
from thetahat.families import numeric, support
from thetahat.families.base import Law
from thetahat.messages import message
from thetahat.optimize.annealing import anneal
from thetahat.samplers.base import Chains, Plan, key_from
from thetahat.samplers.importance import log_densities, log_mean_exp
from thetahat.samplers.modes import find_modes
from thetahat.samplers.proposal import PROPOSED, moves_of
from thetahat.samplers.t_mixture import Tails, TMixture
from thetahat.target.base import MOST_CURVED, Posterior

_USE_AUTO = message("{sampler}", sampler="auto")
# These are judgements. A closer fit and a longer search raise the acceptance rate and the safety of c, and cost time.
_PILOTS, _PILOT_DRAWS, _PILOT_WIDE_SHARE, _WIDE_SHARE = 3, 2000, 0.5, 0.2
_SEARCH_CHAINS, _SEARCH_TEMPERATURES = 16, np.geomspace(0.1, 1e-3, 100)[:, None, None]
# In log units: what the bound adds to the highest ratio found, and how far below the mode the search goes.
_MARGIN, _DEPTH = 0.05, 25
# The lowest acceptance rate worth running, and the rows that a rate below 1% may cost.
_LOWEST_RATE, _MOST_ROWS = 1e-4, 2e10
_ROWS_A_BATCH = 2e7


class _Fitted:
    """The default envelope: a t at each mode, refitted to pilot draws, with a wide copy that has Cauchy tails."""

    def __init__(self, target: Posterior, rng: np.random.Generator) -> None:
        modes = find_modes(target)
        if not modes.smooth[0]:
            # The curvature at a support boundary says nothing of the spread.
            modes = replace(modes, factor=np.broadcast_to(np.diag(target.proposer.spread[0]), modes.factor.shape))
        tails = Tails(max(5, 2 * target.dimension), 1, 2)
        self._mixture = TMixture.along(modes.centre, modes.factor, modes.weight, tails)
        for _ in range(_PILOTS):
            points = self._mixture.draw([key_from(rng)], _PILOT_DRAWS, _PILOT_WIDE_SHARE)
            log_weights = log_densities(target, points) - self._mixture.log_density(points, _PILOT_WIDE_SHARE)
            weights = np.exp(log_weights - log_mean_exp(log_weights)) / _PILOT_DRAWS
            if np.isfinite(weights).all():
                self._mixture = self._mixture.refitted(points, weights, target.dimension**2)

    def draw(self, rng: np.random.Generator, count: int, wide_share: float = _WIDE_SHARE) -> Array:
        return self._mixture.draw([key_from(rng)], count, wide_share).swapaxes(1, 2)

    def log_density(self, points: Array) -> Array:
        return self._mixture.log_density(points.swapaxes(1, 2), _WIDE_SHARE)


class _Given:
    """The user's independent families, on the natural scale."""

    def __init__(self, target: Posterior, proposal: Any) -> None:
        self._coordinates, self._laws = target.coordinates, []
        for name, move in zip(target.names, moves_of(proposal, target.names), strict=True):
            if not isinstance(move, Law) or leaves([move.log_density(PROPOSED)], SYMBOL):
                raise ModelError(
                    f"rejection needs a fixed family as the proposal for {name}, such as 'student_t(3, 0, 2)'; "
                    "steps, functions and 'current' are for metropolis and componentwise"
                )
            self._laws.append(move)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        natural = np.stack([numeric.draw(law, rng, (1, count), {}) for law in self._laws], axis=2)
        return self._coordinates.unconstrained(natural)

    def log_density(self, points: Array) -> Array:
        natural, total = self._coordinates.natural(points), self._coordinates.log_jacobian(points)
        for i, law in enumerate(self._laws):
            total = total + evaluate(support.log_density(law, PROPOSED), {PROPOSED: natural[:, :, i]})
        return total


# Either draws the target's points, of shape (1, points, dimension), and gives their log-density.
Envelope = _Fitted | _Given


def _log_densities(target: Posterior, points: Array) -> Array:
    """Evaluate the target, but not at a draw beyond a parameter's range, which has no coordinate."""
    inside, log_p = np.isfinite(points).all(2), np.full(points.shape[:2], -np.inf)
    if inside.any():
        log_p[inside] = target.log_density(points[inside][None])[0]
    return log_p


def _log_ratios(target: Posterior, envelope: Envelope, points: Array, floor: float = -math.inf) -> Array:
    log_p = _log_densities(target, points)
    return np.where(log_p > floor, log_p - envelope.log_density(points), -np.inf)


def _place(target: Posterior, point: Array) -> str:
    natural = target.coordinates.natural(point[None, None])[0, 0]
    return listing(f"{name} = {value:.4g}" for name, value in zip(target.names, natural, strict=True))


def _highest(ratio: Callable[[Array], Array], points: Array, reach: Array, plan: Plan) -> tuple[Array, float]:
    """Maximise f/g by annealing from the best of the points, and from others at every rank in case of another mode."""
    ratios = ratio(points)[0]
    ranks = np.geomspace(1, max(int((ratios > -np.inf).sum()), 1), _SEARCH_CHAINS).astype(int) - 1
    best, log_p = anneal(ratio, points[:, np.argsort(-ratios)[ranks]], reach, _SEARCH_TEMPERATURES, plan.rng(2))
    return best[0, log_p.argmax()], float(log_p.max())


def _bound(target: Posterior, envelope: Envelope, fitted: _Fitted, plan: Plan) -> tuple[float, float]:
    """Return the log of c, and about the share of draws that it will accept."""
    rng = plan.rng(1)
    own, wide = envelope.draw(rng, _PILOT_DRAWS), fitted.draw(rng, _PILOT_DRAWS, _PILOT_WIDE_SHARE)
    floor = _log_densities(target, wide).max() - _DEPTH - 1.5 * target.dimension
    reach = 3 * np.subtract(*np.quantile(wide[0], [0.75, 0.25], axis=0))
    ratio = partial(_log_ratios, target, envelope, floor=floor)
    point, highest = _highest(ratio, np.concatenate([own, wide], axis=1), reach, plan)
    if highest == math.inf:
        raise FitError(f"the proposal never reaches {_place(target, point)}, where the posterior has mass; widen it")
    rate = float(np.nan_to_num(np.exp(log_mean_exp(_log_ratios(target, envelope, own)[0]) - highest - _MARGIN)))
    if rate < np.clip(plan.chains * plan.draws * target.cost / _MOST_ROWS, _LOWEST_RATE, 0.01):
        share = f"about {rate:.1g} of its draws" if rate > 1e-12 else "next to none of its draws"
        advice = "Use" if envelope is fitted else "Give a closer proposal with heavier tails, or use"
        raise FitError(
            f"rejection would accept {share}: the envelope fits worst near {_place(target, point)}. {advice} "
            + _USE_AUTO
        )
    return highest + _MARGIN, rate


def sample(target: Posterior, plan: Plan) -> Chains:
    """Draw exactly, with no start and no warm-up. The chains are parts of one stream."""
    if target.dimension > MOST_CURVED:
        raise FitError(f"rejection would accept next to nothing with {target.dimension} parameters; use " + _USE_AUTO)
    given = None if plan.proposal is None else _Given(target, plan.proposal)
    total, rng = plan.chains * plan.draws, plan.rng(3)
    kept, count, tried = [], 0, 0
    with np.errstate(all="ignore"):
        fitted = _Fitted(target, plan.rng(0))
        envelope = given or fitted
        bound, rate = _bound(target, envelope, fitted, plan)
        most = max(_ROWS_A_BATCH // (target.cost + 100 * target.dimension), 16)
        with progress.task("Sampling", total) as advance:
            while count < total:
                points = envelope.draw(rng, int(min(1.05 * (total - count) / rate + 50, most)))
                excess = _log_ratios(target, envelope, points)[0] - bound
                if excess.max() > 0:
                    place = _place(target, points[0, excess.argmax()])
                    raise FitError(
                        f"the envelope's bound is violated at {place}, by a factor "
                        f"of {np.exp(excess.max()):.3g}, so the draws would not be exact; use " + _USE_AUTO
                    )
                kept.append(points[0, excess + rng.standard_exponential(len(excess)) > 0])
                count, tried = count + len(kept[-1]), tried + len(excess)
                advance(len(kept[-1]))
    draws = np.concatenate(kept)[:total].reshape(plan.chains, plan.draws, -1)
    details = {"proposal": "given" if given else "fitted", "evaluations": tried}
    return Chains("rejection", draws, draws[:, :0], count / tried, details=details)
