"""Multinomial NUTS (Betancourt, 2017) without recursion, and dual averaging of its step (Hoffman and Gelman, 2014).

A step that leaves the support, diverges or cannot be reversed cuts the trajectory on that side. The tree goes on
doubling as if the states beyond had no weight, and U-turns are checked between the states that exist. Every state sees
the same cuts, so the transition stays reversible, and the steps up to a boundary are not thrown away as in Stan.

Within a trajectory no state is copied: each is written to a free slot, and a bit mask tells which are still needed.
"""

import math
from typing import Any

import numpy as np
from numba import typeof, types

from thetahat.arrays import Array
from thetahat.kernel.compiled.jit import cached
from thetahat.samplers.nuts.integrator import (
    DIRECT,
    DIVERGED,
    DIVERGENT_ERROR,
    FIELDS,
    GRADIENT,
    MOMENTUM,
    OUTSIDE,
    POSITION,
    SCRATCH,
    SUBDIVIDED,
    TRAVEL,
    dot,
    evaluate,
    scalar,
    take_step,
    vector,
)

STATISTICS = "lp", "energy", "acceptance_rate", "n_steps", "tree_depth", "diverging", "left_support", "step_size"
_LOG_DENSITY, _ENERGY, _ACCEPTANCE, _GRADIENTS, _DEPTH, _DIVERGING, _LEFT_SUPPORT, _STEP_SIZE = range(8)
# While a trajectory grows, the place of its depth counts its steps.
_STEPS = _DEPTH
_NONE = -1
_LOG_STEP, MEAN_LOG_STEP, _ANCHOR, _SHORTFALL, _COUNT, _LAST_LOG_DENSITY = range(6)
_LARGEST_LOG_STEP = 100.0
# Energy falls by this much only on the way in from a distant start, where the weight would overflow.
_LARGEST_LOG_WEIGHT = 300.0


def private_zeros(*shape: int) -> Array:
    """Return zeros on cache lines of their own, so that one thread's writes never stall another."""
    memory = np.zeros(math.prod(shape) + 16)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def workspace(padded: int, max_depth: int) -> tuple[Array, Array, Array]:
    """Allocate slots for states, their log-densities and energies, and the ends of a subtree of each height."""
    slots = 2 * max_depth + 8
    return private_zeros(slots, FIELDS, padded), private_zeros(slots, 2), private_zeros(max_depth, 2).view(np.int64)


def tuning_from(step: float) -> Array:
    """Return the state of dual averaging that begins at this step size and is drawn towards it."""
    return np.array([math.log(step)] * 3 + [0.0, 0.0, math.nan])


@vector
def _turned(early: Array, late: Array, sign: int) -> bool:
    """Whether either end of a stretch of trajectory heads back. Their half steps complete the sum of its momenta."""
    at_early = at_late = 0.0
    for i in range(early.shape[1]):
        span = sign * (late[TRAVEL, i] - early[TRAVEL, i]) + (early[MOMENTUM, i] + late[MOMENTUM, i]) / 2
        at_early += span * early[MOMENTUM, i]
        at_late += span * late[MOMENTUM, i]
    return at_early <= 0 or at_late <= 0


@scalar
def _join_turned(states: Array, first: int, inner_left: int, inner_right: int, last: int, sign: int) -> bool:
    """Check two joined trees as a whole, and each with one state of the other, which catches a full orbit."""
    for check in range(1 if first == inner_left and inner_right == last else 3):
        if _turned(states[inner_left if check == 2 else first], states[inner_right if check == 1 else last], sign):
            return True
    return False


@scalar
def _subtree(
    space: Any, start: int, busy: int, depth: int, sign: int, initial: float, dynamics: Any, rng: Any, row: Array
) -> tuple[bool, bool, int, int, int, float]:
    """Take up to 2**depth steps from the slot `start`, sparing the `busy` slots, and add their tallies to `row`.

    Return whether the subtree may be joined, whether it was cut short, the slots of its first, last and drawn states,
    and its weight. `first` is _NONE if it is empty.
    """
    states, levels, waiting = space
    tip = drawn = start
    weight = 0.0
    for leaf in range(1 << depth):
        slot, taken = 0, busy | 1 << tip | 1 << drawn
        while taken >> slot & 1:
            slot += 1
        outcome, log_density, energy, spent = take_step(states, tip, slot, levels[tip, _ENERGY], sign, dynamics)
        cut = outcome > SUBDIVIDED
        row[_GRADIENTS] += spent
        # A support boundary says nothing about the step size.
        row[_LEFT_SUPPORT if outcome == OUTSIDE else _STEPS] += 1
        drifted = not cut and energy - initial > DIVERGENT_ERROR
        if drifted or outcome == DIVERGED:
            row[_DIVERGING] = 1
        if drifted:
            return False, cut, _NONE, tip, drawn, weight
        first = _NONE
        if not cut:
            first = tip = slot
            levels[slot, _LOG_DENSITY], levels[slot, _ENERGY] = log_density, energy
            added = math.exp(min(initial - energy, _LARGEST_LOG_WEIGHT))
            weight += added
            if outcome == DIRECT:
                row[_ACCEPTANCE] += min(added, 1.0)
            if leaf == 0 or rng.random() * weight < added:
                drawn = slot

        # Each one in the leaf's number is a left half that waits. The trailing ones end here, and at a cut all do.
        height = 0
        while height < depth and (cut or leaf >> height & 1):
            if leaf >> height & 1:
                left_first, left_last = waiting[height, 0], waiting[height, 1]
                if first != _NONE and _join_turned(states, left_first, left_last, first, tip, sign):
                    return False, cut, first, tip, drawn, weight
                busy &= ~(1 << left_first | 1 << left_last)
                first = left_first
            height += 1
        if height == depth:
            break
        waiting[height, 0], waiting[height, 1] = first, tip
        busy |= 1 << first | 1 << tip
    return True, cut, first, tip, drawn, weight


