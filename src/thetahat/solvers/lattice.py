"""Fixed, evenly spread points for searches, so that a point estimate depends on no seed."""

from functools import lru_cache

import numpy as np

from thetahat.arrays import Array


@lru_cache(maxsize=32)
def unit_points(count: int, dimension: int) -> Array:
    """Return a Latin hypercube (McKay et al. 1979). Importing SciPy's Sobol points costs more than most fits."""
    strata = np.tile((np.arange(count) + 0.5) / count, (dimension, 1))
    points = np.random.default_rng(0).permuted(strata, axis=1).T
    points.flags.writeable = False
    return points
