"""Affine functions in exact fractions, and the interpreter that follows them through a graph."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from closedloop.graph import Graph
from closedloop.operations import Op
from closedloop.scenario import Loop


@dataclass(frozen=True)
class Linear:
    """constant + Σ terms[i]·variable_i."""

    terms: dict[int, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)

    @staticmethod
    def variable(index: int) -> Linear:
        return Linear({index: Fraction(1)})

    @staticmethod
    def sum(parts: Iterable[tuple[Fraction | float, Linear]], offset: Fraction | float = 0) -> Linear:
        terms: dict[int, Fraction] = {}
        constant = Fraction(offset)
        for weight, part in parts:
            exact = Fraction(weight)
            constant += exact * part.constant
            for index, value in part.terms.items():
                terms[index] = terms.get(index, 0) + exact * value
        return Linear({index: value for index, value in terms.items() if value}, constant)

    def __sub__(self, other: Linear) -> Linear:
        return Linear.sum([(1, self), (-1, other)])

    def at(self, values: Sequence[float]) -> float:
        return float(self.constant) + sum(float(weight) * values[index] for index, weight in self.terms.items())


type Value = Linear | None
"""None where nothing is known."""

type Nonlinear = Callable[[int, int, list[Value]], Value]
"""Gives a value to an element of a node that is not affine in its arguments: (node, element, arguments)."""


def constant(number: float) -> Value:
    return Linear({}, Fraction(number)) if math.isfinite(number) else None


def follow(graph: Graph, inputs: list[Value], nonlinear: Nonlinear | None = None) -> list[list[Value]]:
    """The value of each element of each node."""
    values = [inputs]
    for index, node in enumerate(graph.nodes[1:], start=1):
        arguments = [values[argument] for argument in node.arguments]
        if node.op == Op.CONSTANT:
            values.append([constant(number) for number in node.offset])
        elif node.op == Op.PICK:
            values.append([arguments[0][node.index]])
        elif node.op == Op.STACK:
            values.append([value for part in arguments for value in part])
        elif node.op == Op.DENSE:
            known = [value for value in arguments[0] if value]
            rows = zip(node.weights.tolist(), node.offset.tolist(), strict=True)
            is_known = len(known) == len(arguments[0])
            values.append([Linear.sum(zip(row, known, strict=True), bias) if is_known else None for row, bias in rows])
        else:
            values.append(
                [
                    _affine(node.op, operands) or (nonlinear(index, element, list(operands)) if nonlinear else None)
                    for element, operands in enumerate(zip(*arguments, strict=True))
                ]
            )
    return values


def in_states(graph: Graph, loop: Loop) -> list[list[Value]]:
    """Which values are affine in the states alone, without the discrete ones, which no plane should cut."""
    axes = set(range(len(loop.states))) - loop.discrete.keys()
    return follow(graph, [Linear.variable(index) if index in axes else None for index in range(graph.inputs)])


def _affine(op: Op, operands: Sequence[Value]) -> Value:
    a, b = operands[0], operands[-1]
    if a is None or b is None:
        return None
    if op == Op.NEGATE:
        return Linear.sum([(-1, a)])
    if op in (Op.ADD, Op.SUBTRACT):
        return Linear.sum([(1, a), (1 if op == Op.ADD else -1, b)])
    if op == Op.MULTIPLY and not (a.terms and b.terms):
        return Linear.sum([(b.constant, a) if a.terms else (a.constant, b)])
    if op == Op.DIVIDE and not b.terms and b.constant:
        return Linear.sum([(1 / b.constant, a)])
    return None
