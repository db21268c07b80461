"""The values that each parameter may take, from the arguments that it fills."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from thetahat.algebra.axes import GATHER, largest, smallest
from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    both,
    divide,
    equal,
    exp,
    leaves,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    ordered,
    power,
    sqrt,
    where,
)
from thetahat.families import support
from thetahat.families.base import Argument, Law, expressions_in
from thetahat.families.survival import Cure
from thetahat.families.wrappers import Truncated, ZeroInflated
from thetahat.model.structure.declaration import Declaration


@dataclass(frozen=True)
class Domain:
    """A parameter's range, with the `role` and `prior` of an argument that it fills and the data's bounds on it."""

    lower: float = -math.inf
    upper: float = math.inf
    role: str | None = None
    prior: str | None = None
    floor: Expr = MINUS_INFINITY
    ceiling: Expr = INFINITY


def sole_symbol(expr: Expr) -> Expr | None:
    """Return the parameter, if the expression is nothing but one, or a look-up in one."""
    source = expr.args[0] if expr.op is GATHER else expr
    return source if source.op is SYMBOL else None


def legal(law: Law) -> Expr:
    """Return the guard on a distribution's arguments, less those that a parameter's own domain keeps legal."""
    return support.legal(law, [expr for _, expr in law.slots() if sole_symbol(expr)])


def larger(a: Expr, b: Expr) -> Expr:
    return b if a is MINUS_INFINITY else a if b is MINUS_INFINITY else maximum(a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    return b if a is INFINITY else a if b is INFINITY else minimum(a, b)


def _correlation(expr: Expr) -> Expr | None:
    """Return the r of sqrt(1 - r^2)."""
    inner = leaves([expr], SYMBOL) if expr.op is sqrt else []
    return inner[0] if inner and expr is sqrt(1 - inner[0] ** 2) else None


def _positive_core(expr: Expr) -> Expr | None:
    """Return the parameter that must be positive for this to be: the v of sqrt(v), 1/v, 2*v or v*x^n."""
    while not sole_symbol(expr):
        moving = [arg for arg in expr.args if arg.op is not CONSTANT or not arg.label > 0]
        moving = [arg for arg in moving if not _correlation(arg)]
        moving = [arg for arg in moving if not (arg.op is exp or (arg.op is power and arg.args[1].varying))]
        if expr.op not in (sqrt, divide, multiply) or len(set(moving)) != 1:
            return None
        expr = moving[0]
    return sole_symbol(expr)


def domains_of(model: Declaration, unsigned: tuple[Expr, ...], with_priors: bool) -> dict[Expr, Domain]:
    found = dict.fromkeys(model.symbols, Domain())

    def narrow(unknown: Expr | None, lower: float, upper: float, argument: Argument | None = None) -> None:
        if unknown is not None:
            old = found[unknown]
            role, prior = (old.role, old.prior) if old.role or not argument else (argument.role, argument.prior)
            found[unknown] = Domain(max(old.lower, lower), min(old.upper, upper), role, prior)

    counted = [p for p in model.blocks if with_priors or p.latent or p.is_discrete]
    # Under a prior with no end, a direction would have a mode in every turn.
    unconfined = {p.symbol for p in counted if p.prior and p.has_fixed_prior and p.prior.support()[1] is INFINITY}
    laws = [each.declared for each in model.lines]
    laws += [p.joint.law if p.joint else p.prior for p in counted if p.prior is not None]
    for law in laws:
        for argument, expr in law.slots():
            narrow(sole_symbol(expr), argument.lower, argument.upper, argument)
            # Components must share one turn too, to be put in order.
            if argument.is_angle and (sole_symbol(expr) in unconfined or (with_priors and len(law.inner()) > 1)):
                narrow(sole_symbol(expr), -math.pi, math.pi)
            if argument.lower == 0:
                narrow(_positive_core(expr), 0, math.inf)
        for expr in ordered(expressions_in(law), stop=lambda expr: expr.op is where):
            if expr.op in (log, sqrt):
                narrow(_positive_core(expr.args[0]), 0, math.inf)
                narrow(_correlation(expr), -1, 1)
    for unknown in unsigned:
        narrow(unknown, 0, math.inf)
    for effect in model.blocks:
        if effect.latent and effect.prior and all(end.op is CONSTANT for end in effect.prior.support()):
            narrow(effect.symbol, *(end.label for end in effect.prior.support()))
    for joint in (p.joint for p in model.blocks if p.joint):
        # Shares and correlations are such by nature, whether or not a method uses their prior.
        for place, cell in enumerate(joint.cells):
            if all(end.op is CONSTANT for end in joint.law.marginal(place).support()):
                narrow(sole_symbol(cell.value), *(end.label for end in joint.law.marginal(place).support()))
    for expr in model.dependence.positive:
        narrow(sole_symbol(expr), 0, math.inf)
    for observation in model.observations:
        # A parameter that is an end of the support cannot pass the data.
        (first, last), response = _moving_ends(observation.law), observation.response
        nonzero = 1 - equal(response.value, 0) if observation.law.atom_at_zero else ONE
        if first.op is SYMBOL:
            known = nonzero & (response.upper < INFINITY if response.censored else ONE)
            ceiling = smallest(where(known, response.upper, INFINITY))
            found[first] = replace(found[first], ceiling=smaller(found[first].ceiling, ceiling))
        if last.op is SYMBOL:
            known = nonzero & (response.lower > -INFINITY if response.censored else ONE)
            floor = largest(where(known, response.lower, -INFINITY))
            found[last] = replace(found[last], floor=larger(found[last].floor, floor))
    return found


def within_requirements(unknown: Expr, domain: Domain, requirements: tuple[Expr, ...]) -> Domain:
    """Return the domain, cut at zero if a `require` fixes the sign. Any other end could cost a log its precision."""
    rules = ordered(requirements, stop=lambda expr: expr.op is not both)
    pairs = {rule.args for rule in rules if rule.op in (less, less_equal) and domain.lower < 0 < domain.upper}
    if (ZERO, unknown) in pairs:
        return replace(domain, lower=0)
    return replace(domain, upper=0) if (unknown, ZERO) in pairs else domain


def _moving_ends(law: Law) -> tuple[Expr, Expr]:
    """Return the ends of the support, but for fixed bounds of truncation and a point mass at zero."""
    if law.discrete or not isinstance(law, Truncated | ZeroInflated | Cure):
        return law.support()
    first, last = _moving_ends(law.law)
    if not isinstance(law, Truncated):
        return first, last
    return law.lower if law.lower.varying else first, law.upper if law.upper.varying else last
