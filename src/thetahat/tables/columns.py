"""One column of a table: an array of a known type, or text that is interpreted when it is first used."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any, Protocol, Self
from unicodedata import normalize

import numpy as np

from thetahat.arrays import Array
from thetahat.tables import cells
from thetahat.tables.cells import Notation
from thetahat.tables.reading import CENSORED, DATE_ADVICE, Reading, must_keep_spelling, read_texts, resemble_labels
from thetahat.tables.reading import Kind as Kind
from thetahat.tables.rows import SAMPLE_ROWS
from thetahat.tables.sentinels import advice_on, find_sentinels, is_named_missing, spelling_of

Levels = tuple[Array, tuple[str, ...]]
AsText = Callable[[], "TextColumn | None"]

_NARROW = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}  # Full-width forms to ASCII.


class CellError(Exception):
    """Some cells cannot be used. The table, which knows where its rows came from, turns this into a DataError."""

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


class _Checked:
    """A column that refuses codes such as -9999. The whole column settles which they are, for its subsets too."""

    @cached_property
    def _sentinels(self) -> tuple[float, ...]:
        return ()

    def trusting(self) -> Self:
        """Return this column with every code taken at face value."""
        same = self._copy()
        same._sentinels = ()
        return same

    def _copy(self) -> Self:
        same = object.__new__(type(self))  # copy() would go by way of __getstate__.
        vars(same).update(vars(self))
        return same


class TypedColumn(_Checked):
    """Numbers, truth values or dates in a NumPy array. Only those with a `notation` are checked for codes."""

    def __init__(self, values: Array, missing: Array | None = None, notation: Notation | None = None) -> None:
        self._notation = notation if values.dtype.kind in "iuf" else None
        if self._notation and (named := is_named_missing(values, self._notation)) is not None:
            if values.dtype.kind == "f":
                values = np.where(named, np.nan, values)
            else:  # A float would spoil a wide integer.
                missing = named if missing is None else named | missing
        self.values = values
        self.missing = missing if missing is not None and missing.any() else None

    @property
    def kind(self) -> Kind:
        letter = self.values.dtype.kind
        return "boolean" if letter == "b" else "date" if letter in "mM" else "number"

    def numbers(self) -> Array:
        if self.kind == "date" and len(self.values):
            raise CellError(np.arange(len(self.values)), str(self.values[0]), DATE_ADVICE)
        values = self.values.astype(np.float64, copy=False)
        values = values if self.missing is None else np.where(self.missing, np.nan, values)
        if self._sentinels and len(rows := np.flatnonzero(np.isin(values, self._sentinels))):
            raise CellError(rows, spelling_of(code := float(values[rows[0]])), advice_on(code))
        return values

    def levels(self) -> Levels:
        absent = np.isnan(self.values) if self.missing is None else np.isnan(self.values) | self.missing
        if absent.any():
            codes = np.full(len(self.values), -1, dtype=np.int64)
            distinct, codes[~absent] = _factorize(self.values[~absent])
        else:
            distinct, codes = _factorize(self.values)
        if self.values.dtype.kind == "M":
            return codes, tuple(np.datetime_as_string(distinct, unit="auto").tolist())
        if distinct.dtype == float:
            distinct = _whole_as_integers(distinct)
        if distinct.dtype.kind == "f":
            # Python's floats print faster than NumPy's, but a narrower one would gain digits. Adding 0 clears a -0.
            texts = map(str, (distinct + 0).tolist() if distinct.dtype == float else distinct + 0)
            return codes, tuple([text.removesuffix(".0") for text in texts])
        return codes, tuple(map(str, distinct.tolist() if distinct.dtype.kind in "iu" else distinct))

    def for_frame(self) -> Any:
        if self.missing is None:
            return self.values
        if self.values.dtype.kind in "iu" and max(-int(self.values.min()), int(self.values.max())) > 2**53:
            import pandas as pd

            return pd.arrays.IntegerArray(self.values, self.missing)
        return np.ma.array(self.values, mask=self.missing).tolist()

    def copied(self) -> Column:
        """Return this column with arrays of its own."""
        own = self._copy()
        own.values, own.missing = self.values.copy(), None if self.missing is None else self.missing.copy()
        return own

    def take(self, rows: Array) -> Self:
        taken = self._copy()
        taken.values, taken._sentinels, taken._notation = self.values[rows], self._sentinels, None
        taken.missing = gaps if self.missing is not None and (gaps := self.missing[rows]).any() else None
        return taken

    @cached_property
    def _sentinels(self) -> tuple[float, ...]:
        if self._notation is None:
            return ()
        return find_sentinels(self.values if self.missing is None else self.values[~self.missing], self._notation)


class ZonedTimes(TypedColumn):
    """Times in a `zone`, held as instants in UTC. A label is the local time with its offset, or else a plain date."""

    def __init__(self, times: Any) -> None:
        super().__init__(np.asarray(times.tz_convert(None)))
        self.zone = times.tz

    def levels(self) -> Levels:
        codes, distinct = self.for_frame().factorize(sort=True)
        local = distinct.tz_localize(None)
        return codes, tuple((local if local.is_normalized else distinct).astype(str))

    def for_frame(self) -> Any:
        import pandas as pd

        return pd.DatetimeIndex(self.values, tz="UTC").tz_convert(self.zone)


class WrittenNumbers(TypedColumn):
    """Numbers that were read from text. The text is fetched again, if it can be, only when they are used as labels."""

    _is_subset = False
    depends_on_notation = True

    def __init__(self, values: Array, notation: Notation, as_text: AsText, may_clash: bool = True) -> None:
        super().__init__(values, None, notation)
        whole, as_text = self.values, cache(as_text)

        def spelled() -> TextColumn | None:
            if not (may_clash and (text := as_text())):
                return None
            distinct = np.full(len(text.texts) + 1, np.nan)
            distinct[text.codes] = whole
            return text if must_keep_spelling(text.texts, distinct) else None

        self.as_text: AsText = as_text
        self._spelled: AsText = cache(spelled)  # The text, if the values would make poor labels.

    def levels(self) -> Levels:
        return text.levels() if (text := self._spelled()) else super().levels()

    def take(self, rows: Array) -> Self:
        taken = super().take(rows)
        taken.as_text, taken._spelled = (partial(_text_in, x, rows) for x in (self.as_text, self._spelled))
        taken._is_subset = True
        return taken

    def for_frame(self) -> Any:
        text = self._is_subset and self._spelled()
        return text.for_frame() if text else _whole_as_integers(self.values)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the source behind. A column that resembles labels and has a clash is a TextColumn instead."""
        return vars(self) | dict.fromkeys(("as_text", "_spelled"), type(None))


