"""Start the chains, warm them up, draw, and say whether the draws can be trusted."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.nuts.metric import KINDS, Metric, MetricFitter, step_nanoseconds
from thetahat.samplers.starting import dispersed
from thetahat.target.base import Posterior
from thetahat.threads import serial_blas

# The slots of a deeper tree would not fit in a 64-bit mask.
_DEEPEST = 25
_LOWEST_BFMI = 0.2
_FEWEST_TO_JUDGE = 50
_LOST = "the chains were still wandering after a long warm-up, as on a ridge that the data do not pin down"
_TYPES = {"n_steps": int, "tree_depth": int, "diverging": bool, "left_support": bool}
# In nanoseconds of a model of the time, which a real machine may exceed several times over.
_PATIENCE = 3e9
# However cheap they are, chains that wander for so many gradients will not arrive.
_MOST_IDLE = 5e5
_SCOUT_DEPTH, _SCOUT_DRAWS = 6, 40


def patience(target: Posterior) -> float:
    """The gradients that a run may spend before it has to show promise."""
    return _PATIENCE / float(step_nanoseconds(target.dimension, target.cost) + target.overhead)


def run_pilot(target: Posterior, plan: Plan, start: Array) -> tuple[Array, Array]:
    """The points and log-densities of one short chain, in whichever basin holds its start."""
    from thetahat.samplers.nuts.runner import Runner
    from thetahat.samplers.nuts.warmup import Warmup

    with closing(Runner(target.native(), start[None], replace(plan, chains=1), _SCOUT_DEPTH)) as runner:
        first, fitter = Metric.diagonal(target.proposer.spread[0]), MetricFitter("diagonal", target.cost)
        window = Warmup(runner, fitter, first, 0.8, None, lambda _: None).run_pilot(_SCOUT_DRAWS)
    return window.points[0], window.statistics["lp"][0]


def sample(target: Posterior, plan: Plan, **settings: Any) -> Chains:
    """Draw from a target of one series, with the settings of `segments`."""
    with closing(segments(target, plan, **settings)) as run:
        return next(run)


def segments(
    target: Posterior,
    plan: Plan,
    *,
    target_accept: float = 0.8,
    metric: str = "auto",
    max_depth: int = 10,
    thin: int | None = None,
) -> Generator[Chains, None, None]:
    """The planned draws; then, on each request, half as many more that lie twice as far apart as the last did.

    `metric` is "auto", "diagonal", "low_rank" or "dense". A higher `target_accept` takes smaller steps. A trajectory
    has at most 2**`max_depth` of them. Each draw is `thin` trajectories after the last: by default one, unless
    warm-up finds the chains slow.
    """
    if metric not in KINDS:
        raise ModelError(unknown("metric", metric, KINDS))
    if not 0 < target_accept < 1:
        raise ModelError(f"target_accept must lie between 0 and 1, not {target_accept}; try 0.9")
    if not 1 <= max_depth <= _DEEPEST:
        raise ModelError(f"max_depth must be from 1 to {_DEEPEST}, not {max_depth}")
    if thin is not None and thin < 1:
        raise ModelError(f"thin must be at least 1, not {thin}")
    from thetahat.samplers.nuts.runner import Rules, Runner
    from thetahat.samplers.nuts.warmup import Warmup

    fitter = MetricFitter(metric, target.cost)
    with serial_blas():
        first = Metric.diagonal(target.proposer.spread[0]) if plan.factor is None else fitter.from_factor(plan.factor)
        starts = dispersed(target, plan)
    with closing(Runner(target.native(), starts, plan, max_depth)) as runner:
        with progress.task("Warming up", plan.warmup and plan.chains * plan.warmup) as advance:
            idle = min(patience(target), _MOST_IDLE)
            warmup = Warmup(runner, fitter, first, float(target_accept), plan.warmup, advance, idle)
            warmup.run(informed=plan.factor is not None)
        rules, length = Rules(float(target_accept), thin=thin or warmup.thin), plan.draws
        while True:
            with progress.task("Sampling", plan.chains * length) as advance:
                kept = warmup.latest if warmup.lost else runner.run(length, warmup.metric, warmup.steps, rules, advance)
            statistics: dict[str, Array] = {
                name: values.astype(_TYPES.get(name, float)) for name, values in kept.statistics.items()
            }
            details = {
                "metric": warmup.metric.kind,
                "metric_rank": len(warmup.metric.stretches),
                "step_size": float(warmup.steps[0]),
                "warmup": warmup.length,
                "thinning": rules.thin,
                "divergences": int(statistics["diverging"].sum()),
                "left_support": int(statistics["left_support"].sum()),
                "bfmi": _bfmi(statistics["energy"]),
                "max_depth_share": float(np.mean(statistics["tree_depth"] == max_depth)),
                "gradients": runner.gradients,
            }
            acceptance, trouble = float(statistics["acceptance_rate"].mean()), _trouble(details, kept.points)
            trouble = _LOST if warmup.lost else trouble
            yield Chains("nuts", kept.points, warmup.points, acceptance, statistics, details, trouble)
            if warmup.lost:
                return
            rules, length = rules._replace(thin=2 * rules.thin), plan.draws - plan.draws // 2


def _bfmi(energy: Array) -> float:
    """The lowest over the chains of E-BFMI: how much of the energy's range a fresh momentum covers."""
    if energy.shape[1] < _FEWEST_TO_JUDGE:
        return np.nan
    return float(np.min(np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1, ddof=1).clip(1e-300)))


def _trouble(details: dict[str, Any], points: Array) -> str | None:
    chains, draws, _ = points.shape
    if details["divergences"]:
        return (
            f"{details['divergences']:,} of {chains * draws:,} draws met a divergence, so they may miss "
            "a narrow or sharply curved part of the posterior"
        )
    if draws >= _FEWEST_TO_JUDGE and (points[:, 0] == points[:, -1]).all(1).any():
        return "a chain never moved: every step that it tried left the support or was rejected"
    if details["bfmi"] < _LOWEST_BFMI:
        return (
            f"the chains move too slowly between the peak and the tails (E-BFMI {details['bfmi']:.2f}, below "
            f"{_LOWEST_BFMI}), so the draws may miss part of the posterior"
        )
    return None
