"""R-hat, effective sample sizes and Monte Carlo errors, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), and the figures equal ArviZ's with
two exceptions: a single chain gets the R-hat of its two halves, and only draws that are all equal count as constant,
so that nothing depends on units. Draws have shape (..., chains, draws). Fewer than four a chain, or any NaN, give NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from thetahat.arrays import Array
from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.code import INTEGER, Value, Variable
from thetahat.kernel.compiled.procedure import Cells, Lanes, each, procedure, real, summed, total, vectors

_FEWEST_DRAWS = 4
# Draws in a block of quantities: few enough for the working arrays to stay in the processor's cache.
_BLOCK_SIZE = 2**16
# Geyer's sum usually ends within a few lags. An FFT costs about as much as this many of them, taken one by one.
_DIRECT_LAGS = 256
_TAILS = (0.05, 0.95)
# The sequences that are made from a quantity's draws. The last needs no effective size.
_BULK, _BELOW, _ABOVE, _STANDARD, _SQUARED, _FOLDED = range(6)


@dataclass(frozen=True)
class Diagnosis:
    """Each array has the leading shape of the draws. `rhat` is NaN where every draw is the same."""

    mean: Array
    sd: Array
    rhat: Array
    ess_bulk: Array
    ess_tail: Array
    mcse_mean: Array
    mcse_sd: Array


def diagnose(draws: Array, *, threads: int = 1) -> Diagnosis:
    """Summarise and judge draws of shape (..., chains, draws). The number of `threads` does not affect the figures."""
    return Diagnosis(*_in_blocks(_diagnose, draws, 7, threads))


def mcse_quantile(draws: Array, p: float) -> Array:
    """The Monte Carlo standard error of the `p` quantile."""

    def errors(block: Array) -> Array:
        ascending = np.sort(block.reshape(len(block), -1))
        (index, share), size = _quantile_place(ascending.shape[1], p), ascending.shape[1]
        cut = (1 - share) * ascending[:, index - 1] + share * ascending[:, index]
        ess = Diagnosis(*_diagnose((block <= cut[:, None, None]).astype(float))).ess_bulk[:, None]
        places = size * betaincinv(ess * p + 1, ess * (1 - p) + 1, ndtr([-1, 1])) - 1
        rows, known = np.arange(len(block)), np.nan_to_num(places)
        lower = ascending[rows, np.floor(known[:, 0]).clip(0).astype(int)]
        upper = ascending[rows, np.ceil(known[:, 1]).astype(int)]
        return np.where(np.isnan(ascending[:, -1]) | np.isnan(places[:, 0]), np.nan, (upper - lower) / 2)

    return _in_blocks(errors, draws, 1)[0]


def autocorrelation(draws: Array, lags: int) -> Array:
    """Each chain's autocorrelation from lag 0 to `lags`, or as far as it reaches: shape (..., chains, lags + 1)."""
    shifted = np.asarray(draws, dtype=float) - np.asarray(draws)[..., :1]
    products = _lagged_products((shifted - shifted.mean(-1, keepdims=True))[..., None, :])
    with np.errstate(invalid="ignore"):
        return products[..., : lags + 1] / products[..., :1]


def _in_blocks(compute: Callable[[Array], Array], draws: Array, count: int, threads: int = 1) -> list[Array]:
    """Apply `compute` to blocks of shape (quantities, chains, draws), for `count` figures of each quantity."""
    draws = np.asarray(draws)
    leading = draws.shape[:-2]
    draws = np.atleast_2d(draws)[None] if not leading else draws
    results = np.empty((count, math.prod(leading)))
    width = max(1, _BLOCK_SIZE // max(1, math.prod(draws.shape[-2:])))
    firsts = range(0, results.shape[1], width)

    @np.errstate(all="ignore")
    def fill(first: int) -> None:
        # Indexing copies one block, where reshaping a transposed array would copy all of it.
        part = np.s_[first : min(first + width, results.shape[1])]
        block = draws[part] if draws.ndim == 3 else draws[np.unravel_index(np.r_[part], leading)]
        results[:, part] = compute(np.ascontiguousarray(block, dtype=float))

    if threads > 1 and len(firsts) > 2:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, firsts))
    else:
        list(map(fill, firsts))
    return [result.reshape(leading) for result in results]