def _text_in(as_text: AsText, rows: Array) -> "TextColumn | None":
    return text.take(rows) if (text := as_text()) else None


def _whole_as_integers(values: Array) -> Array:
    """Return whole numbers as integers, as pandas would have read them."""
    whole = all(((x == np.rint(x)) & (np.abs(x) < 2**53)).all() for x in (values[:100], values))
    return values.astype(np.int64) if whole else values


def from_cells(texts: list[str], notation: Notation) -> Column:
    """Return a column of a file. Plain measurements, the usual case, are spared the study of each spelling."""
    as_text = partial(TextColumn.of, texts, notation)
    given = ~np.fromiter(map(notation.missing_spellings.__contains__, texts), bool)
    present = texts if given.all() else list(compress(texts, given.tolist()))
    if resemble_labels(present) or (plain := cells.plain_numbers(present, notation)) is None:
        return as_text().simplified(as_text)
    values = np.full(len(texts), np.nan)
    values[given] = plain
    return WrittenNumbers(values, notation, as_text)


class TextColumn(_Checked):
    """Cells as codes into their distinct texts, so that each spelling is interpreted once.

    The code -1 is a missing cell. A categorical keeps the order of its texts and is always of kind "text". It
    `is_ranked` if the user has chosen that order.
    """

    _is_subset = is_ranked = False

    def __init__(self, codes: Array, texts: Sequence[str], notation: Notation, categorical: bool = False) -> None:
        self.codes, self.texts, self.notation, self.categorical = codes, texts, notation, categorical

    @classmethod
    def of(cls, column: Sequence[str], notation: Notation) -> "TextColumn":
        index = {text: code for code, text in enumerate(dict.fromkeys(column))}
        return cls(np.fromiter(map(index.__getitem__, column), np.int64), list(index), notation)

    @property
    def kind(self) -> Kind:
        return "text" if self.categorical else self._reading.kind

    def simplified(self, as_text: AsText) -> Column:
        """Return the bare values if every cell is a number or missing, and each value has one spelling."""
        if self._reading.verbatim or self._reading.missing.all():
            return self
        return WrittenNumbers(self.readable_numbers(), self.notation, as_text, may_clash=False)

    def as_written(self) -> "TextColumn":
        """Return this column with its texts as its labels, even if their values would serve."""
        same = self._copy()
        same._reading = self._reading._replace(verbatim=True)
        return same

    def numbers(self) -> Array:
        self._refuse(self._sentinel_advice() | self._reading.problems)
        return self.readable_numbers()

    def readable_numbers(self) -> Array:
        """Return the values, with NaN for a cell that is no number and the limit for one that is censored."""
        return np.append(self._reading.values, np.nan)[self.codes]

    def bounds(self) -> tuple[Array, Array]:
        problems = self._reading.problems
        self._refuse(self._sentinel_advice() | {code: why for code, why in problems.items() if why != CENSORED})
        ends = np.tile(np.append(self._reading.values, np.nan), (2, 1))
        for code in (code for code in problems if problems[code] == CENSORED):
            ends[:, code] = cells.ends_of_limit(self.texts[code], ends[0, code])
        return ends[0, self.codes], ends[1, self.codes]

    def check_labels(self) -> None:
        """Refuse cells that may be no labels, such as NA."""
        self._refuse({} if self.categorical else self._reading.doubts)

    def levels(self) -> Levels:
        used = np.flatnonzero(self._counts).tolist()
        if self.categorical:
            used = [code for code in used if self.texts[code] not in self.notation.na]
        elif self._reading.verbatim:
            kind, values, missing = self._reading[:3]
            used = sorted(compress(used, ~missing[used]), key=lambda code: cells.natural_key(self.texts[code]))
            if kind != "text":
                used = np.array(used, int)[np.argsort(values[used], kind="stable")].tolist()
        else:
            return TypedColumn(self.readable_numbers()).levels()
        # Texts that differ only in spacing, in width or in how an accent is stored are one level.
        index: dict[str, tuple[int, str]] = {}
        recode = np.full(len(self.texts) + 1, -1, dtype=np.int64)
        for code in used:
            label = normalize("NFC", self.texts[code]).replace("\u00a0", " ")
            recode[code] = index.setdefault(" ".join(label.translate(_NARROW).split()), (len(index), label))[0]
        return recode[self.codes], tuple(label for _, label in index.values())

    def take(self, rows: Array) -> "TextColumn":
        codes, texts, reading = self.codes[rows], self.texts, self._reading
        if len(rows) < len(texts):  # A few rows need not carry every text of a long column.
            used, codes = np.unique(np.append(codes, -1), return_inverse=True)
            codes, texts, reading = codes[:-1] - 1, [texts[code] for code in used[1:]], reading.of_texts(used[1:])
        taken = TextColumn(codes, texts, self.notation, self.categorical)
        taken._reading, taken._sentinels, taken._is_subset = reading, self._sentinels, True
        taken.is_ranked = self.is_ranked
        return taken

    def for_frame(self) -> Any:
        import pandas as pd

        kind, reading = self.kind, self._reading
        values = reading.values[self._counts * ~reading.missing > 0]
        if kind == "boolean" and len(self.levels()[1]) == len(np.unique(values)):
            return TypedColumn((values := self.readable_numbers()) == 1, np.isnan(values)).for_frame()
        if kind == "number" and not reading.problems:
            head = (self.texts[code] for code in self.codes[:SAMPLE_ROWS] if code >= 0 and not reading.missing[code])
            if not (reading.verbatim and (self._is_subset or resemble_labels(list(head)))):
                return _whole_as_integers(self.readable_numbers())
        if kind in ("number", "censored"):  # Kept as it was typed, so that it is read again in the same way.
            texts = [None if missing else text for text, missing in zip(self.texts, reading.missing, strict=True)]
            return np.array([*texts, None], dtype=object)[self.codes]
        codes, labels = self.levels()
        if self.categorical:
            return pd.Categorical.from_codes(codes, labels, self.is_ranked)
        return pd.Index([*labels, None]).values.take(codes)  # In the type that pandas gives to text.

    @property
    def depends_on_notation(self) -> bool:
        """Whether its texts might be read in another way if they came back in a data frame."""
        return not self.categorical and (self.kind in ("number", "censored") or bool(self._reading.doubts))

    def _refuse(self, reasons: dict[int, str]) -> None:
        if reasons and len(rows := np.flatnonzero(np.isin(self.codes, list(reasons)))):
            code = self.codes[rows[0]]
            raise CellError(rows, self.texts[code], reasons[code])

    def _sentinel_advice(self) -> dict[int, str]:
        values, limits = self._reading.values, self._reading.problems
        codes = np.flatnonzero(np.isin(values, self._sentinels)).tolist() if self._sentinels else []
        return {code: advice_on(float(values[code])) for code in codes if code not in limits}

    @cached_property
    def _sentinels(self) -> tuple[float, ...]:
        return find_sentinels(self.readable_numbers(), self.notation) if self.kind in ("number", "censored") else ()

    @cached_property
    def _counts(self) -> Array:
        counts, step = np.zeros(len(self.texts) + 1, np.int64), max(2**16, len(self.texts))
        for start in range(0, len(self.codes), step):  # In blocks, since bincount copies its input.
            counts += np.bincount(self.codes[start : start + step] + 1, minlength=len(counts))
        return counts[1:]

    @cached_property
    def _reading(self) -> Reading:
        return read_texts(self.texts, self._counts, self.notation)


def _factorize(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct values and each value's index among them. Small whole numbers need no sort."""
    is_long = len(values) > 1000 and values.dtype.kind in "if"
    if is_long and -1 <= values.min() <= (largest := values.max()) < 4 * len(values):
        slots = values.astype(np.int64, copy=False)
        if slots is values or (slots == values).all():
            seen = np.zeros(int(largest) + 2, bool)  # The last slot is that of -1.
            seen[slots] = True
            distinct = np.flatnonzero(np.roll(seen, 1)) - 1
            places = np.zeros(len(seen), np.int64)
            places[distinct] = np.arange(len(distinct))
            return distinct.astype(values.dtype), places.take(slots)
    return np.unique(values, return_inverse=True)
