"""The effects' mode at each point of the other parameters, by Newton's method."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, Values, leaves
from thetahat.arrays import Array, spans
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.integrand import TANGLED, Integrand
from thetahat.estimators.laplace.layout import Layout
from thetahat.estimators.laplace.look_ups import Gathered, Product
from thetahat.estimators.laplace.sweeps import sweeps_of
from thetahat.kernel.base import widths
from thetahat.model.dynamic.description import EARLIER, ORDER
from thetahat.precision.inverse import Inverse
from thetahat.precision.tree import Tree
from thetahat.target.coordinates import Coordinates

_ITERATIONS, _MOST_HALVINGS = 50, 12  # Far more than Newton's method needs at a smooth mode.
_PATIENCE = 3  # Under heavy tails, the last of thousands of flat levels takes so many times longer.
_PUSH = 0.3  # In the standard deviations of the mirrored curvature.
_MOST_RECENT = 512  # Enough for the probes of a round of the search.
# The determinant feels an error in the mode at first order, so the squared Newton decrement must be this small.
_SETTLED = 1e-19
# Below this decrement one more full step settles the mode, though rounding may hide its gain.
_NEARLY = 1e-9
_LAST = 1e-8  # With no determinant, so short a step is the last, and needs no new curvature.
_LONG = 1e3  # After a step with a larger decrement, rounding shows in the value that a quadratic predicts.
_CELLS = 2**16  # The rows of all points that are evaluated at once, which keeps the arrays in cache.
# So many steps with borrowed factors must cut the decrement to this share. The last is taken, and gains digits more.
_MOST_BORROWED, _SHRUNK = 3, 1e-7
_WIDEST = 48  # The cross-products of more columns are left to BLAS, since their running sums leave the cache.
# A fall this small in the joint log-density may be the solver's own error.
_SOLVER_NOISE = 1e-4
# Judgements: near a smooth mode few steps are cut, so this many mean it is not smooth, and this many such modes stop.
_MOST_CUTS, _MOST_NON_SMOOTH = 12, 30


@dataclass(frozen=True)
class Mode:
    """For each point: the unknowns, the `entries` of the curvature there, its inverse, and the marginal log-density."""

    effects: Array
    entries: Array
    inverse: Inverse
    value: Array


class ModeFinder:
    """Finds the modes of one series. `recent` has those at the latest points, the `anchors`, from which it starts."""

    reach: Array | None = None  # The longest step of each unknown.

    support_moves = False  # Whether the effects move an end of the support.

    def __init__(
        self,
        integrand: Integrand,
        coordinates: Coordinates,
        values: Values,
        profiled: bool,
        backend: str,
        tree: Tree | None,
    ) -> None:
        from thetahat.kernel.compiled.sweeper import Sweeper

        self.integrand, self.coordinates = integrand, coordinates
        fixed = evaluate_all(integrand.fixed.values(), values)
        self.values = {**values, **dict(zip(integrand.fixed, fixed, strict=True))}
        self.layout = Layout(integrand, values, profiled, tree)
        self.pattern, self.size = self.layout.pattern, self.layout.pattern.size
        gathered = tuple(isinstance(each, Gathered) for each in self.layout.maps)
        self.sweeps = sweeps_of(integrand, coordinates.maps.unknowns, gathered)
        self.values |= self.sweeps.values(self.layout)
        self._latest: tuple[Array, Mode] | None = None
        is_wide = any(len(each.places) > _WIDEST for each in self.layout.maps if isinstance(each, Product))
        rows = max(self.pattern.length // 4, *(each.rows for each in self.layout.maps))
        self.run = Sweeper(self.values, coordinates.slices, rows, "numpy" if is_wide else backend)
        self.step = 1 if tree else max(_CELLS // rows, 1)
        self.shapes = tuple(x for each in integrand.large.values() for x in each)
        self.non_smooth, self.anchors, self.recent = 0, np.zeros((1, 1)), [np.zeros(self.size)]
        self._multipliers = 1.0 * (self.pattern.signs < 0)
        self.iterations = _ITERATIONS
        for own in (x for each, x in zip(integrand.look_ups, self.layout.maps, strict=True) if each.carried):
            # A Python function that reads a level is called on that level's rows alone.
            if ORDER not in values:
                break
            order, index = values[ORDER][0, 0], own.read(np.arange(self.size)[None])[0]
            if len(index) < len(order) or np.diff(index[order])[values[EARLIER][0, 0, order[1:]] > 0].any():
                raise NotApplicableError(TANGLED)

    @property
    def is_hopeless(self) -> bool:
        return self.non_smooth > _MOST_NON_SMOOTH

    def start_at(self, points: Array, natural: Values) -> None:
        """Begin from the `natural` effects where they are likelier than zeros, and choose any steps for differences."""
        integrand, starts = self.integrand, np.zeros((len(points), self.size))
        # Flat levels have no reason to lie near zero.
        at_zero = None if self.layout.nesting else evaluate(integrand.joint, self.at(points, starts))
        for effect, x in zip(
            integrand.standardised, evaluate_all(integrand.standardised.values(), natural), strict=True
        ):
            turn = self.layout.turns.get(effect)
            starts[:, self.layout.places[effect]] = x[0] if turn is None else np.linalg.solve(turn, x[0].T).T
        if at_zero is not None:
            likelier = evaluate(integrand.joint, self.at(points, starts)) > np.fmax(at_zero, -np.inf)
            starts = np.where(likelier[0], starts, 0)
        self.anchors, self.recent = points, [*starts]
        values = self.at(points[:1], starts[:1]) if integrand.steps else {}
        effects = {u.unknown: u.effect for u in integrand.look_ups}
        for step in integrand.steps:
            self.values[step.leaf] = step.chosen(values, effects[step.unknown] in integrand.standard)

    def at(self, points: Array, effects: Array, *, natural: bool = False) -> dict[Expr, Array]:
        """Return the value of every leaf of the integrand, or of those that the `natural` effects need."""
        needed = leaves(self.integrand.natural.values(), SYMBOL) if natural else None
        parts = zip(self.coordinates.maps.unknowns, self.coordinates.slices, strict=True)
        values = {**self.values, **{unknown: points[None, :, part] for unknown, part in parts}}
        for each, own in zip(self.integrand.look_ups, self.layout.maps, strict=True):
            if needed is None or each.unknown in needed:
                values[each.unknown] = own.read(effects)[None]
        return values

    def stretch(self, point: Array, effects: Array, blocks: Iterable[Expr]) -> Any:
        """Return the slopes of these blocks of the model in the unknowns, as a sparse matrix."""
        from scipy import sparse

        values, blocks = self.at(point, effects, natural=True), list(blocks)
        own = dict(zip(blocks, spans(sizes := widths(blocks, values)), strict=True))
        stretches, parts = [x for x in self.integrand.stretches if x[0] in own], [[np.empty(0), *np.empty((2, 0), int)]]
        for (block, look_up, _), slope in zip(stretches, evaluate_all((x[2] for x in stretches), values), strict=True):
            cells, rows, columns = self.layout.maps[look_up].entries()
            parts.append([*map(np.ravel, np.broadcast_arrays(cells * slope.ravel(), rows + own[block].start, columns))])
        cells, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        order, starts = rows.argsort(stable=True), np.bincount(rows + 1, minlength=sum(sizes) + 1).cumsum()
        return sparse.csr_array((cells[order], columns[order], starts), (sum(sizes), self.size))

    def of_parameters(self, exprs: Iterable[Expr], point: Array) -> Array:
        """Return the values, end to end, of expressions that have no effect in them."""
        parts = zip(self.coordinates.maps.unknowns, self.coordinates.slices, strict=True)
        values = {**self.values, **{unknown: point[None, None, part] for unknown, part in parts}}
        return np.concatenate([np.empty(0), *map(np.ravel, evaluate_all(exprs, values))])

    def local(self, points: Array, effects: Array, curved: bool = True) -> tuple[Array, Array, Array]:
        """Return the joint log-density, its gradient, and if `curved` the entries of minus its Hessian."""
        slope, entries = np.zeros(effects.shape), np.zeros((len(points), self.pattern.length * curved))
        sweep, sums = (self.sweeps.second_order, [entries]) if curved else (self.sweeps.whole_first_order, [])
        value = self.run(sweep, points, effects, slope, *sums)[0]
        if curved:
            entries[:, self.layout.padding] = 2 * np.pi  # Each empty place then integrates to one.
            if self.pattern.tree:
                entries[:, self.pattern.parts[2].stop :] = [self.of_parameters(self.shapes, x) for x in points]
        return value + self.add_tree(points, effects, slope), slope, entries

    def add_tree(self, points: Array, effects: Array, slope: Array) -> Array | float:
        """Return the log-density of large processes, which the sweeps leave out, and add its gradient to `slope`."""
        if not (tree := self.pattern.tree):
            return 0.0
        parts = zip(points, effects[:, : self.pattern.lead], slope[:, : self.pattern.lead], strict=True)
        return np.array([tree.log_density(self.of_parameters(self.shapes, x), *own) for x, *own in parts])

    def _within_reach(self, entries: Array, inverse: Inverse, slope: Array, reach: Array) -> Array:
        """Return a step that rises. No prior holds a flat level, and one that overshoots hardly shows in the total.

        A level is pushed off a low point of its own. Other damping starts faint, since all the levels move together
        for the sake of a reference level's few rows.
        """
        slots, usable = self.pattern.diagonal, np.isfinite(entries).all(1)
        own, least = entries[:, slots], np.abs(slope) / reach
        if not (loose := (own < least) & (reach < np.inf)).any() and not np.isnan(inverse.log_determinant).any():
            return inverse.times(slope)
        slope = slope + loose * np.copysign(_PUSH * np.sqrt((-own).clip(0)), slope)
        sizes, damping, damped = np.maximum(np.abs(own), loose * least), np.zeros((len(entries), 1)), entries.copy()
        while True:
            damped[:, slots] = sizes * (1 + damping)
            failed = np.isnan((inverse := Inverse(self.pattern, damped)).log_determinant) & usable
            if not failed.any() or damping.max() > 1e6:
                break
            damping[failed] = 8 * damping[failed] + 1e-6
        # The least damping that serves may leave the matrix all but singular.
        damped[:, slots] = sizes * (1 + 2 * damping)
        return (Inverse(self.pattern, damped) if damping.any() else inverse).times(slope)

    def _uphill(self, entries: Array, inverse: Inverse) -> Inverse:
        """Add to the effects' diagonal until the matrix is that of a maximum, so that the step rises."""
        if not np.isnan(inverse.log_determinant).any():
            return inverse
        damping, usable = np.zeros((len(entries), 1)), np.isfinite(entries).all(1)
        slots, damped = self.pattern.diagonal[self.pattern.signs >= 0], entries.copy()
        sizes = np.abs(entries[:, slots])
        while (failed := np.isnan(inverse.log_determinant) & usable).any() and damping.max() < 1e6:
            damping[failed] = 4 * damping[failed] + 0.1
            damped[:, slots] = entries[:, slots] + damping * (sizes + sizes.mean(1, keepdims=True))
            inverse = Inverse(self.pattern, damped)
        return inverse

    def _decrements(self, step: Array, slope: Array) -> tuple[Array, Array]:
        """Return a step's squared length, and its slope's part in the multipliers, by which the value may fall."""
        through = np.vecdot(step * self._multipliers, slope) if self.pattern.multipliers else np.zeros(len(step))
        return np.abs(np.vecdot(step, slope) - 2 * through), through

    def _stepped(self, points: Array, effects: Array, step: Array, floor: Array) -> tuple[tuple[Array, ...], Array]:
        """Shorten each step, in place, until the value is above its floor. Return `local` there, and the cuts."""
        found, cuts = self.local(points, effects + step), np.zeros(len(points))
        while (fell := np.flatnonzero(~(found[0] >= floor) & (cuts < _MOST_HALVINGS))).size:
            step[fell] *= 0.3
            cuts[fell] += 1
            for whole, part in zip(found, self.local(points[fell], effects[fell] + step[fell]), strict=True):
                whole[fell] = part
        return found, cuts

    def _of_quadratic(self, points: Array, effects: Array, value: Array, slope: Array, entries: Array) -> Mode:
        """One step is exact, but for rounding. Any further steps use the same factors."""
        inverse = Inverse(self.pattern, entries)
        for _ in range(4):
            step = inverse.times(slope)
            effects += step
            top = value + np.vecdot(step, slope) / 2
            decrement, through = self._decrements(step, slope)
            if not ((left := decrement + np.abs(through)) > max(_LONG, self.size)).any():
                break
            value, slope, _ = self.local(points, effects, curved=False)
        # At absurd scales the steps never settle, and the value is only rounding error, of either sign.
        return Mode(effects, entries, inverse, np.where(left > max(_LONG, self.size) - top.clip(max=0), -np.inf, top))

    def _iterated(self, points: Array, effects: Array, value: Array, slope: Array, entries: Array) -> Mode:
        settled, going = np.zeros(len(points), dtype=bool), np.arange(len(points))
        slack, cuts = _SOLVER_NOISE if self.integrand.steps else 0, np.zeros(len(points))
        is_integral = self.pattern.signs.any()
        for _ in range(self.iterations * (1 if self.reach is None else _PATIENCE)):
            inverse, is_current = Inverse(self.pattern, entries[going]), len(going) == len(points)
            concave = ~np.isnan(inverse.log_determinant)
            if self.reach is None:
                step = self._uphill(entries[going], inverse).times(slope[going])
            else:
                step = self._within_reach(entries[going], inverse, slope[going], self.reach)
            decrement, through = self._decrements(step, slope[going])
            ended = settled[going] | (decrement < (_SETTLED if is_integral else _LAST))
            settled[going] |= ended | (decrement < _NEARLY)
            # A state that no data meet can still have a way to go.
            effects[going[ended]] += step[ended] * bool(self.pattern.multipliers or not is_integral)
            value[going[ended]] += decrement[ended] / 2 * (not is_integral)
            moving = ~ended & np.isfinite(decrement + value[going]) & (cuts[going] <= _MOST_CUTS)
            if not (going := going[moving]).size:
                break
            floor = value[going] - 1e-12 * np.abs(value[going]) - slack - 2 * np.abs(through[moving])
            found, cut = self._stepped(
                points[going], effects[going], step := step[moving], np.where(settled[going], -np.inf, floor)
            )
            effects[going], is_current = effects[going] + step, False
            value[going], slope[going], entries[going] = np.where(cut < _MOST_HALVINGS, found[0], -np.inf), *found[1:]
            cuts[going] += cut * (concave & (decrement < self.size))[moving] * (slack > 0)
        self.non_smooth += int((cuts > _MOST_CUTS).sum())
        inverse = inverse if is_current else Inverse(self.pattern, entries)
        return Mode(effects, entries, inverse, np.where(settled & (cuts <= _MOST_CUTS), value, -np.inf))

    def _walked_to(self, point: Array) -> Array:
        """Return effects with every row inside the support, by following the mode from the nearest anchor."""
        nearest = np.square(point - self.anchors).sum(1).argmin()
        here, effects, share = self.anchors[nearest], self.recent[nearest][None], 0.5
        for _ in range(_MOST_HALVINGS):
            there = here + share * (point - here)
            if not np.isfinite(self.local(there[None], effects)[0]).all():
                share /= 2
            elif share == 1:
                break
            else:
                here, effects, share = there, self.mode(there[None], effects).effects, 1
        return np.asarray(effects[0])

    def mode(self, points: Array, starts: Array | None = None) -> Mode:
        """Find the effects' mode at each point, from its own start or else the nearest recent mode."""
        if self._latest is not None and np.array_equal(self._latest[0], points):
            return self._latest[1]
        self._latest = None
        effects = np.array([self.recent[i] for i in np.square(points[:, None] - self.anchors).sum(2).argmin(1)])
        effects = effects if starts is None else starts.copy()
        value, *local = self.local(points, effects)
        if not np.isfinite(value).all() and effects.any():
            lost = ~np.isfinite(value)
            effects[lost] = list(map(self._walked_to, points[lost])) if self.support_moves and starts is None else 0
            value, *local = self.local(points, effects)
        top = (self._of_quadratic if self.integrand.is_quadratic else self._iterated)(points, effects, value, *local)
        marginal = np.fmax(top.value + self.layout.log_volume - top.inverse.log_determinant / 2, -np.inf)
        kept = marginal > -np.inf
        most = max(min(_CELLS // self.size, _MOST_RECENT), 1 if self.integrand.is_quadratic else 8)
        anchors = np.broadcast_to(self.anchors, (len(self.recent), points.shape[1]))
        self.anchors = np.concatenate([points[kept], anchors])[:most]
        self.recent = [*compress(top.effects, kept), *self.recent][:most]
        self._latest = points.copy(), Mode(top.effects, top.entries, top.inverse, marginal)
        return self._latest[1]

    def nearby(self, points: Array, mode: Mode) -> Array:
        """Return the effects at points close to that of one mode, by steps with its factors if those soon settle."""
        effects, first = mode.effects.repeat(len(points), 0), None
        for _ in range(_MOST_BORROWED):
            effects += (step := mode.inverse.times(slope := self.local(points, effects, curved=False)[1]))
            decrement = self._decrements(step, slope)[0]
            if (decrement < _SETTLED + (0 if first is None else _SHRUNK * first)).all():
                return effects
            first = decrement if first is None else first
        return self.mode(points).effects
