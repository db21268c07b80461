"""Starting values for coupled hidden equations, from how far the states that the data show move in a given time.

Each span of time, with that distance, gives every parameter a size by its units.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, leaves, sqrt
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.dynamics.system import TIME
from thetahat.model.bound import Model
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.dependence import Coupled
from thetahat.solvers.lattice import unit_points
from thetahat.starts.magnitudes import magnitudes
from thetahat.starts.processes import Path

_CLEAR = 3  # A move of so many sds of the noise is the state's own.


@dataclass(frozen=True, eq=False)
class CoupledStart:
    """The `known` values hold the `paths` of some states. The `sought` parameters are not among them."""

    model: Model
    system: Coupled
    known: Mapping[Expr, Array]
    paths: Mapping[Expr, Path]

    @cached_property
    def sought(self) -> tuple[Expr, ...]:
        parts = [*self.system.drifts, *(x for row in self.system.loadings for x in row)]
        return tuple(x for x in leaves(parts, SYMBOL) if x not in self.known)

    @cached_property
    def unseen(self) -> tuple[Expr, ...]:
        return tuple(x for x in self.system.states if x not in self.paths)

    @cached_property
    def _ladder(self) -> tuple[Array, Array, Array]:
        """The log sizes of the sought and the unseen at each span, and each series' first span with a clear move.

        Last come the sizes by the states' distance from zero, and not by their moves.
        """
        system, values = self.system, {**self.model.values, **self.known}
        anchors = [(x / TIME, drift) for x, drift in zip(system.states, system.drifts, strict=True)]
        anchors += [(x / sqrt(TIME), y) for x, row in zip(system.states, system.loadings, strict=True) for y in row]
        units = magnitudes(self.model.structure, (*self.sought, *self.unseen), tuple(anchors))
        times, earlier = values[system.times][0, 0], values[rows_beside(1, system.times.axis)][0, 0]
        sizes, clear, spans = [], [], []
        for lag in 2 ** np.arange(int(np.log2(max(earlier.max(), 2)))):
            ends, is_clear = np.flatnonzero(earlier >= lag), np.ones(self.model.series, bool)
            moves = {}
            for state in {*system.states} & self.paths.keys():
                own, noise = self.known[state][:, 0], self.paths[state].noise[:, 0]
                move = np.sqrt(np.square(own[:, ends] - own[:, ends - lag]).mean(1))
                moves[state] = move[:, None, None]
                is_clear &= move > np.minimum(_CLEAR * noise, own.std(1))
            span = np.nan_to_num(np.log(np.mean(times[ends] - times[ends - lag])))
            sizes.append(units.at_unit_time(values | moves) + units.by_time * span + np.zeros((len(is_clear), 1)))
            clear.append(is_clear)
            spans.append(span)
        first = np.array([*clear[:-1], clear[-1] | True]).argmax(0)
        return np.array(sizes), first, units.at_unit_time(values) + units.by_time * np.array(spans)[first, None]

    def _inside(self, sizes: Array, unit: Array | float) -> dict[Expr, Array]:
        domains, found = self.model.structure.domains(True), {}
        for k, each in enumerate(self.sought):
            x, lower, upper = sizes[..., k], domains[each].lower, domains[each].upper
            if lower > -np.inf:
                x = lower + ((upper - lower) * unit + 0 * x if upper < np.inf else np.abs(x))
            found[each] = x[..., None].repeat(self.model.width(each), -1)
        return found

    def drawn(self, series: Array, count: int, turn: int) -> dict[Expr, Array]:
        """Return random values, one in five of them negative. Their spread is a judgement, of reach against density."""
        sizes, width = self._ladder[0][:, series, : len(self.sought)], len(self.sought)
        unit = unit_points(count, 2 * width + 1, turn)
        found = np.exp(sizes[(unit[:, 0] * len(sizes)).astype(int)].swapaxes(0, 1) + 3 * (unit[:, 1 : width + 1] - 0.5))
        return self._inside(found * np.sign(unit[:, width + 1 :] - 0.2), unit[:, -1])

    def values(self, longer: int) -> tuple[dict[Expr, Array], dict[Expr, Array]]:
        """Return the starts, so many doublings past the first clear span, and each one's spread."""
        (ladder, first, wholes), every = self._ladder, (*self.sought, *self.unseen)
        sizes = np.exp(ladder[np.minimum(first + longer, len(ladder) - 1), np.arange(len(first))])[:, None]
        # Like parameters must not start alike, or the states that they govern could not be told apart.
        found = self._inside(sizes * np.exp(unit_points(1, len(every), 1)[0] - 0.5), 0.5)
        scales = {x: sizes[..., k, None] for k, x in enumerate(every)}
        found |= (resting := self._at_rest(found, scales))
        # Where a state comes to rest is as doubtful as the rates that bring it there.
        others = {
            x: np.exp(wholes[:, None, k, None]) if x in resting else np.abs(found[x]) for k, x in enumerate(self.sought)
        }
        return found, {x: scales[x] + others.get(x, 0) for x in every}

    def _at_rest(self, found: dict[Expr, Array], scales: dict[Expr, Array]) -> dict[Expr, Array]:
        """Return the unseen states and the levels that they revert to, such that each drift is zero on average."""
        system, domains = self.system, self.model.structure.domains(True)
        held = leaves([*(derivative(a, x) for a in system.drifts for x in system.states)], SYMBOL)
        free = [x for x in self.sought if x not in held and x in leaves(system.drifts, SYMBOL) and not x.axis]
        free = [
            x
            for x in free
            if domains[x].lower == -np.inf
            and all(x in linear_in(a, [x]) or x not in leaves([a], SYMBOL) for a in system.drifts)
        ]
        if not (free := [*free, *self.unseen]):
            return {}
        zeros = {x: np.zeros((self.model.series, 1, self.model.width(x))) for x in free}
        exprs = [each for a in system.drifts for each in (a, *(derivative(a, x) for x in free))]
        means = [
            (x + zeros[free[0]][..., :1]).mean((1, 2))
            for x in evaluate_all(exprs, {**self.model.values, **self.known, **found, **zeros})
        ]
        table = np.nan_to_num(np.transpose(means)).reshape(self.model.series, len(system.drifts), -1)
        units = np.concatenate([scales[x] for x in free], 2)
        slopes = table[..., 1:] * units
        norms = np.hypot.reduce(slopes, axis=2, keepdims=True) + np.finfo(float).tiny
        change = (
            -(
                np.linalg.pinv(slopes / norms) @ np.where(slopes.any(2, keepdims=True), table[..., :1] / norms, 0)
            ).swapaxes(1, 2)
            * units
        )
        return {x: zeros[x] + change[..., k, None] for k, x in enumerate(free)}
