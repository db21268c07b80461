"""Search a curve's nonlinear parameters, with the linear ones solved for at each try (Golub and Pereyra 1973)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from thetahat.algebra.axes import GATHER, MATVEC, AxisOp
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import SYMBOL, Expr, Values, leaves, ordered
from thetahat.algebra.identity import is_invariant
from thetahat.arrays import Array, spans
from thetahat.families.base import Law
from thetahat.model.jacobian import direction_of, linear_in, value_and_slopes
from thetahat.model.structure.domains import Domain
from thetahat.solvers.lattice import unit_points
from thetahat.solvers.marquardt import minimise_squares
from thetahat.solvers.triangle import solve_linear, triangular_factor
from thetahat.starts.trials import CurveTrials, is_phase, keeps_sign, quantiles, trials_for

_KEPT, _UNREFINED = 6, 3  # Judgements: each start that is kept costs a local optimisation of the full model.
# A search reads at most this many rows, which trades narrow features for time, and tries this many cells at once.
_ROWS, _CELLS = 600, 2**17
_SCAN = 96  # Trials for one unknown; more find narrower optima, and take longer.
_ROUNDS, PRECISION = 4, 1e-3  # The search need only find the basin, which the fit itself then finishes.
# Shares of a sum of squares: within the first two fits are as good, and within the second they are one optimum.
_AS_GOOD, _TIE = 2e-3, 1e-5


def of_series(values: Values, i: int) -> dict[Expr, Array]:
    """Return the values of one series of a batch."""
    return {leaf: x[i : i + 1] if len(x) > 1 else x for leaf, x in values.items()}


def unpack(points: Array, like: Mapping[Expr, Array], unknowns: Sequence[Expr]) -> dict[Expr, Array]:
    parts = spans(like[each].shape[2] for each in unknowns)
    return {each: points[:, None, part] for each, part in zip(unknowns, parts, strict=True)}


@dataclass(frozen=True)
class Curve:
    """A least-squares problem: bring `expr` near `target`, of shape (series, rows), from the `neutral` values."""

    expr: Expr
    target: Array
    values: Values
    neutral: dict[Expr, Array]
    weights: Array | None

    @cached_property
    def linear(self) -> list[Expr]:
        return linear_in(self.expr, list(self.neutral))

    @cached_property
    def searched(self) -> list[Expr]:
        return [each for each in self.neutral if each not in self.linear]

    @cached_property
    def widths(self) -> list[int]:
        return [self.neutral[each].shape[2] for each in self.searched]

    def one_series(self, i: int) -> Curve:
        """Return that series, and of many rows an irregular sample, in which no frequency has an alias."""
        rows, parts = self.target.shape[1], ordered([self.expr])
        apart = all(not isinstance(part.op, AxisOp) or part.op in (GATHER, MATVEC) for part in parts)
        chosen = np.sort(np.random.default_rng(0).choice(rows, _ROWS, False)) if rows > _ROWS and apart else slice(None)

        def one(x: Array, along_rows: bool = True) -> Array:
            x = x[i : i + 1] if len(x) > 1 else x
            return x[..., chosen] if along_rows and x.shape[-1] == rows else x

        values = {leaf: one(x, leaf.axis == self.expr.axis) for leaf, x in self.values.items()}
        weights = None if self.weights is None else one(self.weights)
        return Curve(self.expr, one(self.target), values, self.neutral, weights)

    def residuals(self, at: Mapping[Expr, Array], moving: list[Expr]) -> tuple[Array, list[Array]]:
        value, slopes = value_and_slopes(self.expr, moving, {**self.values, **at})
        if self.weights is None:
            return value - self.target, slopes
        return (value - self.target) * self.weights, [part * self.weights[:, None] for part in slopes]

    def solved(self, at: Mapping[Expr, Array]) -> tuple[dict[Expr, Array], Array]:
        """Return the best values of the linear parameters given the others, and the sum of squares that they leave."""
        residual, slopes = self.residuals({**at, **{each: 0 * self.neutral[each] for each in self.linear}}, self.linear)
        if not self.linear:
            squares = np.square(residual).sum(1)
            return dict(at), np.where(squares < np.inf, squares, np.inf)
        coefficients, squares = solve_linear(slopes, -residual)
        return {**at, **unpack(coefficients, self.neutral, self.linear)}, squares

    def at(self, points: Array) -> dict[Expr, Array]:
        """Spread `points`, with one number for each searched unknown, over all the elements of each."""
        return {each: points[:, i, None, None] + 0 * self.neutral[each] for i, each in enumerate(self.searched)}

    def best_of(self, points: Array, count: int) -> Array:
        """Return the best few points, as vectors of all the searched elements."""
        step = max(_CELLS // self.target.shape[1], 1)
        squares = np.concatenate([self.solved(self.at(points[i : i + step]))[1] for i in range(0, len(points), step)])
        best = points[np.argsort(squares, kind="stable")[:count]]
        return np.repeat(best, self.widths, axis=1)

    def refined(self, points: Array, quorum: int) -> tuple[Array, Array]:
        """Run Levenberg-Marquardt in the searched unknowns alone, with Kaufman's (1975) Jacobian.

        Those that must keep their sign move on a scale that never reaches zero, as most plain steps would cross it.
        """
        searched, skipped = self.searched, sum(self.neutral[each].shape[2] for each in self.linear)
        one_signed = np.repeat([keeps_sign(self.expr, s) for s in searched], self.widths)

        def after(steps: Array, starts: Array) -> Array:
            return np.where(one_signed, starts * np.exp(np.arcsinh(steps)), steps)

        def projected(steps: Array, active: Array) -> tuple[Array, Array]:
            at = unpack(moved := after(steps, points[active]), self.neutral, searched)
            residual, slopes = self.residuals(self.solved(at)[0] if skipped else at, [*self.linear, *searched])
            factor = triangular_factor(slopes, residual)
            # Columns that rounding cannot tell apart leave part of the residual in the rows that are dropped.
            factor[:, -1, -1] = np.hypot(factor[:, -1, -1], np.hypot.reduce(factor[:, :skipped, -1], axis=1, initial=0))
            stretch = np.where(one_signed, moved / np.hypot(1, steps), 1)
            return factor[:, skipped:, -1], factor[:, skipped:, skipped:-1].mT * stretch[:, :, None]

        solution = minimise_squares(projected, points * ~one_signed, iterations=25, tolerance=PRECISION, quorum=quorum)
        squares, reachable, best = solution.sum_of_squares, solution.reachable, solution.sum_of_squares.min()
        # One that was stopped on its last steps to the best is no optimum of its own.
        arriving = np.abs(squares - reachable - best) < np.minimum(reachable / 2, _AS_GOOD * squares)
        return after(solution.point, points), np.where(arriving, squares.clip(0, (1 + _TIE / 2) * best), squares)


def search(
    curve: Curve, priors: Mapping[Expr, Law], domains: Mapping[Expr, Domain], equivalents: bool = False
) -> dict[Expr, Array]:
    """Return the best few optima of one series, or with `equivalents` only the best and one that fits as well.

    From the best of an even spread, each round redraws one or two unknowns at a time. A round ends once half of its
    starts have arrived at one optimum, and no other has passed it.
    """
    searched, widths = curve.searched, curve.widths
    ones = {**curve.values, **{each: np.ones_like(x) for each, x in curve.neutral.items()}}
    trials = [trials_for(curve.expr, s, ones, curve.target, domains[s], priors.get(s)) for s in searched]
    lower, upper = np.repeat([(domains[each].lower, domains[each].upper) for each in searched], widths, axis=0).T
    free = [each not in priors and domains[each] == Domain() for each in searched]
    unsigned = np.repeat([is_invariant([curve.expr], {each: -each}) for each in searched], widths) & (lower == 0)
    phases = np.repeat(np.logical_and(free, [is_phase(curve.expr, each) for each in searched]), widths)

    def refined(starts: Array, quorum: int) -> tuple[Array, Array]:
        points, squares = curve.refined(starts, len(starts) if equivalents else quorum)
        points = np.where(unsigned, np.abs(points), points)
        # A leap of many cycles leaves a phase with few digits, and its rounding would pass for a better fit.
        wound, outside = phases & (np.abs(points) > np.pi), ((points <= lower) | (points >= upper)).any(1)
        if (changed := outside | wound.any(1)).any():
            points = np.where(outside[:, None], starts, np.where(wound, (points + np.pi) % (2 * np.pi) - np.pi, points))
            squares[changed] = curve.solved(unpack(points[changed], curve.neutral, searched))[1]
        return points, squares

    size, terms = len(searched), _terms(curve)
    spread = _redrawn(np.zeros(size), range(size), trials, min(_SCAN * 3 ** (size - 1), 1024))
    scanned = curve.best_of(spread, 48 if equivalents else min(6 * size, 24))
    # The first to end below all others leads the first round, in which the rest go on beside its own starts.
    points, squares = refined(scanned, int(size > 1))
    moves = sorted({*combinations(range(size), 1), *(pair for term in terms for pair in combinations(term, 2))})
    for turn in range(_ROUNDS * (size > 1)):
        leader = np.array([x.mean() for x in unpack(points[[squares.argmin()]], curve.neutral, searched).values()])
        starts = [curve.best_of(_redrawn(leader, move, trials, _SCAN * len(move)), len(move)) for move in moves]
        # A sign is hard to change by small steps, and seldom looks good before the others have followed.
        leaps = [*(leader * (1 - 2 * np.eye(size))), *_splits(leader, terms)]
        ended = len(points) * (turn > 0)
        pool = np.concatenate([points[ended:], *starts, np.repeat(leaps, widths, axis=1)])
        before, (new_points, new_squares) = squares.min(), refined(pool, len(pool) // 2)
        points, squares = np.concatenate([points[:ended], new_points]), np.concatenate([squares[:ended], new_squares])
        if not squares.min() < (1 - 1e-3) * before:
            break
    laws = [priors.get(each) for each, width in zip(searched, widths, strict=True) for _ in range(width)]
    kept = _ranked(points, squares, laws)
    points = points[[kept[0], *equivalent_of(points, squares, kept[0])] if equivalents else kept]
    if size > 1 and not equivalents:
        # Outliers can draw every least square to a step or a spike, which is no start for another likelihood.
        points = np.concatenate([points, scanned[:_UNREFINED]])
    return curve.solved(unpack(points, curve.neutral, searched))[0]


def _redrawn(point: Array, moved: Sequence[int], trials: list[CurveTrials], count: int) -> Array:
    """Return copies of the point with new values at the moved places. A lone frequency or knot tries all its own."""
    unit = unit_points(count, 2 * len(moved))
    columns = [trials[i].at(unit[:, 2 * k], unit[:, 2 * k + 1]) for k, i in enumerate(moved)]
    if len(moved) == 1 and (periodic := trials[moved[0]].periodic) is not None:
        columns = [np.concatenate([periodic, columns[0]]) if trials[moved[0]].prior else periodic]
    if len(moved) == 1:
        columns = [np.concatenate([trials[moved[0]].knots, columns[0]])]
    points = np.tile(point, (len(columns[0]), 1))
    points[:, list(moved)] = np.transpose(columns)
    return points


def _terms(curve: Curve) -> list[list[int]]:
    """List, for each linear unknown, the places of the searched ones that it multiplies."""
    slopes = (derivative(curve.expr, each, direction_of(each)) for each in curve.linear)
    places = {each: i for i, each in enumerate(curve.searched)}
    terms = dict.fromkeys(tuple(places[s] for s in leaves([slope], SYMBOL) if s in places) for slope in slopes)
    return [list(term) for term in terms if term] or [list(range(len(curve.searched)))]


def _splits(point: Array, terms: list[list[int]]) -> Iterator[Array]:
    """Yield starts that split one term in two, since it may be doing the work of both, as a broad hump over a pair.

    One unknown parts by a share of another, as a position does by a width, and that other shrinks.
    """
    for moved, kept in permutations(terms, 2):
        if len(moved) == len(kept) and set(moved).isdisjoint(kept):
            for parting, measure in permutations(range(len(kept)), 2) if len(kept) > 1 else [(0, 0)]:
                halves, split = np.tile(point[kept], (2, 1)), point.copy()
                halves[:, measure] *= 0.6 if measure != parting else 1
                halves[:, parting] += np.array([-0.4, 0.4]) * point[kept[measure]]
                split[moved], split[kept] = halves
                yield split


def equivalent_of(points: Array, squares: Array, best: int, near: Array | float = 0) -> list[int]:
    """Return the index of one distant point that fits as well as the best, if any. Group effects may separate them."""
    far = (np.abs(points - points[best]) > np.abs(points + points[best]) / 4 + near).any(1)
    return np.flatnonzero(far & (squares < (1 + _AS_GOOD) * squares[best]))[:1].tolist()


def _ranked(points: Array, squares: Array, priors: list[Law | None]) -> list[int]:
    """Return the indices of distinct optima, the best first, but any that the priors allow before the others."""
    unlikely = np.zeros(len(points), dtype=bool)
    for column, prior in zip(points.T, priors, strict=True):
        if prior is not None:
            first, last = quantiles(prior, np.array([1e-9, 1 - 1e-9]))
            unlikely |= (column < first) | (column > last)
    first, *others = np.lexsort((squares, unlikely)).tolist()
    kept, best = [first], int(squares.argmin())
    for i in others:
        if len(kept) < _KEPT and (1 + _TIE) * squares[kept[-1]] < squares[i] < np.inf:
            kept.append(i)
    return kept + [best] * bool(unlikely[best] and best not in kept)
