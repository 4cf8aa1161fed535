"""The poses in which a polygonal robot lies within a room and overlaps no obstacle."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.jit import kernel, run_threaded
from closedloop.rounding import EPS
from closedloop.sets import Region

type Outline = tuple[tuple[float, float], ...]
"""The vertices of a simple polygon."""

_ROUNDING = 1e-11
"""Of a margin, relative to the largest coordinate. Its few dozen operations each err by about 1e-16 of that."""


@dataclass(frozen=True)
class Robot(Region):
    """The body is turned about its origin by the heading, and then moved by (x, y). Touching a wall is allowed.

    No point of the body moves further, within a box of poses with half-widths h, than
    hypot(h_x, h_y) + 2ρ·sin(min(h_θ, π)/2), where ρ is the distance to its farthest vertex. A box is decided when the
    margin at its centre is larger than that.
    """

    body: Outline
    axes: tuple[int, int, int]
    """The states x, y and heading."""
    room: Outline
    """Empty for the whole plane."""
    obstacles: tuple[Outline, ...]

    @cached_property
    def _geometry(self) -> tuple[Floats, Floats, Ints]:
        """The body's sides, the walls, and where each outline's walls start. The room is the first."""
        outlines = [_sides(outline) for outline in (self.room, *self.obstacles)]
        return _sides(self.body), np.vstack(outlines), np.cumsum([0, *map(len, outlines)])

    @cached_property
    def radius(self) -> float:
        return max(math.hypot(*vertex) for vertex in self.body)

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        ends = np.broadcast_arrays(*(side[axis] for side in (boxes.low, boxes.high) for axis in self.axes))
        low, high = np.reshape(ends, (2, 3, -1))
        with np.errstate(all="ignore"):
            centre = 0.5 * low + 0.5 * high
            centre[2, np.isinf(low[2]) | np.isinf(high[2])] = 0.0  # any heading will do for all of them
            half = np.maximum(high - centre, centre - low) * (1 + 2 * EPS)
            motion = np.hypot(half[0], half[1]) + 2 * self.radius * np.sin(np.minimum(half[2], math.pi) / 2)
            size = np.abs(self._geometry[1]).max() + self.radius + np.abs(centre[:2]).sum(axis=0) + motion
            needed, margin = motion + _ROUNDING * size, self._margins(centre.T)
            return (margin < -needed).reshape(ends[0].shape), (margin > needed).reshape(ends[0].shape)

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        margin = self._margins(points[:, self.axes])
        return np.where(np.isnan(margin), undefined, margin)

    def _margins(self, poses: Floats) -> Floats:
        body, walls, starts = self._geometry
        out, arguments = (
            np.empty(len(poses)),
            (np.require(poses, np.float64, ["C", "W"]), body, walls, starts, self.radius),
        )
        run_threaded(_fill_margins, len(poses), *arguments, out, item_ns=8.0 * len(body) * len(walls))
        return out


def _sides(outline: Outline) -> Floats:
    starts = np.reshape(outline, (-1, 2)).astype(np.float64)
    sides = np.hstack([starts, np.roll(starts, -1, axis=0)])
    return sides[(sides[:, :2] != sides[:, 2:]).any(axis=1)]


@kernel
def _squared_distance(x: float, y: float, sides: Floats, index: int) -> float:
    ax, ay = sides[index, 0], sides[index, 1]
    dx, dy = sides[index, 2] - ax, sides[index, 3] - ay
    share = min(max(((x - ax) * dx + (y - ay) * dy) / (dx * dx + dy * dy), 0.0), 1.0)
    return (x - ax - share * dx) ** 2 + (y - ay - share * dy) ** 2


@kernel
def _depth(x: float, y: float, sides: Floats, start: int, stop: int) -> float:
    """The distance from a point to an outline: positive inside. Rounding can flip the sign only next to a side."""
    nearest, inside = math.inf, False
    for index in range(start, stop):
        ax, ay, bx, by = sides[index, 0], sides[index, 1], sides[index, 2], sides[index, 3]
        nearest = min(nearest, _squared_distance(x, y, sides, index))
        if (ay > y) != (by > y) and x < ax + (y - ay) / (by - ay) * (bx - ax):
            inside = not inside
    return math.sqrt(nearest) if inside else -math.sqrt(nearest)


@kernel
def _crossing(body: Floats, side: int, walls: Floats, wall: int) -> float:
    """If the two cross, how far one must move to part them: the least distance from an end to the other. Else −inf."""
    ax, ay, bx, by = body[side, 0], body[side, 1], body[side, 2], body[side, 3]
    cx, cy, dx, dy = walls[wall, 0], walls[wall, 1], walls[wall, 2], walls[wall, 3]
    # Both ends are measured from one line. The crossing point is then placed along it, which unlike a second test of
    # sides stays right when the two are nearly in line.
    before = (dx - cx) * (ay - cy) - (dy - cy) * (ax - cx)
    after = (dx - cx) * (by - cy) - (dy - cy) * (bx - cx)
    if (before > 0.0) == (after > 0.0):
        return -math.inf
    share = before / (before - after)
    along = (ax + share * (bx - ax) - cx) * (dx - cx) + (ay + share * (by - ay) - cy) * (dy - cy)
    if not 0.0 <= along <= (dx - cx) ** 2 + (dy - cy) ** 2:
        return -math.inf
    ours = min(_squared_distance(ax, ay, walls, wall), _squared_distance(bx, by, walls, wall))
    return math.sqrt(min(ours, _squared_distance(cx, cy, body, side), _squared_distance(dx, dy, body, side)))


@kernel
def _fill_margins(
    start: int, stop: int, poses: Floats, shape: Floats, walls: Floats, starts: Ints, radius: float, out: Floats
) -> None:
    """Minus the clearance of a free pose. For one that collides, a distance that the body must move to be free.

    It is the largest of: the depth of a vertex of the body in an obstacle or beyond the room, that of a wall's vertex
    in the body, and that of a crossing. Polygons that do not overlap are nearest at a vertex.
    """
    body = np.empty_like(shape)
    for item in range(start, stop):
        x, y, cos, sin = poses[item, 0], poses[item, 1], math.cos(poses[item, 2]), math.sin(poses[item, 2])
        if not abs(x) + abs(y) + abs(cos) < 1e100:
            out[item] = math.nan
            continue
        for side in range(len(body)):
            for end in (0, 2):
                body[side, end] = x + cos * shape[side, end] - sin * shape[side, end + 1]
                body[side, end + 1] = y + sin * shape[side, end] + cos * shape[side, end + 1]
        margin = -math.inf
        for outline in range(len(starts) - 1):
            first, last, sign = starts[outline], starts[outline + 1], 1.0 if outline else -1.0
            if first == last or sign * _depth(x, y, walls, first, last) + radius < min(margin, 0.0):
                continue  # too far away to matter
            for side in range(len(body)):
                margin = max(margin, sign * _depth(body[side, 0], body[side, 1], walls, first, last))
            for wall in range(first, last):
                if radius - math.sqrt(_squared_distance(x, y, walls, wall)) < min(margin, 0.0):
                    continue
                margin = max(margin, _depth(walls[wall, 0], walls[wall, 1], body, 0, len(body)))
                for side in range(len(body)):
                    margin = max(margin, _crossing(body, side, walls, wall))
        out[item] = margin
