"""The law of a diffusion after a span of time: exact where that is known, and otherwise to any accuracy."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import (
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    absolute,
    as_expr,
    data,
    exp,
    log,
    maximum,
    minimum,
    ordered,
    power,
    sqrt,
    substitute,
    where,
)
from thetahat.algebra.functions import expm1_over, guard
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.arrays import Array
from thetahat.dynamics.bessel import log_scaled_bessel
from thetahat.dynamics.bridge import bridged_log_density
from thetahat.dynamics.recursion import has_neighbour, neighbour, past, recur, rows_beside
from thetahat.dynamics.short_span import END, LEVEL, SPAN, START, at_level, vanishes
from thetahat.dynamics.templates import slot
from thetahat.families.base import Argument, Evaluator, Law
from thetahat.families.normal import Lognormal, Normal
from thetahat.families.sample import Sample

# A simulated span has at most this many stages of this many steps each, and the paths in memory are limited.
_SUBSTEPS, _MOST_STAGES, _MOST_PATHS = 32, 256, 2**14
# The last term of a moment's series may be this share of the spread.
_ROUGH = 0.02
_SHOCKS = data("shocks", "substeps")


def transition(drift: Expr, diffusion: Expr, start: Expr, span: Expr) -> Law:
    """Exact for the Ornstein-Uhlenbeck process (Brownian motion too), geometric Brownian motion and the square root."""
    pull, spread = derivative(drift, LEVEL), derivative(diffusion, LEVEL)
    if LEVEL not in ordered([pull, spread]):
        if spread is ZERO:
            return Normal(
                start + at_level(drift, start) * expm1_over(span, pull), diffusion * sqrt(expm1_over(span, 2 * pull))
            )
        if vanishes(drift) and vanishes(diffusion):
            return Lognormal(log(start) + (pull - spread * spread / 2) * span, spread * sqrt(span))
    (unrooted,) = substitute([diffusion], {sqrt(LEVEL): END})
    is_root = {LEVEL, END}.isdisjoint(ordered([pull, derivative(unrooted, END)])) and LEVEL not in ordered([unrooted])
    is_root = is_root and vanishes(diffusion)
    # A power's derivative guards against a zero base, which would swell those of high order.
    powers = [each for each in ordered([drift, diffusion]) if each.op is power and each.args[0] is LEVEL]
    drift, diffusion = substitute([drift, diffusion], {each: exp(each.args[1] * log(LEVEL)) for each in powers})
    inputs = outer_parts([drift, diffusion], reaching([drift, diffusion], lambda part: part is LEVEL))
    kind = SquareRoot if is_root else Diffusion
    return kind(*substitute([drift, diffusion], {x: slot(k) for k, x in enumerate(inputs)}), start, span, *inputs)


def _generated(expr: Expr, drift: Expr, diffusion: Expr) -> Expr:
    """The rate at which the mean of a function of the level changes."""
    slope = derivative(expr, LEVEL)
    return drift * slope + diffusion * diffusion / 2 * derivative(slope, LEVEL)


@lru_cache(maxsize=64)
def _path(drift: Expr, diffusion: Expr) -> Expr:
    """The simplified Taylor scheme of weak order 2 (Kloeden and Platen 1992), along the substeps."""
    h, spread = SPAN / _SUBSTEPS, derivative(diffusion, LEVEL)
    shock = _SHOCKS * sqrt(h)
    mixed = derivative(drift, LEVEL) * diffusion + _generated(diffusion, drift, diffusion)
    step = LEVEL + drift * h + diffusion * shock + diffusion * spread * (shock * shock - h) / 2
    step += (mixed * shock + _generated(drift, drift, diffusion) * h) * h / 2
    before = where(has_neighbour(1, _SHOCKS.axis), past(0, 1), START)
    return recur([at_level(absolute(step) if vanishes(diffusion) else step, before)], [(0, 1)], _SHOCKS.axis)[0]


@lru_cache(maxsize=64)
def _longest_stage(drift: Expr, diffusion: Expr) -> Expr:
    """A few times as long as the process takes to feel a change in its drift or its noise."""
    pull, spread = derivative(drift, LEVEL), derivative(diffusion, LEVEL)
    second = derivative(pull, LEVEL)
    pace = absolute(pull) + spread * spread + sqrt(absolute(second * drift)) + absolute(second * diffusion) ** (2 / 3)
    return at_level(3 / pace, START)


class Diffusion(Law):
    """`drift` and `diffusion` are templates in `LEVEL` and the `inputs`. Its arguments are those of one Euler step."""

    name = "diffusion"
    cost = 100

    def __init__(self, drift: Expr, diffusion: Expr, start: Expr, span: Expr, *inputs: Expr) -> None:
        self.drift, self.diffusion, self.given = drift, diffusion, (start, span, *inputs)
        self._placeholders = (START, SPAN, *map(slot, range(len(inputs))))

    def _filled(self, *templates: Expr) -> tuple[Expr, ...]:
        meanings = dict(zip(self._placeholders, self.given, strict=True))
        return substitute(templates, meanings | {LEVEL: self.given[0]})

    def parts(self) -> tuple[Hashable, ...]:
        return self.drift, self.diffusion, *self.given

    def slots(self) -> list[tuple[Argument, Expr]]:
        return Normal(*self._filled(LEVEL + self.drift * SPAN, self.diffusion * sqrt(SPAN))).slots()

    def mapped(self, change: Callable[[Expr], Expr]) -> Diffusion:
        return type(self)(self.drift, self.diffusion, *map(change, self.given))

    def guess(self, sample: Sample) -> list[Array]:
        return Normal(0, 1).guess(sample)

    def support(self) -> tuple[Expr, Expr]:
        return ZERO if vanishes(self.diffusion) else MINUS_INFINITY, INFINITY

    def log_density(self, x: Expr) -> Expr:
        return bridged_log_density(self.drift, self.diffusion, x, *self.given)

    def bulk(self) -> tuple[Expr, Expr] | None:
        shift, reach = self.drift * SPAN, 7 * absolute(self.diffusion) * sqrt(SPAN)
        ends = [minimum(shift, 0) - reach, maximum(shift, 0) + reach]
        # Noise that vanishes at zero spreads the logarithm of the level, and not the level itself.
        lower, upper = self._filled(*(LEVEL * exp(x / LEVEL) if vanishes(self.diffusion) else LEVEL + x for x in ends))
        return lower, upper

    def moments(self) -> tuple[Expr, ...]:
        """By a Taylor series in the span, and NaN where that is too long for it."""

        def after_span(expr: Expr) -> tuple[Expr, Expr]:
            total, term = expr, expr
            for k in range(1, 5):
                term = _generated(term, self.drift, self.diffusion) * (SPAN / k)
                total += term
            return total, absolute(term)

        (shift, last), (square, last_of_square) = after_span(LEVEL - START), after_span((LEVEL - START) ** 2)
        euler = self.diffusion * self.diffusion * SPAN
        mean = where(last * last < _ROUGH**2 * euler, START + shift, math.nan)
        return self._filled(mean, where(last_of_square < 5 * _ROUGH * euler, square - shift * shift, math.nan))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        given = list(map(value, self.given))
        shape = np.broadcast_shapes(size, *map(np.shape, given))
        found, step = np.empty(shape), max(_MOST_PATHS // math.prod(shape[:-1]), 1)
        for first in range(0, shape[-1], step):
            some = [np.broadcast_to(x, shape)[..., first : first + step] for x in given]
            found[..., first : first + step] = self._ends(rng, (*size[:-1], some[0].shape[-1]), some)
        return found

    def _ends(self, rng: np.random.Generator, size: tuple[int, ...], given: list[Array]) -> Array:
        """A long span goes in stages, each short for the pace of the process where it has got to."""
        shape = given[0].shape
        substeps, axis = np.arange(_SUBSTEPS)[None, None], _SHOCKS.axis
        values = {each: x.reshape(-1, 1, 1) for each, x in zip(self._placeholders, given, strict=True)}
        values |= {rows_beside(1, axis): substeps, neighbour(1, axis): np.maximum(substeps - 1, 0)}
        left, shortest = values[SPAN], values[SPAN] / _MOST_STAGES
        while (left > 0).any():
            longest = evaluate(_longest_stage(self.drift, self.diffusion), values)
            values[SPAN] = np.minimum(left, np.maximum(np.nan_to_num(longest, nan=np.inf), shortest))
            shocks = rng.standard_normal((*size, _SUBSTEPS))
            values[_SHOCKS] = np.broadcast_to(shocks, (*shape, _SUBSTEPS)).reshape(-1, 1, _SUBSTEPS)
            ends = evaluate(_path(self.drift, self.diffusion), values)[..., -1:]
            values[START], left = np.where(left > 0, ends, values[START]), left - values[SPAN]
        return values[START].reshape(shape)


@lru_cache(maxsize=64)
def _linearised(drift: Expr, diffusion: Expr) -> Expr:
    """Local linearisation (Shoji and Ozaki 1998), on a scale where the noise is steady around the start."""
    start, end, jacobian = START, END, ZERO
    if vanishes(diffusion):
        diffusion, drift = (at_level(each / LEVEL, exp(LEVEL)) for each in (diffusion, drift))
        drift, start, end, jacobian = drift - diffusion * diffusion / 2, log(START), log(END), -log(END)
    bend = at_level(derivative(diffusion, LEVEL) / diffusion, start)
    rate = drift - bend * diffusion * diffusion / 2
    pull = derivative(rate, LEVEL) - bend * rate
    rate, pull, turn, noise = (at_level(each, start) for each in (rate, pull, derivative(pull, LEVEL), diffusion))
    mean = rate * expm1_over(SPAN, pull) + turn * (noise * SPAN) ** 2 / 4
    step = Normal(mean, absolute(noise) * sqrt(expm1_over(SPAN, 2 * pull)))
    return step.log_density(expm1_over(end - start, -bend)) - bend * (end - start) + jacobian


class ShortSpan(Diffusion):
    """With a density that holds for a short span, and is simple enough for its third derivatives in both ends."""

    cost = 30

    @property
    def noise_power(self) -> Expr | None:
        """The g of a noise that grows as x^g, if that is the same in every row."""
        power = LEVEL * derivative(self.diffusion, LEVEL) / self.diffusion
        inputs = {each: as_expr(0.7 + 0.01 * k) for k, each in enumerate(self._placeholders)}
        low, high = (evaluate(substitute([power], inputs | {LEVEL: as_expr(x)})[0], {}).item() for x in (0.3, 1.7))
        if not (vanishes(self.diffusion) and math.isclose(low, high)):
            return None
        (own,) = self._filled(at_level(power, ONE))
        return as_expr(round(low, 12)) if round(2 * low, 12) % 1 == 0 else None if own.axis else own

    def log_density(self, x: Expr) -> Expr:
        return substitute(self._filled(_linearised(self.drift, self.diffusion)), {END: x})[0]


class SquareRoot(Diffusion):
    """A linear drift, and noise that grows as the root of the level: a scaled noncentral chi-square (Feller 1951)."""

    def _chi_square(self) -> tuple[Expr, ...]:
        """Its scale, its degrees of freedom and its noncentrality."""
        pull, variance = derivative(self.drift, LEVEL), at_level(self.diffusion, ONE) ** 2
        scale = variance * expm1_over(SPAN, pull) / 4
        return self._filled(scale, 4 * at_level(self.drift, ZERO) / variance, START * exp(pull * SPAN) / scale)

    def log_density(self, x: Expr) -> Expr:
        scale, df, centre = self._chi_square()
        y, order = x / scale, df / 2 - 1
        bulk = order / 2 * log(y / centre) - (sqrt(y) - sqrt(centre)) ** 2 / 2 - log(2 * scale)
        return bulk + log_scaled_bessel(order, sqrt(y * centre)) + guard(df > 0)

    def bulk(self) -> None:
        return None

    def moments(self) -> tuple[Expr, ...]:
        scale, df, centre = self._chi_square()
        return scale * (df + centre), 2 * scale * scale * (df + 2 * centre)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        scale, df, centre = map(value, self._chi_square())
        df = np.where(df > 0, df, np.nan)
        return scale * rng.noncentral_chisquare(df, centre, np.broadcast_shapes(size, df.shape, centre.shape))
