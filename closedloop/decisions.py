"""The places where a graph jumps, and enclosures that follow each branch apart.

A *decision* is a comparison, or the count of periods that wrapping takes off a state. A *branch* holds some decisions
at fixed values. The graph on a branch equals the true graph wherever the decisions really have those values, so the
branches of a box together enclose all that it can give, without the values between them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from closedloop.arrays import Bools, Floats, Ints
from closedloop.enclose import Check, enclose
from closedloop.graph import Builder, Graph, Node
from closedloop.operations import Op
from closedloop.rounding import EPS

MOST_BRANCHES = 16
_FREE = 1e300
_NO_JUMP = 1e-12  # a decision that is scaled by less is mere rounding

type Run = Callable[[Ints, Floats], tuple[Floats, Floats]]
"""Given each row's box and its limits, bounds on the outputs of `Decisions.graph`."""


@dataclass(frozen=True, eq=False)
class Decisions:
    original: Graph
    nodes: tuple[int, ...]
    """The decisions, as nodes of `original`."""
    conditions: tuple[int, ...]
    """Of its WHERE nodes."""
    graph: Graph
    """Takes the original inputs, then the *limits*: each decision's least value, and then each one's most.

    Gives the original outputs, the decisions, their guards and the conditions. A comparison's guard is a − b, at most
    0 where it holds and at least 0 where it does not. That of a count of periods is the state.
    """

    @staticmethod
    @lru_cache(maxsize=64)
    def of(graph: Graph) -> Decisions:
        scalars = [(index, node) for index, node in enumerate(graph.nodes) if node.size == 1]
        conditions = tuple(dict.fromkeys(node.arguments[2] for _, node in scalars if node.op == Op.WHERE))
        felt = _felt(graph, 1, {})
        nodes = tuple(index for index, node in scalars if node.op in (Op.LESS, Op.AT_MOST, Op.TURNS) and felt[index][0])
        if not nodes:
            return Decisions(graph, (), (), graph)
        builder = Builder(graph.inputs + 2 * len(nodes))
        copies = [builder.stack([builder.pick(Builder.INPUT, index) for index in range(graph.inputs)])]
        guards: list[int] = []
        for index, node in enumerate(graph.nodes[1:], start=1):
            arguments = tuple(copies[argument] for argument in node.arguments)
            is_input = node.op == Op.PICK and node.arguments == (Builder.INPUT,)  # so that unused inputs stay so
            copy = builder.add(node if is_input else replace(node, arguments=arguments))
            if index in nodes:
                least, most = (builder.pick(Builder.INPUT, graph.inputs + len(guards) + n) for n in (0, len(nodes)))
                copy = builder.apply(Op.MIN, builder.apply(Op.MAX, copy, least), most)
                guards.append(arguments[0] if node.op == Op.TURNS else builder.apply(Op.SUBTRACT, *arguments))
            copies.append(copy)
        outputs = [copies[-1], *(copies[index] for index in nodes), *guards, *(copies[index] for index in conditions)]
        return Decisions(graph, nodes, conditions, builder.build(outputs))

    def free(self, count: int) -> Floats:
        """(count, 2·decisions) limits that hold nothing."""
        return np.tile(np.repeat([-_FREE, _FREE], len(self.nodes)), (count, 1))

    def follow(self, count: int, run: Run, most: int = MOST_BRANCHES) -> tuple[Ints, Floats, Floats, Floats]:
        """Cut `count` boxes into branches, until no decision that matters is open or a box has about `most`.

        Returns each branch's box, in order, its limits, and the lower and upper bounds that `run` gave it.
        """
        owners, limits, branches = np.arange(count), self.free(count), np.ones(count, int)
        done: list[tuple[Ints, Floats, Floats, Floats]] = []
        while len(owners) or not done:
            lower, upper = run(owners, limits)
            is_open = self.open(lower, upper) & (branches[owners] < most)[:, None]
            cut = is_open.any(axis=1)
            done.append((owners[~cut], limits[~cut], lower[~cut], upper[~cut]))
            rows = np.flatnonzero(cut)
            first = is_open[rows].argmax(axis=1) if len(rows) else rows
            np.add.at(branches, owners[rows], 1)
            owners, limits = np.tile(owners[rows], 2), self.cut(limits[rows], lower[rows], first)
        owners, limits, lower, upper = map(np.concatenate, zip(*done, strict=True))
        order = np.argsort(owners, kind="stable")
        return owners[order], limits[order], lower[order], upper[order]

    def cut(self, limits: Floats, lower: Floats, which: Ints) -> Floats:
        """Limits that hold one decision of each row to its least value, and then as many that hold it above that."""
        each, below, above = np.arange(len(limits)), limits.copy(), limits.copy()
        value = lower[each, self.original.outputs + which]
        below[each, len(self.nodes) + which], above[each, which] = value, value + 1
        return np.vstack([below, above])

    @property
    def ops(self) -> Ints:
        return np.array([self.original.nodes[index].op for index in self.nodes])

    @property
    def first_guard(self) -> int:
        """Its place among the outputs of `graph`."""
        return self.original.outputs + len(self.nodes)

    def guard_ranges(self, limits: Floats) -> tuple[Floats, Floats]:
        """(rows, decisions) ends between which the guards lie wherever the decisions are within their limits."""
        first, last = np.hsplit(limits, 2)
        least, most = np.where(last <= 0, 0.0, -np.inf), np.where(first >= 1, 0.0, np.inf)
        for place, index in enumerate(self.nodes):
            if (node := self.original.nodes[index]).op == Op.TURNS:
                low, high = (self.original.nodes[end].offset[0] for end in node.arguments[1:])
                turns = np.array([first[:, place], last[:, place] + 1])
                turns = np.where(np.abs(turns) < 1e15, turns, turns * np.inf) * (high - low)
                slack = 4 * EPS * (np.abs(turns) + abs(low))
                least[:, place], most[:, place] = low + turns[0] - slack[0], low + turns[1] + slack[1]
        return least, most

    def is_possible(self, limits: Floats, lower: Floats, upper: Floats) -> Bools:
        """Whether the bounds on each row's guards allow its branch."""
        guards, (least, most) = slice(self.first_guard, self.first_guard + len(self.nodes)), self.guard_ranges(limits)
        lower, upper = lower[:, guards], upper[:, guards]
        above = np.where(self.ops == Op.LESS, lower >= most, lower > most) & (most < np.inf)
        below = np.where(self.ops == Op.AT_MOST, upper <= least, upper < least) & (least > -np.inf)
        return ~np.any(above | below, axis=1)

    def open(self, lower: Floats, upper: Floats) -> Bools:
        """(rows, decisions): those that can take a few values, and are not in a branch that WHERE leaves out."""
        first, count = self.original.outputs, len(self.nodes)
        least, most = lower[:, first : first + count], upper[:, first : first + count]
        is_open = (least < most) & (most < least + 4)
        if len(rows := np.flatnonzero(is_open.any(axis=1))):
            columns = enumerate(self.conditions, start=first + 2 * count)
            known = {node: (upper[rows, column] >= 1, lower[rows, column] <= 0) for column, node in columns}
            felt = _felt(self.original, len(rows), known)
            is_open[rows] &= np.column_stack([felt[node] for node in self.nodes])
        return is_open


