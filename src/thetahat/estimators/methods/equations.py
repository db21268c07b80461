"""Estimating equations in each row's mean and variance, with sandwich errors.

Whatever the means tell apart is estimated from them, by quasi-likelihood (Wedderburn 1974) or by least squares. What
they leave open is estimated from the squared residuals (Carroll and Ruppert 1988), and so on to the fourth power. The
residual of each order is the polynomial whose expected slope is that of its own cumulant alone, so one scoring step
serves all orders.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.algebra.expr import ONE, Values
from thetahat.arrays import Array
from thetahat.errors import FitError, NotApplicableError, listing
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.methods import mle, reml
from thetahat.estimators.methods.row_moments import RowMoments, moments_of
from thetahat.estimators.strategies import Strategy
from thetahat.families.measured import Measured
from thetahat.model.bound import COUNTS, Model
from thetahat.model.jacobian import value_and_jacobian
from thetahat.model.structure.coefficients import normal_coefficients
from thetahat.solvers.triangle import triangular_factor

_NAMES = "means", "variances", "skewness", "kurtosis"
# An order decides a direction if it holds this share of all that the orders say of it: a drift that noise shifts a
# little must not decide the size of that noise. Least squares leaves to the variances only what it hardly sees.
_LEAST_SHARE, _LEAST_BY_SQUARES = 0.05, 1e-3
_SOLVED, _ITERATIONS = 1e-8, 150  # The last step, in standard errors.
_MOST_CELLS = 2e8  # The slopes of all rows are held at once.
SANDWICH = "sandwich"
SATURATED = 0.999  # A row of more leverage is fitted exactly, so its residual says nothing about its variance.
_MIXED = "Not every line has normal errors of one sd, so all the standard errors are robust (HC3)."


@dataclass(frozen=True)
class _Order:
    """One order of one line: standardised `residuals` (series, rows), their `slopes`, and each row's count."""

    order: int
    residuals: Array
    slopes: Array
    counts: Array


@dataclass(frozen=True)
class _Linearised:
    """The equations at one point of each series. In the coordinates of `axes`, each order decides a `subspace`.

    `bread` turns the sum of the rows' terms into a step, and `ranks` counts the directions of each order. `spent`,
    of shape (lines, orders, series), is each line's share of those: the sum of its rows' leverages.
    """

    orders: list[_Order]
    axes: Array
    subspaces: Array
    bread: Array
    step: Array
    ranks: Array
    spent: Array


