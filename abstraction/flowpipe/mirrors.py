"""ReLUs that mirror each other share one relaxation.

Networks pass a value through a layer as relu(z) − relu(−z). Relaxed apart, the two errors add up. Written with
relu(−z) = relu(z) − z, they cancel.
"""

from dataclasses import replace

import numpy as np

from closedloop.arrays import Floats
from closedloop.graph import Builder, Graph, Node
from closedloop.operations import Op
from closedloop.scenario import Loop


def with_shared_mirrors(loop: Loop) -> Loop:
    return replace(loop, dynamics=_share(loop.dynamics), sampler=loop.sampler and _share(loop.sampler))


def _share(graph: Graph) -> Graph:
    """The same function."""
    builder, copies, is_changed = Builder(graph.inputs), [Builder.INPUT], False
    for node in graph.nodes[1:]:
        arguments = tuple(copies[argument] for argument in node.arguments)
        copy = builder.add(replace(node, arguments=arguments))
        if node.op == Op.RELU and (matrix := _from_mirrors(graph.nodes[node.arguments[0]])) is not None:
            copy, is_changed = builder.dense(builder.stack([copy, arguments[0]]), matrix, np.zeros(node.size)), True
        copies.append(copy)
    return builder.build([copies[-1]]) if is_changed else graph


def _from_mirrors(layer: Node) -> Floats | None:
    """The matrix that gives relu(z) from relu(z) and z, using no mirror image. None if the layer z has none."""
    if layer.op != Op.DENSE:
        return None
    seen: dict[bytes, int] = {}
    mirrors = {}
    for index, row in enumerate(np.column_stack([layer.weights, layer.offset])):
        if (image := (0.0 - row).tobytes()) in seen:
            mirrors[index] = seen[image]
        else:
            seen[(row + 0.0).tobytes()] = index
    if not mirrors:
        return None
    matrix = np.eye(layer.size, 2 * layer.size)
    for index, original in mirrors.items():
        matrix[index, [index, original, layer.size + original]] = 0, 1, -1
    return matrix
