"""The inner loops of the sweep. `axes.py` and `tree.py` give the mathematics."""

import numpy as np

from abstraction.grid.kernels import STRIP
from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel
from closedloop.rounding import UNDERFLOW, tail_bounds


@kernel
def _beyond(distance: float, law: tuple[float, float, float]) -> tuple[float, float]:
    """Bounds on the chance that a `Spread` exceeds `distance`, which may be off by an ulp."""
    std, half, doubt = law
    if std and doubt:
        return tail_bounds((distance + 4.0 * doubt) / std)[0], tail_bounds((distance - 4.0 * doubt) / std)[1]
    if std:
        return tail_bounds(distance / std)
    least, most = (half - distance - 4.0 * doubt) / (2.0 * half), (half - distance + 4.0 * doubt) / (2.0 * half)
    return min(max(least, 0.0), 1.0), min(max(most, 0.0), 1.0)


@kernel
def _chances(
    edges: Floats, low: float, high: float, law: tuple[float, float, float], rounding: float, out: Floats
) -> int:
    """The least and the most chance of landing beyond each edge, seen from the anchor cell, which is returned."""
    anchor = 0
    for index, edge in enumerate(edges):
        rightward = edge > 0.5 * low + 0.5 * high
        nearest, farthest = (edge - high, edge - low) if rightward else (low - edge, high - edge)
        # Each term of the sum is pushed outward by more than the whole sum's relative error.
        out[0, index] = _beyond(farthest, law)[0] * (1.0 - rounding)
        out[1, index] = _beyond(nearest, law)[1] * (1.0 + rounding)
        anchor += not rightward
    return anchor


@kernel
def tabulate(
    start: int,
    stop: int,
    edges: Floats,
    low: Floats,
    high: Floats,
    law: tuple[float, float, float],
    rounding: float,
    windows: Ints,
    out: Floats,
) -> None:
    """For rows of (first cell, count of cells, anchor), fill in the chances and the anchor."""
    for row in range(start, stop):
        within = edges[windows[row, 0] : windows[row, 0] + windows[row, 1] - 1]
        windows[row, 2] = _chances(within, low[row], high[row], law, rounding, out[row])


@kernel
def sweep(
    start: int,
    stop: int,
    edges: Floats,
    points: Floats,
    first: Ints,
    lengths: Ints,
    law: tuple[float, float, float],
    sign: float,
    rounding: float,
    values: Floats,
    out: Floats,
) -> None:
    """The chances are made row by row, as a table of them would outgrow the cells under wide noise."""
    scratch, source, target, width = np.empty((2, STRIP)), values.reshape(-1), out.reshape(-1), values.shape[1]
    chances = np.empty((2, lengths[start:stop].max()))
    for row in range(start, stop):
        within = edges[first[row] : first[row] + lengths[row] - 1]
        anchor = _chances(within, points[row], points[row + 1], law, rounding, chances)
        for left in range(0, width, STRIP):
            span = first[row] * width + left, width, min(STRIP, width - left), row * width + left
            _sweep_strip(chances, lengths[row], anchor, sign, rounding, source, span, scratch, target)


@kernel
def _sweep_strip(
    chances: Floats,
    length: int,
    anchor: int,
    sign: float,
    rounding: float,
    source: Floats,
    span: tuple[int, int, int, int],
    scratch: Floats,
    target: Floats,
) -> None:
    """Bound sign·expectation from above. Without noise there is no `anchor`, and the extreme is the bound.

    `span` is where the first cell's lines begin, the distance between cells, the count of lines, and their target.
    """
    origin, width, count, out = span
    lines, here = range(np.uint64(count)), np.uint64(origin + max(anchor, 0) * width)
    for line in lines:
        scratch[1, line] = sign * source[here + line]
        scratch[0, line] = scratch[1, line] * (1.0 + sign * rounding) if anchor >= 0 else 1.0
    for edge in range(length - 1):
        near, far = np.uint64(origin + edge * width), np.uint64(origin + (edge + 1) * width)
        if anchor < 0:
            for line in lines:
                scratch[1, line] = max(scratch[1, line], sign * source[far + line])
            continue
        if edge < anchor:
            near, far = far, near
        smallest, largest = chances[0, edge], chances[1, edge]
        for line in lines:
            beyond = sign * source[far + line]
            step = beyond - sign * source[near + line]
            scratch[0, line] += step * (largest if step > 0.0 else smallest)
            scratch[1, line] = max(scratch[1, line], beyond)
    for line in lines:
        bound = sign * min(scratch[0, line], scratch[1, line])
        if bound < UNDERFLOW:  # a later product could underflow, and pass for a proved 0
            bound = UNDERFLOW if sign > 0.0 and bound > 0.0 else 0.0
        target[np.uint64(out) + line] = bound


@kernel
def walk(
    start: int,
    stop: int,
    block: int,
    order: Ints,
    rows: Ints,
    windows: Ints,
    chances: Floats,
    lines: Ints,
    sign: float,
    rounding: float,
    values: Floats,
    out: Floats,
) -> None:
    """Sweep each box's axes in turn, from the first on which it differs from the box before. See `tree.py`."""
    size, scratch, stack = rows.shape[1], np.empty((2, STRIP)), np.empty(lines[1:].sum())
    no_chances = np.empty((2, 0))
    for box in range(start * block, min(stop * block, len(order))):
        fresh, read, write = box == start * block, 0, 0
        for axis in range(size):
            row, width = rows[box, axis], lines[axis + 1]
            fresh = fresh or row != rows[box - 1, axis]
            if fresh:
                first, length, anchor = windows[axis, row, 0], windows[axis, row, 1], windows[axis, row, 2]
                table, source = chances[axis, row] if anchor >= 0 else no_chances, stack if axis else values
                for left in range(0, width, STRIP):
                    span = read + first * width + left, width, min(STRIP, width - left), write + left
                    _sweep_strip(table, length, anchor, sign, rounding, source, span, scratch, stack)
            read, write = write, write + width
        out[order[box]] = stack[-1]
