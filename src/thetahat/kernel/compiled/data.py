"""A kernel's data, laid out for vector code. Each layout is made once and serves the value and the gradient alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Expr, Values
from thetahat.arrays import Array, address_of
from thetahat.kernel.compiled.cache import processor
from thetahat.kernel.compiled.code import ALIGNMENT

# The doubles in a vector register: AVX-512, AVX, or else Arm's NEON or SSE.
REGISTER = 8 if "+avx512f" in processor()[1] else 4 if "+avx" in processor()[1] else 2
# Rows are taken four registers at a time, which hides the latency of exp and log. Every array along an axis is padded
# to a multiple of this, so that a loop has no remainder and only sums need a mask.
LANES = 4 * REGISTER

# A function of the data and its further arguments, which gives an integer or an array.
Request = tuple[Callable[..., Any], tuple[Any, ...]]


class Data:
    def __init__(self, values: Values) -> None:
        self.values = values
        self.fixed: dict[Expr, Array] = {}
        self.lengths: dict[str, int] = {}
        self._answers: dict[Request, Any] = {}

    def evaluate(self, exprs: Iterable[Expr]) -> None:
        new = [expr for expr in exprs if expr not in self.fixed]
        for expr, value in zip(new, evaluate_all(new, self.values), strict=True):
            self.fixed[expr] = value if value.ndim == 3 else value.reshape((1,) * (3 - value.ndim) + value.shape)
        # Longest first, since a length of 1 may stand for any.
        for expr in sorted((expr for expr in new if expr.axis), key=lambda expr: -self.fixed[expr].shape[2]):
            self.lengths.setdefault(expr.axis, self.fixed[expr].shape[2])

    def answer(self, request: Request) -> Any:
        if request not in self._answers:
            self._answers.setdefault(request, request[0](self, *request[1]))
        return self._answers[request]


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def _aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _padded_rows(rows: Array, size: int, dtype: type) -> Array:
    """The padding repeats the last element, so that it takes no slow path that the data do not."""
    result = _aligned_zeros((len(rows), padded(size)), dtype)
    result[:, :size], result[:, size:] = rows, rows[:, -1:]
    return result


def axis_length(data: Data, axis: str) -> int:
    return data.lengths[axis] if axis in data.lengths else int(data.values[length(axis)].item())


def column(data: Data, expr: Expr) -> Array:
    """Shape (series or 1, padded length)."""
    return _padded_rows(data.fixed[expr][:, 0], axis_length(data, expr.axis), np.float64)


@dataclass(eq=False)
class Numbers:
    """The scalars that a kernel reads, which share one table."""

    exprs: list[Expr] = field(default_factory=list)


def numbers(data: Data, wanted: Numbers) -> Array:
    """Shape (series or 1, scalars)."""
    values = [data.fixed[expr] for expr in wanted.exprs]
    if (series := max(map(len, values))) > 1:
        values = [np.broadcast_to(x, (series, 1, 1)) for x in values]
    return np.concatenate(values, 2, dtype=np.float64)[:, 0]


def positions(data: Data, index: Expr, levels: str) -> Array:
    """An index, checked here because compiled code checks nothing."""
    checked, size = data.fixed[index][0], axis_length(data, levels)
    if checked.size and not 0 <= checked.min() <= checked.max() < size:
        checked = np.arange(size).take(checked)
    return _padded_rows(checked, axis_length(data, index.axis), np.int32)


def position(data: Data, index: Expr, levels: str) -> int:
    return range(axis_length(data, levels))[int(data.fixed[index].item())]


def tiles(data: Data, matrix: Expr, coefficients: str) -> Array:
    """A design matrix as (series, blocks of rows, coefficients, lanes), which a loop reads front to back."""
    columns = data.fixed[matrix]
    shape = len(columns), axis_length(data, coefficients), axis_length(data, matrix.axis)
    if columns.shape != shape:
        raise ValueError(f"a design matrix has shape {columns.shape} where its axes have {shape}")
    whole, rest = divmod(shape[2], LANES)
    result = _aligned_zeros((shape[0], whole + bool(rest), shape[1], LANES))
    result[:, :whole] = columns[..., : whole * LANES].reshape(*shape[:2], whole, LANES).swapaxes(1, 2)
    result[:, whole:, :, :rest] = columns[:, None, :, whole * LANES :]
    return result


def series_stride(data: Data, layout: Callable[..., Array], *args: Any) -> int:
    """How many elements lie between two series in a layout; none if they share it."""
    cells = data.answer((layout, args))
    return int(cells[0].size) if len(cells) > 1 else 0
