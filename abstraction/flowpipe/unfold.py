"""The same sets with flat faces: `abs(x) <= 1` as a box, and `max(a, b) <= 0` as two inequalities.

A kink's relaxation is loose over a Gaussian's range, where each of its sides has an exact mass.
"""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from closedloop.graph import Builder, Graph
from closedloop.operations import Op
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union
from closedloop.specification import Property

_KINKS = (Op.ABS, Op.MAX, Op.MIN)
_LINEAR = (Op.INPUT, Op.CONSTANT, Op.PICK, Op.STACK, Op.DENSE, Op.NEGATE, Op.ADD, Op.SUBTRACT)
_ALWAYS_DEFINED = (*_LINEAR, *_KINKS, Op.MULTIPLY, Op.SIN, Op.COS, Op.ATAN, Op.TANH, Op.SIGMOID, Op.RELU)
_MOST_INEQUALITIES = 32

type Terms = tuple[tuple[int, int], ...]
"""A sum of nodes, each with its sign."""


def unfolded(question: Property) -> Property:
    avoid, stay = _unfold(question.avoid, Intersection), _unfold(question.stay, Union)
    return replace(question, avoid=avoid, stay=stay, reach=question.reach and _unfold(question.reach, Union))


def _unfold(region: Region, chooser: type[Union | Intersection]) -> Region:
    """A `chooser` is a combination of which a proof needs just one member."""
    if isinstance(region, Timed):
        return replace(region, region=_unfold(region.region, chooser))
    if isinstance(region, Union | Intersection) and region.members:
        members = [_unfold(member, chooser) for member in region.members]
        return _joined(type(region), _across_seams(members, chooser) if isinstance(region, chooser) else members)
    if isinstance(region, Inequality) and _is_foldable(region.graph):
        try:
            return _Unfolder(region.graph).region(((1, region.graph.nodes[-1].arguments[0]),))
        except OverflowError, RecursionError:
            pass
    return region


def _across_seams(members: list[Region], kind: type[Union | Intersection]) -> list[Region]:
    """Inequalities of periodic states become one, so that each side of a seam can be served by another of them."""
    wrapping = [member for member in members if isinstance(member, Inequality) and member.graph.wraps]
    if len(wrapping) < 2:
        return members
    builder = Builder(wrapping[0].graph.inputs)
    values = (builder.call(member.graph, Builder.INPUT) for member in wrapping)
    whole = reduce(partial(builder.apply, Op.MIN if kind is Union else Op.MAX), values)
    return [Inequality(builder.build([whole])), *(member for member in members if member not in wrapping)]


def _is_foldable(graph: Graph) -> bool:
    is_defined = all(node.op in _ALWAYS_DEFINED and np.isfinite(node.offset).all() for node in graph.nodes)
    return is_defined and any(node.op in _KINKS for node in graph.nodes)


def _joined(kind: type[Union | Intersection], members: list[Region]) -> Region:
    members = [part for member in members for part in (member.members if isinstance(member, kind) else [member])]
    boxes = [member for member in members if isinstance(member, Box)]
    if kind is Intersection and boxes:
        low, high = np.max([box.low for box in boxes], axis=0), np.min([box.high for box in boxes], axis=0)
        if np.all(low <= high):
            members = [Box(tuple(low), tuple(high)), *(member for member in members if not isinstance(member, Box))]
    return members[0] if len(members) == 1 else kind(tuple(members))


class _Unfolder:
    """Raises `OverflowError` if there are too many faces."""

    def __init__(self, graph: Graph) -> None:
        self._nodes, self._size = graph.nodes, graph.inputs - 1
        self._room = 10.0 + _MOST_INEQUALITIES * (1 + 2 * self._size)

    def region(self, terms: Terms) -> Region:
        """Where the sum is at most 0."""
        terms = tuple(part for term in terms for part in self._spread(*term))
        kinks = [term for term in terms if self._nodes[term[1]].op in _KINKS]
        if len(kinks) != 1:
            return self._face(terms)
        (sign, index), rest = kinks[0], tuple(term for term in terms if term != kinks[0])
        node = self._nodes[index]
        signs = (sign, -sign) if node.op == Op.ABS else (sign, sign)
        sides = zip(signs, (node.arguments * 2)[:2], strict=True)
        is_greatest = (sign > 0) == (node.op != Op.MIN)
        return _joined(Intersection if is_greatest else Union, [self.region((side, *rest)) for side in sides])

    def _spread(self, sign: int, index: int) -> Terms:
        node = self._nodes[index]
        self._spend(0.1)
        if signs := {Op.ADD: (1, 1), Op.SUBTRACT: (1, -1), Op.NEGATE: (-1,)}.get(node.op):
            parts = zip(signs, node.arguments, strict=True)
            return tuple(term for factor, argument in parts for term in self._spread(sign * factor, argument))
        return ((sign, index),)

    def _face(self, terms: Terms) -> Region:
        (sign, variable), (other, constant) = (
            (sign, self._nodes[index]) for sign, index in sorted((terms * 2)[:2], key=self._is_constant)
        )
        is_state = variable.op == Op.PICK and variable.arguments == (Builder.INPUT,) and variable.index < self._size
        if len(terms) == 2 and is_state and constant.op == Op.CONSTANT:
            end = -sign * other * float(constant.offset[0])
            return Box.on(self._size, {variable.index: (-math.inf, end) if sign > 0 else (end, math.inf)})
        self._spend(1 + 2 * self._size)
        builder = Builder(self._size + 1)
        builder.nodes = list(self._nodes)
        total = builder.constant(0)
        for sign, index in terms:
            total = builder.apply(Op.ADD if sign > 0 else Op.SUBTRACT, total, index)
        return Inequality(builder.build([total]))

    def _is_constant(self, term: tuple[int, int]) -> bool:
        return self._nodes[term[1]].op == Op.CONSTANT

    def _spend(self, amount: float) -> None:
        self._room -= amount
        if self._room < 0:
            raise OverflowError
