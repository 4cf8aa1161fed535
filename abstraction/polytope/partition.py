"""A binary tree of cuts, whose leaves are the cells. Nodes keep their numbers as it grows."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import islice

import numpy as np

from abstraction.polytope.borders import INSIDE, OUTSIDE, UNDECIDED, fates_of
from abstraction.polytope.convex import Convex, Plane, axis_plane
from abstraction.polytope.problem import Problem
from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.method import Budget
from closedloop.periodic import one_copy
from closedloop.sets import Box
from closedloop.specification import Fates


class Partition:
    """Node 0 is all of space. The leaves outside the domain are unbounded boxes, and are never cut.

    On a discrete axis each cell is a slab around one of the values, and stands for that value alone.
    """

    def __init__(self, problem: Problem, counts: Sequence[int], most_cells: int, budget: Budget) -> None:
        self.problem, self._most_cells, self._budget = problem, most_cells, budget
        self.low, self.high = np.array([problem.domain.low]), np.array([problem.domain.high])
        self.low[0, problem.walled], self.high[0, problem.walled] = -np.inf, np.inf
        """Each node's bounding box."""
        self.children = np.zeros(1, np.int64)
        """The first of two consecutive children, or 0."""
        self.sides = np.zeros((1, len(problem.borders)), np.int8)
        self.switches = np.zeros((1, len(problem.switches)), np.int8)
        self.shapes: dict[int, Convex] = {}
        """The leaves that are not boxes."""

        inner, outer = 0, []
        for axis in problem.walled:
            for end, at in enumerate((problem.domain.low[axis], problem.domain.high[axis])):
                halves = self._halve(np.array([inner]), np.array([axis]), np.array([at]))
                inner = halves[1 - end]
                outer.append(halves[end])
        self.outer = np.array(outer, np.int64)
        self._classify(self.outer)
        self._lay_grid(inner, counts)
        self._follow_sets(self.cells)
        self._follow_switches(self.live(self.cells))

    @property
    def cells(self) -> Ints:
        """The leaves within the domain."""
        return np.setdiff1d(np.flatnonzero(self.children == 0), self.outer, assume_unique=True)

    @property
    def room(self) -> int:
        """How many more cuts `max_cells` allows."""
        return max(self._most_cells - (len(self.children) + 1) // 2 + len(self.outer), 0)

    def states(self, nodes: Ints) -> tuple[Floats, Floats]:
        """Corners of the states in the nodes."""
        return self.problem.states_in(self.low[nodes], self.high[nodes])

    def fates(self, nodes: Ints, time: int) -> Fates:
        sides = dict(zip(self.problem.borders, self.sides[nodes].T, strict=True))
        return fates_of(self.problem.scenario.property, sides, self._boxes(nodes), time)

    def live(self, nodes: Ints) -> Ints:
        """The nodes from which a run may go on, at some step."""
        goes_on = np.zeros(len(nodes), bool)
        for time in range(self.problem.steps + 1 if self.problem.scenario.property.uses_time else 1):
            self._budget.check()
            goes_on |= ~self.fates(nodes, time).is_decided
        return nodes[goes_on]

    def bisect(self, nodes: Ints, axes: Ints) -> int:
        """Cut each node's bounding box in the middle. Returns how many nodes were wide enough for that."""
        low, high = (corner[np.arange(len(nodes)), axes] for corner in self.states(nodes))
        middle = 0.5 * low + 0.5 * high
        wide = high - low > 16 * np.spacing(np.maximum(np.abs(low), np.abs(high)))
        shaped = np.isin(nodes, list(self.shapes))
        boxes = self._halve(nodes[wide & ~shaped], axes[wide & ~shaped], middle[wide & ~shaped])
        cuts = zip(*(values[wide & shaped].tolist() for values in (nodes, axes, middle)), strict=True)
        others = self._cut({node: axis_plane(self.problem.size, axis, at) for node, axis, at in cuts})
        self._follow_sets(np.r_[boxes, others])
        return int(wide.sum())

    def volumes(self, cells: Ints) -> Floats:
        """As shares of the domain, in plain floating point."""
        widths = np.subtract(self.problem.domain.high, self.problem.domain.low)
        filled = [self.shapes[cell].filled if cell in self.shapes else 1.0 for cell in cells.tolist()]
        return np.prod((self.high[cells] - self.low[cells]) / widths, axis=1) * filled

    def shape(self, node: int) -> Convex:
        return self.shapes.get(node) or _box(tuple(self.low[node]), tuple(self.high[node]))

    def _boxes(self, nodes: Ints, is_open: Bools | None = None) -> Boxes:
        """Open where no step lands on a face. The domain is closed, so what lies beyond a face of it is open."""
        low, high, domain = self.low[nodes], self.high[nodes], self.problem.domain
        is_open = self.problem.noise.dense_axes if is_open is None else is_open
        is_open = is_open | (low >= domain.high) | (high <= domain.low)
        low, high = self.states(nodes)
        return Boxes(tuple(low.T), tuple(high.T), tuple((is_open & (low < high)).T))

    def _lay_grid(self, root: int, counts: Sequence[int]) -> None:
        edges = [self._edges(axis, count) for axis, count in enumerate(counts)]
        table = np.array([np.pad(axis, (0, max(counts) + 1 - len(axis))) for axis in edges])
        nodes, first, last = np.array([root]), np.zeros((1, len(counts)), np.int64), np.array([counts])
        while (wide := (last - first).max(axis=1) > 1).any():
            self._budget.check()
            nodes, first, last = nodes[wide], first[wide], last[wide]
            axes, rows = (last - first).argmax(axis=1), np.arange(len(nodes))
            middle = (first + last)[rows, axes] // 2
            nodes = self._halve(nodes, axes, table[axes, middle])
            first, last = first.repeat(2, axis=0), last.repeat(2, axis=0)
            last[2 * rows, axes] = first[2 * rows + 1, axes] = middle

    def _edges(self, axis: int, count: int) -> Floats:
        """Evenly spaced, but on a box's face where rounding alone would miss it."""
        if values := self.problem.scenario.loop.discrete.get(axis):
            return np.r_[values[0], np.convolve(values, [0.5, 0.5], "valid"), values[-1]]
        edges = np.linspace(self.problem.domain.low[axis], self.problem.domain.high[axis], count + 1)
        inner, near = edges[1:-1], 1e-9 * (edges[1] - edges[0])
        for box in (region for region in map(one_copy, self.problem.borders) if isinstance(region, Box)):
            for face in (box.low[axis], box.high[axis]):
                inner[np.abs(inner - face) < near] = face
        return edges

    def _classify(self, nodes: Ints) -> None:
        for column, region in enumerate(self.problem.borders):
            if len(left := nodes[self.sides[nodes, column] == UNDECIDED]):
                inside, outside = region.classify(self._boxes(left), Fraction(0))
                self.sides[left, column] = np.where(inside, INSIDE, np.where(outside, OUTSIDE, UNDECIDED))

    def _follow_sets(self, nodes: Ints) -> None:
        while len(nodes):
            self._classify(nodes)
            cuts: dict[int, Plane] = {}
            for column, (region, examine) in enumerate(self.problem.borders.items()):
                left = nodes[self.sides[nodes, column] == UNDECIDED]
                if isinstance(one_copy(region), Box):  # between two boxes, a mere touch has been judged exactly
                    apart = region.classify(self._boxes(left, np.ones(1, bool)), Fraction(0))[1]
                    left = left[~apart | np.isin(left, list(self.shapes))]
                for node in left.tolist():
                    self._budget.check()
                    if examine and node not in cuts:
                        if isinstance(found := examine(self.shape(node)), int):
                            self.sides[node, column] = found
                        else:
                            cuts[node] = found
            nodes = self._cut(cuts)

    def _follow_switches(self, nodes: Ints) -> None:
        while len(nodes) and len(self.problem.switches):
            self.switches[nodes] = self.problem.switches.on_boxes(*self.states(nodes))
            cuts: dict[int, Plane] = {}
            for node in nodes[~self.switches[nodes].all(axis=1)].tolist():
                self._budget.check()
                if isinstance(found := self.problem.switches.examine(self.shape(node)), list):
                    self.switches[node] = found
                else:
                    cuts[node] = found
            self._classify(nodes := self._cut(cuts))

    def _halve(self, nodes: Ints, axes: Ints, at: Floats) -> Ints:
        low, high, rows = self.low[nodes].repeat(2, axis=0), self.high[nodes].repeat(2, axis=0), np.arange(len(nodes))
        high[2 * rows, axes] = low[2 * rows + 1, axes] = at
        return self._grow(nodes, low, high)

    def _cut(self, cuts: dict[int, Plane]) -> Ints:
        """As many as there is room for. A cell that stays astride a set or a jump is only less exact."""
        parts, cuts = list[Convex](), dict(islice(cuts.items(), self.room))
        for node, plane in cuts.items():
            self._budget.check()
            parts += self.shape(node).cut(plane)
            self.shapes.pop(node, None)
        low, high = np.reshape([part.bounds for part in parts], (-1, 2, self.problem.size)).transpose(1, 0, 2)
        nodes = self._grow(np.array(list(cuts), np.int64), low, high)
        self.shapes.update((node, part) for node, part in zip(nodes.tolist(), parts, strict=True) if part.slanted)
        return nodes

    def _grow(self, parents: Ints, low: Floats, high: Floats) -> Ints:
        nodes = len(self.children) + np.arange(2 * len(parents))
        self.children = np.r_[self.children, np.zeros_like(nodes)]
        self.children[parents] = nodes[::2]
        self.low, self.high = np.vstack([self.low, low]), np.vstack([self.high, high])
        self.sides = np.vstack([self.sides, self.sides[parents.repeat(2)]])
        self.switches = np.vstack([self.switches, self.switches[parents.repeat(2)]])
        return nodes


@lru_cache(maxsize=1024)
def _box(low: tuple[float, ...], high: tuple[float, ...]) -> Convex:
    return Convex.box(np.array(low), np.array(high))
