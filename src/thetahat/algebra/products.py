"""Weighted cross-products of two maps to the rows, of which a Hessian is made, and their transposes.

The second map is a design matrix. The first is another, or else each row's level. A product lies along one axis, with
an element for each column of the second and, within that, for each column or level of the first. Every node has the
same last arguments: the two maps, and for each a leaf along its columns or levels.
"""

from __future__ import annotations

import numpy as np

from thetahat.algebra.axes import AxisOp, split_factor, sums_by_level
from thetahat.algebra.expr import Expr, node
from thetahat.arrays import Array


def cross_product(op: AxisOp, weights: Expr, maps: tuple[Expr, ...], axis: str) -> Expr:
    """Apply one of this module's operations, with any scalar factor taken outside."""
    factor, rest = split_factor(weights)
    return factor * node(op, (rest, *maps), axis)


def _weighted(weights: Array, matrix: Array) -> Array:
    return np.asarray(np.atleast_3d(weights)[0, :, None] * matrix)


def _of_matrices(weights: Array, first: Array, second: Array, *_: Array) -> Array:
    sums = _weighted(weights, second) @ first.mT
    return np.asarray(sums.reshape(1, len(sums), -1))


def _by_level(weights: Array, index: Array, second: Array, levels: Array, _: Array) -> Array:
    sums = sums_by_level(_weighted(weights, second), index, levels.shape[2])
    return sums.reshape(1, len(sums), -1)


def _matrices_to_rows(cells: Array, first: Array, second: Array, *_: Array) -> Array:
    spread = cells.reshape(cells.shape[1], second.shape[1], -1) @ first
    return np.asarray(np.einsum("pkr,skr->spr", spread, second))


def _levels_to_rows(cells: Array, index: Array, second: Array, *_: Array) -> Array:
    spread = cells.reshape(cells.shape[1], second.shape[1], -1).take(index[0, 0], 2)
    return np.asarray(np.einsum("pkr,skr->spr", spread, second))


MATRICES_TO_ROWS = AxisOp("matrices to rows", _matrices_to_rows)
LEVELS_TO_ROWS = AxisOp("levels to rows", _levels_to_rows)
OF_MATRICES = AxisOp(
    "product of matrices",
    _of_matrices,
    pullback=lambda x, own, *maps: cross_product(MATRICES_TO_ROWS, x, maps, own.axis),
)
BY_LEVEL = AxisOp(
    "product by level", _by_level, pullback=lambda x, own, *maps: cross_product(LEVELS_TO_ROWS, x, maps, own.axis)
)
