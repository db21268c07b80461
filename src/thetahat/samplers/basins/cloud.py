"""Some draws from one basin, and whether two such clouds lie apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from thetahat.arrays import Array
from thetahat.diagnostics.valleys import valleys
from thetahat.solvers.lattice import unit_points
from thetahat.target.base import Posterior

_HALF_WIDTH = 1.25  # The middle half of a normal spans 1.35 sds, and the shortest half of a small sample a little less.


def form_for(target: Posterior, parameters: Array) -> Posterior:
    """Return the posterior in the coordinates that suit the region of these draws."""
    return target.hierarchy.centred(target, parameters) if target.hierarchy else target


@dataclass(frozen=True, eq=False)
class Cloud:
    """Successive `points` in the target's coordinates, of shape (draws, dimension)."""

    target: Posterior
    points: Array

    @classmethod
    def of(cls, target: Posterior, parameters: Array) -> Cloud:
        return cls(target, target.coordinates.unconstrained(parameters[None])[0])

    @classmethod
    def normal(cls, target: Posterior, centre: Array, factor: Array) -> Cloud:
        return cls(target, centre + ndtri(unit_points(64, len(centre))) @ factor.T)

    @cached_property
    def parameters(self) -> Array:
        return self.target.coordinates.natural(self.points[None])[0]

    @cached_property
    def _shortest_half(self) -> Array:
        """Each coordinate's. A chain that has crossed a valley then belongs to one side, and does not span both."""
        ordered, half = np.sort(self.points, 0), len(self.points) // 2 + 1
        first = (ordered[half:] - ordered[:-half]).argmin(0)
        return np.take_along_axis(ordered, np.array([first, first + half]), 0)

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self._shortest_half.mean(0))

    @cached_property
    def sd(self) -> Array:
        return np.asarray(np.ptp(self._shortest_half, axis=0) / _HALF_WIDTH + 1e-12 * np.abs(self.centre) + 1e-300)

    @cached_property
    def form(self) -> Posterior:
        return form_for(self.target, self.parameters)

    @cached_property
    def masses(self) -> Array:
        """Two ends for the log of its mass, but for a constant, in the coordinates that suit it.

        A normal's volume lies between the product of its conditional sds, which its gradients show, and of its own.
        """
        points = self.form.coordinates.unconstrained(self.parameters[None])
        values, gradients = self.form.kernel.value_and_gradient(points)
        own = points[0].std(0) + 1e-300
        widths = np.fmin(1 / gradients[0].std(0), own), own
        return np.asarray(np.fmax(values.mean() + np.log(widths).sum(1), -np.inf))

    @property
    def mass(self) -> float:
        return float(self.masses.mean())

    def apart(self, other: Cloud) -> Array:
        """Mark the coordinates in which the two do not overlap. Nearer than this, normals have no deep valley."""
        # The log of a scale has a long tail, along which a short chain moves too slowly to show its width.
        slack = self.target.hierarchy.scales if self.target.hierarchy else 0
        return np.asarray(np.abs(self.centre - other.centre) > 2 * (self.sd + other.sd) + slack)

    def joins(self, other: Cloud) -> bool:
        """Return whether the draws of the two fill the space between them, in every coordinate."""
        both = np.concatenate([self.points, other.points])[:, self.apart(other)].T
        return not valleys(both - both.max(1, keepdims=True), np.full(len(both), both.shape[1] / 4))
