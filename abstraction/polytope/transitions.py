"""The moves from the cells of one partition, and how they follow from those of the partition before."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abstraction.polytope.images import Sources
from abstraction.polytope.partition import Partition
from abstraction.polytope.rows import Rows
from abstraction.polytope.step import Rules, Step
from abstraction.polytope.targets import Targets
from closedloop.arrays import Floats, Ints
from closedloop.method import Budget

_PIECES = 1 << 20
"""About the most enclosures to spend on the images of one partition."""


class Tightened(NamedTuple):
    """Upper caps that a search or a solver has looked at, in the order of their `Transitions.keys`."""

    keys: Ints
    caps: np.ndarray


NOT_TIGHTENED = Tightened(np.empty(0, np.int64), np.empty(0, np.float32))


@dataclass(eq=False)
class Transitions:
    step: Step
    cells: Ints
    """The sources: the cells from which a run may go on."""
    images: Floats
    """(layers, cells × cases, parts, 2, states)"""
    tightened: Tightened = NOT_TIGHTENED
    edges: int = 0
    """How many the last rows had."""
    _rows: Rows | None = None

    @staticmethod
    def of(partition: Partition, rules: Rules, earlier: Transitions | None, budget: Budget) -> Transitions:
        """Cells that `earlier` has too keep their images, and their edges into each other. It is used up."""
        problem, cells = partition.problem, partition.live(partition.cells)
        cases = problem.cases(len(partition.cells))
        step = Step(problem, Targets.of(partition), cases, rules)
        each = step.shape[0] * step.shape[1]
        places = np.full(len(cells) * each, -1)
        images = np.empty((problem.layers, len(places), step.parts, 2, problem.size))
        if earlier and earlier.step.shape != step.shape:
            earlier = None
        is_old = np.isin(cells, earlier.cells if earlier else [])
        transitions = Transitions(step, cells, images)
        if earlier:
            old = is_old.repeat(each)
            places[old] = (np.searchsorted(earlier.cells, cells[is_old])[:, None] * each + np.arange(each)).ravel()
            images[:, old], transitions.tightened = earlier.images[:, places[old]], earlier.tightened

        rounds = int(np.clip(np.log2(_PIECES / max(problem.layers * len(places), 1)), 0, 8))
        chunk = max((1 << 16) // each, 1)
        for start in range(0, len(cells), chunk):
            new = start + np.flatnonzero(~is_old[start : start + chunk])
            for time in range(problem.layers):
                found = sources_of(partition, step, cells[new], time).images(rounds, step.parts, budget)
                images[time, (new[:, None] * each + np.arange(each)).ravel()] = found
        if earlier and earlier._rows:
            transitions._rows = step.builder.build(images[0], budget, (earlier._rows, places))
            earlier._rows = None
        return transitions

    def rows(self, time: int, budget: Budget) -> Rows:
        """A loop that changes with time has other rows at each step, and they are not kept."""
        rows = self._rows or self.step.builder.build(self.images[time % len(self.images)], budget)
        if len(self.tightened.keys) and not self._rows:
            keys = self.keys(rows, np.arange(len(rows.target)))[1]
            places = np.searchsorted(self.tightened.keys, keys).clip(max=len(self.tightened.keys) - 1)
            np.minimum(
                rows.upper, self.tightened.caps[places], out=rows.upper, where=self.tightened.keys[places] == keys
            )
        self._rows, self.edges = rows if len(self.images) == 1 else None, len(rows.target)
        return rows

    def memory(self, every_time: bool, budget: Budget) -> float:
        """About the bytes that the rows and the recursion take, from a sample of the rows."""
        problem, images = self.step.problem, self.images[0]
        if self._rows:
            edges = float(len(self._rows.target))
        else:
            sample = images[np.random.default_rng(0).permutation(len(images))[:64]]
            edges = len(self.step.builder.build(sample, budget).target) * len(images) / max(len(sample), 1)
        times = problem.steps if every_time else 2
        return 20 * edges + 2 * self.images.nbytes + (17 * times + 200) * len(self.step.targets.children)

    def keys(self, rows: Rows, edges: Ints) -> tuple[Ints, Ints]:
        """Each edge's image, and a name for the edge that outlasts the partition."""
        images, each = (
            np.searchsorted(rows.start[rows.first], edges, "right") - 1,
            self.step.shape[0] * self.step.shape[1],
        )
        return images, (self.cells[images // each] * each + images % each << 28) + rows.target[edges]


def sources_of(partition: Partition, step: Step, cells: Ints, time: int) -> Sources:
    states, faces = partition.states(cells), step.targets.half_spaces(cells)
    return Sources.of(step.problem, step.cases, time, states, partition.switches[cells], faces)
