"""A grid of closed cells, and the fixed points of the map from each cell to the cells that cover its image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np
from numpy.typing import NDArray

from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.initial import START, Initial
from closedloop.jit import kernel, run_threaded
from closedloop.method import Budget
from closedloop.specification import Fates, Property

Indices = NDArray[np.int32]

_BLOCK = 4


@dataclass(frozen=True, eq=False)
class Cells:
    edges: Sequence[Floats]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) - 1 for axis in self.edges)

    def corners(self, flat: Ints) -> tuple[Floats, Floats]:
        indices = np.unravel_index(flat, self.shape)
        low, high = (
            np.array([axis[index + side] for axis, index in zip(self.edges, indices, strict=True)]).T for side in (0, 1)
        )
        return low, high

    def covering(self, low: Floats, high: Floats) -> tuple[Indices, Indices, Bools]:
        """The fewest cells, from `first` up to but not including `stop`, that hold each box; and whether they do."""
        first, stop = np.empty((2, *low.shape), np.int32)
        held = np.ones(len(low), bool)
        for axis, edges in enumerate(self.edges):
            first[:, axis] = np.clip(np.searchsorted(edges, low[:, axis], "right") - 1, 0, len(edges) - 2)
            stop[:, axis] = np.clip(np.searchsorted(edges, high[:, axis], "left"), first[:, axis] + 1, len(edges) - 1)
            held &= (low[:, axis] >= edges[0]) & (high[:, axis] <= edges[-1])  # false for NaN
        return first, stop, held

    def fates(self, question: Property, budget: Budget, time: Fraction = START) -> Fates:
        """Of each cell. Blocks of cells go first, as most lie far from any border."""
        blocks = Cells([np.r_[axis[:-1:_BLOCK], axis[-1]] for axis in self.edges])
        fates = np.zeros((4, *blocks.shape), bool)
        blocks._judge(question, np.arange(math.prod(blocks.shape)), fates, time, budget)
        for axis, count in enumerate(self.shape, start=1):
            fates = fates.take(np.arange(count) // _BLOCK, axis)
        self._judge(question, np.flatnonzero((fates[0] != fates[1]) | (fates[2] != fates[3])), fates, time, budget)
        return Fates(*fates)

    def _judge(self, question: Property, flat: Ints, out: Bools, time: Fraction, budget: Budget) -> None:
        for part in batches(len(flat)):
            budget.check()
            found = question.fates(Boxes.between(*self.corners(flat[part])), time)
            for whole, values in zip(out.reshape(4, -1), found, strict=True):
                whole[flat[part]] = values

    def contains(self, members: Bools, points: Floats) -> Bools:
        """Which of the (n, states) points lie in a member. A point on a face belongs to the cells on both sides."""
        above, _, held = self.covering(points, points)
        below = np.array([np.searchsorted(edges, points[:, axis]) - 1 for axis, edges in enumerate(self.edges)]).T
        below, found = np.clip(below, 0, above), np.zeros(len(points), bool)
        for sides in product((False, True), repeat=len(self.edges)):
            found |= members[tuple(np.where(sides, above, below).T)]
        return found & held

    def under(self, initial: Initial, budget: Budget) -> tuple[Ints, bool]:
        """Cells that cover the initial set, and whether all of it is on the grid."""
        chosen, on_grid = np.zeros(self.shape, bool), True
        for part in initial.parts:
            (first,), (stop,), (held,) = self.covering(part.low[None], part.high[None])
            near = np.ravel_multi_index(np.ix_(*map(np.arange, first, stop)), self.shape).ravel()
            for rows in batches(len(near)):
                budget.check()
                boxes = Boxes.between(*self.corners(near[rows]))
                chosen.flat[near[rows][~np.broadcast_to(part.region.classify(boxes, START)[1], boxes.shape)]] = True
            on_grid &= bool(held)
        return np.flatnonzero(chosen), on_grid


@dataclass(frozen=True, eq=False)
class Moves:
    """The cells `sources`, each with the range of cells that covers its image."""

    sources: Ints
    first: Indices
    stop: Indices

    def largest_invariant(self, shape: tuple[int, ...], budget: Budget) -> Bools:
        """Delete each source whose image leaves the rest, until none does."""
        members, left = np.zeros(shape, bool), np.arange(len(self.sources))
        members.flat[self.sources] = True
        while not (stays := self._lands_in(members, left, budget)).all():
            members.flat[self.sources[left[~stays]]] = False
            left = left[stays]
        return members

    def attracted(self, goal: Bools, most_steps: float, budget: Budget) -> Bools:
        """Add each source whose image lies in the goal or in those added before."""
        members, left, steps = goal.copy(), np.arange(len(self.sources)), 1
        while steps <= most_steps and (arrives := self._lands_in(members, left, budget)).any():
            members.flat[self.sources[left[arrives]]] = True
            left, steps = left[~arrives], steps + 1
        return members

    def _lands_in(self, members: Bools, rows: Ints, budget: Budget) -> Bools:
        """A table of running sums counts the other cells in a range, in a time that does not depend on its size."""
        table = np.pad(~members, [(1, 0)] * members.ndim).astype(np.int32)
        strides, out = np.array(table.strides) // table.itemsize, np.empty(len(rows), bool)
        for stride, count in zip(strides, table.shape, strict=True):
            budget.check()
            _accumulate(table.reshape(-1, count, stride))
        arguments = (table.ravel(), strides, rows, self.first, self.stop, out)
        run_threaded(_is_clear, len(rows), *arguments, item_ns=4.0 * 2**members.ndim, check=budget.check)
        return out


def batches(count: int, size: int = 1 << 15) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


@kernel
def _accumulate(table: Indices) -> None:
    for outer in range(table.shape[0]):
        for index in range(1, table.shape[1]):
            for inner in range(table.shape[2]):
                table[outer, index, inner] += table[outer, index - 1, inner]


@kernel
def _is_clear(
    start: int, end: int, table: Indices, strides: Ints, rows: Ints, first: Indices, stop: Indices, out: Bools
) -> None:
    for item in range(start, end):
        row, total = rows[item], 0
        for corner in range(1 << len(strides)):
            place, sign = 0, 1
            for axis in range(len(strides)):
                is_low = corner >> axis & 1
                place += strides[axis] * (first[row, axis] if is_low else stop[row, axis])
                sign *= 1 - 2 * is_low
            total += sign * table[place]
        out[item] = total == 0
