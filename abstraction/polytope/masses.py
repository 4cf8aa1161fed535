"""Bounds on the chance that mean + noise lands in a box, over all means in another box."""

import math
from typing import NamedTuple

from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel
from closedloop.rounding import EPS, UNDERFLOW, sum_above, sum_below, tail_bounds

FLAT, GAUSSIAN, UNIFORM = range(3)
type Range = tuple[float, float]


class Density(NamedTuple):
    """The noise that is added to each axis: none, Gaussian or uniform."""

    kind: Ints
    ends: Floats
    """(axes, 2): a uniform's interval; a Gaussian's std given the earlier axes, and its own."""
    coupling: Floats
    """(axes, axes): how the earlier axes' noise moves a Gaussian's mean. Empty if nothing is correlated."""


@kernel
def _between(a: float, b: float) -> Range:
    """P(a ≤ N(0, 1) ≤ b), from the nearer tails, so that small masses do not cancel."""
    if a + b < 0.0:
        a, b = -b, -a
    near, far = tail_bounds(a), tail_bounds(b)
    return max(near[0] - far[1], 0.0) * (1.0 - 2.0 * EPS), min((near[1] - far[0]) * (1.0 + 2.0 * EPS), 1.0)


@kernel
def gaussian_mass(start: float, end: float, low: float, high: float, std: float) -> Range:
    """The mass of [start, end] falls as the mean moves away from its middle."""
    left = _between((start - low) / std, (end - low) / std)
    right = _between((start - high) / std, (end - high) / std) if high > low else left
    lower = min(left[0], right[0])
    if end - high >= (high - start) * (1.0 + 4.0 * EPS):
        return lower, right[1]
    if low - start >= (end - low) * (1.0 + 4.0 * EPS):
        return lower, left[1]
    half = 0.5 * (end - start) / std
    return lower, _between(-half, half)[1]


@kernel
def uniform_mass(start: float, end: float, low: float, high: float, first: float, last: float) -> Range:
    """For noise that is uniform on [first, last]."""
    most = min(sum_above(end, -start), sum_above(end, -sum_below(low, first)), sum_above(sum_above(high, last), -start))
    least = min(
        sum_below(end, -start), sum_below(end, -sum_above(high, first)), sum_below(sum_below(low, last), -start)
    )
    lower = min(max(least / (last - first), 0.0), 1.0) * (1.0 - 4.0 * EPS)
    return lower, min(most / (last - first) * (1.0 + 4.0 * EPS) + UNDERFLOW, 1.0) if most > 0.0 else 0.0


@kernel
def _flat_mass(start: float, end: float, low: float, high: float) -> Range:
    """A mean on a border counts for the closed cell on the side of the image's middle, so a touch is no move."""
    return 1.0 if start <= low and high <= end else 0.0, 1.0 if start < high and low < end else 0.0


@kernel
def _axis_mass(kind: int, first: float, last: float, start: float, end: float, low: float, high: float) -> Range:
    if kind == GAUSSIAN:
        return gaussian_mass(start, end, low, high, last)
    return uniform_mass(start, end, low, high, first, last) if kind == UNIFORM else _flat_mass(start, end, low, high)


@kernel
def box_mass(density: Density, start: Floats, end: Floats, low: Floats, high: Floats) -> Range:
    """Of the box from `start` to `end`, for means from `low` to `high`, which have width on the flat axes.

    With correlation, each axis's factor is its chance given that the earlier ones land in the box. That is loose for
    a large box, for which the axes' own chances give bounds too.
    """
    lower = upper = narrowest = 1.0
    missed = 0.0
    for axis in range(len(start)):
        first, last = density.ends[axis, 0], density.ends[axis, 1]
        least, most = _axis_mass(density.kind[axis], first, last, start[axis], end[axis], low[axis], high[axis])
        if most == 0.0 or start[axis] >= end[axis]:
            return 0.0, 0.0
        narrowest, missed = min(narrowest, most), missed + (1.0 - least) + 4.0 * EPS
        if density.coupling.size and density.kind[axis] == GAUSSIAN and axis:
            left, right = low[axis], high[axis]
            size = abs(left) + abs(right)
            for other in range(axis):
                weight = density.coupling[axis, other]
                if weight != 0.0:
                    a, b = weight * (start[other] - high[other]), weight * (end[other] - low[other])
                    left, right, size = left + min(a, b), right + max(a, b), size + abs(a) + abs(b)
            least, most, slack = 0.0, 1.0, (axis + 8) * EPS * size
            if slack < math.inf:
                least, most = gaussian_mass(start[axis], end[axis], left - slack, right + slack, first)
        lower, upper = lower * least, upper * most
    rounding = len(start) * EPS
    return max(lower * (1.0 - rounding) - UNDERFLOW, 1.0 - missed, 0.0), min(
        upper * (1.0 + rounding) + UNDERFLOW, narrowest
    )


@kernel
def box_faces_cap(density: Density, start: Floats, end: Floats, low: Floats, high: Floats) -> float:
    """The chance-constrained cap Φ(z), for the largest z with a mean that is z·σ inside every face."""
    depth = math.inf
    for axis in range(len(start)):
        if density.kind[axis] == GAUSSIAN:
            room = min(end[axis] - low[axis], high[axis] - start[axis], 0.5 * (end[axis] - start[axis]))
            depth = min(depth, room / density.ends[axis, 1])
    return tail_bounds(-depth)[1]


@kernel
def half_space_cap(face: Floats, low: Floats, high: Floats) -> float:
    """The most mass of normal·x ≤ offset, where `face` is the normal, the offset and the noise's std across it."""
    size = len(low)
    room, magnitude = face[size], abs(face[size])
    for axis in range(size):
        nearest = min(face[axis] * low[axis], face[axis] * high[axis])
        room, magnitude = room - nearest, magnitude + abs(nearest)
    if not (face[size + 1] > 0.0 and magnitude < math.inf):
        return 1.0
    return tail_bounds(-(room + (size + 8) * EPS * magnitude) / face[size + 1])[1]
