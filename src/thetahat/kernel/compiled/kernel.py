"""The compiled back end: the same interface as `NumpyKernel`, for jobs large enough to repay compiling."""

from __future__ import annotations

import copy
import ctypes
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from thetahat.algebra.axes import is_solution, without_repeats
from thetahat.algebra.derivative import gradient
from thetahat.algebra.expr import DATA, Expr, Op, Values, leaves, ordered, spell_out
from thetahat.arrays import Array, address_of
from thetahat.kernel.base import Native, hoisted, widths
from thetahat.kernel.compiled import machine
from thetahat.kernel.compiled.axis_ops import AXIS_OPS
from thetahat.kernel.compiled.data import LANES, Data, axis_length, padded
from thetahat.kernel.compiled.elementwise import PRIMITIVES, has_routine, scipy_address
from thetahat.kernel.compiled.frame import Frame
from thetahat.kernel.compiled.logarithms import with_products
from thetahat.kernel.compiled.over_points import can_vectorise_points, print_over_points
from thetahat.kernel.compiled.printer import print_module
from thetahat.kernel.compiled.schedule import varying_steps

# Compiled code returns to Python, where Ctrl-C is noticed, after about this many elements of data.
_ELEMENTS_A_CALL = 1_000_000
# The lanes hold points when a series has this many of them, and few enough coordinates to keep them in the cache.
_MANY_POINTS, _MOST_POINTS = 128, 512
# Whether the gradient follows the value, or else the expressions that follow it in its place.
Slopes = bool | tuple[Expr, ...]
_BATCH = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6, *[ctypes.c_int64] * 4)


def _is_ours(op: Op) -> bool:
    return op in PRIMITIVES or op in AXIS_OPS or has_routine(op)


