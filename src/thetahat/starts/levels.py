"""Starting values for parameters with many levels, such as group effects, with no design matrix."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.algebra.axes import GATHER, scatter
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import INFINITY, SYMBOL, Expr, Values, absolute, data, leaves, ordered, where
from thetahat.arrays import Array
from thetahat.model.structure.domains import Domain
from thetahat.solvers.lattice import unit_points
from thetahat.starts.links import peeled

# Each level gets this share of the average level's information: enough to hold one with few rows, with little bias.
_RIDGE = 0.02


def fit_levels(
    expr: Expr, target: Array, unknowns: list[Expr], values: Values, ranges: Mapping[Expr, Domain]
) -> dict[Expr, Array]:
    """Take one Gauss-Newton step in parameters indexed by one column. Each row has one level, so they separate."""
    expr, target, _ = peeled(expr, target, unknowns, values)
    axis, size = unknowns[0].axis, len(unknowns)
    look_ups = [part for part in ordered([expr]) if part.op is GATHER and unknowns[0] in leaves([part], SYMBOL)]
    index = next((part.args[1] for part in look_ups if part.axis == expr.axis and part.args[0].axis == axis), None)
    if index is None:
        return {}
    wanted = data("working response", expr.axis)
    columns = [*(derivative(expr, each) for each in unknowns), wanted - expr]
    # A row that only carries a dose may have no finite mean, or no target.
    columns = [where(absolute(wanted - expr) < INFINITY, each, 0) for each in columns]
    sums = evaluate_all(
        [scatter(a * b, index, axis) for a in columns for b in columns], {**values, wanted: target[:, None]}
    )
    products = np.stack(np.broadcast_arrays(*sums), -1)[:, 0]
    products = np.where(np.isfinite(products), products, 0).reshape(*products.shape[:2], size + 1, size + 1)
    # In axes where the average level's information is the identity, nothing depends on a slope's origin.
    usual = products[:, :, :-1, :-1].mean(1, keepdims=True)
    norms = np.sqrt(usual.diagonal(0, 2, 3))[..., None] + 1e-150
    strength, rotation = np.linalg.eigh(usual / norms / norms.swapaxes(2, 3))
    axes = rotation / norms * np.where(strength > 1e-14, strength, np.inf)[:, :, None] ** -0.5
    pull = axes.swapaxes(2, 3) @ products[:, :, :-1, -1:]
    step = np.linalg.solve(axes.swapaxes(2, 3) @ products[:, :, :-1, :-1] @ axes + _RIDGE * np.eye(size), pull)
    left = (products[:, :, -1:, -1:] - step.swapaxes(2, 3) @ pull).sum(1, keepdims=True) / target.shape[1]
    # Levels that agree better than chance would start their scale at zero, from where no optimiser returns.
    step += np.sqrt(np.abs(left)) * (unit_points(step.shape[1], size)[:, :, None] - 0.5)
    stepped = {each: values[each] + (axes @ step)[:, None, :, k, 0] for k, each in enumerate(unknowns)}
    reach = {s: [(values[s] + 2 * end) / 3 for end in (ranges[s].lower, ranges[s].upper)] for s in stepped}
    return {s: np.where(np.isfinite(x), x.clip(*reach[s]), values[s]) for s, x in stepped.items()}


def fit_correlation(mean: Expr, effect: Expr, correlation: Expr, values: Values) -> Array:
    """Return the sample's own value of a correlation that is still zero in the conditional mean of an effect."""
    slope, residual = evaluate_all((derivative(mean, correlation), effect - mean), values)
    slope = slope - slope.mean(2, keepdims=True)
    found = (slope * residual).sum(2, keepdims=True) / np.square(slope).sum(2, keepdims=True)
    return np.asarray(np.nan_to_num(found).clip(-1 + 1e-12, 1 - 1e-12))
