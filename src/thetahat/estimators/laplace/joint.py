"""The effects' own part of the joint log-density, in coordinates that stay regular as any variance goes to zero.

A normal group effect is standardised. A normal process gets a multiplier λ for each residual r: its log-density,
-rᵀQ⁻¹r/2, is the stationary value of λᵀQλ/2 - λᵀr, and the determinant of that saddle point holds its constant too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from thetahat.algebra.axes import sum_over, sum_terms
from thetahat.algebra.events import event
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, exp, leaves, log, substitute, symbol
from thetahat.algebra.functions import expm1_over, log1p_over
from thetahat.algebra.invert import solve
from thetahat.algebra.special import HALF_LOG_TAU
from thetahat.errors import NotApplicableError
from thetahat.estimators.objective import log_prior_of
from thetahat.families.base import Law
from thetahat.families.processes import Chain, Innovations, Process
from thetahat.model.jacobian import linear_in
from thetahat.model.structure import Structure
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.domains import legal

# The precision of a stand-in observation at each point of a dense process, so that one with no data has a pivot. It
# changes a variance by this share, and rounding by as much again.
_FAINT = math.sqrt(np.finfo(float).eps) / 10


@dataclass
class Joint:
    """`natural` has each effect in the `unknowns`, and `coordinates` the reverse. Those in `standard` are N(0, 1).

    `multipliers` has that of each state. `dense` has the covariance of some multipliers, whose term is left out.
    So is the density of each process in `large`, which has its lengths and period.
    """

    unknowns: list[Expr] = field(default_factory=list)
    natural: dict[Expr, Expr] = field(default_factory=dict)
    coordinates: dict[Expr, Expr] = field(default_factory=dict)
    standard: set[Expr] = field(default_factory=set)
    multipliers: dict[Expr, Expr] = field(default_factory=dict)
    dense: dict[Expr, Expr] = field(default_factory=dict)
    large: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)
    log_density: Expr = ZERO

    @classmethod
    def of(cls, structure: Structure, flat: tuple[Expr, ...], large: tuple[Expr, ...]) -> Joint:
        """Return the terms of the effects, with the `flat` coefficients as further unknowns."""
        found, spans = cls(), dict(zip(structure.symbols, structure.bijectors(), strict=True))
        for block in structure.effects:
            assert block.prior is not None
            span, law = spans[block.symbol], block.prior
            if isinstance(law, Process) and (parts := _if_linear(law, span, structure)):
                found._add_process(span, law, parts, block.symbol in large)
            elif isinstance(law, Chain) and law.is_certain:
                raise NotApplicableError(
                    "only a state that is normal and linear may be known exactly; give its first value and its steps a "
                    "small sd, as in initial(x) ~ normal(100, 0.01)"
                )
            elif block not in structure.bases and (normal := law.normalised(span.symbol)) is not None:
                found._add_standardised(span, law, normal)
            else:
                natural, coordinate, log_slope = _steadied(law, span) or span.maps()
                found._add(span, natural, coordinate)
                found.log_density += log_prior_of(span.symbol, law) + sum_terms(span.symbol.axis, log_slope)
        for span in map(spans.__getitem__, flat):
            found._add(span, *span.maps()[:2])
        for _ in found.coordinates:
            found.natural = dict(zip(found.natural, substitute(found.natural.values(), found.natural), strict=True))
        return found

    def _add(self, span: Bijector, natural: Expr, coordinate: Expr) -> None:
        self.unknowns.append(span.coordinate)
        self.natural[span.symbol], self.coordinates[span.coordinate] = natural, coordinate

    def _add_standardised(self, span: Bijector, law: Law, normal: Expr) -> None:
        (mean, sd), z = (expr for _, expr in law.slots()), span.coordinate
        self._add(span, solve(normal, span.symbol, mean + sd * z) or ZERO, (normal - mean) / sd)
        self.log_density += sum_terms(z.axis, -0.5 * (z * z) - HALF_LOG_TAU + legal(law))
        self.standard.add(z)

    def _add_process(self, span: Bijector, law: Process, parts: Innovations, is_large: bool) -> None:
        self._add(span, parts.stretch * span.coordinate, span.symbol / parts.stretch)
        if is_large:
            self.large[span.coordinate] = tuple(expr for _, expr in law.slots()[1:])
            self.log_density += sum_terms(span.symbol.axis, legal(law))
            return
        own = {each: symbol(f"multiplier of {each.label}", each.axis) for each in parts.states}
        self.unknowns += [*parts.states[1:], *own.values()]
        self.multipliers |= own
        multipliers, axis = event(own.values()), span.symbol.axis
        term = 0.5 * (multipliers @ event(parts.covariance) @ multipliers) - multipliers @ event(parts.residuals)
        if parts.between is not None:
            self.dense[multipliers[0]] = parts.between
            term -= _FAINT / 2 * span.coordinate**2
        constant = len(own) * HALF_LOG_TAU * (parts.flat - 2)
        self.log_density += sum_over(axis, term) + sum_terms(axis, constant + law.log_volume + legal(law))


def _steadied(law: Law, span: Bijector) -> tuple[Expr, Expr, Expr] | None:
    """Return the maps to a scale on which a diffusion's noise is constant. On any other, short steps bias the mode."""
    if not isinstance(law, Chain) or (power := getattr(law.step, "noise_power", None)) in (None, ONE):
        return None
    logarithm = log1p_over(span.coordinate, 1 - power)
    return exp(logarithm), expm1_over(log(span.symbol), 1 - power), power * logarithm


def _if_linear(law: Process, span: Bijector, structure: Structure) -> Innovations | None:
    """Return the innovations if they are linear in the effects. Otherwise Newton's steps would not keep them exact."""
    if not span.is_linear or (parts := law.innovations(span.coordinate)) is None:
        return None
    effects = {each.symbol for each in structure.effects}
    variances = [*(x for row in parts.covariance for x in row), parts.between or ZERO]
    inside = {each: [x for x in leaves([each], SYMBOL) if x in effects] for each in parts.residuals}
    is_linear = all(linear_in(each, own) == own for each, own in inside.items())
    return parts if is_linear and effects.isdisjoint(leaves(variances, SYMBOL)) else None
