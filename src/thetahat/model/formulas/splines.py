"""Natural cubic splines as random effects: a basis whose roughness penalty is the identity."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, each
from thetahat.kernel.compiled.procedure import Procedure


def quantile_knots(distinct: Array, count: int) -> Array:
    """Return knots at evenly spaced quantiles of some ascending values."""
    places = np.linspace(0, len(distinct) - 1, count)
    below = places.astype(int).clip(max=len(distinct) - 2)
    knots = distinct[below] + (places - below) * (distinct[below + 1] - distinct[below])
    return np.append(knots[:-1], distinct[-1])


def _positions(knots: Array, x: Array) -> tuple[Array, Array]:
    """Return where each piece begins among the ascending `x`, and how far along its piece each lies."""
    cuts, widths = np.concatenate([[0], x.searchsorted(knots), [len(x)]]), np.diff(knots)
    origins, widths = np.append(knots[0], knots), np.concatenate([widths[:1], widths, widths[-1:]])
    return cuts, (x - origins.repeat(np.diff(cuts))) / widths.repeat(np.diff(cuts))


def _pieces(knots: Array) -> Array:
    """Return the cubics of 1, of x, and of functions whose second derivatives are orthonormal."""
    h, count = np.diff(knots) / (knots[-1] - knots[0]), len(knots)
    penalty = np.diag((h[:-1] + h[1:]) / 3) + np.diag(h[1:-1] / 6, -1)
    second, slope, h = np.zeros((count, count)), np.zeros((count, count)), h[:, None]
    second[1:-1, 2:] = np.linalg.inv(np.linalg.cholesky(penalty)).T
    slope[0, 1], slope[1:] = 1, h * (second[:-1] + second[1:]) / 2
    slope, pieces = slope.cumsum(0), np.zeros((count + 1, 4, count))
    pieces[:, 1] = np.concatenate([slope[:1], slope]) * np.concatenate([h[:1], h, h[-1:]])
    pieces[1:-1, 2], pieces[1:-1, 3] = h**2 * second[:-1] / 2, h**2 * np.diff(second, axis=0) / 6
    pieces[2:, 0] = pieces[1:-1].sum(1).cumsum(0)
    pieces[:, 0, 0] = 1
    return pieces


def _root_moments(knots: Array, x: Array, weights: Array) -> Array:
    """Return for each piece a matrix R, such that RᵀR is the weighted sum of products of the powers up to 3."""
    cuts, along = _positions(knots, x)
    filled, moments, power = np.diff(cuts) > 0, np.zeros((len(knots) + 1, 7)), weights.copy()
    for p in range(7):
        moments[filled, p] = np.add.reduceat(power, cuts[:-1][filled])
        power *= along
    squares, axes = np.linalg.eigh(moments[:, np.add.outer(range(4), range(4))])
    # With fewer than four values in a piece, the rest is rounding, which a square root would magnify.
    return np.asarray(np.sqrt(np.where(squares > 1e-14 * squares[:, -1:], squares, 0))[:, :, None] * axes.mT)


@Procedure
def _cubics(found: Cells, pieces: Cells, places: Cells, along: Cells) -> None:
    for function in each(found.shape[0]):
        for i in each(along.shape[0]):
            terms, t = pieces[function, places[i]], along[i]
            found[function, i] = terms[0] + t * (terms[1] + t * (terms[2] + t * terms[3]))


@dataclass(frozen=True)
class Spline:
    """Functions that are cubic between the `knots` and straight beyond them.

    `pieces` has shape (knots + 1, powers, functions). `strengths` are the functions' weighted sums of squares.
    """

    knots: Array
    pieces: Array
    strengths: Array

    @classmethod
    def of(cls, knots: Array, x: Array, weights: Array) -> Spline:
        """Return the basis of Demmler and Reinsch (1975), smoothest first, without the straight lines.

        Its functions are equally rough, and orthogonal over the ascending `x` to each other and to any line. Their
        strengths add up to one.
        """
        pieces = _pieces(knots)
        rows = (_root_moments(knots, x, weights) @ pieces).reshape(-1, len(knots))
        factor = np.asarray(np.linalg.qr(rows, mode="r"))
        pieces = pieces[:, :, 2:] - pieces[:, :, :2] @ np.linalg.solve(factor[:2, :2], factor[:2, 2:])
        _, sizes, rotation = np.linalg.svd(factor[2:, 2:])
        pieces, sizes = pieces @ rotation.T / np.hypot.reduce(sizes), sizes / np.hypot.reduce(sizes)
        # Saved coefficients need the same signs from any LAPACK. No symmetry of the rows cancels such a sum.
        signs = np.where(np.exp(np.sin(np.arange(len(knots)) ** 2)) @ pieces[1:, 0] < 0, -1, 1)
        return cls(knots, pieces * signs, sizes**2)

    def at(self, x: Array, chosen: Array | slice = slice(None)) -> Array:
        """Return the functions at those `chosen` of some ascending values, with shape (functions, values)."""
        cuts, along = _positions(self.knots, x)
        places, along = np.arange(len(self.pieces), dtype=np.int64).repeat(np.diff(cuts))[chosen], along[chosen]
        found = np.empty((1, self.pieces.shape[2], len(along)))
        _cubics(found, np.ascontiguousarray(self.pieces.transpose(2, 0, 1))[None], places[None], along[None])
        return np.asarray(found[0])
