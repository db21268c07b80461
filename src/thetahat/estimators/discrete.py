"""Estimate a model with its discrete unknowns summed out, and then say what the data show of those."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError, listing
from thetahat.estimators.base import Options, loglik_at
from thetahat.estimators.estimates import Estimate, Estimates
from thetahat.model.bound import Model
from thetahat.model.formulas.smooths import with_sizes
from thetahat.model.likelihood.cells import cell_probabilities, drawn_cells
from thetahat.model.likelihood.summing import MOST_TERMS, Sum, is_unbounded
from thetahat.precision.band import Shape
from thetahat.precision.covariance import Factored, compact, dense
from thetahat.precision.pattern import Pattern
from thetahat.solvers.triangle import axes_of

_PROBE = 1e-3  # In standard errors.
# The top quarter of an unbounded unknown's values may hold this probability. Those beyond them then hold far less.
_NEGLIGIBLE, _MOST_GROWTH = 1e-4, 64
_AT_LIMIT = "mass_at_limit"


def for_outer(model: Model, options: Options) -> Options:
    """Leave out any start for what is summed over."""
    names = {each.name for each in model.spec.discrete}
    start = {name: x for name, x in (options.start or {}).items() if name.partition("[")[0] not in names}
    return replace(options, start=start or None)


def _joined(total: Sum, outer: Array, cells: Array) -> Array:
    """Return vectors of all the parameters, from those of the others and a cell for each level."""
    model = total.model
    whole = np.empty((*outer.shape[:-1], model.dimension))
    whole[..., model.places_of(total.outer.slices)] = outer
    for unknown, values in zip(model.spec.discrete, total.grid, strict=True):
        whole[..., model.slices[unknown.symbol]] = values[cells]
    return whole


def with_drawn_values(total: Sum, outer: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw the unknowns at each of these vectors of the others. Return all, and the mean probability of each cell."""
    cells, mean = [], 0.0
    for each in cell_probabilities(total.outer, outer):
        cells.append(drawn_cells(each, rng))
        mean += each.sum(0) / len(outer)
    return _joined(total, outer, np.concatenate(cells)), np.asarray(mean)


def _with_mode(total: Sum, found: Estimate) -> tuple[Estimate, Array]:
    """The errors of the likeliest values have their conditional variance, and what the other parameters add."""
    from scipy import sparse

    model, size = total.model, len(found.point)
    block = np.zeros((size, size)) if found.covariance is None else dense(found.covariance)
    points = found.point + _PROBE * np.vstack([np.zeros(size), axes_of(block[None])[0]])
    probabilities = np.concatenate(list(cell_probabilities(total.outer, points)))
    means = (probabilities @ total.grid.T).mT
    variances = (probabilities[0] * np.square(total.grid[:, None] - means[0, :, :, None])).sum(2).ravel()
    own, places = model.places_of(x.symbol for x in model.spec.discrete), model.places_of(total.outer.slices)
    inherited = np.empty((size, model.dimension))
    inherited[:, places], inherited[:, own] = points[1:] - points[0], (means[1:] - means[0]).reshape(size, len(own))
    stretch = sparse.csr_array((np.sqrt(variances), (own, np.arange(len(own)))), (model.dimension, len(own)))
    pattern, held = Pattern(Shape(1), len(own), 0, np.ones(len(own))), np.zeros(model.dimension, bool)
    covariance = Factored(pattern, np.ones(len(own)), stretch, np.nan_to_num(inherited / _PROBE), places, block, held)
    point, names = _joined(total, found.point, probabilities[0].argmax(1)), [x.name for x in model.spec.discrete]
    note = f"The likelihood is summed over {listing(names)}, shown at the likeliest value; states gives them all."
    return replace(found, point=point, covariance=compact(covariance)).noting(note), probabilities[0]


