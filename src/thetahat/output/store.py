"""What a saved result holds: the facts from which its model and estimates are rebuilt, with no refit."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, Error, FitError
from thetahat.estimators.base import Options, loglik_at
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.binding import RowOptions
from thetahat.model.data.inputs import Numbers
from thetahat.model.dynamic.clock import timing_columns
from thetahat.model.dynamic.description import REFINEMENT
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.output.archive import write_archive
from thetahat.samplers.verdict import Run
from thetahat.tables import Table

# Smaller arrays go into the manifest, so that a batch of many fits does not become a zip of many files.
_INLINE = 256
# The keywords that give the saved rows their meaning: all but those that have done their work by choosing the rows,
# and the fields that binding fills in for itself.
_LEFT_OUT = ("text", "reserved", "started", "estimating", "edition", "where", "per_year", "years")
_MODEL_KEYWORDS = [each.name for each in (*fields(ModelSource), *fields(RowOptions)) if each.name not in _LEFT_OUT]


def _compact(array: Array | None) -> Any:
    return array.tolist() if array is not None and array.size <= _INLINE else array


def _could_be_labels(numbers: Array) -> bool:
    """Numbers that label groups must keep their spelling, such as 007. Spelling out measurements would be slow."""
    return bool((numbers == np.rint(numbers)).all()) or len(np.unique(numbers)) <= min(len(numbers) - 1, 1000)


def _column(table: Table, name: str, may_label: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"name": name, "kind": table.kind(name)}
    if record["kind"] == "censored":
        return record | dict(zip(("lower", "upper"), table.bounds(name), strict=True))
    with suppress(DataError):
        record["numbers"] = table.numbers(name)
    numbers = record.get("numbers")
    if record["kind"] != "number" or numbers is None or (may_label and _could_be_labels(numbers)):
        record["codes"], record["labels"] = table.levels(name)
    return record


def columns_record(table: Table, spec: ModelSpec, used: Container[str | None]) -> list[dict[str, Any]]:
    labelling = {name for each in spec.inputs if not isinstance(each, Numbers) for name in each.columns}
    return [_column(table, name, name in labelling) for name in table.names if name in used]


def _data(model: Model, counts: str | None) -> dict[str, Any]:
    """The rows that were fitted, in the columns that the model used."""
    used = {*model.spec.columns, model.spec.source.series, counts, *timing_columns(model)}
    return {"rows": model.table.n_rows, "columns": columns_record(model.table, model.spec, used)}


def _check(model: Model, point: Array) -> dict[str, Any]:
    """One value of the likelihood, by which a reader knows that it has rebuilt the same model."""
    return {"point": _compact(point), "loglik": loglik_at(model, point[None])[0]}


def _model(solution: Solution) -> dict[str, Any]:
    model, has_data = solution.model, bool(solution.model.spec.observations)
    source = model.spec.source
    given = {name: getattr(source, name, solution.call.get(name)) for name in _MODEL_KEYWORDS}
    keywords = {name: dict(x) if isinstance(x, tuple) else x for name, x in given.items() if x not in (None, ())}
    return {
        "text": source.text,
        "keywords": keywords,
        "edition": source.edition,
        "as_read": model.spec.lines,
        "names": model.names,
        "notes": model.notes,
        "refinement": model.memory.state.get(REFINEMENT, 0),
        "exceedances": model.exceedances and asdict(model.exceedances),
        "per_year": model.per_year,
        "data": _data(model, given["counts"]) if has_data else None,
        "check": _check(model, solution.estimate.point) if has_data else None,
    }


def _sampling(run: Run) -> dict[str, Any]:
    return {
        "sampler": run.chains.sampler,
        "draws": run.draws,
        "warmup": run.warmup,
        "acceptance_rate": run.chains.acceptance_rate,
        "statistics": run.chains.statistics,
        "details": run.chains.details,
        "trouble": run.trouble,
        "route": run.route,
    }


def _fit(solution: Solution) -> dict[str, Any]:
    estimate = solution.estimate
    return {
        "method": solution.estimator.name,
        "call": solution.call,
        "options": vars(solution.options),
        "status": estimate.status,
        "point": _compact(estimate.point),
        "covariance": _compact(estimate.covariance),
        "loglik": solution.loglik,
        "df": estimate.df,
        "limits": estimate.limits,
        "priors": estimate.priors,
        "notes": estimate.notes,
        "diagnostics": estimate.diagnostics,
        "sampling": estimate.run and _sampling(estimate.run),
    }


def save_outcomes(
    kind: str, outcomes: Iterable[tuple[Any, Solution | Error | str]], path: str | PathLike[str], **more: Any
) -> Path:
    """Save labelled fits, such as methods, candidates or groups. Fits of one bound model share one copy of it."""
    places: dict[Model, int] = {}
    models: list[dict[str, Any]] = []
    fits = []
    for label, outcome in outcomes:
        if not isinstance(outcome, Solution):
            error = type(outcome) if isinstance(outcome, Error) else FitError
            fits.append({"label": label, "error": error.__name__, "reason": str(outcome)})
            continue
        if outcome.model not in places:
            places[outcome.model] = len(models)
            models.append(_model(outcome))
        fits.append({"label": label, "model": places[outcome.model], **_fit(outcome)})
    return write_archive({"kind": kind, **more, "models": models, "fits": fits}, path)


def save_fit(solution: Solution, path: str | PathLike[str]) -> Path:
    return save_outcomes("fit", [(solution.estimator.name, solution)], path)


def tupled(value: Any) -> Any:
    """JSON has only lists."""
    return tuple(map(tupled, value)) if isinstance(value, list) else value


def from_record(kind: Any, record: Mapping[str, Any]) -> Any:
    """Build `kind` from the keys that it knows, so that a later release may add others."""
    return kind(**{name: tupled(record[name]) for name in kind.__match_args__ if name in record})


def options_from(record: Mapping[str, Any]) -> Options:
    """A result must open on a machine that has no GPU."""
    options = from_record(Options, record)
    return replace(options, backend="auto") if options.backend == "gpu" else options
