"""The steps that come before any search: starting values, identification, and the target."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimators.base import Options
from thetahat.families.base import Family
from thetahat.kernel.curvature import with_curvature
from thetahat.model.arguments import check_in_range
from thetahat.model.bound import Model
from thetahat.model.likelihood import Likelihood, log_likelihood
from thetahat.optimize.search import ROUGHLY, find_peaks
from thetahat.starts.guess import Guess, guess, starts_of
from thetahat.starts.information import check_identified
from thetahat.starts.priors import Priors, priors_of
from thetahat.target.base import Target
from thetahat.target.of_model import Job, posterior, target_of, with_priors

# What a climb costs, in evaluations for each parameter, with a gradient counted as three values.
_CLIMB = 40
_HEAD, _CLEAR = 3000, 20
# Anything but a plain family is climbed from about this many starts.
_RIVALS = 16
# A compiled kernel keeps its own copy of the data, which for a design of this many numbers is not worth its speed.
_VAST = 2**24


def checked_guess(model: Model, options: Options, with_priors: bool = False) -> Guess:
    if not options.thorough and options.start and model.series > 1:
        # Resamples share their start, and a rough spread.
        one = guess(model.select(np.array([0])), options.start)
        return replace(one, starts=one.starts.repeat(model.series, 0), spread=one.spread.repeat(model.series, 0))
    if options.thorough and options.start:
        check_in_range(model, model.start(options.start))
    found = guess(model, options.start)
    if options.thorough and options.start and (found.curved or not model.structure.is_plain) and model.series == 1:
        # The user's start stays first, and those from the data may still rescue it.
        found = replace(found, starts=np.concatenate([found.starts, starts_of(model)], axis=1))
    if options.thorough and not found.identified:
        exempt = [
            p.symbol for p in model.blueprint.parameters if with_priors and p.prior is not None and p.prior.proper
        ]
        check_identified(model, found.starts, found.spread, exempt)
    return found


def climbing(model: Model, options: Options) -> Job:
    vast = any(x.shape[1] > 1 and x.size > _VAST for x in model.values.values() if x.ndim == 3)
    climbs = 1 if all(isinstance(each.law, Family) for each in model.blueprint.observations) else _RIVALS
    return Job(climbs * _CLIMB * len(model.names), "numpy" if vast and options.backend == "auto" else options.backend)


def objective_target(model: Model, objective: Likelihood, options: Options) -> Target:
    """An objective that ignores the priors, over the parameters' own ranges."""
    ranges, found = model.structure.bijectors(), checked_guess(model, options)
    target = _curved(target_of(model, objective, ranges, found, climbing(model, options)), objective)
    dynamics = model.blueprint.dynamics
    if dynamics.feeds_back and options.thorough and model.series == 1 and model.rows > 4 * _HEAD:
        return _from_first_rows(model, target, found, options)
    return target


def _from_first_rows(model: Model, target: Target, found: Guess, options: Options) -> Target:
    """The first rows of a long series serve for the search, if they leave one peak clear of the rest."""
    from thetahat.model.dynamic.rows import on_other_rows

    head = on_other_rows(model, model.table.take(np.arange(_HEAD)))
    short = target_of(head, log_likelihood(head), head.structure.bijectors(), found, climbing(head, options))
    peaks = find_peaks(short, tolerance=ROUGHLY)
    best, heights = peaks.value.argmax(), peaks.value[0]
    if not peaks.regular[0, best] or ((heights < heights[best] - 1) & (heights > heights[best] - _CLEAR)).any():
        return target
    return replace(target, starts=peaks.point[:, [best]], unimodal=True)


def _curved(target: Target, objective: Likelihood) -> Target:
    scalar, unknowns = target.coordinates.rewrite(objective.expr), target.coordinates.maps.unknowns
    return replace(target, kernel=with_curvature(target.kernel, scalar, unknowns, objective.values))


def guess_and_priors(model: Model, options: Options, *, for_mode: bool = False) -> tuple[Guess, Priors]:
    found = checked_guess(model, options, with_priors=True)
    needs_defaults = options.start and any(p.prior is None for p in model.blueprint.parameters)
    return found, priors_of(model, guess(model) if needs_defaults else found, for_mode=for_mode)


def mode_target(model: Model, options: Options) -> tuple[Target, Priors]:
    """The posterior density of the parameters themselves, with no Jacobian."""
    found, priors = guess_and_priors(model, options, for_mode=True)
    objective, ranges = posterior(log_likelihood(model), priors), model.structure.bijectors(priors.laws)
    target = with_priors(target_of(model, objective, ranges, found, climbing(model, options)), model, found)
    return _curved(target, objective), priors