def _with_draws(total: Sum, found: Estimate, rng: np.random.Generator) -> tuple[Estimate, Array]:
    from thetahat.diagnostics import diagnose
    from thetahat.estimators.methods.mcmc import with_figures

    assert found.run is not None
    chains, model = found.run.chains, total.model
    count, length, size = chains.points.shape
    draws, probabilities = with_drawn_values(total, chains.points.reshape(count * length, size), rng)
    warmup = np.full((*chains.warmup.shape[:2], model.dimension), np.nan)
    warmup[..., model.places_of(total.outer.slices)] = chains.warmup
    chains = replace(chains, points=draws.reshape(count, length, -1), warmup=warmup)
    run = replace(found.run, chains=chains, diagnosis=diagnose(np.moveaxis(chains.points, 2, 0)))
    return with_figures(replace(found, point=run.diagnosis.mean, run=run), model), probabilities


def _by_itself(total: Sum, options: Options, is_sampled: bool) -> Estimate:
    """With no other parameter there is nothing to seek, and draws are exact."""
    from thetahat.samplers.base import Chains
    from thetahat.samplers.verdict import Run

    if not is_sampled:
        return Estimate(np.empty(0), np.empty((0, 0)), float(loglik_at(total.outer, np.empty((1, 0)))[0]))
    nothing: Any = None
    chains = Chains("exact", np.empty((options.chains, options.draws, 0)), np.empty((options.chains, 0, 0)), 1.0)
    reason = "exact, because every unknown is discrete"
    figures = {"sampler": "exact", "reason": reason, "acceptance_rate": 1.0}
    return Estimate(np.empty(0), diagnostics=figures, run=Run(chains, nothing, None, (reason,)))


def _completed(total: Sum, found: Estimate, rng: np.random.Generator) -> Estimate:
    model = total.model
    if not np.isfinite(found.point).all():
        return replace(found, point=np.full(model.dimension, np.nan), covariance=None)
    found, probabilities = _with_draws(total, found, rng) if found.run else _with_mode(total, found)
    own = zip(model.spec.discrete, total.ranges, total.grid, strict=True)
    tops = {x.name: probabilities[:, y > 0.75 * values[-1]].sum(1).max() for x, values, y in own if is_unbounded(x)}
    return replace(found, diagnostics=found.diagnostics | ({_AT_LIMIT: tops} if tops else {}))


def summed_out(solve: Callable[[Model, Options], Estimates], method: str, model: Model, options: Options) -> Estimates:
    """Return what `solve` finds of the other parameters, with the discrete unknowns among them."""
    if method not in ("mle", "map", "mcmc"):
        raise NotApplicableError(f"{method} cannot sum over {model.spec.discrete[0].name}; mle, map and mcmc can")

    def of_series(series: int) -> Estimate:
        total = Sum(model.select(np.array([series])))
        own = replace(for_outer(model, options), streams=options.streams[series : series + 1] or (series,))
        found = solve(total.outer, own)[0] if total.outer.dimension else _by_itself(total, own, method == "mcmc")
        return _completed(total, found, np.random.default_rng([own.seed, 7, *own.streams]))

    return Estimates.from_rows(map(of_series, range(model.series)))


def check_limits(model: Model, estimate: Estimate) -> Model | Estimate:
    """Return the model with a sum that reaches further, if an unbounded unknown comes near the end of this one."""
    total, masses = Sum(model), estimate.diagnostics.get(_AT_LIMIT, {})
    ends = {x.name: int(values[-1]) for x, values in zip(model.spec.discrete, total.ranges, strict=True)}
    figures = {key: x for key, x in estimate.diagnostics.items() if key != _AT_LIMIT}
    if not (short := {name: 2 * ends[name] for name, mass in masses.items() if mass > _NEGLIGIBLE}):
        return replace(estimate, diagnostics=figures | ({"knots": dict(model.memory.sizes)} if masses else {}))
    first = Sum(replace(model, memory=replace(model.memory, sizes={})))
    if total.grid.size * 2 ** len(short) > min(_MOST_GROWTH * first.grid.size, MOST_TERMS / model.rows):
        return replace(estimate, notes=()).failing(
            f"the data set no upper limit on {listing(short)}: values beyond {max(short.values()) // 2:,} stay "
            "plausible. Give it, or what it trades off against, a tighter prior"
        )
    return with_sizes(model, short)
