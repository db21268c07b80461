"""The full posterior. The estimate is its mean."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from thetahat.arrays import Array
from thetahat.diagnostics import Diagnosis, diagnose
from thetahat.errors import ModelError, NotApplicableError, listing, unknown
from thetahat.estimators.base import Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.labels import better_keys, ordered_by
from thetahat.estimators.laplace.collapsing import collapsed_of
from thetahat.estimators.methods.map import prior_traits
from thetahat.estimators.methods.posterior_modes import with_modes
from thetahat.estimators.objective import Workload
from thetahat.estimators.posterior import ModelHierarchy
from thetahat.estimators.setup import priors_for
from thetahat.estimators.strategies import Estimator, Strategy
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.families.processes import Chain, Process
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.samplers import auto, marginal
from thetahat.samplers.base import Plan
from thetahat.samplers.improper import improper_tail
from thetahat.samplers.registry import MARGINAL, SAMPLERS, TAKE_PROPOSALS
from thetahat.samplers.starting import check_start
from thetahat.samplers.verdict import Run, check_run
from thetahat.starts.priors import Priors
from thetahat.target.base import Posterior

_MOST_BYTES = 16e9  # The memory of an ordinary computer.
# A judgement: the error of the sd, over a normal posterior's, beyond which a few draws make up most of the variance.
_HEAVY = 15
_ONLY_MARGINAL = "{} cannot sample a Gaussian process unless the model is linear and normal; use {sampler}"


def check_plan(options: Options, dimension: int) -> None:
    if options.sampler not in (known := ["auto", *SAMPLERS, MARGINAL]):
        raise ModelError(unknown("sampler", options.sampler, known))
    if options.proposal is not None and options.sampler not in TAKE_PROPOSALS:
        raise ModelError(message("{proposal} needs the sampler {}", listing(map(repr, TAKE_PROPOSALS), "or")))
    size = 8.0 * options.chains * (options.draws + (options.warmup or 0)) * (dimension + 4)
    if size > _MOST_BYTES:
        raise ModelError(
            f"these draws would take {size / 1e9:,.0f} GB; the limit is {_MOST_BYTES / 1e9:.0f}. Ask for fewer"
        )


def _plans(options: Options, count: int) -> list[Plan]:
    plan = Plan(options.seed, options.chains, options.draws, options.warmup, options.proposal, threads=options.threads)
    plan = replace(plan, from_start=bool(options.start) and options.sampler not in ("auto", MARGINAL))
    return [plan.branch(key) for key in (options.streams if len(options.streams) == count else range(count))]


def _refused(reason: str, dimension: int) -> Estimate:
    return Estimate(np.full(dimension, np.nan)).failing(reason)


def sample_target(target: Posterior, options: Options) -> list[Estimate]:
    if options.sampler == MARGINAL:
        raise NotApplicableError(message("{sampler} needs a model with effects to integrate out", sampler=MARGINAL))
    plans, found = _plans(options, target.series), {}
    # Only a model is probed at absurd distances: a user's function may not be defined there.
    if target.improper and target.expression is not None:
        # A scale that vanishes shows its plateau only in the non-centred form.
        for i, each in enumerate(target.each_series()):
            if reason := improper_tail(each.hierarchy.centred(each, 0.0) if each.hierarchy else each):
                found[i] = _refused(reason, target.dimension)
    proper = [i for i in range(len(plans)) if i not in found]
    if proper:
        target, plans = (target.select(np.array(proper)), [plans[i] for i in proper]) if found else (target, plans)
        # Even where nothing else can have two modes, the scale of some effects can.
        levels = target.levels if not target.proposer.unimodal or target.hierarchy else None
        for i, run in zip(proper, _runs(target, plans, options.sampler), strict=True):
            found[i] = _summarise(run, target.names, options, levels, not target.proposer.unimodal)
    return [found[i] for i in range(len(found))]


def _runs(target: Posterior, plans: list[Plan], sampler: str) -> list[Run]:
    if sampler == "auto":
        return auto.sample_batch(target, plans)
    # Chains on their way in from a distant start look like chains that run away.
    pairs = zip((replace(target, improper=()) if plans[0].from_start else target).each_series(), plans, strict=True)
    return [check_run(each, SAMPLERS[sampler](each, plan)).after("chosen by name") for each, plan in pairs]


def _jointly(hierarchy: ModelHierarchy, options: Options) -> list[Estimate]:
    target, model = hierarchy.target(), hierarchy.model
    if options.start and options.sampler != "auto":
        check_start(target, model.in_order(model.start(options.start)))
    return sample_target(target, options)


def _marginally(hierarchy: ModelHierarchy, options: Options) -> Estimate:
    """Sample one series with its effects integrated out. Another sampler may take the parameters that are left."""
    is_own, (plan,) = options.sampler in ("auto", MARGINAL), _plans(options, 1)
    collapsed = collapsed_of(hierarchy.model, hierarchy.guess, hierarchy.priors, options.backend, is_own)
    if reason := collapsed.target.improper and improper_tail(collapsed.target):
        return _refused(reason, len(collapsed.names))
    if is_own:
        why = "chosen by name" if options.sampler == MARGINAL else "marginal, because the model has a process"
        run = marginal.sample(collapsed, plan).after(why)
    elif collapsed.exact and collapsed.target.dimension:
        run = marginal.with_effects(collapsed, plan, _runs(collapsed.target, [plan], options.sampler)[0])
    else:
        raise NotApplicableError(message(_ONLY_MARGINAL, options.sampler, sampler=MARGINAL))
    return _summarise(run, collapsed.names, options, hierarchy.levels, False)


def _either_way(hierarchy: ModelHierarchy, options: Options) -> Estimate:
    """Try the joint density of one series, if Laplace's method has not served."""
    try:
        if (found := _marginally(hierarchy, options)).status != "failed" or found.run is None or found.run.improper:
            return found
        why = str(found.run.trouble)
    except NotApplicableError as error:
        why = str(error)
    (found,) = _jointly(hierarchy, options)
    if found.run is None:
        return found
    run = found.run.after(f"marginal failed: {why.partition(';')[0]}")
    return replace(found, run=run, diagnostics=found.diagnostics | {"reason": "; then ".join(run.route)})


