"""Leapfrog steps that subdivide themselves where the curvature is too high for the step size.

Momenta are kept in the frame that the metric whitens, where they are standard normal. Subdivision follows WALNUTS
(Bou-Rabee and others, arXiv:2506.18746) in its deterministic form. It costs nothing on a step that does not need
it, and carries a trajectory through the narrow and sharply curved parts at which plain leapfrog diverges.

A state is a slot of `states`, of shape (slots, FIELDS, padded dimension). `dynamics` holds the step size, the
tolerance, the most parts, the arguments of the native log-density (`model`) and the arrays of a `Metric`.
"""

import math
from typing import Any

import numba

from thetahat.arrays import Array
from thetahat.kernel.compiled.calling import call_native

# FORCE is the gradient in the whitened frame, and TRAVEL the displacement there since the trajectory began, in steps.
POSITION, GRADIENT, FORCE, MOMENTUM, TRAVEL = range(5)
FIELDS = 5
SCRATCH = 0
DIRECT, SUBDIVIDED, IRREVERSIBLE, OUTSIDE, DIVERGED = range(5)
DIVERGENT_ERROR = 1000.0  # In energy, as in Hoffman and Gelman (2014).

# Nothing here allocates, and counting references to array views would cost more than the arithmetic.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
scalar = numba.njit(**_OPTIONS)
vector = numba.njit(fastmath={"reassoc", "contract"}, forceinline=True, **_OPTIONS)


@vector
def dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@vector
def _stretch(values: Array, directions: Array, stretches: Array) -> None:
    for k in range(len(stretches)):
        direction = directions[k]
        amount = (stretches[k] - 1) * dot(direction, values)
        for i in range(len(values)):
            values[i] += amount * direction[i]


@vector
def evaluate(state: Array, model: Any, metric: Any) -> float:
    """Return the log-density at a state's position, and fill in its gradient and force."""
    address, reals, integers, work = model
    scale, directions, stretches = metric
    gradient, force = state[GRADIENT], state[FORCE]
    log_density = call_native(address, state[POSITION], gradient, reals, integers, work)
    for i in range(len(force)):
        force[i] = scale[i] * gradient[i]
    _stretch(force, directions, stretches)
    return log_density


@vector
def _leapfrog(old: Array, new: Array, step: float, share: float, model: Any, metric: Any) -> tuple[float, float]:
    """Move by a signed `share` of a step. Return the log-density and the energy."""
    scale, directions, stretches = metric
    time, size = step * share, len(scale)
    position, momentum, force = new[POSITION], new[MOMENTUM], new[FORCE]
    for i in range(size):
        momentum[i] = force[i] = old[MOMENTUM, i] + time / 2 * old[FORCE, i]
    # Until the new force is known, its place holds the velocity.
    _stretch(force, directions, stretches)
    for i in range(size):
        position[i] = old[POSITION, i] + time * scale[i] * force[i]
    for i in range(size):
        new[TRAVEL, i] = old[TRAVEL, i] + share * momentum[i]
    log_density = evaluate(new, model, metric)
    for i in range(size):
        momentum[i] += time / 2 * force[i]
    return log_density, dot(momentum, momentum) / 2 - log_density


@scalar
def _attempt(
    old: Array, new: Array, energy: float, sign: int, parts: int, dynamics: Any
) -> tuple[int, float, float, int]:
    """Take one step in equal parts.

    Return the outcome, the log-density, the last energy inside the support, and the gradients spent.
    OUTSIDE needs an accurate part before the one that left; else the cause may be an overflow after too long a step.
    """
    step, tolerance, _, model, metric = dynamics
    accurate = False
    log_density, reached = 0.0, energy
    for part in range(parts):
        before = reached
        log_density, reached = _leapfrog(new if part else old, new, step, sign / parts, model, metric)
        if not math.isfinite(log_density):
            return OUTSIDE if accurate else DIVERGED, log_density, before, part + 1
        accurate = abs(reached - energy) <= tolerance
    return DIRECT if accurate else DIVERGED, log_density, reached, parts


@scalar
def take_step(
    states: Array, source: int, slot: int, energy: float, sign: int, dynamics: Any
) -> tuple[int, float, float, int]:
    """Step from `source` into `slot` in the fewest parts, a power of two, that keep the energy within tolerance."""
    most_parts = dynamics[2]
    parts, spent, near_boundary = 1, 0, False
    while True:
        outcome, log_density, reached, count = _attempt(states[source], states[slot], energy, sign, parts, dynamics)
        spent += count
        near_boundary |= not math.isfinite(log_density) and reached - energy < DIVERGENT_ERROR
        if outcome != DIVERGED or parts == most_parts:
            break
        parts *= 2
    # A density that falls to zero at a support boundary is infinitely steep there, which is no sign of a region missed.
    if outcome == DIVERGED and near_boundary:
        outcome = OUTSIDE
    if outcome == DIRECT and parts > 1:
        outcome = SUBDIVIDED
        # Detailed balance needs the way back to choose the same number of parts.
        while parts > 1 and outcome == SUBDIVIDED:
            parts //= 2
            back, _, _, count = _attempt(states[slot], states[SCRATCH], reached, -sign, parts, dynamics)
            spent += count
            if back != DIVERGED:
                outcome = IRREVERSIBLE
    return outcome, log_density, reached, spent
