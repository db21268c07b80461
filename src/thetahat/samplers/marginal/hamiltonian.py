"""Hamiltonian moves on a density that is nearly a standard normal, for many chains at once.

The normal part is followed exactly, as a rotation, and the rest acts by kicks (Shahbaba and others 2014, split HMC).
A quarter turn of a normal density is an independent draw, so a good approximation needs one gradient a draw.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array

# The log-density over the standard normal's, and its gradient, for vectors along the last axis.
Excess = Callable[[Array], tuple[Array, Array]]
_ENOUGH, _AMPLE = 0.7, 0.93  # Judgements: steps are added below the first acceptance rate.


class State(NamedTuple):
    noise: Array
    excess: Array
    force: Array

    def take(self, other: State, chosen: Array) -> None:
        for own, new in zip(self, other, strict=True):
            own[chosen] = new[chosen]


@dataclass
class Mover:
    """Makes quarter turns in about this many `steps`."""

    rng: np.random.Generator
    steps: int = 1
    most_steps: int = 64

    def proposed(self, excess: Excess, state: State, momentum: Array, power: float = 1) -> tuple[State, Array]:
        """Return the end of a trajectory, and the energy that it has lost but for the excess."""
        # Shorter steps now and then free a chain from a place that is too steep for the usual ones.
        steps = self.steps * (3 if self.rng.random() < 0.1 else 1)
        angle = math.pi / 2 / steps * self.rng.uniform(0.9, 1.1)
        # With this kick in place of half the angle, a linear excess has no error.
        (noise, height, force), kick = state, power * math.tan(angle / 2)
        before = np.vecdot(noise, noise) + np.vecdot(momentum, momentum)
        for step in range(steps):
            momentum = momentum + (2 if step else 1) * kick * force
            noise, momentum = (
                math.cos(angle) * noise + math.sin(angle) * momentum,
                math.cos(angle) * momentum - math.sin(angle) * noise,
            )
            height, force = excess(noise)
        momentum += kick * force
        return State(noise, height, force), (before - np.vecdot(noise, noise) - np.vecdot(momentum, momentum)) / 2

    def move(self, excess: Excess, state: State, momentum: Array, power: float = 1) -> float:
        """Move each chain in place, on the density with this `power` of the excess. Return the acceptance rate."""
        end, gain = self.proposed(excess, state, momentum, power)
        taken = accepted(gain + power * (end.excess - state.excess), self.rng)
        state.take(end, taken)
        return float(taken.mean())

    def tune(self, acceptance: float) -> bool:
        """Change the number of steps to suit an acceptance rate. Return whether they were enough."""
        if acceptance < _ENOUGH:
            self.steps = min(self.steps + (self.steps + 1) // 2, self.most_steps)
        elif acceptance > _AMPLE:
            self.steps -= self.steps // 4
        return acceptance >= _ENOUGH


def accepted(log_ratios: Array, rng: np.random.Generator) -> Array:
    return np.asarray(log_ratios > -rng.standard_exponential(log_ratios.shape))
