"""Split a formula in some inner leaves from the graph around it."""

from collections.abc import Callable, Iterable

from thetahat.algebra.expr import CONSTANT, Expr, ordered


def reaching(roots: Iterable[Expr], wanted: Callable[[Expr], bool]) -> set[Expr]:
    """The nodes that are wanted, or have such a node beneath them."""
    found: set[Expr] = set()
    for expr in ordered(roots):
        if wanted(expr) or not found.isdisjoint(expr.args):
            found.add(expr)
    return found


def outer_parts(roots: Iterable[Expr], inner: set[Expr]) -> list[Expr]:
    """The largest subexpressions outside `inner`, constants aside: the inputs of a template."""
    parts = ordered(roots, stop=lambda expr: expr not in inner)
    return [expr for expr in parts if expr not in inner and expr.op is not CONSTANT]
