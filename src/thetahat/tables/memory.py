"""Tables from Python objects: sequences, arrays, dicts, records and data frames."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.tables.cells import Notation, natural_key, spell
from thetahat.tables.columns import Column, TextColumn, TypedColumn, WrittenNumbers, ZonedTimes
from thetahat.tables.table import NOTATION_ATTRIBUTE, NOTES_ATTRIBUTE, Table

_UNSIZED = Iterator, ValuesView


def from_object(data: Any, notation: Notation, where: str = "", strings: Container[str] = ()) -> Table:
    """Return the columns of an object. `strings` names Arrow dictionaries that stand for text, not for categories."""
    if isinstance(data, _UNSIZED):
        data = list(data)
    attributes = getattr(data, "attrs", {})
    kept = attributes.get(NOTATION_ATTRIBUTE, {"typed": True, "trusted": notation.trusted})
    notation = _settled(notation, **{name: frozenset(x) if name in ("na", "not_na") else x for name, x in kept.items()})
    named = [(str(name), _sized(str(name), values)) for name, values in _named_columns(data)]
    index = {name: values for name, values in _named_index(data) if name not in dict(named)}
    named = [*index.items(), *named]
    check_distinct([name for name, _ in named])
    if not named:
        raise DataError("the data have no columns")
    first, n_rows = named[0][0], len(named[0][1])
    for name, values in named:
        if len(values) != n_rows:
            raise DataError(f"columns differ in length: {first!r} has {n_rows} values and {name!r} has {len(values)}")
    if not n_rows:
        raise DataError("the data have no rows")
    return Table(
        {name: partial(_column, name, values, notation, name in strings) for name, values in named},
        n_rows,
        lambda row: f"row {row + 1}{where}",
        notation,
        borrowed=True,
        notes=attributes.get(NOTES_ATTRIBUTE, ()),
        index=tuple(index),
    )


@lru_cache(maxsize=64)
def _settled(given: Notation, **kept: Any) -> Notation:
    """Return the notation that a frame has `kept` from its file, with the user's options over it."""
    na, not_na = given.na.union(kept.get("na", ())), given.not_na.union(kept.get("not_na", ()))
    settled: Any = {"decimal": given.decimal or kept.get("decimal"), "na": na - given.not_na, "not_na": not_na}
    return Notation(**kept | settled)


