"""The method of lines on Chebyshev points, whose error falls faster than any power of their number if u is smooth.

The differentiation matrices and the interpolation are barycentric (Berrut and Trefethen 2004). A boundary condition
sets the value at its end from the values inside, so that end has no equation of its own. The lanes of a register hold
neighbouring nodes, whose number is a multiple of eight.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial

from thetahat.dynamics.routine import Routine
from thetahat.dynamics.solver import layout
from thetahat.dynamics.solver.layout import GRADIENT, OPEN, SystemLayout
from thetahat.dynamics.solver.problem import Problem, Reader, values_of
from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import Cells, Lanes, allocate, total, vectors
from thetahat.kernel.compiled.code import INTEGER, REAL, Code, Count, Value, Variable
from thetahat.kernel.compiled.data import REGISTER

# The initial curves are read at this many places for each node.
_SAMPLES = 101


def _runs(code: Code, count: Count) -> Iterator[Lanes]:
    return vectors(code.integer(count), REGISTER, masked=False)


class _Grid:
    """`matrix` has, for each node, the first and then the second derivative at every node of the polynomial that is
    1 there alone. `curves` has each curve of y at every node, followed by its two derivatives."""

    def __init__(self, code: Code, system: SystemLayout, nodes: Value, store: Value) -> None:
        self.code, self.system, self.nodes = code, system, nodes
        self.places = Cells(store)
        self.weights, self.matrix = self.places + nodes, self.places + 2 * nodes
        self.curves = self.matrix + 2 * nodes * nodes

    def lay_out(self, left: Value, right: Value) -> None:
        code, nodes, x = self.code, self.nodes, self.places
        for j in code.each(nodes):
            wave = maths.sin(math.pi / 2 * j.real() / (nodes - 1).real())
            x[j] = left + (right - left) * wave * wave
            self.weights[j] = (1 - 2 * (j & 1)).real() * (j.equals(0) | j.equals(nodes - 1)).select(0.5, 1)
        for i in code.each(nodes):
            first, second = self.matrix + i, self.matrix + (i + nodes)
            self._fill_row(first, i, lambda j: self.weights[j] / self.weights[i] / (x[i] - x[j]))
            self._fill_row(second, i, lambda j: 2 * first[2 * nodes * j] * (first[2 * nodes * i] - 1 / (x[i] - x[j])))

    def _fill_row(self, row: Cells, i: Value, element: Callable[[Value], Value]) -> None:
        """A constant has no slope, which gives the diagonal."""
        others = Variable(self.code.literal(0))
        for j in self.code.each(self.nodes):
            row[2 * self.nodes * j] = value = j.equals(i).select(0, element(j))
            others.add(value)
        row[2 * self.nodes * i] = -others.get()

    def _condition(self, u: Cells, kind: int, side: int, wanted: Value) -> tuple[Value, Value, Value]:
        """The weights on the two end values, and what they must add up to."""
        last = self.nodes - 1
        if kind != GRADIENT:
            return self.code.literal(1 - side), self.code.literal(side), u[last * side] if kind == OPEN else wanted
        row, rest = self.matrix + last * side, Variable(wanted)
        for j in self.code.each(last, 1):
            rest.set(rest.get() - row[2 * self.nodes * j] * u[j])
        return row[0], row[2 * self.nodes * last], rest.get()

    def complete(self, y: Cells, known: Cells, blocks: int) -> None:
        """Fill the first blocks of `curves`."""
        code, system, nodes, count = self.code, self.system, self.nodes, self.system.states * blocks
        edges = allocate(code, 2 * count)
        formulas = system.formulas["edges"][: 2 * count]
        for i, value in enumerate(values_of(code, system, formulas, y.__getitem__, known.__getitem__)):
            edges[i] = value
        for state in range(system.states):
            for curve in code.each(count, state, system.states):
                u, own = self.curves + 3 * curve * nodes, y + curve * nodes
                for run in _runs(code, nodes):
                    u[run], (u + nodes)[run], (u + 2 * nodes)[run] = own[run], 0, 0
                (a, b, e), (c, d, f) = (
                    self._condition(u, system.conditions[2 * state + side], side, edges[2 * curve + side])
                    for side in range(2)
                )
                u[0], u[nodes - 1] = (e * d - b * f) / (a * d - b * c), (a * f - e * c) / (a * d - b * c)
                self._differentiate(u)

    def _differentiate(self, u: Cells) -> None:
        code, nodes = self.code, self.nodes
        for run in _runs(code, nodes):
            totals = [Variable(code.literal(0, REAL, REGISTER)) for _ in range(4)]
            # Two sums for each derivative, since each term waits for the one before it.
            for j in code.each(nodes, 0, 2):
                for k, each in enumerate(totals):
                    each.set(maths.multiply_add(u[j + k // 2], (self.matrix + (2 * j + k) * nodes)[run], each.get()))
            for order in (1, 2):
                (u + order * nodes)[run] = totals[order - 1].get() + totals[order + 1].get()

    def at(self, name: str, count: int, place: Value, y: Reader, known: Cells) -> list[Value]:
        def read(k: int) -> Value:
            return place if k == self.system.event else known[k]

        return values_of(self.code, self.system, self.system.formulas[name][:count], y, read)


class Field(Problem):
    explicit = False

    def __init__(self, code: Routine, system: SystemLayout) -> None:
        nodes = code.argument(layout.NODES, 0)(0).convert("fptosi", INTEGER)
        super().__init__(code, system, 1, nodes)
        self.store = allocate(code, 2 * nodes * (nodes + 1) + 3 * self.size)
        self.grid, self.count = _Grid(code, system, nodes, self.store.start), system.states * system.blocks
        self.series, self.columns = allocate(code, self.size, REGISTER), allocate(code, 3 * self.count)

    def along(self, count: Count) -> Iterator[Lanes]:
        return _runs(self.code, count)

    def _run(self, name: str, body: Callable[..., None], time: Value, *arrays: Cells) -> None:
        """Call `body(grid, known, *arrays)` as a subroutine."""

        def write(code: Code, nodes: Value, store: Value, *pointers: Value) -> None:
            body(_Grid(code, self.system, nodes, store), *map(Cells, pointers))

        self.known[self.system.time] = time
        self.code.run(name, write, self.grid.nodes, *(each.start for each in (self.store, self.known, *arrays)))

    def start(self, first_row: Reader) -> None:
        """y is the initial curves' Chebyshev series. Their values at the nodes would misplace a jump between two."""
        code, grid, nodes = self.code, self.grid, self.grid.nodes
        left, right, samples = first_row(layout.LEFT), first_row(layout.RIGHT), (_SAMPLES * nodes).real()
        grid.lay_out(left, right)
        self.known[self.system.time] = self.now.get()
        for i in code.each(self.size):
            self.series[i] = self.y[i] = 0
        for run in self.along(_SAMPLES * nodes):
            cosine = maths.cos(math.pi * (run.positions.real() + 0.5) / samples)
            values = grid.at(
                "starts", self.count, left + (right - left) * (1 - cosine) / 2, self.y.__getitem__, self.known
            )
            wave, before = Variable(code.literal(1, REAL, REGISTER)), Variable(cosine)
            for k in code.each(nodes):
                for number, value in enumerate(values):
                    self.series[k + number * nodes] += value * wave.get()
                following = 2 * cosine * wave.get() - before.get()
                before.set(wave.get())
                wave.set(following)
        for k in code.each(nodes):
            for run in self.along(nodes):
                self.scratch[run] = maths.cos(math.pi * k.real() * run.positions.real() / (nodes - 1).real())
            for curve in code.each(self.count):
                term = code.fold(self.series[k + curve * nodes], operator.add) * (k > 0).select(2, 1) / samples
                self.add_multiple(self.y + curve * nodes, term, self.scratch, nodes)

    def rates(self, time: Value, y: Cells, slopes: Cells, blocks: int) -> None:
        self._run(f"rates{blocks}", partial(_rates, blocks), time, y, slopes)

    def report(self, lane: Value, row: Reader, moved: Value) -> Cells:
        """Each curve and its two derivatives at the row's place."""
        code, grid, nodes, shares = self.code, self.grid, self.grid.nodes, self.scratch
        with code.when(moved):
            self._run(
                "complete", lambda own, known, y: own.complete(y, known, self.system.blocks), self.now.get(), self.y
            )
        for run in self.along(nodes):
            gap = row(layout.PLACE) - grid.places[run]
            shares[run] = grid.weights[run] / gap.equals(0).select(1e-100, gap)
        whole = total(nodes, shares.__getitem__, REGISTER, masked=False)
        for k in code.each(3 * self.count):
            curve = grid.curves + k * nodes
            self.columns[k] = total(nodes, lambda run: shares[run] * curve[run], REGISTER, masked=False) / whole
        return self.columns


def _rates(blocks: int, grid: _Grid, known: Cells, y: Cells, slopes: Cells) -> None:
    system, nodes = grid.system, grid.nodes
    grid.complete(y, known, blocks)
    for run in _runs(grid.code, nodes):
        found = grid.at(
            "rates", system.states * blocks, grid.places[run], lambda k: (grid.curves + k * nodes)[run], known
        )
        for curve, value in enumerate(found):
            (slopes + curve * nodes)[run] = value
    for curve in range(system.states * blocks):
        for side in range(2):
            if system.conditions[2 * (curve % system.states) + side] != OPEN:
                slopes[curve * nodes + side * (nodes - 1)] = 0
