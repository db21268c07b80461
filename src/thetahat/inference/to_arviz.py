"""A posterior in ArviZ's form: `InferenceData` before its version 1, and a `DataTree` from then on."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import Error, NotApplicableError, to_install
from thetahat.inference.fitted import response_name
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS, Model
from thetahat.model.likelihood import pointwise_log_likelihood
from thetahat.model.observation import Observation
from thetahat.progress import task

_ROW = "observation"
_BLOCK, _MOST_VALUES = 2**16, 2**28


class MissingExtraError(Error, ImportError):
    """An optional package is not installed."""


def _arviz() -> Any:
    try:
        import arviz
    except ImportError:
        raise MissingExtraError(f"this needs ArviZ; {to_install('arviz')}") from None
    return arviz


def _variables(solution: Solution, chains: Array) -> dict[str, Array]:
    """Each parameter and derived quantity, with shape (chains, draws), and its levels last if it has any."""
    model, found, first = solution.model, {}, 0
    flat = solution.reported(chains.reshape(1, -1, chains.shape[2])).reshape(*chains.shape[:2], -1)
    for name, axis in _axes(model).items():
        width = len(model.element_names(name, axis))
        found[name] = (flat[:, :, first : first + width] if axis else flat[:, :, first]).copy()
        first += width
    return found


def _axes(model: Model) -> dict[str, str]:
    own = {parameter.name: parameter.symbol.axis for parameter in model.blueprint.parameters}
    return own | {name: expr.axis for name, expr in model.blueprint.derived.items()}


def _dimension(axis: str) -> str:
    """The levels of `site` are the dimension `site`, and the terms of `coef` the dimension `coef_term`."""
    kind, _, name = axis.partition(" of ")
    return name if kind == "levels" else f"{name}_{kind.removesuffix('s')}"


def _observations(model: Model) -> Array:
    """The row of each observation: one that `counts` repeats is left out one copy at a time."""
    counts = model.values[COUNTS].ravel() if model.counts else np.ones(model.rows)
    if (counts % 1).any():
        raise NotApplicableError("the counts are not whole numbers, so there are no single observations to leave out")
    return np.repeat(np.arange(model.rows), counts.astype(int))


def _pointwise(model: Model, observation: Observation, chains: Array) -> Array:
    term, draws = pointwise_log_likelihood(model, observation), chains.reshape(1, -1, chains.shape[2])
    found, step = np.empty((draws.shape[1], model.rows)), max(_BLOCK // model.rows, 1)
    with task("Pointwise log-likelihood", len(found)) as advance:
        for first in range(0, len(found), step):
            found[first : first + step] = evaluate(term, model.at(draws[:, first : first + step]))[0]
            advance(step)
    return found.reshape(*chains.shape[:2], model.rows)


def _chains(solution: Solution) -> Array:
    if solution.estimate.run is None:
        raise NotApplicableError(f'{solution.estimator.name} gives no draws for ArviZ; fit with method="mcmc"')
    return solution.estimate.run.draws


def _fits_in_memory(solution: Solution) -> bool:
    return solution.n * len(solution.model.blueprint.observations) * _chains(solution)[:, :, 0].size <= _MOST_VALUES


def _about_data(solution: Solution) -> dict[str, dict[str, Array]]:
    model, observations = solution.model, solution.model.blueprint.observations
    rows = _observations(model) if model.counts else slice(None)
    columns = {response_name(each): each.response.leaf or each.response.value for each in observations}
    return {
        "observed_data": {name: model.column(expr)[0, rows].copy() for name, expr in columns.items()},
        "log_likelihood": {response_name(o): _pointwise(model, o, _chains(solution))[:, :, rows] for o in observations},
    }


def to_arviz(solution: Solution) -> Any:
    """The data and the pointwise log-likelihood are left out where they would take more than 2 GiB."""
    model, chains, run, arviz = solution.model, _chains(solution), solution.estimate.run, _arviz()
    assert run is not None
    groups = {"posterior": _variables(solution, chains)}
    if run.warmup.size:
        groups["warmup_posterior"] = _variables(solution, run.warmup)
    if run.chains.statistics:
        groups["sample_stats"] = {name: values.copy() for name, values in run.chains.statistics.items()}
    if _fits_in_memory(solution) and not (model.counts and (model.values[COUNTS] % 1).any()):
        groups |= _about_data(solution)
    axes = {name: axis for name, axis in _axes(model).items() if axis}
    settings = {
        "coords": {_dimension(axis): list(model.memory.labels[axis]) for axis in axes.values()},
        "dims": {name: [_dimension(axis)] for name, axis in axes.items()}
        | {name: [_ROW] for name in groups.get("observed_data", ())},
        "save_warmup": True,
    }
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **settings)
    return arviz.from_dict(groups, **settings)


def loo(solution: Solution) -> Any:
    """With several responses, a whole row is left out at a time."""
    if not _fits_in_memory(solution):
        raise NotApplicableError("the pointwise log-likelihood would take more than 2 GiB; fit with fewer draws")
    _observations(solution.model)
    data = to_arviz(solution)
    terms = data["log_likelihood"]
    names = list(terms.data_vars)
    terms[names[0]] = sum(terms[name] for name in names)
    return _arviz().loo(data, var_name=names[0], pointwise=True)
