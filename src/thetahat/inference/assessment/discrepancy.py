"""How far each series of a batch lies from its fitted distribution, by the probability integral transform."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Expr, Values, data, exp
from thetahat.arrays import Array
from thetahat.families import numeric, support
from thetahat.families.base import Law, expressions_in
from thetahat.families.classes import classes_of
from thetahat.inference.assessment.residuals import counted
from thetahat.inference.assessment.serial import ljung_box, usual_lags
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.observation import Observation

_X = data("value to transform", ROWS)
_LEAST_EXPECTED, _MOST_CELLS = 5, 200  # The usual rule for a chi-square, and a bound on its work.
# A value on the very end of a fitted support, as the extremes of a uniform are, must not make a statistic infinite.
_EDGE = 1e-16
# An interval of less probability counts as an exact value, since its steep slope would round badly in a sum.
_NARROW = 1e-7


class Discrepancy:
    """Kolmogorov-Smirnov, Anderson-Darling and Cramér-von Mises statistics.

    Counts have Pearson's too, and rows in order Ljung and Box's. `keys` names those that there are.
    """

    def __init__(self, model: Model, point: Array, seed: int) -> None:
        self.rng, self.notes = np.random.default_rng([seed, 4]), []
        law, plain = model.spec.observations[0].law, model.structure.is_plain and not model.dependence.is_ordered
        self.is_plain, self.lags = plain, usual_lags(model) * model.dependence.is_ordered
        censored = model.spec.observations[0].response.censored
        has_cells = plain and law.discrete and not censored
        self.tops = _cell_tops(law, model.at(point), model.rows) if has_cells else np.empty(0)
        # With few rows for each parameter, the other tests cannot see a misfit.
        is_alone = len(model.spec.observations) == 1 and not (model.dependence.is_ordered or classes_of(law))
        self.by_row = law.discrete and is_alone and not (plain or censored) and len(law.moments()) > 1
        if len(self.tops) > len(model.names):
            self.notes.append(
                f"The chi-square has {len(self.tops) + 1} cells, each expecting {_LEAST_EXPECTED} or more."
            )
        elif has_cells:
            self.tops = np.empty(0)
            self.notes.append(f"There is no chi-square test: too few cells expect {_LEAST_EXPECTED} or more.")
        if censored:
            self.notes.append(
                "A censored value is spread over its interval as the fit would spread it. The samples are censored as "
                "the data appear to have been."
            )
        if not plain:
            self.notes.append("Each row is compared with its own fitted distribution.")
        if self.lags:
            self.notes.append(f"Ljung-Box tests the autocorrelation of the quantile residuals, up to lag {self.lags}.")
        self.keys = ["ks", "ad", "cvm", *["chi2"] * bool(len(self.tops) or self.by_row), *["lb"] * bool(self.lags)]

    def of(self, model: Model, parameters: Array) -> Array:
        """Return a row of statistics for each series, at parameters of shape (series, 1, dimension), or else NaN."""
        failed = np.isnan(parameters.sum((1, 2)))
        if failed.all():
            return np.full((len(failed), len(self.keys)), np.nan)
        values = model.at(np.where(failed[:, None, None], parameters[failed.argmin()], parameters))
        if (first := model.spec.observations[0]).response.censored:
            return np.where(failed[:, None], np.nan, _of_intervals(*_interval_ends(model, first, values)))
        lines = [each for each in model.spec.observations if not each.is_determined]
        parts = [self._transformed(model, each, values) for each in lines]
        serial = np.zeros(len(failed))
        for i, each in enumerate(lines):
            rows = counted(model, each)
            if self.lags:
                serial += ljung_box(model, ndtri(parts[i][2].clip(_EDGE, 1 - _EDGE)), rows, self.lags)
            if not rows.all():
                parts[i] = parts[i][0][:, rows], parts[i][1][:, rows], parts[i][2][:, rows]
        before, through, u = (np.sort(np.concatenate(each, axis=1)) for each in zip(*parts, strict=True))
        n = u.shape[1]
        middles, u = (np.arange(n) + 0.5) / n, u.clip(_EDGE, 1 - _EDGE)
        columns = [
            np.maximum(middles - through, before - middles).max(1) + 0.5 / n,
            -n - 2 * (np.log(u) + np.log1p(-u[:, ::-1])) @ middles,
            1 / (12 * n) + np.square(u - middles).sum(1),
            *([self._pearson(model, values)] if "chi2" in self.keys else []),
            *[serial] * bool(self.lags),
        ]
        return np.where(failed[:, None], np.nan, np.stack(columns, axis=1))

    def _transformed(self, model: Model, observation: Observation, values: Values) -> tuple[Array, Array, Array]:
        """The distribution function just below and at each value, and a uniform variate that lies between those."""
        law, x = observation.law, model.column(observation.response.value)
        if support.just_below(law, _X) is _X:
            (u,) = _cdf(law, [_X], x, values)
            return u, u, u
        x = np.sort(x) if self.is_plain else x
        before, through = _cdf(law, [support.just_below(law, _X), _X], x, values)
        if self.is_plain:
            return before, through, before + (through - before) * _spread_over_ties(x)
        # Dunn and Smyth's (1996) randomised residuals.
        u = before + (through - before) * self.rng.random(before.shape)
        return u, u, u

    def _pearson(self, model: Model, values: Values) -> Array:
        observation = model.spec.observations[0]
        if self.by_row:
            mean, variance = observation.law.moments()[:2]
            (terms,) = evaluate_all([(observation.response.value - mean) ** 2 / (variance + _EDGE)], values)
            return np.asarray(terms[:, 0].sum(1))
        cells, size = np.searchsorted(self.tops, model.column(observation.response.value)), len(self.tops) + 1
        observed = np.bincount((cells + size * np.arange(len(cells))[:, None]).ravel(), minlength=size * len(cells))
        (shares,) = _cdf(observation.law, [_X], self.tops[None], values)
        expected = np.maximum(model.rows * np.diff(shares, axis=1, prepend=0, append=1), _EDGE)
        return (np.square(observed.reshape(-1, size) - expected) / expected).sum(1)


def _cdf(law: Law, places: list[Expr], x: Array, values: Values) -> list[Array]:
    """Return the distribution function at each of these functions of x. Repeated counts are computed only once."""
    exprs, least = [exp(support.log_cdf(law, place)) for place in places], x.min()
    if (
        law.discrete
        and np.isfinite(least)
        and x.max() - least < x.shape[1] / 2
        and not any(expr.axis for expr in expressions_in(law))
    ):
        tables = evaluate_all(exprs, {**values, _X: np.arange(least, x.max() + 1)[None, None]})
        if all(table.shape[2] == x.max() - least + 1 for table in tables):
            return [np.take_along_axis(table[:, 0], (x - least).astype(np.intp), 1) for table in tables]
    return [each[:, 0] for each in evaluate_all(exprs, {**values, _X: x[:, None]})]


def _interval_ends(model: Model, observation: Observation, values: Values) -> tuple[Array, Array]:
    law, lower, upper = observation.law, *map(model.column, (observation.response.lower, observation.response.upper))
    # A count spans its own mass, and an exact zero the point mass there, if there is one.
    lower = lower - 1 if law.discrete else np.where((lower == 0) & (upper == 0), -np.finfo(float).tiny, lower)
    return _cdf(law, [_X], lower, values)[0], _cdf(law, [_X], upper, values)[0]


def _of_intervals(before: Array, through: Array) -> Array:
    """The three statistics, where each row is spread evenly between these chances (Czado, Gneiting and Held 2009).

    The gap between that distribution function and the uniform one is straight between knots, so it integrates exactly.
    """
    n, widths = before.shape[1], through - before
    exact = widths < _NARROW
    slopes = ~exact / (n * np.maximum(widths, _NARROW))
    knots = np.concatenate([before, through], axis=1)
    order = knots.argsort(1)
    knots, turns, jumps = (
        np.take_along_axis(each, order, 1)
        for each in (knots, np.concatenate([slopes, -slopes], axis=1), np.tile(exact / (2 * n), 2))
    )
    knots = np.pad(knots, [(0, 0), (1, 1)], constant_values=(0, 1)).clip(_EDGE, 1 - _EDGE)
    slope, risen = (np.pad(each.cumsum(1), [(0, 0), (1, 0)]) for each in (turns, jumps))
    slope, lengths, starts = slope - 1, np.diff(knots), knots[:, :-1]
    last = risen + (slope * lengths).cumsum(1)
    first = last - slope * lengths
    at_zero = first - slope * starts
    weighted = at_zero**2 * np.log1p(lengths / starts) + (at_zero + slope) ** 2 * np.log1p(lengths / (1 - knots[:, 1:]))
    columns = [
        np.maximum(abs(first), abs(last)).max(1, where=lengths > 0, initial=0),
        n * (weighted - slope**2 * lengths).sum(1),
        n * (lengths * (first**2 + first * last + last**2)).sum(1) / 3,
    ]
    return np.stack(columns, axis=1)


def _spread_over_ties(x: Array) -> Array:
    """For sorted rows, evenly spaced points of (0, 1) along each run of equal values."""
    places, rises = np.arange(x.shape[1]), np.diff(x, axis=1, prepend=-np.inf, append=np.inf) > 0
    first = np.maximum.accumulate(places * rises[:, :-1], axis=1)
    last = np.minimum.accumulate(np.where(rises[:, 1:], places, len(places))[:, ::-1], axis=1)[:, ::-1]
    return (places - first + 0.5) / (last - first + 1)


def _cell_tops(law: Law, values: Values, n: int) -> Array:
    """The largest count of every cell but the last, such that each expects enough of the sample."""
    ends = np.geomspace(1 / n, 1 / _MOST_CELLS, 20)
    chances = np.concatenate([ends, np.linspace(0, 1, _MOST_CELLS)[1:-1], 1 - ends])
    candidates = np.unique(numeric.quantile(law, chances[None, None], values))
    tops, used = [], 0.0
    for top, reached in zip(candidates, n * _cdf(law, [_X], candidates[None], values)[0][0], strict=True):
        if min(reached - used, n - reached) >= _LEAST_EXPECTED:
            tops.append(top)
            used = reached
    return np.array(tops)
