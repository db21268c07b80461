"""A target of one series as the compiled Metropolis and Gibbs loops see it: in its own coordinates or natural ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel, Native
from thetahat.kernel.choice import make_sequential
from thetahat.target.base import Posterior

# A compiled loop returns to Python, where Ctrl-C is noticed, after visiting about this many rows.
_ROWS_A_CALL = 10**7
_MOST_SWEEPS = 2000


@dataclass(frozen=True)
class _ValueOnly:
    """A kernel for loops that read no gradient."""

    value: Callable[[Array], Array]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self.value(points), points

    def select(self, series: Array) -> _ValueOnly:
        return self


@dataclass(frozen=True)
class Surface:
    """A log-density over positions: parameters if `natural`, else the target's points.

    The last axis of a position is the dimension. Only a target with an `expression` can be had `with_gradient`.
    """

    target: Posterior
    natural: bool
    with_gradient: bool = False

    def _mapped(self, change: Callable[[Array], Array], vectors: Array) -> Array:
        if not (self.natural and vectors.size):
            return vectors
        return change(vectors.reshape(1, -1, self.target.dimension)).reshape(vectors.shape)

    def positions(self, points: Array) -> Array:
        return self._mapped(self.target.coordinates.natural, points)

    def points(self, positions: Array) -> Array:
        return self._mapped(self.target.coordinates.unconstrained, positions)

    @cached_property
    def bounds(self) -> Array:
        """The lower and the upper ends, which are not included. The kernel means nothing beyond them."""
        like = self.target.proposer.starts[:1, :1]
        ends = self.target.coordinates.ends(like) if self.natural else (like - math.inf, like + math.inf)
        return np.concatenate(ends)[:, 0]

    def _without_jacobian(self, positions: Array) -> Array:
        points = self.points(positions)
        return self.target.log_density(points) - self.target.coordinates.log_jacobian(points)

    @cached_property
    def kernel(self) -> Kernel:
        source, coordinates = self.target.expression, self.target.coordinates
        if source is None:
            stretched = self.natural and coordinates.bounded.any()
            return _ValueOnly(self._without_jacobian if stretched else self.target.log_density)
        maps = coordinates.maps
        scalar = source.expr if self.natural else coordinates.rewrite(source.expr) + maps.log_jacobian
        unknowns = maps.symbols if self.natural else maps.unknowns
        return make_sequential(scalar, unknowns, source.values, source.backend).select(source.series)

    @cached_property
    def _native(self) -> Native:
        from thetahat.kernel.compiled.callback import callback_native
        from thetahat.kernel.compiled.kernel import CompiledKernel

        if isinstance(self.kernel, CompiledKernel):
            return self.kernel.native(self.with_gradient)
        kernel = self.kernel if self.with_gradient else _ValueOnly(self.kernel.value)
        return callback_native(kernel, self.target.dimension)

    def run(self, loop: Callable[..., Any], *arguments: Any) -> Any:
        """Call `loop(model, bounds, *arguments)`, and raise whatever a log-density in Python raised meanwhile."""
        native = self._native
        model = native.address, native.reals, native.integers, np.zeros(native.work_size)
        outcome = loop(model, self.bounds, *arguments)
        if raise_pending := getattr(native.owner, "raise_pending", None):
            raise_pending()
        return outcome

    def sweeps_a_call(self, evaluations: int) -> int:
        """Return how many sweeps of so many evaluations one call makes. No clock enters, so a seed fixes the draws."""
        rows = self.target.cost + self.target.dimension
        return int(np.clip(_ROWS_A_CALL // (rows * evaluations), 1, _MOST_SWEEPS))
