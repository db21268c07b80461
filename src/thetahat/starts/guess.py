"""Starting values for any model: each family guesses its arguments, and the parameters are fitted to those."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, leaves, substitute, symbol
from thetahat.arrays import Array
from thetahat.families.base import Argument, Law, expressions_in
from thetahat.families.sample import Sample
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.spec import Parameter
from thetahat.model.structure.symmetries import standardised
from thetahat.solvers.lattice import unit_points
from thetahat.starts.curves import fit_expression, is_curved
from thetahat.starts.information import spreads
from thetahat.starts.levels import fit_correlation, fit_levels
from thetahat.starts.outliers import despite_outliers
from thetahat.starts.search import Curve, search
from thetahat.starts.trials import quantiles
from thetahat.starts.working import argument_unit, mean_argument, without_trend, working_response

# A design matrix costs the square of its width, so a parameter with more levels is started level by level.
_MOST_COLUMNS = 300


@dataclass(frozen=True)
class Guess:
    """Starting values on the natural scale. `starts` has shape (series, candidates, dimension), best first.

    `spread`, of shape (series, dimension), is the standard deviation that a single observation would leave. `curved`
    says that other optima are likely, `identified` that each parameter was seen to have an effect of its own, and
    `suffices` that a search has already been made.
    """

    starts: Array
    spread: Array
    curved: bool = False
    identified: bool = False
    suffices: bool = False


def guess(model: Model, given: dict[str, float] | None = None) -> Guess:
    wanted = model.start(given) if given else None
    with np.errstate(all="ignore"):
        if model.structure.is_direct:
            return _direct(model, wanted)
        guesser = _Guesser(model, wanted)
        starts = guesser.run()
        spread, identified = spreads(model, starts, guesser.units, [p.symbol for p in guesser.by_level])
        return Guess(starts, spread, guesser.curved, identified)


def starts_of(model: Model, given: dict[str, float] | None = None) -> Array:
    """Return the `starts` of a guess, without the cost of the rest."""
    with np.errstate(all="ignore"):
        return _Guesser(model, model.start(given) if given else None).run()


def _direct(model: Model, wanted: Array | None) -> Guess:
    starts, spread = np.empty((2, model.series, len(model.names)))
    for observation in model.spec.observations:
        sample, law = model.sample(observation), observation.law
        for (argument, expr), value in zip(law.slots(), _guesses(law, sample), strict=True):
            if expr.varying:
                starts[:, model.slices[expr].start] = value
                spread[:, model.slices[expr].start] = argument_unit(argument, value, law, sample)
    return Guess((starts if wanted is None else np.where(np.isnan(wanted), starts, wanted))[:, None], spread)


def _guesses(law: Law, sample: Sample) -> list[Array]:
    """Return the family's guess at each argument, or the middle of its range where too few data leave none inside."""
    found = []
    for (argument, _), value in zip(law.slots(), law.guess(sample), strict=True):
        inside = (value > argument.lower) & (value < argument.upper)
        found.append(value if inside.all() else np.where(inside, value, _middle(argument.lower, argument.upper)))
    return found


def _middle(lower: float, upper: float) -> float:
    if np.isfinite(lower):
        return (lower + upper) / 2 if np.isfinite(upper) else lower + 1
    return upper - 1 if np.isfinite(upper) else 0


