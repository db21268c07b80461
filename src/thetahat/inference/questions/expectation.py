"""The mean of a function under a distribution, for many sets of arguments at once.

Gauss-Legendre panels lie along a variable that is linear near the median and logarithmic in the tails, and in the
distance to a finite end of the support. Every non-smooth point of the function is made the edge of a panel, and panels
shrink geometrically towards a possible pole. Beyond the last panel, and right beside a pole, the integrand is taken to
follow a power. The mean is infinite if that power has no integral, or the integrand rises again near the end of
floating point. The rule is the same for nearby arguments, so differences of the result are smooth.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra import expr as ops
from thetahat.algebra.derivative import derivative
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import CONSTANT, DATA, SYMBOL, ZERO, Expr, Values, leaves, ordered, substitute
from thetahat.algebra.functions import cos, tan
from thetahat.arrays import Array, distinct_of
from thetahat.families import support
from thetahat.families.base import Family, Law
from thetahat.families.mixtures import Mixture
from thetahat.families.survival import Cure, Eventual
from thetahat.families.wrappers import Truncated, ZeroInflated, limits_of
from thetahat.inference.questions.concrete import Concrete, X
from thetahat.inference.questions.magnitude import outgrows_powers, sign_and_log

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_OUTWARD = np.array([0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4.25, 5.25, 6.5, 8.5, 12, 18, 28, 45, 75, 120])
_EDGES = np.concatenate([-_OUTWARD[::-1], [0], _OUTWARD])
# The last panel ends e^115 = 1e50 times further out than the bulk, where low powers of x do not yet overflow.
_REACH = 115.0
_LOG_TINY = -745.0  # The log of the smallest double.
_TERMS = 64 * 2 ** np.arange(6)  # Beyond about 4,000 terms the probabilities are smooth enough to integrate.
_SETS = 128  # Sets of arguments at once, which bounds memory.
_REMOTE = np.array([1e250, 1e300])  # Near the largest double.
# A fit at a limit stops with an argument such as df beyond this. The tail that is left is no part of the answer.
_AT_LIMIT = 1e4
# The panels beside a pole end at these multiples of a gap. Ten nodes integrate a power over a ratio of 4 to 1e-9.
_GRADES = np.outer([-1, 1], 4.0 ** np.arange(10)).ravel()
# Within the gap a power is exact to about this share. It is also kept 1e5 roundings of x wide, so that the power is
# known to 1e-5, and one within `_LEAST_DECAY` of 1/x is taken for that.
_GAP, _LEAST_DECAY = 1e-6, 1e-4
# Counts that lack only so many of their first values have the whole mean less those, unless that cancels to this share.
_FEW_CUT, _LEAST_LEFT = 20, 1e-3
_COMPARISONS = (ops.minimum, ops.maximum, ops.less, ops.less_equal, ops.equal)
_VARIABLE = ops.symbol("variable of integration")


def _divisor(expr: Expr) -> Expr | None:
    """Return the expression at whose zeros this operation may be infinite, if there is one."""
    op, args = expr.op, expr.args
    if op is ops.power:
        return None if args[1].op is CONSTANT and args[1].label >= 0 else args[0]
    if op is ops.log1p:
        return 1 + args[0]
    return cos(args[0]) if op is tan else args[-1] if op in (ops.divide, ops.log) else None


@lru_cache(maxsize=256)
def _margins(integrand: Expr) -> dict[Expr, bool]:
    """Return functions of X that change sign where the integrand is not smooth, and whether that may be a pole."""
    found: dict[Expr, bool] = {}
    for expr in ordered([integrand]):
        if expr.op is ops.absolute or expr.op in _COMPARISONS:
            found.setdefault(expr.args[0] if expr.op is ops.absolute else expr.args[0] - expr.args[1], False)
        elif (divisor := _divisor(expr)) is not None:
            # A divisor that only touches zero has a turning point there.
            slope = derivative(substitute([divisor], {X: _VARIABLE})[0], _VARIABLE)
            found |= {substitute([slope], {_VARIABLE: X})[0]: True, divisor: True}
    return {margin: is_pole for margin, is_pole in found.items() if X in leaves([margin], DATA)}


@lru_cache(maxsize=256)
def _lifted(integrand: Expr) -> tuple[Expr, dict[Expr, Expr]]:
    """The integrand with a plain leaf for each part that is free of X, and the leaf of each such part."""
    free = [
        expr
        for expr in ordered([integrand], stop=lambda expr: X not in leaves([expr], DATA))
        if X not in (used := leaves([expr], DATA)) and (used or leaves([expr], SYMBOL))
    ]
    parts = {expr: ops.data(f"part {i} of the integrand") for i, expr in enumerate(free)}
    return substitute([integrand], parts)[0], parts


class _Scale:
    """The map from the panels' variable to x. Its arrays have one row for each set of arguments."""

    def __init__(self, concrete: Concrete, lower: Array, upper: Array, quartiles: Array) -> None:
        middle, width = quartiles[:, 1:2], quartiles[:, 2:] - quartiles[:, :1]
        self.middle, self.lower, self.upper = middle, lower, upper
        # An end that is far from the bulk is no different from an infinite one, and its logarithm would cancel.
        self.has_lower, self.has_upper = middle - lower < 1e4 * width, upper - middle < 1e4 * width
        self.bounded = self.has_lower | self.has_upper
        y = self._straighten(quartiles)
        self.centre, self.unit = y[:, 1:2], (y[:, 2:] - y[:, :1]) / 2
        far = np.where(self.bounded, np.clip(30 * self.unit, _REACH, 300), self.unit * np.exp(_REACH))
        # Closer to an end than this, the distance to it is mostly rounding.
        first = np.where(self.has_lower, self._straighten(lower + 1e-9 * np.abs(lower)), -np.inf)
        last = np.where(self.has_upper, self._straighten(upper - 1e-9 * np.abs(upper)), np.inf)
        self.first = np.arcsinh(np.fmin(np.fmax(first - self.centre, -far), 0) / self.unit)
        self.last = np.arcsinh(np.fmax(np.fmin(last - self.centre, far), 0) / self.unit)
        self.typical = self.position(concrete.evaluate([concrete.law.typical()])[0] + 0 * middle)

    def _straighten(self, x: Array) -> Array:
        below = np.where(self.has_lower, np.log(x - self.lower), 0)
        return np.where(self.bounded, below - np.where(self.has_upper, np.log(self.upper - x), 0), x)

    def position(self, x: Array) -> Array:
        return np.nan_to_num(np.arcsinh((self._straighten(x) - self.centre) / self.unit)).clip(self.first, self.last)

    def at(self, u: Array) -> tuple[Array, Array]:
        """Return x at these positions, and its slope in the straightened variable."""
        y = self.centre + self.unit * np.sinh(u)
        if not self.bounded.any():
            return y, np.ones_like(y)
        grown, span = np.exp(y), self.upper - self.lower
        both = self.has_lower & self.has_upper
        below, above = np.where(both, span / (1 + 1 / grown), grown), np.where(both, span / (1 + grown), 1 / grown)
        from_lower = self.has_lower & ~(both & (y > 0))
        x = np.where(self.bounded, np.where(from_lower, self.lower + below, self.upper - above), y)
        slope = np.where(both, below * above / span, np.where(from_lower, below, above))
        return x, np.where(self.bounded, slope, 1)


