"""Where the value may jump along an axis, so that edges can go there. Any edges give sound bounds."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from abstraction.grid.problem import Problem
from closedloop.arrays import Floats
from closedloop.decisions import Decisions
from closedloop.evaluate import evaluate
from closedloop.graph import Graph
from closedloop.sets import Box, Inequality

SLIVER = 1e-7
"""Half the width of a cell that holds a face which cannot be an edge, as a share of the domain."""

_LINES, _SAMPLES = 12, 129
_MOST_TIMES = 100


def faces(problem: Problem, axis: int, count: int) -> Floats:
    """Places for some of the edges of `count` cells, in order."""
    ends = problem.domain.low[axis], problem.domain.high[axis]
    exact, rough = box_faces(problem, axis)
    held = np.r_[rough, found if 4 * len(found := _crossings(problem, axis)) <= count else []]
    if not problem.spreads[axis].scale:  # a cell that only touches a set then counts as meeting it
        held = np.r_[held, inner if 24 * len(inner := exact[(ends[0] < exact) & (exact < ends[1])]) <= count else []]
    if not len(held) and axis not in problem.rings:
        return exact[(ends[0] < exact) & (exact < ends[1])]
    # Wrapping can put two faces all but onto each other, and a cell between them would be mere rounding.
    exact, thin = np.unique(np.r_[exact, ends]), SLIVER * (ends[1] - ends[0])
    held = np.r_[held, exact[1:][np.diff(exact) < 0.1 * thin]]
    places = np.unique(np.r_[exact, held - thin, held + thin])
    apart = np.diff(places, prepend=-np.inf) >= 0.1 * thin
    return places[apart & (ends[0] < places) & (places < ends[1] - 0.1 * thin)]


def box_faces(problem: Problem, axis: int) -> tuple[Floats, Floats]:
    """Of the property's boxes: those that are known exactly, and those that wrapping has rounded."""
    boxes = [part for part in problem.scenario.property.parts() if isinstance(part, Box)]
    low = high = np.unique([end[axis] for box in boxes for end in (box.low, box.high) if math.isfinite(end[axis])])
    if ring := problem.rings.get(axis):
        low, high = ring.circle.shift(low, high, ring.turns(low))
    return low[low == high], low[low != high]


@lru_cache(maxsize=32)
def _crossings(problem: Problem, axis: int) -> Floats:
    """Where an inequality or a decision flips at some step, whatever the other continuous states are."""
    low, high = problem.domain.low[axis], problem.domain.high[axis]
    found = [_flips(problem, axis, *tests) for tests in _tests(problem) if axis in tests[0].used_inputs]
    places = np.unique(np.concatenate([np.empty(0), *found]))
    return places[np.diff(places, prepend=-np.inf) > SLIVER * (high - low)]


def _tests(problem: Problem) -> Iterator[tuple[Graph, slice, Floats]]:
    """Graphs, those of their outputs whose signs matter, and values for their inputs after the states and the time."""
    loop = problem.scenario.loop
    for part in dict.fromkeys(part for part in problem.scenario.property.parts() if isinstance(part, Inequality)):
        yield part.graph, slice(0, 1), np.zeros((_LINES, 0))
    graph = loop.sampler if loop.continuous else loop.dynamics
    if graph and (decisions := Decisions.of(graph)).nodes:
        others = np.hstack([problem.draw_uncertain(_LINES, np.random.default_rng(0)), decisions.free(_LINES)])
        yield decisions.graph, slice(decisions.original.outputs, decisions.first_guard), others


def _flips(problem: Problem, axis: int, graph: Graph, outputs: slice, others: Floats) -> Floats:
    """The places at which an output's sign flips on two or more of some random lines along the axis."""
    steps = problem.steps + 1 if problem.size in graph.used_inputs and problem.steps < _MOST_TIMES else 1
    lines = np.hstack([problem.draw_states(_LINES, np.random.default_rng(1)), np.zeros((_LINES, 1)), others])
    lines = np.tile(lines, (steps, 1))
    lines[:, problem.size] = np.repeat([float(problem.instant(step)) for step in range(steps)], _LINES)

    def signs(rows: np.ndarray, places: Floats) -> np.ndarray:
        inputs = lines[rows]
        inputs[:, axis] = places
        with np.errstate(all="ignore"):
            return evaluate(graph, inputs)[:, outputs] > 0

    samples = np.linspace(problem.domain.low[axis], problem.domain.high[axis], _SAMPLES)
    seen = signs(np.repeat(np.arange(len(lines)), _SAMPLES), np.tile(samples, len(lines)))
    seen = seen.reshape(len(lines), _SAMPLES, -1)
    rows, gaps, columns = np.nonzero(seen[:, 1:] != seen[:, :-1])
    low, high, first = samples[gaps], samples[gaps + 1], seen[rows, gaps, columns]
    for _ in range(24 if len(rows) else 0):
        middle = 0.5 * low + 0.5 * high
        is_same = signs(rows, middle)[np.arange(len(rows)), columns] == first
        low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
    flips = np.unique(np.column_stack([low, rows % _LINES]), axis=0)[:, 0]
    return flips[1:][np.diff(flips) == 0]
