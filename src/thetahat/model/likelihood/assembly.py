"""The log-likelihood as one expression, which visits as few rows as the model allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import largest, smallest, sum_over, sum_terms, sums_by_level
from thetahat.algebra.calls import cost_of
from thetahat.algebra.expr import INFINITY, ONE, ZERO, Expr, absolute, data, equal, log, where
from thetahat.algebra.functions import guard
from thetahat.arrays import Array
from thetahat.families.base import Law, expressions_in
from thetahat.families.wrappers import Truncated
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.likelihood.pooling import cell_log_density, index_of, repeated_rows, restrict
from thetahat.model.likelihood.reduction import reduced_regression
from thetahat.model.likelihood.summing import Sum, cell_logs, log_total
from thetahat.model.observation import Observation
from thetahat.model.structure.domains import legal


@dataclass(frozen=True)
class Likelihood:
    """A log-likelihood, with the `values` of all its data leaves. `cost` counts the rows that it visits."""

    expr: Expr
    values: dict[Expr, Array]
    cost: int


def log_likelihood(model: Model, *, sparse: bool = False) -> Likelihood:
    """A `sparse` one keeps the levels of large factors apart, even where a dense factor would be quicker to read."""
    if model.spec.discrete:
        return log_likelihood(Sum(model).outer)
    values, total, cost = dict(model.values), model.structure.restriction, 1
    if model.spec.summed:
        logs = logs_of_cells(model)
        return replace(logs, expr=total + log_total(model, logs.expr))
    for number, observation in enumerate(model.spec.observations):
        jacobian = _log_jacobian(model, observation)
        is_whole = observation.joint is not None and observation.joint.term is not None
        if observation.joint and observation.joint.term and not observation.place:
            block = _Block(model, values, f"rows of line {number}", None)
            total += block.total(observation.joint.term, repeats_likely=observation.law.discrete)
            cost += block.visited * observation.declared.cost
        for kind, (rows, term) in _kinds(observation).items() if not is_whole or jacobian is not ZERO else ():
            chosen = None if rows is ONE else model.column(rows) > 0
            if (block := _Block(model, values, f"{kind} rows of line {number}", chosen)).size:
                exact = kind == "exact"
                if not is_whole:
                    total += block.exact(observation, term, sparse) if exact else block.total(term, True)
                total += block.plain_total(jacobian) if exact and jacobian is not ZERO else ZERO
                cost += block.visited * observation.law.cost
    return Likelihood(total, values, cost * model.dependence.cost + cost_of(model.structure.calls))


def logs_of_cells(outer: Model) -> Likelihood:
    """Return the joint log-density of each level's rows with each value of its discrete unknowns."""
    assert outer.spec.summed is not None
    terms = []
    for line in outer.spec.observations[: -len(outer.spec.summed.unknowns)]:
        inside = ONE if line.response.censored else line.law.contains(line.response.value)
        terms.append(where(inside | equal(line.seen, 0), pointwise_log_likelihood(outer, line), -INFINITY))
    return Likelihood(*cell_logs(outer, terms))


def left_side_jacobian(model: Model) -> Expr:
    """Return what transforms of the left sides add to the log-likelihood of uncensored rows."""
    terms = (_log_jacobian(model, observation) for observation in model.spec.observations)
    return sum((_cached_sum(ROWS, term, model.counts) for term in terms if term is not ZERO), ZERO)


def pointwise_log_likelihood(model: Model, observation: Observation) -> Expr:
    """Return each row's term, for one observation of that row."""
    total = ZERO
    for kind, (rows, term) in _kinds(observation).items():
        total += where(rows, term + _log_jacobian(model, observation) if kind == "exact" else term, 0)
    return total


@lru_cache(maxsize=256)
def _kinds(observation: Observation) -> dict[str, tuple[Expr, Expr]]:
    """Return, for each kind of censoring, the test that picks its rows, and their term."""
    allowed, kinds = legal(observation.law) + observation.law.log_given, observation.response.terms(observation.law)
    return {kind: (rows * observation.seen, term + allowed) for kind, (rows, term) in kinds.items()}


def is_monotone(model: Model, observation: Observation) -> bool:
    """Return whether the left side is a transform of one column that keeps or reverses its order."""
    slope = observation.response.slope
    if slope is None or observation.law.discrete:
        return False
    slopes = model.column(slope)
    if observation.response.past and model.counts:
        slopes = slopes[..., model.column(model.counts).any(0)]
    if observation.response.gaps:
        # An open end is an empty cell, or one that the transform sends to infinity, as the logarithm does zero.
        slopes = slopes[np.isfinite(model.column(observation.response.lower))]
    return bool(np.isfinite(slopes).all() and ((slopes > 0).all() or (slopes < 0).all()))


