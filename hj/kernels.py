"""One Runge-Kutta stage, a tile at a time: derivatives, Hamiltonian and update, without leaving the cache.

Arguments are as `Layout` and `Hamiltonian` describe them. Beyond an edge that is not periodic, the values go on at
the edge's slope and away from 0, so that no front comes in from outside.
"""

import numpy as np

from closedloop.arrays import Ints
from closedloop.jit import fused_kernel, stencil_formula
from hj.layout import LANES, SLACK
from hj.schemes import GHOSTS, WENO5, Real, advect_weno5, differentiate

SPARE_ROWS = 4
"""Tiles of scratch space that `run_stage` needs, besides one for each axis."""


@stencil_formula
def tile_span(tile: Ints, geometry: Ints) -> tuple[int, int]:
    """Where a tile starts in an array of values, and its length."""
    start = SLACK
    for axis in range(len(tile) - 1):
        start += tile[axis] * geometry[axis, 1]
    return start, tile[-1] * geometry[-2, 1]


@stencil_formula
def _offset(place: Ints, tile: Ints) -> int:
    """Where a tile starts in a table."""
    start = place[-1]
    for axis in range(len(tile) - 1):
        start += tile[axis] * place[axis]
    return start


@stencil_formula
def _clip(value: Real, least: Real, most: Real) -> Real:
    """Unlike `min` and `max`, this keeps NaN."""
    raised = least if value < least else value
    return most if raised > most else raised


@stencil_formula
def _beyond(edge: Real, inner: Real, steps: Real) -> Real:
    rise = steps * abs(edge - inner)
    return edge + rise if edge > 0 else edge - rise


@fused_kernel
def fill_ghosts(rows: np.ndarray, count: int, periodic: int) -> None:
    """Set the ghost nodes of whole rows of `count` nodes."""
    for first in range(GHOSTS, len(rows), count + 2 * GHOSTS):
        last = first + count - 1
        head, second = rows[np.uint64(first)], rows[np.uint64(first + 1)]
        tail, second_last = rows[np.uint64(last)], rows[np.uint64(last - 1)]
        for step in range(1, GHOSTS + 1):
            if periodic:
                before, after = rows[np.uint64(last + 1 - step)], rows[np.uint64(first - 1 + step)]
            else:
                steps = rows.dtype.type(step)
                before, after = _beyond(head, second, steps), _beyond(tail, second_last, steps)
            rows[np.uint64(first - step)], rows[np.uint64(last + step)] = before, after


@fused_kernel
def _gather(line: np.ndarray, axis: Ints, first: int, stop: int, length: int, out: np.ndarray) -> None:
    """Copy the runs at indices `first` to `stop` along an axis, some of them beyond its edges, next to each other."""
    count, stride, periodic = axis[0], axis[1], axis[2]
    for index in range(first, stop):
        run = out[(index - first) * length :]
        if periodic or 0 <= index < count:
            source = line[(index % count) * stride :]
            for i in range(length):
                run[i] = source[i]
        else:
            end, inward = (0, 1) if index < 0 else (count - 1, -1)
            edge, inner, steps = line[end * stride :], line[(end + inward) * stride :], out.dtype.type(abs(index - end))
            for i in range(length):
                run[i] = _beyond(edge[i], inner[i], steps)


@fused_kernel
def _keep_extreme(kept: np.ndarray, new: np.ndarray, is_first: bool, sign: Real) -> None:
    """Keep the larger values, or the smaller if `sign` is negative."""
    for i in range(len(kept)):
        kept[i] = new[i] if is_first | (sign * (new[i] - kept[i]) > 0) else kept[i]


@fused_kernel
def _project(
    pool: np.ndarray, places: Ints, table: int, moved: int, tile: Ints, means: np.ndarray, out: np.ndarray
) -> int:
    """out = p·effect, for the effect whose tables start at `table`. Returns the table after them."""
    first = table
    for axis in range(len(tile)):
        if moved >> axis & 1:
            effect, mean = pool[_offset(places[table], tile) :], means[axis]
            if table == first:
                for i in range(len(out)):
                    out[i] = effect[i] * mean[i]
            else:
                for i in range(len(out)):
                    out[i] += effect[i] * mean[i]
            table += 1
    return table


