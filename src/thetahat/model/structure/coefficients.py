"""The coefficients that can join the effects, as if they had a flat distribution."""

from __future__ import annotations

from functools import lru_cache

from thetahat.algebra.expr import SYMBOL, Expr, leaves
from thetahat.families.base import Law
from thetahat.families.processes import Process
from thetahat.model.jacobian import linear_in
from thetahat.model.structure import Structure, under_link


def _normal_parts(law: Law, x: Expr) -> list[tuple[Expr, Expr]] | None:
    """Return each mean of a normal distribution or process, with something that its variance depends on."""
    if isinstance(law, Process):
        if (parts := law.innovations(x)) is None:
            return None
        spread = sum((each for row in parts.covariance for each in row), parts.stretch + (parts.between or 0))
        return [(each, spread) for each in parts.residuals]
    return [(law.slots()[0][1], law.slots()[1][1])] if law.normalised(x) is not None else None


def _jointly_linear(structure: Structure, means: list[Expr], others: list[Expr]) -> tuple[Expr, ...] | None:
    """Return the free parameters in which, with all the effects, the means are linear. None enters the `others`."""
    effects, held = [x.symbol for x in structure.effects], {*leaves([*others, *structure.requirements], SYMBOL)}
    held |= {x for role in structure.roles.values() for x in role.loadings}
    inside = leaves(means, SYMBOL)
    free = [x.symbol for x in structure.bijectors() if x.is_linear and not x.folded and x.symbol in inside]
    linear = [*effects, *(x for x in free if x not in {*effects, *held})]
    for mean in means:
        linear = [x for x in linear if x in linear_in(mean, linear) or x not in leaves([mean], SYMBOL)]
    return None if held & {*effects} or linear[: len(effects)] != effects else tuple(linear[len(effects) :])


def _of_effects(structure: Structure) -> list[list[tuple[Expr, Expr]] | None]:
    laws = ((x.prior, x.symbol) for x in structure.effects if x.prior)
    return [_normal_parts(law, x) if law.normalised(x) in (x, None) else None for law, x in laws]


@lru_cache(maxsize=256)
def normal_coefficients(structure: Structure) -> tuple[Expr, ...] | None:
    """Return those in which the joint log-density is quadratic, or None unless the data and the effects are normal."""
    parts = [None if x.response.censored else _normal_parts(x.law, x.response.value) for x in structure.observations]
    if None in (parts := parts + _of_effects(structure)):
        return None
    means, spreads = zip(*(pair for each in parts for pair in each or ()), strict=True)
    return _jointly_linear(structure, list(means), list(spreads))


@lru_cache(maxsize=256)
def predictor_coefficients(structure: Structure) -> tuple[Expr, ...] | None:
    """Return those of the linear predictors that hold an effect, or None unless the effects are normal."""
    effects, parts = {x.symbol for x in structure.effects}, _of_effects(structure)
    if None in parts or structure.mixtures:
        return None
    pairs = [pair for each in parts for pair in each or ()]
    own = [each for each in structure.arguments if not effects.isdisjoint(leaves([each], SYMBOL))]
    others = [*(spread for _, spread in pairs), *(each for each in structure.arguments if each not in own)]
    return _jointly_linear(structure, [*map(under_link, own), *(mean for mean, _ in pairs)], others)


def joining_coefficients(structure: Structure, *, exactly: bool = False) -> tuple[Expr, ...]:
    """Return those that the effects' sparse system can solve for too, `exactly` or by Laplace's method.

    Along ordered rows a coefficient reaches every later row, which that system does not allow.
    """
    if structure.dependence.is_ordered:
        return ()
    return normal_coefficients(structure) or (not exactly and predictor_coefficients(structure)) or ()


@lru_cache(maxsize=256)
def linked_coefficients(structure: Structure, first: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Return the free parameters in which every argument that varies by row is linear under a link, `first` first."""
    held = leaves([*(x for x in structure.arguments if not x.axis), *structure.requirements], SYMBOL)
    free = [x.symbol for x in structure.bijectors() if x.is_linear and not x.folded and x.symbol not in held]
    linear = [*first, *(x for x in free if x not in first)]
    for each in map(under_link, structure.arguments):
        linear = [x for x in linear if x in linear_in(each, linear) or x not in leaves([each], SYMBOL)]
    return tuple(linear)