def _felt(graph: Graph, count: int, conditions: dict[int, tuple[Bools, Bools]]) -> list[Bools]:
    """In which rows each node can reach the output. `conditions` says where some may be true, and where false."""
    felt = [np.zeros(count, bool)] * (len(graph.nodes) - 1) + [np.ones(count, bool)]
    for index in range(len(graph.nodes) - 1, 0, -1):
        node = graph.nodes[index]
        if node.op == Op.MULTIPLY and _is_tiny(graph.nodes[node.arguments[1]]):
            continue
        taken = conditions.get(node.arguments[2], ()) if node.op == Op.WHERE else ()
        for place, argument in enumerate(node.arguments):
            felt[argument] = felt[argument] | (felt[index] & taken[place] if place < len(taken) else felt[index])
    return felt


def _is_tiny(node: Node) -> bool:
    return node.op == Op.CONSTANT and bool(np.all(np.abs(node.offset) < _NO_JUMP))


def enclose_apart(
    graph: Graph, low: Floats, high: Floats, check: Check = None, most: int = MOST_BRANCHES
) -> tuple[Ints, Floats, Floats]:
    """`enclose` for each branch of each box. Returns the branches' boxes, in order, and their bounds."""
    decisions = Decisions.of(graph)
    if not decisions.nodes:
        return np.arange(len(low)), *enclose(graph, low, high, check)

    def run(owners: Ints, limits: Floats) -> tuple[Floats, Floats]:
        return enclose(decisions.graph, np.hstack([low[owners], limits]), np.hstack([high[owners], limits]), check)

    owners, _, lower, upper = decisions.follow(len(low), run, most)
    return owners, lower[:, : graph.outputs], upper[:, : graph.outputs]


def enclose_joined(graph: Graph, low: Floats, high: Floats, check: Check = None) -> tuple[Floats, Floats]:
    """The hull of each box's branches. Unlike `enclose`, it feeds no value between them to later operations."""
    owners, lower, upper = enclose_apart(graph, low, high, check)
    if len(owners) == len(low):
        return lower, upper
    firsts = np.searchsorted(owners, np.arange(len(low)))
    return np.minimum.reduceat(lower, firsts), np.maximum.reduceat(upper, firsts)
