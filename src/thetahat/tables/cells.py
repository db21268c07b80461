"""How people spell one number, missing value, truth value or date."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property, lru_cache

import numpy as np

from thetahat.arrays import Array

NULL = frozenset({"", "#n/a", "<na>", "\\n"})
# Among labels these are ambiguous: NA is also Namibia, and null a hypothesis.
MISSING = NULL | {"na", "n/a", "n.a.", "nan", "-nan", "null", "nat"}
# These can be real categories, such as a treatment of "none", so they are missing only among numbers.
MISSING_NUMBER = MISSING | {"none", "missing", ".", "..", "-", "--", "–", "—", "?", "缺失"}
UNCALCULATED = "#FORMULA!"  # Stands for a workbook's formula that has no saved value.

# The words for true and for false that belong together.
_TRUTH_PAIRS = [
    ({"true", "t"}, {"false", "f"}),
    ({"yes", "y"}, {"no", "n"}),
    *(({yes}, {no}) for yes, no in [("wahr", "falsch"), ("vrai", "faux"), ("verdadero", "falso"), ("是", "否")]),
]
TRUTH = frozenset(word for yes, no in _TRUTH_PAIRS for word in yes | no)

_PLAIN_SYMBOLS = str.maketrans("−–－＋．％￥’\u00a0\u202f\u2009", "---+.%¥'   ")
_CURRENCY = r"(?:(?:US|R|A|C|HK)?\$|[€£¥₹₩₽元]|USD|EUR|GBP|CHF|CNY)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?i)(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){1,2}|\d{4}年\d\d?月\d\d?日"
    rf"|\d\d?[- ]{_MONTH}[- ](?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(?:[ T]\d.*)?"
)
_LIMIT = re.compile(r"(?:(?P<below>[<＜]=?|=<|[≤⩽≦])|[>＞]=?|[≥⩾≧])\s*")
_NONDETECT = re.compile(
    r"(?i)[<>≤≥]=? ?[a-z][a-z. ]*|n\.? ?d\.?|bdl|blq|bql|blod|b?loq|lod|tntc|not detected|non-?detect|未检出"
)
_BAND = re.compile(r"\d[\d.,]* ?(?:[-–]|to) ?<?\d[\d.,]*|\d+ ?\+")
_SPOILED = re.compile(r"[<>~≤≥≈]=? ?-?[\d.].*|-?\d*[.,]\d+[^\w\s]+|#[A-Z/0]+[!?]|#N/A")
_SIMPLE = re.compile(r"-?\d{1,15}(?:[.,]\d+)?")
_IN_NO_NUMBER = re.compile("[a-cghj-mo-su-xz_:/]")  # Numbers have the letters of an exponent, "infinity" and "USD".
_ONE_DIGIT = str.maketrans("23456789", "1" * 8)
_DIGITS = re.compile("0*([0-9]+)")
_DOUBTFUL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Notation:
    """What is known, before looking at a column, about how its cells are written."""

    decimal: str | None = None  # The user's word, which is final.
    likely: str | None = "."  # The decimal mark of the rest of the source; None if it could be either.
    commas_group: bool = False  # The rest of the source has decimal points, so 1,234 is a whole number.
    na: frozenset[str] = frozenset()
    not_na: frozenset[str] = frozenset()
    typed: bool = False  # The source has nulls and numbers of its own, so its strings are meant as text.
    trusted: bool = False  # No number is suspected of being a code for a missing value.

    def is_label(self, text: str) -> bool:
        """Whether a text such as NA or none is surely a label when it stands among labels."""
        if text in self.na or text.casefold() in NULL:
            return False
        is_printed_null = text in ("nan", "NaN", "NaT")  # As str() leaves them.
        is_word = text.casefold() not in MISSING or text in ("Na", "Nan", "Nat")  # Sodium, and two names.
        return text in self.not_na or is_word or (self.typed and not is_printed_null)

    @property
    def mark(self) -> str | None:
        return self.decimal or self.likely

    @cached_property
    def missing_spellings(self) -> frozenset[str]:
        """The common ways to write a missing number, for a look-up with no change of case."""
        return self.na.union(*((text, text.upper(), text.title(), "NaN") for text in MISSING_NUMBER))


def plain_numbers(texts: Sequence[str], notation: Notation) -> Array | None:
    """Return the values, if every text has only digits, a sign, the expected decimal mark and an exponent."""
    joined = "|".join(texts)
    if joined.encode(errors="replace").translate(None, f"|+-0123456789eE{notation.mark or ''}".encode()):
        return None
    try:
        values = np.fromiter(map(float, joined.replace(",", ".").split("|")), float)
    except ValueError:
        return None
    return values if len(values) == len(texts) and np.isfinite(values).all() else None


@cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group} '])(?:\d{{2,3}}(?P=group))*\d{{3}}"
    return re.compile(
        rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>-?)"
        rf"(?P<digits>(?:{grouped}|\d+)(?:{mark}\d*)?|{mark}\d+)(?:[eEdD](?P<power>[-+]?\d{{1,3}}))?"
        rf" ?(?P<after>%|{_CURRENCY})?"
    )


def parse_number(text: str, decimal: str) -> tuple[float, str] | None:
    """Return the value and its unit (a currency, "%" or nothing), or None if it is no number with this mark."""
    text = text if text.isascii() else text.translate(_PLAIN_SYMBOLS)
    if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return (-math.inf if text[0] == "-" else math.inf), ""
    owed = text[:1] + text[-1:] == "()"  # Accountants put negative amounts in brackets.
    match = _number_pattern(decimal).fullmatch(text[1:-1] if owed else text)
    if not match:
        return None
    sign = "-" * owed + match["sign"] + match["inner_sign"]
    unit = (match["before"] or "") + (match["after"] or "")
    digits = match["digits"].replace(match["group"] or " ", "").replace(",", ".")
    if len(sign) > 1:
        return None
    value = float(f"{sign}{digits}e{int(match['power'] or 0) - 2 * (unit == '%')}")
    return (value, unit) if math.isfinite(value) else None


def split_limit(text: str) -> tuple[int, str]:
    """Return the side on which the value lies (-1 for <0.5, 1 for >100, 0 if exact), and the rest of the text."""
    match = _LIMIT.match(text)
    return (-1 if match["below"] else 1, text[match.end() :]) if match else (0, text)


def ends_of_limit(text: str, limit: float) -> tuple[float, float]:
    """Return the least and the greatest value that a censored cell allows. <5 excludes 5, which matters for counts."""
    side, rest = split_limit(text)
    is_strict = text.removesuffix(rest).strip() in "<>＜＞"
    end = math.nextafter(limit, side * math.inf) if is_strict else limit
    return (-math.inf, end) if side < 0 else (end, math.inf)


def truth_values(texts: Collection[str]) -> list[float]:
    """Return 0 or 1 for each text if all are words of one pair, such as yes and no; otherwise nothing."""
    words = [text.casefold() for text in texts] if len(texts) <= 20 else []
    for yes, no in _TRUTH_PAIRS:
        if words and set(words) <= yes | no:
            # A lone letter, such as F for female, is no truth value until its opposite appears.
            is_lone = len(set(words)) == 1 == len(words[0])
            return [] if is_lone else [float(word in yes) for word in words]
    return []


class _Known:
    """The places of some labels. They are kept, since new rows may come a few at a time."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.by_label = dict(zip(labels, range(len(labels)), strict=True))

    @cached_property
    def by_value(self) -> dict[float, list[int]]:
        found = defaultdict(list)
        for label, place in self.by_label.items():
            if not re.match(r"0\d", label) and (number := parse_number(label, ".")):
                found[number[0]].append(place)
        return found

    def place_by_value(self, label: str) -> int:
        if re.fullmatch(r"0\d+|-?\d{16,}", label):
            return -1
        values = {number[0] for mark in ("." if "," not in label else ".,") if (number := parse_number(label, mark))}
        equal = [place for value in values for place in self.by_value.get(value, ())]
        return equal[0] if len(equal) == 1 else -1


