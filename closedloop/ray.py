"""A LiDAR reading, made of the graph's ordinary operations, so that every interpreter takes it.

A ray that meets the wall from a to b reads cross(b − a, p − a) / cross(e, b − a), which is affine in the position p.
For a fixed direction e, the lines through the vertices cut the plane into strips, and in each strip the walls come
in one order. The reading is then a tree of `where`, whose conditions are exact lines through the vertices.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from closedloop.graph import Builder
from closedloop.operations import Op

type Point = tuple[float, float]
type Wall = tuple[Point, Point]
"""From one vertex to the next, with the set on its left."""

_COMPASS = ((1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1))
_IN_LINE = 1e-12
"""Vertices this near to one line, relative to the coordinates, are on it. Decimals rarely line up in binary."""


@dataclass(frozen=True)
class Ray:
    """From the point at the nodes `x` and `y`. A ray that meets no wall reads infinity."""

    builder: Builder
    walls: Sequence[Wall]
    x: int
    y: int

    def fixed(self, angle: float) -> int:
        eighths = round(4 * angle / math.pi)
        is_compass = abs(angle - eighths * math.pi / 4) <= 4 * math.ulp(angle)
        ex, ey = direction = _COMPASS[eighths % 8] if is_compass else (math.cos(angle), math.sin(angle))

        def distance(wall: Wall) -> int:
            scale = math.hypot(ex, ey) / _facing(direction, wall)
            return self._do(Op.MULTIPLY, self._side(wall), self._number(scale))

        return self._first_wall(direction, distance, self._number(math.inf))

    def turning(self, angle: int) -> int:
        """The nearest of the walls that the ray crosses, for an angle that is a node."""
        do, zero, miss = self._do, self._number(0.0), self._number(math.inf)
        cos, sin = do(Op.COS, angle), do(Op.SIN, angle)

        def seen(vertex: Point) -> tuple[int, int]:
            """How far a vertex lies to the left of the ray, and along it."""
            dx, dy = do(Op.SUBTRACT, self._number(vertex[0]), self.x), do(Op.SUBTRACT, self._number(vertex[1]), self.y)
            left = do(Op.SUBTRACT, do(Op.MULTIPLY, cos, dy), do(Op.MULTIPLY, sin, dx))
            return left, do(Op.ADD, do(Op.MULTIPLY, cos, dx), do(Op.MULTIPLY, sin, dy))

        def crossing(right: Point, left: Point, is_ahead: int) -> int:
            (before, near), (after, far) = seen(right), seen(left)
            width = do(Op.MAX, do(Op.SUBTRACT, after, before), self._number(1e-100))
            share = do(Op.MIN, do(Op.MAX, do(Op.DIVIDE, do(Op.NEGATE, before), width), zero), self._number(1.0))
            reading = do(Op.MAX, do(Op.ADD, near, do(Op.MULTIPLY, share, do(Op.SUBTRACT, far, near))), zero)
            for test in (do(Op.AT_MOST, before, zero), do(Op.LESS, zero, after), is_ahead):
                reading = do(Op.WHERE, reading, miss, test)
            return reading

        exits = [crossing(a, b, self._is_ahead((a, b), True)) for a, b in self.walls]
        entries = [crossing(b, a, self._is_ahead((a, b), False)) for a, b in self.walls]
        # From inside, some wall is always met. Saying so keeps an enclosure finite where it cannot tell which.
        xs, ys = zip(*(start for start, _ in self.walls), strict=True)
        longest = self._number(1.001 * math.hypot(max(xs) - min(xs), max(ys) - min(ys)))
        limit = self._first_wall((1, 0), lambda wall: longest if _facing((1, 0), wall) > 0 else miss, miss)
        return reduce(lambda first, second: do(Op.MIN, first, second), exits + entries, limit)

    def _first_wall(self, direction: Point, value: Callable[[Wall], int], miss: int) -> int:
        """The `value` of the first wall that the ray meets."""
        ex, ey = direction

        def across(point: Point) -> float:
            return ex * point[1] - ey * point[0]

        vertices = sorted({start for start, _ in self.walls}, key=lambda vertex: (across(vertex), vertex))
        borders = vertices[:1]
        for vertex in vertices:
            slack = _IN_LINE * max(abs(ex * y) + abs(ey * x) for x, y in (vertex, borders[-1]))
            if across(vertex) - across(borders[-1]) > 2 * slack:
                borders.append(vertex)

        def strip(index: int) -> int:
            middle, met = 0.5 * (across(borders[index]) + across(borders[index + 1])), []
            for a, b in self.walls:
                if min(across(a), across(b)) < middle <= max(across(a), across(b)):
                    share = (middle - across(a)) / (across(b) - across(a))
                    met.append((ex * (a[0] + share * (b[0] - a[0])) + ey * (a[1] + share * (b[1] - a[1])), (a, b)))
            result = miss
            for _, wall in sorted(met, reverse=True):
                result = self._where(self._is_ahead(wall, _facing(direction, wall) > 0), value(wall), result)
            return result

        def is_before(index: int, test: Op = Op.LESS) -> int:
            run = [self._number(end) if end else None for end in direction]
            return self._do(test, self._cross(run, borders[index]), self._number(0.0))

        def strips(first: int, last: int) -> int:
            if last - first < 2:
                return strip(first) if last > first else miss
            middle = (first + last) // 2
            return self._where(is_before(middle), strips(first, middle), strips(middle, last))

        last = len(borders) - 1
        return self._where(is_before(0), miss, self._where(is_before(last, Op.AT_MOST), strips(0, last), miss))

    def _is_ahead(self, wall: Wall, is_exit: bool) -> int:
        """The set is closed, so a ray that starts on a wall looks from inside."""
        side, zero = self._side(wall), self._number(0.0)
        return self._do(Op.AT_MOST, zero, side) if is_exit else self._do(Op.LESS, side, zero)

    def _side(self, wall: Wall) -> int:
        """Positive on the wall's left. The graph subtracts the ends itself, which keeps the line exact."""
        ends = zip(*wall, strict=True)
        run = [self._do(Op.SUBTRACT, self._number(b), self._number(a)) if a != b else None for a, b in ends]
        return self._cross(run, wall[0])

    def _cross(self, run: list[int | None], origin: Point) -> int:
        """cross(run, p − origin), where None is a component of 0."""
        offsets = (
            self._do(Op.SUBTRACT, node, self._number(at)) for node, at in zip((self.x, self.y), origin, strict=True)
        )
        plus, minus = (
            self._number(0.0) if part is None else self._do(Op.MULTIPLY, part, offset)
            for part, offset in zip(run, reversed(list(offsets)), strict=True)
        )
        return self._do(Op.SUBTRACT, plus, minus)

    def _where(self, condition: int, if_true: int, if_false: int) -> int:
        return if_true if if_true == if_false else self._do(Op.WHERE, if_true, if_false, condition)

    def _number(self, value: float) -> int:
        return self.builder.constant(value)

    def _do(self, op: Op, *arguments: int) -> int:
        return self.builder.apply(op, *arguments)


def _facing(direction: Point, wall: Wall) -> float:
    """Positive if a ray leaves the set through the wall."""
    (ax, ay), (bx, by) = wall
    return direction[0] * (by - ay) - direction[1] * (bx - ax)
