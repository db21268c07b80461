"""Print a scalar, and perhaps its gradient, as an LLVM module. No text or number of the user's enters it."""

from __future__ import annotations

import math
from collections.abc import Mapping

from thetahat.algebra.axes import GATHER
from thetahat.algebra.expr import Expr, Op
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Pass, Producer, Reduction
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Value
from thetahat.kernel.compiled.data import position
from thetahat.kernel.compiled.elementwise import apply
from thetahat.kernel.compiled.frame import Frame, Rows
from thetahat.kernel.compiled.schedule import Loop, schedule

# How each operation that yields its elements inside a loop reads them.
Readers = Mapping[Op, Producer | Pass | Reduction]


def _write_loop(frame: Frame, loop: Loop, readers: Readers) -> None:
    frame.arrays |= {expr: frame.buffer(loop.axis, frame.points) for expr in loop.stored}
    reductions = {
        expr: kind.begin(frame, expr) for expr in loop.reductions if isinstance(kind := AXIS_OPS[expr.op], Reduction)
    }
    for rows in frame.turns(loop.axis):
        vectors: dict[Expr, Value] = {}

        def read(expr: Expr) -> Value:
            if expr not in vectors:
                vectors[expr] = frame.element(expr, rows.first)
            return vectors[expr]

        for expr in loop.steps:
            if isinstance(source := readers.get(expr.op), Producer):
                vectors[expr] = source.read(frame, expr, rows)
            else:
                vectors[expr] = apply(frame, expr.op, [read(arg) for arg in expr.args], rows)
        for expr in loop.stored:
            frame.array(expr).store(read(expr), rows.first * frame.points)
        for expr, (step, _) in reductions.items():
            step(read(expr.args[0]), rows)
    for _, finish in reductions.values():
        finish()


def write_steps(frame: Frame, outputs: tuple[Expr, ...], readers: Readers, lanes: Rows | None = None) -> Value:
    """Print all that the outputs need, and return the first, with minus infinity for NaN."""
    for step in schedule(outputs):
        if isinstance(step, Loop):
            _write_loop(frame, step, readers)
        elif isinstance(kind := AXIS_OPS.get(step.op), Pass):
            kind.write(frame, step)
        elif step.op is GATHER:
            # One named level, which no loop reads.
            source, index = step.args
            first = frame.integer(position, index, source.axis) * frame.points
            frame.scalars[step] = frame.array(source).load(first, frame.points)
        else:
            frame.scalars[step] = apply(frame, step.op, [frame.scalar(arg) for arg in step.args], lanes)
    value = frame.scalar(outputs[0])
    return value.equals(value).select(value, -math.inf)


def _read_point(frame: Frame, unknowns: tuple[Expr, ...]) -> list[Value]:
    """Load the unknowns. Returns where each starts in the point, and then the dimension."""
    starts = [frame.code.literal(0, INTEGER)]
    for unknown in unknowns:
        own = frame.point.at(starts[-1])
        if unknown.axis:
            frame.code.copy(own, frame.result(unknown), frame.length(unknown.axis))
        else:
            frame.scalars[unknown] = own.load()
        starts.append(starts[-1] + (frame.length(unknown.axis) if unknown.axis else 1))
    return starts


def _write_slope(frame: Frame, unknown: Expr, slope: Expr, start: Value) -> None:
    own = frame.results.at(start)
    if slope.axis:
        frame.code.copy(frame.array(slope), own, frame.length(unknown.axis))
    elif unknown.axis:
        for i in frame.code.each(frame.length(unknown.axis)):
            own.store(frame.scalar(slope), i)
    else:
        own.store(frame.scalar(slope))


def _native() -> Code:
    code = Code("native", REAL, *[POINTER] * 5)
    point, gradient, _, integers, work = code.parameters
    code.write(f"ret {code.call('@one', REAL, 1, point, gradient, integers, work, integers.load(kind=INTEGER))}")
    return code


def _batch() -> Code:
    """Points `first` to `stop`, counted through all series, each series having `count` of them."""
    code = Code("batch", "void", *[POINTER] * 6, *[INTEGER] * 4)
    points, gradients, values, series, integers, work, first, stop, count, dimension = code.parameters
    for i in code.each(stop, first):
        point, gradient, own = points.at(i * dimension), gradients.at(i * dimension), series.load(i / count, 1, INTEGER)
        values.store(code.call("@one", REAL, 1, point, gradient, integers, work, own), i)
    return code


def _batch_of_vectors(count: int) -> Code:
    """`words` has the address and the stride in bytes of the points, the slopes, the values and so many vectors."""
    code = Code("batch", "void", INTEGER, *[POINTER] * 3)
    points, words, integers, work = code.parameters
    for i in code.each(points):
        point, slopes, value, *vectors = (
            words.load(2 * k, kind=POINTER).at(i * words.load(2 * k + 1, kind=INTEGER), "i8") for k in range(3 + count)
        )
        value.store(code.call("@one", REAL, 1, point, slopes, integers, work, code.integer(0), *vectors))
    return code


def print_module(
    outputs: tuple[Expr, ...], unknowns: tuple[Expr, ...], slopes: int | None = None, vectors: tuple[Expr, ...] = ()
) -> tuple[str, Frame]:
    """The source of `native` and `batch`, and the frame that lists their needs. So many `slopes` follow the value.

    Any `vectors` are used where the caller keeps them, and then there is only `batch`.
    """
    frame = Frame(*[POINTER] * len(vectors))
    frame.arrays |= zip(vectors, frame.code.parameters[5:], strict=True)
    starts = _read_point(frame, unknowns)
    value = write_steps(frame, outputs, AXIS_OPS)
    for unknown, slope, start in zip(unknowns, outputs[1:][:slopes], starts, strict=False):
        _write_slope(frame, unknown, slope, start)
    frame.code.write(f"ret {value}")
    return frame.code.module(*([_batch_of_vectors(len(vectors))] if vectors else [_native(), _batch()])), frame
