"""A scenario as the grid sees it: steps, noise that is added after each, and a bounded domain."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from abstraction.grid.branches import Branches, fewest_pieces
from abstraction.grid.spread import Randomness, Spread
from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.scenario import Scenario
from closedloop.sets import Box

MAX_STATES = 12
MAX_PIECES = 4096
_FREE_STEPS = 8
"""For a flow without a period. Each step loses up to a cell, and a longer one is harder to enclose."""


@dataclass(frozen=True, eq=False)
class Problem:
    scenario: Scenario
    domain: Box
    noise: Randomness

    @staticmethod
    def of(scenario: Scenario) -> "Problem":
        """Raises `UnsupportedError` if the grid cannot take the scenario."""
        loop, domain, question = scenario.loop, scenario.domain, scenario.property
        if domain is None or not domain.is_bounded:
            raise UnsupportedError("the grid needs a `domain` that bounds every state. Give the scenario one.")
        if question.unbounded and (loop.uses_time or question.uses_time):
            raise UnsupportedError("the grid needs a finite `horizon` if the loop or a set uses `t`. Give one.")
        if len(loop.states) > MAX_STATES:
            needed = f"at most {MAX_STATES} states"
        elif math.prod(map(fewest_pieces, (noise := Randomness.of(loop)).sources)) > MAX_PIECES:
            needed = f"at most {MAX_PIECES:,} combinations of the discrete noises' values"
        else:
            return Problem(scenario, domain, noise)
        raise UnsupportedError(f"the grid needs {needed}. The simulate method has no such limit.")

    @property
    def size(self) -> int:
        return len(self.domain.low)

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
        return loop.uses_time or timed_reward or (loop.continuous and self.scenario.property.uses_time)

    @property
    def dropped(self) -> float:
        """The noise mass beyond the windows, over a whole run: far below the risk at stake."""
        if not self.noise.gaussians:
            return 0.0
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
