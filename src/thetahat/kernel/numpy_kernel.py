"""The NumPy back end: ready at once, and the reference for the compiled one."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import SUM, AxisOp
from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate_all, in_numpy_terms, numpy_function
from thetahat.algebra.expr import Expr, Values, ordered
from thetahat.arrays import Array, spans
from thetahat.kernel.base import hoisted, widths

# Row temporaries of this many doubles stay in the processor's cache, and below the size that malloc maps afresh.
_BLOCK = 15_000


class _Program:
    """Outputs as one function, and in three parts, so that only the middle one, over the rows, runs in blocks."""

    def __init__(self, outputs: tuple[Expr, ...], unknowns: tuple[Expr, ...]) -> None:
        outputs = in_numpy_terms(outputs)
        self.fixed = hoisted(outputs)
        given = (*self.fixed, *unknowns)
        self.whole = numpy_function(given, outputs, reuse=True)

        steps = [expr for expr in ordered(outputs, stop=lambda expr: not expr.varying) if expr.varying and expr.args]
        after_rows: set[Expr] = set()
        for step in steps:
            if step.axis or any(arg in after_rows or (arg.axis and arg.varying) for arg in step.args):
                after_rows.add(step)
        on_rows = [step for step in steps if step.axis or any(arg.axis for arg in step.args)]
        middle = after_rows.intersection(ordered(on_rows))
        tail = after_rows - middle
        to_tail = [*outputs, *(arg for step in steps if step in tail for arg in step.args)]
        from_middle = tuple(dict.fromkeys(expr for expr in to_tail if expr in middle))
        to_middle = tuple(dict.fromkeys(a for step in steps if step in middle for a in step.args if a not in middle))
        from_head = tuple(dict.fromkeys([*to_middle, *(expr for expr in to_tail if expr not in after_rows)]))
        of_arrays = {arg for step in steps if isinstance(step.op, AxisOp) for arg in step.args}
        self.may_be_bare = [not expr.axis and expr not in of_arrays for expr in self.fixed]
        self.per_point = [expr.varying for expr in to_middle]
        self.along_rows = [bool(expr.axis) for expr in to_middle]
        self.only_sums = all(expr.op is SUM for expr in from_middle) and all(
            step.op is SUM
            or (not isinstance(step.op, AxisOp) and all(arg.op is not SUM for arg in step.args if arg in middle))
            for step in middle
        )
        self.head = numpy_function(given, from_head, reuse=True)
        self.middle = numpy_function(to_middle, from_middle, reuse=True)
        self.tail = numpy_function((*from_head, *from_middle), outputs, reuse=True)

    def _middle(self, inputs: list[Array], rows: int) -> Sequence[Array]:
        """Very long rows go in stretches, where the sums of the stretches add up to the result."""
        pairs = list(zip(inputs, self.along_rows, strict=True))
        if rows <= _BLOCK or not self.only_sums or any(cut and x.shape[2] != rows for x, cut in pairs):
            return self.middle(*inputs)
        stretches = [slice(first, first + _BLOCK) for first in range(0, rows, _BLOCK)]
        sums = [self.middle(*[x[:, :, stretch] if cut else x for x, cut in pairs]) for stretch in stretches]
        return [np.sum(parts, axis=0) for parts in zip(*sums, strict=True)]

    def in_blocks(self, inputs: list[Array], series: int, points: int, rows: int) -> tuple[Array, ...]:
        head = self.head(*inputs)
        point_step = max(_BLOCK // rows, 1)
        series_step = max(point_step // points, 1)
        sums: list[Array] = []
        for first in range(0, series, series_step):
            some = slice(first, first + series_step)
            own = [x[some] if x.ndim and len(x) > 1 else x for x in head[: len(self.per_point)]]
            for start in range(0, points, point_step):
                block = slice(start, start + point_step)
                parts = self._middle(
                    [x[:, block] if cut else x for x, cut in zip(own, self.per_point, strict=True)], rows
                )
                sums = sums or [np.empty((series, points, part.shape[2])) for part in parts]
                for total, part in zip(sums, parts, strict=True):
                    total[some, block] = part
        return self.tail(*head, *sums)


@lru_cache(maxsize=256)
def _program(scalar: Expr, unknowns: tuple[Expr, ...], with_gradient: bool) -> _Program:
    return _Program((scalar, *gradient(scalar, unknowns)) if with_gradient else (scalar,), unknowns)


class NumpyKernel:
    def __init__(self, scalar: Expr, unknowns: tuple[Expr, ...], values: Values) -> None:
        self._scalar, self._unknowns, self._values = scalar, unknowns, values
        self._slices = spans(widths(unknowns, values))
        self._bound: dict[bool, tuple[_Program, tuple[Array, ...], int]] = {}
        self._series: Array | None = None

    def _bind(self, with_gradient: bool) -> tuple[_Program, tuple[Array, ...], int]:
        if with_gradient not in self._bound:
            program = _program(self._scalar, self._unknowns, with_gradient)
            fixed = evaluate_all(program.fixed, self._values)
            # On small arrays a ufunc is three times as quick if they are contiguous, and alike or of no dimension.
            pairs = zip(fixed, program.may_be_bare, strict=True)
            fixed = tuple(x.reshape(()) if bare and x.size == 1 else x for x, bare in pairs)
            rows = max([x.shape[2] for x in fixed if x.ndim] + [s.stop - s.start for s in self._slices], default=1)
            self._bound[with_gradient] = program, fixed, rows
        return self._bound[with_gradient]

    def _run(self, points: Array, with_gradient: bool) -> tuple[Array, ...]:
        program, fixed, rows = self._bind(with_gradient)
        if self._series is not None:
            fixed = tuple(x[self._series] if x.ndim and len(x) > 1 else x for x in fixed)
        inputs = [*fixed, *[np.ascontiguousarray(points[:, :, where]) for where in self._slices]]
        series, count, _ = points.shape
        with np.errstate(all="ignore"):
            if rows == 1 or series * count * rows <= _BLOCK:
                return program.whole(*inputs)
            return program.in_blocks(inputs, series, count, rows)

    @staticmethod
    def _finish(value: Array, points: Array) -> Array:
        result = np.empty((*points.shape[:2], 1))
        return np.fmax(value, -np.inf, out=result)[:, :, 0]

    def value(self, points: Array) -> Array:
        return self._finish(self._run(points, False)[0], points)

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        value, *parts = self._run(points, True)
        slopes = np.empty(points.shape)
        for where, part in zip(self._slices, parts, strict=True):
            slopes[:, :, where] = part
        return self._finish(value, points), slopes

    def select(self, series: Array) -> NumpyKernel:
        chosen = copy.copy(self)
        chosen._series = series if self._series is None else self._series[series]
        return chosen
