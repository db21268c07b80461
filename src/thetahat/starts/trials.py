"""Values worth trying for a parameter of a curve, whose units show only in what it is combined with."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import GATHER
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import (
    DATA,
    ONE,
    SYMBOL,
    Expr,
    Op,
    Values,
    absolute,
    add,
    divide,
    leaves,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    ordered,
    power,
    sqrt,
    subtract,
    where,
)
from thetahat.algebra.functions import cos, sin
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.families.base import Law
from thetahat.model.jacobian import linear_in
from thetahat.model.structure.domains import Domain

# Magnitudes are tried over this many powers of ten either side of a unit, and this share of them is negative.
_DECADES, _NEGATIVE = 1.8, 0.3
_MOST_FREQUENCIES = 8192


@dataclass(frozen=True)
class CurveTrials:
    """`units` are magnitudes and `spans` are ranges that the value may have.

    `periodic` lists all the frequencies that need a try, and `knots` all the places of a bend.
    """

    units: list[float]
    spans: list[tuple[float, float]]
    periodic: Array | None
    knots: Array
    domain: Domain
    prior: Law | None

    def at(self, fraction: Array, choice: Array) -> Array:
        """One value for each pair of numbers in (0, 1)."""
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
    """Every fit of a model asks for the same ones, and a truncated law must search for them."""
    return _quantiles(prior, shares.tobytes()).reshape(shares.shape)


@lru_cache(maxsize=1024)
def _quantiles(prior: Law, shares: bytes) -> Array:
    return numeric.quantile(prior, np.frombuffer(shares), {})


@lru_cache(maxsize=512)
def _company(expr: Expr, unknown: Expr) -> list[tuple[Op | None, list[Expr]]]:
    """Where the parameter first meets the rows: the operation, and the data on its other side."""
    found: list[tuple[Op | None, list[Expr]]] = []
    for part in ordered([expr]):
        if part.axis and any(not arg.axis and unknown in leaves([arg], SYMBOL) for arg in part.args):
            inner = ordered(part.args, stop=lambda each: not each.varying)
            found.append((part.op, [each for each in inner if each.axis == expr.axis and not each.varying]))
    return found


def trials_for(
    expr: Expr, unknown: Expr, values: Values, target: Array, domain: Domain, prior: Law | None
) -> CurveTrials:
    """`values` holds one series, and 1 for each parameter."""
    company = _company(expr, unknown) or [(None, [leaf for leaf in leaves([expr], DATA) if leaf.axis == expr.axis])]
    units, spans = [1.0, float(np.std(target)) or 1.0], []
    for operation, columns in company:
        for column in evaluate_all(columns, values):
            size, spread = float(np.abs(column).max()), float(column.std())
            if 0 < size < np.inf:
                spread = spread or size
                # A divisor enters as a factor, so a product leaves both units open.
                units += [spread, 1 / spread, 1 / size] if operation is not subtract else [size]
                spans += [(float(column.min()), float(column.max()))] * (3 if operation in (add, subtract) else 1)
    return CurveTrials(units, spans, _frequencies(expr, unknown, values), _knots(expr, unknown, values), domain, prior)


@lru_cache(maxsize=512)
def _switch(expr: Expr, unknown: Expr) -> Expr | None:
    """What changes sign where the curve bends, as the x - t of max(x - t, 0), if the unknown alone places that."""
    for part in ordered([expr]):
        if part.op in (absolute, maximum, minimum, less, less_equal) and part.axis and not unknown.axis:
            gap = part.args[0] if part.op is absolute else part.args[0] - part.args[1]
            if leaves([gap], SYMBOL) == [unknown] and linear_in(gap, [unknown]):
                return gap
    return None


def _knots(expr: Expr, unknown: Expr, values: Values) -> Array:
    """A value between each two neighbouring rows, since each such stretch may hold an optimum of its own."""
    if (gap := _switch(expr, unknown)) is None:
        return np.empty(0)
    offset, slope = evaluate_all((gap, derivative(gap, unknown)), {**values, unknown: np.zeros((1, 1, 1))})
    places = np.unique(-offset / slope)
    return np.asarray(places[1:] + places[:-1]) / 2


@lru_cache(maxsize=512)
def is_walled(expr: Expr, unknown: Expr) -> bool:
    """Whether the curve is undefined once the unknown changes its sign, as (c/x)^h is in c."""
    bases = [part.args[0] for part in ordered([expr]) if part.op in (log, sqrt, power)]
    return unknown in ordered(bases, stop=lambda part: part.op not in (multiply, divide, negative, where, GATHER))


@lru_cache(maxsize=512)
def is_phase(expr: Expr, unknown: Expr) -> bool:
    """Whether the unknown is only ever added to an angle."""
    waves = {p for p in ordered([expr]) if p.op in (sin, cos) and derivative(p.args[0], unknown) in (ONE, -ONE)}
    return unknown not in ordered([expr], stop=waves.__contains__)


def _frequencies(expr: Expr, unknown: Expr, values: Values) -> Array | None:
    """For a frequency or a period: a value for each quarter of a cycle across the data, up to half a cycle a row."""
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
