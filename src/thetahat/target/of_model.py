"""A model's likelihood or posterior as a target."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from scipy.special import ndtri

from thetahat.algebra.axes import sum_terms
from thetahat.algebra.expr import (
    INFINITY,
    MINUS_INFINITY,
    ONE,
    SYMBOL,
    ZERO,
    Expr,
    constant,
    divide,
    exp,
    leaves,
    logistic,
    sqrt,
    substitute,
)
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import numeric, support
from thetahat.families.base import Family, Law
from thetahat.families.wrappers import Mixture
from thetahat.kernel.choice import make_kernel, make_native
from thetahat.model.blueprint import Blueprint
from thetahat.model.bound import Model
from thetahat.model.domains import domains, larger, legal, smaller
from thetahat.model.jacobian import linear_in
from thetahat.model.likelihood import Likelihood
from thetahat.starts.guess import Guess, has_fixed_prior
from thetahat.starts.priors import Prior, Priors
from thetahat.starts.trials import quantiles
from thetahat.target.base import Source, Target
from thetahat.target.centring import multiplier_of
from thetahat.target.coordinates import Coordinates, Range

_FEW = 20


@dataclass(frozen=True)
class Job:
    """What decides the back end: the user's word, and the evaluations expected for each series."""

    evaluations: float
    backend: str = "auto"


@lru_cache(maxsize=256)
def ranges_of(blueprint: Blueprint, priors: tuple[Prior, ...] = ()) -> tuple[Range, ...]:
    found, ranges = domains(blueprint, bool(priors)), []
    laws = {prior.parameter.symbol: prior.law for prior in priors}
    for parameter in blueprint.parameters:
        domain, law = found[parameter.symbol], laws.get(parameter.symbol, parameter.prior if parameter.latent else None)
        lower, upper = larger(constant(domain.lower), domain.floor), smaller(constant(domain.upper), domain.ceiling)
        first, last = (MINUS_INFINITY, INFINITY) if law is None else law.support()
        lower, upper = lower if first.varying else larger(lower, first), upper if last.varying else smaller(upper, last)
        ranges.append(Range(parameter.symbol, lower, upper))
    return tuple(ranges)


def log_prior_of(unknown: Expr, law: Law) -> Expr:
    moving = any(end.varying for end in law.support())
    return sum_terms(
        unknown.axis, (support.log_density(law, unknown) if moving else law.log_density(unknown)) + legal(law)
    )


@lru_cache(maxsize=256)
def _log_prior(priors: tuple[Prior, ...]) -> Expr:
    return sum((log_prior_of(prior.parameter.symbol, prior.law) for prior in priors), ZERO)


def posterior(likelihood: Likelihood, priors: Priors) -> Likelihood:
    """The log-posterior on the natural scale, up to a constant."""
    return Likelihood(
        likelihood.expr + _log_prior(priors.each), {**likelihood.values, **priors.values}, likelihood.cost
    )


def target_of(
    model: Model, objective: Likelihood, ranges: tuple[Range, ...], guess: Guess, job: Job, *, jacobian: bool = False
) -> Target:
    """With `jacobian`, the target is a density over its coordinates, to be sampled and not maximised."""
    coordinates = Coordinates(ranges, objective.values)
    unknowns = coordinates.maps.unknowns
    scalar = coordinates.rewrite(objective.expr) + (coordinates.maps.log_jacobian if jacobian else ZERO)
    with np.errstate(all="ignore"):
        starts = coordinates.unconstrained(guess.starts)
        if not np.isfinite(starts).all():
            starts = coordinates.unconstrained(_inside(model, coordinates, guess))
            if any(each.within for each in ranges):
                # Outside ends that move with other parameters, begin between them.
                starts = np.where(np.isfinite(starts), starts, 0)
        spread = guess.spread / coordinates.slopes(starts[:, :1])[:, 0]
    spread = np.where(coordinates.bounded, np.fmin(spread, 2), spread)
    return Target(
        make_kernel(scalar, unknowns, objective.values, objective.cost * job.evaluations * model.series, job.backend),
        coordinates,
        model.names,
        starts,
        spread / np.sqrt(model.sizes)[:, None],
        partial(make_native, scalar, unknowns, objective.values, job.backend),
        partial(_explore, model, coordinates, starts[:, :1], spread),
        objective.cost,
        not guess.curved and _has_one_mode(model.blueprint, False),
        source=Source(objective.expr, objective.values, job.backend, np.arange(model.series)),
        dear=bool(model.blueprint.dynamics),
    )


