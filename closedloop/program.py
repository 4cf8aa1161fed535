"""A graph as flat arrays, so that one compiled kernel can run any graph."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.graph import Graph, Node
from closedloop.matmul import tiled
from closedloop.operations import Op


class Program(NamedTuple):
    """Each value lives in a slot, and a vector in consecutive slots. The inputs come first.

    A row of `code` is (op, target, size, a, b, c), where a, b and c are the operands' first slots, and
    missing ones repeat the last. STACK copies a. For CONSTANT, c is a position in `numbers`. For DENSE, b
    counts the inputs, and `numbers` holds from c the padded weights, their absolute values and the offset.
    """

    code: Ints
    numbers: Floats
    slots: int
    output: int
    values: int
    """How many are computed in all."""


@lru_cache(maxsize=64)
def to_program(graph: Graph) -> Program:
    """Lay the graph out, reusing the slots of dead values so that the work stays in the cache."""
    owner = list(range(len(graph.nodes)))  # a picked element lives in its vector's slots
    last_use: dict[int, int] = {}
    for index, node in enumerate(graph.nodes):
        if node.op == Op.PICK:
            owner[index] = owner[node.arguments[0]]
        last_use.update((owner[argument], index) for argument in node.arguments)

    code: list[tuple[int, ...]] = []
    numbers, position = [np.empty(0)], 0
    first, slots = [0], _room(graph.nodes[0])
    free: defaultdict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(graph.nodes[1:], start=1):
        operands = [first[argument] for argument in node.arguments]
        if node.op == Op.PICK:
            first.append(operands[0] + node.index)
            continue
        if free[_room(node)]:
            target = free[_room(node)].pop()
        else:
            target, slots = slots, slots + _room(node)
        first.append(target)

        if node.op == Op.STACK:
            for argument, source in zip(node.arguments, operands, strict=True):
                code.append((node.op, target, graph.nodes[argument].size, source, source, source))
                target += graph.nodes[argument].size
        elif node.op in (Op.CONSTANT, Op.DENSE):
            rows, columns = node.weights.shape
            padded = np.zeros((tiled(rows), tiled(columns)))
            padded[:rows, :columns] = node.weights
            code.append((node.op, target, node.size, operands[0] if operands else 0, columns, position))
            numbers += [padded.ravel(), np.abs(padded).ravel(), node.offset]
            position += 2 * padded.size + node.size
        else:
            code.append((node.op, target, node.size, *(operands + operands[-1:] * 2)[:3]))

        for dead in {owner[argument] for argument in node.arguments}:
            if last_use[dead] == index:
                free[_room(graph.nodes[dead])].append(first[dead])
    return Program(
        np.array(code, dtype=np.int64), np.concatenate(numbers), slots, first[-1], sum(row[2] for row in code)
    )


def _room(node: Node) -> int:
    return 1 if node.size == 1 and node.op != Op.DENSE else tiled(node.size)
