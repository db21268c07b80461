"""Anything that has an interval: a function of the parameters, with one or more elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import CONSTANT, SYMBOL, Expr, Values, leaves
from thetahat.arrays import Array
from thetahat.inference.intervals.delta import LookUps
from thetahat.inference.intervals.rate import Rate
from thetahat.model.bound import Model
from thetahat.model.structure.domains import sole_symbol

# Points are evaluated in blocks that hold about this many results.
_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class Quantity:
    """A function of the parameters whose interval is wanted, with what is known about it.

    `function` maps parameters, of shape (series, points, dimension), and `argument` to (series, points, elements).
    `argument` has shape (1 or series, 1, elements). A `separable` function gives an element from its argument alone.
    `uses` marks the parameters that matter, and `range` holds the quantity whatever they are. `places` is set where
    the elements are parameters themselves. `finish` is a rising map from the function's values to the answer's.
    `at_limits` says that the function may be given infinite parameters, and `may_diverge` that it is an integral, which
    can be infinite at finite ones. `sparsity` finds which levels each element reads. One that `is_costly` has a
    profile only on request. Each value is a sum over so many `nodes`. With a `rate`, the parameters may be
    followed by that rate's error.
    """

    function: Callable[[Array, Array], Array]
    argument: Array
    uses: Array
    range: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    separable: bool = False
    places: Array | None = None
    finish: Callable[[Array], Array] = np.asarray
    at_limits: bool = False
    may_diverge: bool = False
    sparsity: Callable[[], LookUps] | None = None
    is_costly: bool = False
    nodes: int = 1
    rate: Rate | None = None
    name: str = ""

    @property
    def look_ups(self) -> LookUps:
        return self.sparsity() if self.sparsity else LookUps(np.flatnonzero(self.uses))

    @property
    def size(self) -> int:
        return self.argument.shape[2]

    def __call__(self, parameters: Array, series: Array | None = None) -> Array:
        argument = self.argument if series is None or len(self.argument) == 1 else self.argument[series]
        found = np.empty((*parameters.shape[:2], self.size))
        step = max(_BLOCK // (self.size * self.nodes * len(parameters)), 1)
        with np.errstate(all="ignore"):
            for first in range(0, parameters.shape[1], step):
                found[:, first : first + step] = self.function(parameters[:, first : first + step], argument)
        return found

    def own(self, parameters: Array, series: Array, elements: Array) -> Array:
        """Evaluate each problem's own series and element, with shape (problems, points)."""
        if not self.separable:
            return self(parameters, series)[np.arange(len(series)), :, elements]
        argument = self.argument[series % len(self.argument), :, elements, None]
        return np.broadcast_to(self.function(parameters, argument), (*parameters.shape[:2], 1))[:, :, 0]


def used_by(model: Model, exprs: list[Expr]) -> Array:
    """Mark the parameters in these expressions."""
    uses = np.zeros(model.dimension, dtype=bool)
    uses[model.places_of(leaves(exprs, SYMBOL))] = True
    return uses


def _parameter_ranges(model: Model, with_priors: bool) -> dict[Expr, tuple[float, float]]:
    """The constant ends of each parameter's range."""
    found, ranges = model.structure.domains(with_priors), {}
    for parameter in model.spec.parameters:
        lower, upper = found[parameter.symbol].lower, found[parameter.symbol].upper
        if with_priors and parameter.prior is not None:
            first, last = parameter.prior.support()
            lower = max(lower, first.label) if first.op is CONSTANT else lower
            upper = min(upper, last.label) if last.op is CONSTANT else upper
        ranges[parameter.symbol] = lower, upper
    return ranges


def of_parameters(model: Model, with_priors: bool, places: Array | None = None) -> Quantity:
    chosen = np.arange(len(model.names)) if places is None else places
    ends, uses = np.empty((2, len(model.names))), np.zeros(len(model.names), dtype=bool)
    for symbol, span in _parameter_ranges(model, with_priors).items():
        ends[:, model.slices[symbol]] = np.array(span)[:, None]
    uses[chosen] = True
    return Quantity(
        lambda parameters, _: parameters[:, :, chosen],
        np.zeros((1, 1, len(chosen))),
        uses,
        (ends[0, chosen], ends[1, chosen]),
        places=chosen,
        at_limits=True,
    )


def _range_of(expr: Expr, ranges: dict[Expr, tuple[float, float]]) -> tuple[float, float]:
    """A range that the form of the expression guarantees."""
    if (known := sole_symbol(expr) or expr) in ranges:
        return ranges[known]
    if expr.op is CONSTANT:
        return expr.label, expr.label
    if expr.op is ops.logistic:
        return 0, 1
    positive = expr.op in (ops.exp, ops.sqrt, ops.softplus, ops.absolute)
    if expr.op in (ops.add, ops.multiply, ops.divide, ops.power):
        positive = all(_range_of(arg, ranges)[0] >= 0 for arg in expr.args[: 1 if expr.op is ops.power else 2])
    return 0 if positive else -np.inf, np.inf


def range_of(
    expr: Expr, model: Model, with_priors: bool, others: dict[Expr, tuple[float, float]] | None = None
) -> tuple[float, float]:
    return _range_of(expr, _parameter_ranges(model, with_priors) | model.spec.spans | (others or {}))


def of_expression(model: Model, with_priors: bool, expr: Expr, values: Values, size: int) -> Quantity:
    def function(parameters: Array, _: Array) -> Array:
        return evaluate(expr, {**values, **model.by_symbol(parameters)})

    span = range_of(expr, model, with_priors)
    sparsity = partial(LookUps.of, model, [expr], values)
    return Quantity(function, np.zeros((1, 1, size)), used_by(model, [expr]), span, at_limits=True, sparsity=sparsity)


def derived(model: Model, with_priors: bool) -> list[Quantity]:
    """Return a quantity for each definition in the model, in the order of `Solution.names`."""
    return [
        replace(of_expression(model, with_priors, x, model.values, len(model.element_names(name, x.axis))), name=name)
        for name, x in model.spec.derived.items()
    ]
