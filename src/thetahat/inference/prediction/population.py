"""The mean of the population: new rows that name no group are averaged over its effects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from thetahat.algebra.expr import SYMBOL, Expr, leaves
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.quadrature import levels_of, rule
from thetahat.inference.prediction.new_levels import effects_at, groupings, relabelled
from thetahat.inference.questions.concrete import X
from thetahat.inference.questions.covariates import left_out, on_rows, rows_stand_alone
from thetahat.inference.questions.fitted import Fitted
from thetahat.model.bound import Model
from thetahat.model.data.inputs import Codes, Indicator, Numbers
from thetahat.tables import Table, trusted_table

_ANYONE = "(any level)"
# Differences between two rules, in mean deviations between the levels: one too small to show, and one too large.
_AGREEMENT, _DISAGREEMENT = 1e-3, 0.05
_ROWS_TRIED, _DRAWS_TRIED = 200, 16  # Enough to meet the rows and the draws that are hardest to average.


def with_absent_groups(model: Model, table: Table) -> tuple[Table, list[Codes]]:
    """Return the table with a new label in each grouping column that it leaves out, and the groupings so filled."""
    groups, spec = groupings(model), model.spec
    needed = (each for each in spec.inputs if isinstance(each, Codes | Numbers | Indicator) and each not in groups)
    optional = {name for each in groups for name in each.columns} - {name for each in needed for name in each.columns}
    absent = left_out(model, table, optional)
    if not absent or spec.dependence.feeds_back:
        return table, []
    table = table.with_columns(trusted_table({name: np.full(table.n_rows, _ANYONE) for name in sorted(absent)}))
    return table, [x for x in groupings(model, table) if absent.intersection(x.columns)]


def lacks_a_group(model: Model, table: Table) -> bool:
    return any(table.levels(name)[1] == (_ANYONE,) for each in groupings(model, table) for name in each.columns)


def knowing(model: Model, table: Table, groups: list[Codes]) -> Model:
    """Return the model with the table's levels for these groupings, so that it can read the rows."""
    return relabelled(model, {each.axis: each.levels(table)[1] for each in groups}) if groups else model


@dataclass(frozen=True, eq=False)
class Population(Fitted):
    """The distribution of a response whose mean is averaged over some `effects`, by the rule of this `level`."""

    effects: tuple[Expr, ...]
    level: int = 1

    @classmethod
    @np.errstate(all="ignore")
    def over(cls, groups: list[Codes], fitted: Fitted, points: Array) -> Population:
        """Average over the groupings, by the first rule that the next agrees with at these parameters."""
        axes, values = {each.axis for each in groups}, fitted.covariates
        values = values | {each.leaf: 0 * values[each.leaf] for each in groups if each.leaf in values}
        effects = tuple(each for each in fitted.model.slices if each.axis in axes)
        trial = found = cls(fitted.model, fitted.observation, values, fitted.direction, effects)
        if rows_stand_alone(found.arguments):
            trial = replace(found, covariates=on_rows(values, slice(0, None, -(-found.rows // _ROWS_TRIED))))
        points = points[:, :: -(-points.shape[1] // _DRAWS_TRIED)]
        before, last = trial.expected(X, points), levels_of(len(effects)) - 1
        for level in range(2, last + 1):
            terms = list(replace(trial, level=level)._terms(X, points))
            mean = np.asarray(sum(weight * each for weight, each in terms))
            spread = sum(weight * np.abs(each - mean) for weight, each in terms) + 1e-9 * np.abs(mean)
            if not (gap := np.abs(mean - before) / spread)[gap > _AGREEMENT].size:
                return replace(found, level=level - 1)
            before = mean
        if (gap > _DISAGREEMENT).all(1).any():
            raise NotApplicableError(
                "the mean of the population rests on its most extreme levels, and may be infinite; predict for a new "
                "label instead, whose interval shows where most levels lie"
            )
        return replace(found, level=last)

    @property
    def arguments(self) -> list[Expr]:
        scales = [each for each in leaves(self.model.structure.effect_arguments, SYMBOL) if not each.axis]
        return [*super().arguments, *scales]

    def _at(self, node: Array, parameters: Array) -> dict[Expr, Array]:
        scores = dict(zip(self.effects, node.reshape(-1, 1, 1, 1), strict=True))
        return effects_at(self.model, scores, super().values(parameters))

    def values(self, parameters: Array) -> dict[Expr, Array]:
        return self._at(np.zeros(len(self.effects)), parameters)

    def _terms(self, expr: Expr, parameters: Array) -> Iterator[tuple[float, Array]]:
        nodes, logs = rule(len(self.effects), self.level)
        for node, weight in zip(nodes, np.exp(logs - np.square(nodes).sum(1) / 2), strict=True):
            yield weight, self.mean(expr, self.law, self._at(node, parameters)) + np.zeros((1, 1, 1))

    def expected(self, expr: Expr, parameters: Array) -> Array:
        return np.asarray(sum(weight * each for weight, each in self._terms(expr, parameters)))
