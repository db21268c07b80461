"""Regression with normal errors, by minimising the residuals themselves. It keeps every digit of a near-exact fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.differences import rough_slopes
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE
from thetahat.arrays import Array
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import DIAGNOSTIC, Estimate, Estimates
from thetahat.estimators.optimum.others import DEPTH, note_unfinished, with_optima
from thetahat.model.bound import Model
from thetahat.model.jacobian import stacked_slopes
from thetahat.model.likelihood.assembly import left_side_jacobian
from thetahat.model.structure.residuals import RESIDUAL_SD, ResidualForm
from thetahat.optimize.descents import optimise_from
from thetahat.optimize.distinct import same_height
from thetahat.optimize.newton import Optima
from thetahat.optimize.search import descend, search
from thetahat.precision.covariance import stretched
from thetahat.solvers.triangle import inverse_of, triangular_factor
from thetahat.starts.candidates import ROUGH, best_first, in_usual_form, without_explosive
from thetahat.starts.curve import Curve
from thetahat.starts.lines import Line
from thetahat.starts.trials import roughly

# Residuals below this share of the response are the rounding error of a few operations on doubles.
_ROUNDING = 8 * np.finfo(float).eps
# The predicted rise at which a curve is finished. Gauss-Newton does not square its error, so this is 1e-7 of an error.
_FINISHED = 1e-14
_PROBE = 1e-3  # In standard errors; trades the truncation error of a difference against its rounding error.


@dataclass(frozen=True)
class Minimum:
    """Each series' least squares, which are infinite if it has no regular one. `factor` is R of the Jacobian's QR."""

    point: Array
    sum_of_squares: Array
    factor: Array


@dataclass(frozen=True)
class Solved:
    """A minimum, all the `optima` of its search with their `points`, and whether that `rescued` the user's start."""

    minimum: Minimum
    optima: Optima | None = None
    points: Array | None = None
    rescued: Array | bool = False
    unfinished: Array | bool = False


