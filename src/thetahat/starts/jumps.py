"""Moves that a curve's form suggests from its best fit so far, to basins that random starts seldom reach."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, ONE, SYMBOL, Expr, Values, leaves, ordered
from thetahat.algebra.functions import cos, sin
from thetahat.arrays import Array
from thetahat.model.jacobian import linear_in
from thetahat.optimize.moves import winners
from thetahat.starts.sites import SWITCHES
from thetahat.target.base import Target

_CLOSE = 0.05  # Rows at irregular times show a wave whose half cycle is as short as this quantile of their gaps.
_MOST_FREQUENCIES = 16384  # Quarter cycles, each of which costs one evaluation.
_FOLLOWED = 3  # A judgement: the highest points of a scan that are followed.


@lru_cache(maxsize=512)
def _switch(exprs: tuple[Expr, ...], unknown: Expr) -> Expr | None:
    """Return what changes sign at a breakpoint, as the x - t of max(x - t, 0), if the unknown alone places it."""
    for part in ordered(exprs):
        if part.op in (*SWITCHES, ops.absolute) and part.axis:
            gap = part.args[0] if part.op is ops.absolute else part.args[0] - part.args[1]
            if leaves([gap], SYMBOL) == [unknown] and linear_in(gap, [unknown]):
                return gap
    return None


def _is_shift(angle: Expr, unknown: Expr) -> bool:
    return not leaves([derivative(angle, unknown)], DATA) or not derivative(angle, unknown).axis


@lru_cache(maxsize=512)
def _angle(exprs: tuple[Expr, ...], unknown: Expr) -> Expr | None:
    waves = (part.args[0] for part in ordered(exprs) if part.op in (sin, cos) and part.axis)
    return next((each for each in waves if unknown in leaves([each], SYMBOL) and not _is_shift(each, unknown)), None)


@lru_cache(maxsize=512)
def is_phase(exprs: tuple[Expr, ...], unknown: Expr) -> bool:
    """Whether the unknown is only ever added to an angle."""
    waves = {p for p in ordered(exprs) if p.op in (sin, cos) and derivative(p.args[0], unknown) in (ONE, -ONE)}
    return bool(waves) and unknown not in ordered(exprs, stop=waves.__contains__)


def in_angle(exprs: tuple[Expr, ...], unknown: Expr) -> list[Expr]:
    """Return the other parameters of the angle in which this one is a frequency."""
    return [each for each in leaves([_angle(exprs, unknown) or ONE], SYMBOL) if each is not unknown]


def is_scanned(exprs: tuple[Expr, ...], unknown: Expr) -> bool:
    return bool(_switch(exprs, unknown) or _angle(exprs, unknown))


def scan_of(exprs: tuple[Expr, ...], unknown: Expr, values: Values) -> Array:
    """Return a value in each basin of a breakpoint or a frequency, in order. `values` holds one series and point.

    A breakpoint has a basin between each two rows, and a wave one for each half cycle across the data.
    """
    if gap := _switch(exprs, unknown):
        offset, slope = evaluate_all(
            (gap, derivative(gap, unknown)), {**values, unknown: np.zeros_like(values[unknown])}
        )
        places = np.unique(-offset / slope)
        return np.asarray(places[1:] + places[:-1]) / 2
    phases = evaluate(
        _angle(exprs, unknown) or ONE, {**values, unknown: np.ones_like(values[unknown]) * [[1.0], [2.0]]}
    )[0]
    once, twice = np.ptp(phases, axis=1)
    if not np.isclose(abs(degree := np.log2(twice / once)), 1):
        return np.empty(0)
    cycles = np.arange(1, min(2 * once / np.quantile(np.diff(np.unique(phases[0])), _CLOSE), _MOST_FREQUENCIES) + 1) / 4
    return np.asarray((2 * np.pi * cycles / once) ** np.round(degree))


def scanned(target: Target, bases: Array, place: int, scan: Array) -> Array:
    """Return the highest local maxima along a scan of one coordinate, over several points of one series."""
    points = bases[:, None].repeat(max(len(scan), 1), 1)
    points[:, :, place] = scan if len(scan) else points[:, :, place]
    heights = target.log_density(points.reshape(1, -1, points.shape[2])).reshape(len(bases), -1)
    best, ridge = heights.argmax(0), np.pad(heights.max(0), 1, constant_values=-np.inf)
    peaks = np.where((ridge[1:-1] >= ridge[:-2]) & (ridge[1:-1] > ridge[2:]), ridge[1:-1], -np.inf)
    chosen = np.resize(np.argsort(-peaks, stable=True), _FOLLOWED)
    return np.asarray(points[best[chosen], chosen])


def splits(points: Array, terms: list[list[int]]) -> Iterator[Array]:
    """Yield starts that split one term in two, since it may be doing the work of both, as a broad hump over a pair.

    One unknown parts by a share of another, as a position does by a width, and that other shrinks.
    """
    for moved, kept in permutations(terms, 2):
        if len(moved) == len(kept) <= 3 and set(moved).isdisjoint(kept):
            for parting, measure in permutations(range(len(kept)), 2) if len(kept) > 1 else [(0, 0)]:
                split = points.copy()
                for places, side in ((moved, -0.4), (kept, 0.4)):
                    split[:, places] = points[:, kept]
                    split[:, places[measure]] *= 0.6 if measure != parting else 1
                    split[:, places[parting]] += side * points[:, kept[measure]]
                yield split[:, None]


def replacements(target: Target, points: Array, terms: list[list[int]], drawn: Array) -> Array:
    """Return, for each term, the best of the `drawn` places for it beside the others."""
    own = np.zeros((len(terms), 1, points.shape[1]), dtype=bool)
    for mask, term in zip(own, terms, strict=True):
        mask[0, term] = True
    return winners(target, np.where(own, drawn[:, None], points[:, None, None]))
