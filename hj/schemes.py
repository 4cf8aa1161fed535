"""One-sided derivatives: first-order upwind, ENO2, ENO3 and WENO5.

See Osher and Fedkiw, "Level Set Methods and Dynamic Implicit Surfaces", chapter 3. Each scheme reads a node and
three more on each side, `stride` apart, and works in undivided differences. It writes the mean of the left and right
derivatives to `mean`, and half of right − left to `jump`. Constants take the array's type, as a float64 literal would
halve the speed of float32.
"""

from typing import Any, NamedTuple

import numpy as np

from closedloop.jit import fused_kernel, stencil_formula

GHOSTS = 3
"""The nodes that a stencil needs on each side."""

Real = Any  # float32 or float64, as the values are
_UPWIND, _ENO2, _ENO3, WENO5 = range(4)


class Scheme(NamedTuple):
    code: int
    time_order: int
    """Of the Runge-Kutta method that suits it."""


SCHEMES = {"upwind": Scheme(_UPWIND, 1), "eno2": Scheme(_ENO2, 2), "eno3": Scheme(_ENO3, 3), "weno5": Scheme(WENO5, 3)}


@stencil_formula
def _differences(values: np.ndarray, first: int, stride: int) -> tuple[Real, Real, Real, Real, Real, Real]:
    # Unsigned indices spare the test for a negative one, which would turn the loads into gathers.
    v0 = values[np.uint64(first)]
    v1 = values[np.uint64(first + stride)]
    v2 = values[np.uint64(first + 2 * stride)]
    v3 = values[np.uint64(first + 3 * stride)]
    v4 = values[np.uint64(first + 4 * stride)]
    v5 = values[np.uint64(first + 5 * stride)]
    v6 = values[np.uint64(first + 6 * stride)]
    return v1 - v0, v2 - v1, v3 - v2, v4 - v3, v5 - v4, v6 - v5


@stencil_formula
def _smaller(first: Real, second: Real) -> Real:
    return second if abs(second) < abs(first) else first


@fused_kernel
def _upwind(values: np.ndarray, stride: int, mean: np.ndarray, jump: np.ndarray) -> None:
    half = values.dtype.type(0.5)
    for i in range(len(mean)):
        _, _, left, right, _, _ = _differences(values, i, stride)
        mean[i], jump[i] = half * (right + left), half * (right - left)


@fused_kernel
def _eno2(values: np.ndarray, stride: int, mean: np.ndarray, jump: np.ndarray) -> None:
    half = values.dtype.type(0.5)
    for i in range(len(mean)):
        _, b, c, d, e, _ = _differences(values, i, stride)
        left, right = c + half * _smaller(c - b, d - c), d - half * _smaller(d - c, e - d)
        mean[i], jump[i] = half * (right + left), half * (right - left)


@fused_kernel
def _eno3(values: np.ndarray, stride: int, mean: np.ndarray, jump: np.ndarray) -> None:
    real = values.dtype.type
    half, third, sixth = real(1 / 2), real(1 / 3), real(1 / 6)
    for i in range(len(mean)):
        a, b, c, d, e, f = _differences(values, i, stride)
        s1, s2, s3, s4, s5 = b - a, c - b, d - c, e - d, f - e
        t1, t2, t3, t4 = s2 - s1, s3 - s2, s4 - s3, s5 - s4
        behind, ahead = half * s2 + third * _smaller(t1, t2), third * _smaller(t3, t4) - half * s4
        central = sixth * _smaller(t2, t3)
        left = c + (half * s3 - central if abs(s3) < abs(s2) else behind)
        right = d + (ahead if abs(s4) < abs(s3) else -half * s3 - central)
        mean[i], jump[i] = half * (right + left), half * (right - left)


@stencil_formula
def _weno_blend(real: Any, gain: Real, a: Real, b: Real, c: Real, d: Real) -> Real:
    """w0·(a − 2b + c) + w2·(b − 2c + d)/2, for the WENO weights w of four second differences."""
    ab, bc, cd = a - b, b - c, c - d
    far, middle, near = ab - b - b, b + c, cd + c + c  # sums, because the multipliers are the bottleneck
    curved, sloped, floor = real(13 / 12) * gain, real(1 / 4) * gain, real(1e-6)
    rough0 = (sloped * far) * far + ((curved * ab) * ab + floor)
    rough1 = (sloped * middle) * middle + ((curved * bc) * bc + floor)
    rough2 = (sloped * near) * near + ((curved * cd) * cd + floor)
    # The weights go as 1/rough0², 6/rough1² and 3/rough2². A common denominator leaves one division of four.
    without0, without1, without2 = rough1 * rough2, rough0 * rough2, rough0 * rough1
    weight0, weight2 = without0 * without0, without2 * without2
    share = real(1) / (real(3) * weight2 + ((real(6) * without1) * without1 + weight0))
    return (weight0 * share) * (ab - bc) + (weight2 * share) * (real(1.5) * (bc - cd))


@fused_kernel
def _weno5(values: np.ndarray, stride: int, gain: Real, mean: np.ndarray, jump: np.ndarray) -> None:
    """In Jiang and Peng's form (SIAM J. Sci. Comput. 21, 2000): a central difference and two corrections."""
    real = values.dtype.type
    half, sixth = real(1 / 2), real(1 / 6)
    for i in range(len(mean)):
        a, b, c, d, e, f = _differences(values, i, stride)
        s1, s2, s3, s4, s5 = b - a, c - b, d - c, e - d, f - e
        left, right = _weno_blend(real, gain, s1, s2, s3, s4), _weno_blend(real, gain, s5, s4, s3, s2)
        mean[i] = half * (c + d) + sixth * (half * (s2 - s4) + (right - left))
        jump[i] = sixth * ((right + left) - half * ((s2 - s3) - (s3 - s4)))


@fused_kernel
def advect_weno5(values: np.ndarray, stride: int, gain: Real, drift: np.ndarray, rate: np.ndarray) -> None:
    """rate += drift·(the derivative on the side that it comes from), at half the cost of both sides.

    That is all that Lax-Friedrichs leaves on an axis that no input moves.
    """
    real = values.dtype.type
    for i in range(len(rate)):
        a, b, c, d, e, f = _differences(values, i, stride)
        if drift[i] < 0:
            a, b, c, d, e = f, e, d, c, b
        s1, s2, s3, s4 = b - a, c - b, d - c, e - d
        blend = _weno_blend(real, gain, s1, s2, s3, s4)
        rate[i] += drift[i] * (real(1 / 2) * (c + d) + real(1 / 6) * (s2 - s3 - blend - blend))


@fused_kernel
def differentiate(code: int, values: np.ndarray, stride: int, gain: Real, mean: np.ndarray, jump: np.ndarray) -> None:
    """Node i is `values[i + GHOSTS*stride]`. WENO5 multiplies squared differences by `gain` to judge smoothness."""
    if code == WENO5:
        _weno5(values, stride, gain, mean, jump)
    elif code == _ENO3:
        _eno3(values, stride, mean, jump)
    elif code == _ENO2:
        _eno2(values, stride, mean, jump)
    else:
        _upwind(values, stride, mean, jump)
