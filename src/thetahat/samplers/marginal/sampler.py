"""Run the marginal sampler on one series, for as long as that promises enough effective draws."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.marginal.chains import NO_MODE, segments
from thetahat.samplers.marginal.collapsed import Collapsed
from thetahat.samplers.verdict import Run

_WANTED_SHARE, _WANTED, _MOST_THINNING = 0.25, 1000, 16


def _drawn(collapsed: Collapsed, points: Array, rng: np.random.Generator) -> Array:
    """Return all the parameters for points of shape (chains, draws, dimension). Repeats share their factors."""
    rows = points.reshape(points.shape[0] * points.shape[1], points.shape[2])
    firsts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(1)))
    repeats, found = np.diff(firsts, append=len(rows)), np.empty((len(rows), len(collapsed.names)))
    with progress.task("Drawing the effects", len(rows)) as advance:
        for count in np.unique(repeats).tolist():
            own = firsts[repeats == count]
            for some in np.array_split(own, -(-len(own) // max(collapsed.batch // count, 1))):
                noise, places = (
                    rng.standard_normal((len(some), count, collapsed.size)),
                    some[:, None] + np.arange(count),
                )
                found[places.ravel()] = collapsed.completed(collapsed.at(rows[some]), noise)
                advance(places.size)
    return found.reshape(*points.shape[:2], -1)


@np.errstate(all="ignore")
def with_effects(collapsed: Collapsed, plan: Plan, run: Run | None) -> Run:
    """Add exact draws of the effects to a run of the other parameters, if there are any."""
    points: Array = np.empty((plan.chains, plan.draws, 0))
    if run is not None:
        natural = run.draws.reshape(1, -1, run.draws.shape[2])
        points = collapsed.target.coordinates.unconstrained(natural).reshape(run.draws.shape)
    draws = _drawn(collapsed, points, plan.rng(9))
    chains = run.chains if run else Chains("marginal", draws, draws, 1.0)
    found = collapsed.checked(replace(chains, points=draws, warmup=draws[:, :0]), plan.threads)
    if run is None:
        return found
    return replace(run, chains=found.chains, diagnosis=found.diagnosis, trouble=run.trouble or found.trouble)


def _lengthened(collapsed: Collapsed, plan: Plan) -> Run:
    wanted = min(_WANTED_SHARE * plan.chains * plan.draws, _WANTED)
    for chains in segments(collapsed, plan):
        run, room = collapsed.checked(chains, plan.threads), _MOST_THINNING / chains.details["thinning"]
        is_done = run.trouble is None and run.least_ess >= wanted
        if is_done or chains.trouble == NO_MODE or room < 2 or run.least_ess * room < wanted / 20:
            break
    return run


@np.errstate(all="ignore")
def sample(collapsed: Collapsed, plan: Plan) -> Run:
    if not collapsed.exact:
        return _lengthened(collapsed, plan)
    others = _lengthened(collapsed.without_effects(), plan) if collapsed.target.dimension else None
    return with_effects(collapsed, plan, others)
