"""Values worth trying for a parameter of a curve, whose units show only in what it is combined with."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.axes import GATHER
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, ONE, SYMBOL, Expr, Op, Values, leaves, ordered
from thetahat.algebra.functions import cos, sin
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.families.base import Law
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.domains import Domain

# Judgements, of reach against density: the powers of ten tried either side of a unit, and the share that is negative.
_DECADES, _NEGATIVE = 1.8, 0.3
_MOST_FREQUENCIES = 8192  # Quarter cycles, each of which costs one evaluation.
_SWITCHES = ops.absolute, ops.maximum, ops.minimum, ops.less, ops.less_equal
_FACTORS = ops.multiply, ops.divide, ops.negative, ops.where, GATHER


@dataclass(frozen=True)
class CurveTrials:
    """Values to try for one parameter: `units` are magnitudes and `spans` are ranges that it may have.

    `periodic` lists all the frequencies that need a try, and `knots` all the places of a breakpoint.
    """

    units: list[float]
    spans: list[tuple[float, float]]
    periodic: Array | None
    knots: Array
    domain: Domain
    prior: Law | None

    def at(self, fraction: Array, choice: Array) -> Array:
        """Return one value for each pair of numbers in (0, 1)."""
        if self.prior is None:
            return self._from_data(fraction, choice)
        return np.where(choice < 0.5, quantiles(self.prior, fraction), self._from_data(fraction, 2 * choice % 1))

    def _from_data(self, fraction: Array, choice: Array) -> Array:
        lower, upper = self.domain.lower, self.domain.upper
        if np.isfinite(lower) and np.isfinite(upper):
            return lower + (upper - lower) * fraction
        if self.periodic is not None:
            return self.periodic[(len(self.periodic) ** fraction).astype(int) - 1]
        below = fraction < _NEGATIVE
        within = np.where(below, fraction / _NEGATIVE, (fraction - _NEGATIVE) / (1 - _NEGATIVE))
        magnitude = np.where(below, -1, 1) * 10 ** (_DECADES * (2 * within - 1))
        options = [magnitude * unit for unit in self.units] + [a + (b - a) * fraction for a, b in self.spans]
        trials = np.array(options)[(choice * len(options)).astype(int), np.arange(len(choice))]
        return lower + np.abs(trials) if np.isfinite(lower) else trials


def quantiles(prior: Law, shares: Array) -> Array:
    """Return a prior's quantiles from a cache: every fit asks for the same ones, and some need a search."""
    return _quantiles(prior, shares.tobytes()).reshape(shares.shape)


@lru_cache(maxsize=1024)
def _quantiles(prior: Law, shares: bytes) -> Array:
    return numeric.quantile(prior, np.frombuffer(shares), {})


@lru_cache(maxsize=512)
def _data_met(expr: Expr, unknown: Expr) -> list[tuple[Op | None, list[Expr]]]:
    """List where the parameter first meets the rows: the operation, and the data on its other side."""
    found: list[tuple[Op | None, list[Expr]]] = []
    for part in ordered([expr]):
        if part.axis and any(not arg.axis and unknown in leaves([arg], SYMBOL) for arg in part.args):
            inner = ordered(part.args, stop=lambda each: not each.varying)
            found.append((part.op, [each for each in inner if each.axis == expr.axis and not each.varying]))
    return found


def trials_for(
    expr: Expr, unknown: Expr, values: Values, target: Array, domain: Domain, prior: Law | None
) -> CurveTrials:
    """Choose the values to try for one parameter. `values` holds one series, and 1 for each parameter."""
    met = _data_met(expr, unknown) or [(None, [leaf for leaf in leaves([expr], DATA) if leaf.axis == expr.axis])]
    units, spans = [1.0, float(np.std(target)) or 1.0], []
    for operation, columns in met:
        for column in evaluate_all(columns, values):
            size, spread = float(np.abs(column).max()), float(column.std())
            if 0 < size < np.inf:
                spread = spread or size
                # A divisor enters as a factor, so a product leaves both units open.
                units += [spread, 1 / spread, 1 / size] if operation is not ops.subtract else [size]
                spans += [(float(column.min()), float(column.max()))] * (
                    3 if operation in (ops.add, ops.subtract) else 1
                )
    return CurveTrials(units, spans, _frequencies(expr, unknown, values), _knots(expr, unknown, values), domain, prior)


@lru_cache(maxsize=512)
def _switch(expr: Expr, unknown: Expr) -> Expr | None:
    """Return what changes sign at a breakpoint, as the x - t of max(x - t, 0), if the unknown alone places it."""
    for part in ordered([expr]):
        if part.op in _SWITCHES and part.axis and not unknown.axis:
            gap = part.args[0] if part.op is ops.absolute else part.args[0] - part.args[1]
            if leaves([gap], SYMBOL) == [unknown] and linear_in(gap, [unknown]):
                return gap
    return None


def _knots(expr: Expr, unknown: Expr, values: Values) -> Array:
    """Return a value between each two neighbouring rows, since each such stretch may hold an optimum of its own."""
    if (gap := _switch(expr, unknown)) is None:
        return np.empty(0)
    offset, slope = evaluate_all((gap, derivative(gap, unknown)), {**values, unknown: np.zeros((1, 1, 1))})
    places = np.unique(-offset / slope)
    return np.asarray(places[1:] + places[:-1]) / 2


@lru_cache(maxsize=512)
def keeps_sign(expr: Expr, unknown: Expr) -> bool:
    """Whether the curve is undefined once the unknown changes its sign, as (c/x)^h is in c."""
    bases = [part.args[0] for part in ordered([expr]) if part.op in (ops.log, ops.sqrt, ops.power)]
    return unknown in ordered(bases, stop=lambda part: part.op not in _FACTORS)


@lru_cache(maxsize=512)
def is_phase(expr: Expr, unknown: Expr) -> bool:
    """Whether the unknown is only ever added to an angle."""
    waves = {p for p in ordered([expr]) if p.op in (sin, cos) and derivative(p.args[0], unknown) in (ONE, -ONE)}
    return unknown not in ordered([expr], stop=waves.__contains__)


def _frequencies(expr: Expr, unknown: Expr, values: Values) -> Array | None:
    """Return a frequency or period for each quarter of a cycle across the data, up to half a cycle a row."""
    for part in ordered([expr]):
        if part.op in (sin, cos) and part.axis and not unknown.axis and unknown in leaves([part], SYMBOL):
            phases = evaluate(part.args[0], {**values, unknown: np.array([1.0, 2.0]).reshape(1, 2, 1)})[0]
            once, twice = np.ptp(phases, axis=1)
            degree = np.log2(twice / once)
            if np.isclose(abs(degree), 1):
                gaps = np.diff(np.unique(phases[0]))
                cycles = np.arange(1, min(2 * once / np.median(gaps), _MOST_FREQUENCIES) + 1) / 4
                return np.asarray((2 * np.pi * cycles / once) ** np.round(degree))
    return None
