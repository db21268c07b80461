"""The joint log-density of the data and the group effects, and the derivatives that Laplace's method needs.

Each look-up of an effect becomes an unknown of its own along the rows. The curvature in the effects is then one
number a row for each pair of look-ups, which is what keeps it sparse.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement

from thetahat.algebra.axes import GATHER, MATVEC, SUM, AxisOp, gather
from thetahat.algebra.derivative import derivative, directional, gradient
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, constant, data, leaves, logistic, ordered, substitute, symbol
from thetahat.errors import NotApplicableError
from thetahat.estimators.laplace.joint import Joint
from thetahat.estimators.laplace.series import Solutions, Step
from thetahat.kernel.base import hoisted
from thetahat.messages import message
from thetahat.model.structure import Structure
from thetahat.model.structure.bijectors import Bijector
from thetahat.target.coordinates import Coordinates

USE_MCMC = message("use {method}", method="mcmc")
NO_DERIVATIVES = "Laplace's method needs derivatives that this model lacks; use mcmc"
TANGLED = (
    "group effects cannot be integrated out where a row depends on one named level, or on earlier rows that have other "
    "levels; " + USE_MCMC
)


@dataclass(frozen=True)
class LookUp:
    """One use of an effect: `unknown` stands for `effect[index]`, or with no index for the effect itself.

    For a `product`, the index is a design matrix. One that is `carried` acts on the later rows of its series too.
    """

    unknown: Expr
    effect: Expr
    index: Expr | None
    product: bool = False
    carried: bool = False


@dataclass(frozen=True, eq=False)
class Integrand:
    """The expressions that Laplace's method evaluates. Its `effects` are the unknowns of a `Joint`; some are `flat`.

    The `joint` log-density has `slopes` in the look-ups, and `seconds`, its second derivatives, in
    each of `pairs`. The `rough_slopes` are those of which these are the derivatives, which differ only through a
    solver. `natural` gives the model's own blocks, and `stretches` their slopes in the look-ups. `fixed` defines new
    leaves. `standardised` gives `effects` from the natural values, and `standard` lists those that are standard normal.
    `dense` has the covariance of some multipliers, whose term the joint log-density leaves out. It also leaves out
    the processes in `large`, which has the shapes of their kernels.
    """

    effects: tuple[Expr, ...]
    flat: frozenset[Expr]
    multipliers: dict[Expr, Expr]
    dense: dict[Expr, Expr]
    large: dict[Expr, tuple[Expr, ...]]
    look_ups: tuple[LookUp, ...]
    pairs: tuple[tuple[int, int], ...]
    joint: Expr
    slopes: tuple[Expr, ...]
    seconds: tuple[Expr, ...]
    rough_slopes: tuple[Expr, ...]
    is_quadratic: bool
    natural: dict[Expr, Expr]
    stretches: tuple[tuple[Expr, int, Expr], ...]
    fixed: dict[Expr, Expr]
    standardised: dict[Expr, Expr]
    standard: frozenset[Expr]
    steps: tuple[Step, ...]

    @property
    def newton(self) -> tuple[Expr, ...]:
        return self.joint, *self.slopes, *self.seconds

    @property
    def coefficients(self) -> list[Expr]:
        """The model's own blocks that are flat."""
        return list(self.natural)[len(self.natural) - len(self.flat) :]


def _complements(ranges: tuple[Bijector, ...]) -> dict[Expr, Expr]:
    """Express 1 - r² in each correlation's coordinate: a slope on a distant column puts r within rounding of ±1."""
    correlations = [each for each in ranges if each.lower is constant(-1) and each.upper is ONE]
    return {1 - r.symbol**2: 4 * logistic(r.coordinate) * logistic(-r.coordinate) for r in correlations}


