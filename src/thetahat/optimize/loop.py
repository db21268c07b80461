"""The whole of many local optimisations as machine code, which is the same for every model and size.

It calls a compiled kernel by its address. For any other kernel it returns after each step, for Python to measure.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, cast

from thetahat.kernel.compiled.cells import Cells, allocate, each, summed
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Value, Variable, greater
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.optimize import trust_region
from thetahat.optimize.state import PROBLEM, STATE, Fields

PROBE = 2e-3  # In standard errors; trades the truncation error of a difference against its rounding error.
# Evaluates the kernel in the chosen lanes: from so many inputs to its value, and so many further outputs.
Evaluate = Callable[[Value, Cells, Value, Cells, Value], Value]


class _Kernel(NamedTuple):
    """The addresses of a `Native`, and room for its point and its results."""

    function: Value
    integers: Value
    work: Value
    inputs: Cells
    outputs: Cells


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
    wanted = (state["active"] > 0) & (state["measured"] > state["threshold"]) & (state["carried"] <= 0)
    close = state["close"] > 0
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


class _Block:
    """The problems from `first` on that share the lanes of one state."""

    def __init__(self, problems: Cells, first: Value, cells: Cells, d: Value, m: Value) -> None:
        self._problems, self._first, self._cells = problems, first, cells
        self.state = Fields(cells, STATE, d, m)
        self.present = d.code.intrinsic("smin", problems.shape[0] - first, cells.lanes)

    def _pair(self, i: Value) -> tuple[Fields, Fields]:
        """Return a lane and its problem. Spare lanes repeat the last problem."""
        d, m, place = self.state.d, self.state.m, self._first + i.code.intrinsic("smin", i, self.present - 1)
        return Fields(self._cells.lane(i), STATE, d, m), Fields(self._problems[place], PROBLEM, d, m)

    def load(self, iterations: Value) -> None:
        for i in self.state.code.each(self.state.lanes):
            lane, problem = self._pair(i)
            _copy(problem["point"], lane["point"], lane.d)
            _copy(problem.flat("factor"), lane.flat("axes"), lane.d * lane.m)
            _copy(problem["lengths"], lane["lengths"], lane.m)
            for j in each(lane.d):
                lane["geometric"][j] = problem["point"][j].differs(0).select(problem["geometric"][j], 0)
            lane["active"], lane["regular"], lane["goal"] = (i < self.present).select(1, 0), 0, problem["goal"]
        trust_region.begin(self.state, iterations)

    def store(self) -> None:
        for i in each(self.present):
            lane, problem = self._pair(i)
            for j in each(lane.d):
                since = (lane["stalled"] > 0).select(lane["anchor"][j], problem["point"][j])
                problem["drift"][j] = lane["point"][j] - since
            _copy(lane["trial"], problem["point"], lane.d)
            _copy(lane.flat("axes"), problem.flat("factor"), lane.d * lane.m)
            for name in ("value", "settled", "regular", "blocked"):
                problem[name] = lane[name]

    def evaluate(
        self, kernel: _Kernel, chosen: Value, points: Cells, width: Value, results: Cells, wanted: Value
    ) -> Value:
        code, (values, flags) = self.state.code, (allocate(self.state.code, 1, self.state.lanes) for _ in range(2))
        flags[0] = chosen.select(1, 0)
        for i in each(self.present):
            with code.when(flags.lane(i)[0] > 0):
                _copy(points.lane(i), kernel.inputs, width)
                kernel.integers.store(self._pair(i)[1]["series"].convert("fptosi", INTEGER))
                arguments = kernel.inputs.start, kernel.outputs.start, kernel.work, kernel.integers, kernel.work
                values.lane(i)[0] = code.call(kernel.function.name, REAL, 1, *arguments)
                _copy(kernel.outputs, results.lane(i), wanted)
        return cast(Value, values[0])


@cache
def program(lanes: int) -> Procedure:
    """Return the loop for this many problems at a time."""

    def optimise(problems: Cells, states: Cells, vectors: Cells, *settings: Value) -> None:
        """The first of `vectors` marks the bounded coordinates, and the others are room. No address means Python."""
        d, m, iterations, tolerance, updates, resumed, has_curvature, *addresses = settings
        function, integers, work = (address.convert("inttoptr", POINTER) for address in addresses)
        code, is_native, kernel = (
            d.code,
            addresses[0].differs(0),
            _Kernel(function, integers, work, vectors[1], vectors[2]),
        )
        for first in each(problems.shape[0], lanes):
            # Machine code finishes a block before it begins the next, so that one block of states serves all.
            cells = Cells(states.start.at(is_native.select(code.integer(0), first)), REAL, states.strides[:1], lanes)
            block, going = _Block(problems, first, cells, d, m), Variable((is_native | resumed.differs(0)).select(1, 0))
            state, evaluate = block.state, partial(block.evaluate, kernel)
            with code.when(resumed.equals(0)):
                block.load(iterations)
            with code.while_any(partial(_is_going, state, going)):
                with code.when(is_native & has_curvature.equals(0)):
                    _by_differences(state, evaluate)
                with code.when(has_curvature.differs(0)):
                    given, found, state["asymmetry"] = state.flat("trial"), state.flat("slope"), 0
                    state["measured"] = evaluate(state["active"] > 0, given, d * (m + 1), found, m * (m + 1))
                trust_region.advance(state, vectors[0], iterations, tolerance, updates)
                going.set(is_native.select(1, 0))
                with code.when((state["active"] > 0).any() ^ 1):
                    block.store()

    return Procedure(optimise, "the optimiser")


def _is_going(state: Fields, going: Variable) -> Value:
    return cast(Value, (state["active"] > 0) & (going.get() > 0))
