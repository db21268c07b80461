"""What importance sampling adds to Laplace's approximation, for effects of any pattern.

Weights against a normal approximation degenerate as the effects grow in number. So the noise is drawn from its true
distribution at one point, by Hamiltonian moves, and is reweighted only to nearby points (Geyer and Thompson 1992).
The effects follow the mode and the root, which leaves little for the weights to do. The height at that one point comes
from the way there: the mean excess, integrated over its power from 0 to 1 (Gelman and Meng 1998). Chains run in
opposite pairs, so that most of the noise of a skewed distribution cancels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import roots_jacobi

from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditional, Conditionals
from thetahat.estimators.laplace.variational import Variational
from thetahat.samplers.importance import log_mean_exp
from thetahat.samplers.marginal.hamiltonian import Mover, State

_SEED = 17  # An estimate must not depend on the user's seed.
_PROBE, _BENT = 1e-3, 0.05  # In standard errors: the steps of a first and of a second difference.
# Chains that have not yet moved at a power may lower its mean excess by so much. Later draws need only be fresh enough.
_LAG, _STALE, _MOST_MOVES = 0.02, 0.4, 40
_CELLS = 2**15  # The effects of all the draws that are worked on at once.
MOST_KEPT = 4096
_REACH = 3  # In standard errors: the distance at which a tilt levels off.


def _path(order: int) -> tuple[Array, Array]:
    """Return powers and their weights: Radau's rule in the root, since the mean excess can be steep near zero."""
    nodes, weights = roots_jacobi(order - 1, 1, 0)
    roots = np.append((1 + nodes) / 2, 1)
    return roots**2, roots * np.append(weights / (1 - nodes), 2 / order**2)


