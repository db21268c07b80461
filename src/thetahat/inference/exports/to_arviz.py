"""A posterior in ArviZ's form: `InferenceData` before its version 1, and a `DataTree` from then on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import Error, NotApplicableError, to_install
from thetahat.inference.questions.lines import line_names
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.model.data.covariance import given_all_others, precisions
from thetahat.model.dynamic.order import in_given_order
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.model.observation import Observation
from thetahat.progress import task

_ROW, _DRAWS = "observation", ("chain", "draw")
# ArviZ stacks chains and draws under the last two names.
_RESERVED = (*_DRAWS, "sample", "__sample__")
# Each variable's axes and values, by name.
_Group = dict[str, tuple[tuple[str, ...], Array]]
_BLOCK, _MOST_VALUES = 2**16, 2**28


class MissingExtraError(Error, ImportError):
    """An optional package is not installed."""


def _arviz() -> Any:
    try:
        import arviz
    except ImportError:
        raise MissingExtraError(f"this needs ArviZ; {to_install('arviz')}") from None
    return arviz


def _variables(solution: Solution, chains: Array) -> _Group:
    """Each parameter and derived quantity, with shape (chains, draws), and its levels last if it has any."""
    found, first = {}, 0
    flat = solution.reported(chains.reshape(1, -1, chains.shape[2])).reshape(*chains.shape[:2], -1)
    for name, (axis, labels) in _axes(solution.model).items():
        values = flat[:, :, first : first + len(labels)] if axis else flat[:, :, first]
        found[name] = (*_DRAWS, *filter(None, [axis])), values.copy()
        first += len(labels) or 1
    return found


def _axes(model: Model) -> dict[str, tuple[str, tuple[str, ...]]]:
    """The axis and the labels of each variable. Blocks that share a name stand side by side, and make one."""
    found: dict[str, tuple[str, tuple[str, ...]]] = {}
    for name, expr in (*((x.name, x.symbol) for x in model.spec.parameters), *model.spec.derived.items()):
        axis, labels = found.get(name, (expr.axis, ()))
        found[name] = axis, (*labels, *model.memory.labels.get(expr.axis, ()))
    return found


def _dimension(model: Model, axis: str) -> str:
    """Name an axis for ArviZ: the levels of `site` are `site`, and the terms of `coef` are `coef_term`."""
    slots = model.spec.slots
    terms = (f"{name}_term" for name, (own, _) in _axes(model).items() if own == axis)
    return next((column for column in slots if slots.axis(column) == axis), None) or next(terms)


def _observations(model: Model) -> Array:
    """Return the row of each observation, repeating a row as often as `counts` says."""
    counts = model.values[COUNTS].ravel() if model.counts else np.ones(model.rows)
    if (counts % 1).any():
        raise NotApplicableError("the counts are not whole numbers, so there are no single observations to leave out")
    rows = np.arange(model.rows)[in_given_order(model)]
    return np.repeat(rows, counts[rows].astype(int))


def _pointwise(model: Model, observation: Observation, chains: Array) -> Array:
    if observation.marginal:
        observation, model = given_all_others(observation), model.with_values(precisions(model.values))
    term, draws = pointwise_log_likelihood(model, observation), chains.reshape(1, -1, chains.shape[2])
    found, step = np.empty((draws.shape[1], model.rows)), max(_BLOCK // model.rows, 1)
    with task("Pointwise log-likelihood", len(found)) as advance:
        for first in range(0, len(found), step):
            found[first : first + step] = np.array(evaluate(term, model.at(draws[:, first : first + step])), ndmin=3)[0]
            advance(step)
    return found.reshape(*chains.shape[:2], model.rows)


def _chains(solution: Solution) -> Array:
    if solution.estimate.run is None:
        raise NotApplicableError(
            message("{} gives no draws for ArviZ; fit with {method}", solution.estimator.name, method="mcmc")
        )
    return solution.estimate.run.draws


def _fits_in_memory(solution: Solution) -> bool:
    return solution.n * len(solution.model.spec.observations) * _chains(solution)[:, :, 0].size <= _MOST_VALUES


def _observed(model: Model, line: Observation) -> Array:
    """The response, with NaN in the rows that count only for other lines."""
    return np.where(model.column(line.seen), model.column(line.response.leaf or line.response.value), np.nan)[0]


def _about_data(solution: Solution) -> dict[str, _Group]:
    model, observations = solution.model, solution.model.spec.observations
    rows = _observations(model) if model.counts else in_given_order(model)
    lines = dict(zip(line_names(observations), observations, strict=True))
    return {
        "observed_data": {name: ((_ROW,), _observed(model, each)[rows]) for name, each in lines.items()},
        "log_likelihood": {
            name: ((*_DRAWS, _ROW), _pointwise(model, each, _chains(solution))[:, :, rows])
            for name, each in lines.items()
            if not each.is_determined
        },
    }


def _distinct(names: Iterable[str], taken: set[str]) -> list[str]:
    """The names, changed only where xarray or netCDF could not hold them. They are added to those `taken`.

    A slash parts the groups of a file, so it becomes an underscore, and a name that is taken gains one.
    """
    names, found = list(names), []
    for name in names:
        new = name.replace("/", "_")
        while new in taken or (new != name and new in names):
            new += "_"
        taken.add(new)
        found.append(new)
    return found


def _datasets(model: Model, groups: dict[str, _Group]) -> dict[str, Any]:
    """A dataset for each group. A variable keeps its name before a dimension does, and has it as its `long_name`."""
    import xarray

    taken, axes = set(_RESERVED), {axis: labels for axis, labels in _axes(model).values() if axis}
    variables = list(dict.fromkeys(name for group in groups.values() for name in group))
    names = dict(zip(variables, _distinct(variables, taken), strict=True))
    wanted = [*(_dimension(model, axis) for axis in axes), _ROW]
    dimensions = dict(zip([*axes, _ROW], _distinct(wanted, taken), strict=True)) | {each: each for each in _DRAWS}

    def dataset(group: _Group) -> Any:
        sizes = {axis: size for own, values in group.values() for axis, size in zip(own, values.shape, strict=True)}
        labels = {axis: list(axes[axis]) if axis in axes else np.arange(n) for axis, n in sizes.items()}
        arrays = {
            names[name]: ([dimensions[axis] for axis in own], values, {"long_name": name})
            for name, (own, values) in group.items()
        }
        return xarray.Dataset(arrays, {dimensions[axis]: each for axis, each in labels.items()})

    return {name: dataset(group) for name, group in groups.items() if group}


def to_arviz(solution: Solution) -> Any:
    """Return the posterior for ArviZ, with the data and pointwise log-likelihood unless they exceed 2 GiB."""
    model, chains, run, arviz = solution.model, _chains(solution), solution.estimate.run, _arviz()
    assert run is not None
    groups = {"posterior": _variables(solution, chains)}
    if run.warmup.size:
        groups["warmup_posterior"] = _variables(solution, run.warmup)
    groups["sample_stats"] = {name: (_DRAWS, values.copy()) for name, values in run.chains.statistics.items()}
    if _fits_in_memory(solution) and not (model.counts and (model.values[COUNTS] % 1).any()):
        groups |= _about_data(solution)
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**_datasets(model, groups))
    from xarray import DataTree

    return DataTree.from_dict(_datasets(model, groups))


def loo(solution: Solution) -> Any:
    """Return ArviZ's leave-one-out cross-validation. With several responses, a whole row is left out at a time."""
    model = solution.model
    if model.dependence.feeds_back or any(each.declared.name == "hmm" for each in model.spec.observations):
        raise NotApplicableError(
            "a row cannot be left out of this series, since later rows are predicted from it. Fit the earlier rows and "
            "predict the later ones. arviz.loo(fit.to_arviz()) scores each row given only its past, but by parameters "
            "that its future informs, which flatters the model"
        )
    if not _fits_in_memory(solution):
        raise NotApplicableError("the pointwise log-likelihood would take more than 2 GiB; fit with fewer draws")
    _observations(model)
    data = to_arviz(solution)
    terms = data["log_likelihood"]
    names = list(terms.data_vars)
    terms[names[0]] = sum(terms[name] for name in names)
    return _arviz().loo(data, var_name=names[0], pointwise=True)
