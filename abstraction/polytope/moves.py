"""A model's moves, in the two forms that leave the program: caps for each pair of cells, and an interval MDP."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from abstraction.polytope.model import Model
from abstraction.polytope.rows import LOST, Rows
from abstraction.polytope.starts import first_rows, settle
from closedloop.arrays import Floats, Ints
from closedloop.errors import UnsupportedError
from closedloop.method import Budget


class Edges(NamedTuple):
    source: Ints
    target: Ints
    lower: Floats
    upper: Floats


def pair_caps(model: Model) -> Edges:
    """Between nodes of the tree. They hold at every step, under every disturbance."""
    transitions = model.transitions
    (choices, outcomes), layers, count = transitions.step.shape, len(transitions.images), len(transitions.cells)
    parts = []
    for time in range(layers):
        rows = transitions.rows(time, Budget())
        pieces = np.diff(rows.first)
        images = np.arange(len(pieces)).repeat(pieces).repeat(np.diff(rows.start))
        edges = _gather(Edges(images, rows.target, rows.lower.astype(float), rows.upper.astype(float)), pieces)
        weights, spare = transitions.step.cases.weights[edges.source % outcomes], transitions.step.undecided
        edges = Edges(edges.source // outcomes, edges.target, weights * edges.lower, weights * edges.upper)
        if spare:
            every = np.arange(count * choices)
            edges = _joined(
                [edges, Edges(every, np.full_like(every, LOST), np.zeros(len(every)), np.full(len(every), spare))]
            )
        edges = _gather(edges, None)
        parts.append(edges._replace(source=edges.source // choices))
    edges = _gather(_joined(parts), np.full(count, choices * layers))
    return edges._replace(source=transitions.cells[edges.source], upper=np.minimum(edges.upper, 1))


def _joined(parts: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def _gather(edges: Edges, alternatives: Ints | None) -> Edges:
    """One edge for each pair: the widest of a source's `alternatives`, or without them the sum."""
    keys, places, counts = np.unique((edges.source << 32) + edges.target, return_inverse=True, return_counts=True)
    sources, targets = keys >> 32, keys & 0xFFFFFFFF
    if alternatives is None:
        return Edges(sources, targets, *(np.bincount(places, caps).astype(float) for caps in edges[2:]))
    lower, upper = np.where(counts == alternatives[sources], 1.0, 0.0), np.zeros(len(keys))
    np.minimum.at(lower, places, edges.lower)
    np.maximum.at(upper, places, edges.upper)
    return Edges(sources, targets, lower, upper)


type Action = list[tuple[int, float, float]]
"""(state, lower cap, upper cap), in the order of the states."""


class IntervalMdp:
    """The model of the upper bound. Its first states are `Model.nodes` at time 0.

    Those are repeated for each later step if the loop or the property changes with time. Then come the initial state
    and, if a step has several outcomes, a state halfway through the step for each of them.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._step = model, model.transitions.step
        problem = self._step.problem
        if problem.scenario.initial.noise:
            raise UnsupportedError("the interval model has no place for a random start. Give `initial` as a set.")
        is_timed = problem.scenario.loop.uses_time or problem.scenario.property.uses_time
        self._times = problem.steps + 1 if is_timed else 1
        self._number = np.zeros(len(self._step.targets.children), np.int64)
        self._number[model.nodes] = np.arange(len(model.nodes))
        self._has_halves = bool(self._step.undecided)
        self._count = self._times * len(model.nodes) + 1
        self._halves: list[list[Action]] = []

    @property
    def formula(self) -> str:
        """Its value, with the intervals resolved against the property, is the normalized upper bound."""
        problem = self._step.problem
        steps = problem.steps * (1 + self._has_halves)
        return f'1 - Pmin=? [F<={steps} "reach"]' if problem.scenario.property.reach else f'Pmax=? [F<={steps} "fail"]'

    def states(self) -> Iterator[tuple[list[str], list[Action]]]:
        """Each state's labels and actions, in order. It can be run once."""
        model, steps = self._model, self._step.problem.steps
        places = dict(zip(model.transitions.cells.tolist(), range(len(model.transitions.cells)), strict=True))
        for time in range(self._times):
            rows = model.transitions.rows(time, Budget())
            fails, arrives = model.ends(time)
            for state, node in enumerate(model.nodes.tolist(), start=time * len(model.nodes)):
                if fails[node] or arrives[node] or (self._times > 1 and time == steps):
                    yield ["fail"] * int(fails[node]) + ["reach"] * int(arrives[node]), [[(state, 1.0, 1.0)]]
                else:
                    yield [], self._actions(rows, places[node], time + 1)
        yield self._initial()
        for actions in self._halves:
            yield [], actions

    def _initial(self) -> tuple[list[str], list[Action]]:
        low, high = self._model.arrays["starts"]
        risks = np.full((2, len(low)), 0.5)
        settle(self._step, low, high, (risks[0], risks[1]))
        goes_on = risks[1] == 0.5
        if risks[1].max() == 1 or not goes_on.any():
            return ["init", "fail" if risks[1].max() else "reach"], [[(self._times * len(self._model.nodes), 1.0, 1.0)]]
        rows, owner = first_rows(self._step, low[goes_on], high[goes_on], Budget())
        return ["init"], [action for source in range(len(owner)) for action in self._actions(rows, source, 1)]

    def _actions(self, rows: Rows, source: int, arrival: int) -> list[Action]:
        (choices, outcomes), weights = self._step.shape, self._step.cases.weights.tolist()
        offset, actions = min(arrival, self._times - 1) * len(self._model.nodes), []
        for choice in range(source * choices, (source + 1) * choices):
            images = [self._image(rows, choice * outcomes + outcome, offset) for outcome in range(outcomes)]
            if self._has_halves:
                rest = max(1 - sum(weights), 0.0)
                moves = [(self._count + place, weight, weight) for place, weight in enumerate(weights)]
                actions.append([(offset + int(self._number[LOST]), rest, self._step.undecided), *moves])
                self._halves += images
                self._count += outcomes
            else:
                actions += images[0]
        return actions

    def _image(self, rows: Rows, image: int, offset: int) -> list[Action]:
        actions = []
        for row in range(rows.first[image], rows.first[image + 1]):
            edges = slice(rows.start[row], rows.start[row + 1])
            columns = (offset + self._number[rows.target[edges]], rows.lower[edges], rows.upper[edges])
            actions.append(sorted(move for move in zip(*(part.tolist() for part in columns), strict=True) if move[2]))
        return actions
