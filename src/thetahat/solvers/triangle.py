"""Linear least squares by QR, which keeps the digits that the normal equations lose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.arrays import Array

# A tall matrix is factored in blocks of about this many numbers, which stay in cache and need no full copy.
_BLOCK = 2**16
# From this many rows Cholesky's factor is much the faster. Up to this condition number it keeps eleven digits.
_TALL, _WELL_CONDITIONED = 2000, 300
_WIDE = 24
# A thousand times a double's precision: with unit columns, a smaller share of the largest singular value is rounding.
RANK_TOLERANCE = 2e-13


@dataclass(frozen=True)
class Indicators:
    """The `width` columns of one series, where each row is zero but for its weight in the column that its code names.

    `triangular_factor` takes them as they are. To anything else they are a dense array.
    """

    codes: Array
    weights: Array
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.width, len(self.codes)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        dense = np.zeros(self.shape, dtype)
        dense[0, self.codes, np.arange(len(self.codes))] = self.weights
        return dense

    def __getitem__(self, index: tuple[slice, slice, Any]) -> "Indicators":
        return Indicators(self.codes[index[2]], self.weights[index[2]], self.width)

    def __mul__(self, by_row: Array) -> "Indicators":
        return Indicators(self.codes, self.weights * by_row.ravel(), self.width)


def _absorbing(parts: list[Any], place: int) -> Array:
    """Return R when one part is indicators, which are orthogonal already and so are projected out level by level."""
    own, rest = (
        parts[place],
        np.concatenate([np.empty((1, 0, parts[0].shape[2])), *parts[:place], *parts[place + 1 :]], 1),
    )
    norms = np.sqrt(np.bincount(own.codes, own.weights**2, own.width))
    unit = own.weights / np.where(norms > 0, norms, 1)[own.codes]
    factor = np.diag(np.append(norms, np.zeros(rest.shape[1])))
    for k, column in enumerate(rest[0], own.width):
        factor[: own.width, k] = np.bincount(own.codes, unit * column, own.width)
        column -= unit * factor[own.codes, k]
    if rest.size:
        factor[own.width :, own.width :] = triangular_factor(rest)[0]
    before = sum(part.shape[1] for part in parts[:place])
    return triangular_factor([np.insert(factor[:, own.width :], [before], factor[:, : own.width], axis=1).T[None]])


def triangular_factor(columns: Array | Sequence[Array], last: Array | None = None) -> Array:
    """Return R of the QR of `columns`, one or several of shape (series, columns, rows), with `last` beside them.

    R is square, and NaN for a series that is not finite.
    """
    parts = [*([columns] if isinstance(columns, np.ndarray) else columns), *([] if last is None else [last[:, None]])]
    series, width = max(part.shape[0] for part in parts), sum(part.shape[1] for part in parts)
    if series == 1 and (coded := [k for k, part in enumerate(parts) if isinstance(part, Indicators)]):
        return _absorbing(parts, max(coded, key=lambda k: parts[k].shape[1]))
    if series == 1 and parts[0].shape[2] >= _TALL and (factor := _by_cholesky(parts, width)) is not None:
        return factor
    factor = np.zeros((series, width, width))
    for block in _blocks(parts, series, width, width):
        block[:, :, :width] = factor.swapaxes(1, 2)
        # The mode "r" spends longer on making its mask than a small matrix takes to factor.
        factor = np.linalg.qr(block.swapaxes(1, 2), mode="raw")[0][:, :, :width].swapaxes(1, 2) * _upper(width)
    return factor


@lru_cache(maxsize=16)
def _upper(width: int) -> Array:
    return np.tri(width, dtype=bool).T


def _blocks(parts: list[Array], series: int, width: int, margin: int) -> Iterator[Array]:
    """Yield stretches of the rows, with room for `margin` more before them."""
    rows, step = parts[0].shape[2], max(_BLOCK // width, 8 * width)
    for first in range(0, rows, step):
        block, place = np.empty((series, width, margin + min(step, rows - first))), 0
        for part in parts:
            block[:, place : (place := place + part.shape[1]), margin:] = part[:, :, first : first + step]
        yield block


def _by_cholesky(parts: list[Array], width: int) -> Array | None:
    with np.errstate(all="ignore"):
        products = np.zeros((width, width))
        for (block,) in _blocks(parts, 1, width, 0):
            # BLAS's routine for a matrix times itself is several times slower than this on few columns.
            products[:-1] += block[:-1] @ block.T if width < _WIDE else (block @ block.T)[:-1]
            products[-1, -1] += block[-1] @ block[-1]
        products[-1] = products[:, -1]
        norms = np.sqrt(products.diagonal())
        cosines = products / norms / norms[:, None]
    if not (np.isfinite(cosines).all() and norms.min() > 1e-140):
        return None
    squares = np.linalg.eigvalsh(cosines)
    return (np.linalg.cholesky(cosines).T * norms)[None] if squares[0] * _WELL_CONDITIONED**2 > squares[-1] else None


def scaled_svd(factor: Array) -> tuple[Array, Array, Array]:
    """Return U, the singular values, and the directions as rows, once the columns are scaled to unit length.

    The directions are scaled back, so that `factor @ directions[k]` is `singular[k] * U[:, k]`.
    """
    factor = np.where(np.isfinite(factor), factor, 0)
    norms = np.hypot.reduce(factor, axis=1)
    norms = np.where(norms > 1e-300, norms, 1.0)[:, None]
    left, singular, right = np.linalg.svd(factor / norms)
    return left, singular, right / norms


def inverse_of(factor: Array) -> tuple[Array, Array]:
    """Return the inverse of each triangular factor, and whether its columns are independent but for rounding."""
    norms, size = np.hypot.reduce(factor, axis=1), factor.shape[1]
    usable = np.isfinite(norms).all(1) & factor.diagonal(0, 1, 2).all(1)
    inverse = np.linalg.inv(factor if usable.all() else np.where(usable[:, None, None], factor, _upper(size)))
    return inverse, usable & (np.abs(inverse * norms[:, :, None]).max((1, 2)) < 1 / RANK_TOLERANCE)


def axes_of(covariances: Array) -> Array:
    """Return rows that are independent steps of one standard error. Parameters with no variance are held still."""
    known = np.nan_to_num(covariances, posinf=0, neginf=0)
    se = np.sqrt(np.abs(np.diagonal(known, axis1=1, axis2=2)))[:, None]
    unit = np.where(se > 0, se, 1)
    variances, rotation = np.linalg.eigh(known / unit / unit.swapaxes(1, 2))
    return np.sqrt(variances.clip(0))[:, :, None] * rotation.swapaxes(1, 2) * se


def solve_linear(columns: Array | Sequence[Array], target: Array) -> tuple[Array, Array]:
    """Return the coefficients that bring the columns nearest to the target, and the sum of squares that is left."""
    factor = triangular_factor(columns, target)
    square, pulled, finite = factor[:, :-1, :-1], factor[:, :-1, -1:], np.isfinite(factor).all((1, 2))
    # With columns of unit length, the least singular value is over half the determinant.
    plain = np.abs((square.diagonal(0, 1, 2) / (np.hypot.reduce(square, axis=1) + 1e-290)).prod(1)) > 1e-10
    coefficients = np.linalg.solve(np.where(plain[:, None, None], square, _upper(square.shape[1])), pulled)[:, :, 0]
    remaining = np.where(finite, factor[:, -1, -1] ** 2, np.inf)
    if (weak := np.flatnonzero(finite & ~plain)).size:
        left, singular, directions = scaled_svd(square[weak])
        projected, kept = (pulled[weak].swapaxes(1, 2) @ left)[:, 0], singular > RANK_TOLERANCE * singular[:, :1]
        coefficients[weak] = ((projected / np.where(kept, singular, np.inf))[:, None] @ directions)[:, 0]
        remaining[weak] += np.where(kept, 0, projected**2).sum(1)
    return coefficients, remaining
