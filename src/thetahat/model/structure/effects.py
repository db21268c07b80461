"""How group effects enter a model: what multiplies each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, add, leaves, multiply, subtract
from thetahat.model.structure.bijectors import bijector_of
from thetahat.model.structure.declaration import Block, Declaration
from thetahat.model.structure.domains import Domain, sole_symbol


@dataclass(frozen=True)
class Role:
    """How one group effect enters the data's distributions.

    Its `loadings` are the plain parameters that multiply it, together with its `offsets`. `multiplier` is the tau of
    `tau*z[g]`, where the user has written the non-centred form.
    """

    loadings: tuple[Expr, ...]
    multiplier: Expr
    offsets: tuple[Expr, ...]


def _is_summand(effect: Expr, expr: Expr) -> bool:
    return any(_is_summand(effect, x) for x in expr.args) if expr.op in (add, subtract) else sole_symbol(expr) is effect


def role_of(effect: Block, model: Declaration, domains: Mapping[Expr, Domain]) -> Role:
    assert effect.prior is not None
    products = model.operands_of(multiply)
    factors = [factor for factor, rest in products if _is_summand(effect.symbol, rest)]
    effects = [each.symbol for each in model.effects]
    direct = (factor for factor, rest in products if factor.op is SYMBOL and sole_symbol(rest) is effect.symbol)
    positive = [x.symbol for x in model.blocks if bijector_of(x.symbol, domains[x.symbol], x.prior).lower is ZERO]
    loadings = tuple(dict.fromkeys(each for each in map(sole_symbol, factors) if each and each not in effects))
    loaded = [rest for factor, rest in products if sole_symbol(factor) in loadings and _is_summand(effect.symbol, rest)]
    return Role(
        loadings,
        next((each for each in direct if not each.axis and each in positive), ONE),
        tuple(x for x in leaves(loaded, SYMBOL) if x not in effects),
    )
