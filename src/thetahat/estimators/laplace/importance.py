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

from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditional, Conditionals
from thetahat.samplers.importance import log_mean_exp
from thetahat.samplers.marginal.hamiltonian import Mover, State

_SEED = 17  # An estimate must not depend on the user's seed.
_PROBE = 1e-3  # In standard errors.
# Radau's rule in the root of the power, since the mean excess can be steep near a power of zero.
_ROOTS = np.array([0.0885879595, 0.4094668644, 0.7876594618, 1])
_WEIGHTS = 2 * _ROOTS * [0.2204622112, 0.3881934688, 0.3288443200, 0.0625]
# Chains that have not yet moved at a power may lower its mean excess by so much. Later draws need only be fresh enough.
_LAG, _STALE, _MOST_MOVES = 0.02, 0.4, 40
_CELLS = 2**15  # The effects of all the draws that are worked on at once.
MOST_KEPT = 512
_REACH = 3  # In standard errors: the distance at which a tilt levels off.


def _excesses(conditional: Conditional, noise: Array) -> Array:
    """Return the excess of each draw at each of the points."""
    count, step = len(conditional.points), max(_CELLS // (len(conditional.points) * noise.shape[1]), 1)
    parts = (np.tile(noise[first : first + step], (count, 1, 1)) for first in range(0, len(noise), step))
    return np.hstack([conditional.excess(each, False)[0] for each in parts])


@dataclass(frozen=True)
class Correction:
    """The log of the true marginal density over Laplace's, which is `height` at the `centre`.

    `noise` has some of the draws there, with their `excess`. The `tilt` along the `axes` gives their gradient the
    accuracy of all the draws.
    """

    conditionals: Conditionals
    centre: Array
    axes: Array
    height: float
    noise: Array
    excess: Array
    tilt: Array

    def _values(self, points: Array) -> Array:
        step = self.conditionals.finder.step
        parts = (self.conditionals.at(points[first : first + step]) for first in range(0, len(points), step))
        gains = np.concatenate([log_mean_exp(_excesses(each, self.noise) - self.excess) for each in parts])
        rise = (points - self.centre) @ np.linalg.pinv(self.axes).T @ self.tilt
        most = _REACH * np.linalg.norm(self.tilt) + 1e-300
        return np.asarray(self.height + gains + most * np.tanh(rise / most))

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
    """

    def __init__(self, conditionals: Conditionals, point: Array, axes: Array) -> None:
        self._conditionals, self._point, self._axes = conditionals, point, axes
        self._rng = np.random.default_rng(_SEED)
        self._mover, self._here = Mover(self._rng), conditionals.at(point[None])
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
            self._ahead = [self._conditionals.at(points[i : i + step]) for i in range(0, len(points), step)]
        ahead = np.vstack([np.empty((0, state.excess.size)), *(_excesses(x, state.noise[0]) for x in self._ahead)])
        return np.nan_to_num((ahead - state.excess).T / _PROBE, neginf=0)

    def add(self, pairs: int, turns: int) -> None:
        """Run so many more pairs of chains, and take so many draws from each."""
        most = max(_CELLS // self._conditionals.size // 2, 4)
        for count in (min(most, pairs - first) for first in range(0, pairs, most)):
            noise = self._opposites(count)
            inside = self._here.excess(noise, False)[0] > -np.inf
            noise *= inside[:, :, None]
            state, means, slopes = State(noise, *self._here.excess(noise)), [], []
            for power, rise in zip(_ROOTS**2, np.diff(_ROOTS**2, prepend=0), strict=True):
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
            heights = _WEIGHTS @ means + np.log(inside.mean())
            self.heights = np.append(self.heights, heights.reshape(count, 2).mean(1))
            self.slopes = np.vstack([self.slopes, np.mean(slopes, 0).reshape(count, 2, -1).mean(1)])

    def correction(self, most: int) -> Correction:
        """Return the correction, as a function that reweighs at most so many draws."""
        noise, excess, slopes = (np.concatenate(each)[:most] for each in zip(*self._kept, strict=True))
        tilt = self.slopes.mean(0) - slopes.mean(0)
        return Correction(self._conditionals, self._point, self._axes, self.heights.mean(), noise, excess, tilt)
