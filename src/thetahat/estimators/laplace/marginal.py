"""The marginal log-density of one series, and its exact gradient, by an inner Newton search for the effects' mode.

The gradient follows Kristensen et al. (2016), TMB: it needs the inverse curvature only where the curvature has entries.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import Expr, Values
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.integrand import TANGLED, Integrand
from thetahat.estimators.laplace.quadrature import Quadrature, levels_of, rule, terms_of
from thetahat.model.dynamic.description import EARLIER, ORDER
from thetahat.solvers.blocks import Inverse, Pattern
from thetahat.target.coordinates import Coordinates

_ITERATIONS, _MOST_HALVINGS = 50, 12  # Far more than Newton's method needs at a smooth mode.
_MOST_RECENT = 512  # Enough for the probes of a round of the search.
# The determinant feels an error in the mode at first order, so the squared Newton decrement must be this small.
_SETTLED = 1e-19
# Below this decrement one more full step settles the mode, though rounding may hide its gain.
_NEARLY = 1e-9
_CELLS = 2**16  # The rows of all points that are evaluated at once, which keeps the arrays in cache.
# A fall this small in the joint log-density may be the solver's own error.
_SOLVER_NOISE = 1e-4
# Two rules agree within this many log units, which could move an estimate by about as many standard errors.
_AGREEMENT = 0.03
# Judgements: near a smooth mode few steps are cut, so this many mean it is not smooth, and this many such modes stop.
_MOST_CUTS, _MOST_NON_SMOOTH = 12, 30


@dataclass(frozen=True)
class Mode:
    """For each point: the standardised effects, the inverse curvature there, and the marginal log-density."""

    effects: Array
    inverse: Inverse
    value: Array


class Marginal:
    """The marginal log-density of one series, by Laplace's method (Tierney and Kadane 1986).

    `places` says where the elements of each effect stand in a vector of all, and `indices` does so for look-ups.
    `recent` has the modes at the latest points, the `anchors`, from which the next are sought. Above `level` 0,
    quadrature corrects the value.
    """

    def __init__(self, integrand: Integrand, coordinates: Coordinates, values: Values) -> None:
        self.integrand, self.coordinates = integrand, coordinates
        fixed = evaluate_all(integrand.fixed.values(), values)
        self.values = {**values, **dict(zip(integrand.fixed, fixed, strict=True))}
        sizes = {each: int(values[length(each.axis)].item()) for each in integrand.effects}
        positions = [evaluate(each.index, values)[0, 0] if each.index else None for each in integrand.look_ups]
        by_axis: Counter[str] = Counter()
        for each, size in sizes.items():
            by_axis[each.axis] += size
        self.size = by_axis.total()
        # The grouping with the most effects makes the blocks, unless its levels meet in a row.
        for axis in (by_axis.most_common(1)[0][0], None):
            if self._lay_out(sizes, positions, axis):
                break
        self.step = max(_CELLS // max(map(len, self.indices)), 1)
        self.non_smooth = self.level = 0
        self.anchors, self.recent = np.zeros((1, 1)), np.zeros((1, self.size))
        for index in (i for each, i in zip(integrand.look_ups, self.indices, strict=True) if each.carried):
            order = values[ORDER][0, 0]
            if len(index) < len(order) or np.diff(index[order])[values[EARLIER][0, 0, order[1:]] > 0].any():
                raise NotApplicableError(TANGLED)

    @property
    def is_hopeless(self) -> bool:
        return self.non_smooth > _MOST_NON_SMOOTH

    def start_at(self, points: Array, natural: Values) -> None:
        """Begin from the `natural` effects where they are likelier than zeros, and choose any steps for differences."""
        integrand, starts = self.integrand, np.zeros((len(points), self.size))
        at_zero = evaluate(integrand.newton[0], self.at(points, starts))
        for effect, x in zip(integrand.effects, evaluate_all(integrand.standardised, natural), strict=True):
            starts[:, self.places[effect]] = x[0]
        likelier = evaluate(integrand.newton[0], self.at(points, starts)) > np.fmax(at_zero, -np.inf)
        self.anchors, self.recent = points, np.where(likelier[0], starts, 0)
        values, effects = self.at(points[:1], self.recent[:1]), {u.unknown: u.effect for u in integrand.look_ups}
        for step in integrand.steps:
            self.values[step.leaf] = step.chosen(values, effects[step.unknown] in integrand.standard)

    def _lay_out(self, sizes: dict[Expr, int], positions: list[Array | None], axis: str | None) -> bool:
        leading = [each for each in sizes if each.axis == axis]
        count, width = (sizes[leading[0]], len(leading)) if leading else (0, 1)
        self.places, end = {each: np.arange(count) * width + k for k, each in enumerate(leading)}, count * width
        for each in sizes:
            if each not in self.places:
                self.places[each], end = end + np.arange(sizes[each]), end + sizes[each]
        look_ups = zip(self.integrand.look_ups, positions, strict=True)
        self.indices = [self.places[u.effect][slice(None) if at is None else at] for u, at in look_ups]
        ends = [(self.indices[a], self.indices[b]) for a, b in self.integrand.pairs]
        keys, slots = np.unique(
            np.concatenate([np.minimum(i, j) * self.size + np.maximum(i, j) for i, j in ends]), return_inverse=True
        )
        self.slots = np.split(slots, np.cumsum([len(i) for i, _ in ends[:-1]], dtype=int))
        # Two look-ups of one element meet on the diagonal, from both sides.
        self.twice = [None if i is j or not (i == j).any() else 1 + (i == j) for i, j in ends]
        pattern = self.pattern = Pattern(keys // self.size, keys % self.size, self.size, count, width)
        self.diagonal = pattern.rows == pattern.columns
        return bool(((pattern.columns >= pattern.lead) | (pattern.rows // width == pattern.columns // width)).all())

    def at(self, points: Array, effects: Array) -> dict[Expr, Array]:
        parts = zip(self.coordinates.maps.unknowns, self.coordinates.slices, strict=True)
        values = {**self.values, **{unknown: points[None, :, part] for unknown, part in parts}}
        for each, index in zip(self.integrand.look_ups, self.indices, strict=True):
            values[each.unknown] = effects.take(index, 1)[None]
        return values

    @staticmethod
    def _gathered(parts: Sequence[Array], indices: Sequence[Array], count: int, size: int) -> Array:
        total = np.zeros((count, size))
        for part, index in zip(parts, indices, strict=True):
            if part.shape[-1:] != index.shape:
                total += part.reshape(-1, 1) * np.bincount(index, minlength=size)
            else:
                total += [np.bincount(index, row, size) for row in part[0]]
        return total

    def _local(self, points: Array, effects: Array) -> tuple[Array, Array, Array]:
        """Return the joint log-density, its gradient, and the entries of minus its Hessian."""
        value, *parts = evaluate_all(self.integrand.newton, self.at(points, effects))
        count, split = len(points), len(self.indices)
        seconds = [
            x if twice is None else x * twice[None, None] for x, twice in zip(parts[split:], self.twice, strict=True)
        ]
        return (
            np.fmax(value.ravel(), -np.inf) + np.zeros(count),
            self._gathered(parts[:split], self.indices, count, self.size),
            -self._gathered(seconds, self.slots, count, len(self.diagonal)),
        )

    def _uphill(self, entries: Array, inverse: Inverse) -> Inverse:
        """Add to the diagonal until the matrix is positive definite, so that the step rises."""
        damping, usable = np.zeros((len(entries), 1)), np.isfinite(entries).all(1)
        sizes = np.abs(entries) * self.diagonal
        while (failed := np.isnan(inverse.log_determinant) & usable).any() and damping.max() < 1e6:
            damping[failed] = 4 * damping[failed] + 0.1
            inverse = Inverse(self.pattern, entries + damping * (sizes + sizes.mean(1, keepdims=True) * self.diagonal))
        return inverse

    def _stepped(self, points: Array, effects: Array, step: Array, floor: Array) -> tuple[tuple[Array, ...], Array]:
        """Shorten each step, in place, until the value is above its floor. Return `_local` there, and the cuts."""
        found, cuts = self._local(points, effects + step), np.zeros(len(points))
        while (fell := np.flatnonzero(~(found[0] >= floor) & (cuts < _MOST_HALVINGS))).size:
            step[fell] *= 0.3
            cuts[fell] += 1
            for whole, part in zip(found, self._local(points[fell], effects[fell] + step[fell]), strict=True):
                whole[fell] = part
        return found, cuts

    def mode(self, points: Array) -> Mode:
        """Find the effects' mode at each point, from the nearest recent one. For a quadratic, one step is exact."""
        effects = self.recent[np.square(points[:, None] - self.anchors).sum(2).argmin(1)]
        value, slope, entries = self._local(points, effects)
        if self.recent.any() and not np.isfinite(value).all():
            effects[~np.isfinite(value)] = 0
            value, slope, entries = self._local(points, effects)
        settled, going = np.zeros(len(points), dtype=bool), np.arange(len(points))
        slack, cuts = _SOLVER_NOISE if self.integrand.steps else 0, np.zeros(len(points))
        for _ in range(_ITERATIONS):
            inverse, is_current = Inverse(self.pattern, entries[going]), len(going) == len(points)
            concave = ~np.isnan(inverse.log_determinant)
            step = (inverse if concave.all() else self._uphill(entries[going], inverse)).times(slope[going])
            decrement = np.vecdot(step, slope[going])
            if self.integrand.is_quadratic and is_current and not decrement.max() > 1e3:
                effects, value, settled = effects + step, value + decrement / 2, concave
                break
            ended = settled[going] | (decrement < _SETTLED)
            settled[going] |= decrement < _NEARLY
            moving = ~ended & np.isfinite(decrement + value[going]) & (cuts[going] <= _MOST_CUTS)
            if not (going := going[moving]).size:
                break
            floor = np.where(settled[going], -np.inf, value[going] - 1e-12 * np.abs(value[going]) - slack)
            found, cut = self._stepped(points[going], effects[going], step := step[moving], floor)
            effects[going], is_current = effects[going] + step, False
            value[going], slope[going], entries[going] = np.where(cut < _MOST_HALVINGS, found[0], -np.inf), *found[1:]
            cuts[going] += cut * (concave & (decrement < self.size))[moving] * (slack > 0)
        inverse = inverse if is_current else Inverse(self.pattern, entries)
        self.non_smooth += int((cuts > _MOST_CUTS).sum())
        marginal = value + (self.size * np.log(2 * np.pi) - inverse.log_determinant) / 2
        marginal = np.where(settled & (cuts <= _MOST_CUTS), np.fmax(marginal, -np.inf), -np.inf)
        kept, most = marginal > -np.inf, max(min(_CELLS // self.size, _MOST_RECENT), 8)
        self.anchors = np.concatenate(
            [points[kept], np.broadcast_to(self.anchors, (len(self.recent), points.shape[1]))]
        )[:most]
        self.recent = np.concatenate([effects[kept], self.recent])[:most]
        return Mode(effects, inverse, marginal)

    @property
    def levels(self) -> int:
        """The levels of refinement that there are."""
        return 1 if self.integrand.is_quadratic or not self.pattern.count else levels_of(self.pattern.width)

    @property
    def nodes(self) -> int:
        return len(rule(self.pattern.width, self.level)[0]) if self.level else 1

    def _quadrature(self, point: Array, mode: Mode, level: int) -> Quadrature:
        unknowns, effects = tuple(each.unknown for each in self.integrand.look_ups), mode.effects[0]
        leading = tuple(k for k, index in enumerate(self.indices) if index[0] < self.pattern.lead)
        terms = terms_of(self.integrand.newton[0], self.coordinates.maps.unknowns, unknowns, leading)
        indices, covariances = dict(zip(unknowns, self.indices, strict=True)), mode.inverse.blocks[0].T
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
        integrand, values, entries = self.integrand, self.at(points, mode.effects), mode.inverse.entries()
        found, pull, count = np.zeros_like(points), np.zeros_like(mode.effects), len(self.coordinates.slices)
        if quadrature:
            # It takes the place of the blocks' determinant.
            (within, row, column, block), slopes = self.pattern.in_blocks, quadrature.slopes()
            entries[:, within] -= mode.inverse.blocks[:, row, column, block]
            for place, slope in zip(self.coordinates.slices, slopes, strict=False):
                found[0, place] = slope
            for index, slope in zip(self.indices, slopes[count:], strict=False):
                pull += np.bincount(index, slope * (index >= self.pattern.lead), self.size)
        for (a, b), weight, slots in zip(integrand.pairs, integrand.weights, self.slots, strict=True):
            values[weight] = (entries / 2 if a == b else entries).take(slots, 1)[None]
        parts = evaluate_all(integrand.total, values)
        for place, part in zip(self.coordinates.slices, parts, strict=False):
            found[None, :, place] += part
        if integrand.drift and not (quadrature and self.size == self.pattern.lead):
            shift = mode.inverse.times(pull + self._gathered(parts[count:], self.indices, len(points), self.size))
            values |= {u.shift: shift.take(i, 1)[None] for u, i in zip(integrand.look_ups, self.indices, strict=True)}
            for place, part in zip(self.coordinates.slices, evaluate_all(integrand.drift, values), strict=True):
                found[None, :, place] += part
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

    def _run(self, points: Array, with_gradient: bool) -> tuple[Array, Array]:
        value, slopes = np.empty(points.shape[:2]), np.empty(points.shape)
        for one in dict.fromkeys(self.each):
            own = np.array([each is one for each in self.each]) if len(self.each) > 1 else slice(None)
            found = one.evaluate(points[own].reshape(-1, points.shape[2]), with_gradient)
            value[own], slopes[own] = found[0].reshape(-1, points.shape[1]), found[1].reshape(-1, *points.shape[1:])
        return value, slopes

    def value(self, points: Array) -> Array:
        return self._run(points, False)[0]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        return self._run(points, True)

    def select(self, series: Array) -> MarginalKernel:
        return self if len(self.each) == 1 else MarginalKernel(tuple(self.each[i] for i in series))
