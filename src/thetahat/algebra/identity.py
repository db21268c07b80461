"""Whether expressions stay the same when unknowns are replaced by others.

Each is evaluated at an arbitrary point in the integers modulo a large prime. Arithmetic is exact there, and any other
function stands for itself, so equal values prove an identity (Schwartz 1980), whatever the order of sums and products.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from thetahat.algebra import expr as ops
from thetahat.algebra import library
from thetahat.algebra.axes import GATHER, MATVEC
from thetahat.algebra.expr import CONSTANT, Expr, ordered

_PRIME = 2**61 - 1
EVEN, ODD = library.EVEN, (*library.ODD, GATHER, MATVEC)
_COMMUTING = (ops.minimum, ops.maximum, ops.equal, ops.both, ops.either)

# What takes the place of each unknown that changes.
Change = Mapping[Expr, Expr]


def _arbitrary(*key: object) -> int:
    return hash(("arbitrary", *key)) % _PRIME


def _applied(expr: Expr, args: list[int]) -> int:
    op, first, last = expr.op, args[0], args[-1]
    if op in (ops.add, ops.subtract, ops.negative):
        return first + last if op is ops.add else first - last if op is ops.subtract else -first
    if op is ops.multiply or (op is ops.divide and last):
        return first * (last if op is ops.multiply else pow(last, -1, _PRIME))
    if op is ops.where:
        return last + _arbitrary(op, first) * (args[1] - last)
    if op in (ops.exp, ops.power, ops.logistic):
        # A change of sign in the exponent gives the reciprocal.
        size = _arbitrary(op is ops.power and first, min(last, _PRIME - last))
        power = pow(size, -1 if 2 * last > _PRIME else 1, _PRIME)
        return power * pow(1 + power, -1, _PRIME) if op is ops.logistic else power
    if op in EVEN or op in ODD:
        sign = -1 if op in ODD and 2 * first > _PRIME else 1
        return sign * _arbitrary(op, min(first, _PRIME - first), *args[1:])
    return _arbitrary(op, expr.axis, *(sorted(args) if op in _COMMUTING else args))


def _values(exprs: Sequence[Expr], change: Change) -> list[int]:
    found = dict(zip(change, _values(list(change.values()), {}), strict=True)) if change else {}
    for expr in ordered(exprs, stop=lambda expr: not expr.varying):
        if expr.op is CONSTANT and math.isfinite(expr.label):
            above, below = expr.label.as_integer_ratio()
            found[expr] = above * pow(below, -1, _PRIME) % _PRIME
        elif expr.args and expr.varying:
            found[expr] = _applied(expr, [found[arg] for arg in expr.args]) % _PRIME
        else:
            found.setdefault(expr, _arbitrary(expr))
    return [found[expr] for expr in exprs]


def is_invariant(exprs: Sequence[Expr], change: Change) -> bool:
    """Whether the change leaves every expression as it was. All the elements of an unknown change together."""
    return _values(exprs, change) == _values(exprs, {})


def are_equal(a: Expr, b: Expr) -> bool:
    return len(set(_values([a, b], {}))) == 1