def _roots(concrete: Concrete, scale: _Scale, margin: Expr, edges: Array) -> Array:
    """The positions between these edges where the margin changes sign; padded with the first edge."""

    def signs(u: Array) -> Array:
        return concrete.evaluate([margin], scale.at(u)[0])[0] > 0

    positive = signs(edges)
    crosses = positive[:, 1:] != positive[:, :-1]
    panels = np.argsort(~crosses, axis=1, kind="stable")[:, : crosses.sum(1).max()]
    low, high, at_low, real = (np.take_along_axis(x, panels, 1) for x in (edges, edges[:, 1:], positive, crosses))
    # Sixteen parts at a time, since the cost lies in the number of calls.
    for _ in range(11 if panels.size else 0):
        step = (high - low) / 16
        trials = low[:, :, None] + step[:, :, None] * np.arange(1, 16)
        low = low + step * (signs(trials.reshape(len(edges), -1)).reshape(trials.shape) == at_low[:, :, None]).sum(2)
        high = low + step
    return np.where(real, (low + high) / 2, edges[:, :1])


def _terms(concrete: Concrete, integrand: Expr, x: Array, log_density: Array) -> Array:
    """Return the function times the density, by logarithms where one overflows or the other underflows."""
    (value,) = concrete.evaluate([integrand], x)
    terms, seen = value * np.exp(log_density), log_density > _LOG_TINY
    if (extreme := (np.isinf(value) | (~seen & (np.abs(value) > 1e250))) & (log_density > -np.inf)).any():
        sign, size = concrete.evaluate(sign_and_log(integrand), x)
        logs, limiting = size + log_density, ~seen & _is_at_limit(concrete)
        # Just past underflow a fit at its limit is still the limiting one, whose mean is infinite if terms are large.
        logs = np.where(limiting, np.where((logs > 0) & (log_density > 4 * _LOG_TINY), np.inf, -np.inf), logs)
        known = extreme & (size < np.inf)
        terms, seen = np.where(known, sign * np.exp(logs), terms), seen | known
    return np.where(seen, terms, 0)


