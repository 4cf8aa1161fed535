"""The set form `{robot: [[x, y], ...], axes: [x, y, heading], room: SET, obstacles: SET}`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from closedloop.errors import ScenarioError, suggest
from closedloop.polygon import Polygon
from closedloop.robot import Outline, Robot
from closedloop.sets import Box, Region, Union
from verifier.read.document import Key
from verifier.read.states import States

_KEYS = ("robot", "axes", "room", "obstacles")
_MOST_VERTICES, _FARTHEST, _SHORTEST = 10_000, 1e50, 1e-50


def read_robot(entry: dict[str, Any], key: Key, all_states: States, read: Callable[[Any, Key], Region]) -> Robot:
    """`read` reads the sets within it."""
    states = all_states.names
    for name in entry.keys() - _KEYS:
        raise ScenarioError(f"`{name}` does not belong in a robot's set. {suggest(name, _KEYS)}")
    names = entry.get("axes", list(states))
    if not isinstance(names, list) or len(names) != 3 or len({name for name in names if name in states}) != 3:
        raise ScenarioError(
            "a robot's `axes` names three different states: its position and heading, as [x, y, theta]."
        )
    if not entry.keys() & {"room", "obstacles"}:
        raise ScenarioError("a robot's set needs a `room`, `obstacles` or both. Add one.")
    if not isinstance(entry["robot"], list):
        raise ScenarioError("`robot` is a list of vertices about the pivot, such as [[1, 0], [-1, 1], [-1, -1]].")
    x, y, heading = map(states.index, names)
    for axis, circle in all_states.periodic.items():
        if axis in (x, y) or (axis == heading and circle.period != 2 * math.pi):
            raise ScenarioError("of a robot's `axes` only the heading can be periodic, with a period of 2*pi.")
    (body,) = _outlines(read({"polygon": entry["robot"], "axes": names[:2]}, (*key, "robot")), (x, y))
    rooms, obstacles = (
        tuple(_outlines(read(entry[name], (*key, name)), (x, y))) if name in entry else () for name in _KEYS[2:]
    )
    if len(rooms) > 1:
        raise ScenarioError("a robot's `room` is one polygon or box. Write it as a single `polygon`.")
    outlines = (body, *rooms, *obstacles)
    sides = [math.dist(vertex, outline[index - 1]) for outline in outlines for index, vertex in enumerate(outline)]
    if len(sides) > _MOST_VERTICES:
        raise ScenarioError(f"a robot's set takes up to {_MOST_VERTICES:,} vertices. Simplify its polygons.")
    if not all(_SHORTEST < side < _FARTHEST for side in sides if side):
        raise ScenarioError(f"a robot's set takes sides from {_SHORTEST:g} to {_FARTHEST:g} long. Change the units.")
    return Robot(body, (x, y, heading), rooms[0] if rooms else (), obstacles)


def _outlines(region: Region, axes: tuple[int, int]) -> Iterator[Outline]:
    if isinstance(region, Union):
        for member in region.members:
            yield from _outlines(member, axes)
    elif isinstance(region, Polygon) and set(region.axes) == set(axes):
        yield region.vertices if region.axes == axes else tuple((x, y) for y, x in region.vertices)
    elif isinstance(region, Box) and _is_rectangle(region, axes):
        (left, bottom), (right, top) = ([corner[axis] for axis in axes] for corner in (region.low, region.high))
        yield (left, bottom), (right, bottom), (right, top), (left, top)
    else:
        raise ScenarioError(
            "a robot's `room` and `obstacles` are polygons, or boxes with some area, on its two position states alone."
        )


def _is_rectangle(box: Box, axes: tuple[int, int]) -> bool:
    ends = enumerate(zip(box.low, box.high, strict=True))
    return all(0 < high - low < math.inf if axis in axes else -low == high == math.inf for axis, (low, high) in ends)