def _diagnose(block: Array) -> Array:
    """A row for each field of `Diagnosis`."""
    count, chains, length = block.shape
    flat, figures = block.reshape(count, -1), np.full((count, 7), np.nan)
    if length < _FEWEST_DRAWS:
        figures[:, 0], figures[:, 1] = flat.mean(1), (flat - flat[:, :1]).std(1, ddof=1 * (flat.shape[1] > 1))
        return figures.T
    # Each chain counts as two, without the middle draw of an odd number.
    halves = np.delete(block, length // 2, axis=2).reshape(count, -1) if length % 2 else flat
    size = halves.shape[1]

    def with_orders(some: slice, order_of: Callable[[Array], Array]) -> tuple[Array, ...]:
        order = order_of(halves[some])
        return flat[some], flat[some].argsort() if length % 2 else order, halves[some], order

    sequences = np.empty((1, _FOLDED + 1, 2 * chains, length // 2))
    work = np.empty((1, 2, size)), np.empty((1, 2, size), np.int64), np.empty((1, 2, 2 * chains + _FOLDED + 1))
    fixed = _tail_places(flat.shape[1]), _score_table(size), sequences, *work
    times = np.empty((count, _FOLDED))
    _judge(*with_orders(slice(None), _likely_order), *fixed, np.empty((1, _FOLDED, 0)), times, figures)
    for i in np.flatnonzero(np.isinf(times).any(1)):
        # The first call only puts this quantity's sequences back in the work space.
        own, results = with_orders(slice(i, i + 1), np.argsort), (times[:1], figures[i : i + 1])
        _judge(*own, *fixed, np.zeros((1, _FOLDED, length)), *results)
        _judge(*own, *fixed, _lagged_products(sequences[:, :_FOLDED]), *results)
    return figures.T


def _likely_order(rows: Array) -> Array:
    """In half the time of an argsort: each draw's place replaces its last bits. Near ties may come out wrong."""
    places = np.arange(rows.shape[1])
    mask = 2 ** int(places[-1]).bit_length() - 1
    keys = (rows - rows[:, :1]).view(np.int64)
    keys &= ~mask
    keys |= places
    keys.view(float).sort()
    keys &= mask
    # The sort may rewrite the bits of a NaN.
    return np.minimum(keys, places[-1], out=keys)


def _quantile_place(size: int, p: float) -> tuple[int, float]:
    """The upper of two neighbouring places, and its share. Rounded as in ArviZ 0.x, which decides where ties fall."""
    place = size * p + (1 - p)
    index = min(max(int(place), 1), size - 1)
    return index, min(max(place - index, 0), 1)


@lru_cache(maxsize=4)
def _tail_places(size: int) -> Array:
    return np.array([[_quantile_place(size, p) for p in _TAILS]])


@lru_cache(maxsize=4)
def _score_table(size: int) -> Array:
    """Blom's normal scores at ranks 1, 1.5, 2 and so on: the mean rank of ties is a whole or a half."""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))[None]


def _lagged_products(centred: Array) -> Array:
    """From (..., chains, draws), the sum over all chains of the products at every lag."""
    length = centred.shape[-1]
    padded = 2 << (length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(-2), padded)[..., :length]


@procedure
def _judge(
    draws: Cells,
    draws_order: Cells,
    halves: Cells,
    order: Cells,
    tail_places: Cells,
    scores: Cells,
    sequences: Cells,
    reals: Cells,
    integers: Cells,
    small: Cells,
    products: Cells,
    times: Cells,
    figures: Cells,
) -> None:
    """An infinite time asks for another call, with the exact `order` and all the lagged `products`."""
    code, (size,), (count,) = draws.start.code, halves.shape, draws.shape
    mean, sd, variance_of_squares = _moments(draws)
    _rank_normalise(halves, order, scores, sequences[_BULK], sequences[_FOLDED], reals, integers)
    cuts = [_quantile(draws, draws_order, tail_places[tail]) for tail in range(2)]
    unit = (sd > 0).select(1 / sd, 1)
    # Chains lie end to end, so an index along the first reaches them all.
    for lanes in vectors(size):
        for side, cut in zip((_BELOW, _ABOVE), cuts, strict=True):
            sequences[side, 0, lanes] = (halves[lanes] <= cut).select(1, 0)
        sequences[_STANDARD, 0, lanes] = standard = ((halves[lanes] - draws[0]) - mean) * unit
        sequences[_SQUARED, 0, lanes] = standard * standard
    rhats = small[1]
    for row in each(sequences.shape[0]):
        within, pooled = _centre(sequences[row], small[0])
        rhats[row] = (pooled / within).sqrt()
        with code.when(row < _FOLDED):
            times[row] = pooled.equals(0).select(
                1, _autocorrelation_time(sequences[row], within, pooled, products[row])
            )
    ess = [real(size) / times[row] for row in range(_FOLDED)]
    disorder = total(size - 1, lambda at: (reals[0, at] <= reals[0, at + 1]).select(0, 1))
    with code.when(disorder.differs(0) | sd.differs(sd)):
        times[_BULK] = math.inf
    rhat = code.intrinsic("maxnum", rhats[_BULK], rhats[_FOLDED])
    highest = draws[draws_order[count - 1]]
    judged = rhat, ess[_BULK], (ess[_BELOW] < ess[_ABOVE]).select(ess[_BELOW], ess[_ABOVE])
    errors = sd / ess[_STANDARD].sqrt(), sd * (variance_of_squares / (4 * (1 - 1 / real(count)) * ess[_SQUARED])).sqrt()
    for i, figure in enumerate((draws[0] + mean, sd, *judged, *errors)):
        figures[i] = highest.equals(highest).select(figure, math.nan)


def _moments(draws: Cells) -> tuple[Value, Value, Value]:
    """The mean beyond the first draw, the sd, and the variance of the squares in units of the sd.

    Measured from the first draw, a constant is exactly zero and a large offset costs no digits.
    """
    (size,), first = draws.shape, draws[0]
    mean = total(size, lambda at: draws[at] - first) / real(size)
    sd = (total(size, lambda at: _square(draws[at] - first - mean)) / real(size - 1)).sqrt()
    unit = (sd > 0).select(1 / sd, 1)
    excess = total(size, lambda at: _square(_square((draws[at] - first - mean) * unit))) / real(size)
    excess -= _square(1 - 1 / real(size))
    return mean, sd, (excess < 0).select(0, excess)


def _square(x: Value) -> Value:
    return x * x


def _quantile(draws: Cells, order: Cells, place: Cells) -> Value:
    index, share = place[0].convert("fptosi", INTEGER), place[1]
    return (1 - share) * draws[order[index - 1]] + share * draws[order[index]]


def _rank_normalise(
    draws: Cells, order: Cells, scores: Cells, bulk: Cells, folded: Cells, reals: Cells, integers: Cells
) -> None:
    """The normal scores of the draws, and those of their distances from the median."""
    (size,), ascending, distances, places = draws.shape, reals[0], reals[1], integers[0]
    for i in each(size):
        ascending[i] = draws[order[i]]
    _score(ascending, order, scores, integers[1], bulk[0])
    median = (ascending[(size >> 1) - 1] + ascending[size >> 1]) / 2
    # The farthest draw that is left lies at one end or the other.
    low = Variable(size.code.literal(0, INTEGER))
    for step in each(size):
        left, high = size - 1 - step, low.get() + (size - 1 - step)
        from_below = (median - ascending[low.get()] > ascending[high] - median).convert("zext", INTEGER)
        chosen = high - (left & (0 - from_below))
        distances[left], places[left] = abs(ascending[chosen] - median), order[chosen]
        low.add(from_below)
    _score(distances, places, scores, integers[1], folded[0])


def _score(ascending: Cells, places: Cells, scores: Cells, firsts: Cells, into: Cells) -> None:
    """Ties share their mean rank, so each run of them is marked from both ends. Branches would be mispredicted."""
    (size,), code = ascending.shape, ascending.start.code
    edge = Variable(code.literal(0, INTEGER))

    def moved_to(i: Value, neighbour: Value) -> Value:
        edge.add((i - edge.get()) & ascending[i].differs(ascending[neighbour]).convert("sext", INTEGER))
        return edge.get()

    firsts[0] = 0
    for i in each(size, start=1):
        firsts[i] = moved_to(i, i - 1)
    edge.set(size - 1)
    into[places[size - 1]] = scores[firsts[size - 1] + size - 1]
    for step in each(size, start=1):
        i = size - 1 - step
        into[places[i]] = scores[firsts[i] + moved_to(i, i + 1)]


def _centre(sequence: Cells, means: Cells) -> tuple[Value, Value]:
    """Centre each chain in place. Return the variance within chains, and the estimate that pools them."""
    chains, length = sequence.shape

    def squares(chain: Value) -> Value:
        own, first = sequence[chain], sequence[chain, 0]
        # From the first draw, so that the mean of a stuck chain leaves exactly nothing.
        means[chain] = mean = first + total(length, lambda at: own[at] - first) / real(length)

        def centred_square(at: Lanes) -> Value:
            own[at] = centred = own[at] - mean
            return centred * centred

        return total(length, centred_square)

    within = summed(chains, squares) / real(chains * (length - 1))
    middle = summed(chains, lambda chain: means[chain] - means[0]) / real(chains)
    between = summed(chains, lambda chain: _square(means[chain] - means[0] - middle)) / real(chains - 1)
    return within, within * (1 - 1 / real(length)) + between


def _autocorrelation_time(centred: Cells, within: Value, pooled: Value, products: Cells) -> Value:
    """Geyer's initial monotone sum over pairs of lags."""
    code, (chains, length), (known,) = within.code, centred.shape, products.shape

    def correlation(lag: Value) -> Value:
        product = Variable(code.literal(0))
        with code.when(known > 0):
            product.set(products[lag])
        with code.when((lag > 0) & known.equals(0)):
            product.set(summed(chains, lambda c: total(length - lag, lambda at: centred[c, at] * centred[c, at + lag])))
        return lag.equals(0).select(1, 1 - (within - product.get() / real(chains * length)) / pooled)

    pairs = code.intrinsic("smax", (length - 1) >> 1, 1)
    most = (known > 0).select(pairs, code.intrinsic("smin", pairs, _DIRECT_LAGS // 2))
    count, time = Variable(code.literal(0, INTEGER)), Variable(code.literal(-1))
    lowest, even, pair = (Variable(code.literal(x)) for x in (math.inf, 0, 0))
    with code.as_long_as(lambda: (count.get() < most) & (lowest.get() > 0)):
        time.add((count.get() > 0).select(2 * lowest.get(), 0))
        even.set(correlation(2 * count.get()))
        pair.set(even.get() + correlation(2 * count.get() + 1))
        lowest.set((pair.get() > lowest.get()).select(lowest.get(), pair.get()))
        count.add(1)
    # The even lag of the pair that ends the sum steadies the estimate for antithetic chains.
    time.add(((pair.get() >= 0) | (even.get() > 0) | pair.get().differs(pair.get())).select(even.get(), 0))
    least = math.log(10) / maths.log(real(chains * length))
    unfinished = (lowest.get() > 0) & (count.get() < pairs)
    return unfinished.select(math.inf, (time.get() < least).select(least, time.get()))
