"""Starts for a curve with heavy-tailed errors, where a few rows would draw least squares to another optimum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.starts.search import Curve

Candidates = dict[Expr, Array]

# In median residuals, which are 0.67 sd: a row is an outlier beyond 5.4 sd, and has half its weight at 2 sd.
_OUTLYING, _HALF_WEIGHT = 8, 3
# The middle of the target holds no outlier if no more than this share of the rows lies to each side.
_MOST_SPOILT = 0.2


def despite_outliers(search: Callable[[Curve], Candidates], curve: Curve) -> Candidates:
    """Return the candidates of least squares, and if there are outliers those of a search that weighs them down."""
    plain = search(curve)
    weights = np.ones_like(curve.target) if curve.weights is None else curve.weights
    counted = weights[0] > 0
    low, high = np.quantile(curve.target[0, counted], [_MOST_SPOILT, 1 - _MOST_SPOILT])
    clipped = curve.target.clip(2 * low - high, 2 * high - low)

    def misses(found: Candidates) -> tuple[Array, float]:
        sizes = np.abs(replace(curve, weights=None).residuals({each: x[:1] for each, x in found.items()}, [])[0])
        return sizes, float(np.median(sizes[0, counted]))

    sizes, usual = misses(plain)
    if (clipped == curve.target)[0, counted].all() and not sizes[0, counted].max() > _OUTLYING * usual:
        return plain
    sizes, rough = misses(search(replace(curve, target=clipped)))
    if not 0 < rough < np.inf:
        return plain
    robust = search(replace(curve, weights=weights * np.nan_to_num(1 / (1 + (sizes / (_HALF_WEIGHT * rough)) ** 2))))
    first, second = (robust, plain) if misses(robust)[1] < usual else (plain, robust)
    return {each: np.concatenate([first[each], second[each]]) for each in plain}
