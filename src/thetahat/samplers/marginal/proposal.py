"""Fit a proposal to an expensive marginal density, adding a component wherever it falls short (Raftery and Bao 2010).

The posterior of some scales often has a long thin arm, along which one of them vanishes and another takes its place.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import logsumexp

from thetahat.arrays import Array
from thetahat.samplers.base import key_from
from thetahat.samplers.importance import log_densities, log_mean_exp
from thetahat.samplers.independence.pilot import recipe_for, truncated_weights
from thetahat.samplers.modes import Modes
from thetahat.samplers.t_mixture import TMixture
from thetahat.target.base import Posterior

# These are judgements, which trade time against fit.
_PILOT_DRAWS, _PILOT_WIDE_SHARE, _ROUNDS, _EM_STEPS = 500, 0.3, 5, 5
_CLOSE = 3.5  # The ratio of the target to the proposal that is not worth another round.
_MOST_COMPONENTS, _MOST_DIMENSIONS = 10, 10
_LATER_TEMPERING = 0.9  # The first fits are to a lower power of the target, which hides a spike.
_ARM = 8  # The first pilots reach this many times further along each axis in turn.


def _joined(mixture: TMixture, centres: Array, factors: Array, share: float) -> TMixture:
    weights = np.append((1 - share) * mixture.weight, np.full(len(centres), share / len(centres)))[None]
    centres, factors = np.hstack([mixture.centre, centres[None]]), np.hstack([mixture.factor, factors[None]])
    return TMixture.along(centres, factors, weights, mixture.tails)


class Proposal:
    """A `mixture`, with all the points that were drawn from it or from earlier ones, and their heights."""

    def __init__(self, modes: Modes, rng: np.random.Generator) -> None:
        self._recipe, self._rng = recipe_for(dimension := modes.centre.shape[2]), rng
        self.mixture = TMixture.along(modes.centre, modes.factor, modes.weight, self._recipe.tails)
        self._points, self._log_p = np.empty((1, dimension, 0)), np.empty(0)
        self._sources: list[tuple[TMixture, float, int]] = []

    def draw(self, count: int) -> Array:
        return self.mixture.draw([key_from(self._rng)], count, self._recipe.wide_share)[0].T.copy()

    def log_density(self, points: Array) -> Array:
        return np.asarray(self.mixture.log_density(points.T[None], self._recipe.wide_share)[0])

    def add(self, points: Array, log_p: Array, source: tuple[TMixture, float] | None = None) -> None:
        """Keep points that were drawn from the mixture, or from another `source` with its share of wide copies."""
        self._sources.append((*(source or (self.mixture, self._recipe.wide_share)), len(points)))
        self._points = np.concatenate([self._points, points.T[None]], 2)
        self._log_p = np.append(self._log_p, np.fmax(log_p, -np.inf))
        each = [x.log_density(self._points, wide)[0] + math.log(count) for x, wide, count in self._sources]
        self._log_q = logsumexp(each, 0) - math.log(len(self._log_p))

    def _pilot(self, target: Posterior, mixture: TMixture) -> None:
        points = mixture.draw([key_from(self._rng)], _PILOT_DRAWS, _PILOT_WIDE_SHARE)
        self.add(points[0].T, log_densities(target, points)[0], (mixture, _PILOT_WIDE_SHARE))

    def _fitted(self, mixture: TMixture, log_p: Array) -> TMixture:
        weights = truncated_weights((log_p - self._log_q)[None])[0]
        for _ in range(_EM_STEPS):
            mixture = mixture.refitted(self._points, weights, self._recipe.pseudo_draws)
        return mixture

    def _fit(self, tempering: float) -> None:
        self.mixture = self._fitted(self.mixture, tempering * self._log_p)

    def _add_component(self) -> None:
        """Fit one to the points where the ratio is nearly at its worst, which may be an arm or a spike."""
        ratios, tails = self._log_ratios(), self.mixture.tails
        new = TMixture.along(self._points.mT[:, [ratios.argmax()]], self.frame()[1][None, None], np.ones((1, 1)), tails)
        new = self._fitted(new, np.where(ratios > ratios.max() - 1, self._log_p, -np.inf))
        self.mixture = _joined(self.mixture, new.centre[0], new.factor[0], 0.1)

    def begin(self, target: Posterior) -> None:
        self._pilot(target, self.mixture)
        self._fit(self._recipe.tempering)
        centre, factor = self.frame()
        arms = factor * (1 + (_ARM - 1) * np.eye(len(centre))[:, :, None])
        self._pilot(target, _joined(self.mixture, np.tile(centre, (len(centre), 1)), arms, 0.7))
        self._fit(self._recipe.tempering)
        self._pilot(target, self.mixture)
        self.improve(target)

    def improve(self, target: Posterior) -> None:
        """Add components until a fresh pilot shows no large ratio."""
        for _ in range(_ROUNDS):
            if self.ratio < _CLOSE:
                return
            if self.mixture.weight.size < _MOST_COMPONENTS and target.dimension <= _MOST_DIMENSIONS:
                self._add_component()
            self._fit(max(self._recipe.tempering, _LATER_TEMPERING))
            self._pilot(target, self.mixture)

    def _log_ratios(self) -> Array:
        return self._log_p - self.log_density(self._points[0].T)

    @property
    def ratio(self) -> float:
        """The largest seen of the normalised target over the mixture."""
        return math.exp(min(self._log_ratios().max() - log_mean_exp(self._log_p - self._log_q), 700))

    def starts(self, count: int) -> Array:
        """Return some of the points, drawn by their weights."""
        weights = np.exp(self._log_p - self._log_q - (self._log_p - self._log_q).max())
        return self._points[0].T[self._rng.choice(len(weights), count, p=weights / weights.sum())]

    def refit(self, points: Array) -> None:
        """Move it towards some draws of the true density."""
        weights = np.full((1, len(points)), 1 / len(points))
        self.mixture = self.mixture.refitted(points.T[None], weights, 10 * self._recipe.pseudo_draws)

    def frame(self) -> tuple[Array, Array]:
        """Return the mean and a factor of the covariance, but for the components' heavy tails."""
        (centres,), (factors,), (weights,) = self.mixture.centre, self.mixture.factor, self.mixture.weight
        rows = np.concatenate([factors.mT, (centres - weights @ centres)[:, None]], 1) * np.sqrt(weights)[:, None, None]
        return weights @ centres, np.asarray(np.linalg.qr(np.vstack(rows), mode="r")).T
