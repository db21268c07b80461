"""A distribution whose covariates were measured with known normal errors.

The true values of each come from a normal population, whose mean and sd are estimated, and the likelihood integrates
over them (Kelly 2007). With no such population a slope would still shrink towards zero, as if there were no errors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from thetahat.algebra.derivative import compared_in, derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, Op, data, leaves, ordered, sqrt, substitute, symbol
from thetahat.algebra.functions import frozen
from thetahat.algebra.quadrature import log_mean_exp
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.arrays import Array
from thetahat.families import support
from thetahat.families.base import Argument, Evaluator, Law
from thetahat.families.normal import Normal
from thetahat.families.numeric import draw, values_of
from thetahat.families.sample import Sample

# A value with the sd of its error. It stands for the value wherever the error does not matter.
measured = Op("measured", None, lambda *_: (1, None), lambda x, _: x)
_POPULATION = replace(Normal.loc, name="mean of the true values"), replace(Normal.scale, name="sd of the true values")
_LEAST_SCALE = 1e-3  # Of the spread that the covariates' errors cause, which it changes by a millionth.
_COST = 500  # A row that needs a quadrature, in rows of a usual family.
_ITERATIONS, _SETTLED = 200, 1e-11  # For the nearest point, whose steps are in sds of the errors.


def measurements_in(exprs: Sequence[Expr]) -> list[Expr]:
    return [each for each in ordered(exprs) if each.op is measured]


def as_exact(expr: Expr) -> Expr:
    return substitute([expr], {each: each.args[0] for each in measurements_in([expr])})[0]


def _dot(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    return sum((x * y for x, y in zip(a, b, strict=True)), ZERO)


class Measured(Law):
    """`law`, whose arguments hold these `measurements`. Each has a mean and an sd in `populations`."""

    def __init__(self, law: Law, measurements: tuple[Expr, ...], populations: tuple[tuple[Expr, Expr], ...]) -> None:
        self.law, self.measurements, self.populations = law, measurements, populations
        self.discrete, self.atom_at_zero, self.includes_ends = law.discrete, law.atom_at_zero, law.includes_ends
        self._trues = [symbol(f"true value {i}", x.axis) for i, x in enumerate(measurements)]
        self.cost = law.cost * (1 if self._in_closed_form() else _COST)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.law.name

    def parts(self) -> tuple[Any, ...]:
        return self.law, self.measurements, self.populations

    def slots(self) -> list[tuple[Argument, Expr]]:
        return [*self.law.slots(), *(slot for each in self.populations for slot in zip(_POPULATION, each, strict=True))]

    def guess(self, sample: Sample) -> list[Array]:
        return [*self.law.guess(sample), *[np.ones(len(sample.n))] * (2 * len(self.populations))]

    def support(self) -> tuple[Expr, Expr]:
        return self.law.support()

    def typical(self) -> Expr:
        return self.law.typical()

    @cached_property
    def _filtered(self) -> tuple[list[Normal], list[Expr], list[list[Expr]]]:
        """Each measurement's distribution given those before it; and given all, the true values' means and covariance.

        A population's mean may be linear in other true values. The updates are the Kalman filter's.
        """
        trues, size = dict(zip(self.measurements, self._trues, strict=True)), len(self._trues)
        shocks, paths = [symbol(f"shock {i}") for i in range(size)], dict[Expr, Expr]()
        wholes = {x: mean + sd * z for x, (mean, sd), z in zip(trues, self.populations, shocks, strict=True)}
        for x in sorted(wholes, key=lambda x: len(measurements_in([wholes[x]]))):
            (paths[x],) = substitute([wholes[x]], paths)
        means = list(substitute([paths[x] for x in trues], dict.fromkeys(shocks, ZERO)))
        loadings = [[derivative(paths[x], z) for z in shocks] for x in trues]
        covariance, laws = [[_dot(a, b) for b in loadings] for a in loadings], []
        for i, (x, error) in enumerate(each.args for each in trues):
            own, noise, surprise = covariance[i], error * error, x - means[i]
            total = own[i] + noise
            laws.append(Normal(means[i], sqrt(total)))
            # The measured value's own entries are written so that they are exact where it has no error.
            means = [
                x - surprise * (noise / total) if j == i else m + surprise * (own[j] / total)
                for j, m in enumerate(means)
            ]
            covariance = [
                [c * (noise / total) if i in (j, k) else c - own[j] * own[k] / total for k, c in enumerate(row)]
                for j, row in enumerate(covariance)
            ]
        return laws, means, covariance

    def observed(self) -> list[tuple[Expr, Normal]]:
        """Return each covariate as it was measured, with its distribution given those before it."""
        return [(x.args[0], law) for x, law in zip(self.measurements, self._filtered[0], strict=True)]

    @property
    def log_given(self) -> Expr:  # type: ignore[override]
        return sum((law.log_density(x) for x, law in self.observed()), ZERO)

    def _true_values(self, scores: Sequence[Expr]) -> list[Expr]:
        """Return the true values given the measurements, from independent standard normal scores, by Cholesky."""
        (_, means, covariance), rows = self._filtered, list[list[Expr]]()
        for i, own in enumerate(covariance):
            row: list[Expr] = []
            for j in range(i):
                row.append((own[j] - _dot(row, rows[j][:j])) / rows[j][j])
            rows.append([*row, sqrt(own[i] - _dot(row, row) + 1e-300)])
        return [mean + _dot(row, scores[: len(row)]) for mean, row in zip(means, rows, strict=True)]

    def _variance(self, slopes: Sequence[Expr]) -> Expr:
        return _dot(slopes, [_dot(row, slopes) for row in self._filtered[2]])

    def _at(self, values: Sequence[Expr]) -> Law:
        return self.law.mapped(lambda expr: substitute([expr], dict(zip(self.measurements, values, strict=True)))[0])

    def _as_normal(self, expr: Expr) -> tuple[Expr, Expr] | None:
        """Return the mean and the variance of an expression in the true values, if it is linear in them."""
        slopes = [derivative(expr, x) for x in self._trues]
        if not {*self._trues}.isdisjoint([*ordered(slopes), *compared_in([expr])]):
            return None
        return self._at_means([expr])[0], self._variance(slopes)

    def _at_means(self, exprs: Sequence[Expr]) -> Sequence[Expr]:
        return substitute(exprs, dict(zip(self._trues, self._filtered[1], strict=True)))

    def _in_closed_form(self) -> Law | None:
        law = self._at(self._trues)
        if law.normalised(ZERO) is None:
            return None
        location, scale = (expr for _, expr in law.slots())
        if not {*self._trues}.isdisjoint(ordered([scale])) or (found := self._as_normal(location)) is None:
            return None
        return law.mapped({location: found[0], scale: sqrt(scale * scale + found[1])}.__getitem__)

    def _with_least_scale(self, law: Law) -> Law:
        """As the response's own sd vanishes the likelihood levels off, but no grid could follow the integrand there."""
        if law.normalised(ZERO) is None:
            return law
        location, scale = (expr for _, expr in law.slots())
        floor = _LEAST_SCALE**2 * self._variance(self._at_means([derivative(location, x) for x in self._trues]))
        return law.mapped({location: location, scale: sqrt(scale * scale + floor)}.__getitem__)

    def _averaged(self, term: Callable[[Law], Expr]) -> Expr:
        """Return the log of the mean of a density or a probability. One predictor needs only one integral."""
        if closed := self._in_closed_form():
            return term(closed)
        law, z = self._with_least_scale(self._at(self._trues)), symbol("standard true value")
        whole, trues = term(law) + support.legal(law, [x for _, x in law.slots() if not x.axis]), {*self._trues}
        for part in ordered([whole]):
            if trues - {*leaves([part], SYMBOL)} or trues & {*leaves(substitute([whole], {part: z}), SYMBOL)}:
                continue
            if found := self._as_normal(part):
                return log_mean_exp(substitute([whole], {part: found[0] + sqrt(found[1] + 1e-300) * z})[0], z)
        scores = [symbol(f"standard true value {i}", x.axis) for i, x in enumerate(self._trues)]
        (whole,) = substitute([whole], dict(zip(self._trues, self._true_values(scores), strict=True)))
        for score in scores:
            whole = log_mean_exp(substitute([whole], {score: z})[0], z)
        return whole

    def log_density(self, x: Expr) -> Expr:
        return self._averaged(lambda law: law.log_density(x))

    def log_cdf(self, x: Expr) -> Expr:
        return self._averaged(lambda law: support.log_cdf(law, x))

    def log_sf(self, x: Expr) -> Expr:
        return self._averaged(lambda law: support.log_sf(law, x))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        trues = [data(f"drawn true value {i}", x.axis) for i, x in enumerate(self.measurements)]
        scores = [data(f"drawn score {i}", x.axis) for i, x in enumerate(self.measurements)]
        values = values_of(self, value)
        drawn = evaluate_all(self._true_values(scores), values | {x: rng.standard_normal(size) for x in scores})
        return draw(self._at(trues), rng, size, values | dict(zip(trues, drawn, strict=True)))

    def linearised(self, response: Expr) -> tuple[Expr, Normal] | None:
        """For normal errors: the response, and its distribution along the tangent at the curve's nearest point.

        Its standardised residual is the orthogonal distance, and the slopes of its mean are that distance's own.
        """
        if (y := self.law.normalised(response)) is None:
            return None
        curve, scale = (expr for _, expr in self._at(self._trues).slots())
        shifts = [symbol(f"shift {i}") for i in range(len(self._trues))]
        moved = {x: m.args[0] + m.args[1] * u for x, m, u in zip(self._trues, self.measurements, shifts, strict=True)}
        (curve,), scale = substitute([curve], moved), as_exact(self.law.slots()[1][1])
        nearest = dict(zip(shifts, _nearest((curve - y) / scale, tuple(shifts)), strict=True))
        curve, *slopes = substitute([curve, *(derivative(curve, u) for u in shifts)], nearest)
        mean = curve - sum((frozen(slope * u) for slope, u in zip(slopes, nearest.values(), strict=True)), ZERO)
        return y, Normal(mean, sqrt(sum((frozen(slope * slope) for slope in slopes), scale * scale)))


