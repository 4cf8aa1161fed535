"""Discrete states."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError
from closedloop.graph import Builder
from closedloop.operations import Op

_NEAR = 1e-9


def nearest_listed(listed: Sequence[float], values: Floats) -> Floats:
    return np.take(listed, np.searchsorted(np.convolve(listed, [0.5, 0.5], "valid"), values))


def keep_listed(builder: Builder, value: int, listed: Sequence[float], known: set[int]) -> int:
    """Exactly the listed value that `value` is, but for rounding, and undefined if none. `known` nodes are listed."""
    undefined, reach = builder.constant(math.nan), _NEAR * max(map(abs, listed))

    def search(leaf: int, values: Sequence[float]) -> int:
        if len(values) > 1:
            half = len(values) // 2
            is_lower = builder.apply(Op.LESS, leaf, builder.constant(0.5 * values[half - 1] + 0.5 * values[half]))
            return builder.apply(Op.WHERE, search(leaf, values[:half]), search(leaf, values[half:]), is_lower)
        target = builder.constant(values[0])
        distance = builder.apply(Op.ABS, builder.apply(Op.SUBTRACT, leaf, target))
        return builder.apply(Op.WHERE, target, undefined, builder.apply(Op.AT_MOST, distance, builder.constant(reach)))

    @cache
    def visit(index: int) -> int:
        node = builder.nodes[index]
        if node.op == Op.WHERE:
            return builder.apply(Op.WHERE, visit(node.arguments[0]), visit(node.arguments[1]), node.arguments[2])
        if node.op != Op.CONSTANT:
            return index if index in known else search(index, listed)
        if index != undefined and node.offset[0] not in listed:
            values = ", ".join(f"{value:g}" for value in listed[:12])
            raise ScenarioError(f"it can give {node.offset[0]:g}, but the state takes only {values}. Change one.")
        return index

    return visit(value)
