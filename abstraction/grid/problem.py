"""A scenario as the grid sees it: steps, noise that is added after each, and a bounded domain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from abstraction.grid.branches import Branches, fewest_pieces
from abstraction.grid.rings import Ring, without_wrapping
from abstraction.grid.spread import Randomness, Source, Spread, sources_of
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.errors import UnsupportedError
from closedloop.method import bounded_domain
from closedloop.noise import draw
from closedloop.scenario import Loop, Scenario
from closedloop.sets import Box

MAX_STATES = 12
MAX_PIECES = 4096
_MOST_COPIES = 200
_FREE_STEPS = 8
"""For a flow without a period. Each step loses up to a cell, and a longer one is harder to enclose."""


@dataclass(frozen=True, eq=False)
class Problem:
    scenario: Scenario
    """Its loop takes states within the `rings` alone."""
    domain: Box
    noise: Randomness
    rings: dict[int, Ring]
    """By periodic axis."""

    @staticmethod
    def of(scenario: Scenario) -> Problem:
        """Raises `UnsupportedError` if the grid cannot take the scenario."""
        loop, domain, question = scenario.loop, bounded_domain(scenario, "the grid"), scenario.property
        if question.unbounded and (loop.uses_time or question.uses_time):
            raise UnsupportedError("the grid needs a finite `horizon` if the loop or a set uses `t`. Give one.")
        rings = {axis: Ring.of(circle, domain.low[axis], domain.high[axis]) for axis, circle in loop.periodic.items()}
        if len(loop.states) > MAX_STATES:
            needed = f"at most {MAX_STATES} states"
        elif math.prod(map(fewest_pieces, (noise := Randomness.of(loop)).sources)) > MAX_PIECES:
            needed = f"at most {MAX_PIECES:,} combinations of the discrete noises' values"
        elif math.prod(map(fewest_pieces, sources_of(scenario.initial.noise, loop.states)[0])) > MAX_PIECES:
            needed = f"at most {MAX_PIECES:,} combinations of a random start's values"
        elif any(noise.spreads[axis].reach(1e-12) > _MOST_COPIES * ring.circle.period for axis, ring in rings.items()):
            needed = f"noise that goes round a periodic state at most {_MOST_COPIES} times"
        else:
            return Problem(replace(scenario, loop=_within(loop, rings)), domain, noise, rings)
        raise UnsupportedError(f"the grid needs {needed}. The simulate method has no such limit.")

    @property
    def size(self) -> int:
        return len(self.domain.low)

    @cached_property
    def continuous(self) -> list[int]:
        """The axes that are not discrete. Only they are refined, and only they have slopes."""
        return [axis for axis in range(self.size) if axis not in self.scenario.loop.discrete]

    @cached_property
    def closed(self) -> set[int]:
        """The axes along which nothing can leave the domain."""
        return {*self.scenario.loop.discrete, *(axis for axis, ring in self.rings.items() if ring.is_whole)}

    def boxes(self, edges: Sequence[Floats]) -> Boxes:
        """The cells between edges. A discrete axis has its values instead."""
        cells, discrete = Boxes.grid(edges), self.scenario.loop.discrete
        values = Boxes.vertices([np.array(discrete.get(axis, 0.0)) for axis in range(self.size)]).low
        low, high = (
            tuple(values[axis] if axis in discrete else end for axis, end in enumerate(ends))
            for ends in (cells.low, cells.high)
        )
        return Boxes(low, high, cells.is_open)

    @cached_property
    def start(self) -> tuple[tuple[Source, ...], Floats]:
        """A random start's independent sources, and the matrix that makes of them what is added to the states."""
        return sources_of(self.scenario.initial.noise, self.scenario.loop.states)

    def draw_states(self, count: int, generator: np.random.Generator) -> Floats:
        """Spread evenly over the domain."""
        points = generator.uniform(self.domain.low, self.domain.high, (count, self.size))
        for axis, values in self.scenario.loop.discrete.items():
            points[:, axis] = generator.choice(values, count)
        return points

    def draw_uncertain(self, count: int, generator: np.random.Generator) -> Floats:
        """Values of the noise variables, and then of the disturbances."""
        loop = self.scenario.loop
        noise = draw(loop.noise, count, generator)
        pushes = generator.uniform(*loop.disturbance_box, (count, len(loop.disturbance)))
        return np.column_stack([*(noise[name] for name in loop.noise_variables), pushes])

    @property
    def spreads(self) -> tuple[Spread, ...]:
        return self.noise.spreads

    @property
    def ranges(self) -> Floats:
        """(disturbances, 2)"""
        return np.column_stack(self.scenario.loop.disturbance_box)

    @cached_property
    def period(self) -> Fraction:
        return self.scenario.loop.period or self.scenario.property.horizon / _FREE_STEPS or Fraction(1)

    @cached_property
    def steps(self) -> int:
        return math.ceil(self.scenario.property.horizon / self.period)

    def instant(self, step: int) -> Fraction:
        """The time at which a step begins."""
        return min(step * self.period, self.scenario.property.horizon)

    def is_cut_short(self, step: int) -> bool:
        """Whether the horizon comes before the step's end, and so before its noise."""
        return (step + 1) * self.period > self.scenario.property.horizon

    @property
    def steps_differ(self) -> bool:
        loop = self.scenario.loop
        timed_reward = loop.reward is not None and self.size in loop.reward.used_inputs
        return loop.uses_time or timed_reward

    @property
    def dropped(self) -> float:
        """The noise mass beyond the windows, over a whole run: far below the risk at stake."""
        return self.negligible if self.noise.gaussians else 0.0

    @property
    def negligible(self) -> float:
        return min(max(1e-6 * (self.scenario.property.max_risk or 1e-7), 1e-140), 1e-10)

    @property
    def tail(self) -> float:
        """The share of that for one side of one Gaussian in one step."""
        return self.dropped / (4 * max(self.size, self.noise.gaussians) * max(self.steps, 1))

    @cached_property
    def unsplit(self) -> Branches:
        """As few branches as cover all that can happen."""
        sources, ranges = self.noise.sources, self.ranges
        return Branches.of(sources, [1] * len(sources), self.tail, list(ranges), np.empty((0, len(ranges))))


def _within(loop: Loop, rings: dict[int, Ring]) -> Loop:
    """Without the wrapping of what is read at a step's start, so that the last cell of a circle has no jump."""
    axes = {axis for axis, ring in rings.items() if ring.is_whole}
    sampler, reward = (graph and without_wrapping(graph, axes) for graph in (loop.sampler, loop.reward))
    dynamics = loop.dynamics if loop.continuous else without_wrapping(loop.dynamics, axes)
    return replace(loop, dynamics=dynamics, sampler=sampler, reward=reward)
