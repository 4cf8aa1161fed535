"""The loop over one source, as linear constraints in exact fractions, for either solver.

Enclosures give each value's range, and so fix the neurons and comparisons that are stable. ReLU, min, max and abs
are exact. A comparison may go either way where its sides are equal. Every other operation is enclosed in linear
pieces, which `refine` adds to where a solver's answer relied on their slack.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np

from abstraction.polytope.images import Sources
from abstraction.polytope.linear import Linear, Value, constant, follow
from closedloop.arrays import Floats
from closedloop.enclose import enclose
from closedloop.graph import Builder, Graph, Node
from closedloop.method import Budget
from closedloop.operations import ELEMENTWISE, Op
from closedloop.zonotope import ball

_ZERO, _ONE = Linear(), Linear({}, Fraction(1))
_MAX_PIECES = 64


@dataclass
class System:
    """Variables within bounds. Each `Linear` in a constraint must be at most 0."""

    bounds: list[tuple[float, float]] = field(default_factory=list)
    always: list[Linear] = field(default_factory=list)
    either: list[list[list[Linear]]] = field(default_factory=list)
    """Of each entry's lists of constraints, one or more must hold."""

    def variable(self, low: float, high: float) -> Linear:
        self.bounds.append((float(low), float(high)))
        return Linear.variable(len(self.bounds) - 1)


