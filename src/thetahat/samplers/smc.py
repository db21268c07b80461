"""Tempered sequential Monte Carlo, for posteriors with several modes (Del Moral, Doucet and Jasra 2006).

Particles go from a reference q, half of it spread over the prior and half at the known modes, through
q^(1-β)·p^β to the target p. Each chain is an independent population, and its draws stay in the order of their
ancestry, so R-hat and ESS show both unsteady mode weights and particles that are still alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thetahat import progress
from thetahat.arrays import Array
from thetahat.errors import FitError
from thetahat.optimize.descents import optimise_from
from thetahat.optimize.search import search
from thetahat.samplers.base import Chains, Plan, key_from
from thetahat.samplers.importance import log_densities
from thetahat.samplers.modes import Modes, distinct_modes
from thetahat.samplers.t_mixture import Tails, TMixture
from thetahat.target.base import Posterior

# These are judgements, which trade time against a missed mode or tail. `misfit` and R-hat check the outcome.
_TAILS, _WIDE_SHARE = Tails(5, 3, 3), 0.15
_FEWEST_PARTICLES = 1000
_SURVIVAL = 0.6  # Each rise in β keeps this share of the effective particles.
_MOST_STAGES = 200
_MOST_MODES = 16
_FITTED_ON = 4000
_POOR_FIT = 8  # Where p at one particle in 100 is this many times what the proposal expects, the ends may be cut short.
_WORST_FIT = 8  # The most that is trusted, for each parameter and each unit of effort.
_MOST_PIECED = 24  # Above this dimension a piece has too few particles to be fitted.
_PIECES, _MOST_ROUNDS, _CALM_ROUNDS = 24, 24, 6


class _Particles(NamedTuple):
    """Points of shape (dimension, chains, particles), with their log-densities under the target and the reference."""

    points: Array
    log_p: Array
    log_q: Array

    @property
    def flat(self) -> Array:
        return self.points.reshape(1, len(self.points), -1)


def _with_prior(target: Posterior, modes: Modes) -> TMixture:
    """Return a mixture with a component at each mode, and one that spans the region which the search explores."""
    if target.proposer.explore is None:
        middle, width = modes.centre[0, 0], 10 * np.hypot.reduce(modes.factor[0, 0], axis=1)
    else:
        explored = target.proposer.explored(1024)[0]
        low, middle, high = np.quantile(explored, [0.05, 0.5, 0.95], axis=0)
        width = (high - low) / 3
    centre = np.concatenate([modes.centre[:, :_MOST_MODES], middle[None, None]], axis=1)
    axes = np.concatenate([modes.factor[:, :_MOST_MODES], np.diag(width)[None, None]], axis=1)
    return TMixture.along(centre, axes, np.append(modes.weight[0, :_MOST_MODES], 1)[None] / 2, _TAILS)


def _next_rise(gaps: Array, room: float) -> float:
    """Return the largest rise in β, at most `room`, that keeps enough of the particles inside the support."""
    gaps = gaps[np.isfinite(gaps)]
    gaps = gaps - gaps.max()

    def keeps(rise: float) -> bool:
        weights = np.exp(rise * gaps)
        return weights.sum() ** 2 >= _SURVIVAL * len(gaps) * np.square(weights).sum()

    if keeps(room):
        return room
    low, high = -690.0, math.log(room)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps(math.exp(middle)) else (low, middle)
    return math.exp(low)


def _clusters(points: Array, count: int) -> Array:
    """Assign points to the nearest of `count` centres, each chosen as the point farthest from the earlier ones."""
    owners, nearest = np.zeros(len(points), dtype=int), np.square(points - points[0]).sum(1)
    for cluster in range(1, count):
        distances = np.square(points - points[nearest.argmax()]).sum(1)
        owners[distances < nearest], nearest = cluster, np.minimum(distances, nearest)
    return owners


def far_apart(points: Array, count: int) -> Array:
    """Return the place of the most typical point in each of so many clusters, or in as many as there are."""
    standard = (points - points.mean(0)) / points.std(0)
    owners = _clusters(standard, count)
    clusters = (np.flatnonzero(owners == each) for each in np.unique(owners))
    return np.array([x[np.square(standard[x] - standard[x].mean(0)).sum(1).argmin()] for x in clusters])


class _Sampler:
    def __init__(self, target: Posterior, plan: Plan, modes: Modes, effort: int) -> None:
        self.target, self.axes, self.rng = target, modes.factor[0, 0], plan.rng(2, effort)
        self.reference = self.proposal = _with_prior(self.target, modes)
        self.shape = plan.chains, max(plan.draws, _FEWEST_PARTICLES) * effort
        self.particles = self._measured(self._drawn(self.reference))
        self.accepted, self.moves = 0.0, 0

    def _drawn(self, mixture: TMixture) -> Array:
        return mixture.draw([key_from(self.rng)], math.prod(self.shape), _WIDE_SHARE).reshape(-1, *self.shape)

    def _log_density(self, mixture: TMixture, points: Array) -> Array:
        return mixture.log_density(points.reshape(1, len(points), -1), _WIDE_SHARE).reshape(self.shape)

    def _measured(self, points: Array) -> _Particles:
        log_p = log_densities(self.target, points.reshape(1, len(points), -1)).reshape(self.shape)
        return _Particles(points, log_p, self._log_density(self.reference, points))

    def resample(self, rise: float) -> None:
        """Resample systematically, which keeps the particles in the order of their ancestry."""
        particles, count = self.particles, self.shape[1]
        log_weights = rise * (particles.log_p - particles.log_q)
        totals = np.exp(log_weights - log_weights.max(1, keepdims=True)).cumsum(1)
        marks = (np.arange(count) + self.rng.random((len(totals), 1))) / count * totals[:, -1:]
        pick = np.arange(len(totals))[:, None], np.array([*map(np.searchsorted, totals, marks)]).clip(max=count - 1)
        self.particles = _Particles(particles.points[:, pick[0], pick[1]], particles.log_p[pick], particles.log_q[pick])

    def _propose(self, points: Array, log_ratio: Array | float, beta: float) -> Array:
        old, new = self.particles, self._measured(points)
        gain = beta * (new.log_p - old.log_p) + (1 - beta) * (new.log_q - old.log_q) + log_ratio
        taken = gain > -self.rng.standard_exponential(self.shape)
        self.particles = _Particles(*(np.where(taken, *pair) for pair in zip(new, old, strict=True)))
        self.accepted, self.moves = self.accepted + taken.mean(), self.moves + 1
        return taken

    def refit_proposal(self) -> None:
        some = self.particles.flat[:, :, :: max(1, math.prod(self.shape) // _FITTED_ON)]
        for _ in range(2):
            self.proposal = self.proposal.refitted(
                some, np.full((1, some.shape[2]), 1 / some.shape[2]), 2 * len(some[0]) + 10
            )

    def move(self, beta: float, renewals: float, most: int) -> None:
        """Propose from the fitted mixture, then step by a difference of two particles (ter Braak 2006), and repeat."""
        dimension, renewed = len(self.particles.points), np.zeros(self.shape)
        for _ in range(most):
            drawn = self._drawn(self.proposal)
            ratio = self._log_density(self.proposal, self.particles.points) - self._log_density(self.proposal, drawn)
            renewed += self._propose(drawn, ratio, beta)
            first, second = (self.particles.points[:, :, self.rng.permutation(self.shape[1])] for _ in range(2))
            size = np.minimum(np.exp(self.rng.uniform(-3, 0.7, self.shape)) * 1.7 / math.sqrt(dimension), 1)
            # A short step renews a particle by little.
            renewed += self._propose(self.particles.points + size * (first - second), 0.0, beta) * size**2
            if np.quantile(renewed, 0.25) >= renewals:
                return

    def misfit(self) -> float:
        """Return how far the target exceeds the proposal at the worst particle in 100, relative to the median one."""
        ratios = self.particles.log_p - self._log_density(self.proposal, self.particles.points)
        return float(np.exp(np.quantile(ratios, 0.99) - np.median(ratios)))

    def _standard(self) -> Array:
        """Return the particles as rows, measured from the first along the axes of the heaviest mode."""
        points = self.particles.flat[0]
        return np.linalg.solve(self.axes, points - points[:, :1]).T

    def _pieces(self, count: int) -> Iterator[tuple[Array, Array, float]]:
        """Yield the centre, the factor and the weight of each cluster that has enough distinct particles."""
        some = np.s_[:: max(1, math.prod(self.shape) // _FITTED_ON)]
        points, standard = self.particles.flat[0].T[some], self._standard()[some]
        owners = _clusters(standard / standard.std(0), count)
        for own in (points[owners == piece] for piece in range(count)):
            if len(np.unique(own[:, 0])) > self.target.dimension + 1:
                factor = np.linalg.qr(own - own.mean(0)).R.T / math.sqrt(len(own) - 1)
                yield own.mean(0), factor, max(len(own) / len(points), 0.5 / count)

    def follow_ridges(self, finest: int) -> None:
        """Propose from short pieces fitted along the particles. Those at the ends reach further out each round."""
        whole, widths = (
            list(zip(self.proposal.centre[0], self.proposal.factor[0], self.proposal.weight[0] / 4, strict=True)),
            [],
        )
        for turn in range(_MOST_ROUNDS):
            # Long pieces reach further, and short ones fit better.
            pieces = self._pieces(finest if turn % 2 else _PIECES // 2)
            centre, factor, weight = (np.array([x], order="C") for x in zip(*whole, *pieces, strict=True))
            self.proposal = TMixture(centre, factor, weight / weight.sum(), _TAILS)
            widths.append(self._standard().std(0))
            self.move(1.0, math.inf, 4)
            calm = len(widths) >= _CALM_ROUNDS and (self._standard().std(0) < 1.02 * widths[-_CALM_ROUNDS]).all()
            if turn % 2 and calm and self.misfit() < _POOR_FIT:
                return

    def find_modes(self) -> int:
        """Count the modes that the particles occupy, which the search may have missed, and propose from them."""
        points = self.particles.flat.swapaxes(1, 2)
        optima = optimise_from(self.target, points[:, :: points.shape[1] // 24], 40)
        modes = distinct_modes(self.target, optima)
        if modes.smooth[0] and modes.weight.shape[1] > 1:
            self.proposal = _with_prior(self.target, modes)
        return modes.weight.shape[1]


def sample_from(target: Posterior, plan: Plan, modes: Modes, effort: int = 1, is_strict: bool = False) -> Chains:
    """Run SMC from known modes. `effort` multiplies the particles and the moves.

    If it `is_strict`, it gives up at once on a posterior that a mixture at the modes does not fit.
    """
    with np.errstate(all="ignore"), progress.task("Tempering", 1.2) as advance:
        sampler, beta, stages = _Sampler(target, plan, modes, effort), 0.0, 0
        if not np.isfinite(sampler.particles.log_p - sampler.particles.log_q).any(1).all():
            raise FitError("no particle fell inside the support; give a start there")
        while beta < 1 and stages < _MOST_STAGES:
            rise = _next_rise(sampler.particles.log_p - sampler.particles.log_q, 1 - beta)
            sampler.resample(rise)
            beta, stages = 1.0 if rise == 1 - beta else beta + rise, stages + 1
            sampler.refit_proposal()
            sampler.move(beta, effort, 6 * effort)
            advance(rise)
        found = sampler.find_modes()
        for _ in range(2):
            sampler.refit_proposal()
            sampler.move(1.0, 2 * effort, 15 * effort)
        if sampler.misfit() > _POOR_FIT and target.dimension <= _MOST_PIECED and not is_strict:
            sampler.follow_ridges(round(_PIECES * math.sqrt(effort)))
        misfit = sampler.misfit()
        kept = np.linspace(0, sampler.shape[1] - 1, plan.draws).round().astype(int)
        points = sampler.particles.points[:, :, kept].transpose(1, 2, 0)
    details = {"stages": stages, "optima": found, "particles": math.prod(sampler.shape)}
    trouble = None if beta == 1 else f"tempering had not reached the posterior after {stages} stages"
    if trouble is None and not misfit < (_POOR_FIT if is_strict else _WORST_FIT * target.dimension * effort):
        trouble = "the particles cannot move freely in the narrow parts of the posterior, so those may be cut short"
    acceptance = sampler.accepted / sampler.moves
    return Chains("smc", points, points[:, :0], acceptance, {"lp": sampler.particles.log_p[:, kept]}, details, trouble)


def sample(target: Posterior, plan: Plan) -> Chains:
    return sample_from(target, plan, distinct_modes(target, search(target.doubted()).optima))