def _sampled(hierarchy: ModelHierarchy, options: Options) -> list[Estimate]:
    """A normal process is tied too closely to its scale for a sampler of the joint density, and may have none."""
    model, sampler = hierarchy.model, options.sampler
    laws = {x.symbol: x.prior for x in model.structure.effects if isinstance(x.prior, Process)}
    has_density = not any(isinstance(law, GaussianProcess) for law in laws.values())
    has_density &= not any(isinstance(law, Chain) and law.is_certain for law in laws.values())
    pays = laws and all(law.innovations(each) for each, law in laws.items())
    if has_density and not (pays if sampler == "auto" else sampler == MARGINAL and model.structure.effects):
        return _jointly(hierarchy, options)
    way, plans = _either_way if has_density and sampler == "auto" else _marginally, _plans(options, model.series)
    return [way(hierarchy.select(np.array([i])), replace(options, streams=x.stream)) for i, x in enumerate(plans)]


def _figures(found: Diagnosis, names: Iterable[str]) -> dict[str, dict[str, float]]:
    by_name = {"rhat": found.rhat, "ess_bulk": found.ess_bulk, "ess_tail": found.ess_tail, "mcse": found.mcse_mean}
    return {key: dict(zip(names, values.tolist(), strict=True)) for key, values in by_name.items()}


def _with_derived(estimate: Estimate, model: Model, series: int) -> Estimate:
    if estimate.run is None or not model.spec.derived:
        return estimate
    draws, diagnostics = estimate.run.draws, dict(estimate.diagnostics)
    alone = model if model.series == 1 else model.select(np.array([series]))
    derived = alone.derived(draws.reshape(1, -1, draws.shape[2]))
    found = diagnose(np.reshape(list(derived.values()), (-1, *draws.shape[:2])))
    for key, figures in _figures(found, derived).items():
        diagnostics[key] = {**diagnostics[key], **figures}
    return replace(estimate, diagnostics=diagnostics)


