"""Starts for a curve with heavy-tailed errors, where a few rows would draw least squares to another optimum."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.starts.candidates import Candidates, candidates_of
from thetahat.starts.curve import Curve

# In median residuals, which are 0.67 sd: a row is an outlier beyond 5.4 sd, and has half its weight at 2 sd.
_OUTLYING, _HALF_WEIGHT = 8, 3
# The middle of the target holds no outlier if no more than this share of the rows lies to each side.
_MOST_SPOILT = 0.2


def despite_outliers(curve: Curve) -> Candidates:
    """Return the candidates of least squares, and if there are outliers those of a search that weighs them down."""
    plain, (line,), values = candidates_of(curve), curve.squares.lines, curve.model.values
    target, weights = values[line.target], values[line.weight]

    def quantiles(x: Array, *shares: float) -> Array:
        return np.nanquantile(np.where(weights > 0, x, np.nan), shares, axis=2, keepdims=True)

    def misses(found: Candidates) -> tuple[Array, Array]:
        sizes = np.where(weights > 0, np.abs(evaluate(line.expr, values | found.pick(0)) - target), 0)
        return sizes, quantiles(sizes, 0.5)[0]

    (low, high), (sizes, usual) = quantiles(target, _MOST_SPOILT, 1 - _MOST_SPOILT), misses(plain)
    clipped = target.clip(2 * low - high, 2 * high - low)
    spoilt = (((clipped != target) & (weights > 0)) | (sizes > _OUTLYING * usual)).any(2, keepdims=True)
    if not spoilt.any():
        return plain
    sizes, rough = misses(candidates_of(curve.with_lines((line,), {line.target: clipped})))
    lighter = weights * np.nan_to_num(1 / (1 + (sizes / (_HALF_WEIGHT * rough)) ** 2))
    robust = candidates_of(curve.with_lines((line,), {line.weight: lighter}))
    leads, best = spoilt & (misses(robust)[1] < usual), plain.pick(0)
    joined = {
        each: [np.where(leads, x[:, :1], best[each]), plain.values[each], np.where(spoilt, x, best[each])]
        for each, x in robust.values.items()
    }
    return Candidates({each: np.concatenate(parts, 1) for each, parts in joined.items()})
