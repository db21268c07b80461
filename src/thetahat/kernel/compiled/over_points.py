"""Print a scalar for many points at once, each in a lane of its own, where `printer` gives the lanes to rows.

So priors and transforms are vector code too, short series waste no lanes, and a row is read once for all the points.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from thetahat.algebra.axes import GATHER, MATVEC, VECMAT
from thetahat.algebra.expr import Expr
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Reduction
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, SHORT, Code, Value, Variable
from thetahat.kernel.compiled.data import LANES, positions, tiles
from thetahat.kernel.compiled.elementwise import apply
from thetahat.kernel.compiled.frame import Frame, Rows
from thetahat.kernel.compiled.schedule import Loop, schedule, varying_steps


def can_vectorise_points(outputs: tuple[Expr, ...], unknowns: tuple[Expr, ...]) -> bool:
    """It has no room to keep a value for each row and point, and knows no operation that takes one point."""
    short = {unknown.axis for unknown in unknowns}
    return all(
        step.op in (GATHER, MATVEC) or (isinstance(AXIS_OPS[step.op], Reduction) and step.op is not VECMAT)
        for step in varying_steps(outputs)
        if step.op in AXIS_OPS
    ) and all(step.axis in short for step in schedule(outputs) if isinstance(step, Loop) and step.stored)


class _OverPoints(Frame):
    """Whatever varies is a vector, with a lane for each point. The points' coordinates lie `count` apart."""

    def __init__(self) -> None:
        super().__init__(INTEGER, INTEGER)
        self.count, left = self.code.parameters[-2:]
        self.present = Rows(left, left).mask(self.code.literal(1, INTEGER, LANES), 0).equals(1)
        self.all_lanes = Rows(left, self.code.literal(LANES, INTEGER))

    def over_rows(self, partial: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return partial

    def element(self, expr: Expr, i: Value) -> Value:
        if not expr.axis:
            return self.scalar(expr)
        return self.array(expr).load(i * LANES, LANES) if expr.varying else self.array(expr).load(i)

    def read_points(self, unknowns: tuple[Expr, ...]) -> None:
        start = self.point
        for unknown in unknowns:
            if unknown.axis:
                kept = self.arrays[unknown] = self.buffer(unknown.axis, LANES)
                with self.code.loop(0, self.length(unknown.axis)) as i:
                    kept.store(start.at(i * self.count).load_where(self.present), i * LANES)
            else:
                self.scalars[unknown] = start.load_where(self.present)
            start = start.at(self.count * (self.length(unknown.axis) if unknown.axis else 1))

    def predictor(self, coefficients: Expr, matrix: Expr, row: Value) -> Value:
        width = self.length(coefficients.axis)
        cells = self.own(tiles, matrix, coefficients.axis).at((row & -LANES) * width + (row & (LANES - 1)))
        total = Variable(self.code.literal(0, REAL, LANES))
        with self.code.loop(0, width) as j:
            total.set(self.code.intrinsic("fmuladd", cells.load(j * LANES), self.element(coefficients, j), total.get()))
        return total.get()

    def write_loop(self, loop: Loop) -> None:
        self.arrays |= {expr: self.buffer(loop.axis, LANES) for expr in loop.stored}
        kinds = {expr: AXIS_OPS[expr.op] for expr in loop.reductions}
        reductions = {expr: kind.begin(self, expr) for expr, kind in kinds.items() if isinstance(kind, Reduction)}
        with self.code.loop(0, self.length(loop.axis)) as i:
            found: dict[Expr, Value] = {}

            def read(expr: Expr) -> Value:
                return found[expr] if expr in found else self.element(expr, i)

            for expr in loop.steps:
                if expr.op is MATVEC:
                    found[expr] = self.predictor(expr.args[0], expr.args[1], i)
                elif expr.op is GATHER:
                    source, index = expr.args
                    level = self.pointer(positions, index, source.axis).load(i, kind=SHORT).convert("sext", INTEGER)
                    found[expr] = self.element(source, level)
                else:
                    found[expr] = apply(self, expr.op, [read(arg) for arg in expr.args], self.all_lanes)
            for expr in loop.stored:
                self.array(expr).store(read(expr), i * LANES)
            for expr, (step, _) in reductions.items():
                step(read(expr.args[0]), self.all_lanes)
        for _, finish in reductions.values():
            finish()


def _batch() -> Code:
    """Vectors of points `first` to `stop`, counted through all series. Points have shape (series, dimension, count)."""
    code = Code("batch", "void", *[POINTER] * 6, *[INTEGER] * 4)
    points, _, values, series, integers, work, first, stop, count, dimension = code.parameters
    vectors = (count + (LANES - 1)) / LANES
    with code.loop(first, stop) as i:
        place = i / vectors
        start = (i - place * vectors) * LANES
        own = points.at(place * dimension * count + start), values.at(place * count + start)
        code.call("@one", REAL, 1, *own, integers, work, series.load(place, 1, INTEGER), count, count - start)
    code.write("ret void")
    return code


def print_over_points(outputs: tuple[Expr, ...], unknowns: tuple[Expr, ...]) -> tuple[str, Frame]:
    """The source of `batch` for the one output, and the frame that lists its needs."""
    frame = _OverPoints()
    frame.read_points(unknowns)
    for step in schedule(outputs):
        if isinstance(step, Loop):
            frame.write_loop(step)
        else:
            frame.scalars[step] = apply(frame, step.op, [frame.scalar(arg) for arg in step.args], frame.all_lanes)
    value = frame.scalar(outputs[0])
    frame.results.store_where(frame.present, value.equals(value).select(value, -math.inf))
    frame.code.write(f"ret {frame.code.literal(0)}")
    return "\n".join(map(str, [*frame.code.declarations, frame.code, _batch()])), frame
