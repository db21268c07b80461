"""The joint log-density of the data and the group effects, and the derivatives that Laplace's method needs.

Each look-up of an effect becomes an unknown of its own along the rows. The curvature in the effects is then one
number a row for each pair of look-ups, which is what keeps it sparse.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement

from thetahat.algebra.axes import GATHER, SUM, AxisOp, gather, sum_over, sum_terms
from thetahat.algebra.derivative import derivative, directional, gradient
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, constant, data, leaves, logistic, ordered, substitute, symbol
from thetahat.algebra.invert import solve
from thetahat.algebra.special import HALF_LOG_TAU
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.series import Solutions, Step
from thetahat.estimators.objective import log_prior_of
from thetahat.kernel.base import hoisted
from thetahat.messages import message
from thetahat.model.structure import Structure
from thetahat.model.structure.bijectors import Bijector
from thetahat.model.structure.domains import legal
from thetahat.target.coordinates import Coordinates

USE_MCMC = message("use {method}", method="mcmc")
TANGLED = (
    "group effects cannot be integrated out where a row depends on one named level, or on earlier rows that have other "
    "levels; " + USE_MCMC
)


@dataclass(frozen=True)
class LookUp:
    """One use of a group effect: `unknown` stands for `effect[index]`, or with no index for the effect itself.

    One that is `carried` acts on the later rows of its series too.
    """

    unknown: Expr
    effect: Expr
    index: Expr | None
    carried: bool = False

    @property
    def shift(self) -> Expr:
        return data(f"shift of {self.unknown.label}", self.unknown.axis)


@dataclass(frozen=True)
class Integrand:
    """The expressions that Laplace's method evaluates, with normal `effects` standardised.

    `newton` is the joint log-density, its slope in each look-up, and its second derivative in each of `pairs`. `total`
    is the marginal one's slopes in the parameters and the look-ups, given the inverse Hessian in `weights`. `drift` is
    what the parameters' slopes gain as the mode moves by each look-up's `shift`. `natural` gives the effects
    themselves, and `stretches` their slopes in the look-ups. `fixed` defines new leaves. `standardised` gives `effects`
    from the natural values, and `standard` lists those that are standard normal.
    """

    effects: tuple[Expr, ...]
    look_ups: tuple[LookUp, ...]
    pairs: tuple[tuple[int, int], ...]
    weights: tuple[Expr, ...]
    newton: tuple[Expr, ...]
    total: tuple[Expr, ...]
    drift: tuple[Expr, ...]
    is_quadratic: bool
    natural: tuple[Expr, ...]
    stretches: tuple[tuple[int, int, Expr], ...]
    fixed: dict[Expr, Expr]
    standardised: tuple[Expr, ...]
    standard: frozenset[Expr]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class _Effects:
    """The effects' `coordinates` in terms of the parameters, and their `natural` values in terms of those."""

    coordinates: dict[Expr, Expr]
    natural: dict[Expr, Expr]
    log_density: Expr
    standard: frozenset[Expr]


def _standardised(structure: Structure) -> _Effects:
    """Give each normal effect a standard normal coordinate, which stays regular as its scale goes to zero."""
    coordinates, natural, total, standard = {}, {}, ZERO, set()
    for parameter, span in zip(structure.blocks, structure.bijectors(), strict=True):
        law, effect, z = parameter.prior, parameter.symbol, span.coordinate
        if not parameter.latent or law is None:
            continue
        if (normal := law.normalised(effect)) is not None:
            mean, sd = (expr for _, expr in law.slots())
            natural[effect], coordinates[z] = solve(normal, effect, mean + sd * z) or ZERO, (normal - mean) / sd
            total += sum_terms(z.axis, -0.5 * (z * z) - HALF_LOG_TAU + legal(law))
            standard.add(z)
        else:
            natural[effect], coordinates[z], log_slope = span.maps()
            total += log_prior_of(effect, law) + sum_terms(z.axis, log_slope)
    for _ in coordinates:
        natural = dict(zip(natural, substitute(natural.values(), natural), strict=True))
    return _Effects(coordinates, natural, total, frozenset(standard))


def _complements(ranges: tuple[Bijector, ...]) -> dict[Expr, Expr]:
    """Express 1 - r² in each correlation's coordinate: a slope on a distant column puts r within rounding of ±1."""
    correlations = [each for each in ranges if each.lower is constant(-1) and each.upper is ONE]
    return {1 - r.symbol**2: 4 * logistic(r.coordinate) * logistic(-r.coordinate) for r in correlations}


