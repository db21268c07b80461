"""What every stage shares about arrays."""

import ctypes
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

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
    ordered = np.sort(integers)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
