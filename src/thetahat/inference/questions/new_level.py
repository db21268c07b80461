"""The distribution of an observation from a level that the fit never saw, with that level's effects integrated out.

Where the levels differ far more than the observations within one, a probability turns sharply from 0 to 1 along one
direction of the effects. The trapezoid rule follows that direction in fine steps, and Gauss-Hermite's covers the
others. Effects that add up to one predictor need no more than one node in those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import DATA, SYMBOL, Expr, data, leaves, substitute
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.estimators.laplace.quadrature import levels_of, rule
from thetahat.families import support
from thetahat.families.wrappers import Truncated
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.delta import LookUps
from thetahat.inference.intervals.quantity import used_by
from thetahat.inference.prediction.new_levels import effects_at, groupings, new_codes, relabelled
from thetahat.inference.prediction.population import with_absent_groups
from thetahat.inference.questions.blend import NEGLIGIBLE, Blend, log_total, weighted_mean
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.covariates import At, as_rows, rows_stand_alone
from thetahat.inference.questions.fitted import EDGE, Fitted, arguments_of
from thetahat.inference.questions.undefined import faults
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Codes, Level
from thetahat.tables import Table

# The first rule's step and reach, in standard deviations of the effects. Each later one halves the step.
_STEP, _REACH = 0.7, 7
_MOST_NODES = 2**17  # Enough for levels that differ 3,000 times as much as their observations.
# Differences between two rules, as shares of an answer's own uncertainty: one too small to show, and one too large.
_AGREEMENT, _DISAGREEMENT = 1e-4, 0.03
_DRAWS_TRIED = 8
_NOTE = "This is about an observation from a new level, whose group effects are integrated out."
_UNSETTLED = (
    "the group effects of a new level cannot be integrated out: the answer rests on the most extreme levels, and may "
    "be infinite, or the levels differ by far more than their observations. Ask about a fitted level, or use predict"
)


def with_any_group(model: Model, at: At) -> dict[str, object]:
    """Return the covariates, with a new label in each grouping column that they leave out."""
    given = dict(at or {})
    if not groupings(model):
        return given
    table = as_rows({name: [0] for name in given} or [0])
    filled = with_absent_groups(model, table)[0]
    return given | {name: filled.levels(name)[1][0] for name in filled.names if name not in table.names}


def admitting(model: Model, table: Table) -> Model:
    """Return the model with the table's new labels after the known ones, so that it can read the rows."""
    codes, known = new_codes(model, table), model.memory.labels
    new = {
        each.axis: (*known[each.axis], *np.array(each.levels(table)[1], object)[np.unique(own[own >= 0])])
        for each in groupings(model, table)
        if (own := codes[each.axis]).max() >= 0
    }
    return relabelled(model, new) if new else model