def _log_jacobian(model: Model, observation: Observation) -> Expr:
    slope = observation.response.slope
    if slope is None:
        return observation.given_back
    return log(absolute(slope)) + observation.given_back if is_monotone(model, observation) else ZERO


_cached_sum: Callable[[str, Expr, Expr | None], Expr] = lru_cache(maxsize=256)(sum_terms)


class _Block:
    """The rows of one kind. `chosen` has shape (series, rows); None stands for all."""

    def __init__(self, model: Model, values: dict[Expr, Array], name: str, chosen: Array | None) -> None:
        self.model, self.values, self.name = model, values, name
        self.weights = model.counts
        self.rows = None if chosen is None or chosen.all() else np.flatnonzero(chosen.any(0))
        if self.rows is not None and self.rows.size and model.structure.effects and model.dependence.is_ordered:
            # An effect that acts through earlier rows has its curvature along all the rows, so weights choose them.
            self.rows = np.arange(model.rows)
        self.size = self.visited = model.rows if self.rows is None else len(self.rows)
        if chosen is not None and self.rows is not None:
            # Series that differ in their censoring share the rows, and weights tell them apart.
            self.masked = data(f"weights of {name}", ROWS)
            values[self.masked] = chosen[:, None] * values.get(COUNTS, 1.0)
            self.weights = self.masked if model.counts or not chosen[:, self.rows].all() else None
        self.everywhere = self.weights if self.rows is None else self.masked

    def plain_total(self, term: Expr) -> Expr:
        if self.rows is None or self.size == self.model.rows:
            return _cached_sum(ROWS, term, self.weights)
        index = index_of(self.name, self.rows, self.values)
        return _cached_sum(self.name, restrict(term, index), self.weights and restrict(self.weights, index))

    def _merged_total(self, term: Expr, firsts: Array, cells: Array) -> Expr:
        axis = f"cells of {self.name}"
        weights = data(f"weights of {axis}", axis)
        counts = np.ones((1, 1, self.size)) if self.everywhere is None else self.values[self.everywhere]
        counts = counts if self.rows is None else counts[..., self.rows]
        self.values[weights] = sums_by_level(counts, cells, len(firsts))
        self.visited = len(firsts)
        index = index_of(axis, firsts if self.rows is None else self.rows[firsts], self.values)
        return _cached_sum(axis, restrict(term, index), weights)

    def total(self, term: Expr, repeats_likely: bool) -> Expr:
        repeats = repeated_rows([term], self.values, self.rows) if repeats_likely else None
        return self.plain_total(term) if repeats is None else self._merged_total(term, *repeats)

    def exact(self, observation: Observation, term: Expr, sparse: bool) -> Expr:
        law, x = observation.law, observation.response.value
        covariates = [expr for expr in expressions_in(law) if expr.axis]
        if not covariates:
            if (pooled := _pooled(law, x, self.everywhere)) is not None:
                self.visited = 0
                return pooled
            return self.total(term, repeats_likely=law.discrete)
        if isinstance(law, Truncated) and all(x in (law.lower, law.upper) and not x.varying for x in covariates):
            # Deductibles and entry ages take few values, and the normaliser is the expensive part.
            bounds = self.total(-law.log_normaliser(), repeats_likely=True)
            expensive, self.visited, self.name = self.visited, self.size, f"untruncated {self.name}"
            whole = self.exact(replace(observation, law=law.law), law.law.log_density(x) + legal(law), sparse)
            self.visited += expensive
            return whole + bounds
        if self.rows is None:
            if reduced := reduced_regression(self.model, observation, self.name, self.values, sparse):
                total, self.visited = reduced
                return total
            cells = data(f"cell of {self.name}", ROWS)
            by_cell = cell_log_density(law, x, cells, f"cells of {self.name}", self.weights)
            if by_cell is not None and (repeats := repeated_rows(covariates, self.values, None)):
                self.values[cells] = repeats[1][None, None]
                return self._merged_total(by_cell + legal(law), *repeats)
        return self.total(term, repeats_likely=law.discrete)


@lru_cache(maxsize=256)
def _pooled(law: Law, x: Expr, weights: Expr | None) -> Expr | None:
    """Return the sum over a plain sample from its sufficient statistics, or None if the family declares none."""
    size = sum_over(ROWS, ONE, weights)
    if (mean := law.mean_log_density(x, lambda expr: sum_over(ROWS, expr, weights) / size)) is None:
        return None
    total, (lower, upper) = size * mean, law.support()
    # Sufficient statistics do not see a row that a moving end has left outside.
    if lower.varying:
        total += guard(lower <= smallest(x if weights is None else where(weights > 0, x, INFINITY)))
    if upper.varying:
        total += guard(upper >= largest(x if weights is None else where(weights > 0, x, -INFINITY)))
    return total + legal(law)
