"""Where the search for a user's other modes starts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, ndtri

from thetahat.arrays import Array
from thetahat.kernel.base import Kernel
from thetahat.optimize.newton import optimise_locally
from thetahat.solvers.lattice import ENTRANTS, every_other, unit_points

_FARTHEST = 30  # In scales; a wider search for other modes would be thinner near the start.
_LOG_SCALE = 0.3  # The largest scale of a log or a logit, so that no point is more than about e^10 away.
# In widths of the first mode. A mode that is `_NARROW` times as wide rules a ball that cuts two of these shells.
_RADII, _NARROW = np.geomspace(6, 25, 6), 0.3
# The probes that are expected in that mode's direction, a quarter of them on its shells; and at most as many in all as
# sampling itself takes.
_HITS, _MOST_PROBES = 24, 8000


@dataclass(frozen=True)
class Exploration:
    """Random points out to many `scales` from the `start`, and all over the `box` where that is known."""

    kernel: Kernel
    start: Array
    scales: Array
    bounded: Array
    box: Array

    def __call__(self, series: Array, count: int, turn: int) -> Array:
        unit, (lower, upper) = unit_points(count, len(self.start), turn), self.box
        scales = np.where(self.bounded, np.minimum(self.scales, _LOG_SCALE), self.scales)
        points = self.start + scales * ndtri(unit) * _FARTHEST ** np.linspace(0, 1, count)[:, None] / 2
        points = np.where(
            every_other(count)[:, None] & ~np.isnan(lower + upper), lower + (upper - lower) * unit, points
        )
        if turn == 0:
            # Each fills a group of entrants, since a point nearer to the first mode would beat it.
            summits = self._highest_on_shells.repeat(ENTRANTS, 0)[: count // 2]
            points[: len(summits)] = summits
        return points[None].repeat(len(series), 0)

    @cached_property
    def _highest_on_shells(self) -> Array:
        """The highest of many probes at each of several distances from the first mode.

        A narrow mode draws an optimisation only from where it outweighs the broad one's tail. That is a ball, which
        lies in few directions. A probe costs one call where an optimisation costs hundreds, and one that falls in
        the ball stands out among those that are equally far.
        """
        size = len(self.start)
        first = optimise_locally(self.kernel, self.start[None], np.diag(self.scales)[None], self.bounded, 30, 1e-2)[0]
        centre, factor = (first.point, first.factor) if first.regular else (self.start, np.diag(self.scales))
        share = betainc((size - 1) / 2, 0.5, _NARROW**2) / 2 if size > 1 else 0.5
        counts = min(_HITS / share, _MOST_PROBES) / _RADII / (1 / _RADII).sum()
        reach, found = np.where(self.bounded, _LOG_SCALE * _FARTHEST, np.inf), []
        for shell, (radius, count) in enumerate(zip(_RADII, counts, strict=True)):
            steps = np.random.default_rng(shell).normal(size=(int(count), size))
            probes = centre + (radius * steps / np.linalg.norm(steps, axis=1, keepdims=True) @ factor.T).clip(
                -reach, reach
            )
            found.append(probes[self.kernel.value(probes[None]).argmax()])
        return np.array(found)
