"""Run sweeps over the data of one series: as machine code where they can be compiled, and otherwise on NumPy."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from thetahat.algebra.axes import is_solution
from thetahat.algebra.evaluate import in_numpy_terms, numpy_function
from thetahat.algebra.expr import Expr, Values, ordered
from thetahat.arrays import Array, address_of
from thetahat.kernel.base import hoisted
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Reduction, Steps, add_at_levels
from thetahat.kernel.compiled.data import Data
from thetahat.kernel.compiled.frame import Frame
from thetahat.kernel.compiled.kernel import Bound, Program, has_versions, in_compiled_terms
from thetahat.kernel.compiled.printer import print_module
from thetahat.kernel.compiled.products import PRODUCTS
from thetahat.kernel.sweep import ADDITION, Sweep

_BATCH = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
# So few nodes compile in a few tenths of a second. More repay it within one fit only with so many rows for each.
_FEW_NODES, _ROWS_A_NODE = 600, 10


def _print_addition(frame: Frame, expr: Expr) -> Steps:
    _, index, totals = expr.args
    return lambda value, rows: add_at_levels(frame, frame.array(totals), index, totals.axis, rows, value), lambda: None


AXIS_OPS.update({**PRODUCTS, ADDITION: Reduction(_print_addition)})


@lru_cache(maxsize=256)
def _program(sweep: Sweep) -> Program | None:
    outputs = in_compiled_terms(sweep.outputs)
    # NumPy hands a solver all the points at once.
    if not has_versions(outputs) or any(map(is_solution, ordered(outputs))):
        return None
    return Program(outputs, *print_module(outputs, sweep.unknowns, len(sweep.slopes), sweep.vectors))


@lru_cache(maxsize=256)
def _function(sweep: Sweep) -> tuple[tuple[Expr, ...], Any]:
    fixed = hoisted(outputs := in_numpy_terms(sweep.outputs))
    return fixed, numpy_function((*fixed, *sweep.unknowns, *sweep.vectors), outputs)


def _natively(batch: Any, bound: Bound, *arrays: Array) -> None:
    words = [word for x in arrays for word in (address_of(x), x.strides[0] * (len(x) > 1))]
    work = np.empty(bound.work_size)
    batch(len(arrays[2]), struct.pack(f"{len(words)}q", *words), address_of(bound.integers), address_of(work))


@np.errstate(all="ignore")
def _on_numpy(function: Any, slices: list[slice], count: int, *arrays: Array) -> None:
    points, slopes, values, *vectors = arrays
    value, *parts = function(*(points[None, :, part] for part in slices), *(x[None] for x in vectors))
    np.fmax(value.ravel(), -np.inf, out=values)
    for part, slope in zip(slices, parts[:count], strict=False):
        slopes[None, :, part] = slope


class Sweeper:
    """`slices` are the parts of a point that belong to each of the sweeps' unknowns. The longest axis has `rows`."""

    def __init__(self, values: Values, slices: list[slice], rows: int, backend: str) -> None:
        self._data, self._slices = Data(values), slices
        self._most_nodes = {"numpy": 0, "numba": math.inf}.get(backend, max(_FEW_NODES, rows / _ROWS_A_NODE))
        self._bound: dict[Sweep, Callable[..., None]] = {}

    def _bind(self, sweep: Sweep) -> Callable[..., None]:
        data, slices = self._data, self._slices
        data.lengths |= {x.axis: part.stop - part.start for x, part in zip(sweep.unknowns, slices, strict=True)}
        if sweep.size <= self._most_nodes and (program := _program(sweep)):
            return partial(_natively, _BATCH(program.address("batch")), Bound(program, data))
        fixed, function = _function(sweep)
        data.evaluate(fixed)
        return partial(_on_numpy, partial(function, *map(data.fixed.get, fixed)), slices, len(sweep.slopes))

    def __call__(self, sweep: Sweep, points: Array, effects: Array, *vectors: Array) -> tuple[Array, Array]:
        """Return the values and the slopes, or zeros. Every array has a row for each point, or one row.

        The first vector is only read, and the rows of the others must be contiguous.
        """
        if sweep not in self._bound:
            self._bound[sweep] = self._bind(sweep)
        count = max(map(len, (points, effects, *vectors)))
        values, slopes = np.empty(count), np.zeros((count, points.shape[1]))
        self._bound[sweep](np.ascontiguousarray(points), slopes, values, np.ascontiguousarray(effects), *vectors)
        return values, slopes
