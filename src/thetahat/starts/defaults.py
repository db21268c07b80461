"""The form of each parameter's default prior. Its centre and its width are leaves, which the data fill in."""

from __future__ import annotations

import math
from functools import lru_cache

from thetahat.algebra.axes import sum_over
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import (
    INFINITY,
    SYMBOL,
    ZERO,
    Expr,
    absolute,
    constant,
    data,
    leaves,
    ordered,
    softplus,
    substitute,
    symbol,
)
from thetahat.algebra.functions import cos, sin
from thetahat.families import FAMILIES
from thetahat.families.base import Law, expressions_in
from thetahat.families.mixtures import components
from thetahat.model.reading.laws import LawReader
from thetahat.model.reading.scope import Scope
from thetahat.model.structure import Structure
from thetahat.model.structure.domains import sole_symbol
from thetahat.model.structure.parity import sign_changes
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import show

LOG_WIDTH = 2.5  # A judgement: a default lognormal spans a factor of 130 either way at 95%.
_COMPONENT_LOG_WIDTH = 1.5  # With a wider one, spikes on single values hold enough mass to trap a sampler.
DF = 3  # The fewest degrees of freedom that leave a variance.
_STEEPNESS = 100  # Loadings of one sign and the guessed size lie this many log units above their mirror image.


def centre_of(unknown: Expr) -> Expr:
    return data(f"prior centre of {unknown.label}", unknown.axis)


def width_of(unknown: Expr) -> Expr:
    return data(f"prior width of {unknown.label}", unknown.axis)


def vote_of(unknown: Expr) -> Expr:
    return data(f"vote of {unknown.label}", unknown.axis)


@lru_cache(maxsize=256)
def orientation(structure: Structure) -> Expr:
    """Return the log-prior that picks one of two mirror images: that whose loadings agree with their guessed signs.

    It is logistic, so the two images' factors add up to one, and a sampler meets no boundary. A discrimination must
    agree by itself, since it can reach its other sign only as its offset passes through infinity.
    """
    total = ZERO
    for loadings in structure.arbitrary_signs:
        if (only := loadings[0]) in discriminations(structure):
            total -= sum_over(only.axis, softplus(-_STEEPNESS * only / centre_of(only)))
        else:
            total -= softplus(-_STEEPNESS * sum((sum_over(x.axis, vote_of(x) * x) for x in loadings), ZERO))
    return total


@lru_cache(maxsize=1024)
def period_of(unknown: Expr, structure: Structure) -> Expr | None:
    """Return how far a phase moves before the fits repeat: a cycle, or half if an amplitude can change its sign."""
    if unknown in structure.angles:
        return constant(math.tau)
    if not unknown.axis and unknown not in leaves(structure.arguments, SYMBOL):
        # The mean of some phases moves them all.
        own = [x for x in structure.effects if x.prior and unknown in leaves(expressions_in(x.prior), SYMBOL)]
        is_mean = len(own) == 1 and own[0].prior and own[0].prior.in_role("location", ZERO) is unknown
        return _period(own[0].symbol, structure) if is_mean else None
    return None if unknown.axis else _period(unknown, structure)


def _period(unknown: Expr, structure: Structure) -> Expr | None:
    waves = [x for x in ordered(structure.arguments) if x.op in (sin, cos) and unknown in leaves([x], SYMBOL)]
    slopes = list({absolute(derivative(each.args[0], unknown)) for each in waves})
    if len(slopes) != 1 or slopes[0].axis or unknown in leaves(slopes, SYMBOL):
        return None
    sign = symbol("sign of a wave")
    exprs = substitute(structure.arguments, {each: sign * data("wave", each.axis) for each in waves})
    if unknown in leaves(exprs, SYMBOL):
        return None
    free = [x.symbol for x in structure.blocks if not x.prior and structure.domains(True)[x.symbol].lower < 0]
    absorbed = any(
        sign in each for each in sign_changes(exprs, [sign, *(x for x in free if x not in structure.folded)])
    )
    return (1 if absorbed else 2) * math.pi / slopes[0]


@lru_cache(maxsize=256)
def levelling(structure: Structure) -> frozenset[Expr]:
    """Return the loadings and their offsets, if the data are yes or no: as those grow, the likelihood levels off."""
    bounded = any(x.law.discrete and x.law.support()[1] is not INFINITY for x in structure.observations)
    return frozenset(x for role in structure.roles.values() for x in (*role.loadings, *role.offsets) if bounded)


@lru_cache(maxsize=256)
def discriminations(structure: Structure) -> frozenset[Expr]:
    """Return each `a` of `a[item]*(ability[person] - b[item])` in yes-or-no data, if nothing fixes its sign."""
    roles = structure.roles.values()
    found = {x for role in roles for x in role.loadings if x.axis in {each.axis for each in role.offsets if each.axis}}
    return frozenset(x for x in found & levelling(structure) if (x,) in structure.arbitrary_signs)


@lru_cache(maxsize=256)
def in_components(structure: Structure) -> frozenset[Expr]:
    """Return the parameters of a mixture's components. The data say nothing of one whose weight may be near zero."""
    laws = [law for mixture in structure.mixtures for law, _ in components(mixture)]
    return frozenset(leaves([expr for law in laws for expr in expressions_in(law)], SYMBOL))


def _has_normal_errors(structure: Structure) -> bool:
    """Whether the guess is a least-squares estimate, and so cannot be many widths from the truth."""
    return all(x.law.normalised(x.response.value) and not x.response.censored for x in structure.observations)


@lru_cache(maxsize=1024)
def default_of(unknown: Expr, structure: Structure, positive: bool, for_mode: bool) -> tuple[Law, str | None]:
    """Return the default prior, and its text if no argument comes from the data. The data show it to be `positive`."""
    domain, centre, width = structure.domains(True)[unknown], centre_of(unknown), width_of(unknown)
    if domain.prior is not None:
        law, tree = LawReader(Scope({}), frozenset()).read(parse(domain.prior), unknown)
        return law, show(tree)
    splits = [
        x for whole in structure.mixtures for x in whole.splits() if x.weight and sole_symbol(x.weight) is unknown
    ]
    if len(splits) == 1 and len(components(splits[0])) > 2 and not for_mode:
        # This makes the components' shares uniform. A mode has no Jacobian, so there flat weights treat all alike.
        law = FAMILIES["beta"](*(len(components(side)) for side in splits[0].inner()))
    elif math.isfinite(domain.lower) and math.isfinite(domain.upper):
        law = FAMILIES["uniform"](domain.lower, domain.upper)
    elif domain.lower < 0 and period_of(unknown, structure):
        law = FAMILIES["uniform"](centre - width, centre + width)
    elif unknown in structure.folded:
        law = FAMILIES["halfnormal"](width) if _has_normal_errors(structure) else FAMILIES["half_student_t"](DF, width)
    elif positive and unknown in discriminations(structure):
        # It has the upper tail of the t.
        law = FAMILIES["loglogistic"](DF, centre)
    elif domain.lower < 0 and not positive:
        normal = _has_normal_errors(structure)
        law = FAMILIES["normal"](centre, width) if normal else FAMILIES["student_t"](DF, centre, width)
    elif unknown in structure.group_parameters and domain.role in ("scale", None):
        # Groups may well not differ at all, so their scale's prior reaches zero.
        law = FAMILIES["halfnormal"](width)
    else:
        fixed = _COMPONENT_LOG_WIDTH if unknown in in_components(structure) else LOG_WIDTH
        law = FAMILIES["lognormal"](centre, width if unknown in structure.amplitudes else fixed)
    return law, None
