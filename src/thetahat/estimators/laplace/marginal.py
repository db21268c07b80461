"""The marginal log-density of one series, and its exact gradient, by an inner Newton search for the effects' mode.

The gradient follows Kristensen et al. (2016), TMB: it needs the inverse curvature only where the curvature has entries.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.arrays import Array
from thetahat.estimators.laplace.look_ups import Gathered
from thetahat.estimators.laplace.modes import Mode, ModeFinder
from thetahat.estimators.laplace.quadrature import Quadrature, levels_of, rule, terms_of
from thetahat.solvers.triangle import axes_of

# Two rules agree within this many log units, which could move an estimate by about as many standard errors.
_AGREEMENT = 0.03
_FEW_POINTS = 16


class Marginal(ModeFinder):
    """The marginal log-density of one series, by Laplace's method (Tierney and Kadane 1986).

    Above `level` 0, quadrature corrects the value.
    """

    level = 0

    @property
    def levels(self) -> int:
        """The levels of refinement that there are."""
        separate = self.pattern.count and not self.pattern.depth and not self.pattern.multipliers
        separate = separate and not self.layout.nesting
        return levels_of(self.pattern.width) if separate and not self.integrand.is_quadratic else 1

    @property
    def nodes(self) -> int:
        return len(rule(self.pattern.width, self.level)[0]) if self.level else 1

    def _quadrature(self, point: Array, mode: Mode, level: int) -> Quadrature:
        unknowns, effects = tuple(each.unknown for each in self.integrand.look_ups), mode.effects[0]
        maps = enumerate(self.layout.maps)
        leading = {k: x.index for k, x in maps if isinstance(x, Gathered) and x.places[0] < self.pattern.lead}
        terms = terms_of(self.integrand.newton[0], self.coordinates.maps.unknowns, unknowns, tuple(leading))
        indices, covariances = {unknowns[k]: index for k, index in leading.items()}, mode.inverse.band.blocks[0]
        return Quadrature(terms, self.at(point[None], effects[None]), indices, effects, covariances, level)

    @np.errstate(all="ignore")
    def refine_at(self, point: Array) -> float:
        """Take the first level that the one before agrees with there. Return by how much they differ, in tolerances."""
        self.level, gap = 0, 0.0
        if self.levels == 1 or (mode := self.mode(point[None])).value[0] == -np.inf:
            return gap
        # The errors of all the levels add up in the value, but count against an estimate only by their root.
        tolerance, before = max(_AGREEMENT, _AGREEMENT * np.sqrt(self.pattern.count) / 10), np.zeros(1)
        for level in range(1, self.levels):
            gains = self._quadrature(point, mode, level).gains
            if (gap := float(np.fmin(np.abs(gains - before).sum() / tolerance, np.inf))) < 1:
                break
            before = gains
        # Laplace's method needs no nodes, so it serves if it is good enough; a finer rule has been paid for.
        self.level = 0 if level == 1 and gap < 1 else level
        return gap

    def _gradient(self, points: Array, mode: Mode, quadrature: Quadrature | None) -> Array:
        integrand, entries = self.integrand, mode.inverse.entries()
        found, count = np.zeros_like(points), len(self.coordinates.slices)
        pull, shift = np.zeros(mode.effects.shape), np.zeros(mode.effects.shape)

        def add(slopes: Sequence[Array]) -> None:
            for place, slope in zip(self.coordinates.slices, slopes, strict=False):
                found[None, :, place] += slope

        if quadrature:
            # It takes the place of the blocks' determinant.
            entries[:, self.pattern.parts[0]] -= mode.inverse.band.factor.reshape(1, -1)
            add(slopes := quadrature.slopes())
            if slopes[count:]:
                pull = self.pulled_back([each[None, None] for each in slopes[count:]], 1)
                pull[:, : self.pattern.lead] = 0
        found += self.run(self.sweeps.total, points, mode.effects, entries, *[pull] * (not integrand.is_quadratic))[1]
        if not integrand.is_quadratic and not (quadrature and not self.pattern.rest):
            found += self.run(self.sweeps.drift, points, mode.effects, shift := mode.inverse.times(pull))[1]
        for term in integrand.dense:
            own, moved = (x[:, self.layout.places[term.multiplier]] for x in (mode.effects, shift))
            weights = self.layout.dense_block(entries, term.multiplier) + (own + 2 * moved)[:, :, None] * own[:, None]
            add(
                [
                    x / 2
                    for x in evaluate_all(
                        term.slopes, self.at(points, mode.effects) | {term.weights: weights.reshape(1, len(own), -1)}
                    )
                ]
            )
        return found

    def evaluate(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        """Return the values at `points`, of shape (points, dimension), and their gradients or zeros."""
        value, slopes = np.full(len(points), -np.inf), np.zeros_like(points)
        step = 1 if self.level else self.step
        with np.errstate(all="ignore"):
            for first in range(0, 0 if self.is_hopeless else len(points), step):
                mode = self.mode(points[(some := slice(first, first + step))])
                if self.level and mode.value[0] == -np.inf:
                    continue
                quadrature = self._quadrature(points[first], mode, self.level) if self.level else None
                value[some] = np.fmax(mode.value + (quadrature.gains.sum() if quadrature else 0), -np.inf)
                if with_gradient:
                    slopes[some] = self._gradient(points[some], mode, quadrature)
        return value, slopes


@dataclass(frozen=True)
class MarginalKernel:
    """A kernel made of one marginal for each series, or of one that serves any number."""

    each: tuple[Marginal, ...]

    @property
    def is_expensive(self) -> bool:
        """Whether some more points cost more than another call, so that the optimiser should ask for few."""
        return all(each.level or each.step < _FEW_POINTS for each in self.each)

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