def _is_at_limit(concrete: Concrete) -> Array:
    found = np.zeros(concrete.shape, dtype=bool)
    for family, limit in limits_of(concrete.law):
        if np.isinf(limit.value):
            (value,) = concrete.evaluate([expr for argument, expr in family.slots() if argument.name == limit.argument])
            found |= value * np.sign(limit.value) > _AT_LIMIT
    return found


def _remote_tails(concrete: Concrete, integrand: Expr) -> Array:
    """Return a signed infinity where the integrand rises again far beyond the panels, and otherwise zero.

    That happens to exp(x) under a Weibull whose shape is just below 1, long after the density has underflowed.
    """
    if not outgrows_powers(integrand, X):
        return np.zeros(1)
    x = np.concatenate([-_REMOTE, _REMOTE])
    sign, size = concrete.evaluate(sign_and_log(integrand), x)
    logs = size + concrete.at(support.log_density, x) + np.log(np.abs(x)) + np.zeros(concrete.shape)
    rising = (logs[:, 1::2] > np.maximum(logs[:, ::2], 0)) & (logs[:, 1::2] < np.inf) & ~_is_at_limit(concrete)
    return np.where(rising, (sign + 0 * x)[..., 1::2] * np.inf, 0).sum(1)


def _beside_poles(concrete: Concrete, integrand: Expr, scale: _Scale, poles: Array) -> tuple[Array, Array]:
    """Return the half-width of a gap around each of the sorted poles, and the integral over all the gaps."""
    x, slope = scale.at(poles)
    pace = slope * scale.unit * np.cosh(poles)
    gaps = np.fmax(_GAP, 1e5 * np.spacing(np.abs(x)) / pace)
    # Several divisors may share a zero, and `_roots` pads with the first edge.
    gaps = np.where(np.diff(poles, prepend=scale.first) > 2 * gaps, gaps, 0)
    near, far = (scale.at(np.concatenate([poles - k * gaps, poles + k * gaps], axis=1))[0] for k in (1, 4))
    ratio = np.abs(concrete.evaluate([integrand], far)[0] / concrete.evaluate([integrand], near)[0])
    decay = 1 + np.nan_to_num(np.log(ratio)) / np.log(4)
    terms = _terms(concrete, integrand, near, concrete.at(support.log_density, near)) * np.tile(gaps * pace, 2)
    inside = terms / np.where(decay > _LEAST_DECAY, decay, 0)
    return gaps, np.where((terms == 0) | (np.tile(gaps, 2) == 0), 0, inside).sum(1)


