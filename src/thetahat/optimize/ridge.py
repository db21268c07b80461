"""Follow a ridge by stepping one coordinate and maximising over the others.

Towards a limiting family a ridge often bends and narrows, and Newton's steps along it shrink with its width. Across
it the problem stays easy, so this walk keeps its stride.
"""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.newton import Optima, holding, optimise_locally
from thetahat.target.base import Target

_MOST_STRIDES = 30
# Gains shrink by a factor of e at each stride, so less than this is left once one of them is this small.
_LAST_GAIN = 1e-5


class _Walk:
    """The crest of the ridge at successive values of one coordinate, from a peak that has no leading axes."""

    def __init__(self, target: Target, optimum: Optima, coordinate: int) -> None:
        self.target, self.coordinate, self.own = target, coordinate, np.arange(len(optimum.point)) == coordinate
        self.tangent = optimum.factor @ optimum.factor[coordinate] / np.square(optimum.factor[coordinate]).sum()
        axes = np.where(self.own[:, None], 0, holding(optimum.factor, self.own)[:, 1:])
        self.crests = [self._across(optimum.point, axes)]

    def _across(self, start: Array, axes: Array) -> Optima:
        if not axes.size:
            value, reached = self.target.log_density(start[None, None])[0, 0], np.array(True)
            return Optima(start, value, axes, 0 * start, reached, reached)
        crest = optimise_locally(self.target.kernel, start[None], axes[None], self.target.coordinates.bounded, 30)
        if not crest.regular[0]:
            # A probe that met the steep side of the ridge may have shrunk the axes so far that the climb seemed over.
            crest = optimise_locally(
                self.target.kernel, crest.point, axes[None] / 100, self.target.coordinates.bounded, 30
            )
        return crest.map(itemgetter(0))

    def stride(self, direction: float) -> float:
        """Move the parameter by a factor of e, or by 1.7 if it is unbounded and small, and give the gain."""
        last = self.crests[-1]
        here = last.point[self.coordinate]
        length = abs(here) * (np.e - 1 if here * direction > 0 else 1 - 1 / np.e)
        step = direction * (1 if self.target.coordinates.bounded[self.coordinate] else max(length, np.e - 1))
        trials = np.where(self.own, here + step, last.point + self._moves(step))
        self.crests.append(self._across(trials[self.target.log_density(trials[None])[0].argmax()], last.factor))
        return float(self.crests[-1].value) - float(last.value)

    def _moves(self, step: float) -> Array:
        """Guesses at how the others follow: in a straight line, or ever faster or slower as they did before."""
        moves = np.diff([each.point for each in self.crests[-3:]], axis=0)
        if not len(moves):
            return np.outer([0, 0.35, 0.6, 1], self.tangent * step)
        before, last = moves[0], moves[-1]
        with np.errstate(all="ignore"):
            geometric = last * np.clip(np.nan_to_num(last / before), 0, 3)
        return np.array([0 * last, last, last + (last - before) / np.e, geometric])

    def released(self, crest: Optima) -> Optima:
        return replace(crest, factor=np.column_stack([self.own, crest.factor]), regular=np.array(False))


def follow(target: Target, optimum: Optima, coordinate: int, direction: float) -> Optima:
    """Where the ridge ends: `settled` with a long drift at a limit, at its summit, or unsettled if it rose for ever."""
    walk = _Walk(target, optimum, coordinate)
    for strides in range(1, _MOST_STRIDES):
        gain = walk.stride(direction)
        if not gain > -_LAST_GAIN:
            highest = walk.released(walk.crests[-2])
            summit = optimise_locally(
                target.kernel, highest.point[None], highest.factor[None], target.coordinates.bounded, 60
            )
            summit = summit.map(itemgetter(0))
            return summit if summit.regular or summit.value > optimum.value else optimum
        if strides > 2 and gain < _LAST_GAIN:
            return replace(
                walk.released(walk.crests[-1]),
                drift=walk.crests[-1].point - walk.crests[-4].point,
                settled=np.array(True),
            )
    return replace(walk.released(walk.crests[-1]), drift=walk.crests[-1].point - optimum.point, settled=np.array(False))


def is_maximum(target: Target, optimum: Optima, coordinate: int) -> bool:
    """Whether the ridge falls on both sides, for a peak whose curvature is too slight or uneven to tell."""
    walks = {direction: _Walk(target, optimum, coordinate) for direction in (-1, 1)}
    return all(walk.stride(direction) < -_LAST_GAIN and walk.crests[-1].regular for direction, walk in walks.items())
