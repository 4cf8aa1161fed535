"""The grid's cells: where their edges go, and what the property says of each."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abstraction.grid.faces import faces
from abstraction.grid.kernels import OUTSIDE
from abstraction.grid.problem import Problem
from abstraction.grid.spread import Spread
from abstraction.grid.values import Values, endings
from closedloop.arrays import Floats, Ints
from closedloop.boxes import Boxes
from closedloop.method import Budget
from closedloop.specification import Fates


class Unrolled(NamedTuple):
    """The cells as the noise sees them: a plain grid, with copies where it can go round a periodic axis."""

    edges: tuple[Floats, ...]
    spreads: tuple[Spread, ...]
    sources: dict[int, Ints]
    """On those axes, the cell that each one copies."""

    def values(self, values: Values) -> Values:
        for axis, cells in self.sources.items():
            planes = None if values.planes is None else values.planes.take(cells, 2 + axis)
            values = Values(values.lower.take(cells, axis), values.upper.take(cells, axis), planes)
        return values


@dataclass(frozen=True, eq=False)
class Cells:
    """A grid over the domain, wrapped in one layer of cells that stand for the outside.

    On a discrete axis a cell is one of the values, and its edges lie halfway to the next.
    """

    problem: Problem
    edges: tuple[Floats, ...]
    """Of the domain's cells."""

    @staticmethod
    def even(problem: Problem, counts: tuple[int, ...]) -> Cells:
        ends = np.column_stack([problem.domain.low, problem.domain.high])
        edges = (place_edges(problem, axis, ends[axis], np.ones(1), count) for axis, count in enumerate(counts))
        return Cells(problem, tuple(edges))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(len(axis) - 1 for axis in self.edges)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of an array with a value for each cell, the outside included."""
        return tuple(count + 2 for count in self.counts)

    @property
    def inner(self) -> tuple[slice, ...]:
        return (slice(1, -1),) * len(self.edges)

    @property
    def sides(self) -> Floats:
        """Of a typical cell."""
        return np.array([np.median(np.diff(axis)) for axis in self.edges])

    @cached_property
    def boxes(self) -> Boxes:
        """The domain's cells."""
        return self.problem.boxes(self.edges)

    def corners(self, indices: Iterable[Ints]) -> tuple[Floats, Floats]:
        """Of some of the domain's cells, given by their indices on each axis."""
        low, high = (
            np.column_stack([axis.ravel()[index] for axis, index in zip(ends, indices, strict=True)])
            for ends in (self.boxes.low, self.boxes.high)
        )
        return low, high

    @cached_property
    def unrolled(self) -> Unrolled:
        edges, spreads, sources = list(self.edges), list(self.problem.spreads), {}
        for axis, ring in self.problem.rings.items():
            if found := ring.unroll(edges[axis], spreads[axis].reach(self.problem.tail)):
                edges[axis], sources[axis], doubt = found
                spreads[axis] = replace(spreads[axis], doubt=spreads[axis].doubt + doubt)
        return Unrolled(tuple(edges), tuple(spreads), sources)

    def endings(self, time: Fraction, budget: Budget) -> np.ndarray:
        """For a state that has just taken a noisy step, and so is almost never on an edge of a noisy axis."""
        problem, fates = self.problem, Fates(*np.empty((4, *self.shape), bool))
        for rows, slab in self._with_outside.slabs():
            budget.check()
            for whole, part in zip(fates, problem.scenario.property.fates(slab, time), strict=True):
                whole[rows] = part
        within = np.zeros(self.shape, bool)
        within[self.inner] = True
        flags = endings(fates, within)
        for axis in problem.rings.keys() | problem.closed:
            # The two ends of an arc's gap are one place, and a closed axis has no outside to decide.
            along = np.moveaxis(flags, axis, 0)
            along[[0, -1]] = OUTSIDE if axis in problem.closed else np.where(along[0] == along[-1], along[0], OUTSIDE)
        return flags

    @cached_property
    def _with_outside(self) -> Boxes:
        problem, lows, highs, is_open = self.problem, [], [], []
        for axis, (edges, spread) in enumerate(zip(self.edges, problem.spreads, strict=True)):
            ring = problem.rings.get(axis)
            first, last = (ring.low, ring.high) if ring else (-np.inf, np.inf)
            lows.append(np.r_[first, self.boxes.low[axis].ravel(), edges[-1]])
            highs.append(np.r_[edges[0], self.boxes.high[axis].ravel(), last])
            is_open.append(np.r_[True, np.full(len(edges) - 1, spread.scale > 0), True])
        flags = Boxes.grid([np.r_[low, 0] for low in lows], is_open)
        return Boxes(flags.low, Boxes.grid([np.r_[0, high] for high in highs]).high, flags.is_open)


def place_edges(problem: Problem, axis: int, knots: Floats, shares: Floats, count: int) -> Floats:
    """Edges for `count` cells, of which each stretch between `knots` has about its share.

    The nearest edge moves onto each place where the value may jump. A discrete axis has its own edges.
    """
    if values := problem.scenario.loop.discrete.get(axis):
        return discrete_edges(values)
    reached = np.r_[0, np.cumsum(shares)] * (count / shares.sum())
    indices, positions, places = [0], [0.0], [knots[0]]
    for face in faces(problem, axis, count):
        position = float(np.interp(face, knots, reached))
        index = min(max(math.floor(position + 0.5), indices[-1] + 1), count - 1)
        if index > indices[-1] and abs(index - position) < 2:
            indices.append(index)
            positions.append(position)
            places.append(face)
    edges = np.interp(np.interp(np.arange(count + 1), [*indices, count], [*positions, count]), reached, knots)
    edges[[*indices, count]] = [*places, knots[-1]]
    return np.unique(np.clip(edges, knots[0], knots[-1]))


def discrete_edges(values: tuple[float, ...]) -> Floats:
    listed = np.array(values)
    return np.r_[listed[0], 0.5 * listed[:-1] + 0.5 * listed[1:], listed[-1]]
