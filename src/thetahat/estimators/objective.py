"""A model's likelihood or posterior as a target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
from scipy.special import ndtri

from thetahat.algebra.axes import sum_terms
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import numeric, support
from thetahat.families.base import Law
from thetahat.families.mixtures import Mixture
from thetahat.kernel.base import Kernel, of_series
from thetahat.kernel.choice import make_kernel, make_native
from thetahat.kernel.numpy_kernel import NumpyKernel
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood, log_likelihood
from thetahat.model.likelihood.thinning import has_parts, parts_of
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.declaration import Block
from thetahat.model.structure.domains import legal
from thetahat.solvers.lattice import every_other, unit_points
from thetahat.starts.guess import Guess
from thetahat.starts.guesser import Draw
from thetahat.starts.priors import Priors
from thetahat.starts.trials import from_prior
from thetahat.target.base import NEVER, Expression, Part, Posterior, Proposer, Target
from thetahat.target.coordinates import Coordinates

Density = TypeVar("Density", bound=Target)
# A judgement: with fewer rows a prior may well add a mode to a likelihood that has one, so a search is worth its time.
_FEW = 20
_TINY_SAMPLE = 30  # Up to this size even a trusted start may miss the best maximum, as studies/sweep.py shows.


@dataclass(frozen=True)
class Workload:
    """What decides the back end: the user's word, and the evaluations expected for each series."""

    evaluations: float
    backend: str = "auto"


def log_prior_of(unknown: Expr, law: Law) -> Expr:
    moving = any(end.varying for end in law.support())
    density = support.log_density(law, unknown) if moving else law.log_density(unknown)
    return sum_terms(unknown.axis, density + legal(law))


@lru_cache(maxsize=256)
def _log_prior(priors: tuple[tuple[Expr, Law], ...]) -> Expr:
    return sum((log_prior_of(*each) for each in priors), ZERO)


def posterior(likelihood: Likelihood, priors: Priors) -> Likelihood:
    """Return the log-posterior on the natural scale, up to a constant."""
    log_prior = _log_prior(tuple((x.parameter.symbol, x.law) for x in priors.each))
    return Likelihood(
        likelihood.expr + log_prior + priors.orientation, {**likelihood.values, **priors.values}, likelihood.cost
    )


def _proposer(model: Model, coordinates: Coordinates, guess: Guess) -> Proposer:
    structure, roots = model.structure, np.sqrt(model.sizes)[:, None]
    with np.errstate(all="ignore"):
        starts = coordinates.unconstrained(guess.starts)
        if not np.isfinite(starts).all():
            starts = coordinates.unconstrained(_inside(model, coordinates, guess))
            if any(each.within for each in coordinates.ranges):
                # Outside ends that move with other parameters, begin between them.
                starts = np.where(np.isfinite(starts), starts, 0)
        spread = guess.spread / coordinates.slopes(starts[:, :1])[:, 0]
    spread, geometric = np.where(coordinates.bounded, np.fmin(spread, 2), spread), np.zeros(spread.shape[1])
    for each in coordinates.ranges if guess.geometric else ():
        if each.is_linear and not each.folded:
            geometric[model.slices[each.symbol]] = guess.geometric.get(each.symbol, NEVER)
    trusted = structure.family and structure.family.trusted_start and model.rows > _TINY_SAMPLE
    unimodal = bool(trusted) or (not guess.curved and structure.has_one_mode(False))
    explore = partial(_explore, model, coordinates, guess.draws, starts[:, :1], spread)
    unit = np.where(coordinates.bounded, 1, spread)
    poles = partial(_poles, model, coordinates) if structure.poles else None
    return Proposer(starts, spread / roots, unit, geometric, np.arange(model.series), unimodal, explore, poles=poles)


def _poles(model: Model, coordinates: Coordinates, series: Array) -> list[Kernel]:
    known = (x for x in model.structure.poles if model.slices.keys() >= {*leaves([x], SYMBOL)})
    values = of_series({**model.values, **coordinates.values}, series)
    return [NumpyKernel(coordinates.rewrite(x), coordinates.maps.unknowns, values) for x in known]


def with_declared_starts(target: Density, model: Model) -> Density:
    """Return the target with the starts that the distribution declares, if its arguments are the parameters."""
    observation, first = model.spec.observations[0], target.proposer.starts[:, :1]
    slots = [expr for _, expr in observation.declared.slots()]
    if len(target.names) != len(model.names) or not set(slots) >= set(model.slices):
        return target
    starts = [target.proposer.starts]
    with np.errstate(all="ignore"):
        for guesses in observation.declared.restart_guesses(model.declared_sample(observation)):
            given = dict(zip(slots, guesses, strict=True))
            natural = np.stack([np.broadcast_to(given[each], model.series) for each in model.slices], axis=1)
            start = target.coordinates.unconstrained(natural[:, None].astype(float))
            starts.append(np.where(np.isfinite(start), start, first))
    return target.proposing(starts=np.concatenate(starts, axis=1))


def target_of(
    model: Model, objective: Likelihood, ranges: tuple[Bijector, ...], guess: Guess, job: Workload, extra: Expr = ZERO
) -> Target:
    """Return the objective over the coordinates of these ranges, plus an `extra` term in those coordinates."""
    coordinates = Coordinates(ranges, objective.values)
    scalar, work = coordinates.rewrite(objective.expr) + extra, objective.cost * job.evaluations * model.series
    return Target(
        make_kernel(scalar, coordinates.maps.unknowns, objective.values, work, job.backend),
        coordinates,
        model.names,
        _proposer(model, coordinates, guess),
        objective.cost,
        Expression(objective.expr, objective.values, job.backend, np.arange(model.series)),
    )