class _Guesser:
    """Fits the parameters in turn. Each in `known` has shape (series, 1, width), or candidates for one series."""

    def __init__(self, model: Model, wanted: Array | None) -> None:
        self.model, self.wanted = model, wanted
        self.domains = model.structure.domains(True)
        self.known: dict[Expr, Array] = {}
        self.units: list[tuple[Argument, Expr, Array]] = []
        # Effects with no fixed centre. In a curve they start at one common value, which is sought with the rest.
        self.uncentred: list[Expr] = []
        self.curved = False
        self.priors = {p.symbol: p.prior for p in model.spec.parameters if p.prior and p.has_fixed_prior}
        self.by_level = [p for p in model.spec.parameters if p.latent or self.model.width(p.symbol) > _MOST_COLUMNS]
        for unknown, part in model.slices.items():
            if wanted is not None and not np.isnan(wanted[part]).any():
                self.known[unknown] = wanted[None, None, part]
        self.given = set(self.known)

    def _neutral(self, unknown: Expr, law: Law | None) -> Array:
        lower, upper = self.domains[unknown].lower, self.domains[unknown].upper
        if law is not None and law.proper and not any(end.varying or end.axis for end in law.support()):
            ends = [evaluate(end, self.model.values).item() for end in law.support()]
            lower, upper = max(lower, ends[0]), min(upper, ends[1])
        value = _middle(lower, upper)
        if unknown in self.priors:
            median = quantiles(self.priors[unknown], np.array(0.5)).item()
            value = median if lower < median < upper else value
        return np.full((1, 1, self.model.width(unknown)), value, dtype=float)

    def run(self) -> Array:
        model = self.model
        # The coarsest grouping goes first, or one nested in it would leave it nothing to explain.
        provisional = sorted(
            (p for p in self.by_level if p.symbol not in self.known), key=lambda p: self.model.width(p.symbol)
        )
        self.known |= {p.symbol: self._neutral(p.symbol, p.prior) for p in provisional}
        self.uncentred = [p.symbol for p in provisional if not p.prior or p.prior.in_role("location", p.symbol).varying]
        # What multiplies an effect that starts at a common value is fitted along with that value.
        alike = len({p.symbol.axis for p in provisional}) == 1
        centred = [p for p in provisional if not (alike and p.latent and p.symbol in self.uncentred)]
        roles = model.structure.roles
        loadings = {p: [s for s in roles[p.symbol].loadings if s not in self.known] for p in centred if p.latent}
        self.known |= {s: np.ones((1, 1, self.model.width(s))) for each in loadings.values() for s in each}
        alone = self._start_dynamics(provisional)
        for observation in model.spec.observations:
            self._fit_law(observation.law, model.sample(observation), [p.symbol for p in provisional])
        for parameter in filter(loadings.get, loadings):
            self._standardise(parameter, loadings[parameter])
        for parameter in self.by_level:
            if parameter.prior is not None and parameter.prior.proper:
                self._fit_prior(parameter.symbol, parameter.prior)
        for parameter in model.spec.parameters:
            if parameter.symbol not in self.known:
                self.known[parameter.symbol] = self._neutral(parameter.symbol, parameter.prior)
        self.curved &= not alone
        batch = max(model.series, *map(len, self.known.values()))
        # Two arguments may have left different numbers of candidates.
        found = {s: self.known[s][np.arange(batch) % len(self.known[s])] for s in model.slices}
        # A start from the user decides between equivalent optima.
        symmetries = [each for each in model.structure.symmetries if self.given.isdisjoint(each.change)]
        parts = list(standardised(found, symmetries).values())
        starts = np.concatenate(
            [np.broadcast_to(x, (batch, 1, self.model.width(s))) for s, x in zip(model.slices, parts, strict=True)], 2
        )
        if self.wanted is not None:
            starts = np.where(np.isnan(self.wanted), starts, self.wanted)
        return starts.reshape(model.series, -1, len(model.names))

    def _start_dynamics(self, provisional: list[Parameter]) -> bool:
        """Start the parameters of any recursions and equations, and return whether no restart is needed."""
        if not self.model.spec.dynamics.before_solving:
            return False
        from thetahat.starts.dynamic import dynamic_starts

        given = {s: x for s, x in self.known.items() if s not in self.uncentred}
        found, alone = dynamic_starts(self.model, given, self.priors)
        self.known |= found
        self.uncentred = [s for s in self.uncentred if s not in found]
        self.curved = True
        return alone and not provisional

    def _fit_prior(self, effect: Expr, law: Law) -> None:
        """Fit an effect's distribution to its levels: the scales with any correlations at zero, then each of those."""
        mean, sample = law.in_role("location", ZERO), Sample(self.known[effect][:, 0])
        unknowns = [s for s in leaves([mean], SYMBOL) if s not in self.known]
        waiting = [s for s in unknowns if s in self.model.structure.correlations]
        self.known |= {each: self._neutral(each, None) for each in waiting}
        self._fit_law(law.mapped(lambda e: ZERO if e is mean else e) if waiting else law, sample, [], of_levels=True)
        self.known |= {s: self._neutral(s, None) for s in unknowns if s not in self.known}
        for each in waiting:
            self.known[each] = fit_correlation(mean, effect, each, self._values())

    def _standardise(self, effect: Parameter, loadings: list[Expr]) -> None:
        """In `tau*z[g]` with a fixed prior on z, move the effects' spread to tau, which carries the units."""
        if effect.prior is None or not effect.has_fixed_prior or self.domains[effect.symbol].lower > -np.inf:
            return
        ratio = self.known[effect.symbol].std(2, keepdims=True) / evaluate(effect.prior.in_role("scale", ONE), {})
        ratio = np.where(ratio > 0, ratio, 1)
        self.known |= {each: self.known[each] * ratio for each in loadings}
        self.known[effect.symbol] = self.known[effect.symbol] / ratio

    def _values(self) -> dict[Expr, Array]:
        return {**self.model.values, **self.known}

    def _fit_law(self, law: Law, sample: Sample, by_level: list[Expr], of_levels: bool = False) -> None:
        slots, guesses = law.slots(), _guesses(law, sample)
        units = [argument_unit(argument, x, law, sample) for (argument, _), x in zip(slots, guesses, strict=True)]
        leading = mean_argument(law)
        if leading is not None:
            expr, target = slots[leading][1], working_response(law, leading, guesses, sample, self.model.values)
            robust = slots[leading][0].role == "location" and law.normalised(ZERO) is None
            self._fit(expr, target, sample, by_level, units[leading], robust)
            rest = without_trend(law, leading, guesses, sample, evaluate(expr, self._values())[: len(sample.n), 0])
            guesses = _guesses(law, rest)
        for i, ((argument, expr), value) in enumerate(zip(slots, guesses, strict=True)):
            if expr.varying:
                if i != leading:
                    self._fit(expr, value[:, None], sample, by_level, units[i])
                if not of_levels:
                    self.units.append((argument, expr, units[i]))
        for expr in expressions_in(law):
            if expr.varying and all(expr is not filled for _, filled in slots):
                self.curved = True

    def _in_common(self, expr: Expr, inside: list[Expr]) -> dict[Expr, Expr]:
        """Return a stand-in for all the levels of each uncentred effect, if this is a curve with one grouping."""
        effects = [s for s in self.uncentred if s in inside]
        alike = len({p.symbol.axis for p in self.by_level if p.symbol in inside}) == 1
        if not effects or not alike or expr.axis != ROWS or not is_curved(expr, inside):
            return {}
        self.uncentred = [s for s in self.uncentred if s not in effects]
        return {s: symbol(f"every {s}") for s in effects}

    def _fit(
        self, expr: Expr, target: Array, sample: Sample, by_level: list[Expr], unit: Array, robust: bool = False
    ) -> None:
        """Fit the unknown parameters of `expr` to the target, whose sd from one row is about `unit`."""
        inside = leaves([expr], SYMBOL)
        unknowns = {s: self._neutral(s, None) for s in inside if s not in self.known}
        common = self._in_common(expr, inside)
        if unknowns or common:
            unknowns |= {one: self.known[s][:1, :, :1] for s, one in common.items()}
            domains = self.domains | {one: self.domains[s] for s, one in common.items()}
            searcher = partial(search, priors=self.priors, domains=domains, equivalents=bool(common))
            searcher = partial(despite_outliers, searcher) if robust and not common else searcher
            weights = None if sample.counts is None else np.sqrt(sample.counts)
            curve = Curve(substitute([expr], common)[0], target, self._values(), unknowns, weights)
            found, curved = fit_expression(curve, searcher)
            self.known |= {s: found.pop(one).repeat(self.model.width(s), 2) for s, one in common.items()} | found
            self.curved |= curved
        else:
            self.curved |= not any(s in by_level for s in inside) and is_curved(expr, inside)
        if expr.axis == ROWS and not set(by_level).isdisjoint(inside):
            # Levels fitted to a constant would all agree, and their scale and its default prior would collapse.
            constant = np.ptp(target, axis=1) <= 1e-9 * unit
            target = target + (1.9 * unit * constant)[:, None] * (unit_points(self.model.rows, 1)[:, 0] - 0.5)
        for _, alike in groupby([s for s in by_level if s in inside and expr.axis], lambda s: s.axis):
            self.known |= fit_levels(expr, target, list(alike), self._values(), self.domains)
