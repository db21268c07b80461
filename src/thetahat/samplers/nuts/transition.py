"""Multinomial NUTS (Betancourt, 2017) without recursion, and dual averaging of its step (Hoffman and Gelman, 2014).

A step that leaves the support, diverges or cannot be reversed cuts the trajectory on that side. The tree goes on
doubling as if the states beyond had no weight, and U-turns are checked between the states that exist. Every state sees
the same cuts, so the transition stays reversible, and the steps up to a boundary are not thrown away as in Stan.

Within a trajectory no state is copied: each is written to a free slot, and a bit mask tells which are still needed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import Cells, Lanes, allocate, each, vectors
from thetahat.kernel.compiled.code import FLAG, INTEGER, REAL, Value, Variable, lesser
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.kernel.compiled.random import Random
from thetahat.samplers.nuts.integrator import (
    DIRECT,
    DIVERGED,
    DIVERGENT_ERROR,
    GRADIENT,
    LANES,
    MOMENTUM,
    OUTSIDE,
    POSITION,
    SCRATCH,
    SUBDIVIDED,
    TRAVEL,
    Integrator,
)

STATISTICS = "lp", "energy", "acceptance_rate", "n_steps", "tree_depth", "diverging", "left_support", "step_size"
# The state of dual averaging, which begins with the log of a step in the first three and is drawn towards it.
_LOG_STEP, MEAN_LOG_STEP, _ANCHOR, _SHORTFALL = range(4)
KEY, DONE = range(2)
_NONE, _MOST_SLOTS = -1, 64
_LARGEST_LOG_STEP = 100.0
# Energy falls by this much only on the way in from a distant start, where the weight would overflow.
_LARGEST_LOG_WEIGHT = 300.0


class _Tree:
    """The trajectories of a chain, whose state is in the slot `chosen`, and their tallies."""

    def __init__(self, integrator: Integrator, rng: Random) -> None:
        self._integrator, self._rng, self._code = integrator, rng, integrator.code
        self.log_densities, self.energies = (allocate(self._code, _MOST_SLOTS) for _ in range(2))
        # The ends of the subtree of each height that waits for its right half.
        self._firsts, self._lasts = (allocate(self._code, _MOST_SLOTS, kind=INTEGER) for _ in range(2))
        self.chosen, self.depth, self.diverging, self.outside = self._code.variables(SCRATCH + 1, 0, 0, 0)
        self._sign, self.acceptance, self._steps = self._code.variables(1.0, 0.0, 0)

    def _turned(self, early: Cells, late: Cells) -> Value:
        """Whether either end of a stretch of trajectory heads back. Half steps complete the sum of its momenta."""
        code, sums = self._code, [Variable(self._code.literal(0, REAL, LANES)) for _ in range(2)]
        unit = 2 * self._sign.get() / self._integrator.stages.real()
        for i in self._integrator.coordinates():
            ends = early[MOMENTUM, i], late[MOMENTUM, i]
            span = maths.multiply_add(late[TRAVEL, i] - early[TRAVEL, i], unit, ends[0] + ends[1])
            for own, momentum in zip(sums, ends, strict=True):
                own.set(maths.multiply_add(span, momentum, own.get()))
        return (code.fold(sums[0].get(), operator.add) <= 0) | (code.fold(sums[1].get(), operator.add) <= 0)

    def _check_join(self, first: Value, left: Value, right: Value, last: Value, stop: Callable[[Value], None]) -> None:
        """Check two joined trees as a whole, and each with one state of the other, which catches a full orbit."""
        states = self._integrator.states
        stop(self._turned(states[first], states[last]))
        with self._code.when(first.differs(left) | right.differs(last)):
            stop(self._turned(states[first], states[right]) | self._turned(states[left], states[last]))

    def _subtree(self, start: Value, spared: Value, initial: Value, stop: Callable[[Value], None]) -> list[Value]:
        """Take up to 2**depth steps from the slot `start`, and `stop` the trajectory if they may not be joined to it.

        Return whether they were cut short, the slots of their first (_NONE if none), last and drawn states, and their
        weight.
        """
        code, depth = self._code, self.depth.get()
        first, tip, drawn, weight, busy, leaf = code.variables(_NONE, start, start, 0.0, spared, 0)
        with code.block(repeat=True) as leave:
            free = ~(busy.get() | 1 << tip.get() | 1 << drawn.get())
            slot = code.call("@llvm.cttz", INTEGER, 1, free, code.literal(1, FLAG), overload=free)
            step = self._integrator.take_step(tip.get(), slot, self.energies[tip.get()], self._sign.get())
            outcome, self.log_densities[slot], energy = step
            cut, self.energies[slot] = outcome > SUBDIVIDED, energy
            # A support boundary says nothing about the step size.
            self.outside.add(outcome.equals(OUTSIDE).convert("zext", INTEGER))
            self._steps.add(outcome.differs(OUTSIDE).convert("zext", INTEGER))
            drifted = ~cut & (energy - initial > DIVERGENT_ERROR)
            self.diverging.set(1, where=drifted | outcome.equals(DIVERGED))
            stop(drifted)
            first.set(cut.select(_NONE, slot))
            with code.when(~cut):
                added = maths.exp(lesser(initial - energy, _LARGEST_LOG_WEIGHT))
                tip.set(slot)
                weight.add(added)
                self.acceptance.add(outcome.equals(DIRECT).select(lesser(added, 1), 0))
                drawn.set(slot, where=leaf.get().equals(0) | (self._rng.uniform() * weight.get() < added))

            # Each one in the leaf's number is a left half that waits. The trailing ones end here, and at a cut all do.
            (height,) = code.variables(0)
            with code.block(repeat=True) as settled:
                leave(height.get().equals(depth))
                waits = (leaf.get() >> height.get() & 1).equals(1)
                settled(~(cut | waits))
                with code.when(waits):
                    left = self._firsts[height.get()], self._lasts[height.get()]
                    with code.when(first.get().differs(_NONE)):
                        self._check_join(*left, first.get(), tip.get(), stop)
                    busy.set(busy.get() & ~(1 << left[0] | 1 << left[1]))
                    first.set(left[0])
                height.add(1)
            self._firsts[height.get()], self._lasts[height.get()] = first.get(), tip.get()
            busy.set(busy.get() | 1 << first.get() | 1 << tip.get())
            leaf.add(1)
        return [cut, first.get(), tip.get(), drawn.get(), weight.get()]

    def transition(self, max_depth: Value) -> None:
        """Draw a fresh momentum, grow a trajectory, and choose a state from it."""
        code, integrator, origin, key = self._code, self._integrator, self.chosen.get(), self._rng.bits()

        def fresh_square(state: Cells, i: Lanes) -> Value:
            normal = Random(key, i, integrator.scale.shape[0]).normals()[0]
            state[MOMENTUM, i] = momentum = (integrator.scale[i] > 0).select(normal, 0)
            state[TRAVEL, i] = 0
            return momentum * momentum

        kinetic = integrator.total(partial(fresh_square, integrator.states[origin])) * 0.5
        self.energies[origin] = initial = kinetic - self.log_densities[origin]
        near, far, near_cut, far_cut, weight = code.variables(origin, origin, False, False, 1.0)
        for tally in self.acceptance, self._steps, self.depth:
            tally.set(0)
        self._sign.set(1)
        with code.block(repeat=True) as stop:
            stop((self.depth.get() >= max_depth) | (near_cut.get() & far_cut.get()))
            turn, before = self._rng.bits() < 0, [x.get() for x in (near, far, near_cut, far_cut)]
            for end, value in zip(
                (far, near, far_cut, near_cut, self._sign), [*before, -self._sign.get()], strict=True
            ):
                end.set(value, where=turn)
            first, last = code.variables(_NONE, _NONE)
            with code.when(~near_cut.get()):
                spared = 1 << near.get() | 1 << far.get() | 1 << self.chosen.get() | 1 << SCRATCH
                *ends, drawn, added = self._subtree(near.get(), spared, initial, stop)
                for end, value in zip((near_cut, first, last), ends, strict=True):
                    end.set(value)
                self.chosen.set(drawn, where=self._rng.uniform() * weight.get() < added)
                weight.add(added)
            self.depth.add(1)
            with code.when(first.get().differs(_NONE)):
                self._check_join(far.get(), near.get(), first.get(), last.get(), stop)
                near.set(last.get())
        self.acceptance.set(self.acceptance.get() / code.intrinsic("smax", self._steps.get(), 1).real())


def _tune(tuning: Cells, count: Value, shortfall: Value, gain: Value) -> None:
    tuning[_SHORTFALL] += shortfall
    log_step = tuning[_ANCHOR] - gain * count.sqrt() / (count + 10) * tuning[_SHORTFALL]
    tuning[_LOG_STEP] = maths.clamp(log_step, -_LARGEST_LOG_STEP, _LARGEST_LOG_STEP)
    tuning[MEAN_LOG_STEP] += (tuning[_LOG_STEP] - tuning[MEAN_LOG_STEP]) / (count * count.sqrt()).sqrt()


def _copy(source: Cells, target: Cells, count: Value) -> None:
    for i in vectors(count, LANES):
        target[i] = source[i]


def _advance(
    position: Cells, cursor: Cells, tuning: Cells, points: Cells, gradients: Cells, statistics: Cells, *rest: Any
) -> None:
    """Advance a chain until `points` is full or the gradients of the `budget` are spent.

    `position`, `cursor` and `tuning` are all the chain's state, so where one call ends has no effect on the draws.
    """
    budget, max_depth, target_accept, gain, thin, *dynamics = rest
    integrator, (length, dimension) = Integrator(*dynamics), points.shape
    code, states = integrator.code, integrator.states
    rng = Random(cursor[KEY], Lanes(code.integer(0), 1), code.integer(1))
    tree, (done, left) = _Tree(integrator, rng), code.variables(cursor[DONE], budget[0])
    _copy(position, states[tree.chosen.get(), POSITION], dimension)
    tree.log_densities[tree.chosen.get()] = integrator.evaluate(states[tree.chosen.get()])
    with code.while_any(lambda: (done.get() < length) & (left.get() > 0)):
        integrator.step.set(maths.exp(tuning[_LOG_STEP]))
        for tally in integrator.gradients, tree.diverging, tree.outside:
            tally.set(0)
        for _ in each(thin):
            tree.transition(max_depth)
        draw, slot = done.get(), tree.chosen.get()
        counts = (x.get().real() for x in (integrator.gradients, tree.depth, tree.diverging, tree.outside))
        row = tree.log_densities[slot], tree.energies[slot], tree.acceptance.get(), *counts, integrator.step.get()
        for i, figure in enumerate(row):
            statistics[i, draw] = figure
        _copy(states[slot, POSITION], points[draw], dimension)
        done.add(1)
        left.add(0 - integrator.gradients.get())
        with code.when(gain > 0):
            _tune(tuning, done.get().real(), target_accept - tree.acceptance.get(), gain)
            _copy(states[slot, GRADIENT], gradients[draw], dimension)
    _copy(states[tree.chosen.get(), POSITION], position, dimension)
    cursor[KEY], cursor[DONE] = rng.key, done.get()


advance_chains = Procedure(_advance, "the No-U-Turn sampler")
