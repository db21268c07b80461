"""Distributions of vectors. Each is a chain of ordinary ones: that of each element, given the elements before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from thetahat.algebra.expr import ONE, ZERO, Expr, equal, log, sqrt, where
from thetahat.algebra.functions import guard
from thetahat.arrays import Array
from thetahat.families.base import Argument, Cell, Evaluator, Family, Law, Ranges
from thetahat.families.bounded import Beta
from thetahat.families.correlations import correlation_ranges, order_of, room_for, swept
from thetahat.families.discrete import BetaBinomial, Binomial
from thetahat.families.normal import Normal
from thetahat.families.sample import Sample
from thetahat.families.shares import Shares
from thetahat.families.symmetric import StudentT
from thetahat.families.wrappers import guess_from

CORRELATION = Argument("shape", lower=-1, upper=1, name="corr")
_CONCENTRATION = Argument("shape", lower=0, name="alpha")
_MOST_CORRELATED = 1 - 1e-6  # A guess stays this far inside, so that it is a point to start from.


class ScaledBeta(Family):
    """A beta distribution, stretched to lie between two ends."""

    name = "beta"
    a, b = Argument("shape", lower=0), Argument("shape", lower=0)
    lower, upper = Argument("known"), Argument("known")

    def _unit(self, x: Expr) -> Expr:
        return (x - self.lower) / (self.upper - self.lower)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        """Uniform, since the ends may differ between the values."""
        return 1, 1, 0, 1

    def support(self) -> tuple[Expr, Expr]:
        return self.lower, self.upper

    def log_density(self, x: Expr) -> Expr:
        return Beta(self.a, self.b).log_density(self._unit(x)) - log(self.upper - self.lower)

    def log_cdf(self, x: Expr) -> Expr:
        return Beta(self.a, self.b).log_cdf(self._unit(x))

    def log_sf(self, x: Expr) -> Expr:
        return Beta(self.a, self.b).log_sf(self._unit(x))

    def quantile(self, p: Expr) -> Expr:
        return self.lower + (self.upper - self.lower) * Beta(self.a, self.b).quantile(p)

    def moments(self) -> tuple[Expr, ...]:
        mean, variance = Beta(self.a, self.b).moments()
        return self.lower + (self.upper - self.lower) * mean, (self.upper - self.lower) ** 2 * variance

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return value(self.lower) + value(self.upper - self.lower) * rng.beta(value(self.a), value(self.b), size)


class Remainder(Law):
    """The last part of a total, which the other parts leave no choice."""

    name = "the remainder"
    includes_ends = (True, True)

    def __init__(self, value: Expr, discrete: bool) -> None:
        self.value, self.discrete = value, discrete

    def parts(self) -> tuple[Any, ...]:
        return self.value, self.discrete

    def support(self) -> tuple[Expr, Expr]:
        return self.value, self.value

    def contains(self, x: Expr) -> Expr:
        return ONE

    def log_density(self, x: Expr) -> Expr:
        return guard(equal(x, self.value)) if self.discrete else ZERO

    def moments(self) -> tuple[Expr, ...]:
        return self.value, ZERO

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return value(self.value) + np.zeros(size)


class Vector(Law):
    """A distribution of `size` elements. `signature` says what each argument holds, for model text."""

    signature: ClassVar[dict[str, str]] = {}

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def parts(self) -> tuple[Any, ...]:
        return self._parts

    def inner(self) -> list[Law]:
        return []


class Independent(Vector):
    name = "independent"

    def __init__(self, *laws: Law) -> None:
        super().__init__(*laws)
        self.elements, self.cost = len(laws), sum(law.cost for law in laws)

    def inner(self) -> list[Law]:
        return list(self.parts())

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [slot for law in self.inner() for slot in law.slots()]

    def guess(self, sample: Sample) -> list[Array]:
        pairs = zip(self.inner(), sample.elements, strict=True)
        return [x for law, own in pairs for x in guess_from(law, own, np.ones((1, 1)))]

    def marginal(self, place: int) -> Law:
        return self.inner()[place]

    def conditionals(self, cells: Sequence[Cell]) -> list[Law]:
        return self.inner()


class MvNormal(Vector):
    """Jointly normal, with a mean `loc` and an sd `scale` for each element, and the correlations `corr`."""

    name = "mvnormal"
    signature: ClassVar[dict[str, str]] = {"loc": "vector", "scale": "vector", "corr": "correlations"}
    unimodal = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.locs, self.scales, self.entries = parts[-3:]
        self.elements = self.cost = len(self.locs)

    def slots(self) -> list[tuple[Argument, Expr]]:
        kinds = (Normal.loc, self.locs), (Normal.scale, self.scales), (CORRELATION, self.entries)
        return [(argument, each) for argument, exprs in kinds for each in exprs]

    def ranges(self) -> Ranges:
        return correlation_ranges(self.entries)

    def guess(self, sample: Sample) -> list[Array]:
        own = sample.elements
        return [*(x.mean for x in own), *(x.sd for x in own), *correlations_of(own)]

    def marginal(self, place: int) -> Law:
        return Normal(self.locs[place], self.scales[place])

    def _given(self, loc: Expr, scale: Expr, count: Expr, distance: Expr) -> Law:
        """Return an element's distribution, given `count` others at this squared Mahalanobis distance."""
        return Normal(loc, scale)

    def conditionals(self, cells: Sequence[Cell]) -> list[Law]:
        shifts, count, distance, found = [ZERO] * self.elements, ZERO, ZERO, []
        for j, (explained, slopes) in enumerate(swept(self.entries, [each.seen for each in cells])):
            loc, scale, variance = self.locs[j], self.scales[j], 1 - explained[j, j]
            found.append(self._given(loc + scale * shifts[j], scale * sqrt(variance), count, distance))
            surprise = (cells[j].value - loc) / scale - shifts[j]
            shifts = [shift + slope * surprise for shift, slope in zip(shifts, slopes, strict=True)]
            count, distance = count + cells[j].seen, distance + cells[j].seen * surprise**2 / variance
        return found


