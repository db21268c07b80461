"""An initial value problem, as its solver is being printed.

Each lane of a register holds another series, or the same one at another point. A lane takes its own steps and is
masked while it waits, so its result never depends on its neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from thetahat.algebra.expr import Expr
from thetahat.dynamics.routine import Routine
from thetahat.dynamics.solver import layout
from thetahat.dynamics.solver.layout import SystemLayout
from thetahat.dynamics.templates import print_values
from thetahat.kernel.compiled.cells import Cells, Lanes, allocate
from thetahat.kernel.compiled.code import FLAG, REAL, Code, Count, Operand, Value, Variable, greater, lesser

Reader = Callable[[int], Value]
# The share of a series within which the search for pulses stops narrowing its steps.
_BRIEFEST = 1e-11
# Steps within this factor of the shortest come only at a jump in the rates, at a rise from zero, or at a pole.
_BRIEF = 1e4


def values_of(code: Code, system: SystemLayout, formulas: Iterable[Expr], y: Reader, known: Reader) -> list[Value]:
    return print_values(code, formulas, lambda each: (y, known)[system.places[each][0]](system.places[each][1]))


class Problem:
    """`y` has `size` elements, of which the first `states` steer the steps. So the value is the same with
    sensitivities as without, and they are its slopes. `slopes` are the rates at y, unless y is `fresh`.
    """

    explicit = implicit = True

    def __init__(self, code: Routine, system: SystemLayout, lanes: int, nodes: Count = 1) -> None:
        self.code, self.system, self.lanes, self.nodes = code, system, lanes, nodes
        self.states = nodes * system.states
        self.size = self.states * system.blocks
        self.tolerance = code.argument(layout.TOLERANCE, 0)(0)
        self._root = self.tolerance.sqrt()
        self.known = self.memory(system.past(len(system.delays)))
        self.y, self.slopes, self.scratch = (self.memory(self.size) for _ in range(3))
        self.largest_of = self.memory(self.states)
        self.now, self.step, self.steps_left, self.largest = (self.variable(0) for _ in range(4))
        self.shortest, self.longest, self.margin, self._briefest = (self.variable(0) for _ in range(4))
        self.fresh, self._settled = self.variable(1, FLAG), self.variable(0)

    def memory(self, count: Count) -> Cells:
        return allocate(self.code, count, self.lanes)

    def number(self, value: float, kind: str = REAL) -> Value:
        return self.code.literal(value, kind, self.lanes)

    def variable(self, value: float, kind: str = REAL) -> Variable:
        return Variable(self.number(value, kind))

    def along(self, count: Count) -> Iterable[Value | Lanes]:
        """A loop over the elements of a vector, in which none depends on another."""
        return self.code.each(count)

    def copy(self, source: Cells, target: Cells, mask: Value | None = None) -> None:
        for i in self.along(self.size):
            target[i] = source[i] if mask is None else mask.select(source[i], target[i])

    def add_multiple(self, target: Cells, factor: Value, source: Cells, count: Count) -> None:
        for i in self.along(count):
            target[i] = self.code.intrinsic("fmuladd", factor, source[i], target[i])

    def inline(self, name: str, time: Value, y: Reader) -> list[Value]:
        def known(k: int) -> Value:
            return time if k == self.system.time else self.known[k]

        return values_of(self.code, self.system, self.system.formulas[name], y, known)

    def fill(self, name: str, time: Value, y: Cells, results: Cells, count: int | None = None) -> None:
        """The first `count` formulas of this name, by a subroutine. `results` may be y."""
        formulas = self.system.formulas[name][:count]

        def write(code: Code, *pointers: Value) -> None:
            y, known, results = (Cells(each, REAL, (self.lanes,), self.lanes) for each in pointers)
            for i, value in enumerate(values_of(code, self.system, formulas, y.__getitem__, known.__getitem__)):
                results[i] = value

        self.known[self.system.time] = time
        self.code.run(f"{name}{len(formulas)}", write, y.start, self.known.start, results.start)

    def rates(self, time: Value, y: Cells, slopes: Cells, blocks: int) -> None:
        self.fill("rates", time, y, slopes, self.system.states * blocks)

    def most_steps(self, rows: Value) -> Value:
        """A solution that needs more swings far faster than its rows could show, and is given up."""
        steps = (40 + 4 * lesser(rows, 100)) / self._root.sqrt() + 20 * rows
        return steps * (4 if "pace" in self.system.formulas else 1)

    def begin(self, first_row: Reader, end: Value, rows: Value) -> None:
        """`first_row` reads an argument there. The inputs are known by now."""
        origin = first_row(layout.ORIGIN)
        self.now.set(origin)
        self.step.set(0.2 * (end - origin) / rows)
        self.steps_left.set(self.most_steps(rows))
        self.longest.set(self.number(math.inf))
        if "pace" in self.system.formulas:
            # Steps that shrink with the tolerance let the check at the next level see what this one stepped over.
            self.longest.set((end - origin) * self.code.intrinsic("pow", self.tolerance, 1 / 3) / 2)
            self._briefest.set(_BRIEFEST * (end - origin))
        if self.system.breaks:
            # Rates are taken just inside a step, so that one that ends on a break sees only its own side of it.
            self.margin.set(1e-15 * greater(abs(origin), abs(end)))
        self.start(first_row)
        self.largest.set(self.number(0))
        self._settled.set(self.number(0))
        for i in self.along(self.states):
            self.largest_of[i] = 0
        self.fresh.set(self.number(1, FLAG))
        self.note_largest(self.code.each(self.states))

    def start(self, first_row: Reader) -> None:
        self.fill("starts", self.now.get(), self.y, self.y)

    def note_largest(self, states: Iterable[Count]) -> None:
        for i in states:
            self.largest_of[i] = greater(abs(self.y[i]), self.largest_of[i])
            self.largest.set(greater(self.largest_of[i], self.largest.get()))

    def remember(self, taken: Value, h: Value, slopes: list[Cells], new: Cells) -> None:
        """Told of each explicit step once the time has moved on, and before y does."""

    def allowed(self, i: Count, new: Value) -> Value:
        """The error allowed in a state. It has no units: it is relative, down to a share of the largest so far."""
        floor = self._root * self.largest_of[i] + self.tolerance * self.largest.get()
        return self.code.intrinsic(
            "fmuladd", self.tolerance, greater(abs(new), abs(self.y[i])), self.tolerance * floor + 1e-300
        )

    def short_of(self, stop: Value) -> Value:
        return (self.now.get() < stop) & (self.steps_left.get() > 0)

    def next_step(self, stop: Value, going: Value, cost: int) -> tuple[Value, Value]:
        """The length and the end of a step that counts as `cost`. Two equal ones are better than one and a sliver."""
        now, step = self.now.get(), self.step.get()
        self.steps_left.set(self.steps_left.get() - going.select(cost, 0))
        if "pace" in self.system.formulas:
            step = lesser(greater(self._briefest.get(), *self.inline("pace", now, self.y.__getitem__)), step)
        step = lesser(greater(step, self.shortest.get()), self.longest.get() * cost)
        last, shorter = step >= stop - now, lesser(step, (stop - now) * 0.5)
        return last.select(stop - now, shorter), last.select(stop, now + shorter)

    def settle(self, going: Value, error: Value, h: Value, end: Value) -> Value:
        """Which lanes take their step, given its squared error. One that fails at the shortest is lost."""
        shortest, largest = h <= self.shortest.get(), self.largest.get()
        # A state that has doubled within the briefest steps is at a pole, and a forced step would carry it through.
        update(self._settled, h > _BRIEF * self.shortest.get(), largest)
        bounded = (largest <= 2 * self._settled.get()) | self._settled.get().equals(0)
        taken = going & ((error <= 1) | (shortest & bounded & (error < math.inf)))
        update(self.steps_left, going & shortest & (taken ^ 1), 0)
        update(self.now, taken, end)
        return taken

    def report(self, lane: Value, row: Reader, moved: Value) -> Cells:
        """The columns of a lane's row, whose arguments `row` reads. y has `moved` unless the last row was alike."""
        return self.y.lane(lane)


def update(variable: Variable, mask: Value, value: Operand) -> None:
    variable.set(mask.select(value, variable.get()))
