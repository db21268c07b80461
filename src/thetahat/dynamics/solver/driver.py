"""Carry each series through its rows in order of time, stopping at every row and at every break between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from thetahat.dynamics.routine import Routine
from thetahat.dynamics.solver import layout
from thetahat.dynamics.solver.delays import Delayed
from thetahat.dynamics.solver.explicit import Explicit
from thetahat.dynamics.solver.field import Field
from thetahat.dynamics.solver.implicit import Implicit
from thetahat.dynamics.solver.layout import SystemLayout
from thetahat.dynamics.solver.problem import Problem, update
from thetahat.kernel.compiled.cells import allocate, constants
from thetahat.kernel.compiled.code import INTEGER, Count, Value, Variable, greater, lesser
from thetahat.kernel.compiled.data import REGISTER


class _Lanes:
    """Deals the series of every point to the lanes. `filled` of them have one, and the rest repeat the last."""

    def __init__(self, code: Routine, lanes: int) -> None:
        self.code, self.lanes = code, lanes
        self._point, self._turn = Variable(code.first), Variable(code.integer(0))
        self.filled, self.longest = Variable(code.integer(0)), Variable(code.integer(0))
        self.points, self.firsts, self.counts, self.rows = (allocate(code, lanes, kind=INTEGER) for _ in range(4))

    def any_left(self) -> Value:
        return self._point.get() < self.code.stop

    def _row(self, point: Value, turn: Value) -> Value:
        return self.code.argument(layout.ORDER, point)(turn).convert("fptosi", INTEGER)

    def deal(self) -> None:
        code, turn, last = self.code, self._turn, self.code.rows - 1
        self.longest.set(code.integer(0))
        for lane in code.each(self.lanes):
            for each in self.points, self.firsts, self.counts:
                each[lane] = each[greater(lane - 1, 0)]
            with code.when(self.any_left()):
                point, first = self._point.get(), turn.get()
                earlier = code.argument(layout.BEFORE, point)
                turn.set(first + 1)
                with code.while_any(
                    lambda: (turn.get() <= last) & (earlier(self._row(point, lesser(turn.get(), last))) > 0)
                ):
                    turn.add(1)
                self.points[lane], self.firsts[lane], self.counts[lane] = point, first, turn.get() - first
                self.longest.set(greater(self.counts[lane], self.longest.get()))
                self.filled.set(lane + 1)
                update(self._point, turn.get() > last, point + 1)
                update(turn, turn.get() > last, 0)

    def each(self) -> Iterator[Value]:
        return self.code.each(self.filled.get())

    def move_to(self, turn: Count, lanes: Count) -> None:
        """A series that has ended stays at its last row."""
        for lane in self.code.each(lanes):
            self.rows[lane] = self._row(self.points[lane], self.firsts[lane] + lesser(self.counts[lane] - 1, turn))

    def read(self, k: Count, lane: Value) -> Value:
        return self.code.argument(k, self.points[lane])(self.rows[lane])

    def across(self, element: Callable[[Value], Value]) -> Value:
        found = allocate(self.code, 1, self.lanes)
        for lane in self.code.each(self.lanes):
            found.lane(lane)[0] = element(lane)
        return found[0]

    def argument(self, k: Count) -> Value:
        return self.across(lambda lane: self.read(k, lane))


class _Driver:
    def __init__(self, code: Routine, system: SystemLayout) -> None:
        self.code, self.system = code, system
        self.problem = problem = (
            Field(code, system)
            if system.conditions
            else Delayed(code, system)
            if system.delays
            else Problem(code, system, REGISTER)
        )
        self.lanes = _Lanes(code, problem.lanes)
        self.methods: list[Explicit | Implicit] = [Explicit(problem)] if problem.explicit else []
        self.methods += [Implicit(problem)] if problem.implicit else []
        self.times, self.passed = problem.memory(1), problem.variable(0)

    def write(self) -> None:
        """A row's inputs hold from its time until the next row's."""
        code, problem, lanes = self.code, self.problem, self.lanes
        with code.while_any(lanes.any_left):
            lanes.deal()
            self._begin()
            for turn in code.each(lanes.longest.get()):
                lanes.move_to(turn, lanes.filled.get())
                for lane in lanes.each():
                    self.times.lane(lane)[0] = lanes.read(layout.TIME, lane)
                time = self.times[0]
                moved = (time > self.passed.get()) | bool(self.system.changing)
                self._reach(time)
                self._enter_row()
                self._report(turn, problem.now.get() >= time, moved)
                self.passed.set(time)

    def _begin(self) -> None:
        problem, lanes = self.problem, self.lanes
        lanes.move_to(self.code.rows, problem.lanes)
        end = lanes.argument(layout.TIME)
        lanes.move_to(0, problem.lanes)
        for k in self.code.each(self.system.inputs):
            problem.known[k] = lanes.argument(k + layout.LEADING)
        problem.begin(lanes.argument, end, lanes.across(lambda lane: lanes.counts[lane].real()))
        self.times[0] = problem.now.get()
        self.passed.set(problem.number(-math.inf))
        for method in self.methods:
            method.begin()

    def _advance(self, stop: Value) -> None:
        # A step this short is taken whatever its error: only a jump in the rates, or a rise from zero, asks for one.
        self.problem.shortest.set(1e-14 * greater(abs(self.problem.now.get()), abs(stop)))
        for method in self.methods:
            method.advance(stop)

    def _reach(self, time: Value) -> None:
        """Go on to `time`, by way of the breaks that have not been passed."""
        code, problem = self.code, self.problem
        if not self.system.breaks:
            self._advance(time)
            return
        inputs, blocks = (constants(code, each, INTEGER) for each in zip(*self.system.breaks, strict=True))
        going = Variable(time.equals(time))
        with code.while_any(going.get):
            stop = problem.variable(math.inf)
            for k in code.each(len(self.system.breaks)):
                moment = problem.known[inputs[k]]
                update(
                    stop, (moment > self.passed.get()) & (moment >= problem.now.get()) & (moment < stop.get()), moment
                )
            self._advance(lesser(stop.get(), time))
            going.set((stop.get() <= time) & (problem.now.get() >= stop.get()))
            side = problem.variable(-1)
            for k in code.each(going.get().any().select(code.integer(len(self.system.breaks)), 0)):
                here = going.get() & problem.known[inputs[k]].equals(stop.get())
                with code.when(here.any()):
                    self._shift(here, blocks[k], side.get(), 1)
                    self._jump(here, k.real())
                    self._shift(here, blocks[k], problem.number(1), -1)
                    # One switch may be listed twice, if it is written in two ways, and must count only once.
                    update(side, here & (blocks[k] > 0), 1)
            update(self.passed, going.get(), stop.get())
            problem.fresh.set(problem.fresh.get() | going.get())

    def _jump(self, here: Value, event: Value | int) -> None:
        problem = self.problem
        if "jumps" in self.system.formulas:
            problem.known[self.system.event] = event
            problem.fill("jumps", problem.now.get(), problem.y, problem.scratch)
            problem.copy(problem.scratch, problem.y, here)

    def _shift(self, here: Value, block: Value, side: Value, sign: int) -> None:
        """Moving a break later trades the rates after it for those before it."""
        problem = self.problem
        if any(block for _, block in self.system.breaks):
            with self.code.when(block > 0):
                problem.rates(problem.now.get() + side * problem.margin.get(), problem.y, problem.scratch, 1)
                own = problem.y + block * problem.states
                for i in problem.along(problem.states):
                    own[i] += here.select(sign * problem.scratch[i], 0)

    def _enter_row(self) -> None:
        problem, everywhere = self.problem, self.problem.fresh.get() | 1
        if self.system.changing:
            changing = constants(self.code, self.system.changing, INTEGER)
            for k in self.code.each(len(self.system.changing)):
                for lane in self.lanes.each():
                    problem.known.lane(lane)[changing[k]] = self.lanes.read(changing[k] + layout.LEADING, lane)
        if self.system.jumps_in_rows:
            self._jump(everywhere, layout.AT_A_ROW)
        if self.system.changing or self.system.jumps_in_rows:
            problem.fresh.set(everywhere)

    def _report(self, turn: Value, arrived: Value, moved: Value) -> None:
        """Where the solution is lost, the columns are NaN."""
        code, lanes, loss = self.code, self.lanes, self.problem.memory(1)
        loss[0] = arrived.select(0, math.nan)
        for lane in lanes.each():
            with code.when(turn < lanes.counts[lane]):
                found = self.problem.report(lane, lambda k: lanes.read(k, lane), moved)
                columns, lost = code.columns(lanes.points[lane]) + lanes.rows[lane], loss.lane(lane)[0]
                for k in code.each(code.width):
                    columns[k * code.stride] = found[k] + lost


def write_solver(code: Routine, system: SystemLayout) -> None:
    _Driver(code, system).write()
