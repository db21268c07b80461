"""One sweep over the rows of one series that reads from long vectors, and adds into others, for each of some points.

This is how a sparse gradient or Hessian is assembled. It runs as machine code, or else on NumPy.
"""

from __future__ import annotations

import ctypes
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.algebra.axes import AxisOp, is_solution
from thetahat.algebra.evaluate import in_numpy_terms, numpy_function
from thetahat.algebra.expr import SCALAR, Expr, node, ordered
from thetahat.arrays import Array, address_of
from thetahat.kernel.base import hoisted
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Reduction, Steps, add_at_levels
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.data import Data
from thetahat.kernel.compiled.frame import Frame
from thetahat.kernel.compiled.kernel import Bound, Program, has_versions, in_compiled_terms
from thetahat.kernel.compiled.printer import print_module
from thetahat.kernel.compiled.procedure import Procedure
from thetahat.kernel.compiled.products import PRODUCTS

_BATCH = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)


@Procedure
def _add_at(totals: Cells, slots: Cells, terms: Cells) -> None:
    """One term serves all the slots."""
    stride = terms.shape[0].equals(1).select(0, terms.shape[0].code.integer(1))
    for i in each(slots.shape[0]):
        totals[slots[i]] += terms[i * stride]


def _added(terms: Array, index: Array, totals: Array) -> None:
    _add_at(totals[0], index[0], np.ascontiguousarray(np.atleast_3d(terms)[0]))


def _print_addition(frame: Frame, expr: Expr) -> Steps:
    _, index, totals = expr.args
    return lambda value, rows: add_at_levels(frame, frame.array(totals), index, totals.axis, rows, value), lambda: None


_ADDITION = AxisOp("addition", _added)
AXIS_OPS.update({**PRODUCTS, _ADDITION: Reduction(_print_addition)})


def addition(totals: Expr, index: Expr, terms: Expr) -> Expr:
    """`totals[index] += terms`, as a node that has no value."""
    return node(_ADDITION, (terms, index, totals), SCALAR)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A `value`, a slope for each of the `unknowns` or for none, and some `additions`.

    Each of the `vectors` is a symbol that is either only gathered from, or only added to.
    """

    unknowns: tuple[Expr, ...]
    vectors: tuple[Expr, ...]
    value: Expr
    slopes: tuple[Expr, ...] = ()
    additions: tuple[Expr, ...] = ()

    @property
    def _outputs(self) -> tuple[Expr, ...]:
        return self.value, *self.slopes, *self.additions

    @cached_property
    def on_numpy(self) -> tuple[tuple[Expr, ...], Any]:
        fixed = hoisted(outputs := in_numpy_terms(self._outputs))
        return fixed, numpy_function((*fixed, *self.unknowns, *self.vectors), outputs)

    @cached_property
    def program(self) -> Program | None:
        # NumPy hands a solver all the points at once.
        outputs = in_compiled_terms(self._outputs)
        if not has_versions(outputs) or any(map(is_solution, ordered(outputs))):
            return None
        return Program(outputs, *print_module(outputs, self.unknowns, len(self.slopes), self.vectors))


class BoundSweep:
    """A sweep and its data. `slices` are the unknowns' parts of a point."""

    def __init__(self, sweep: Sweep, data: Data, slices: list[slice], is_compiled: bool) -> None:
        self._sweep, self._slices = sweep, slices
        data.lengths |= {x.axis: part.stop - part.start for x, part in zip(sweep.unknowns, slices, strict=True)}
        self._bound = Bound(sweep.program, data) if is_compiled and sweep.program else None
        if self._bound is None:
            data.evaluate(fixed := sweep.on_numpy[0])
            self._fixed = [data.fixed[expr] for expr in fixed]
        else:
            self._batch = _BATCH(self._bound.program.address("batch"))

    def __call__(self, points: Array, *vectors: Array) -> tuple[Array, Array]:
        """Return the values and the slopes, or zeros. Every array has a contiguous row for each point, or one row."""
        count = max(map(len, (points, *vectors)))
        values, slopes = np.empty(count), np.zeros((count, points.shape[1]))
        if self._bound is not None:
            arrays = np.ascontiguousarray(points), slopes, values, *vectors
            words = [word for x in arrays for word in (address_of(x), x.strides[0] * (len(x) > 1))]
            work, integers = np.empty(self._bound.work_size), self._bound.integers
            self._batch(count, struct.pack(f"{len(words)}q", *words), address_of(integers), address_of(work))
            return values, slopes
        given = (*(points[None, :, part] for part in self._slices), *(x[None] for x in vectors))
        with np.errstate(all="ignore"):
            value, *parts = self._sweep.on_numpy[1](*self._fixed, *given)
        for part, slope in zip(self._slices, parts[: len(self._sweep.slopes)], strict=False):
            slopes[None, :, part] = slope
        return np.fmax(value.ravel(), -np.inf, out=values), slopes