_known = lru_cache(maxsize=4)(_Known)


def positions_among(labels: Sequence[str], known: Sequence[str]) -> list[int]:
    """Return where each label stands, or else the only known one with its value, or -1: 0.50 finds the level 0.5."""
    own = _known(tuple(known))
    return [own.by_label[label] if label in own.by_label else own.place_by_value(label) for label in labels]


def respelled(label: str, known: Sequence[str]) -> str:
    """Return the known label that this one stands for, if there is one."""
    (place,) = positions_among([label], known)
    return label if place < 0 else known[place]


def is_nondetect(text: str) -> bool:
    """Whether it says that a value is censored without giving the limit, as <LOD or ND does."""
    return _NONDETECT.fullmatch(text) is not None


def is_band(text: str) -> bool:
    """Whether it names a class of values, as 18-64 or 65+ does."""
    return _BAND.fullmatch(text) is not None


def is_number(text: str) -> bool:
    """Whether it is a number under either decimal mark, exact or censored."""
    if _SIMPLE.fullmatch(text):
        return True
    if _IN_NO_NUMBER.search(text):
        return False
    text = split_limit(text)[1]
    return bool(parse_number(text, ".") or parse_number(text, ","))


def is_spoiled_number(text: str) -> bool:
    """Whether it stands for a number without being one, as ~0.5, 1.2* or #DIV/0! does."""
    return _SPOILED.fullmatch(text) is not None


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def forms_of(texts: Iterable[str]) -> list[str]:
    """Return the texts with 1 for each digit but 0. Those of one form are all numbers, or all dates, or neither."""
    return "\0".join(texts).translate(_ONE_DIGIT).split("\0")


def without_numbers(text: str) -> str:
    """Return the text with 0 for each run of digits, so that site7 and site12 are alike."""
    return re.sub(r"\d+", "0", text)


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks that these cells prove: 1,25 proves the comma, while 1,250 proves nothing."""
    marks: set[str] = set()
    for text in set(forms_of(texts)):
        # A lone mark cannot prove the other one.
        if (own := "." * text.count(".") + "," * text.count(",")) and own not in marks:
            point, comma = (parse_number(split_limit(text)[1], mark) for mark in ".,")
            if bool(point) != bool(comma):
                marks.add("." if point else ",")
    return marks


def spell(value: object, decimal: str | None = None) -> str:
    """Write a typed cell as text that reads back as the same value, with no doubt about its decimal mark."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    if (text := str(value)) in ("nan", "NaN", "NaT"):
        return ""
    if isinstance(value, Decimal) and "." in (text := f"{value:f}"):
        text = text.rstrip("0").removesuffix(".")
    if not isinstance(value, float) and not parse_number(text, "."):
        return text
    text = text + "0" if _DOUBTFUL.fullmatch(text) else text.removesuffix(".0")
    return text.replace(".", decimal or ".")


def natural_key(label: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a key that sorts "site2" before "site10"."""
    parts = _DIGITS.split(label.casefold())
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)], label
