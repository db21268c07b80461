"""Loops over NumPy arrays as vector machine code, for the steps of a sampler that would take NumPy many passes.

A procedure is a Python function that is run once, on stand-ins for its arguments, and so writes its own code. It is
the same for every model and size, so it compiles once for each machine, in a fraction of the time that importing
Numba takes.
"""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Operand, Value, Variable

# The same on every processor, and so is the order of every sum.
WIDTH = 16
_KINDS = {np.dtype(np.float64): REAL, np.dtype(np.int64): INTEGER}


@dataclass(frozen=True)
class Lanes:
    """As an index, the `WIDTH` elements from `first` on. Those outside the `mask` read as zero and are not written."""

    first: Value
    mask: Value

    def __add__(self, offset: Value | int) -> Lanes:
        return replace(self, first=self.first + offset)

    def only(self, chosen: Value) -> Lanes:
        return replace(self, mask=self.mask & chosen)

    @property
    def positions(self) -> Value:
        return self.first + self.first.code.lane_numbers(WIDTH)


@dataclass(frozen=True)
class Cells:
    """Stands in for an array, and checks no index. `[j, :]` is one whole vector, in an array made by `room`."""

    start: Value
    kind: str
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]

    def _find(self, index: Any) -> tuple[Cells, Any]:
        """The part that the whole-number indices pick, and the last index if that is for a vector."""
        indices = index if isinstance(index, tuple) else (index,)
        lanes = indices[-1] if isinstance(indices[-1], Lanes | slice) else None
        start, count = self.start, len(indices) - (lanes is not None)
        for i, stride in zip(indices[:count], self.strides, strict=False):
            start = start.at(stride * i, self.kind)
        return Cells(start, self.kind, self.shape[count:], self.strides[count:]), lanes

    def __getitem__(self, index: Any) -> Any:
        part, lanes = self._find(index)
        if isinstance(lanes, Lanes):
            return part.start.at(lanes.first).load_where(lanes.mask)
        return part if part.shape and not lanes else part.start.load(0, WIDTH if lanes else 1, self.kind)

    def __setitem__(self, index: Any, value: Operand) -> None:
        part, lanes = self._find(index)
        given = value if isinstance(value, Value) else self.start.code.literal(value, self.kind)
        if isinstance(lanes, Lanes):
            part.start.at(lanes.first).store_where(lanes.mask, given)
        else:
            part.start.store(given.code.spread(given, WIDTH if lanes else 1))


def room(vectors: int) -> Array:
    """Work space for a procedure."""
    return np.empty((1, vectors, WIDTH))


def each(stop: Value, step: int = 1, *, start: Value | int = 0) -> Iterator[Value]:
    """The body of a `for` over this becomes a loop."""
    with stop.code.loop(start, stop, step) as i:
        yield i


def vectors(stop: Value) -> Iterator[Lanes]:
    for first in each(stop, WIDTH):
        yield Lanes(first, stop.code.lane_numbers(WIDTH) < stop - first)


def summed(stop: Value, term: Callable[[Value], Value], lanes: int = 1, *, start: Value | int = 0) -> Value:
    """The sum of terms that have this many lanes each."""
    result = Variable(stop.code.literal(0, REAL, lanes))
    for i in each(stop, start=start):
        result.add(term(i))
    return result.get()


def total(stop: Value, term: Callable[[Lanes], Value]) -> Value:
    """The sum of `stop` elements, which `term` gives a vector at a time."""
    result = Variable(stop.code.literal(0, REAL, WIDTH))
    for lanes in vectors(stop):
        result.add(lanes.mask.select(term(lanes), 0))
    return stop.code.fold(result.get(), operator.add)


def _source(function: Callable[..., None], signature: tuple[tuple[str, int], ...]) -> str:
    """`run(words)`: the count of series, then each number, or each array's address, shape and strides in bytes."""
    code = Code("run", "void", POINTER)
    places = iter(range(1000))

    def word(kind: str = INTEGER) -> Value:
        return code.parameters[0].load(next(places), kind=kind)

    def stand_in(kind: str, axes: int) -> Value | Cells:
        if not axes:
            return word(kind)
        start, shape = word(POINTER), tuple(word() for _ in range(axes))
        first, *strides = (word() >> 3 for _ in range(axes))
        return Cells(start, kind, shape, (shape[0].equals(1).select(0, first), *strides))

    count, arguments = word(), [stand_in(*each) for each in signature]
    for series in each(count):
        function(*(x[series] if isinstance(x, Cells) else x for x in arguments))
    code.write("ret void")
    return "\n".join([*code.declarations, str(code)])


@cache
def _compiled(function: Callable[..., None], signature: tuple[tuple[str, int], ...]) -> tuple[Any, Any, Any]:
    from thetahat.kernel.compiled import machine

    engine = machine.load(_source(function, signature), "the sampler")
    layout = "".join("q" * (2 * axes + 1) if axes or kind == INTEGER else "d" for kind, axes in signature)
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("run")), f"q{layout}", engine


def procedure(function: Callable[..., None]) -> Callable[..., None]:
    """Run `function` for each series, without the interpreter's lock.

    The first axis of every array is the series, and one of length 1 is shared. The last axis must be contiguous. The
    function gets each array without its first axis, and leaves its results in them.
    """

    def run(*arguments: Array | float) -> None:
        signature, lengths = [], {1}
        words: list[float] = []
        for x in arguments:
            if isinstance(x, np.ndarray):
                if x.ndim > 1 and x.shape[-1] > 1 and x.strides[-1] != 8:
                    raise ValueError(f"{function.__name__} needs arrays whose last axis is contiguous")
                signature.append((_KINDS[x.dtype], x.ndim))
                words += x.ctypes.data, *x.shape, *x.strides
                lengths.add(len(x))
            else:
                signature.append((REAL if isinstance(x, float) else INTEGER, 0))
                words.append(x)
        (count,) = lengths - {1} or {1}
        machine_code, layout, _ = _compiled(function, tuple(signature))
        machine_code(struct.pack(layout, count, *words))

    return run
