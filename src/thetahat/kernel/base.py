"""What every back end provides."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from thetahat.algebra.axes import length
from thetahat.algebra.expr import Expr, Values, ordered
from thetahat.arrays import Array


@dataclass(frozen=True)
class Native:
    """One series' value and gradient as machine code, for compiled samplers.

    `address` is that of `double f(double *point, double *gradient, double *reals, int64 *integers, double *work)`.
    It returns minus infinity or NaN outside the support. Each thread brings its own `work` of `work_size` doubles.
    `owner` keeps the code alive. To reach another series, put its element of `series` in the first of the integers.
    About `calls` calls take a millisecond. With `has_curvature`, the point is followed by some axes, and in place of
    the gradient come the slopes and minus the Hessian along those.
    """

    address: int
    reals: Array
    integers: Array
    work_size: int
    owner: Any = None
    series: Array | None = None
    calls: int = 1
    has_curvature: bool = False


class Kernel(Protocol):
    """A scalar function of `points`, of shape (series, points, dimension). Data of one series serve any number.

    The value is minus infinity wherever the expression is NaN; the gradient there means nothing.
    """

    def value(self, points: Array) -> Array: ...

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]: ...

    def select(self, series: Array) -> Kernel:
        """The kernel of the series at these indices."""


def widths(unknowns: Iterable[Expr], values: Values) -> list[int]:
    """How many elements of a point each unknown takes, in order."""
    return [int(values[length(unknown.axis)].item()) if unknown.axis else 1 for unknown in unknowns]


def of_series(values: Values, series: Array) -> dict[Expr, Array]:
    """The values of the series at these indices."""
    return {leaf: x[series] if len(x) > 1 else x for leaf, x in values.items()}


def hoisted(outputs: Iterable[Expr]) -> tuple[Expr, ...]:
    """The largest subexpressions that no unknown enters. They are computed once, when a kernel meets its data."""
    return tuple(expr for expr in ordered(outputs, stop=lambda expr: not expr.varying) if not expr.varying)
