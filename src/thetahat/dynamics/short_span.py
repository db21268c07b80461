"""The transition density of any diffusion over a short span, as a series in that span."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import ZERO, Expr, as_expr, exp, log, sqrt, substitute, symbol, where
from thetahat.algebra.functions import expm1, guard, polynomial, tanh
from thetahat.algebra.special import HALF_LOG_TAU
from thetahat.algebra.templates import outer_parts, reaching
from thetahat.arrays import Array

LEVEL = symbol("the level")
START, END, SPAN = symbol("the first level"), symbol("the last level"), symbol("the span")
# Gauss-Legendre nodes along a hop, which are exact for polynomials of degree 9.
_NODES = 5


def at_level(expr: Expr, level: Expr) -> Expr:
    return substitute([expr], {LEVEL: level})[0]


def vanishes(expr: Expr) -> bool:
    """Whether it is zero at level zero, whatever else it holds."""
    parts = outer_parts([expr], reaching([expr], lambda part: part is LEVEL))
    others = {part: as_expr(0.7 + 0.01 * k) for k, part in enumerate(parts)}
    return substitute([expr], others | {LEVEL: ZERO})[0] is ZERO


@lru_cache(maxsize=64)
def short_log_density(drift: Expr, diffusion: Expr) -> Expr:
    """In y = ∫dx/diffusion the noise is constant, and the density is a Brownian one times exp(∫ its drift dy) times
    E exp(∫ potential dt) along a Brownian bridge (Dacunha-Castelle and Florens-Zmirou 1986).

    That mean has a closed form where the potential is quadratic, as it is for the Ornstein-Uhlenbeck process. The
    potential's third and fourth derivatives add a last term, so the whole agrees with Aït-Sahalia's (2002) series to
    the cube of the span, and holds for longer ones. Quadrature replaces his integrals, so any formulas will do.
    """

    def along(expr: Expr) -> Expr:
        return diffusion * derivative(expr, LEVEL)

    velocity = drift / diffusion - derivative(diffusion, LEVEL) / 2
    potential = -(velocity * velocity + along(velocity)) / 2
    slope = along(potential)
    second = along(slope)

    legendre = np.polynomial.legendre
    roots, weights = legendre.leggauss(_NODES)
    to_series = np.linalg.inv(legendre.legvander(roots, _NODES - 1))
    running = legendre.legval(roots, legendre.legint(to_series, lbnd=-1)).T
    # A process that stays positive is integrated in log x, where powers are smooth.
    in_logs = vanishes(diffusion)
    reach = log(END / START) if in_logs else END - START
    levels = [START * exp(reach * share) if in_logs else START + reach * share for share in ((roots + 1) / 2).tolist()]
    stretches = [(x if in_logs else 1) / at_level(diffusion, x) for x in levels]

    def total(coefficients: Array, terms: list[Expr]) -> Expr:
        return sum((c * term for c, term in zip(coefficients.tolist(), terms, strict=True)), ZERO)

    length = total(weights, stretches)
    shares = [total(row, stretches) / length for row in running]

    def mean(terms: list[Expr]) -> Expr:
        return total(weights, [stretch * term for stretch, term in zip(stretches, terms, strict=True)]) / length

    distance = reach * length / 2
    brownian = -distance * distance / (2 * SPAN) - (log(SPAN) / 2 + HALF_LOG_TAU) - log(at_level(diffusion, END))
    straight = distance * mean([at_level(velocity, x) for x in levels]) + SPAN * mean(
        [at_level(potential, x) for x in levels]
    )
    # The bridge strays most in the middle.
    pull, curvature = (
        mean([6 * u * (1 - u) * at_level(e, x) for u, x in zip(shares, levels, strict=True)]) for e in (slope, second)
    )
    harmonic, damping = _harmonic(pull, curvature, distance)
    third, fourth = (at_level(each, levels[_NODES // 2]) for each in (along(second), along(along(second))))
    last = (fourth / 240 + pull * third * SPAN / 120) * SPAN**3 * damping**2
    # Capped, so that it cannot draw a search to where the series does not hold.
    return brownian + straight + harmonic + tanh(last)


def _harmonic(pull: Expr, curvature: Expr, distance: Expr) -> tuple[Expr, Expr]:
    """What the bridge's straying adds in a quadratic potential, and the share of it that the curvature leaves.

    With z² = -curvature·span², one term is log(z/sinh z)/2, and the others have tanh(z/2) as a continued fraction.
    """
    square = -curvature * SPAN**2
    z, quarter = sqrt(square), square / 4
    small = polynomial(square, [0, -1 / 12, 1 / 360, -1 / 5670, 1 / 75600])
    # A potential that curves upwards has no finite mean beyond z² = -π², and the series fails well before that.
    narrowing = guard(square > -4) + where(square < 0.01, small, -(z + log(-expm1(-2 * z) / (2 * z))) / 2)
    fifth = 5 + quarter / (7 + quarter / (9 + quarter / (11 + quarter / 13)))
    third = 3 + quarter / fifth
    damping = 3 / (third + quarter)
    return narrowing + (
        pull * pull * damping / 24 + (curvature * distance) ** 2 / (96 * third * fifth)
    ) * SPAN**3, damping
