"""A distribution with numbers for its arguments, so that any subset of them can be worked on further."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import CONSTANT, Expr, Values, absolute, data, exp, log, log1p, maximum, minimum, where
from thetahat.algebra.functions import expm1, floor
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families import numeric, support
from thetahat.families.base import Law

X, _P = data("value of the law"), data("probability of the law")
_NEWTON_STEPS = 25  # Whatever is left then goes to bisection, so this decides only speed.


@lru_cache(maxsize=256)
def detach(law: Law) -> tuple[Law, dict[Expr, Expr]]:
    """The distribution with a plain leaf for each argument that is no constant, and the leaf of each such argument."""
    found: dict[Expr, Expr] = {}

    def leaf(expr: Expr) -> Expr:
        return expr if expr.op is CONSTANT else found.setdefault(expr, data(f"argument {len(found)}"))

    return law.mapped(leaf), found


def _error(law: Law, x: Expr) -> tuple[Expr, Expr]:
    """The log of the nearer tail at x, and how far that has passed the wanted one."""
    tail = where(_P <= 0.5, support.log_cdf(law, x), support.log_sf(law, x))
    return tail, where(_P <= 0.5, tail - log(_P), log1p(-_P) - tail)


@lru_cache(maxsize=256)
def _newton(law: Law) -> tuple[Expr, Expr, Expr]:
    """Return expressions for a quantile's first trial, for whether X is the quantile, and for the next trial."""
    (lower, upper), (tail, error) = law.support(), _error(law, X)
    mean = (*law.moments(), law.typical())[0]
    first = where(absolute(mean) < np.inf, mean, law.typical())
    if law.discrete:
        # Rounding must not push a p that lies exactly on a step over to the next count.
        error, before = error + 1e-12, _error(law, X - 1)[1] + 1e-12
        over, jump = (error >= 0) & (before < 0), -floor(error / (error - before))
        jump = where(absolute(jump) > 0, jump, where(error < 0, 1, -1))
        return floor(first), over, where(over, X, minimum(maximum(X + jump, lower), upper))
    step = -error * exp(tail - support.log_density(law, X))
    # Towards an end of the support the step is taken in the log of the distance, so it never passes.
    gap = where(step < 0, X - lower, X - upper)
    return first, absolute(error) < 1e-8, X + where(absolute(gap) < np.inf, gap * expm1(step / gap), step)


@lru_cache(maxsize=1024)
def _formula(law: Law, make: Callable[[Law, Expr], Expr]) -> Expr:
    return make(law, X)


@dataclass(frozen=True)
class Concrete:
    """A distribution whose arguments are leaves, with `values` for them that broadcast against each other."""

    law: Law
    values: dict[Expr, Array]

    @classmethod
    def of(cls, law: Law, values: Values) -> Concrete:
        if not law.has_tails:
            raise NotApplicableError(f"{law.name}(...) has no distribution function, which this question needs")
        detached, arguments = detach(law)
        return cls(detached, dict(zip(arguments.values(), evaluate_all(arguments, values), strict=True)))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(value.shape for value in self.values.values()))

    def evaluate(self, exprs: Iterable[Expr], x: Array | float = 0.0) -> tuple[Array, ...]:
        return evaluate_all(exprs, {**self.values, X: np.asarray(x)})

    def at(self, make: Callable[[Law, Expr], Expr], x: Array) -> Array:
        """Evaluate at x a function of `families.support`, such as `log_cdf`."""
        return self.evaluate([_formula(self.law, make)], x)[0]

    def map(self, change: Callable[[Array], Array]) -> Concrete:
        return Concrete(self.law, {leaf: change(value) for leaf, value in self.values.items()})

    def quantile(self, p: Array) -> Array:
        """Return quantiles, in closed form or by Newton's method, which takes a tenth of bisection's evaluations."""
        law, shape = self.law, np.broadcast_shapes(self.shape, np.shape(p))
        if law.quantile(_P) is not None:
            return np.broadcast_to(numeric.quantile(law, p, self.values), shape)
        values = {leaf: np.broadcast_to(value, shape).ravel() for leaf, value in {**self.values, _P: p}.items()}
        first, *iteration = _newton(law)
        found = np.full(values[_P].size, np.nan)
        going = np.arange(len(found))
        some = {**values, X: evaluate_all([first], values)[0] + np.zeros(len(found))}
        for _ in range(_NEWTON_STEPS):
            over, some[X] = evaluate_all(iteration, some)
            done = over > 0
            found[going[done]] = some[X][done]
            if not (rest := ~done & np.isfinite(some[X])).any():
                break
            if not rest.all():
                going, some = going[rest], {leaf: value[rest] for leaf, value in some.items()}
        for p_end, end in enumerate(evaluate_all(law.support(), values)):
            found = np.where(values[_P] == p_end, end, found)
        if (left := np.isnan(found)).any():
            found[left] = numeric.quantile(law, values[_P][left], {leaf: x[left] for leaf, x in values.items()})
        return found.reshape(shape)

    def smooth_quantile(self, p: Array) -> Array:
        """The quantile; for counts, a continuous function of the arguments that rounds up to it."""
        found = self.quantile(p)
        if not self.law.discrete:
            return found
        with np.errstate(all="ignore"):
            beyond = (1 - p - np.exp(self.at(support.log_sf, found))) / np.exp(self.at(support.log_density, found))
        return found - np.clip(np.nan_to_num(beyond), 0, 1 - 1e-9)
