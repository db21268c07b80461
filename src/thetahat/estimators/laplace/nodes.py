"""The joint log-density at the nodes of a quadrature rule, for all the levels of the largest grouping at once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import gather
from thetahat.algebra.expr import ZERO, substitute, symbol
from thetahat.arrays import Array
from thetahat.estimators.laplace.look_ups import Gathered
from thetahat.estimators.laplace.modes import Mode, ModeFinder
from thetahat.estimators.laplace.quadrature import rule, terms_of
from thetahat.estimators.laplace.sweeps import SLOPES, Sweeps
from thetahat.kernel.sweep import Sweep, addition

_CELLS = 2**17  # The rows of all the nodes that NumPy evaluates at once.


@lru_cache(maxsize=64)
def _sweeps(sweeps: Sweeps, leading: tuple[int, ...]) -> tuple[Sweep, Sweep]:
    """Return the sweep that adds up each level's terms, and that of their slopes under a weight for each level."""
    look_ups, count = sweeps.integrand.look_ups, len(sweeps.parameters)
    unknowns = tuple(each.unknown for each in look_ups)
    terms = terms_of(sweeps.integrand.joint, sweeps.parameters, unknowns, leading)
    by_level = symbol("one for each level", look_ups[leading[0]].effect.axis)
    levels = [sweeps.maps[unknowns.index(each)] for each in terms.owners]
    weights = {leaf: gather(by_level, own) for leaf, own in zip(terms.weights, levels, strict=True)}
    slopes = substitute(terms.slopes, weights)
    pulls = sweeps.added(ZERO if k in leading else slope for k, slope in enumerate(slopes[count:]))
    return (
        sweeps.of((by_level,), ZERO, (), [addition(by_level, *each) for each in zip(levels, terms.each, strict=True)]),
        sweeps.of((by_level, SLOPES), ZERO, slopes[:count], pulls),
    )


class Nodes:
    """The rule of one `level` around the mode at one point. `gains` is what it adds to each level's log-integral."""

    def __init__(self, finder: ModeFinder, point: Array, mode: Mode, level: int) -> None:
        pattern, maps = finder.pattern, enumerate(finder.layout.maps)
        leading = tuple(k for k, x in maps if isinstance(x, Gathered) and x.places[0] < pattern.lead)
        self._finder, self._point, (sweep, self._weighted) = finder, point[None], _sweeps(finder.sweeps, leading)
        nodes, log_weights = rule(pattern.width, level)
        # The mode comes first, since each level's heights are measured from it.
        self._mode, self._nodes = mode.effects, np.vstack([0 * nodes[0], nodes])
        self._roots = np.linalg.cholesky(mode.inverse.band.blocks[0]).reshape(pattern.lead, -1)
        # One array serves for the heights, the masses and the shares, since it may be the largest of a fit.
        self._shares = np.zeros((len(self._nodes), pattern.count))
        for effects, heights in self._chunks():
            finder.run(sweep, self._point, effects, heights)
        heights = self._shares[1:]
        heights -= self._shares[0]
        heights += log_weights[:, None]
        heights -= (top := np.nan_to_num(np.fmax(heights, -np.inf, out=heights).max(0), neginf=0))
        masses = np.exp(heights, out=heights)
        self.gains: Array = top + np.log(totals := masses.sum(0))
        masses /= totals
        # A node of no weight may lie where the gradient overflows.
        self._shares[0], masses[~(masses > 1e-14)] = -1, 0

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        """Yield the effects at some of the nodes, and their rows of the shares."""
        step = max(_CELLS // max(each.rows for each in self._finder.layout.maps), 1)
        for first in range(0, len(self._nodes), step):
            effects = self._mode.repeat(len(nodes := self._nodes[first : first + step]), 0)
            effects[:, : len(self._roots)] += nodes @ self._roots.T
            yield effects, self._shares[first : first + step]

    def slopes(self, pull: Array) -> Array:
        """Return how far the parameters' mean slopes lie from those at the mode. The other effects' go in `pull`."""
        found = (self._finder.run(self._weighted, self._point, *each, pull)[1].sum(0) for each in self._chunks())
        return np.asarray(sum(found))
