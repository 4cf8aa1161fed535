"""One validated substep of a `rate` plant, for a batch of zonotopes over all the inputs of its graph.

On a box B, with y the offset from its middle, the rate is A·y + c + e with |e| ≤ r. The linear part is integrated by
its Taylor series. If the tube that results lies inside B, no run can have left B, so the tube holds them all.
"""

import math
from typing import NamedTuple

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.enclose import Check, Forms, enclose_forms
from closedloop.jit import dot_kernel, kernel, run_threaded
from closedloop.rounding import EPS, UNDERFLOW, above, below, sum_above, sum_below
from closedloop.scenario import Loop
from closedloop.zonotope import Corners, ball, diagonal

_MOST_TERMS = 40
_NOMINAL, _ERROR, _SWITCHING = range(3)


class Substep(NamedTuple):
    """The states' rows are new, and the other inputs' are carried over."""

    zonotopes: Floats
    low: Floats
    high: Floats
    tube_low: Floats
    tube_high: Floats
    bulge: Floats
    """How far a state may be from the chord between the two zonotopes' points with the same ξ."""
    error: Floats
    """The radius that the nonlinearity added."""
    valid: Bools


def linearise(loop: Loop, box: Corners, check: Check) -> tuple[Floats, Floats, Forms]:
    middle, radii = ball(*box)
    return middle, radii, enclose_forms(loop.dynamics, middle, diagonal(radii), within=box, spare=12, check=check)


def substep(loop: Loop, zonotopes: Floats, corners: Corners, box: Corners, length: float, check: Check) -> Substep:
    """Carry the sets on for `length`, on the guess that they stay in `box`.

    The disturbances range over their part of `box` and may vary in time; their rows of `zonotopes` are not read.
    """
    count, inputs, columns = zonotopes.shape
    size, disturbances = len(loop.states), len(loop.disturbance)
    middle, radii, rate = linearise(loop, box, check)
    out = Substep(
        np.empty((count, inputs, columns + disturbances + size)),
        corners[0].copy(),
        corners[1].copy(),
        np.empty((count, size)),
        np.empty((count, size)),
        np.empty((count, size)),
        np.empty((count, size)),
        np.empty(count, bool),
    )
    first = size + 1 + len(loop.noise_variables)
    arrays = [np.ascontiguousarray(array) for array in (zonotopes, *box, middle, radii, *rate)]
    item_ns = 1000 + size * inputs * (0.2 * columns + 8 * size)
    run_threaded(_flow, count, *arrays, (first, first + disturbances), length, out, item_ns=item_ns, check=check)
    return out


@kernel
def _flow(
    start: int,
    stop: int,
    zonotopes: Floats,
    box_low: Floats,
    box_high: Floats,
    middle: Floats,
    radii: Floats,
    centre: Floats,
    slopes: Floats,
    remainder: Floats,
    slowest: Floats,
    fastest: Floats,
    disturbances: tuple[int, int],
    length: float,
    out: Substep,
) -> None:
    size, (_, inputs, columns) = centre.shape[1], zonotopes.shape
    # The last column of a matrix multiplies the constant 1.
    matrix, change = np.empty((size, inputs + 1)), np.empty((size, inputs + 1))
    scratch, terms, totals = np.empty((2, size, inputs + 1)), np.empty((3, size + 1)), np.empty((3, size))
    reach = np.empty(inputs)
    for piece in range(start, stop):
        source, target = zonotopes[piece], out.zonotopes[piece]
        for j in range(inputs):
            disturbed = disturbances[0] <= j < disturbances[1]
            reach[j] = radii[piece, j] if disturbed else abs(source[j, 0] - middle[piece, j]) + _spread(source, j)
        for i in range(size):
            nominal, error, switching = abs(centre[piece, i]), remainder[piece, i], 0.0
            for j in range(slopes.shape[2]):
                slope = slopes[piece, i, j]
                if j >= inputs:
                    error += abs(slope)
                    continue
                ratio = slope / radii[piece, j] if radii[piece, j] > 0.0 else 0.0
                matrix[i, j] = length * ratio
                nominal += abs(ratio) * reach[j]
                error += EPS * (abs(slope) + (abs(ratio * middle[piece, j]) if j == size else 0.0))  # t is rounded
                switching += abs(slope) if disturbances[0] <= j < disturbances[1] else 0.0
            matrix[i, inputs] = length * centre[piece, i]
            terms[_NOMINAL, i], terms[_ERROR, i] = length * nominal, length * error
            terms[_SWITCHING, i] = length * switching
        _exponential(matrix, length, terms, scratch, change, totals)
        _move(source, middle[piece], radii[piece], change, disturbances, target)

        valid = True
        for i in range(size):
            rounding = (inputs + 8) * EPS * (abs(source[i, 0]) + reach[i] + totals[2, i]) + UNDERFLOW
            added = (totals[0, i] + rounding) * (1.0 + 1e-9)
            target[i, columns + disturbances[1] - disturbances[0] + i] = added
            bulge = added + totals[1, i] * (1.0 + 1e-9)
            out.error[piece, i], out.bulge[piece, i] = added, bulge

            # The rate's plain range bounds the motion too, and is exact for a state that keeps still.
            low, high = out.low[piece, i], out.high[piece, i]
            fall = 0.0 if slowest[piece, i] == 0.0 else below(length * slowest[piece, i], 2.0)
            rise = 0.0 if fastest[piece, i] == 0.0 else above(length * fastest[piece, i], 2.0)
            before, after = _spread(source, i), _spread(target, i)
            least, most = sum_below(target[i, 0], -after), sum_above(target[i, 0], after)
            out.low[piece, i] = max(least, sum_below(low, fall))
            out.high[piece, i] = min(most, sum_above(high, rise))
            least = sum_below(min(least, sum_below(source[i, 0], -before)), -bulge)
            most = sum_above(max(most, sum_above(source[i, 0], before)), bulge)
            out.tube_low[piece, i] = least = max(least, sum_below(low, min(fall, 0.0)))
            out.tube_high[piece, i] = most = min(most, sum_above(high, max(rise, 0.0)))
            valid &= after + bulge < 1e100 and box_low[piece, i] < least and most < box_high[piece, i]
        out.valid[piece] = valid


