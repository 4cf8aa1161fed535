"""Which inputs each output of a graph uses, and which of them interact. Both err towards more."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from closedloop.graph import Graph
from closedloop.operations import Op


@dataclass(frozen=True)
class Dependence:
    uses: frozenset[int] = frozenset()
    pairs: frozenset[tuple[int, int]] = frozenset()
    """Holds (i, j) and (j, i) if the slope along input i may change with input j. Without (i, i) it is affine in i."""

    def partners(self, inputs: Iterable[int]) -> frozenset[int]:
        """The inputs that change the effect of any of `inputs`."""
        wanted = set(inputs)
        return frozenset(other for own, other in self.pairs if own in wanted)


def total(parts: Iterable[Dependence]) -> Dependence:
    """That of a sum."""
    distinct = set(parts)
    return Dependence(
        frozenset().union(*(part.uses for part in distinct)), frozenset().union(*(part.pairs for part in distinct))
    )


def dependences(graph: Graph) -> list[Dependence]:
    """One for each output."""
    values = [[Dependence(frozenset([index])) for index in range(graph.inputs)]]
    for node in graph.nodes[1:]:
        arguments = [values[index] for index in node.arguments]
        if node.op == Op.PICK:
            value = [arguments[0][node.index]]
        elif node.op == Op.STACK:
            value = [element for argument in arguments for element in argument]
        elif node.op in (Op.CONSTANT, Op.DENSE):
            value = [total(element for argument in arguments for element in argument)] * node.size
        else:
            elements = list(zip(*arguments, strict=True))
            known = {parts: _elementwise(node.op, parts) for parts in set(elements)}  # a layer's are all alike
            value = [known[parts] for parts in elements]
        values.append(value)
    return values[-1]


def _elementwise(op: Op, parts: tuple[Dependence, ...]) -> Dependence:
    whole = total(parts)
    if op in (Op.ADD, Op.SUBTRACT, Op.NEGATE):
        return whole
    if op == Op.MULTIPLY:
        first, second = parts[0].uses, parts[1].uses
    elif op in (Op.DIVIDE, Op.WHERE):  # affine in all but the divisor or the condition
        first, second = whole.uses, parts[-1].uses
    else:
        first = second = whole.uses
    return Dependence(whole.uses, whole.pairs.union(product(first, second), product(second, first)))
