"""The loop as a velocity field, and the choices that its players have."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.evaluate import evaluate
from closedloop.graph import Builder, Graph
from closedloop.operations import Op
from closedloop.scenario import Loop
from hj.structure import Dependence, dependences, total

_SAMPLES = {1: 33, 2: 9, 3: 5}
"""Values tried for each variable, by the number that must be tried together. Odd, so that the middle is one."""
_MOST_CHOICES = 10_000


@dataclass(frozen=True, eq=False)
class Group:
    """Inputs that act together. The effects of different groups add up, so each is optimised on its own."""

    inputs: tuple[int, ...]
    choices: Floats
    """(the control's choices, the disturbance's answers, inputs)."""
    is_affine: bool
    """Whether this is one input that acts in proportion to its value. Its choices are then its two ends."""
    is_sampled: bool
    """Whether the best value may lie between the choices."""
    moves: tuple[int, ...]
    """The states whose velocity it changes."""


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`graph` gives the velocity. Its inputs are those of `Loop.dynamics` without the held values."""

    graph: Graph
    middle: Floats
    """The inputs, with the players' at the middle of their ranges."""
    dependences: tuple[Dependence, ...]
    groups: tuple[Group, ...]

    @staticmethod
    def of(loop: Loop, samples: int | None, opposed: bool) -> Dynamics:
        """Unless `opposed`, the control counts as one more disturbance."""
        first = len(loop.states) + 1 + len(loop.noise_variables)
        ranges = dict(enumerate([*loop.disturbance.values(), *loop.control.values()], start=first))
        graph = _velocity(loop, first + len(ranges))
        middle = np.array([0.0] * first + [0.5 * (low + high) for low, high in ranges.values()])
        controls = set(range(first + len(loop.disturbance), graph.inputs) if opposed else ())
        each = dependences(graph)
        free = {index for index, (low, high) in ranges.items() if low < high}
        groups = (_group(inputs, controls, ranges, each, samples) for inputs in _interacting(free, total(each)))
        return Dynamics(graph, middle, tuple(each), tuple(group for group in groups if group.moves))

    @property
    def size(self) -> int:
        return self.graph.outputs

    @cached_property
    def uses_time(self) -> bool:
        return self.size in total(self.dependences).uses

    @property
    def cost(self) -> float:
        """Roughly the work of a step at a node, where that of steady, affine dynamics is 1."""
        choices = sum(group.choices[..., 0].size for group in self.groups if not group.is_affine)
        return (1 + choices / 8) * (20 if self.uses_time else 1)

    def velocity(self, points: Floats, time: float, group: Group | None = None, choice: Floats | None = None) -> Floats:
        """At (n, states) points, with the group's inputs at `choice` and all others at their middle."""
        inputs = np.empty((len(points), self.graph.inputs), order="F")
        inputs[:, : self.size], inputs[:, self.size :] = points, self.middle[self.size :]
        inputs[:, self.size] = time
        if group:
            inputs[:, group.inputs] = choice
        return evaluate(self.graph, inputs)

    def best_inputs(self, points: Floats, time: float, uphill: Floats) -> Floats:
        """(n, inputs) with the control that makes uphill·velocity largest once the disturbance has made it least."""
        best, rows = np.tile(self.middle, (len(points), 1)), np.arange(len(points))
        for group in self.groups:
            highest = np.full(len(points), -np.inf)
            for answers in group.choices:
                with np.errstate(all="ignore"):
                    gains = np.array(
                        [(uphill * self.velocity(points, time, group, one)).sum(axis=1) for one in answers]
                    )
                worst = np.where(np.isnan(gains), -np.inf, gains).argmin(axis=0)
                better = gains[worst, rows] > highest
                highest[better] = gains[worst, rows][better]
                best[np.ix_(better, group.inputs)] = answers[worst[better]]
        return best


def _velocity(loop: Loop, inputs: int) -> Graph:
    """A sampled controller acts at once, and a map moves at next − state in each step."""
    builder = Builder(inputs)
    picks = [builder.pick(Builder.INPUT, index) for index in range(inputs)]
    own = Builder.INPUT
    if loop.periodic and not loop.continuous:  # else the next state could be whole periods from the node's
        for axis, circle in loop.periodic.items():
            picks[axis] = circle.wrap_node(builder, picks[axis])
        own = builder.stack(picks)
    given = builder.stack([own, builder.call(loop.sampler, own)]) if loop.sampler else own
    value = builder.call(loop.dynamics, given)
    if not loop.continuous:
        value = builder.apply(Op.SUBTRACT, value, builder.stack(picks[: len(loop.states)]))
    return builder.build([value])


def _interacting(free: set[int], whole: Dependence) -> Iterator[list[int]]:
    left = set(free)
    while left:
        found = {min(left)}
        while more := (whole.partners(found) & left) - found:
            found |= more
        left -= found
        yield sorted(found)


def _group(
    inputs: list[int],
    controls: set[int],
    ranges: dict[int, tuple[float, float]],
    each: list[Dependence],
    samples: int | None,
) -> Group:
    # What is affine in an input is extreme at its ends. A control that must hedge against an answer is not.
    pairs, hedges = total(each).pairs, not controls.issuperset(inputs)
    curved = [index for index in inputs if (index, index) in pairs or (index in controls and hedges)]
    counts = [(samples or _SAMPLES.get(len(curved), 3)) if index in curved else 2 for index in inputs]
    if math.prod(counts) > _MOST_CHOICES:
        raise UnsupportedError(
            f"{len(inputs)} disturbances or controls act together, and the levelset method would try "
            f"{math.prod(counts):,} combinations of them at each node. Use fewer of them, or fewer `samples`."
        )
    values = {index: np.linspace(*ranges[index], count) for index, count in zip(inputs, counts, strict=True)}
    order = sorted(inputs, key=lambda index: index not in controls)
    leads = math.prod(len(values[index]) for index in inputs if index in controls)
    choices = np.array(list(product(*(values[index] for index in order)))).reshape(leads, -1, len(order))
    moves = tuple(state for state, dependence in enumerate(each) if dependence.uses.intersection(inputs))
    return Group(tuple(order), choices, len(inputs) == 1 and not curved, bool(curved), moves)
