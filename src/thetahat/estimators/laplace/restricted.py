"""Integrate the coefficients out of a normal model by its kernel alone, where they may pass through a recursion.

The log-likelihood is quadratic in them, and so is its gradient in the other parameters. Gradients at a few points
therefore give the integral, and its own gradient, exactly.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.kernel.base import Kernel
from thetahat.model.bound import Model
from thetahat.target.base import Target


@lru_cache(maxsize=64)
def _simplex(size: int) -> Array:
    """Return the fewest points that have a mean of zero and the covariance of a standard normal."""
    return np.asarray(np.linalg.qr(np.ones((size + 1, 1)), mode="complete").Q[:, 1:] * np.sqrt(size + 1))


@dataclass(frozen=True)
class Restricted:
    """The kernel of the coordinates that are not `inner`. Each series is probed from a `centre`, along rough `axes`."""

    kernel: Kernel
    inner: Array
    centre: Array
    axes: Array

    @classmethod
    def of(cls, target: Target, inner: Array) -> Restricted:
        start, spread = target.proposer.starts[:, :1], target.proposer.spread[:, None, inner]
        found = cls(target.kernel, inner, start[:, :, inner], spread[:, :, None] * np.eye(inner.sum()))
        # Twice, since the first axes may be so poor that rounding spoils their curvature.
        for _ in range(2):
            _, centre, axes = found.solved(start[:, :, ~inner])
            found = replace(found, centre=centre, axes=axes) if np.isfinite(axes).all() else found
        return found

    def select(self, series: Array) -> Restricted:
        own = series if len(self.centre) > 1 else slice(None)
        return Restricted(self.kernel.select(series), self.inner, self.centre[own], self.axes[own])

    def _around(self, points: Array, centre: Array, axes: Array, offsets: Array) -> tuple[Array, Array]:
        whole = np.empty((*points.shape[:2], len(offsets), len(self.inner)))
        whole[..., ~self.inner], whole[..., self.inner] = points[:, :, None], centre[:, :, None] + offsets @ axes.mT
        values, gradients = self.kernel.value_and_gradient(whole.reshape(len(whole), -1, len(self.inner)))
        return values.reshape(whole.shape[:3]), gradients.reshape(whole.shape)

    @np.errstate(all="ignore")
    def solved(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the value at each point, with the best coefficients there and axes one standard error long."""
        size = self.centre.shape[2]
        values, gradients = self._around(points, self.centre, self.axes, np.eye(size + 1, size, -1))
        slopes = gradients[..., self.inner] @ self.axes
        falls = np.nan_to_num(slopes[:, :, :1] - slopes[:, :, 1:], posinf=0, neginf=0)
        curvature, rotation = np.linalg.eigh((falls + falls.mT) / 2)
        turn = rotation / np.sqrt(curvature)[:, :, None]
        step, axes = (slopes[:, :, :1] @ turn)[:, :, 0], self.axes @ turn
        volume = np.linalg.slogdet(self.axes)[1] + (size * np.log(2 * np.pi) - np.log(curvature).sum(2)) / 2
        value = values[:, :, 0] + np.vecdot(step, step) / 2 + volume
        return np.where(np.isfinite(value), value, -np.inf), self.centre + np.vecdot(axes, step[:, :, None]), axes

    def coefficient_axes(self, points: Array) -> Array:
        """Return axes one standard error long for the coefficients of the first series, at each point."""
        return np.asarray(self.solved(points[None])[2][0])

    def value(self, points: Array) -> Array:
        return self.solved(points)[0]

    @np.errstate(all="ignore")
    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        value, centre, axes = self.solved(points)
        centre, axes = np.nan_to_num(centre, posinf=0, neginf=0), np.nan_to_num(axes, posinf=0, neginf=0)
        return value, self._around(points, centre, axes, _simplex(centre.shape[2]))[1][..., ~self.inner].mean(2)


def restricted(outer: Model, target: Target, inner: tuple[Expr, ...]) -> tuple[Model, Target]:
    """Return the `outer` part of a model, and its target, without the coefficients."""
    rest = replace(
        outer,
        spec=replace(
            outer.spec, parameters=tuple(p for p in outer.spec.parameters if p.symbol not in inner), derived={}
        ),
    )
    if not rest.names:
        raise NotApplicableError("reml has no variance to estimate here; least_squares gives the coefficients")
    kept, given = np.isin(np.arange(target.dimension), outer.places_of(rest.slices)), target.proposer
    explore = (lambda *arguments: whole(*arguments)[:, :, kept]) if (whole := given.explore) else None
    arrays = {name: vars(given)[name][..., kept] for name in ("starts", "spread", "unit", "geometric")}
    return rest, Target(
        Restricted.of(target, ~kept),
        replace(target.coordinates, ranges=tuple(x for x in target.coordinates.ranges if x.symbol not in inner)),
        rest.names,
        replace(given, **arrays, explore=explore, jumps=None, coarser=None),
        2 * (target.dimension - len(rest.names) + 1) * target.cost,
    )
