"""Summaries of a batch of samples, from which families take their starting values and closed-form estimates."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from thetahat.arrays import Array


class Sample:
    """A batch of samples, whose `values` and optional frequencies `counts` have shape (series, rows).

    Each summary has shape (series,). With `ddof=1` the variance, skewness and kurtosis are the bias-adjusted ones.
    """

    def __init__(self, values: Array, counts: Array | None = None, ddof: int = 0) -> None:
        self.values, self.counts, self.ddof = values, counts, ddof
        self.n = np.full(len(values), float(values.shape[1])) if counts is None else counts.sum(1)

    def average(self, values: Array) -> Array:
        return (values if self.counts is None else values * self.counts).sum(1) / self.n

    def map(self, function: Callable[[Array], Array]) -> Sample:
        return Sample(function(self.values), self.counts, self.ddof)

    @property
    def elements(self) -> tuple[Sample, ...]:
        return (self,)

    def take(self, rows: Array) -> Sample:
        return Sample(self.values[:, rows], None if self.counts is None else self.counts[:, rows], self.ddof)

    def tiled(self, copies: int) -> Sample:
        """Return the batch so many times over."""
        counts = None if self.counts is None else np.tile(self.counts, (copies, 1))
        return Sample(np.tile(self.values, (copies, 1)), counts, self.ddof)

    def weighted(self, weights: Array) -> Sample:
        """Return the sample with its counts multiplied. A row with no weight takes a value that has some."""
        values, weights = np.broadcast_arrays(self.values, weights if self.counts is None else weights * self.counts)
        return Sample(np.where(weights > 0, values, np.take_along_axis(values, weights.argmax(1)[:, None], 1)), weights)

    @cached_property
    def log(self) -> Sample:
        return self.map(np.log)

    @cached_property
    def mean(self) -> Array:
        rough = self.average(self.values)
        return rough + self.average(self.values - rough[:, None])

    @cached_property
    def deviations(self) -> Array:
        return self.values - self.mean[:, None]

    @cached_property
    def variance(self) -> Array:
        return self.average(self.deviations**2) * self.n / (self.n - self.ddof)

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(self.variance)

    @cached_property
    def skewness(self) -> Array:
        n, z = self.n, self.deviations / self.sd[:, None]
        return self.average(z * z * z) * (n * n / ((n - 1) * (n - 2)) if self.ddof else 1)

    @cached_property
    def excess_kurtosis(self) -> Array:
        n, fourth = self.n, self.average(np.square(np.square(self.deviations / self.sd[:, None])))
        if not self.ddof:
            return fourth - 3
        return (n * n * (n + 1) / (n - 1) * fourth - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3))

    @cached_property
    def sorted(self) -> Sample:
        if self.counts is None:
            return Sample(np.sort(self.values, axis=1), None, self.ddof)
        values, counts = np.broadcast_arrays(self.values, self.counts)
        order = values.argsort(axis=1)
        return Sample(np.take_along_axis(values, order, 1), np.take_along_axis(counts, order, 1), self.ddof)

    @cached_property
    def min(self) -> Array:
        return self.values.min(1)

    @cached_property
    def max(self) -> Array:
        return self.values.max(1)

    def quantile(self, p: float) -> Array:
        """Return the smallest value that has at least the share `p` of the sample at or below it."""
        values, counts = self.sorted.values, self.sorted.counts
        if counts is None:
            return values[:, max(int(np.ceil(p * values.shape[1])) - 1, 0)]
        return values[np.arange(len(values)), (counts.cumsum(1) >= p * self.n[:, None]).argmax(1)]

    @cached_property
    def median(self) -> Array:
        return self.quantile(0.5)

    @cached_property
    def spread(self) -> Array:
        """Half the interquartile range; where ties make that zero, the mean distance from the median."""
        half = (self.quantile(0.75) - self.quantile(0.25)) / 2
        return half if half.all() else np.where(half > 0, half, self.average(abs(self.values - self.median[:, None])))

    @cached_property
    def lmoments(self) -> tuple[Array, Array, Array, Array]:
        """The unbiased sample L-moments l1 to l4 (Hosking 1990); NaN where the sample is too small."""
        counts, n = self.sorted.counts, self.n[:, None]
        centred = self.sorted.values - self.mean[:, None]
        # Summing each rank's weight in closed form over a run of ties makes frequencies cost nothing.
        edges = (
            np.arange(centred.shape[1] + 1.0)[None] if counts is None else np.pad(counts.cumsum(1), [(0, 0), (1, 0)])
        )
        n = n[:1] if counts is None else n
        share, weighted = edges / n, []
        for order in (1, 2, 3):
            share = share * (edges - order) / (n - order)
            weighted.append(np.einsum("...i,...i", centred, share[:, 1:] - share[:, :-1]) / (order + 1))
        b1, b2, b3 = weighted
        return self.mean, 2 * b1, 6 * b2 - 6 * b1, 20 * b3 - 30 * b2 + 12 * b1


class VectorSample(Sample):
    """A sample of each element of a vector. A row counts if any of its elements does."""

    def __init__(self, elements: Iterable[Sample]) -> None:
        self._elements = tuple(elements)
        counts = [each.counts for each in self._elements if each.counts is not None]
        super().__init__(self._elements[0].values, np.max(np.broadcast_arrays(*counts), 0) if counts else None)

    @property
    def elements(self) -> tuple[Sample, ...]:
        return self._elements

    def take(self, rows: Array) -> Sample:
        return VectorSample(each.take(rows) for each in self.elements)

    def tiled(self, copies: int) -> Sample:
        return VectorSample(each.tiled(copies) for each in self.elements)

    def weighted(self, weights: Array) -> Sample:
        return VectorSample(each.weighted(weights) for each in self.elements)
