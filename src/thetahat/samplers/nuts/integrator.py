"""Leapfrog steps that subdivide themselves where the curvature is too high for the step size, as printed code.

Momenta are kept in the frame that the metric whitens, where they are standard normal. Subdivision follows WALNUTS
(Bou-Rabee and others, arXiv:2506.18746) in its deterministic form. It costs nothing on a step that does not need
it, and carries a trajectory through the narrow and sharply curved parts at which plain leapfrog diverges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from thetahat.kernel.compiled.cells import Cells, Lanes, each, total, vectors
from thetahat.kernel.compiled.code import POINTER, REAL, Value, Variable
from thetahat.kernel.compiled.maths import multiply_add

# FORCE is the gradient in the whitened frame, and TRAVEL the displacement there since the trajectory began, in steps.
POSITION, GRADIENT, FORCE, MOMENTUM, TRAVEL = range(5)
FIELDS = 5
LANES = 8  # Rows are padded with zeros to a multiple of this.
SCRATCH = 0
DIRECT, SUBDIVIDED, IRREVERSIBLE, OUTSIDE, DIVERGED = range(5)
DIVERGENT_ERROR = 1000.0  # In energy, as in Hoffman and Gelman (2014).


class Integrator:
    """Moves between the slots of `states`, of shape (slots, FIELDS, padded dimension), and counts its `gradients`.

    The rows of `metric` are a `Metric`'s scale and directions. `native` holds the addresses of a `Native`'s function,
    reals, integers and work space.
    """

    def __init__(
        self, states: Cells, metric: Cells, stretches: Cells, tolerance: Value, most_parts: Value, *native: Value
    ) -> None:
        self.code, self.states, self.scale = tolerance.code, states, metric[0]
        self._directions, self._stretches = metric + 1, stretches
        self._tolerance, self._most_parts = tolerance, most_parts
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

    def _leapfrog(self, old: Cells, new: Cells, share: Value) -> tuple[Value, Value]:
        """Move by a signed `share` of a step. Return the log-density and the energy."""
        time, position, momentum = self.step.get() * share, new[POSITION], new[MOMENTUM]
        for i in self.coordinates():
            momentum[i] = halfway = multiply_add(time * 0.5, old[FORCE, i], old[MOMENTUM, i])
            position[i] = multiply_add(time * self.scale[i], halfway, old[POSITION, i])
            new[TRAVEL, i] = multiply_add(share, halfway, old[TRAVEL, i])
        for direction, amount in self._stretches_of(lambda i: momentum[i]):
            for i in self.coordinates():
                position[i] = multiply_add(amount, time * self.scale[i] * direction[i], position[i])
        log_density = self.evaluate(new)
        self.gradients.add(1)

        def kicked_square(i: Lanes) -> Value:
            momentum[i] = kicked = multiply_add(time * 0.5, new[FORCE, i], momentum[i])
            return kicked * kicked

        return log_density, self.total(kicked_square) * 0.5 - log_density

    def _attempt(self, old: Value, new: Value, energy: Value, sign: Value, parts: Value) -> tuple[Value, Value, Value]:
        """Take one step in equal parts. Return the outcome, the log-density and the last energy inside the support.

        OUTSIDE needs an accurate part before the one that left; else the cause may be an overflow in too long a step.
        """
        outcome, log_density, reached = self.code.variables(DIVERGED, 0.0, energy)
        with self.code.block() as leave:
            for part in each(parts):
                source = self.states[part.equals(0).select(old, new)]
                height, after = self._leapfrog(source, self.states[new], sign / parts.real())
                log_density.set(height)
                outcome.set(OUTSIDE, where=outcome.get().equals(DIRECT))
                leave(~(abs(height) < math.inf))
                reached.set(after)
                outcome.set((abs(after - energy) <= self._tolerance).select(self.code.integer(DIRECT), DIVERGED))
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
