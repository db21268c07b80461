"""A normal approximation to the effects that needs no mode, for a density whose mode misleads.

That is so where effects multiply each other, or have heavy tails. The slope and the curvature are then averaged over
draws of the approximation itself, which makes it the variational one (Opper and Archambeau 2009). The same draws serve
at nearby points of the other parameters, so it moves smoothly with those.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.conditional import Conditional, Conditionals
from thetahat.estimators.laplace.modes import Mode
from thetahat.precision.inverse import Inverse

# Judgements: the share of the way that one step goes, and the squared step of each effect, in sds, that ends them.
_SHARE, _ENDED, _MOST_STEPS = 0.5, 5e-4, 60
_PAIRS, _SEED = (4, 128), 18  # The fewest and the most pairs of draws.


@dataclass(frozen=True)
class Variational:
    """Expansions whose slope and curvature are the means over some draws: `scatter`, of shape (draws, unknowns)."""

    source: Conditionals
    centre: Array
    scatter: Array

    def means(self, point: Array, centre: Array) -> Array:
        """Return the means of the gradient and of the curvature's entries, side by side."""
        finder, parts = self.source.finder, -(-len(self.scatter) // self.source.finder.step)
        each = (finder.local(point[None].repeat(len(x), 0), centre + x) for x in np.array_split(self.scatter, parts))
        return np.asarray(
            sum(np.append(slope.sum(0), entries.sum(0)) for _, slope, entries in each) / len(self.scatter)
        )

    def _expanded(self, points: Array) -> tuple[Mode, Array, Array]:
        """Return the expansions with their centres and slopes. A first step takes the draws along with the point."""
        finder, ends = self.source.finder, np.tile(self.centre, (len(points), 1))
        for _ in range(2):
            centres = np.nan_to_num(ends) * self.source.is_drawn
            slope, entries = map(np.array, np.hsplit(np.array([*map(self.means, points, centres)]), [finder.size]))
            ends = centres + (step := (inverse := Inverse(finder.pattern, entries)).times(slope))
        top = self.source.joint(points, centres[:, None])[0][:, 0] + np.vecdot(step, slope) / 2
        value = np.fmax(top + finder.layout.log_volume - inverse.log_determinant / 2, -np.inf)
        return Mode(ends, entries, inverse, value), centres, slope

    def mode(self, points: Array) -> Mode:
        """Return what stands in for the mode: the approximation's mean."""
        return self._expanded(points)[0]

    def at(self, points: Array) -> Conditional:
        mode, centres, slope = self._expanded(points)
        return replace(self.source.about(points, mode, centres), slope=slope[:, None])

    def is_concave(self, point: Array) -> bool:
        """Whether the log-density curves as at a maximum at each of the draws."""
        finder = self.source.finder
        each = (finder.local(point[None], (self.centre + x)[None])[2] for x in self.scatter)
        return not any(np.isnan(Inverse(finder.pattern, x).log_determinant).any() for x in each)


def variational_at(source: Conditionals, point: Array, start: Array) -> Variational | None:
    """Iterate from the effects at `start` until the draws no longer move. None if they have no maximum on average."""
    finder, centre = source.finder, np.nan_to_num(start[None]) * source.is_drawn
    half = np.random.default_rng(_SEED).standard_normal((1, int(np.clip(finder.step, *_PAIRS)), source.size))
    entries, slots = finder.local(point[None], centre)[2], finder.pattern.diagonal[source.is_drawn > 0]
    for damping in 4.0 ** np.arange(-2, 8):
        entries[:, slots] += damping * np.abs(entries[:, slots])
        if np.isfinite((inverse := Inverse(finder.pattern, entries)).log_determinant).all():
            break
    for _ in range(_MOST_STEPS):
        root = source.about(point[None], Mode(centre, entries, inverse, np.zeros(1)), centre).root
        found = Variational(source, centre[0], root.times(np.hstack([half, -half]))[0])
        slope, means = np.hsplit(found.means(point, centre)[None], [finder.size])
        for share in _SHARE ** np.arange(1, 8):
            if np.isfinite((ahead := Inverse(finder.pattern, entries + share * (means - entries))).log_determinant):
                break
        else:
            return None
        step = ahead.times(slope) * source.is_drawn
        change = 2 * (ahead.log_determinant - inverse.log_determinant) / share / source.size
        if max(change**2, np.abs(np.vecdot(step, slope)) / source.size) < _ENDED:
            break
        centre, entries, inverse = centre + share * step, entries + share * (means - entries), ahead
    return found if found.mode(point[None]).value[0] > -np.inf else None
