"""Which columns of a wide, sparse matrix depend on the others, in time that grows with its entries."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.solvers.triangle import RANK_TOLERANCE, scaled_svd, triangular_factor

# Added to the diagonal of the unit columns' products: well above the rounding error of their long sums.
_RIDGE = 1e-10
# Each pass shrinks a direction by its share of the ridge, so one that outlasts them has a singular value below 1e-5.
_PASSES = 12
# Normal equations keep only a digit or two along a direction whose singular value is below this.
_NULL = 1e-7
_TRACE = 1e-6  # A share of a direction that is taken for none.


def _orthonormal(columns: Array) -> tuple[Array, Array]:
    """Return independent rows that span these, with zeros for any that are lost, and each as a mix of unit columns."""
    if not len(columns):
        return columns, np.eye(0)
    factor = triangular_factor(columns[None])
    _, (singular,), (directions,) = scaled_svd(factor)
    kept = singular > RANK_TOLERANCE * singular[0]
    mixes = directions / np.where(kept, singular, 1)[:, None]
    norms = np.hypot.reduce(factor[0], axis=0)
    return (mixes * kept[:, None]) @ columns, mixes * np.where(norms > 0, norms, 1)


def dependent_columns(matrix: Any) -> Array:
    """Mark the columns of a sparse matrix that take part in a combination that is zero.

    Inverse iteration leaves of a random vector only its part in the null space. Its residuals come from the matrix
    itself, so the products, which are factored, need not be accurate.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    counts = np.diff((matrix := sparse.csc_array(matrix)).indptr)
    # The emptiest columns are eliminated first, which leaves little fill.
    thin, full = np.split(counts.argsort(stable=True), [np.count_nonzero(2 * counts <= matrix.shape[0])])
    codes, (dense, mixes) = matrix[:, thin], _orthonormal(matrix[:, full].toarray("F").T)
    norms = np.sqrt(codes.power(2).sum(0))
    codes.data = codes.data / np.where(norms > 0, norms, 1).repeat(counts[thin])
    border = codes.T @ dense.T
    # Columns with no row in common are orthonormal already, as those of a single factor are.
    are_apart = norms.all() and np.bincount(codes.indices[codes.data != 0], minlength=1).max() <= 1
    if are_apart and np.linalg.eigvalsh(dense @ dense.T - border.T @ border).min(initial=1) > _TRACE:
        return np.zeros(len(counts), bool)
    products = sparse.block_array(
        [[codes.T @ codes, border], [border.T, sparse.coo_array(dense @ dense.T)]], format="csc"
    )
    ridged = products + _RIDGE * sparse.eye_array(len(counts), format="csc")
    factor = splu(ridged, "NATURAL", 0, options={"SymmetricMode": True})
    vector, found = np.random.default_rng(0).uniform(1, 2, len(counts)), np.zeros(len(counts), bool)
    for _ in range(_PASSES):
        rows = codes @ vector[: len(thin)] + vector[len(thin) :] @ dense
        vector = vector - factor.solve(np.append(codes.T @ rows, dense @ rows))
        if np.abs(vector).max() < _TRACE:
            return found
    if np.linalg.norm(rows) < _NULL * np.linalg.norm(vector):
        shares = np.abs(np.append(vector[: len(thin)], vector[len(thin) :] @ mixes))
        found[np.append(thin, full)] = shares > _TRACE * min(shares.max(), np.abs(vector).max())
    return found