def _integral(concrete: Concrete, integrand: Expr, scale: _Scale) -> Array:
    """Integrate over the panels. For counts, the smooth curve through the probabilities stands for a long sum."""
    law = concrete.law
    edges = np.sort(np.concatenate([_EDGES.clip(scale.first, scale.last), scale.typical], axis=1))
    steps = poles = gaps = np.empty((len(edges), 0))
    total = np.zeros(len(edges))
    for margin, is_pole in _margins(integrand).items():
        roots = _roots(concrete, scale, margin, edges)
        if law.discrete:
            steps = np.concatenate([steps, near := np.rint(scale.at(roots)[0])], axis=1)
            roots = scale.position(np.concatenate([near - 0.5, near + 0.5], axis=1))
        elif is_pole:
            poles = np.sort(np.concatenate([poles, roots], axis=1))
        edges = np.sort(np.concatenate([edges, roots], axis=1))
    if poles.size:
        gaps, total = _beside_poles(concrete, integrand, scale, poles)
        graded = (poles[:, :, None] + gaps[:, :, None] * _GRADES).reshape(len(edges), -1)
        edges = np.sort(np.concatenate([edges, graded.clip(scale.first, scale.last)], axis=1))
    half = np.diff(edges)[:, :, None] / 2
    inner = (edges[:, :-1, None] + half * (1 + _NODES)).reshape(len(edges), -1)
    # Two more points at each end measure how fast the integrand falls there.
    probes = np.concatenate([scale.first, 0.98 * scale.first, scale.last, 0.98 * scale.last], axis=1)
    x, slope = scale.at(np.concatenate([probes, inner], axis=1))
    for step in steps.T:
        x = np.where(np.abs(x - step[:, None]) < 0.5, step[:, None], x)
    formula = law.log_density(X) if law.discrete else support.log_density(law, X)
    terms = _terms(concrete, integrand, x, concrete.evaluate([formula], x)[0]) * slope
    weights = (half * _WEIGHTS).reshape(inner.shape) * scale.unit * np.cosh(inner)
    for pole, gap in zip(poles.T, gaps.T, strict=True):
        weights[np.abs(inner - pole[:, None]) < gap[:, None]] = 0
    total += np.where(weights > 0, terms[:, 4:] * weights, 0).sum(1)

    distance = scale.unit * np.abs(np.sinh(probes))
    outer = terms[:, :4] * np.where(scale.bounded, 1, distance)
    logs = np.where(scale.bounded, distance, np.log(distance))
    decay = np.log(np.abs(outer[:, 1::2] / outer[:, ::2])) / (logs[:, ::2] - logs[:, 1::2])
    rest = np.where(outer[:, ::2] == 0, 0, outer[:, ::2] / np.where(decay > 1e-9, decay, 0))
    return total + np.where(probes[:, ::2] == 0, 0, rest).sum(1)


def _sum(concrete: Concrete, integrand: Expr, upper: Array) -> Array:
    """Return the mean under a discrete distribution: term by term while that is short, and as an integral beyond."""
    start, total = concrete.quantile(np.array(1e-18)), np.zeros(len(upper))
    for count in _TERMS:
        x = start + np.arange(count)
        log_mass = concrete.at(support.log_density, x)
        terms = _terms(concrete, integrand, x, log_mass)
        total, start = total + terms.sum(1), start + count
        going = (np.abs(terms[:, -1]) > 1e-17 * np.abs(total)) | (concrete.at(support.log_sf, start)[:, 0] > -42)
        # A function that is still zero may begin further out.
        going |= (total == 0) & (log_mass[:, -1] > _LOG_TINY)
        if not going.any():
            return total
    rest = concrete.map(lambda value: value[going])
    lower, upper = start[going] - 0.5, upper[going] + 0.5
    beyond = np.exp(rest.at(support.log_sf, lower)).clip(1e-12)
    quartiles = rest.quantile(1 - beyond * np.array([0.75, 0.5, 0.25]))
    quartiles = np.minimum(np.maximum(quartiles, lower + 1) + np.array([0, 1, 2]), upper - np.array([0.3, 0.2, 0.1]))
    total[going] += np.where(
        lower < upper, _integral(rest, integrand, _Scale(rest, lower, upper, quartiles))[:, None], 0
    )[:, 0]
    return total


