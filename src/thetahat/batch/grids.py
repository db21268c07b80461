"""The series along one axis of an array: NumPy's, masked, xarray's or Dask's."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.batch import cluster
from thetahat.batch.labels import Labels, hashed, streams_of
from thetahat.batch.parts import Part
from thetahat.batch.sources import SeriesSource
from thetahat.errors import DataError, ModelError, listing, unknown
from thetahat.messages import message
from thetahat.model.spec import ModelSpec
from thetahat.options import must_be
from thetahat.tables import Table

Read = Callable[[Any], Table]
_SAMPLED_SERIES = 200  # Enough to show `rank` what kind of data they are, without reading a whole lazy array.


@dataclass(frozen=True)
class _Grid:
    """Gridded data. `arrays` have one shape, with the axis last; `along` holds the columns that all series share."""

    arrays: dict[str, Any]
    along: dict[str, Array]
    axis: str
    dimensions: tuple[str, ...]
    ticks: dict[str, Any] = field(default_factory=dict)
    coordinates: Any = None
    covariates: tuple[str, ...] = ()


def is_lazy(data: Any) -> bool:
    return hasattr(data, "to_delayed")


def _place(axis: Any, count: int) -> int:
    if not isinstance(axis, Integral) or not -count <= int(axis) < count:
        raise ModelError(must_be("axis", f"from {-count} to {count - 1} for data of {count} dimensions", axis))
    return int(axis) % count


def _of_arrays(data: Any, axis: Any) -> _Grid:
    try:
        named = data.items() if isinstance(data, Mapping) else [("x", data)]
        given = {str(name): each if is_lazy(each) else np.asanyarray(each) for name, each in named}
    except ValueError:
        raise DataError(message("the array's rows differ in length; fill the gaps with NaN, or use {by}")) from None
    shape = max((each.shape for each in given.values()), key=len, default=())
    if len(shape) < 2:
        raise DataError("axis= needs an array of two or more dimensions; for one series, leave it out")
    place = _place(axis, len(shape))
    for name, each in given.items():
        if each.shape not in (shape, (shape[place],)):
            raise DataError(f"{name!r} has shape {each.shape}, but must have {shape}, or {shape[place]} values")
    return _Grid(
        {name: np.moveaxis(each, place, -1) for name, each in given.items() if each.ndim > 1},
        {name: np.asanyarray(each) for name, each in given.items() if each.ndim == 1},
        f"axis {place}",
        tuple(f"axis_{i}" for i in range(len(shape)) if i != place),
    )


def _of_xarray(data: Any, axis: Any, mentioned: Collection[str]) -> _Grid:
    """Return the grid of the variables that the model names, with any coordinates that it names too."""
    variables = dict(data.data_vars) if hasattr(data, "data_vars") else {data.name or "x": data}
    gridded = {name: each for name, each in variables.items() if each.ndim > 1}
    if not gridded:
        raise DataError("axis= needs an array of two or more dimensions; for one series, leave it out")
    if isinstance(axis, str):
        dimensions = dict.fromkeys(str(name) for each in gridded.values() for name in each.dims)
        if not (gridded := {name: each for name, each in gridded.items() if axis in each.dims}):
            raise ModelError(unknown("dimension", axis, dimensions))
    gridded = {name: each for name, each in gridded.items() if str(name) in mentioned} or gridded
    widest = max(gridded.values(), key=lambda each: each.ndim)
    axis = axis if isinstance(axis, str) else widest.dims[_place(axis, widest.ndim)]
    others = [each for each in widest.dims if each != axis]
    everything = {**data.coords, **variables}
    used = {name: each for name, each in everything.items() if name in gridded or str(name) in mentioned}
    if apart := [name for name, each in used.items() if not set(each.dims) <= set(widest.dims)]:
        raise DataError(
            f"{apart[0]!r} has the dimensions {listing(used[apart[0]].dims)}, but {widest.name!r} has "
            f"{listing(widest.dims)}; name only variables on one grid, as in '{widest.name} ~ normal'"
        )
    return _Grid(
        {
            str(name): each.variable.set_dims(dict(widest.sizes)).transpose(*others, axis).data
            for name, each in used.items()
            if each.dims != (axis,)
        },
        {str(name): each.to_numpy() for name, each in everything.items() if each.dims == (axis,)},
        str(axis),
        tuple(map(str, others)),
        {str(name): data.indexes[name] for name in others if name in data.indexes and data.indexes[name].is_unique},
        {name: each.variable for name, each in widest.coords.items() if axis not in each.dims},
        tuple(str(name) for name in used if name not in gridded),
    )


def _table(read: Read, names: list[str], along: dict[str, Array], *blocks: Array) -> Table:
    shared = {name: np.tile(each, len(blocks[0])) for name, each in along.items()}
    return read({name: each.ravel() for name, each in zip(names, blocks, strict=True)} | shared)


def _part(table_of: Callable[..., Table], columns: tuple[str, ...], streams: Array, *blocks: Array) -> Part:
    count, size = blocks[0].shape
    return Part.of(table_of(*blocks), columns, np.full(count, size), np.tile(np.arange(size), count), streams)


def _delayed_runs(array: Any, lengths: tuple[int, ...]) -> Any:
    """Return a Dask delayed for each run of series, of these `lengths`."""
    import dask.array as da

    whole = da.asanyarray(array).rechunk({0: "auto", **dict.fromkeys(range(1, array.ndim), -1)})
    return whole.reshape(-1, array.shape[-1]).rechunk((lengths, -1)).to_delayed()[:, 0]


def from_grid(data: Any, axis: Any, mentioned: Collection[str], read: Read, client: Any) -> SeriesSource:
    if hasattr(data, "columns"):
        raise DataError(message("axis= is for arrays; for the groups of a table use {by}, or pass table.to_numpy()"))
    grid = _of_xarray(data, axis, mentioned) if hasattr(data, "dims") else _of_arrays(data, axis)
    *outer, size = next(iter(grid.arrays.values())).shape
    if not (count := math.prod(outer)) * size > 0:
        raise DataError("the array is empty, or its size is unknown")
    codes = np.unravel_index(np.arange(count), outer)
    levels = tuple(grid.ticks.get(name, np.arange(each)) for name, each in zip(grid.dimensions, outer, strict=True))
    keys = {name: hashed([str(x).removesuffix(".0") for x in ticks.tolist()]) for name, ticks in grid.ticks.items()}
    streams = streams_of(map(keys.get, grid.dimensions, levels), codes)
    labels = Labels(grid.dimensions, levels, codes, streams, tuple(outer), grid.coordinates)
    lazy = any(map(is_lazy, grid.arrays.values()))

    def blocks(names: list[str], series: Array) -> list[Array]:
        return [grid.arrays[name][tuple(each[series] for each in codes)] for name in names]

    def cut(columns: tuple[str, ...], members: list[Array], _: ModelSpec) -> Callable[[int], Any]:
        if not (names := [name for name in grid.arrays if name in columns]):
            raise ModelError(f"the model uses only {listing(map(repr, columns))}, which all the series share")
        table_of = partial(_table, read, names, {name: each for name, each in grid.along.items() if name in columns})
        makers = [partial(_part, table_of, columns, streams[series]) for series in members]
        if not lazy:
            return lambda number: makers[number](*blocks(names, members[number]))
        from dask import delayed

        runs = zip(makers, *(_delayed_runs(grid.arrays[name], tuple(map(len, members))) for name in names), strict=True)
        return [delayed(make)(*pending) for make, *pending in runs].__getitem__

    def sample() -> Table:
        names, series = list(grid.arrays), np.arange(0, count, -(-count // _SAMPLED_SERIES))
        if not lazy:
            return _table(read, names, grid.along, *blocks(names, series))
        pending = [_delayed_runs(grid.arrays[name].reshape(count, size)[series], (len(series),))[0] for name in names]
        return _table(read, names, grid.along, *cluster.gather(client, pending))

    blank = (np.zeros((1, size), each.dtype) for each in grid.arrays.values())
    return SeriesSource(
        labels,
        np.full(count, size),
        _table(read, list(grid.arrays), grid.along, *blank),
        cut,
        sample,
        lambda i: f"index {i} along {grid.axis}",
        (*grid.along, *grid.covariates),
        lazy=lazy,
    )
