"""What follows from a model's form, whatever its columns and parameters are called.

Later stages read these facts and do not search the graph for them. Models that differ only in their names share one
`Structure`, and so everything that is cached on it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, cached_property, lru_cache, reduce
from typing import Any

from thetahat.algebra.axes import largest, smallest, sum_terms
from thetahat.algebra.expr import (
    DATA,
    INFINITY,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    constant,
    divide,
    exp,
    leaves,
    logistic,
    maximum,
    multiply,
    ordered,
    power,
    sqrt,
    substitute,
    subtract,
)
from thetahat.algebra.functions import guard
from thetahat.algebra.limits import at_zero
from thetahat.families.base import Family, Law, Ranges
from thetahat.families.classes import Classes
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.bijectors import Bijector, bijector_of
from thetahat.model.structure.declaration import Declaration
from thetahat.model.structure.domains import (
    Domain,
    domains_of,
    larger,
    legal,
    smaller,
    sole_symbol,
    within_requirements,
)
from thetahat.model.structure.effects import Role, role_of
from thetahat.model.structure.exchanges import Exchange, exchanges, is_interchangeable, keeps_priors
from thetahat.model.structure.reflections import Reflection, reflected_curves, reflected_signs
from thetahat.model.structure.residuals import ResidualForm, residual_form_of
from thetahat.model.structure.symmetries import Symmetry, symmetries, unsigned


def under_link(expr: Expr) -> Expr:
    while expr.op in (exp, logistic, sqrt) or (expr.op is divide and expr.args[0] is ONE):
        expr = expr.args[-1]
    return expr


def _is_linear(expr: Expr) -> bool:
    """Return whether an argument is linear in the parameters, under a link."""
    inside = leaves([expr], SYMBOL)
    return linear_in(under_link(expr), inside) == inside


class Structure(Declaration):
    """The cached facts of a declaration. `with_priors` says whether priors besides those of group effects count."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        for method in ("unsigned", "domains", "bijectors", "residual_form", "has_one_mode"):
            vars(self)[method] = cache(getattr(self, method))

    def unsigned(self, with_priors: bool) -> tuple[Expr, ...]:
        return unsigned(self, with_priors)

    def domains(self, with_priors: bool) -> dict[Expr, Domain]:
        return domains_of(self, self.unsigned(with_priors), with_priors)

    def bijectors(
        self, priors: tuple[Law, ...] = (), sampled: bool = False, in_order: bool = True
    ) -> tuple[Bijector, ...]:
        """Return a bijector for each block. `priors` has one for each block too, if a method uses them."""
        laws = priors or [block.prior if block.latent else None for block in self.blocks]
        # An optimiser can follow the end of a range, but stalls at a guard. Edition 1 found its estimates that way.
        rules = () if priors or self.signed else self.requirements
        domains = (within_requirements(*each, rules) for each in self.domains(bool(priors)).items())
        found = [
            self._within_range(x, self.covering | self.ranges) for x in map(bijector_of, self.symbols, domains, laws)
        ]
        if sampled and in_order:
            found = list(map(self._in_order, found))
        # A sampler would find two mirror images of a folded parameter.
        folded = () if sampled else [x for x in self.unsigned(bool(priors)) if not self.domains(bool(priors))[x].role]
        return tuple(
            replace(x, folded=True)
            if x.symbol in folded and not x.within and (x.lower, x.upper) == (ZERO, INFINITY)
            else x
            for x in found
        )

    @cached_property
    def angles(self) -> frozenset[Expr]:
        """The parameters that are only ever the direction of a circular distribution."""
        slots = [slot for each in self.observations for slot in each.declared.slots()]
        own = {x: alone for argument, x in slots if argument.is_angle and (alone := sole_symbol(x))}
        others = [x for argument, x in slots if not (argument.is_angle and x in own)]
        return frozenset({*own.values()} - {*leaves(others, SYMBOL)})

    @cached_property
    def covering(self) -> Ranges:
        """The ranges that keep one uncensored sample inside a support whose ends move."""
        line, x = self.observations[0], self.observations[0].response.value
        if not self.is_plain or line.response.censored or any(block.prior for block in self.blocks):
            return {}
        return line.law.covering(smallest(x), largest(x))

    def _within_range(self, span: Bijector, ranges: Ranges) -> Bijector:
        if (ends := ranges.get(span.symbol)) is None:
            return span
        # The moving ends lie inside those of a share or a correlation, but not inside any that a prior has set.
        lower = ends[0] if span.lower in (ends[0], -ONE) else larger(span.lower, ends[0])
        return replace(span, within=(lower, ends[1] if span.upper is ONE else smaller(span.upper, ends[1])))

    def _in_order(self, span: Bijector) -> Bijector:
        """Place a key above the lesser ones, so that like parts stay in order and a sampler meets no boundary."""
        pairs = {each.keys: None for each in self.ordered if each.keys}
        lesser = [a for a, b in pairs if b is span.symbol]
        nearest = [a for a in lesser if not any((a, b) in pairs for b in lesser)]
        return replace(span, within=(reduce(maximum, nearest), span.upper)) if lesser and not span.within else span

    @cached_property
    def free_bijectors(self) -> tuple[Bijector, ...]:
        """The bijectors without the bounds that the data would set on an end of the support."""
        return tuple(
            self._within_range(Bijector(each, constant(x.lower), constant(x.upper)), self.ranges)
            for each, x in self.domains(False).items()
        )

    @cached_property
    def restriction(self) -> Expr:
        """A term of the log-likelihood that is minus infinity where a `require` fails, or a joint law is illegal."""
        guards = [*map(guard, self.requirements), *(legal(each.declared) for each in self.lines if each.joint)]
        return sum((sum_terms(each.axis, each) for each in guards), ZERO)

    def residual_form(self, counts: Expr | None) -> ResidualForm | None:
        return residual_form_of(self, counts)

    @cached_property
    def symmetries(self) -> tuple[Symmetry, ...]:
        return symmetries(self.written or self, self.interchangeable)

    @cached_property
    def exchanges(self) -> tuple[Exchange, ...]:
        found = exchanges(self.written or self)
        return tuple(replace(x, pairs=sorted(x.pairs, key=lambda pair: pair not in self.keys)) for x in found)

    @cached_property
    def interchangeable(self) -> tuple[Exchange, ...]:
        """The exchanges of like terms and components that nothing tells apart, so that they are put in order."""
        return tuple(each for each in self.exchanges if is_interchangeable(each, self))

    @cached_property
    def ordered(self) -> tuple[Exchange, ...]:
        """Those that a sampler keeps in order. A key that must jump between its signs cannot be held so."""
        jumping = {x for each in self._mirrors for x in each.change} if self.interchangeable else set()
        return tuple(each for each in self.interchangeable if each.keys and jumping.isdisjoint(each.keys))

    @cached_property
    def folded(self) -> frozenset[Expr]:
        """The parameters that are positive only by convention, so that zero is as plausible as any other value."""
        domains = self.domains(True)
        mirrored = (x.key for x in self.symmetries if not x.lesser and domains[x.key] == Domain())
        return frozenset([*mirrored, *(x for x in self.unsigned(True) if domains[x] == Domain(lower=0))])

    @cached_property
    def _mirrors(self) -> tuple[Reflection, ...]:
        model, domains = self.written or self, (self.domains(True)[x] for x in self.symbols)
        domains = (within_requirements(*each, self.requirements) for each in zip(self.symbols, domains, strict=True))
        spans = map(bijector_of, self.symbols, domains, (x.prior for x in self.blocks))
        signed = {each.symbol for each in spans if each.has_both_signs}
        if self.is_linear:
            return tuple(reflected_signs(model, signed))
        return (*reflected_signs(model, signed - self.folded), *reflected_curves(model, signed - self.folded))

    @cached_property
    def reflections(self) -> tuple[Reflection, ...]:
        """A generating set of the changes that keep the likelihood, but for those that ranges or an order rule out."""
        found = [
            *self._mirrors,
            *(Reflection(x.change, x.log_jacobian) for x in self.exchanges if x not in self.ordered),
        ]
        return tuple({(frozenset(each.change.items()), each.by_level): each for each in found}.values())

    @cached_property
    def arbitrary_signs(self) -> tuple[tuple[Expr, ...], ...]:
        """For each effect whose sign nothing fixes, its loadings that have no prior."""
        loadings = {x for role in self.roles.values() for x in role.loadings}
        free = [x.symbol for x in self.blocks if not x.prior and x.symbol in loadings]
        changes = [x.change for x in (self._mirrors if free else ()) if not x.by_level]
        groups = (tuple(x for x in free if x in each) for each in changes if keeps_priors(each, self, self.symbols))
        return tuple(filter(None, dict.fromkeys(groups)))

    @cached_property
    def roles(self) -> dict[Expr, Role]:
        return {each.symbol: role_of(each, self, self.domains(True)) for each in self.effects}

    @cached_property
    def group_parameters(self) -> frozenset[Expr]:
        """The parameters that enter the distribution of a group effect."""
        return frozenset(leaves(self.effect_arguments, SYMBOL))

    @cached_property
    def correlations(self) -> frozenset[Expr]:
        """The correlations between group effects."""
        return frozenset(x for x, own in self.domains(True).items() if self.effects and own.lower == -1 == -own.upper)

    @cached_property
    def amplitudes(self) -> frozenset[Expr]:
        """What multiplies an exponential or a power law. Such a factor may be in doubt by many powers of ten."""
        pairs = self.operands_of(multiply, divide)
        return frozenset(a for a, b in pairs if b.op is exp or (b.op is power and b.args[1].varying))

    @cached_property
    def poles(self) -> tuple[Expr, ...]:
        """The differences of parameters that an argument divides by, as a stationary variance does by 1 - a - b."""
        divisors = (x.args[1] for x in ordered(self.arguments) if x.op is divide)
        inner = (x.args[0] if x.op is sqrt else x for x in divisors)
        return tuple(dict.fromkeys(x for x in inner if x.op is subtract and x.varying and not x.axis))

    @cached_property
    def singular_columns(self) -> list[Expr]:
        """The columns at whose zeros an argument has only a limit, as a dose-response curve does."""
        # They share most of their parts, which one sum lets each column visit once.
        exprs = [expr for expr in self.arguments if expr.axis]
        sums = [sum((x for x in exprs if x.axis == axis), ZERO) for axis in {x.axis for x in exprs}]
        return [x for x in leaves(exprs, DATA) if x.axis and any(at_zero(each, x) is not each for each in sums)]

    @cached_property
    def has_priors(self) -> bool:
        return any(block.prior is not None for block in self.blocks)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the rows are a sample from one distribution, with no covariate."""
        return len(self.observations) == 1 and not any(expr.axis for expr in self.arguments)

    @cached_property
    def is_direct(self) -> bool:
        """Whether every parameter is, by itself, just one argument of a family."""
        filled = [expr for each in self.lines for _, expr in each.declared.slots() if expr.varying]
        is_whole = not self.summed and all(each.law.log_given is ZERO for each in self.lines)
        return sorted(map(id, filled)) == sorted(map(id, self.symbols)) and is_whole

    @cached_property
    def family(self) -> Family | None:
        """The family, if the rows are a plain sample from one whose arguments are the parameters, with no prior."""
        law = self.observations[0].law
        if not self.is_plain or not isinstance(law, Family) or self.has_priors or self.requirements:
            return None
        may_fix = not law.follows_clusters
        return law if all(expr.op is SYMBOL or (may_fix and not expr.varying) for expr in law.parts()) else None

    @cached_property
    def is_linear(self) -> bool:
        """Whether there is no mixture, and every argument is linear under a link, given the effects' covariance."""
        domains, scales = self.domains(True), [each.multiplier for each in self.roles.values()]
        scales += [x for x in self.group_parameters if domains[x].lower == 0 or x in self.correlations]
        laws = [*(each.law for each in self.observations), *(each.prior for each in self.effects if each.prior)]
        known = {x: constant(0.5) for x in scales if x.op is SYMBOL and all(x is not e.symbol for e in self.effects)}
        return not (self.mixtures or self.summed) and all(
            map(_is_linear, substitute([x for law in laws for _, x in law.slots()], known))
        )

    def has_one_mode(self, with_priors: bool) -> bool:
        """Return whether each family is known to have one maximum; with priors, also under a linear predictor."""

        def holds(law: Law) -> bool:
            all_free = not with_priors and all(expr.op is SYMBOL for _, expr in law.slots())
            if isinstance(law, Classes):
                return law.is_concave
            if isinstance(law, Family):
                return law.unimodal and (all_free or not law.follows_clusters)
            return law.unimodal and all_free and all(x.seen is ONE for x in self.observations)

        laws = [each.declared for each in self.lines]
        if self.summed:
            return False
        return all(map(holds, laws)) and (not with_priors or all(_is_linear(x) for law in laws for _, x in law.slots()))


# Equal parts give the very same structure.
structure_of = lru_cache(maxsize=256)(Structure)
