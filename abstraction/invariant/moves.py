"""The map from each cell to the cells that cover its image, and its fixed points."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from abstraction.invariant.cells import Indices
from closedloop.arrays import Bools, Ints
from closedloop.jit import kernel, run_threaded
from closedloop.method import Budget

_MOST_LAYERS = 1000


@dataclass(frozen=True, eq=False)
class Moves:
    """Ranges of cells, each from a cell in `sources`. All of a cell's ranges together cover its image."""

    sources: Ints
    first: Indices
    stop: Indices

    @staticmethod
    def join(parts: Iterable[Moves]) -> Moves:
        return Moves(*map(np.concatenate, zip(*((part.sources, part.first, part.stop) for part in parts), strict=True)))

    def targets(self, shape: tuple[int, ...]) -> Ints:
        """The cells in some range. Running sums of signs at the ranges' corners count the ranges over each cell."""
        origin = self.first.min(axis=0)
        counts = np.zeros(self.stop.max(axis=0) - origin + 1, np.int32)
        for corner in product((0, 1), repeat=len(shape)):
            np.add.at(counts, tuple((np.where(corner, self.stop, self.first) - origin).T), (-1) ** sum(corner))
        for axis in range(len(shape)):
            counts.cumsum(axis, out=counts)
        return np.ravel_multi_index(tuple((np.argwhere(counts) + origin).T), shape)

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
        """For each row, whether all the ranges of its source lie in `members`.

        A table of running sums counts the other cells in a range, in a time that does not depend on its size.
        """
        table = np.pad(~members, [(1, 0)] * members.ndim).astype(np.int32)
        strides, out = np.array(table.strides) // table.itemsize, np.empty(len(rows), bool)
        for stride, count in zip(strides, table.shape, strict=True):
            budget.check()
            _accumulate(table.reshape(-1, count, stride))
        arguments = (table.ravel(), strides, rows, self.first, self.stop, out)
        run_threaded(_is_clear, len(rows), *arguments, item_ns=4.0 * 2**members.ndim, check=budget.check)
        leaves = np.zeros(members.size, bool)
        leaves[self.sources[rows[~out]]] = True
        return ~leaves[self.sources[rows]]


def explore(starts: Ints, goal: Bools, moves_from: Callable[[Ints], Moves], others: Bools) -> Moves | None:
    """The moves of the cells that runs from `starts` may enter before the goal. None if one of those has no move.

    A slow drift would take a layer for each cell, so after many layers all `others` are taken at once.
    """
    seen, layers = goal.copy(), list[Moves]()
    front = starts[~seen.flat[starts]]
    while len(front) and len(layers) < _MOST_LAYERS:
        seen.flat[front] = True
        layers.append(moves_from(front))
        if len(np.unique(layers[-1].sources)) < len(front):
            return None
        targets = layers[-1].targets(goal.shape)
        front = targets[~seen.flat[targets]]
    return Moves.join([*layers, moves_from(np.flatnonzero(others & ~seen) if len(front) else front)])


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
