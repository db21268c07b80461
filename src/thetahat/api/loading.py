"""`load`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.api.request import Request
from thetahat.api.sampling import model_of_function
from thetahat.arrays import Array
from thetahat.batch.saving import batch_from
from thetahat.diagnostics import diagnose
from thetahat.errors import DataError, Error, named_error
from thetahat.estimators import find_estimator
from thetahat.estimators.base import loglik_at
from thetahat.estimators.estimates import Estimate
from thetahat.inference.intervals.sandwich import Sandwich
from thetahat.inference.solution import Solution
from thetahat.model.bound import Exceedances, Model
from thetahat.model.data.binding import bind
from thetahat.model.data.covariance import MATRIX_ROW
from thetahat.model.dynamic.description import PLACE_IN_SERIES
from thetahat.model.formulas.smooths import with_sizes
from thetahat.model.reading.functions import PythonFunction, functions_from
from thetahat.options import checked, checks_options
from thetahat.output.archive import read_archive
from thetahat.output.store import factored_from, from_record, kept_apart, options_from
from thetahat.results.candidates import Comparisons, Rankings
from thetahat.results.comparison import Comparison
from thetahat.results.fit import Fit
from thetahat.results.fits import Fits
from thetahat.results.ranking import Ranking
from thetahat.samplers.base import Chains
from thetahat.samplers.verdict import Run
from thetahat.tables import Table
from thetahat.tables.cells import Notation
from thetahat.tables.columns import CellError, Column, Kind, Levels, TypedColumn

_Functions = tuple[PythonFunction, ...]


@checks_options
def load(path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None) -> Any:
    """Open what `save` wrote. The result answers every query as the original did. Nothing in the file is executed.

    Args:
        path: The saved file.
        functions: The Python functions that the model called, by name. The file holds no code, so it needs them again.

    Returns:
        A result of the kind that was saved, such as a `Fit`, a `Comparison` or a `Ranking`.

    Raises:
        DataError: The file is missing, damaged, no saved result, or from a newer release.
    """
    with read_archive(path) as contents:
        return _result(contents, functions_from(functions or {}))


@dataclass(frozen=True)
class _LabelledColumn:
    """A column as it was understood when it was fitted, so that no rule for reading cells is applied twice."""

    kind: Kind
    codes: Array
    labels: tuple[str, ...]
    values: Array | None
    is_ranked: bool

    def numbers(self) -> Array:
        if self.values is None:
            raise CellError(np.arange(len(self.codes)), self.labels[self.codes[0]], "is a label, not a number")
        return self.values

    def levels(self) -> Levels:
        used, codes = np.unique(np.append(self.codes, -1), return_inverse=True)
        return codes[:-1] - 1, tuple(map(self.labels.__getitem__, used[1:].tolist()))

    def take(self, rows: Array) -> Column:
        return replace(self, codes=self.codes[rows], values=None if self.values is None else self.values[rows])

    def for_frame(self) -> Any:
        return np.array([*self.labels, None], dtype=object)[self.codes] if self.values is None else self.values


@dataclass(frozen=True)
class _CensoredColumn:
    lower: Array
    upper: Array
    kind: Kind = "censored"

    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    def numbers(self) -> Array:
        if (rows := np.flatnonzero(self.lower < self.upper)).size:
            raise CellError(rows, "a limit", "is censored, so it can only be a response")
        return self.lower

    def levels(self) -> Levels:
        return TypedColumn(self.for_frame()).levels()

    def take(self, rows: Array) -> Column:
        return _CensoredColumn(self.lower[rows], self.upper[rows])

    def for_frame(self) -> Any:
        return np.where(np.isfinite(self.lower), self.lower, self.upper)


def _shaped(values: Any, *shape: int, dtype: type = float) -> Array:
    array: Array = np.asarray(values, dtype=dtype)
    if array.shape != shape:
        raise ValueError(f"an array has shape {array.shape} in place of {shape}")
    return array


def _column(record: dict[str, Any], rows: int) -> Column:
    if record["kind"] == "censored":
        return _CensoredColumn(_shaped(record["lower"], rows), _shaped(record["upper"], rows))
    if "codes" not in record:
        return TypedColumn(_shaped(record["numbers"], rows))
    values = _shaped(record["numbers"], rows) if "numbers" in record else None
    codes = _shaped(record["codes"], rows, dtype=np.int64)
    return _LabelledColumn(record["kind"], codes, tuple(record["labels"]), values, record.get("ranked", False))


def _model(record: dict[str, Any], call: dict[str, Any], functions: _Functions) -> Model:
    if record["data"] is None:
        return model_of_function(record["text"], tuple(record["names"]))
    rows = record["data"]["rows"]
    columns = {each["name"]: partial(_column, each, rows) for each in record["data"]["columns"]}
    table = Table(columns, rows, lambda row: f"row {row + 1} of the saved data", Notation())
    keywords = {name: checked(name, x) for name, x in record["keywords"].items() if x is not None}
    request = Request.of(record["text"], keywords)
    source = request.source(reserved=(PLACE_IN_SERIES, MATRIX_ROW), started=tuple(record["names"]))
    source = replace(source, edition=record.get("edition", 1), **kept_apart(record, functions))
    model = bind(table, source, replace(request.rows, time=None))
    model = with_sizes(model, record.get("knots", {}))
    if level := record.get("refinement"):
        from thetahat.model.dynamic.conditions import refined_to

        model = refined_to(model, level)
    if model.names != tuple(record["names"]):
        raise ValueError("its parameters are not those of its model")
    found = loglik_at(model, _shaped(record["check"]["point"], len(model.names))[None])[0]
    # Loose enough for a later release to solve equations to another tolerance.
    if not np.isclose(found, record["check"]["loglik"], rtol=1e-5, atol=1e-3):
        advice = "give the very functions that were fitted" if record.get("functions") else "fit them again"
        raise DataError(f"its model and data no longer give the likelihood that was saved with them; {advice}")
    # The rows were chosen before they were saved, so the facts about those left out come from the file.
    exceedances = record["exceedances"] and from_record(Exceedances, record["exceedances"])
    per_year = record.get("per_year", call.get("per_year"))
    return replace(model, notes=tuple(record["notes"]), exceedances=exceedances, per_year=per_year)


def _run(record: dict[str, Any], dimension: int) -> Run:
    draws, warmup = _shaped(record["draws"], *np.shape(record["draws"])[:2], dimension), record["warmup"]
    chains = Chains(
        record["sampler"], draws, warmup, record["acceptance_rate"], record["statistics"], record["details"]
    )
    return Run(chains, diagnose(np.moveaxis(draws, 2, 0)), record["trouble"], tuple(record["route"]))


def _outcome(record: dict[str, Any], models: list[Model]) -> Fit | Error:
    if "error" in record:
        return named_error(record["error"], record["reason"])
    model = models[record["model"]]
    dimension, covariance = len(model.names), record["covariance"]
    if isinstance(covariance, dict):
        _shaped((covariance := factored_from(covariance)).held, dimension)
    elif covariance is not None:
        covariance = _shaped(covariance, dimension, dimension)
    estimate = Estimate(
        point=_shaped(record["point"], dimension),
        covariance=covariance,
        loglik=float(record["loglik"]),
        status=record["status"],
        notes=tuple(record["notes"]),
        limits=dict(record["limits"]),
        priors=tuple((name, text, is_default) for name, text, is_default in record["priors"]),
        diagnostics=dict(record["diagnostics"]),
        df=record["df"],
        run=record["sampling"] and _run(record["sampling"], dimension),
    )
    options = options_from(record["options"])
    solution = Solution(model, find_estimator(record["method"]), options, estimate, dict(record["call"]))
    if own := record.get("sandwich"):
        matrix = _shaped(own["covariance"], dimension, dimension)
        solution.memo["sandwich"] = Sandwich(matrix, own["name"], own["df"], own["residual_df"], tuple(own["notes"]))
    return Fit(solution)


def _outcomes(contents: dict[str, Any], functions: _Functions) -> dict[Any, Fit | Error]:
    call: dict[str, Any] = next((each["call"] for each in contents["fits"] if "call" in each), {})
    models = [_model(record, call, functions) for record in contents["models"]]
    outcomes = {record["label"]: _outcome(record, models) for record in contents["fits"]}
    if not any(isinstance(each, Fit) for each in outcomes.values()):
        raise ValueError("it holds no fit")
    return outcomes


def _result(contents: dict[str, Any], functions: _Functions) -> Any:
    batches = {name: Fits(batch_from(x, _column, functions)) for name, x in contents.get("batches", {}).items()}
    match contents["kind"]:
        case "fit":
            return next(each for each in _outcomes(contents, functions).values() if isinstance(each, Fit))
        case "comparison":
            return Comparison(_outcomes(contents, functions), contents["truth"])
        case "ranking":
            outcomes = _outcomes(contents, functions)
            solutions = {name: each.solution for name, each in outcomes.items() if isinstance(each, Fit)}
            failures = {name: each for name, each in outcomes.items() if isinstance(each, Error)}
            return Ranking(solutions, failures, contents["notes"])
        case "batch":
            return Fits(batch_from(contents, _column, functions))
        case "comparisons":
            every: Any = batches | {name: _outcome(record, []) for name, record in contents["refusals"].items()}
            return Comparisons({name: every[name] for name in contents["methods"]}, contents["truth"])
        case "rankings":
            return Rankings(batches, contents["notes"], contents["chosen_by_user"])
    raise DataError(f"it holds a {contents['kind']}, which this release does not know; upgrade thetahat")
