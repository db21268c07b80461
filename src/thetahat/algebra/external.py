"""A Python function that cannot be traced, and the way to call it on numbers.

It gets whole columns, and its other arguments as floats. Many points go in one call, as a column of values for each
parameter, for as long as that gives what single calls do. A function that takes only numbers is called row by row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from thetahat.algebra.differences import of_points, slope
from thetahat.arrays import Array
from thetahat.errors import ModelError

# What Python and SciPy raise where NumPy would give NaN or infinity. Subclasses of the user's own are not among them.
_UNDEFINED = (OverflowError, ZeroDivisionError, FloatingPointError, ValueError, np.linalg.LinAlgError)
_PATIENCE = 100  # After so many calls in a row have raised, the fault may not lie with their arguments.
_WITNESSES = 4  # Differences may fail at one far point of a search, but hardly at so many.
_CELLS = 2**16  # The values of one call, which then stay in the processor's cache.
# The relative error of a value, and of each order of differences.
_NOISE = 2e-16, 1e-11, 1e-7, 1e-4
_NOTE = "It was raised by the Python function "


def is_from_function(error: BaseException) -> bool:
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))


def agree(a: Array, b: Array, tolerance: float) -> bool:
    size = np.abs(b).max(where=np.isfinite(b), initial=0)
    return bool(((np.abs(a - b) <= tolerance * size) | (a == b) | (np.isnan(a) & np.isnan(b))).all())


@dataclass(eq=False)
class External:
    """A function, and what has been learnt of the way to call it.

    It takes the `constants` in their places, and each other argument as a column if `is_column` says so.
    `derivative` takes the same, and returns a column for each of the last arguments.
    """

    name: str
    function: Callable[..., Any]
    derivative: Callable[..., Any] | None
    constants: tuple[float | None, ...]
    is_column: tuple[bool, ...]
    is_verified: bool = False
    takes_points: bool = True
    takes_columns: bool = True
    takes_levels: bool = True
    _faults: int = 0
    _sound: list[Any] | None = None
    _jacobian: tuple[Any, Array] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return external_of, (self.name, self.function, self.derivative, self.constants, self.is_column)

    def filled(self, args: Sequence[Any]) -> list[Any]:
        # The function may write to its arguments.
        given = iter(x.copy() if isinstance(x, np.ndarray) else x for x in args)
        return [next(given) if each is None else each for each in self.constants]

    def _call(self, args: list[Any], is_strict: bool, function: Callable[..., Any] | None = None) -> Any:
        try:
            found = (function or self.function)(*self.filled(args))
        except Exception as error:
            is_about_arrays = isinstance(error, TypeError) or "truth value of an array" in str(error)
            if is_about_arrays and self.takes_columns and not function and self._takes_numbers(args):
                self.takes_columns = self.takes_points = False
                return None
            self._faults += 1
            is_hopeless = self._faults % _PATIENCE == 0 and self._sound is None
            if is_strict or is_hopeless or not (type(error) in _UNDEFINED or isinstance(error, Warning)):
                spelled = ", ".join("column" if np.ndim(x) else f"{x:.6g}" for x in self.filled(args))
                error.add_note(f"{_NOTE}{self.name}({spelled}).")
                raise
            if self._faults % _PATIENCE == 0 and self._sound is not None:
                self._call(self._sound, True)
            return np.nan
        self._faults, self._sound = 0, args if function is None else self._sound
        if found is None or np.iscomplexobj(found):
            raise ModelError(f"the function {self.name} must return real numbers, not {found!r:.60}")
        return found

    def _takes_numbers(self, args: list[Any]) -> bool:
        try:
            self.function(*self.filled([float(np.ravel(x)[0]) for x in args]))
        except _UNDEFINED:
            pass
        except Exception:
            return False
        return any(isinstance(x, np.ndarray) for x in args)

    def _as_given(self, args: Sequence[Array], point: int) -> list[Any]:
        own = (x[point % len(x)] for x in args)
        return [x if is_column or len(x) > 1 else float(x[0]) for x, is_column in zip(own, self.is_column, strict=True)]

    def _one(self, args: Sequence[Array], point: int, rows: int, is_strict: bool = False) -> Array:
        if not self.takes_columns or (found := self._call(self._as_given(args, point), is_strict)) is None:
            cells = zip(*(np.broadcast_to(x[point % len(x)], rows).tolist() for x in args), strict=True)
            found = [self._call(list(each), is_strict) for each in cells]
        if (found := np.asarray(found, float)).size not in (1, rows):
            wanted = (
                f"one for each of the {rows:,} rows" if any(self.is_column) else "one, since it was given no column"
            )
            raise ModelError(f"the function {self.name} returned {found.size:,} values, not {wanted}")
        return found.ravel()

    def _together(self, args: Sequence[Array], shape: tuple[int, int], is_checked: bool) -> Array | None:
        given = [x if len(x) > 1 else own for x, own in zip(args, self._as_given(args, 0), strict=True)]
        try:
            found = self.function(*self.filled(given))
            found = np.broadcast_to(np.asarray(found).astype(float, casting="same_kind", copy=False), shape)
        except Exception:
            return None
        if not is_checked:
            return found
        # A point where the function varies along the rows would show any mixing; if there is none, all are tried.
        telling = np.flatnonzero(np.isfinite(found).all(1) & ((found[:, 0] != found[:, -1]) | (shape[1] == 1)))
        points = {telling[-1], telling[len(telling) // 2]} if telling.size else range(shape[0])
        return found if all(agree(self._one(args, i, shape[1]), found[i], 1e-10) for i in points) else None

    def values(self, args: Sequence[Array], is_checked: bool = True) -> Array:
        """Return the shape (points, rows), for arguments of the shape (1 or points, 1 or rows)."""
        count, rows = (max(x.shape[axis] for x in args) for axis in (0, 1))
        found, step = np.empty((count, rows)), max(_CELLS // rows, 1)
        for first in range(0, count, step):
            own, some = found[first : first + step], of_points(args, slice(first, first + step))
            if self.takes_points and len(own) > 2:
                together = self._together(some, own.shape, is_checked)
                self.takes_points = together is not None
                if together is not None:
                    own[:] = together
                    continue
            for point in range(len(own)):
                own[point] = self._one(some, point, rows)
        return found

    def _given_slope(self, values: Array, args: Sequence[Array], position: int) -> Array | None:
        """Return what the user's derivative has for this argument, if anything."""
        if self.derivative is None:
            return None
        if (known := self._jacobian) is None or known[0] is not values.base:
            found = [self._call(self._as_given(args, i), False, self.derivative) for i in range(len(values))]
            found = [np.stack(np.broadcast_arrays(*x), -1) if isinstance(x, list | tuple) else x for x in found]
            try:
                jacobian = np.stack(np.broadcast_arrays(*found, np.ones((values.shape[1], 1)))[:-1]).astype(float)
            except ValueError:
                shape = f"({values.shape[1]}, parameters), not {np.shape(found[0])}"
                raise ModelError(f"the derivative of {self.name} must return the shape {shape}") from None
            known = self._jacobian = (values if values.base is None else values.base), jacobian
        place = [i for i, each in enumerate(self.constants) if each is None][position] - len(self.constants)
        return known[1][:, :, place] if -place <= known[1].shape[2] else None

    def slopes(self, orders: tuple[int, ...], lesser: Array | None, args: Sequence[Array]) -> Array:
        """Return the derivative in each of some arguments in turn. `lesser` is that in all but the last, if known."""
        if not orders:
            return self.values(args, is_checked=False)
        lesser = self.slopes(orders[:-1], None, args) if lesser is None else lesser
        if self.derivative and not self.is_verified and not orders[1:] and len(lesser) >= _WITNESSES:
            self._check_derivative(lesser, args, _WITNESSES)
        if not orders[1:] and (given := self._given_slope(lesser, args, orders[0])) is not None:
            return given
        return slope(partial(self.slopes, orders[:-1], None), lesser, args, orders[-1], _NOISE[min(len(orders), 4) - 1])

    def check(self, args: Sequence[Array], *, by_row: bool, is_doubtful: bool) -> None:
        """At an estimate: check what was assumed of the function, and raise what it does near a doubtful one."""
        rows = max(x.shape[1] for x in args)
        for position, factor in ((i, x) for i in range(len(args) * is_doubtful) for x in (1, 0.999, 1.001)):
            moves = factor if by_row or not self.is_column[position] else 1
            self._one([x * moves if i == position else x for i, x in enumerate(args)], 0, rows, is_strict=True)
        values = self.values(args)
        if by_row and rows > 2 and np.isfinite(values).all():
            some = np.arange(rows)[:0:-2]
            if not agree(self.values([x[:, some] if x.shape[1] > 1 else x for x in args]), values[:, some], 1e-9):
                raise ModelError(
                    f"each row of {self.name} depends on others, so its arguments must be columns as they stand, or "
                    "single numbers; move the arithmetic on columns into the function"
                )
        self._check_derivative(values, args, 1)

    def _check_derivative(self, values: Array, args: Sequence[Array], enough: int) -> None:
        """Refuse a derivative that is wrong at every point where differences can tell, if there are `enough` such."""
        self.is_verified = True
        for position in range(len(args) * bool(self.derivative)):
            if (given := self._given_slope(values, args, position)) is None:
                continue
            measured = slope(self.values, values, args, position, _NOISE[0])
            telling = np.flatnonzero(np.isfinite(given + measured).all(1) & measured.any(1))
            if len(telling) >= enough and not any(agree(given[i], measured[i], 1e-2) for i in telling):
                self.is_verified, row = False, np.abs(given - measured)[telling[0]].argmax()
                raise ModelError(
                    f"the derivative of {self.name} does not match it: in the slope for its argument {position + 1}, "
                    f"it gives {given[telling[0], row]:.4g}, where differences give {measured[telling[0], row]:.4g}"
                )


external_of = lru_cache(maxsize=256)(External)
