"""Follow a ridge by stepping one coordinate and maximising over the others.

Towards a limiting family a ridge often curves and narrows, and Newton's steps along it shrink with its width. Across
it the problem stays easy, so this walk keeps its stride.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.descents import optimise_point
from thetahat.optimize.newton import Optima, holding
from thetahat.target.base import Target

_MOST_STRIDES = 30  # A factor of 1e13 in the parameter, beyond which a double has few digits left.
# Gains shrink by a factor of e at each stride, so less than this is left once one of them is this small.
_LAST_GAIN = 1e-5


class _Walk:
    """The crest of the ridge at successive values of one coordinate, from an optimum that has no leading axes."""

    def __init__(self, target: Target, optimum: Optima, coordinate: int) -> None:
        self.target, self.coordinate, self.own = target, coordinate, np.arange(len(optimum.point)) == coordinate
        self.tangent = optimum.factor @ optimum.factor[coordinate] / np.square(optimum.factor[coordinate]).sum()
        axes = np.where(self.own[:, None], 0, holding(optimum.factor, self.own)[:, 1:])
        self.crests = [self._across(optimum.point, axes)]

    def _across(self, start: Array, axes: Array) -> Optima:
        if not axes.size:
            value, reached = self.target.log_density(start[None, None])[0, 0], np.array(True)
            return Optima(start, value, axes, 0 * start, reached, reached, ~reached)
        crest = optimise_point(self.target, start, axes, 30)
        # A probe that met the steep side of the ridge may have shrunk the axes so far that the ascent seemed over.
        return crest if crest.regular else optimise_point(self.target, crest.point, axes / 100, 30)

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
        """Guess how the other coordinates follow: in a straight line, or ever faster or slower as they did before."""
        moves = np.diff([each.point for each in self.crests[-3:]], axis=0)
        if not len(moves):
            return np.outer([0, 0.35, 0.6, 1], self.tangent * step)
        before, last = moves[0], moves[-1]
        with np.errstate(all="ignore"):
            geometric = last * np.clip(np.nan_to_num(last / before), 0, 3)
        return np.array([0 * last, last, last + (last - before) / np.e, geometric])

    def released(self, place: int, **changes: Array) -> Optima:
        """Return one of the crests, with an axis for the coordinate that was held."""
        crest = self.crests[place]
        return replace(crest, factor=np.column_stack([self.own, crest.factor]), regular=np.array(False), **changes)


def follow(target: Target, optimum: Optima, coordinate: int, direction: float) -> Optima:
    """Return the end of the ridge: a maximum, a `settled` point with a long drift at a limit, or an unsettled one."""
    walk = _Walk(target, optimum, coordinate)
    for strides in range(1, _MOST_STRIDES):
        gain = walk.stride(direction)
        if not gain > -_LAST_GAIN:
            highest = walk.released(-2)
            top = optimise_point(target, highest.point, highest.factor, 60)
            return top if top.regular or top.value > optimum.value else optimum
        if strides > 2 and gain < _LAST_GAIN:
            return walk.released(-1, drift=walk.crests[-1].point - walk.crests[-4].point, settled=np.array(True))
    return walk.released(-1, drift=walk.crests[-1].point - optimum.point, settled=np.array(False))


def is_maximum(target: Target, optimum: Optima, coordinate: int) -> bool:
    """Whether the ridge falls on both sides, for an optimum whose curvature is too slight or uneven to tell."""
    walks = {direction: _Walk(target, optimum, coordinate) for direction in (-1, 1)}
    return all(walk.stride(direction) < -_LAST_GAIN and walk.crests[-1].regular for direction, walk in walks.items())
