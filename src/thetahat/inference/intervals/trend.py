"""Tell a profile that has levelled off, so that its interval is open, from one that is still falling slowly."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array

# Heights are compared across this ratio of distances, over which a fall stands clear of their errors.
_STRIDE = 1.5
# For each factor of e in distance, the profile of a single failure falls by over a quarter of its height above the
# cut-off. One that nears a limit falls by ever less.
_LEVEL = 0.05
# A quantity is nearing a finite limit if a stride adds less than this share of its growth so far, or of its last
# pace. Even a logarithm keeps its pace.
_GROWING, _SLOWING = 0.03, 0.8


class Trend:
    """The trend of each walk. `runs` counts its latest strides over which the quantity grew and the profile held."""

    def __init__(self, count: int) -> None:
        self.distance, self.height, self.growth, self.pace = np.zeros((4, count))
        self.runs = np.zeros(count, dtype=int)

    def observe(self, walks: Array, reliable: Array, distance: Array, height: Array, growth: Array) -> None:
        """Take each walk's distance from its start, its height above the cut-off, and the quantity's growth."""
        # The first steps of a walk are too short to say anything about its far end.
        if not (due := reliable & (distance > np.maximum(_STRIDE * self.distance[walks], 0.05))).any():
            return
        walks, distance, height, growth = (each[due] for each in (walks, distance, height, growth))
        stride, gained = np.log(distance / self.distance[walks]), growth - self.growth[walks]
        holds = (stride < np.inf) & (self.height[walks] - height < _LEVEL * height * stride)
        grows = (gained > _GROWING * np.abs(growth)) & (gained / stride > _SLOWING * self.pace[walks])
        self.pace[walks] = gained / stride
        self.runs[walks] = (self.runs[walks] + 1) * (holds & grows)
        self.distance[walks], self.height[walks], self.growth[walks] = distance, height, growth
