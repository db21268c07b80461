"""Maximise over the other parameters, then report the group effects at their conditional mode."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.estimators.laplace.checking import correct_at, is_checked_by_sampling
from thetahat.estimators.laplace.correcting import corrected
from thetahat.estimators.laplace.integrand import USE_MCMC, integrand_of
from thetahat.estimators.laplace.jitter import with_jitter
from thetahat.estimators.laplace.marginal import Marginal, MarginalKernel
from thetahat.estimators.laplace.modes import Mode
from thetahat.estimators.laplace.refining import points_of, refined
from thetahat.estimators.laplace.smoothness import at_best_smoothness, with_lines
from thetahat.estimators.laplace.starts import reach_of, rescaled, with_centres, with_fit_within_groups, without_noise
from thetahat.estimators.laplace.support import inside_support, support_moves
from thetahat.estimators.objective import Workload, may_be_multimodal, posterior, target_of
from thetahat.estimators.optimum.maximise import maximise
from thetahat.estimators.optimum.nonsmooth import nonsmooth_terms
from thetahat.kernel.base import of_series
from thetahat.model.bound import Model
from thetahat.model.latent.trees import tree_of
from thetahat.model.likelihood.assembly import Likelihood, log_likelihood
from thetahat.model.spec import ModelSpec
from thetahat.optimize.search import ROUGHLY, affordable_starts, search
from thetahat.precision.covariance import Factored, compact, dense
from thetahat.solvers.triangle import axes_of
from thetahat.starts.guess import Guess
from thetahat.starts.priors import Priors
from thetahat.target.base import Target

# What one marginal evaluation costs, in compiled passes over the rows, and besides them in rows.
_PASSES, _OVERHEAD = 200, 50_000
_PROBE = 1e-3  # In standard errors; trades the truncation error of a difference against its rounding error.
_NOT_SMOOTH = (
    "Laplace's method finds no smooth mode in the group effects, as happens when each subject has its own time of a "
    "dose or a switch among its rows; " + USE_MCMC
)
_ALIKE = 0.01  # Effects with this share of the guessed sd leave the groups' differences to the noise.
_WORTH_A_ROUND = 4  # A judgement, in starts.
_LIGHT = 16  # A mode this many log units below another holds no mass, even if Laplace's method is off by several.


def _without_effects(spec: ModelSpec, flat: tuple[Expr, ...]) -> ModelSpec:
    effects = {p.symbol: p.name for p in spec.parameters if p.latent}
    for each in effects.keys() & leaves(spec.structure.requirements, SYMBOL):
        raise NotApplicableError(f"'require' restricts {effects[each]}, which only mcmc can then integrate out")
    return replace(spec, parameters=tuple(p for p in spec.parameters if not (p.latent or p.symbol in flat)), derived={})


@dataclass(frozen=True)
class Integrated:
    """A model with its group effects integrated out. The parameters of `outer` stand at `places` among its own."""

    model: Model
    outer: Model
    places: Array
    target: Target
    marginals: tuple[Marginal, ...]

    @classmethod
    def of(
        cls,
        model: Model,
        guess: Guess,
        priors: Priors | None = None,
        *,
        sampled: bool = False,
        flat: tuple[Expr, ...] = (),
        profiled: bool = False,
        backend: str = "auto",
    ) -> Integrated:
        """A density that is to be `sampled` is that of the coordinates, with its Jacobian.

        The `flat` coefficients are integrated out too, or if `profiled` maximised over, which beside group effects
        is exact only in a normal model.
        """
        if model.spec.summed:
            raise NotApplicableError("effects cannot be integrated out beside a discrete unknown; " + USE_MCMC)
        outer = replace(model, spec=_without_effects(model.spec, flat))
        places = model.places_of(outer.slices)
        objective = log_likelihood(model, sparse=bool(flat))
        objective = replace(objective, expr=with_jitter(objective.expr, model.structure))
        if nonsmooth_terms(objective.expr):
            raise NotApplicableError(
                f"{model.structure.effect_kinds} cannot be integrated out of a non-smooth likelihood; " + USE_MCMC
            )
        ranges = model.structure.bijectors(priors.laws if priors else (), sampled)
        ranges = tuple(each for each in ranges if each.symbol in outer.slices)
        if priors is not None:
            outer_priors = tuple(each for each in priors.each if not each.parameter.latent)
            objective = posterior(objective, replace(priors, each=outer_priors))
        tree, large = tree_of(model)
        integrand = integrand_of(objective.expr, model.structure, ranges, sampled, flat, large)
        guess = inside_support(model, guess) if (is_bounded := support_moves(model)) else guess
        start = replace(
            guess,
            starts=guess.starts[:, :, places],
            spread=guess.spread[:, places],
            draws=tuple(partial(with_centres, model, each) for each in guess.draws),
        )
        steps = (model.width(x.symbol) * (x.prior.cost - 1) for x in model.structure.processes if x.prior)
        nothing = Likelihood(ZERO, objective.values, _PASSES * (objective.cost + sum(steps)) + _OVERHEAD)
        blank = target_of(outer, nothing, ranges, start, Workload(0, "numpy"))
        values = (of_series(objective.values, np.array([i])) for i in range(model.series))
        marginals = tuple(Marginal(integrand, blank.coordinates, each, profiled, backend, tree) for each in values)
        needs_start = model.dependence.is_ordered or flat or model.structure.processes or is_bounded
        if needs_start and not integrand.is_quadratic:
            for i, marginal in enumerate(marginals):
                natural = {**marginal.values, **model.select(np.array([i])).at(guess.starts[i : i + 1])}
                marginal.start_at(blank.proposer.starts[i], natural)
                marginal.support_moves = is_bounded
                marginal.reach = reach_of(model, guess.select(np.array([i])), marginal, flat)
        target = replace(blank, kernel=MarginalKernel(marginals), expression=None)
        # A curve has had its own search, so random starts are made only where a marginal's are cheap.
        is_simple = model.structure.is_linear and not guess.curved and not model.dependence.has_lags
        is_simple &= not (sampled and may_be_multimodal(model, guess))
        is_expensive = (guess.draws or model.structure.is_linear) and affordable_starts(target) < _WORTH_A_ROUND
        # Correlated effects often have a maximum on an edge, and one on an edge may not be the only one.
        if is_simple and model.structure.correlations and not is_expensive:
            target = target.proposing(unimodal=True)
        else:
            target = target.doubted(explore=None if is_simple or is_expensive else target.proposer.explore)
        return cls(model, outer, places, target, marginals)

    def refined_at(self, parameters: Array) -> Integrated:
        """Choose the refinement that each series needs around its own vector of the model's parameters."""
        spreads = self.target.proposer.spread
        for marginal, (point,), spread in zip(self.marginals, self.points_of(parameters), spreads, strict=True):
            # The estimates of edition 1 rest on Laplace's approximation alone.
            if self.model.spec.source.edition > 1:
                marginal.refine_at(point)
                # A profile goes on to larger scales, which need more nodes. In one dimension those cost little.
                marginal.level += 0 < marginal.level < marginal.levels - 1 and marginal.pattern.width == 1
                if is_checked_by_sampling(marginal):
                    correct_at(marginal, point, spread)
        return self

    def at(self, parameters: Array) -> Array:
        """Return the marginal log-density of each series at its own vector of the model's parameters."""
        return self.refined_at(parameters).target.log_density(self.points_of(parameters))[:, 0]

    def points_of(self, parameters: Array) -> Array:
        return points_of(self.target, parameters[:, None, self.places])

    def with_starts(self) -> Target:
        """Return the target with a start at the fit within groups too, where that differs."""
        if not self.outer.names or not self.model.structure.effects:
            return self.target
        target, structure, (first, *others) = self.target, self.model.structure, self.marginals
        has_only_groups = structure.is_linear and not (structure.bases or structure.processes)
        # A better guess spares a step or two, which is worth its cost only in a large model.
        if has_only_groups and first.integrand.is_quadratic and not others and MarginalKernel((first,)).is_expensive:
            target = without_noise(target, self.model, self.outer, first)
        return with_fit_within_groups(target, self.model, self.outer, self.marginals)

    @np.errstate(all="ignore")
    def with_all_starts(self) -> Target:
        """Add a start whose effects hardly vary, since a prior or the noise may account for what the groups show."""
        target = self.with_starts()
        alike = rescaled(target, self.outer, self.model.structure, np.array([[_ALIKE]]))
        return target.proposing(starts=np.concatenate([target.proposer.starts, alike], 1))

    @np.errstate(all="ignore")
    def modes(self) -> Array:
        """Return all the parameters at each mode of one series that may hold some mass, the highest first.

        With nothing but effects there is no marginal density to search, and none is returned.
        """
        if not self.outer.names:
            return np.empty((0, self.model.dimension))
        optima = search(target := self.with_all_starts(), ROUGHLY).optima[0]
        masses = np.where(optima.regular, optima.value + np.linalg.slogdet(optima.factor)[1], -np.inf)
        kept = optima.regular & (masses >= masses.max() - _LIGHT)
        return self._completed(target.coordinates.natural(optima.point[None, kept])[0], 0)

    def _completed(self, outer: Array, series: int, near: Mode | None = None) -> Array:
        """Return vectors of the other parameters with the effects at their conditional modes, or `near` the first's."""
        marginal, whole = self.marginals[series], np.empty((len(outer), self.model.dimension))
        points = self.target.coordinates.select(np.array([series])).unconstrained(outer[None])[0]
        whole[:, self.places] = outer
        for first in range(0, len(outer), marginal.step):
            some = slice(first, first + marginal.step)
            if marginal.variational:
                modes = marginal.variational.mode(points[some]).effects
            elif near and len(outer) == 1 and not marginal.integrand.is_quadratic:
                modes = near.effects
            else:
                modes = marginal.nearby(points[some], near) if near else marginal.mode(points[some]).effects
            values = marginal.at(points[some], modes, natural=True)
            effects = evaluate_all(marginal.integrand.natural.values(), values)
            for block, x in zip(marginal.integrand.natural, effects, strict=True):
                whole[some, self.model.slices[block]] = x[0]
        return whole

    @np.errstate(all="ignore")
    def at_start(self, series: int) -> Estimate:
        """Return the effects' mode with the other parameters, if there are any, held at their best start."""
        own = self.target.one_series(series)
        mode = self.marginals[series].mode((start := own.proposer.starts[:, :1])[0])
        value, size = mode.value.item(), own.dimension
        found = Estimate(own.coordinates.natural(start)[0, 0], np.zeros((size, size)), value)
        found = found if value > -np.inf else found.failing("the data do not determine the effects")
        return self.with_effects(found, series, mode)

    def maximise(self, options: Options, objective: Objective, target: Target | None = None) -> Estimates:
        structure = self.model.structure
        if not self.outer.names:
            return Estimates.from_rows(map(self.at_start, range(self.model.series)))
        # Where parameters multiply the effects in a discrete response, Laplace's approximation has false maxima.
        has_loadings = any(x.axis for role in structure.roles.values() for x in role.loadings)
        if has_loadings and any(x.law.discrete for x in structure.observations):
            for marginal in self.marginals:
                marginal.level = min(1, marginal.levels - 1)
        found = maximise(self.outer, target or self.with_starts(), options, objective)
        with np.errstate(all="ignore"):
            for i, marginal in enumerate(self.marginals if structure.bases or structure.processes else ()):
                outer = self.outer.select(np.array([i]))
                found[i] = at_best_smoothness(
                    found[i], marginal, self.model, outer, self.target.one_series(i), options, objective
                )
            for i, marginal in ((i, each) for i, each in enumerate(self.marginals) if not each.integrand.is_quadratic):
                problem = marginal, self.outer.select(np.array([i])), self.target.one_series(i), options, objective
                found[i] = corrected(refined(found[i], *problem), *problem)
            return Estimates.from_rows(self.with_effects(each, i) for i, each in enumerate(found))

    def _felt(self, marginal: Marginal) -> Array:
        """Mark the parameters whose doubt the effects inherit. REML and the Kalman smoother take variances as known."""
        structure = self.model.structure
        if marginal.integrand.flat and marginal.pattern.signs.all():
            return np.zeros(len(self.places), bool)
        scales = [x for x in self.outer.slices if structure.processes and structure.domains(True)[x].lower == 0]
        return ~np.isin(np.arange(len(self.places)), self.outer.places_of(scales))

    def with_effects(self, found: Estimate, series: int, mode: Mode | None = None) -> Estimate:
        """Add the effects' modes, with their conditional covariance and what they inherit from the other parameters."""
        marginal, coordinates = self.marginals[series], self.target.coordinates.select(np.array([series]))
        if marginal.is_hopeless or (marginal.non_smooth and found.status == "failed"):
            return Estimate(np.full(self.model.dimension, np.nan)).failing(_NOT_SMOOTH)
        found = with_lines(found, self.outer)
        assert found.covariance is not None
        block, point = dense(found.covariance), coordinates.unconstrained(found.point[None, None])[0]
        felt = self._felt(marginal) & (found.status != "failed")
        axes = np.zeros((felt.sum(), len(felt)))
        axes[:, felt] = axes_of(block[None, felt][:, :, felt])[0]
        mode, covariance = mode or (marginal.variational or marginal).mode(point), None
        probes = np.concatenate([found.point[None], found.point + _PROBE * axes])
        whole = self._completed(probes, series, mode if mode.value[0] > -np.inf else None)
        if found.status != "failed":
            inherited = np.nan_to_num((whole[1:] - whole[0]) / _PROBE)
            stretch, held = marginal.stretch(point, mode.effects, self.model.slices), np.zeros(whole.shape[1], bool)
            covariance = compact(
                Factored(marginal.pattern, mode.entries[0], stretch, inherited, self.places, block, held)
            )
        kinds = self.model.structure.effect_kinds.capitalize()
        centres = "means, approximately" if marginal.variational else "modes"
        note = f"{kinds} are integrated out {_way(marginal)}, and shown at their conditional {centres}."
        notes = (*found.notes, *[note] * bool(self.model.structure.effects))
        if found.status == "failed" and self.model.structure.effects:
            advice = ". Centring the column of a slope may help" * bool(self.model.structure.correlations)
            is_doubted = not marginal.integrand.is_quadratic and "mcmc" not in notes[0]
            advice += ". The approximation may be at fault; mcmc needs none" * is_doubted
            notes = (notes[0] + advice, *notes[1:])
        return replace(found, point=whole[0], covariance=covariance, notes=notes)


def _way(marginal: Marginal) -> str:
    if marginal.correction:
        return "by importance sampling"
    if not marginal.level:
        return "exactly" if marginal.integrand.is_quadratic else "by Laplace's approximation"
    rest = " for the largest grouping and Laplace's approximation for the rest"
    return f"by adaptive quadrature on {marginal.nodes} nodes" + rest * (marginal.size > marginal.pattern.lead)
