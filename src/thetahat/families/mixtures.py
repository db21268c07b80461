"""Mixtures: a label that no one observes chooses a row's distribution, and is summed out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from thetahat.algebra.events import event
from thetahat.algebra.expr import ONE, ZERO, Expr, exp, where
from thetahat.algebra.functions import log_sum_exp, logaddexp
from thetahat.arrays import Array
from thetahat.errors import ModelError, listing
from thetahat.families import partitions, support
from thetahat.families.base import Argument, Cell, Evaluator, Law
from thetahat.families.numeric import draw, values_of
from thetahat.families.sample import Sample
from thetahat.families.shares import Inferred, Shares, log_share
from thetahat.families.wrappers import guess_from, hull, mixed_moments, require_proper


class Mixture(Law):
    """A draw from one of the `laws`, which may be of vectors. The `label` gives each its share."""

    name = "mixture"

    def __init__(self, label: Shares, *laws: Law) -> None:
        self.label, self.laws, self.elements = label, laws, laws[0].elements
        for law in laws:
            require_proper(self, law)
        if len({(law.discrete, law.atom_at_zero) for law in laws}) > 1:
            raise ModelError(
                f"a mixture of {listing(dict.fromkeys(law.name for law in laws))} would add probabilities to "
                "densities; for a point mass at zero, put zero_inflated around the mixture"
            )
        self.atom_at_zero = laws[0].atom_at_zero
        self.discrete, self.cost = laws[0].discrete, max(sum(law.cost for law in laws) // 2, 1)
        self.includes_ends = any(x.includes_ends[0] for x in laws), any(x.includes_ends[1] for x in laws)

    @property
    def labels(self) -> tuple[Shares, ...]:
        """The distributions that the label is drawn from."""
        return (self.label,)

    def parts(self) -> tuple[Any, ...]:
        return *self.labels, *self.laws

    def inner(self) -> list[Law]:
        return list(self.laws)

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [slot for part in (*self.labels, *self.laws) for slot in part.slots()]

    def splits(self) -> list[Mixture]:
        """Return this mixture, and those nested in it."""
        return [self, *(each for side in self.laws if isinstance(side, Mixture) for each in side.splits())]

    @property
    def weight(self) -> Expr | None:
        """The share of the first of two components, if that is all there is to say of the label."""
        is_plain = len(self.labels) == 1 and type(self.label) is Shares and self.label.given[1:] == (None,)
        return self.label.given[0] if is_plain else None

    def relabelled(self, order: Sequence[int]) -> dict[Expr, Expr]:
        """Return the change of the labels' parameters that goes with taking the components in this order."""
        return self.label.taking(self.label, order)

    def _labels_from(self, weights: Array) -> list[Array]:
        return self.label.fitted_to(list(weights.sum(2) / weights.sum((0, 2))))

    def _guess_from(self, sample: Sample, partition: Array) -> list[Array]:
        own = (x for law, part in zip(self.laws, partition, strict=True) for x in guess_from(law, sample, part))
        return [*self._labels_from(partition if sample.counts is None else partition * sample.counts), *own]

    @property
    def _is_a_split(self) -> bool:
        """Whether one cut of the sorted values is a good start, and random starts find the other maxima."""
        return len(self.labels) == 1 and len(self.laws) == 2 and self.elements == 1

    def guess(self, sample: Sample) -> list[Array]:
        if not self._is_a_split:
            return self._guess_from(some := partitions.thinned(sample), partitions.in_clusters(some, len(self.laws)))
        first, total = len(components(self.laws[0])), len(components(self))
        return self._guess_from(sample, partitions.in_two(sample, first / total if total > 2 else None))

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        if self._is_a_split:
            return []
        found = partitions.others(some := partitions.thinned(sample), len(self.laws))
        guesses = self._guess_from(some.tiled(len(found)), np.concatenate(list(found), 1))
        return list(zip(*(each.reshape(len(found), -1) for each in guesses), strict=True))

    def support(self) -> tuple[Expr, Expr]:
        return reduce(hull, (law.support() for law in self.laws))

    def contains(self, x: Expr) -> Expr:
        return reduce(Expr.__or__, dict.fromkeys(law.contains(x) for law in self.laws))

    def typical(self) -> Expr:
        return self.laws[0].typical()

    def blend(self, logs: Sequence[Expr]) -> Expr:
        """Return the log of the mean, over the label, of some quantities that are given by their logs."""
        pairs = list(zip(self.label.shares, logs, strict=True))
        if self._is_a_split and not isinstance(self.label, Inferred):
            return logaddexp(*(log_share(share) + each for share, each in pairs))
        if all(share.op is exp for share, _ in pairs):
            return log_sum_exp([log_share(share) + each for share, each in pairs])
        return log_sum_exp(logs, self.label.shares)

    def log_densities(self, x: Expr) -> list[Expr]:
        """Return each component's log-density."""
        alike = len({law.contains(x) for law in self.laws}) == 1
        return [law.log_density(x) if alike else support.log_density(law, x) for law in self.laws]

    def log_density(self, x: Expr) -> Expr:
        return self.blend(self.log_densities(x))

    def log_cdf(self, x: Expr) -> Expr:
        return self.blend([support.log_cdf(law, x) for law in self.laws])

    def log_sf(self, x: Expr) -> Expr:
        return self.blend([support.log_sf(law, x) for law in self.laws])

    def moments(self) -> tuple[Expr, ...]:
        return mixed_moments(self.label.shares, [law.moments() for law in self.laws])

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        values = values_of(self, value)
        drawn, chance = [draw(law, rng, size, values) for law in self.laws], rng.random(size)
        found = drawn.pop()
        for each, share in zip(drawn, self.label.shares, strict=False):
            found = np.where((chance >= 0) & (chance < value(share)), each, found)
            chance = chance - value(share)
        return found

    def marginal(self, place: int) -> Law:
        return Mixture(self.label, *(law.marginal(place) for law in self.laws))

    def evidence(self, cells: Sequence[Cell]) -> Array:
        """Return the log-probability of each cell given those before it, with shape (components, cells)."""
        found = []
        for cell, laws in zip(cells, zip(*(law.conditionals(cells) for law in self.laws), strict=True), strict=True):
            logs = map(cell.term, laws) if cell.term else Mixture(self.label, *laws).log_densities(cell.value)
            found.append([where(cell.seen, each, ZERO) for each in logs])
        return event(found).T

    def beforehand(self, evidence: Sequence[Expr]) -> Mixture:
        """Return a row's distribution given the earlier rows. `evidence` is each component's for a row."""
        return self

    def conditionals(self, cells: Sequence[Cell]) -> list[Law]:
        evidence, found = self.evidence(cells), list[Law]()
        label = self.beforehand(evidence.sum(1)).label
        for place, laws in enumerate(zip(*(law.conditionals(cells) for law in self.laws), strict=True)):
            scores = [sum(own[:place], log_share(share)) for share, own in zip(label.shares, evidence, strict=True)]
            found.append(Mixture(Inferred(*(exp(x - log_sum_exp(scores)) for x in scores)) if place else label, *laws))
        return found

    def log_likelihood(self, evidence: Sequence[Expr]) -> Expr:
        """Return each row's term. The slope of their sum in a row's evidence is the probability of that label."""
        return self.blend(evidence)


def components(law: Law) -> list[tuple[Law, Expr]]:
    """Return each component of a mixture, however deeply nested, with its share of the whole."""
    if not isinstance(law, Mixture):
        return [(law, ONE)]
    sides = zip(law.laws, law.label.shares, strict=True)
    return [(part, weight * share) for side, weight in sides for part, share in components(side)]


def flattened(law: Mixture) -> Mixture:
    """Return the same distribution with one label, if its components are mixtures too."""
    laws, shares = zip(*components(law), strict=True)
    return law if law.labels[1:] or len(laws) == len(law.laws) else Mixture(Inferred(*shares), *laws)


def mixtures_in(law: Law) -> list[Mixture]:
    """Return the mixtures in a distribution, without the splits that are only nested in another."""
    if isinstance(law, Mixture) and all(each.weight for each in law.splits()):
        return [law, *(each for part, _ in components(law) for each in mixtures_in(part))]
    inside = [each for part in law.inner() for each in mixtures_in(part)]
    return [law, *inside] if isinstance(law, Mixture) else inside
