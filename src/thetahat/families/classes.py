"""Distributions over a few classes, each of which has a whole number as its value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from thetahat.algebra.axes import source_of
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import INFINITY, ONE, ZERO, Expr, constant, data, equal, exp, log, softplus, where
from thetahat.algebra.functions import log1mexp, log_sum_exp
from thetahat.arrays import Array
from thetahat.families import support
from thetahat.families.base import Argument, Evaluator, Family, Law, Ranges
from thetahat.families.extreme import GumbelMin
from thetahat.families.normal import Normal
from thetahat.families.sample import Sample
from thetahat.families.shares import Shares, Softmax, log_share
from thetahat.families.symmetric import Logistic

# The distribution of the latent value under each link.
LATENT: dict[str, type[Family]] = {"logit": Logistic, "probit": Normal, "cloglog": GumbelMin}
_GAP = Argument("shape", lower=0, name="gap between cuts")


class Classes(Law):
    """Its first part lists the `values` of the classes, in ascending order."""

    discrete = True
    includes_ends = (True, True)

    def __init__(self, *parts: Any) -> None:
        self._parts = parts
        self.values: tuple[int, ...] = parts[0]

    def parts(self) -> tuple[Any, ...]:
        return self._parts

    def inner(self) -> list[Law]:
        return []

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is concave in the arguments that vary."""
        return True

    @property
    def log_shares(self) -> Sequence[Expr]:
        raise NotImplementedError

    def contrasts(self, x: Expr) -> list[tuple[Expr, Expr]]:
        """Return what sets a row's class apart from others, each with the log-probability that it leaves to them."""
        raise NotImplementedError

    def _picked(self, x: Expr, each: Sequence[Expr]) -> Expr:
        """Return the one of these that belongs to the class x."""
        pairs = zip(self.values[:-1], each, strict=False)
        return reduce(lambda rest, pair: where(equal(x, pair[0]), pair[1], rest), pairs, each[-1])

    def shares_in(self, sample: Sample) -> Array:
        """Return the share of each class, with shape (classes, series). Half a row keeps it above zero."""
        counts = np.array([sample.average(sample.values == each) * sample.n + 0.5 for each in self.values])
        return np.asarray(counts / counts.sum(0))

    def support(self) -> tuple[Expr, Expr]:
        return constant(self.values[0]), constant(self.values[-1])

    def contains(self, x: Expr) -> Expr:
        return reduce(Expr.__or__, (equal(x, each) for each in self.values))

    def log_density(self, x: Expr) -> Expr:
        return self._picked(x, self.log_shares)

    def _log_total(self, chosen: Callable[[int], Expr]) -> Expr:
        return log_sum_exp([where(chosen(x), y, -math.inf) for x, y in zip(self.values, self.log_shares, strict=True)])

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_total(lambda value: x >= value)

    def log_sf(self, x: Expr) -> Expr:
        return self._log_total(lambda value: x < value)

    def moments(self) -> tuple[Expr, ...]:
        pairs = list(zip(map(exp, self.log_shares), self.values, strict=True))
        mean = sum((share * value for share, value in pairs), ZERO)
        return mean, sum((share * (value - mean) ** 2 for share, value in pairs), ZERO)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        left, places = rng.random(size), np.zeros(size, int)
        for each in self.log_shares[:-1]:
            places += (left := left - np.exp(value(each))) >= 0
        return np.where(np.isnan(left), np.nan, np.array(self.values)[places])


class Categorical(Classes):
    """Classes in no order, with the probabilities `p`."""

    name = "categorical"

    @property
    def label(self) -> Shares:
        found: Shares = self._parts[1]
        return found

    def slots(self) -> list[tuple[Argument, Expr]]:
        return self.label.slots()

    def guess(self, sample: Sample) -> list[Array]:
        return self.label.fitted_to(list(self.shares_in(sample)))

    @cached_property
    def log_shares(self) -> Sequence[Expr]:
        return list(map(log_share, self.label.shares))

    def log_density(self, x: Expr) -> Expr:
        if not isinstance(label := self.label, Softmax):
            return log(self._picked(x, label.shares))
        # Products with indicators keep the slopes free of branches.
        own = sum((equal(x, value) * score for value, score in zip(self.values, label.scores, strict=True)), ZERO)
        return own - log_sum_exp(label.scores)

    def contrasts(self, x: Expr) -> list[tuple[Expr, Expr]]:
        if not isinstance(label := self.label, Softmax):
            return []
        return [(a - self._picked(x, label.scores), b) for a, b in zip(label.scores, self.log_shares, strict=True)]


