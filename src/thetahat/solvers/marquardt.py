"""Levenberg-Marquardt for a batch of problems, with Moré's (1978) scaling by the longest column seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array
from thetahat.solvers.triangle import RANK_TOLERANCE, scaled_svd, triangular_factor

Residuals = Callable[[Array, Array], tuple[Array, Array | Sequence[Array]]]
_APPROACHES = 12  # Steps before the safer method takes over; a good start needs only a few.
_ONLY = np.zeros(1, dtype=int)


@dataclass(frozen=True)
class Minimum:
    """Where each problem ended. `factor` is R of the Jacobian's QR, and `reachable` the predicted fall of a step."""

    point: Array
    sum_of_squares: Array
    factor: Array
    reachable: Array


def minimise_squares(
    residuals: Residuals,
    start: Array,
    *,
    iterations: int = 300,
    tolerance: float = 1e-9,
    enough: float = 0,
    quorum: int = 0,
) -> Minimum:
    """Minimise each problem's sum of squares from its row of `start`.

    `residuals(points, problems)` gives shapes (problems, rows) and, for the Jacobian, (problems, unknowns, rows).
    A problem ends when a full Gauss-Newton step would change its residuals by under `tolerance` of their length,
    when their sum of squares is `enough`, or when rounding leaves no step that lowers them. With a `quorum` all the
    starts belong to one problem, and end once that many have ended at the lowest sum that any has reached.
    """

    def factored(points: Array, problems: Array) -> tuple[Array, Array, Array]:
        values, jacobian = residuals(points, problems)
        factor = triangular_factor(jacobian, values)
        squares = np.square(factor[:, :, -1])
        return factor, np.where(np.isfinite(factor).all((1, 2)), squares.sum(1), np.inf), squares[:, :-1].sum(1)

    with np.errstate(all="ignore"):
        point, active = start.copy(), np.arange(len(start))
        factor, squares, reachable = factored(point, active)
        ended = Minimum(point.copy(), squares.copy(), factor[:, :-1, :-1].copy(), reachable.copy())
        norms, damping = np.zeros_like(point), np.zeros(len(point))
        stuck = squares == np.inf
        for remaining in reversed(range(iterations + 1)):
            done = stuck | (reachable <= tolerance**2 * squares) | (squares <= enough) | (not remaining)
            if np.count_nonzero(done):
                if quorum:
                    ended.sum_of_squares[active] = squares
                    agreeing = ended.sum_of_squares < (1 + 10 * tolerance**2) * ended.sum_of_squares.min()
                    agreeing[active] &= done
                    done |= np.count_nonzero(agreeing) >= quorum
                finished = active[done]
                ended.point[finished], ended.sum_of_squares[finished] = point[done], squares[done]
                ended.factor[finished], ended.reachable[finished] = factor[done, :-1, :-1], reachable[done]
                if done.all():
                    break
                active, point, factor, squares, reachable, norms, damping = (
                    each[~done] for each in (active, point, factor, squares, reachable, norms, damping)
                )
            norms = np.maximum(norms, np.hypot.reduce(factor[:, :-1, :-1], axis=1))
            left, singular, directions = scaled_svd(factor[:, :-1, :-1], norms)
            projected = (factor[:, None, :-1, -1] @ left)[:, 0] * (singular > RANK_TOLERANCE * singular[:, :1])
            shrink = singular / (singular**2 + damping[:, None] + 1e-300)
            trial = point - ((projected * shrink)[:, None] @ directions)[:, 0]
            expected = (np.square(projected) * (1 - (1 - singular * shrink) ** 2)).sum(1)
            new_factor, new_squares, new_reachable = factored(trial, active)
            gain = (squares - new_squares) / expected
            # Near the end the sum of squares is too coarse to judge a step, but the projected residual is not.
            faint = expected < 1e-10 * squares
            finer = faint & (new_reachable < 0.9 * reachable) & (new_squares < 1.001 * squares)
            better = np.where(faint, finer, gain > 1e-4)
            stuck = ~better & (faint | (trial == point).all(1) | (damping > 1e12))
            eased = damping * np.where(finer, 0.1, np.minimum(np.maximum(1 - (2 * gain - 1) ** 3, 0.1), 2))
            if better.all():
                point, factor, squares, reachable, damping = trial, new_factor, new_squares, new_reachable, eased
                continue
            point[better], factor[better] = trial[better], new_factor[better]
            squares[better], reachable[better] = new_squares[better], new_reachable[better]
            damping = np.where(better, eased, np.maximum(damping * 6, np.maximum(singular[:, -1] ** 2, 1e-12)))
    return ended


def approach(
    residuals: Callable[[Array, Array], tuple[Array, list[Array]]], start: Array, linear: Array, tolerance: float
) -> Array:
    """Improve the start of one long problem by Gauss-Newton steps on the normal equations, at a third of QR's cost.

    The first moves only the unknowns marked `linear`, whose wrong values would mislead the slopes of the others, and
    each point is judged as if those were at their best. They verify nothing: `minimise_squares` goes on from their end.
    """
    point, best, lowest, columns, solvable = start, start, np.inf, None, np.flatnonzero(linear)
    for count in range(_APPROACHES):
        values, jacobian = residuals(point, _ONLY)
        columns = np.concatenate([*jacobian, values[:, None]], axis=1, out=columns)
        products = columns[0, :-1] @ columns[0].T
        pull, squares = products[:, -1], values[0] @ values[0]
        first, linear_step = not count and linear.any(), np.zeros(len(pull))
        linear_step[solvable] = _solved(products[solvable[:, None], solvable], pull[solvable])
        step = linear_step if first else _solved(products[:, :-1], pull)
        if not first and 0 <= step @ pull < tolerance**2 * squares and squares < 1.01 * lowest:
            return point - step
        if not (left := squares - linear_step @ pull) < lowest * (1 + 1e-9):
            point = best + 0.3 * (point - best)
        else:
            best, lowest, point = point - linear_step, left, point - step
    return best


def _solved(matrix: Array, vector: Array) -> Array:
    try:
        return np.linalg.solve(matrix, vector)
    except np.linalg.LinAlgError:
        return np.full_like(vector, np.nan)
