"""The walls of a plane set, for rays to meet."""

import math
from itertools import pairwise

import shapely
from shapely.geometry.polygon import orient

from closedloop.errors import ScenarioError
from closedloop.polygon import Polygon
from closedloop.ray import Wall
from closedloop.sets import Box, Intersection, Region, Union

MAX_WALLS = 400
NOT_PLANE = "`ray` needs a polygon, a box on two states, or a list of those on the same two states."


def walls_of(region: Region) -> tuple[tuple[int, ...], list[Wall]]:
    """The set's two states, and its boundary, holes included, with the set on the left of each wall."""
    axes: set[tuple[int, ...]] = set()
    parts = shapely.get_parts(_shape(region, axes))
    if len(axes) != 1 or not len(parts) or not all(part.area for part in parts):
        raise ScenarioError(f"{NOT_PLANE} It must have some area.")
    rings = [ring for part in map(orient, parts) for ring in (part.exterior, *part.interiors)]
    walls = [(start, end) for ring in rings for start, end in pairwise(ring.coords) if start != end]
    if len(walls) > MAX_WALLS:
        raise ScenarioError(f"`ray` takes a set of up to {MAX_WALLS} walls, and this has {len(walls)}. Simplify it.")
    return axes.pop(), walls


def _shape(region: Region, axes: set[tuple[int, ...]]) -> shapely.Geometry:
    if isinstance(region, Polygon):
        axes.add(region.axes)
        return shapely.Polygon(region.vertices)
    if isinstance(region, Box):
        ends = enumerate(zip(region.low, region.high, strict=True))
        bounded = tuple(axis for axis, pair in ends if any(map(math.isfinite, pair)))
        corners = [corner[axis] for corner in (region.low, region.high) for axis in bounded]
        if len(bounded) == 2 and all(map(math.isfinite, corners)):
            axes.add(bounded)
            return shapely.box(*corners)
    elif isinstance(region, Intersection):
        return shapely.intersection_all([_shape(member, axes) for member in region.members])
    elif isinstance(region, Union):
        members = [_shape(member, axes) for member in region.members]
        union = shapely.union_all(members)
        others = (shapely.union_all(members[:place] + members[place + 1 :]) for place in range(len(members)))
        if any(rest.covers(member) for rest, member in zip(others, members, strict=True)):
            raise ScenarioError(
                "a member of the list lies inside the others, where `ray` would not see it. "
                "For a room with obstacles, write `min(ray(room, ...), ray(obstacles, ...))`."
            )
        return union
    raise ScenarioError(NOT_PLANE)
