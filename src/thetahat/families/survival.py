"""Lifetimes made from others: some units never fail, or each fails by the first of several modes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from thetahat.algebra.expr import (
    INFINITY,
    MINUS_INFINITY,
    ZERO,
    Expr,
    Operand,
    as_expr,
    equal,
    log,
    log1p,
    minimum,
    where,
)
from thetahat.algebra.functions import log1mexp, logaddexp
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.families import partitions, support
from thetahat.families.base import Argument, Evaluator, Law
from thetahat.families.numeric import draw, values_of
from thetahat.families.sample import Sample
from thetahat.families.shares import WEIGHT
from thetahat.families.wrappers import guess_from

_CURED = replace(WEIGHT, name="p")


def _require_lifetimes(wrapper: Law, laws: Sequence[Law]) -> None:
    for law in laws:
        if law.discrete or law.atom_at_zero or not law.has_tails:
            raise ModelError(
                f"{wrapper.name} needs a continuous family with a distribution function, unlike {law.name}"
            )


class _Around(Law):
    """A distribution with the support of the one that it wraps."""

    def __init__(self, law: Law) -> None:
        self.law, self.includes_ends, self.cost = law, law.includes_ends, law.cost

    def support(self) -> tuple[Expr, Expr]:
        return self.law.support()

    def typical(self) -> Expr:
        return self.law.typical()


class Cure(_Around):
    """Infinite with probability p, else a draw from `law`."""

    name = "cure"
    has_mean = False

    def __init__(self, p: Operand, law: Law) -> None:
        _require_lifetimes(self, [law])
        super().__init__(law)
        self.p = as_expr(p)

    def parts(self) -> tuple[Any, ...]:
        return self.p, self.law

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(_CURED, self.p), *self.law.slots()]

    def guess(self, sample: Sample) -> list[Array]:
        # The longest times are mostly those of the cured.
        early = np.where(sample.values <= sample.median[:, None], 1, 0.05)
        return [np.full(sample.n.shape, 0.3), *guess_from(self.law, sample, early)]

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        return [(0.02, *self.law.guess(sample))]

    def support(self) -> tuple[Expr, Expr]:
        return self.law.support()[0], INFINITY

    def contains(self, x: Expr) -> Expr:
        return self.law.contains(x)

    def log_never(self) -> Expr:
        own = self.law.log_never()
        return log(self.p) if own is MINUS_INFINITY else logaddexp(log(self.p), log1p(-self.p) + own)

    def log_density(self, x: Expr) -> Expr:
        return log1p(-self.p) + self.law.log_density(x)

    def log_cdf(self, x: Expr) -> Expr:
        return log1p(-self.p) + support.log_cdf(self.law, x)

    def log_sf(self, x: Expr) -> Expr:
        return logaddexp(log(self.p), log1p(-self.p) + support.log_sf(self.law, x))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return np.where(rng.random(size) < value(self.p), np.inf, draw(self.law, rng, size, values_of(self, value)))


class Eventual(_Around):
    """The distribution `law`, given that its value is finite."""

    name = "eventual"

    def parts(self) -> tuple[Any, ...]:
        return (self.law,)

    def slots(self) -> list[tuple[Argument, Expr]]:
        return self.law.slots()

    def log_density(self, x: Expr) -> Expr:
        return self.law.log_density(x) - log1mexp(self.law.log_never())

    def log_cdf(self, x: Expr) -> Expr:
        return minimum(self.law.log_cdf(x) - log1mexp(self.law.log_never()), 0)


class FirstOf(Law):
    """The least of independent draws from the `laws`. `cause` numbers the one that it was, from 1; 0 if unknown.

    The modes may have `names`.
    """

    name = "first_of"

    def __init__(self, cause: Expr, names: tuple[str, ...], *laws: Law) -> None:
        _require_lifetimes(self, laws)
        self.cause, self.names, self.laws, self.cost = cause, names, laws, sum(law.cost for law in laws)
        self.includes_ends = any(x.includes_ends[0] for x in laws), False

    def parts(self) -> tuple[Any, ...]:
        return self.cause, self.names, *self.laws

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [slot for law in self.laws for slot in law.slots()]

    def _guess_from(self, sample: Sample, parts: Array) -> list[Array]:
        return [x for law, own in zip(self.laws, parts, strict=True) for x in guess_from(law, sample, own + 0.05)]

    def guess(self, sample: Sample) -> list[Array]:
        return self._guess_from(some := partitions.thinned(sample), partitions.in_clusters(some, len(self.laws)))

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        parts = partitions.in_clusters(some := partitions.thinned(sample), len(self.laws))
        return [tuple(self._guess_from(some, np.roll(parts, turn, 0))) for turn in range(1, len(parts))]

    def support(self) -> tuple[Expr, Expr]:
        lowers, uppers = (dict.fromkeys(ends) for ends in zip(*(law.support() for law in self.laws), strict=True))
        lower = MINUS_INFINITY if MINUS_INFINITY in lowers else reduce(minimum, lowers)
        return lower, reduce(minimum, [x for x in uppers if x is not INFINITY] or [INFINITY])

    def typical(self) -> Expr:
        return reduce(minimum, (law.typical() for law in self.laws))

    def log_never(self) -> Expr:
        each = [law.log_never() for law in self.laws]
        return MINUS_INFINITY if MINUS_INFINITY in each else sum(each, ZERO)

    def log_density(self, x: Expr) -> Expr:
        # One mode strikes at x, and the others have not yet.
        tails = [support.log_sf(law, x) for law in self.laws]
        ways = [sum(tails[:i] + tails[i + 1 :], support.log_density(law, x)) for i, law in enumerate(self.laws)]
        found = reduce(logaddexp, ways)
        for number, way in enumerate(ways if self.cause is not ZERO else (), 1):
            found = where(equal(self.cause, number), way, found)
        return found

    def log_sf(self, x: Expr) -> Expr:
        return sum((support.log_sf(law, x) for law in self.laws), ZERO)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        if self.cause is not ZERO:
            raise NotApplicableError("new times cannot be drawn for causes that are recorded; leave out cause=")
        return np.asarray(np.min([draw(law, rng, size, values_of(self, value)) for law in self.laws], 0))


def without_causes(law: Law) -> Law:
    """Return the distribution of a new unit, whose cause of failure is yet to come."""
    if isinstance(law, FirstOf):
        return FirstOf(ZERO, law.names, *law.laws)
    if not any(isinstance(each, FirstOf) for each in law.inner()):
        return law
    return type(law)(*(without_causes(x) if isinstance(x, Law) else x for x in law.parts()))
