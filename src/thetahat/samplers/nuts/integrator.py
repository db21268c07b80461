"""Hamiltonian steps that subdivide themselves where the curvature is too high for the step size, as printed code.

Momenta are kept in the frame that the metric whitens, where they are standard normal. Subdivision follows WALNUTS
(Bou-Rabee and others, arXiv:2506.18746) in its deterministic form. It costs nothing on a step that does not need
it, and carries a trajectory through the narrow and sharply curved parts at which plain leapfrog diverges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, Lanes, each, total, vectors
from thetahat.kernel.compiled.code import POINTER, REAL, Value, Variable
from thetahat.kernel.compiled.maths import multiply_add

# FORCE is the gradient in the whitened frame, and TRAVEL the displacement there along the trajectory, in step sizes.
POSITION, GRADIENT, FORCE, MOMENTUM, TRAVEL = range(5)
FIELDS = 5
LANES = 8  # Rows are padded with zeros to a multiple of this.
SCRATCH = 0
DIRECT, SUBDIVIDED, IRREVERSIBLE, OUTSIDE, DIVERGED = range(5)
DIVERGENT_ERROR = 1000.0  # In energy, as in Hoffman and Gelman (2014).
# The kick before each drift of a step, in step sizes; the step ends with the first kick again. Two leapfrog steps are
# (0.5, 1). With 0.39 to 0.42 in place of the half, most of the energy error of a normal target cancels (Blanes, Casas
# and Sanz-Serna, 2014), and the step size can be 1.4 to 2 times as large.
LEAPFROG, _TWO_STAGES = np.array([[0.5]]), np.array([[0.4, 1.2]])
# Both measured. On a normal target leapfrog's step is about 1.55 times dimension**-0.25, and a second stage pays from
# between 40 and 90 coordinates on. A much shorter step shows a funnel or a curved ridge, where leapfrog is the better.
_STAGED_DIMENSION, _STAGED_STEP = 64, 1.3


def kicks_for(steps: Array, dimension: int) -> Array:
    """Choose two stages where the step is limited by the number of coordinates, and not by the target's shape."""
    return _TWO_STAGES if dimension >= _STAGED_DIMENSION and steps.mean() * dimension**0.25 > _STAGED_STEP else LEAPFROG


