"""The default sampler: the fastest one first, and the next whenever a guard says that it has not worked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from thetahat.optimize.search import ROUGHLY, search
from thetahat.samplers import independence, nuts, smc
from thetahat.samplers.base import Plan
from thetahat.samplers.improper import improper_ridge
from thetahat.samplers.modes import Modes, distinct_modes
from thetahat.samplers.nuts.sampler import gradient_budget
from thetahat.samplers.pilot_chains import basins, modes_of, survey
from thetahat.samplers.starting import at_modes, starts_around, unsearchable
from thetahat.samplers.verdict import Run, check_run, check_runs
from thetahat.target.base import MOST_CURVED, Posterior

# These limits are judgements. Each trades time spent on one sampler against turning too soon to the next.
_MANY_OPTIMA = 4  # So many optima suggest more that the search has missed.
_MOST_TEMPERED = 20  # With more parameters, SMC's particles are too sparse to find new modes.
_WANTED_SHARE = 0.25  # NUTS runs on until this share of the draws is effective,
_MOST_GRADIENTS, _MOST_THINNING = 3000, 128  # within these limits for each draw.
_TRIAL_THINNING = 16  # Another centring often mixes far better, so each has a short trial before one is run for long.
# In gradient budgets: an expensive run is checked at the first, and goes on if it promises to be done by the second.
_CHECKED_AT, _DONE_BY = 3, 12
_PROMISING = 20  # The ESS of a trial that is worth running on.
_MOST_UNVISITED = 0.02  # The share of another run's draws that may lie out of range: less than an interval's tail.
_FASTEST = "independence, because it is the fastest and passed its guards"

Attempts = Iterator[tuple[str, Run]]


def sample_batch(target: Posterior, plans: Sequence[Plan]) -> list[Run]:
    """Sample each series. A run that still has `trouble` has been through every escalation."""
    if why := unsearchable(target):
        pairs = zip(target.each_series(), plans, strict=True)
        return [_first_verified(each, _without_search(each, plan, why)) for each, plan in pairs]
    modes = distinct_modes(target, search(target, ROUGHLY).optima)
    simple = np.flatnonzero((modes.optima < _MANY_OPTIMA) | (target.dimension > _MOST_TEMPERED))
    fast = {}
    if simple.size:
        part, own = (target, modes) if len(simple) == len(plans) else (target.select(simple), modes.select(simple))
        chains = independence.sample_batch(part, own, [plans[i] for i in simple.tolist()])
        fast = dict(zip(simple.tolist(), check_runs(part, chains), strict=True))

    def settled(series: int) -> Run:
        if (run := fast.get(series)) and not run.trouble and not target.confined:
            return run.after(_FASTEST)
        own = target.one_series(series)
        return _first_verified(own, _attempts(own, plans[series], modes, series, run))

    return list(map(settled, range(len(plans))))


def _first_verified(target: Posterior, attempts: Attempts) -> Run:
    """Return the first attempt that passes or proves the posterior improper, or else the one with the best ESS."""
    route: list[str] = []
    best = None
    for step, run in attempts:
        # Particles do not run away along a ridge as chains do, so their passing shows nothing.
        doubtful = target.improper and not route and not run.improper and (run.trouble or run.chains.sampler == "smc")
        if doubtful and (reason := improper_ridge(target, run.draws)):
            run = replace(run, trouble=reason, improper=True)
        if run.trouble is None or run.improper:
            return run.after(*route, step)
        route.append(f"{step.partition(', because')[0]} failed: {run.trouble.partition(';')[0]}")
        best = run if best is None or run.least_ess > best.least_ess else best
    assert best is not None
    return best.after(*route)


def _attempts(target: Posterior, plan: Plan, modes: Modes, series: int, fast: Run | None) -> Attempts:
    """Yield ever more expensive runs of one series, each with the reason for it."""
    if fast is not None:
        yield _FASTEST, fast
        if target.confined and (bounded := target.confined(fast.draws)):
            (run,) = sample_batch(bounded, [plan.branch(0)])
            yield "with the support boundaries as bounds, " + "; then ".join(run.route), replace(run, route=())
            return
    modes = modes.select(np.array([series]))
    if fast is not None and fast.chains.suspects is not None:
        starts = np.concatenate([modes.centre, fast.chains.suspects[None]], 1)
        modes = distinct_modes(target, search(target.proposing(starts=starts, suffices=False)).optima)
    plans = at_modes(plan, modes)
    failed = []
    if fast is None or len(plans) > 1:
        for step, run in _by_tempering(target, plan, modes, f"the search found {modes.optima[0]} optima"):
            failed.append(run)
            yield step, run
    if len(plans) > 1:
        # Chains that stay in one mode see nothing amiss. These start in several, and must go where the particles did.
        plan = replace(plans[0], starts=target.coordinates.natural(starts_around(target, plans)[None])[0])
        run = _lengthened(target, plan, 0.95, _MOST_THINNING)
        yield "NUTS from several modes", replace(run, trouble=run.trouble or _missed_region(target, run, failed))
        return
    for step, run in _by_nuts(target, plans[0], "it follows any shape with one mode"):
        failed.append(run)
        yield step, run
    if fast is not None and target.dimension <= _MOST_TEMPERED:
        run = check_run(target, smc.sample_from(target, plan, modes, 4))
        yield "tempered SMC", replace(run, trouble=run.trouble or _missed_region(target, run, failed))


def _missed_region(target: Posterior, run: Run, others: list[Run]) -> str | None:
    """Name a parameter along which failed runs went well beyond this one. R-hat cannot see what all chains miss."""
    lowest, highest = run.draws.min((0, 1)), run.draws.max((0, 1))
    beyond = np.max([((each.draws < lowest) | (each.draws > highest)).mean((0, 1)) for each in others], axis=0)
    if beyond.max() <= max(_MOST_UNVISITED, 20 / run.draws[..., 0].size):
        return None
    return f"{target.names[beyond.argmax()]} has a far tail or mode that could not be explored"


def _by_tempering(target: Posterior, plan: Plan, modes: Modes, why: str) -> Attempts:
    yield f"tempered SMC, because {why}", check_run(target, smc.sample_from(target, plan, modes, 1))
    yield "tempered SMC with more particles", check_run(target, smc.sample_from(target, plan, modes, 4))


def _without_search(target: Posterior, plan: Plan, why: str) -> Attempts:
    plan, apart = (plan, None) if target.proposer.suffices else survey(target, plan)
    if apart is None:
        yield from _by_nuts(target, plan, why)
        return
    count = len(apart.points)
    if target.dimension <= MOST_CURVED:
        yield from _by_tempering(target, plan, modes_of(apart), f"short chains found {count} modes")
    run = check_run(target, apart)
    name = target.names[np.nan_to_num(run.diagnosis.rhat).argmax()]
    trouble = (
        f"it has {count} separate modes, which differ in {name}, and too many parameters to weigh them. "
        "If they mirror each other, keep one with a require line"
    )
    yield "NUTS from several modes", replace(run, trouble=trouble)


def _by_nuts(target: Posterior, plan: Plan, why: str) -> Attempts:
    run = _lengthened(target, plan, 0.8, _TRIAL_THINNING if target.centrings else _MOST_THINNING)
    yield f"NUTS, because {why}", run
    # Chains that have found several modes must not pass on a later try by all landing in one.
    if len(apart := basins(run.draws, run.chains.statistics["lp"])) > 1:
        plan = replace(plan, starts=run.draws[apart, -1])
    best = target
    for attempt, reparameterised in enumerate(target.centrings, 1):
        other = _lengthened(form := reparameterised(), plan.branch(attempt), 0.9, _TRIAL_THINNING)
        yield "NUTS with another centring", other
        best, run = (form, other) if other.least_ess > run.least_ess else (best, run)
    details = run.chains.details
    # Smaller steps cure divergences, and not slow mixing; but a centring has had only its short trial.
    promising = target.centrings and run.least_ess > _PROMISING
    if details["divergences"] or details["gradients"] < gradient_budget(target) or promising:
        yield (
            "NUTS with smaller steps",
            _lengthened(best, plan.branch(len(target.centrings) + 1), 0.97, _MOST_THINNING),
        )


def _lengthened(target: Posterior, plan: Plan, target_accept: float, most_thinning: int) -> Run:
    """Run NUTS on, and thin it, for as long as that promises to bring enough effective draws."""
    total, run = plan.chains * plan.draws, None
    with closing(nuts.segments(target, plan, target_accept=target_accept)) as segments:
        for segment in segments:
            run = check_run(target, segment, run, plan.threads)
            details = run.chains.details
            room = min(_MOST_GRADIENTS * total / details["gradients"], most_thinning / details["thinning"])
            spent = details["gradients"] / gradient_budget(target)
            done = run.trouble is None and (run.least_ess >= min(_WANTED_SHARE * total, 1000) or spent > 1)
            slow = run.least_ess * min(room, max(_DONE_BY / spent, 4)) < total / 20
            hopeless = details["divergences"] > 0 or (slow and (details["thinning"] >= 8 or spent > _CHECKED_AT))
            if done or hopeless or room < 2 or run.improper:
                break
    assert run is not None
    return run
