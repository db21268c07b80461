"""The other optima that a search found: kept for profile intervals, and named if they fit about as well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import SYMBOL, leaves, ordered
from thetahat.algebra.functions import cos, sin
from thetahat.arrays import Array, wrapped
from thetahat.errors import listing
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.messages import as_precise, message
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.model.structure import Structure
from thetahat.optimize.descents import optimise_from
from thetahat.optimize.newton import Optima
from thetahat.starts.candidates import in_usual_form
from thetahat.target.base import Target

# Half the 0.999999 quantile of chi-square(1): an optimum further below the best is in no usual confidence set.
DEPTH = 12.0
# Optima within these many standard errors and units of height are one; both are far above the optimiser's error.
_SAME_PLACE, _SAME_HEIGHT = 0.1, 1e-4
# An equivalent optimum has a likelihood within 1% of the best, and lies outside some 95% Wald interval.
_AS_HIGH, _APART = 0.01, 2
# The squared differences of the rows' log-likelihoods add up to about the squared distance in standard errors.
_SAME_FIT, _NEARLY_THE_SAME = 1e-3, 0.5
_NAMED = 3.0  # An optimum is named if it is over a twentieth as likely as the best.
_MOST_NAMED, _MOST_SHOWN = 3, 6


def other_optima(
    estimate: Estimate, names: Sequence[str], points: Array, shortfalls: Array, regular: Array | bool = True
) -> list[dict[str, float]]:
    """Return the distinct points at which local optimisations ended, the highest first, without the estimate.

    `shortfalls` say how far each is below the estimate. Points that are not `regular` lie scattered over a plateau,
    so of those one is kept for each height.
    """
    assert estimate.covariance is not None
    near, regular = _SAME_PLACE * np.sqrt(estimate.covariance.diagonal()), np.broadcast_to(regular, len(points))
    left = (shortfalls < DEPTH) & np.isfinite(points).all(1)
    kept: list[dict[str, float]] = []
    point, shortfall = estimate.point, 0.0
    while True:
        same_place = ~(np.abs(points - point) > near).any(1)
        left &= ~((np.abs(shortfalls - shortfall) < _SAME_HEIGHT) & (same_place | ~regular))
        if not left.any():
            return kept
        k = np.where(left, shortfalls, np.inf).argmin()
        point, shortfall = points[k], shortfalls[k]
        kept.append(dict(zip(names, point.tolist(), strict=True)))


def with_optima(estimate: Estimate, model: Model, points: Array, shortfalls: Array, regular: Array) -> Estimate:
    """Return the estimate with `other_optima` in its diagnostics, and a note on each that fits about as well."""
    found = other_optima(estimate, model.names, points, shortfalls, regular)
    estimate = replace(estimate, diagnostics={**estimate.diagnostics, "other_optima": found})
    # Beside a limit that is the estimate, the others are limits too.
    close = np.flatnonzero(
        (regular | (estimate.status == "boundary" and not model.structure.is_plain)) & (shortfalls < _NAMED)
    )
    return estimate.noting(*_notes(estimate, model, points[close], shortfalls[close])) if close.size > 1 else estimate


def within_a_turn(model: Model, target: Target, optima: Optima) -> Optima:
    """Return the optima with each direction between -π and π, unless a prior or a requirement places it."""
    if not (angles := model.structure.angles) or model.spec.requirements or target.names != model.names:
        return optima
    free = model.places_of(x.symbol for x in model.spec.parameters if x.symbol in angles and not x.prior)
    free = free[~target.coordinates.bounded[free]]
    optima.point[..., free] = wrapped(optima.point[..., free])
    return optima


def in_order(model: Model, target: Target, optima: Optima) -> Optima:
    """Return the optima with like parts in order, unless the first start, being the user's, has another order."""
    if not model.structure.interchangeable or target.names != model.names:
        return optima
    # A limit is taken where its gains became small, to be followed again from there.
    points = optima.point - optima.drift * (optima.settled & ~optima.regular)[:, :, None]
    natural = target.coordinates.natural(np.concatenate([target.proposer.starts[:, :1], optima.point], 1))
    moved = (model.in_order(natural) != natural).any(2)
    if (place := np.nonzero(moved[:, 1:] & ~moved[:, :1] & np.isfinite(optima.value)))[0].size:
        own = target.select(place[0])
        starts = own.coordinates.unconstrained(model.in_order(own.coordinates.natural(points[place][:, None])))
        images = optimise_from(own, starts)[:, 0]
        kept = (images.regular == optima.regular[place]) & (np.abs(images.value - optima.value[place]) < _AS_HIGH)
        optima[tuple(each[kept] for each in place)] = images[kept]
    return optima


def same_fit(model: Model, points: Array, distance: float = _SAME_FIT) -> Array:
    """For each pair of parameter vectors of one series, whether they give every row the same likelihood."""
    terms = [pointwise_log_likelihood(model, each) for each in model.spec.observations]
    rows = np.concatenate([x[0] + np.zeros((len(points), 1)) for x in model.evaluate(terms, points[None])], axis=1)
    return np.array([np.square(rows - each).sum(1) < distance for each in rows])


def _has_labels(structure: Structure) -> bool:
    """Whether one fit has several forms that mean the same, as with a mixture's labels or a wave's phase."""
    return bool(structure.mixtures or structure.angles) or any(
        part.op in (sin, cos) for part in ordered(structure.arguments)
    )


def _notes(estimate: Estimate, model: Model, points: Array, shortfalls: Array) -> list[str]:
    assert estimate.covariance is not None
    order, structure = np.argsort(shortfalls, stable=True), model.structure
    points, shortfalls = np.vstack([estimate.point, points[order]]), np.append(0, shortfalls[order])
    values = in_usual_form(model, {each: points[None, :, part] for each, part in model.slices.items()})
    images, reach = np.concatenate(list(values.values()), 2)[0], _APART * np.sqrt(estimate.covariance.diagonal())
    alike = np.abs(shortfalls - shortfalls[:, None]) < _SAME_HEIGHT
    alike &= (shortfalls > _AS_HIGH) | _has_labels(structure) | ~(np.abs(images - images[:, None]) > reach).any(2)
    has_every_unknown = model.slices.keys() >= {*leaves(structure.arguments, SYMBOL)}
    if _has_labels(structure) and has_every_unknown and not structure.effects:
        # A prior makes the images of one fit differ in height, and moves them a little.
        alike |= same_fit(model, points, _NEARLY_THE_SAME)
    sizes = np.sort(np.abs(points), 1)
    alike |= bool(structure.symmetries) & np.isclose(sizes, sizes[:, None], 1e-2, 0).all(2)
    notes = []
    for k in np.flatnonzero(~np.tril(alike, -1).any(1)).tolist():
        if (apart := np.flatnonzero(np.abs(images[k] - images[0]) > reach)).size:
            where = listing(
                f"{model.names[i]} = {as_precise(images[k, i], reach[i] / _APART)}" for i in apart[:_MOST_SHOWN]
            )
            notes.append(
                f"The data are fitted equally well with {where}. Choose between the two with a 'require' line."
                if shortfalls[k] < _AS_HIGH
                else f"Another optimum, with {where}, is only {shortfalls[k]:.2g} log units lower."
            )
    return notes[:_MOST_NAMED]


def note_unfinished(found: Estimates, unfinished: Array | bool) -> None:
    for i in np.flatnonzero(unfinished).tolist():
        if found[i].status != "failed":
            found[i] = found[i].noting(
                message("The search was still improving when its budget ended, so a better fit may exist; try {start}.")
            )