@dot_kernel
def _spread(zonotope: Floats, row: int) -> float:
    total = 0.0
    for column in range(1, zonotope.shape[1]):
        total += abs(zonotope[row, column])
    return total * (1.0 + zonotope.shape[1] * EPS)


@kernel
def _exponential(matrix: Floats, length: float, terms: Floats, scratch: Floats, change: Floats, totals: Floats) -> None:
    """`change` = the states' rows of exp(matrix) − I, where the time's row adds `length`.

    `terms` starts with bounds on the first term of three series: the linear motion, the effect of e, and that of the
    disturbances. |matrix|/k takes each to its k-th. `totals` gets, for each state: the error at the end, the further
    bulge of the path, and the size to which rounding is proportional.
    """
    size, width = matrix.shape
    norm = 0.0
    for i in range(size):
        row = 0.0
        for j in range(width):
            scratch[1, i, j] = change[i, j] = matrix[i, j]
            row += abs(matrix[i, j]) if j <= size else 0.0
        norm = max(norm, row)
        totals[0, i], totals[1, i], totals[2, i] = terms[_ERROR, i], 0.0, terms[_NOMINAL, i]
    terms[_NOMINAL, size], terms[_ERROR, size], terms[_SWITCHING, size] = length, 0.0, 0.0
    tail, scale = math.inf, 0.0
    for order in range(2, _MOST_TERMS):
        old, new = (order + 1) % 2, order % 2
        for i in range(size):
            for j in range(width):
                scratch[new, i, j] = 0.0
            for k in range(size):
                factor = scratch[old, i, k] / order
                for j in range(width):
                    scratch[new, i, j] += factor * matrix[k, j]
            scratch[new, i, width - 1] += scratch[old, i, size] * length / order
            for j in range(width):
                change[i, j] += scratch[new, i, j]
        for i in range(size):  # the old term's room is free now
            for series in range(3):
                total = 0.0
                for j in range(size + 1):
                    total += abs(matrix[i, j]) * terms[series, j]
                scratch[old, i, series] = total / order
        terms[_NOMINAL, size], last = 0.0, 0.0
        for i in range(size):
            for series in range(3):
                terms[series, i] = scratch[old, i, series]
            # The path leaves its chord by τ^k − τ, and a switching disturbance leaves its mean's effect by less.
            totals[0, i] += terms[_ERROR, i] + (0.5 if order == 2 else 2.0) * terms[_SWITCHING, i]
            totals[1, i] += (0.25 if order == 2 else 1.0) * terms[_NOMINAL, i]
            totals[2, i] += (order + 1) * terms[_NOMINAL, i]
            last += terms[_NOMINAL, i] + terms[_ERROR, i] + 2.0 * terms[_SWITCHING, i]
            scale = max(scale, totals[2, i])
        if 2.0 * norm <= order + 1:  # the rest is under a geometric series
            tail = 2.0 * last * norm / (order + 1)
            if tail <= 1e-11 * scale:
                break
    for i in range(size):
        totals[0, i] += tail
        totals[2, i] += tail


@dot_kernel
def _move(
    source: Floats, middle: Floats, radii: Floats, change: Floats, disturbances: tuple[int, int], target: Floats
) -> None:
    size, (inputs, columns) = len(change), source.shape
    for i in range(inputs):
        for column in range(columns):
            target[i, column] = source[i, column]
        for column in range(columns, target.shape[1]):
            target[i, column] = 0.0
    for i in range(size):
        shift = change[i, inputs]
        for j in range(inputs):
            factor = change[i, j]
            if disturbances[0] <= j < disturbances[1]:
                target[i, columns + j - disturbances[0]] = factor * radii[j]
            elif factor != 0.0:
                shift += _times_difference(factor, source[j, 0], middle[j])
                for column in range(1, columns):
                    target[i, column] += factor * source[j, column]
        target[i, 0] += shift


@kernel
def _times_difference(factor: float, a: float, b: float) -> float:
    """Apart, so that it is not multiplied out."""
    return factor * (a - b)
