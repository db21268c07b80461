"""Starting values for the parameters inside recursions and differential equations.

Trials are spread around the sizes that the units suggest. Where the mean evolves, the best are refined by least
squares, some on the early rows first: a curve that swings falls out of step later, and looks worse than a flat one.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from thetahat.algebra.axes import is_in_lanes
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, leaves, ordered, substitute, symbol
from thetahat.arrays import Array
from thetahat.dynamics.recursion import echo, is_recursion
from thetahat.dynamics.system import TOLERANCE
from thetahat.families.base import Law, expressions_in
from thetahat.model.bound import Model
from thetahat.model.data.inputs import as_scalar
from thetahat.model.dynamic.conditions import OF_FIELDS
from thetahat.model.dynamic.order import EARLIER, ORDER, of_some_rows
from thetahat.model.jacobian import direction_of
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.spec import ModelSpec
from thetahat.solvers.lattice import unit_points
from thetahat.solvers.marquardt import minimise_squares
from thetahat.starts.dynamic_levels import ranked, scaled_by_level
from thetahat.starts.dynamic_trials import DynamicTrials, Line, formula_coefficients
from thetahat.starts.search import equivalent_of, of_series
from thetahat.starts.working import mean_argument, working_response

# The constants here are judgements that trade the time of a search against the chance of missing the best basin.
# For each round of the search: how many points it tries, how many it refines in each of the two ways, and the shares
# of the rows through which it leads those that it refines on the early ones.
_ROUNDS = (
    (96, 8, (0.35,)),
    (256, 8, (0.15, 0.4)),
    (512, 10, (0.06, 0.12, 0.25, 0.5)),
    (1024, 16, (0.1, 0.2, 0.35, 0.6)),
)
# A good fit leaves at most this share of the variance.
_GOOD = 0.15
_SCREENED = 24  # Trials for parameters that do not move the mean.
_FIRST_ROWS, _TIMES, _FIELD_TIMES, _SERIES = 1500, 150, 25, 32  # The most of each that trials read.
_ROUGH_TOLERANCE = 1e-4  # The solver's, while only the basin matters.
# A parameter moves by factors while it is above this share of its size, and can pass through zero below that.
_LINEAR_BELOW = 0.01
_SAME = 2e-3  # Sums of squares within this share belong to one optimum.
_LASTING, _PENALTY = 2, 100  # A filter that magnifies its start beyond the first has its squares times the second.
_KEPT, _UNLIKELY = 3, 15  # The most starts kept, and how far below the best they may be in log-likelihood.
# A direction in which the fit changes this many times less than in the steepest is a valley.
_SHARP = 20
# With this many rows for each parameter, a regular maximum of a variance recursion is taken to be the only one.
_PLENTY = 100


@lru_cache(maxsize=1024)
def _evolving(spec: ModelSpec, expr: Expr) -> list[Expr]:
    """Return the parameters of an expression, if it holds a state."""
    return leaves([expr], SYMBOL) if not spec.dynamics.before_solving.keys().isdisjoint(ordered([expr])) else []


def dynamic_starts(
    model: Model, known: Mapping[Expr, Array], priors: Mapping[Expr, Law]
) -> tuple[dict[Expr, Array], bool]:
    """Return starts of the parameters that are not `known`, and whether no other optimum is worth a search.

    Each has shape (candidates, 1, width). A batch gets one candidate for each series.
    """
    if model.series > 1:
        each = [dynamic_starts(model.select(np.array([i])), of_series(known, i), priors) for i in range(model.series)]
        return {s: np.concatenate([x[s][:1] for x, _ in each]) for s in each[0][0]}, all(alone for _, alone in each)
    rough = _thinned(model)
    means, others, direct = _lines(rough)
    found: dict[Expr, Array] = {}
    alone = False
    if sought := _sought(model, means, known):
        found, alone = _Squares(DynamicTrials(rough, sought, means, known, priors), means).search()
        if len(found[sought[0]]) > 1:
            found = ranked(model, _lines(model)[0], known, found)
        if not alone:
            found = scaled_by_level(model, _lines(model)[0], known, found)
    if _sought(model, others, {**known, **found}):
        given = direct | {**known} | {each: x[:1] for each, x in found.items()}
        sought = tuple(each for each in model.structure.symbols if each not in given)
        best = _screened(DynamicTrials(rough, sought, others, given, priors)) if sought else {}
        alone = (alone or not found) and model.sizes[0] >= _PLENTY * len(model.names)
        found = {each: x for each, x in (given | best).items() if each not in known}
    return found, alone


def _thinned(model: Model) -> Model:
    """Keep the rows that serve for trials: the first of a recursion, and for equations some series and times."""
    dynamics = model.spec.dynamics
    if not dynamics.time:
        return of_some_rows(model, np.arange(model.rows) < _FIRST_ROWS) if model.rows > _FIRST_ROWS else model
    order, times = model.values[ORDER][0, 0], model.values[model.spec.slots.leaf(dynamics.time)][0, 0]
    firsts, kept = model.values[EARLIER][0, 0] == 0, np.ones(model.rows, dtype=bool)
    if not dynamics.needs_history:
        # A field's work goes by its times, each of which may have many rows.
        kept = _among_a_few(times, _FIELD_TIMES if OF_FIELDS in model.spec.inputs else _TIMES) | firsts
    if not dynamics.has_lags and not any(each.symbol.axis and not each.latent for each in model.spec.parameters):
        kept[order] &= _among_a_few(np.cumsum(firsts[order]), _SERIES)
    return model if kept.all() else of_some_rows(model, kept)


def _among_a_few(labels: Array, count: int) -> Array:
    """Mark one distinct label in each of `count` stretches, at no regular step that a cycle could hide behind."""
    distinct = np.unique(labels)
    chosen = (np.arange(count) + unit_points(count, 1)[:, 0]) * len(distinct) / count
    return np.isin(labels, distinct[chosen.astype(int)] if len(distinct) > 2 * count else distinct)


def _misfit(model: Model, errors: Array, weights: Array) -> tuple[float, float, float]:
    """Return the share of the variance left, its autocorrelation, and the standard error of that under noise."""
    errors, weights = (x.reshape(-1, model.rows)[:, model.values[ORDER][0, 0]] for x in (errors, weights))
    errors = errors[weights > 0]
    squares = errors @ errors + np.finfo(float).tiny
    return squares / len(errors), errors[1:] @ errors[:-1] / squares, len(errors) ** -0.5


def _misfit_at(model: Model, parameters: Array) -> tuple[float, float, float]:
    """Return the `_misfit` at these parameters, or NaN unless differential equations give the mean."""
    with np.errstate(all="ignore"):
        if model.spec.dynamics.has_lags or model.spec.dynamics.feeds_back or not (lines := _lines(model)[0]):
            return np.nan, np.nan, np.nan
        fitted = model.evaluate([line.expr for line in lines], parameters)
        errors = [(x[0, 0] - line.target) * line.weights for x, line in zip(fitted, lines, strict=True)]
        return _misfit(model, np.array(errors), np.array([line.weights for line in lines]))


def _is_noise(left: float, correlation: float, chance: float) -> bool:
    return bool(left < _GOOD and correlation <= min(1.5 * chance, 0.3))


def leaves_only_noise(model: Model, parameters: Array) -> bool:
    """Whether the mean at these parameters fits so well that no search is needed."""
    return _is_noise(*_misfit_at(model, parameters))


def misses_the_pattern(model: Model, parameters: Array) -> bool:
    left, correlation, chance = _misfit_at(model, parameters)
    return bool(left > 2 * _GOOD and correlation > max(3 * chance, 0.4))


def _sought(model: Model, lines: list[Line], known: Mapping[Expr, Array]) -> tuple[Expr, ...]:
    inside = {each for line in lines for each in _evolving(model.spec, line.expr)}
    return tuple(each for each in model.structure.symbols if each in inside and each not in known)


def _lines(model: Model) -> tuple[list[Line], list[Line], dict[Expr, Array]]:
    """Return the arguments that carry a mean, the other ones, and the family's guess at each that is a parameter."""
    means, others, direct = [], [], {}
    for observation in model.spec.observations:
        law, sample = observation.law, model.sample(observation)
        guesses, leading = law.guess(sample), mean_argument(law)
        counts = np.ones(model.rows) if sample.counts is None else sample.counts[0]
        for i, (_, expr) in enumerate(law.slots()):
            if i == leading:
                target = working_response(law, i, guesses, sample, model.values)[0]
                means.append(Line(expr, target, counts / (target[counts > 0].std() or 1)))
            elif expr.op is SYMBOL:
                direct[expr] = as_scalar(guesses[i][0])
            elif expr.varying:
                others.append(Line(expr, guesses[i], counts))
        if not law.slots():
            others += [Line(expr, np.array([np.nan]), counts) for expr in expressions_in(law) if expr.varying]
    return means, others, direct


