"""How strongly the arguments respond to the parameters: this gives each a scale, and shows any that cancel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import itemgetter

import numpy as np

from thetahat.algebra.derivative import compared_in, derivative
from thetahat.algebra.expr import ONE, SYMBOL, Expr, leaves, log, ordered
from thetahat.algebra.functions import logit
from thetahat.arrays import Array
from thetahat.errors import UnidentifiedError, listing
from thetahat.families.base import Argument, Law, expressions_in
from thetahat.families.classes import Classes
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.jacobian import sparse_jacobian, value_and_slopes
from thetahat.model.structure import under_link
from thetahat.model.structure.residuals import squares_of
from thetahat.solvers.dependence import dependent_columns
from thetahat.solvers.lattice import unit_points
from thetahat.solvers.triangle import RANK_TOLERANCE, scaled_svd, triangular_factor

_MOST_DENSE = 1000  # The singular values of a dense design with so many columns take a second.
Unit = tuple[Argument, Expr, Array]


def _factor(model: Model, parameters: Array, exprs: list[tuple[Expr, Array]], unknowns: list[Expr]) -> Array:
    """Return R with RᵀR the mean over the rows of JᵀJ, summed over the expressions, each in its own unit."""
    values, blocks, places = model.at(parameters), [], model.places_of(unknowns)
    for expr, unit in exprs:
        # Each argument has few of the parameters, as each class of a categorical response has its own.
        own = [each for each in unknowns if each in ordered([expr])] or unknowns[:1]
        slopes = value_and_slopes(expr, own, values)[1]
        # One row is a factor of itself.
        factor = triangular_factor(slopes) if expr.axis else np.concatenate(slopes, axis=1).swapaxes(1, 2)
        if not np.isfinite(factor).all():
            factor = triangular_factor([np.nan_to_num(part, posinf=0, neginf=0) for part in slopes])
        factor = factor / (unit[:, None, None] * np.sqrt(slopes[0].shape[2]))
        blocks.append(np.zeros((len(factor), factor.shape[1], len(places))))
        blocks[-1][:, :, np.isin(places, model.places_of(own))] = factor
    return triangular_factor(np.concatenate(blocks, axis=1).swapaxes(1, 2))


def _unitless(argument: Argument, expr: Expr, unit: Array) -> tuple[Expr, Array]:
    if argument.lower != 0:
        return expr, unit
    return logit(expr) if argument.upper == 1 else log(expr), np.ones(1)


def spreads(model: Model, starts: Array, units: list[Unit], by_level: list[Expr]) -> tuple[Array, bool]:
    """Return each parameter's standard error from one observation, or else its size, and whether all were known."""
    best = starts[:, :1]
    spread = np.abs(best[:, 0])
    for unknown in by_level:
        own = best[:, 0, model.slices[unknown]]
        # Levels that all start alike have an sd of mere rounding error.
        scatter = own.std(1, keepdims=True)
        spread[:, model.slices[unknown]] = np.where(scatter > 1e-9 * np.abs(own), scatter, np.abs(own))
    spread = np.where(spread > 0, spread, 1.0)
    unknowns = [each for each in model.slices if each not in by_level]
    if unknowns and units:
        factor = _factor(model, best, [_unitless(*unit) for unit in units], unknowns)
        _, singular, directions = scaled_svd(factor)
        inverse = np.where(singular > RANK_TOLERANCE * singular[:, :1], 1 / singular, 0)
        found, places = np.hypot.reduce(directions * inverse[:, :, None], axis=1), model.places_of(unknowns)
        spread[:, places] = np.where(factor.any(1) & (found > 0), found, spread[:, places])
        return spread, not by_level and bool(inverse.all())
    return spread, False


def idle_places(model: Model, factor: Array, unknowns: list[Expr]) -> Array:
    """Return the parameters that take part in a direction along which the factor of their slopes is zero."""
    _, (singular,), (directions,) = scaled_svd(factor[None])
    norms, idle = np.hypot.reduce(factor, axis=0), singular <= RANK_TOLERANCE * singular[0]
    share = np.abs(directions[idle] * np.where(norms > 0, norms, 1)).max(0, initial=0)
    return np.asarray(model.places_of(unknowns)[share > 1e-6])


def idle_among_many(
    model: Model, exprs: list[Expr], unknowns: list[Expr], at: Array, rows: Array | None = None
) -> Array:
    """Return what `idle_places` does, for one series with large factors, from the slopes of these `rows` or of all."""
    from scipy import sparse

    slopes = [sparse_jacobian(expr, unknowns, model.at(at)) for expr in exprs]
    if slopes[1:]:
        slopes = [sparse.vstack([each / (abs(each).max() or 1) for each in slopes], "csc")]
    return np.asarray(model.places_of(unknowns)[dependent_columns(slopes[0] if rows is None else slopes[0][rows])])


