"""The places in a curve at which a parameter's size shows.

A function bends where its argument is near one, and a sum where its terms are alike or cancel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from thetahat.algebra import expr as ops
from thetahat.algebra.axes import AxisOp
from thetahat.algebra.calls import Called
from thetahat.algebra.expr import ONE, SYMBOL, Expr, leaves, ordered, substitute, where
from thetahat.algebra.functions import cos, sin
from thetahat.model.jacobian import linear_in
from thetahat.starts.lines import Line
from thetahat.starts.roles import UNKNOWN, Role, with_roles
from thetahat.target.base import ALWAYS, NEVER, SOMETIMES

SWITCHES = ops.maximum, ops.minimum, ops.less, ops.less_equal
_PRODUCTS = ops.multiply, ops.divide, ops.negative
_ALGEBRA = (*_PRODUCTS, *SWITCHES, ops.add, ops.subtract, ops.sqrt, ops.absolute, ops.where, ops.log, ops.equal)


@dataclass(frozen=True)
class Site:
    """A `term` that is part of a function's argument, the base of a power, or one of a sum with some `others`.

    Those are an exponent, or the other terms with the signs that they have across the equation. The argument of
    a Python function is `hidden` but for its `role`, and its `others` are the function's columns and the line's target.
    """

    kind: str
    term: Expr
    others: tuple[Expr, ...] = ()
    role: Role = UNKNOWN

    @property
    def has_rows(self) -> bool:
        return any(each.axis for each in (self.term, *self.others))


def _summands(expr: Expr, sign: int = 1) -> list[tuple[int, Expr]]:
    if not expr.varying or expr.op not in (ops.add, ops.subtract, ops.negative):
        return [(sign, expr)]
    *first, last = expr.args
    rest = _summands(last, sign if expr.op is ops.add else -sign)
    return [*(term for each in first for term in _summands(each, sign)), *rest]


def factors(expr: Expr) -> list[Expr]:
    return [part for part in ordered([expr], stop=lambda x: x.op not in _PRODUCTS) if part.op not in _PRODUCTS]


def _balances(expr: Expr, is_argument: bool) -> Iterator[Site]:
    terms = _summands(expr)
    for sign, term in terms:
        others = tuple(-sign * own * other for own, other in terms if other is not term)
        opposed = any(own != sign for own, _ in terms) or (is_argument and not term.axis)
        yield Site("difference" if opposed else "sum", term, others)


def _is_growth(expr: Expr) -> bool:
    """Whether it is an exponential or a power law, which spans many powers of ten as its parameters move."""
    return expr.varying and (
        expr.op is ops.exp or (expr.op is ops.power and (expr.args[1].varying or expr.args[1].axis != ""))
    )


def sites_of(lines: tuple[Line, ...]) -> list[Site]:
    """List the sites, the innermost first."""
    parts = [part for part in ordered([x.expr for x in lines], stop=lambda x: not x.varying) if part.varying]
    functions = [
        x
        for x in parts
        if x.args and x.op not in _ALGEBRA and not isinstance(x.op, AxisOp | Called) and x.op.name != "solve"
    ]
    arguments = {arg for x in functions for arg in (x.args[1:] if x.op is ops.power else x.args)}
    sums = [part for part in parts if part.op in (ops.add, ops.subtract)]
    outermost, found = set(sums) - {arg for part in sums for arg in part.args}, list[Site]()
    for part in parts:
        if system := getattr(part.op, "system", None) if part.op.name == "solve" else None:
            # The root is taken to be of the size of what it is fitted to.
            target = lines[0].target
            equations = system.filled(system.equations, [target] * len(system.equations), part.args)
            found += [x for x in sites_of(tuple(Line(x, target) for x in equations)) if x.kind != "whole"]
        if system or isinstance(part.op, Called):
            scales = (*(x for x in part.args if x.axis and not x.varying), *(x.target for x in lines[:1]))
            for arg, role in with_roles(part):
                found += [Site("hidden", term, scales, role) for _, term in _summands(arg)]
        elif part in outermost or part.op in SWITCHES:
            found += _balances(part if part in outermost else part.args[0] - part.args[1], part in arguments)
        elif part.op is ops.power and part.args[1].axis:
            found.append(Site("base", part.args[0], part.args[1:]))
        elif part.op in _PRODUCTS and any(map(_is_growth, factors(part))):
            found.append(Site("amplitude", part))
        if part in functions:
            kind = "exponent" if part.op is ops.power else "angle" if part.op in (sin, cos) else "argument"
            found += [Site(kind, term) for arg in part.args if arg in arguments for _, term in _summands(arg)]
    return found + [Site("whole", term, (x.target,)) for x in lines for _, term in _summands(x.expr)]


def simplified(lines: tuple[Line, ...], sought: tuple[Expr, ...]) -> tuple[tuple[Line, ...], dict[Expr, Expr]]:
    """Return the lines with a scalar for each sought unknown, data for the others, and no limits at zeros."""
    exprs = [line.expr for line in lines]
    scalars = {each: ops.symbol(f"every {each}") if each.axis else each for each in sought}
    exprs = list(substitute(exprs, scalars))
    while selects := [x for x in ordered(exprs) if x.op is where and x.varying and _is_limit(x)]:
        exprs = list(substitute(exprs, {x: x.args[2] for x in selects}))
    return tuple(Line(expr, line.target) for expr, line in zip(exprs, lines, strict=True)), scalars


def _is_limit(select: Expr) -> bool:
    test, yes, no = select.args
    return not test.varying and set(leaves([yes], SYMBOL)) <= set(leaves([no], SYMBOL))


@lru_cache(maxsize=256)
def geometric_shares(exprs: tuple[Expr, ...], sought: tuple[Expr, ...]) -> tuple[float, ...]:
    """Say for each unknown whether it moves by factors: an amplitude always, and a position or a linear term never."""
    lines, scalars = simplified(tuple(Line(expr, ONE) for expr in exprs), sought)
    sites, linear = sites_of(lines), {x for line in lines for x in linear_in(line.expr, list(scalars.values()))}
    amplitudes = {x for site in sites if site.kind == "amplitude" for x in factors(site.term)}
    placed = {
        site.term for site in sites if site.kind in ("difference", "argument", "angle") or site.role.is_position
    } | linear
    return tuple(ALWAYS if x in amplitudes else NEVER if x in placed else SOMETIMES for x in scalars.values())
