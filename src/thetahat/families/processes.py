"""The distributions of effects whose levels depend on each other: hidden states and Gaussian processes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from thetahat.algebra.expr import ONE, ZERO, Expr, where
from thetahat.families import support
from thetahat.families.base import Argument, Law


@dataclass(frozen=True)
class Innovations:
    """A normal process as `residuals` with a known covariance, one for each of its `states` at each level.

    The effect is `stretch` times the first state, and any others are hidden. `covariance` is that of the residuals
    at one level. Levels are independent, unless `between` gives the covariance of each pair of them in its place.
    Where `flat` holds, a level has no distribution.
    """

    states: tuple[Expr, ...]
    residuals: tuple[Expr, ...]
    covariance: tuple[tuple[Expr, ...], ...] = ((ZERO,),)
    between: Expr | None = None
    stretch: Expr = ONE
    flat: Expr = ZERO


class Process(Law):
    log_volume: Expr = ZERO

    def innovations(self, state: Expr) -> Innovations | None:
        """Return the process in terms of this first state, if it is normal."""
        return None


class Chain(Process):
    """A hidden state. Where it has `begun`, a level has the law of a `step` from earlier ones, and else the `first`.

    `log_volume` is a further term of each level's log-density, which scales a flat first value.
    """

    name = "hidden state"

    def __init__(self, step: Law, first: Law, begun: Expr, log_volume: Expr = ZERO) -> None:
        self.step, self.first, self.begun, self.log_volume = step, first, begun, log_volume
        self.exempt, self.cost = 1 - begun, step.cost

    def parts(self) -> tuple[Any, ...]:
        return self.step, self.first, self.begun, self.log_volume

    def slots(self) -> list[tuple[Argument, Expr]]:
        # A normal step or first value may have no noise at all.
        own = [(law.name, *each) for law in (self.step, self.first) for each in law.slots()]
        return [(x, expr) for name, x, expr in own if (name, x.role, expr) != ("normal", "scale", ZERO)]

    @property
    def is_certain(self) -> bool:
        """Whether some levels have no noise, and so no density."""
        return len(self.slots()) < len(self.step.slots()) + len(self.first.slots())

    def support(self) -> tuple[Expr, Expr]:
        return self.step.support()

    def log_density(self, x: Expr) -> Expr:
        is_narrower = self.first.proper and self.first.support() != self.support()
        first = support.log_density(self.first, x) if is_narrower else self.first.log_density(x)
        return where(self.begun, self.step.log_density(x), first) + self.log_volume

    def innovations(self, state: Expr) -> Innovations | None:
        is_flat = not self.first.proper and self.first.log_density(state) is ZERO
        if self.step.normalised(state) is not state or not (is_flat or self.first.normalised(state) is state):
            return None
        mean, sd = (expr for _, expr in self.step.slots())
        first_mean, first_sd = (state, ONE) if is_flat else (expr for _, expr in self.first.slots())
        residual = where(self.begun, state - mean, ZERO if is_flat else state - first_mean)
        return Innovations(
            (state,), (residual,), ((where(self.begun, sd, first_sd) ** 2,),), flat=self.exempt * is_flat
        )