def _check_groups(model: Model, exempt: list[Expr]) -> None:
    """Refuse an effect with one row a level, which is just more noise in a normal mean and unseen in a yes or no."""
    if not model.structure.effects or len(model.spec.observations) > 1:
        return
    (observation,) = model.spec.observations
    squares = squares_of(observation, model.counts)
    for effect in model.spec.parameters:
        if not effect.latent or len(model.memory.labels[effect.symbol.axis]) < model.rows:
            continue
        if effect.prior is None or effect.prior.normalised(effect.symbol) is not effect.symbol:
            continue
        own = [model.spec.name_of(s) for s in leaves([effect.prior.slots()[1][1]], SYMBOL) if s not in exempt]
        noise = [model.spec.name_of(s) for s in leaves([squares.scale], SYMBOL) if s not in exempt] if squares else []
        if own and noise and squares and derivative(squares.fitted, effect.symbol) is ONE:
            raise UnidentifiedError(
                f"the data cannot identify {listing([*noise, *own])} separately: each level of {effect.name} "
                "has one row, so its effect cannot be told from the noise. Remove that group effect"
            )
        if own and observation.law.discrete and observation.law.support()[1] is ONE and not model.counts:
            raise UnidentifiedError(
                f"the data cannot identify {listing(own)}: each level of {effect.name} has one yes-or-no outcome, "
                "which does not show how the levels differ. Remove that group effect"
            )


def _idle_throughout(model: Model, exprs: list[Expr], unknowns: list[Expr], trials: Iterable[Array]) -> Array:
    doubtful, clearest = np.arange(model.series), dict[int, tuple[int, Array]]()
    for trial in trials:
        some, at = model.select(doubtful), trial[doubtful, None]
        scales = [np.nan_to_num(np.abs(x).max((1, 2)), nan=1, posinf=1) for x in some.evaluate(exprs, at)]
        units = [(expr, np.where(scale > 0, scale, 1)) for expr, scale in zip(exprs, scales, strict=True)]
        factor = _factor(some, at, units, unknowns)
        singular = scaled_svd(factor)[1]
        ranks = (singular > RANK_TOLERANCE * singular[:, :1]).sum(1)
        if not (weak := np.flatnonzero(ranks < singular.shape[1])).size:
            return weak
        doubtful = doubtful[weak]
        # The point at which most can be told apart shows best what cannot.
        for series, k in zip(doubtful.tolist(), weak.tolist(), strict=True):
            clearest[series] = max(clearest.get(series, (-1, factor)), (ranks[k], factor[k]), key=itemgetter(0))
    return idle_places(model, clearest[doubtful[0]][1], unknowns)


def _idle_throughout_many(model: Model, exprs: list[Expr], unknowns: list[Expr], trials: list[Array]) -> Array:
    # The slopes of a predictor are its design, however far out a link is.
    exprs = list(map(under_link, exprs))
    for i in range(model.series):
        own, found = model.select(np.array([i])), []
        for trial in trials:
            found.append(idle_among_many(own, exprs, unknowns, trial[None, None, i]))
            if not found[-1].size:
                break
        else:
            return min(found, key=len)
    return np.arange(0)


def _distinguishing(law: Law) -> Sequence[Expr]:
    """Return what a distribution depends on. A shift of an ordinal location and of its cuts changes nothing."""
    return [expr for _, expr in law.slots()] if isinstance(law, Classes) else expressions_in(law)


def check_identified(
    model: Model, starts: Array, spread: Array, exempt: list[Expr], drawn: Callable[[], Array]
) -> None:
    """Refuse parameters that can change together and leave every argument as it was, at several unrelated points.

    Those lie around the starts, and then among the `drawn` ones.
    Every series of a batch is checked, and the error is that of the first to fail.
    """
    spec = model.spec
    _check_groups(model, exempt)
    unknowns = [p.symbol for p in spec.parameters if not p.latent and p.symbol not in exempt]
    declared = (expr for line in spec.structure.lines for expr in _distinguishing(line.declared))
    exprs = [expr for expr in (*declared, *spec.structure.effect_arguments) if expr.varying]
    if set(unknowns) <= {*exprs}:
        return
    size = np.where(starts == 0, spread[:, None], np.minimum(np.abs(starts), spread[:, None]))
    shifts = enumerate(unit_points(3, spread.shape[1]) - 0.3)
    trials = [starts[:, 0], *((starts + size * 0.6 * shift)[:, k % size.shape[1]] for k, shift in shifts)]
    points = chain(trials, (point for draw in [drawn] for point in draw().swapaxes(0, 1)))
    with np.errstate(all="ignore"):
        if model.large_factors() and not model.dependence.is_ordered:
            idle = _idle_throughout_many(model, exprs, unknowns, trials[:1] if model.structure.is_linear else trials)
        elif len(model.places_of(unknowns)) <= _MOST_DENSE:
            idle = _idle_throughout(model, exprs, unknowns, points)
        else:
            return
    if not (names := [model.names[i] for i in idle]):
        return
    unseen = {*unknowns} - {*leaves(exprs, SYMBOL)}
    if aloof := [p.name for p in spec.parameters if p.symbol in unseen and p.prior and p.prior.proper]:
        raise UnidentifiedError(
            f"the data cannot identify {listing(dict.fromkeys(aloof))}, which only the priors use; "
            + message("use {method}", method="mcmc")
        )
    if steps := [name for name in map(spec.name_of, compared_in(exprs)) if name in names]:
        raise UnidentifiedError(
            f"the data cannot identify {listing(steps)}: a value that is only compared fits equally well anywhere "
            f"between two rows. Smooth the step, as in logistic((x - {steps[0]})/width), or give it a prior"
        )
    if len(names) == 1:
        raise UnidentifiedError(
            f"the data cannot identify {names[0]}: it changes nothing in these rows; remove or fix it"
        )
    raise UnidentifiedError(
        f"the data cannot identify {listing(names)} separately: a change in one can be undone by the others "
        "(collinear columns, or a redundant parameter). Remove or fix one of them, or give them priors"
    )
