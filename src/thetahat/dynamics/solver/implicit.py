"""Stiff systems, by extrapolating the linearly implicit Euler method (Deuflhard 1985).

Its order does not depend on the Jacobian being exact. So differences give that, and one inverse of the states' own
block serves every block of sensitivities too.
"""

from __future__ import annotations

import math

from thetahat.dynamics.solver.problem import Problem, update
from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import constants
from thetahat.kernel.compiled.code import INTEGER, Value, Variable, greater, lesser

# Euler steps in each row of the table. It grows faster than 2, 3, 4, ... so that rounding is amplified less.
_SUBSTEPS = 2, 3, 4, 5, 7, 9, 12, 16
_ROWS = len(_SUBSTEPS)
# One of these steps counts as this many explicit ones.
_COST = 4


class Implicit:
    """Matrices are kept by columns. `order` is the row of the table at which each lane expects to stop."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.code, self.order = problem, problem.code, problem.variable(0)
        self.table, self.z, self.slopes = (problem.memory(problem.size * count) for count in (_ROWS, 1, 1))
        self.jacobian, self.inverse = (problem.memory(problem.states * problem.states) for _ in range(2))
        self.substeps = constants(self.code, [*_SUBSTEPS, 0])

    def begin(self) -> None:
        self.order.set(self.problem.number(3))

    def advance(self, stop: Value) -> None:
        """Step until `stop`, or until the steps run out."""
        with self.code.while_any(lambda: self.problem.short_of(stop)) as going:
            self._differences()
            self._step(going, *self.problem.next_step(stop, going, _COST))

    def _differences(self) -> None:
        problem, n, z = self.problem, self.problem.states, self.z
        time, largest = problem.now.get() + problem.margin.get(), problem.largest.get()
        # The values of a field are all alike in size, where the states of a system need not be.
        least = (largest > 0).select(largest, 1) * (1e-8 if problem.explicit else 1)
        problem.copy(problem.y, z)
        problem.rates(time, z, self.slopes, 1)
        for j in self.code.each(n):
            nudge, column = 1e-7 * (abs(z[j]) + 1e-5 * problem.largest_of[j] + least), self.jacobian + j * n
            z[j] += nudge
            problem.rates(time, z, column, 1)
            z[j], scale = problem.y[j], 1 / nudge
            for i in problem.along(n):
                column[i] = (column[i] - self.slopes[i]) * scale

    def _invert(self, h: Value) -> None:
        """(I - hJ)⁻¹ by Gauss-Jordan. It needs no pivoting: a small pivot comes of a long step, which then fails."""
        problem, n, matrix = self.problem, self.problem.states, self.inverse
        for i in problem.along(n * n):
            matrix[i] = -h * self.jacobian[i]
        for k in self.code.each(n):
            matrix[k * n + k] += 1
        for k in self.code.each(n):
            own = matrix + k * n
            reciprocal = 1 / own[k]
            for j in self.code.each(n):
                with self.code.when(j.differs(k)):
                    column = matrix + j * n
                    top = column[k] * reciprocal
                    problem.add_multiple(column, -top, own, n)
                    column[k] = top
            for i in problem.along(n):
                own[i] *= -reciprocal
            own[k] = reciprocal

    def _euler(self, step: Value, count: Value) -> None:
        """Carry z across the step."""
        problem, n, h = self.problem, self.problem.states, step / count
        self._invert(h)
        problem.copy(problem.y, self.z)
        for substep in self.code.each(count.convert("fptosi", INTEGER) + 1, 1):
            time = problem.now.get() + substep.real() * h - problem.margin.get()
            problem.rates(time, self.z, self.slopes, problem.system.blocks)
            for j in self.code.each(n):
                for block in self.code.each(problem.system.blocks):
                    problem.add_multiple(self.z + block * n, h * self.slopes[block * n + j], self.inverse + j * n, n)

    def _extend(self, row: Value, going: Value) -> Value:
        """Add z to the table, of which only the last row is kept, best entry first. Returns the squared error."""
        problem, size, table = self.problem, self.problem.size, self.table
        problem.copy(self.z, table + row * size, going)
        for back in self.code.each(row):
            k = row - 1 - back
            share = self.substeps[k] / (self.substeps[row] - self.substeps[k])
            coarse, fine = table + k * size, table + (k + 1) * size
            for i in problem.along(size):
                coarse[i] = going.select(fine[i] + share * (fine[i] - coarse[i]), coarse[i])
        error = problem.variable(0)
        for j in self.code.each((row > 0).select(self.code.integer(problem.states), 0)):
            scaled = (table[j] - table[size + j]) / problem.allowed(j, table[j])
            error.add(scaled * scaled)
        return error.get() / self.code.integer(problem.nodes).real()

    def _step(self, stepping: Value, step: Value, end: Value) -> None:
        """The next order is the one that promises the least work."""
        problem, code = self.problem, self.code
        row, work, going = Variable(code.integer(0)), Variable(code.literal(6)), Variable(stepping)
        error, best_rate, best_row, last_row, costlier = map(problem.variable, (math.inf, 0, 2, 0, 1))
        best_step = Variable(step / 5)
        with code.while_any(going.get) as lanes:
            number = code.spread(row.get().real(), problem.lanes)
            self._euler(step, self.substeps[row.get()])
            update(error, lanes, self._extend(row.get(), lanes))
            work.set(work.get() + self.substeps[row.get()] + 3)
            finite = lanes & (error.get() < math.inf)
            promise = step * lesser(greater(0.8 * maths.exp(maths.log(error.get()) / (-2 * number - 2)), 0.1), 8)
            better = finite & (number >= 2) & (promise / work.get() > best_rate.get())
            for variable, value in (best_rate, promise / work.get()), (best_step, promise), (best_row, number):
                update(variable, better, value)
            update(last_row, lanes, number)
            update(costlier, lanes, 1 + (self.substeps[row.get() + 1] + 3) / work.get())
            going.set(finite & ((number < 2) | (error.get() > 1)) & (number < lesser(self.order.get() + 1, _ROWS - 1)))
            row.add(1)

        taken = problem.settle(stepping, error.get(), step, end)
        problem.copy(self.table, problem.y, taken)
        problem.note_largest(code.each(problem.states))
        rising = taken & best_row.get().equals(last_row.get()) & (last_row.get() + 2 < _ROWS)
        update(self.order, stepping, best_row.get() + rising.select(1, 0))
        wanted = best_step.get() * rising.select(costlier.get(), 1)
        update(problem.step, stepping, taken.select(wanted, lesser(wanted, 0.7 * step)))
