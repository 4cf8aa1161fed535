"""Linear programs over the cube [−1, 1]ⁿ cut by slabs.

A slab is a row (normal, least, most), and holds the points with least ≤ normal @ ξ ≤ most. Zeros hold all points.
"""

import math

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.enclose import Check
from closedloop.jit import kernel, run_threaded
from closedloop.rounding import EPS, UNDERFLOW
from closedloop.zonotope import Corners

type _Scratch = tuple[Floats, Floats, Floats, Ints]
_VERTEX, _WEIGHTS, _SIDES, _RATES = range(4)
_WORTH_KEEPING = 1e-4


def extents(slabs: Floats, directions: Floats, check: Check = None) -> Corners:
    """Bounds on (sets, count, n) directions times ξ. Those of an empty set may be reversed."""
    count, many, size = directions.shape
    low, high = np.empty((2, count, many))
    arrays = map(np.ascontiguousarray, (slabs, directions))
    run_threaded(_extents, count, *arrays, low, high, item_ns=100 * many * size**2, check=check)
    return low, high


def most_cutting(slabs: Floats, most: int, check: Check) -> Floats:
    """Up to `most` of each set's slabs: again and again, the one that reaches deepest into what the others leave."""
    count, many, columns = slabs.shape
    out = np.zeros((count, most, columns))
    run_threaded(_choose, count, np.ascontiguousarray(slabs), out, item_ns=200 * many * columns**2, check=check)
    return out


@kernel
def _extents(start: int, stop: int, slabs: Floats, directions: Floats, low: Floats, high: Floats) -> None:
    scratch = _scratch(slabs)
    for row in range(start, stop):
        for index in range(directions.shape[1]):
            low[row, index] = -_greatest(slabs[row], directions[row, index], -1.0, scratch)
            high[row, index] = _greatest(slabs[row], directions[row, index], 1.0, scratch)


@kernel
def _choose(start: int, stop: int, slabs: Floats, out: Floats) -> None:
    scratch, size = _scratch(out), slabs.shape[2] - 2
    depths = np.empty(slabs.shape[1])  # they only fall as slabs are chosen, so few need working out again
    for row in range(start, stop):
        depths[:], chosen = math.inf, 0
        while chosen < out.shape[1]:
            best = np.argmax(depths)
            if not depths[best] > _WORTH_KEEPING:
                break
            slab, others = slabs[row, best], out[row, :chosen]
            depth = _greatest(others, slab, 1.0, scratch) + _greatest(others, slab, -1.0, scratch)
            depths[best], depth = 0.0, depth - (slab[size + 1] - slab[size])
            if depth > _WORTH_KEEPING and depth >= 0.9 * depths.max():
                for column in range(size + 2):
                    out[row, chosen, column] = slab[column]
                chosen += 1
            elif depth > 0.0:
                depths[best] = min(depth, 1e300)


@kernel
def _scratch(slabs: Floats) -> _Scratch:
    size = slabs.shape[2] - 2
    return np.empty((size, size)), np.empty((4, size)), np.empty(slabs.shape[1]), np.empty(size, np.int64)


@kernel
def _greatest(slabs: Floats, direction: Floats, sign: float, scratch: _Scratch) -> float:
    """An upper bound on sign·direction @ ξ. Weak duality gives one for any multipliers, so the search may err."""
    size, multipliers = slabs.shape[1] - 2, scratch[2]
    _dual_simplex(slabs, direction, sign, scratch)
    bound = total = 0.0
    for index in range(len(slabs)):
        term = multipliers[index] * slabs[index, size + (multipliers[index] > 0.0)]
        bound, total = bound + term, total + abs(term)
    for axis in range(size):
        rest = sign * direction[axis]
        total += abs(rest)
        for index in range(len(slabs)):
            term = multipliers[index] * slabs[index, axis]
            rest, total = rest - term, total + abs(term)
        bound += abs(rest)
    bound += (2 * len(slabs) + size + 4) * EPS * total + UNDERFLOW
    return bound if total < math.inf else math.inf


@kernel
def _dual_simplex(slabs: Floats, direction: Floats, sign: float, scratch: _Scratch) -> None:
    """Fill in the slabs' multipliers. `edges` is the inverse of the faces that meet at the vertex."""
    edges, vectors, multipliers, faces = scratch
    size, scale = len(faces), 1e-100
    for i in range(size):
        for j in range(size):
            edges[i, j] = 0.0
        edges[i, i] = vectors[_VERTEX, i] = math.copysign(1.0, sign * direction[i])
        vectors[_WEIGHTS, i], faces[i] = abs(direction[i]), -1
        scale += abs(direction[i])
    for index in range(len(slabs)):
        multipliers[index] = 0.0
    for _ in range(3 * len(slabs)):
        entering, side, excess = 0, 0.0, 1e-9
        for index in range(-size, len(slabs)):  # the cube's own faces count from −size
            value, least, most = (vectors[_VERTEX, index + size], -1.0, 1.0) if index < 0 else (0.0, 0.0, 0.0)
            if index >= 0:
                least, most = slabs[index, size], slabs[index, size + 1]
                for j in range(size):
                    value += slabs[index, j] * vectors[_VERTEX, j]
            if max(value - most, least - value) > excess:
                entering, side, excess = index, 1.0 if value > most else -1.0, max(value - most, least - value)
        if side == 0.0:
            break
        leaving, step = -1, 1e6 * scale  # nothing limits it if the set is empty
        for i in range(size):
            rate = edges[i, entering + size] if entering < 0 else 0.0
            for j in range(size if entering >= 0 else 0):
                rate += slabs[entering, j] * edges[i, j]
            vectors[_RATES, i] = rate = side * rate
            if rate > 1e-9 and vectors[_WEIGHTS, i] < step * rate:
                leaving, step = i, vectors[_WEIGHTS, i] / rate
        for i in range(size):
            vectors[_WEIGHTS, i] -= step * vectors[_RATES, i]
        if leaving < 0:
            if entering >= 0:
                multipliers[entering] = side * step
            break
        for j in range(size):
            edges[leaving, j] /= vectors[_RATES, leaving]
            vectors[_VERTEX, j] -= excess * edges[leaving, j]
        for i in range(size):
            for j in range(size if i != leaving else 0):
                edges[i, j] -= vectors[_RATES, i] * edges[leaving, j]
        faces[leaving], vectors[_SIDES, leaving], vectors[_WEIGHTS, leaving] = entering, side, step
    for i in range(size):
        if faces[i] >= 0:
            multipliers[faces[i]] += vectors[_SIDES, i] * vectors[_WEIGHTS, i]
