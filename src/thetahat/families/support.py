"""A distribution's density and tails for any x at all, and the conditions on its arguments.

A formula never sees an x outside the support: `Law.typical` stands in for it, so the derivatives stay finite.
"""

import math
from collections.abc import Collection

from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    Operand,
    as_expr,
    equal,
    exp,
    logistic,
    softplus,
    where,
)
from thetahat.algebra.functions import floor, frozen, guard, log1mexp
from thetahat.families.base import Argument, Law

_OPEN_RANGES = {exp: (0, math.inf), softplus: (0, math.inf), logistic: (0, 1)}


def log_density(law: Law, x: Operand) -> Expr:
    within = law.contains(as_expr(x))
    return where(within, law.log_density(where(within, x, frozen(law.typical()))), -math.inf)


def _log_tail(law: Law, x: Expr, upper_tail: bool) -> Expr:
    before, after = (ZERO, MINUS_INFINITY) if upper_tail else (MINUS_INFINITY, ZERO)
    if x in (MINUS_INFINITY, INFINITY):
        return after if x is INFINITY else before
    lower, upper = law.support()
    x = floor(x) if law.discrete else x
    below, above = (x < lower if law.discrete or law.atom_at_zero else x <= lower), x >= upper
    safe = where(below | above, frozen(law.typical()), x)
    return where(below | above, where(below, before, after), law.log_sf(safe) if upper_tail else law.log_cdf(safe))


def log_cdf(law: Law, x: Operand) -> Expr:
    """Return log P(X <= x)."""
    return _log_tail(law, as_expr(x), upper_tail=False)


def log_sf(law: Law, x: Operand) -> Expr:
    """Return log P(X > x)."""
    return _log_tail(law, as_expr(x), upper_tail=True)


def log_mass(law: Law, lower: Operand, upper: Operand) -> Expr:
    """Return log P(lower < X <= upper), as a difference within whichever tail is the smaller."""
    if as_expr(lower) is MINUS_INFINITY:
        return log_cdf(law, upper)
    if as_expr(upper) is INFINITY:
        return log_sf(law, lower)
    below, beyond = log_cdf(law, lower), log_sf(law, lower)
    in_upper_tail = beyond < below
    whole = where(in_upper_tail, beyond, log_cdf(law, upper))
    unwanted = where(in_upper_tail, log_sf(law, upper), below)
    some = unwanted < whole
    return where(some, whole + log1mexp(where(some, unwanted - whole, -1)), -math.inf)


def _in_range(argument: Argument, expr: Expr) -> list[Expr]:
    least, most = _OPEN_RANGES.get(expr.op, (-math.inf, math.inf))
    conditions = []
    if least < argument.lower:
        conditions.append(expr >= argument.lower if argument.closed else expr > argument.lower)
    if most > argument.upper:
        conditions.append(expr <= argument.upper if argument.closed else expr < argument.upper)
    return conditions


def legal(law: Law, trusted: Collection[Expr] = ()) -> Expr:
    """Return 0 where the arguments are legal, else minus infinity. The caller keeps the `trusted` ones in range."""
    checked = [(argument, expr) for argument, expr in law.slots() if expr not in trusted or expr.op is CONSTANT]
    conditions = [law.constraint(), *(condition for slot in checked for condition in _in_range(*slot))]
    conditions = [each | law.exempt if each.axis and law.exempt is not ZERO else each for each in conditions]
    return sum(map(guard, dict.fromkeys(conditions)), ZERO)


def just_below(law: Law, x: Expr) -> Expr:
    """Return the t with P(X <= t) = P(X < x), which turns an inclusive lower bound into an exclusive one."""
    if law.discrete:
        return -floor(-x) - ONE
    return where(equal(x, 0), -math.ulp(0), x) if law.atom_at_zero else x
