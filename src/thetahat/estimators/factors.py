"""Large factors with no distribution. Their levels are sparse unknowns that the effects' own solver maximises over."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import CONSTANT, SYMBOL, Expr, leaves
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError, listing
from thetahat.estimators.base import LIKELIHOOD, POSTERIOR, Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.laplace.estimate import Integrated
from thetahat.estimators.laplace.integrand import USE_MCMC
from thetahat.estimators.objective import log_prior_of
from thetahat.estimators.optimum.levels import may_have_other_optima, with_better_levels
from thetahat.estimators.optimum.nonsmooth import nonsmooth_terms
from thetahat.estimators.optimum.separation import refuse_separation
from thetahat.model.bound import Model
from thetahat.model.structure import Structure
from thetahat.model.structure.coefficients import (
    joining_coefficients,
    linked_coefficients,
    normal_coefficients,
)
from thetahat.precision.covariance import times
from thetahat.starts.guess import Guess
from thetahat.starts.priors import Priors
from thetahat.target.base import Target

# Newton's method stops on a likelihood that levels off when the standard error is 10,000 times that of one row.
_VAGUE = 100
_GONE = 1e-12  # Of its start: what is left of a scale beside the rounding error of the residuals.
_RESTARTS = 3  # The other parameters hardly follow a few levels, so one round is nearly always the last.
_STIR = 1e-3  # At a maximum the next step is a far smaller share than this of one row's standard error.
# In standard errors. After a step of either length, the estimates and their errors are off by about a third of it.
_FAINT, _VISIBLE = 0.02, 0.1
MOST_DENSE_LEVELS = 300  # A search or a profile in so many dense dimensions takes about a second.
MOST_SEARCHED = 2000  # The general search keeps several dense matrices, and takes minutes at this size.


def _can_be_solved(model: Model, levels: tuple[Expr, ...]) -> bool:
    structure = model.structure
    if model.dependence.is_ordered or structure.exchanges or {*levels} & {*leaves(structure.requirements, SYMBOL)}:
        return False
    return not structure.effects or {*levels} <= {*_linear(structure, levels)}


def _linear(structure: Structure, levels: tuple[Expr, ...]) -> tuple[Expr, ...]:
    if not structure.effects:
        return linked_coefficients(structure, levels)
    return joining_coefficients(structure)


def _is_exact(structure: Structure) -> bool:
    """Beside group effects the joint mode is the maximum only where the levels cannot change their curvature."""
    return not structure.effects or bool(normal_coefficients(structure))


def _with_levels_solved(
    model: Model, guess: Guess, levels: tuple[Expr, ...], options: Options, priors: Priors | None, *, alone: bool
) -> Integrated | None:
    """Return the model with these `levels` maximised over, and unless `alone` the other coefficients too."""
    structure, laws = model.structure, priors.laws if priors else ()
    ranges = zip(structure.bijectors(), structure.bijectors(laws), strict=True)
    plain = {x.symbol for x, y in ranges if x == y and x.lower.op is x.upper.op is CONSTANT and not x.folded}
    plain -= {x for x, law in zip(model.slices, laws, strict=False) if nonsmooth_terms(log_prior_of(x, law))}
    if not plain.issuperset(levels):
        return None
    linear = _linear(structure, levels)
    flat = tuple(x for x in model.slices if x in levels or (x in linear and x in plain and not alone))
    try:
        return Integrated.of(model, guess, priors, flat=flat, profiled=True, backend=options.backend)
    except NotApplicableError:
        return None


def _room(model: Model, point: Array, guess: Guess) -> tuple[Array, Array]:
    """Return the nearer end of each parameter's range, and its distance or else the standard error from one row."""
    ends = np.full(model.dimension, np.inf)
    for each in model.structure.bijectors():
        if each.lower.op is each.upper.op is CONSTANT:
            own, lower, upper = point[model.slices[each.symbol]], each.lower.label, each.upper.label
            ends[model.slices[each.symbol]] = np.where(own - lower < upper - own, lower, upper)
    return ends, np.where(np.isinf(ends), guess.spread[0], np.abs(point - ends))


def _next_step(integrated: Integrated, found: Estimate) -> Array:
    """Return the change in every parameter that one more step of Newton's method would make."""
    (marginal,), point = integrated.marginals, integrated.points_of(found.point[None])[0]
    mode = marginal.mode(point)
    step = mode.inverse.times(marginal.local(point, mode.effects, curved=False)[1])
    return np.asarray(marginal.stretch(point, mode.effects, integrated.model.slices) @ step[0])


def _without_estimate(found: Estimate, names: list[str], several: str, one: str) -> Estimate:
    return replace(found, notes=(), covariance=None).failing(
        f"no estimate exists: the likelihood keeps rising as {listing(names)} {several if names[1:] else one}; remove "
        "such a level, merge it with another, or give it a prior"
    )


