"""Coordinates for group effects that keep a sampler out of their funnel.

An effect u with prior location m and scale s is written as (1 - c)·m + s^(1 - c)·z, with a c for each level: 0 is
the non-centred form and 1 the centred one (Papaspiliopoulos, Roberts and Sköld 2007). With c the share of the
effect's precision that comes from its own data, z hardly depends on m and s.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, ONE, SYMBOL, ZERO, Expr, data, leaves, log, ordered
from thetahat.arrays import Array
from thetahat.families.base import Family
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood
from thetahat.model.structure import Structure
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.declaration import Block
from thetahat.model.structure.domains import larger, smaller
from thetahat.starts.guess import Guess


def share_leaf(unknown: Expr) -> Expr:
    return data(f"centring of {unknown.label}", unknown.axis)


def _location_and_scale(parameter: Block, span: Bijector) -> tuple[Expr, Expr] | None:
    """Return an effect's prior location and scale on its link: the log if it is positive, the logit for a share."""
    law = parameter.prior
    if not parameter.latent or not isinstance(law, Family):
        return None
    by_role = {argument.role: expr for argument, expr in law.slots()}
    if {"location", "scale"} <= by_role.keys():
        fits = span.upper is INFINITY and span.lower is (ZERO if law.link == "log" else MINUS_INFINITY)
        return (by_role["location"], by_role["scale"]) if fits else None
    if (span.lower, span.upper) not in ((ZERO, INFINITY), (ZERO, ONE)) or law.support() != (span.lower, span.upper):
        return None
    moments = law.moments()[:2]
    # A moment with a condition is infinite for some arguments.
    if len(moments) < 2 or not moments[1].varying or any(expr.op is ops.where for expr in ordered(moments)):
        return None
    mean, variance = moments
    return _link(span, mean), ops.sqrt(variance) / _slope(span, mean)


def _link(span: Bijector, value: Expr) -> Expr:
    return value if span.lower is not ZERO else log(value if span.upper is INFINITY else value / (1 - value))


def _slope(span: Bijector, value: Expr) -> Expr:
    """Return the derivative of the value in its link."""
    return ONE if span.lower is not ZERO else value if span.upper is INFINITY else value * (1 - value)


def _following(parameter: Block, span: Bijector, taken: list[Bijector]) -> Bijector:
    """Let the coordinate move with the ends of its prior, so that a sampler meets no support boundary."""
    ends = (MINUS_INFINITY, INFINITY) if parameter.prior is None else parameter.prior.support()
    if not any(end.varying for end in ends):
        return span
    # Two parameters cannot each be placed by the other.
    needed = set(leaves(ends, SYMBOL))
    for _ in taken:
        needed.update(leaves([end for each in taken if each.symbol in needed for end in each.within or ()], SYMBOL))
    if span.symbol in needed:
        return span
    lower, upper = span.within or (span.lower, span.upper)
    return replace(span, within=(larger(lower, ends[0]), smaller(upper, ends[1])))


@lru_cache(maxsize=256)
def centred_ranges(structure: Structure, ranges: tuple[Bijector, ...]) -> tuple[Bijector, ...]:
    found: list[Bijector] = []
    for parameter, span in zip(structure.blocks, ranges, strict=True):
        if frame := _location_and_scale(parameter, span):
            share, (location, scale) = share_leaf(span.symbol), frame
            multiplier = structure.roles[span.symbol].multiplier if span.lower is MINUS_INFINITY else ONE
            log_stretch = (1 - share) * log(scale) - share * log(multiplier)
            found.append(replace(span, shift=(1 - share) * location, log_stretch=log_stretch))
        else:
            found.append(_following(parameter, span, found))
    return tuple(found)


def data_shares(model: Model, likelihood: Likelihood, ranges: tuple[Bijector, ...], guess: Guess) -> dict[Expr, Array]:
    """Return each level's c, at a low estimate of how much the levels differ: too much centring is the worse fault."""
    shares = {}
    values = {**likelihood.values, **model.at(guess.starts[:, :1])}
    for parameter, span in zip(model.spec.parameters, ranges, strict=True):
        if frame := _location_and_scale(parameter, span):
            unknown = span.symbol
            link, stretch = (evaluate(of(span, unknown), values) for of in (_link, _slope))
            (slope,), effect = gradient(likelihood.expr, (unknown,)), values[unknown]
            step = 1e-3 * (stretch if span.lower is ZERO else guess.spread[:, None, model.slices[unknown]])
            here, ahead = (evaluate(slope, {**values, unknown: x}) for x in (effect, effect + step))
            with np.errstate(all="ignore"):
                # A row has one level, so one step in all the levels at once gives each one's curvature.
                information = np.maximum(np.nan_to_num((here - ahead) / step), 0) * stretch**2
                own = link + here * stretch / information
                deviations = np.nan_to_num(own - evaluate(frame[0], values), posinf=0, neginf=0)
                variance = _between_variance(deviations, information)
                shares[share_leaf(unknown)] = np.nan_to_num(1 - 1 / (1 + information * variance))
    return shares


def _between_variance(estimates: Array, information: Array) -> Array:
    """Return DerSimonian and Laird's (1986) estimate, less one and a half of its standard errors."""
    levels, total = estimates.shape[2], information.sum(2, keepdims=True)
    deviations = estimates - (information * estimates).sum(2, keepdims=True) / total
    excess = (information * deviations**2).sum(2, keepdims=True) * math.exp(-1.5 * math.sqrt(2 / levels)) - (levels - 1)
    return np.maximum(excess, 0) / (total - (information**2).sum(2, keepdims=True) / total)
