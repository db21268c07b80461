"""Small vectors and matrices beside an expression's long axis: its event shape.

An event is a NumPy array of expressions, so NumPy's indexing, broadcasting, `@` and `sum` apply, as does every `Op`.
It is unrolled as it is built, and a kernel sees only scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from thetahat.arrays import Array


def event(elements: Iterable[Any]) -> Array:
    """An event from nested sequences of expressions and numbers."""
    return np.array(list(elements), dtype=object)


def correlation_factor(partials: Array, sqrt: Callable[[Any], Any]) -> Array:
    """The Cholesky factor of a correlation matrix, from the partial correlations below the diagonal of `partials`.

    Any values between -1 and 1 give a valid matrix (Lewandowski, Kurowicka and Joe 2009).
    """
    factor = np.zeros(partials.shape, dtype=object)
    for i, row in enumerate(partials):
        rest: Any = 1
        for j, partial in enumerate(row[:i]):
            factor[i, j], rest = partial * rest, rest * sqrt(1 - partial**2)
        factor[i, i] = rest
    return factor
