"""A log-density over an unconstrained vector, and the proposer of its starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from thetahat.algebra.expr import Expr, Values
from thetahat.arrays import Array
from thetahat.kernel.base import Kernel, Native
from thetahat.target.coordinates import Coordinates

# A judgement: above this many parameters a Hessian is expensive, and independent proposals are rarely accepted.
MOST_CURVED = 60
_FIRST = np.zeros(1, dtype=int)
# In which starts a coordinate moves by factors.
NEVER, SOMETIMES, ALWAYS = 0.0, 0.5, 1.0


@dataclass(frozen=True)
class Proposer:
    """Where a search may start. `starts`, of shape (series, candidates, dimension), holds the best guess first.

    `spread` is a rough standard deviation of each coordinate, which may be off by orders of magnitude, and `unit` a
    move that may reach another optimum; both have shape (series, dimension). `geometric` says which move by factors.
    Where the structure says that the density is `unimodal`, a search is needed only if the starts fail.

    The functions take the numbers of some series, as `series` has them. `explore` gives a count of random points for
    a turn of the search, and `jumps` the moves from a best point that the structure suggests. `coarser` gives ever
    larger parts of many rows, of at least some size, each with its number of rows and its share of them. `in_order`
    maps parameters to the one of their equivalent forms that is wanted. `poles` gives functions that the model divides
    by, near whose zeros it can behave quite otherwise.
    """

    starts: Array
    spread: Array
    unit: Array
    geometric: Array
    series: Array
    unimodal: bool = False
    explore: Callable[[Array, int, int], Array] | None = None
    jumps: Callable[[Array, Array, int], Array] | None = None
    coarser: Callable[[Array, int], Iterator[Part]] | None = None
    in_order: Callable[[Array], Array] | None = None
    poles: Callable[[Array], list[Kernel]] | None = None

    @classmethod
    def around(cls, starts: Array, spread: Array, **others: Any) -> Proposer:
        return cls(starts, spread, spread, np.zeros(spread.shape[1]), np.arange(len(spread)), **others)

    def select(self, series: Array) -> Proposer:
        return replace(self, **{name: vars(self)[name][series] for name in ("starts", "spread", "unit", "series")})

    def explored(self, count: int, turn: int = 0) -> Array:
        """Return random points of shape (series, count, dimension). Every series has the same random numbers."""
        assert self.explore is not None
        return self.explore(self.series, count, turn)


@dataclass(frozen=True)
class Edges:
    """Kernels of the margins that must stay positive, for some of the proposer's `series`.

    `barrier` is the sum of their logarithms, and `attraction` rises to zero as a point comes well inside them all.
    """

    barrier: Callable[[Array], Kernel]
    attraction: Callable[[Array], Kernel]


Part = tuple["Target", int, float]


@dataclass(frozen=True)
class Expression:
    """The log-density on the natural scale, as an expression in the parameters, for the series at `series`."""

    expr: Expr
    values: Values
    backend: str
    series: Array


@dataclass(frozen=True)
class Target:
    """A log-density for a batch of series, which is all that an optimiser sees. One fit is a batch of one.

    One evaluation visits about `cost` rows.
    """

    kernel: Kernel
    coordinates: Coordinates
    names: tuple[str, ...]
    proposer: Proposer
    cost: float = 1
    expression: Expression | None = None
    edges: Edges | None = None

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def series(self) -> int:
        return len(self.proposer.starts)

    def log_density(self, points: Array) -> Array:
        """Evaluate points of shape (series, points, dimension). The value is minus infinity outside the support."""
        return self.kernel.value(points)

    def proposing(self, **changes: Any) -> Self:
        """Return the same density with these fields of its proposer changed."""
        return replace(self, proposer=replace(self.proposer, **changes))

    def doubted(self, **changes: Any) -> Self:
        """Return the same density with no promise of a single optimum, so that it is searched in full."""
        return self.proposing(unimodal=False, **changes)

    def one_series(self, series: int) -> Self:
        return self if self.series == 1 else self.select(np.array([series]))

    def each_series(self) -> Iterator[Self]:
        return map(self.one_series, range(self.series))

    def select(self, series: Array) -> Self:
        """Return the target of the series at these indices, which may repeat."""
        return replace(
            self,
            kernel=self.kernel.select(series),
            coordinates=self.coordinates.select(series),
            proposer=self.proposer.select(series),
            expression=self.expression and replace(self.expression, series=self.expression.series[series]),
        )


class Hierarchy(Protocol):
    """Parameters whose prior is itself unknown, as group effects' is. The highest density may lie far from the mass.

    `levels` gives the coordinates of one group the same number, and -1 to the others, of which `scales` marks those
    that set how far the groups differ. The methods take the target of one series, and values on the natural scale.
    """

    @property
    def levels(self) -> Array: ...

    @property
    def scales(self) -> Array: ...

    def centred(self, target: Posterior, by: Array | float) -> Posterior:
        """Return the posterior in the coordinates that suit some draws, or with every effect centred by one share."""

    def marginal_modes(self, target: Posterior) -> Array:
        """Return the modes with the effects integrated out, the highest first; none if Laplace's method fails."""

    def scattered(self, target: Posterior, parameters: Array, rng: np.random.Generator) -> Array:
        """Return parameters of shape (points, dimension), with their effects drawn afresh."""


@dataclass(frozen=True, eq=False)
class Mirror:
    """A symmetry of the likelihood, which changes the parameters at `places`, or may do so `by_level`.

    `image` maps parameters of shape (draws, dimension), and also gives the log of its Jacobian.
    """

    image: Callable[[Array], tuple[Array, Array]]
    places: frozenset[int]
    by_level: bool


@dataclass(frozen=True, kw_only=True)
class Posterior(Target):
    """A target with what a sampler needs besides.

    `native` compiles the first series, or another, and that code spends `callback` nanoseconds of a call in Python.
    `improper` lists the coordinates that no proper prior holds. `confined` takes some draws, and may give the same
    posterior with bounds at the edges of its support. `unordered` may give it with like components free to pass each
    other, and then that one's `relabel` puts draws back in order.
    """

    native: Callable[..., Native]
    callback: float = 0
    improper: tuple[int, ...] = ()
    hierarchy: Hierarchy | None = None
    mirrors: tuple[Mirror, ...] = ()
    confined: Callable[[Array], Posterior | None] | None = None
    unordered: Callable[[Posterior], Posterior | None] | None = None
    relabel: Callable[[Array], Array] | None = None

    @property
    def levels(self) -> Array:
        return self.hierarchy.levels if self.hierarchy else np.full(self.dimension, -1)

    def select(self, series: Array) -> Self:
        return replace(super().select(series), native=lambda chosen=_FIRST: self.native(series[chosen]))