@dataclass(frozen=True, eq=False)
class AtNewLevel(Fitted):
    """Rows whose codes lie beyond the model's levels have their `effects` integrated out.

    `along` and `across` are the refinements of the two rules. The parameters that are `held` lie at a limit.
    """

    effects: tuple[Expr, ...]
    held: Array
    along: int = 0
    across: int = 0

    @classmethod
    def over(cls, fitted: Fitted, model: Model, solutions: Sequence[Solution], also: Iterable[Expr] = ()) -> Fitted:
        """Return for `model` a distribution that was read by its form `admitting` new labels."""
        if fitted.model is model:
            return fitted
        used = leaves([*fitted.arguments, *also], DATA)
        axes = {
            each.axis
            for each in groupings(model)
            if each.leaf in used and fitted.covariates[each.leaf].max() >= len(model.memory.labels[each.axis])
        }
        if not (effects := tuple(each for each in model.slices if each.axis in axes)):
            return replace(fitted, model=model)
        held = np.any([uncertainty.at_limit(each) for each in solutions], axis=0)
        return cls(model, fitted.observation, fitted.covariates, fitted.direction, effects, held, given=fitted.given)

    @cached_property
    def _levels(self) -> tuple[dict[str, Array], dict[Expr, Array]]:
        """The known levels in use, and the covariates with codes that count those and then a new level for each row."""
        kept, covariates = {}, dict(self.covariates)
        for axis in {each.axis for each in self.effects}:
            own = [x.leaf for x in self.model.spec.inputs if isinstance(x, Codes | Level) and x.axis == axis]
            codes = {leaf: covariates[leaf] for leaf in own if leaf in covariates}
            every, size = np.concatenate([x.ravel() for x in codes.values()]), len(self.model.memory.labels[axis])
            kept[axis] = known = np.unique(every[every < size])
            for leaf, x in codes.items():
                covariates[leaf] = np.where(x < size, known.searchsorted(x), len(known) + np.arange(x.shape[2]))
        return kept, covariates

    def _others(self, exprs: Iterable[Expr]) -> list[Expr]:
        """Return the expressions without the effects, and the parameters of the effects' distributions."""
        priors = [x.prior for x in self.model.structure.effects if x.symbol in self.effects and x.prior]
        every = [*self.arguments, *exprs, *(x for law in priors for x in arguments_of(law))]
        return list(substitute(every, {x: data(f"effect {i}", x.axis) for i, x in enumerate(self.effects)}))

    @cached_property
    def _known_places(self) -> Array:
        return np.concatenate([self.model.slices[x].start + self._levels[0][x.axis] for x in self.effects])

    def uses(self, *exprs: Expr) -> Array:
        # A variance of the effects that is at its limit counts as known, as in a prediction.
        found = used_by(self.model, self._others(exprs)) & (super().uses(*exprs) | ~self.held)
        found[self._known_places] = True
        return found

    def look_ups(self, *exprs: Expr) -> LookUps:
        found = LookUps.of(self.model, self._others(exprs), self.covariates)
        return replace(found, shared=np.union1d(found.shared, self._known_places))

    @property
    def notes(self) -> tuple[str, ...]:
        return (*super().notes, _NOTE)

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        """The nodes, of shape (effects, nodes, 1, 1), and the logs of their weights."""
        priors = [x.prior for x in self.model.structure.effects if x.symbol in self.effects]
        # Other distributions have no quantiles beyond a score of 8. Two reaches in turn show what rests on their ends.
        reach = _REACH + (self.along if all(x and x.normalised(X) is not None for x in priors) else self.along % 2)
        step, width = _STEP / 2**self.along, len(self.effects) - 1
        first = step * np.arange(-round(reach / step), round(reach / step) + 1)
        others, logs = rule(width, self.across) if width else (np.empty((1, 0)), np.zeros(1))
        nodes = np.c_[first.repeat(len(others)), np.tile(others, (len(first), 1))]
        logs = np.tile(logs, len(first)) - np.square(nodes).sum(1) / 2
        return nodes.T[:, :, None, None], (logs - log_total(logs))[:, None, None, None]

    @property
    def nodes(self) -> int:
        return len(self._rule[1])

    def _at_scores(self, scores: Array, parameters: Array) -> dict[Expr, Array]:
        kept, covariates = self._levels
        known = covariates | self.model.by_symbol(parameters)
        found = effects_at(self.model, dict(zip(self.effects, scores, strict=True)), known)
        shape = max(len(scores[0]), len(parameters)), parameters.shape[1]
        for x in self.effects:
            parts = (known[x][:, :, kept[x.axis]], len(kept[x.axis])), (found[x], self.rows)
            found[x] = np.concatenate([np.broadcast_to(part, (*shape, width)) for part, width in parts], 2)
        return found

    def values(self, parameters: Array) -> dict[Expr, Array]:
        """The values for a level in the middle of the population."""
        return self._at_scores(np.zeros((len(self.effects), 1, 1, 1)), parameters)

    def _at_nodes(self, parameters: Array) -> dict[Expr, Array]:
        """Return the values with the nodes along the first axis, and the points of all series along the second."""
        parameters, nodes = parameters.reshape(1, -1, parameters.shape[2]), self._rule[0]
        moving = [x for x in arguments_of(self.observation.population) if {*leaves([x], SYMBOL)} & {*self.effects}]
        if moving and (count := len(nodes)) > 1:
            steps = 1e-3 * np.c_[np.eye(count), -np.eye(count)][:, :, None, None]
            slopes = np.nan_to_num(np.subtract(*np.split(evaluate(moving[0], self._at_scores(steps, parameters)), 2)))
            if not rows_stand_alone(moving):
                # The rows of one series share their effects.
                slopes = np.take(slopes, [np.abs(slopes).sum((0, 1)).argmax()], axis=2)
            # Householder's reflection turns the first axis towards the slope.
            mirror = slopes / np.where((size := np.hypot.reduce(slopes)) > 0, size, 1)
            mirror[0] += np.copysign(1, mirror[0])
            nodes = nodes - mirror[:, None] * (2 * (nodes * mirror[:, None]).sum(0) / np.square(mirror).sum(0))
        return self._at_scores(nodes, parameters)

    def _blended(self, parameters: Array) -> tuple[dict[Expr, Array], Callable[[Array], Array], Blend]:
        """Return the values at the nodes, a function that gives the series an axis again, and the distribution."""
        values, logs, sizes = self._at_nodes(parameters), self._rule[1], parameters.shape[:2]

        def by_series(x: Array) -> Array:
            return x.reshape(len(x), *(sizes if x.shape[1] > 1 else (1, 1)), -1) if x.ndim else x

        whole = Concrete.of(self.observation.population, values).map(by_series)
        if self.above is not None:
            edge = Blend(whole.law, whole.values, logs).quantile(self.law_probability(self.above))
            values[EDGE] = np.broadcast_to(edge, (*sizes, self.rows)).reshape(1, -1, self.rows)
        elif self.given is not None:
            values[EDGE] = self.in_law(np.full((1, 1, 1), self.given))
        else:
            return values, by_series, Blend(whole.law, whole.values, logs)
        # The values beyond an edge come more often from the levels that reach it more often.
        assert isinstance(self.law, Truncated)
        logs = np.fmax(logs + by_series(evaluate(self.law.log_kept(), values)), -np.inf)
        beyond = Concrete.of(self.law, values).map(by_series)
        return values, by_series, Blend(beyond.law, beyond.values, logs - log_total(logs))

    def concrete(self, parameters: Array) -> Concrete:
        return self._blended(parameters)[2]

    def log_density_of_law(self, parameters: Array, y: Array) -> Array:
        return self.concrete(parameters).at(support.log_density, y)

    def expected(self, expr: Expr, parameters: Array) -> Array:
        values, by_series, blend = self._blended(parameters)
        means = self.mean(expr, self.law, values) + np.zeros((1, 1, 1))
        return weighted_mean(by_series(means), blend.log_weights)

    def _check_defined(self, parameters: Array) -> None:
        weights = np.exp(self._rule[1][:, 0])
        for reason, marks in faults(self.observation.population, self._at_nodes(parameters)).items():
            if (share := (weights * marks).sum(0).max()) > NEGLIGIBLE:
                raise ModelError(f"the model gives no answer for {100 * share:.2g}% of new levels: {reason}")

    @np.errstate(all="ignore")
    def settled(self, judge: Callable[[Fitted, Array], Array], solutions: Sequence[Solution]) -> Fitted:
        """Return the distribution by the first rules that the next agree with, at parameters that fit the data."""
        points = np.concatenate([_plausible(each, self.look_ups()) for each in solutions])
        replace(self, along=2, across=min(2, levels_of(len(self.effects) - 1) - 1))._check_defined(points[:, :1])
        found, values = self, judge(self, points)
        for name in ("along", "across", "along") if self.effects[1:] else ("along",):
            gap = np.zeros(values.shape)
            while name == "along" or found.across + 1 < levels_of(len(self.effects) - 1):
                along, across = found.along + (name == "along"), found.across + (name == "across")
                if (finer := replace(found, along=along, across=across)).nodes > _MOST_NODES:
                    break
                better = judge(finer, points)
                spread = np.ptp(np.where(np.isfinite(better), better, better[:, :1]), axis=1, keepdims=True)
                gap = np.where(better == values, 0, np.abs(better - values) / (spread + 1e-6 * np.abs(better)))
                if not (gap > _AGREEMENT).any():
                    break
                found, values = finer, better
            if (gap[:, 0] > _DISAGREEMENT).any():
                raise NotApplicableError(_UNSETTLED)
        return found


def _plausible(solution: Solution, uses: LookUps) -> Array:
    """Return the estimate, and then some draws or the ends of the parameters' intervals."""
    if solution.draws is not None:
        return np.concatenate([solution.point, solution.some_points(_DRAWS_TRIED).swapaxes(0, 1)], 1)
    return np.concatenate([solution.point, uncertainty.wald_extremes(solution, uses, 2)], 1)
