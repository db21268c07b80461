"""Distributions made from other distributions or from a user's formula, and the improper priors."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import (
    CONSTANT,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    Operand,
    as_expr,
    data,
    equal,
    exp,
    log,
    log1p,
    maximum,
    minimum,
    substitute,
    where,
)
from thetahat.algebra.functions import floor, frozen, guard, logaddexp, xlogy
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import support
from thetahat.families.base import Argument, Evaluator, Family, Law, Limit
from thetahat.families.numeric import draw, quantile, values_of
from thetahat.families.sample import Sample
from thetahat.families.shares import WEIGHT
from thetahat.families.transformed import Positive

_X = data("value of the sample")
_ZERO_CHANCE = replace(WEIGHT, name="p")


def require_proper(wrapper: Law, law: Law) -> None:
    if not law.proper:
        raise ModelError(f"{wrapper.name} needs a distribution, but {law.name} has no finite total probability")


def guess_from(law: Law, sample: Sample, weights: Array) -> list[Array]:
    """Return starting values from a reweighted sample, without the rows that the distribution can never give."""
    if law.elements > 1:
        return law.guess(sample.weighted(weights))
    if isinstance(law, Family) and all(end.op is CONSTANT for end in law.support()):
        weights = weights * evaluate(law.contains(_X), {_X: sample.values})
    return law.guess(sample.weighted(weights))


class Truncated(Law):
    """The distribution `law`, given that lower <= x <= upper."""

    name = "truncated"

    def __init__(self, law: Law, lower: Operand, upper: Operand) -> None:
        if not law.has_tails:
            raise ModelError(f"{law.name} has no distribution function, so it cannot be truncated; try `require`")
        self.law, self.lower, self.upper = law, as_expr(lower), as_expr(upper)
        self.discrete, self.atom_at_zero = law.discrete, law.atom_at_zero
        (least, most), (has_least, has_most) = law.support(), law.includes_ends
        self.includes_ends = (
            has_least or (maximum(self.lower, least) is not least and self.lower is not MINUS_INFINITY),
            has_most or (minimum(self.upper, most) is not most and self.upper is not INFINITY),
        )
        self._below = support.just_below(law, self.lower)

    def parts(self) -> tuple[Hashable, ...]:
        return self.law, self.lower, self.upper

    def slots(self) -> list[tuple[Argument, Expr]]:
        return self.law.slots()

    def guess(self, sample: Sample) -> list[Array]:
        return self.law.guess(sample)

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        return self.law.restart_guesses(sample)

    def support(self) -> tuple[Expr, Expr]:
        lower, upper = (-floor(-self.lower), floor(self.upper)) if self.discrete else (self.lower, self.upper)
        least, most = self.law.support()
        return (
            least if lower is MINUS_INFINITY else lower if least is MINUS_INFINITY else maximum(lower, least),
            most if upper is INFINITY else upper if most is INFINITY else minimum(upper, most),
        )

    def _between(self, x: Expr) -> Expr:
        return (self.lower <= x) & (x <= self.upper)

    def contains(self, x: Expr) -> Expr:
        return self.law.contains(x) & self._between(x)

    def typical(self) -> Expr:
        (lower, upper), usual = self.support(), self.law.typical()
        step = ZERO if self.discrete else minimum(self.in_role("scale", ONE), upper - lower) / 2
        return where(usual <= lower, lower + step, where(usual >= upper, upper - step, usual))

    def log_kept(self) -> Expr:
        """Return the log-probability between the bounds."""
        return support.log_mass(self.law, self._below, self.upper)

    def log_normaliser(self) -> Expr:
        # Bounds that keep nothing must not turn into an infinitely good fit, nor may rounding, which is 1e-9 at 1e7.
        return where(self.log_kept() > -1e7, self.log_kept(), math.inf)

    def log_density(self, x: Expr) -> Expr:
        density = self.law.log_density(x) - self.log_normaliser()
        return density + guard(self._between(x)) if self.lower.varying or self.upper.varying else density

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr | None:
        if any(bound.axis or bound.varying for bound in (self.lower, self.upper)):
            return None
        of_law = self.law.mean_log_density(x, mean)
        return None if of_law is None else of_law - self.log_normaliser()

    def log_cdf(self, x: Expr) -> Expr:
        return support.log_mass(self.law, self._below, x) - self.log_normaliser()

    def log_sf(self, x: Expr) -> Expr:
        return support.log_mass(self.law, x, self.upper) - self.log_normaliser()

    def log_never(self) -> Expr:
        own = self.law.log_never()
        return own - self.log_normaliser() if self.upper is INFINITY and own is not MINUS_INFINITY else MINUS_INFINITY

    @property
    def has_mean(self) -> bool:  # type: ignore[override]
        return self.law.has_mean or (self.support()[0] is not MINUS_INFINITY and self.upper is not INFINITY)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array | None:
        before, kept = value(exp(support.log_cdf(self.law, self._below))), value(exp(self.log_kept()))
        if (kept < 1e-6 * before).any() or (kept < 1e-290).any():
            # The quantile function cannot resolve so thin a slice: it would keep under ten digits, or underflow.
            return None
        drawn = quantile(self.law, before + kept * rng.random(size), values_of(self.law, value))
        return np.clip(drawn, *map(value, self.support()))


def hull(first: tuple[Expr, Expr], second: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
    (a, b), (c, d) = first, second
    lower = MINUS_INFINITY if MINUS_INFINITY in (a, c) else a if a is c else minimum(a, c)
    return lower, INFINITY if INFINITY in (b, d) else b if b is d else maximum(b, d)


def mixed_moments(shares: Sequence[Expr], moments: Sequence[tuple[Expr, ...]]) -> tuple[Expr, ...]:
    if min(map(len, moments)) < 2:
        return ()
    pairs, last = list(zip(shares, moments, strict=True)), moments[-1][0]
    mean = last + sum((share * (own[0] - last) for share, own in pairs[:-1]), ZERO)
    return mean, sum((share * (own[1] + (own[0] - mean) ** 2) for share, own in pairs), ZERO)


class ZeroInflated(Law):
    """0 with probability p, else a draw from `law`. If that is continuous, every zero is the point mass's."""

    name = "zero_inflated"

    def __init__(self, p: Operand, law: Law) -> None:
        require_proper(self, law)
        if law.atom_at_zero:
            raise ModelError("this distribution already has a point mass at zero; use zero_inflated once")
        self.p, self.law = as_expr(p), law
        self.discrete, self.atom_at_zero = law.discrete, not law.discrete
        self.includes_ends = (law.includes_ends[0] or self.support()[0] is ZERO, law.includes_ends[1])

    def parts(self) -> tuple[Hashable, ...]:
        return self.p, self.law

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(_ZERO_CHANCE, self.p), *self.law.slots()]

    def guess(self, sample: Sample) -> list[Array]:
        # A distribution of counts keeps some of the zeros as its own.
        extra = (sample.values == 0) * (0.75 if self.discrete else 1.0)
        p = np.clip(sample.average(extra), 0.5 / sample.n, 1 - 0.5 / sample.n)
        return [p, *guess_from(self.law, sample, 1 - extra)]

    def support(self) -> tuple[Expr, Expr]:
        return hull(self.law.support(), (ZERO, ZERO))

    def contains(self, x: Expr) -> Expr:
        return equal(x, 0) | self.law.contains(x)

    def typical(self) -> Expr:
        return self.law.typical()

    def _add_zero(self, counted: Expr, of_law: Expr) -> Expr:
        rest = log1p(-self.p) + of_law
        return where(counted, logaddexp(log(self.p), where(counted, rest, 0)), rest)

    def log_density(self, x: Expr) -> Expr:
        zero = equal(x, 0)
        if self.discrete:
            plain = self.law.contains(ZERO) is ONE
            return self._add_zero(zero, self.law.log_density(x) if plain else support.log_density(self.law, x))
        rest = self.law.log_density(where(zero, frozen(self.law.typical()), x))
        return where(zero, log(self.p), log1p(-self.p) + rest)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr | None:
        if self.discrete:
            return None
        zeros, rest = mean(equal(x, 0)), mean(1 - equal(x, 0))
        of_law = self.law.mean_log_density(x, lambda expr: mean(where(equal(x, 0), 0, expr)) / rest)
        return None if of_law is None else xlogy(zeros, self.p) + where(rest > 0, rest * (log1p(-self.p) + of_law), 0)

    def log_cdf(self, x: Expr) -> Expr:
        return self._add_zero(x >= 0, support.log_cdf(self.law, x))

    def log_sf(self, x: Expr) -> Expr:
        return self._add_zero(x < 0, support.log_sf(self.law, x))

    def moments(self) -> tuple[Expr, ...]:
        return mixed_moments((self.p, 1 - self.p), ((ZERO, ZERO), self.law.moments()))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return np.where(rng.random(size) < value(self.p), 0.0, draw(self.law, rng, size, values_of(self, value)))


