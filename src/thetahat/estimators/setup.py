"""The steps that come before any search: starting values, identification, and the target."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimators.base import Options
from thetahat.families.base import Family, Law
from thetahat.kernel.curvature import with_curvature
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood, log_likelihood
from thetahat.model.reading.arguments import check_in_range
from thetahat.optimize.search import ROUGHLY, find_optima
from thetahat.starts.guess import Guess, guess, starts_of
from thetahat.starts.information import check_identified
from thetahat.starts.priors import Priors, priors_of
from thetahat.target.base import Target
from thetahat.target.of_model import Workload, target_of

# Rough costs that choose the back end: evaluations for each parameter in one optimisation, and the usual restarts.
_EVALUATIONS, _RESTARTS = 40, 16
# Judgements: the rows of a long series that serve for its search, and the lead that more rows are unlikely to reverse.
_HEAD, _CLEAR = 3000, 20
# A compiled kernel keeps its own copy of the data, which for a design of this many numbers is not worth its speed.
_VAST = 2**24


def checked_guess(model: Model, options: Options, with_priors: bool) -> Guess:
    """Return the starts for a search, after checking that the data can tell the parameters apart."""
    if options.start:
        check_in_range(model, model.start(options.start))
    found = guess(model, options.start)
    if options.start and (found.curved or not model.structure.is_plain) and model.series == 1:
        # The user's start stays first, and those from the data may still rescue it.
        found = replace(found, starts=np.concatenate([found.starts, starts_of(model)], axis=1))
    if not found.identified:
        exempt = [x.symbol for x in model.structure.blocks if with_priors and x.prior is not None and x.prior.proper]
        check_identified(model, found.starts, found.spread, exempt)
    is_long = model.spec.dynamics.feeds_back and model.series == 1 and model.rows > 4 * _HEAD
    if is_long and not (with_priors or model.structure.effects):
        return _from_first_rows(model, found, options)
    return found


def shared_guess(model: Model, options: Options, with_priors: bool) -> Guess:
    """Return the given start for every series, with the first one's rough spread."""
    if not options.start or model.series == 1:
        return guess(model, options.start)
    one = guess(model.select(np.array([0])), options.start)
    return replace(one, starts=one.starts.repeat(model.series, 0), spread=one.spread.repeat(model.series, 0))


def optimising(model: Model, options: Options) -> Workload:
    vast = any(x.shape[1] > 1 and x.size > _VAST for x in model.values.values() if x.ndim == 3)
    starts = 1 if all(isinstance(each.law, Family) for each in model.spec.observations) else _RESTARTS
    backend = "numpy" if vast and options.backend == "auto" else options.backend
    return Workload(starts * _EVALUATIONS * len(model.names), backend)


def objective_target(
    model: Model, objective: Likelihood, found: Guess, options: Options, priors: tuple[Law, ...] = ()
) -> Target:
    """Return the objective as a target over the parameters' ranges, with its exact Hessian where that is cheap."""
    target = target_of(model, objective, model.structure.bijectors(priors), found, optimising(model, options))
    scalar, unknowns = target.coordinates.rewrite(objective.expr), target.coordinates.maps.unknowns
    return replace(target, kernel=with_curvature(target.kernel, scalar, unknowns, objective.values))


def _from_first_rows(model: Model, found: Guess, options: Options) -> Guess:
    """Start a long series from the optimum of its first rows, if that stands clear of their other optima."""
    from thetahat.model.dynamic.rows import on_other_rows

    head = on_other_rows(model, model.table.take(np.arange(_HEAD)))
    short = target_of(head, log_likelihood(head), head.structure.bijectors(), found, optimising(head, options))
    optima = find_optima(short, tolerance=ROUGHLY)
    best, heights = optima.value.argmax(), optima.value[0]
    if not optima.regular[0, best] or ((heights < heights[best] - 1) & (heights > heights[best] - _CLEAR)).any():
        return found
    return replace(found, starts=short.coordinates.natural(optima.point[:, [best]]), suffices=True)


def priors_for(model: Model, found: Guess, options: Options, *, for_mode: bool = False) -> Priors:
    """Return the priors. The defaults follow the data alone, so that the user's start does not move the posterior."""
    needs_defaults = options.start and any(block.prior is None for block in model.structure.blocks)
    return priors_of(model, guess(model) if needs_defaults else found, for_mode=for_mode)
