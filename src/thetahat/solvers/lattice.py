"""Fixed, evenly spread points for searches, so that a point estimate depends on no seed."""

from functools import lru_cache

import numpy as np

from thetahat.arrays import Array


@lru_cache(maxsize=256)
def unit_points(count: int, dimension: int, turn: int = 0) -> Array:
    """Return a Latin hypercube (McKay et al. 1979) for each turn. Importing Sobol points costs more than most fits."""
    strata = np.tile((np.arange(count) + (0.5 + 0.618 * turn) % 1) / count, (dimension, 1))
    points = np.random.default_rng(turn).permuted(strata, axis=1).T
    points.flags.writeable = False
    return points


ENTRANTS = 4  # A search starts from the highest of so many neighbouring points; with more its starts would be alike.


@lru_cache(maxsize=64)
def every_other(count: int) -> Array:
    """Mark half of some random points for another source. Entrants share one, or the nearer would always win."""
    return np.arange(count) // ENTRANTS % 2 == 0
