"""Bessel functions of any real order, on SciPy's implementations. Their slopes are recurrences (DLMF 10.6, 10.29)."""

from scipy import special

from thetahat.algebra.expr import ONE, ZERO, Expr, Op, absolute, where
from thetahat.algebra.piecewise import slope_by_differences


def _of_any_order(name: str, lower: int, higher: int, whole: tuple[Op, Op]) -> Op:
    """`lower` and `higher` are the signs of the two neighbouring orders in the slope. Orders 0 and 1 are quicker."""

    def partials(y: Expr, order: Expr, x: Expr) -> tuple[Expr, Expr]:
        return slope_by_differences(y, 0, ONE), (lower * y.op(order - 1, x) + higher * y.op(order + 1, x)) / 2

    def shortcut(order: Expr, x: Expr) -> Expr | None:
        return whole[order is ONE](x) if order in (ZERO, ONE) else None

    return Op(name, getattr(special, name), partials, shortcut=shortcut)


def _over(y: Expr, x: Expr, square: float) -> Expr:
    """Return y/x, for a y that starts as x/2 + square·x³."""
    return where(absolute(x) < 1e-4, 0.5 + square * x * x, y / x)


j0: Op = Op("j0", special.j0, lambda _, x: (-j1(x),))
j1: Op = Op("j1", special.j1, lambda y, x: (j0(x) - _over(y, x, -1 / 16),))
y0: Op = Op("y0", special.y0, lambda _, x: (-y1(x),))
y1: Op = Op("y1", special.y1, lambda y, x: (y0(x) - y / x,))
i0: Op = Op("i0", special.i0, lambda _, x: (i1(x),))
i1: Op = Op("i1", special.i1, lambda y, x: (i0(x) - _over(y, x, 1 / 16),))
k0: Op = Op("k0", special.k0, lambda _, x: (-k1(x),))
k1: Op = Op("k1", special.k1, lambda y, x: (-k0(x) - y / x,))
jv = _of_any_order("jv", 1, -1, (j0, j1))
yv = _of_any_order("yv", 1, -1, (y0, y1))
iv = _of_any_order("iv", 1, 1, (i0, i1))
kv = _of_any_order("kv", -1, -1, (k0, k1))
