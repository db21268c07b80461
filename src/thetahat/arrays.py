"""What every stage shares about arrays."""

import ctypes
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_LONG, _SPARSE = 1000, 64  # Measured: a sort is as quick for fewer values, or for integers further apart.

# glibc returns freed memory to the system, and faults it in again for the next temporary, until it has seen a larger
# block freed (mallopt(3), M_MMAP_THRESHOLD). Those faults took up to half of a fit. This block is never touched, and
# is nearly the largest that counts.
np.empty(2**25 - 2**16, np.uint8)


def address_of(x: Array) -> int:
    """Return `x.ctypes.data` in a fifth of the time. NumPy's binary interface puts it right after Python's header."""
    return ctypes.c_size_t.from_address(id(x) + object.__basicsize__).value


def spans(widths: Iterable[int]) -> list[slice]:
    """Where each of several parts lies, when they are laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def distinct_of(integers: Array) -> Array:
    """Return the distinct integers in ascending order. `np.unique` hashes them, which takes many times as long."""
    if len(integers) > _LONG and 0 <= integers.min() <= (largest := integers.max()) < _SPARSE * len(integers):
        seen = np.zeros(largest + 1, bool)
        seen[integers] = True
        return np.flatnonzero(seen)
    ordered = np.sort(integers)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def ranked(x: Array) -> tuple[Array, Array]:
    """Return what `np.unique` does with `return_inverse`, for finite numbers, in about half the time."""
    order = np.arange(len(x))
    if len(x) > _LONG and (x[1:] < x[:-1]).any():
        # Two radix sorts leave in disorder only what agrees to seven digits, which a merge sort soon mends.
        with np.errstate(over="ignore"):
            keys = (x - x.min()).astype(np.float32).view(np.uint32)
        order = keys.astype(np.uint16).argsort(stable=True)
        order = order.take((keys >> 16).astype(np.uint16).take(order).argsort(stable=True))
    ordered = x.take(order := order.take(x.take(order).argsort(stable=True)))
    firsts, ranks = np.append(True, ordered[1:] != ordered[:-1])[: len(x)], np.empty(len(x), np.int64)
    ranks[order] = firsts.cumsum() - 1
    return ordered[firsts], ranks


def wrapped(angles: Array) -> Array:
    """Return the same directions between -π and π. Those that lie there already keep every digit."""
    return np.where(np.abs(angles) > np.pi, (angles + np.pi) % (2 * np.pi) - np.pi, angles)
