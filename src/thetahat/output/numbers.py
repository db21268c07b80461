"""Numbers as text, with as many digits as their uncertainty warrants."""

import math
from collections.abc import Iterable

ABSENT = "-"
_MOST_DIGITS = 16


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _usable(values: Iterable[float]) -> list[float]:
    return [abs(value) for value in values if math.isfinite(value) and value]


def rounded(values: Iterable[float], estimates: Iterable[float], errors: Iterable[float] = ()) -> list[str]:
    """The values, all to the same last place, which is set by these estimates and their standard errors.

    That place shows five digits of the estimate but no more than four decimals, unless it takes more to show three
    digits of the estimate and two of the smallest error.
    """
    errors, estimates = _usable(errors), _usable(estimates)
    finest = min(errors, default=0.0)
    size = max(min(estimates, default=0.0), finest) or 1.0
    lead = _exponent(size)
    place = min(max(lead - 4, -4), lead - 2) if -4 <= lead < 7 else lead - 3
    place = max(min(place, _exponent(finest) - 1 if finest else lead - 3), lead - _MOST_DIGITS + 1)
    scientific = lead < -4 or place > 2 or lead >= _MOST_DIGITS
    # An end of an interval may dwarf its estimate, and would take a dozen digits to reach that place.
    vast = max([*estimates, *errors, size]) * (100 if scientific else 1e4)
    return [number(x) if vast < abs(x) < math.inf else _to_place(x, place, scientific) for x in values]


def _to_place(value: float, place: int, scientific: bool) -> str:
    if not math.isfinite(value):
        return ABSENT if math.isnan(value) else str(float(value))
    if not scientific and _exponent(value or 1) - min(place, 0) < _MOST_DIGITS:
        return f"{value:z.{max(-place, 0)}f}"
    if not value:
        return "0"
    return f"{value:.{min(max(_exponent(value) - place, 1), _MOST_DIGITS - 1)}e}"


def number(value: float) -> str:
    """Format one number whose uncertainty is unknown."""
    return rounded([value], [value])[0]


def fixed(value: float, decimals: int = 2) -> str:
    """Format a number whose differences matter, such as a log-likelihood."""
    return _to_place(value, -decimals, scientific=abs(value) >= 1e12)


def count(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else fixed(value)


def p_value(p: float) -> str:
    if math.isnan(p):
        return ABSENT
    return f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}" if p >= 1e-300 else "<1e-300"