@lru_cache(maxsize=256)
def _has_one_mode(blueprint: Blueprint, with_priors: bool) -> bool:
    def holds(law: Law) -> bool:
        all_free = not with_priors and all(expr.op is SYMBOL for _, expr in law.slots())
        return isinstance(law, Family) and law.unimodal and (all_free or not law.follows_clusters)

    laws = [each.law for each in blueprint.observations]
    return all(map(holds, laws)) and (not with_priors or all(_is_linear(e) for law in laws for _, e in law.slots()))


def _is_linear(expr: Expr) -> bool:
    """Whether an argument is linear in the parameters, under a link. A square, say, gives each mode a twin."""
    while expr.op in (exp, logistic, sqrt) or (expr.op is divide and expr.args[0] is ONE):
        expr = expr.args[-1]
    inside = leaves([expr], SYMBOL)
    return linear_in(expr, inside) == inside


def _inside(model: Model, coordinates: Coordinates, guess: Guess) -> Array:
    """The starts, moved a little way into their ranges."""
    lower, upper = coordinates.ends(guess.starts[:, :1])
    for i in np.flatnonzero((lower >= upper).any((0, 1))):
        raise ModelError(
            f"no value of {model.names[i]!r} is possible: its prior, its place in the model and the data need it above "
            f"{lower[0, 0, i]:g} and below {upper[0, 0, i]:g}"
        )
    margin = np.minimum((guess.spread / np.sqrt(model.sizes)[:, None])[:, None], (upper - lower) / 4)
    return np.where(guess.starts > lower, np.where(guess.starts < upper, guess.starts, upper - margin), lower + margin)


def _explore(model: Model, coordinates: Coordinates, start: Array, spread: Array, unit: Array) -> Array:
    """Points from each prior that the user gave, and around the start for the other parameters."""
    around = start + spread[:, None] * ndtri(unit)
    given = [p for p in model.blueprint.parameters if p.prior is not None and has_fixed_prior(p) and not p.latent]
    if not given:
        return around
    natural = coordinates.natural(around)
    for parameter in given:
        assert parameter.prior is not None
        part = model.slices[parameter.symbol]
        # A vague prior is a poor guide, so every other point stays near the start.
        natural[:, ::2, part] = quantiles(parameter.prior, unit[::2, part])
    points = coordinates.unconstrained(natural)
    return np.where(np.isfinite(points), points, around)


@lru_cache(maxsize=1024)
def _bulk(law: Law) -> tuple[float, float]:
    lower, upper = numeric.quantile(law, np.array([0.001, 0.999]), {})
    return lower, upper


@lru_cache(maxsize=256)
def _is_curved(blueprint: Blueprint, ranges: tuple[Range, ...]) -> bool:
    """Whether the data or the group effects follow a mixture, or are not linear but for the tau of `tau*z[g]`."""
    effects = [each for each in blueprint.parameters if each.latent and each.prior is not None]
    laws = [*(each.law for each in blueprint.observations), *(each.prior for each in effects if each.prior)]
    scales = {multiplier_of(blueprint, each.symbol, ranges): ONE for each in effects}
    exprs = substitute([expr for law in laws for _, expr in law.slots()], scales)
    return any(isinstance(law, Mixture) for law in laws) or not all(map(_is_linear, exprs))


def is_rugged(model: Model, guess: Guess, ranges: tuple[Range, ...]) -> bool:
    """Whether there is cause to suspect several modes, in a model too large to be searched as a matter of course."""
    if _is_curved(model.blueprint, ranges):
        return True
    for parameter in model.blueprint.parameters:
        law = parameter.prior
        if law is not None and law.proper and not parameter.latent and has_fixed_prior(parameter):
            lower, upper = (np.inf, -np.inf) if isinstance(law, Mixture) else _bulk(law)
            start = guess.starts[:, 0, model.slices[parameter.symbol]]
            if ((start < lower) | (start > upper)).any():
                return True
    return False


def led_by_data(model: Model, guess: Guess) -> Array:
    """For each series, whether its data outweigh the priors. Few data, or a prior at odds, can add a mode."""
    led = model.sizes >= _FEW
    for parameter in model.blueprint.parameters:
        if parameter.prior is not None and parameter.prior.proper and led.any():
            start = guess.starts[:, 0, model.slices[parameter.symbol]]
            simple = has_fixed_prior(parameter) and not isinstance(parameter.prior, Mixture)
            lower, upper = _bulk(parameter.prior) if simple else (np.inf, -np.inf)
            led &= ((lower <= start) & (start <= upper)).all(1)
    return led


def with_priors(target: Target, model: Model, guess: Guess) -> Target:
    if target.unimodal and _has_one_mode(model.blueprint, True) and led_by_data(model, guess).all():
        return target
    return replace(target, unimodal=False)
