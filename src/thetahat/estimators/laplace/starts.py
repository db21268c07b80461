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
_SHRUNK, _LEAST_KEPT = 0.04, 0.25  # Twice the ridge of the guessed levels; and no sd is more than halved or doubled.
_MOST_COMPARED = 64  # Each coefficient costs a solve, so of a large factor those that move most stand for all.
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


def rescaled(target: Target, outer: Model, structure: Structure, factors: Array) -> Array:
    """Return the best guess with effects that vary so many times more."""
    scales = [each for each in effect_scales(structure) if each in outer.slices]
    natural = target.coordinates.natural(target.proposer.starts[:, :1]).repeat(factors.shape[1], 1)
    natural[:, :, outer.places_of(x for x in scales if x not in structure.correlations)] *= factors[:, :, None]
    return target.coordinates.unconstrained(natural)


@np.errstate(all="ignore")
def without_noise(target: Target, model: Model, outer: Model, marginal: Marginal) -> Target:
    """Return the target of one normal series, with the noise in each level's estimate taken out of the guessed sds."""
    structure, starts = model.structure, target.proposer.starts.copy()
    natural, spans = target.coordinates.natural(starts[:, :1]), {x.symbol: x for x in structure.bijectors()}
    # What its own rows say of each standardised effect, beside the prior's 1.
    precisions = marginal.local(starts[0, :1], np.zeros((1, marginal.size)))[2][0, marginal.pattern.diagonal] - 1
    for effect in structure.effects:
        sd, own = effect.prior.in_role("scale", ZERO) if effect.prior else ZERO, spans[effect.symbol].coordinate
        if sd in outer.slices and own in marginal.integrand.standard:
            known = precisions[marginal.layout.places[own]]
            noise = np.mean(1 / (known + _SHRUNK * known.mean()))
            natural[:, :, outer.slices[sd]] *= np.sqrt(np.fmax(1 - noise, _LEAST_KEPT))
    for sd in outer.slices.keys() & (x.law.in_role("scale", ZERO) for x in model.spec.observations):
        natural[:, :, outer.slices[sd]] /= np.sqrt(max(1 - marginal.size / model.sizes[0], _LEAST_KEPT))
    starts[:, :1] = target.coordinates.unconstrained(natural)
    return target.proposing(starts=starts)


def _within_groups(target: Target, starts: Array, held: Array, unit: float) -> list[Array]:
    """Return starts that fit within the groups alone: the best points with the effects' scales `held` at these."""
    free, stirred = ~held & ~target.coordinates.bounded, np.ones(target.series, dtype=bool)
    axes, found = target.proposer.spread[:, :, None] * np.eye(target.dimension)[:, ~held], []
    for start in starts.swapaxes(0, 1):
        end = optimise_locally(target.kernel, start, axes, target.coordinates.bounded, _HELD_STEPS, unit**2)
        # Where the two fits agree within their errors, as in Hausman's (1978) test, there is one maximum.
        gaps = (np.abs(end.point - start) / np.hypot.reduce(end.factor, axis=2))[:, free].max(1) * stirred / unit
        if (differs := gaps > _DIFFERENT).any():
            found.append(np.where(differs[:, None], end.point, target.proposer.starts[:, 0])[:, None])
        if not (stirred := gaps > _STIRRED).any():
            break
    return found


def _inner_gap(marginal: Marginal, guessed: Array, freer: Array) -> float:
    """Return by how many standard errors the coefficients that are solved with the effects move between two points."""
    places = np.concatenate(
        [marginal.layout.places[x] for x in marginal.integrand.effects if x in marginal.integrand.flat]
    )
    # The search goes on from the guess, whose mode is then at hand.
    within, between = marginal.mode(freer), marginal.mode(guessed)
    moves = (within.effects - between.effects)[0]
    sizes = np.square(moves[places]) * within.entries[0, marginal.pattern.diagonal[places]]
    places = places[np.argsort(-sizes)[:_MOST_COMPARED]]
    covariance = within.inverse.solved_for(places[:, None], places)
    if not np.isfinite(covariance).all() or not np.isfinite(moves).all():
        return np.inf
    return float(np.sqrt(np.abs(moves[places] @ np.linalg.lstsq(covariance, moves[places])[0])))


def _share_left(marginal: Marginal, point: Array) -> float:
    """Return the share of a typical effect's variance that its own rows leave."""
    integrand = marginal.integrand
    places = np.concatenate([marginal.layout.places[each] for each in integrand.standard or integrand.effects])
    entries = (
        marginal.local(point, np.zeros((1, marginal.size)))[2]
        if integrand.is_quadratic
        else marginal.mode(point).entries
    )
    return float(1 / np.median(entries[0, marginal.pattern.diagonal[places]]))


@np.errstate(all="ignore")
def with_fit_within_groups(target: Target, model: Model, outer: Model, marginals: tuple[Marginal, ...]) -> Target:
    structure, integrand, guesses = model.structure, marginals[0].integrand, target.proposer.starts[:, :1]
    held = _scales(outer, structure)
    has_outer = (~held & ~target.coordinates.bounded).any()
    has_inner = integrand.flat and {*structure.effects} - {*structure.bases, *structure.processes}
    if not (held.any() and (has_outer or has_inner) and (structure.is_linear or target.proposer.explore)):
        return target
    left = np.array(list(map(_share_left, marginals, guesses)))
    doubt = np.sqrt(np.nan_to_num(left / (1 - left)).clip(1, 1e4))[:, None]
    freer = rescaled(target, outer, structure, doubt * (_FREER_IF_EXACT if integrand.is_quadratic else _FREER))
    # In a linear model a second maximum needs a gap of 2·√groups standard errors, so the errors count for more.
    unit = max(np.sqrt(min(model.width(each.symbol) for each in structure.effects)) / 4, 1)
    starts = [target.proposer.starts, *(_within_groups(target, freer, held, unit) if has_outer else ())]
    if has_inner:
        # The guessed noise includes the misfit within groups, and so shrinks the gap.
        differs = np.array(list(map(_inner_gap, marginals, guesses, freer[:, -1:]))) > _STIRRED * unit
        starts += [np.where(differs[:, None, None], freer[:, -1:], guesses)] * bool(differs.any())
    return target.proposing(starts=np.concatenate(starts, 1))
