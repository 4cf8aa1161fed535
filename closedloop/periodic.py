"""Periodic states.

A method may hold any number that is a whole count of periods from the state's value, and change it for another at
will: the graph wraps what it reads, and the sets repeat.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.graph import Builder
from closedloop.operations import Op
from closedloop.sets import Region

_TURN = 2 * math.pi
_TURN_ROUNDING = 2.4492935982947064e-16  # 2π less its float64
_MOST_TURNS = 1e9


@dataclass(frozen=True)
class Circle:
    """The values from `low` up to `high`, which is `low` again. Their difference is exact in float64."""

    low: float
    high: float

    @staticmethod
    def of(low: float, high: float) -> Circle:
        """The ends are rounded down, so that both, as they were written, lie at the low end."""
        unit = math.ulp(max(-low, high, high - low))
        return Circle(math.floor(low / unit) * unit, math.floor(high / unit) * unit)

    @property
    def period(self) -> float:
        return self.high - self.low

    def wrap(self, values: Floats) -> Floats:
        return values - self.period * np.floor((values - self.low) / self.period)

    def wrap_node(self, builder: Builder, value: int) -> int:
        turns = builder.apply(Op.TURNS, value, builder.constant(self.low), builder.constant(self.high))
        return builder.apply(Op.SUBTRACT, value, builder.apply(Op.MULTIPLY, turns, builder.constant(self.period)))

    def unwrap_node(self, builder: Builder, value: int) -> int:
        """The same point of this circle, without the jumps that wrapping other values gave it."""
        return _unwrap(builder, value, self.period, lambda raw, turns: raw)

    def shift(self, low: Floats, high: Floats, turns: Floats) -> tuple[Floats, Floats]:
        """Intervals that hold these ones less whole periods. They are exact where the arithmetic is."""
        offset = turns * self.period
        slack = np.where(np.abs(turns) > 2, np.spacing(np.abs(offset)), 0.0)
        return _difference(low, offset + slack, -np.inf), _difference(high, offset - slack, np.inf)


def unwrap_angle(builder: Builder, angle: int) -> int:
    """An angle with the same sine, whose jump at a seam is only the rounding of 2π."""

    def smooth(raw: int, turns: int) -> int:
        return builder.apply(Op.ADD, raw, builder.apply(Op.MULTIPLY, turns, builder.constant(_TURN_ROUNDING)))

    return _unwrap(builder, angle, _TURN, smooth)


def _unwrap(builder: Builder, value: int, period: float, replacement: Callable[[int, int], int]) -> int:
    """Replace the values wrapped with this period, wherever they count a whole number of times."""
    nodes = builder.nodes

    def is_whole(index: int) -> bool:
        return nodes[index].op == Op.CONSTANT and float(nodes[index].offset[0]).is_integer()

    @cache
    def visit(index: int) -> int:
        op, arguments = nodes[index].op, nodes[index].arguments
        if op == Op.SUBTRACT and (taken := nodes[arguments[1]]).op == Op.MULTIPLY:
            turns, length = taken.arguments
            if nodes[turns].op == Op.TURNS:
                return replacement(arguments[0], turns) if nodes[length].offset[0] == period else index
        if op in (Op.ADD, Op.SUBTRACT, Op.NEGATE) or (op == Op.MULTIPLY and any(map(is_whole, arguments))):
            return builder.apply(op, *map(visit, arguments))
        if op == Op.WHERE:
            return builder.apply(op, visit(arguments[0]), visit(arguments[1]), arguments[2])
        return index

    return visit(value)


def _difference(a: Floats, b: Floats, towards: float) -> Floats:
    """a − b, rounded towards an infinity (Knuth's two-sum)."""
    with np.errstate(invalid="ignore"):
        total = a - b
        part = total - a
        error = (a - (total - part)) - (b + part)
    return np.where(error * np.sign(towards) > 0, np.nextafter(total, towards), total)


@dataclass(frozen=True)
class Repeated(Region):
    """The copies of `region` at every period along an axis, on which it lies within half a period of `middle`."""

    region: Region
    axis: int
    circle: Circle
    middle: float

    def walk(self) -> Iterator[Region]:
        yield self
        yield from self.region.walk()

    def nearest(self, values: Floats) -> Floats:
        return np.round((values - self.middle) / self.circle.period)

    def classify(self, boxes: Boxes, time: Fraction) -> tuple[Bools, Bools]:
        low, high, axis = boxes.low[self.axis], boxes.high[self.axis], self.axis
        with np.errstate(all="ignore"):
            turns = self.nearest(0.5 * low + 0.5 * high)
            # A box this short meets no copy but the nearest and its neighbours. Any other may be anywhere.
            short = (high - low < 1.5 * self.circle.period) & (np.abs(turns) < _MOST_TURNS)
        low, high, turns = np.where(short, low, -np.inf), np.where(short, high, np.inf), np.where(short, turns, 0)
        inside, outside = np.zeros(1, bool), np.ones(1, bool)
        for copy in (-1, 0, 1):
            lows, highs = list(boxes.low), list(boxes.high)
            lows[axis], highs[axis] = self.circle.shift(low, high, turns + copy)
            within, beyond = self.region.classify(Boxes(tuple(lows), tuple(highs), boxes.is_open), time)
            inside, outside = inside | within, outside & beyond
        return inside, outside

    def margin(self, points: Floats, time: Fraction, undefined: float) -> Floats:
        step = self.circle.period * (np.arange(points.shape[1]) == self.axis)
        turns = np.nan_to_num(self.nearest(points[:, [self.axis]]), posinf=0, neginf=0)
        margins = (self.region.margin(points - (turns + copy) * step, time, undefined) for copy in (-1, 0, 1))
        return reduce(np.minimum, margins)


def one_copy(region: Region) -> Region:
    """A set that is not repeated, and holds one value for each state of this one."""
    return one_copy(region.region) if isinstance(region, Repeated) else region
