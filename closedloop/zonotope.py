"""Batches of zonotopes, as (n, axes, 1 + symbols) arrays: the centre, then a generator for each ξ in [−1, 1]."""

from collections.abc import Sequence

import numpy as np

from closedloop.arrays import Floats
from closedloop.jit import dot_kernel, run_threaded
from closedloop.rounding import EPS, UNDERFLOW

type Corners = tuple[Floats, Floats]


def ball(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Middles and radii that hold the intervals."""
    middle = 0.5 * low + 0.5 * high
    return middle, np.maximum(high - middle, middle - low) * (1 + 2 * EPS)


def diagonal(radii: Floats) -> Floats:
    """(n, axes) radii as the generators of boxes."""
    return radii[:, :, None] * np.eye(radii.shape[1])


def outward(low: Floats, high: Floats) -> Corners:
    """Undo the rounding of the one operation that gave each corner."""
    return np.nextafter(low, -np.inf), np.nextafter(high, np.inf)


def radius(generators: Floats) -> Floats:
    """An upper bound on the sum of absolute values along the last axis."""
    return np.abs(generators).sum(axis=-1) * (1 + generators.shape[-1] * EPS)


def stacked(batches: Sequence[Floats]) -> Floats:
    """One batch of several, which may differ in their counts of rows and symbols."""
    out = np.zeros((sum(map(len, batches)), *np.max([batch.shape[1:] for batch in batches], axis=0)))
    for batch, stop in zip(batches, np.cumsum([len(batch) for batch in batches]), strict=True):
        out[stop - len(batch) : stop, : batch.shape[1], : batch.shape[2]] = batch
    return out


def reduce_order(zonotopes: Floats, protected: int, kept: int) -> Floats:
    """Supersets with the first `protected` columns, `kept` of the others, and a box for the rest.

    Girard's rule boxes the generators that are nearest to an axis, here in units of each axis's radius.
    """
    count, axes, columns = zonotopes.shape
    if columns <= protected + kept + axes:
        return zonotopes
    out = np.zeros((count, axes, protected + kept + axes))
    run_threaded(_reduce, count, np.ascontiguousarray(zonotopes), protected, kept, out, item_ns=(axes + 20) * columns)
    return out


@dot_kernel
def _reduce(start: int, stop: int, zonotopes: Floats, protected: int, kept: int, out: Floats) -> None:
    _, axes, columns = zonotopes.shape
    total, largest, boxed = np.empty(columns), np.empty(columns), np.empty(columns)
    for piece in range(start, stop):
        rows = zonotopes[piece]
        for column in range(columns):
            total[column] = largest[column] = boxed[column] = 0.0
        for axis in range(axes):
            scale = 1e-100
            for column in range(1, columns):
                scale += abs(rows[axis, column])
            for column in range(columns):
                size = abs(rows[axis, column]) * (1.0 / scale)
                total[column] += size
                largest[column] = max(largest[column], size)
        for column in range(columns):
            total[column] -= largest[column]
        threshold, place = _rank(total[protected:], kept), 0
        for column in range(columns):
            if column < protected or (total[column] > threshold and place < protected + kept):
                for axis in range(axes):
                    out[piece, axis, place] = rows[axis, column]
                place += 1
            else:
                boxed[column] = 1.0
        for axis in range(axes):
            size = 0.0
            for column in range(columns):
                size += boxed[column] * abs(rows[axis, column])
            out[piece, axis, protected + kept + axis] = size * (1.0 + columns * EPS) + (UNDERFLOW if size else 0.0)


@dot_kernel
def _rank(scores: Floats, most: int) -> float:
    """A score that about `most` others exceed, and no more. Bisection vectorises, where a sort would not."""
    low, high = 1e-18, 1e3
    for _ in range(14):
        middle, above = np.sqrt(low * high), 0
        for index in range(len(scores)):
            above += scores[index] > middle
        low, high = (middle, high) if above > most else (low, middle)
    return high
