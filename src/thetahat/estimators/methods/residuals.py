"""Regression with normal errors, by minimising the residuals themselves. It keeps every digit of a near-exact fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import DATA, ONE, leaves
from thetahat.arrays import Array
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import DIAGNOSTIC, Estimate, Estimates
from thetahat.estimators.optimum.others import noting_equivalent
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.jacobian import value_and_slopes
from thetahat.model.likelihood.assembly import left_side_jacobian
from thetahat.model.structure.residuals import RESIDUAL_SD, ResidualForm
from thetahat.solvers.marquardt import Minimum, approach, minimise_squares
from thetahat.solvers.triangle import RANK_TOLERANCE, scaled_svd, triangular_factor
from thetahat.starts.guess import starts_of
from thetahat.starts.search import PRECISION

# Residuals below this share of the response are the rounding error of a few operations on doubles.
_ROUNDING = 8 * np.finfo(float).eps
# A judgement: from this many rows a search is slow, and residuals with no pattern show that it is not needed.
_MANY_ROWS = 1000
# With that many rows, the search ends within this share of a standard error. One step from half of one mostly does it.
_PRECISION, _LAST_STEP = 5e-4, 0.5
_PROBE = 1e-3  # In standard errors; trades the truncation error of a difference against its rounding error.


class Regression:
    """The least-squares problem of a batch. A point holds only the coefficients, at `places` among the parameters."""

    def __init__(self, model: Model, form: ResidualForm) -> None:
        self.model, self.form = model, form
        self.places = model.places_of(form.coefficients)
        self.observed = [model.column(each.observed) for each in form.each]
        self.size = np.add.reduce([model.size_of(each) for each in model.spec.observations])
        # The starts of the last search that had several.
        self.restarts: Array | None = None
        self.noise: Array = _ROUNDING**2 * sum(np.vecdot(y, y) for y in self.observed) + np.zeros(model.series)

    def _whole(self, points: Array) -> Array:
        whole = np.ones((len(points), len(self.model.names)))
        whole[:, self.places] = points
        return whole

    def residuals(self, points: Array, series: Array) -> tuple[Array, list[Array]]:
        """Return fitted less observed, and its Jacobian. One series serves any number of points."""
        every = self.model.series in (1, len(series))
        values = (self.model if every else self.model.select(series)).at(self._whole(points)[:, None])
        found = []
        for each, y in zip(self.form.each, self.observed, strict=True):
            fitted, slopes = value_and_slopes(each.fitted, self.form.coefficients, values)
            errors = fitted - (y if every or len(y) == 1 else y[series])
            found.append((errors, slopes if each.fitted.axis else [x + 0 * errors[:, None] for x in slopes]))
        if len(found) == 1:
            return found[0]
        blocks = zip(*(slopes for _, slopes in found), strict=True)
        return np.concatenate([errors for errors, _ in found], 1), [np.concatenate(parts, 2) for parts in blocks]

    def descend(self, options: Options) -> tuple[Minimum, Array]:
        """Minimise from the user's start, or from the data's if that is incomplete. The flags are as in `search`."""
        model, never = self.model, np.zeros(self.model.series, dtype=bool)
        if self.form.is_linear:
            return self._linear(), never
        if np.isnan(given := model.start(options.start)[self.places]).any():
            return self._from(starts_of(model, options.start)[:, :, self.places]), never
        return self._from(np.tile(given, (model.series, 1, 1))), never

    def search(self, options: Options) -> tuple[Minimum, Array]:
        """Return the least squares of each series, and whether that is better than the user's start led to."""
        model, (own, never) = self.model, self.descend(options)
        if self.form.is_linear or not options.start or self._is_final(own):
            return own, never
        starts = starts_of(model)[:, :, self.places]
        gap = np.square(np.vecdot(own.factor, starts[:, :1] - own.point[:, None])).sum(1)
        if (self._stationary(own) & (gap < 10 * PRECISION**2 * own.sum_of_squares)).all():
            return own, never
        other = self._from(starts)
        margin = 1e-7 * other.sum_of_squares + np.sqrt(self.noise * other.sum_of_squares) + self.noise
        margin = np.where(self._stationary(own), margin, -margin)
        better = other.sum_of_squares < own.sum_of_squares - margin
        for mine, theirs in zip(vars(own).values(), vars(other).values(), strict=True):
            mine[better] = theirs[better]
        return own, better

    def _linear(self) -> Minimum:
        series = np.arange(self.model.series)
        errors, slopes = self.residuals(np.zeros((len(series), len(self.places))), series)
        whole = triangular_factor(slopes, errors)
        factor, squares = whole[:, :-1, :-1], np.square(whole[:, -1, -1])
        usable = np.asarray(np.isfinite(whole).all((1, 2)) & factor.diagonal(0, 1, 2).all(1))
        safe = np.where(usable[:, None, None], factor, np.eye(len(self.places)))
        point = -np.linalg.solve(safe, whole[:, :-1, -1:])[:, :, 0]
        if (squares < 1e14 * self.noise).any():
            # Rounding in the response is a good part of so small a residual; one more step removes it.
            errors, slopes = self.residuals(point, series)
            whole = triangular_factor(slopes, errors)
            safe[usable] = whole[usable, :-1, :-1]
            point -= np.linalg.solve(safe, whole[:, :-1, -1:])[:, :, 0]
            squares = np.square(whole[:, -1, -1])
        return Minimum(point, np.where(usable, squares, np.inf), factor, np.zeros(len(series)))

    def _from(self, starts: Array) -> Minimum:
        """Minimise from these starts: one for each series of a batch, or several for one series, the best first."""
        if self.model.series > 1:
            return minimise_squares(self.residuals, starts[:, 0])
        if starts.shape[1] > 1:
            self.restarts = starts[0]
            if self.model.rows >= _MANY_ROWS and self._is_final(first := self._from(starts[:, :1])):
                return first
            rough = minimise_squares(self.residuals, starts[0], iterations=12, tolerance=PRECISION, quorum=1)
            squares = rough.sum_of_squares
            starts = rough.point[None, [(squares <= (1 + 2 * PRECISION**2) * squares.min() + self.noise).argmax()]]
        if self.model.rows < _MANY_ROWS:
            return minimise_squares(self.residuals, starts[0])
        one_error, linear = self.size[0] ** -0.5, np.zeros(len(self.model.names), dtype=bool)
        linear[self.model.places_of(self.form.linear)] = True
        near = approach(self.residuals, starts[0], linear[self.places], _LAST_STEP * one_error)
        return minimise_squares(self.residuals, near, tolerance=_PRECISION * one_error)

    def _stationary(self, solution: Minimum) -> Array:
        """Whether one more step would move the point by under a thousandth of a standard error."""
        squares = solution.sum_of_squares
        return np.asarray((solution.reachable <= 1e-6 * squares / self.size + self.noise) & (squares < np.inf))

    def _is_final(self, solution: Minimum) -> bool:
        """Whether it is an optimum that leaves only noise: neighbours along the one covariate have unrelated errors."""
        if self.model.series > 1 or not self._stationary(solution)[0]:
            return False
        parameters = self._whole(solution.point)[None]
        if self.model.spec.dynamics.is_ordered:
            from thetahat.starts.dynamic import leaves_only_noise

            return leaves_only_noise(self.model, parameters)
        columns = [leaf for leaf in leaves([each.fitted for each in self.form.each], DATA) if leaf.axis == ROWS]
        if self.model.rows < _MANY_ROWS or len(columns) != 1 or len(self.form.each) > 1:
            return False
        x = self.model.values[columns[0]][0, 0]
        errors = (self.model.evaluate([self.form.each[0].fitted], parameters)[0][0] - self.observed[0])[0]
        errors = errors if (x[1:] >= x[:-1]).all() else errors[x.argsort()]
        return bool(abs(errors[1:] @ errors[:-1]) * np.sqrt(len(x)) <= 3 * (errors @ errors))

    def with_any_equivalent(self, estimate: Estimate) -> Estimate:
        """Follow every start to its end, to name another set of values that fits as well."""
        if self.restarts is None:
            return estimate
        ends, least = minimise_squares(self.residuals, self.restarts), estimate.diagnostics["sum_of_squares"]
        points = np.tile(estimate.point, (len(ends.point), 1))
        points[:, self.places] = ends.point
        variance = least / self.size if self.form.spread else 1
        return noting_equivalent(estimate, self.model.names, points, (ends.sum_of_squares - least) / (2 * variance))

    def linearised_at(self, parameters: Array) -> Minimum:
        """Return the residuals' factor at optima that another search has verified."""
        point = parameters[:, self.places]
        errors, slopes = self.residuals(point, np.arange(len(point)))
        return Minimum(point, np.vecdot(errors, errors), triangular_factor(slopes), np.zeros(len(point)))

    def _observed_axes(self, point: Array, axes: Array, sd: Array) -> Array:
        """Add the curve's second derivatives to the information, by differences. NaN where it is no maximum."""
        series, size = np.arange(len(point)), len(self.places)
        errors, slopes = self.residuals(point, series)
        steps = _PROBE * sd[:, None, None] * axes
        pulls = [slopes, *(self.residuals(point + steps[:, :, k], series)[1] for k in range(size))]
        sums = np.stack([np.concatenate([np.vecdot(x, errors[:, None]) for x in parts], 1) for parts in pulls], 1)
        second = (sums[:, 1:] - sums[:, :1]) @ axes / (_PROBE * sd[:, None, None])
        values, rotation = np.linalg.eigh(np.eye(size) + np.nan_to_num((second + second.swapaxes(1, 2)) / 2))
        return np.asarray(axes @ rotation / np.sqrt(values)[:, None])

    def estimates(self, solution: Minimum, *, unbiased: bool) -> Estimates:
        """Turn minima into estimates; an irregular one fails. If `unbiased`, the sd has the divisor n - p."""
        model, form, squares = self.model, self.form, solution.sum_of_squares
        df = self.size - len(self.places)
        divisor, exact = df if unbiased else self.size, (squares <= self.noise) & (form.spread is not None)
        sd = np.sqrt(squares / divisor) if form.spread else np.ones(model.series)
        _, singular, directions = scaled_svd(solution.factor)
        axes = (directions / singular[:, :, None]).swapaxes(1, 2)
        if not unbiased and not form.is_linear:
            axes = self._observed_axes(solution.point, axes, sd)
        points, covariance = self._whole(solution.point), np.zeros((model.series, *(len(model.names),) * 2))
        covariance[:, self.places[:, None], self.places] = axes @ axes.swapaxes(1, 2) * np.square(sd)[:, None, None]
        optimum, slope = sum((each.height_at_zero for each in form.each), left_side_jacobian(model)), ONE
        if form.spread and form.from_sd:
            place, slope = model.slices[form.spread].start, derivative(form.scale, form.spread)
            # An exact fit has no sd, but what is computed from the estimate needs one that is positive.
            floored = np.maximum(sd, np.sqrt(self.noise / self.size) / 8 + 1e-150)
            points[:, place] = evaluate(form.from_sd, {**model.values, RESIDUAL_SD: floored[:, None, None]}).ravel()
        optima, slopes = (np.ravel(x) for x in evaluate_all((optimum, slope), model.at(points[:, None])))
        if form.spread:
            covariance[:, place, place] = np.square(sd / slopes) / (2 * divisor)
            # The log-likelihood is that of the maximum, whichever divisor the sd has.
            loglik = optima + self.size * (np.log(floored) - 0.5 * np.log(squares / self.size) - 0.5)
        else:
            loglik = optima - squares / 2
        regular = self._stationary(solution) & (singular[:, -1] > RANK_TOLERANCE * singular[:, 0]) & (optima > -np.inf)
        regular &= np.isfinite(covariance).all((1, 2))

        found = Estimates.of(points, covariance, loglik + np.zeros(model.series))
        found.columns |= {f"{DIAGNOSTIC}sum_of_squares": squares.copy(), f"{DIAGNOSTIC}df_residual": df + 0.0}
        found.columns |= {"df": df + 0.0} if unbiased and form.spread else {}
        for i in np.flatnonzero(exact).tolist():
            note = "The model fits the data exactly, to rounding error, so the sd and the standard errors are zero."
            found[i] = replace(found[i], notes=(note,), status="ok" if unbiased else "boundary")
        if not regular.all():
            found.merge(np.flatnonzero(~regular), Estimates.blank(int((~regular).sum())))
        return found


def direct_estimates(
    model: Model, options: Options, solve: Callable[[Regression, Options], tuple[Minimum, Array]], *, unbiased: bool
) -> Estimates:
    """Fit a normal regression on its residuals. A series that fails here is left to the general search."""
    structure = model.structure
    form = None if structure.is_plain else structure.residual_form(model.counts)
    if form is None or structure.requirements or options.search != "auto":
        return Estimates.blank(model.series)
    regression = Regression(model, form)
    with np.errstate(all="ignore"):
        solution, rescued = solve(regression, options)
        if unsigned := structure.unsigned(False):
            # The descent knows no bounds, and may have crossed to a mirror image.
            signs = np.where(np.isin(regression.places, model.places_of(unsigned)) & (solution.point < 0), -1, 1)
            solution = replace(solution, point=solution.point * signs, factor=solution.factor * signs[:, None])
        found = regression.estimates(solution, unbiased=unbiased)
        if model.spec.dynamics.time and not found.having("failed").any():
            found[0] = regression.with_any_equivalent(found[0])
    note = "The start did not lead to the best fit, which a search from the data found."
    for i in np.flatnonzero(rescued & ~found.having("failed")).tolist():
        found[i] = found[i].noting(note)
    return found