def _screened(trials: DynamicTrials) -> dict[Expr, Array]:
    """Return the likeliest of some trials. More are made only if none is possible."""
    likelihood = log_likelihood(trials.model)
    for count in (_SCREENED, 20 * _SCREENED):
        points = trials.points(unit_points(count, 2 + len(trials.sought)))
        values = np.fmax(evaluate(likelihood.expr, trials.values | likelihood.values | trials.named(points)), -np.inf)
        if values.max() > -np.inf:
            break
    return trials.named(points[[values.argmax()]])


@lru_cache(maxsize=256)
def _pooled(exprs: tuple[Expr, ...], sought: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Return the expressions with one parameter for all the levels of each indexed one, and those parameters."""
    common = {
        each: each if each in formula_coefficients(exprs) or not each.axis else symbol(f"every {each}")
        for each in sought
    }
    return substitute(exprs, common), tuple(common.values())


class _Squares:
    """Least squares on all the lines at once, in coordinates z with parameter = scale · sinh(z) where it has a size."""

    def __init__(self, trials: DynamicTrials, lines: list[Line]) -> None:
        self.trials, self.lines = trials, lines
        self.exprs, self.unknowns = _pooled(tuple(line.expr for line in lines), trials.sought)
        self.values = trials.values | {TOLERANCE: as_scalar(_ROUGH_TOLERANCE)}
        self.slopes = [derivative(expr, each, direction_of(each)) for expr in self.exprs for each in self.unknowns]
        widths = zip(self.unknowns, trials.widths, strict=True)
        self.values |= {direction_of(s): np.eye(width)[None] for s, width in widths if s.axis}
        dynamics = trials.model.spec.dynamics
        filters = filter(is_recursion, ordered(self.exprs)) if dynamics.feeds_back else ()
        self.echoes = [left for each in filters if (left := echo(each, max(dynamics.depth, 1))).varying]
        self.target = np.concatenate([line.target for line in lines])
        self.weights = np.concatenate([line.weights for line in lines])
        self.sized = np.repeat(~trials.logarithmic & bool(trials.time), trials.widths)
        self.scale = np.repeat(_LINEAR_BELOW * np.exp(trials.logs), trials.widths)

    def _natural(self, z: Array) -> Array:
        return np.where(self.sized, self.scale * np.sinh(z), z)

    def _at(self, points: Array) -> dict[Expr, Array]:
        return self.values | dict(zip(self.unknowns, self.trials.parts(points), strict=True))

    def _errors(self, fitted: list[Array] | tuple[Array, ...], count: int) -> Array:
        rows = len(self.lines[0].target)
        joined = np.concatenate([np.broadcast_to(x, (count, 1, rows))[:, 0] for x in fitted], axis=1)
        return np.where(self.weights > 0, (joined - self.target) * self.weights, 0)

    def errors(self, points: Array) -> Array:
        return self._errors(evaluate_all(self.exprs, self._at(points)), len(points))

    def _refined(self, points: Array, rows: Array, iterations: int) -> tuple[Array, Array]:
        weights, size = self.weights * rows, len(self.lines[0].target)

        def residuals(z: Array, _: Array) -> tuple[Array, Array]:
            points = self._natural(z)
            found = evaluate_all((*self.exprs, *self.slopes), self._at(points))
            fitted, slopes = found[: len(self.exprs)], iter(found[len(self.exprs) :])
            jacobian = np.empty((*z.shape, len(weights)))
            for i in range(len(self.exprs)):
                for place in self.trials.places:
                    jacobian[:, place, i * size : (i + 1) * size] = next(slopes)
            jacobian *= np.where(self.sized, self.scale * np.cosh(z), 1)[:, :, None] * weights
            legal = ((points > lower) & (points < upper)).all(1, keepdims=True)
            errors = np.where(legal, np.where(rows, self._errors(fitted, len(z)), 0), np.inf)
            return errors, np.where(weights > 0, jacobian, 0)

        lower, upper = np.repeat([self.trials.lower, self.trials.upper], self.trials.widths, axis=1)
        start = np.where(self.sized, np.arcsinh(points / self.scale), points)
        solution = minimise_squares(residuals, start, iterations=iterations, tolerance=0.02)
        points, squares = self._natural(solution.point), solution.sum_of_squares
        for left in evaluate_all(self.echoes, self._at(points)):
            # A filter that never forgets its start can cancel much of the noise, in a valley too thin to mean anything.
            squares = np.where(np.abs(left[:, 0, -1]) > _LASTING, _PENALTY * squares, squares)
        return points, squares

    def _early(self, share: float) -> Array:
        """Mark the first rows of each series, but enough of them for the parameters."""
        earlier, lines = self.values[EARLIER][0, 0], len(self.lines)
        return np.tile(earlier < max(share * earlier.max(), 1.5 * len(self.scale) / lines), lines)

    def _round(self, tried: Array, refined: int, shares: tuple[float, ...]) -> tuple[Array, Array]:
        errors, windows = np.square(self.errors(tried)), [self._early(share) for share in shares]
        starts = [tried[errors.sum(1).argsort(kind="stable")[:refined]]]
        if self.trials.time:
            starts.append(tried[errors[:, windows[0]].sum(1).argsort(kind="stable")[:refined]])
            for rows in windows:
                starts[1] = self._refined(starts[1], rows, 6 + len(shares) ** 2)[0]
        return self._refined(np.concatenate(starts), np.ones_like(windows[0]), 6 + 8 * len(shares))

    def _along_valley(self, point: Array) -> Array:
        """Return points either way along any nearly flat direction, where other optima fit almost as well."""
        steps = 1e-3 * np.diag(np.where(self.sized, point, 1))
        slopes = np.subtract(*self.errors(point + np.concatenate([steps, -steps])).reshape(2, len(point), -1))
        if not self.trials.time or not np.isfinite(slopes).all():
            return steps[:0]
        directions, strengths, _ = np.linalg.svd(slopes, full_matrices=False)
        idle = directions.T[strengths < strengths[0] / _SHARP][-2:]
        moves = (np.array([-2, -1, -0.5, 0.5, 1, 2])[:, None, None] * idle).reshape(-1, len(point))
        return np.where(self.sized, point * np.exp(moves), point + moves)

    def search(self) -> tuple[dict[Expr, Array], bool]:
        """Search until only noise is left, or a round finds the same good fit again."""
        unit, done = unit_points(sum(each[0] for each in _ROUNDS), 2 + len(self.unknowns)), 0
        points, squares = np.empty((0, len(self.scale))), np.empty(0)
        good = _GOOD * np.count_nonzero(self.weights) if self.trials.time else np.inf
        # Points in the lanes of one solver cost little more than one alone.
        expensive = self.trials.time and not any(map(is_in_lanes, self.exprs))
        for count, most, shares in _ROUNDS:
            refined = 3 if expensive and not done else most
            found = [self._round(self.trials.points(unit[done : done + count]), refined, shares)]
            before, done, least = squares.min(initial=np.inf), done + count, found[0][1].min()
            if least < good and len(starts := self._along_valley(found[0][0][found[0][1].argmin()])):
                found.append(self._refined(starts, self.weights > 0, 30))
            points, squares = (np.concatenate(each) for each in zip((points, squares), *found, strict=True))
            misfit = _misfit(self.trials.model, self.errors(points[[squares.argmin()]]), self.weights)
            alone = bool(self.trials.time) and _is_noise(*misfit)
            if alone or (abs(least / before - 1) < _SAME and before < good):
                break
        if not self.trials.time:
            # A moving average fits as well with the reciprocal of its weight, and the smaller is the usual one.
            ties = np.flatnonzero(squares <= (1 + _SAME / 10) * squares.min())
            squares[ties[np.abs(points[ties]).prod(1).argmin()]] = (1 - 1e-9) * squares.min()
        order = squares.argsort(kind="stable")
        distinct = order[np.append(True, np.diff(squares[order]) > _SAME * squares[order][1:])]
        # An error in a recursion is noise, so its sum of squares says how unlikely another optimum is.
        worst = 2 if self.trials.time else np.exp(2 * _UNLIKELY / np.count_nonzero(self.weights))
        close = distinct[squares[distinct] <= worst * squares.min()][:_KEPT] if squares.min() < np.inf else order[:1]
        close = [*close, *equivalent_of(points, squares, order[0], np.where(self.sized, self.scale, np.inf))]
        return self.trials.named(points[close]), (alone or not self.trials.time) and len(close) == 1
