"""Metropolis-Hastings on the parameters and the noise that gives their effects.

A new value of the parameters keeps the noise, so the effects move with it and most of the approximation's error
cancels from the ratio. The noise then makes a Hamiltonian move of its own. Small models are quicker many at a time, so
each chain may be several shorter ones end to end, each with its own start and warm-up.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.kernel.base import Kernel
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.marginal.collapsed import Collapsed, Conditional
from thetahat.samplers.marginal.hamiltonian import Mover, State, accepted
from thetahat.samplers.marginal.proposal import Proposal
from thetahat.samplers.modes import find_modes

# These are judgements, which trade time against mixing. The diagnostics check the outcome.
_MOST_LANES, _SHORTEST = 40, 100
_MOST_ANCHORS, _ANCHOR_CELLS = 200, 2**21
_WARM_DRAWS, _FEWEST_SWEEPS, _WINDOWS, _MOST_RESTARTS = 400, 16, 4, 2
# Beyond this ratio of the posterior to the proposal, or below this acceptance rate, trajectories join the proposals.
_LARGE_RATIO, _RARELY, _SELDOM = 12, 0.25, 0.45
_STRONGEST = 8  # In the proposal's own units.
_MOST_FAILURES = 0.005  # The share of likely proposals at which Laplace's method may fail: a fifth of a 2.5% tail.
NO_MODE = "the effects have no smooth mode at some likely values of the other parameters"


class _Lanes:
    """Chains that take their steps together. There is no proposal if all the parameters are effects."""

    def __init__(self, collapsed: Collapsed, plan: Plan, count: int) -> None:
        self._collapsed, self._rng, self._at, target = collapsed, plan.rng(0), collapsed.at, collapsed.target
        self.of_noise, self.of_points, self.is_local = Mover(self._rng), Mover(self._rng, 3, 8), False
        self.proposal, self._count = Proposal(find_modes(target), self._rng) if target.dimension else None, count
        if self.proposal and collapsed.size:
            anchors = self.proposal.draw(min(max(_ANCHOR_CELLS // collapsed.size, 16), _MOST_ANCHORS))
            expansions = collapsed.anchored(np.vstack([self.proposal.mixture.centre[0], anchors]))
            self._at, target = expansions.at, replace(target, kernel=cast(Kernel, expansions))
        self._target, self._seen = target, list[tuple[Array, Array]]()
        self.proposed = self.failures = 0
        if self.proposal:
            self.proposal.begin(target)

    def start(self) -> None:
        """Begin from draws of the approximation, with a better proposal if the last has fallen short."""
        if self.proposal and self.proposed:
            self.proposal.improve(self._target)
        self.here = self._at(self.proposal.starts(self._count) if self.proposal else np.empty((self._count, 0)))
        # A proposal that could not be fitted to its own pilots will gain nothing from more.
        self.may_improve, self.is_local = self.ratio() < _LARGE_RATIO, False
        noise = np.zeros((self._count, 1, self._collapsed.size))
        self.state = State(noise, *self.here.excess(noise))

    def ratio(self) -> float:
        """Return the largest ratio so far of the marginal density to the proposal."""
        if self.proposal and self._seen:
            points, values = map(np.concatenate, zip(*self._seen, strict=True))
            self.proposal.add(points, values)
        self._seen = []
        return self.proposal.ratio if self.proposal else 1.0

    def _try(self, there: Conditional, gain: Array) -> float:
        end = State(self.state.noise, *there.excess(self.state.noise))
        taken = accepted(there.value - self.here.value + (end.excess - self.state.excess)[:, 0] + gain, self._rng)
        self.here.take(there, taken)
        self.state.take(end, taken)
        return float(taken.mean())

    def _propose(self, proposal: Proposal) -> float:
        there = self._at(proposal.draw(self._count))
        old, new = proposal.log_density(np.vstack([self.here.points, there.points])).reshape(2, -1)
        self.proposed += len(new)
        self.failures += int((np.isnan(there.value) & (new > old.min())).sum())
        self._seen.append((there.points, there.value))
        return self._try(there, old - new)

    def _travel(self, proposal: Proposal) -> float:
        """Follow the gradient of Laplace's marginal density, which only proposes and so need not be the true one."""
        (centre, factor), kernel = proposal.frame(), self._collapsed.target.kernel

        def excess(standard: Array) -> tuple[Array, Array]:
            points = np.where(np.isfinite(standard), standard, 0) @ factor.T + centre
            values, gradients = kernel.value_and_gradient(points[None])
            force = np.nan_to_num(np.where(-np.inf < values.T, gradients[0] @ factor, 0)) + standard
            # A cliff would throw the chain to absurd places, where modes are slow to find.
            return np.vecdot(standard, standard) / 2, force.clip(-_STRONGEST, _STRONGEST)

        start = np.linalg.solve(factor, (self.here.points - centre).T).T
        state = State(start, *excess(start))
        end, gain = self.of_points.proposed(excess, state, np.asarray(self._rng.standard_normal(start.shape)))
        there = self._at(np.nan_to_num(end.noise) @ factor.T + centre)
        return self._try(there, gain + end.excess - state.excess)

    def move_noise(self) -> float:
        if not self._collapsed.size:
            return 1.0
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
                visited.append(self.here.points.copy())
            proposed, travelled, moved = np.mean(rates, 0)
            self.of_noise.tune(moved)
            self.of_points.tune(travelled if self.is_local else 0.8)
            self.is_local |= self.ratio() > 8 * _LARGE_RATIO or proposed < _RARELY
            # The true marginal density may lie away from Laplace's, to which the proposal was fitted.
            if self.proposal and self._collapsed.size and proposed < _SELDOM:
                self.proposal.refit(np.vstack(visited[len(visited) // 3 :]))


def segments(collapsed: Collapsed, plan: Plan) -> Iterator[Chains]:
    """Yield the planned draws; then, on each request, the same run gone on for as long again and thinned."""
    most = min(max(min(_MOST_LANES, collapsed.batch) // plan.chains, 1), max(plan.draws // _SHORTEST, 1))
    count = plan.chains * (parts := max(k for k in range(1, most + 1) if plan.draws % k == 0))
    warmup, length = (
        max(_WARM_DRAWS // count, _FEWEST_SWEEPS) if plan.warmup is None else plan.warmup,
        plan.draws // parts,
    )
    with progress.notice("Fitting a proposal"):
        lanes = _Lanes(collapsed, plan, count)
    draws, heights = np.empty((count, length, len(collapsed.names))), np.empty((count, length))
    thinning, kept, restarts, rates = 1, 0, 0, []
    while True:
        if not kept:
            with progress.notice("Warming up"):
                lanes.start()
                lanes.warm_up(warmup)
        with progress.task("Sampling", count * (length - kept)) as advance:
            for draw in range(kept, length):
                rates += [lanes.sweep() for _ in range(thinning)]
                noise, excess = lanes.state.noise, lanes.state.excess
                draws[:, draw] = collapsed.completed(lanes.here, noise)
                heights[:, draw] = lanes.here.value + (excess - np.vecdot(noise, noise) / 2)[:, 0]
                advance(count)
        # R-hat and ESS pass chains that have hardly met a tail, so the proposal must learn of it first.
        if (ratio := lanes.ratio()) > _LARGE_RATIO and restarts < _MOST_RESTARTS and lanes.may_improve:
            thinning, kept, restarts, rates = 1, 0, restarts + 1, []
            continue
        (proposed, _, moved), trouble = np.mean(rates, 0).tolist(), None
        if lanes.failures > _MOST_FAILURES * lanes.proposed:
            trouble = NO_MODE
        elif ratio > _LARGE_RATIO * thinning and not lanes.is_local:
            trouble = f"the posterior reaches {ratio:.3g} times the fitted proposal, so its tails would be missed"
        details = {"thinning": thinning, "warmup": warmup, "largest_ratio": ratio}
        details |= {"effects_acceptance_rate": moved, "effects_steps": lanes.of_noise.steps} if collapsed.size else {}
        details |= {"marginal_steps": lanes.of_points.steps} if lanes.is_local else {}
        points, statistics = draws.reshape(plan.chains, plan.draws, -1), {"lp": heights.reshape(plan.chains, -1)}
        yield Chains("marginal", points, points[:, :0], proposed, statistics, details, trouble)
        thinning, kept = 2 * thinning, length // 2
        draws, heights = (np.concatenate([x[:, length % 2 + 1 :: 2], x[:, kept:]], 1) for x in (draws, heights))
        lanes.is_local |= thinning > 8 or ratio > 8 * _LARGE_RATIO
