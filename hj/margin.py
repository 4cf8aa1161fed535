"""A scenario's sets as functions on the nodes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import product

import numpy as np

from closedloop.arrays import Floats
from closedloop.graph import Graph, Node
from closedloop.initial import START
from closedloop.operations import Op
from closedloop.periodic import Circle, Repeated
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union
from hj.layout import Layout


class Margin:
    """A set's margin, which is at most 0 inside. It broadcasts to the grid, and is finite."""

    def __init__(self, region: Region, undefined: float, layout: Layout, check: Callable[[], None]) -> None:
        self._nodes, self._dtype, self._check = layout.nodes, layout.dtype, check
        self._region, self._undefined = _unwrapped(region), undefined
        parts = list(self._region.walk())
        self._windows = [part for part in parts if isinstance(part, Timed)]
        self._moves = any(part.uses_time for part in parts if not isinstance(part, Timed))
        self._axes = set().union(*(_axes_of(part, len(self._nodes.shape)) for part in parts))
        self._held: tuple[object, np.ndarray] | None = None

    def at(self, time: Fraction) -> np.ndarray:
        """The same array comes back for as long as the set stays the same."""
        state = time if self._moves else [window.start <= time <= window.end for window in self._windows]
        if self._held is None or self._held[0] != state:
            values = self._sample(time)
            if not np.isfinite(values).all():
                np.nan_to_num(values, copy=False, posinf=self._far, neginf=-self._far)
            self._held = state, values
        return self._held[1]

    def _sample(self, time: Fraction) -> np.ndarray:
        circles = {axis: circle for axis, circle in self._nodes.circles.items() if axis in self._axes}
        shifts = _turns(circles, len(self._nodes.shape))[1:]

        def margin(points: Floats) -> Floats:
            points = points.copy()
            for axis, circle in circles.items():
                points[:, axis] = circle.wrap(points[:, axis])
            nearest = self._region.margin(points, time, self._undefined)
            for shift in shifts:  # an inequality's set may be nearer by way of the seam
                other = self._region.margin(points + shift, time, self._undefined)
                nearest = np.where(other > 0, np.minimum(nearest, other), nearest)
            return nearest[:, None]

        return self._nodes.tabulate(margin, self._axes, self._dtype, self._check)[0]

    @cached_property
    def _far(self) -> float:
        """Stands for infinity, where the set is absent or undefined: beyond its other values and the domain's size."""
        samples = map(self._sample, {START, *(window.start for window in self._windows)})
        sizes = [float(np.abs(values[np.isfinite(values)]).max(initial=0)) for values in samples]
        largest = max(*sizes, math.dist(self._nodes.domain.low, self._nodes.domain.high))
        return min(largest, float(np.finfo(self._dtype).max))


def _axes_of(part: Region, size: int) -> set[int]:
    """The states that the part itself, rather than a member, looks at."""
    if isinstance(part, Box):
        return set(np.flatnonzero(np.isfinite(part.low) | np.isfinite(part.high)).tolist())
    if isinstance(part, Inequality):
        return set(part.graph.used_inputs)
    return (
        set() if isinstance(part, Union | Intersection | Timed | Repeated) else set(getattr(part, "axes", range(size)))
    )


def _turns(circles: Mapping[int, Circle], size: int) -> list[Floats]:
    """The shifts by at most one period along each circle. The first is none."""
    each = ((0.0, -circles[axis].period, circles[axis].period) if axis in circles else (0.0,) for axis in range(size))
    return [np.array(shift) for shift in product(*each)]


def _unwrapped(region: Region) -> Region:
    """The same set on the circles, whose inequalities go on smoothly beyond the seams."""
    if isinstance(region, Union | Intersection):
        return replace(region, members=tuple(map(_unwrapped, region.members)))
    if isinstance(region, Timed):
        return replace(region, region=_unwrapped(region.region))
    if isinstance(region, Inequality) and region.graph.wraps:
        none = Node(Op.CONSTANT, 1, offset=np.zeros(1))
        return Inequality(Graph(tuple(none if node.op == Op.TURNS else node for node in region.graph.nodes)))
    return region
