"""The grid's cells: where their edges go, and what the property says of each."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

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
    stds: tuple[float, ...]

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

    def fates(self, question: Property, time: Fraction, budget: Budget) -> Fates:
        """For a state that has just taken a noisy step, and so is almost never on an edge of a noisy axis."""
        is_open = [
            np.r_[True, np.full(count, std > 0), True] for count, std in zip(self.counts, self.stds, strict=True)
        ]
        boxes = Boxes.grid([np.r_[-np.inf, axis, np.inf] for axis in self.edges], is_open)
        fates = Fates(*np.empty((4, *self.shape), bool))
        for rows, slab in boxes.slabs():
            budget.check()
            for whole, part in zip(fates, question.fates(slab, time), strict=True):
                whole[rows] = part
        return fates


def place_edges(scenario: Scenario, domain: Box, counts: tuple[int, ...]) -> tuple[Floats, ...]:
    """Nearly even edges, with the nearest one moved onto each face of the property's boxes."""
    boxes = [part for part in scenario.property.parts() if isinstance(part, Box)]
    edges = []
    for axis, count in enumerate(counts):
        low, high = domain.low[axis], domain.high[axis]
        indices, places = [0], [low]
        for face in sorted({end[axis] for box in boxes for end in (box.low, box.high) if low < end[axis] < high}):
            position = (face - low) / (high - low) * count
            index = min(max(math.floor(position + 0.5), indices[-1] + 1), count - 1)
            if index > indices[-1] and abs(index - position) < 2:
                indices.append(index)
                places.append(face)
        edges.append(np.unique(np.interp(np.arange(count + 1), [*indices, count], [*places, high])))
    return tuple(edges)
