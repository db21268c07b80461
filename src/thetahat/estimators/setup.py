"""The steps that come before any search: starting values, identification, and the target."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat.errors import UnidentifiedError
from thetahat.estimators.base import Options
from thetahat.estimators.objective import Workload, target_of, with_parts
from thetahat.families.base import Law
from thetahat.kernel.curvature import with_curvature
from thetahat.kernel.numpy_kernel import NumpyKernel
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import Likelihood
from thetahat.model.likelihood.thinning import has_parts, parts_of
from thetahat.model.reading.arguments import check_in_range
from thetahat.optimize.search import LONG
from thetahat.starts.guess import Guess, guess, with_any_start
from thetahat.starts.information import check_identified
from thetahat.starts.priors import Priors, priors_of
from thetahat.target.base import Target

_EVALUATIONS = 40  # A rough cost that chooses the back end: the evaluations for each parameter in one optimisation.
_ROWS_A_PARAMETER, _FEWEST_ROWS = 100, 4000  # A guess from so many rows costs at most one more Newton step.
_ROWS_A_LEVEL = 16  # Enough to start a level within a quarter of the noise.
# Up to this many parameters, differences of a compiled gradient beat an exact Hessian from NumPy.
_MOST_DIFFERENCED = 16
# A compiled kernel keeps its own copy of the data, which for a design of this many numbers is not worth its speed.
_VAST = 2**24


def checked_guess(model: Model, options: Options, with_priors: bool) -> Guess:
    """Return the starts for a search, after checking that the data can tell the parameters apart."""
    if options.start:
        check_in_range(model, model.start(options.start))
    if not with_priors and (found := _from_some_rows(model, options)):
        return found
    found = with_any_start(model, options.start)
    if not found.identified:
        exempt = [x.symbol for x in model.structure.blocks if with_priors and x.prior is not None and x.prior.proper]
        if model.dependence.has_states:
            from thetahat.starts.first_values import check_first_values

            check_first_values(model, found.starts[:, :1], exempt)
        check_identified(model, found.starts, found.spread, exempt, partial(found.drawn, model, 12))
    return found


def _from_some_rows(model: Model, options: Options) -> Guess | None:
    """Return the guess of a long linear model from some of its rows, if those tell all the parameters apart."""
    if not has_parts(model) or options.start or model.structure.is_plain or not model.structure.is_linear:
        return None
    if model.structure.effects != model.structure.bases or model.dependence.is_ordered:
        return None
    levels = sum(map(model.width, model.large_factors()))
    rows = max(_ROWS_A_PARAMETER * (model.dimension - levels), _ROWS_A_LEVEL * levels, _FEWEST_ROWS)
    part = next(parts_of(model, np.arange(model.series), rows), None)
    if not part or (found := guess(part)).identified or not (model.structure.bases or levels):
        return found if part and found.identified else None
    with suppress(UnidentifiedError):
        check_identified(part, found.starts, found.spread, [], partial(found.drawn, part, 12))
        return found
    return None


def shared_guess(model: Model, options: Options, with_priors: bool) -> Guess:
    """Return the given start for every series, with the first one's rough spread."""
    if not options.start or model.series == 1:
        return guess(model, options.start)
    one = guess(model.select(np.array([0])), options.start)
    return replace(one, starts=one.starts.repeat(model.series, 0), spread=one.spread.repeat(model.series, 0))


def optimising(model: Model, options: Options, found: Guess) -> Workload:
    """Return the work expected of a fit. A search is always worth compiling for, and so are the steps to a shape."""
    vast = any(x.shape[1] > 1 and x.size > _VAST for x in model.values.values() if x.ndim == 3)
    structure, size = model.structure, len(model.names)
    searches = found.curved or not structure.has_one_mode(False) or (structure.is_plain and size > 2)
    # Each cut of an ordinal response would take several passes over the rows for an exact Hessian.
    searches |= has_parts(model) and any(each.law.name == "ordinal" for each in structure.observations)
    backend = "numpy" if vast and options.backend == "auto" else options.backend
    # Only parameters with many elements, such as a formula's coefficients, have such a Hessian.
    is_differenced = size <= _MOST_DIFFERENCED or size == len(structure.symbols)
    return Workload(math.inf if searches and is_differenced else _EVALUATIONS * size, backend)


def objective_target(
    model: Model, objective: Likelihood, found: Guess, options: Options, priors: tuple[Law, ...] = ()
) -> Target:
    """Return the objective as a target over the parameters' ranges, with its exact Hessian where that is cheap."""
    job, ranges = optimising(model, options, found), model.structure.bijectors(priors)

    def with_hessian(target: Target) -> Target:
        if (job.evaluations == math.inf and job.backend != "numpy") or (own := target.expression) is None:
            return target
        scalar, unknowns = target.coordinates.rewrite(own.expr), target.coordinates.maps.unknowns
        # Beside an exact Hessian the kernel is seldom called, and a compiled one would first copy the design. But a
        # long and wide one is led from a part of its rows to all by gradients alone.
        is_long = target.cost >= LONG and target.dimension > _MOST_DIFFERENCED
        plain = NumpyKernel(scalar, unknowns, own.values) if job.backend == "auto" and not is_long else target.kernel
        curved = with_curvature(plain, scalar, unknowns, own.values)
        return target if curved is plain else replace(target, kernel=curved)

    return with_hessian(with_parts(target_of(model, objective, ranges, found, job), model, found, job, with_hessian))


def priors_for(model: Model, found: Guess, options: Options, *, for_mode: bool = False) -> Priors:
    """Return the priors. The defaults follow the data alone, so that the user's start does not move the posterior."""
    needs_defaults = options.start and any(block.prior is None for block in model.structure.blocks)
    return priors_of(model, guess(model) if needs_defaults else found, for_mode=for_mode)
