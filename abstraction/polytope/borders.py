"""The property's sets as the partition sees them: where to cut a cell, and on which side it lies."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from abstraction.polytope.convex import Convex, Plane, axis_plane, height, moved, plane_of, whole
from abstraction.polytope.linear import in_states
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.periodic import Repeated
from closedloop.polygon import Point, Polygon
from closedloop.scenario import Loop, Scenario
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union
from closedloop.specification import Fates, Property

INSIDE, UNDECIDED, OUTSIDE = 1, 0, -1

type IsDense = Callable[[Plane], bool]
"""Whether the noise has a density across a plane, so that no step lands on it."""

type Examine = Callable[[Convex], Plane | int]
"""A plane to cut along, or else the side. A cell that a run can enter the set from only by landing on a plane with
a density is outside."""


def borders_of(scenario: Scenario, is_dense: IsDense) -> dict[Region, Examine | None]:
    """The simple sets that do not move. A curved one has nothing to cut along."""
    parts = list(scenario.property.parts())
    originals = {part.region for part in parts if isinstance(part, Repeated)}
    return {
        part: _examiner(part, scenario.loop, is_dense)
        for part in parts
        if isinstance(part, Polygon | Box | Inequality | Repeated) and not part.uses_time and part not in originals
    }


def _examiner(part: Region, loop: Loop, is_dense: IsDense) -> Examine | None:
    size = len(loop.states)
    if isinstance(part, Repeated) and (examine := _examiner(part.region, loop, is_dense)):
        return _Copies(part, examine)
    if isinstance(part, Polygon) and loop.discrete.keys().isdisjoint(part.axes):
        return _Walls(part, size, is_dense)
    if isinstance(part, Box):  # a cell has one value on a discrete axis, so its box has been judged there exactly
        ends = ((axis, at, sign) for sign, side in ((-1, part.low), (1, part.high)) for axis, at in enumerate(side))
        faces = (end for end in ends if math.isfinite(end[1]) and end[0] not in loop.discrete)
        return _HalfSpaces([axis_plane(size, *face) for face in faces], is_dense)
    if isinstance(part, Inequality) and (function := in_states(part.graph, loop)[-1][0]) and function.terms:
        return _HalfSpaces([plane_of(function, size)], is_dense)
    return None


@dataclass(frozen=True)
class _Copies:
    """The cell is moved by whole periods to the set, exactly, and the plane is moved back."""

    repeated: Repeated
    examine: Examine

    def __call__(self, cell: Convex) -> Plane | int:
        axis, circle = self.repeated.axis, self.repeated.circle
        nearest = round((self.repeated.middle - 0.5 * (circle.low + circle.high)) / circle.period)
        sides, planes = [OUTSIDE], []
        for distance in (Fraction(circle.period) * (nearest + turns) for turns in (-1, 0, 1)):
            if isinstance(found := self.examine(cell.moved(axis, distance)), int):
                sides.append(found)
            else:
                planes.append(moved(found, axis, -distance))
        return planes[0] if planes and INSIDE not in sides else max(sides)


@dataclass(frozen=True)
class _HalfSpaces:
    planes: list[Plane]
    is_dense: IsDense

    def __call__(self, cell: Convex) -> Plane | int:
        cuts = []
        for plane in self.planes:
            least, most = cell.extent(plane)
            if least >= 0:
                return OUTSIDE if least or self.is_dense(plane) else UNDECIDED
            if most > 0:
                cuts.append(plane)
                cell = cell.cut(plane)[0]
        return cuts[0] if cuts else INSIDE


class _Walls:
    def __init__(self, polygon: Polygon, size: int, is_dense: IsDense) -> None:
        self._axes, self._is_dense = list(polygon.axes), is_dense
        corners = polygon.vertices
        walls = [(a, b) for a, b in zip(corners, (*corners[1:], corners[0]), strict=True) if a != b]
        self._walls = [(a, b) if a[1] <= b[1] else (b, a) for a, b in walls]
        self._low, self._high = np.min(self._walls, axis=1), np.max(self._walls, axis=1)

        def through(point: Point, normal: tuple[Fraction, Fraction]) -> Plane:
            slopes = dict(zip(polygon.axes, normal, strict=True))
            offset = -normal[0] * Fraction(point[0]) - normal[1] * Fraction(point[1])
            return whole([*(slopes.get(axis, 0) for axis in range(size)), offset])

        self._planes = []
        for a, b in self._walls:
            dx, dy = Fraction(b[0]) - Fraction(a[0]), Fraction(b[1]) - Fraction(a[1])
            ends = _HalfSpaces([through(a, (-dx, -dy)), through(b, (dx, dy))], is_dense)
            self._planes.append((through(a, (dy, -dx)), ends.planes))

    def __call__(self, cell: Convex) -> Plane | int:
        low, high = (corner[self._axes] for corner in cell.bounds)
        touches = False
        for index in np.flatnonzero(np.all((self._low <= high) & (self._high >= low), axis=1)):
            line, ends = self._planes[index]
            least, most = cell.extent(line)
            if least < 0 < most and _crosses(cell, line, ends):
                return line
            touches |= least <= 0 <= most and not self._is_dense(line)
        # No wall passes through the cell, so it lies where its centre does: count the walls to the right of that.
        y = Fraction(cell.centre[self._axes[1]], cell.centre[-1])
        walls = zip(self._walls, self._planes, strict=True)
        if sum(a[1] <= y < b[1] and height(line, cell.centre) < 0 for (a, b), (line, _) in walls) % 2:
            return INSIDE
        return UNDECIDED if touches else OUTSIDE


def _crosses(cell: Convex, line: Plane, ends: list[Plane]) -> bool:
    for end in ends:
        least, most = cell.extent(end)
        if least >= 0:
            return False
        if most > 0:
            cell = cell.cut(end)[0]
    least, most = cell.extent(line)
    return least < 0 < most


@dataclass(frozen=True, eq=False)
class _Known(Region):
    """A simple set, of which the cells' sides are known already."""

    region: Region
    sides: np.ndarray

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        return self.sides == INSIDE, self.sides == OUTSIDE

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        return self.region.margin(points, time, undefined)


def fates_of(question: Property, sides: Mapping[Region, np.ndarray], boxes: Boxes, time: int) -> Fates:
    """The fates of cells with these sides and bounding boxes."""

    def known(region: Region) -> Region:
        if isinstance(region, Union | Intersection):
            return replace(region, members=tuple(map(known, region.members)))
        if isinstance(region, Timed):
            return replace(region, region=known(region.region))
        return _Known(region, sides[region]) if region in sides else region

    reach = question.reach and known(question.reach)
    exact = replace(question, avoid=known(question.avoid), stay=known(question.stay), reach=reach)
    return Fates(*(np.broadcast_to(fate, boxes.shape) for fate in exact.fates(boxes, Fraction(time))))