def _judged(integrated: Integrated, found: Estimate, guess: Guess, with_priors: bool) -> Estimate | None:
    """Return the estimate with any limits named, or the reason why there is none. None if no reason is known."""
    model = integrated.model
    ends, room = _room(model, found.point, guess)
    if found.status != "failed" and found.covariance is not None:
        vague = ~(np.sqrt(found.covariance.diagonal()) < _VAGUE * room)
        vague[integrated.places] = vague[model.places_of(x.symbol for x in model.structure.effects)] = False
        if not vague.any():
            return found
    if not with_priors and np.isfinite(found.point).all():
        refuse_separation(model, rows := Estimates.from_rows([replace(found, status="ok", covariance=None)]))
        if rows[0].status == "failed":
            return rows[0]
    if found.status == "failed":
        # A scale that has all but vanished, and not settled, is that of rows which their own level fits exactly.
        gone = np.isfinite(ends) & (room < _GONE * _room(model, guess.starts[0, 0], guess)[1])
        gone[integrated.places] = False
        names = [model.names[i] for i in np.flatnonzero(gone)]
        return (
            _without_estimate(found, names, "reach the end of their range", "reaches the end of its range")
            if names
            else None
        )
    moving = vague & ~(np.abs(_next_step(integrated, found)) < _STIR * room)
    if names := [model.names[i] for i in np.flatnonzero(moving & np.isinf(ends))]:
        return _without_estimate(found, names, "grow without limit", "grows without limit")
    if not (limits := {model.names[i]: float(ends[i]) for i in np.flatnonzero(moving)}):
        return found
    reached = listing(f"{name} at {end:g}" for name, end in limits.items())
    note = f"The best fit is a limit, with {reached}, the end of the range."
    return found.on_boundary(note, moving, found.limits | limits).noting(*found.notes)


def _confirmed(model: Model, found: Estimate, guess: Guess, options: Options, priors: Priors | None) -> Estimate | None:
    """Take Newton's step from the joint mode to the marginal likelihood's own maximum, if it is too short to show."""
    assert found.covariance is not None
    exact = Integrated.of(model, guess, priors, backend=options.backend).refined_at(found.point[None])
    point, slope = exact.points_of(found.point[None]), np.zeros((1, model.dimension))
    value, gradient = exact.target.kernel.value_and_gradient(point)
    slope[:, exact.places] = np.nan_to_num(gradient / exact.target.coordinates.slopes(point))[0]
    (step,) = times(slope, found.covariance)
    is_vast = exact.outer.dimension > MOST_SEARCHED
    shown = np.abs(step) > (_VISIBLE if is_vast else _FAINT) * np.sqrt(found.covariance.diagonal())
    if value.item() > -np.inf and not shown.any():
        return replace(found, point=found.point + step, loglik=value.item() + slope[0] @ step / 2)
    if is_vast:
        raise NotApplicableError(
            "the group effects have too few rows each to be integrated out beside so many fixed levels; make the "
            "large factor a group effect too, or " + USE_MCMC
        )
    return None


def _restart(integrated: Integrated, found: Estimate, levels: tuple[Expr, ...]) -> Array | None:
    """Return a start at which some levels fit better than at this maximum, if one is found."""
    model, (marginal,) = integrated.model, integrated.marginals
    if not may_have_other_optima(model) or marginal.integrand.is_quadratic:
        return None
    curvatures = marginal.mode(integrated.points_of(found.point[None])[0]).entries[0, marginal.pattern.diagonal]
    spans = (x for x in model.structure.bijectors() if x.symbol in levels and x.is_linear)
    errors = {x.symbol: curvatures[marginal.layout.places[x.coordinate]] ** -0.5 for x in spans}
    return with_better_levels(model, found.point, errors)


def _maximum(
    model: Model,
    guess: Guess,
    levels: tuple[Expr, ...],
    options: Options,
    priors: Priors | None,
    restarts: int = _RESTARTS,
) -> Estimate | None:
    if not (integrated := _with_levels_solved(model, guess, levels, options, priors, alone=False)):
        return None
    # A level with no finite value has none at the start either, where it costs one search for a mode to see it.
    found = integrated.at_start(0)
    verdict = _judged(integrated, found, guess, priors is not None)
    if integrated.outer.dimension and not (verdict and verdict.status == "failed"):
        found = integrated.maximise(options, POSTERIOR if priors else LIKELIHOOD)[0]
        verdict = _judged(integrated, found, guess, priors is not None)
    if not verdict or verdict.status == "failed":
        return found if verdict is None and model.dimension > MOST_SEARCHED else verdict
    start = _restart(integrated, verdict, levels) if restarts else None
    verdict = verdict if _is_exact(model.structure) else _confirmed(model, verdict, guess, options, priors)
    if start is None or verdict is None:
        return verdict
    again = _maximum(model, replace(guess, starts=start[None, None]), levels, options, priors, restarts - 1)
    return again if again and again.status != "failed" and (again.loglik or 0) > (verdict.loglik or 0) else verdict


@np.errstate(all="ignore")
def maximise_levels(
    model: Model, options: Options, set_up: Callable[[Model], tuple[Guess, Priors | None]]
) -> Estimates | None:
    """Return each series' maximum, or why it has none. None leaves them all to the general search."""
    if not (levels := model.large_factors()) or options.search != "auto" or not _can_be_solved(model, levels):
        return None
    rows = []
    for own in (model.select(np.array([i])) for i in range(model.series)):
        guess, priors = set_up(own)
        if not (found := _maximum(own, guess, levels, options, priors)):
            return None
        rows.append(found)
    return Estimates.from_rows(rows)


def target_without_levels(model: Model, guess: Guess, options: Options, priors: Priors | None = None) -> Target | None:
    """Return the profile over the levels of factors that are too large for a profile of their own."""
    if not (levels := model.large_factors(MOST_DENSE_LEVELS)) or not _can_be_solved(model, levels):
        return None
    if not _is_exact(model.structure) and (model.series > 1 or not _maximum(model, guess, levels, options, priors)):
        return None
    integrated = _with_levels_solved(model, guess, levels, options, priors, alone=True)
    return integrated.target if integrated else None
