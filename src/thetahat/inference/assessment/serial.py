"""The autocorrelation of residuals along the rows, and the statistic of Ljung and Box (1978)."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.dynamics.neighbours import rows_beside
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.dynamic.description import ORDER


def _in_order(model: Model) -> tuple[Array, Array]:
    """Return the rows by series and time, and how many come before each with no gap. Plain rows are one series."""
    if ORDER not in model.values:
        return np.arange(model.rows), np.arange(model.rows)
    order = model.values[ORDER][0, 0]
    return order, model.values[rows_beside(1, ROWS)][0, 0, order]


def usual_lags(model: Model) -> int:
    """Return 10 log10(n), as R's `acf` takes, but at most a quarter of the longest series."""
    return min(int(10 * np.log10(model.rows)), int(_in_order(model)[1].max() + 1) // 4)


def autocorrelations(model: Model, residuals: Array, counted: Array, lags: int) -> tuple[Array, Array]:
    """Return those of each set of residuals (sets, rows) at lags 1 to `lags`, and the pairs of rows behind each lag.

    A pair is of `counted` rows, and never spans a gap or two series.
    """
    order, before = _in_order(model)
    z, counted = residuals[:, order], counted[order]
    z = np.where(counted, z - z.mean(1, keepdims=True, where=counted), 0)
    products, pairs = np.zeros((len(z), lags)), np.zeros(lags)
    for k in range(1, lags + 1):
        paired = counted[k:] & counted[:-k] & (before[k:] >= k)
        products[:, k - 1], pairs[k - 1] = np.vecdot(z[:, k:] * paired, z[:, :-k]), paired.sum()
    return products / np.vecdot(z, z)[:, None].clip(np.finfo(float).tiny), pairs


def ljung_box(model: Model, residuals: Array, counted: Array, lags: int) -> Array:
    """Return n(n + 2) Σ r² / (n - k) for each set of residuals, with the number of pairs in place of n - k."""
    found, pairs = autocorrelations(model, residuals, counted, lags)
    return np.asarray(counted.sum() * (counted.sum() + 2) * (found**2 / pairs.clip(1)).sum(1))
