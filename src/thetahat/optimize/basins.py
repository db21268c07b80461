"""Choose, among evaluated points, those most likely to lie in different basins."""

import numpy as np

from thetahat.arrays import Array

_CONSIDERED = 192  # The points compared in pairs, at a cost that grows as its square.
_BETTER = np.tri(_CONSIDERED, k=-1, dtype=bool)


def basin_leaders(points: Array, values: Array, count: int) -> Array:
    """Return the indices of `count` points: the best, then those farthest from any better one (Preuss 2010).

    Half come from the highest points and half from all heights, since a narrow optimum shows only by its low flanks.
    """
    order = np.argsort(-values, kind="stable")[: max(np.isfinite(values).sum(), 1)]
    # Ranks put every coordinate on one scale, whatever its units and tails.
    places = np.empty(points.shape)
    np.put_along_axis(places, points.argsort(0), np.arange(len(points))[:, None], 0)
    chosen: dict[int, None] = {}
    for pool, wanted in ((order[:_CONSIDERED], count - count // 2), (order[:: -(-len(order) // _CONSIDERED)], count)):
        own = places[pool]
        lengths = np.vecdot(own, own)
        squares = own @ (-2 * own.T)
        squares += lengths
        isolation = lengths + squares.min(1, where=_BETTER[: len(pool), : len(pool)], initial=np.inf)
        for index in pool[np.argsort(-isolation, kind="stable")[: 2 * count]].tolist():
            if len(chosen) < wanted:
                chosen[index] = None
    return np.resize(list(chosen), count)
