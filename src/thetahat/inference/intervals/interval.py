"""An estimate with its standard error and its interval, always labelled."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import printable, unknown

if TYPE_CHECKING:
    import pandas as pd

FIGURES = ("estimate", "se", "lower", "upper")
KINDS = ("profile", "wald", "bootstrap", "equal_tailed", "hdi")
_TITLES = {"wald": "Wald", "equal_tailed": "equal-tailed", "hdi": "highest-density"}
_MOST_LINES = 40


def percent(share: float) -> str:
    """Write a level such as 0.95 or 0.999 as a percentage, with all its digits."""
    return f"{100 * share:.10g}%"


def label(level: float, kind: str, noun: str = " interval", side: str | None = None) -> str:
    """Name an interval, as in "95% profile interval"."""
    return f"{percent(level)} {_TITLES.get(kind, kind)}{f' {side} bound' if side else noun}"


@dataclass(frozen=True, eq=False, repr=False)
class Interval:
    """An estimate with its standard error and interval. An array argument makes each number an array.

    It unpacks as (lower, upper), and `float` gives the estimate.
    An end is infinite, or an end of the range, where the data set no limit; it is NaN where none could be found.
    `given` has the arguments and covariates that tell the elements of an array apart.
    """

    name: str
    estimate: Any
    se: Any
    lower: Any
    upper: Any
    level: float
    kind: str
    notes: tuple[str, ...] = ()
    given: Mapping[str, Any] = field(default_factory=dict)
    side: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", tuple(map(printable, self.notes)))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.lower, self.upper))

    def __float__(self) -> float:
        return float(self.estimate)

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with a row for each element."""
        import pandas as pd

        frame = pd.DataFrame({key: np.ravel(getattr(self, key)) for key in FIGURES})
        return frame.set_index([pd.Index(x, name=name) for name, x in self.given.items()]) if self.given else frame

    def _lines(self) -> list[str]:
        columns = [np.ravel(getattr(self, key))[:_MOST_LINES].tolist() for key in FIGURES]
        lines = [_spell(*row) for row in zip(*columns, strict=True)]
        for name, values in reversed(list(self.given.items())):
            texts = [f"{name} = {f'{x:.10g}' if isinstance(x, float) else x}" for x in values[:_MOST_LINES]]
            lines = _beside(texts, lines)
        return lines

    def __repr__(self) -> str:
        title, lines = label(self.level, self.kind, side=self.side), self._lines()
        if np.ndim(self.estimate):
            return _block(f"{self.name}, {title}s", lines, np.size(self.estimate), self.notes)
        return "\n".join(map(printable, [f"{self.name} = {lines[0]}, {title}", *self.notes]))


class Intervals(Mapping[str, Interval]):
    """The interval of each name. `estimate`, `se`, `lower` and `upper` are dicts by name."""

    def __init__(self, intervals: Iterable[Interval], level: float, kind: str, side: str | None = None) -> None:
        self.side = side
        self._by_name, self.level, self.kind = {each.name: each for each in intervals}, level, kind
        self.estimate, self.se, self.lower, self.upper = map(self._each, FIGURES)
        self.notes = tuple(dict.fromkeys(note for each in self.values() for note in each.notes))

    def __getitem__(self, name: str) -> Interval:
        if name not in self._by_name:
            raise KeyError(unknown("parameter", name, self._by_name))
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def _each(self, field: str) -> dict[str, float]:
        return {name: getattr(each, field) for name, each in self._by_name.items()}

    def __repr__(self) -> str:
        shown = list(self.values())[:_MOST_LINES]
        lines = _beside([each.name for each in shown], [each._lines()[0] for each in shown])
        return _block(f"{label(self.level, self.kind, side=self.side)}s", lines, len(self), self.notes)

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with a row for each name."""
        import pandas as pd

        return pd.DataFrame({key: self._each(key) for key in FIGURES}).rename_axis("parameter")


def _beside(names: list[str], lines: list[str]) -> list[str]:
    names = list(map(printable, names))
    width = max(map(len, names), default=0)
    return [f"{name:<{width}}  {line}" for name, line in zip(names, lines, strict=True)]


def _block(title: str, lines: list[str], total: int, notes: tuple[str, ...]) -> str:
    rest = [f"and {total - len(lines):,} more"] if total > len(lines) else []
    return "\n".join(map(printable, [f"{title}:", *(f"  {line}" for line in (*lines, *rest)), *notes]))


def _spell(estimate: float, se: float, lower: float, upper: float) -> str:
    """Write an estimate, its error and its ends, with as many digits as tell the ends apart, and at least four."""
    sharpness = abs(estimate) / (upper - lower) if upper > lower else 0
    digits = min(int(math.log10(sharpness)) + 4, 16) if 1 < sharpness < math.inf else 4

    def number(value: float, digits: int = digits) -> str:
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"

    return f"{number(estimate)} (se {number(se, 3)}; {number(lower)} to {number(upper)})"


def figures_of(answer: Interval | Intervals) -> Array:
    """Return the `FIGURES` as rows, with a column for each element."""
    columns = (getattr(answer, key) for key in FIGURES)
    return np.array([list(x.values()) if isinstance(answer, Intervals) else np.ravel(x) for x in columns])
