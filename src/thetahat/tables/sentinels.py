"""Numbers such as -9999 that stand for a missing value: those that the user named, and those that only look so."""

import re
from ast import literal_eval
from collections.abc import Iterable

import numpy as np

from thetahat.arrays import Array
from thetahat.messages import message
from thetahat.tables.cells import Notation, parse_number

_CODE = re.compile(
    r"""
      -?(?:9\.9{1,9} | 7\.7+ | 8\.8+ | 6\.6+)e\+(?!00)\d+ | -9\.9{2,9}e\+00           # 99, 99.9, 9990, 88, -666, -9.99
    | -?9\.(?:9{0,8}[78] | 9{1,8}[56])e\+0[1-9] | -?[67]\.999e\+03                    # 98 and 9997; 6999 in loggers
    | -9\.9925e\+02                                                                   # In well logs
    | -?3\.276[78]e\+04 | 6\.5535e\+04 | -?2\.14748364[78]e\+09 | 4\.294967295e\+09  # The ends of integer types
    | -?1e\+(?:1[5-9] | [2-9]\d | 100 | 30\d) | -?\d(?:\.\d\d?)?e\+3\d              # 1e20, -3.4e38
    | -?(?:9\.9692\d*e\+36 | (?:3\.4028|1\.7014)\d*e\+38 | 1\.7976\d*e\+308)  # netCDF's fill, and the ends of floats
    """,
    re.VERBOSE,
)
# Which numbers of four digits a code below 1e15 can round to.
_MAY_LEAD = np.zeros(10_001, bool)
_MAY_LEAD[[2147, 3277, 4295, 6553, 6554, 6999, 7999, *range(9950, 9990, 10), *range(9990, 10_001)]] = True
_MAY_LEAD[[6600, 6660, 6666, 6667, 7700, 7770, 7777, 7778, 8800, 8880, 8888, 8889, 9700, 9800, 9900]] = True
# Fill values start here. Densities and counts of molecules reach as far, but not in one leap of this factor.
_FILL, _FILL_GAP = 1e15, 1e6
_TAIL = 20  # The largest values that show how heavy a tail is. Hill's index then has a relative error near 0.2.


def named_numbers(texts: Iterable[str]) -> list[float]:
    """Return the numbers among these texts, each also as single precision would hold it."""
    found = (parse_number(text, ".") or parse_number(text, ",") for text in texts)
    values = [number[0] for number in found if number]
    return values + [float(np.float32(x)) for x in values if (x % 1 or abs(x) > 2**53) and abs(x) < 3.4028236e38]


def is_named_missing(values: Array, notation: Notation) -> Array | None:
    """Return the mask of the values that the option na names, however the source spells them."""
    named = named_numbers(notation.na) if notation.na else []
    return np.isin(values, named) if named else None


def find_sentinels(values: Array, notation: Notation) -> tuple[float, ...]:
    """Return the extreme values that look like codes and lie too far from the others to be data."""
    if notation.trusted or not len(values) or not any(_looks_like_code(x) or abs(x) == np.inf for x in _ends(values)):
        return ()
    rest = values[np.isfinite(values)].astype(np.float64)
    codes: list[float] = []
    while len(rest) and (found := [x for x in dict.fromkeys(_ends(rest)) if _looks_like_code(x)]):
        if len(codes) > 10:  # So many are measurements of a huge size.
            return ()
        codes += found
        rest = rest[~np.isin(rest, found)]
    if not len(rest):
        return ()
    top, kept = np.abs(rest).max(), named_numbers(notation.not_na)
    if _end_in_nine(rest):  # So do prices, and the next one up a list is seldom ten times the last.
        codes = [x for x in codes if not 0 < x < 10 * top]
    if any(_FILL <= abs(x) < _FILL_GAP * top for x in codes):
        codes = [x for x in codes if abs(x) < _FILL]
    return tuple(x for x in codes if x not in kept and _is_far(x, rest, int((values == x).sum())))


def _end_in_nine(values: Array) -> bool:
    """Whether over three in four of the distinct values end in 9, where chance would give one in ten."""
    distinct = np.unique(values[:200]).tolist()
    return 4 * sum(spelling_of(x).endswith("9") for x in distinct) > 3 * len(distinct)


def may_be_codes(values: Array) -> Array:
    """Return a mask that holds every value that looks like a code, and few others."""
    sizes = np.fmin(np.fmax(np.abs(values.astype(float)), 1), 1e15)
    leading = np.rint(sizes / 10 ** (np.floor(np.log10(sizes)) - 3)).astype(int)
    return (sizes > 0.99e15) | (((values <= -9.98) | (values >= 66)) & _MAY_LEAD[leading])


def advice_on(code: float) -> str:
    value = literal_eval(spelling_of(code))
    advice = message("set {na} if it is one, or {not_na} if it is data", na=value, not_na=value)
    return "is far from the other values and looks like a code for a missing value; " + advice


def spelling_of(code: float) -> str:
    return repr(_as_typed(code)).removesuffix(".0")


def _ends(values: Array) -> tuple[float, float]:
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


def _as_typed(value: float) -> float:
    """Undo the rounding of single precision, which holds -99.99 as -99.98999786."""
    single = np.float32(value) if (value % 1 or abs(value) > 2**53) and abs(value) < 3.4028236e38 else None
    return float(str(single)) if single is not None and float(single) == value else value


def _looks_like_code(value: float) -> bool:
    if not (value <= -9.98 or value >= 66) or abs(value) == np.inf:
        return False
    return bool(_CODE.fullmatch(np.format_float_scientific(_as_typed(value), trim="-")))


def _is_far(code: float, rest: Array, count: int) -> bool:
    """Whether a Pareto tail, the heaviest in common use, would seldom reach from the rest to this value."""
    # The level is 1%. Each digit past three makes a datum less likely to hit a code, and so does each repeat. So does a
    # negative fraction such as -99.99, which is no price. A lone 77 or -98 is a code far less often than 99 is.
    digits = len(spelling_of(abs(code)).replace(".", "")) + (code < 0 and code % 1 != 0)
    is_weak = abs(code) < 99 and code % 1 == 0 and count == 1
    level = 0.001 if is_weak else min(0.01 * 5 ** max(digits - 3, 0) * min(count, 4), 0.5)
    size, rest = abs(code), rest * np.sign(code)
    if code > 0 and size <= 2 * rest.max():
        return False
    # The tail may start from the median or from zero, so that the only negative value is far.
    centres = [float(np.median(rest))] if is_weak else [float(np.median(rest)), 0.0]
    return any(_chance_of_reaching(size - centre, rest - centre) < level for centre in centres)


def _chance_of_reaching(distance: float, others: Array) -> float:
    """Return the predictive chance of so long a step beyond the largest value, with the tail index of Hill (1975)."""
    beyond = others[others > 0]
    if not len(beyond):
        return 0.0 if distance > 0 and len(others) > 2 else 1.0
    size = min(_TAIL + 1, max(len(beyond) // 2, min(len(beyond), 5)))  # The lower half is no part of a tail.
    logs = np.log(np.sort(np.partition(beyond, -size)[-size:]))
    step, spacings = np.log(max(distance, 1e-300)) - logs[-1], (logs - logs[0]).sum()
    if step < np.log(2):  # No value is far unless it doubles the last.
        return 1.0
    with_unit_index = float(np.exp(-step))  # A few values cannot show their tail; few data have one heavier than this.
    fitted = 1.0 if size < 3 else float((1 + step / spacings) ** (1 - size)) if spacings else 0.0
    return fitted if size > _TAIL else min(fitted, with_unit_index)
