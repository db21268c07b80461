"""The separate modes that draws show, from the valleys in each quantity's density."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array

_GAPS, _FEWEST = 200, 20  # The density is measured between so many quantiles, with at least so many draws between.
# A valley must be this many times lower than a peak on each side, and by so many standard errors of that log ratio.
# The gaps of a level density then show none, though the widest of them is compared with the narrowest.
_DEPTH, _ERRORS = 4, 5


def _narrowest_before(gaps: Array) -> Array:
    """For each gap but the first, the least mean of three in a row before it, or of the few that there are."""
    sums = gaps.cumsum(-1)
    sums[..., 3:] -= sums[..., :-3].copy()
    # A peak of one or two gaps is more easily made by a chain that lingers in a tail, so it counts for less.
    return np.minimum.accumulate(sums * 3 / np.arange(1, gaps.shape[-1] + 1).clip(max=3) ** 2, -1)[..., :-1]


def _depths(gaps: Array) -> Array:
    """For each gap but the first and the last, how many times lower the density is than the lesser peak beside it."""
    before, after = _narrowest_before(gaps)[..., :-1], _narrowest_before(gaps[..., ::-1])[..., -2::-1]
    return np.nan_to_num(gaps[..., 1:-1] / np.maximum(before, after), posinf=0)


def _deepest(gaps: Array, needed: float, first: int = 0) -> list[int]:
    if len(gaps) < 3 or (depths := _depths(gaps)).max() <= needed:
        return []
    k = int(depths.argmax()) + 1
    return [*_deepest(gaps[:k], needed, first), first + k, *_deepest(gaps[k + 1 :], needed, first + k + 1)]


@np.errstate(all="ignore")
def valleys(draws: Array, effective: Array) -> dict[int, Array]:
    """Return the values that separate each quantity's modes, if it has several. `draws` is (quantities, draws).

    A positive quantity is judged by its logarithm, as a scale that may be nearly zero shows its modes only there.
    """
    ordered, count = np.sort(draws, 1), draws.shape[1]
    if (parts := min(_GAPS, count // _FEWEST)) < 3:
        return {}
    places = np.linspace(0, count - 1, parts + 1).astype(int)
    edges = ordered[:, places]
    gaps = np.diff(np.where(edges[:, :1] > 0, np.log(edges), edges))
    # Over so short a range, draws are worth more than their effective number, and less than their count.
    needed = np.maximum(np.exp(_ERRORS * np.sqrt(parts / np.sqrt(count * np.fmin(effective, count)))), _DEPTH)
    found = {}
    for i in np.flatnonzero(_depths(gaps).max(1) > needed).tolist():
        within = (ordered[i, places[k] : places[k + 1] + 1] for k in _deepest(gaps[i], needed[i]))
        found[i] = np.array([x[(k := np.diff(x).argmax()) : k + 2].mean() for x in within])
    return found
