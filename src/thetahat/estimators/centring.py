"""Coordinates for group effects that keep a sampler out of their funnel.

An effect u with prior location m and scale s is written as (1 - c)·m + c·m₀ + s^(1 - c)·z, with a c for each level: 0
is the non-centred form and 1 the centred one (Papaspiliopoulos, Roberts and Sköld 2007). With c the share of the
effect's precision that comes from its own data, z hardly depends on m and s. The constant m₀ is a typical m, without
which z would have to follow s wherever m is far from zero.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, ONE, SYMBOL, ZERO, Expr, Values, data, leaves, log, ordered
from thetahat.arrays import Array
from thetahat.families.base import Family
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood
from thetahat.model.structure import Structure
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.declaration import Block
from thetahat.model.structure.domains import larger, smaller
from thetahat.starts.guess import Guess

_LOW = 0.01  # A quantile so low that a scale which may be nearly zero leaves its effects uncentred.


def _share(unknown: Expr) -> Expr:
    return data(f"centring of {unknown.label}", unknown.axis)


def _origin(unknown: Expr) -> Expr:
    return data(f"origin of {unknown.label}", unknown.axis)


@lru_cache(maxsize=256)
def pooled_blocks(structure: Structure) -> tuple[Block, ...]:
    """Return the group effects, and any other parameters whose scale is one that the data meet only through them."""
    direct = leaves(structure.arguments, SYMBOL)
    scales = {x: leaves([x.prior.in_role("scale", ZERO)], SYMBOL) for x in structure.blocks if x.prior and not x.latent}
    shrunk = [x for x, own in scales.items() if {*own} - {*direct}]
    # The funnel of one or two is no bar to the samplers that start from a mode.
    has_funnel = structure.effects or len(shrunk) > 2 or any(x.symbol.axis for x in shrunk)
    return tuple(x for x in structure.blocks if x.latent or (has_funnel and x in shrunk))


@lru_cache(maxsize=256)
def effect_scales(structure: Structure) -> tuple[Expr, ...]:
    """Return the parameters that set how far the effects differ."""
    pooled = pooled_blocks(structure)
    scales = [each.prior.in_role("scale", ZERO) for each in pooled if each.prior]
    found = leaves([*scales, *(role.multiplier for role in structure.roles.values())], SYMBOL)
    return tuple(each for each in found if all(each is not x.symbol for x in pooled))


def _location_and_scale(parameter: Block, span: Bijector, structure: Structure) -> tuple[Expr, Expr] | None:
    """Return an effect's prior location and scale on its link: the log if it is positive, the logit for a share."""
    law = parameter.prior
    if parameter not in pooled_blocks(structure) or not isinstance(law, Family):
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


def _multiplier(structure: Structure, span: Bijector) -> Expr:
    role = structure.roles.get(span.symbol)
    return role.multiplier if role and span.lower is MINUS_INFINITY else ONE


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
        if frame := _location_and_scale(parameter, span, structure):
            share, (location, scale) = _share(span.symbol), frame
            log_stretch = (1 - share) * log(scale) - share * log(_multiplier(structure, span))
            shift = (1 - share) * location + share * _origin(span.symbol) if location.varying else location
            found.append(replace(span, shift=shift, log_stretch=log_stretch))
        else:
            found.append(_following(parameter, span, found))
    return tuple(found)


def _frames(structure: Structure, ranges: tuple[Bijector, ...]) -> Iterator[tuple[Bijector, Expr, Expr]]:
    for parameter, span in zip(structure.blocks, ranges, strict=True):
        if frame := _location_and_scale(parameter, span, structure):
            yield span, *frame


