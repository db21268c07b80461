"""The marginal log-density of one series, and its exact gradient, by an inner Newton search for the effects' mode.

The gradient follows Kristensen et al. (2016), TMB: it needs the inverse curvature only where the curvature has entries.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.algebra.derivative import gradient
from thetahat.arrays import Array
from thetahat.estimators.laplace.curvature import rough_hessian
from thetahat.estimators.laplace.importance import Correction
from thetahat.estimators.laplace.modes import Mode, ModeFinder
from thetahat.estimators.laplace.nodes import Nodes
from thetahat.estimators.laplace.quadrature import levels_of, rule
from thetahat.estimators.laplace.variational import Variational
from thetahat.solvers.triangle import axes_of

# Two rules agree within this many log units, which could move an estimate by about as many standard errors.
_AGREEMENT = 0.03
_FEW_POINTS = 16
_STIFF = 1e8  # Rounding in the gradient is about this sum of squared signals over noises, times 1e-16.
_LARGE = 600  # A dense remainder of this size takes most of the time of a gradient.


class Marginal(ModeFinder):
    """The marginal log-density of one series, by Laplace's method (Tierney and Kadane 1986).

    Above `level` 0, quadrature corrects the value. Sampling may have added an `offset`, or a whole `correction`.
    """

    level, gap, offset = 0, 0.0, 0.0
    correction: Correction | None = None

    @property
    def variational(self) -> Variational | None:
        """What has taken the place of the mode, if that misleads."""
        return self.correction.variational if self.correction else None

    @property
    def levels(self) -> int:
        """The levels of refinement that there are."""
        separate = self.pattern.count and not self.pattern.depth and not self.pattern.multipliers
        separate = separate and not self.layout.nesting and not self.pattern.tree
        return levels_of(self.pattern.width) if separate and not self.integrand.is_quadratic else 1

    @property
    def nodes(self) -> int:
        return len(rule(self.pattern.width, self.level)[0]) if self.level else 1

    @np.errstate(all="ignore")
    def refine_at(self, point: Array) -> None:
        """Take the first level that the one before agrees with there. Their difference, in tolerances, is the `gap`."""
        self.level, self.gap = 0, 0.0
        if self.levels == 1 or (mode := self.mode(point[None])).value[0] == -np.inf:
            return
        # The errors of all the levels add up in the value, but count against an estimate only by their root.
        tolerance, before = max(_AGREEMENT, _AGREEMENT * np.sqrt(self.pattern.count) / 10), np.zeros(1)
        for level in range(1, self.levels):
            gains = Nodes(self, point, mode, level).gains
            if (gap := float(np.fmin(np.abs(gains - before).sum() / tolerance, np.inf))) < 1:
                break
            before = gains
        # Laplace's method needs no nodes, so it serves if it is good enough; a finer rule has been paid for.
        self.level = 0 if level == 1 and gap < 1 else level
        self.gap = gap

    def gradient(self, points: Array, mode: Mode, nodes: Nodes | None = None) -> Array:
        entries, found = mode.inverse.entries(), np.zeros_like(points)
        if self.integrand.is_quadratic:
            found, shifts = self.run(self.sweeps.total, points, mode.effects, entries)[1], np.zeros(1)
            # Under faint noise, rounding leaves the mode a slope that shows in the gradient. A last step cancels it.
            if np.vecdot(mode.entries[:, self.pattern.diagonal], np.square(mode.effects)).max() > _STIFF:
                shifts = mode.inverse.times(self.local(points, mode.effects, curved=False)[1])
                found += self.run(self.sweeps.drift, points, mode.effects, shifts)[1]
            return found + self._of_tree(points, mode, entries, shifts)
        pull = np.zeros(mode.effects.shape)
        if nodes:
            # They take the place of the blocks' determinant.
            entries[:, self.pattern.parts[0]] -= mode.inverse.band.factor.reshape(1, -1)
            found += nodes.slopes(pull)
        found += self.run(self.sweeps.total, points, mode.effects, entries, pull)[1]
        self.add_tree(points, mode.effects, pull)
        if self.pattern.rest or not nodes:
            found += self.run(self.sweeps.drift, points, mode.effects, shifts := mode.inverse.times(pull))[1]
            found += self._of_tree(points, mode, entries, shifts)
        return found

    def _of_tree(self, points: Array, mode: Mode, entries: Array, shifts: Array) -> Array | float:
        """Return what a tree's density adds to the gradient, given the inverse's `entries` and the mode's `shifts`."""
        pattern, unknowns = self.pattern, self.coordinates.maps.unknowns
        if not pattern.tree or not any(each.varying for each in self.shapes):
            return 0
        found, lead, moved = np.zeros_like(points), pattern.lead, mode.effects + 2 * shifts
        for i, point in enumerate(points):
            left, right = moved[i, :lead, None], mode.effects[i, :lead, None]
            if pattern.rest:
                left = np.hstack([left, -pattern.split(entries)[1][i].reshape(lead, -1)])
                right = np.hstack([right, mode.inverse.border.coupling[i]])
            slopes = pattern.tree.slopes(
                self.of_parameters(self.shapes, point), mode.inverse.band.factor[i], left, right
            )
            for shape, slope in zip(self.shapes, slopes, strict=True):
                for each, part in zip(gradient(shape, unknowns), self.coordinates.slices, strict=True):
                    found[i, part] += slope * self.of_parameters([each], point)
        return found

    def evaluate(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        """Return the values at `points`, of shape (points, dimension), and their gradients or zeros."""
        if self.correction and self.variational:
            with np.errstate(all="ignore"):
                return self.correction.evaluate(points, with_gradient)
        value, slopes = np.full(len(points), -np.inf), np.zeros_like(points)
        step = 1 if self.level else self.step
        with np.errstate(all="ignore"):
            for first in range(0, 0 if self.is_hopeless else len(points), step):
                mode = self.mode(points[(some := slice(first, first + step))])
                if self.level and mode.value[0] == -np.inf:
                    continue
                nodes = Nodes(self, points[first], mode, self.level) if self.level else None
                value[some] = np.fmax(mode.value + (nodes.gains.sum() if nodes else 0), -np.inf)
                if with_gradient:
                    slopes[some] = self.gradient(points[some], mode, nodes)
            if self.correction and (inside := value > -np.inf).any():
                gains, pulls = self.correction.evaluate(points[inside], with_gradient)
                value[inside], slopes[inside] = value[inside] + gains, slopes[inside] + pulls
        return value + self.offset, slopes


@dataclass(frozen=True)
class MarginalKernel:
    """A kernel made of one marginal for each series, or of one that serves any number."""

    each: tuple[Marginal, ...]

    @property
    def is_expensive(self) -> bool:
        """Whether some more points cost more than another call, so that the optimiser should ask for few."""
        return all(each.level or each.correction or each.step < _FEW_POINTS for each in self.each)

    def rough_hessian(self, point: Array, axes: Array) -> Array | None:
        """Return minus a rough Hessian of the first series along some axes, if that saves large factorisations."""
        one = self.each[0]
        is_plain = not (one.pattern.multipliers or one.pattern.tree or one.layout.nesting)
        if one.pattern.dense_size < _LARGE or not is_plain or one.level or one.variational:
            return None
        return rough_hessian(one, point, axes, one.gradient)

    def _run(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        value, slopes = np.empty(points.shape[:2]), np.empty(points.shape)
        for one in dict.fromkeys(self.each):
            own = np.array([each is one for each in self.each]) if len(self.each) > 1 else slice(None)
            found, shape = one.evaluate(np.concatenate(points[own]), with_gradient), points[own].shape
            value[own], slopes[own] = found[0].reshape(shape[:2]), found[1].reshape(shape)
        return value, slopes

    def value(self, points: Array) -> Array:
        return self._run(points, False)[0]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self._run(points, True)

    @np.errstate(all="ignore")
    def coefficient_axes(self, points: Array) -> Array:
        """Return axes one standard error long for the flat coefficients of the first series, at each point."""
        marginal, found = self.each[0], []
        for point in points[:, None]:
            mode = marginal.mode(point)
            stretch = marginal.stretch(point, mode.effects, marginal.integrand.coefficients)
            own = np.unique(stretch.indices)
            found.append(stretch[:, own] @ axes_of(mode.inverse.at(own[:, None], own)[None])[0].T)
        return np.array(found)

    def select(self, series: Array) -> MarginalKernel:
        return self if len(self.each) == 1 else MarginalKernel(tuple(self.each[i] for i in series))
