"""NUTS within a basin, with its jumps and its mirror images, and the runs of several basins as one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, product

import numpy as np
from scipy.special import softmax

from thetahat.arrays import Array
from thetahat.diagnostics import diagnose
from thetahat.errors import listing
from thetahat.samplers import nuts
from thetahat.samplers.base import Chains, Plan
from thetahat.samplers.basins.basin import Basin
from thetahat.samplers.basins.blocks import Jumps
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.basins.evidence import DOUBTFUL, Normal
from thetahat.samplers.basins.mirrors import Word, images, unfolded
from thetahat.samplers.basins.survey import MOST_BASINS
from thetahat.samplers.escalation import Attempts, by_nuts, first_verified
from thetahat.samplers.modes import NEGLIGIBLE
from thetahat.samplers.nuts.sampler import Moves
from thetahat.samplers.verdict import Run, judged
from thetahat.target.base import Posterior

Region = Callable[[Array], Array]  # Whether it holds each of some vectors of parameters.
_FAR_NARROWER = 0.1  # A judgement: steps cut by more than this make trajectories too long for the other coordinates.
# Visits, to within so many sds, must give a mode's share to this error, or else to a tenth of itself.
_VISITS, _NEAR, _SHARE_ERROR = (20, 100), 2.5, 0.01
_ADJACENT = 6  # A judgement, in sums of their sds: chains may well cross between modes so near, which is quicker.
_LONGER = 6  # A judgement: the runs of a second attempt at the weights are this many times as long.


def _in_basin(basin: Basin, plan: Plan, why: str, holds: Region | None = None) -> Attempts:
    target, draws, rng = basin.cloud.target, basin.cloud.parameters, plan.rng(4)
    jumps, sets = list(Jumps.among(target, basin.jumping)), [] if holds else basin.mirrored

    narrowing = np.ones(target.dimension)
    # A level with several effects may hold its own scale, and is then evened out by its centring.
    for each in (each for each in jumps if each.places.shape[1] == 1):
        narrowing[each.places] = each.narrowing
    # Steps that suit a far narrower mode would crawl through the wider, so there jumps alone move a coordinate.
    narrowing *= (narrowing > _FAR_NARROWER) | (narrowing <= _FAR_NARROWER).all()

    def jumped(parameters: Array, is_first: bool) -> Array:
        points = target.coordinates.unconstrained(parameters[None])[0]
        for each in jumps:
            points = each.scattered(points) if is_first else each(points, rng)
        return target.coordinates.natural(points[None])[0]

    def segments(form: Posterior, own: Plan, target_accept: float) -> Generator[Chains, None, None]:
        moves = Moves(jumped if jumps else None, holds, narrowing) if jumps or holds else None
        with closing(nuts.segments(form, own, target_accept, moves)) as found:
            for chains in found:
                yield unfolded(form, chains, sets, rng) if sets else chains

    plan = replace(plan, starts=draws[np.linspace(len(draws) - 1, 0, plan.chains).astype(int)])
    why += ", with jumps" * bool(jumps) + ", over all mirror images" * bool(sets)
    return by_nuts(basin.cloud.form, plan, why, segments)


def _moving(cloud: Cloud, words: list[Word]) -> list[Word]:
    """Keep the empty word, and those whose image lies apart. The rest would only multiply the products to be tried."""
    found = zip(words, images(cloud, words)[0], strict=True)
    return [word for word, image in found if not word or image.apart(cloud).any()]


def _with_images(basins: list[Basin]) -> Iterator[Basin]:
    """Yield each basin, and as basins of their own its mirror images that lie apart and hold some mass."""
    seen: list[Cloud] = []
    for basin in basins:
        for words in product(*(_moving(basin.cloud, each) for each in basin.mirrored)):
            (cloud,), (mass,) = images(basin.cloud, [word := sum(words, Word())])
            if mass > -NEGLIGIBLE and all(cloud.apart(each).any() for each in seen):
                seen.append(cloud)
                yield Basin(cloud, turning=False) if word else basin


def _nearest(clouds: list[Cloud], telling: Array, parameters: Array) -> Array:
    """Return the cloud that each vector is fewest sds from, in the `telling` coordinates."""
    points = clouds[0].target.coordinates.unconstrained(parameters[None])[0][:, telling]
    return np.argmin([np.square((points - each.centre[telling]) / each.sd[telling]).sum(1) for each in clouds], 0)


def _combined(target: Posterior, runs: list[Run], weights: Array, errors: Array, plan: Plan) -> Run:
    """Take each draw from a run at random. The `errors` of the log weights count against the effective draws."""
    chosen = plan.rng(5).choice(len(runs), (plan.chains, plan.draws), p=weights)
    chain, draw = np.indices(chosen.shape)
    place, main = (chosen, chain, draw * (runs[0].draws.shape[1] // plan.draws)), runs[weights.argmax()].chains
    statistics = {name: np.array([run.chains.statistics[name] for run in runs])[place] for name in main.statistics}
    statistics["mode"] = chosen
    details = main.details | {key: sum(run.chains.details[key] for run in runs) for key in ("divergences", "gradients")}
    chains = replace(main, points=np.array([run.draws for run in runs])[place], statistics=statistics, details=details)
    found = diagnose(np.moveaxis(chains.points, 2, 0))
    means = np.array([run.diagnosis.mean for run in runs])
    extra = np.square((weights * errors)[:, None] * (means - weights @ means)).sum(0)
    bulk, mcse = 1 / (1 / found.ess_bulk + extra / found.sd**2), np.sqrt(found.mcse_mean**2 + extra)
    return judged(chains, replace(found, ess_bulk=bulk, mcse_mean=mcse), target.names)


def _telling(basins: list[Basin]) -> Array:
    """Mark the coordinates that tell the basins apart: none that jumps, and no effect, where the others are enough."""
    clouds = [each.cloud for each in basins]
    gaps = np.array([one.apart(other) for one, other in combinations(clouds, 2)])
    steady = ~np.isin(np.arange(gaps.shape[1]), [i for each in basins for block in each.jumping for i in block])
    choices = steady & (clouds[0].target.levels < 0), steady, True
    return next(np.any(gaps & each, 0) for each in choices if (gaps & each).any(1).all())


def _held_in(basin: Basin, plan: Plan, holds: Region) -> tuple[Run, Normal, Array]:
    """Return a run that stays in the basin, a normal approximation, and the draws that are left to weigh it by."""
    target = basin.cloud.target
    # A chain may have strayed from the basin, and would blur its centring and its normal approximation.
    if (inside := holds(basin.cloud.parameters)).mean() > 0.25:
        basin.cloud = Cloud(target, basin.cloud.points[inside])
    run = first_verified(target, _in_basin(basin, plan, "", holds))
    # The normal is fitted to other draws than it weighs, and to none that have jumped.
    first, rest = np.split(run.draws, [0 if basin.jumping else run.draws.shape[1] // 5], 1)
    return run, Normal.fitted(Cloud.of(target, np.concatenate([basin.cloud.parameters, *first]))), rest


@np.errstate(all="ignore")
def _weighed(basins: list[Basin], plan: Plan, length: int) -> tuple[Run, bool]:
    """Return the combined run, from runs of this many times its length, and whether longer ones could mend it."""
    clouds, telling, target = [each.cloud for each in basins], _telling(basins), basins[0].cloud.target
    names = listing([target.names[i] for i in np.flatnonzero(telling)][:4])
    failure = f"it has {len(basins)} separate modes, which differ in {names}, and "
    runs, evidence = [], []
    for k, basin in enumerate(basins):
        holds = partial(lambda k, parameters: _nearest(clouds, telling, parameters) == k, k)
        run, normal, rest = _held_in(basin, replace(plan.branch(300 + k), draws=length * plan.draws), holds)
        runs.append(run)
        evidence.append(normal.evidence(rest, holds, plan.rng(6, k)))
    values, errors, bounds = np.transpose(evidence)
    is_sure = (errors < DOUBTFUL) & np.array([not run.trouble for run in runs])
    # A mode that cannot be weighed may still be shown to be too light to matter.
    highest = np.where(errors < DOUBTFUL, values + 3 * errors, bounds)
    for k in np.flatnonzero(~is_sure & ~(highest < values[is_sure].max(initial=-np.inf) - np.log(1000))).tolist():
        cause = f"in one of them {runs[k].trouble}" if runs[k].trouble else "their weights could not be verified"
        return replace(runs[k], trouble=failure + cause + ". A require line can keep one"), not runs[k].trouble
    sure = np.flatnonzero(is_sure)
    run = _combined(target, [runs[k] for k in sure], softmax(values[sure]), errors[sure], plan)
    return replace(run, trouble=run.trouble and failure + f"their weights could not be verified: {run.trouble}"), True


def _by_weighing(basins: list[Basin], plan: Plan) -> Attempts:
    may_cross, pairs = not any(x.jumping for x in basins), combinations((x.cloud for x in basins), 2)
    are_near = may_cross and all((np.abs(a.centre - b.centre) < _ADJACENT * (a.sd + b.sd)).all() for a, b in pairs)
    if are_near:
        yield from _across(basins, plan, is_patient=True)
    run, may_improve = _weighed(basins, plan, 1)
    yield f"NUTS in each of {len(basins)} modes, weighed by bridge sampling", run
    if may_cross and not are_near:
        yield from _across(basins, plan)
    if may_improve:
        yield "NUTS in each mode, with more draws", _weighed(basins, plan.branch(0), _LONGER)[0]


def _across(basins: list[Basin], plan: Plan, is_patient: bool = False) -> Attempts:
    """Yield a run that begins in all the basins. It stands only if its chains pass in and out of each many times.

    If it `is_patient`, few visits in a run that mixed badly anyway are no reason to give up.
    """
    clouds, telling = [each.cloud for each in basins], _telling(basins)
    starts = np.array([clouds[k % len(clouds)].parameters[-1 - k] for k in range(plan.chains)])
    for _, run in islice(by_nuts(clouds[0].form, replace(plan.branch(1), starts=starts), ""), 4):
        points = clouds[0].target.coordinates.unconstrained(run.draws)[..., telling]
        inside = [np.square((points - x.centre[telling]) / x.sd[telling]).mean(2) < _NEAR**2 for x in clouds]
        needed = (np.clip((each.var() / _SHARE_ERROR) ** 2, *_VISITS) for each in inside)
        if any(np.count_nonzero(np.diff(each)) / 2 < x for each, x in zip(inside, needed, strict=True)) and not (
            is_patient and run.trouble
        ):
            return
        yield "NUTS across the modes", run


def by_basins(basins: list[Basin], plan: Plan, why: str) -> Attempts:
    """Yield runs that cover all the basins. Mirror images are weighed like any others if reweighting fails."""
    alone = _in_basin(basins[0], plan, why)
    if len(basins) == 1:
        yield next(alone)
    separate = list(islice(_with_images(basins), MOST_BASINS + 1))
    if 1 < len(separate) <= MOST_BASINS:
        yield from _by_weighing(separate, plan)
    elif len(separate) > 1 and len(basins) > 1:
        trouble = f"it has more than {MOST_BASINS} separate modes, too many to weigh. A require line can keep some"
        yield "NUTS in one mode", replace(next(alone)[1], trouble=trouble)
    else:
        yield from alone