@fused_kernel
def _add_term(term: Ints, pool: np.ndarray, places: Ints, tile: Ints, scratch: np.ndarray, rate: np.ndarray) -> None:
    table, moved, leads, answers, is_affine = term[0], term[1], term[2], term[3], term[4]
    spare, one = len(tile), rate.dtype.type(1)
    product, worst, best = scratch[spare + 1, : len(rate)], scratch[spare + 2, : len(rate)], scratch[spare + 3]
    if is_affine:
        _project(pool, places, table, moved, tile, scratch, product)
        sign = one if leads == 1 else -one
        for i in range(len(rate)):
            rate[i] += sign * abs(product[i])
        return
    for lead in range(leads):
        table = _project(pool, places, table, moved, tile, scratch, worst)
        for _ in range(1, answers):
            table = _project(pool, places, table, moved, tile, scratch, product)
            _keep_extreme(worst, product, False, one)
        _keep_extreme(best[: len(rate)], worst, lead == 0, -one)
    for i in range(len(rate)):
        rate[i] += best[i]


@fused_kernel
def run_stage(
    tiles: Ints,
    geometry: Ints,
    scheme: int,
    gains: np.ndarray,
    pool: np.ndarray,
    places: Ints,
    terms: Ints,
    moved_axes: int,
    numbers: np.ndarray,
    base: np.ndarray,
    source: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
    window: np.ndarray,
) -> None:
    """out = keep·base + (1 − keep)·(source − step·clip(Ĥ(source), least, most)), within ±cap."""
    step, keep, least, most, cap = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    last, pitch = len(geometry) - 1, geometry[-2, 1]
    for index in range(len(tiles)):
        tile = tiles[index]
        start, length = tile_span(tile, geometry)
        padded = (length + LANES - 1) // LANES * LANES
        rate, jump = scratch[last + 1, :padded], scratch[last + 2, :padded]
        rate[:] = 0
        table = 0
        for axis in range(last + 1):
            count, stride = geometry[axis, 0], geometry[axis, 1]
            if count == 1:
                continue
            first, stop = tile[axis] - GHOSTS, tile[axis] + GHOSTS + (tile[last] if axis == last - 1 else 1)
            if axis == last or (first >= 0 and stop <= count):
                values = source[start - GHOSTS * stride :]
            else:
                line, stride = source[start - tile[axis] * stride :], pitch if axis == last - 1 else padded
                _gather(line, geometry[axis], first, stop, stride, window)
                values = window
            drift, spread = pool[_offset(places[table], tile) :], pool[_offset(places[table + 1], tile) :]
            reach = pool[_offset(places[table + 2], tile) :]
            if scheme == WENO5 and not moved_axes >> axis & 1:
                advect_weno5(values, stride, gains[axis], drift, rate)
            else:
                mean = scratch[axis, :padded]
                differentiate(scheme, values, stride, gains[axis], mean, jump)
                for i in range(padded):
                    rate[i] += drift[i] * mean[i] + spread[i] * abs(mean[i]) - (abs(drift[i]) + reach[i]) * jump[i]
            table += 3
        for term in range(len(terms)):
            _add_term(terms[term], pool, places, tile, scratch, rate)
        kept, old, new = base[start:], source[start:], out[start : start + length]
        for i in range(length):
            moved = old[i] - step * _clip(rate[i], least, most)
            new[i] = _clip(moved + keep * (kept[i] - moved), -cap, cap)
        fill_ghosts(new, geometry[last, 0], geometry[last, 2])


@fused_kernel
def marks_inside(values: np.ndarray, marks: np.ndarray) -> int:
    """The bitwise or of the marks of the nodes whose value is at most 0."""
    found, zero = np.uint8(0), values.dtype.type(0)
    for i in range(len(values)):
        found = np.uint8(found | (marks[i] * np.uint8(values[i] <= zero)))
    return int(found)
