"""A batch as the contents of an archive: its parts and their columns of results. Draws are left to the seed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.batch.batch import Batch, Parts
from thetahat.batch.labels import Labels
from thetahat.batch.parts import Job, Part
from thetahat.batch.solving import Solved
from thetahat.batch.stacking import Stacks
from thetahat.errors import DataError
from thetahat.estimators import find_estimator
from thetahat.estimators.estimates import Detail
from thetahat.model.data.binding import RowOptions
from thetahat.model.data.selection import Condition, column_kinds
from thetahat.model.reading.functions import PythonFunction
from thetahat.model.reading.scope import Scope
from thetahat.model.spec import ModelSource
from thetahat.model.syntax.parser import parse
from thetahat.output.store import (
    columns_record,
    covariance_record,
    factored_from,
    from_record,
    kept_apart,
    options_from,
    tupled,
)
from thetahat.tables.columns import Column

Record = dict[str, Any]
_BLANKS = {"numbers": np.nan, "lower": np.nan, "upper": np.nan, "codes": -1}


def _level_record(level: Any) -> Record:
    import pandas as pd

    index = pd.Index(level, tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return {"values": index.to_numpy(), "type": str(index.dtype)}
    plain = [each if isinstance(each, int | float) else str(each) for each in index]
    return {"values": plain, "type": str(index.dtype) if index.dtype.kind in "mM" else None}


def _level(record: Record) -> Any:
    import pandas as pd

    return pd.Index(record["values"], dtype=record["type"])


def _column_record(stacks: Stacks, solved: Solved, name: str) -> Record:
    """Return a column's record. If a bad cell would spoil it for every series, the unused rows are left blank."""
    table, where, spec = stacks.table, stacks.job.rows.where, stacks.spec
    if where is not None:
        # A column that the condition reads as labels must keep their spelling too.
        (scope := Scope(dict(column_kinds(table)))).expression(parse(where))
        spec = replace(spec, inputs=(*spec.inputs, *scope.inputs))
    try:
        if table.kind(name) in ("number", "censored"):
            table.bounds(name)
    except DataError:
        used = (~solved.having("failed")).repeat(stacks.part.sizes)
        if where is not None and name not in (condition := Condition(table, where, whole=False)).empty:
            used &= condition.truth() == 1
    else:
        return columns_record(table, spec, [name])[0]
    (record,) = columns_record(table.take(used), spec, [name])
    for key in record.keys() & _BLANKS.keys():
        cells, record[key] = record[key], np.full(table.n_rows, _BLANKS[key])
        record[key][used] = cells
    return record


def _part_record(job: Job, part: Part, solved: Solved) -> Record:
    solved.check_unchanged(part)
    stacks = Stacks(part, job)
    return {
        "sizes": part.sizes,
        "streams": part.streams,
        "given_order": part.given_order,
        "places": part.places if job.rows.per_year else None,
        "columns": [_column_record(stacks, solved, name) for name in part.columns],
        "results": solved.columns,
        "factored": {series: covariance_record(each) for series, each in solved.factored.items()},
        "details": [detail._asdict() for detail in solved.details],
        "detail": solved.detail,
        "stack": solved.stack,
    }


def batch_record(batch: Batch) -> Record:
    job, labels, members = batch.job, batch.labels, batch.parts.members
    parts = batch.parts.fetch(range(len(members)))
    return {
        "method": job.method,
        "wording": asdict(replace(job.source, functions=())) | {"functions": [x.name for x in job.source.functions]},
        "rows": asdict(job.rows),
        "options": vars(job.options),
        "call": job.call,
        "lines": batch.lines,
        "notes": batch.notes,
        "labels": {
            "names": labels.names,
            "levels": list(map(_level_record, labels.levels)),
            "codes": labels.codes,
            "streams": labels.streams,
            "shape": labels.shape,
        },
        "members": members,
        "parts": list(map(partial(_part_record, job), parts, batch.solved)),
    }


def batch_from(record: Record, read_column: Callable[[Record, int], Column], given: Sequence[PythonFunction]) -> Batch:
    settings = (
        from_record(ModelSource, {"edition": 1, **record["wording"], **kept_apart(record["wording"], given)}),
        from_record(RowOptions, record["rows"]),
        options_from(record["options"]),
    )
    job, about = Job(*settings, find_estimator(record["method"]).name, record["call"]), record["labels"]
    levels = tuple(map(_level, about["levels"]))
    labels = Labels(tuple(about["names"]), levels, tuple(about["codes"]), about["streams"], tupled(about["shape"]))
    if not np.array_equal(np.sort(np.concatenate(record["members"])), np.arange(len(labels.index))):
        raise ValueError("its parts do not hold each series once")
    parts, solved, first = [], [], 0
    for each, series in zip(record["parts"], record["members"], strict=True):
        rows, results = int(each["sizes"].sum()), dict(each["results"])
        arrays = *results.values(), *(each[name] for name in ("sizes", "streams", "detail", "stack"))
        if any(len(array) != len(series) for array in arrays):
            raise ValueError("its columns differ in length")
        columns = {column["name"]: read_column(column, rows) for column in each["columns"]}
        origins = np.arange(first, first := first + rows)
        origins = origins if each.get("places") is None else each["places"].reshape(rows)
        order = each.get("given_order")
        parts.append(Part(columns, each["sizes"], origins, each["streams"], order, settled=order is None))
        details = [from_record(Detail, detail) for detail in each["details"]]
        factored = {int(i): factored_from(x) for i, x in each.get("factored", {}).items()}
        solved.append(Solved(results, details, each["detail"], factored=factored, stack=each["stack"]))
    stored = Parts(record["members"], parts.__getitem__, lambda row: f"row {row + 1} of the saved data")
    return Batch(job, labels, stored, solved, tuple(record["lines"]), tuple(record["notes"]))
