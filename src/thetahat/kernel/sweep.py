"""One sweep over the rows of one series that reads from long vectors, and adds into others, for each of some points.

This is how a sparse gradient or Hessian is assembled. `compiled.sweeper` runs it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.algebra.axes import AxisOp
from thetahat.algebra.expr import SCALAR, Expr, node, ordered
from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.procedure import Procedure


@Procedure
def _add_at(totals: Cells, slots: Cells, terms: Cells) -> None:
    """One term serves all the slots."""
    stride = terms.shape[0].equals(1).select(0, terms.shape[0].code.integer(1))
    for i in each(slots.shape[0]):
        totals[slots[i]] += terms[i * stride]


def _added(terms: Array, index: Array, totals: Array) -> None:
    _add_at(totals[0], index[0], np.ascontiguousarray(np.atleast_3d(terms)[0]))


ADDITION = AxisOp("addition", _added)


def addition(totals: Expr, index: Expr, terms: Expr) -> Expr:
    """`totals[index] += terms`, as a node that has no value."""
    return node(ADDITION, (terms, index, totals), SCALAR)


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
    def outputs(self) -> tuple[Expr, ...]:
        return self.value, *self.slopes, *self.additions

    @cached_property
    def size(self) -> int:
        return len(ordered(self.outputs))
