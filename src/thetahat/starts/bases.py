"""Starting values for effects that multiply a basis, as those of a smooth do: a ridge regression."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import SYMBOL, ZERO, Expr, Values
from thetahat.arrays import Array
from thetahat.model.jacobian import value_and_slopes
from thetahat.model.structure.declaration import Block
from thetahat.starts.links import peeled

# The ratios of the effects' variance to that of the noise which are tried. A start is never smoother than the first,
# since an optimiser does not return from a straight line, and the default prior is a multiple of the start.
_RATIOS = np.geomspace(0.25, 1e12, 40)[:, None, None]


def fit_basis(expr: Expr, target: Array, effect: Block, values: Values) -> dict[Expr, Array]:
    """Return the coefficients at the sd with the highest marginal likelihood, and that sd if it is a parameter."""
    expr, target, _ = peeled(expr, target, [effect.symbol], values)
    value, (slopes,) = value_and_slopes(expr, [effect.symbol], values)
    residuals = target - value
    if not (usable := np.isfinite(residuals)).all():
        residuals, slopes = np.where(usable, residuals, 0), np.where(usable[:, None], slopes, 0)
    strengths, axes = np.linalg.eigh(np.nan_to_num(slopes @ slopes.mT, posinf=0, neginf=0))
    pulls, rows = (residuals[:, None] @ slopes.mT @ axes)[:, 0], residuals.shape[1]
    ratios = _RATIOS * rows / strengths.sum(1, keepdims=True).clip(1e-280)
    shrunk = ratios / (1 + ratios * strengths.clip(0))
    total = np.vecdot(residuals, residuals)
    left = (total - (shrunk * pulls**2).sum(2)).clip(1e-12 * total + 1e-280)
    heights = np.log(shrunk / ratios).sum(2) - rows * np.log(left)
    # A start that all but passes through the rows would leave no noise.
    best = np.where((shrunk * strengths).sum(2) < rows / 2, heights, -np.inf).argmax(0), np.arange(len(total))
    found = {effect.symbol: values[effect.symbol] + (shrunk[best] * pulls)[:, None] @ axes.mT}
    if effect.prior and (sd := effect.prior.in_role("scale", ZERO)).op is SYMBOL and sd not in values:
        found[sd] = np.sqrt(ratios[best] * left[best][:, None] / rows)[:, None]
    return found
