"""The map between a block of parameters and unconstrained coordinates, as expressions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    MINUS_INFINITY,
    ZERO,
    Expr,
    absolute,
    constant,
    exp,
    log,
    logistic,
    symbol,
)
from thetahat.families.base import Law
from thetahat.model.structure.domains import Domain, larger, smaller


@dataclass(frozen=True)
class Bijector:
    """Maps the real line onto the range of a parameter, whose ends depend on the data at most.

    Its value, log or logit is `shift + exp(log_stretch)·coordinate`, where both may depend on other parameters.
    So may the ends `within`, which then take the place of the fixed ones in that log or logit. A `folded`
    parameter is the size of its coordinate, so that an optimiser can reach zero and leave it again.
    """

    symbol: Expr
    lower: Expr = MINUS_INFINITY
    upper: Expr = INFINITY
    shift: Expr = ZERO
    log_stretch: Expr = ZERO
    within: tuple[Expr, Expr] | None = None
    folded: bool = False

    @property
    def coordinate(self) -> Expr:
        return symbol(f"coordinate of {self.symbol.label}", self.symbol.axis)

    @property
    def is_linear(self) -> bool:
        """Whether the coordinate is in the parameter's own units, and not a log or a logit."""
        return self.folded or (self.within or (self.lower, self.upper)) == (MINUS_INFINITY, INFINITY)

    @property
    def has_both_signs(self) -> bool:
        """Whether no constant end of the range fixes the sign."""
        lower, upper = (end.label if end.op is CONSTANT else math.nan for end in (self.lower, self.upper))
        return not (lower >= 0 or upper <= 0)

    def maps(self) -> tuple[Expr, Expr, Expr]:
        """Return the parameter from its coordinate, the inverse, and the log of the first's slope."""
        stretch = exp(self.log_stretch)
        forward, inverse, log_slope = self._confined(self.shift + stretch * self.coordinate)
        return forward, (inverse - self.shift) / stretch, log_slope + self.log_stretch

    def _confined(self, z: Expr) -> tuple[Expr, Expr, Expr]:
        value, (lower, upper) = self.symbol, self.within or (self.lower, self.upper)
        if self.is_linear:
            return absolute(z) if self.folded else z, value, ZERO
        if upper is INFINITY:
            return lower + exp(z), log(value - lower), z
        if lower is MINUS_INFINITY:
            return upper - exp(-z), -log(upper - value), -z
        log_slope = log(upper - lower) + log(logistic(z)) + log(logistic(-z))
        return lower + (upper - lower) * logistic(z), log(value - lower) - log(upper - value), log_slope


def bijector_of(unknown: Expr, domain: Domain, prior: Law | None) -> Bijector:
    """Return the bijector onto the part of a domain that the data, and any fixed ends of a prior, allow."""
    lower, upper = larger(constant(domain.lower), domain.floor), smaller(constant(domain.upper), domain.ceiling)
    first, last = (MINUS_INFINITY, INFINITY) if prior is None else prior.support()
    return Bijector(
        unknown, lower if first.varying else larger(lower, first), upper if last.varying else smaller(upper, last)
    )
