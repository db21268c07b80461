"""Run all chains through a window of draws, on threads, in blocks short enough for progress and Ctrl-C."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.kernel.base import Native
from thetahat.samplers.base import Plan
from thetahat.samplers.nuts.integrator import FIELDS, LANES, LEAPFROG, kicks_for
from thetahat.samplers.nuts.metric import Metric
from thetahat.samplers.nuts.transition import DONE, MEAN_LOG_STEP, STATISTICS, advance_chains
from thetahat.threads import cores

_BLOCK_SECONDS = 0.04
_FIRST_BUDGET = 64  # Gradients for each chain in a block.
# Waking a thread costs more than a shorter window saves.
_THREAD_SECONDS = 5e-4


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


def _private_zeros(*shape: int) -> Array:
    """Return zeros on cache lines of their own, so that one thread's writes never stall another."""
    memory = np.zeros(math.prod(shape) + 16)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


class Runner:
    """The chains' `positions`, which may be changed between runs, and random streams. Close it to stop its threads."""

    def __init__(self, native: Native, starts: Array, plan: Plan, max_depth: int) -> None:
        self.chains, dimension = starts.shape
        self.positions, self.gradients = np.array(starts, float, order="C"), 0
        self._cursors = np.array([[plan.key(1, chain), 0] for chain in range(self.chains)], np.int64)
        self._native, self._max_depth = native, max_depth
        self._raise_pending = getattr(native.owner, "raise_pending", None)
        self._threads = 1 if self._raise_pending else min(plan.threads or cores(), self.chains)
        self._padded = dimension + -dimension % LANES
        self._states = [_private_zeros(1, 2 * max_depth + 8, FIELDS, self._padded) for _ in range(self._threads)]
        self._works = [_private_zeros(native.work_size) for _ in range(self._threads)]
        model = native.address, native.reals.ctypes.data, native.integers.ctypes.data
        self._addresses = [(*model, work.ctypes.data) for work in self._works]
        self._pool = ThreadPoolExecutor(max(self._threads - 1, 1))
        self._closed = False
        self._budget, self._draw_seconds = np.array([[_FIRST_BUDGET]], np.int64), 0.0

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
        chains, dimension = self.positions.shape
        points = np.empty((chains, length, dimension))
        gradients = np.empty((chains, length if rules.gain else 0, dimension))
        statistics = np.empty((len(STATISTICS), chains, length))
        tunings = np.log(steps)[:, None] * [1.0, 1.0, 1.0, 0.0]
        own = self.positions, self._cursors, tunings, points, gradients, statistics.swapaxes(0, 1)
        rows = _private_zeros(1, 1 + len(metric.stretches), self._padded)
        rows[0, 0, :dimension], rows[0, 1:, :dimension] = metric.scale, metric.directions
        heights = min(depth or self._max_depth, self._max_depth)
        # Steps that are never subdivided are not meant to be accurate. A second stage counts as a doubling of the tree.
        free = int(np.count_nonzero(metric.scale))
        kicks = kicks_for(steps, free) if rules.most_parts > 1 and heights > 1 else LEAPFROG
        stretches, staged = np.ascontiguousarray(metric.stretches)[None], kicks.size - 1
        settings = self._budget, heights - staged, float(rules.target_accept), float(rules.gain), rules.thin
        dynamics = rows, stretches, kicks, float(rules.tolerance), rules.most_parts
        threads = self._threads if self._draw_seconds * length * chains > _THREAD_SECONDS else 1
        # A lone thread takes all the chains in each call.
        waiting = iter([slice(i, i + 1) for i in range(chains)] if threads > 1 else [slice(chains)])
        done, reported = self._cursors[:, DONE], 0
        done[:] = 0

        def report() -> None:
            nonlocal reported
            total = sum(done.tolist())
            advance(total - reported)
            reported = total

        def work(thread: int) -> None:
            shared = *settings, self._states[thread], *dynamics, *self._addresses[thread]
            for some in waiting:
                call = advance_chains.bound(*(array[some] for array in own), *shared)
                made, wanted = 0, length * len(done[some])
                while made < wanted and not self._closed:
                    began, before = time.perf_counter(), made
                    call()
                    made = sum(done[some].tolist())
                    self._pace(time.perf_counter() - began, made - before, made < wanted)
                    if self._raise_pending:
                        self._raise_pending()
                    if thread == 0:
                        report()

        helpers = [self._pool.submit(work, thread) for thread in range(1, threads)]
        work(0)
        while helpers and wait(helpers, _BLOCK_SECONDS).not_done:
            report()
        for helper in helpers:
            helper.result()
        report()
        named = dict(zip(STATISTICS, statistics, strict=True))
        named["tree_depth"] += staged
        self.gradients += int(named["n_steps"].sum())
        return Window(points, gradients, named, np.exp(tunings[:, MEAN_LOG_STEP]))

    def _pace(self, seconds: float, draws: int, budget_spent: bool) -> None:
        self._draw_seconds = seconds / draws
        if budget_spent:
            self._budget[:] = int(self._budget.item() * _BLOCK_SECONDS / max(seconds, 1e-5)) + 1