def _excesses(conditional: Conditional, noise: Array) -> Array:
    """Return the excess of each draw at each of the points."""
    count, step = len(conditional.points), max(_CELLS // (len(conditional.points) * noise.shape[1]), 1)
    parts = (np.tile(noise[first : first + step], (count, 1, 1)) for first in range(0, len(noise), step))
    return np.hstack([conditional.excess(each, False)[0] for each in parts])


@dataclass(frozen=True)
class Correction:
    """The log of the true marginal density over Laplace's, which is `height` at the `centre`.

    A `variational` approximation replaces Laplace's, and the values are then those of the whole density.
    `noise` has some of the draws there, with their `excess`. The `tilt` along the `axes` gives their gradient the
    accuracy of all the draws.
    """

    conditionals: Conditionals
    variational: Variational | None
    centre: Array
    axes: Array
    height: float
    noise: Array
    excess: Array
    tilt: Array

    def _values(self, points: Array) -> Array:
        step, at = self.conditionals.finder.step, (self.variational or self.conditionals).at
        parts = (at(points[first : first + step]) for first in range(0, len(points), step))
        gains = np.concatenate(
            [log_mean_exp(_excesses(x, self.noise) - self.excess) + (x.value if self.variational else 0) for x in parts]
        )
        rise = (points - self.centre) @ np.linalg.pinv(self.axes).T @ self.tilt
        most = _REACH * np.linalg.norm(self.tilt) + 1e-300
        return np.asarray(self.height + gains + most * np.tanh(rise / most))

    def _log_weights(self, points: Array) -> Array:
        return _excesses((self.variational or self.conditionals).at(points), self.noise) - self.excess

    def effective_share(self, point: Array) -> float:
        """Return the effective share of the draws, once they are reweighed to a point."""
        logs = self._log_weights(point[None])
        return float(np.exp(2 * log_mean_exp(logs) - log_mean_exp(2 * logs)).item())

    def error_of_errors(self, point: Array, axes: Array) -> float:
        """Return the largest Monte Carlo error in the lengths of these axes, as a share of them."""
        here, errors = self._log_weights(point[None])[0], [0.0]
        weights = np.exp(here - log_mean_exp(here[None]))
        for step in _BENT * axes.T:
            ahead, behind = (self._log_weights(each[None])[0] - here for each in (point + step, point - step))
            bends = np.nan_to_num(ahead + behind + np.square(ahead - np.median(ahead)), neginf=0) / _BENT**2
            errors.append((weights * (bends - np.mean(weights * bends))).std() / math.sqrt(len(here)) / 2)
        return float(max(errors))

    def evaluate(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        """Return the values at `points`, and their gradients by differences, or zeros."""
        values = np.fmax(self._values(points), -np.inf)
        if not with_gradient:
            return values, np.zeros_like(points)
        lengths = np.linalg.norm(self.axes, axis=1)
        # A parameter at a limit has no axis.
        steps = _PROBE / 3 * np.column_stack([self.axes, np.eye(len(lengths))[:, lengths == 0]]).T
        ahead = self._values((points[:, None] + steps).reshape(-1, points.shape[1])).reshape(len(points), -1)
        return values, np.nan_to_num(ahead - values[:, None], posinf=0, neginf=0) @ np.linalg.pinv(steps).T


class Sample:
    """Draws of the effects at one `point`, whose `axes` are a standard error long. It grows by `add`.

    Each pair of chains gives one of the `heights` of the correction, and one row of its `slopes` along the axes.
    The chains reach the true distribution in so many `stages`.
    """

    def __init__(
        self,
        conditionals: Conditionals,
        point: Array,
        axes: Array,
        variational: Variational | None = None,
        stages: int = 4,
    ) -> None:
        self._conditionals, self._variational, self._point, self._axes = conditionals, variational, point, axes
        self._rng, self._at = np.random.default_rng([_SEED, stages]), (variational or conditionals).at
        self._mover, self._here, self._path = Mover(self._rng), self._at(point[None]), _path(stages)
        self._ahead: list[Conditional] = []
        self.heights, self.slopes = np.empty(0), np.empty((0, axes.shape[1]))
        self._kept: list[tuple[Array, Array, Array]] = []
        self.is_stuck, self.evaluations = False, 0

    def _opposites(self, pairs: int) -> Array:
        half = self._rng.standard_normal((pairs, self._conditionals.size))
        return np.stack([half, -half], 1).reshape(1, 2 * pairs, -1)

    def spread(self, pairs: int) -> float:
        """Return the root mean square of the excess under the normal approximation."""
        return float(np.sqrt(np.square(_excesses(self._here, self._opposites(pairs)[0])).mean()))

    def _move(self, state: State, power: float, unmoved: float) -> None:
        """Move the chains until no more than this share can still be where they were."""
        left = 1.0
        for _ in range(_MOST_MOVES):
            rate = self._mover.move(self._here.excess, state, self._opposites(state.excess.size // 2), power)
            self.evaluations += self._mover.steps * state.excess.size
            self._mover.tune(min(rate + 0.5 / math.sqrt(state.excess.size), 0.8))
            if (left := left * (1 - min(rate, 0.9))) < unmoved:
                return
        self.is_stuck = True

    def _slopes_at(self, state: State) -> Array:
        if not self._ahead:
            points, step = self._point + _PROBE * self._axes.T, self._conditionals.finder.step
            self._ahead = [self._at(points[i : i + step]) for i in range(0, len(points), step)]
        ahead = np.vstack([np.empty((0, state.excess.size)), *(_excesses(x, state.noise[0]) for x in self._ahead)])
        if self._variational:
            ahead += np.concatenate([np.empty(0), *(x.value for x in self._ahead)])[:, None] - self._here.value
        return np.nan_to_num((ahead - state.excess).T / _PROBE, neginf=0)

    def add(self, pairs: int, turns: int) -> None:
        """Run so many more pairs of chains, and take so many draws from each."""
        most, (powers, weights) = max(_CELLS // self._conditionals.size // 2, 4), self._path
        for count in (min(most, pairs - first) for first in range(0, pairs, most)):
            noise = self._opposites(count)
            inside = self._here.excess(noise, False)[0] > -np.inf
            noise *= inside[:, :, None]
            state, means, slopes = State(noise, *self._here.excess(noise)), [], []
            for power, rise in zip(powers, np.diff(powers, prepend=0), strict=True):
                # The mean excess rises with the power at the rate of its variance.
                self._move(state, power, min(_LAG / (rise * state.excess.var()), _STALE if power < 1 else _LAG))
                means.append(state.excess[0].copy())
            for turn in range(turns):
                if turn:
                    self._move(state, 1, _STALE)
                slopes.append(self._slopes_at(state))
                self.evaluations += slopes[-1].size
            if sum(len(each[1]) for each in self._kept) < MOST_KEPT:
                self._kept.append((state.noise[0], state.excess[0], slopes[-1]))
            heights = weights @ means + np.log(inside.mean())
            self.heights = np.append(self.heights, heights.reshape(count, 2).mean(1))
            self.slopes = np.vstack([self.slopes, np.mean(slopes, 0).reshape(count, 2, -1).mean(1)])

    def correction(self, most: int) -> Correction:
        """Return the correction, as a function that reweighs at most so many draws."""
        noise, excess, slopes = (np.concatenate(each)[:most] for each in zip(*self._kept, strict=True))
        tilt, height = self.slopes.mean(0) - slopes.mean(0), self.heights.mean()
        return Correction(self._conditionals, self._variational, self._point, self._axes, height, noise, excess, tilt)
