"""A sum of squares as a kernel in its nonlinear unknowns, with the linear ones solved for (Golub and Pereyra 1973).

Its Hessian is the Gauss-Newton matrix of Kaufman's (1975) Jacobian. A few scalar unknowns get machine code, by
Gram-Schmidt on expressions; any others get NumPy's QR.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from thetahat.algebra.axes import is_in_lanes
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ZERO, Expr, data, substitute, symbol, where
from thetahat.arrays import Array, spans
from thetahat.kernel.base import Kernel, of_series
from thetahat.model.jacobian import stacked_slopes
from thetahat.solvers.triangle import solve_linear, triangular_factor
from thetahat.starts.lines import Squares

_MOST_COMPILED = 16  # Unknowns. The code grows as their square, and would take too long to compile.
_CELLS = 2**17  # NumPy takes this many rows of all points at once.
_DEPENDENT = 1e-20  # The share of a column's square that rounding alone can leave, once the others are taken out.
_SUM = data("sum of squares")


@dataclass(frozen=True)
class Projection:
    """The kernel in NumPy. `widths` counts the elements of each unknown."""

    squares: Squares
    values: dict[Expr, Array]
    widths: dict[Expr, int]

    def select(self, series: Array) -> Projection:
        return replace(self, values=of_series(self.values, series))

    def named(self, unknowns: Sequence[Expr], vectors: Array) -> dict[Expr, Array]:
        parts = spans(self.widths[each] for each in unknowns)
        return {self.squares.symbols[each]: vectors[:, None, part] for each, part in zip(unknowns, parts, strict=True)}

    def _residuals(self, points: Array, coefficients: Array, moving: list[Expr]) -> tuple[Array, list[Any]]:
        squares = self.squares
        values = self.values | self.named(squares.searched, points) | self.named(squares.linear, coefficients)
        return stacked_slopes(squares.residuals, [squares.symbols[each] for each in moving], values)

    def _solved(self, points: Array) -> tuple[Array, Array]:
        zeros = np.zeros((len(points), sum(self.widths[each] for each in self.squares.linear)))
        residuals, slopes = self._residuals(points, zeros, self.squares.linear)
        return solve_linear(slopes, -residuals) if slopes else (zeros, np.vecdot(residuals, residuals))

    def _height(self, points: Array, sums: Array) -> list[Array]:
        values = self.values | self.named(self.squares.searched, points) | {_SUM: sums[:, None, None]}
        height, precision = evaluate_all(_height(self.squares), values)
        return [np.fmax(height.ravel(), -np.inf), precision.reshape(-1, 1, 1)]

    @np.errstate(all="ignore")
    def _in_blocks(self, points: Array, work: Callable[[Projection, Array], Array]) -> Array:
        series, count, size = points.shape
        flat, rows, found = points.reshape(series * count, size), max(x.shape[2] for x in self.values.values()), []
        for first in range(0, len(flat), step := max(_CELLS // rows, 1)):
            some = flat[first : first + step]
            found.append(work(self if series == 1 else self.select(np.arange(first, first + len(some)) // count), some))
        return np.concatenate(found).reshape(series, count, -1)

    def solved(self, points: Array) -> Array:
        """Return the best linear unknowns at points of shape (series, points, dimension)."""
        return self._in_blocks(points, lambda own, some: own._solved(some)[0])

    def value(self, points: Array) -> Array:
        return self._in_blocks(points, lambda own, some: own._height(some, own._solved(some)[1])[0])[:, :, 0]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        raise NotImplementedError("a sum of squares is optimised through gauss_newton")

    def gauss_newton(self, point: Array, axes: Array) -> tuple[Array, Array, Array]:
        coefficients = self._solved(point)[0] if self.squares.linear else point[:, :0]
        residuals, slopes = self._residuals(point, coefficients, [*self.squares.linear, *self.squares.searched])
        factor = triangular_factor(slopes, residuals)[:, coefficients.shape[1] : -1, coefficients.shape[1] :]
        turned, (height, precision) = factor[:, :, :-1] @ axes, self._height(point, np.vecdot(residuals, residuals))
        return height, (-precision * factor[:, None, :, -1] @ turned)[:, 0], precision * turned.mT @ turned


@lru_cache(maxsize=256)
def _height(squares: Squares) -> tuple[Expr, Expr]:
    return squares.height(_SUM)


@lru_cache(maxsize=256)
def _expressions(squares: Squares) -> tuple[Expr, tuple[Expr, ...], tuple[Expr, ...], tuple[Expr, ...]] | None:
    """Return the height, its unknowns, the elements of some axes, and the slopes and minus the Hessian along those."""
    from thetahat.kernel.compiled.kernel import can_compile

    linear, searched = ([squares.symbols[each] for each in some] for some in (squares.linear, squares.searched))
    if len(squares.symbols) > _MOST_COMPILED or any(each.axis for each in (*linear, *searched)):
        return None

    def slopes(unknown: Expr) -> list[Expr]:
        return [derivative(each, unknown) for each in squares.residuals]

    def dot(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        return squares.total([x * y for x, y in zip(a, b, strict=True)])

    basis: list[tuple[list[Expr], Expr, Expr, list[Expr]]] = []

    def orthogonal(column: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        shares: list[Expr] = []
        for other, _, inverse, _ in basis:
            shares.append(dot(other, column) * inverse)
            column = [x - shares[-1] * y for x, y in zip(column, other, strict=True)]
        return list(column), shares

    # Columns of data alone come first, and so are taken out only once.
    linear.sort(key=lambda each: any(x.varying for x in slopes(each)))
    for each in linear:
        column, shares = orthogonal(slopes(each))
        square = dot(column, column)
        removed = sum((share * share * other[1] for share, other in zip(shares, basis, strict=True)), ZERO)
        basis.append((column, square, where(square > _DEPENDENT * removed, 1 / square, 0), shares))
    residuals, shares = orthogonal(substitute(squares.residuals, dict.fromkeys(linear, ZERO)))
    height, precision = squares.height(dot(residuals, residuals))
    if is_in_lanes(height) or not can_compile(squares.total(list(squares.residuals)), (*linear, *searched)):
        return None
    solved: dict[Expr, Expr] = {}
    for k in reversed(range(len(linear))):
        solved[linear[k]] = -shares[k] - sum(
            (basis[i][3][k] * solved[linear[i]] for i in range(k + 1, len(linear))), ZERO
        )
    places = range(len(searched))
    axes = [[symbol(f"axis {k} in {j}") for k in places] for j in places]
    jacobian = list(zip(*(substitute(slopes(each), solved) for each in searched), strict=True))
    turned = [[sum((x * axes[j][k] for j, x in enumerate(line)), ZERO) for line in jacobian] for k in places]

    def projected(k: int, i: int) -> Expr:
        inside = (dot(q, turned[k]) * dot(q, turned[i]) * inverse for q, _, inverse, _ in basis)
        return dot(turned[k], turned[i]) - sum(inside, ZERO)

    hessian = [precision * projected(min(pair), max(pair)) for pair in product(places, places)]
    gradient = [-precision * dot(each, residuals) for each in turned]
    return height, tuple(searched), tuple(x for row in axes for x in row), (*gradient, *hessian)


def kernel_of(projection: Projection, backend: str) -> Kernel:
    if backend == "numpy" or (found := _expressions(projection.squares)) is None:
        return projection
    from thetahat.kernel.compiled.kernel import GaussNewtonKernel

    return GaussNewtonKernel.of(*found, projection.values)
