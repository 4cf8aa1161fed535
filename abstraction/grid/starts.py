"""The first step, which is taken from the starts themselves and not from the cells around them."""

import math
from fractions import Fraction

import numpy as np

from abstraction.grid.cells import Cells
from abstraction.grid.lattice import Bounds, Lattice, Places
from abstraction.grid.problem import Problem, hull
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.initial import START, InitialPart
from closedloop.method import Budget

_PIECES = 1024


class Starts:
    """A list of closed boxes or points, whose risk follows from the lattice's values one step later."""

    def __init__(self, problem: Problem, boxes: Boxes, budget: Budget) -> None:
        self._problem, self._boxes, self._budget = problem, boxes, budget
        self._within = np.broadcast_to(problem.domain.classify(boxes, START)[0], boxes.shape)
        self._placed: tuple[Lattice, Places] | None = None

    def means(self) -> Bounds:
        """A box that holds the first step's means, from those starts that lie in the domain."""
        low, high = hull(self._problem.images(self._boxes, (0, 0), self._budget))
        least, most = self._problem.means
        return np.clip(low, least, most), np.clip(high, least, most)

    def risk(self, time: int, lattice: Lattice, field: Bounds | None) -> Bounds:
        """Bounds for runs that start at `time`. At the horizon there is no `field`."""
        scenario, count = self._problem.scenario, self._boxes.shape[0]
        if field is None:
            lower, upper = np.full((2, count), scenario.property.final_risk)
        else:
            if not self._placed or self._placed[0] is not lattice or scenario.loop.uses_time:
                images = self._problem.images(self._boxes, (time, time), self._budget)
                self._placed = lattice, lattice.locate(images, count)
            lower, upper = lattice.extremes(field, self._placed[1], self._budget)
        fates = scenario.property.fates(self._boxes, Fraction(time))
        fates.settle(lower, upper)
        undecided = ~(self._within | fates.is_decided)
        lower[undecided], upper[undecided] = self._problem.outside
        return lower, upper


class InitialStarts(Starts):
    """Pieces that cover the initial set, for the upper bound, and points proved to be in it, for the lower."""

    def __init__(self, problem: Problem, cells: Cells, budget: Budget) -> None:
        pieces, points = [], []
        parts = problem.scenario.initial.parts
        for part in parts:
            edges = _cuts(part, cells, _PIECES / len(parts))
            tiles = Boxes.grid(edges)
            meets = ~np.broadcast_to(part.region.classify(tiles, START)[1], tiles.shape).ravel()
            pieces.append([corner[meets] for corner in tiles.corners()])
            probes = np.vstack([Boxes.vertices(edges).corners()[0], part.sample(64, np.random.default_rng(0))])
            inside = part.region.classify(Boxes.between(probes, probes), START)[0]
            points.append(probes[np.broadcast_to(inside, len(probes))])
        self._points = np.vstack(points)
        low, high = (np.vstack([self._points, *corners]) for corners in zip(*pieces, strict=True))
        super().__init__(problem, Boxes.between(low, high), budget)

    def worst(self, time: int, lattice: Lattice, field: Bounds | None) -> tuple[float, float, Floats | None]:
        """Bounds on the largest risk over the initial set, and the start that gives the lower one."""
        lower, upper = self.risk(time, lattice, field)
        count = len(self._points)
        if not count:  # a thin set, which is not proved to hold any start
            return 0.0, float(upper.max()), None
        best = np.lexsort((upper[:count], lower[:count]))[-1] if count <= 4 * _PIECES else lower[:count].argmax()
        return float(lower[best]), float(upper.max()), self._points[best]


def _cuts(part: InitialPart, cells: Cells, pieces: float) -> list[Floats]:
    """The grid's own edges within the part, so that pieces end on the sets' faces, subdivided if they are few."""
    edges = [
        np.r_[low, axis[(low < axis) & (axis < high)], high]
        for axis, low, high in zip(cells.edges, part.low, part.high, strict=True)
    ]
    wide = int(np.count_nonzero(part.high > part.low))
    splits = max(int((pieces / math.prod(len(axis) - 1 for axis in edges)) ** (1 / max(wide, 1))), 1)
    return [
        np.sort(np.r_[np.linspace(axis[:-1], axis[1:], splits, endpoint=False).ravel(), axis[-1]])
        if axis[-1] > axis[0]
        else axis
        for axis in edges
    ]
