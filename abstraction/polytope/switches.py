"""Comparisons that are affine in the state, such as those that choose the wall that a ray meets.

The loop jumps at their planes. An enclosure of a cell cannot tell that it only touches one, so the partition cuts
along them, works out each switch exactly, and hands it to the graph as an input: 1 for true, −1 for false, and 0
to let the graph compare for itself.
"""

from dataclasses import replace

import numpy as np

from abstraction.polytope.borders import IsDense
from abstraction.polytope.convex import Convex, Plane, height, plane_of
from abstraction.polytope.linear import in_states
from closedloop.arrays import Floats
from closedloop.enclose import enclose
from closedloop.graph import Builder, Graph
from closedloop.operations import Op
from closedloop.scenario import Loop

_TRUE, _FALSE = -1, -2  # stand beside the indices of nodes


class Switches:
    def __init__(self, graph: Graph, loop: Loop, is_dense: IsDense) -> None:
        self._graph, states = graph, len(loop.states)
        self._planes: dict[int, Plane] = {}
        tests = [index for index, node in enumerate(graph.nodes) if node.op in (Op.LESS, Op.AT_MOST) and node.size == 1]
        values = in_states(graph, loop) if tests else []
        for index in tests:
            (a,), (b,) = (values[argument] for argument in graph.nodes[index].arguments)
            if a and b and (a - b).terms and is_dense(plane := plane_of(a - b, states)):
                self._planes[index] = plane

        # A choice is a node that picks one of two others by a switch. Those that other nodes read must be settled.
        self._choices = {index: (_TRUE, _FALSE, index) for index in self._planes}
        for index, node in enumerate(graph.nodes):
            if node.op == Op.WHERE and node.arguments[2] in self._planes:
                self._choices[index] = (node.arguments[0], node.arguments[1], node.arguments[2])
        readers = (node for index, node in enumerate(graph.nodes) if index not in self._choices)
        self._roots = sorted({argument for node in readers for argument in node.arguments} & self._choices.keys())
        builder = Builder(graph.inputs)
        builder.nodes = list(graph.nodes)
        self._tests = builder.build(list(self._planes)).with_inputs(states) if self._planes else None

    def __len__(self) -> int:
        return len(self._planes)

    def overridden(self) -> Graph:
        """The graph with one more input for each switch."""
        builder = Builder(self._graph.inputs + len(self))
        copies, places = [Builder.INPUT], {index: place for place, index in enumerate(self._planes)}
        for index, node in enumerate(self._graph.nodes[1:], start=1):
            builder.nodes.append(replace(node, arguments=tuple(copies[argument] for argument in node.arguments)))
            copy = len(builder.nodes) - 1
            if index in places:
                pushed = builder.apply(Op.ADD, copy, builder.pick(Builder.INPUT, self._graph.inputs + places[index]))
                copy = builder.apply(Op.MIN, builder.apply(Op.MAX, pushed, builder.constant(0)), builder.constant(1))
            copies.append(copy)
        return Graph(tuple(builder.nodes))

    def on_boxes(self, low: Floats, high: Floats) -> np.ndarray:
        """(n, switches): what an enclosure can tell for closed boxes."""
        if self._tests is None or not len(low):
            return np.zeros((len(low), len(self)), np.int8)
        lower, upper = enclose(self._tests, low, high)
        return (lower > 0).astype(np.int8) - (upper < 1)

    def examine(self, cell: Convex) -> Plane | list[int]:
        """A plane along which the loop jumps within the cell, or else switches that serve for almost all of it."""
        for root in self._roots:
            if not isinstance(found := self._resolve(root, cell), int):
                return found
        # Every choice comes out the same all over the cell, so any point that lies on no plane stands for it.
        nudged = (height(plane, cell.centre) or next(filter(None, plane)) for plane in self._planes.values())
        return [1 if value < 0 else -1 for value in nudged]

    def _resolve(self, index: int, cell: Convex) -> Plane | int:
        """The one node that a choice stands for in the cell, or a plane at which that changes."""
        while index in self._choices:
            if_true, if_false, switch = self._choices[index]
            least, most = cell.extent(plane := self._planes[switch])
            if least < 0 < most:
                found = list(map(self._resolve, (if_true, if_false), cell.cut(plane), strict=True))
                deeper = [part for part in found if not isinstance(part, int)]
                return deeper[0] if deeper else found[0] if found[0] == found[1] else plane
            index = if_true if most <= 0 else if_false
        return index
