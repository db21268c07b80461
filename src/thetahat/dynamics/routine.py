"""Machine code that fills several columns at once, as a node that both back ends can run."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.expr import Expr, node
from thetahat.arrays import Array
from thetahat.kernel.compiled import machine
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Pass, Producer
from thetahat.kernel.compiled.cells import Cells, allocate
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Count, Value
from thetahat.kernel.compiled.data import LANES
from thetahat.kernel.compiled.frame import Frame, Rows

_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 4)
# A batch returns to Python, where Ctrl-C is noticed, about this often, in seconds.
_STRETCH = 0.1
_FIRST_STRETCH = 64


class Routine(Code):
    """`void routine(table, columns, rows, stride, first, stop)` fills `width` columns at each point from `first`.

    `table` has, for each argument, its address and its strides by point and by row. Columns lie `stride` apart.
    """

    def __init__(self, width: int) -> None:
        super().__init__("routine", "void", POINTER, POINTER, *[INTEGER] * 4)
        self._table, self._columns, self.rows, self.stride, self.first, self.stop = self.parameters
        self.width = width

    def points(self) -> Iterator[Value]:
        return self.each(self.stop, self.first)

    def argument(self, k: Count, point: Count) -> Callable[[Count], Value]:
        """How to read an argument in any row."""
        by_point, by_row = (self._table.load(k * 3 + j, kind=INTEGER) for j in (1, 2))
        start = self._table.load(k * 3, kind=POINTER).at(by_point * point)
        return lambda row: start.load(by_row * row)

    def columns(self, point: Value) -> Cells:
        return Cells(self._columns.at(point * self.stride * self.width))


class _Loaded:
    def __init__(self, width: int, write: Callable[[Routine], None]) -> None:
        code = Routine(width)
        write(code)
        self._engine = machine.load(code.module())
        self.address: int = self._engine.get_function_address("routine")
        self.function = _FUNCTION(self.address)


def _run(load: Callable[[], _Loaded], width: int, *args: Array) -> Array:
    """Shape (series, points, width, rows)."""
    arrays = [np.array(arg, float, copy=None, ndmin=3) for arg in args]
    series, points, rows = map(max, zip(*[array.shape for array in arrays], strict=True))
    table: list[int] = []
    for k, array in enumerate(arrays):
        if series > 1 and points > 1 and array.shape[:2] != (1, 1):
            array = arrays[k] = np.broadcast_to(array, (series, points, array.shape[2])).reshape(1, series * points, -1)
        (a, b, c), (by_series, by_point, by_row) = array.shape, array.strides
        table += array.ctypes.data, (by_series * (a > 1) + by_point * (b > 1)) // 8, by_row * (c > 1) // 8
    function, places, columns = load().function, np.array(table, np.int64), np.empty((series, points, width, rows))
    done, stretch = 0, _FIRST_STRETCH
    while done < series * points:
        began, stop = time.perf_counter(), min(done + stretch, series * points)
        function(places.ctypes.data, columns.ctypes.data, rows, rows, done, stop)
        done, stretch = stop, math.ceil(stretch * min(_STRETCH / (time.perf_counter() - began + 1e-9), 100))
    return columns


def _write(load: Callable[[], _Loaded], width: int, frame: Frame, expr: Expr) -> None:
    code, rows, stride = frame.code, frame.length(expr.axis), frame.padded_length(expr.axis)
    table = allocate(code, 3 * len(expr.args), kind=INTEGER)
    for k, arg in enumerate(expr.args):
        place = frame.array(arg) if arg.axis else code.stack(REAL)
        if not arg.axis:
            place.store(frame.scalar(arg))
        table[3 * k], table[3 * k + 1], table[3 * k + 2] = place.convert("ptrtoint", INTEGER), 0, bool(arg.axis)
    columns = frame.arrays[expr] = frame.buffer(expr.axis, width)
    for count in code.each(width + 1, 1):
        columns.store(code.literal(1, REAL, LANES), count * stride - LANES)
    function = frame.pointer(lambda _: load().address)
    code.write(f"call void {function.name}({table.start}, {columns}, {rows}, {stride}, i64 0, i64 1)")


def joint_op(name: str, width: int, write: Callable[[Routine], None], **facts: Any) -> AxisOp:
    """The operation whose value is all the columns. It is compiled when first used, and only `column_op` reads it."""
    load = cache(partial(_Loaded, width, write))
    op = AxisOp(name, partial(_run, load, width), compiled=True, within_series=True, **facts)
    AXIS_OPS[op] = Pass(partial(_write, load, width))
    return op


def column_op(name: str, column: int, **facts: Any) -> AxisOp:
    """One column of its first argument. The joint node's own arguments follow, so that derivatives reach them."""

    def read(frame: Frame, expr: Expr, rows: Rows) -> Value:
        return frame.array(expr.args[0]).load(frame.padded_length(expr.axis) * column + rows.first, LANES)

    op = AxisOp(name, lambda joint, *_: joint[:, :, column], within_series=True, **facts)
    AXIS_OPS[op] = Producer(read)
    return op


_slope_op = cache(partial(column_op, "sensitivity"))


class Solver:
    """A routine with first derivatives. `write(moving, code)` prints one that follows its `width` columns with as
    many slopes in each input that `moving` lists. Only the `felt` inputs have any."""

    def __init__(
        self,
        width: int,
        write: Callable[[tuple[int, ...], Routine], None],
        felt: Collection[int],
        in_lanes: bool = False,
    ) -> None:
        self._width, self._write, self._felt, self._in_lanes = width, write, felt, in_lanes
        self._joint = cache(self._new_joint)
        self._columns = [
            column_op("solution", i, partials=partial(self._partials, i), is_solved=True) for i in range(width)
        ]

    def __call__(self, leading: Sequence[Expr], inputs: Sequence[Expr]) -> list[Expr]:
        axis = next((each.axis for each in (*leading, *inputs) if each.axis), "")
        joint = node(self._joint(()), (*leading, *inputs), axis)
        return [node(op, (joint, *inputs), axis) for op in self._columns]

    def _new_joint(self, moving: tuple[int, ...]) -> AxisOp:
        width, plain = self._width * (1 + len(moving)), self._joint(()) if moving else None
        return joint_op("solver", width, partial(self._write, moving), includes=plain, in_lanes=self._in_lanes)

    def _partials(self, column: int, _: Expr, joint: Expr, *inputs: Expr) -> tuple[Expr | None, ...]:
        moving = tuple(k for k, each in enumerate(inputs) if each.varying and k in self._felt)
        fuller = node(self._joint(moving), joint.args, joint.axis)
        slopes = {k: node(_slope_op(i * self._width + column), (fuller,), joint.axis) for i, k in enumerate(moving, 1)}
        return None, *map(slopes.get, range(len(inputs)))
