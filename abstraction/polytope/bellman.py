"""One step back in time on the transition graph.

For any level λ, and any probabilities p between the caps that add up to 1,

    Σ p_j·V_j = λ + Σ p_j·(V_j − λ) ≤ λ + Σ c_j·(V_j − λ),

where c_j is the upper cap if V_j > λ and the lower cap otherwise. λ = 0 is the slides' Theorem 1. The best λ is the
value at which the caps, filled from the highest value down, reach a mass of 1: that is Theorem 2, normalization. A
lower bound is an upper bound on −V.
"""

import math

import numpy as np

from abstraction.polytope.rows import LOST, Rows
from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel, run_threaded
from closedloop.method import Budget
from closedloop.rounding import EPS, UNDERFLOW, tail_bounds

_BUCKETS = 32
_MERGED = 24
"""How many of a row's targets may join a pair."""

NO_MERGING = np.empty((0, 2, 0))


def most_expected(rows: Rows, values: Floats, normalize: bool, boxes: Floats, budget: Budget) -> Floats:
    """For each row, an upper bound on the expected value of its target.

    `boxes` is (nodes, 2, axes): the targets' corners, in coordinates where distances are at most Mahalanobis's.
    Targets that lie apart in them are merged in pairs.
    """
    order = np.argsort(-values)
    ranks, out = np.empty(len(values), np.int32), np.empty(len(rows.start) - 1)
    ranks[order] = np.arange(len(values))
    longest = int(np.diff(rows.start).max(initial=0))
    item_ns = 100 + (20 if len(boxes) else 6) * len(rows.target) / max(len(out), 1)
    arguments = (rows, values, ranks, order, normalize, boxes, longest, out)
    run_threaded(_most_expected, len(out), *arguments, item_ns=item_ns, check=budget.check)
    if np.isnan(out).any():
        raise RuntimeError("the caps of a cell's moves add up to less than 1")
    return out


@kernel
def _most_expected(
    start: int,
    stop: int,
    rows: Rows,
    values: Floats,
    ranks: np.ndarray,
    order: Ints,
    normalize: bool,
    boxes: Floats,
    longest: int,
    out: Floats,
) -> None:
    places, gaps, buckets = np.empty(longest, np.int32), np.empty(longest), np.empty(_BUCKETS)
    for row in range(start, stop):
        edges = slice(rows.start[row], rows.start[row + 1])
        target, lower, upper = rows.target[edges], rows.lower[edges], rows.upper[edges]
        rank = _level(target, lower, upper, ranks, places, gaps, buckets)
        level = values[order[rank]] if normalize else 0.0
        if len(boxes) and rank >= 0:
            upper = _merged(target, lower, upper, values, level, boxes)
            rank = _level(target, lower, upper, ranks, places, gaps, buckets)
            level = values[order[rank]] if normalize else 0.0
        total = size = 0.0
        for edge in range(len(target)):
            rise = values[target[edge]] - level
            term = rise * (upper[edge] if rise > 0.0 else lower[edge])
            total, size = total + term, size + abs(term)
        rounding = (len(target) + 4) * EPS * size + 2.0 * EPS * abs(level) + UNDERFLOW if size else 0.0
        out[row] = level + total + rounding if rank >= 0 else math.nan


@kernel
def _level(
    target: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    ranks: np.ndarray,
    places: np.ndarray,
    gaps: Floats,
    buckets: Floats,
) -> int:
    """The rank at which the mass reaches 1, or −1 if it cannot. A selection by buckets, which needs no sorting."""
    count, spare, room, first, last = len(target), 1.0, 0.0, len(ranks), -1
    for edge in range(count):
        rank, gap = ranks[target[edge]], np.float64(upper[edge]) - np.float64(lower[edge])
        places[edge], gaps[edge] = rank, gap
        spare, room, first, last = spare - lower[edge], room + gap, min(first, rank), max(last, rank)
    if room < spare - 1e-9 or spare < -1e-9:
        return -1
    while first < last:
        shift = 0
        while (last - first) >> shift >= _BUCKETS:
            shift += 1
        buckets[:] = 0.0
        for edge in range(count):
            buckets[(places[edge] - first) >> shift] += gaps[edge]
        bucket = 0
        while bucket < (last - first) >> shift and not 0.0 < buckets[bucket] >= spare:
            spare, bucket = spare - buckets[bucket], bucket + 1
        origin, kept, first, last = first, 0, len(ranks), -1
        for edge in range(count):
            rank = places[edge]
            if (rank - origin) >> shift == bucket:
                places[kept], gaps[kept], first, last = rank, gaps[edge], min(first, rank), max(last, rank)
                kept += 1
        count = kept
    return first


