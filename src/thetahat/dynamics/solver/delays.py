"""Equations with delays, which read their past from the continuous extension of the explicit steps (Shampine 1986)."""

from __future__ import annotations

from thetahat.dynamics.routine import Routine
from thetahat.dynamics.solver.explicit import combination
from thetahat.dynamics.solver.layout import SystemLayout
from thetahat.dynamics.solver.problem import Problem, Reader, update
from thetahat.kernel.compiled.cells import Cells, allocate
from thetahat.kernel.compiled.code import INTEGER, Code, Value, Variable, lesser
from thetahat.kernel.compiled.maths import horner

# The weights on the slopes in the quartic term of the interpolant.
_MIDDLE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
_COEFFICIENTS = 5


class Delayed(Problem):
    """A stored step is its start, the reciprocal of its length, and a polynomial for each element of y.

    `marks` has the step in which each delay last fell, and then the number of steps.
    """

    implicit = False

    def __init__(self, code: Routine, system: SystemLayout) -> None:
        super().__init__(code, system, 1)
        self.record = 2 + _COEFFICIENTS * system.states * system.blocks
        steps = self.most_steps(code.rows.real()).convert("fptosi", INTEGER) + 1
        self.store, self.marks = (
            allocate(code, steps * self.record),
            allocate(code, len(system.delays) + 1, kind=INTEGER),
        )

    def start(self, first_row: Reader) -> None:
        super().start(first_row)
        for k in range(len(self.system.delays) + 1):
            self.marks[k] = 0

    def begin(self, first_row: Reader, end: Value, rows: Value) -> None:
        super().begin(first_row, end, rows)
        for delay in map(self.known.__getitem__, self.system.delays):
            self.longest.set(lesser(delay, self.longest.get()))
            update(self.steps_left, (delay * self.steps_left.get() > end - self.now.get()) ^ 1, 0)

    def rates(self, time: Value, y: Cells, slopes: Cells, blocks: int) -> None:
        self.code.run("recall", self._recall, time, self.known.start, self.store.start, self.marks.start)
        super().rates(time, y, slopes, blocks)

    def _recall(self, code: Code, time: Value, *pointers: Value) -> None:
        """Make y known at each delay, with the slopes of its states."""
        known, store, marks = Cells(pointers[0]), Cells(pointers[1]), Cells(pointers[2], kind=INTEGER)
        stored, size = marks[len(self.system.delays)], self.system.states * self.system.blocks
        with code.when(stored > 0):
            for k, delay in enumerate(self.system.delays):
                then, found = time - known[delay], known + self.system.past(k)
                marks[k] = self._step_at(code, then, store, Variable(marks[k]), stored - 1)
                step = store + marks[k] * self.record
                share = (then - step[0]) * step[1]
                for i in code.each(size):
                    found[i] = horner(share, [step[i * _COEFFICIENTS + 2 + j] for j in range(_COEFFICIENTS)])
                for i in code.each(self.system.states * (self.system.blocks > 1)):
                    slopes = [j * step[i * _COEFFICIENTS + 2 + j] for j in range(1, _COEFFICIENTS)]
                    found[i + size] = horner(share, slopes) * step[1]

    def _step_at(self, code: Code, then: Value, store: Cells, mark: Variable, last: Value) -> Value:
        with code.while_any(lambda: (mark.get() > 0) & (store[mark.get() * self.record] > then)):
            mark.set(mark.get() - 1)
        with code.while_any(lambda: (mark.get() < last) & (store[lesser(mark.get() + 1, last) * self.record] <= then)):
            mark.add(1)
        return mark.get()

    def remember(self, taken: Value, h: Value, slopes: list[Cells], new: Cells) -> None:
        count = len(self.system.delays)
        with self.code.when(taken):
            step = self.store + self.marks[count] * self.record
            step[0], step[1], self.marks[count] = self.now.get() - h, 1 / h, self.marks[count] + 1
            for i in self.code.each(self.size):
                rise, first, last = new[i] - self.y[i], h * slopes[0][i], h * slopes[6][i]
                bulge = combination(0, h, _MIDDLE, slopes, i)
                powers = self.y[i], first, 3 * rise - 2 * first - last + bulge, first + last - 2 * (rise + bulge), bulge
                for j, coefficient in enumerate(powers):
                    step[i * _COEFFICIENTS + 2 + j] = coefficient
