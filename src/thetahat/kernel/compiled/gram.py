"""The weighted cross-products XᵀWX of a tall design, in one pass over it.

BLAS would need a weighted copy, and on a few dozen columns spends as long packing its operands as multiplying them.
"""

from __future__ import annotations

import operator
from itertools import product

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.compiled.cells import Cells, allocate, each, vectors
from thetahat.kernel.compiled.code import REAL, Value, Variable, lesser
from thetahat.kernel.compiled.data import REGISTER
from thetahat.kernel.compiled.procedure import Procedure

# A tile of sums and its operands fill sixteen registers, and the weighted rows of a tile stay in the first cache.
_TILE, _ROWS = (4, 3), 512


@Procedure
def _add_lower_triangle(design: Cells, weights: Cells, blocks: Value, sums: Cells) -> None:
    """Add up whole blocks of rows. A tile that overhangs repeats the last column, into the margin of `sums`."""
    code, width = blocks.code, design.shape[0]
    weighted, rows = [allocate(code, _ROWS) for _ in range(_TILE[0])], code.integer(_ROWS)
    for first in each(blocks * _ROWS, _ROWS):
        for i in each(width, _TILE[0]):
            for lanes in vectors(rows, REGISTER, masked=False):
                for a, own in enumerate(weighted):
                    own[lanes] = design[lesser(i + a, width - 1), lanes + first] * weights[lanes + first]
            for j in each(lesser(i + _TILE[0], width), _TILE[1]):
                others = [design[lesser(j + b, width - 1)] + first for b in range(_TILE[1])]
                tile = {place: Variable(code.literal(0, REAL, REGISTER)) for place in product(*map(range, _TILE))}
                for lanes in vectors(rows, REGISTER, masked=False):
                    left, right = ([x[lanes] for x in side] for side in (weighted, others))
                    for (a, b), total in tile.items():
                        total.set(code.intrinsic("fmuladd", left[a], right[b], total.get()))
                for (a, b), total in tile.items():
                    sums[i + a, j + b] += code.fold(total.get(), operator.add)


def _with_contiguous_rows(x: Array) -> Array:
    return x if x.dtype == float and x.strides[-1] == x.itemsize else np.ascontiguousarray(x, float)


def weighted_gram(design: Array, weights: Array) -> Array:
    """Return XᵀWX for each series, from shapes (series or 1, columns, rows) and (series or 1, 1, rows)."""
    _, width, rows = design.shape
    blocks, size = rows // _ROWS, width + max(_TILE)
    sums = np.zeros((max(len(design), len(weights)), size, size))
    _add_lower_triangle(*map(_with_contiguous_rows, (design, weights[:, 0])), blocks, sums)
    lower, rest = np.tril(sums[:, :width, :width]), slice(blocks * _ROWS, None)
    return lower + np.tril(lower, -1).mT + (design[..., rest] * weights[..., rest]) @ design[..., rest].mT
