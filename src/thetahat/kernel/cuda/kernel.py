"""The GPU back end. The data stay on the device; points go up and results come back at every call."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.algebra.axes import MATVEC, without_repeats
from thetahat.algebra.derivative import gradient
from thetahat.algebra.expr import CONSTANT, Expr, Values, spell_out
from thetahat.arrays import Array
from thetahat.kernel.base import hoisted, widths
from thetahat.kernel.compiled.data import Data, axis_length
from thetahat.kernel.compiled.schedule import varying_steps
from thetahat.kernel.cuda.device import find_cupy, refuse
from thetahat.kernel.cuda.operations import check_printable
from thetahat.kernel.cuda.printer import Printer, Sweep

# A block this small can be launched however many registers a thread takes.
_BLOCK = 128
# A thread takes in at most this many rows or partial results. So the order of a sum follows from its length alone,
# and a series gets the same answer in any batch.
_TERMS = 64
# These keep a launch short, for Ctrl-C and for the watchdog of a GPU that drives a display, and its scratch at 128 MB.
_THREADS_A_LAUNCH, _DOUBLES_AT_ONCE = 2**20, 2**24


@dataclass(frozen=True)
class DeviceProgram:
    """The data that a model needs, the widths of its design matrices, and its source without and with the gradient."""

    fixed: tuple[Expr, ...]
    matrices: dict[Expr, int]
    printed: tuple[Printer, Printer]


@lru_cache(maxsize=256)
def program_of(scalar: Expr, unknowns: tuple[Expr, ...], sizes: tuple[int, ...]) -> DeviceProgram:
    """Raises `NotApplicableError` if the model cannot be printed."""
    try:
        outputs = without_repeats((scalar, *gradient(scalar, unknowns)))
    except NotImplementedError as error:
        refuse(str(error))
    outputs = spell_out(outputs, supported=lambda expr: not expr.varying)
    short = {unknown.axis: size for unknown, size in zip(unknowns, sizes, strict=True) if unknown.axis}
    check_printable(outputs, short)
    fixed = tuple(expr for expr in hoisted(outputs) if expr.op is not CONSTANT)
    matrices = {step.args[1]: short[step.args[0].axis] for step in varying_steps(outputs) if step.op is MATVEC}
    value, both = (Printer(some, unknowns, short, fixed) for some in (outputs[:1], outputs))
    return DeviceProgram(fixed, matrices, (value, both))


@lru_cache(maxsize=1024)
def _function(cupy: Any, source: str, name: str) -> Any:
    """CuPy compiles a source once for all its functions, and keeps the result on disk."""
    return cupy.RawKernel(source, name)


def _lanes(terms: int) -> int:
    return max(-(-terms // _TERMS), 1)


def _packed(program: DeviceProgram, data: Data) -> tuple[Array, Array]:
    """All the data end to end, and their layout. Shapes are enforced here, because the device checks nothing."""
    parts, layout, offset = [np.zeros(1)], [], 1
    for expr in program.fixed:
        value = data.fixed[expr]
        part = np.broadcast_to(value, (len(value), program.matrices.get(expr, 1), axis_length(data, expr.axis)))
        parts.append(part)
        layout += [offset, part[0].size if len(part) > 1 else 0]
        offset += part.size
    return np.concatenate(parts, axis=None, dtype=np.float64), np.array([*layout, 0], np.int64)


class CudaKernel:
    def __init__(self, scalar: Expr, unknowns: tuple[Expr, ...], values: Values) -> None:
        self._cupy = find_cupy()
        sizes = tuple(widths(unknowns, values))
        self._program, self._dimension = program_of(scalar, unknowns, sizes), sum(sizes)
        data = Data(values)
        data.lengths |= {"": 1, **{unknown.axis: size for unknown, size in zip(unknowns, sizes, strict=True)}}
        data.evaluate(self._program.fixed)
        self._lengths = {sweep.axis: axis_length(data, sweep.axis) for sweep in self._program.printed[True].sweeps}
        (count,) = np.broadcast_shapes((1,), *(value.shape[:1] for value in data.fixed.values()))
        self._series: Array | None = np.arange(count) if count != 1 else None
        self._data = tuple(map(self._upload, _packed(self._program, data)))

    def _upload(self, array: Array) -> Any:
        return self._cupy.asarray(np.ascontiguousarray(array), blocking=True)

    def _launch(self, printed: Printer, name: str, threads: int, *arguments: Any) -> None:
        function = _function(self._cupy, printed.source, name)
        for first in range(0, threads, _THREADS_A_LAUNCH):
            stop = min(first + _THREADS_A_LAUNCH, threads)
            # CuPy passes a NumPy scalar as the type that it has, whatever the kernel declares.
            typed = tuple(np.int64(x) if isinstance(x, int) else x for x in (*arguments, first, stop))
            function((-((first - stop) // _BLOCK),), (_BLOCK,), typed)

    def _sweep(self, printed: Printer, sweep: Sweep, common: tuple[Any, ...], totals: Any, items: int) -> None:
        groups, rows = len(sweep.slots) * items, self._lengths[sweep.axis]

        def room(lanes: int) -> Any:
            if lanes > 1:
                return self._cupy.empty(groups * lanes, np.float64)
            return totals[sweep.slots.start * items : sweep.slots.stop * items]

        lanes = _lanes(rows)
        partials = room(lanes)
        self._launch(printed, sweep.name, items * lanes, *common, partials, rows, lanes)
        while lanes > 1:
            fewer = _lanes(lanes)
            folded = room(fewer)
            self._launch(printed, "fold", groups * fewer, partials, folded, sweep.sums * items, lanes, fewer)
            partials, lanes = folded, fewer

    def _run(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        series = np.zeros(len(points)) if self._series is None else self._series
        series = series.repeat(len(points)) if len(series) == 1 else series
        if points.shape[::2] != (len(series), self._dimension):
            raise ValueError(f"points have shape {points.shape}, not ({len(series)}, any, {self._dimension})")
        printed, width = self._program.printed[with_gradient], self._dimension * with_gradient
        values, slopes = np.empty(points.shape[:2]), np.empty((*points.shape[:2], width))
        flat = np.asarray(points, np.float64).reshape(values.size, self._dimension)
        lanes = _lanes(max(self._lengths.values(), default=1))
        doubles = printed.slots * (lanes + _lanes(lanes) + 1) + self._dimension + width + 1
        step = max(min(_THREADS_A_LAUNCH // lanes, _DOUBLES_AT_ONCE // doubles), 1)
        owners = self._upload(series.astype(np.int64))
        for first in range(0, values.size, step):
            items = min(step, values.size - first)
            totals, out = (self._cupy.empty(size * items, np.float64) for size in (printed.slots, 1 + width))
            some = self._upload(flat[first : first + items])
            common = (*self._data, owners, some, totals, first, points.shape[1], items)
            for sweep in printed.sweeps:
                self._sweep(printed, sweep, common, totals, items)
            self._launch(printed, "finish", items, *common, out, 0, 1)
            found = self._cupy.asnumpy(out)
            values.reshape(-1)[first : first + items] = found[:items]
            slopes.reshape(-1)[first * width : (first + items) * width] = found[items:]
        return values, slopes

    def value(self, points: Array) -> Array:
        return self._run(points, False)[0]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self._run(points, True)

    def select(self, series: Array) -> CudaKernel:
        if self._series is None:
            return self
        chosen = copy.copy(self)
        chosen._series = self._series[series]
        return chosen
