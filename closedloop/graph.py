"""One graph for networks, plants and sets: a function from a vector to a vector."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError
from closedloop.operations import Op

MAX_NODES = 200_000


def _frozen(values: ArrayLike) -> Floats:
    array = np.array(values, dtype=np.float64, order="C", ndmin=1)
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class Node:
    """A vector of `size` values, computed from the earlier nodes in `arguments`.

    PICK is element `index` of its argument, STACK joins its arguments, CONSTANT is `offset`, and DENSE is
    `weights @ argument + offset`. The arguments of an elementwise operation all have its size.
    """

    op: Op
    size: int
    arguments: tuple[int, ...] = ()
    index: int = 0
    weights: Floats = field(default_factory=lambda: np.empty((0, 0)))
    offset: Floats = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order of evaluation. The first is the input and the last the output."""

    nodes: tuple[Node, ...]

    @property
    def inputs(self) -> int:
        return self.nodes[0].size

    @property
    def outputs(self) -> int:
        return self.nodes[-1].size

    @cached_property
    def used_inputs(self) -> frozenset[int]:
        readers = [node for node in self.nodes if 0 in node.arguments]
        if any(node.op != Op.PICK for node in readers):
            return frozenset(range(self.inputs))
        return frozenset(node.index for node in readers)

    @cached_property
    def wraps(self) -> bool:
        """Whether it reads a periodic state."""
        return any(node.op == Op.TURNS for node in self.nodes)

    @cached_property
    def last_readers(self) -> dict[int, int]:
        """For each node, the last one that reads it."""
        return {argument: index for index, node in enumerate(self.nodes) for argument in node.arguments}

    def with_inputs(self, count: int) -> Graph:
        """The same function of the first `count` inputs, which must be all that it uses."""
        return Graph((Node(Op.INPUT, count), *self.nodes[1:]))


class Builder:
    """Makes graphs. Values are indices into `nodes`, and equal subexpressions share one."""

    INPUT = 0

    def __init__(self, inputs: int) -> None:
        self.nodes = [Node(Op.INPUT, inputs)]
        self._known: dict[Hashable, int] = {}

    def add(self, node: Node) -> int:
        key = (node.op, node.arguments, node.index, node.offset.tobytes(), node.weights.tobytes())
        if key not in self._known:
            if len(self.nodes) > MAX_NODES:
                raise ScenarioError(
                    f"the loop has more than the limit of {MAX_NODES:,} operations. Use matrix products."
                )
            self._known[key] = len(self.nodes)
            self.nodes.append(node)
        return self._known[key]

    def constant(self, values: ArrayLike) -> int:
        offset = _frozen(values)
        return self.add(Node(Op.CONSTANT, len(offset), offset=offset))

    def pick(self, vector: int, index: int) -> int:
        return self.add(Node(Op.PICK, 1, (vector,), index))

    def stack(self, parts: Sequence[int]) -> int:
        return self.add(Node(Op.STACK, sum(self.nodes[part].size for part in parts), tuple(parts)))

    def dense(self, vector: int, weights: ArrayLike, offset: ArrayLike) -> int:
        matrix = _frozen(weights)
        assert matrix.shape[1] == self.nodes[vector].size
        return self.add(Node(Op.DENSE, len(matrix), (vector,), weights=matrix, offset=_frozen(offset)))

    def apply(self, op: Op, *arguments: int) -> int:
        (size,) = {self.nodes[argument].size for argument in arguments}
        if op == Op.MULTIPLY and arguments[0] == arguments[1]:  # a square is known not to be negative
            return self.apply(Op.POWER, arguments[0], self.constant(np.full(size, 2.0)))
        return self.add(Node(op, size, arguments))

    def call(self, graph: Graph, vector: int) -> int:
        """Copy `graph` in, with `vector` as its input."""
        assert graph.inputs == self.nodes[vector].size
        copies = [vector]
        for node in graph.nodes[1:]:
            copies.append(self.add(replace(node, arguments=tuple(copies[i] for i in node.arguments))))
        return copies[-1]

    def build(self, outputs: Sequence[int]) -> Graph:
        """The graph of `outputs`, without the nodes that they do not need."""
        last = self.stack(outputs)
        needed = {self.INPUT, last}
        for index in range(last, 0, -1):
            if index in needed:
                needed.update(self.nodes[index].arguments)
        places = {index: place for place, index in enumerate(sorted(needed))}
        kept = (self.nodes[index] for index in places)
        return Graph(tuple(replace(node, arguments=tuple(places[i] for i in node.arguments)) for node in kept))
