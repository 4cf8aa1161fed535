"""Allowances for floating-point error, and arithmetic that errs to a known side."""

import math

import numpy as np

from closedloop.arrays import Floats
from closedloop.jit import kernel

EPS = 2.0**-52
"""One ulp, relative: twice the error of a correctly rounded operation."""

UNDERFLOW = 1e-200
"""Absolute allowance for an operation. Far above the subnormals, which are slow to compute with."""

FUNCTION_ULPS = 8.0
"""Allowance for exp, log, tanh, erfc and the rest of libm. Tested against mpmath, not proved."""

_LARGEST = float(np.finfo(np.float64).max)


@kernel
def below(value: float, ulps: float) -> float:
    """A number under every real that `value` approximates to `ulps`. An overflow counts as finite."""
    if value > _LARGEST:
        value = _LARGEST
    return value - ((ulps + 1.0) * EPS * abs(value) + UNDERFLOW)


@kernel
def above(value: float, ulps: float) -> float:
    return -below(-value, ulps)


@kernel
def sum_below(a: float, b: float) -> float:
    """At most a + b, and equal to it when the sum is exact (Knuth's two-sum)."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    return total if error >= 0.0 else below(total, 1.0)


@kernel
def sum_above(a: float, b: float) -> float:
    return -sum_below(-a, -b)


@kernel
def middle_and_radius(low: float, high: float) -> tuple[float, float]:
    """A ball that holds [low, high]. Unbounded and undefined intervals give (0, inf)."""
    middle = 0.5 * low + 0.5 * high
    radius = max(high - middle, middle - low) * (1.0 + 2.0 * EPS)
    return (middle, radius) if abs(middle) < math.inf else (0.0, math.inf)


@kernel
def tail_bounds(z: float) -> tuple[float, float]:
    """Lower and upper bounds on P(N(0, 1) > z), relatively tight for z >= 0. z may be off by an ulp."""
    tail = 0.5 * math.erfc(z * math.sqrt(0.5))
    # The tail magnifies a relative error in z by about z² + 1. Past 40 it underflows.
    ulps = 2.0 * FUNCTION_ULPS + 4.0 * min(max(z, 0.0), 40.0) ** 2
    return max(below(tail, ulps), 0.0), min(above(tail, ulps), 1.0)


def normal_tail(z: Floats) -> tuple[Floats, Floats]:
    """`tail_bounds` of an array."""
    flat = np.ravel(z).astype(np.float64)
    lower, upper = np.empty_like(flat), np.empty_like(flat)
    _normal_tail(flat, lower, upper)
    return lower.reshape(np.shape(z)), upper.reshape(np.shape(z))


@kernel
def _normal_tail(z: Floats, lower: Floats, upper: Floats) -> None:
    for i in range(len(z)):
        lower[i], upper[i] = tail_bounds(z[i])