@scalar
def _transition(space: Any, origin: int, dynamics: Any, rng: Any, row: Array) -> int:
    """Grow a trajectory from the slot `origin`, whose momentum is fresh. Update `row`; return the slot drawn."""
    states, levels, waiting = space
    initial = dot(states[origin, MOMENTUM], states[origin, MOMENTUM]) / 2 - levels[origin, _LOG_DENSITY]
    levels[origin, _ENERGY] = initial
    row[_ACCEPTANCE] = row[_STEPS] = 0
    chosen = near = far = origin
    near_cut = far_cut = False
    weight, sign, depth = 1.0, 1, 0
    while depth < len(waiting) and not (near_cut and far_cut):
        if rng.random() < 0.5:
            sign, near, far, near_cut, far_cut = -sign, far, near, far_cut, near_cut
        first = last = _NONE
        if not near_cut:
            busy = 1 << SCRATCH | 1 << near | 1 << far | 1 << chosen
            joinable, near_cut, first, last, drawn, added = _subtree(
                space, near, busy, depth, sign, initial, dynamics, rng, row
            )
            if not joinable:
                break
            if rng.random() * weight < added:
                chosen = drawn
            weight += added
        depth += 1
        if first != _NONE:
            if _join_turned(states, far, near, first, last, sign):
                break
            near = last
    row[_ACCEPTANCE] /= max(row[_STEPS], 1.0)
    row[_LOG_DENSITY], row[_ENERGY], row[_DEPTH] = levels[chosen, _LOG_DENSITY], levels[chosen, _ENERGY], depth
    return chosen


@scalar
def _tune(tuning: Array, shortfall: float, gain: float) -> None:
    tuning[_COUNT] += 1
    tuning[_SHORTFALL] += shortfall
    count = tuning[_COUNT]
    log_step = tuning[_ANCHOR] - gain * math.sqrt(count) / (count + 10) * tuning[_SHORTFALL]
    tuning[_LOG_STEP] = min(max(log_step, -_LARGEST_LOG_STEP), _LARGEST_LOG_STEP)
    tuning[MEAN_LOG_STEP] += count**-0.75 * (tuning[_LOG_STEP] - tuning[MEAN_LOG_STEP])


@scalar
def _copy(source: Array, destination: Array) -> None:
    for field in range(FIELDS):
        for i in range(source.shape[1]):
            destination[field, i] = source[field, i]


@scalar
def _draw(
    current: Array, tuning: Array, rng: Any, space: Any, model: Any, metric: Any, rules: Any, out: Any, budget: int
) -> int:
    target_accept, gain, tolerance, most_parts, thin = rules
    points, gradients, statistics = out
    states, levels, slot = space[0], space[1], SCRATCH + 1
    dimension = points.shape[1]
    if math.isnan(tuning[_LAST_LOG_DENSITY]):
        tuning[_LAST_LOG_DENSITY] = evaluate(current, model, metric)
    _copy(current, states[slot])
    levels[slot, _LOG_DENSITY] = tuning[_LAST_LOG_DENSITY]
    done = 0
    while done < len(points) and budget > 0:
        row, step = statistics[done], math.exp(tuning[_LOG_STEP])
        for _ in range(thin):
            for i in range(dimension):
                states[slot, MOMENTUM, i] = rng.standard_normal()
                states[slot, TRAVEL, i] = 0
            slot = _transition(space, slot, (step, tolerance, most_parts, model, metric), rng, row)
        row[_STEP_SIZE] = step
        budget -= int(row[_GRADIENTS])
        for i in range(dimension):
            points[done, i] = states[slot, POSITION, i]
        if gain:
            _tune(tuning, target_accept - row[_ACCEPTANCE], gain)
            for i in range(dimension):
                gradients[done, i] = states[slot, GRADIENT, i]
        done += 1
    _copy(states[slot], current)
    tuning[_LAST_LOG_DENSITY] = levels[slot, _LOG_DENSITY]
    return done


_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]


@cached(
    (
        _MATRIX,
        _VECTOR,
        typeof(np.random.default_rng(0)),
        types.Tuple((types.float64[:, :, ::1], _MATRIX, types.int64[:, ::1])),
        types.Tuple((types.int64, _VECTOR, types.int64[::1], _VECTOR)),
        types.Tuple((_VECTOR, _MATRIX, _VECTOR)),
        types.Tuple((types.float64, types.float64, types.float64, types.int64, types.int64)),
        types.UniTuple(_MATRIX, 3),
        types.int64,
    )
)
def no_u_turn_sampler(
    current: Array, tuning: Array, rng: Any, space: Any, model: Any, metric: Any, rules: Any, out: Any, budget: int
) -> int:
    """Advance a chain until `out` is full or `budget` gradients are spent, and return the number of draws made.

    `current`, `tuning` and `rng` are all the chain's state, so where one call ends has no effect on the draws.
    """
    return _draw(current, tuning, rng, space, model, metric, rules, out, budget)
