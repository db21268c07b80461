"""Maxima on the edge of what a model allows, by a logarithmic barrier (Fiacco and McCormick 1968).

Newton's steps stall where they first meet an edge. Under a barrier they slide along it, and as the barrier fades the
maximum moves in a straight line to the best point of the edge, or to one inside.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel
from thetahat.optimize.descents import optimise_from
from thetahat.optimize.newton import Optima
from thetahat.target.base import Target

# The barrier's weights. Each active edge costs its weight in height, and below the last a solver's error would show.
_WEIGHTS = 1e-2, 1e-3, 1e-4
_CLOSELY = 1e-5  # This leaves each margin right to a few thousandths of itself.
# Shares of the way from the last maximum to the edge, of which the highest is taken, since a curved edge comes sooner.
_SHARES = np.array([1 - 1e-7, 0.9999, 0.99, 0.9, 0.5, 0])
# Shares of the way back to a start, of which the highest under the barrier is taken.
_RETREATS = np.array([0, 1e-4, 1e-3, 1e-2, 0.1])


@dataclass(frozen=True)
class _Sum:
    """A kernel plus a weighted barrier, magnified so that a standard error is not far longer than the margin."""

    kernel: Kernel
    barrier: Kernel
    weight: float

    def _joined(self, own: Array, added: Array) -> Array:
        return np.asarray((own + self.weight * added) * self.weight**-0.5)

    def value(self, points: Array) -> Array:
        return self._joined(self.kernel.value(points), self.barrier.value(points))

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        value, gradient = map(
            self._joined, self.kernel.value_and_gradient(points), self.barrier.value_and_gradient(points)
        )
        return value, gradient

    def select(self, series: Array) -> _Sum:
        return _Sum(self.kernel.select(series), self.barrier.select(series), self.weight)


def _highest(target: Target, points: Array) -> Array:
    return np.asarray(points[np.arange(len(points)), target.log_density(points).argmax(1)][:, None])


def inside(target: Target, points: Array) -> Array:
    """Move points of shape (series, points, dimension) inside the edges, by as little as will do."""
    assert target.edges is not None
    pulled = replace(target, kernel=target.edges.attraction(target.proposer.series))
    pulled = pulled.doubted(geometric=0 * target.proposer.geometric)
    return optimise_from(pulled, points, 40, tolerance=1e-3).point


def along_edge(target: Target, point: Array, start: Array, tolerance: float) -> Optima:
    """Continue from a point at an edge for each series, both of shape (series, 1, dimension), that came from `start`.

    The result is a regular maximum if that lies inside. On an edge it is settled, and has no drift.
    """
    assert target.edges is not None
    barrier = target.edges.barrier(target.proposer.series)
    softened = replace(target, kernel=_Sum(target.kernel, barrier, _WEIGHTS[0])).doubted()
    begin = _highest(softened, point + _RETREATS[:, None] * (start - point))
    ahead = (found := optimise_from(softened, begin, 25, tolerance=_CLOSELY)).point
    for weight in _WEIGHTS[1:]:
        softened, before = replace(target, kernel=_Sum(target.kernel, barrier, weight)), found.point
        begin = _highest(softened, np.concatenate([before, ahead], 1))
        found = optimise_from(softened, begin, 20, found.factor[:, 0], _CLOSELY)
        ahead = found.point + (found.point - before) / 10
    last = _highest(target, found.point + _SHARES[:, None] * (found.point - before) / 9)
    within = optimise_from(target, found.point, 4, found.factor[:, 0], tolerance)
    edge = Optima(
        last,
        target.log_density(last),
        found.factor,
        0 * last,
        found.settled,
        found.regular & False,
        found.regular | True,
    )
    edge[within.regular] = within[within.regular]
    return edge
