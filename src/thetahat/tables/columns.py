"""One column of a table: an array of a known type, or text that is interpreted when it is first used."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, Literal, NamedTuple, Protocol
from unicodedata import normalize

import numpy as np

from thetahat.arrays import Array
from thetahat.tables import cells
from thetahat.tables.cells import Notation

Kind = Literal["number", "boolean", "text", "date", "censored"]
Levels = tuple[Array, tuple[str, ...]]

_CODE = re.compile(r"\|(?:0\d+|\d{16,})\|")
_NARROW = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}  # Full-width forms to ASCII.
_DATE_ADVICE = "is a date, not a number; convert the column first, for instance to years or to days from the start"
_CENSORED = (
    "is censored, and a column with censored values can only be the response of a model; "
    "to use it in another way, replace such cells with numbers, or write C(...) for categories"
)
_NONDETECT = (
    "is a censored value with no limit, and leaving it out would bias the fit; write the limit in the cell, as <0.5, "
    "or give the two ends in columns and fit between(lower, upper). Use the option na only if it means not measured"
)
_MOST_BANDS = 8  # A survey's question seldom has more classes.


class CellError(Exception):
    """Some cells are no numbers. The table, which knows where its rows came from, turns this into a DataError."""

    def __init__(self, rows: Array, text: str, problem: str) -> None:
        self.rows, self.text, self.problem = rows, text, problem


class Column(Protocol):
    @property
    def kind(self) -> Kind: ...
    def numbers(self) -> Array: ...
    def levels(self) -> Levels: ...
    def take(self, rows: Array) -> "Column": ...
    def for_frame(self) -> Any: ...


class CensoredColumn(Column, Protocol):
    """What a column of kind "censored" adds."""

    def bounds(self) -> tuple[Array, Array]: ...


class TypedColumn:
    """Numbers, truth values or dates in a NumPy array."""

    def __init__(self, values: Array, missing: Array | None = None) -> None:
        self.values = values
        self.missing = missing if missing is not None and missing.any() else None

    @property
    def kind(self) -> Kind:
        letter = self.values.dtype.kind
        return "boolean" if letter == "b" else "date" if letter in "mM" else "number"

    def numbers(self) -> Array:
        if self.kind == "date" and len(self.values):
            raise CellError(np.arange(len(self.values)), str(self.values[0]), _DATE_ADVICE)
        values = self.values.astype(np.float64, copy=False)
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    def levels(self) -> Levels:
        present = ~np.isnan(self.values) if self.missing is None else ~(np.isnan(self.values) | self.missing)
        distinct, inverse = _factorize(self.values[present])
        codes = np.full(len(self.values), -1, dtype=np.int64)
        codes[present] = inverse
        if self.values.dtype.kind == "M":
            return codes, tuple(np.datetime_as_string(distinct, unit="auto").tolist())
        if self.values.dtype.kind == "f":
            return codes, tuple(str(value).removesuffix(".0") for value in distinct + 0)  # Adding 0 clears a -0.
        return codes, tuple(map(str, distinct))

    def take(self, rows: Array) -> Column:
        return type(self)(self.values[rows], None if self.missing is None else self.missing[rows])

    def for_frame(self) -> Any:
        return self.values if self.missing is None else np.ma.array(self.values, mask=self.missing).tolist()


class WrittenNumbers(TypedColumn):
    """Numbers that were read from text."""

    def for_frame(self) -> Any:
        """Whole numbers as integers, as pandas would have read them."""
        whole = all(((x == np.rint(x)) & (np.abs(x) < 2**53)).all() for x in (self.values[:100], self.values))
        return self.values.astype(np.int64) if whole else self.values


def from_cells(texts: list[str], notation: Notation) -> Column:
    """A column of a file. Plain numbers, the usual case, are spared the study of each spelling."""
    given = ~np.fromiter(map(notation.missing_spellings.__contains__, texts), bool)
    present = texts if given.all() else list(compress(texts, given.tolist()))
    if (plain := cells.plain_numbers(present, notation)) is None or _CODE.search(f"|{'|'.join(present)}|"):
        return TextColumn.of(texts, notation)
    values = np.full(len(texts), np.nan)
    values[given] = plain
    return WrittenNumbers(without_sentinels(values, notation))


class _Reading(NamedTuple):
    """What each distinct text means. `problems` maps the index of one that is no number to the reason.

    The value of a censored cell is its limit.
    """

    kind: Kind
    values: Array
    problems: dict[int, str]


class TextColumn:
    """Cells as codes into their distinct texts, so that each spelling is interpreted once.

    The code -1 is a missing cell. A categorical keeps the order of its texts and is always of kind "text".
    """

    def __init__(self, codes: Array, texts: Sequence[str], notation: Notation, categorical: bool = False) -> None:
        self.codes, self.texts, self.notation, self.categorical = codes, texts, notation, categorical

    @classmethod
    def of(cls, column: Sequence[str], notation: Notation) -> "TextColumn":
        index = {text: code for code, text in enumerate(dict.fromkeys(column))}
        return cls(np.fromiter(map(index.__getitem__, column), np.int64), list(index), notation)

    @property
    def kind(self) -> Kind:
        return "text" if self.categorical else self._reading.kind

    def numbers(self) -> Array:
        return self._values(self._reading.problems)

    def bounds(self) -> tuple[Array, Array]:
        problems = self._reading.problems
        values = self._values({code: problem for code, problem in problems.items() if problem != _CENSORED})
        sides = np.zeros(len(self.texts) + 1, np.int8)
        sides[list(problems)] = [cells.split_limit(self.texts[code])[0] for code in problems]
        sides = sides[self.codes]
        return np.where(sides < 0, -np.inf, values), np.where(sides > 0, np.inf, values)

    def _values(self, problems: dict[int, str]) -> Array:
        if problems and len(rows := np.flatnonzero(np.isin(self.codes, list(problems)))):
            code = self.codes[rows[0]]
            raise CellError(rows, self.texts[code], problems[code])
        return np.append(self._reading.values, np.nan)[self.codes]

    def levels(self) -> Levels:
        if self.kind == "number" and self._is_quantity():
            return TypedColumn(self.numbers()).levels()
        used = np.flatnonzero(self._counts).tolist()
        if self.kind == "boolean":
            truth = self._reading.values
            codes, found = TypedColumn(self.numbers()).levels()
            return codes, tuple(next(self.texts[code] for code in used if truth[code] == int(bit)) for bit in found)
        if not self.categorical:
            usual = cells.MISSING_NUMBER if self.kind == "censored" else cells.MISSING
            used = [code for code in used if not self._is_missing(self.texts[code], usual)]
            used.sort(key=lambda code: cells.natural_key(self.texts[code]))
        # Texts that differ only in spacing, in width or in how an accent is stored are one level.
        index: dict[str, tuple[int, str]] = {}
        recode = np.full(len(self.texts) + 1, -1, dtype=np.int64)
        for code in used:
            label = normalize("NFC", self.texts[code]).replace("\u00a0", " ")
            recode[code] = index.setdefault(" ".join(label.translate(_NARROW).split()), (len(index), label))[0]
        return recode[self.codes], tuple(label for _, label in index.values())

    def take(self, rows: Array) -> Column:
        if len(rows) < len(self.texts):
            return self._with_own_texts(rows)
        taken = TextColumn(self.codes[rows], self.texts, self.notation, self.categorical)
        taken._reading = self._reading  # The whole column settles the kind and the decimal mark, not the subset.
        return taken

    def _with_own_texts(self, rows: Array) -> Column:
        """A few rows need not carry every text of a long column."""
        used, codes = np.unique(np.append(self.codes[rows], -1), return_inverse=True)
        kept, (kind, values, problems) = used[1:].tolist(), self._reading
        taken = TextColumn(codes[:-1] - 1, [self.texts[code] for code in kept], self.notation, self.categorical)
        taken._reading = _Reading(kind, values[used[1:]], {i: problems[x] for i, x in enumerate(kept) if x in problems})
        return taken

    def for_frame(self) -> Any:
        import pandas as pd

        if self.kind in ("number", "boolean") and self._is_quantity():
            values = self.numbers()
            if self.kind == "boolean":
                return TypedColumn(values == 1, np.isnan(values)).for_frame()
            return WrittenNumbers(values).for_frame()
        if self.kind in ("number", "censored"):  # Kept as it was typed, so that it is read again in the same way.
            return np.array([*(text or None for text in self.texts), None], dtype=object)[self.codes]
        codes, labels = self.levels()
        if self.categorical:
            return pd.Categorical.from_codes(codes, labels)
        return pd.Series([*labels, None]).array.take(codes)

    def _unread_rows(self) -> Array:
        problems = list(self._reading.problems)
        return np.flatnonzero(np.isin(self.codes, problems) if problems else [])

    def _is_quantity(self) -> bool:
        return not len(self._unread_rows()) and not any(map(cells.is_code, self.texts))

    def _is_missing(self, text: str, usual: frozenset[str]) -> bool:
        return text in self.notation.na or text.casefold() in usual

    @cached_property
    def _counts(self) -> Array:
        counts = np.zeros(len(self.texts) + 1, dtype=np.int64)
        np.add.at(counts, self.codes, 1)
        return counts[:-1]

    @cached_property
    def _reading(self) -> _Reading:
        values = np.full(len(self.texts), np.nan)
        present = {
            code: text for code, text in enumerate(self.texts) if not self._is_missing(text, cells.MISSING_NUMBER)
        }
        words = {text.casefold() for text in present.values()}
        # A lone letter, such as F for female, is no truth value until its opposite appears.
        if words and words <= cells.TRUTH.keys() and (len(words) > 1 or len(min(words)) > 1):
            values[list(present)] = [cells.TRUTH[text.casefold()] for text in present.values()]
            return _Reading("boolean", values, {})
        parsed, problems = _read_numbers(present, self.notation)
        limits = [code for code in parsed if code in problems]
        values[list(parsed)] = list(parsed.values())
        values = without_sentinels(values, self.notation)
        values[limits] = [parsed[code] for code in limits]  # With na=0.5, <0.5 is still a value.
        if not problems:
            return _Reading("number", values, {})
        counts = self._counts
        half = counts[list(present)].sum() / 2
        strays = [code for code in problems if not cells.is_number(present[code])]
        nondetects = {code: _NONDETECT for code in strays if cells.is_nondetect(present[code])}
        problems |= nondetects
        if parsed:  # However many results lie below a detection limit, they are no categories.
            strays = [code for code in strays if not (code in nondetects or cells.is_spoiled_number(present[code]))]
        if counts[strays].sum() <= half and not _are_bands(list(present.values()), len(parsed) - len(limits)):
            return _Reading("censored" if limits else "number", values, problems)
        dates = [code for code in problems if cells.is_date(present[code])]
        if counts[dates].sum() > half:
            return _Reading("date", values, problems | dict.fromkeys(dates, _DATE_ADVICE))
        problems = dict.fromkeys(problems, "is not a number: the column holds text")
        return _Reading("text", values, problems | (nondetects if len(nondetects) == len(present) else {}))


def _are_bands(texts: list[str], exact: int) -> bool:
    """Whether these distinct texts name classes, as <18, 18-64 and >65 do. `exact` of them are plain numbers."""
    if exact > _MOST_BANDS:
        return False
    sides = {cells.split_limit(text)[0] for text in texts}
    if bands := sum(map(cells.is_band, texts)):
        return exact <= bands
    return not exact and sides >= {-1, 1} and len(texts) <= _MOST_BANDS


def _read_numbers(texts: dict[int, str], notation: Notation) -> tuple[dict[int, float], dict[int, str]]:
    """Read texts under one decimal mark and one unit: the values, and the reasons for those that are not exact."""
    if (plain := cells.plain_numbers(list(texts.values()), notation)) is not None:
        return dict(zip(texts, plain.tolist(), strict=True)), {}
    split = {code: cells.split_limit(text) for code, text in texts.items()}
    readings = {
        mark: {code: found for code, (_, text) in split.items() if (found := cells.parse_number(text, mark))}
        for mark in notation.decimal or ".,"
    }
    mark = max(readings, key=lambda mark: (len(readings[mark]), mark == notation.likely))
    chosen, rival = readings[mark], readings.get("," if mark == "." else ".", {})
    undecided = rival.keys() == chosen.keys()
    units = Counter(unit for _, unit in chosen.values())
    # A bare amount among dollars is in dollars, but a bare 5 among percentages could be 5% or 500%.
    usual = max(units, key=lambda unit: (bool(unit) or "%" in units, units[unit]), default="")
    values, problems = {}, {}
    for code, text in texts.items():
        value, unit = chosen.get(code, (None, ""))
        if value is None and cells.is_number(text):
            problems[code] = f"is not a number with the decimal mark {mark!r}; correct it, or set the option decimal"
        elif value is None:
            problems[code] = "is not a number; correct it, or name it in the option na if it marks a missing value"
        elif undecided and rival[code][0] != value and not _is_settled(text, notation):
            problems[code] = (
                f"could be {readings['.'][code][0]:g} (decimal='.') or {readings[','][code][0]:g} (decimal=','); "
                "set the option decimal"
            )
        elif unit != usual and (unit or usual == "%"):
            problems[code] = "is not in the same unit as the rest of the column; write them all alike"
        else:
            values[code] = value
            if split[code][0]:
                problems[code] = _CENSORED
    return values, problems


def _is_settled(text: str, notation: Notation) -> bool:
    """Whether the rest of the source decides a cell like 1,234 or 1.234."""
    if notation.likely == ".":
        return "," not in text or notation.commas_group
    return notation.likely == ","


def without_sentinels(values: Array, notation: Notation) -> Array:
    """Blank the numbers, such as -999, that the user named as missing, however the source spells them."""
    found = [cells.parse_number(text, ".") or cells.parse_number(text, ",") for text in notation.na]
    sentinels = [number[0] for number in found if number]
    return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values


def _factorize(values: Array) -> tuple[Array, Array]:
    """The sorted distinct values and each value's index among them, without a sort for small whole numbers."""
    if len(values) > 1000 and values.dtype.kind in "if" and -1 <= values.min() <= values.max() < 4 * len(values):
        slots = values.astype(np.int64)
        if (slots == values).all():
            seen = np.bincount(slots + 1) > 0
            return (np.flatnonzero(seen) - 1).astype(values.dtype), (np.cumsum(seen) - 1)[slots + 1]
    return np.unique(values, return_inverse=True)
