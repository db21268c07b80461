"""Chains that make other moves between their transitions, and keep to a region."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.arrays import Array
from thetahat.samplers.base import Plan
from thetahat.samplers.nuts.metric import Metric
from thetahat.samplers.nuts.runner import Rules, Runner, Window
from thetahat.target.base import Posterior

_SETTLING = 50  # Draws that are discarded once the chains have been spread over the modes.
_MOST_TURNS = 4  # Returns to Python for one draw, however far it is thinned.


class Interleaved(Runner):
    """A runner with the parts of `Moves`. There are no jumps in warm-up, so that the metric suits one mode."""

    def __init__(
        self,
        target: Posterior,
        starts: Array,
        plan: Plan,
        max_depth: int,
        jump: Callable[[Array, bool], Array] | None,
        holds: Callable[[Array], Array] | None,
    ) -> None:
        super().__init__(target.native(), starts, plan, max_depth)
        self._target, self._jump, self._holds, self._is_spread = target, jump, holds, jump is None

    def _move_to(self, points: Array, otherwise: Array) -> None:
        """Staying put where a reversible move would leave the region is Metropolis's rule for the density within it."""
        allowed = np.isfinite(points.sum(1))
        if self._holds:
            allowed &= self._holds(self._target.coordinates.natural(points[None])[0])
        self.positions[:] = np.where(allowed[:, None], points, otherwise)

    def _jumped(self, is_first: bool) -> Array:
        assert self._jump is not None
        coordinates = self._target.coordinates
        return coordinates.unconstrained(self._jump(coordinates.natural(self.positions[None])[0], is_first)[None])[0]

    def _confined(self, *arguments: object) -> Window:
        before = self.positions.copy()
        window = super().run(*arguments)  # type: ignore[arg-type]
        self._move_to(self.positions, before)
        return window

    @np.errstate(all="ignore")
    def run(
        self,
        length: int,
        metric: Metric,
        steps: Array,
        rules: Rules,
        advance: Callable[[float], None],
        depth: int | None = None,
    ) -> Window:
        if rules.gain:
            return self._confined(length, metric, steps, rules, advance, depth)
        if not self._is_spread:
            self._is_spread, spread = True, self._jumped(True)
            self._move_to(spread + 0 * self._target.log_density(spread[None]).T, self.positions)
            self.run(_SETTLING, metric, steps, rules, lambda _: None)
        turns = min(rules.thin, _MOST_TURNS)
        points, rows, each = np.empty((length, *self.positions.shape)), [], rules._replace(thin=rules.thin // turns)
        for draw in range(length):
            for _ in range(turns):
                if self._jump:
                    self._move_to(self._jumped(False), self.positions)
                window = self._confined(1, metric, steps, each, lambda _: None)
            points[draw] = self.positions
            rows.append(window.statistics)
            advance(self.chains)
        points = points.swapaxes(0, 1).copy()
        statistics = {name: np.concatenate([row[name] for row in rows], 1) for name in rows[0]}
        statistics["lp"] = self._target.log_density(points.reshape(1, -1, points.shape[2])).reshape(points.shape[:2])
        return Window(points, points[:, :0], statistics, steps)