class Equations:
    """Those of a batch. `by_squares`, rows are weighed only by their known errors."""

    def __init__(self, model: Model, by_squares: bool, ddof: int) -> None:
        self.model, self.by_squares, self.ddof = model, by_squares, ddof
        self.lines = moments_of(model.structure.observations, "least_squares" if by_squares else "moments")
        if model.rows * model.dimension * len(self.lines) > _MOST_CELLS:
            raise NotApplicableError("these are too many parameters and rows for estimating equations; use mle")
        free = max(sum(x.varying for _, x in each.law.slots()) for each in model.structure.observations)
        self.depth = 4 if free > 2 else free if self.lines[0].is_discrete else 2
        self.is_classical = by_squares and all(each.is_normal for each in self.lines)

    def _of_line(self, line: RowMoments, values: Values, depth: int, spent: Array) -> Iterator[_Order]:
        model, symbols = self.model, self.model.structure.symbols
        pairs = [value_and_jacobian(x, symbols, values) for x in line.cumulants[: max(depth, 2)]]
        counts = model.column(line.seen * (model.counts or ONE))
        (mean, variance, *higher), is_used = (x for x, _ in pairs), (counts > 0) & (pairs[1][0] != 0)
        e, sd = model.column(line.value) - mean, np.sqrt(variance)
        third, fourth = (*higher, 0 * mean, 0 * mean)[:2]
        rows = counts.sum(1, keepdims=True)
        inflation = np.maximum(rows, 1) / np.maximum(rows - self.ddof * spent[:, None], 1)
        residuals = [e, e * e * inflation - variance]
        if depth > 2:
            residuals += [
                e**3 - 3 * variance * e - third,
                e**4 - 6 * variance * e * e - 4 * third * e + 3 * variance**2 - fourth,
            ]
        # A row that the model makes certain tells nothing, unless it is wrong.
        is_used |= (counts > 0) & (e != 0)
        for order, (residual, (_, slopes)) in enumerate(zip(residuals[:depth], pairs, strict=False)):
            unit = sd ** (order + 1) * math.sqrt(math.factorial(order + 1))
            if self.by_squares and not order:
                error = (
                    value_and_jacobian(line.error, (), values)[0] if line.error.varying else model.column(line.error)
                )
                ratios = np.where(is_used, counts * variance / error**2, 0)
                unit = error * np.sqrt(ratios.sum(1, keepdims=True) / (counts * is_used).sum(1, keepdims=True))
            if order and self.is_classical:
                unit = unit * np.sqrt(inflation)
            elif order:
                # Only in a normal distribution is that the sd of the residual.
                squares = np.where(is_used, counts * (residual / unit) ** 2, 0).sum(1, keepdims=True)
                unit = unit * np.sqrt(np.clip(squares / (counts * is_used).sum(1, keepdims=True), 1, 1e4))
            scaled = np.where(is_used[:, None], slopes / unit[:, None], 0)
            yield _Order(order, np.where(is_used, residual / unit, 0), scaled, counts * is_used)

    def at(self, points: Array, depth: int, ranks: Array | None = None, spent: Array | None = None) -> _Linearised:
        """With no `ranks`, each order takes the directions that it can decide. `spent` is by each line's means."""
        model, size = self.model, self.model.dimension
        values = model.at(points[:, None])
        lines = zip(self.lines, np.zeros((len(self.lines), 1)) if spent is None else spent, strict=True)
        orders = [each for line, own in lines for each in self._of_line(line, values, depth, own)]
        factors = np.zeros((depth, len(points), size + 1, size + 1))
        for order in {each.order for each in orders}:
            own = [(x, np.sqrt(x.counts)) for x in orders if x.order == order]
            slopes = np.concatenate([x.slopes * root[:, None] for x, root in own], 2)
            factors[order] = triangular_factor(slopes, np.concatenate([x.residuals * root for x, root in own], 1))
        is_sound = np.isfinite(factors).all((0, 2, 3)) & self._allows(points)
        factors[:, ~is_sound] = 0
        whole = triangular_factor(np.concatenate(factors[..., :-1], 1).mT)
        norms = np.hypot.reduce(whole, axis=1)
        _, singular, rotation = np.linalg.svd(whole / np.where(norms > 0, norms, 1)[:, None])
        lengths = np.where(singular > 1e-11 * singular[:, :1], 1 / singular, 0)
        axes = rotation.mT * lengths[:, None] / np.where(norms > 0, norms, 1)[:, :, None]
        turned = factors[..., :-1] @ axes
        grams, left, subspaces, found = turned.mT @ turned, np.eye(size) * np.ones((len(points), 1, 1)), [], []
        for order, gram in enumerate(grams):
            shares, directions = np.linalg.eigh(left @ gram @ left)
            least = _LEAST_BY_SQUARES if self.by_squares else _LEAST_SHARE
            found.append((shares > least).sum(1) if ranks is None else ranks[:, order])
            subspaces.append(directions * (np.arange(size)[::-1] < found[-1][:, None])[:, None] @ directions.mT)
            left = left - subspaces[-1]
        bread = np.linalg.pinv((np.array(subspaces) @ grams).sum(0), rcond=1e-13)
        step = bread @ (np.array(subspaces) @ turned.mT @ factors[..., -1:]).sum(0)
        step = np.where(is_sound[:, None] & lengths.all(1, keepdims=True), step[:, :, 0], np.nan)
        spent = np.array([found], float)
        if len(self.lines) > 1:
            hats = axes @ bread @ np.array(subspaces) @ axes.mT
            spent = np.array([((hats[x.order] @ x.slopes * x.slopes).sum(1) * x.counts).sum(1) for x in orders])
            spent = np.nan_to_num(spent.reshape(len(self.lines), depth, -1))
        return _Linearised(orders, axes, np.array(subspaces), bread, step, np.stack(found, 1), spent)

    @property
    def rows(self) -> Array:
        return np.add.reduce([self.model.size_of(each) for each in self.model.spec.observations])

    def _allows(self, points: Array) -> Array:
        model, allowed = self.model, np.ones(len(points), bool)
        for each, domain in model.structure.domains(False).items():
            own = points[:, model.slices[each]]
            allowed &= ((own > domain.lower) & (own < domain.upper)).all(1)
        tests = (*model.structure.requirements, *(x.law.constraint() for x in model.spec.observations))
        for holds in model.evaluate(tests, points[:, None]):
            allowed &= np.atleast_3d(holds).all((1, 2))
        return allowed

    def _first(self, points: Array) -> tuple[int, Array, Array]:
        """Return the fewest orders that tell the parameters apart, the directions of each, and what the means spend."""
        for depth in range(min(self.depth, 2), self.depth + 1):
            if ((here := self.at(points, depth)).ranks.sum(1) == self.model.dimension).all():
                break
        return depth, here.ranks, here.spent[:, 0]

    def solved(self, points: Array) -> tuple[Array, _Linearised, Array]:
        """Return the points that scoring leads to, the equations there, and which series it has solved."""
        depth, ranks, spent = self._first(points)
        here, share = self.at(points, depth, ranks, spent), np.ones(len(points))
        step, axes = here.step, here.axes
        for _ in range(_ITERATIONS):
            length = np.hypot.reduce(step, axis=1)
            if not (going := (length > _SOLVED) & (share > 1e-6)).any():
                break
            trial = points + np.where(going[:, None], np.vecdot(axes, step[:, None]) * share[:, None], 0)
            here = self.at(trial, depth, ranks, spent)
            # The next step, in the coordinates of this one, shows how far this one should have gone.
            after = np.vecdot(np.linalg.pinv(axes, rcond=0), np.vecdot(here.axes, here.step[:, None])[:, None])
            is_better = going & (
                np.fmin(np.hypot.reduce(after, axis=1), np.hypot.reduce(here.step, axis=1)) < 1.5 * length
            )
            secant = share * np.vecdot(step, step - after) / np.vecdot(step - after, step - after)
            share = np.where(is_better, np.where(secant > 0, secant, 1).clip(share / 4, 4), share / 4)
            points, step = np.where(is_better[:, None], trial, points), np.where(is_better[:, None], here.step, step)
            axes = np.where(is_better[:, None, None], here.axes, axes)
            spent = np.where(is_better, here.spent[:, 0], spent)
        here = self.at(points, depth, ranks, spent)
        # A solver's tolerance may stop the steps short of rounding.
        return points, here, (np.hypot.reduce(here.step, axis=1) < 1e4 * _SOLVED) & (ranks.sum(1) == points.shape[1])

    @staticmethod
    def _moves(here: _Linearised, each: _Order) -> tuple[Array, Array]:
        """Return the change of the estimate for a unit of each row's residual, and the rows' leverages."""
        turned = here.axes.mT @ each.slopes
        moves = here.bread @ here.subspaces[each.order] @ turned
        return here.axes @ moves, (turned * moves).sum(1).clip(0)

    def influences(self, here: _Linearised, power: float) -> Array:
        """Return each row's change of the estimate, with its residual divided by this power of 1 less its leverage."""
        total: Array | float = 0.0
        for each in here.orders:
            moves, leverage = self._moves(here, each)
            corrected = np.where(leverage > SATURATED, 0, each.residuals / np.maximum(1 - leverage, 1e-9) ** power)
            total = total + moves * corrected[:, None]
        return np.asarray(total)

    def by_model(self, here: _Linearised, above: float = -1) -> Array:
        """Return the covariance that the model ascribes to the rows whose leverage is `above` this."""
        pairs = ((each.counts, *self._moves(here, each)) for each in here.orders)
        return np.asarray(sum(x * (counts * (leverage > above))[:, None] @ x.mT for counts, x, leverage in pairs))

    def covariance(self, here: _Linearised) -> tuple[Array, Array]:
        """Return the covariance, and marks of the parameters that rest on a row of leverage 1."""
        if self.is_classical:
            # The errors are known to be normal, so their model gives the spread, as in York's formula.
            return self.by_model(here), np.zeros(here.step.shape, bool)
        influences, unseen = self.influences(here, 1), self.by_model(here, SATURATED)
        found = influences * self.model.values.get(COUNTS, 1.0) @ influences.mT + unseen
        return found, unseen.diagonal(0, 1, 2) > 1e-6 * found.diagonal(0, 1, 2)

    def degrees_of_freedom(self, here: _Linearised) -> Array:
        """Return the fewest that any line's variance rests on. Lines that share one pool theirs."""
        found = self.rows - here.ranks[:, 0]
        if len(self.lines) > 1 and (depth := here.spent.shape[1]) > 1:
            rows, share = np.array([x.counts.sum(1) for x in here.orders[::depth]]), here.spent[:, 1].clip(0, 1)
            own = np.where(share > 1e-6, (rows - here.spent[:, 0]) / share, np.inf).min(0).round(6)
            found = np.where(own < np.inf, np.minimum(own, rows.sum(0) - here.ranks[:, 0]), found)
        return np.asarray(np.maximum(found, 1.0))


