"""Sort the draws a block at a time, pass them to the compiled checks, and gather the figures."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from thetahat.arrays import Array
from thetahat.diagnostics.convergence import FOLDED, check_convergence

_FEWEST_DRAWS = 4  # Each half of a chain needs two for a variance.
# Draws in a block of quantities: few enough for the working arrays to stay in the processor's cache.
_BLOCK_SIZE = 2**16
_TAILS = np.array([0.05, 0.95])  # The quantiles that define the tail ESS (Vehtari and others 2021).


@dataclass(frozen=True)
class Diagnosis:
    """Summaries and convergence figures, each with the leading shape of the draws. A constant's `rhat` is NaN."""

    mean: Array
    sd: Array
    rhat: Array
    ess_bulk: Array
    ess_tail: Array
    mcse_mean: Array
    mcse_sd: Array


def diagnose(draws: Array, *, threads: int = 1) -> Diagnosis:
    """Summarise and check draws of shape (..., chains, draws). The number of `threads` does not affect the figures."""
    draws = np.asarray(draws)
    leading = draws.shape[:-2]
    draws = np.atleast_2d(draws)[None] if not leading else draws
    results = np.empty((7, math.prod(leading)))
    width = max(1, _BLOCK_SIZE // max(1, math.prod(draws.shape[-2:])))
    firsts = range(0, results.shape[1], width)

    @np.errstate(all="ignore")
    def fill(first: int) -> None:
        # Indexing copies one block, where reshaping a transposed array would copy all of it.
        part = np.s_[first : min(first + width, results.shape[1])]
        block = draws[part] if draws.ndim == 3 else draws[np.unravel_index(np.r_[part], leading)]
        results[:, part] = _diagnose(np.ascontiguousarray(block, dtype=float))

    if threads > 1 and len(firsts) > 2:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, firsts))
    else:
        list(map(fill, firsts))
    return Diagnosis(*(result.reshape(leading) for result in results))


def autocorrelation(draws: Array, lags: int) -> Array:
    """Return each chain's autocorrelation from lag 0 to at most `lags`, with shape (..., chains, lags + 1)."""
    shifted = np.asarray(draws, dtype=float) - np.asarray(draws)[..., :1]
    products = _lagged_products((shifted - shifted.mean(-1, keepdims=True))[..., None, :])
    with np.errstate(invalid="ignore"):
        return products[..., : lags + 1] / products[..., :1]


def _diagnose(block: Array) -> Array:
    """Return a row for each field of `Diagnosis`, from a block of shape (quantities, chains, draws)."""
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
    """Argsort in half the time, by putting each draw's place in its last bits. Near ties may come out wrong."""
    places = np.arange(rows.shape[1])
    mask = 2 ** int(places[-1]).bit_length() - 1
    keys = (rows - rows[:, :1]).view(np.int64)
    keys &= ~mask
    keys |= places
    keys.view(float).sort()
    keys &= mask
    # The sort may rewrite the bits of a NaN.
    return np.minimum(keys, places[-1], out=keys)


@lru_cache(maxsize=4)
def _tail_places(size: int) -> Array:
    """Locate each tail's quantile: the upper of two neighbours, and its share. Rounding is ArviZ 0.x's, for ties."""
    place = size * _TAILS + (1 - _TAILS)
    index = place.astype(int).clip(1, size - 1)
    return np.column_stack([index, (place - index).clip(0, 1)])[None]


@lru_cache(maxsize=4)
def _score_table(size: int) -> Array:
    """Return Blom's normal scores at ranks 1, 1.5, 2 and so on: the mean rank of ties is a whole or a half."""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))[None]


def _lagged_products(centred: Array) -> Array:
    """Sum the products at every lag over all chains, for draws of shape (..., chains, draws)."""
    length = centred.shape[-1]
    padded = 2 << (length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(-2), padded)[..., :length]