def _own_fit(model: Model, likelihood: Likelihood, span: Bijector, guess: Guess, values: Values) -> tuple[Array, Array]:
    """Return each level's estimate from its own data, on its link, and the information in those data."""
    unknown = span.symbol
    link, stretch = (evaluate(of(span, unknown), values) for of in (_link, _slope))
    (slope,), effect = gradient(likelihood.expr, (unknown,)), values[unknown]
    step = 1e-3 * (stretch if span.lower is ZERO else guess.spread[:, None, model.slices[unknown]])
    # A row has one level, so one step in all the levels at once gives each one's curvature. Coefficients take turns.
    if unknown in (x.symbol for x in model.structure.effects if x not in model.structure.bases) or not unknown.axis:
        here, ahead = (evaluate(slope, {**values, unknown: x}) for x in (effect, effect + step))
    else:
        here, each = (evaluate(slope, {**values, unknown: effect + x}) for x in (0, step * np.eye(effect.shape[2])))
        ahead = np.broadcast_to(each, (*each.shape[:-2], *(effect.shape[2],) * 2)).diagonal(0, -2, -1)[..., None, :]
    information = np.maximum(np.nan_to_num((here - ahead) / step), 0) * stretch**2
    return link + here * stretch / information, information


@np.errstate(all="ignore")
def data_shares(model: Model, likelihood: Likelihood, ranges: tuple[Bijector, ...], guess: Guess) -> dict[Expr, Array]:
    """Return each level's c, at a low estimate of how much the levels differ: too much centring is the worse fault."""
    shares = {}
    for span, location, _ in _frames(model.structure, ranges):
        values = {**likelihood.values, **model.at(guess.starts[:, :1])}
        own, information = _own_fit(model, likelihood, span, guess, values)
        origin = shares[_origin(span.symbol)] = evaluate(location, values) + np.zeros(own.shape)
        variance = _between_variance(np.nan_to_num(own - origin, posinf=0, neginf=0), information)
        shares[_share(span.symbol)] = np.nan_to_num(1 - 1 / (1 + information * variance))
    return shares


def _widening(structure: Structure, span: Bijector, location: Expr, scale: Expr, values: Values) -> Array:
    """Return how many scales wide a normal is that pulls each level as hard as its prior. A heavy tail barely pulls."""
    law, x = structure.blocks[structure.symbols.index(span.symbol)].prior, span.symbol
    if law is None or span.lower is not MINUS_INFINITY or law.normalised(x):
        return np.ones(1)
    nearer = 0.99
    fall = law.log_density(location + nearer * (x - location)) - law.log_density(x)
    variance = evaluate((1 - nearer**2) / 2 * ((x - location) / scale) ** 2 / fall, values)
    return np.asarray(np.sqrt(np.where(np.isfinite(variance) & (variance > 1), variance, 1)))


@np.errstate(all="ignore")
def shares_at(
    model: Model, likelihood: Likelihood, ranges: tuple[Bijector, ...], guess: Guess, by: Array | float
) -> dict[Expr, Array]:
    """Return each level's c for the region of some draws of one series, at a low value of its scale; or `by` itself."""
    middle = guess.starts[:, :1] if isinstance(by, float) else np.median(by, 0)[None, None]
    shares, values = dict[Expr, Array](), {**likelihood.values, **model.at(middle)}
    for span, location, scale in _frames(model.structure, ranges):
        share = np.zeros((1, 1, model.width(span.symbol))) + (by if isinstance(by, float) else 0)
        if not isinstance(by, float):
            multiplier = _multiplier(model.structure, span)
            scales = np.abs(evaluate(scale * multiplier, model.at(by[None]))) + np.zeros((1, len(by), 1))
            low = np.sort(scales, 1)[:, [int(_LOW * len(by))]] / evaluate(multiplier, values)
            low = low * _widening(model.structure, span, location, scale, values)
            share += np.nan_to_num(1 - 1 / (1 + _own_fit(model, likelihood, span, guess, values)[1] * low**2))
        shares |= {_share(span.symbol): share, _origin(span.symbol): evaluate(location, values) + 0 * share}
    return shares


def _between_variance(estimates: Array, information: Array) -> Array:
    """Return DerSimonian and Laird's (1986) estimate, less one and a half of its standard errors."""
    levels, total = estimates.shape[2], information.sum(2, keepdims=True)
    deviations = estimates - (information * estimates).sum(2, keepdims=True) / total
    excess = (information * deviations**2).sum(2, keepdims=True) * math.exp(-1.5 * math.sqrt(2 / levels)) - (levels - 1)
    return np.maximum(excess, 0) / (total - (information**2).sum(2, keepdims=True) / total)
