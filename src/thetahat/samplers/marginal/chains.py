"""Metropolis-Hastings on the parameters and the noise that gives their effects.

A new value of the parameters keeps the noise, so the effects move with it and most of the approximation's error
cancels from the ratio. The noise then makes a Hamiltonian move of its own. Small models are quicker many at a time, so
each chain may be several shorter ones end to end, each with its own start and warm-up.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.kernel.base import Kernel
from thetahat.samplers.base import Chains, Plan, key_from
from thetahat.samplers.importance import log_mean_exp
from thetahat.samplers.independence.pilot import Pilot, adapt, recipe_for
from thetahat.samplers.marginal.collapsed import Collapsed, Conditional
from thetahat.samplers.marginal.hamiltonian import Mover, State, accepted
from thetahat.samplers.modes import Modes
from thetahat.samplers.t_mixture import TMixture

# These are judgements, which trade time against mixing. The diagnostics check the outcome.
_MOST_LANES, _SHORTEST = 40, 100
_MOST_ANCHORS, _ANCHOR_CELLS = 200, 2**21
_WARM_DRAWS, _FEWEST_SWEEPS, _WINDOWS = 400, 16, 4
# Beyond this ratio of the posterior to the proposal, or below this acceptance rate, trajectories join the proposals.
_LARGE_RATIO, _RARELY = 12, 0.25
_MOST_FAILURES = 0.005  # The share of likely proposals at which Laplace's method may fail: a fifth of a 2.5% tail.
_NO_MODE = "the effects have no smooth mode at some likely values of the other parameters"


class _Lanes:
    """Chains that take their steps together."""

    def __init__(self, collapsed: Collapsed, modes: Modes | None, plan: Plan, count: int) -> None:
        self._collapsed, self._rng, self._count = collapsed, plan.rng(0), count
        self._recipe, target = recipe_for(collapsed.target.dimension), collapsed.target
        self.of_noise, self.of_points, self.is_local = Mover(self._rng), Mover(self._rng, 3), False
        self.proposal, points, self.ratio = None, np.empty((count, 0)), 1.0
        self._at = collapsed.at
        if modes is not None:
            first = TMixture.along(modes.centre, modes.factor, modes.weight, self._recipe.tails)
            anchors = first.draw([plan.key(3)], min(max(_ANCHOR_CELLS // collapsed.size, 16), _MOST_ANCHORS), 0.1)[0].T
            expansions = collapsed.anchored(np.vstack([modes.centre[0], anchors]))
            self._at, target = expansions.at, replace(target, kernel=cast(Kernel, expansions))
            self.proposal, self._pilot = adapt(target, first, Pilot.of(target, first, [plan], 0), self._recipe, [plan])
            log_weights = self._pilot.log_p[0] - self._pilot.log_q[0]
            points = self._pilot.points[0].T[np.argsort(self._rng.gumbel(log_weights))[-count:]]
            self._measure_ratio()
        self.here = self._at(points)
        noise = np.zeros((count, 1, collapsed.size))
        self.state = State(noise, *self.here.excess(noise))
        self.proposed = self.failures = 0

    def _measure_ratio(self) -> None:
        assert self.proposal is not None
        log_mass = log_mean_exp(self._pilot.log_p - self._pilot.log_q)[0]
        self.ratio = math.exp(min(self._pilot.log_ratios(self.proposal, self._recipe).max() - log_mass, 700))

    def _try(self, there: Conditional, gain: Array) -> float:
        end = State(self.state.noise, *there.excess(self.state.noise))
        taken = accepted(there.value - self.here.value + (end.excess - self.state.excess)[:, 0] + gain, self._rng)
        self.here.take(there, taken)
        self.state.take(end, taken)
        return float(taken.mean())

    def _propose(self, proposal: TMixture) -> float:
        points = proposal.draw([key_from(self._rng)], self._count, self._recipe.wide_share)[0].T.copy()
        both = np.vstack([self.here.points, points]).T[None]
        old, new = proposal.log_density(both, self._recipe.wide_share).reshape(2, -1)
        there = self._at(points)
        self.proposed += self._count
        self.failures += int((np.isnan(there.value) & (new > old.min())).sum())
        return self._try(there, old - new)

    def _travel(self, proposal: TMixture) -> float:
        """Follow the gradient of Laplace's marginal density, which only proposes and so need not be the true one."""
        centre, factor, kernel = proposal.centre[0, 0], proposal.factor[0, 0], self._collapsed.target.kernel

        def excess(standard: Array) -> tuple[Array, Array]:
            points = np.where(np.isfinite(standard), standard, 0) @ factor.T + centre
            values, gradients = kernel.value_and_gradient(points[None])
            return np.vecdot(standard, standard) / 2, np.where(-np.inf < values.T, gradients[0] @ factor, 0) + standard

        start = np.linalg.solve(factor, (self.here.points - centre).T).T
        state = State(start, *excess(start))
        end, gain = self.of_points.proposed(excess, state, np.asarray(self._rng.standard_normal(start.shape)))
        there = self._at(np.nan_to_num(end.noise) @ factor.T + centre)
        return self._try(there, gain + end.excess - state.excess)

    def move_noise(self) -> float:
        return self.of_noise.move(self.here.excess, self.state, self._rng.standard_normal(self.state.noise.shape))

    def sweep(self) -> tuple[float, float, float]:
        """Return the acceptance rates of the independent proposals, the trajectories, and the noise."""
        proposed = self._propose(self.proposal) if self.proposal else 1.0
        return proposed, self._travel(self.proposal) if self.proposal and self.is_local else 1.0, self.move_noise()

    def warm_up(self, sweeps: int) -> None:
        for _ in range(12):
            if self.of_noise.tune((self.move_noise() + self.move_noise()) / 2):
                break
        visited = []
        for window in np.array_split(range(sweeps), _WINDOWS) if sweeps >= _WINDOWS else ():
            rates = []
            for _ in window:
                rates.append(self.sweep())
                visited.append(self.here.points.T.copy())
            proposed, travelled, moved = np.mean(rates, 0)
            self.of_noise.tune(moved)
            self.of_points.tune(travelled if self.is_local else 0.8)
            # The true marginal density may lie away from Laplace's, to which the proposal was fitted.
            if self.proposal and proposed < 2 * _RARELY:
                points = np.hstack(visited[len(visited) // 3 :])[None]
                weights = np.full(points.shape[::2], 1 / points.shape[2])
                self.proposal = self.proposal.refitted(points, weights, 10 * self._recipe.pseudo_draws)
            self.is_local |= self.ratio > _LARGE_RATIO or proposed < _RARELY


def segments(collapsed: Collapsed, modes: Modes | None, plan: Plan) -> Iterator[Chains]:
    """Yield the planned draws; then, on each request, the same run gone on for as long again and thinned."""
    most = min(max(min(_MOST_LANES, collapsed.batch) // plan.chains, 1), max(plan.draws // _SHORTEST, 1))
    count = plan.chains * (parts := max(k for k in range(1, most + 1) if plan.draws % k == 0))
    lanes, length = _Lanes(collapsed, modes, plan, count), plan.draws // parts
    warmup = max(_WARM_DRAWS // count, _FEWEST_SWEEPS) if plan.warmup is None else plan.warmup
    with progress.notice("Warming up"):
        lanes.warm_up(warmup)
    draws, heights = np.empty((count, length, len(collapsed.names))), np.empty((count, length))
    thinning, kept, rates = 1, 0, []
    while True:
        with progress.task("Sampling", count * (length - kept)) as advance:
            for draw in range(kept, length):
                rates += [lanes.sweep() for _ in range(thinning)]
                noise, excess = lanes.state.noise, lanes.state.excess
                draws[:, draw] = collapsed.completed(lanes.here, noise)
                heights[:, draw] = lanes.here.value + (excess - np.vecdot(noise, noise) / 2)[:, 0]
                advance(count)
        proposed, _, moved = np.mean(rates, 0).tolist()
        details = {"thinning": thinning, "warmup": warmup, "effects_acceptance_rate": moved}
        points, statistics = draws.reshape(plan.chains, plan.draws, -1), {"lp": heights.reshape(plan.chains, -1)}
        trouble = _NO_MODE if lanes.failures > _MOST_FAILURES * lanes.proposed else None
        details |= {"steps": lanes.of_noise.steps, "largest_ratio": lanes.ratio}
        details |= {"marginal_steps": lanes.of_points.steps} if lanes.is_local else {}
        yield Chains("marginal", points, points[:, :0], proposed, statistics, details, trouble)
        thinning, kept = 2 * thinning, length // 2
        draws, heights = (np.concatenate([x[:, length % 2 + 1 :: 2], x[:, kept:]], 1) for x in (draws, heights))
        lanes.is_local |= thinning > 2
