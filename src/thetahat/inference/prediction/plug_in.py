"""The distribution of each row at the estimate, and the standard error of any function of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations

import numpy as np

from thetahat.algebra.derivative import compared_in, directional
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, data, leaves
from thetahat.arrays import Array
from thetahat.inference.intervals.delta import STEP, Delta, delta_slopes
from thetahat.inference.intervals.uncertainty import length_along
from thetahat.inference.questions.concrete import Concrete, detach
from thetahat.inference.questions.covariates import rows_stand_alone
from thetahat.inference.questions.fitted import Fitted


def _step_in(symbol: Expr) -> Expr:
    return data(f"steps in {symbol.label}", symbol.axis)


@lru_cache(maxsize=256)
def _tangents(exprs: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
    """Return the exact changes of the expressions over the steps, unless a solver or a threshold makes them unfit."""
    if not rows_stand_alone(exprs) or compared_in(exprs):
        return None
    return directional(exprs, {each: _step_in(each) for each in leaves(exprs, SYMBOL)})


class PlugIn:
    """A fit at a limit predicts as the distribution that it has become.

    The delta method goes through its few arguments, so an expensive function is not evaluated for each parameter.
    """

    def __init__(self, fitted: Fitted, point: Array, delta: Delta, rows: slice) -> None:
        self.concrete, self._correlations = fitted.concrete(point), dict[tuple[Expr, Expr], Array]()
        moving = {expr: leaf for expr, leaf in detach(fitted.law)[1].items() if expr.varying}
        self._slopes, self._errors = dict[Expr, Array](), dict[Expr, Array]()

        def measure(changes: tuple[Array, ...]) -> bool:
            for leaf, change in zip(moving.values(), changes, strict=True):
                shape = np.broadcast_shapes(np.shape(change), (1, delta.steps.shape[1], 1))
                self._slopes[leaf] = delta.along_axes(np.broadcast_to(change, shape), rows)
                self._errors[leaf] = length_along(self._slopes[leaf], 1)[:, None]
            return all(np.isfinite(each).all() for each in self._errors.values())

        tangents = None if fitted.model.structure.calls else _tangents(tuple(moving))
        steps = {_step_in(each): x for each, x in fitted.model.by_symbol(delta.steps).items()}
        # A derivative may be NaN where a difference is not, as that of x^b is at x = 0.
        if tangents is None or not measure(evaluate_all(tangents, fitted.values(point) | steps)):
            measure(tuple(map(delta_slopes, evaluate_all(moving, fitted.values(delta.points)))))

    def _correlation(self, first: Expr, second: Expr) -> Array:
        if (first, second) not in self._correlations:
            a, b = (self._slopes[x] / np.where(self._errors[x] > 0, self._errors[x], 1) for x in (first, second))
            self._correlations[first, second] = np.einsum("sar,sar->sr", a, b)[:, None]
        return self._correlations[first, second]

    def error(self, function: Callable[[Concrete], Array]) -> Array:
        """Return the standard error of a function of each row's distribution, with shape (1, 1, rows)."""
        law, values, changes = self.concrete.law, self.concrete.values, {}
        for leaf, se in self._errors.items():
            around = values[leaf] + STEP * np.array([[1], [-1]]) * se
            found = function(Concrete(law, {**values, leaf: around}))
            if np.ndim(found) == 3 and found.shape[1] > 1 and (change := delta_slopes(found)).any():
                changes[leaf] = change
        if len(changes) < 2:
            return np.abs(sum(changes.values(), np.zeros((1, 1, 1))))
        # In units of their sum, the changes can be squared whatever their size.
        unit = sum(map(np.abs, changes.values()), np.full((1, 1, 1), np.finfo(float).tiny))
        shares = {leaf: each / unit for leaf, each in changes.items()}
        mixed = sum(2 * self._correlation(a, b) * shares[a] * shares[b] for a, b in combinations(shares, 2))
        return np.asarray(unit * np.sqrt(np.maximum(sum(each**2 for each in shares.values()) + mixed, 0)))
