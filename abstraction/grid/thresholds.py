"""Uniform noise that is only ever compared with numbers, as in `where(r < 0.1, lost, received)`, is discrete noise."""

import numpy as np

from closedloop.graph import Builder, Graph
from closedloop.noise import Discrete, Uniform
from closedloop.operations import Op
from closedloop.scenario import Loop


def as_discrete(loop: Loop, name: str, noise: Uniform) -> Uniform | Discrete:
    """One value from each stretch between a noise variable's thresholds, if nothing else tells its values apart."""
    place, levels = len(loop.states) + 1 + loop.noise_variables.index(name), {noise.low, noise.high}
    for graph in filter(None, (loop.dynamics, loop.sampler, loop.reward)):
        if (found := _thresholds(graph, place)) is None:
            return noise
        levels |= {level for level in found if noise.low < level < noise.high}
    edges = np.array(sorted(levels))
    values = 0.5 * edges[:-1] + 0.5 * edges[1:]
    if not len(values) or not np.all((edges[:-1] < values) & (values < edges[1:])) or np.abs(edges).max() > 1e100:
        return noise
    return Discrete(tuple(values.tolist()), tuple(np.diff(edges).tolist()))


def _thresholds(graph: Graph, place: int) -> set[float] | None:
    """The numbers that an input is compared with, or None if it has any other use."""
    choices: dict[int, set[float]] = {}
    reads, levels = set[int](), set[float]()
    for index, node in enumerate(graph.nodes):
        if Builder.INPUT in node.arguments and node.op != Op.PICK:
            return None
        if node.arguments == (Builder.INPUT,) and node.index == place:
            reads.add(index)
        elif reads.intersection(node.arguments):
            others = [argument for argument in node.arguments if argument not in reads]
            if node.op not in (Op.LESS, Op.AT_MOST) or not others or others[0] not in choices:
                return None
            levels |= choices[others[0]]
        elif node.op == Op.CONSTANT and node.size == 1:
            choices[index] = {float(node.offset[0])}
        elif node.op == Op.WHERE and choices.keys() >= set(node.arguments[:2]):
            choices[index] = choices[node.arguments[0]] | choices[node.arguments[1]]
    return levels
