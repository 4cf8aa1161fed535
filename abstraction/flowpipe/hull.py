"""One polytope around each pair of a flow's sets, or a tighter form for a single one that guards have cut.

The polytope is a parallelotope in the first symbols, and slabs across it. Its faces are chosen among those of the
sets themselves, so that what the guards said is not lost to wrapping.
"""

from typing import NamedTuple

import numpy as np

from abstraction.flowpipe.slabs import extents, most_cutting
from closedloop.arrays import Floats, Ints
from closedloop.enclose import Check
from closedloop.flow import Flow
from closedloop.rounding import EPS, UNDERFLOW
from closedloop.zonotope import Corners, ball, diagonal, radius

_THINNEST = 1e-6
"""Of a parallelotope, relative to the box around it. This keeps its matrix well enough conditioned."""
_MOST_SLABS = 12


def spans(zonotopes: Floats, slabs: Floats, directions: Floats, check: Check = None) -> Corners:
    """Bounds on (sets, count, states) directions times the states. Those of an empty set may be reversed."""
    size, projected = zonotopes.shape[1], directions @ zonotopes
    low, high = extents(slabs, projected[..., 1 : 1 + size], check)
    sizes = np.vecdot(np.abs(directions), radius(zonotopes)[:, None])
    rest = radius(projected[..., 1 + size :]) + (size + 8) * EPS * sizes + UNDERFLOW
    return projected[..., 0] + low - rest, projected[..., 0] + high + rest


class _Member(NamedTuple):
    """A set less its pair's common part, scaled to lie within ±1."""

    zonotopes: Floats
    slabs: Floats
    low: Floats
    high: Floats

    def normals(self) -> Floats:
        """Of its faces, by least squares where other symbols blur them."""
        size, generators = self.zonotopes.shape[1], self.zonotopes[..., 1:]
        shape = generators @ generators.mT + _THINNEST**2 * np.eye(size)
        inverse = np.linalg.solve(shape, generators[..., :size]).mT
        return np.concatenate([inverse, self.slabs[..., :size] @ inverse], axis=1)

    def spans(self, directions: Floats, check: Check) -> Corners:
        """The first directions are the axes."""
        (low, high), size = spans(self.zonotopes, self.slabs, directions, check), self.low.shape[1]
        low[:, :size], high[:, :size] = np.fmax(low[:, :size], self.low), np.fmin(high[:, :size], self.high)
        return low, high


def wrap(flow: Flow, rows: Ints, others: Ints | None = None) -> None:
    """Between steps, make each of the `rows` a polytope that holds its own set, and the one in `others` too."""
    size, sides = flow.size, [rows] if others is None else [rows, others]
    reserved = slice(flow.reserved.start + 1, flow.reserved.stop + 1)
    sets = np.array([flow.zonotopes[side, :size] for side in sides])
    common = np.zeros_like(sets[0])
    common[..., 0], common[..., reserved] = sets[..., 0].mean(axis=0), sets[..., reserved].mean(axis=0)
    sets -= common
    # The subtraction is right to a relative half ulp, and scaling by a power of two is exact.
    scale = np.ldexp(1.0, np.frexp(1.01 * radius(sets).max(axis=0) + 1e-15 * radius(common) + 1e-100)[1])
    members = []
    for side, zonotopes in zip(sides, sets / scale[..., None], strict=True):
        low, high = (corner[side, :size] - common[..., 0] for corner in (flow.low, flow.high))
        slack = radius(common[..., 1:]) * (1 + 4 * EPS) + 2 * EPS * np.maximum(np.abs(low), np.abs(high))
        members.append(_Member(zonotopes, flow.slabs[side], (low - slack) / scale, (high + slack) / scale))

    directions = _candidates(members)
    lows, highs = zip(*(member.spans(directions, flow.budget.check) for member in members), strict=True)
    low, high = np.clip(np.min(lows, axis=0), -2, 2), np.clip(np.max(highs, axis=0), -2, 2)
    middle, half = ball(low, np.maximum(low, high))
    half += _THINNEST  # far more than the rounding of the subtraction above, and of the divisions below
    directions, middle = directions / half[..., None], middle / half

    # With ξ = faces @ y − offsets in the cube, y = frame @ (ξ + offsets) + (I − frame @ faces) @ y, and |y| ≤ 1.
    chosen = _frame(directions)
    faces, offsets = np.take_along_axis(directions, chosen[..., None], 1), np.take_along_axis(middle, chosen, 1)
    frame = np.linalg.inv(faces).astype(float)
    error = _residual(np.eye(size), frame, faces, offsets)
    normals = directions @ frame
    middle, half = middle - np.vecdot(normals, offsets[:, None]), 1 + _residual(directions, normals, faces, offsets)
    half += 4 * EPS * (np.abs(middle) + half)
    slabs = np.concatenate([normals, np.stack([middle - half, middle + half], axis=2)], axis=2)

    common = common[..., : flow.protected]
    common[..., 0] += scale * np.vecdot(frame, offsets[:, None])
    common[..., 1 : 1 + size] = scale[..., None] * frame
    error = scale * error + EPS * np.abs(common[..., 0])
    slabs = most_cutting(slabs, min(3 * size, _MOST_SLABS), flow.budget.check)
    flow.reshape(rows, np.concatenate([common, diagonal(error)], axis=2), slabs)
    flow.low[rows], flow.high[rows] = flow.low[sides].min(axis=0), flow.high[sides].max(axis=0)
    flow.lost[rows] = flow.lost[sides].any(axis=0)
    flow.weights[rows] = np.minimum(flow.weights[sides].sum(axis=0) * (1 + 2 * EPS), 1)


def _candidates(members: list[_Member]) -> Floats:
    """Directions of size 1: the axes, the principal axes, the sets' normals, and those turned to bridge the gap."""
    joint = np.concatenate([member.zonotopes for member in members], axis=2)
    shape, (count, size, _) = joint @ joint.mT, joint.shape
    parts = [np.broadcast_to(np.eye(size), (count, size, size)), np.linalg.eigh(shape)[1].mT]
    parts += [member.normals() for member in members]
    if len(members) > 1:
        gap = members[0].zonotopes[..., :1]
        across = np.linalg.solve(shape + _THINNEST**2 * np.eye(size), gap)
        parts += [normals - normals @ gap * across.mT / (gap.mT @ across + 1e-100) for normals in parts[2:]]
    directions = np.concatenate(parts, axis=1)
    return directions / (np.abs(directions).sum(axis=2, keepdims=True) + 1e-100)


def _frame(directions: Floats) -> Ints:
    """For each set, as many of its slabs of equal width as there are states, with a small volume between them."""
    rest, each, chosen = directions.copy(), np.arange(len(directions)), []
    for _ in range(directions.shape[2]):
        lengths = np.vecdot(rest, rest)
        chosen.append(lengths.argmax(axis=1))
        unit = (rest[each, chosen[-1]] / np.sqrt(lengths.max(axis=1))[:, None])[:, None]
        rest -= np.vecdot(rest, unit)[..., None] * unit
    return np.column_stack(chosen)


def _residual(target: Floats, left: Floats, faces: Floats, offsets: Floats) -> Floats:
    """A bound on (target − left @ faces) @ y for |y| ≤ 1, and on the rounding of left @ offsets."""
    sizes = np.vecdot(np.abs(left), (radius(faces) + np.abs(offsets))[:, None])
    return radius(target - left @ faces) * (1 + 2 * EPS) + (faces.shape[1] + 8) * EPS * sizes
