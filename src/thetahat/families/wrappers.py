"""Distributions made from other distributions or from a user's formula, and the improper priors."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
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
from thetahat.algebra.functions import floor, guard, logaddexp, xlogy
from thetahat.algebra.special import frozen
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import support
from thetahat.families.base import Argument, Evaluator, Family, Law, Limit
from thetahat.families.numeric import draw, quantile, values_of
from thetahat.families.sample import Sample
from thetahat.families.transformed import Positive

_X = data("value of the sample")
# Each component's start gives this weight to the other's rows, so that ties on its own side cannot collapse it.
_LEAK = 1e-3
_WEIGHT = Argument("shape", lower=0, upper=1, closed=True, name="weight")
_ZERO_CHANCE = replace(_WEIGHT, name="p")


def _require_proper(wrapper: Law, law: Law) -> None:
    if not law.proper:
        raise ModelError(f"{wrapper.name} needs a distribution, but {law.name} has no finite total probability")


def _guess_from(law: Law, sample: Sample, weights: Array) -> list[Array]:
    """Return starting values from a reweighted sample, without the rows that the distribution can never give."""
    values = sample.values
    if all(end.op is CONSTANT for end in law.support()) and isinstance(law, Family):
        weights = weights * evaluate(law.contains(_X), {_X: values})
    values, weights = np.broadcast_arrays(values, weights if sample.counts is None else weights * sample.counts)
    stand_in = np.take_along_axis(values, weights.argmax(1)[:, None], 1)
    return law.guess(Sample(np.where(weights > 0, values, stand_in), weights))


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

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array | None:
        before, kept = value(exp(support.log_cdf(self.law, self._below))), value(exp(self.log_kept()))
        if (kept < 1e-6 * before).any() or (kept < 1e-290).any():
            # The quantile function cannot resolve so thin a slice: it would keep under ten digits, or underflow.
            return None
        drawn = quantile(self.law, before + kept * rng.random(size), values_of(self.law, value))
        return np.clip(drawn, *map(value, self.support()))


class Mixture(Law):
    """A draw from `first` with probability `weight`, else from `second`."""

    name = "mixture"

    def __init__(self, weight: Operand, first: Law, second: Law) -> None:
        _require_proper(self, first)
        _require_proper(self, second)
        if first.discrete != second.discrete or first.atom_at_zero or second.atom_at_zero:
            raise ModelError(
                f"a mixture of {first.name} and {second.name} would add probabilities to densities; "
                "for a point mass at zero, put zero_inflated around the mixture"
            )
        self.weight, self.first, self.second = as_expr(weight), first, second
        self.discrete = first.discrete
        (a, b), (c, d) = first.includes_ends, second.includes_ends
        self.includes_ends = a or c, b or d

    def parts(self) -> tuple[Hashable, ...]:
        return self.weight, self.first, self.second

    def splits(self) -> list[Mixture]:
        """Return this mixture, and those nested in it."""
        return [self, *(each for side in self.inner() if isinstance(side, Mixture) for each in side.splits())]

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(_WEIGHT, self.weight), *self.first.slots(), *self.second.slots()]

    def guess(self, sample: Sample) -> list[Array]:
        sample = sample.sorted
        counts = np.ones(sample.values.shape) if sample.counts is None else sample.counts
        share = counts.cumsum(1) / sample.n[:, None]
        if len(components(self)) > 2:
            weight = np.full(len(share), len(components(self.first)) / len(components(self)))
        else:
            # The cut with the largest variance between its sides (Otsu 1979), but not for the sake of a few outliers.
            between = (sample.deviations * counts).cumsum(1) ** 2 / np.maximum(share * (1 - share), 0.09)
            weight = np.take_along_axis(share, between.argmax(1)[:, None], 1)[:, 0].clip(0.1, 0.9)
        lower_part = np.clip(
            (weight[:, None] - share) * sample.n[:, None] / np.maximum(counts, 1e-300) + 1, _LEAK, 1 - _LEAK
        )
        return [weight, *_guess_from(self.first, sample, lower_part), *_guess_from(self.second, sample, 1 - lower_part)]

    def support(self) -> tuple[Expr, Expr]:
        return _hull(self.first.support(), self.second.support())

    def contains(self, x: Expr) -> Expr:
        return self.first.contains(x) | self.second.contains(x)

    def typical(self) -> Expr:
        return self.first.typical()

    def _blend(self, first: Expr, second: Expr) -> Expr:
        return logaddexp(log(self.weight) + first, log1p(-self.weight) + second)

    def log_density(self, x: Expr) -> Expr:
        if self.first.contains(x) is self.second.contains(x):
            return self._blend(self.first.log_density(x), self.second.log_density(x))
        return self._blend(support.log_density(self.first, x), support.log_density(self.second, x))

    def log_cdf(self, x: Expr) -> Expr:
        return self._blend(support.log_cdf(self.first, x), support.log_cdf(self.second, x))

    def log_sf(self, x: Expr) -> Expr:
        return self._blend(support.log_sf(self.first, x), support.log_sf(self.second, x))

    def moments(self) -> tuple[Expr, ...]:
        return _mixed_moments(self.weight, self.first.moments(), self.second.moments())

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        values = values_of(self, value)
        first, second = (draw(law, rng, size, values) for law in (self.first, self.second))
        return np.where(rng.random(size) < value(self.weight), first, second)


def _hull(first: tuple[Expr, Expr], second: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
    (a, b), (c, d) = first, second
    lower = MINUS_INFINITY if MINUS_INFINITY in (a, c) else a if a is c else minimum(a, c)
    return lower, INFINITY if INFINITY in (b, d) else b if b is d else maximum(b, d)


def components(law: Law) -> list[tuple[Law, Expr]]:
    """Return each component of a mixture, however deeply nested, with its share of the whole."""
    if not isinstance(law, Mixture):
        return [(law, ONE)]
    sides = (law.first, law.weight), (law.second, 1 - law.weight)
    return [(part, weight * share) for side, weight in sides for part, share in components(side)]


def mixtures_in(law: Law) -> list[Mixture]:
    """Return the mixtures in a distribution, without those that are only nested in another."""
    if isinstance(law, Mixture):
        return [law, *(each for part, _ in components(law) for each in mixtures_in(part))]
    return [each for part in law.inner() for each in mixtures_in(part)]


def _mixed_moments(weight: Expr, first: tuple[Expr, ...], second: tuple[Expr, ...]) -> tuple[Expr, ...]:
    if min(len(first), len(second)) < 2:
        return ()
    gap = first[0] - second[0]
    return second[0] + weight * gap, weight * first[1] + (1 - weight) * (second[1] + weight * gap**2)


class ZeroInflated(Law):
    """0 with probability p, else a draw from `law`. If that is continuous, every zero is the point mass's."""

    name = "zero_inflated"

    def __init__(self, p: Operand, law: Law) -> None:
        _require_proper(self, law)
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
        return [p, *_guess_from(self.law, sample, 1 - extra)]

    def support(self) -> tuple[Expr, Expr]:
        return _hull(self.law.support(), (ZERO, ZERO))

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
        return _mixed_moments(self.p, (ZERO, ZERO), self.law.moments())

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
