"""The whole of many local optimisations as machine code, which is the same for every model and size.

It calls a compiled kernel by its address. For any other kernel it returns after each step, for Python to measure.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from thetahat.kernel.compiled.cells import Cells, allocate, each, summed
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Value, greater
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.optimize import trust_region
from thetahat.optimize.state import PROBLEM, STATE, Fields

PROBE = 2e-3  # In standard errors; trades the truncation error of a difference against its rounding error.
# Evaluates the kernel in the chosen lanes: from so many inputs to its value, and so many further outputs.
Evaluate = Callable[[Value, Cells, Value, Cells, Value], Value]


def _copy(source: Cells, target: Cells, count: Value | int) -> None:
    for i in source.start.code.each(count):
        target[i] = source[i]


def _by_differences(state: Fields, evaluate: Evaluate) -> None:
    """Measure the Hessian by differences of the gradient, but only where the trial will be accepted."""
    d, m, trial, axes, slope, hessian = state.d, state.m, *map(state.__getitem__, ("trial", "axes", "slope", "hessian"))
    probe, gradient = state["scratch"], state["more scratch"]

    def along(k: Value) -> Value:
        return summed(d, lambda j: gradient[j] * axes[j, k], state.lanes)

    state["measured"], state["asymmetry"] = evaluate(state["active"] > 0, trial, d, gradient, d), 0
    for k in each(m):
        slope[k] = along(k)
    wanted, close = (state["active"] > 0) & (state["measured"] > state["threshold"]), state["close"] > 0
    for side in state.code.each(2):
        ahead, step = side.equals(0), side.equals(0).select(PROBE, -PROBE)
        with state.code.when((chosen := wanted & (close | ahead)).any()):
            for i in each(m):
                for j in each(d):
                    stretch = (state["geometric"][j] > 0).select(trial[j], 1)
                    probe[j] = trust_region.moved(state, j, trial[j], step * axes[j, i] / stretch)
                outside = 0 * evaluate(chosen, probe, d, gradient, d)
                for j in each(d):
                    gradient[j] = gradient[j] * (state["geometric"][j] > 0).select(probe[j] / trial[j], 1)
                for k in each(m):
                    fall, first = (slope[k] - along(k)) * (1 / step) + outside, hessian[i, k]
                    hessian[i, k] = ahead.select(fall, close.select(0.5 * (first + fall), first))
                    state["asymmetry"] = ahead.select(0, greater(state["asymmetry"], abs(fall - first)))
    state.update(close ^ 1, asymmetry=math.inf)


def _load(state: Fields, lane: Fields, problem: Fields, geometric: Cells) -> None:
    _copy(problem["point"], lane["point"], state.d)
    _copy(problem.flat("factor"), lane.flat("axes"), state.d * state.m)
    _copy(problem["lengths"], lane["lengths"], state.m)
    for j in each(state.d):
        lane["geometric"][j] = problem["point"][j].differs(0).select(geometric[j], 0)


def _store(lane: Fields, problem: Fields) -> None:
    for j in each(lane.d):
        problem["drift"][j] = lane["point"][j] - (lane["settled"] > 0).select(lane["anchor"][j], problem["point"][j])
    _copy(lane["trial"], problem["point"], lane.d)
    _copy(lane.flat("axes"), problem.flat("factor"), lane.d * lane.m)
    for name in ("value", "settled", "regular"):
        problem[name] = lane[name]


@cache
def program(lanes: int) -> Procedure:
    """Return the loop for this many problems at a time."""

    def optimise(
        problems: Cells,
        states: Cells,
        vectors: Cells,
        d: Value,
        m: Value,
        iterations: Value,
        tolerance: Value,
        resumed: Value,
        address: Value,
        has_curvature: Value,
        integers: Value,
        work: Value,
    ) -> None:
        """`vectors` mark the bounded and the geometric coordinates, then give room. The last four are a `Native`'s."""
        code, count, is_native = d.code, problems.shape[0], address.differs(0)
        bounded, geometric, inputs, outputs = (vectors[k] for k in range(4))
        values, chosen_lanes = (allocate(code, 1, lanes) for _ in range(2))
        function, table, room = (each.convert("inttoptr", POINTER) for each in (address, integers, work))
        for first in each(count, lanes):
            # Machine code finishes a block before it begins the next, so that one block of states serves all.
            block = Cells(states.start.at(is_native.select(code.integer(0), first)), REAL, states.strides[:1], lanes)
            state, present = Fields(block, STATE, d, m), code.intrinsic("smin", count - first, lanes)

            def lane_of(i: Value) -> Fields:
                return Fields(block.lane(i), STATE, d, m)

            def problem_of(i: Value) -> Fields:
                return Fields(problems[first + code.intrinsic("smin", i, present - 1)], PROBLEM, d, m)

            def evaluate(chosen: Value, points: Cells, width: Value, results: Cells, wanted: Value) -> Value:
                chosen_lanes[0] = chosen.select(1, 0)
                for i in each(present):
                    with code.when(chosen_lanes.lane(i)[0] > 0):
                        _copy(points.lane(i), inputs, width)
                        table.store(problem_of(i)["series"].convert("fptosi", INTEGER))
                        arguments = inputs.start, outputs.start, room, table, room
                        values.lane(i)[0] = code.call(function.name, REAL, 1, *arguments)
                        _copy(outputs, results.lane(i), wanted)
                return values[0]

            with code.when(resumed.equals(0)):
                for i in code.each(lanes):
                    _load(state, lane := lane_of(i), problem_of(i), geometric)
                    lane["active"], lane["regular"] = (i < present).select(1, 0), 0
                trust_region.begin(state)
            waiting = allocate(code, 1)
            waiting[0] = (is_native | resumed.differs(0)).select(1, 0)
            with code.while_any(lambda: (state["active"] > 0) & (waiting[0] > 0)):
                with code.when(is_native & has_curvature.equals(0)):
                    _by_differences(state, evaluate)
                with code.when(has_curvature.differs(0)):
                    given, found = state.flat("trial"), state.flat("slope")
                    state["measured"] = evaluate(state["active"] > 0, given, d * (m + 1), found, m * (m + 1))
                    state["asymmetry"] = 0
                trust_region.advance(state, bounded, iterations, tolerance)
                waiting[0] = is_native.select(1, 0)
                with code.when((state["active"] > 0).any() ^ 1):
                    for i in each(present):
                        _store(lane_of(i), problem_of(i))

    return Procedure(optimise, "the optimiser")
