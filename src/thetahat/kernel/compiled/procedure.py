"""Loops over NumPy arrays as vector machine code, for the steps that would take NumPy many passes.

A procedure is a Python function that is run once, on stand-ins for its arguments, and so writes its own code. It is
the same for every model and size, so it compiles once for each machine, in a fraction of the time that importing
Numba takes.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thetahat.arrays import Array, address_of
from thetahat.kernel.compiled.cells import WIDTH, Cells
from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Value
from thetahat.threads import made_once

_KINDS = {np.dtype(np.float64): REAL, np.dtype(np.int64): INTEGER}


def room(vectors: int) -> Array:
    """Return work space for a procedure, in which `[j, :]` is one vector."""
    return np.empty((1, vectors, WIDTH))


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
        within = [*strides[:-1], code.integer(1)] if strides else []
        return Cells(start, kind, (shape[0].equals(1).select(0, first), *within), shape=shape)

    count, arguments = word(), [stand_in(*each) for each in signature]
    for series in code.each(count):
        function(*(x[series] if isinstance(x, Cells) else x for x in arguments))
    return code.module()


class Procedure:
    """Runs `function` for each series, without the interpreter's lock. `subject` names it while it compiles.

    The first axis of every array is the series, and one of length 1 is shared. The last axis must be contiguous. The
    function gets each array without its first axis, and leaves its results in them.
    """

    def __init__(self, function: Callable[..., None], subject: str = "a numerical routine") -> None:
        self._function, self._subject = function, subject
        self._compiled = made_once(self._compile)

    def _compile(self, signature: tuple[tuple[str, int], ...]) -> tuple[Any, Any, Any]:
        from thetahat.kernel.compiled import machine

        engine = machine.load(_source(self._function, signature), self._subject)
        layout = "".join("q" * (2 * axes + 1) if axes or kind == INTEGER else "d" for kind, axes in signature)
        return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("run")), f"q{layout}", engine

    def bound(self, *arguments: Array | float) -> Callable[[], None]:
        """Return the call, to be repeated for as long as the caller keeps the arrays."""
        signature, lengths = [], {1}
        words: list[float] = []
        for x in arguments:
            if isinstance(x, np.ndarray):
                if x.strides[-1] != 8 and x.ndim > 1 and x.shape[-1] > 1 and x.size:
                    raise ValueError(f"{self._subject} needs arrays whose last axis is contiguous")
                signature.append((_KINDS[x.dtype], x.ndim))
                words += address_of(x), *x.shape, *x.strides
                lengths.add(len(x))
            else:
                signature.append((REAL if isinstance(x, float) else INTEGER, 0))
                words.append(x)
        (count,) = lengths - {1} or {1}
        machine_code, layout, _ = self._compiled(tuple(signature))
        return partial(machine_code, struct.pack(layout, count, *words))

    def __call__(self, *arguments: Array | float) -> None:
        self.bound(*arguments)()
