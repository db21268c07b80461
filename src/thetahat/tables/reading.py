"""What the distinct texts of a column mean, and so what kind of column it is."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.messages import message
from thetahat.tables import cells
from thetahat.tables.cells import Notation
from thetahat.tables.rows import SAMPLE_ROWS
from thetahat.tables.sentinels import is_named_missing

Kind = Literal["number", "boolean", "text", "date", "censored"]

DATE_ADVICE = "is a date, not a number; state its unit in the model, as in years(column) or days(column)"
CENSORED = (
    "is censored, and a column with censored values can only be the response of a model; "
    "to use it in another way, replace such cells with numbers, or write C(...) for categories"
)
_NONDETECT = message(
    "is a censored value with no limit, and leaving it out would bias the fit; write the limit in the cell, as <0.5, "
    "or give the two ends in columns and fit between(lower, upper). Use the option {na:bare} only if it means not "
    "measured"
)
_NO_NUMBER = message("is not a number; correct it, or name it in the option {na:bare} if it marks a missing value")
_OTHER_MARK = "is not a number with the decimal mark '{}'; correct it, or set the option {decimal:bare}"
_UNCALCULATED = "stands for a formula with no saved value; open the workbook in a spreadsheet program and save it again"
_MANY_TEXTS = 5000  # It decides only the speed.
_MOST_BANDS = 8  # A survey's question seldom has more classes.
_IDENTIFIER = re.compile(r"\|(?:0\d+|-?\d{16,})\|")  # 007, or a key with more digits than a float holds.
_FIRST, _TENTH = re.compile(r"\.\d\|"), re.compile(r"\.[1-9]\d*0\|")


class Reading(NamedTuple):
    """The meaning of each distinct text. The dicts give a reason under the index of each text that they refuse."""

    kind: Kind
    values: Array  # That of a censored cell is its limit.
    missing: Array  # As a label.
    problems: dict[int, str]  # As a number.
    doubts: dict[int, str]  # As a label.
    verbatim: bool = True  # Labels are the texts, rather than the values.

    def of_texts(self, kept: Array) -> "Reading":
        """Return the reading of these texts alone. The whole column still settles the kind and the decimal mark."""
        problems, doubts = (
            {new: reasons[old] for new, old in enumerate(kept.tolist()) if old in reasons} if reasons else {}
            for reasons in (self.problems, self.doubts)
        )
        return Reading(self.kind, self.values[kept], self.missing[kept], problems, doubts, self.verbatim)


def resemble_labels(texts: Sequence[str]) -> bool:
    """Whether the first cells may be labels. Measurements typed as 5 and 5.0 should reach a data frame as numbers."""
    head = texts[:SAMPLE_ROWS]
    # Labels repeat: a short column may have 20 of them, and a longer one each twice on average.
    return len(set(head)) <= max(20, len(head) / 2) or are_identifiers(head)


def are_identifiers(texts: Sequence[str]) -> bool:
    """Whether some digits name things: 007, a very long key, or a numbering that has 1.9 and 1.10 but no 1.05."""
    joined = f"|{'|'.join(texts)}|"
    is_numbering = _TENTH.search(joined) and _FIRST.search(joined) and not re.search(r"\.0\d", joined)
    return bool(is_numbering or _IDENTIFIER.search(joined))


def must_keep_spelling(texts: Sequence[str], values: Array) -> bool:
    """Whether the values of these distinct texts would make poor labels, as with 1.1 and 1.10, or 007."""
    present = np.sort(values[~(np.isnan(values) | (np.signbit(values) & (values == 0)))])  # Rounding leaves -0.0.
    return bool((present[1:] == present[:-1]).any()) or bool(_IDENTIFIER.search(f"|{'|'.join(texts)}|"))


def read_texts(texts: Sequence[str], counts: Array, notation: Notation) -> Reading:
    """Interpret a column from its distinct texts and how often each occurs."""
    if len(texts) > _MANY_TEXTS and (reading := _read_by_form(texts, counts, notation)):
        return reading
    values = np.full(len(texts), np.nan)
    absent = [text in notation.na or text.casefold() in cells.MISSING_NUMBER for text in texts]
    present = {code: text for code, text in enumerate(texts) if not absent[code]}
    if truth := cells.truth_values(present.values()):
        values[list(present)] = truth
        return Reading("boolean", values, np.array(absent), {}, {})
    parsed, problems = _read_numbers(present, notation)
    limits = [code for code in parsed if code in problems]
    values[list(parsed)] = list(parsed.values())
    if (named := is_named_missing(values, notation)) is not None:
        named[limits] = False  # With na=0.5, <0.5 is still a value.
        values[named] = np.nan
    missing = np.array(absent, bool) if named is None else absent | named
    uncalculated = {code: _UNCALCULATED for code in problems if present[code] == cells.UNCALCULATED}
    doubts = dict(uncalculated)
    kind, problems = _kind_of(present, counts, len(parsed) - len(limits), len(limits), problems)
    if not present and any(notation.is_label(text) for text in texts if text.isalpha()):
        kind = "text"
    if kind == "text" or (kind == "number" and problems):  # Among words, NA may be one more.
        for code in np.flatnonzero(absent).tolist():
            missing[code] = texts[code] in notation.na or texts[code].casefold() in cells.NULL
            if not (missing[code] or notation.is_label(texts[code])):
                doubts[code] = message(
                    "could be a label or a missing value; set {na} if it is missing, or {not_na} if it is a label",
                    na=texts[code],
                    not_na=texts[code],
                )
    verbatim = kind != "number" or notation.typed or bool(problems) or must_keep_spelling(texts, values)
    return Reading(kind, values, missing, problems | uncalculated, doubts, verbatim)


def _read_by_form(texts: Sequence[str], counts: Array, notation: Notation) -> Reading | None:
    """Return the reading of texts that hold no numbers. A million dates or identifiers differ only in their digits."""
    index: dict[str, int] = {}
    forms = np.array([index.setdefault(form, len(index)) for form in cells.forms_of(texts)])
    if len(index) > _MANY_TEXTS or len(forms) != len(texts) or any(map(cells.is_number, index)):
        return None
    if any(re.search(r"\d", text) for text in notation.na.intersection(chain(texts, index))):
        return None
    return read_texts(list(index), np.bincount(forms, counts), notation).of_texts(forms)


def _kind_of(
    texts: dict[int, str], counts: Array, exact: int, limits: int, problems: dict[int, str]
) -> tuple[Kind, dict[int, str]]:
    """Return the kind, and the problems as that kind words them. `exact` and `limits` count the texts with values."""
    if not problems:
        return "number", problems
    half = counts[list(texts)].sum() / 2
    strays = [code for code in problems if not (cells.is_number(texts[code]) or texts[code] == cells.UNCALCULATED)]
    suspects = strays if exact or limits or len(strays) <= _MOST_BANDS else []
    nondetects = {code: _NONDETECT for code in suspects if cells.is_nondetect(texts[code])}
    if exact or limits:  # However many results lie below a detection limit, they are no categories.
        strays = [code for code in strays if not (code in nondetects or cells.is_spoiled_number(texts[code]))]
    if counts[strays].sum() <= half and not _are_bands(list(texts.values()), exact):
        return "censored" if limits else "number", problems | nondetects
    dates = [code for code in problems if cells.is_date(texts[code])]
    if counts[dates].sum() > half:
        return "date", problems | dict.fromkeys(dates, DATE_ADVICE)
    problems = dict.fromkeys(problems, "is not a number: the column holds text")
    return "text", problems | (nondetects if len(nondetects) == len(texts) else {})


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
    split = {code: cells.split_limit(text) for code, text in texts.items() if cells.is_number(text)}
    readings = {
        mark: {code: found for code, (_, text) in split.items() if (found := cells.parse_number(text, mark))}
        for mark in notation.decimal or ".,"
    }
    mark = max(readings, key=lambda mark: (len(readings[mark]), mark == notation.likely))
    chosen, other = readings[mark], readings.get("," if mark == "." else ".", {})
    undecided = other.keys() == chosen.keys()
    units = Counter(unit for _, unit in chosen.values())
    # A bare amount among dollars is in dollars, but a bare 5 among percentages could be 5% or 500%.
    usual = max(units, key=lambda unit: (bool(unit) or "%" in units, units[unit]), default="")
    values, problems = {}, dict[int, str]()
    for code, text in texts.items():
        value, unit = chosen.get(code, (None, ""))
        if value is None and code in split:
            problems[code] = message(_OTHER_MARK, mark)
        elif value is None:
            problems[code] = _NO_NUMBER
        elif undecided and other[code][0] != value and not _is_settled(text, notation):
            point, comma = (message("{} ({decimal})", f"{readings[x][code][0]:g}", decimal=x) for x in ".,")
            problems[code] = message("could be {} or {}; set the option {decimal:bare}", point, comma)
        elif unit != usual and (unit or usual == "%"):
            problems[code] = "is not in the same unit as the rest of the column; write them all alike"
        else:
            values[code] = value
            if split[code][0]:
                problems[code] = CENSORED
    return values, problems


def _is_settled(text: str, notation: Notation) -> bool:
    """Whether the rest of the source decides a cell like 1,234 or 1.234."""
    if notation.likely == ".":
        return "," not in text or notation.commas_group
    return notation.likely == ","
