"""The type and range of every option of the public calls, by its name, and the decorator that checks them.

Choices are checked where an option is used. This module imports nothing that is slow to load.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, ParamSpec, TypeVar

from thetahat.errors import DataError, Error, ModelError, unknown
from thetahat.messages import Message, Option, message

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Type(NamedTuple):
    """An option's type. `wanted` completes "it must be", and `plain` turns NumPy's scalars into Python's."""

    wanted: str
    accepts: Callable[[Any], bool]
    plain: Callable[[Any], Any] = lambda value: value
    error: type[Error] = ModelError


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool) or (getattr(value, "shape", None) == () and value.dtype == bool)


def _is_real(value: Any) -> bool:
    # Here and below the built-in types are named first, since a test for an abstract one is ten times as slow.
    return isinstance(value, (int, float, Real)) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return _is_real(value) and math.isfinite(value)


def _is_whole(value: Any) -> bool:
    return _is_real(value) and (isinstance(value, (int, Integral)) or float(value).is_integer())


def _is_numeric(value: Any) -> bool:
    """Return whether the value is a number or an array of them. NumPy alone would also convert True and "0.5"."""
    if isinstance(value, (int, float)):
        return not isinstance(value, bool)
    if isinstance(value, (list, tuple, range)):
        return all(map(_is_numeric, value))
    if hasattr(type(value), "__array__"):
        array = value.__array__()
        return array.dtype.kind in "iuf" or (array.dtype.kind == "O" and all(map(_is_numeric, array.flat)))
    return hasattr(type(value), "__float__")


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _one_or_many(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: accepts(value) or (_is_list(value) and all(map(accepts, value)))


def _by_name(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and all(_is_text(key) and accepts(x) for key, x in value.items())


def _either(*tests: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: any(accepts(value) for accepts in tests)


def _listed(value: Any) -> Any:
    """Return the names as a list or a dict. Text is one name, and never a list of its letters."""
    return [value] if _is_text(value) else value if isinstance(value, Mapping) else list(value)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and _is_text(path := os.fspath(value)) and "\0" not in path


def _whole(least: int, most: int) -> Type:
    return Type(f"a whole number from {least:,} to {most:.3g}", lambda x: _is_whole(x) and least <= x <= most, int)


FINITE = Type("a finite number", _is_finite, float)
_LEVEL = Type("a number between 0 and 1, such as 0.95", lambda x: _is_real(x) and 0 < x < 1, float)
_NUMBERS = Type("a number or an array of them", _is_numeric)
_NAMES = Type("a name or a list of names", _one_or_many(_is_text), _listed)
_TEXT = Type("text", _is_text)
# An option of one call alone, whose name means something else in the others, is spelled `call.option`.
_TYPES = {
    name: each
    for names, each in {
        "vectorized discrete keep_draws gof anova states": Type("True or False", _is_flag, bool),
        "resamples lags plot.bins predictive.draws": Type("a whole number", _is_whole, int),
        "robust": Type(
            'True, False, or "HC0" to "HC3"',
            lambda x: _is_flag(x) or x in ("HC0", "HC1", "HC2", "HC3"),
            lambda x: x if _is_text(x) else bool(x),
        ),
        "ddof": _whole(0, 1),
        "ahead": _whole(0, 100_000),
        # The upper limits only catch a mistyped number, before it exhausts the memory.
        "seed": _whole(0, 2**128),
        "bins": _whole(2, 1_000_000),
        "chains": _whole(1, 1000),
        "draws": _whole(4, 100_000_000),
        "warmup": _whole(0, 100_000_000),
        "threads": _whole(1, 4096),
        "n": _whole(1, 500_000_000),
        "threshold given": FINITE,
        "above": _LEVEL._replace(wanted="a probability between 0 and 1, such as 0.99"),
        "side": Type('"lower" or "upper"', lambda x: x in ("lower", "upper")),
        "per_year years": Type("positive and finite", lambda x: _is_finite(x) and x > 0, float),
        "level": _LEVEL,
        "p period x quantile return_level cdf sf hazard": _NUMBERS,
        "cdf.x sf.x pdf.x hazard.x": _NUMBERS._replace(accepts=_either(_is_numeric, _one_or_many(_is_text))),
        "span": _NUMBERS._replace(wanted="two numbers in rising order, such as (3, 7)"),
        "method column family link series counts missing where backend device search sampler response": _TEXT,
        "weights time block decluster of kind interval predict_kind paper plot.x": _TEXT,
        "plot.response": Type("a response, or the number of its line", _either(_is_text, _is_whole)),
        "subjects": Type("a level or a list of levels", _one_or_many(_either(_is_text, _is_real))),
        "plot.by": _TEXT._replace(wanted="the name of one covariate"),
        "name": _TEXT._replace(wanted='the name of a parameter or an expression, such as "a/b"'),
        "expression": _TEXT._replace(wanted='an expression in x as text, such as "min(x, 1e6)"'),
        "expect": _NAMES._replace(wanted='an expression in x as text, such as "min(x, 1e6)", or a list of them'),
        "methods names parameter parameters ask cluster": _NAMES,
        "by": _NAMES._replace(wanted=message("a column or a list of columns, as in {by}", by=["site", "season"])),
        "families": Type(
            'one or more families or model texts, such as ["gamma", "weibull"]',
            _either(_one_or_many(_either(_is_text, callable)), _by_name(_either(_is_text, callable))),
            lambda given: [given] if callable(given) else _listed(given),
        ),
        "axis": Type("a whole number, or the name of a dimension", _either(_is_whole, _is_text)),
        "priors": Type(
            message("a dict of text, as in {priors} (to fix a value, use {fixed})", priors={"a": "normal(0, 5)"}),
            _by_name(_is_text),
            dict,
        ),
        "fixed": Type(
            "a dict of finite numbers by parameter name",
            _by_name(_is_finite),
            lambda given: {name: float(x) for name, x in given.items()},
        ),
        "start truth params": Type("a dict of finite numbers by parameter name", _by_name(_is_numeric), dict),
        "at": Type(message("a dict, as in {at}", at={"year": 2030}), _by_name(lambda x: not isinstance(x, Mapping))),
        "sample.start": Type("finite numbers, in a list or a dict", _either(_is_numeric, _by_name(_is_numeric))),
        "table": Type("a table from these fits, such as fits.return_level(100)", lambda x: hasattr(x, "columns")),
        "covariance": Type("a square matrix of numbers", _is_numeric, error=DataError),
        "functions": Type(
            'a dict of functions, or of pairs of a function and its derivative, as in {"f": f}',
            _by_name(
                _either(callable, lambda x: isinstance(x, tuple | list) and len(x) == 2 and all(map(callable, x)))
            ),
            dict,
        ),
        "log_density": Type("a function (for model text, use fit)", callable),
        "gradient": Type("a function, or True", _either(callable, _is_flag), lambda x: x if callable(x) else bool(x)),
        "bounds": Type(
            "(lower, upper) for each parameter, in a list or a dict", _either(_is_list, _by_name(lambda _: True))
        ),
        "path": Type("the path of a file", _is_path, error=DataError),
        "read.path": Type(
            "the path of a file, or an open file", _either(_is_path, lambda x: hasattr(x, "read")), error=DataError
        ),
        "decimal encoding": _TEXT._replace(error=DataError),
        "sheet": Type("the name of a worksheet, or its position", _either(_is_text, _is_whole), error=DataError),
        "skip": Type("a whole number or a list of line numbers from 1", _one_or_many(_is_whole), error=DataError),
        "na not_na": Type(
            "text, a number or a list of them", _one_or_many(_either(_is_text, _is_real)), error=DataError
        ),
    }.items()
    for name in names.split()
}


def _respelling(expected: Type, value: Any) -> str:
    """Return the advice for a number that was given as text, or a level that was given as a percentage."""
    try:
        number = float(value.rstrip("% ") if _is_text(value) else value if _is_real(value) else "")
    except (ValueError, OverflowError):
        return ""
    number /= 100 if expected is _LEVEL and number > 1 else 1
    return f"; write {number:.15g}" if expected.accepts(number) else ""


def must_be(name: str, wanted: str, value: Any) -> Message:
    """Return the message for an option whose value is wrong."""
    return message("{} must be {}, not {}", Option(name, bare=True), wanted, f"{value!r:.80}")


def checked(name: str, value: Any, expected: Type | None = None) -> Any:
    """Return the value in its plain form, or raise an error if it has not the type of the option with this name."""
    if (expected := expected or _TYPES.get(name)) is None:
        return value
    if hasattr(value, "__next__") and not hasattr(value, "read"):
        value = list(value)
    try:
        if expected.accepts(value):
            return expected.plain(value)
    except (TypeError, OverflowError):  # As from an array of no dimensions, or an integer beyond floating point.
        pass
    raise expected.error(must_be(name, expected.wanted, value) + _respelling(expected, value))


def unknown_option(name: str, known: Iterable[str]) -> str:
    """Return the message for an option that a call lacks."""
    if name in ("robust", "cluster"):
        return f"{name}= is not an option here; fit.with_errors({name}=...) returns a fit whose answers all use it"
    return unknown("option", name, known)


def checks_options(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a public call check the name and the type of each argument. None stands only for a default of None."""
    code, call = function.__code__, function.__name__
    positional = code.co_varnames[: code.co_argcount]
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    defaults |= function.__kwdefaults__ or {}
    refuse_none = {name for name in named if defaults.get(name, True) is not None}
    takes_any = bool(code.co_flags & 0x08)  # `inspect.CO_VARKEYWORDS`; that module is slow to import.

    def check(name: str, value: Any) -> Any:
        if name not in named and not takes_any:
            raise ModelError(f"in {call}: {unknown_option(name, (each for each in named if each != 'self'))}")
        if value is None and name not in refuse_none:
            return None
        return checked(name, value, _TYPES.get(f"{call}.{name}"))

    @wraps(function)
    def checking(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if len(arguments) > len(positional) and code.co_kwonlyargcount:
            example = f"{named[len(positional)]}="
            raise ModelError(f"{call} takes its options by name, such as {example}, not {arguments[-1]!r:.80} alone")
        values = (*map(check, positional, arguments), *arguments[len(positional) :])
        return function(*values, **{name: check(name, x) for name, x in keywords.items()})  # type: ignore[arg-type]

    return checking
