"""The effects given the other parameters: Laplace's normal approximation, and what the true density has beyond it.

The effects are their mode plus a root of their covariance times standard normal noise. The `excess` is the joint
log-density less its quadratic expansion about the mode, so the true marginal density is Laplace's times the mean of
exp(excess). A normal process is quadratic and drops out of it, so its covariance is never inverted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.estimators.laplace.modes import Mode, ModeFinder
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.precision.pattern import Pattern
from thetahat.precision.root import Root


def _entries_between_effects(pattern: Pattern) -> Array:
    """Return the slot, the row and the column of each entry of the upper triangle that has no multiplier."""
    (rows, columns), is_drawn = pattern.ends, pattern.signs >= 0
    slots = np.flatnonzero((rows >= 0) & (rows <= columns) & is_drawn[rows] & is_drawn[columns])
    return np.array([slots, rows[slots], columns[slots]])


@Procedure
def _add_products(ends: Cells, curvature: Cells, vectors: Cells, products: Cells) -> None:
    for i in each(vectors.shape[0]):
        for k in each(curvature.shape[0]):
            row, column, entry = ends[0, k], ends[1, k], curvature[k]
            products[i, row] += entry * vectors[i, column]
            with entry.code.when(row.differs(column)):
                products[i, column] += entry * vectors[i, row]


class Conditionals:
    """The conditional distributions of one series, whose noise has this `size`."""

    def __init__(self, finder: ModeFinder) -> None:
        self.finder, pattern = finder, finder.pattern
        self.entries, self.size = _entries_between_effects(pattern), pattern.size - pattern.multipliers
        self.is_drawn = 1.0 * (pattern.signs >= 0)
        joined = (sorted(x.flat[0] for x in ends) for ends in finder.layout.ends)
        self._is_whole = any(i < pattern.lead <= j and pattern.signs[j] < 0 for i, j in joined)

    def joint(self, points: Array, effects: Array) -> tuple[Array, Array]:
        """Return the log-density and its gradient at `effects` of shape (points, any, unknowns)."""
        rows, slopes = effects.reshape(-1, effects.shape[2]), np.zeros(effects.shape)
        points = points.repeat(effects.shape[1], 0) if len(points) > 1 else points
        values = self.finder.run(self.finder.sweeps.first_order, points, rows, slopes.reshape(rows.shape))[0]
        return values.reshape(effects.shape[:2]), slopes

    def at(self, points: Array) -> Conditional:
        mode = self.finder.mode(points)
        return self.about(points, mode, mode.effects)

    def about(self, points: Array, mode: Mode, near: Array) -> Conditional:
        """The `mode` is that of the expansion about the effects `near`."""
        centre, step = ((x * self.is_drawn)[:, None] for x in (near, mode.effects - near))
        (height, slope), root = self.joint(points, centre), Root.of(mode.inverse, self._is_whole)
        value = np.where((mode.value == -np.inf) & (height[:, 0] > -np.inf), np.nan, mode.value)
        curvature = mode.entries.take(self.entries[0], 1)
        return Conditional(self, root, points.copy(), value, centre, step, height, slope, curvature)


@dataclass(frozen=True)
class Conditional:
    """The approximation at some `points`. Noise has the shape (points, any, size).

    `value` is Laplace's marginal log-density: NaN where the point is possible but no smooth mode was found. The joint
    log-density has its `height`, `slope` and `curvature` at the `centre`, from which the mean is a `step` away.
    """

    source: Conditionals
    root: Root
    points: Array
    value: Array
    centre: Array
    step: Array
    height: Array
    slope: Array
    curvature: Array

    def excess(self, noise: Array, with_gradient: bool = True) -> tuple[Array, Array]:
        """Return the excess of each draw, and its gradient in the noise if that is wanted."""
        moves = self.root.times(noise)
        moves += self.step
        heights, slopes = self.source.joint(self.points, self.centre + moves)
        _add_products(self.source.entries[None, 1:], self.curvature, moves, falls := np.zeros(moves.shape))
        excess = heights - self.height - np.vecdot(moves, self.slope) + np.vecdot(moves, falls) / 2
        if with_gradient:
            slopes += falls
            slopes -= self.slope
            slopes = self.root.pulled_back(slopes)
        return np.fmax(excess, -np.inf), slopes

    def effects(self, noise: Array) -> dict[Expr, Array]:
        """Return the draws of each of the model's blocks of effects, of shape (1, points × any, levels)."""
        finder, draws = self.source.finder, self.centre + self.step + self.root.times(noise)
        values = finder.at(self.points.repeat(noise.shape[1], 0), draws.reshape(-1, finder.size))
        return dict(zip(finder.integrand.natural, evaluate_all(finder.integrand.natural.values(), values), strict=True))

    def take(self, other: Conditional, chosen: Array) -> None:
        """Replace the `chosen` points by those of another, which has either as many points or only those."""
        for own, new in zip(self._arrays, other._arrays, strict=True):
            own[chosen] = new[chosen] if len(new) == len(own) else new

    @property
    def _arrays(self) -> list[Array]:
        return [*self.root.arrays, *(x for x in vars(self).values() if isinstance(x, np.ndarray))]
