"""The Runge-Kutta pair of Dormand and Prince (1980).

The test for stiffness follows Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from thetahat.algebra.expr import ordered
from thetahat.dynamics.solver.problem import Problem, update
from thetahat.kernel.compiled.cells import Cells
from thetahat.kernel.compiled.code import FLAG, Operand, Value, greater, lesser
from thetahat.kernel.compiled.maths import multiply_add

# For each stage after the first: the share of the step at which it is taken, and its weights on the slopes before it.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
# The method is stable while the step times the fastest rate is under 3.3. This many steps near that mean stiffness.
_NEAR_INSTABILITY, _STIFF_STEPS = 2.5, 15
# A right side with no more nodes than this is printed in each stage, so that a whole step stays in registers.
_MOST_UNROLLED = 150
_BITS_OF_ONE = 1023 << 52

# Indexed by Python's integers if it is unrolled, and else by a loop's.
Vector = Any


def combination(start: Operand, h: Value, weights: Sequence[float], slopes: Sequence[Vector], i: Any) -> Value:
    """The latest slope comes last, since the next stage waits for it."""
    for weight, slope in zip(weights, slopes, strict=True):
        if weight:
            start = multiply_add(h * weight, slope[i], start)
    assert isinstance(start, Value)
    return start


def _inverse_tenth_root(x: Value) -> Value:
    """To within 10%, from the bits of x, which are nearly linear in its logarithm. The next step waits for this."""
    below = _BITS_OF_ONE - x.reinterpret()
    return ((below >> 4) + (below >> 5) + (below >> 7) + _BITS_OF_ONE).reinterpret()


class Explicit:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.stiff = problem, problem.variable(0)
        self.unrolled = not problem.system.delays and len(ordered(problem.system.formulas["rates"])) <= _MOST_UNROLLED

    def begin(self) -> None:
        self.stiff.set(self.problem.number(0))

    def _each(self, count: Any) -> Iterable[Any]:
        return range(count) if self.unrolled else self.problem.code.each(count)

    def _vector(self, element: Callable[[Any], Value]) -> Vector:
        found: Vector = {} if self.unrolled else self.problem.memory(self.problem.size)
        for i in self._each(self.problem.size):
            found[i] = element(i)
        return found

    def _rates(self, time: Value, y: Vector) -> Vector:
        problem = self.problem
        if self.unrolled:
            return [problem.code.spread(each, problem.lanes) for each in problem.inline("rates", time, y.__getitem__)]
        slopes: Cells = problem.memory(problem.size)
        problem.rates(time, y, slopes, problem.system.blocks)
        return slopes

    def advance(self, stop: Value) -> None:
        """Step until `stop`, or until the steps run out or the system proves stiff."""
        problem, code = self.problem, self.problem.code
        with code.when(problem.fresh.get().any()):
            problem.rates(problem.now.get() + problem.margin.get(), problem.y, problem.scratch, problem.system.blocks)
            problem.copy(problem.scratch, problem.slopes, problem.fresh.get())
            problem.fresh.set(problem.number(0, FLAG))
        with code.while_any(lambda: problem.short_of(stop) & (self.stiff.get() < _STIFF_STEPS)) as going:
            self._step(going, *problem.next_step(stop, going, 1))

    def _step(self, going: Value, h: Value, end: Value) -> None:
        problem, levels = self.problem, []
        slopes: list[Vector] = [problem.slopes]
        for share, weights in _STAGES:
            levels.append(self._vector(lambda i: combination(problem.y[i], h, weights, slopes, i)))
            time = problem.now.get() + share * h if share < 1 else end - problem.margin.get()
            slopes.append(self._rates(time, levels[-1]))

        new, sums = levels[-1], [problem.variable(0) for _ in range(3)]
        for i in self._each(problem.states):
            weight = 1 / problem.allowed(i, new[i])
            terms = combination(0, h, _ERROR, slopes, i), h * (slopes[6][i] - slopes[5][i]), new[i] - levels[-2][i]
            for total, term in zip(sums, terms, strict=True):
                scaled = term * weight
                total.set(multiply_add(scaled, scaled, total.get()))
        error, rate_gap, gap = (each.get() for each in sums)

        taken = problem.settle(going, error, h, end)
        problem.remember(taken, h, slopes, new)
        for i in self._each(problem.size):
            problem.y[i] = taken.select(new[i], problem.y[i])
            problem.slopes[i] = taken.select(slopes[6][i], problem.slopes[i])
        problem.note_largest(self._each(problem.states))
        factor = (error < math.inf).select(lesser(greater(0.85 * _inverse_tenth_root(error), 0.2), 6), 0.2)
        # A step that was cut short to land on a row says little about a longer one.
        update(problem.step, going, greater(h * factor, (factor > 1).select(problem.step.get(), 0)))
        if problem.implicit:
            change = (rate_gap > _NEAR_INSTABILITY**2 * gap).select(1, -0.25)
            update(self.stiff, taken, greater(self.stiff.get() + change, 0))