def posterior_of(
    model: Model, density: Likelihood, ranges: tuple[Bijector, ...], guess: Guess, job: Workload
) -> Posterior:
    """Return the density of the coordinates, with its Jacobian, to be sampled and not maximised."""
    maps = Coordinates(ranges, {}).maps
    target = target_of(model, density, ranges, guess, job, maps.log_jacobian)
    scalar = target.coordinates.rewrite(density.expr) + maps.log_jacobian
    native = partial(make_native, scalar, maps.unknowns, density.values, job.backend)
    return Posterior(**vars(target), native=native)


def with_parts(
    target: Density, model: Model, guess: Guess, job: Workload, finish: Callable[[Target], Target] = lambda x: x
) -> Density:
    """Return the target with the likelihood of some of its rows to search first, if it has many."""

    def coarser(series: Array, fewest: int) -> Iterator[Part]:
        for part in parts_of(model, series, fewest):
            found = target_of(part, log_likelihood(part), model.structure.bijectors(), guess.select(series), job)
            yield finish(found), part.rows, part.rows / model.rows

    if not has_parts(model) or target.cost <= model.rows / 4:
        return target
    # A start from the user keeps its own order.
    is_ordered = model.structure.interchangeable and (model.in_order(guess.starts[:, :1]) == guess.starts[:, :1]).all()
    return target.proposing(coarser=coarser, in_order=model.in_order if is_ordered else None)


def _inside(model: Model, coordinates: Coordinates, guess: Guess) -> Array:
    """Move the starts a little way into their ranges, or refuse a range that is empty."""
    lower, upper = coordinates.ends(guess.starts[:, :1])
    for i in np.flatnonzero((lower >= upper).any((0, 1))):
        raise ModelError(
            f"no value of {model.names[i]!r} is possible: its prior, its place in the model and the data need it above "
            f"{lower[0, 0, i]:g} and below {upper[0, 0, i]:g}"
        )
    margin = np.minimum((guess.spread / np.sqrt(model.sizes)[:, None])[:, None], (upper - lower) / 4)
    return np.where(guess.starts > lower, np.where(guess.starts < upper, guess.starts, upper - margin), lower + margin)


def _explore(
    model: Model,
    coordinates: Coordinates,
    draws: tuple[Draw, ...],
    start: Array,
    spread: Array,
    series: Array,
    count: int,
    turn: int,
) -> Array:
    """Return points from each curve's own draws and each prior that the user gave, and otherwise around the start."""
    unit = unit_points(count, spread.shape[1], turn)
    around = start[series] + spread[series, None] * ndtri(unit)
    given = [p for p in model.spec.parameters if p.has_fixed_prior]
    if not given and not draws:
        return around
    coordinates = coordinates.select(series)
    natural = coordinates.natural(around)
    for draw in draws:
        for each, x in draw(series, count, turn).items():
            if each in model.slices:
                natural[:, :, model.slices[each]] = x
    for parameter in given:
        assert parameter.prior is not None
        part = model.slices[parameter.symbol]
        # A vague prior is a poor guide, so every other point stays near the start.
        natural[:, every_other(count), part] = from_prior(parameter.prior, unit[every_other(count), part])
    with np.errstate(all="ignore"):
        points = coordinates.unconstrained(model.in_order(natural))
    return np.where(np.isfinite(points), points, around)


@lru_cache(maxsize=1024)
def _bulk(law: Law) -> tuple[float, float]:
    lower, upper = numeric.quantile(law, np.array([0.001, 0.999]), {})
    return lower, upper


def _agrees(block: Block, model: Model, guess: Guess) -> Array:
    """For each series, whether the best guess lies in the bulk of a prior that has fixed arguments and one mode."""
    simple = block.has_fixed_prior and not isinstance(block.prior, Mixture)
    lower, upper = _bulk(block.prior) if simple else (np.inf, -np.inf)
    start = guess.starts[:, 0, model.slices[block.symbol]]
    return np.asarray(((lower <= start) & (start <= upper)).all(1))


def may_be_multimodal(model: Model, guess: Guess) -> bool:
    """Whether there is cause to suspect several modes, in a model too large to be searched as a matter of course."""
    fixed = (each for each in model.structure.blocks if each.has_fixed_prior and not each.latent)
    laws = [*(x.law for x in model.structure.observations), *(x.prior for x in model.structure.effects)]
    if any(getattr(getattr(law, "law", law), "follows_clusters", False) for law in laws):
        return True
    is_linear = model.structure.is_linear and not model.structure.reflections
    return not (is_linear and all(_agrees(each, model, guess).all() for each in fixed))


def led_by_data(model: Model, guess: Guess) -> Array:
    """For each series, whether its data outweigh the priors. Few data, or a prior at odds, can add a mode."""
    led = model.sizes >= _FEW
    for each in model.structure.blocks:
        if each.prior is not None and each.prior.proper and led.any():
            led &= _agrees(each, model, guess)
    return led


def with_priors(target: Density, model: Model, guess: Guess) -> Density:
    """Return a posterior's target, which stays unimodal only if the priors can add no mode."""
    if not led_by_data(model, guess).all():
        return target.doubted(coarser=None)
    return target if model.structure.has_one_mode(True) else target.doubted()
