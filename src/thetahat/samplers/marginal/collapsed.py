"""A posterior with its effects integrated out, and the way back to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from thetahat.arrays import Array
from thetahat.diagnostics import diagnose
from thetahat.samplers.base import Chains
from thetahat.samplers.verdict import Run, judged
from thetahat.target.base import Posterior
from thetahat.threads import cores


class Conditional(Protocol):
    """The effects at some `points` of the other parameters, as a function of noise of shape (points, any, size).

    The joint log-density of the point and the noise is `value` plus the `excess`, less half the squared noise. A value
    is NaN where the approximation failed.
    """

    @property
    def points(self) -> Array: ...

    @property
    def value(self) -> Array: ...

    def excess(self, noise: Array) -> tuple[Array, Array]:
        """Return the excess and its gradient."""

    def take(self, other: Any, chosen: Array) -> None:
        """Replace the `chosen` points by those of another."""


class Expansions(Protocol):
    """Rougher approximations than Laplace's, which depend on nothing but the point."""

    def at(self, points: Array) -> Conditional: ...

    def value(self, points: Array) -> Array:
        """As a kernel's."""


@dataclass(frozen=True)
class _Alone:
    """Points with no effects."""

    points: Array
    value: Array

    def excess(self, noise: Array) -> tuple[Array, Array]:
        return np.zeros(noise.shape[:2]), noise

    def take(self, other: _Alone, chosen: Array) -> None:
        self.points[chosen], self.value[chosen] = other.points[chosen], other.value[chosen]


@dataclass(frozen=True)
class Collapsed:
    """One series. `target` is the marginal posterior by Laplace's method, which may be `exact`.

    `at` takes up to `batch` of its points. `completed` gives all the parameters, which have these `names`, from what
    that returns and noise of this `size`. `anchored` takes some likely points, to be quick near those.
    """

    target: Posterior
    names: tuple[str, ...]
    exact: bool
    size: int
    batch: int
    at: Callable[[Array], Conditional]
    anchored: Callable[[Array], Expansions]
    completed: Callable[[Any, Array], Array]

    def without_effects(self) -> Collapsed:
        target = self.target
        return replace(
            self,
            names=target.names,
            size=0,
            at=lambda points: _Alone(points.copy(), target.log_density(points[None])[0]),
            completed=lambda alone, _: target.coordinates.natural(alone.points[None])[0],
        )

    def checked(self, chains: Chains, threads: int | None) -> Run:
        """Diagnose chains of all the parameters, on the natural scale."""
        return judged(chains, diagnose(np.moveaxis(chains.points, 2, 0), threads=threads or cores()), self.names)