class Encoding:
    def __init__(self, source: Sources, budget: Budget) -> None:
        """For the only source in `source`."""
        self._source, self._graph, self._budget = source, source.graph, budget
        lower, upper = enclose(_with_all_nodes(self._graph), source.low, source.high)
        self._ranges = np.split(np.column_stack([lower[0], upper[0]]), np.cumsum([n.size for n in self._graph.nodes]))
        self._pieces: dict[tuple[int, int], list[Floats]] = {}
        self._encode()

    def _encode(self) -> None:
        self.system = System()
        self._curves: list[tuple[tuple[int, int], list[Linear], Linear]] = []
        self.inputs = [self._new(*ends) for ends in zip(self._source.low[0], self._source.high[0], strict=True)]
        for *normal, offset in self._source.half_spaces[0].tolist():
            self.system.always.append(Linear.sum(zip(normal, self.inputs, strict=False), -offset))
        outputs = follow(self._graph, list(self.inputs), self._nonlinear)[-1]
        self.means = [mean for mean in outputs if mean] if all(outputs) else None
        """None if the loop may be undefined or infinite."""

    def with_depth(self, faces: Floats, low: float, high: float) -> System:
        """The system, with a last variable z from `low` to `high`, and a mean that is z·σ inside the faces."""
        assert self.means
        system = System(list(self.system.bounds), list(self.system.always), self.system.either)
        terms = [*self.means, system.variable(low, high)]
        for *normal, offset, std in faces[np.isfinite(faces[:, -2])].tolist():
            system.always.append(Linear.sum(zip([*normal, std], terms, strict=True), -offset))
        return system

    def refine(self, values: Sequence[float]) -> bool:
        """Halve the pieces in which a solution strays most from the true functions. Says whether there were any."""
        strays = []
        for key, operands, result in self._curves:
            point = np.array([operand.at(values) for operand in operands])
            with np.errstate(all="ignore"):
                error = abs(ELEMENTWISE[self._graph.nodes[key[0]].op](*point[:, None])[0] - result.at(values))
            if error > 1e-9 and len(self._pieces[key]) < _MAX_PIECES:
                strays.append((error, key, point))
        for error, key, point in strays:
            if error >= 0.1 * max(stray[0] for stray in strays):
                pieces = self._pieces[key]
                piece = pieces.pop(
                    int(np.argmin([np.maximum(box[:, 0] - point, point - box[:, 1]).max() for box in pieces]))
                )
                axis, halves = np.diff(piece).argmax(), [piece.copy(), piece.copy()]
                halves[0][axis, 1] = halves[1][axis, 0] = piece[axis].mean()
                pieces += halves
        if strays:
            self._encode()
        return bool(strays)

    def _new(self, low: float, high: float) -> Linear:
        return self.system.variable(low, high) if low < high else Linear({}, Fraction(low))

    def _nonlinear(self, index: int, element: int, operands: list[Value]) -> Value:
        self._budget.check()
        node, (low, high) = self._graph.nodes[index], self._ranges[index][element]
        ranges = np.array([self._ranges[argument][element] for argument in node.arguments])
        if not np.isfinite([low, high]).all():
            return None
        if low == high:
            return constant(low)
        if node.op == Op.WHERE and ranges[2, 0] == ranges[2, 1]:
            return operands[0 if ranges[2, 0] else 1]
        if node.op in (Op.RELU, Op.ABS):  # the larger of a and 0, or of a and −a
            other = _ZERO if node.op == Op.RELU else operands[0] and _ZERO - operands[0]
            operands, ranges = (
                [operands[0], other],
                np.array([ranges[0], -ranges[0, ::-1] if node.op == Op.ABS else [0, 0]]),
            )
        sign = -1 if node.op == Op.MIN else 1
        is_extreme = node.op in (Op.RELU, Op.ABS, Op.MAX, Op.MIN)
        for first, second in ((0, 1), (1, 0)) if is_extreme else ():
            if np.isfinite(ranges[first]).all() and (sign * ranges[first]).min() >= (sign * ranges[second]).max():
                return operands[first]

        result, known = self._new(low, high), [operand for operand in operands if operand]
        if len(known) < len(operands) or not np.isfinite(ranges).all():
            return result
        if is_extreme:
            excess = [result - operand if sign > 0 else operand - result for operand in known]
            self.system.always += [_ZERO - part for part in excess]
            self.system.either.append([[part] for part in excess])
        elif node.op in (Op.LESS, Op.AT_MOST):
            a, b = known
            self.system.either.append([[a - b, _ONE - result], [b - a, result]])
        elif node.op == Op.WHERE:
            a, b, condition = known
            self.system.either.append([[_ONE - condition, result - a, a - result], [condition, result - b, b - result]])
        else:
            self._curves.append(((index, element), known, result))
            self.system.either.append(
                self._in_pieces(node.op, self._pieces.setdefault((index, element), [ranges]), known, result)
            )
        return result

    def _in_pieces(self, op: Op, boxes: list[Floats], operands: list[Linear], result: Linear) -> list[list[Linear]]:
        corners = np.array(boxes)
        sources = Sources(_alone(op, len(operands)), corners[..., 0], corners[..., 1], np.empty((len(boxes), 0, 2)))
        centres, radii = ball(sources.low, sources.high)
        forms, varying = sources.forms(sources.whole(), self._budget, spare=0)
        options: list[list[Linear]] = [[] for _ in boxes]
        for piece, box in enumerate(boxes):
            for operand, (low, high) in zip(
                [*operands, result], [*box, (forms.lower[piece, 0], forms.upper[piece, 0])], strict=True
            ):
                options[piece] += [Linear.sum([(-1, operand)], low), Linear.sum([(1, operand)], -high)]
            if np.isfinite(slack := forms.remainder[piece, 0]):
                # Slopes that are floats keep the solver's numbers short. What they round away joins the slack.
                parts, offset, spread = [(Fraction(1), result)], -Fraction(forms.centre[piece, 0]), Fraction(slack)
                for axis, swing in zip(varying, forms.slopes[piece, 0], strict=True):
                    slope = Fraction(swing / radii[piece, axis] if radii[piece, axis] else 0)
                    spread += abs(Fraction(swing) - slope * Fraction(radii[piece, axis]))
                    parts.append((-slope, operands[axis]))
                    offset += slope * Fraction(centres[piece, axis])
                error = Linear.sum(parts, offset)
                options[piece] += [Linear.sum([(sign, error)], -spread) for sign in (-1, 1)]
        return options


@lru_cache(maxsize=8)
def _with_all_nodes(graph: Graph) -> Graph:
    return Graph((*graph.nodes, Node(Op.STACK, sum(node.size for node in graph.nodes), tuple(range(len(graph.nodes))))))


@cache
def _alone(op: Op, operands: int) -> Graph:
    builder = Builder(operands)
    return builder.build([builder.apply(op, *(builder.pick(Builder.INPUT, index) for index in range(operands)))])
