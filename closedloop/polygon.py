"""A simple polygon, convex or not, on two of the states."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import shapely

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError
from closedloop.rounding import EPS, UNDERFLOW
from closedloop.sets import Region

type Point = tuple[float, float]


@dataclass(frozen=True)
class Polygon(Region):
    vertices: tuple[Point, ...]
    axes: tuple[int, int]

    def __post_init__(self) -> None:
        if len(set(self.vertices)) < 3:
            raise ScenarioError("a polygon needs three or more different vertices.")
        if np.abs(self.vertices).max() > 1e100:
            raise ScenarioError("a polygon's vertices must lie within ±1e100. Rescale the states.")
        if not (shape := shapely.Polygon(self.vertices)).is_valid:
            reason = shapely.is_valid_reason(shape)
            raise ScenarioError(f"the polygon is not simple ({reason}). List its vertices in order round it.")

    def _sides(self) -> Iterator[tuple[Point, Point]]:
        ends = zip(self.vertices, (*self.vertices[1:], self.vertices[0]), strict=True)
        return ((start, end) for start, end in ends if start != end)

    def half_planes(self, covering: bool) -> tuple[Floats, Floats]:
        """normals @ p ≤ offsets: a superset if `covering`. Otherwise a subset, or none if it is not convex."""
        shape = shapely.Polygon(self.vertices)
        if not covering and not shape.equals(shape.convex_hull):
            return np.empty((0, 2)), np.empty(0)
        corners = shapely.get_coordinates(shape.convex_hull.normalize())  # clockwise, and closed
        normals = np.diff(corners, axis=0)[:, ::-1] * [-1, 1]
        heights = np.stack([(normals * ends).sum(axis=1) for ends in (corners[:-1], corners[1:])])
        rounding = 16 * EPS * np.abs(normals).sum(axis=1) * np.abs(corners).max()
        return normals, heights.max(axis=0) + rounding if covering else heights.min(axis=0) - rounding

    def _covers(self, x: Floats, y: Floats) -> Bools:
        return shapely.intersects_xy(shapely.Polygon(self.vertices), x, y)

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        """A box whose interior meets no side lies where its centre does, but for the faces that it touches."""
        # Cutting far ends off changes no answer, and keeps the arithmetic finite.
        far = 2 * np.abs(self.vertices).max()
        x0, y0, x1, y1 = (np.clip(ends[axis], -far, far) for ends in (boxes.low, boxes.high) for axis in self.axes)
        open_x, open_y = (boxes.is_open[axis] for axis in self.axes)
        x, y = 0.5 * (x0 + x1), 0.5 * (y0 + y1)
        wide_x, wide_y = (x0 < x) & (x < x1), (y0 < y) & (y < y1)
        uncut = untouched = np.ones(1, bool)
        for (ax, ay), (bx, by) in self._sides():
            across, along = (by - ay) * (x - ax), (bx - ax) * (y - ay)
            reach = abs(by - ay) * 0.5 * (x1 - x0) + abs(bx - ax) * 0.5 * (y1 - y0)
            rounding = 16 * EPS * far * (abs(by - ay) + abs(bx - ax)) + UNDERFLOW
            gap_x = np.maximum(min(ax, bx) - x1, x0 - max(ax, bx))
            gap_y = np.maximum(min(ay, by) - y1, y0 - max(ay, by))
            apart = (np.abs(across - along) > reach + rounding) | (gap_x > 0) | (gap_y > 0)
            beside_x, beside_y = (gap_x == 0) & wide_x, (gap_y == 0) & wide_y
            uncut = uncut & (apart | beside_x | beside_y)
            untouched = untouched & (apart | (beside_x & open_x) | (beside_y & open_y))
        covered = self._covers(x, y)
        point = (x0 == x1) & (y0 == y1)
        return covered & (uncut | point), ~covered & (untouched | point)

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        x, y = (points[:, axis] for axis in self.axes)
        distance = np.full(len(points), np.inf)
        for (ax, ay), (bx, by) in self._sides():
            dx, dy = bx - ax, by - ay
            share = np.clip(((x - ax) * dx + (y - ay) * dy) / (dx * dx + dy * dy), 0, 1)
            distance = np.minimum(distance, np.hypot(x - ax - share * dx, y - ay - share * dy))
        return np.where(self._covers(x, y), -distance, distance + UNDERFLOW)
