"""Changes of the parameters that leave a model as it was, and the image that stands for all."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from thetahat.algebra.axes import GATHER
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, add, leaves, multiply, ordered, subtract
from thetahat.algebra.identity import EVEN, Change, is_invariant
from thetahat.arrays import Array
from thetahat.families.base import Law
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.declaration import Declaration
from thetahat.model.structure.exchanges import Exchange
from thetahat.model.structure.parity import sign_changes

# Signs are tried in every combination of at most this many linear coefficients, as each one more doubles the work.
_MOST_SIGNS = 4


@dataclass(frozen=True)
class Symmetry:
    """A change that leaves the model as it was. In the standard image `key` exceeds `lesser`, or else zero."""

    change: Change
    key: Expr
    lesser: Expr | None = None


def _expressions(model: Declaration, with_priors: bool) -> list[Expr]:
    priors = [(x.prior, x.symbol) for x in model.blocks if x.prior and (with_priors or x.latent)]
    densities = (expr for law, each in priors for expr in (law.log_density(each), *law.support()))
    return [*model.arguments, *model.requirements, *densities]


def unsigned(model: Declaration, with_priors: bool) -> tuple[Expr, ...]:
    """Return the parameters whose sign changes nothing, as in `sqrt(v + tau^2)`. They are taken to be positive."""
    exprs = _expressions(model, with_priors)
    parts = ordered(exprs)
    # Anything that is even in a parameter holds its square, or an even function.
    even = [x for x in parts if x.op in EVEN or (x.op is multiply and len({*x.args}) == 1)]
    folding = leaves(even, SYMBOL)
    slots = [slot for each in model.observations for slot in each.law.slots()]
    outside_scales = leaves([expr for argument, expr in slots if argument.role != "scale"], SYMBOL)

    def may_fold(prior: Law | None, each: Expr) -> bool:
        # A user's prior speaks for both signs, unless the parameter is part of a scale.
        if with_priors and prior and (each in outside_scales or prior.support()[0] is not -prior.support()[1]):
            return False
        # Two levels that meet in one row can change their signs only together.
        return len({x.args[1] for x in parts if x.op is GATHER and each in leaves([x], SYMBOL)}) <= 1

    free = [x.symbol for x in model.blocks if x.symbol in folding and not x.latent and may_fold(x.prior, x.symbol)]
    return () if model.signed else tuple(each for each in free if is_invariant(exprs, {each: -each}))


def symmetries(model: Declaration, interchangeable: Iterable[Exchange]) -> tuple[Symmetry, ...]:
    """Return the sign changes of curves among parameters that have no prior, and then the exchanges of like parts."""
    exprs = _expressions(model, True)
    mirrored = mirrored_curves(model, [x.symbol for x in model.blocks if not x.prior and not x.symbol.axis])
    signs = {each.key: each for each in mirrored if is_invariant(exprs, each.change)}
    return (*signs.values(), *(Symmetry(each.change, *each.keys[::-1]) for each in interchangeable if each.keys))


def mirrored_curves(model: Declaration, unknowns: list[Expr]) -> Iterator[Symmetry]:
    """Yield the changes that might make up for the sign of a parameter that enters a curve non-linearly."""
    for curve in (expr for expr in model.arguments if expr.axis and expr.varying):
        free = [each for each in unknowns if each in leaves([curve], SYMBOL)]
        linear = linear_in(curve, free)
        # A frequency changes sign with its phase, and is the better key.
        summands = {each for each, _ in model.operands_of(add, subtract)}
        for key, *others in sign_changes([curve], sorted(free, key=lambda each: (each in linear, each in summands))):
            if key not in linear and not {*others} <= {*linear}:
                yield Symmetry({each: -each for each in (key, *others)}, key)
        for key in (each for each in free if each not in linear):
            partners = [each for each in linear if key in leaves([derivative(curve, each)], SYMBOL)][:_MOST_SIGNS]
            changes = [{x: -x for x in some} for k in range(len(partners) + 1) for some in combinations(partners, k)]
            # A step that is turned about swaps its two levels, or starts from its other end.
            changes += [{a: b, b: a} for a, b in combinations(partners, 2)]
            changes += [
                {size: -size, base: base + size} for size in partners for base in linear if base not in partners
            ]
            yield from (Symmetry({key: -key} | each, key) for each in changes)


def standardised(values: dict[Expr, Array], symmetries: Collection[Symmetry]) -> dict[Expr, Array]:
    """Return the image of the parameters' values with positive widths, and with like terms in ascending order."""
    # Parts that are ordered by different keys may need several passes.
    for _ in symmetries:
        before = values
        for each in symmetries:
            if np.any(wrong := values[each.key] < (values[each.lesser] if each.lesser else 0)):
                moved = zip(each.change, evaluate_all(each.change.values(), values), strict=True)
                values = values | {x: np.where(wrong, image, values[x]) for x, image in moved}
        if values is before:
            break
    return values
