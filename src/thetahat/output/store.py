"""What a saved result holds: the facts from which its model and estimates are rebuilt, with no refit."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import DataError, Error, FitError, listing
from thetahat.estimators.base import Options, loglik_at
from thetahat.families.gaussian_process import Kernel
from thetahat.inference.solution import Solution
from thetahat.messages import Message
from thetahat.model.bound import Model
from thetahat.model.data.binding import RowOptions
from thetahat.model.data.covariance import KnownCovariance
from thetahat.model.dynamic.clock import timing_columns
from thetahat.model.dynamic.description import REFINEMENT
from thetahat.model.reading.functions import PythonFunction
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.precision.band import Shape
from thetahat.precision.covariance import Covariance, Factored
from thetahat.precision.pattern import Pattern
from thetahat.precision.tree import Tree
from thetahat.samplers.verdict import Run
from thetahat.tables import Table

# Smaller arrays go into the manifest, so that a ranking of many fits does not become a zip of many files.
_INLINE = 256
# The keywords that give the saved rows their meaning: all but those that have done their work by choosing the rows,
# and the fields that binding fills in for itself.
_LEFT_OUT = ("text", "reserved", "started", "estimating", "edition", "classes", "where", "per_year", "years")
_APART = ("functions", "covariance", "block", "decluster")
_MODEL_KEYWORDS = [x.name for x in (*fields(ModelSource), *fields(RowOptions)) if x.name not in _LEFT_OUT + _APART]
_STRETCH = ("data", "indices", "indptr")  # Compressed sparse rows.


def _compact(array: Array | None) -> Any:
    return array.tolist() if array is not None and array.size <= _INLINE else array


def covariance_record(covariance: Covariance | None) -> Any:
    if not isinstance(covariance, Factored):
        return _compact(covariance)
    record = {each.name: getattr(covariance, each.name) for each in fields(Factored)}
    stretch = {name: getattr(covariance.stretch, name) for name in _STRETCH}
    return record | {"pattern": asdict(covariance.pattern), "stretch": stretch}


def _pattern_from(record: Mapping[str, Any]) -> Pattern:
    shape, inner = Shape(**{name: tupled(x) for name, x in record["shape"].items()}), record.get("inner")
    if tree := record.get("tree"):
        kernels = tuple(Kernel(*each) for each in tree["kernels"])
        tree = Tree(np.asarray(tree["points"]), np.asarray(tree["seen"], bool), tree["knots"], kernels)
    found = from_record(Pattern, {**record, "shape": shape, "inner": None, "tree": None})
    return replace(found, inner=inner and _pattern_from(inner), tree=tree)


def factored_from(record: Mapping[str, Any]) -> Factored:
    from scipy import sparse

    pattern = _pattern_from(record["pattern"])
    stretch = sparse.csr_array(tuple(record["stretch"][name] for name in _STRETCH), (len(record["held"]), pattern.size))
    stretch.check_format()
    if not pattern.is_valid or np.shape(record["curvature"]) != (pattern.length,):
        raise ValueError("the factors of its covariance do not fit together")
    return from_record(Factored, {**record, "pattern": pattern, "stretch": stretch})


def _could_be_labels(numbers: Array) -> bool:
    """Whether numbers may label groups, and so must keep their spelling, such as 007. That is slow for measurements."""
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
    return record | ({"ranked": True} if getattr(table.column(name), "is_ranked", False) else {})


def columns_record(table: Table, spec: ModelSpec, used: Container[str | None]) -> list[dict[str, Any]]:
    """Record the `used` columns as they were understood, so that their cells are never read again."""
    labelling = {name for each in spec.inputs if not getattr(each, "is_numeric", False) for name in each.columns}
    return [_column(table, name, name in labelling) for name in table.names if name in used]


def _data(model: Model, counts: str | None) -> dict[str, Any]:
    """The rows that were fitted, in the columns that the model used."""
    used = {*model.spec.columns, model.spec.source.series, counts, *timing_columns(model)}
    return {"rows": model.table.n_rows, "columns": columns_record(model.table, model.spec, used)}


def _model(solution: Solution) -> dict[str, Any]:
    model, has_data = solution.model, bool(solution.model.spec.observations)
    source, point = model.spec.source, solution.estimate.point
    given = {name: getattr(source, name, solution.call.get(name)) for name in _MODEL_KEYWORDS}
    keywords = {name: dict(x) if isinstance(x, tuple) else x for name, x in given.items() if x not in (None, ())}
    return {
        "text": source.text,
        "keywords": keywords,
        "edition": source.edition,
        "functions": [each.name for each in source.functions],
        "covariance": source.covariance and asdict(source.covariance.among(model.table)),
        "as_read": model.spec.lines,
        "names": model.names,
        "notes": model.notes,
        "refinement": model.memory.state.get(REFINEMENT, 0),
        "knots": model.memory.sizes,
        "exceedances": model.exceedances and asdict(model.exceedances),
        "per_year": model.per_year,
        "data": _data(model, given["counts"] or source.weights) if has_data else None,
        # By this value of the likelihood a reader knows that it has rebuilt the same model.
        "check": {"point": _compact(point), "loglik": loglik_at(model, point[None])[0]} if has_data else None,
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
        "covariance": covariance_record(estimate.covariance),
        "loglik": solution.loglik,
        "df": estimate.df,
        "limits": estimate.limits,
        "priors": estimate.priors,
        "notes": estimate.notes,
        "diagnostics": estimate.diagnostics,
        "sampling": estimate.run and _sampling(estimate.run),
    } | ({"sandwich": solution.memo["sandwich"]._asdict()} if "sandwich" in solution.memo else {})


def failure_record(failure: Error | str) -> dict[str, Any]:
    return {"error": (type(failure) if isinstance(failure, Error) else FitError).__name__, "reason": Message(failure)}


def outcomes_record(outcomes: Mapping[str, Solution | Error | str]) -> dict[str, Any]:
    """Record labelled fits, such as methods or candidates. Fits of one bound model share one copy of it."""
    places: dict[Model, int] = {}
    models: list[dict[str, Any]] = []
    fits = []
    for label, outcome in outcomes.items():
        if not isinstance(outcome, Solution):
            fits.append({"label": label, **failure_record(outcome)})
            continue
        if outcome.model not in places:
            places[outcome.model] = len(models)
            models.append(_model(outcome))
        fits.append({"label": label, "model": places[outcome.model], **_fit(outcome)})
    return {"models": models, "fits": fits}


def tupled(value: Any) -> Any:
    """Turn JSON's lists back into tuples, at every depth."""
    return tuple(map(tupled, value)) if isinstance(value, list) else value


def from_record(kind: Any, record: Mapping[str, Any]) -> Any:
    """Build `kind` from the keys that it knows, so that a later release may add others."""
    return kind(**{name: tupled(record[name]) for name in kind.__match_args__ if name in record})


def kept_apart(record: Mapping[str, Any], given: Sequence[PythonFunction]) -> dict[str, Any]:
    """Return the fields of a saved model's source that are no text: those of the user's functions, and any matrix."""
    names = record.get("functions", ())
    if absent := [name for name in names if all(each.name != name for each in given)]:
        example = "{" + ", ".join(f"{name!r}: {name}" for name in absent) + "}"
        raise DataError(f"its model needs {listing(absent)}, and it holds no code; load it with functions={example}")
    matrix = record.get("covariance") and KnownCovariance(**record["covariance"])
    return {"functions": tuple(each for each in given if each.name in names), "covariance": matrix}


def options_from(record: Mapping[str, Any]) -> Options:
    """Rebuild a method's options, without any GPU: a result must open on a machine that has none."""
    options = from_record(Options, record)
    return replace(options, backend="auto") if options.backend == "gpu" else options
