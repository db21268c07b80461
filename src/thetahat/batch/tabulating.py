"""A batch's results as data frames, and those as xarray's grids."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch.asking import Reply
from thetahat.batch.batch import Batch
from thetahat.batch.labels import Labels
from thetahat.errors import ModelError
from thetahat.estimators.estimates import Detail
from thetahat.inference.intervals.interval import FIGURES
from thetahat.inference.questions.question import ARGUMENTS, Question
from thetahat.inference.record import POSTERIOR_FIGURES

if TYPE_CHECKING:
    import pandas as pd


def _free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def frame(index: pd.Index, ours: Mapping[str, Array], parameters: Mapping[str, Array] | None = None) -> pd.DataFrame:
    """Return a data frame whose columns and levels differ in name. One of `ours` that clashes gains an underscore."""
    import pandas as pd

    columns = dict(parameters or {})
    names = [_free_name(name, columns) for name in index.names]
    for name, values in ours.items():
        columns[_free_name(name, {*columns, *names})] = values
    return pd.DataFrame(columns, index.set_names(names))


def with_level(labels: Labels, series: Array, name: str, values: Any) -> pd.MultiIndex:
    """Return an index of these series' labels, with one more level."""
    import pandas as pd

    rows = labels.index.take(series)
    levels = [rows.get_level_values(i) for i in range(rows.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, values], names=[*labels.names, _free_name(name, labels.names)])


def reason(detail: Detail) -> str:
    return "" if detail.status == "ok" else "".join(detail.notes[:1])


def notes(detail: Detail) -> tuple[str, ...]:
    """Return a series' notes, apart from its `reason`."""
    return (*detail.notes[detail.status != "ok" :], *detail.remarks)


def sizes(batch: Batch) -> Array:
    n = batch.estimates.column("n")
    return n if (n % 1).any() else n.astype(np.int64)


def figures(batch: Batch) -> dict[str, Array]:
    """Return the columns after the estimates and their errors."""
    found = {"n": sizes(batch), "loglik": batch.estimates.column("loglik")}
    if np.isfinite(years := batch.estimates.column("years")).any():
        found["years"] = years
    if batch.job.samples:
        found |= {name: batch.estimates.column(name) for name in POSTERIOR_FIGURES}
        found["sampler"] = batch.estimates.described(lambda detail: (detail.diagnostics or {}).get("sampler", ""))
    return found | {
        "status": batch.estimates.described(lambda detail: detail.status),
        "reason": batch.estimates.described(reason),
        "note": batch.estimates.described(lambda detail: " ".join(notes(detail))),
    }


def estimates(batch: Batch) -> dict[str, Array]:
    return dict(zip(batch.names, batch.by_name("estimate").T, strict=True))


def errors(batch: Batch) -> dict[str, Array]:
    return {f"{name}_se": column for name, column in zip(batch.names, batch.errors.T, strict=True)}


def answers_frame(labels: Labels, answers: Reply, asked: Question) -> pd.DataFrame:
    """Return a data frame with a row for each series, or for each element of its answer."""
    (count, width), elements, index = answers.kinds.shape, answers.elements, labels.index
    columns = dict(zip(FIGURES, answers.values.reshape(-1, len(FIGURES)).T, strict=True))
    columns |= {"kind": answers.kinds.ravel(), "note": answers.notes.repeat(width)}
    name = "parameter" if isinstance(elements[0], str) else "at" if width > 1 else None
    if asked.name in ARGUMENTS and np.ndim(asked.argument) and np.size(asked.argument) == width:
        name, elements = ARGUMENTS[asked.name], np.ravel(asked.argument).tolist()
    if name:
        index = with_level(labels, np.arange(count).repeat(width), name, np.tile(np.array(elements), count))
    table = frame(index, columns)
    table.attrs |= {"level": asked.level} | ({"side": asked.side} if asked.side else {})
    return table


def as_grid(labels: Labels, table: pd.DataFrame) -> Any:
    """Return the table as an xarray Dataset. The groups of a table go on the grid of their labels' combinations."""
    try:
        import xarray
    except ImportError:
        raise ModelError("to_xarray needs xarray; install it with pip install xarray") from None

    names, width = table.index.names, max(len(table) // len(labels), 1)
    own = table.index[::width].droplevel(-1) if len(names) > len(labels.names) else table.index
    if len(table) != width * len(labels) or not own.equals(labels.index):
        raise ModelError("to_xarray takes a whole table from these fits, such as fits.return_level(100)")
    if labels.shape is None:
        return table.to_xarray()
    shape, coordinates = labels.shape, dict(labels.coordinates or zip(names, labels.levels, strict=False))
    if len(names) > len(shape):
        shape, coordinates = (*shape, width), coordinates | {names[-1]: table.index.get_level_values(-1)[:width]}
    return xarray.Dataset({name: (names, x.to_numpy().reshape(shape)) for name, x in table.items()}, coordinates)