def in_compiled_terms(outputs: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return with_products(spell_out(without_repeats(outputs), lambda expr: not expr.varying or _is_ours(expr.op)))


def has_versions(outputs: tuple[Expr, ...]) -> bool:
    """Whether every operation that the unknowns enter has a compiled version."""
    return all(_is_ours(step.op) or scipy_address(step.op) for step in varying_steps(outputs))


@lru_cache(maxsize=256)
def _outputs(scalar: Expr, unknowns: tuple[Expr, ...], slopes: Slopes) -> tuple[Expr, ...]:
    return in_compiled_terms((scalar, *(gradient(scalar, unknowns) if slopes is True else slopes or ())))


@lru_cache(maxsize=256)
def can_compile(scalar: Expr, unknowns: tuple[Expr, ...]) -> bool:
    """Whether the value and the gradient both can be."""
    try:
        return has_versions(_outputs(scalar, unknowns, True))
    except NotImplementedError:
        return False


class Program:
    """Machine code, and what it needs of the data. `address` finds a function in it by name."""

    def __init__(self, outputs: tuple[Expr, ...], source: str, frame: Frame) -> None:
        self.over_points = frame.points > 1
        self.fixed, self.requests, self.buffers = hoisted(outputs), list(frame.requests), frame.buffers
        # A solver's work does not show in the size of its data.
        self.most_points = 16 if any(map(is_solution, ordered(outputs))) else _ELEMENTS_A_CALL
        self.address = cache(machine.load(source).get_function_address)
        self.batch = _BATCH(self.address("batch"))


@lru_cache(maxsize=256)
def _program(scalar: Expr, unknowns: tuple[Expr, ...], slopes: Slopes, many: bool) -> Program:
    outputs = _outputs(scalar, unknowns, slopes)
    if many and not can_vectorise_points(outputs, unknowns):
        return _program(scalar, unknowns, slopes, False)
    return Program(outputs, *(print_over_points if many else print_module)(outputs, unknowns))


class Bound:
    """A program and its data. `integers` holds addresses, which are good for as long as this lives."""

    def __init__(self, program: Program, data: Data) -> None:
        self.program = program
        data.evaluate(program.fixed)
        self._answers = [data.answer(request) for request in program.requests]
        self.integers = np.array([0, *(x if isinstance(x, int) else address_of(x) for x in self._answers)], np.int64)
        self.work_size = LANES + sum(padded(axis_length(data, axis)) * width + LANES for axis, width in program.buffers)
        elements = self.work_size + sum(data.fixed[expr][0].size for expr in program.fixed if expr.axis)
        self.turns_a_call = min(max(_ELEMENTS_A_CALL // elements, 1), program.most_points)


class CompiledKernel:
    def __init__(self, scalar: Expr, unknowns: tuple[Expr, ...], values: Values, slopes: Slopes = True) -> None:
        self._scalar, self._unknowns, self._slopes = scalar, unknowns, slopes
        sizes = widths(unknowns, values)
        self._dimension = sum(sizes)
        self._data = Data(values)
        self._data.lengths |= {unknown.axis: size for unknown, size in zip(unknowns, sizes, strict=True)}
        self._bound: dict[tuple[bool, bool], Bound] = {}
        count = max((len(x) for x in map(values.__getitem__, leaves([scalar], DATA)) if np.ndim(x)), default=1)
        self._series = np.arange(count, dtype=np.int64)
        self._shared = count == 1

    def _bind(self, with_gradient: bool, many: bool = False) -> Bound:
        if (use := (with_gradient, many)) not in self._bound:
            self._bound[use] = Bound(
                _program(self._scalar, self._unknowns, with_gradient and self._slopes, many), self._data
            )
        return self._bound[use]

    def _run(self, points: Array, slopes: Array | None) -> Array:
        count = points.shape[1]
        many = slopes is None and count >= _MANY_POINTS and self._dimension <= _MOST_POINTS
        bound = self._bind(slopes is not None, many)
        series = self._series if len(self._series) != 1 else self._series.repeat(len(points))
        if points.shape[::2] != (len(series), self._dimension):
            raise ValueError(f"points have shape {points.shape}, not ({len(series)}, any, {self._dimension})")
        values, work = np.empty(points.shape[:2]), np.empty(bound.work_size)
        points = np.ascontiguousarray(points.swapaxes(1, 2) if bound.program.over_points else points, np.float64)
        arrays = points, points if slopes is None else slopes, values, series, bound.integers, work
        addresses = [address_of(array) for array in arrays]
        turns = len(series) * (padded(count) // LANES if bound.program.over_points else count)
        for first in range(0, turns, bound.turns_a_call):
            bound.program.batch(*addresses, first, min(first + bound.turns_a_call, turns), count, self._dimension)
        return values

    def value(self, points: Array) -> Array:
        return self._run(points, None)

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        slopes = np.empty(points.shape)
        return self._run(points, slopes), slopes

    def select(self, series: Array) -> CompiledKernel:
        if self._shared:
            return self
        chosen = copy.copy(self)
        chosen._series = np.ascontiguousarray(self._series[series])
        return chosen

    def native(self, with_gradient: bool = True) -> Native:
        """The value and gradient of the first series, for compiled samplers."""
        bound = self._bind(with_gradient)
        integers = bound.integers.copy()
        integers[0] = self._series[0]
        address = bound.program.address("native")
        return Native(address, np.empty(0), integers, bound.work_size, bound, self._series, bound.turns_a_call)


@dataclass(frozen=True)
class GaussNewtonKernel:
    """A kernel whose slopes and Hessian along some axes are expressions. `full` takes those axes after the point."""

    plain: CompiledKernel
    full: CompiledKernel

    @classmethod
    def of(
        cls, scalar: Expr, unknowns: tuple[Expr, ...], axes: tuple[Expr, ...], along: tuple[Expr, ...], values: Values
    ) -> GaussNewtonKernel:
        plain, full = CompiledKernel(scalar, unknowns, values), CompiledKernel(scalar, unknowns + axes, values, along)
        full._data = plain._data
        return cls(plain, full)

    def value(self, points: Array) -> Array:
        return self.plain.value(points)

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self.plain.value_and_gradient(points)

    def gauss_newton(self, point: Array, axes: Array) -> tuple[Array, Array, Array]:
        (count, size), inputs = point.shape, np.concatenate([point, axes.reshape(len(point), -1)], 1)
        value, found = self.full.value_and_gradient(inputs[:, None])
        return value[:, 0], found[:, 0, :size], found[:, 0, size:].reshape(count, size, size)

    def select(self, series: Array) -> GaussNewtonKernel:
        return GaussNewtonKernel(self.plain.select(series), self.full.select(series))

    def native(self) -> Native:
        return replace(self.full.native(), has_curvature=True)
