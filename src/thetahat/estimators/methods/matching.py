"""Solve for the parameters at which a distribution's statistics equal the sample's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.algebra.expr import SYMBOL, Expr
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError, listing
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.methods.quadrature import Quadrature, Rule
from thetahat.families.base import Family
from thetahat.families.sample import Sample
from thetahat.model.bound import Model
from thetahat.optimize.hessians import stencil
from thetahat.optimize.newton import optimise_locally
from thetahat.starts.guess import Guess
from thetahat.target.coordinates import Coordinates

_SOLVED = 1e-7  # Equations this close count as solved.
# The optimiser takes its last step from within 1e-4 standard errors. With this gap as one, it is a tenth of `_SOLVED`.
_STANDARD_ERROR = 1e-4
_STEP = 1e-5  # About the cube root of a double's precision, which suits central differences.


@dataclass(frozen=True)
class Statistics:
    """The statistics to match: a centre, a spread, then ratios for the shape.

    The distribution's are `declared` in closed form, or else found `by_quadrature`. `wanted` gives the sample's, of
    shape (series, statistics), from the places of those to be matched and the distribution's values at the start.
    """

    names: tuple[str, ...]
    declared: tuple[Expr, ...]
    by_quadrature: Callable[[Rule], Array]
    wanted: Callable[[list[int], Array], Array]


@dataclass(frozen=True)
class _Equations:
    """The squared gaps between the `chosen` statistics and their `goal`, as a kernel of these `series`.

    `around` gives each series' statistics at its point, and their slopes, of shape (series, parameters, statistics).
    """

    around: Callable[[Array, Array], tuple[Array, Array]]
    chosen: list[int]
    goal: Array
    series: Array

    def select(self, series: Array) -> _Equations:
        return replace(self, series=self.series[series])

    def gauss_newton(self, point: Array, axes: Array) -> tuple[Array, Array, Array]:
        values, slopes = self.around(point, self.series)
        gaps = (self.goal[self.series] - values[:, self.chosen]) / _STANDARD_ERROR
        turned = axes.mT @ slopes[:, :, self.chosen] / _STANDARD_ERROR
        return np.fmax(-np.vecdot(gaps, gaps) / 2, -np.inf), np.vecdot(turned, gaps[:, None]), turned @ turned.mT


def match(model: Model, sample: Sample, statistics: Statistics, found: Guess) -> Estimates:
    """Match the first statistics that tell the parameters apart. The support is checked only afterwards."""
    law = model.spec.observations[0].law
    coordinates = Coordinates(model.structure.free_bijectors, {})
    steps, quadrature = _STEP * np.where(coordinates.bounded, 1, found.spread), Quadrature(law, model)

    def of_law(parameters: Array) -> Array:
        if not statistics.declared:
            return statistics.by_quadrature(quadrature.rule(parameters))
        values = model.evaluate(statistics.declared, parameters)
        return np.concatenate(np.broadcast_arrays(parameters[..., :1], *values)[1:], axis=2)

    with np.errstate(all="ignore"):
        starts = _starts(model, sample, found.starts[:, 0])
        unit = np.where(sample.sd > 0, sample.sd, np.abs(sample.mean)) + 1e-8 * np.abs(sample.mean) + 1e-300
        # Where the mean grows with the spread, the logarithms of both keep the valley of near-solutions straight.
        scales_only = (sample.min >= 0).all() and all(argument.role != "location" for argument, _ in law.slots())

        def unitless(values: Array, series: Array) -> Array:
            centre, spread = values[..., :1] / unit[series, None, None], np.log(values[..., 1:2])
            if scales_only:
                centre = np.log(values[..., :1]) * np.fmax(sample.mean / unit, 1)[series, None, None].clip(max=1e6)
            return np.concatenate([centre, spread, np.arcsinh(values[..., 2:])], axis=2)

        def around(at: Array, series: Array) -> tuple[Array, Array]:
            size, step = at.shape[1], steps[series, None]
            values = unitless(of_law(coordinates.natural(at[:, None] + stencil(size) * step)), series)
            return values[:, 0], (values[:, 1 : size + 1] - values[:, size + 1 :]) / (2 * step.swapaxes(1, 2))

        everyone, first = np.arange(model.series), np.zeros(1, int)
        for shift in _shifts(coordinates.bounded):
            # A start may have an infinite moment, where a point nearby has none.
            begin = coordinates.unconstrained(starts[0][:, None])[:, 0] + shift
            if len(chosen := _informative(around(begin[:1], first)[1][0] * steps[:1].T / _STEP)) == len(model.names):
                break
        else:
            raise NotApplicableError(
                f"{law.name} has too few finite moments to determine {listing(model.names)}; use mle"
            )
        if shift.any():
            starts.insert(0, coordinates.natural(begin[:, None])[:, 0])
        at_start = of_law(starts[0][:, None])
        wanted = statistics.wanted(chosen, at_start[:, 0])
        goal, points = unitless(wanted[:, None], everyone)[:, 0, chosen], starts[0].copy()
        gaps = unitless(at_start, everyone)[:, 0, chosen] - goal
        waiting = everyone[~(np.abs(gaps).max(1) < 1e-13)]
        equations: Any = _Equations(around, chosen, goal, everyone)
        for start in starts:
            if waiting.size:
                begin = coordinates.unconstrained(start[waiting, None])[:, 0]
                axes = _STANDARD_ERROR / _STEP * steps[waiting, None] * np.eye(len(chosen))
                ended = optimise_locally(
                    equations, begin, axes, coordinates.bounded, 80, series=waiting, lengths=_STANDARD_ERROR
                )
                points[waiting] = coordinates.natural(ended.point[:, None])[:, 0]
                waiting = waiting[~(-2 * ended.value < (_SOLVED / _STANDARD_ERROR) ** 2)]

    def failure(i: int, among: str) -> Estimate:
        asked = listing(f"{statistics.names[order]} {wanted[i, order]:.4g}" for order in chosen)
        return Estimate(points[i]).failing(f"no {law.name}{among} has the sample's {asked}; use mle, or another family")

    estimates = Estimates.of(points)
    for requirement in model.spec.requirements:
        for i in np.flatnonzero(model.evaluate([requirement.holds], points[:, None])[0] == 0).tolist():
            estimates[i] = failure(i, f" with {requirement.text}")
    for i in waiting.tolist():
        estimates[i] = failure(i, " that the model allows")
    return estimates


def _shifts(bounded: Array) -> list[Array]:
    """Return moves of the start to try: none, then ever longer ones in each log coordinate."""
    return [np.zeros(len(bounded)), *(size * axis for size in (1, -1, 3, -3) for axis in np.eye(len(bounded))[bounded])]


def _informative(changes: Array) -> list[int]:
    """Return the first statistics whose changes, of shape (parameters, statistics), are finite and independent.

    So one that no parameter moves, such as the skewness of a symmetric family, is passed over.
    """
    chosen: list[int] = []
    for order in range(changes.shape[1]):
        columns = changes[:, [*chosen, order]]
        if len(chosen) < len(changes) and np.isfinite(columns).all():
            chosen += [order] * int(np.linalg.svd(columns, compute_uv=False)[-1] > 1e-7)
    return chosen


def _starts(model: Model, sample: Sample, guess: Array) -> list[Array]:
    """Return the family's own solution for the moments, which keeps them finite, and its usual start."""
    law, start = model.spec.observations[0].law, guess.copy()
    inner = getattr(law, "law", law)
    closed = inner.from_moments(sample) if isinstance(inner, Family) else None
    for (argument, expr), value in zip(inner.slots(), closed or (), strict=False):
        if expr.op is SYMBOL:
            place = model.slices[expr].start
            start[:, place] = np.where(argument.allows(value), value, start[:, place])
    return [start, guess] if closed else [guess]