def with_figures(estimate: Estimate, model: Model) -> Estimate:
    """Give one series' estimate the diagnostics of its run as it stands."""
    assert estimate.run is not None
    figures = _figures(estimate.run.diagnosis, model.names)
    return _with_derived(replace(estimate, diagnostics=estimate.diagnostics | figures), model, 0)


def _summarise(run: Run, names: tuple[str, ...], options: Options, levels: Array | None, doubted: bool) -> Estimate:
    """Modes are sought if `levels` are given, and among the effects too if the posterior is `doubted`."""
    found, chains = run.diagnosis, run.chains
    diagnostics = {
        "sampler": chains.sampler,
        "reason": "; then ".join(run.route),
        "acceptance_rate": chains.acceptance_rate,
        **_figures(found, names),
        **chains.details,
    }
    estimate = Estimate(found.mean, diagnostics=diagnostics, run=run)
    if run.improper:
        return estimate.failing(message("{}", run.trouble))
    if run.trouble and options.sampler == "auto":
        advice = "Tighter priors, a simpler model or more draws may help"
        return estimate.failing(message("no sampler could verify this posterior: {}. {}", run.trouble, advice))
    if run.trouble:
        doubt = message("Not converged: {}. Ask for more draws, or use {sampler}.", run.trouble, sampler="auto")
        return replace(estimate, status="unconverged", notes=(doubt,))
    if count := chains.details.get("divergences"):
        estimate = estimate.noting(f"{count} of the draws met a divergence, too few to move a 95% interval.")
    if levels is not None:
        estimate = with_modes(estimate, names, levels, doubted)
    if heavy := listing(compress(names, ~(found.mcse_sd * np.sqrt(2 * found.ess_bulk) <= _HEAVY * found.sd))):
        note = f"The posterior of {heavy} has so heavy a tail that its mean and sd are unsteady; rely on the interval."
        return estimate.noting(note)
    return estimate


def estimate(model: Model, options: Options, strategy: Strategy) -> Estimates:
    check_plan(options, len(model.names))
    priors = priors_for(model, guess := strategy.guess(model, options, True), options)
    guess = replace(guess, starts=model.in_order(guess.starts))
    # Even a small posterior is compiled: its sampler needs the compiler anyway, and an escalation costs far more.
    hierarchy = ModelHierarchy(model, guess, priors, Workload(math.inf, options.backend))
    pairs = zip(_sampled(hierarchy, options), priors.describe_each(model), strict=True)
    return Estimates.from_rows(
        _reordered(each, model, i, options, strategy)
        or replace(_noting_defaults(_with_derived(each, model, i), priors, model, i), priors=described)
        for i, (each, described) in enumerate(pairs)
    )


def _reordered(first: Estimate, model: Model, series: int, options: Options, strategy: Strategy) -> Estimate | None:
    """Sample a series again, if its draws show that other parameters tell its like parts apart."""
    if first.run is None or model.spec.keys or not (keys := better_keys(model, first.run.draws)):
        return None
    model, note = ordered_by(model.select(np.array([series])), keys)
    options = replace(options, streams=options.streams[series : series + 1] or (series,))
    return estimate(model, options, strategy)[0].noting(note)


def _noting_defaults(estimate: Estimate, priors: Priors, model: Model, series: int) -> Estimate:
    if estimate.run is None or estimate.status == "failed":
        return estimate
    names = priors.shaped_by_default(model, series, estimate.run.draws)
    for loadings in model.structure.arbitrary_signs:
        signs = listing(map(model.spec.name_of, loadings))
        estimate = estimate.noting(
            f"The signs of {signs} and of the effects could all be reversed; one choice is shown."
        )
    note = f"The data say little about {listing(names)}, so the default prior shapes the result; give your own."
    return estimate.noting(note) if names else estimate


MCMC = Estimator(
    "mcmc",
    "posterior",
    estimate,
    "equal_tailed",
    ("sampler", "chains", "draws", "warmup", "proposal"),
    uses_priors=True,
    traits=prior_traits,
)
