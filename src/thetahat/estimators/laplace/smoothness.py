"""What is special to the variance of a smooth: its criterion often has two maxima, and at zero it is a line."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import ZERO, Expr
from thetahat.arrays import Array
from thetahat.errors import listing
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.lengths import other_lengths, vanishing
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.estimators.laplace.refining import points_of
from thetahat.estimators.optimum.maximise import maximise
from thetahat.model.bound import Model
from thetahat.model.formulas.smooths import Smooth, smooths_in
from thetahat.precision.covariance import without
from thetahat.target.base import Target

# The variances that are tried, times the precision of the best-known function: from nearly a line to no smoothing.
_SIGNALS = np.exp(np.arange(-4, 30, 0.25))
# A maximum this far below may yet be the higher, once the noise and the other smooths have followed it.
_WORTH_TRYING = 4.0
_GAIN = 1e-3


def _free(outer: Model) -> list[Smooth]:
    """Return the smooths whose sd is a parameter."""
    return [each for each in smooths_in(outer.spec.inputs) if each.sd in outer.slices]


def _peaks(marginal: Marginal, point: Array, effect: Expr, sd: float, rows: float) -> tuple[Array, Array]:
    """Return each sd at which a smooth's criterion peaks while all else is held, and how high that is.

    Without its prior, the conditional normal of the coefficients is what the data say of them at any sd. If the noise
    is unknown, it follows as that of so many normal `rows` would.
    """
    (places,) = (marginal.layout.places[z] for z, x in marginal.integrand.standardised.items() if x is effect)
    mode = marginal.mode(point[None])
    left, axes = np.linalg.eigh(np.nan_to_num(mode.inverse.at(places[:, None], places) / sd**2))
    strengths, pulls = (1 / left - 1).clip(0), mode.effects[0, places] @ axes / left / sd
    ratios = _SIGNALS[:, None] / strengths.max()
    explained = (ratios * pulls**2 / (1 + ratios * strengths)).sum(1)
    if rows:
        explained = -rows * np.log((1 - (explained - left @ pulls**2) / rows).clip(1e-9))
    heights = (explained - np.log1p(ratios * strengths).sum(1)) / 2
    heights -= heights[0]
    is_peak = (heights > np.append(-np.inf, heights[:-1])) & (heights > np.append(heights[1:], np.inf))
    return sd * np.sqrt(ratios[is_peak, 0]), heights[is_peak]


def _other_starts(found: Estimate, marginal: Marginal, outer: Model, target: Target) -> Array:
    """Return the estimate with one smooth at another peak, for each peak that may be higher."""
    guess = target.coordinates.natural(target.proposer.starts[:, :1])[0, 0]
    base, moves = found.point.copy(), list[tuple[int, float]]()
    rows = outer.sizes[0] * any(x.law.in_role("scale", ZERO).varying for x in outer.spec.observations)
    for smooth in _free(outer):
        # Near zero the prior drowns the data in rounding.
        place, probe = outer.slices[smooth.sd].start, found.point.copy()
        probe[place] = max(probe[place], guess[place] * (outer.names[place] in found.limits))
        sds, heights = _peaks(marginal, points_of(target, probe[None, None])[0, 0], smooth.effect, probe[place], rows)
        if len(sds):
            own = np.abs(np.log(sds / max(found.point[place], sds[0]))).argmin()
            base[place], rivals = sds[own], heights > heights[own] - _WORTH_TRYING
            # Rounding aside, the estimate is a peak, unless the optimiser has run past one to zero.
            rivals[own] = outer.names[place] in found.limits and heights[own] > _GAIN
            moves += [(place, each) for each in sds[rivals]]
    starts = np.tile(base, (len(moves), 1))
    for start, (place, sd) in zip(starts, moves, strict=True):
        start[place] = sd
    return points_of(target, starts[None])


def at_best_smoothness(
    found: Estimate,
    marginal: Marginal,
    model: Model,
    outer: Model,
    target: Target,
    options: Options,
    objective: Objective,
) -> Estimate:
    """Maximise one series again for as long as a smooth or a process has another peak that proves higher."""
    if found.status == "failed" and (starts := vanishing(model, outer, target)).size:
        other = maximise(outer, target.proposing(starts=starts, explore=None), options, objective)[0]
        both = points_of(target, np.array([[found.point, other.point]]))
        if other.status != "failed" and np.diff(target.log_density(both)).item() > -_GAIN:
            found = other
    while found.status != "failed":
        others = _other_starts(found, marginal, outer, target), other_lengths(found, marginal, model, outer, target)
        if not (starts := np.concatenate(others, 1)).size:
            break
        other = maximise(outer, target.proposing(starts=starts, explore=None), options, objective)[0]
        both = points_of(target, np.array([[found.point, other.point]]))
        if other.status == "failed" or not np.diff(target.log_density(both)).item() > _GAIN:
            break
        found = other
    return found


def with_lines(found: Estimate, outer: Model) -> Estimate:
    """Take the variance of a straight smooth as known. That limit is an ordinary result."""
    sds = {x.label: outer.spec.name_of(x.sd) for x in _free(outer)}
    lines = {label: name for label, name in sds.items() if found.limits.get(name) == 0}
    if not lines or found.status != "boundary" or found.covariance is None:
        return found
    found = replace(found, covariance=without(found.covariance, np.isin(outer.names, list(lines.values()))))
    if found.limits.keys() - lines.values():
        return found
    note = f"The data show no curve in {listing(lines)}, so {'each' if len(lines) > 1 else 'it'} is a straight line."
    return replace(found, status="ok", notes=(note, *found.notes[1:]))
