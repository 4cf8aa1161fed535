"""The grid's cells: where their edges go, and what the property says of each."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from abstraction.grid.spread import Spread
from abstraction.grid.values import endings
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.method import Budget
from closedloop.scenario import Scenario
from closedloop.sets import Box
from closedloop.specification import Fates, Property


@dataclass(frozen=True, eq=False)
class Cells:
    """A grid over the domain, wrapped in one layer of unbounded cells that stand for the outside."""

    edges: tuple[Floats, ...]
    """Of the domain's cells."""
    spreads: tuple[Spread, ...]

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

    def endings(self, question: Property, time: Fraction, budget: Budget) -> np.ndarray:
        """For a state that has just taken a noisy step, and so is almost never on an edge of a noisy axis."""
        is_open = [
            np.r_[True, np.full(count, spread.scale > 0), True]
            for count, spread in zip(self.counts, self.spreads, strict=True)
        ]
        boxes = Boxes.grid([np.r_[-np.inf, axis, np.inf] for axis in self.edges], is_open)
        fates = Fates(*np.empty((4, *self.shape), bool))
        for rows, slab in boxes.slabs():
            budget.check()
            for whole, part in zip(fates, question.fates(slab, time), strict=True):
                whole[rows] = part
        within = np.zeros(self.shape, bool)
        within[self.inner] = True
        return endings(fates, within)


def place_edges(scenario: Scenario, axis: int, knots: Floats, shares: Floats, count: int) -> Floats:
    """Edges for `count` cells, of which each stretch between `knots` has about its share.

    The nearest edge moves onto each face of the property's boxes.
    """
    boxes = [part for part in scenario.property.parts() if isinstance(part, Box)]
    faces = {end[axis] for box in boxes for end in (box.low, box.high) if knots[0] < end[axis] < knots[-1]}
    reached = np.r_[0, np.cumsum(shares)] * (count / shares.sum())
    indices, positions, places = [0], [0.0], [knots[0]]
    for face in sorted(faces):
        position = float(np.interp(face, knots, reached))
        index = min(max(math.floor(position + 0.5), indices[-1] + 1), count - 1)
        if index > indices[-1] and abs(index - position) < 2:
            indices.append(index)
            positions.append(position)
            places.append(face)
    edges = np.interp(np.interp(np.arange(count + 1), [*indices, count], [*positions, count]), reached, knots)
    edges[[*indices, count]] = [*places, knots[-1]]
    return np.unique(np.clip(edges, knots[0], knots[-1]))