def correlations_of(samples: Sequence[Sample]) -> list[Array]:
    """Return the entries of a positive definite matrix near the samples' correlations. Empty cells count as zeros."""
    scores = [
        x.deviations * np.sqrt((1 if x.counts is None else x.counts) / x.n[:, None]) / x.sd[:, None] for x in samples
    ]
    return [_MOST_CORRELATED * np.nan_to_num((a * b).sum(1)) for a, b in combinations(scores, 2)]


class MvT(MvNormal):
    """A multivariate normal about `loc`, divided by the root of one chi-square on `df` over `df`."""

    name = "mvt"
    signature: ClassVar[dict[str, str]] = {"df": "scalar", **MvNormal.signature}
    unimodal = False

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(StudentT.df, self.parts()[0]), *super().slots()]

    def guess(self, sample: Sample) -> list[Array]:
        dfs, locs, scales = zip(*map(StudentT.start, sample.elements), strict=True)
        return [
            np.median(np.broadcast_arrays(*dfs, *locs)[: self.elements], 0),
            *locs,
            *scales,
            *correlations_of(sample.elements),
        ]

    def marginal(self, place: int) -> Law:
        return StudentT(self.parts()[0], self.locs[place], self.scales[place])

    def _given(self, loc: Expr, scale: Expr, count: Expr, distance: Expr) -> Law:
        df = self.parts()[0]
        return StudentT(df + count, loc, scale if count is ZERO else scale * sqrt((df + distance) / (df + count)))