def check_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise DataError(f"more than one column is named {Counter(names).most_common(1)[0][0]!r}; rename one")


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _named_columns(data: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(data, Mapping):
        return data.items()
    if isinstance(data, np.ndarray):
        return [(name, data[name]) for name in data.dtype.names] if data.dtype.names else [("x", data)]
    if isinstance(data, Sequence):
        if not (data and isinstance(data[0], Mapping)):
            return [("x", data)]
        if not all(isinstance(record, Mapping) for record in data):
            raise DataError("the list mixes dicts with other values; give one dict for each row")
        names = dict.fromkeys(name for record in data for name in record)
        return [(name, [record.get(name) for record in data]) for name in names]
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # Narwhals would cost an import and refuse some names.
        return data.items()
    if hasattr(data, "collect") or hasattr(data, "columns"):
        return _frame_columns(data)
    name = getattr(data, "name", None)
    return [(name if isinstance(name, str) and name else "x", data)]


def _named_index(data: Any) -> list[tuple[str, Any]]:
    """Return the named levels of a pandas index. Arrow holds them as columns, but a range only in its metadata."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        names = enumerate(getattr(data.index, "names", ()))
        return [(str(name), data.index.get_level_values(at)) for at, name in names if name is not None]
    if _library(data) != "pyarrow" or not hasattr(data, "schema"):
        return []
    kept = (data.schema.pandas_metadata or {}).get("index_columns", ())
    ranges = {x["name"]: range(x["start"], x["stop"], x["step"]) for x in kept if isinstance(x, dict) and x["name"]}
    return [(str(name), np.arange(x.start, x.stop, x.step)) for name, x in ranges.items() if len(x) == data.num_rows]


def _frame_columns(data: Any) -> Iterable[tuple[object, Any]]:
    if _library(data) == "pyarrow":
        return zip(data.schema.names, data.columns, strict=True)
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(f"cannot use a {type(data).__name__} as data; convert it to a pandas, Polars or Arrow table")
    return [(series.name, series.to_native()) for series in frame.iter_columns()]


def _sized(name: str, values: Any) -> Any:
    """Check, without converting it, that this is one column."""
    if isinstance(values, _UNSIZED):
        return list(values)
    shape = getattr(values, "shape", None)
    is_column = hasattr(values, "__array__") or (isinstance(values, Sequence) and not isinstance(values, str | bytes))
    if shape == () or not is_column:
        raise DataError(
            f"{name!r} is a single {type(values).__name__}, not a column; "
            "give a list or array of values, a dict of such columns, a data frame or the path of a file"
        )
    if shape is not None and tuple(shape[1:]) not in ((), (1,)):
        raise _shape_error(name, f"has shape {tuple(shape)}")
    return values


def _shape_error(name: str, fault: str) -> DataError:
    return DataError(
        f"{name!r} {fault}, but a column holds one value a row; "
        "name each column in a dict, as {'x': data[:, 0], 'y': data[:, 1]}, "
        + message("or give {axis} to fit each series")
    )


def _column(name: str, values: Any, notation: Notation, is_text: bool) -> Column:
    library = _library(values)
    if library == "polars":
        return _polars_column(name, values, notation)
    if library == "pyarrow":
        return _arrow_column(name, values, notation, is_text)
    if library == "pandas" and not isinstance(values.dtype, np.dtype):
        return _pandas_column(name, values, notation)
    return _array_column(name, values, notation)


def _array_column(name: str, values: Any, notation: Notation) -> Column:
    try:
        array = np.asarray(values)
    except ValueError:
        raise _shape_error(name, "holds lists of unequal length") from None
    if array.shape[1:] not in ((), (1,)):
        raise _shape_error(name, f"has shape {array.shape}")
    if array.ndim == 2:
        array = array[:, 0]
    missing = np.ma.getmaskarray(values).ravel() if hasattr(values, "filled") else None
    letter = array.dtype.kind
    if letter == "c":
        raise DataError(f"column {name!r} holds complex numbers; take their real part or their modulus")
    # In a list, one float or NaN would turn wide integers into floats, and so merge identifiers.
    if letter == "f" and isinstance(values, list | tuple) and (np.abs(array) >= 2**53).any():
        letter = "O" if any(isinstance(item, int | np.integer) for item in values) else letter
    if letter in "biufmM":
        return TypedColumn(array, missing, notation)
    # NumPy turns the numbers of a mixed list into text, which would lose the fact that they were numbers.
    items = values if isinstance(values, list | tuple) and np.ndim(values[0]) == 0 else array.tolist()
    if missing is not None:
        items = [None if absent else item for item, absent in zip(items, missing, strict=True)]
    types = set(map(type, items))
    if types <= {float, np.float64, type(None)}:
        return TypedColumn(np.array(items, dtype=np.float64), None, notation)
    if not any(issubclass(each, str | bytes) for each in types):  # The spellings are ours, so they mean nothing.
        notation = replace(notation, typed=False)
    texts = [
        spell(item.decode(errors="replace") if isinstance(item, bytes) else item, notation.decimal) for item in items
    ]
    return TextColumn.of(texts, notation)


def _pandas_column(name: str, values: Any, notation: Notation) -> Column:
    """Return a column with one of pandas' own types: categorical, nullable, text, or dates in a time zone."""
    array = getattr(values, "array", values)
    if hasattr(array, "categories"):
        # Categories that are not sorted have been listed by hand.
        is_ranked = array.ordered or not array.categories.is_monotonic_increasing
        return _categorical(array.codes, array.categories, notation, is_ranked)
    if hasattr(array.dtype, "pyarrow_dtype"):
        return _arrow_column(name, array.__arrow_array__(), notation)
    if getattr(array.dtype, "tz", None):
        return ZonedTimes(array)
    if array.dtype.kind in "biuf" and hasattr(array.dtype, "numpy_dtype"):
        filled = array.to_numpy(dtype=array.dtype.numpy_dtype, na_value=array.dtype.numpy_dtype.type(0))
        return TypedColumn(filled, np.asarray(array.isna()), notation)
    codes, distinct = array.factorize()
    return TextColumn(codes, [spell(item, notation.decimal) for item in distinct], notation)


def _polars_column(name: str, values: Any, notation: Notation) -> Column:
    import polars as pl

    if values.dtype == pl.Object:
        return _array_column(name, values.to_list(), notation)
    if str(values.dtype) in ("Int128", "UInt128"):  # Arrow has no such type.
        values = values.cast(pl.String)
    if values.dtype == pl.Categorical:  # Unlike an Enum, it has no order of its own.
        order = sorted(values.drop_nulls().unique().to_list(), key=natural_key)
        return _categorical(
            values.cast(pl.Enum(order)).to_physical().cast(pl.Int64).fill_null(-1), order, notation, False
        )
    return _arrow_column(name, values.to_arrow(), notation)


def _arrow_column(name: str, values: Any, notation: Notation, is_text: bool = False) -> Column:
    from pyarrow import types

    from thetahat.tables.arrow import to_array, to_codes, to_text

    kind = values.type
    if is_text or types.is_string(kind) or types.is_large_string(kind):
        return to_text(values, notation)
    if types.is_dictionary(kind):
        return _categorical(*to_codes(values), notation, kind.ordered)
    if types.is_floating(kind):
        floats = to_array(values, np.float32 if types.is_float32(kind) else np.float64, np.nan)[0]
        return TypedColumn(floats, None, notation)
    if types.is_integer(kind):
        whole, missing = to_array(values, np.int64 if types.is_signed_integer(kind) else np.uint64, 0)
        return TypedColumn(whole, missing, notation)
    if types.is_decimal(kind):  # By way of text, which keeps wide identifiers and rounds correctly.
        strings, notation = values.cast("string"), replace(notation, decimal=".", typed=False)
        if kind.scale == 0 and np.nanmax(abs(to_array(strings, np.float64, 0)[0])) >= 2**53:
            return to_text(strings, notation)
        return WrittenNumbers(to_array(strings, np.float64, np.nan)[0], notation, type(None))
    if types.is_timestamp(kind) and kind.tz:
        return _pandas_column(name, values.to_pandas(), notation)
    is_date = types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)
    return _array_column(name, values.to_numpy(zero_copy_only=False) if is_date else values.to_pylist(), notation)


def _categorical(codes: Any, categories: Iterable[object], notation: Notation, is_ranked: bool) -> Column:
    labels = [str(item).removesuffix(".0") if isinstance(item, float) else str(item) for item in categories]
    column = TextColumn(np.asarray(codes, dtype=np.int64), labels, notation, categorical=True)
    column.is_ranked = is_ranked
    return column
