"""Closed sets of states, which may change with time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError
from closedloop.evaluate import evaluate
from closedloop.graph import Graph


class Region(ABC):
    @abstractmethod
    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        """Which boxes are proved to lie inside, and which outside. Both broadcast to `boxes.shape`."""

    @abstractmethod
    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        """For (n, states) points, a rough signed distance: at most 0 inside. `undefined` stands for NaN."""

    def walk(self) -> Iterator[Region]:
        """The set and all that it is made of."""
        yield self

    @property
    def uses_time(self) -> bool:
        """Whether this part itself, rather than a member, changes with time."""
        return False


@dataclass(frozen=True)
class Box(Region):
    """Infinite ends leave an axis free."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @staticmethod
    def on(size: int, sides: Mapping[int, tuple[float, float]]) -> Box:
        """With an interval on some of `size` axes."""
        low, high = zip(*(sides.get(axis, (-np.inf, np.inf)) for axis in range(size)), strict=True)
        return Box(low, high)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def _bounded_axes(self) -> Iterator[tuple[int, float, float]]:
        ends = enumerate(zip(self.low, self.high, strict=True))
        return ((axis, low, high) for axis, (low, high) in ends if low > -np.inf or high < np.inf)

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        inside, outside = np.ones(1, bool), np.zeros(1, bool)
        for axis, low, high in self._bounded_axes():
            start, end = boxes.low[axis], boxes.high[axis]
            touches = boxes.is_open[axis] & ((end == low) | (start == high))
            inside = inside & ((start >= low) & (end <= high))
            outside = outside | ((end < low) | (start > high) | touches)
        return inside, outside

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        margin = np.full(len(points), -np.inf)
        for axis, low, high in self._bounded_axes():
            margin = np.maximum(margin, np.maximum(low - points[:, axis], points[:, axis] - high))
        return margin


@dataclass(frozen=True)
class Inequality(Region):
    """Where `graph` is at most 0. Its inputs are the states and the time."""

    graph: Graph

    @property
    def uses_time(self) -> bool:
        return self.graph.inputs - 1 in self.graph.used_inputs

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        lower, upper = boxes.bound(self.graph, time)
        return upper <= 0, lower > 0

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        margin = evaluate(self.graph, np.column_stack([points, np.full(len(points), float(time))]))[:, 0]
        return np.where(np.isnan(margin), undefined, margin)


@dataclass(frozen=True)
class _Combination(Region, ABC):
    members: tuple[Region, ...]

    def walk(self) -> Iterator[Region]:
        yield self
        for member in self.members:
            yield from member.walk()


class Union(_Combination):
    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        inside, outside = np.zeros(1, bool), np.ones(1, bool)
        for within, beyond in (member.classify(boxes, time) for member in self.members):
            inside, outside = inside | within, outside & beyond
        return inside, outside

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        margins = (member.margin(points, time, undefined) for member in self.members)
        return reduce(np.minimum, margins, np.full(len(points), np.inf))


class Intersection(_Combination):
    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        inside, outside = np.ones(1, bool), np.zeros(1, bool)
        for within, beyond in (member.classify(boxes, time) for member in self.members):
            inside, outside = inside & within, outside | beyond
        return inside, outside

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        margins = (member.margin(points, time, undefined) for member in self.members)
        return reduce(np.maximum, margins, np.full(len(points), -np.inf))


NOWHERE = Union(())
EVERYWHERE = Intersection(())


@dataclass(frozen=True)
class Timed(Region):
    """`region` from `start` to `end`, both included, and `otherwise` at other times."""

    region: Region
    start: Fraction
    end: Fraction
    otherwise: Region

    @property
    def uses_time(self) -> bool:
        return True

    def at(self, time: Fraction) -> Region:
        return self.region if self.start <= time <= self.end else self.otherwise

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        return self.at(time).classify(boxes, time)

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        return self.at(time).margin(points, time, undefined)

    def walk(self) -> Iterator[Region]:
        yield self
        yield from self.region.walk()


def intersect(members: list[Region]) -> Region:
    """The intersection, with its boxes merged into one. Raises if it is plainly empty."""
    boxes = [member for member in members if isinstance(member, Box)]
    if len(boxes) > 1:
        low, high = np.max([box.low for box in boxes], axis=0), np.min([box.high for box in boxes], axis=0)
        if np.any(low > high):
            raise ScenarioError("the set is empty, as its bounds exclude each other. Swap them, or use `or`.")
        merged = Box(tuple(low.tolist()), tuple(high.tolist()))
        members = [merged, *(member for member in members if not isinstance(member, Box))]
    windows = [member for member in members if isinstance(member, Timed) and member.otherwise is NOWHERE]
    if windows and max(window.start for window in windows) > min(window.end for window in windows):
        raise ScenarioError("the set is empty, as its `during` intervals do not overlap. Use a list, not `all`.")
    return members[0] if len(members) == 1 else Intersection(tuple(members))
