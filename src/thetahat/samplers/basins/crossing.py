"""Complete a search's modes where parts of the model each have several, so that their number is a product."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from thetahat.optimize.search import ROUGHLY, descend
from thetahat.samplers.basins.basin import Basin
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.modes import Modes, distinct_modes
from thetahat.target.base import Posterior

_MOST_LISTED = 16  # A proposal has no more components.
_TURNS = 3


@np.errstate(all="ignore")
def crossed(target: Posterior, modes: Modes, rng: np.random.Generator) -> Modes | None:
    """Return one series' modes with every combination of their blocks, or None if those are too many to list."""
    for _ in range(_TURNS if modes.smooth[0] else 0):
        known = modes.weight[0] > 0
        first, *others = (
            Cloud.normal(target, *x) for x in zip(modes.centre[0, known], modes.factor[0, known], strict=True)
        )
        basin = Basin(first, turning=False)
        for each in others:
            basin.absorbs(each)
        basin.scan(rng)
        if math.prod(map(len, (blocks := basin.jumping).values())) > _MOST_LISTED:
            return None
        starts = np.tile(basin.cloud.centre, (math.prod(map(len, blocks.values())), 1))
        for start, chosen in zip(starts, product(*blocks.values()), strict=True):
            start[[i for block in blocks for i in block]] = [x for mode in chosen for x in mode.centre]
        units = np.linalg.pinv(modes.factor[0, known]) @ (starts[None] - modes.centre[0, known, None]).swapaxes(1, 2)
        if not (new := (np.square(units).sum(1) > 9).all(0)).any():
            break
        starts = np.vstack([modes.centre[0, known], starts[new]])
        found = distinct_modes(target, descend(target.proposing(starts=starts[None]), ROUGHLY).optima)
        if (found.weight > 0).sum() <= known.sum() and np.allclose(found.centre[0, 0], modes.centre[0, 0], 0.1):
            break
        modes = Modes(found.centre, found.factor, found.weight, np.maximum(found.optima, modes.optima), found.smooth)
    return modes