@lru_cache(maxsize=256)
def _nearest(residual: Expr, shifts: tuple[Expr, ...]) -> list[Expr]:
    """Return the shifts with the least sum of their own squares and the residual's, from damped Gauss-Newton steps."""
    exprs = residual, *(derivative(residual, u) for u in shifts)
    args = outer_parts(exprs, reaching(exprs, shifts.__contains__))
    stand_ins = [data(f"argument {i} of a nearest point") for i in range(len(args))]
    exprs = substitute(exprs, dict(zip(args, stand_ins, strict=True)))

    def search(place: int, *arrays: Array) -> Array:
        def at(point: Array) -> tuple[Array, Array, Array]:
            given = dict(zip((*stand_ins, *shifts), (*arrays, *point), strict=True))
            found = np.array(np.broadcast_arrays(point[0], *evaluate_all(exprs, given))[1:])
            return found[0], found[1:], np.square(found[0]) + np.square(point).sum(0)

        here = np.zeros((len(shifts), *np.broadcast_shapes(*map(np.shape, arrays))))
        (value, slopes, height), share = at(here), np.ones(here.shape[1:])
        for _ in range(_ITERATIONS):
            step = share * (slopes * ((slopes * here).sum(0) - value) / (1 + np.square(slopes).sum(0)) - here)
            if not (np.abs(step) > _SETTLED).any():
                break
            trial = at(here + step)
            # Rounding hides the last gains, so a step that loses no more than that is taken.
            is_better = trial[2] <= height * (1 + 1e-13 * share**2)
            value, slopes, height = (
                np.where(is_better, a, b) for a, b in zip(trial, (value, slopes, height), strict=True)
            )
            here, share = (
                np.where(is_better, here + step, here),
                np.where(is_better, np.minimum(1.2 * share, 1), share / 3),
            )
        return np.asarray(here[place])

    ops = (Op("nearest point", partial(search, i), lambda _, *x: (None,) * len(x)) for i in range(len(shifts)))
    return [op(*args) for op in ops]
