"""Arrays and vector loops in printed code. Kernels, the samplers' procedures and the solvers all use these."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from thetahat.kernel.compiled.code import ALIGNMENT, FLAG, REAL, Code, Count, Operand, Value, Variable

# 32 kB of doubles, which is safe on the smallest stack that a thread gets.
_MOST_ON_THE_STACK = 4096
# The lanes of a loop whose result must not depend on the processor, since they fix the order of every sum.
WIDTH = 16


@dataclass(frozen=True)
class Lanes:
    """As an index, `width` numbers from `first` on. Those outside any `mask` read as zero and are not written."""

    first: Value
    width: int
    mask: Value | None = None

    def __add__(self, offset: Count) -> Lanes:
        return replace(self, first=self.first + offset)

    def only(self, chosen: Value) -> Lanes:
        return replace(self, mask=chosen if self.mask is None else self.mask & chosen)

    def any(self) -> Value:
        return self.first.code.literal(1, FLAG) if self.mask is None else self.mask.any()

    def or_else(self, value: Value, padding: Operand) -> Value:
        """Return `value` with `padding` in the lanes outside the mask."""
        return value if self.mask is None else self.mask.select(value, padding)

    @property
    def positions(self) -> Value:
        return self.first + self.first.code.lane_numbers(self.width)


@dataclass(frozen=True)
class Cells:
    """An array in printed code, whose elements have `lanes` numbers each. It checks no index.

    Strides count numbers. Too few indices give a smaller array, and `:` as the last gives `WIDTH` numbers.
    """

    start: Value
    kind: str = REAL
    strides: tuple[Count, ...] = (1,)
    lanes: int = 1
    shape: tuple[Value, ...] = ()

    def __add__(self, count: Count) -> Cells:
        return replace(self, start=self.start.at(count * self.strides[0], self.kind))

    def lane(self, lane: Count) -> Cells:
        """Return the array of one lane of every element."""
        return replace(self, start=self.start.at(lane, self.kind), lanes=1)

    def _find(self, index: Any) -> tuple[Cells, Value | None]:
        """Return the part that the indices pick, and the mask of its lanes."""
        part = self
        for i in index if isinstance(index, tuple) else (index,):
            if isinstance(i, Lanes):
                return Cells(part.start.at(i.first, self.kind), self.kind, (), i.width), i.mask
            if isinstance(i, slice):
                return Cells(part.start, self.kind, (), WIDTH), None
            part = replace(part + i, strides=part.strides[1:], shape=part.shape[1:])
        return part, None

    def __getitem__(self, index: Any) -> Any:
        part, mask = self._find(index)
        if part.strides:
            return part
        return part.start.load(0, part.lanes, self.kind) if mask is None else part.start.load_where(mask)

    def __setitem__(self, index: Any, value: Operand) -> None:
        (part, mask), code = self._find(index), self.start.code
        given = code.spread(value if isinstance(value, Value) else code.literal(value, self.kind), part.lanes)
        if mask is None:
            part.start.store(given)
        else:
            part.start.store_where(mask, given)


def allocate(code: Code, count: Count, lanes: int = 1, kind: str = REAL) -> Cells:
    """Return an array that lasts until the function returns. Ask outside any loop if its size is a `Value`."""
    if isinstance(count, Value):
        start = code.heap(count * (8 * lanes) + ALIGNMENT).aligned(ALIGNMENT)
    elif count * lanes <= _MOST_ON_THE_STACK:
        start = code.stack(f"[{count * lanes} x {kind}], align {ALIGNMENT}")
    else:
        with code.at_entry():
            return allocate(code, code.integer(count), lanes, kind)
    return Cells(start, kind, (lanes,), lanes)


def constants(code: Code, numbers: Sequence[float], kind: str = REAL) -> Cells:
    """Return an array of constants that a loop can look up."""
    found = allocate(code, len(numbers), kind=kind)
    with code.at_entry():
        for i, number in enumerate(numbers):
            found[i] = number
    return found


def each(stop: Value, step: int = 1, *, start: Count = 0) -> Iterator[Value]:
    """Print a loop in the function that `stop` belongs to."""
    return stop.code.each(stop, start, step)


def vectors(stop: Value, width: int = WIDTH, masked: bool = True) -> Iterator[Lanes]:
    """Print a loop over `stop` elements, a vector at a time. It needs no mask if `width` divides `stop`."""
    for first in each(stop, width):
        yield Lanes(first, width, stop.code.lane_numbers(width) < stop - first if masked else None)


def summed(stop: Value, term: Callable[[Value], Value], lanes: int = 1, *, start: Count = 0) -> Value:
    """Return the sum of terms that have this many lanes each."""
    result = Variable(stop.code.literal(0, REAL, lanes))
    for i in each(stop, start=start):
        result.add(term(i))
    return result.get()


def total(stop: Value, term: Callable[[Lanes], Value], width: int = WIDTH, masked: bool = True) -> Value:
    """Return the sum of `stop` elements, which `term` gives a vector at a time."""
    result = Variable(stop.code.literal(0, REAL, width))
    for lanes in vectors(stop, width, masked):
        result.add(lanes.or_else(term(lanes), 0))
    return stop.code.fold(result.get(), operator.add)
