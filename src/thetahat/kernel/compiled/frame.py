"""What the printed function of one point can reach: its data, its work space and the values found so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from thetahat.algebra.expr import ONE, ZERO, Expr
from thetahat.kernel.compiled.code import ALIGNMENT, INTEGER, POINTER, REAL, Code, Operand, Value
from thetahat.kernel.compiled.data import LANES, Numbers, Request, axis_length, column, numbers, series_stride


class Frame:
    """`double one(point, results, integers, work, series)`, where the results are the slopes.

    Every length, and the address of every array of data, arrives in `integers`: first the series of a `Native`, then
    the answer to each of `requests`. So the printed source depends on nothing but the structure of the expression.
    """

    # How many points are evaluated at once, and so the lanes that an element of a varying array has.
    points = 1

    def __init__(self, *further: str) -> None:
        self.code = Code("one", REAL, POINTER, POINTER, POINTER, POINTER, INTEGER, *further)
        self.point, self.results, self._integers, work, self._series = self.code.parameters[:5]
        self.requests: dict[Request, Value] = {}
        # The axis and the width of each buffer in the work space.
        self.buffers: list[tuple[str, int]] = []
        self.scalars: dict[Expr, Value] = {expr: self.code.literal(expr.label) for expr in (ZERO, ONE)}
        self.arrays: dict[Expr, Value] = {}
        self._numbers = Numbers()
        with self.code.at_entry():
            self._free = work.aligned(ALIGNMENT)

    def integer(self, function: Callable[..., Any], *args: Any) -> Value:
        """What `function(data, *args)` gives when the kernel meets its data."""
        if (request := (function, args)) not in self.requests:
            with self.code.at_entry():
                self.requests[request] = self._integers.load(1 + len(self.requests), kind=INTEGER)
        return self.requests[request]

    def pointer(self, function: Callable[..., Any], *args: Any) -> Value:
        """The array, or the address, that `function(data, *args)` gives."""
        return self.integer(function, *args).convert("inttoptr", POINTER)

    def own(self, layout: Callable[..., Any], *args: Any) -> Value:
        """This series' part of the array that `layout(data, *args)` gives."""
        with self.code.at_entry():
            return self.pointer(layout, *args).at(self._series * self.integer(series_stride, layout, *args))

    def length(self, axis: str) -> Value:
        return self.integer(axis_length, axis)

    def padded_length(self, axis: str) -> Value:
        return (self.length(axis) + (LANES - 1)) & -LANES

    def buffer(self, axis: str, width: int = 1) -> Value:
        """Work space for `width` doubles an element. It ends in a vector of zeros, beyond the padding."""
        self.buffers.append((axis, width))
        with self.code.at_entry():
            start, size = self._free, self.padded_length(axis) * width
            start.store(self.code.literal(0, REAL, LANES), size)
            self._free = self.code.opaque(start.at(size + LANES))
        return start

    def result(self, expr: Expr) -> Value:
        """A buffer for `expr`, to be filled element by element. Its padding is zero."""
        start = self.arrays[expr] = self.buffer(expr.axis)
        start.store(self.code.literal(0, REAL, LANES), self.length(expr.axis) & -LANES)
        return start

    def array(self, expr: Expr) -> Value:
        """Where the elements of `expr` lie."""
        if expr.varying:
            return self.arrays[expr]
        if expr not in self.arrays:
            self.arrays[expr] = self.own(column, expr)
        return self.arrays[expr]

    def turns(self, axis: str) -> Iterator[Rows]:
        """Print a loop along an axis."""
        size = self.length(axis)
        return (Rows(first, size - first) for first in self.code.each(size, 0, LANES))

    def element(self, expr: Expr, first: Value) -> Value:
        """Load what one turn of a loop needs of an expression that is complete."""
        return self.array(expr).load(first, LANES) if expr.axis else self.scalar(expr)

    def over_rows(self, partial: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """A reduction's result, from what its lanes hold at the end of the loop."""
        return self.code.fold(partial, combine)

    def scalar(self, expr: Expr) -> Value:
        if expr not in self.scalars:
            with self.code.at_entry():
                if expr.varying:
                    self.scalars[expr] = self.array(expr).load()
                else:
                    self.scalars[expr] = self.own(numbers, self._numbers).load(len(self._numbers.exprs))
                    self._numbers.exprs.append(expr)
        return self.scalars[expr]


@dataclass(frozen=True)
class Rows:
    """One turn of a loop along an axis: the position of its first lane, and how many elements are left from there."""

    first: Value
    left: Value

    def mask(self, value: Value, padding: Operand) -> Value:
        return (value.code.lane_numbers(LANES) < self.left).select(value, padding)
