"""A rough Hessian of the marginal log-density from one factorisation, to begin with where each is expensive.

With the inverse H⁻¹ held, differences of the gradient lack only the term tr(H⁻¹·Hᵢ·H⁻¹·Hⱼ)/2, where Hᵢ is the slope of
the curvature in a parameter. Two vectors of signs estimate it (Hutchinson 1990), to a few percent for many effects.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.laplace.modes import Mode, ModeFinder
from thetahat.optimize.loop import PROBE

_AGREEMENT = 0.2  # Between the two estimates, which scatter where the data all but fix the effects.
_SHORT = 1e-3  # In sds of the effects: along such a vector the gradient's change is linear.


def _times_curvature(finder: ModeFinder, point: Array, effects: Array, vectors: Array) -> Array:
    moved = effects + np.vstack([0 * vectors[0], _SHORT * vectors])
    slopes = finder.local(point[None].repeat(len(moved), 0), moved, curved=False)[1]
    return np.asarray((slopes[0] - slopes[1:]) / _SHORT)


@np.errstate(all="ignore")
def rough_hessian(
    finder: ModeFinder, point: Array, axes: Array, gradient: Callable[[Array, Mode], Array]
) -> Array | None:
    """Return minus the Hessian along the columns of `axes`, or None if in doubt. `gradient` is the marginal's."""
    mode, points = finder.mode(point[None]), point + PROBE * np.vstack([0 * point, axes.T])
    effects = finder.nearby(points, mode)
    slopes = gradient(points, replace(mode, effects=effects)) @ axes
    units = np.sqrt(mode.entries[0, finder.pattern.diagonal])
    signs = np.random.default_rng(0).choice([-1, 1], (2, finder.size)) * finder.pattern.signs
    vectors = np.vstack([signs / units, mode.inverse.times(signs * units)])
    products = np.array([_times_curvature(finder, *each, vectors) for each in zip(points, effects, strict=True)])
    left, right = np.split((products[1:] - products[0]) / PROBE, 2, axis=1)
    traces = np.einsum("ivk,jvk->vij", left, mode.inverse.times(right))
    found = (slopes[0] - slopes[1:]) / PROBE - traces / 2
    found, scatter = (each + each.T for each in (found.mean(0) / 2, (found[0] - found[1]) / 2))
    return found if (np.abs(scatter) < _AGREEMENT * np.sqrt(np.outer(*[found.diagonal()] * 2))).all() else None
