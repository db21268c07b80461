"""Least squares on a histogram: minimise the sum of (probability of a bin - its relative frequency)².

For bins of equal width the probability is, classically, the density at the centre times the width. That fails where the
density is narrower than a bin, and a spike on a few close values then fits best. So by default only a sample that
resolves equal widths gets them. Any other gets bins of equal frequency, and their exact probabilities.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.algebra.axes import length, sum_over
from thetahat.algebra.expr import data, exp, where
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.estimators.base import Options, plain_sample
from thetahat.estimators.estimates import DIAGNOSTIC, Estimates
from thetahat.estimators.methods.distance import best_agreement, midranks
from thetahat.estimators.strategies import Strategy
from thetahat.families import support
from thetahat.families.sample import Sample
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.inputs import as_scalar

_BINS = "bins"
_CENTRES, _SHARES = data("bin centres", _BINS), data("relative frequencies", _BINS)
_LOWER, _UPPER = data("lower edges", _BINS), data("upper edges", _BINS)
_IS_FIRST, _IS_LAST = data("bin is open below", _BINS), data("bin is open above", _BINS)
_WIDTH, _PRECISION = data("bin width"), data("precision of a frequency")
_MOST_COUNTS = 100_000  # A bin each makes every evaluation as slow as one on this many rows.
# The classical histogram, and the values that a bin needs on average by the rule for Pearson's chi-square.
_CLASSICAL_BINS, _VALUES_A_BIN = 200, 5
# More bins of equal frequency gain little precision, and slow the bootstrap.
_MOST_BINS = 40


class Histogram(NamedTuple):
    """The bins of each series: `edges`, of shape (series, bins + 1), and relative frequencies, `shares`.

    Bins of equal frequency reach to infinity on both sides, and end with empty ones where a series needs fewer.
    """

    edges: Array
    shares: Array


def equal_widths(sample: Sample, bins: int | None, discrete: bool) -> Histogram:
    """Cut the range of each series into equal bins. Counts get a bin for each value."""
    least, span, bins = sample.min[:, None], (sample.max - sample.min)[:, None], bins or _CLASSICAL_BINS
    if discrete:
        if span.max() > _MOST_COUNTS:
            raise NotApplicableError(f"the counts span more than {_MOST_COUNTS:,} values, too many for a bin each")
        bins, least, width = int(span.max()) + 1, least - 0.5, np.ones_like(span)
    else:
        width = span / bins
    cells = np.clip(((sample.values - least) / width).astype(np.intp), 0, bins - 1)
    # As in numpy.histogram, the edges themselves decide a value that rounding puts next to one.
    cells -= sample.values < least + cells * width
    cells += (sample.values >= least + (cells + 1) * width) & (cells < bins - 1)
    cells += bins * np.arange(len(cells))[:, None]
    totals = np.bincount(cells.ravel(), None if sample.counts is None else sample.counts.ravel(), bins * len(cells))
    return Histogram(least + width * np.arange(bins + 1), totals.reshape(-1, bins) / sample.n[:, None])


def equal_frequencies(sample: Sample, parameters: int) -> Histogram:
    """Cut each series into about 2 n^0.4 bins (Moore's rule), midway between distinct values."""
    values, counts, _ = midranks(sample)
    reached, last = counts.cumsum(1) / sample.n[:, None], np.count_nonzero(counts, axis=1)[:, None] - 1
    bins = np.maximum(np.minimum(np.ceil(2 * sample.n**0.4), _MOST_BINS), 2 * parameters)[:, None]
    wanted = np.arange(1, bins.max()) / bins
    # A bin ends at the last value whose middle is within its share; with few distinct values, each has its own.
    middles = reached - counts / sample.n[:, None] / 2
    ends = np.array([np.searchsorted(row, own, "right") - 1 for row, own in zip(middles, wanted, strict=True)])
    ends = np.minimum(np.where(last < bins, np.arange(wanted.shape[1]), np.maximum(ends, 0)), last)
    ends = np.sort(np.where((np.diff(ends, axis=1, prepend=-1) > 0) & (wanted < 1), ends, last), axis=1)
    below, above = (np.take_along_axis(values, each, 1) for each in (ends, np.minimum(ends + 1, last)))
    inner = np.where(ends < last, (below + above) / 2, np.inf)
    edges = np.pad(inner, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    return Histogram(edges, np.diff(np.take_along_axis(reached, ends, 1), axis=1, prepend=0, append=reached[:, -1:]))


def _resolves_equal_widths(sample: Sample, discrete: bool) -> Array:
    """Whether each series fills the classical bins, and shows a density that is smooth across them."""
    if discrete:
        return sample.max - sample.min < np.clip(sample.n / _VALUES_A_BIN, 10, _CLASSICAL_BINS)
    if not (large := sample.n >= _VALUES_A_BIN * _CLASSICAL_BINS).any():
        return large
    shares = equal_widths(sample, None, discrete).shares
    fullest = shares.max(1)
    # A density highest at an end may have a pole there. The bias grows with the fullest bin, and must stay below
    # the standard error: the limit allows a quarter of the sample at n = 1,000.
    smooth = large & (fullest > np.maximum(shares[:, 0], shares[:, -1])) & (fullest < 8 / np.sqrt(sample.n))
    if not smooth.any():
        return smooth
    # Rounded values fall unevenly into the bins.
    return smooth & (np.count_nonzero(np.diff(sample.sorted.values), axis=1) > sample.n / 2)


def has_equal_widths(model: Model, options: Options) -> Array:
    """For each series, whether its bins are of equal width or else of equal frequency."""
    observation = model.spec.observations[0]
    given = True if options.bins or not observation.law.has_tails else options.equal_widths
    if given is None:
        return _resolves_equal_widths(model.sample(observation), observation.law.discrete)
    return np.full(model.series, given)


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    observation = plain_sample(model, "least_squares")
    law, sample = observation.law, model.sample(observation)
    if law.atom_at_zero:
        raise NotApplicableError("a histogram cannot show a point mass beside a density; use mle")
    if options.bins is not None and options.bins <= len(model.names):
        raise ModelError(message("{bins} is too few for {} parameters", len(model.names), bins=options.bins))
    if not law.discrete and (sample.min == sample.max).any():
        raise NotApplicableError("the data are constant, so they have no histogram")
    equal, found = has_equal_widths(model, options), Estimates.blank(model.series)
    for kind in np.unique(equal).tolist():
        series = np.flatnonzero(equal == kind)
        own = model if len(series) == len(equal) else model.select(series)
        found.merge(series, _fitted(own, options, strategy, kind))
    return found


def _fitted(model: Model, options: Options, strategy: Strategy, equal: bool) -> Estimates:
    observation = model.spec.observations[0]
    law, sample = observation.law, model.sample(observation)
    if equal:
        edges, shares = equal_widths(sample, options.bins, law.discrete)
        lower, upper = edges[:, :-1], edges[:, 1:]
        columns = {_CENTRES: (lower + upper) / 2, _WIDTH: (upper[:, -1:] - lower[:, :1]) / shares.shape[1]}
        probability = exp(support.log_density(law, _CENTRES)) * _WIDTH
    else:
        edges, shares = equal_frequencies(sample, len(model.names))
        lower, upper = edges[:, :-1], edges[:, 1:]
        # A value of the sample stands in for an infinite edge, where the derivatives would not be finite.
        finite = np.where(np.isfinite(edges), edges, sample.median[:, None])
        columns = {_LOWER: finite[:, :-1], _UPPER: finite[:, 1:], _IS_FIRST: np.isinf(lower), _IS_LAST: np.isinf(upper)}
        before = where(_IS_FIRST, 0, exp(support.log_cdf(law, _LOWER)))
        probability = where(_SHARES > 0, where(_IS_LAST, 1, exp(support.log_cdf(law, _UPPER))) - before, 0)
    # This scale makes a rise of a half about one standard error, as the optimiser expects.
    precision = sample.n / np.square(shares).sum(1)
    columns |= {_SHARES: shares, _PRECISION: precision[:, None]}
    inputs = {leaf: each[:, None].astype(float) for leaf, each in columns.items()}
    inputs[length(_BINS)] = as_scalar(shares.shape[1])
    agreement = -0.5 * _PRECISION * sum_over(_BINS, (probability - _SHARES) ** 2)
    found, best = best_agreement(model, agreement, inputs, options, strategy, "fit to the histogram", spiky=equal)
    found.columns[f"{DIAGNOSTIC}sum_of_squares"] = -2 * best / precision
    found.columns[f"{DIAGNOSTIC}bins"] = np.count_nonzero(lower < upper, axis=1) + 0.0
    found.revise(lambda detail: detail._replace(diagnostics={"equal_widths": equal}))
    return found
