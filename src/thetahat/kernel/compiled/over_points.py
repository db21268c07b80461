"""Print a scalar for many points at once, each in a lane of its own, where `printer` gives the lanes to rows.

So priors and transforms are vector code too, short series waste no lanes, and a row is read once for all the points.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from thetahat.algebra.axes import GATHER, MATVEC, VECMAT
from thetahat.algebra.expr import Expr
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Producer, Reduction
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, SHORT, Code, Value, Variable
from thetahat.kernel.compiled.data import LANES, positions, tiles
from thetahat.kernel.compiled.frame import Frame, Rows
from thetahat.kernel.compiled.maths import multiply_add
from thetahat.kernel.compiled.printer import Readers, write_steps
from thetahat.kernel.compiled.schedule import Loop, schedule, varying_steps


def can_vectorise_points(outputs: tuple[Expr, ...], unknowns: tuple[Expr, ...]) -> bool:
    """It has no room to keep a value for each row and point, and knows no operation that takes one point."""
    short = {unknown.axis for unknown in unknowns}
    return all(
        step.op in _READERS or (isinstance(AXIS_OPS[step.op], Reduction) and step.op is not VECMAT)
        for step in varying_steps(outputs)
        if step.op in AXIS_OPS
    ) and all(step.axis in short for step in schedule(outputs) if isinstance(step, Loop) and step.stored)


class _OverPoints(Frame):
    """Whatever varies is a vector, with a lane for each point. The points' coordinates lie `count` apart."""

    points = LANES

    def __init__(self) -> None:
        super().__init__(INTEGER, INTEGER)
        self.count, left = self.code.parameters[-2:]
        self.present = Rows(left, left).mask(self.code.literal(1, INTEGER, LANES), 0).equals(1)
        self.all_lanes = Rows(left, self.code.literal(LANES, INTEGER))

    def over_rows(self, partial: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return partial

    def turns(self, axis: str) -> Iterator[Rows]:
        return (Rows(i, self.all_lanes.left) for i in self.code.each(self.length(axis)))

    def element(self, expr: Expr, first: Value) -> Value:
        if not expr.axis:
            return self.scalar(expr)
        return self.array(expr).load(first * LANES, LANES) if expr.varying else self.array(expr).load(first)

    def read_points(self, unknowns: tuple[Expr, ...]) -> None:
        start = self.point
        for unknown in unknowns:
            if unknown.axis:
                kept = self.arrays[unknown] = self.buffer(unknown.axis, LANES)
                for i in self.code.each(self.length(unknown.axis)):
                    kept.store(start.at(i * self.count).load_where(self.present), i * LANES)
            else:
                self.scalars[unknown] = start.load_where(self.present)
            start = start.at(self.count * (self.length(unknown.axis) if unknown.axis else 1))


def _predictor(frame: Frame, expr: Expr, rows: Rows) -> Value:
    (coefficients, matrix), row = expr.args, rows.first
    width = frame.length(coefficients.axis)
    cells = frame.own(tiles, matrix, coefficients.axis).at((row & -LANES) * width + (row & (LANES - 1)))
    total = Variable(frame.code.literal(0, REAL, LANES))
    for j in frame.code.each(width):
        total.set(multiply_add(cells.load(j * LANES), frame.element(coefficients, j), total.get()))
    return total.get()


def _gather(frame: Frame, expr: Expr, rows: Rows) -> Value:
    source, index = expr.args
    level = frame.pointer(positions, index, source.axis).load(rows.first, kind=SHORT)
    return frame.element(source, level.convert("sext", INTEGER))


_READERS: Readers = {MATVEC: Producer(_predictor), GATHER: Producer(_gather)}


def _batch() -> Code:
    """Vectors of points `first` to `stop`, counted through all series. Points have shape (series, dimension, count)."""
    code = Code("batch", "void", *[POINTER] * 6, *[INTEGER] * 4)
    points, _, values, series, integers, work, first, stop, count, dimension = code.parameters
    vectors = (count + (LANES - 1)) / LANES
    for i in code.each(stop, first):
        place = i / vectors
        start = (i - place * vectors) * LANES
        own = points.at(place * dimension * count + start), values.at(place * count + start)
        code.call("@one", REAL, 1, *own, integers, work, series.load(place, 1, INTEGER), count, count - start)
    return code


def print_over_points(outputs: tuple[Expr, ...], unknowns: tuple[Expr, ...]) -> tuple[str, Frame]:
    """The source of `batch` for the one output, and the frame that lists its needs."""
    frame = _OverPoints()
    frame.read_points(unknowns)
    frame.results.store_where(frame.present, write_steps(frame, outputs, _READERS, frame.all_lanes))
    frame.code.write(f"ret {frame.code.literal(0)}")
    return frame.code.module(_batch()), frame
