"""The changes of the parameters that leave the likelihood as it was, between whose images a sampler must jump."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from thetahat.algebra.axes import GATHER, AxisOp
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves, ordered
from thetahat.algebra.identity import Change, is_invariant
from thetahat.model.structure.declaration import Declaration
from thetahat.model.structure.exchanges import likelihood_of
from thetahat.model.structure.parity import sign_changes
from thetahat.model.structure.symmetries import mirrored_curves


@dataclass(frozen=True)
class Reflection:
    """A change that is its own inverse, and keeps the likelihood and any estimated distribution of group effects.

    If it acts `by_level`, each level may change by itself, and that level's distribution counts as its prior.
    """

    change: Change
    log_jacobian: Expr = ZERO
    by_level: bool = False


def _acts_by_level(changed: list[Expr], model: Declaration) -> bool:
    """Return whether each row meets these parameters at just one level, and the same for all."""
    uses = [x for x in ordered(model.arguments) if isinstance(x.op, AxisOp) and {*changed} & {*leaves([x], SYMBOL)}]
    return all(x.op is GATHER for x in uses) and len({x.args[1] for x in uses}) == 1


def reflected_signs(model: Declaration, signed: Collection[Expr]) -> Iterator[Reflection]:
    """Yield a basis of the changes of sign among the `signed` parameters, whose ranges hold both signs."""
    exprs = list(model.arguments)
    for each in sign_changes(exprs, [x for x in leaves(exprs, SYMBOL) if x in signed and x.axis]):
        if _acts_by_level(each, model):
            yield Reflection({x: -x for x in each}, by_level=True)
    # A fixed distribution is like any other prior, which a jump weighs.
    for effect in (each for each in model.effects if not each.has_fixed_prior):
        assert effect.prior is not None
        lower, upper = effect.prior.support()
        exprs += [effect.prior.log_density(effect.symbol), upper, *(() if lower is -upper else (lower, effect.symbol))]
    for each in sign_changes(exprs, [x for x in leaves(exprs, SYMBOL) if x in signed]):
        yield Reflection({x: -x for x in each})


def reflected_curves(model: Declaration, signed: Collection[Expr]) -> Iterator[Reflection]:
    """Yield the changes that turn a curve about, as when a step swaps its two levels."""
    exprs = {each: {*leaves([each], SYMBOL)} for each in likelihood_of(model)}
    for each in mirrored_curves(model, [x for x in model.symbols if not x.axis]):
        touched = [expr for expr, inside in exprs.items() if inside & each.change.keys()]
        if all(x in signed for x, image in each.change.items() if image is -x) and is_invariant(touched, each.change):
            yield Reflection(each.change)
