"""Elementary functions as short runs of vector arithmetic, right to a few units in the last place for every double.

Each reduces its argument to a small interval (Cody and Waite 1980) and sums a Taylor series there.
"""

import math
import sys
from collections.abc import Callable, Sequence

from thetahat.kernel.compiled.code import SHORT, Operand, Value, Variable, bits_of

# log 2 in two parts. The first ends in 21 zero bits, so its product with any exponent is exact.
_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10
_PI = math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33
# Adding this rounds a number to an integer, and leaves that integer in the low bits of the sum.
_ROUNDER = 1.5 * 2**52
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    return a.code.intrinsic("fmuladd", a, b, c)


def exact_multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """a·b + c with one rounding, even on a processor that has no instruction for it."""
    return a.code.intrinsic("fma", a, b, c)


def horner(x: Value, coefficients: Sequence[Operand]) -> Value:
    total = x.code.alike(x, coefficients[-1])[1]
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Even and odd terms apart: two short chains of dependent instructions finish sooner than one long one."""
    square = x * x
    return multiply_add(horner(square, coefficients[1::2]), x, horner(square, coefficients[::2]))


def clamp(x: Value, lowest: float, highest: float) -> Value:
    """NaN stays NaN."""
    x = (x < lowest).select(lowest, x)
    return (x > highest).select(highest, x)


def _from_exponent(biased: Value) -> Value:
    return (biased << _MANTISSA_BITS).reinterpret()


def unless(unusual: Value, usual: Value, slow: Callable[[], Value]) -> Value:
    """Leave the unusual lanes, if there are any, to a slower function."""
    result = Variable(usual)
    with usual.code.when(unusual.any()):
        result.set(unusual.select(slow(), usual))
    return result.get()


def _split_exp(x: Value, bias: int, tail: Value | None = None) -> tuple[Value, Value]:
    """exp(x + tail) as 2^k·(1 + q): an integer whose low bits are k + bias, and q."""
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER + bias)
    k = rounded - (_ROUNDER + bias)
    r = multiply_add(k, -_LOG_2[1], multiply_add(k, -_LOG_2[0], x))
    r = r if tail is None else r + tail
    series = polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])
    return rounded.reinterpret(), multiply_add(r * r, series, r)


def exp(x: Value, tail: Value | None = None) -> Value:
    exponent, q = _split_exp(clamp(x, -746, 710), 2 * _EXPONENT_BIAS, tail)
    # 2^k in two factors, since it may itself be subnormal or infinite.
    half = exponent >> 1
    first = _from_exponent(half)
    return multiply_add(q, first, first) * _from_exponent(exponent - half)


def expm1(x: Value) -> Value:
    # Half of 2^k, since all of it may be infinite.
    exponent, q = _split_exp(clamp(x, -40, 710), _EXPONENT_BIAS - 1)
    half = _from_exponent(exponent)
    return half.equals(0.5).select(q, 2 * multiply_add(half, q, half - 0.5))


def tanh(x: Value) -> Value:
    grown = expm1(2 * abs(clamp(x, -20, 20)))
    return x.code.intrinsic("copysign", grown / (grown + 2), x)


def _split_log(x: Value) -> tuple[Value, Value]:
    """A normal positive x as 2^k·m with m between √½ and √2: the integer k, and m."""
    bits = x.reinterpret()
    k = (bits - bits_of(math.sqrt(0.5))) >> _MANTISSA_BITS
    return k, (bits - (k << _MANTISSA_BITS)).reinterpret()


def _real(integer: Value) -> Value:
    # Most processors convert only 32-bit integers in vectors.
    return integer.convert("trunc", SHORT).real()


def _log_parts(k: Value, f: Value) -> tuple[Value, Value]:
    """log(2^k·(1 + f)) as an exact multiple of nearly log 2, and the rest, by log(1 + f) = 2·artanh(f/(2 + f))."""
    s = f / (2 + f)
    square = s * s
    series = polynomial(square, [-2 / (2 * n + 1) for n in range(1, 10)])
    return k * _LOG_2[0], f - multiply_add(s, multiply_add(square, series, f), k * -_LOG_2[1])


def _finish_log(x: Value, whole: Value, rest: Value) -> Value:
    edge = x.equals(0).select(-math.inf, (x > 0).select(math.inf, math.nan))
    return ((x > 0) & (x < math.inf)).select(whole + rest, edge)


def log(x: Value) -> Value:
    subnormal = x < sys.float_info.min
    k, m = _split_log(subnormal.select(x * 2.0**54, x))
    return _finish_log(x, *_log_parts(_real(subnormal.select(k - 54, k)), m - 1))


def log1p(x: Value) -> Value:
    rounded = 1 + x
    k, m = _split_log(rounded)
    # m - 1 again, from x itself, with the digits that the sum dropped.
    scale = _from_exponent(_EXPONENT_BIAS - k)
    f = (x < 2.0**53).select(multiply_add(x, scale, scale - 1), m - 1)
    return _finish_log(rounded, *_log_parts(_real(k), f))


def softplus(x: Value) -> Value:
    """What log1p gets here lies between 0 and 1, which spares it most of its reduction and its special cases."""
    small = exp(-abs(x))
    halved = small > math.sqrt(2) - 1
    whole, rest = _log_parts(halved.select(1, 0), halved.select(multiply_add(small, 0.5, -0.5), small))
    return (x > 0).select(x, 0) + (whole + rest)


def power(base: Value, exponent: Value) -> Value:
    """exp(exponent·log(base)), carrying the rounding errors of the logarithm's sum and of the product.

    What error is left grows with the exponent, by up to half a unit in the last place for each unit of it.
    """
    k, m = _split_log(base)
    whole, rest = _log_parts(_real(k), m - 1)
    logarithm = whole + rest
    product = exponent * logarithm
    tail = multiply_add(exponent, rest - (logarithm - whole), exact_multiply_add(exponent, logarithm, -product))
    usual = (base >= sys.float_info.min) & (base < math.inf) & (abs(product) < 700) & (abs(exponent) < 64)
    return unless(usual ^ 1, exp(product, tail), lambda: base.code.intrinsic("pow", base, exponent))


def _wave(name: str, x: Value, phase: float) -> Value:
    """sin(x + phase·π), as ±sin(r) with |r| ≤ π/2."""
    rounded = multiply_add(x, 1 / math.pi, phase) + _ROUNDER
    turns = (rounded - _ROUNDER) - phase
    r = x
    for part in _PI:
        r = exact_multiply_add(turns, -part, r)
    square = r * r
    series = polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11)])
    sine = clamp(multiply_add(r * square, series, r), -1, 1)
    signed = (sine.reinterpret() ^ (rounded.reinterpret() << 63)).reinterpret()
    return unless(abs(x) > 1e9, signed, lambda: x.code.intrinsic(name, x))


def sin(x: Value) -> Value:
    return _wave("sin", x, 0)


def cos(x: Value) -> Value:
    return _wave("cos", x, 0.5)