class _LookUpFinder:
    """Replaces each look-up of an effect in an expression by an unknown of its own."""

    def __init__(self, effects: tuple[Expr, ...]) -> None:
        self.look_ups: dict[tuple[Expr, Expr | None, str], LookUp] = {}
        self._wholes = {self._unknown(effect, None, effect.axis): effect for effect in effects}

    def _unknown(self, effect: Expr, index: Expr | None, axis: str, product: bool = False) -> Expr:
        fresh = symbol(f"look-up {len(self.look_ups)}", axis)
        return self.look_ups.setdefault((effect, index, axis), LookUp(fresh, effect, index, product)).unknown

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
            own = gather(each.index, index) if each.index else index if each.effect.axis else None
            moved[each.unknown] = self._unknown(each.effect, own, index.axis, each.product)
        return substitute([source], moved)[0]

    def _along(self, scalar: Expr, axis: str) -> Expr:
        """Return a scalar with its flat coefficients along an axis, where they meet the other look-ups."""
        inside = set(ordered([scalar], stop=lambda expr: bool(expr.axis)))
        own = [each for each in self.look_ups.values() if not each.unknown.axis and not each.effect.axis]
        moved = {each.unknown: self._unknown(each.effect, None, axis) for each in own if each.unknown in inside}
        return substitute([scalar], moved)[0] if moved else scalar

    def _rebuilt(self, expr: Expr, args: tuple[Expr, ...]) -> Expr:
        if expr.op is GATHER:
            return self._looked_up(*args)
        if expr.op is MATVEC and args[0] in self._wholes:
            return self._unknown(self._wholes[args[0]], args[1], expr.axis, product=True)
        if isinstance(expr.op, AxisOp) and expr.op is not SUM and not expr.op.within_series:
            raise NotApplicableError(TANGLED)
        return expr.op.rebuild(expr, tuple(x if x.axis or not expr.axis else self._along(x, expr.axis) for x in args))

    def cut(self, roots: list[Expr]) -> list[Expr]:
        new = {effect: unknown for unknown, effect in self._wholes.items()}
        for expr in ordered(roots):
            if new.keys() & expr.args:
                new[expr] = self._rebuilt(expr, tuple(new.get(arg, arg) for arg in expr.args))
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
def integrand_of(
    objective: Expr,
    structure: Structure,
    ranges: tuple[Bijector, ...],
    with_jacobian: bool,
    flat: tuple[Expr, ...],
    large: tuple[Expr, ...],
) -> Integrand:
    """Build the integrand of an `objective` that is conditional on the effects and on the `flat` coefficients.

    `ranges` are those of the other parameters.
    """
    effects = Joint.of(structure, flat, large)
    coordinates, finder, forward = Coordinates(ranges, {}), _LookUpFinder(tuple(effects.unknowns)), effects.natural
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
        if across_axes or any(x.carried and x.product for x in look_ups):
            raise NotApplicableError(TANGLED)
        if any(expr.op is SUM for expr in finder.holding([*slopes])):
            raise NotApplicableError(TANGLED)
        exact = gradient(joint, unknowns)
    except NotImplementedError:
        raise NotApplicableError(NO_DERIVATIVES) from None
    blocks = dict(zip(forward, natural, strict=True))
    stretches = ((block, a, derivative(each, u)) for block, each in blocks.items() for a, u in enumerate(unknowns))
    return Integrand(
        tuple(effects.unknowns),
        frozenset(effects.unknowns[len(effects.unknowns) - len(flat) :]),
        effects.multipliers,
        {each: coordinates.rewrite(x) for each, x in effects.dense.items()},
        {each: tuple(map(coordinates.rewrite, x)) for each, x in effects.large.items()},
        look_ups,
        tuple(seconds),
        joint,
        exact,
        tuple(seconds.values()),
        slopes,
        not finder.holding([*seconds.values()]) & {*seconds.values()},
        blocks,
        tuple(each for each in stretches if each[2] is not ZERO),
        {leaf: expr for expr, leaf in known.items()},
        effects.coordinates,
        frozenset(effects.standard),
        solutions.steps(),
    )
