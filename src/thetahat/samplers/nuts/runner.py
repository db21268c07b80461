"""Run all chains through a window of draws, on threads, in blocks short enough for progress and Ctrl-C."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Native
from thetahat.samplers.base import Plan
from thetahat.samplers.nuts.integrator import FIELDS, POSITION
from thetahat.samplers.nuts.metric import Metric
from thetahat.samplers.nuts.transition import (
    MEAN_LOG_STEP,
    STATISTICS,
    no_u_turn_sampler,
    private_zeros,
    tuning_from,
    workspace,
)
from thetahat.threads import cores

_BLOCK_SECONDS = 0.04
_FIRST_BUDGET = 64
# Waking a thread costs more than a shorter window saves.
_THREAD_SECONDS = 5e-4
# Rows are padded with zeros to whole vector registers.
_LANES = 8


class Rules(NamedTuple):
    """How to make a draw: in `thin` transitions, tuning the step by dual averaging unless its `gain` is 0.

    A step whose energy error is over `tolerance` is subdivided, into `most_parts` at most.
    """

    target_accept: float
    gain: float = 0.0
    # An ordinary step stays well within this, and errors within it cost few rejections.
    tolerance: float = 1.5
    most_parts: int = 64
    thin: int = 1


@dataclass(frozen=True)
class Window:
    """Draws of shape (chains, draws, dimension), their gradients if the step was adapting, and each chain's step."""

    points: Array
    gradients: Array
    statistics: dict[str, Array]
    steps: Array


class Runner:
    """The chains' `positions`, which may be changed between runs, and random streams. Close it to stop its threads."""

    def __init__(self, native: Native, starts: Array, plan: Plan, max_depth: int) -> None:
        self.chains, dimension = starts.shape
        self.gradients = 0
        self._native, self._max_depth = native, max_depth
        self._rngs = [plan.rng(1, chain) for chain in range(plan.chains)]
        self._raise_pending = getattr(native.owner, "raise_pending", None)
        self._threads = 1 if self._raise_pending else min(plan.threads or cores(), plan.chains)
        self._padded = dimension + -dimension % _LANES
        self._states = np.zeros((self.chains, FIELDS, self._padded))
        self.positions = self._states[:, POSITION, :dimension]
        self.positions[:] = starts
        self._spaces = [workspace(self._padded, max_depth) for _ in range(self._threads)]
        self._works = [private_zeros(native.work_size) for _ in range(self._threads)]
        self._pool = ThreadPoolExecutor(max(self._threads - 1, 1))
        self._closed = False
        self._budget, self._draw_seconds = _FIRST_BUDGET, 0.0

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown()

    def run(
        self,
        length: int,
        metric: Metric,
        steps: Array,
        rules: Rules,
        advance: Callable[[float], None],
        depth: int | None = None,
    ) -> Window:
        """Make `length` draws in each chain, from its step size in `steps`, with trees no deeper than `depth`."""
        chains, dimension = self.chains, len(metric.scale)
        points = np.empty((chains, length, dimension))
        gradients = np.empty((chains, length if rules.gain else 0, dimension))
        statistics = np.zeros((chains, length, len(STATISTICS)))
        tunings = [tuning_from(step) for step in steps]
        padded = np.zeros((1 + len(metric.stretches), self._padded))
        padded[0, :dimension], padded[1:, :dimension] = metric.scale, metric.directions
        arrays = padded[0], padded[1:], metric.stretches
        heights = min(depth or self._max_depth, self._max_depth)
        waiting, done, reported = iter(range(chains)), [0] * chains, 0

        def report() -> None:
            nonlocal reported
            total = sum(done)
            advance(total - reported)
            reported = total

        def work(thread: int) -> None:
            states, levels, subtrees = self._spaces[thread]
            model = self._native.address, self._native.reals, self._native.integers, self._works[thread]
            fixed = (states, levels, subtrees[:heights]), model, arrays, tuple(rules)
            for chain in waiting:
                state = self._states[chain], tunings[chain], self._rngs[chain]
                while (first := done[chain]) < length and not self._closed:
                    out = points[chain, first:], gradients[chain, first:], statistics[chain, first:]
                    began = time.perf_counter()
                    made = no_u_turn_sampler(*state, *fixed, out, self._budget)
                    done[chain] += made
                    self._pace(time.perf_counter() - began, made, done[chain] < length)
                    if self._raise_pending:
                        self._raise_pending()
                    if thread == 0:
                        report()

        threads = self._threads if self._draw_seconds * length * chains > _THREAD_SECONDS else 1
        helpers = [self._pool.submit(work, thread) for thread in range(1, threads)]
        work(0)
        while helpers and wait(helpers, _BLOCK_SECONDS).not_done:
            report()
        for helper in helpers:
            helper.result()
        report()
        named = dict(zip(STATISTICS, statistics.transpose(2, 0, 1), strict=True))
        self.gradients += int(named["n_steps"].sum())
        return Window(points, gradients, named, np.exp([tuning[MEAN_LOG_STEP] for tuning in tunings]))

    def _pace(self, seconds: float, draws: int, budget_spent: bool) -> None:
        self._draw_seconds = seconds / draws
        if budget_spent:
            self._budget = int(self._budget * _BLOCK_SECONDS / max(seconds, 1e-5)) + 1
