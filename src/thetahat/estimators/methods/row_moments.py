"""What a model expects of each row, given its covariates and the rows before it: the mean and higher cumulants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from thetahat.algebra.axes import split_factor
from thetahat.algebra.calls import called
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import (
    CONSTANT,
    DATA,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    constant,
    data,
    equal,
    exp,
    leaves,
    sqrt,
)
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.families import numeric, support
from thetahat.families.base import Law, expressions_in
from thetahat.families.classes import classes_of
from thetahat.families.measured import Measured
from thetahat.families.wrappers import Truncated
from thetahat.model.observation import Observation

# The tanh-sinh rule in the probability, which reaches 1e-15 from each end; and the most counts that are summed.
_STEPS = np.linspace(-3.1, 3.1, 41)
_SHARES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS, _MOST_COUNTS = np.cosh(_STEPS) * _SHARES * (1 - _SHARES), 5000
_X = data("value in a moment")


@dataclass(frozen=True)
class RowMoments:
    """A value in the rows where it is `seen`, with its cumulants from the mean on.

    Least squares takes its sd to be in proportion to `error`. It `is_normal` if that is so, and its errors are normal.
    """

    value: Expr
    cumulants: tuple[Expr, ...]
    seen: Expr
    error: Expr = ONE
    is_discrete: bool = False
    is_normal: bool = False


def _summed(law: Law, stand_ins: tuple[Expr, ...], order: int, *args: Array) -> Array:
    """Return one cumulant of a distribution that has no formula for it."""
    values, shape = {leaf: np.array(x, ndmin=3) for leaf, x in zip(stand_ins, args, strict=True)}, (-1, 1, 1)
    if bulk := law.bulk():
        lower, upper = evaluate_all(bulk, values)
        shares, is_positive = np.linspace(0, 1, len(_STEPS)).reshape(shape), law.support()[0] is ZERO
        x = lower * (upper / lower) ** shares if is_positive else lower + (upper - lower) * shares
        weights = np.nan_to_num(np.exp(evaluate(law.log_density(_X), {**values, _X: x}))) * x**is_positive
    elif law.discrete:
        first, last = numeric.quantile(law, np.reshape([1e-13, 1 - 1e-13], shape), values)
        x = first + np.arange(min(np.nanmax(last - first, initial=0), _MOST_COUNTS) + 1).reshape(shape)
        weights = np.exp(evaluate(support.log_density(law, _X), {**values, _X: x})) + np.where(x[-1] >= last, 0, np.nan)
    else:
        shares, weights = _SHARES.reshape(shape), _WEIGHTS.reshape(shape)
        if isinstance(law, Truncated):
            # The quantiles of the whole distribution often have a formula.
            before, kept = evaluate_all([exp(support.log_cdf(law.law, law.lower)), exp(law.log_kept())], values)
            shares = np.where(kept > 1e-6 * before, np.minimum(before + kept * shares, 1 - 1e-16), np.nan)
        x = numeric.quantile(law.law if isinstance(law, Truncated) else law, shares, values)
    weights = weights / weights.sum(0)
    mean = (weights * x).sum(0)
    second, own = ((weights * (x - mean) ** power).sum(0) for power in (2, order + 1))
    return np.asarray(own - 3 * second**2 * (order == 3) if order else mean)


@lru_cache(maxsize=256)
def _cumulants(law: Law) -> tuple[Expr, ...]:
    if not law.bulk() and (declared := law.moments()):
        sizes = ONE, ONE, declared[1] * sqrt(declared[1]), declared[1] ** 2
        return tuple(x * size for x, size in zip(declared, sizes, strict=False))
    if not (law.has_tails or law.bulk()) or not law.has_mean:
        raise NotApplicableError(f"this {law.name} distribution has no known mean; use mle")
    args = tuple(dict.fromkeys(x for x in expressions_in(law) if x.op is not CONSTANT))
    stand_ins = tuple(data(f"argument {i} of a moment") for i in range(len(args)))
    plain = law.mapped(lambda x: stand_ins[args.index(x)] if x in args else x)
    # The density of a diffusion also reads how fine its own approximation is.
    settings = [x for x in leaves([plain.log_density(_X)], DATA) if x not in (*stand_ins, _X)]
    stand_ins, args = (*stand_ins, *settings), (*args, *settings)
    return tuple(called("moment", partial(_summed, plain, stand_ins, k), args, by_row=True) for k in range(4))


@lru_cache(maxsize=256)
def moments_of(lines: tuple[Observation, ...], method: str) -> tuple[RowMoments, ...]:
    return tuple(each for line in lines if not line.is_determined for each in _of_line(line, method))


def _of_line(line: Observation, method: str) -> Iterator[RowMoments]:
    law, y = line.law, line.response.value
    if line.response.censored:
        raise NotApplicableError(f"{method} cannot use censored data; mle, map and mcmc can")
    if isinstance(law, Measured):
        if (tangent := law.linearised(y)) is None:
            raise NotApplicableError(f"with a measured covariate, {method} needs normal errors; mle can fit this model")
        yield RowMoments(tangent[0], tangent[1].moments(), line.seen, tangent[1].scale, is_normal=True)
        yield from (RowMoments(x, own.moments(), line.seen, own.scale, is_normal=True) for x, own in law.observed())
    elif classes := classes_of(law):
        # Each class's indicator is weighed as a count, which gives the multinomial's own equations.
        for value in classes.values:
            share = exp(law.log_density(constant(value)))
            yield RowMoments(equal(y, value), (share, share), line.seen, is_discrete=True)
    else:
        known = [split_factor(x)[1] for argument, x in law.slots() if argument.role == "scale" and x.axis]
        trials = [x for argument, x in law.slots() if argument.role == "known" and x.axis]
        error = known[0] if len(known) == 1 and not known[0].varying and law.support()[0] is MINUS_INFINITY else ONE
        error = sqrt(trials[0]) if trials and law.discrete else error
        is_normal = law.normalised(y) is y and not any(x.varying for x in known)
        yield RowMoments(y, _cumulants(law), line.seen, error, law.discrete, is_normal)
