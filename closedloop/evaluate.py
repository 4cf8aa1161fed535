"""The interpreter that runs a graph on points, in plain floating point."""

import numpy as np

from closedloop.arrays import Floats
from closedloop.graph import Graph
from closedloop.operations import ELEMENTWISE, Op

_CHUNK_VALUES = 1 << 16  # of the widest node: keeps a chunk in the cache


def evaluate(graph: Graph, points: Floats) -> Floats:
    """(n, inputs) -> (n, outputs). NaN or an infinity marks a value that is undefined or overflowed."""
    outputs = np.empty((graph.outputs, len(points)))
    chunk = max(256, _CHUNK_VALUES // max(node.size for node in graph.nodes))
    with np.errstate(all="ignore"):
        for start in range(0, len(points), chunk):
            outputs[:, start : start + chunk] = _evaluate_columns(graph, points[start : start + chunk].T)
    return outputs.T


def _evaluate_columns(graph: Graph, columns: Floats) -> Floats:
    values, last_readers = {0: columns}, graph.last_readers
    for index, node in enumerate(graph.nodes[1:], start=1):
        arguments = [values[argument] for argument in node.arguments]
        for argument in node.arguments:  # a long graph would otherwise hold every value for the whole chunk
            if last_readers[argument] == index:
                values.pop(argument, None)
        if function := ELEMENTWISE.get(node.op):
            value = function(*arguments)
        elif node.op == Op.PICK:
            value = arguments[0][node.index : node.index + 1]
        elif node.op == Op.CONSTANT:
            value = node.offset[:, None]
        elif node.op == Op.DENSE:
            value = node.weights @ arguments[0]
            value += node.offset[:, None]
        else:
            value, row = np.empty((node.size, columns.shape[1])), 0
            for part in arguments:
                value[row : row + len(part)] = part
                row += len(part)
        values[index] = value
    return values[len(graph.nodes) - 1]
