"""Periodic axes. States are held within one turn, and the noise sees copies of the cells on either side of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.graph import Builder, Graph, Node
from closedloop.operations import Op
from closedloop.periodic import Circle
from closedloop.rounding import EPS

_MOST_TURNS = 1e9


@dataclass(frozen=True)
class Ring:
    """The turn from `low` up to `high`: the circle itself, or a shorter domain with half of the gap on each side."""

    circle: Circle
    low: float
    high: float
    is_whole: bool

    @staticmethod
    def of(circle: Circle, low: float, high: float) -> Ring:
        """For the domain's ends."""
        if (low, high) == (circle.low, circle.high):
            return Ring(circle, low, high, True)
        gap = 0.5 * (circle.period - (high - low)) + 8 * EPS * (max(-low, high) + circle.period)
        return Ring(circle, low - gap, high + gap, False)

    @property
    def size(self) -> float:
        """Of the largest number in the turn."""
        return max(-self.low, self.high)

    def turns(self, values: Floats) -> Floats:
        """About how many periods the values lie beyond this turn."""
        return np.floor((values - self.low) / self.circle.period)

    def cut(self, low: Floats, high: Floats) -> tuple[Ints, Floats, Floats, Floats]:
        """The parts of intervals within the turn: each one's interval, in order, the periods taken off, and its ends.

        No part needs to hold the turn's own `high`. An undefined interval stays as it is. One that may go all the way
        round becomes the whole turn, with NaN for its periods.
        """
        with np.errstate(all="ignore"):
            stays = ~(np.isfinite(low) & np.isfinite(high)) | ((low >= self.low) & (high < self.high))
            first = self.turns(low)
            is_short = (high - low < 0.99 * self.circle.period) & (np.abs(first) < _MOST_TURNS)
        kept, moved, wide = map(np.flatnonzero, (stays, ~stays & is_short, ~stays & ~is_short))
        turns = (first[moved, None] + [-1, 0, 1]).ravel()
        moved = np.repeat(moved, 3)
        start, end = self.circle.shift(low[moved], high[moved], turns)
        meets = (start < self.high) & (end >= self.low)
        parts = (
            (kept, np.zeros(len(kept)), low[kept], high[kept]),
            (moved[meets], turns[meets], np.maximum(start[meets], self.low), np.minimum(end[meets], self.high)),
            (wide, *(np.full(len(wide), value) for value in (np.nan, self.low, self.high))),
        )
        columns: list[np.ndarray] = list(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(columns[0], kind="stable")
        return columns[0][order], columns[1][order], columns[2][order], columns[3][order]

    def unroll(self, edges: Floats, reach: float) -> tuple[Floats, Ints, float] | None:
        """Edges that go on for `reach` beyond the turn, the cell that each copies, and how far an edge may be off.

        None if the noise cannot get round to the domain's other end.
        """
        period, count = self.circle.period, len(edges) - 1
        if not reach or (not self.is_whole and reach < 0.4 * (period - (edges[-1] - edges[0])) - 1e-7 * period):
            return None
        copies = math.ceil(1.3 * reach / period) + 1
        starts = edges[:-1] if self.is_whole else edges
        fences = np.maximum.accumulate((starts + period * np.arange(-copies, copies + 1)[:, None]).ravel())
        cells = np.tile(np.arange(1, len(starts) + 1) % (count + 1), 2 * copies + 1)  # the gap is the first outer cell
        first = max(int(np.searchsorted(fences, self.low - 1.3 * reach)) - 2, 0)
        last = min(int(np.searchsorted(fences, self.high + 1.3 * reach)) + 1, len(fences) - 1)
        doubt = 2 * EPS * (copies * period + float(np.abs(fences).max()))
        return fences[first : last + 1], np.r_[0, cells[first:last], 0], doubt


class Parts(NamedTuple):
    """Of boxes, each within the turn on every periodic axis."""

    owners: Ints
    """Each part's box, in order."""
    low: Floats
    high: Floats
    offsets: Floats
    """What was taken off, but for rounding. NaN where a box goes all the way round."""


def cut(rings: Mapping[int, Ring], low: Floats, high: Floats) -> Parts:
    """From (n, states) corners."""
    owners, offsets = np.arange(len(low)), np.zeros(low.shape)
    for axis, ring in rings.items():
        rows, turns, start, end = ring.cut(low[:, axis], high[:, axis])
        owners, low, high, offsets = owners[rows], low[rows], high[rows], offsets[rows]
        low[:, axis], high[:, axis], offsets[:, axis] = start, end, turns * ring.circle.period
    return Parts(owners, low, high, offsets)


def wrap(rings: Mapping[int, Ring], points: Floats) -> Floats:
    """(n, states) points, moved into the turns in plain floating point."""
    points = points.copy()
    for axis, ring in rings.items():
        with np.errstate(invalid="ignore"):
            points[:, axis] -= ring.circle.period * ring.turns(points[:, axis])
    return points


def without_wrapping(graph: Graph, axes: set[int]) -> Graph:
    """The same function for states that lie on their circles, short of the upper end. It has no jump there."""

    def copy(node: Node) -> Node:
        read = graph.nodes[node.arguments[0]] if node.op == Op.TURNS else node
        if read is not node and read.op == Op.PICK and read.arguments == (Builder.INPUT,) and read.index in axes:
            return replace(node, op=Op.CONSTANT, arguments=(), offset=np.zeros(1))
        return node

    return Graph(tuple(map(copy, graph.nodes))) if axes else graph