class _OfTotal(Vector):
    """The parts of a known total, with a weight for each. A part takes its share of what those before it leave."""

    unimodal = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        first, self.total = parts
        self.weights: tuple[Expr, ...] = first.shares if isinstance(first, Shares) else first
        self.elements = self.cost = len(self.weights)

    def _part(self, total: Expr, own: Expr, others: Expr) -> Law:
        raise NotImplementedError

    def marginal(self, place: int) -> Law:
        return self._part(self.total, self.weights[place], sum(self.weights[:place] + self.weights[place + 1 :], ZERO))

    def conditionals(self, cells: Sequence[Cell]) -> list[Law]:
        left, found = self.total, []
        for place, cell in enumerate(cells[:-1]):
            found.append(self._part(left, self.weights[place], sum(self.weights[place + 1 :], ZERO)))
            left -= cell.value
        return [*found, Remainder(left, self.discrete)]


def _proportions(sample: Sample) -> list[Sample]:
    total = sum(each.values for each in sample.elements)
    return [each.map(lambda x: (x + 1e-9) / (total + 1e-9 * len(sample.elements))) for each in sample.elements]


class Dirichlet(_OfTotal):
    """Positive parts of a `total`, whose shares x have a density in proportion to the product of x^(alpha - 1)."""

    name = "dirichlet"
    signature: ClassVar[dict[str, str]] = {"alpha": "vector", "total": "total"}

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(_CONCENTRATION, each) for each in self.weights]

    def guess(self, sample: Sample) -> list[Array]:
        shares = _proportions(sample)
        concentration = sum(x.mean * (1 - x.mean) for x in shares) / sum(x.variance for x in shares) - 1
        return [x.mean * np.clip(concentration, 0.1, 1e12) for x in shares]

    def _part(self, total: Expr, own: Expr, others: Expr) -> Law:
        return ScaledBeta(own, others, ZERO, total)


class DirichletMultinomial(Dirichlet):
    """Counts from `n` trials, whose probabilities are Dirichlet and differ from row to row."""

    name = "dirichlet_multinomial"
    signature: ClassVar[dict[str, str]] = {"alpha": "vector", "n": "total"}
    unimodal = False
    discrete = True

    def _part(self, total: Expr, own: Expr, others: Expr) -> Law:
        return BetaBinomial(total, own, others)


class Multinomial(_OfTotal):
    """Counts from `n` trials, with the probabilities `p`."""

    name = "multinomial"
    signature: ClassVar[dict[str, str]] = {"p": "shares", "n": "total"}
    discrete = True

    def slots(self) -> list[tuple[Argument, Expr]]:
        label: Shares = self.parts()[0]
        return [(replace(argument, name="p"), each) for argument, each in label.slots()]

    def guess(self, sample: Sample) -> list[Array]:
        counts = np.array([each.mean * each.n + 0.5 for each in sample.elements])
        label: Shares = self.parts()[0]
        return label.fitted_to(list(counts / counts.sum(0)))

    def _part(self, total: Expr, own: Expr, others: Expr) -> Law:
        return Binomial(total, where(own + others > 0, own / (own + others), 0))


class LKJ(Vector):
    """A correlation matrix with a density in proportion to its determinant to the power eta - 1.

    Its partial correlations are independent betas (Lewandowski, Kurowicka and Joe 2009).
    """

    name = "lkj"
    signature: ClassVar[dict[str, str]] = {"eta": "scalar"}

    def __init__(self, eta: Expr, size: int) -> None:
        super().__init__(eta, size)
        self.eta, self.elements, self.order = eta, size, order_of(size)

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [(replace(_CONCENTRATION, name="eta"), self.eta)]

    def _entry(self, row: int, lower: Expr, upper: Expr) -> Law:
        shape = self.eta + (self.order - 2 - row) / 2
        return ScaledBeta(shape, shape, lower, upper)

    def marginal(self, place: int) -> Law:
        return self._entry(0, -ONE, ONE)

    def conditionals(self, cells: Sequence[Cell]) -> list[Law]:
        pairs = zip(combinations(range(self.order), 2), room_for([each.value for each in cells]), strict=True)
        return [self._entry(row, *ends) for (row, _), ends in pairs]


VECTORS: dict[str, type[Vector]] = {
    each.name: each for each in (MvNormal, MvT, Dirichlet, Multinomial, DirichletMultinomial, LKJ)
}
