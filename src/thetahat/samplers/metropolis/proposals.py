"""Proposals, drawn for many sweeps at once: while a chain stands still, its next proposals are independent.

`draw` returns values of shape (chains, sweeps, dimension), for at most `ahead` sweeps, and each one's share of the log
of the Hastings ratio. `is_step` marks the values that are steps, which suit any position.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import MINUS_INFINITY, Expr, substitute, where
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import numeric, support
from thetahat.families.base import Law
from thetahat.samplers.proposal import CURRENT, PROPOSED, moves_of

# Drawing this many from a family costs little more than drawing one.
_AHEAD = 48


class NormalSteps:
    """Normal steps, whose `factor` is a matrix with their axes as columns, or a vector of standard deviations."""

    def __init__(self, factor: Array) -> None:
        self.factor, self.is_step, self.ahead = factor, np.ones(len(factor), bool), np.inf

    def draw(self, positions: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, Array]:
        noise = rng.standard_normal((len(positions), sweeps, len(self.factor)))
        return noise * self.factor if self.factor.ndim == 1 else noise @ self.factor.T, np.zeros(noise.shape)


@lru_cache(maxsize=256)
def log_hastings_ratio(law: Law) -> Expr:
    forth = support.log_density(law, PROPOSED) + support.legal(law)
    (back,) = substitute([forth], {CURRENT: PROPOSED, PROPOSED: CURRENT})
    # A draw that underflows to an end of the support has no density.
    return where(forth > MINUS_INFINITY, back - forth, MINUS_INFINITY)


def _call(function: Callable[..., Any], current: Any, rng: np.random.Generator) -> tuple[Array, float]:
    returned = function(current, rng)
    # Two new parameters in a tuple are no pair of a vector and a ratio.
    paired = isinstance(returned, tuple) and len(returned) == 2 and np.size(returned[0]) == np.size(current)
    new, log_ratio = returned if paired else (returned, 0.0)
    try:
        return np.asarray(new).astype(float, casting="same_kind").reshape(np.shape(current)), float(log_ratio)
    except (TypeError, ValueError):
        raise ModelError(
            f"the proposal must return {np.size(current)} new value(s), alone or in a pair with the log of the "
            f"Hastings ratio, but it returned {returned!r}"
        ) from None


class Given:
    """The user's proposal, on the natural scale. With `jointly`, one function for all gets the whole vector."""

    def __init__(self, proposal: Any, names: tuple[str, ...], starts: Array, jointly: bool) -> None:
        moves = moves_of(proposal, names)
        self._steps = NormalSteps(np.array([move if isinstance(move, float) else 0.0 for move in moves]))
        self.is_step = self._steps.factor > 0
        laws = dict.fromkeys(move for move in moves if isinstance(move, Law))
        self._laws = {law: np.flatnonzero([move == law for move in moves]) for law in laws}
        self._functions: list[tuple[Callable[..., Any], int | slice]] = [
            (move, i) for i, move in enumerate(moves) if callable(move)
        ]
        if jointly and callable(proposal):
            self._functions = [(proposal, slice(None))]
        self.ahead = 1 if self._functions else _AHEAD if laws else np.inf
        for law, places in self._laws.items():
            at = starts[:, None, places]
            usable = evaluate(support.legal(law), {CURRENT: at}) + np.zeros(at.shape) == 0
            for chain, _, i in np.argwhere(~usable):
                raise ModelError(
                    f"the proposal for {names[places[i]]} is undefined at current = {at[chain, 0, i]:g}, where an "
                    f"argument of {law.name} is out of range; choose another proposal or start"
                )

    def draw(self, positions: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, Array]:
        shape = len(positions), sweeps, len(self.is_step)
        values, log_ratios = self._steps.draw(positions, sweeps, rng) if self.is_step.any() else np.zeros((2, *shape))
        for law, places in self._laws.items():
            current = {CURRENT: positions[:, None, places]}
            values[:, :, places] = drawn = numeric.draw(law, rng, (*shape[:2], len(places)), current)
            log_ratios[:, :, places] = evaluate(log_hastings_ratio(law), {**current, PROPOSED: drawn})
        for function, place in self._functions:
            first = 0 if isinstance(place, slice) else place
            for chain, position in enumerate(positions):
                values[chain, 0, place], log_ratios[chain, 0, first] = _call(function, position[place].copy(), rng)
        return values, log_ratios


Proposals = NormalSteps | Given