class Integrator:
    """Moves between the slots of `states`, of shape (slots, FIELDS, padded dimension), and counts its `gradients`.

    The rows of `metric` are a `Metric`'s scale and directions. `settings` are the tolerance, the most parts, and the
    addresses of a `Native`'s function, reals, integers and work space.
    """

    def __init__(self, states: Cells, metric: Cells, stretches: Cells, kicks: Cells, *settings: Value) -> None:
        self.code, self.states, self.scale = states.start.code, states, metric[0]
        self._directions, self._stretches = metric + 1, stretches
        self._kicks, self.stages = kicks, kicks.shape[0]
        self._tolerance, self._most_parts, *native = settings
        self._native = [address.convert("inttoptr", POINTER) for address in native]
        self.step, self.gradients = self.code.variables(0.0, 0)

    def coordinates(self) -> Iterator[Lanes]:
        return vectors(self.scale.shape[0], LANES, masked=False)

    def total(self, term: Callable[[Lanes], Value]) -> Value:
        return total(self.scale.shape[0], term, LANES, masked=False)

    def _stretches_of(self, vector: Callable[[Lanes], Value]) -> Iterator[tuple[Cells, Value]]:
        """Print a loop over the metric's directions, each with the amount of it that the metric adds to `vector`."""

        def along(direction: Cells) -> Value:
            return self.total(lambda i: direction[i] * vector(i))

        for k in each(self._stretches.shape[0]):
            yield self._directions[k], (self._stretches[k] - 1) * along(self._directions[k])

    def evaluate(self, state: Cells) -> Value:
        """Return the log-density at a state's position, and fill in its gradient and force."""
        (function, *data), gradient, force = self._native, state[GRADIENT], state[FORCE]
        log_density = self.code.call(function.name, REAL, 1, state[POSITION].start, gradient.start, *data)
        for i in self.coordinates():
            force[i] = self.scale[i] * gradient[i]
        for direction, amount in self._stretches_of(lambda i: self.scale[i] * gradient[i]):
            for i in self.coordinates():
                force[i] = multiply_add(amount, direction[i], force[i])
        return log_density

    def _kick_and_drift(self, old: Cells, new: Cells, kick: Value, drift: Value) -> None:
        step, position, momentum = self.step.get(), new[POSITION], new[MOMENTUM]
        for i in self.coordinates():
            momentum[i] = kicked = multiply_add(kick * step, old[FORCE, i], old[MOMENTUM, i])
            position[i] = multiply_add(drift * step * self.scale[i], kicked, old[POSITION, i])
            new[TRAVEL, i] = multiply_add(drift, kicked, old[TRAVEL, i])
        for direction, amount in self._stretches_of(lambda i: momentum[i]):
            for i in self.coordinates():
                position[i] = multiply_add(amount, drift * step * self.scale[i] * direction[i], position[i])

    def _attempt(self, old: Value, new: Value, energy: Value, sign: Value, parts: Value) -> tuple[Value, Value, Value]:
        """Take one step in equal parts. Return the outcome, the log-density and the last energy inside the support.

        OUTSIDE needs an accurate part before the one that left; else the cause may be an overflow in too long a step.
        """
        outcome, log_density, reached, source = self.code.variables(DIVERGED, 0.0, energy, old)
        state, kicks, share = self.states[new], self._kicks, sign / parts.real()

        def kicked_square(i: Lanes) -> Value:
            state[MOMENTUM, i] = p = multiply_add(
                kicks[0] * share * self.step.get(), state[FORCE, i], state[MOMENTUM, i]
            )
            return p * p

        with self.code.block() as leave:
            for _ in each(parts):
                outcome.set(OUTSIDE, where=outcome.get().equals(DIRECT))
                for stage in each(self.stages):
                    self._kick_and_drift(self.states[source.get()], state, kicks[stage] * share, share)
                    source.set(new)
                    log_density.set(self.evaluate(state))
                    self.gradients.add(1)
                    leave(~(abs(log_density.get()) < math.inf))
                reached.set(self.total(kicked_square) * 0.5 - log_density.get())
                accurate = abs(reached.get() - energy) <= self._tolerance
                outcome.set(accurate.select(self.code.integer(DIRECT), DIVERGED))
        return outcome.get(), log_density.get(), reached.get()

    def take_step(self, source: Value, slot: Value, energy: Value, sign: Value) -> tuple[Value, Value, Value]:
        """Step from `source` into `slot` in the fewest parts, a power of two, that keep the energy within tolerance."""
        parts, near_boundary = self.code.variables(1, False)
        with self.code.block(repeat=True) as leave:
            forth, log_density, reached = self._attempt(source, slot, energy, sign, parts.get())
            near_boundary.set(True, where=~(abs(log_density) < math.inf) & (reached - energy < DIVERGENT_ERROR))
            leave(forth.differs(DIVERGED) | (parts.get() >= self._most_parts))
            parts.set(parts.get() * 2)
        # A density that falls to zero at a support boundary is infinitely steep there: no sign of a region missed.
        outcome = Variable((forth.equals(DIVERGED) & near_boundary.get()).select(OUTSIDE, forth))
        # Detailed balance needs the way back to choose the same number of parts.
        with self.code.while_any(lambda: (parts.get() > 1) & (outcome.get() <= SUBDIVIDED)):
            parts.set(parts.get() >> 1)
            back = self._attempt(slot, self.code.integer(SCRATCH), reached, -sign, parts.get())[0]
            outcome.set(back.equals(DIVERGED).select(self.code.integer(SUBDIVIDED), IRREVERSIBLE))
        return outcome.get(), log_density, reached
