"""The map between an unconstrained vector and the parameters, written once as expressions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from thetahat.algebra.axes import sum_terms
from thetahat.algebra.derivative import directional
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import DATA, SYMBOL, ZERO, Expr, Values, exp, leaves, substitute, symbol, where
from thetahat.arrays import Array, spans
from thetahat.kernel.base import widths
from thetahat.model.structure.bijectors import Bijector


@dataclass(frozen=True)
class Maps:
    unknowns: tuple[Expr, ...]
    symbols: tuple[Expr, ...]
    forward: tuple[Expr, ...]
    inverse: tuple[Expr, ...]
    slopes: tuple[Expr, ...]
    log_jacobian: Expr

    @cached_property
    def inputs(self) -> frozenset[Expr]:
        return frozenset(leaves([*self.forward, *self.inverse], DATA))

    @cached_property
    def crossed(self) -> list[tuple[int, int]]:
        """Each parameter with each other coordinate along its axis that it depends on, as where its range moves."""
        places = {each: i for i, each in enumerate(self.unknowns)}
        pairs = ((i, x) for own, i in places.items() for x in leaves([self.forward[i]], SYMBOL) if x.axis == own.axis)
        return [(i, places[x]) for i, x in pairs if places.get(x, i) != i]

    @cached_property
    def moves(self) -> tuple[dict[int, Expr], dict[int, Expr]]:
        """A symbol for the step in each of those coordinates, and how far the steps move each of those parameters."""
        steps = {j: symbol(f"step in {self.unknowns[j].label}") for _, j in self.crossed}
        moved = dict.fromkeys(i for i, _ in self.crossed)
        found = directional([self.forward[i] for i in moved], {self.unknowns[j]: x for j, x in steps.items()})
        return steps, dict(zip(moved, found, strict=True))


@lru_cache(maxsize=256)
def _maps(ranges: tuple[Bijector, ...]) -> Maps:
    symbols = tuple(each.symbol for each in ranges)
    maps = [each.maps() for each in ranges]
    forward, inverse, log_slopes = (tuple(each[k] for each in maps) for k in range(3))
    log_jacobian = sum((sum_terms(s.axis, slope) for s, slope in zip(symbols, log_slopes, strict=True)), ZERO)
    # A shift or stretch is in terms of other parameters, which may have their own.
    while (resolved := substitute(forward, dict(zip(symbols, forward, strict=True)))) != forward:
        forward = resolved
    slopes = [where(x.coordinate < 0, -1, 1) if x.folded else exp(s) for x, s in zip(ranges, log_slopes, strict=True)]
    log_jacobian, *slopes = substitute([log_jacobian, *slopes], dict(zip(symbols, forward, strict=True)))
    return Maps(tuple(each.coordinate for each in ranges), symbols, forward, inverse, tuple(slopes), log_jacobian)


@lru_cache(maxsize=1024)
def _in_coordinates(expr: Expr, ranges: tuple[Bijector, ...]) -> Expr:
    maps = _maps(ranges)
    return substitute([expr], dict(zip(maps.symbols, maps.forward, strict=True)))[0]


@dataclass(frozen=True)
class Coordinates:
    """Maps between points and parameters, of shape (series, points, dimension). Each rises in its own coordinate."""

    ranges: tuple[Bijector, ...]
    values: Values

    @cached_property
    def maps(self) -> Maps:
        return _maps(self.ranges)

    @cached_property
    def slices(self) -> list[slice]:
        return spans(widths(self.maps.symbols, self.values))

    @cached_property
    def bounded(self) -> Array:
        """Which coordinates are on a log or logit scale."""
        flags = [not each.is_linear for each in self.ranges]
        return np.repeat(np.array(flags, bool), [part.stop - part.start for part in self.slices])

    @cached_property
    def folded(self) -> Array:
        return np.repeat([each.folded for each in self.ranges], [part.stop - part.start for part in self.slices])

    def rewrite(self, expr: Expr) -> Expr:
        """Rewrite an expression in the parameters as one in the coordinates."""
        return _in_coordinates(expr, self.ranges)

    def assign(self, leaves: Iterable[Expr], vectors: Array) -> Values:
        """Return the data's values, with the parts of `vectors` given to the symbols or to the unknowns."""
        return {**self.values, **{leaf: vectors[:, :, part] for leaf, part in zip(leaves, self.slices, strict=True)}}

    def pack(self, exprs: Iterable[Expr], values: Values, like: Array) -> Array:
        """Evaluate one expression for each parameter, and lay the values side by side."""
        packed = np.empty_like(like)
        for part, value in zip(self.slices, evaluate_all(exprs, values), strict=True):
            packed[:, :, part] = value
        return packed

    def natural(self, points: Array) -> Array:
        return self.pack(self.maps.forward, self.assign(self.maps.unknowns, points), points)

    def unconstrained(self, parameters: Array) -> Array:
        """Map parameters to points, which are not finite for a parameter outside its range or on an end of it."""
        return self.pack(self.maps.inverse, self.assign(self.maps.symbols, parameters), parameters)

    def log_jacobian(self, points: Array) -> Array:
        (value,) = evaluate_all([self.maps.log_jacobian], self.assign(self.maps.unknowns, points))
        return np.broadcast_to(value, (*points.shape[:2], 1))[:, :, 0]

    def slopes(self, points: Array) -> Array:
        """Return the derivative of each parameter in its own coordinate."""
        return self.pack(self.maps.slopes, self.assign(self.maps.unknowns, points), points)

    def jacobian(self, points: Array) -> Array:
        """Return the slopes of the parameters (rows) in the coordinates, at one point for each series."""
        found = self.slopes(points[:, None]) * np.eye(points.shape[1])
        # Each of several points steps in one coordinate, so one pass gives all the slopes.
        (steps, moves), count = self.maps.moves, len(self.slices)
        values = {x: np.eye(count)[None, :, [j]] for j, x in steps.items()}
        values |= self.assign(self.maps.unknowns, points[:, None].repeat(count, 1))
        slopes = dict(zip(moves, evaluate_all(moves.values(), values), strict=True))
        for i, j in self.maps.crossed:
            found[:, np.r_[self.slices[i]], np.r_[self.slices[j]]] = slopes[i][:, j] if slopes[i].ndim else slopes[i]
        return found

    def natural_steps(self, points: Array, steps: Array) -> Array:
        """Carry small steps, of shape (series, dimension, steps), from the coordinates to the parameters."""
        return self.jacobian(points) @ steps if self.maps.crossed else self.slopes(points[:, None]).mT * steps

    def coordinate_steps(self, points: Array, steps: Array) -> Array:
        """Undo `natural_steps`."""
        slopes = self.slopes(points[:, None]).mT
        if not self.maps.crossed:
            return steps / slopes
        unit = np.nan_to_num(self.jacobian(points) / slopes, posinf=0, neginf=0)
        return np.linalg.inv(np.where(np.eye(points.shape[1]), 1, unit)) @ (steps / slopes)

    def moving_ends(self, points: Array) -> tuple[Array, Array]:
        """Return the ends of each parameter's range, given the values of the others."""
        values = self.assign(self.maps.symbols, self.natural(points))
        ends = zip(*(each.within or (each.lower, each.upper) for each in self.ranges), strict=True)
        lower, upper = (self.pack(each, values, points) for each in ends)
        return lower, upper

    def ends(self, like: Array) -> tuple[Array, Array]:
        lower = self.pack([each.lower for each in self.ranges], self.values, like)
        return lower, self.pack([each.upper for each in self.ranges], self.values, like)

    def select(self, series: Array) -> Coordinates:
        if all(len(value) == 1 for value in self.values.values()):
            return self
        # The maps need few of the leaves, and rarely one as long as the rows.
        needed = {leaf: x for leaf, x in self.values.items() if len(x) == 1 or leaf in self.maps.inputs}
        return replace(self, values={leaf: x if len(x) == 1 else x[series] for leaf, x in needed.items()})
