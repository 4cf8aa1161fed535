"""The grid's inner loops, for any number of states. `axes.py` and `lattice.py` give the mathematics."""

import math

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel
from closedloop.matmul import TILE, multiply
from closedloop.rounding import EPS, tail_bounds

STRIP = 256
"""Lines that are done together, few enough for a window of them to stay in the cache."""

GOES_ON, FAILS, ARRIVES, OUTSIDE = 1, 2, 4, 8

_HESSIAN = 0.48395
"""Just above 2φ(1), the largest second derivative of a smoothed function with values in [0, 1], for σ = 1."""


@kernel
def masses(start: int, stop: int, fences: Floats, nodes: Floats, std: float, rounding: float, out: Floats) -> None:
    """Lower and upper bounds on the noise's mass between fences, from each group's nodes, padded by `rounding`."""
    for group in range(start, stop):
        for node in range(nodes.shape[1]):
            right = (fences[group, 0] - nodes[group, node]) / std
            right_tail = tail_bounds(abs(right))  # the nearer tail, so that tiny masses do not cancel
            for cell in range(fences.shape[1] - 1):
                left, left_tail = right, right_tail
                right = (fences[group, cell + 1] - nodes[group, node]) / std
                right_tail = tail_bounds(abs(right))
                if left >= 0.0:
                    least, most = left_tail[0] - right_tail[1], left_tail[1] - right_tail[0]
                elif right <= 0.0:
                    least, most = right_tail[0] - left_tail[1], right_tail[1] - left_tail[0]
                else:
                    least = 1.0 - left_tail[1] - right_tail[1] - 2.0 * EPS
                    most = 1.0 - left_tail[0] - right_tail[0] + 2.0 * EPS
                out[0, group, node, cell] = max(least * (1.0 - rounding), 0.0)
                out[1, group, node, cell] = most * (1.0 + rounding)


@kernel
def smooth(
    start: int, stop: int, weights: Floats, first: Ints, lengths: Ints, values: Floats, cap: float, out: Floats
) -> None:
    terms = np.empty(weights.shape[2], np.int64)
    for term in range(len(terms)):
        terms[term] = term
    for item in range(start, stop):
        strip, group = divmod(item, len(first))
        left, right = strip * STRIP, min((strip + 1) * STRIP, values.shape[1])
        used, last = terms[: -(-lengths[group] // TILE) * TILE], first[group] + lengths[group] - 1
        multiply(weights[group], used, values, first[group], last, out, group * TILE, left, right)
        for row in range(group * TILE, (group + 1) * TILE if cap < math.inf else 0):
            for line in range(np.uint64(left), np.uint64(right)):
                out[row, line] = min(out[row, line], cap)


@kernel
def settle(
    start: int,
    stop: int,
    endings: Ints,
    worths: tuple[float, float, float, float],
    is_whole: bool,
    lower: Floats,
    upper: Floats,
    planes: Floats,
) -> None:
    """Widen each box's bounds to all the ways in which its runs may end. Where one may, the planes go flat."""
    failed, arrived, outside_lower, outside_upper = worths
    for box in range(start, stop):
        ways = endings[box]
        if is_whole:
            lower[box], upper[box] = np.ceil(lower[box]), np.ceil(upper[box])
        if ways == GOES_ON:
            continue
        least, most = (lower[box], upper[box]) if ways & GOES_ON else (1.0, 0.0)
        if ways & FAILS:
            least, most = min(least, failed), max(most, failed)
        if ways & ARRIVES:
            least, most = min(least, arrived), max(most, arrived)
        lower[box], upper[box] = (outside_lower, outside_upper) if ways == OUTSIDE else (least, most)
        for term in range(planes.shape[1]):
            planes[0, term, box], planes[1, term, box] = (0.0, 0.0) if term else (lower[box], upper[box])


@kernel
def extremes(
    start: int,
    stop: int,
    field_lower: Floats,
    field_upper: Floats,
    strides: Ints,
    first: Floats,
    last: Floats,
    largest: int,
    allowances: tuple[float, float, float, float, float],
    lower: Floats,
    upper: Floats,
) -> None:
    """Bound the expectation over each box of lattice coordinates, (axes, boxes). NaN marks an undefined box.

    A multilinear interpolant is extreme where each coordinate is a node or an end of the box. So gather the
    nodes around the box, move the outermost ones in to its faces, and scan them.
    """
    offsets, lows, highs = np.empty(largest, np.uint64), np.empty(largest), np.empty(largest)
    for box in range(start, stop):
        if math.isnan(first[0, box]):
            lower[box], upper[box] = 0.0, 1.0
            continue
        size, offsets[0] = 1, 0
        for axis in range(len(strides)):
            offsets[0] += np.uint64(int(first[axis, box]) * strides[axis])
        for axis in range(len(strides)):
            count = math.ceil(last[axis, box]) - int(first[axis, box]) + 1
            for index in range(np.uint64(size), np.uint64(size * count)):
                offsets[index] = offsets[index - np.uint64(size)] + np.uint64(strides[axis])
            size *= count
        for index in range(np.uint64(size)):
            lows[index], highs[index] = field_lower[offsets[index]], field_upper[offsets[index]]
        run = 1
        for axis in range(len(strides)):
            a, b = first[axis, box], last[axis, box]
            count, inward, backward = math.ceil(b) - int(a) + 1, a - int(a), math.ceil(b) - b
            if inward > 0.0 or backward > 0.0:
                for base in range(0, size, run * count):
                    for head in range(base, base + run):
                        tail = head + run * (count - 1)
                        _move_in(lows, head, head + run, inward, tail, tail - run, backward)
                        _move_in(highs, head, head + run, inward, tail, tail - run, backward)
            run *= count
        least, most, total = 1.0, 0.0, 0.0 if size > 0 else math.nan
        for index in range(np.uint64(size)):
            least, most = min(least, lows[index]), max(most, highs[index])
            total += lows[index] + highs[index]  # min and max would drop a NaN
        lower[box], upper[box] = (0.0, 1.0) if math.isnan(total) else _widen(least, most, allowances)


@kernel
def _move_in(values: Floats, head: int, second: int, inward: float, tail: int, before: int, backward: float) -> None:
    i, j, k, m = np.uint64(head), np.uint64(second), np.uint64(tail), np.uint64(before)
    values[i], values[k] = (
        (1.0 - inward) * values[i] + inward * values[j],
        (1.0 - backward) * values[k] + backward * values[m],
    )


@kernel
def _widen(least: float, most: float, allowances: tuple[float, float, float, float, float]) -> tuple[float, float]:
    """From the interpolant's extremes to the expectation's, by the inequalities in `lattice.py`."""
    curvature, growth, power, loss, tail = allowances
    least, most = max(least * (1.0 - 64.0 * EPS) - tail, 0.0), most * (1.0 + 64.0 * EPS) + tail
    most += min(most * growth, _HESSIAN * curvature)
    if least > 0.0 and curvature > 0.0:
        share = loss - power * math.log(least)
        share *= (1.0 + 1e-9) / (1.0 + 0.5 * min(share, 2.0))  # still above 1 − e^−share
        least -= min(least * share, _HESSIAN * curvature, (1.0 - least) * growth)
    return max(least * (1.0 - 4.0 * EPS) - tail, 0.0), min(most * (1.0 + 4.0 * EPS) + tail, 1.0)
