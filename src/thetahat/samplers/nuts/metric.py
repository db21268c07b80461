"""The linear map that whitens the target, fitted to draws and their gradients.

It minimises the Fisher divergence from a standard normal (Seyboldt, Carlson and Carpenter, arXiv:2603.18845), which
is exact for a normal target however little the chains have moved. Unlike there, the rank is chosen by weighing the
steps that a direction saves against its cost, and directions found in few draws are measured on other draws.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Array

_MOST_DIRECTIONS = 256  # Bounds the time and memory of a fit.
_SMALLEST_STRETCH = 1.15  # A direction whose sd is within this factor of the rest cannot be told from noise.
_RIDGE = 1e-14  # Some tens of a double's rounding error, which keeps the matrices positive definite.


@dataclass(frozen=True)
class Metric:
    """A map that stretches whitened vectors along orthonormal `directions` (rank, dimension), then scales them.

    A coordinate whose scale is 0 is held where it is, by this metric and by those refitted from it.
    """

    scale: Array
    directions: Array
    stretches: Array

    @classmethod
    def diagonal(cls, scale: Array) -> Metric:
        return cls(scale, np.empty((0, len(scale))), np.empty(0))

    @classmethod
    def from_factor(cls, factor: Array, cost: float) -> Metric:
        """Return the metric for draws of `factor @ noise`."""
        scale = np.linalg.norm(factor, axis=1)
        directions, stretches, _ = np.linalg.svd(factor / scale[:, None])
        return _pruned(scale, directions.T, np.maximum(stretches, _RIDGE), cost)

    @property
    def kind(self) -> str:
        rank, dimension = self.directions.shape
        return "diagonal" if rank == 0 else "dense" if rank >= dimension - 1 else "low_rank"

    @property
    def widths(self) -> Array:
        """The sd of each coordinate under the normal distribution that this metric whitens."""
        return self.scale * np.sqrt(np.maximum(1 + (self.stretches**2 - 1) @ self.directions**2, _RIDGE))

    def mismatch(self, moves: Array, gradients: Array) -> float:
        """Return the spread of the whitened draws times that of their gradients, which is least when both are round."""

        def spread(rows: Array, stretches: Array) -> float:
            return float(np.linalg.norm(rows + (rows @ self.directions.T * (stretches - 1)) @ self.directions))

        whitened = moves / np.where(self.scale > 0, self.scale, np.inf)
        return spread(whitened, 1 / self.stretches) * spread(gradients * self.scale, self.stretches)

    def refitted(self, moves: Array, gradients: Array, reach: float, cost: float, correlate: bool) -> Metric:
        """Fit a new metric to centred rows, in order of time. No scale exceeds `reach` times the spread of the draws.

        That limit serves a density that ends at a support boundary, whose gradient tells nothing of its width.
        """
        if not (free := self.scale > 0).all():
            part = Metric.diagonal(self.scale[free]).refitted(
                moves[:, free], gradients[:, free], reach, cost, correlate
            )
            rows = np.zeros((1 + len(part.stretches), len(free)))
            rows[:, free] = np.vstack([part.scale, part.directions])
            return Metric(rows[0], rows[1:], part.stretches)
        scale = _widths(moves, gradients, reach, self.scale)
        if not correlate or len(scale) == 1:
            return Metric.diagonal(scale)
        moves, gradients = moves / scale, gradients * scale
        count, dimension = moves.shape
        cut = count if count >= 6 * dimension else 3 * count // 4
        directions = _principal_directions(moves[:cut], gradients[:cut])
        check = slice(cut % count, None)
        stretches = _widths(moves[check] @ directions.T, gradients[check] @ directions.T, np.inf, 1.0)
        return _pruned(scale, directions, np.minimum(stretches, reach * _spread(moves @ directions.T) + _RIDGE), cost)


def step_nanoseconds(dimension: int, cost: float, rank: Array | int = 0) -> Array | float:
    """Estimate the time of one leapfrog step. It is never measured, as the draws would then vary between runs."""
    return 80 + 3 * dimension + cost + rank * (15 + 0.3 * dimension)


def _pruned(scale: Array, directions: Array, stretches: Array, cost: float) -> Metric:
    """Keep the most extreme directions, as many as make an effective draw cheapest if a gradient visits `cost` rows."""
    dimension = len(scale)
    unseen = dimension - len(stretches)
    typical = 1.0 if unseen else np.sort(stretches)[dimension // 2]
    scale, stretches = scale * typical, stretches / typical
    extremity = np.abs(np.log(stretches))
    order, most = np.argsort(-extremity), int((extremity > np.log(_SMALLEST_STRETCH)).sum())
    # Steps per effective draw go as the 4-norm of widest / widths (Langmore and others, arXiv:1905.09813).
    rest = np.append(stretches[order], 1.0)[::-1]
    widest = np.maximum.accumulate(rest)[::-1]
    ranks = np.arange(len(rest))
    steps = widest * (np.cumsum(rest**-4)[::-1] - 1 + ranks + unseen) ** 0.25
    rank = int(np.argmin((steps * step_nanoseconds(dimension, cost, ranks))[: most + 1]))
    return Metric(scale, directions[order[:rank]], stretches[order[:rank]])


def _spread(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))


def _widths(moves: Array, gradients: Array, reach: float, otherwise: Array | float) -> Array:
    """Return each column's scale: the geometric mean of the draws' sd and the inverse of the gradients'."""
    spread = _spread(moves)
    widths = np.minimum(np.sqrt(spread / _spread(gradients)), reach * spread)
    return np.where((widths > 0) & (widths < np.inf), widths, otherwise)


def _principal_directions(moves: Array, gradients: Array) -> Array:
    """Return the eigenvectors, as rows, of the S with S·cov(gradients)·S = cov(moves), where the draws can tell."""
    count, dimension = moves.shape
    basis = None
    if count < dimension + 8:
        # A draw and its gradient cancel where the target is already white, so their sums span the rest.
        residuals = moves + gradients
        sizes, vectors = np.linalg.eigh(residuals @ residuals.T)
        largest = np.flatnonzero(sizes > max(0.5 * count, 1e-12 * sizes[-1]))[::-1][: min(count // 2, _MOST_DIRECTIONS)]
        basis = np.linalg.qr(residuals.T @ vectors[:, largest])[0]
        if not len(largest):
            return basis.T
        moves, gradients = moves @ basis, gradients @ basis
    # With cov(gradients) = L·L', the solution is L'⁻¹·sqrt(L'·cov(moves)·L)·L⁻¹.
    covariance = gradients.T @ gradients
    covariance.flat[:: len(covariance) + 1] += _RIDGE * (covariance.trace() + count)
    lower = np.linalg.cholesky(covariance)
    mixed = moves @ lower
    sizes, vectors = np.linalg.eigh(mixed.T @ mixed)
    root = np.linalg.solve(lower.T, vectors * np.abs(sizes) ** 0.25)
    directions = np.linalg.eigh(root @ root.T)[1]
    return (directions if basis is None else basis @ directions).T
