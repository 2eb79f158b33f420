"""exp, sigmoid, tanh and log10 for vectors and scalars, inlined and free of branches.

Each is within a few units in the last place, in float32 and float64, and NaN gives NaN.
"""

import math
from functools import cache
from typing import Any

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from rnn_kernels.codegen.simd import fma, full_like, maximum, minimum, select
from rnn_kernels.codegen.tracing import Value, builder, shaped, traced

LN2 = math.log(2)
LN2_HIGH, LN2_LOW = 355 / 512, -2.1219444005469058e-4  # multiples of the first are exact
MANTISSA = {32: 23, 64: 52}
BIAS = {32: 127, 64: 1023}


def _bits(x: Value) -> Value:
    return Value(builder().bitcast(x.ir, shaped(ir.IntType(x.bits), x.lanes)))


def _from_bits(bits: Value, like: Value) -> Value:
    return Value(builder().bitcast(bits.ir, like.ir.type))


def _clamp(x: Value, low: float, high: float) -> Value:
    return minimum(maximum(x, low), high)


def _power_of_two(x: Value, scale: float) -> tuple[Value, Value]:
    """n = round(scale * x), and 2^n. A large addend rounds, leaving n in the lowest bits."""
    shifter = 1.5 * 2 ** MANTISSA[x.bits] + BIAS[x.bits]
    shifted = fma(x, scale, shifter)
    return shifted - shifter, _from_bits(_bits(shifted) << MANTISSA[x.bits], x)


@cache
def _economised(series: tuple[float, ...], low: float, high: float, degree: int) -> list[float]:
    """A long power series, shortened so that its error is spread evenly over [low, high]."""
    short = Polynomial(series).convert(kind=Chebyshev, domain=[low, high]).cutdeg(degree)
    return list(short.convert(kind=Polynomial).coef)


def _horner(x: Value, coefficients: list[float]) -> Value:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _remainder(x: Value, n: Value) -> Value:
    return fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))


def _tanh_fraction(t: Value) -> tuple[Value, Value]:
    """Numerator and denominator of Lambert's continued fraction for tanh t, |t| <= ln(2) / 4."""
    z = t * t
    if t.bits == 32:
        return t * (z + 15), fma(z, 6, 15)
    return t * _horner(z, [10395, 1260, 21]), fma(fma(z + 210, z, 4725), z, 10395)


@traced
def exp(x: Value) -> Value:
    """exp x = 2^n exp r. The power comes in two factors, so that results may be subnormal."""
    limit = (BIAS[x.bits] + MANTISSA[x.bits] + 2) * LN2
    x = _clamp(x, -limit, limit)
    half, first = _power_of_two(x, 0.5 / LN2)
    rest, second = _power_of_two(fma(half, -LN2, x), 1 / LN2)
    r = _remainder(x, half + rest)
    series = tuple(1 / math.factorial(k) for k in range(2, 18))
    tail = _economised(series, -0.35, 0.35, 4 if x.bits == 32 else 10)
    return _horner(r, [1, 1, *tail]) * first * second


@traced
def tanh(x: Value) -> Value:
    """With x = n ln(2) / 2 + t, the addition theorem needs only 2^n and tanh t: one division."""
    x = _clamp(x, -20, 20)
    n, power = _power_of_two(x, 2 / LN2)
    odd, even = _tanh_fraction(fma(n, -LN2 / 2, x))
    below, above = power - 1, power + 1
    return fma(below, even, above * odd) / fma(above, even, below * odd)


@traced
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp -x), with exp as a fraction. It levels off just above the subnormal numbers."""
    limit = (BIAS[x.bits] - 15) * LN2
    x = _clamp(x, -limit, limit)
    n, power = _power_of_two(x, -1 / LN2)
    if x.bits == 32:  # a network's innermost loop: the minimax fraction for 2^r, good to 5e-7
        r = fma(x, 1 / LN2, n)
        even = fma(r, r, 25.039106)
        above, below = fma(r, 8.677839, even), fma(r, -8.677839, even)
    else:
        odd, even = _tanh_fraction(0.5 * _remainder(x, -n))
        above, below = even + odd, even - odd
    return above / fma(power, below, above)


def slope(y: Value) -> Value:
    """The sigmoid's derivative, from its value."""
    return fma(-y, y, y)


@traced
def log10_normal(x: Value) -> Value:
    """For positive, finite, normal x = 2^n m with m near 1: ln m = 2 artanh((m - 1) / (m + 1))."""
    mantissa = MANTISSA[x.bits]
    root_half = _bits(full_like(x, math.sqrt(0.5)))
    bits = _bits(x) + (_bits(full_like(x, 1)) - root_half)
    m = _from_bits((bits & (2**mantissa - 1)) + root_half, x)
    large = full_like(x, 2.0**mantissa)
    n = _from_bits(bits >> mantissa | _bits(large), x) - (large + BIAS[x.bits])
    s = (m - 1) / (m + 1)
    series = tuple(2 / math.log(10) / k for k in range(1, 31, 2))
    tail = _economised(series[1:], 0, 0.0295, 2 if x.bits == 32 else 6)
    return fma(n, math.log10(2), s * _horner(s * s, [series[0], *tail]))


@traced
def log10(x: Value) -> Value:
    subnormal = x < 2.0 ** (1 - BIAS[x.bits])
    result = log10_normal(select(subnormal, x * 1e16, x))
    result = select(subnormal, result - 16, result)
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)