class Regression:
    """The least-squares problem of a batch. A point holds only the coefficients, at `places` among the parameters."""

    def __init__(self, model: Model, form: ResidualForm) -> None:
        self.model, self.form = model, form
        self.places = model.places_of(form.coefficients)
        self.observed = [model.column(each.observed) for each in form.each]
        self.size = np.add.reduce([model.size_of(each) for each in model.spec.observations])
        self.noise: Array = _ROUNDING**2 * sum(np.vecdot(y, y) for y in self.observed) + np.zeros(model.series)

    def _whole(self, points: Array) -> Array:
        whole = np.ones((len(points), len(self.model.names)))
        whole[:, self.places] = points
        return whole

    def residuals(self, points: Array, model: Model | None = None) -> tuple[Array, list[Array]]:
        """Return fitted less observed, and its Jacobian."""
        errors = tuple(each.fitted - each.observed for each in self.form.each)
        return stacked_slopes(errors, self.form.coefficients, (model or self.model).at(self._whole(points)[:, None]))

    def _curve(self, model: Model, options: Options) -> Curve:
        lines = tuple(Line(each.mean, each.response, each.weight) for each in self.form.each)
        return Curve.of(model, lines, list(self.form.coefficients), backend=options.backend)

    def descend(self, options: Options) -> Solved:
        """Minimise from the user's start alone, or search if there is none."""
        if self.form.is_linear or not options.start:
            return self.search(options)
        curve = self._curve(self.model, options)
        target = curve.starting_at(self.model.start(options.start))
        best = descend(target, _FINISHED).optima if target.proposer.starts.size else search(target, _FINISHED).optima
        return Solved(self._finished(self._points(curve, best.point[:, :1], options)[:, 0], best.regular[:, 0]))

    def search(self, options: Options) -> Solved:
        model, series = self.model, np.arange(self.model.series)
        if self.form.is_linear:
            return Solved(self._stepped(np.zeros((model.series, len(self.places)))))
        curve, rough = self._curve(model, options), roughly(model)
        target = (curve if rough is model else self._curve(rough, options)).starting_at(model.start(options.start))
        with rough_slopes():
            found = search(target, ROUGH)
        optima, started = found.optima, bool(target.proposer.starts.size)
        if optima.value.shape[1] > 1:
            optima = without_explosive(model, optima, model.values | curve.completed(optima.point))
            heights = optima.value + same_height(ROUGH) * optima.regular
            # The user's start decides between equal fits, and it is the first of them.
            order = np.argsort(~(heights >= heights.max(1, keepdims=True) - same_height(ROUGH)), 1, stable=True)
            optima = optima[series[:, None], order if started else best_first(curve, optima, heights)]
        rescued = started & ~(found.first > optima.value[:, 0] - same_height(ROUGH))
        # The others are finished too, which shows any that only rested on a long ridge.
        place = np.nonzero(
            (optima.regular & (optima.value > optima.value[:, :1] - DEPTH)) | (np.arange(optima.value.shape[1]) == 0)
        )
        own = curve.target if len(place[0]) == model.series else curve.target.select(place[0])
        optima[place] = optimise_from(own, optima.point[place][:, None], 200, optima.factor[place], _FINISHED)[:, 0]
        points = self._points(curve, optima.point, options)
        return Solved(self._finished(points[:, 0], optima.regular[:, 0]), optima, points, rescued, found.unfinished)

    def _points(self, curve: Curve, points: Array, options: Options) -> Array:
        given = [each.symbol for each in self.model.spec.parameters if each.name in (options.start or ())]
        values = in_usual_form(self.model, curve.completed(points), given)
        return np.concatenate([values[each] for each in self.form.coefficients], 2)

    def _finished(self, point: Array, regular: Array) -> Minimum:
        found = self._stepped(point)
        return replace(found, sum_of_squares=np.where(regular, found.sum_of_squares, np.inf))

    def _stepped(self, point: Array) -> Minimum:
        """Take a Gauss-Newton step, which solves a linear problem."""
        for _ in range(2):
            errors, slopes = self.residuals(point)
            whole = triangular_factor(slopes, errors)
            factor, squares = whole[:, :-1, :-1], np.square(whole[:, -1, -1])
            usable = np.asarray(np.isfinite(whole).all((1, 2)) & factor.diagonal(0, 1, 2).all(1))
            safe = factor if usable.all() else np.where(usable[:, None, None], factor, np.eye(len(self.places)))
            point = point - np.linalg.solve(safe, whole[:, :-1, -1:])[:, :, 0]
            # Rounding in the response may be a good part of the residual; one more step then removes it.
            if not (squares < 1e14 * self.noise).any():
                break
        return Minimum(point, np.where(usable, squares, np.inf), factor)

    def with_others(self, found: Estimates, solved: Solved) -> None:
        """Add to the estimates what the search found besides them."""
        if solved.optima is None or solved.points is None:
            return
        found.revise(lambda detail: detail._replace(diagnostics={"other_optima": []}))
        fitted, gaps = ~found.having("failed"), solved.optima.value[:, :1] - solved.optima.value
        for i in np.flatnonzero(fitted & solved.optima.settled[:, 1:].any(1)).tolist():
            points, shortfalls = np.tile(found[i].point, (gaps.shape[1], 1)), gaps[i]
            points[:, self.places], ratios = solved.points[i], np.exp(2 * gaps[i] / self.size[i])
            if not self.form.spread:
                shortfalls = solved.minimum.sum_of_squares[i] * (ratios - 1) / 2
            shortfalls = np.where(
                solved.optima.settled[i] & _is_allowed(own := self.model.select(np.array([i])), points[None])[0],
                shortfalls,
                np.inf,
            )
            found[i] = with_optima(found[i], own, points, shortfalls, solved.optima.regular[i])
        note = "The start did not lead to the best fit, which a search from the data found."
        for i in np.flatnonzero(solved.rescued & fitted).tolist():
            found[i] = found[i].noting(note)
        note_unfinished(found, solved.unfinished)

    def linearised_at(self, parameters: Array) -> Minimum:
        """Return the residuals' factor at optima that another search has verified."""
        point = parameters[:, self.places]
        errors, slopes = self.residuals(point)
        return Minimum(point, np.vecdot(errors, errors), triangular_factor(slopes))

    def _observed_axes(self, point: Array, axes: Array, sd: Array) -> Array:
        """Add the curve's second derivatives to the information, by differences. NaN where it is no maximum."""
        (series, size), steps = point.shape, _PROBE * sd[:, None, None] * axes.mT
        near = (point[:, None] + np.concatenate([0 * steps[:, :1], steps], 1)).reshape(-1, size)
        errors, slopes = self.residuals(near, self.model.select(np.arange(series).repeat(size + 1)))
        errors = errors[:: size + 1].repeat(size + 1, 0)[:, None]
        sums = np.concatenate([np.vecdot(x, errors) for x in slopes], 1).reshape(series, size + 1, size)
        second = (sums[:, 1:] - sums[:, :1]) @ axes / (_PROBE * sd[:, None, None])
        values, rotation = np.linalg.eigh(np.eye(size) + np.nan_to_num((second + second.swapaxes(1, 2)) / 2))
        return np.asarray(axes @ rotation / np.sqrt(values)[:, None])

    def from_maximum(self, found: Estimate, *, unbiased: bool) -> Estimate:
        """Add the sum of squares to the maximum likelihood of one series. If `unbiased`, the sd takes n - p."""
        model, form, point = self.model, self.form, found.point.copy()
        errors = model.evaluate([each.fitted - each.observed for each in form.each], point[None, None])
        squares, size = float(sum(np.square(each).sum() for each in errors)), float(self.size[0])
        df = size - len(self.places)
        found = replace(found, diagnostics={**found.diagnostics, "sum_of_squares": squares, "df_residual": df})
        # Normal equations leave ten times the rounding error of a QR factor.
        found = _as_exact(found, unbiased) if form.spread and squares <= 100 * self.noise[0] else found
        if not (unbiased and form.spread and form.from_sd) or found.covariance is None:
            return found
        place, factors = model.slices[form.spread].start, np.full(len(point), np.sqrt(size / df))
        sd = np.sqrt(np.full((1, 1, 1), squares / df))
        point[place] = evaluate(form.from_sd, {**model.values, RESIDUAL_SD: sd}).item()
        se = sd / np.sqrt(2 * df) / evaluate(derivative(form.scale, form.spread), model.at(point[None, None]))
        factors[place] = se.item() / np.sqrt(found.covariance.diagonal()[place])
        return replace(found, point=point, covariance=stretched(found.covariance, factors), df=df)

    def estimates(self, solution: Minimum, *, unbiased: bool) -> Estimates:
        """Turn minima into estimates; an irregular one fails. If `unbiased`, the sd has the divisor n - p."""
        model, form, squares = self.model, self.form, solution.sum_of_squares
        df = self.size - len(self.places)
        divisor, exact = df if unbiased else self.size, (squares <= self.noise) & (form.spread is not None)
        sd = np.sqrt(squares / divisor) if form.spread else np.ones(model.series)
        axes, is_full_rank = inverse_of(solution.factor)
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
        regular = (squares < np.inf) & is_full_rank & (optima > -np.inf)
        regular &= np.isfinite(covariance).all((1, 2)) & _is_allowed(model, points[:, None])[:, 0]

        found = Estimates.of(points, covariance, loglik + np.zeros(model.series))
        found.columns |= {f"{DIAGNOSTIC}sum_of_squares": squares.copy(), f"{DIAGNOSTIC}df_residual": df + 0.0}
        found.columns |= {"df": df + 0.0} if unbiased and form.spread else {}
        for i in np.flatnonzero(exact).tolist():
            found[i] = _as_exact(found[i], unbiased)
        if not regular.all():
            found.merge(np.flatnonzero(~regular), Estimates.blank(int((~regular).sum())))
        return found


def _as_exact(found: Estimate, unbiased: bool) -> Estimate:
    note = "The model fits the data exactly, to rounding error, so the sd and the standard errors are zero."
    return replace(found, notes=(note,), status="ok" if unbiased else "boundary")


def _is_allowed(model: Model, points: Array) -> Array:
    """Whether points of shape (series, points, dimension) meet every `require`."""
    allowed = np.ones(points.shape[:2], dtype=bool)
    for holds in model.evaluate(model.structure.requirements, points) if model.structure.requirements else ():
        allowed &= holds.all(2)
    return allowed


def direct_estimates(
    model: Model, options: Options, solve: Callable[[Regression, Options], Solved], *, unbiased: bool
) -> Estimates:
    """Fit a normal regression on its residuals. A series that fails here is left to the general search."""
    structure = model.structure
    form = None if structure.is_plain else structure.residual_form(model.counts)
    if form is None or options.search != "auto":
        return Estimates.blank(model.series)
    regression = Regression(model, form)
    with np.errstate(all="ignore"):
        solved = solve(regression, options)
        found = regression.estimates(solved.minimum, unbiased=unbiased)
        regression.with_others(found, solved)
    return found
