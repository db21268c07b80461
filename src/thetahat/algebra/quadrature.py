"""Integrals over a standard normal variable, for each element, with slopes that are again such integrals.

The integrand may be far narrower than the normal, and may have several peaks. So a grid closes in on the range that
holds its mass, and is then halved until the trapezoid rule has settled, which for a smooth integrand is very soon.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.differences import by_point, of_points
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import CONSTANT, SCALAR, ZERO, Expr, Op, node, substitute, symbol
from thetahat.algebra.special import HALF_LOG_TAU
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.arrays import Array

_VARIABLE = symbol("variable of a quadrature")
# The first range, in standard deviations; and the fall in the log-integrand beyond which nothing is left.
_REACH, _DEPTH = 12, 18
# A grid closes in until the mass fills this share of it.
_CELLS, _FILLED, _ZOOMS, _HALVINGS = 32, 0.6, 8, 4
# The trapezoid rule at least squares its error as its grid is halved, so two rules this close are fine enough.
_SETTLED = 1e-3


def _argument(place: int) -> Expr:
    return symbol(f"argument {place} of a quadrature")


def _at(expr: Expr, nodes: Array, args: Sequence[Array]) -> Array:
    return evaluate(expr, {_VARIABLE: nodes, **{_argument(i): x for i, x in enumerate(args)}})


def _log_sum(logs: Array) -> Array:
    top = np.maximum(logs.max(0), -1e300)
    return np.asarray(top + np.log(np.exp(logs - top).sum(0)))


def _rule(log_integrand: Expr, arrays: Sequence[Array]) -> _Nodes:
    """Far-fetched parameters need many more nodes than others, so each point has as many as its own rows need."""
    args, shape = by_point(arrays)

    def grid(points: Array, shares: Array) -> tuple[Array, Array]:
        nodes = lower[points] + width[points] * shares[:, None, None]
        return nodes, np.fmax(_at(log_integrand, nodes, of_points(args, points)) - nodes * nodes / 2, -np.inf)

    size = max(map(len, args)), max(x.shape[1] for x in args)
    lower, width, left = np.full(size, -1.0 * _REACH), np.full(size, 2.0 * _REACH), np.arange(size[0])
    nodes, logs = grid(left, steps := np.arange(_CELLS + 1) / _CELLS)
    for _ in range(_ZOOMS):
        matters = (own := logs[:, left]) >= own.max(0) - _DEPTH
        first, last = np.maximum(matters.argmax(0) - 1, 0), _CELLS - np.maximum(matters[::-1].argmax(0) - 1, 0)
        going = (last - first < _FILLED * _CELLS).any(1)
        if not (left := left[going]).size:
            break
        lower[left] += width[left] * first[going] / _CELLS
        width[left] *= (last - first)[going] / _CELLS
        nodes[:, left], logs[:, left] = grid(left, steps)
    total, rough, left = _log_sum(logs), _log_sum(logs[::2]) + np.log(2), np.arange(size[0])
    parts, cells = [(left, nodes, logs)], np.full((size[0], 1), _CELLS)
    for count in _CELLS * 2 ** np.arange(_HALVINGS):
        if not (left := left[(np.abs(total - rough)[left] > _SETTLED).any(1)]).size:
            break
        parts.append((left, *grid(left, (np.arange(count) + 0.5) / count)))
        rough[left], cells[left] = total[left] + np.log(2), 2 * count
        total[left] = np.logaddexp(total[left], _log_sum(parts[-1][2]))
    return _Nodes(args, parts, total, (total + np.log(width / cells) - HALF_LOG_TAU).reshape(shape))


@dataclass(frozen=True)
class _Nodes:
    """Each of the `parts` has some points, their nodes along a new first axis, and the log-integrand there."""

    args: list[Array]
    parts: list[tuple[Array, Array, Array]]
    log_total: Array
    log_integral: Array

    @cached_property
    def shares(self) -> list[Array]:
        return [np.exp(logs - self.log_total[points]) for points, _, logs in self.parts]

    def mean(self, expr: Expr) -> Array:
        found = np.zeros(self.log_total.shape)
        for (points, nodes, _), shares in zip(self.parts, self.shares, strict=True):
            found[points] += (shares * _at(expr, nodes, of_points(self.args, points))).sum(0, where=shares > 0)
        return found.reshape(self.log_integral.shape)


@dataclass(frozen=True, eq=False, repr=False)
class _Rule(Op):
    """Its value is no array but a whole rule, which the operations after it share."""

    def rebuild(self, old: Expr, args: tuple[Expr, ...]) -> Expr:
        return node(self, args, next((x.axis for x in args if x.axis), SCALAR))


@lru_cache(maxsize=256)
def _rule_of(log_integrand: Expr) -> _Rule:
    return _Rule("quadrature", lambda *args: _rule(log_integrand, args), lambda _, *args: (None,) * len(args))


@lru_cache(maxsize=4096)
def _mean_of(log_integrand: Expr, expr: Expr | None) -> Op:
    """Return the operation that averages an expression under the integrand; with none, the log of the integral."""

    def on_arrays(rule: _Nodes, *_: Array) -> Array:
        return rule.log_integral if expr is None else rule.mean(expr)

    def partials(value: Expr, *args: Expr) -> tuple[Expr | None, ...]:
        def mean(inner: Expr) -> Expr:
            return inner if inner.op is CONSTANT else _mean_of(log_integrand, inner)(*args)

        def slope(x: Expr) -> Expr:
            score = derivative(log_integrand, x)
            return mean(score) if expr is None else mean(derivative(expr, x) + expr * score) - value * mean(score)

        return None, *(slope(_argument(i)) if each.varying else ZERO for i, each in enumerate(args[1:]))

    return Op("an integral", on_arrays, partials)


def log_mean_exp(log_integrand: Expr, variable: Expr) -> Expr:
    """Return the log of the mean of the integrand, where the leaf `variable` is standard normal."""
    args = outer_parts([log_integrand], reaching([log_integrand], lambda x: x is variable))
    (form,) = substitute([log_integrand], {variable: _VARIABLE} | {x: _argument(i) for i, x in enumerate(args)})
    return _mean_of(form, None)(_rule_of(form).rebuild(form, tuple(args)), *args)
