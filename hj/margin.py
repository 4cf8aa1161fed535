"""A scenario's sets as functions on the nodes."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import product

import numpy as np

from closedloop.arrays import Floats
from closedloop.initial import START
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union
from hj.layout import Layout
from hj.nodes import Nodes


class Margin:
    """A set's margin, which is at most 0 inside. It broadcasts to the grid, and is finite.

    On a periodic axis a box's interval is an arc. Other sets are cut at the seam, unless they are `bounded`.
    """

    def __init__(
        self, region: Region, undefined: float, layout: Layout, check: Callable[[], None], bounded: bool = False
    ) -> None:
        self._nodes, self._dtype, self._check = layout.nodes, layout.dtype, check
        self._region, self._undefined, self._bounded = _with_arcs(region, layout.nodes), undefined, bounded
        parts = list(self._region.walk())
        self._windows = [part for part in parts if isinstance(part, Timed)]
        self._moves = any(part.uses_time for part in parts if not isinstance(part, Timed))
        self._axes = set().union(*(axes_of(part, len(self._nodes.shape)) for part in parts))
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
        shifts = _turns(self._nodes, self._axes)[1:]

        def margin(points: Floats) -> Floats:
            nearest = self._region.margin(points, time, self._undefined)
            for shift in shifts:  # the set may be nearer by way of the seam
                other = self._region.margin(points + shift, time, self._undefined)
                nearest = np.where(self._bounded | (other > 0), np.minimum(nearest, other), nearest)
            return nearest[:, None]

        return self._nodes.tabulate(margin, self._axes, self._dtype, self._check)[0]

    @cached_property
    def _far(self) -> float:
        """Stands for infinity, where the set is absent or undefined: beyond its other values and the domain's size."""
        samples = map(self._sample, {START, *(window.start for window in self._windows)})
        sizes = [float(np.abs(values[np.isfinite(values)]).max(initial=0)) for values in samples]
        largest = max(*sizes, math.dist(self._nodes.domain.low, self._nodes.domain.high))
        return min(largest, float(np.finfo(self._dtype).max))


def axes_of(part: Region, size: int) -> set[int]:
    """The states that the part itself, rather than a member, looks at."""
    if isinstance(part, Box):
        return set(np.flatnonzero(np.isfinite(part.low) | np.isfinite(part.high)).tolist())
    if isinstance(part, Inequality):
        return set(part.graph.used_inputs)
    return set() if isinstance(part, Union | Intersection | Timed) else set(getattr(part, "axes", range(size)))


def _turns(nodes: Nodes, axes: set[int]) -> list[Floats]:
    """The shifts by at most one period along the periodic ones among `axes`. The first is none."""
    periods = enumerate(np.subtract(nodes.domain.high, nodes.domain.low) * nodes.periodic)
    each = ((0.0, -period, period) if period and axis in axes else (0.0,) for axis, period in periods)
    return [np.array(shift) for shift in product(*each)]


def _with_arcs(region: Region, nodes: Nodes) -> Region:
    if not any(nodes.periodic):
        return region
    if isinstance(region, Union | Intersection):
        return replace(region, members=tuple(_with_arcs(member, nodes) for member in region.members))
    if isinstance(region, Timed):
        return replace(region, region=_with_arcs(region.region, nodes))
    if not isinstance(region, Box):
        return region
    widths = np.subtract(region.high, region.low)
    arcs = np.isfinite(widths) & nodes.periodic
    whole = arcs & (widths >= np.subtract(nodes.domain.high, nodes.domain.low))
    low, high = np.where(whole, -np.inf, region.low), np.where(whole, np.inf, region.high)
    shifts = _turns(nodes, set(np.flatnonzero(arcs & ~whole).tolist()))
    return Union(tuple(Box(tuple(low + shift), tuple(high + shift)) for shift in shifts))