class _LookUpFinder:
    """Replaces each look-up of an effect in an expression by an unknown of its own."""

    def __init__(self, effects: tuple[Expr, ...]) -> None:
        self.effects = effects
        self.look_ups: dict[tuple[Expr, Expr | None], LookUp] = {}

    def _unknown(self, effect: Expr, index: Expr | None) -> Expr:
        fresh = symbol(f"look-up {len(self.look_ups)}", (index or effect).axis)
        return self.look_ups.setdefault((effect, index), LookUp(fresh, effect, index)).unknown

    def holding(self, roots: list[Expr]) -> set[Expr]:
        """Return the nodes that depend on a look-up."""
        found = {each.unknown for each in self.look_ups.values()}
        for expr in ordered(roots):
            if found.intersection(expr.args):
                found.add(expr)
        return found

    def _looked_up(self, source: Expr, index: Expr) -> Expr:
        """Return `source[index]`, with the index moved down to the effects."""
        holding = self.holding([source])
        parts = ordered([source], stop=lambda expr: expr not in holding or not expr.axis)
        moved = {part: gather(part, index) for part in parts if part not in holding}
        for each in [each for each in self.look_ups.values() if each.unknown in parts and each.unknown.axis]:
            moved[each.unknown] = self._unknown(each.effect, gather(each.index, index) if each.index else index)
        return substitute([source], moved)[0]

    def cut(self, roots: list[Expr]) -> list[Expr]:
        new = {effect: self._unknown(effect, None) for effect in self.effects}
        for expr in ordered(roots):
            if new.keys() & expr.args:
                args = tuple(new.get(arg, arg) for arg in expr.args)
                if isinstance(expr.op, AxisOp) and expr.op not in (GATHER, SUM) and not expr.op.within_series:
                    raise NotApplicableError(TANGLED)
                new[expr] = self._looked_up(*args) if expr.op is GATHER else expr.op.rebuild(expr, args)
        return [new.get(root, root) for root in roots]

    def used_by(self, roots: list[Expr]) -> tuple[LookUp, ...]:
        """Return the look-ups in use. Carried ones come last, so that they move in a mixed derivative."""
        used = leaves(roots, SYMBOL)
        carried = leaves([x for x in ordered(roots) if isinstance(x.op, AxisOp) and x.op.within_series], SYMBOL)
        found = [replace(each, carried=each.unknown in carried) for each in self.look_ups.values()]
        return tuple(sorted((each for each in found if each.unknown in used), key=lambda each: each.carried))


def _derivatives(joint: Expr, solutions: Solutions) -> tuple[tuple[Expr, ...], dict[tuple[int, int], Expr]]:
    """Return each row's first derivatives in the look-ups, and its second derivatives in their pairs."""
    unknowns, stand_ins = solutions.unknowns, tuple(solutions.of.values())
    direct = gradient(substitute([joint], solutions.of)[0], (*unknowns, *stand_ins))
    through = list(zip(stand_ins, direct[len(unknowns) :], strict=True))
    slopes = [
        sum((slope * solutions.slope(stand_in, unknown) for stand_in, slope in through), own)
        for unknown, own in zip(unknowns, direct, strict=False)
    ]
    pairs = combinations_with_replacement(range(len(unknowns)), 2)
    seconds = {(a, b): directional([slopes[a]], solutions.moves(unknowns[b]))[0] for a, b in pairs}
    seconds = {pair: second for pair, second in seconds.items() if second is not ZERO}
    meant = dict(zip(seconds, substitute(seconds.values(), solutions.meanings), strict=True))
    return substitute(slopes, solutions.meanings), meant


@lru_cache(maxsize=64)
def integrand_of(objective: Expr, structure: Structure, ranges: tuple[Bijector, ...], with_jacobian: bool) -> Integrand:
    """Build the integrand of an `objective` that is conditional on the effects. `ranges` are the other parameters'."""
    effects = _standardised(structure)
    coordinates, finder, forward = Coordinates(ranges, {}), _LookUpFinder(tuple(effects.coordinates)), effects.natural
    parameters = coordinates.maps.unknowns
    (joint,) = substitute([objective + effects.log_density], forward)
    exprs = substitute([joint, *forward.values()], _complements(ranges))
    joint, *natural = map(coordinates.rewrite, exprs)
    roots = finder.cut([joint + (coordinates.maps.log_jacobian if with_jacobian else ZERO), *natural])
    known = {expr: data(f"known part {i}", expr.axis) for i, expr in enumerate(hoisted(roots)) if expr.args}
    joint, *natural = substitute(roots, known)
    look_ups = finder.used_by([joint, *natural])
    unknowns = tuple(each.unknown for each in look_ups)
    solutions = Solutions(joint, unknowns)
    try:
        slopes, seconds = _derivatives(joint, solutions)
        joint = solutions.tightened(joint)
        across_axes = any(unknowns[a].axis != unknowns[b].axis for a, b in seconds)
        if across_axes or any(expr.op is SUM for expr in finder.holding([*slopes])):
            raise NotApplicableError(TANGLED)
        weights = tuple(data(f"inverse curvature {a} {b}", unknowns[a].axis) for a, b in seconds)
        trace = sum((sum_over(w.axis, w * second) for w, second in zip(weights, seconds.values(), strict=True)), ZERO)
        is_quadratic = not finder.holding([*seconds.values()]) & {*seconds.values()}
        total = gradient(joint + trace, parameters if is_quadratic else (*parameters, *unknowns))
        moved = sum((sum_over(u.unknown.axis, u.shift * g) for u, g in zip(look_ups, slopes, strict=True)), ZERO)
        drift = () if is_quadratic else gradient(moved, parameters)
    except NotImplementedError:
        raise NotApplicableError("Laplace's method needs derivatives that this model lacks; use mcmc") from None
    stretches = ((k, a, derivative(each, u)) for k, each in enumerate(natural) for a, u in enumerate(unknowns))
    return Integrand(
        finder.effects,
        look_ups,
        tuple(seconds),
        weights,
        (joint, *gradient(joint, unknowns), *seconds.values()),
        total,
        drift,
        is_quadratic,
        tuple(natural),
        tuple(each for each in stretches if each[2] is not ZERO),
        {leaf: expr for expr, leaf in known.items()},
        tuple(effects.coordinates.values()),
        effects.standard,
        solutions.steps(),
    )