def _mean(concrete: Concrete, integrand: Expr) -> Array:
    """Return the mean for each set of arguments, which are columns with a row for each set."""
    law, rows = concrete.law, np.zeros(concrete.shape)

    def under(part: Law, function: Expr = integrand) -> Array:
        return _mean(Concrete(part, concrete.values), function)

    def value(expr: Expr) -> Array:
        return (concrete.evaluate([expr])[0] + rows)[:, 0]

    if isinstance(law, Mixture):
        return np.sum([value(share) * under(part) for part, share in zip(law.laws, law.label.shares, strict=True)], 0)
    if isinstance(law, ZeroInflated):
        return value(law.p * integrand) + value(1 - law.p) * under(law.law)
    if (never := law.log_never()) is not ops.MINUS_INFINITY:
        share, last = value(ops.exp(never)), (concrete.evaluate([integrand], np.inf)[0] + rows)[:, 0]
        finite = under(
            law.law if isinstance(law, Cure) and law.law.log_never() is ops.MINUS_INFINITY else Eventual(law)
        )
        return np.where(share > 0, share * last, 0) + (1 - share) * finite
    if isinstance(law, Truncated) and isinstance(law.law, Mixture | ZeroInflated):
        kept = ops.where((law.lower <= X) & (law.upper >= X), integrand, ZERO)
        return under(law.law, kept) / value(ops.exp(law.log_kept()))
    lower, upper = (end + rows for end in concrete.evaluate(law.support()))
    if law.discrete:
        return _sum(concrete, integrand, upper) + _remote_tails(concrete, integrand)
    scale = _Scale(concrete, lower, upper, concrete.quantile(np.array([0.25, 0.5, 0.75])))
    return _integral(concrete, integrand, scale) + _remote_tails(concrete, integrand)


@lru_cache(maxsize=256)
def _mean_formula(law: Law) -> Expr | None:
    """Return the mean in closed form, if it has one. It is NaN where that form is of no use."""
    if moments := law.moments():
        return moments[0]
    if isinstance(law, ZeroInflated) and (inner := _mean_formula(law.law)) is not None:
        return (1 - law.p) * inner
    if not (isinstance(law, Truncated) and law.discrete and law.upper is ops.INFINITY):
        return None
    whole, least = _mean_formula(law.law), law.law.support()[0]
    if whole is None or not least.op is law.lower.op is CONSTANT or law.lower.label - least.label > _FEW_CUT:
        return None
    cut = map(ops.constant, np.arange(least.label, law.lower.label).tolist())
    rest = whole - sum((x * ops.exp(support.log_density(law.law, x)) for x in cut), ZERO)
    return ops.where(rest > _LEAST_LEFT * whole, rest * ops.exp(-law.log_kept()), np.nan)


def _by_shape(flat: Concrete, places: Array) -> Array:
    """Return, for each of these sets of arguments, the first that has the same shapes, and is as legal."""
    least = {x: argument.lower for argument, x in flat.law.slots() if argument.role in ("location", "scale")}
    own = ((leaf, x[places]) for leaf, x in flat.values.items())
    keys = [(x > least[leaf]) & (x < np.inf) if leaf in least else x for leaf, x in own]
    _, firsts, groups = np.unique(np.hstack([0 * places[:, None], *keys]), True, True, axis=0)
    return np.asarray(places[firsts][groups.ravel()])


def expectation(law: Law, integrand: Expr, values: Values) -> Array:
    """The mean of an expression in X. It is infinite where the integral diverges, and NaN where it does both ways."""
    concrete, (lifted, parts) = Concrete.of(law, values), _lifted(integrand)
    concrete.values.update(zip(parts.values(), evaluate_all(parts, values), strict=True))
    shape, known = concrete.shape, _mean_formula(concrete.law) if integrand is X else None
    found = np.broadcast_to(np.nan if known is None else concrete.evaluate([known])[0], shape).flatten()
    if not (wanted := np.flatnonzero(np.isnan(found))).size:
        return found.reshape(shape)
    flat = concrete.map(lambda value: np.broadcast_to(value, shape).reshape(-1, 1))

    @np.errstate(all="ignore")
    def integrate(places: Array) -> None:
        for first in range(0, len(places), _SETS):
            some = places[first : first + _SETS]
            found[some] = _mean(Concrete(flat.law, {leaf: x[some] for leaf, x in flat.values.items()}), lifted)

    # Whether a family's mean diverges depends on its shapes alone, so one set shows it for all that share those.
    alike = _by_shape(flat, wanted) if integrand is X and isinstance(law, Family) else wanted
    integrate(distinct_of(alike))
    found[wanted] = found[alike]
    integrate(wanted[np.isfinite(found[wanted]) & (alike != wanted)])
    return found.reshape(shape)
