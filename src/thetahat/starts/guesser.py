"""Fit a model's parameters in turn to what each family guesses of its arguments."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, data, leaves, ordered, substitute
from thetahat.arrays import Array
from thetahat.families.base import Argument, Law, expressions_in
from thetahat.families.classes import classes_of
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.families.measured import Measured, as_exact
from thetahat.families.mixtures import Mixture
from thetahat.families.processes import Chain
from thetahat.families.sample import Sample, VectorSample
from thetahat.families.vectors import Independent, MvNormal
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.latent.points import Points
from thetahat.model.observation import Observation
from thetahat.model.spec import Parameter
from thetahat.solvers.lattice import unit_points
from thetahat.starts.bases import fit_basis
from thetahat.starts.candidates import Candidates, candidates_of, in_usual_form
from thetahat.starts.curve import Curve
from thetahat.starts.levels import fit_correlation, fit_levels
from thetahat.starts.lines import Line
from thetahat.starts.links import is_curved, peeled
from thetahat.starts.processes import Evidence, Path, fit_kernel, smoothed, unsmoothed, within
from thetahat.starts.trials import Trials, evolves, quantiles, roughly
from thetahat.starts.working import argument_units, mean_argument, relative_sizes, without_trend, working_response

# Random values of some parameters, for some series, a count and a turn of the search.
Draw = Callable[[Array, int, int], dict[Expr, Array]]
# A design matrix costs the square of its width, so a parameter with more levels is started level by level.
_MOST_COLUMNS = 300
_FEW = 8  # So few parameters are started from the data, however few those are.
# A vast sd with a vast length fits as well as any curve that is nearly a polynomial, so its prior is kept narrower.
_GP_WIDTH = 0.3


def family_guesses(law: Law, sample: Sample) -> list[Array]:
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


class Guesser:
    """Fits the parameters in turn, and takes the candidate at `place` from each curve that has been `searched`.

    Each in `known` has shape (series, 1, width).
    """

    def __init__(self, model: Model, wanted: Array | None, searched: dict[object, Candidates], place: int) -> None:
        self.model, self.wanted, self.searched, self.place = model, wanted, searched, place
        self.draws: list[Draw] = []
        self.domains = model.structure.domains(True)
        self.known: dict[Expr, Array] = {}
        self.units: list[tuple[Argument, Expr, Array]] = []
        # Effects with no fixed centre. In a curve they start at one common value, which is sought with the rest.
        self.uncentred: list[Expr] = []
        self.curved = False
        self.priors = {p.symbol: p.prior for p in model.spec.parameters if p.prior and p.has_fixed_prior}
        wide = {*model.large_factors(_MOST_COLUMNS), *(x for x in model.slices if model.width(x) > _MOST_COLUMNS)}
        self.by_level = [p for p in model.spec.parameters if p.latent or p.symbol in wide]
        for unknown, part in model.slices.items():
            if wanted is not None and not np.isnan(wanted[part]).any():
                self.known[unknown] = wanted[None, None, part]
        self.given = set(self.known)
        self.processes = {each.symbol: each.prior for each in model.structure.processes}
        self.paths: dict[Expr, Path] = {}
        # The spread of a process's scale, as a multiple of its start.
        self.widths: dict[Expr, float] = {}
        # Those that no argument's slopes give.
        self.spreads: dict[Expr, Array] = {}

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
        self._hold_if_too_many()
        self._start_dynamics()
        for observation in model.structure.lines:
            self._fit_line(observation, [p.symbol for p in provisional])
        for parameter in filter(loadings.get, loadings):
            self._standardise(parameter, loadings[parameter])
        self._fit_chains()
        for parameter in self.by_level:
            if parameter.prior is not None and parameter.prior.proper and parameter.symbol not in self.processes:
                self._fit_prior(parameter.symbol, parameter.prior)
        for parameter in model.spec.parameters:
            if parameter.symbol not in self.known:
                self.known[parameter.symbol] = self._neutral(parameter.symbol, parameter.prior)
        # A start from the user decides between equivalent optima.
        found = in_usual_form(model, self.known, self.given) if self.curved else self.known
        starts = np.empty((model.series, 1, model.dimension))
        for each, part in model.slices.items():
            starts[:, :, part] = found[each]
        return starts if self.wanted is None else np.where(np.isnan(self.wanted), starts, self.wanted)

    def _hold_if_too_many(self) -> None:
        """Start coefficients at their priors if they could fit every row, which would leave no noise to measure."""
        model, inside = self.model, leaves(self.model.structure.arguments, SYMBOL)
        free = [p for p in model.spec.parameters if p.symbol in inside and p.symbol not in self.known]
        if sum(model.width(p.symbol) for p in free) > max(model.rows * len(model.spec.observations), _FEW):
            self.known |= {p.symbol: self._neutral(p.symbol, p.prior) for p in free if p.prior and p.prior.proper}

    def _draw_for(self, model: Model, lines: tuple[Line, ...], sought: list[Expr]) -> Trials:
        trials = Trials(model, lines, tuple(sought))
        self.draws.append(trials.named)
        return trials

    def _start_dynamics(self) -> None:
        """Start the parameters of any recursions and equations: by least squares those that move the mean."""
        model = self.model
        if not model.dependence.solved:
            return
        from thetahat.starts.dynamic import arguments_of, likeliest

        def sought(lines: tuple[Line, ...]) -> list[Expr]:
            inside = leaves([line.expr for line in lines if evolves(model.structure, line.expr)], SYMBOL)
            return [s for s in model.slices if s in inside and (s not in self.known or s in self.uncentred)]

        found, self.curved = arguments_of(model), True
        if unknowns := sought(means := tuple(line for line in found.means if evolves(model.structure, line.expr))):
            common = frozenset(unknowns).intersection(self.uncentred)
            self._fit_curve(Curve.of(roughly(model).with_values(found.values | self.known), means, unknowns, common))
            self.uncentred = [s for s in self.uncentred if s not in common]
        if sought(found.others):
            self.known = found.direct | self.known
            unknowns = [s for s in model.slices if s not in self.known or s in self.uncentred]
            known = model.with_values(found.values | self.known)
            self.known |= likeliest(self._draw_for(known, found.others, unknowns))
            self.uncentred = []

    def _fit_curve(self, curve: Curve) -> None:
        if curve.squares.searched:
            # Each candidate has its own path of a state, and so its own curve through that.
            searched = {} if self.paths and self.place else self.searched
            if (key := curve.squares.lines) not in searched:
                searched[key] = candidates_of(curve)
            self.known |= searched[key].pick(self.place * (searched is self.searched))
            self.draws.append(curve.drawn)
            self.curved = True
            return
        # A parameter that changes nothing comes out as zero, which may lie outside its range.
        found = curve.completed(np.empty((self.model.series, 1, 0)))
        for each, x in found.items():
            # One with two ends may come out beyond them, as a correlation of 5 does.
            neutral, width = self._neutral(each, None), self.domains[each].upper - self.domains[each].lower
            self.known[each] = np.where(np.abs(x - neutral) >= width / 2 if width < np.inf else x == 0, neutral, x)

    def _fit_prior(self, effect: Expr, law: Law) -> None:
        """Fit an effect's distribution to its levels: the scales with any correlations at zero, then each of those."""
        mean, sample = law.in_role("location", ZERO), Sample(self.known[effect][:, 0])
        unknowns = [s for s in leaves([mean], SYMBOL) if s not in self.known]
        waiting = [s for s in unknowns if s in self.model.structure.correlations]
        self.known |= {each: self._neutral(each, None) for each in waiting}
        apart = law.mapped(lambda expr: substitute([expr], dict.fromkeys(waiting, ZERO))[0])
        self._fit_law(apart, sample, [], of_levels=True)
        self.known |= {s: self._neutral(s, None) for s in unknowns if s not in self.known}
        for each in waiting:
            self.known[each] = fit_correlation(mean, effect, each, self._values())

    def _fit_chains(self) -> None:
        """Fit the law of each state to its path, which starts any other state that only this law sees."""
        waiting = {effect: law for effect, law in self.processes.items() if isinstance(law, Chain)}
        for system in self.model.dependence.coupled:
            from thetahat.starts.coupled import CoupledStart

            start, self.curved = CoupledStart(self.model, system, dict(self.known), dict(self.paths)), True
            found, spreads = start.values(2 * self.place)
            self.known |= {x: value for x, value in found.items() if x not in self.given}
            self.spreads |= spreads
            self.draws += [start.drawn] * bool(start.sought)
            waiting = {effect: law for effect, law in waiting.items() if effect not in system.states}
        while waiting:
            law = waiting.pop(effect := min(waiting, key=lambda each: each not in self.paths))
            path, levels = self.paths.get(effect), self.known[effect][:, 0]
            sample = Sample(levels, evaluate(law.begun, self.model.values)[:, 0] * np.ones(levels.shape))
            # Smoothing hides the steps, but the best window is the wider the smaller they are beside the noise.
            scale = 2 * path.noise / path.window if path else None
            self._fit_law(law.step, sample, [x for x in waiting if x not in self.paths], of_levels=True, scale=scale)
            self.widths |= dict.fromkeys(leaves([law.in_role("scale", ZERO)], SYMBOL), path.window if path else 1)

    def _fit_process(self, expr: Expr, target: Array, sample: Sample, effect: Expr) -> None:
        law, values = self.processes[effect], self._values()
        evidence = Evidence.of(expr, target, sample.counts, effect, values)
        if isinstance(law, GaussianProcess):
            points = next(x for x in self.model.spec.inputs if isinstance(x, Points) and x.axis == effect.axis)
            (scale, *shapes), noise = fit_kernel(law, self.model.memory.state[points], evidence, values)
            change = evidence.shrunk(noise)
            self.widths |= dict.fromkeys(leaves([law.scale], SYMBOL), _GP_WIDTH)
            for (_, each), value in zip(law.slots(), (np.hypot(scale, evidence.mean[0, 0]), *shapes), strict=True):
                self._fit(each, np.full((len(sample.n), 1), value), sample, [], np.ones(1))
        else:
            # The other candidate keeps what is too quick for any average, as a state that swings from step to step.
            path = unsmoothed(evidence) if self.place else smoothed(evidence, effect.axis, values)
            self.paths[effect], change = path, path.change
        self.known[effect] = within(self.known[effect] + change[:, None], self.domains[effect])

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

    def _fit_line(self, line: Observation, by_level: list[Expr]) -> None:
        """Fit a vector's elements each by itself, and then what joins them. Components are told apart by all."""
        law, sample = line.declared, self.model.declared_sample(line)
        if isinstance(law, Measured):
            self._fit_populations(law, sample)
            law = law.law.mapped(as_exact)
        if law.elements == 1:
            self._fit_law(law, sample, by_level)
            return
        rests = list(sample.elements)
        for place, own in enumerate(sample.elements):
            part = law.marginal(place)
            if isinstance(law, MvNormal | Independent) or (
                isinstance(law, Mixture) and mean_argument(part) is not None
            ):
                rests[place] = self._fit_law(part, own, by_level)
        guesses = family_guesses(law, rest := VectorSample(rests))
        for (argument, expr), value, unit in zip(law.slots(), guesses, argument_units(law, guesses, rest), strict=True):
            if expr.varying and all(expr is not each for _, each, _ in self.units):
                self._fit(expr, value[:, None], sample, by_level, unit)
                self.units.append((argument, expr, unit))

    def _fit_populations(self, law: Measured, sample: Sample) -> None:
        """Start the true values of each measured covariate with the spread that its errors leave, or a tenth of all."""
        slots = iter(law.slots()[len(law.law.slots()) :])
        for each in law.measurements:
            x, errors = (Sample(self.model.column(arg) + 0 * sample.values, sample.counts) for arg in each.args)
            sd = np.sqrt(np.maximum(x.variance - x.average(errors.values**2), x.variance / 100))
            for value, (argument, expr) in zip((x.mean, sd), slots, strict=False):
                if expr.varying:
                    self._fit(expr, x.values if expr.axis else value[:, None], sample, [], x.sd)
                    self.units.append((argument, expr, x.sd))

    def _fit_law(
        self, law: Law, sample: Sample, by_level: list[Expr], of_levels: bool = False, scale: Array | None = None
    ) -> Sample:
        """Fit each argument, and return the sample without its trend. A `scale` replaces the family's guess at that."""
        slots, guesses = law.slots(), family_guesses(law, sample)
        units = argument_units(law, guesses, sample)
        leading, rest = mean_argument(law), sample
        wandering = {*self.processes, *(each.symbol for each in self.model.structure.bases)}
        if leading is not None:
            expr, target = slots[leading][1], working_response(law, leading, guesses, sample, self.model.values)
            self._fit(expr, target, sample, by_level, units[leading])
            rest = without_trend(law, leading, guesses, sample, evaluate(expr, self._values())[: len(sample.n), 0])
            guesses = family_guesses(law, rest)
        for i, ((argument, expr), value) in enumerate(zip(slots, guesses, strict=True)):
            if expr.varying:
                target = value[:, None]
                if argument.role == "scale" and scale is not None and law.in_role("location", ZERO) is not ZERO:
                    target = scale / sample.mean[:, None] if getattr(law, "link", None) == "log" else scale
                elif argument.role == "scale" and wandering.intersection(leaves([expr], SYMBOL)):
                    target = target * relative_sizes(law, argument, rest)
                if i != leading:
                    self._fit(expr, target, sample, by_level, units[i])
                if not of_levels or argument.role == "location":
                    self.units.append((argument, expr, units[i]))
        # The location and the cuts of classes stand only inside their arguments.
        filled = ordered(x for _, x in slots) if classes_of(law) else [x for _, x in slots]
        if others := [x for x in expressions_in(law) if x.varying and x not in filled]:
            self.curved = True
            if sought := [s for s in leaves(others, SYMBOL) if s not in self.known]:
                self._draw_for(self.model.with_values(self.known), tuple(Line(x, ONE) for x in others), sought)
        return rest

    def _in_common(self, expr: Expr, inside: list[Expr]) -> list[Expr]:
        """Return the uncentred effects that take one value for all levels, if this is a curve with one grouping."""
        effects = [s for s in self.uncentred if s in inside]
        alike = len({p.symbol.axis for p in self.by_level if p.symbol in inside}) == 1
        if not effects or not alike or expr.axis != ROWS or not is_curved(expr, inside):
            return []
        self.uncentred = [s for s in self.uncentred if s not in effects]
        return effects

    def _fit_unknowns(
        self, expr: Expr, target: Array, sample: Sample, unknowns: list[Expr], common: frozenset[Expr]
    ) -> None:
        expr, target, weights = peeled(expr, target, unknowns, self._values())
        if expr.axis:
            cells = np.ones((1, int(self.model.values[length(expr.axis)].item())))
            target, weights = target * cells, weights if sample.counts is None else weights * np.sqrt(sample.counts)
        else:
            target, weights = target.mean(1, keepdims=True), np.ones((1, 1))
            if expr in unknowns and np.isfinite(target).all():
                self.known[expr] = np.where(target[:, None] == 0, self._neutral(expr, None), target[:, None])
                return
        line = Line(expr, data("target", expr.axis), data("weight", expr.axis) if weights.size > 1 else ONE)
        values = {line.target: target[:, None]}
        if line.weight is not ONE:
            values[line.weight] = (weights * cells)[:, None]
        self._fit_curve(Curve.of(self.model.with_values(self.known | values), (line,), unknowns, common))

    def _fit(self, expr: Expr, target: Array, sample: Sample, by_level: list[Expr], unit: Array) -> None:
        """Fit the unknown parameters of `expr` to the target, whose sd from one row is about `unit`."""
        inside = leaves([expr], SYMBOL)
        common = self._in_common(expr, inside)
        if unknowns := [s for s in inside if s not in self.known or s in common]:
            self._fit_unknowns(expr, target, sample, unknowns, frozenset(common))
        else:
            self.curved |= not any(s in by_level for s in inside) and is_curved(expr, inside)
        if expr.axis == ROWS and not set(by_level).isdisjoint(inside):
            # Levels fitted to a constant would all agree, and their scale and its default prior would collapse.
            constant = np.ptp(target, axis=1) <= 1e-9 * unit
            target = target + (1.9 * unit * constant)[:, None] * (unit_points(self.model.rows, 1)[:, 0] - 0.5)
        bases = {each.symbol: each for each in self.model.structure.bases if each.symbol in inside}
        for effect in filter(bases.get, by_level):
            self.known |= fit_basis(expr, target, bases[effect], self._values())
        own = [s for s in by_level if s in inside and s not in bases and expr.axis]
        for effect in filter(self.processes.get, own):
            self._fit_process(expr, target, sample, effect)
        for _, alike in groupby([s for s in own if s not in self.processes], lambda s: s.axis):
            self.known |= fit_levels(expr, target, list(alike), self._values(), self.domains)
