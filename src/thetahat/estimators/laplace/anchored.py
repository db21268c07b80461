"""Cheap expansions for a sampler, each about the mode at the nearest of some fixed points.

A sampler corrects any expansion, so it needs no exact mode and one factorisation usually serves. But the expansion must
depend on the parameters alone, and not on where the chain has been.
"""

from __future__ import annotations

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditional, Conditionals
from thetahat.estimators.laplace.modes import Mode
from thetahat.precision.inverse import Inverse

_NEAR = 0.03  # A judgement: the squared length of a second Newton step, in sds, at which the first is near enough.
_ITERATIONS = 16  # From an anchor, only an absurd point needs more, and it holds up all the others.
_SUSPECT = 3  # A point so many log units above the best may owe that to rounding.
_HOPELESS = 40  # A point so many log units below the best will be rejected however it is expanded.


class Anchored:
    def __init__(self, conditionals: Conditionals, points: Array) -> None:
        self._conditionals, self._finder = conditionals, conditionals.finder
        found = [(x.value, x.effects) for x in map(self._finder.mode, self._batches(points))]
        values, effects = map(np.concatenate, zip(*found, strict=True))
        kept, self._unit = values >= max(values.max() - _HOPELESS, -1e300), points.std(0)
        kept[values.argmax()] = True
        self._anchors, self._modes = points[kept] / self._unit, effects[kept] * conditionals.is_drawn
        integrand, at = self._finder.integrand, self._finder.at(points[kept], self._modes)
        self._natural = dict(zip(integrand.natural, evaluate_all(integrand.natural.values(), at), strict=True))
        self._scaled = {effect: expr for effect, expr in integrand.standardised.items() if expr.args}
        self._finder.iterations = _ITERATIONS
        self._floor, self._ceiling = values.max() - _HOPELESS - points.shape[1], values.max() + _SUSPECT

    def _batches(self, points: Array) -> list[Array]:
        return np.array_split(points, -(-len(points) // self._finder.step))

    def _centres(self, points: Array) -> Array:
        """Return the nearest anchors' modes. A standardised effect shrinks as its scale grows, to fit the same data."""
        finder, coordinates, anchors = self._finder, self._finder.coordinates, self._anchors
        nearest = (np.vecdot(anchors, anchors) / 2 - points / self._unit @ anchors.T).argmin(1)
        values = {**finder.values, **coordinates.assign(coordinates.maps.symbols, coordinates.natural(points[None]))}
        values |= {block: x[:, nearest] for block, x in self._natural.items()}
        found = self._modes[nearest]
        for effect, same in zip(self._scaled, evaluate_all(self._scaled.values(), values), strict=True):
            own = found[:, places := finder.layout.places[effect]]
            shrinks = np.vecdot(same[0], same[0]) < np.vecdot(own, own)
            found[:, places] = np.where(shrinks[:, None], same[0], own)
        return found

    def _expanded(self, points: Array) -> tuple[Mode, Array, Array, Mode | None]:
        """Return the expansions' modes and centres, and which points are too far for those, with their true modes."""
        finder, near = self._finder, self._centres(points)
        height, slope, entries = finder.local(points, near)
        step = (inverse := Inverse(finder.pattern, entries)).times(slope)
        if finder.pattern.tree:
            left = finder.local(points, near + step, curved=False)[1] * self._conditionals.is_drawn
        else:
            left = self._conditionals.joint(points, (near + step)[:, None])[1][:, 0] * self._conditionals.is_drawn
        length = np.vecdot(left, inverse.times(left))
        value = height + np.vecdot(step, slope) / 2 + finder.layout.log_volume - inverse.log_determinant / 2
        far = ~(length < _NEAR * (1 + finder.size / 200)) & ~(value + length < self._floor)
        far |= ~(value < self._ceiling)
        exact = finder.mode(points[far], near[far]) if far.any() else None
        return Mode(near + step, entries, inverse, np.fmax(value, -np.inf)), near, far, exact

    def at(self, points: Array) -> Conditional:
        mode, near, far, exact = self._expanded(points)
        found = self._conditionals.about(points, mode, near)
        if exact:
            found.take(self._conditionals.about(points[far], exact, exact.effects), far)
        return found

    def _values(self, points: Array) -> Array:
        mode, _, far, exact = self._expanded(points)
        mode.value[far] = exact.value if exact else 0
        return mode.value

    def value(self, points: Array) -> Array:
        """As a kernel's, for one series."""
        return np.concatenate([*map(self._values, self._batches(points[0]))])[None]
