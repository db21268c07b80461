"""The default sampler: the fastest one first, and the next whenever a guard says that it has not worked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.search import ROUGHLY, search
from thetahat.samplers import independence, nuts, smc
from thetahat.samplers.base import Plan
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.basins.crossing import crossed
from thetahat.samplers.basins.runs import by_basins
from thetahat.samplers.basins.survey import survey
from thetahat.samplers.escalation import MOST_THINNING, Attempts, by_nuts, first_verified, lengthened
from thetahat.samplers.modes import Modes, distinct_modes
from thetahat.samplers.starting import at_modes, unsearchable
from thetahat.samplers.verdict import Run, check_run, check_runs
from thetahat.target.base import Posterior

# These limits are judgements. Each trades time spent on one sampler against turning too soon to the next.
_MANY_OPTIMA = 4  # So many optima suggest more that the search has missed.
_LONG_SEARCH = 40  # Starts, which are those of two rounds.
_MOST_TEMPERED = 20  # With more parameters, SMC's particles are too sparse to find new modes.
_MOST_UNVISITED = 0.02  # The share of another run's draws that may lie out of range: less than an interval's tail.
_FASTEST = "independence, because it is the fastest and passed its guards"


@np.errstate(all="ignore")
def sample_batch(target: Posterior, plans: Sequence[Plan]) -> list[Run]:
    """Sample each series. A run that still has `trouble` has been through every escalation."""
    if why := unsearchable(target):
        pairs = zip(target.each_series(), plans, strict=True)
        return [first_verified(each, _without_search(each, plan, why)) for each, plan in pairs]
    modes = distinct_modes(target, (found := search(target, ROUGHLY)).optima)
    # A search that went on for long has met other optima, even if they were too low to keep.
    simple, fast = np.flatnonzero((modes.optima < 2) & (found.starts <= _LONG_SEARCH)), {}
    if simple.size:
        part, own = (target, modes) if len(simple) == len(plans) else (target.select(simple), modes.select(simple))
        chains = independence.sample_batch(part, own, [plans[i] for i in simple.tolist()])
        fast = dict(zip(simple.tolist(), check_runs(part, chains), strict=True))

    def settled(series: int) -> Run:
        if (run := fast.get(series)) and not run.trouble and not target.confined:
            return run.after(_FASTEST)
        own, known = target.one_series(series), modes.select(np.array([series]))
        attempts = _attempts(own, plans[series], known, run) if run else _with_several(own, plans[series], known)
        return first_verified(own, attempts)

    return list(map(settled, range(len(plans))))


def _with_several(target: Posterior, plan: Plan, found: Modes) -> Attempts:
    if (modes := crossed(target, found, plan.rng(7))) is None:
        starts = target.coordinates.natural(found.centre)[0, found.weight[0] > 0]
        return _by_survey(target.doubted(), plan, starts[:0], starts, "it has very many modes")
    if modes.optima[0] >= _MANY_OPTIMA:
        return _attempts(target, plan, modes, None)
    return _attempts(target, plan, modes, check_run(target, independence.sample_batch(target, modes, [plan])[0]))


def _attempts(target: Posterior, plan: Plan, modes: Modes, fast: Run | None) -> Attempts:
    """Yield ever more expensive runs of one series, each with the reason for it."""
    if fast is not None:
        yield _FASTEST, fast
        if target.confined and (bounded := target.confined(fast.draws)):
            (run,) = sample_batch(bounded, [plan.branch(0)])
            yield "with the support boundaries as bounds, " + "; then ".join(run.route), replace(run, route=())
            return
    if fast is not None and fast.chains.suspects is not None:
        starts = np.concatenate([modes.centre, fast.chains.suspects[None]], 1)
        modes = distinct_modes(target, search(target.doubted(starts=starts)).optima)
    plans, why, failed = at_modes(plan, modes), f"the search found {modes.optima[0]} optima", []
    if free := target.unordered and target.unordered(target):
        yield from _unordered(target, free, plan, modes, why)
    if fast is None or len(plans) > 1:
        for step, run in _by_tempering(target, plan, modes, why) if target.dimension <= _MOST_TEMPERED else ():
            failed.append(run)
            yield step, run
        starts = target.coordinates.natural(modes.centre)[0, : len(plans)]
        # Chains see nothing amiss in a part of the posterior, so they must go wherever the particles did.
        for step, run in _by_survey(target.doubted(), plan, starts[:0], starts, why):
            yield step, replace(run, trouble=run.trouble or _missed_region(target, run, failed))
        return
    for step, run in by_nuts(target, plans[0], "it follows any shape with one mode"):
        failed.append(run)
        yield step, run
    if target.dimension <= _MOST_TEMPERED:
        run = check_run(target, smc.sample_from(target, plan, modes, 4))
        yield "tempered SMC", replace(run, trouble=run.trouble or _missed_region(target, run, failed))


def _missed_region(target: Posterior, run: Run, others: list[Run]) -> str | None:
    """Name a parameter along which failed runs went well beyond this one. R-hat cannot see what all chains miss."""
    lowest, highest = run.draws.min((0, 1)), run.draws.max((0, 1))
    shares = [((each.draws < lowest) | (each.draws > highest)).mean((0, 1)) for each in others]
    beyond = np.max([np.zeros(target.dimension), *shares], axis=0)
    if beyond.max() <= max(_MOST_UNVISITED, 20 / run.draws[..., 0].size):
        return None
    return f"{target.names[beyond.argmax()]} has a far tail or mode that could not be explored"


def _unordered(target: Posterior, free: Posterior, plan: Plan, modes: Modes, why: str) -> Attempts:
    """Yield runs of a mixture. One that is held in order hides the many ways in which a spare component can lie."""
    particles = check_run(target, smc.sample_from(target, plan, modes, is_strict=True))
    yield f"tempered SMC, because {why}", particles
    # The chains start as far apart as the particles lie, so R-hat shows any modes that they cannot pass between.
    draws = particles.draws.reshape(-1, target.dimension)
    starts = draws[smc.far_apart(target.coordinates.unconstrained(draws[None])[0], plan.chains)]
    run = lengthened(nuts.segments, free, replace(plan, starts=starts), 0.9, MOST_THINNING)
    yield (
        "NUTS with the components in any order",
        replace(run, trouble=run.trouble or _missed_region(target, run, [particles])),
    )


def _by_tempering(target: Posterior, plan: Plan, modes: Modes, why: str) -> Attempts:
    yield f"tempered SMC, because {why}", check_run(target, smc.sample_from(target, plan, modes, 1))
    yield "tempered SMC with more particles", check_run(target, smc.sample_from(target, plan, modes, 4))


def _by_survey(target: Posterior, plan: Plan, modes: Array, starts: Array, why: str) -> Attempts:
    basins = survey(target, plan, modes, starts)
    return by_basins(basins, plan, why) if basins else by_nuts(target, plan, why)


def _without_search(target: Posterior, plan: Plan, why: str) -> Attempts:
    """Yield runs from the modes of the marginal density. Where there should be no others, one needs no pilot chain."""
    starts, doubted = target.coordinates.natural(target.proposer.starts)[0], target.doubted()
    modes = target.hierarchy.marginal_modes(target) if target.hierarchy else starts[:0]
    if not target.proposer.unimodal or (target.hierarchy and not len(modes)):
        attempts = _by_survey(doubted, plan, modes, starts, why)
    else:
        attempts = by_nuts(target, plan, why) if len(modes) < 2 else _by_survey(target, plan, modes, starts, why)
    step, run = next(attempts)
    yield step, run
    # Chains that disagree may have found what the search did not, and a later run might pass by missing it.
    ends = [Cloud.of(target, chain[len(chain) // 2 :]) for chain in run.draws if len(chain) > 8]
    if any(one.apart(other).any() for one, other in combinations(ends, 2)):
        starts = np.vstack([starts, run.draws[:, -1]])
        attempts = _by_survey(doubted, plan.branch(4), modes, starts, "its chains lay apart")
    yield from attempts