def limits_of(law: Law, truncated: bool = False) -> list[tuple[Family, Limit]]:
    """Return every limit that a distribution can reach, with the family in it that goes there."""
    if isinstance(law, Family):
        tails = [replace(each, family=f"{each.family} within the bounds", in_tail=True) for each in law.tail_limits]
        return [(law, limit) for limit in (*law.limits, *tails) if truncated or not limit.in_tail]
    return [pair for part in law.inner() for pair in limits_of(part, truncated or isinstance(law, Truncated))]


class Density(Law):
    """The user's own log-density `expr`, in terms of the leaf `x`."""

    name = "density"

    def __init__(self, expr: Expr, x: Expr) -> None:
        self.expr, self.x = expr, x

    def parts(self) -> tuple[Hashable, ...]:
        return self.expr, self.x

    def log_density(self, x: Expr) -> Expr:
        return substitute([self.expr], {self.x: x})[0]


class Flat(Family):
    """An improper prior whose density is the same everywhere."""

    name = "flat"
    proper = False

    def log_density(self, x: Expr) -> Expr:
        return ZERO

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return ()


class LogFlat(Positive, Flat):
    """An improper prior with density 1/x, which is flat in log x; x > 0."""

    name = "log_flat"

    def log_density(self, x: Expr) -> Expr:
        return -log(x)