@kernel
def pair_cap(first: float, second: float, boxes: Floats, i: int, j: int) -> float:
    """Theorem 3: a mean is at least half their distance D from one of two sets, which then gets at most Φ(−D/2)."""
    squares = 0.0
    for axis in range(boxes.shape[2]):
        squares += max(boxes[i, 0, axis] - boxes[j, 1, axis], boxes[j, 0, axis] - boxes[i, 1, axis], 0.0) ** 2
    if not squares > 0.0:
        return first + second
    return min(first + second, max(first, second) + tail_bounds(0.5 * math.sqrt(squares) * (1.0 - 1e-12))[1])


@kernel
def _merged(
    target: np.ndarray, lower: np.ndarray, upper: np.ndarray, values: Floats, level: float, boxes: Floats
) -> np.ndarray:
    """The upper caps, with the pairs' caps as constraints, which can never hurt.

    The worst distribution fills the riskier target of a pair first, so the other gets only what is left.
    """
    caps, stakes, least = upper.copy(), np.zeros(len(target)), level
    for edge in range(len(target)):
        least = min(least, values[target[edge]])
    level -= 0.1 * (level - least)  # lower caps bring the level down, so a target at the level has a stake too
    for edge in range(len(target)):
        if target[edge] != LOST:
            stakes[edge] = (upper[edge] - lower[edge]) * (values[target[edge]] - level)
    free = np.full(_MERGED, -1)
    for place in range(_MERGED):
        edge = int(stakes.argmax())
        if stakes[edge] > 0.0:
            free[place], stakes[edge] = edge, 0.0
    for place in range(_MERGED):
        gain, partner, lesser, rest = 0.0, -1, -1, 0.0
        for other in range(place + 1, _MERGED if free[place] >= 0 else 0):
            if free[other] >= 0:
                i, j = free[place], free[other]
                if values[target[i]] < values[target[j]]:
                    i, j = j, i
                left = pair_cap(np.float64(upper[i]), np.float64(upper[j]), boxes, target[i], target[j]) - upper[i]
                left = max(left + 4.0 * EPS * upper[i], lower[j], 1e-37) * (1.0 + 2.0**-23)
                saved = (upper[j] - left) * (values[target[j]] - level)
                if saved > gain:
                    gain, partner, lesser, rest = saved, other, j, left
        if partner >= 0:
            caps[lesser], free[partner] = rest, -1
    return caps


@kernel
def flow(
    rows: Rows, weights: Floats, lower: Floats, upper: Floats, gaps: Floats, inflow: Floats, blame: Floats
) -> None:
    """Move each row's weight on by a distribution midway between its caps. Only refinement uses this.

    `gaps` takes each row's expected upper − lower, and `blame` how much the slack of each target's caps costs.
    """
    for row in np.flatnonzero(weights):
        least = most = 0.0
        edges = range(rows.start[row], rows.start[row + 1])
        for edge in edges:
            least, most = least + rows.lower[edge], most + rows.upper[edge]
        share = min(max((1.0 - least) / (most - least), 0.0), 1.0) if most > least else 0.0
        below = above = 0.0
        for edge in edges:
            node, chance = rows.target[edge], rows.lower[edge] + share * (rows.upper[edge] - rows.lower[edge])
            inflow[node] += weights[row] * chance
            below, above = below + chance * lower[node], above + chance * upper[node]
        gaps[row] = above - below
        for edge in edges:
            node = rows.target[edge]
            blame[node] += weights[row] * (rows.upper[edge] - rows.lower[edge]) * abs(upper[node] - above)