def saturated_note(model: Model, marked: Array, is_filled: bool) -> tuple[str, ...]:
    """Return the note for the parameters that rest on a row of leverage 1, if any are marked."""
    names = listing((model.names[i] for i in np.flatnonzero(marked)), most=6)
    outcome = "take that row's variance from the model" if is_filled else "leave that row's out, and are too small"
    cause = "A row of leverage 1, such as the only one of its level, has no residual to show its variance"
    return (f"{cause}. The robust errors of {names} {outcome}.",) if names else ()


def _with_effects(model: Model, options: Options, strategy: Strategy, method: str) -> Estimates:
    if normal_coefficients(model.structure) is None:
        raise NotApplicableError(
            f"with {model.structure.effect_kinds}, a row's mean and variance are known only if the model is linear and "
            f"normal, so {method} does not apply; use mle"
        )
    note = (
        "The rows are correlated, so the coefficients are generalised least squares, and the variances match quadratic "
        "forms of the residuals to their expectations. Those are the equations of reml, whose errors are given."
    )
    try:
        found = reml.estimate(model, options, strategy)
    except NotApplicableError:
        found, note = mle.estimate(model, options, strategy), note.replace("reml", "mle")
    found.revise(lambda x: x._replace(notes=(*x.notes, note)))
    return found


