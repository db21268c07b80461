"""Start the chains, warm them up, draw, and say whether the draws can be trusted."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.nuts.interleaving import Interleaved
from thetahat.samplers.nuts.metric import Metric, step_nanoseconds
from thetahat.samplers.nuts.runner import Rules, Runner
from thetahat.samplers.nuts.warmup import Warmup
from thetahat.samplers.starting import dispersed
from thetahat.target.base import Posterior
from thetahat.threads import serial_blas

_MAX_DEPTH = 10  # A trajectory has at most 2**10 steps, as in Stan.
_LOWEST_BFMI = 0.2  # A judgement: a higher limit would refuse more runs whose draws are good.
# A trajectory is cut where it diverges, so about this share of the mass may be out of reach: a tenth of a 2.5% tail.
_FEW_DIVERGENCES = 0.0025
_FEWEST_TO_CHECK = 50  # With fewer draws a chain, E-BFMI and a chain that stands still are mostly noise.
_LOST = "the chains were still wandering after a long warm-up, as on a ridge that the data do not pin down"
_TYPES = {"n_steps": int, "tree_depth": int, "diverging": bool, "left_support": bool}
_BUDGET_NANOSECONDS = 3e9  # What a user will wait, by a model of the time that a real machine may well exceed.
_MOST_IDLE = 5e5  # However cheap they are, chains that wander for so many gradients will not arrive.
_PILOT_DEPTH, _PILOT_DRAWS = 6, 40  # Enough to place a chain in its basin, and no more.


def gradient_budget(target: Posterior) -> float:
    """Return the gradients that a run may spend before it has to show promise."""
    return _BUDGET_NANOSECONDS / float(step_nanoseconds(target.dimension, target.cost) + target.callback)


class Moves(NamedTuple):
    """What happens between draws, to parameters of shape (chains, dimension).

    `jump` moves them, or at its first call spreads them over its modes. A chain stays where the region `holds` it.
    Steps shrink by the `narrowing` of each coordinate, to suit its narrowest mode; jumps explore the wider ones.
    """

    jump: Callable[[Array, bool], Array] | None
    holds: Callable[[Array], Array] | None
    narrowing: Array


def run_pilot(target: Posterior, plan: Plan, start: Array, held: Array | bool = False) -> Array:
    """Run one short chain in whichever basin holds its start, and return its points."""

    with closing(Runner(target.native(), start[None], replace(plan, chains=1), _PILOT_DEPTH)) as runner:
        first = Metric.diagonal(np.where(held, 0, target.proposer.spread[0]))
        return np.asarray(
            Warmup(runner, first, target.cost, 0.8, None, lambda _: None).run_pilot(_PILOT_DRAWS).points[0]
        )


def sample(target: Posterior, plan: Plan) -> Chains:
    with closing(segments(target, plan)) as run:
        return next(run)


def segments(
    target: Posterior, plan: Plan, target_accept: float = 0.8, moves: Moves | None = None
) -> Generator[Chains, None, None]:
    """Yield the planned draws; then, on each request, half as many more that lie twice as far apart as the last did.

    A higher `target_accept` takes smaller steps. The first draws are thinned only if warm-up finds the chains slow.
    """

    with serial_blas():
        spread = target.proposer.spread[0]
        first = Metric.diagonal(spread) if plan.factor is None else Metric.from_factor(plan.factor, target.cost)
        starts = dispersed(target, plan)
    runner = (
        Interleaved(target, starts, plan, _MAX_DEPTH, moves.jump, moves.holds)
        if moves
        else Runner(target.native(), starts, plan, _MAX_DEPTH)
    )
    with closing(runner):
        with progress.task("Warming up", plan.warmup and plan.chains * plan.warmup) as advance:
            idle = min(gradient_budget(target), _MOST_IDLE)
            warmup = Warmup(runner, first, target.cost, target_accept, plan.warmup, advance, idle)
            warmup.run(informed=plan.factor is not None)
        metric, steps, rules, length = warmup.metric, warmup.steps, Rules(target_accept, thin=warmup.thin), plan.draws
        metric = replace(metric, scale=metric.scale * moves.narrowing) if moves else metric
        while True:
            with progress.task("Sampling", plan.chains * length) as advance:
                kept = warmup.recent[-1] if warmup.lost else runner.run(length, metric, steps, rules, advance)
            statistics: dict[str, Array] = {
                name: values.astype(_TYPES.get(name, float)) for name, values in kept.statistics.items()
            }
            details = {
                "metric": metric.kind,
                "metric_rank": len(metric.stretches),
                "step_size": float(steps[0]),
                "warmup": warmup.length,
                "thinning": rules.thin,
                "divergences": int(statistics["diverging"].sum()),
                "left_support": int(statistics["left_support"].sum()),
                "bfmi": _bfmi(statistics["energy"]),
                "max_depth_share": float(np.mean(statistics["tree_depth"] == _MAX_DEPTH)),
                "gradients": runner.gradients,
            }
            acceptance, trouble = float(statistics["acceptance_rate"].mean()), _trouble(details, kept.points)
            trouble = _LOST if warmup.lost else trouble
            yield Chains("nuts", kept.points, warmup.points, acceptance, statistics, details, trouble)
            if warmup.lost:
                return
            rules, length = rules._replace(thin=2 * rules.thin), plan.draws - plan.draws // 2


def _bfmi(energy: Array) -> float:
    """Return the lowest E-BFMI of the chains: how much of the energy's range a fresh momentum covers."""
    if energy.shape[1] < _FEWEST_TO_CHECK:
        return np.nan
    return float(np.min(np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1, ddof=1).clip(1e-300)))


def _trouble(details: dict[str, Any], points: Array) -> str | None:
    chains, draws, _ = points.shape
    if details["divergences"] > _FEW_DIVERGENCES * chains * draws:
        return (
            f"{details['divergences']:,} of {chains * draws:,} draws met a divergence, so they may miss "
            "a narrow or sharply curved part of the posterior"
        )
    if draws >= _FEWEST_TO_CHECK and (points[:, 0] == points[:, -1]).all(1).any():
        return "a chain never moved: every step that it tried left the support or was rejected"
    if details["bfmi"] < _LOWEST_BFMI:
        return (
            f"the chains move too slowly between the mode and the tails (E-BFMI {details['bfmi']:.2f}, below "
            f"{_LOWEST_BFMI}), so the draws may miss part of the posterior"
        )
    return None
