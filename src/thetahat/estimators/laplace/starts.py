"""Starts for a marginal density: the guess with other scales for its effects, and the fit within groups alone."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves
from thetahat.arrays import Array
from thetahat.estimators.centring import effect_scales
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.model.bound import Model
from thetahat.model.structure import Structure
from thetahat.optimize.newton import optimise_locally
from thetahat.starts.guess import Guess
from thetahat.starts.guesser import Draw
from thetahat.target.base import Target

# A slope within groups and another between them give a maximum each. The guess lies near the second, and the first
# shows once the effects are all but free, with an sd so many times the guess, or the doubt that a group's rows leave.
# Where Laplace's method is not exact it is slow and poor at vast scales, so it goes on only if the fit has stirred.
_FREER, _FREER_IF_EXACT, _HELD_STEPS = (5, 40), (300,), 12
_REACH = 4
_STIRRED, _DIFFERENT = 1.2, 2.5  # In standard errors; both are judgements.


def reach_of(model: Model, guess: Guess, marginal: Marginal, flat: tuple[Expr, ...]) -> Array | None:
    """Return how far one step may move each flat level: a few times their scatter, or one row's standard error."""
    spans = [x for x in model.structure.bijectors() if x.symbol in flat and x.symbol in model.large_factors()]
    found = np.full(marginal.size, np.inf)
    for each in spans:
        part = model.slices[each.symbol]
        unit = max(guess.starts[0, :, part].std(1).max(), guess.spread[0, part].min() / model.width(each.symbol) ** 0.5)
        found[marginal.layout.places[each.coordinate]] = _REACH * (unit if each.is_linear else 0.5)
    return found if spans and not marginal.pattern.multipliers else None


def with_centres(model: Model, draw: Draw, series: Array, count: int, turn: int) -> dict[Expr, Array]:
    """Return the draws, with the value that an effect's levels share as the location of their distribution."""
    found = draw(series, count, turn)
    for each in model.structure.effects:
        normal = each.prior.normalised(each.symbol) if each.prior and each.symbol in found else None
        if normal is not None and each.prior and leaves([normal], SYMBOL) == [each.symbol]:
            found[each.prior.in_role("location", ZERO)] = evaluate(normal, model.values | found)[:, :, :1]
    return found


def _scales(outer: Model, structure: Structure) -> Array:
    """Mark the parameters that set how far the effects vary."""
    marks = np.zeros(outer.dimension, bool)
    marks[outer.places_of(each for each in effect_scales(structure) if each in outer.slices)] = True
    return marks


def rescaled(target: Target, outer: Model, structure: Structure, factors: Array) -> tuple[Array, Array]:
    """Return the best guess with effects that vary so many times more, and which coordinates that concerns."""
    scales = [each for each in effect_scales(structure) if each in outer.slices]
    natural = target.coordinates.natural(target.proposer.starts[:, :1]).repeat(factors.shape[1], 1)
    natural[:, :, outer.places_of(x for x in scales if x not in structure.correlations)] *= factors[:, :, None]
    return target.coordinates.unconstrained(natural), _scales(outer, structure)


def _within_groups(target: Target, outer: Model, structure: Structure, factors: Array, groups: int) -> Array:
    """Return starts that fit within the groups alone: the best points at which the effects vary that much more."""
    starts, held = rescaled(target, outer, structure, factors)
    free = ~held & ~target.coordinates.bounded
    axes, found = target.proposer.spread[:, :, None] * np.eye(target.dimension)[:, ~held], [starts[:, :0]]
    # In a linear model a second maximum needs a gap of 2·√groups standard errors, so the errors count for more.
    stirred, unit = np.ones(target.series, dtype=bool), max(np.sqrt(groups) / 4, 1)
    for start in starts.swapaxes(0, 1):
        end = optimise_locally(target.kernel, start, axes, target.coordinates.bounded, _HELD_STEPS, unit**2)
        # Where the two fits agree within their errors, as in Hausman's (1978) test, there is one maximum.
        gaps = (np.abs(end.point - start) / np.hypot.reduce(end.factor, axis=2))[:, free].max(1) * stirred / unit
        if (differs := gaps > _DIFFERENT).any():
            found.append(np.where(differs[:, None], end.point, target.proposer.starts[:, 0])[:, None])
        if not (stirred := gaps > _STIRRED).any():
            break
    return np.concatenate(found, 1)


def _median_variance(marginal: Marginal, point: Array) -> float:
    places = np.concatenate(
        [marginal.layout.places[each] for each in marginal.integrand.standard or marginal.integrand.effects]
    )
    return float(np.median(marginal.mode(point).inverse.entries()[0, marginal.pattern.diagonal[places]]))


@np.errstate(all="ignore")
def with_fit_within_groups(target: Target, model: Model, outer: Model, marginals: tuple[Marginal, ...]) -> Target:
    structure = model.structure
    held = _scales(outer, structure)
    has_both = held.any() and (~held & ~target.coordinates.bounded).any()
    if not (has_both and (structure.is_linear or target.proposer.explore)):
        return target
    # The share of an effect's variance that its own rows leave.
    pairs = zip(marginals, target.proposer.starts[:, :1], strict=True)
    left = np.array([_median_variance(each, start) for each, start in pairs])
    doubt = np.sqrt(np.nan_to_num(left / (1 - left)).clip(1, 1e4))[:, None]
    factors = doubt * (_FREER_IF_EXACT if marginals[0].integrand.is_quadratic else _FREER)
    groups = min(model.width(each.symbol) for each in structure.effects)
    starts = [target.proposer.starts, _within_groups(target, outer, structure, factors, groups)]
    return target.proposing(starts=np.concatenate(starts, 1))
