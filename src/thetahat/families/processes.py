"""The distributions of effects whose levels depend on each other: hidden states and Gaussian processes."""

from __future__ import annotations

from dataclasses import dataclass

from thetahat.algebra.expr import ONE, ZERO, Expr
from thetahat.families.base import Law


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
    def innovations(self, state: Expr) -> Innovations | None:
        """Return the process in terms of this first state, if it is normal."""
        return None
