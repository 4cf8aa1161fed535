"""A grid of closed cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np
from numpy.typing import NDArray

from abstraction.invariant.images import with_noise
from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.errors import UnsupportedError
from closedloop.initial import START, Initial
from closedloop.method import Budget, bounded_domain
from closedloop.periodic import Circle
from closedloop.scenario import Loop, Scenario
from closedloop.seams import copies_on, move_near
from closedloop.specification import Fates, Property

type Indices = NDArray[np.int32]

_BLOCK = 4


@dataclass(frozen=True, eq=False)
class Cells:
    lows: Sequence[Floats]
    """On each axis, the cells' low ends in order. On a discrete axis a cell is one value, and `highs` is the same."""
    highs: Sequence[Floats]
    loop: Loop

    @staticmethod
    def of(scenario: Scenario, shape: Sequence[int]) -> Cells:
        loop, domain = scenario.loop, bounded_domain(scenario, "the invariant method")
        lows, highs = [], []
        for axis, count in enumerate(shape):
            edges = np.linspace(domain.low[axis], domain.high[axis], count + 1)
            if not np.all(np.diff(edges) > 0):
                raise UnsupportedError("`domain` is too narrow for floats to tell its cells apart. Shift the states.")
            lows.append(np.array(loop.discrete.get(axis, edges[:-1])))
            highs.append(np.array(loop.discrete.get(axis, edges[1:])))
        return Cells(lows, highs, loop)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.lows))

    def corners(self, flat: Ints) -> tuple[Floats, Floats]:
        indices = np.unravel_index(flat, self.shape)
        low, high = (np.array(list(map(np.take, ends, indices, strict=True))).T for ends in (self.lows, self.highs))
        return low, high

    def covering(self, low: Floats, high: Floats) -> tuple[Ints, Indices, Indices, Bools]:
        """Ranges of cells that hold the states in the (n, states) boxes: one for each box, or more across a seam.

        Returns each range's box, its cells from `first` up to but not including `stop`, and whether they hold it.
        """
        owners, low, high = self._folded(low, high)
        first, stop = np.empty((2, *low.shape), np.int32)
        held = np.ones(len(low), bool)
        for axis, (lows, highs) in enumerate(zip(self.lows, self.highs, strict=True)):
            least, most = low[:, axis], high[:, axis]
            if axis in self.loop.discrete:  # only the listed values are states
                begin, end = np.searchsorted(lows, least, "left"), np.searchsorted(lows, most, "right")
                held &= np.isfinite(least) & np.isfinite(most) & (begin < end)
            else:
                begin, end = np.searchsorted(lows, least, "right") - 1, np.searchsorted(lows, most, "left")
                held &= (least >= lows[0]) & (most <= highs[-1])  # false for NaN
            first[:, axis] = np.clip(begin, 0, len(lows) - 1)
            stop[:, axis] = np.clip(end, first[:, axis] + 1, len(lows))
        return owners, first, stop, held

    def _folded(self, low: Floats, high: Floats) -> tuple[Ints, Floats, Floats]:
        """The same states in the grid's own numbers, and the box that each part comes from."""
        owners = np.arange(len(low))
        for axis, circle in self.loop.periodic.items():
            start, end = self.lows[axis][0], self.highs[axis][-1]
            least, most = move_near(circle, low[:, axis], high[:, axis], 0.5 * (start + end))
            rows = np.arange(len(least))
            if circle == Circle(start, end):
                rows, turns = copies_on(circle, least, most)
                least, most = circle.shift(least[rows], most[rows], turns)
                is_bounded = np.isfinite(least) & np.isfinite(most)
                least, most = np.where(is_bounded, np.clip([least, most], start, end), np.nan)
            owners, low, high = owners[rows], low[rows], high[rows]
            low[:, axis], high[:, axis] = least, most
        return owners, low, high

    def fates(self, question: Property, budget: Budget, time: Fraction = START) -> Fates:
        """Of each cell. Blocks of cells go first, as most lie far from any border."""
        lasts = [np.r_[axis[_BLOCK - 1 : -1 : _BLOCK], axis[-1]] for axis in self.highs]
        blocks = Cells([axis[::_BLOCK] for axis in self.lows], lasts, self.loop)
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
        owners, low, high = self._folded(points, points)
        sides, held = [], np.ones(len(owners), bool)
        for axis, (lows, highs) in enumerate(zip(self.lows, self.highs, strict=True)):
            # Unwrapping may give a point some width. These are the first and the last cell that hold all of it.
            ends = np.searchsorted(highs, high[:, axis], "left"), np.searchsorted(lows, low[:, axis], "right") - 1
            held &= (ends[0] <= ends[1]) & ~np.isnan(low[:, axis])
            sides.append(np.clip(ends, 0, len(lows) - 1))
        found = held & np.any([members[corner] for corner in product(*sides)], axis=0)
        return np.bincount(owners, ~found, len(points)) == 0

    def under(self, initial: Initial, budget: Budget) -> tuple[Ints, bool]:
        """Cells that cover every start, and whether all of those are on the grid."""
        chosen, on_grid = np.zeros(self.shape, bool), True
        for part in initial.parts:
            low, high = with_noise(self.loop, initial.noise, part.low[None], part.high[None])
            for first, stop, held in zip(*self.covering(low, high)[1:], strict=True):
                near = np.ravel_multi_index(np.ix_(*map(np.arange, first, stop, strict=True)), self.shape).ravel()
                for rows in batches(len(near)):
                    budget.check()
                    boxes = Boxes.between(*self.corners(near[rows]))
                    misses = part.region.classify(boxes, START)[1] if part.is_shaped else np.zeros(1, bool)
                    chosen.flat[near[rows][~np.broadcast_to(misses, boxes.shape)]] = True
                on_grid &= bool(held)
        return np.flatnonzero(chosen), on_grid


def batches(count: int, size: int = 1 << 15) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
