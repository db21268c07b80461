"""The target of an optimiser or a sampler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.algebra.expr import Expr, Values
from thetahat.arrays import Array
from thetahat.kernel.base import Kernel, Native
from thetahat.target.coordinates import Coordinates

_FIRST = np.zeros(1, dtype=int)


@dataclass(frozen=True)
class Source:
    """The log-density on the natural scale, as an expression in the parameters, for the series at `series`."""

    expr: Expr
    values: Values
    backend: str
    series: Array


@dataclass(frozen=True)
class Target:
    """A log-density over an unconstrained vector, for a batch of series. One fit is a batch of one.

    `starts`, of shape (series, candidates, dimension), holds the best guess first. `spread`, of shape
    (series, dimension), is a rough standard deviation of each coordinate, which may be off by orders of magnitude.
    `explore` maps points of the unit cube, of shape (points, dimension), to points spread over the prior; a `unimodal`
    target needs that only if its start fails. `recast` gives the same target in other coordinates, which may suit
    a sampler better. `native` compiles the first series, or another. `cost` is about the number of rows that one
    evaluation visits. `improper` lists the coordinates that no proper prior holds. `climbs` counts the rival starts.
    A `hierarchical` target learns the prior of its group effects. `rugged` says whether there is cause to look for
    other modes even where that is dear. `overhead` is the time that a gradient spends in Python, in nanoseconds.
    `confined` takes some draws, and may give the same target with bounds where it had walls.
    """

    kernel: Kernel
    coordinates: Coordinates
    names: tuple[str, ...]
    starts: Array
    spread: Array
    native: Callable[..., Native]
    explore: Callable[[Array], Array] | None = None
    cost: float = 1
    unimodal: bool = False
    recast: tuple[Callable[[], Target], ...] = ()
    improper: tuple[int, ...] = ()
    climbs: int = 16
    source: Source | None = None
    hierarchical: bool = False
    rugged: Callable[[], bool] = bool
    overhead: float = 0
    confined: Callable[[Array], Target | None] | None = None
    # Whether an evaluation solves an inner problem, and so takes far longer than `cost` says.
    dear: bool = False

    @property
    def dimension(self) -> int:
        return len(self.names)

    def log_density(self, points: Array) -> Array:
        """From shape (series, points, dimension) to (series, points); minus infinity outside the support."""
        return self.kernel.value(points)

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        return self.kernel.value_and_gradient(points)

    def one_series(self, series: int) -> Target:
        return self if len(self.starts) == 1 else self.select(np.array([series]))

    def each_series(self) -> Iterator[Target]:
        return map(self.one_series, range(len(self.starts)))

    def select(self, series: Array) -> Target:
        """The target of the series at these indices, which may repeat."""
        explore = self.explore
        return replace(
            self,
            kernel=self.kernel.select(series),
            coordinates=self.coordinates.select(series),
            starts=self.starts[series],
            spread=self.spread[series],
            source=self.source and replace(self.source, series=self.source.series[series]),
            native=lambda chosen=_FIRST: self.native(series[chosen]),
            recast=tuple(partial(_selected, recast, series) for recast in self.recast),
            explore=explore and (lambda unit: explore(unit)[series]),
        )


def _selected(recast: Callable[[], Target], series: Array) -> Target:
    return recast().select(series)
