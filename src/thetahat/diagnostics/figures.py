"""Sort the draws a block at a time, have them judged, and gather the figures."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from thetahat.arrays import Array
from thetahat.diagnostics.convergence import FOLDED, check_convergence

_FEWEST_DRAWS = 4
# Draws in a block of quantities: few enough for the working arrays to stay in the processor's cache.
_BLOCK_SIZE = 2**16
_TAILS = (0.05, 0.95)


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

    sequences = np.empty((1, FOLDED + 1, 2 * chains, length // 2))
    work = np.empty((1, 2, size)), np.empty((1, 2, size), np.int64), np.empty((1, 2, 2 * chains + FOLDED + 1))
    fixed = _tail_places(flat.shape[1]), _score_table(size), sequences, *work
    times = np.empty((count, FOLDED))
    check_convergence(*with_orders(slice(None), _likely_order), *fixed, np.empty((1, FOLDED, 0)), times, figures)
    for i in np.flatnonzero(np.isinf(times).any(1)):
        # The first call only puts this quantity's sequences back in the work space.
        own, results = with_orders(slice(i, i + 1), np.argsort), (times[:1], figures[i : i + 1])
        check_convergence(*own, *fixed, np.zeros((1, FOLDED, length)), *results)
        check_convergence(*own, *fixed, _lagged_products(sequences[:, :FOLDED]), *results)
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
