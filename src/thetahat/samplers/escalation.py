"""Ever more expensive runs of NUTS, and the choice of the first run that passes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace

from thetahat.samplers import nuts
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.improper import improper_ridge
from thetahat.samplers.nuts.sampler import gradient_budget
from thetahat.samplers.verdict import Run, check_run
from thetahat.target.base import Posterior

# These limits are judgements. Each trades time spent on one run against turning too soon to the next.
_WANTED_SHARE = 0.25  # NUTS runs on until this share of the draws is effective,
_MOST_GRADIENTS, MOST_THINNING = 3000, 128  # within these limits for each draw.
_TRIAL_THINNING = 16  # Another centring often mixes far better, so each has a short trial before one is run for long.
# In gradient budgets: an expensive run is checked at the first, and goes on if it promises to be done by the second.
_CHECKED_AT, _DONE_BY = 3, 12
_PROMISING = 20  # The ESS of a trial that is worth running on.
# A run with this share of effective draws is two doublings from passing, and may go so many times past the limits.
_NEARLY, _GRACE = 1 / 40, 4

Attempts = Iterator[tuple[str, Run]]
Segments = Callable[[Posterior, Plan, float], Generator[Chains, None, None]]


def first_verified(target: Posterior, attempts: Attempts) -> Run:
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


def by_nuts(target: Posterior, plan: Plan, why: str, segments: Segments = nuts.segments) -> Attempts:
    hierarchy = target.hierarchy
    run = lengthened(segments, target, plan, 0.8, _TRIAL_THINNING if hierarchy else MOST_THINNING)
    yield f"NUTS, because {why}", run
    # Chains that have found several modes must not pass on a later try by all landing in one.
    plan, best = replace(plan, starts=run.draws[:, -1]), target
    for share in (0.0, 1.0) if hierarchy else ():
        assert hierarchy is not None
        form = hierarchy.centred(target, share)
        other = lengthened(segments, form, plan.branch(1 + int(share)), 0.9, _TRIAL_THINNING)
        yield "NUTS with another centring", other
        best, run = (form, other) if other.least_ess > run.least_ess else (best, run)
    # Smaller steps cure divergences, and not slow mixing; but a centring has had only its short trial.
    promising, details = hierarchy and run.least_ess > _PROMISING, run.chains.details
    if details["divergences"] or details["gradients"] < gradient_budget(target) or promising:
        yield "NUTS with smaller steps", lengthened(segments, best, plan.branch(3), 0.97, MOST_THINNING)


def lengthened(segments: Segments, target: Posterior, plan: Plan, target_accept: float, most_thinning: int) -> Run:
    """Run NUTS on, and thin it, for as long as that promises to bring enough effective draws."""
    total, run = plan.chains * plan.draws, None
    with closing(segments(target, plan, target_accept)) as found:
        for segment in found:
            run = check_run(target, segment, run, plan.threads)
            details = run.chains.details
            room = min(_MOST_GRADIENTS * total / details["gradients"], most_thinning / details["thinning"])
            spent = details["gradients"] / gradient_budget(target)
            room *= _GRACE if run.trouble and run.least_ess > _NEARLY * total else 1
            done = run.trouble is None and (run.least_ess >= min(_WANTED_SHARE * total, 1000) or spent > 1)
            slow = run.least_ess * min(room, max(_DONE_BY / spent, 4)) < total / 20
            hopeless = segment.trouble and details["divergences"]
            if (
                done
                or hopeless
                or (slow and (details["thinning"] >= 8 or spent > _CHECKED_AT))
                or room < 2
                or run.improper
            ):
                break
    assert run is not None
    return run