def _starts(model: Model, options: Options, strategy: Strategy) -> Iterator[Array]:
    """Yield the likelihood's maximum, whose search is global, and then guesses. Some have lighter tails."""
    guess = strategy.guess(model, options, False)
    if not any(isinstance(each.law, Measured) for each in model.spec.observations):
        try:
            found = mle.estimate(model, options, strategy)
        except NotApplicableError:
            found = Estimates.blank(model.series)
        if (is_sound := found.having("ok")).any():
            yield np.where(is_sound[:, None], found.columns["point"], guess.starts[:, 0])
        elif (
            found.having("failed").all()
            and model.series == 1
            and "separated" in (reason := "".join(found.details[found.detail[0]].notes))
        ):
            raise FitError(reason)
    yield from guess.starts.swapaxes(0, 1)
    shapes = [model.slices[x] for x, domain in model.structure.domains(False).items() if domain.role == "shape"]
    for factor in (4, 0.25, 16, 1 / 16) * bool(shapes):
        start = guess.starts[:, 0].copy()
        start[:, np.r_[*shapes]] *= factor
        yield start


@np.errstate(all="ignore")
def estimate(model: Model, options: Options, strategy: Strategy, *, by_squares: bool) -> Estimates:
    if model.structure.effects:
        return _with_effects(model, options, strategy, "least_squares" if by_squares else "moments")
    Equations(model, by_squares, options.ddof)
    found, waiting = Estimates.blank(model.series), np.arange(model.series)
    for start in _starts(model, options, strategy):
        equations = Equations(model.select(waiting), by_squares, options.ddof)
        points, here, is_solved = equations.solved(start[waiting])
        covariance, saturated = equations.covariance(here)
        own = Estimates.of(points, covariance, diagnostics={SANDWICH: True})
        if not (by_squares and _has_known_errors(model)):
            own.columns["df"] = equations.degrees_of_freedom(here)
        if by_squares and not equations.is_classical and any(each.is_normal for each in equations.lines):
            own.revise(lambda x: x._replace(notes=(*x.notes, _MIXED)))
        for i in np.flatnonzero(saturated.any(1)).tolist():
            own[i] = own[i].noting(*saturated_note(model, saturated[i], True))
        for i in np.flatnonzero(~is_solved).tolist():
            known = (
                found[waiting[i]]
                if "point" in found.columns and np.isfinite(found.columns["point"][waiting[i]]).all()
                else None
            )
            own[i] = (
                known
                if known and not np.isfinite(here.step[i]).all()
                else Estimate(points[i]).failing(_why_not(model, here, i))
            )
        found.merge(waiting, own)
        if not (waiting := waiting[~is_solved]).size:
            break
    return found


def _has_known_errors(model: Model) -> bool:
    laws = [each.law.law for each in model.spec.observations if isinstance(each.law, Measured)]
    return bool(laws) and not any(each.slots()[1][1].varying for each in laws)


def _why_not(model: Model, here: _Linearised, series: int) -> str:
    law, ranks = model.spec.observations[0].law.name, here.ranks[series]
    if model.spec.requirements:
        return "no solution was found that meets the 'require' lines; use mle, which may end on their edge"
    if ranks.sum() < model.dimension or not np.isfinite(here.step[series]).all():
        return f"{law} has too few finite moments to determine {listing(model.names)}; use mle"
    worst = model.names[
        np.abs(here.axes[series] @ here.step[series] / np.hypot.reduce(here.axes[series], axis=1)).argmax()
    ]
    used = listing(name for name, rank in zip(_NAMES, ranks, strict=False) if rank)
    return f"no value of {worst} that the model allows matches the {used} of the data; use mle, or another family"