class Ordinal(Classes):
    """The class between whose `cuts` a latent value lies, which has a `loc` and a `scale` (McCullagh 1980)."""

    name = "ordinal"

    def __init__(self, values: tuple[int, ...], link: str, loc: Expr, scale: Expr, cuts: tuple[Expr, ...]) -> None:
        super().__init__(values, link, loc, scale, cuts)
        self.link, self.loc, self.scale, self.cuts = link, loc, scale, cuts
        self._standard = LATENT[link](ZERO, ONE)
        self._gaps = [high - low for low, high in pairwise(cuts)]

    @property
    def is_concave(self) -> bool:
        return not self.scale.varying

    def slots(self) -> list[tuple[Argument, Expr]]:
        """The first cut is the intercept of the location."""
        return [(Logistic.loc, self.loc - self.cuts[0]), *((_GAP, x) for x in self._gaps), (Logistic.scale, self.scale)]

    def ranges(self) -> Ranges:
        pairs = [
            (source_of(a), source_of(b)) for a, b in pairwise(self.cuts) if a.args[1:] == b.args[1:] or not a.varying
        ]
        return {high: (low, INFINITY) for low, high in pairs if not high.args and high.varying and not low.args}

    def _fitted_to(self, sample: Sample) -> tuple[Array, Array, Array]:
        """Return the shares, and the cuts that give them with the latent density there."""
        shares, p = self.shares_in(sample), data("share below a cut")
        cut = self._standard.quantile(p)
        assert cut is not None
        cuts, densities = evaluate_all([cut, exp(self._standard.log_density(cut))], {p: shares.cumsum(0)[:-1]})
        return shares, cuts, densities

    def guess(self, sample: Sample) -> list[Array]:
        cuts = self._fitted_to(sample)[1]
        return [-cuts[0], *np.diff(cuts, axis=0), np.ones(len(sample.n))]

    def as_locations(self, sample: Sample) -> Sample:
        """Return how far each row would move the location, by one step of Fisher's scoring."""
        shares, _, densities = self._fitted_to(sample)
        scores = -np.diff(densities, axis=0, prepend=0, append=0) / shares
        steps = (scores / (shares * scores**2).sum(0)).T
        return sample.map(lambda x: np.take_along_axis(steps, np.searchsorted(self.values[:-1], x), 1))

    def _standardised(self, cut: Expr) -> Expr:
        return (cut - self.loc) / self.scale

    def _sides(self, x: Expr) -> tuple[Expr, Expr]:
        """Return the standardised cuts below and above a class. At an open end the other stands in."""
        below, above = (self.cuts[0], *self.cuts), (*self.cuts, self.cuts[-1])
        return self._standardised(self._picked(x, below)), self._standardised(self._picked(x, above))

    def log_density(self, x: Expr) -> Expr:
        (lower, upper), is_first, is_last = self._sides(x), equal(x, self.values[0]), equal(x, self.values[-1])
        if self.link == "logit":
            # The difference of two logistic functions is a product, whose last factor needs no work for each row.
            gaps = self._picked(x, [ZERO, *(log1mexp(-gap / self.scale) for gap in self._gaps), ZERO])
            return gaps - (1 - is_first) * softplus(lower) - (1 - is_last) * softplus(-upper)
        law = self._standard
        inside = support.log_mass(law, lower - is_first, upper + is_last) if self._gaps else ZERO
        return where(is_first, law.log_cdf(upper), where(is_last, law.log_sf(lower), inside))

    @cached_property
    def log_shares(self) -> Sequence[Expr]:
        return [self.log_density(constant(each)) for each in self.values]

    def _cut_above(self, x: Expr) -> Expr:
        steps = zip(self.values[1:], self.cuts[1:], strict=False)
        return self._standardised(reduce(lambda rest, pair: where(x >= pair[0], pair[1], rest), steps, self.cuts[0]))

    def log_cdf(self, x: Expr) -> Expr:
        return where(x >= self.values[-1], 0, self._standard.log_cdf(self._cut_above(x)))

    def log_sf(self, x: Expr) -> Expr:
        return where(x >= self.values[-1], -math.inf, self._standard.log_sf(self._cut_above(x)))

    def contrasts(self, x: Expr) -> list[tuple[Expr, Expr]]:
        (lower, upper), law = self._sides(x), self._standard
        return [
            (lower, where(x > self.values[0], law.log_cdf(lower), -math.inf)),
            (upper, where(x < self.values[-1], law.log_sf(upper), -math.inf)),
        ]


def classes_of(law: Law) -> Classes | None:
    """Return the distribution over classes that this is, or that its components are."""
    if isinstance(law, Classes):
        return law
    return next(filter(None, map(classes_of, law.inner())), None)
