"""A model's likelihood or posterior as a target."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
from scipy.special import ndtri

from thetahat.algebra.axes import sum_terms
from thetahat.algebra.expr import ZERO, Expr
from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.families import numeric, support
from thetahat.families.base import Law
from thetahat.families.wrappers import Mixture
from thetahat.kernel.choice import make_kernel, make_native
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.declaration import Block
from thetahat.model.structure.domains import legal
from thetahat.starts.guess import Guess
from thetahat.starts.priors import Priors
from thetahat.starts.trials import quantiles
from thetahat.target.base import Expression, Posterior, Proposer, Target
from thetahat.target.coordinates import Coordinates

Density = TypeVar("Density", bound=Target)
# A judgement: with fewer rows a prior may well add a mode to a likelihood that has one, so a search is worth its time.
_FEW = 20
# The nanoseconds that it takes to enter a recursion or a solver.
_ROUTINE_CALL = 100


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
    return Likelihood(likelihood.expr + log_prior, {**likelihood.values, **priors.values}, likelihood.cost)


def _proposer(model: Model, coordinates: Coordinates, guess: Guess) -> Proposer:
    with np.errstate(all="ignore"):
        starts = coordinates.unconstrained(guess.starts)
        if not np.isfinite(starts).all():
            starts = coordinates.unconstrained(_inside(model, coordinates, guess))
            if any(each.within for each in coordinates.ranges):
                # Outside ends that move with other parameters, begin between them.
                starts = np.where(np.isfinite(starts), starts, 0)
        spread = guess.spread / coordinates.slopes(starts[:, :1])[:, 0]
    spread = np.where(coordinates.bounded, np.fmin(spread, 2), spread)
    explore = partial(_explore, model, coordinates, starts[:, :1], spread)
    suffices = guess.suffices or (not guess.curved and model.structure.has_one_mode(False))
    return Proposer(starts, spread / np.sqrt(model.sizes)[:, None], explore, suffices)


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
        _ROUTINE_CALL * model.spec.dynamics.is_ordered,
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


def _explore(model: Model, coordinates: Coordinates, start: Array, spread: Array, unit: Array) -> Array:
    """Return points from each prior that the user gave, and around the start for the other parameters."""
    around = start + spread[:, None] * ndtri(unit)
    given = [p for p in model.spec.parameters if p.has_fixed_prior and not p.latent]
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


def _agrees(block: Block, model: Model, guess: Guess) -> Array:
    """For each series, whether the best guess lies in the bulk of a prior that has fixed arguments and one mode."""
    simple = block.has_fixed_prior and not isinstance(block.prior, Mixture)
    lower, upper = _bulk(block.prior) if simple else (np.inf, -np.inf)
    start = guess.starts[:, 0, model.slices[block.symbol]]
    return np.asarray(((lower <= start) & (start <= upper)).all(1))


def may_be_multimodal(model: Model, guess: Guess) -> bool:
    """Whether there is cause to suspect several modes, in a model too large to be searched as a matter of course."""
    fixed = (each for each in model.structure.blocks if each.has_fixed_prior and not each.latent)
    return not (model.structure.is_linear and all(_agrees(each, model, guess).all() for each in fixed))


def led_by_data(model: Model, guess: Guess) -> Array:
    """For each series, whether its data outweigh the priors. Few data, or a prior at odds, can add a mode."""
    led = model.sizes >= _FEW
    for each in model.structure.blocks:
        if each.prior is not None and each.prior.proper and led.any():
            led &= _agrees(each, model, guess)
    return led


def with_priors(target: Density, model: Model, guess: Guess) -> Density:
    """Return a posterior's target, whose best guess suffices only if the priors can add no mode."""
    suffices = target.proposer.suffices and model.structure.has_one_mode(True) and led_by_data(model, guess).all()
    return target if suffices else target.proposing(suffices=False)
