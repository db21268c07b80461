"""Hidden Markov models: mixtures whose label follows a Markov chain along the rows.

Given the earlier rows, a row is an ordinary mixture. Its shares come from the forward filter, which is a recursion.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.algebra.events import event
from thetahat.algebra.expr import ONE, ZERO, Expr, log, where
from thetahat.algebra.functions import relative_exps
from thetahat.arrays import Array
from thetahat.dynamics.neighbours import neighbour, rows_beside
from thetahat.dynamics.recursion import has_neighbour, past, recur
from thetahat.families.base import Evaluator
from thetahat.families.mixtures import Mixture
from thetahat.families.shares import Inferred, Shares

# With so small a chance of every step, a chain that cannot leave some states still has one long-run distribution.
_LEAK = 1e-30


def stationary(matrix: Array) -> list[Expr]:
    """Return a chain's long-run shares, by an elimination that never subtracts (Grassmann, Taksar, Heyman 1985)."""
    matrix = np.frompyfunc(lambda x: x + _LEAK, 1, 1)(matrix)
    for last in range(len(matrix) - 1, 0, -1):
        matrix[:last, last] = [each / matrix[last, :last].sum() for each in matrix[:last, last]]
        matrix[:last, :last] += np.outer(matrix[:last, last], matrix[last, :last])
    weights = [ONE]
    for state in range(1, len(matrix)):
        weights.append(event(weights) @ matrix[:state, state])
    return [each / sum(weights, ZERO) for each in weights]


class HiddenMarkov(Mixture):
    """Its parts are the rows of the transition matrix, the states' distributions, and the axis that the chain follows.

    The states are equally likely at the start of each run of rows. As a mixture, it has the chain's long-run shares.
    """

    name = "hmm"

    def __init__(self, *parts: Any) -> None:
        count, self.axis = len(parts) // 2, parts[-1]
        self.rows: tuple[Shares, ...] = parts[:count]
        self.matrix = event(row.shares for row in self.rows)
        super().__init__(Inferred(*stationary(self.matrix)), *parts[count:-1])
        self.cost += count

    @property
    def labels(self) -> tuple[Shares, ...]:
        return self.rows

    def parts(self) -> tuple[Any, ...]:
        return *super().parts(), self.axis

    def relabelled(self, order: Sequence[int]) -> dict[Expr, Expr]:
        return {
            x: new
            for row, i in zip(self.rows, order, strict=True)
            for x, new in row.taking(self.rows[i], order).items()
        }

    def _labels_from(self, weights: Array) -> list[Array]:
        # One more step of each kind keeps every transition inside its range.
        steps = np.einsum("isr,jsr->ijs", weights[..., :-1], weights[..., 1:]) + 1
        return [x for row, own in zip(self.rows, steps, strict=True) for x in row.fitted_to(list(own / own.sum(0)))]

    def _filter(self, likelihoods: Sequence[Expr]) -> tuple[list[Expr], list[Expr], Expr]:
        """Return the formulas of each state's probability after a row and before it, and of the row's likelihood."""
        count, has_past = len(self.laws), has_neighbour(1, self.axis)
        ahead = [where(has_past, each, 1 / count) for each in event(past(i, 1) for i in range(count)) @ self.matrix]
        joint = [share * each for share, each in zip(ahead, likelihoods, strict=True)]
        return [each * (1 / sum(joint, ZERO)) for each in joint], ahead, sum(joint, ZERO)

    def _along_rows(self, filtered: list[Expr], *others: Expr) -> list[Expr]:
        return recur([*filtered, *others], [(i, 1) for i in range(len(filtered))], self.axis)[len(filtered) :]

    def beforehand(self, evidence: Sequence[Expr]) -> Mixture:
        filtered, ahead, _ = self._filter(relative_exps(evidence)[1])
        return Mixture(Inferred(*self._along_rows(filtered, *ahead)), *self.laws)

    def log_likelihood(self, evidence: Sequence[Expr]) -> Expr:
        """Only one value leaves the recursion, so its gradient takes one backward pass."""
        top, likelihoods = relative_exps(evidence)
        filtered, _, total = self._filter(likelihoods)
        return top + log(self._along_rows(filtered, total)[0])

    def random_labels(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        """Draw the chain. Each row gets a random map from the state before it, and doubling composes the maps."""
        count, chance, is_first = len(self.laws), rng.random(size), value(rows_beside(1, self.axis)) == 0
        maps = np.zeros((*size, count), np.int8)
        for i, row in enumerate(self.matrix):
            for j, end in enumerate(row.cumsum()[:-1], 1):
                maps[..., i] += chance >= np.where(is_first, j / count, value(end))
        before = value(neighbour(1, self.axis))[0, 0]
        while (maps != maps[..., :1]).any():
            maps, before = np.take_along_axis(maps, maps[..., before, :], -1), before[before]
        return maps[..., 0]
