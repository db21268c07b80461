"""Maximise an objective that is linear in absolute values, as with Laplace errors or a lasso's prior.

Its maximum is a non-smooth point. Each |x| becomes sqrt(x² + w²), and the maximum is followed as w shrinks to nothing.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import starmap

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import ZERO, Expr, absolute, data, ordered, sqrt, substitute, symbol
from thetahat.arrays import Array
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.optimum.irregular import estimate_at
from thetahat.estimators.strategies import Strategy
from thetahat.kernel.choice import make_kernel
from thetahat.kernel.curvature import with_curvature
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.jacobian import linear_in, value_and_jacobian
from thetahat.model.likelihood.assembly import log_likelihood, pointwise_log_likelihood
from thetahat.optimize.descents import optimise_from
from thetahat.optimize.hessians import measure
from thetahat.optimize.search import search
from thetahat.solvers.triangle import triangular_factor
from thetahat.target.base import Target

# The widths w, as shares of the usual size of x. The last is about the root of a double's precision.
_WIDTHS = 0.3 * 0.1 ** np.arange(8)
# A maximum must be verified down to this width. Below it, rounding error may stop the optimiser.
_VERIFIED = 1e-4
_NONE = 1e-6  # A curvature below this share of the smoothed one is taken for rounding error.


@lru_cache(maxsize=256)
def nonsmooth_terms(objective: Expr) -> tuple[Expr, ...]:
    """Return the absolute values that the objective is linear in. Any other only guards against overflow."""
    found = [expr for expr in ordered([objective]) if expr.op is absolute and expr.varying]
    stand_ins = [symbol("absolute value", each.axis) for each in found]
    pairs = zip(found, stand_ins, strict=True)
    return tuple(each for each, free in pairs if linear_in(substitute([objective], {each: free})[0], [free]))


def maximise_nonsmooth(
    model: Model, target: Target, options: Options, objective: Objective, strategy: Strategy
) -> Estimates:
    """Maximise by smoothing. Smooth models, and series that this cannot settle, go to the strategy's `maximise`."""
    assert target.expression is not None
    if model.structure.is_plain or options.search != "auto" or not nonsmooth_terms(target.expression.expr):
        return strategy.maximise(model, target, options, objective)
    with np.errstate(all="ignore"):
        points, axes, verified = _followed(model, target)

    def of_series(i: int, alone: Target) -> Estimate:
        own = model.select(np.array([i]))
        if verified[i]:
            return _estimate(own, alone, points[i], axes[i], objective)
        return strategy.maximise(own, alone, options, objective)[0]

    return Estimates.from_rows(starmap(of_series, enumerate(target.each_series())))


def _followed(model: Model, target: Target) -> tuple[Array, Array, Array]:
    """Return each series' maximum, the axes of the broadest smoothing, and whether every stage converged."""
    source, coordinates = target.expression, target.coordinates
    assert source is not None
    terms, unknowns = nonsmooth_terms(source.expr), coordinates.maps.unknowns
    widths = [data(f"width of absolute value {i}") for i in range(len(terms))]
    smoothed = {each: sqrt(each.args[0] * each.args[0] + w * w) for each, w in zip(terms, widths, strict=True)}
    scalar = coordinates.rewrite(substitute([source.expr], smoothed)[0])
    # A residual has its usual size at the best guess. A coefficient may be zero there, so it is moved either way.
    near = coordinates.natural(
        target.proposer.starts[:, :1] + target.proposer.spread[:, None] * np.array([[0], [-1], [1]])
    )
    sizes = [x.mean(2, keepdims=True) for x in evaluate_all(terms, {**source.values, **model.at(near)})]
    sizes = [
        np.where((x[:, :1] > 0) & (term.axis == ROWS), x[:, :1], x.mean(1, keepdims=True))
        for term, x in zip(terms, sizes, strict=True)
    ]

    def smoothed_by(share: float) -> Target:
        values = {**source.values, **{width: share * size for width, size in zip(widths, sizes, strict=True)}}
        kernel = make_kernel(scalar, unknowns, values, 0, "numpy")
        return replace(target, kernel=with_curvature(kernel, scalar, unknowns, values))

    optima = search(smoothed_by(_WIDTHS[0]).proposing(coarser=None)).optima
    best = np.arange(model.series), optima.value.argmax(1)
    point, factor, verified = optima.point[best], optima.factor[best], optima.regular[best]
    broad = factor
    for share in _WIDTHS[1:]:
        optima = optimise_from(smoothed_by(share), point[:, None], factor=factor)
        verified &= optima.settled[:, 0] | (share < _VERIFIED)
        point, factor = optima.point[:, 0], optima.factor[:, 0]
    return point, broad, verified


def _estimate(model: Model, target: Target, point: Array, axes: Array, objective: Objective) -> Estimate:
    """Return the estimate, with the scores' outer product for the rows' Hessian. A non-smooth prior adds none."""
    source, coordinates = target.expression, target.coordinates
    assert source is not None
    values = {leaf: x[source.series] if len(x) > 1 else x for leaf, x in source.values.items()}
    values |= model.at(coordinates.natural(point[None, None]))
    likelihood, rest, scores = log_likelihood(model).expr, source.expr, np.zeros((1, len(point)))
    if nonsmooth_terms(likelihood):
        term = sum((pointwise_log_likelihood(model, each) for each in model.spec.observations), ZERO)
        slopes = value_and_jacobian(term, model.structure.symbols, values)[1] * np.sqrt(values.get(COUNTS, 1.0))
        rest, scores = rest - likelihood, triangular_factor(slopes)[0] @ coordinates.jacobian(point[None])[0]
    frozen = {each: data(f"absolute value {i}", each.axis) for i, each in enumerate(nonsmooth_terms(source.expr))}
    values |= zip(frozen.values(), evaluate_all(frozen, values), strict=True)
    scalar = coordinates.rewrite(substitute([rest], frozen)[0])
    smooth = make_kernel(scalar, coordinates.maps.unknowns, values, 0, "numpy")
    hessian = measure(smooth, point[None], axes[None])[2][0]
    curvature, rotation = np.linalg.eigh((scores @ axes).T @ (scores @ axes) + np.nan_to_num(hessian))
    # Where only a non-smooth prior holds the estimate, its smoothed form has all the curvature there is.
    axes = axes @ rotation / np.sqrt(np.where(curvature > _NONE, curvature, 1))
    note = f"The {objective} is not smooth, so its standard errors are those of a smooth one like it."
    return estimate_at(target, point, axes, target.log_density(point[None, None]).item()).noting(note)
